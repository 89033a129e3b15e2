"""The one in-order queue that has all of lanewise's work on a device, and the reports that its launches still owe.

As on CUDA, a launch returns before its kernel has run. A later call writes its prints, and raises its error in the
thread that made it. OpenCL itself keeps a launch's kernel and buffers alive.

A stream is a queue of the user's. Work "on" it is on our queue, after what it holds and before what it gets next.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.devices.opencl.drivers import calling
from lanewise.devices.opencl.memory import Memory
from lanewise.devices.reports import PendingErrors
from lanewise.diagnostics.errors import Error, KernelError, TargetError

MAX_IN_FLIGHT = 64
"""The most unfinished launches. The host waits before it adds another."""


class PendingLaunch(NamedTuple):
    event: Any
    thread: threading.Thread
    report: Callable[[], KernelError | None] | None


@dataclass(eq=False)
class ForeignQueue:
    """A queue of the user's is known by its handle for as long as this lives."""

    commands: Any


class Queue:
    def __init__(self, context: Any, device: Any) -> None:
        with calling() as cl:
            self.cl, self.context, self.device = cl, context, device
            self.commands = cl.CommandQueue(context, device)
            self.memory = Memory(cl, context, device)
        self.lock = threading.RLock()
        """It is never held while waiting for a kernel."""
        self._pending = deque[PendingLaunch]()
        self._errors = PendingErrors()
        self._foreign = weakref.WeakValueDictionary[int, ForeignQueue]()
        atexit.register(self._report_at_exit, os.getpid())

    def adopt(self, commands: Any) -> tuple[int, ForeignQueue]:
        """Gives the user's queue a handle as a stream."""
        with self.lock:
            return commands.int_ptr, self._foreign.setdefault(commands.int_ptr, ForeignQueue(commands))

    def order(self, later: int, earlier: int) -> None:
        """Makes later work on one stream wait for what is on another now. A stream that is not the user's is ours."""
        waiting, awaited = (getattr(self._foreign.get(each), "commands", self.commands) for each in (later, earlier))
        if waiting is not awaited:
            event = self.cl.enqueue_marker(awaited)
            awaited.flush()
            self.cl.enqueue_barrier(waiting, wait_for=[event])

    @contextmanager
    def on(self, stream: int) -> Iterator[Any]:
        """Gives PyOpenCL, for work that is in the order of `stream`."""
        with calling() as cl:
            if stream:
                self.order(0, stream)
            yield cl
            if stream:
                self.order(stream, 0)

    def make_room(self) -> None:
        """Call it before a launch. It waits if too many are pending, and raises an earlier one's error."""
        with self.lock:
            oldest = self._pending[0].event if len(self._pending) >= MAX_IN_FLIGHT else None
        if oldest is not None:
            oldest.wait()
        self.retire()

    def add(self, event: Any, report: Callable[[], KernelError | None] | None) -> None:
        """`report` is called once `event` has passed."""
        with self.lock:
            self._pending.append(PendingLaunch(event, threading.current_thread(), report))
        self.commands.flush()

    def retire(self, *, of_all_threads: bool = False) -> None:
        """Takes the reports of the launches that are done, and raises a pending error."""
        with self.lock:
            while self._pending and (status := self._pending[0].event.command_execution_status) <= 0:
                _, thread, report = self._pending.popleft()
                if status < 0:
                    raise TargetError("driver-failure", f"a launch ended with OpenCL's status {status}")
                if report and (error := report()):
                    self._errors.add(thread, error)
            self._errors.raise_first(of_all_threads=of_all_threads)

    def finish(self, *, of_all_threads: bool = False) -> None:
        with calling():
            with self.lock:
                events = [launch.event for launch in self._pending]
            self.commands.finish()
            # A driver may update the status of an event only after the queue has finished.
            for event in events[-1:]:
                event.wait()
            self.memory.collect()
            self.retire(of_all_threads=of_all_threads)

    def _report_at_exit(self, process: int) -> None:
        if os.getpid() == process:
            try:
                self.finish(of_all_threads=True)
            except Error as error:
                print(f"lanewise: a launch failed, and no later call reported it\n{error}", file=sys.stderr)
