"""Tracks the unfinished work on one card: what it keeps alive, and what it must report when it is done.

A launch returns before its kernel has run, which leaves two jobs for later. The kernel's module and arrays must outlive
it, even if the user drops them at once. And its failed checks and prints must reach the user. So each launch is
followed by a CUDA event, and is listed under its stream as `PendingWork`.

No thread or callback watches the events. Each later call polls them (`retire`), releases what the finished work held,
writes its prints, and stores its error. The error is raised in the thread that made the launch, at that thread's next
call. If that thread has ended, any thread gets it; `lw.synchronize()` raises those of all threads; and one that is left
at exit is printed.

An array need not be held if its allocator frees it on the launch's own stream, since the free then comes after the
kernel. Holding the others delays their reuse, so a host that runs far ahead of the card could fill its memory.
`prepare` therefore waits when a stream has too many launches pending, or they hold too many elements.
"""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.devices.base import Allocation, ArrayArgument
from lanewise.devices.cuda.bindings import call, capture_refused, failure
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.releases import relaxed_capture_mode
from lanewise.devices.cuda.reports import FailureSlot, FailureSlots, write_prints
from lanewise.diagnostics.errors import Error, KernelError
from lanewise.ir.sites import Site

MAX_IN_FLIGHT = 64
"""The most unfinished launches on one stream. The host waits before it adds another."""
MAX_HELD_ELEMENTS = 1 << 25
"""The host also waits while a stream's launches hold more elements than this, not counting the latest one's arrays."""


@dataclass(slots=True)
class PendingWork:
    """One enqueued launch, copy or allocation, with all that must stay alive until its event has passed."""

    held: object
    sites: Sequence[Site] = ()
    slot: FailureSlot | None = None
    log: Allocation | None = None
    thread: threading.Thread | None = None
    event: Any = None
    arrays: Sequence[ArrayArgument] = ()


def to_hold(arrays: Iterable[ArrayArgument], stream: int) -> list[ArrayArgument]:
    """The arrays that work on `stream` must keep alive: all except those that will be freed on that same stream."""
    return [array for array in arrays if getattr(array.owner, "home", None) != stream]


class Queue:
    """The context must be current in every method. `lock` is never held while waiting for another thread's kernel."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lock = threading.RLock()
        self.slots = FailureSlots(context)
        self._streams: dict[int, deque[PendingWork]] = {}
        context.releases.busy_streams = self._streams
        self._events: list[Any] = []
        self._errors: dict[threading.Thread, KernelError] = {}
        """For each thread, the first error of its launches that has not been raised in it yet."""
        self._reported: set[threading.Thread] = set()
        atexit.register(self._report_at_exit)

    def add(self, work: PendingWork, stream: int) -> None:
        """Starts to track the work that was just enqueued on `stream`."""
        with self.lock:
            work.thread, work.event = threading.current_thread(), self._record(stream)
            self._streams.setdefault(stream, deque()).append(work)

    def hold(self, kept: object, stream: int) -> None:
        """Keeps an object alive until the work that is now on `stream` is done."""
        with self.lock:
            if pending := self._streams.get(stream):
                pending[-1].held = pending[-1].held, kept

    def require_not_capturing(self, stream: int) -> None:
        """Refuses a stream that a CUDA graph is capturing, since a captured event can never be queried."""
        if call(self.context.api.cuStreamIsCapturing, stream):
            raise capture_refused()

    def prepare(self, stream: int) -> None:
        """Call it before enqueuing work. It waits if too much is pending, and raises an earlier launch's error."""
        self.require_not_capturing(stream)
        self.retire(stream)
        while (oldest := self._event_to_wait_for(stream)) is not None:
            with relaxed_capture_mode(self.context.api):
                call(self.context.api.cuEventSynchronize, oldest)
            self.retire(stream)
        self.raise_errors()

    def _event_to_wait_for(self, stream: int) -> Any:
        """The event to wait for before `stream` takes more work, if any."""
        with self.lock:
            if len(pending := self._streams.get(stream, deque())) < 2:
                return None
            held = {array.address: array.shape for work in pending for array in work.arrays}
            for array in pending[-1].arrays:
                held.pop(array.address, None)
            is_full = len(pending) >= MAX_IN_FLIGHT or sum(map(math.prod, held.values())) > MAX_HELD_ELEMENTS
            return pending[0].event if is_full else None

    def order_after(self, stream: int, producer: int) -> None:
        self.require_not_capturing(stream)
        self.require_not_capturing(producer)
        with self.lock:
            event = self._record(producer)
            call(self.context.api.cuStreamWaitEvent, stream, event, 0)
            self._events.append(event)

    def retire(self, current: int = 0) -> None:
        """Stops tracking finished work, writes its prints, stores its errors, and frees dropped memory.

        `current` is the caller's stream.
        """
        if self._streams:
            with self.lock, relaxed_capture_mode(self.context.api):
                self._retire_finished()
        self.context.releases.free_memory(current)

    def _retire_finished(self) -> None:
        api = self.context.api
        for stream, pending in list(self._streams.items()):
            while pending:
                (status,) = api.cuEventQuery(pending[0].event)
                if status == api.CUresult.CUDA_ERROR_NOT_READY:
                    break
                if status:
                    raise failure("a launch", status)
                self._retire_one(pending.popleft())
            else:
                del self._streams[stream]

    def raise_errors(self, *, of_all_threads: bool = False) -> None:
        """Raises this thread's pending error, or that of a thread that has ended."""
        with self.lock:
            for thread, error in list(self._errors.items()):
                own = thread is threading.current_thread() or not thread.is_alive()
                reported = thread in self._reported
                if own:
                    del self._errors[thread]
                    self._reported.discard(thread)
                    if not reported or thread.is_alive():
                        raise error
                elif of_all_threads and not reported:
                    self._reported.add(thread)
                    raise error

    def wait(self) -> None:
        """Waits for all work on the card. While an actor system is running, it waits only for lanewise's other work."""
        api = self.context.api
        if self.context.resident is None:
            call(api.cuCtxSynchronize)
            return
        with self.lock:
            events = [pending[-1].event for pending in self._streams.values() if pending]
        for event in events:
            call(api.cuEventSynchronize, event)
        call(api.cuStreamSynchronize, 0)

    def synchronize(self) -> None:
        self.wait()
        self.retire()
        self.context.release_dropped()
        self.raise_errors(of_all_threads=True)

    def _record(self, stream: int) -> Any:
        api = self.context.api
        untimed = api.CUevent_flags.CU_EVENT_DISABLE_TIMING
        event = self._events.pop() if self._events else call(api.cuEventCreate, untimed)
        call(api.cuEventRecord, event, stream)
        return event

    def _retire_one(self, work: PendingWork) -> None:
        self._events.append(work.event)
        if work.slot is not None:
            work.slot.flag_is_clear = True
            if error := work.slot.take(work.sites):
                assert work.thread is not None
                self._errors.setdefault(work.thread, error)
            self.slots.free.append(work.slot)
        if work.log is not None:
            write_prints(self.context, work.log, work.sites)

    def _report_at_exit(self) -> None:
        if os.getpid() != self.context.process or not (self._streams or self._errors):
            return
        try:
            with self.context:
                self.synchronize()
        except Error as error:
            print(f"lanewise: a launch failed, and no later call reported it\n{error}", file=sys.stderr)
