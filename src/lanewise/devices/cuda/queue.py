"""Tracks the unfinished work on one card: what it keeps alive, and what it must report when it is done.

A launch returns before its kernel has run, which can leave two jobs for later. Its arrays must outlive it, even if the
user drops them at once. And its failed checks and prints must reach the user. A launch that has such a job is followed
by a CUDA event, and is listed under its stream as `PendingWork`. One that a graph captures is left to `graphs.py`.

No thread or callback watches the events. Each later call polls them (`retire`), releases what the finished work held,
writes its prints, and stores its error. The error is raised in the thread that made the launch, at that thread's next
call. If that thread has ended, any thread gets it; `lw.synchronize()` raises those of all threads; and one that is left
at exit is printed.

An array need not be held if its allocator frees it on the launch's own stream, since the free then comes after the
kernel. Holding the others delays their reuse, so a host that runs far ahead of the card could fill its memory.
`prepare` therefore waits when a stream has too many launches pending, or they hold too many elements. Work on
pool memory needs an event on any stream but the default one: that stream may be destroyed before the memory is freed.
"""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.devices.base import Allocation, ArrayArgument
from lanewise.devices.cuda.bindings import call, capture_refused, failure
from lanewise.devices.cuda.context import Context
from lanewise.devices.cuda.graphs import Graph, Graphs
from lanewise.devices.cuda.native import POLL_PERIOD, NativeState
from lanewise.devices.cuda.releases import relaxed_capture_mode
from lanewise.devices.cuda.reports import FailureSlot, FailureSlots, write_prints
from lanewise.devices.reports import PendingErrors
from lanewise.diagnostics.errors import Error
from lanewise.ir.sites import Site

MAX_IN_FLIGHT = 64
"""The most unfinished `PendingWork` on one stream. The host waits before it adds another."""
MAX_HELD_ELEMENTS = 1 << 25
"""The host also waits while a stream's launches hold more elements than this, not counting the latest one's arrays."""
_NEVER = 1 << 62
_REPLAYS = threading.Thread()
"""Stands for whichever thread replayed a graph. It never runs, so any thread gets its errors."""


@dataclass(slots=True)
class PendingWork:
    """One enqueued launch, copy or allocation, with all that must stay alive until its event has passed."""

    held: object
    checks: Sequence[tuple[FailureSlot, Sequence[Site]]] = ()
    sites: Sequence[Site] = ()
    log: Allocation | None = None
    thread: threading.Thread | None = None
    event: Any = None
    arrays: Sequence[ArrayArgument] = ()


def is_from_pool(array: ArrayArgument) -> bool:
    return isinstance(getattr(array.owner, "keep", None), Allocation)


class Queue:
    """The context must be current in every method. `lock` is never held while waiting for another thread's kernel."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.lock = threading.RLock()
        self.slots = FailureSlots(context)
        self._streams: dict[int, deque[PendingWork]] = {}
        self.native, self._graphs = NativeState(context, self.lock), Graphs(context)
        context.releases.is_busy = lambda stream: stream == self.native.busy_stream or stream in self._streams
        context.releases.on_drop = lambda: self.native.count_down_from(0)
        self._events: list[Any] = []
        self._logs = 0
        """How many pending launches print. While any does, every call polls."""
        self._errors = PendingErrors()
        with context:
            self._ordering_event = self._new_event()
            """It is apart from the others, since an event that was last recorded in a capture must not be queried."""
            self.native.renew_batch(self._new_event())
        atexit.register(self._report_at_exit)

    def add(self, work: PendingWork, stream: int, arrays: Sequence[ArrayArgument], graph: Graph | None) -> None:
        """Tracks the work that was just enqueued on `stream`, if it needs that. `graph` is what `prepare` gave."""
        work.arrays = [array for array in arrays if getattr(array.owner, "home", None) != stream]
        if graph is not None:
            with self.lock:
                graph.hold(work.held, *(array.owner for array in (*work.arrays, *filter(is_from_pool, arrays))))
                graph.checks += work.checks
        elif work.checks or work.log or work.arrays or self.context.resident:
            self.track(work, stream)
        elif stream and any(map(is_from_pool, arrays)):
            self.track(work, stream)

    def track(self, work: PendingWork, stream: int) -> None:
        with self.lock:
            self._take_batch()
            work.thread, work.event = threading.current_thread(), self._new_event()
            call(self.context.api.cuEventRecord, work.event, stream)
            self._streams.setdefault(stream, deque()).append(work)
            self._logs += work.log is not None
            for slot, _ in work.checks:
                self.native.watch(slot)
            self._set_countdown()

    def _take_batch(self) -> None:
        """Starts to track the launches that native code has made."""
        native = self.native
        if (stream := native.busy_stream) is not None:
            event = self._new_event()
            work = PendingWork(None, native.used_slots(), thread=native.thread, event=native.event)
            self._streams.setdefault(stream, deque()).append(work)
            native.renew_batch(event)

    def attend(self, stream: int, *, needs_slots: bool) -> None:
        """Does what is due before native code can launch on `stream` again."""
        if not self.is_capturing(stream) and self.context.resident is None:
            self._make_room(stream)
            self.raise_errors()
            with self.lock:
                self._take_batch()
                self.native.open_batch(stream, self.slots if needs_slots else None)
                self._set_countdown()

    def _set_countdown(self) -> None:
        is_waiting = self._streams or self.native.busy_stream is not None or self.context.releases.has_memory
        is_urgent = self._errors or self._logs or self.context.resident
        self.native.count_down_from(0 if is_urgent else POLL_PERIOD if is_waiting else _NEVER)

    def hold(self, kept: object, stream: int) -> None:
        """Keeps an object alive until the work that is now on `stream` is done."""
        with self.lock:
            self._take_batch()
            if pending := self._streams.get(stream):
                pending[-1].held = pending[-1].held, kept

    def is_capturing(self, stream: int) -> bool:
        """Raises for the default stream while it would have to wait for one that is capturing."""
        return bool(call(self.context.api.cuStreamIsCapturing, stream))

    def graph_of(self, stream: int) -> Graph | None:
        if not self.is_capturing(stream):
            return None
        with self.lock:
            return self._graphs.capturing(stream)

    def require_not_capturing(self, stream: int, what: str, help: str) -> None:
        if self.is_capturing(stream):
            raise capture_refused(what, help)

    def prepare(self, stream: int) -> Graph | None:
        """Call it before enqueuing work. It waits if too much is pending, and raises an earlier launch's error.

        It gives the graph that is capturing the stream, if any. Queries and frees are then put off.
        """
        if (graph := self.graph_of(stream)) is None:
            self._make_room(stream)
            self.raise_errors()
        return graph

    def _make_room(self, stream: int) -> None:
        self.retire(stream)
        while (oldest := self._event_to_wait_for(stream)) is not None:
            with relaxed_capture_mode(self.context.api):
                call(self.context.api.cuEventSynchronize, oldest)
            self.retire(stream)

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
        api, is_capturing = self.context.api, self.is_capturing(stream)
        error, producer_is_capturing = api.cuStreamIsCapturing(producer)
        if is_capturing and error == api.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
            # The capturing stream follows the default one already.
            return
        if error:
            raise failure("cuStreamIsCapturing", error)
        if producer_is_capturing and not is_capturing:
            raise capture_refused(
                "work on another stream with its arrays", "call under `lw.stream` of the capturing one"
            )
        if is_capturing and not producer_is_capturing:
            # A graph cannot depend on work outside it, so that work is done before the graph can be replayed.
            with relaxed_capture_mode(api):
                call(api.cuStreamSynchronize, producer)
            return
        with self.lock:
            call(api.cuEventRecord, self._ordering_event, producer)
            call(api.cuStreamWaitEvent, stream, self._ordering_event, 0)

    def retire(self, current: int = 0) -> None:
        """Stops tracking finished work, writes its prints, stores its errors, and frees dropped memory.

        `current` is the caller's stream.
        """
        with self.lock:
            self._take_batch()
            if self._streams:
                with relaxed_capture_mode(self.context.api):
                    self._retire_finished()
            for graph in self._graphs.take_destroyed():
                self._release_slots(graph.checks, _REPLAYS)
            self.context.releases.free_memory(current)
            self._set_countdown()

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
            self._errors.raise_first(of_all_threads=of_all_threads)

    def wait(self) -> None:
        """Waits for all work on the card. While an actor system is running, it waits only for lanewise's other work."""
        api = self.context.api
        if self.context.resident is None:
            call(api.cuCtxSynchronize)
            return
        with self.lock:
            self._take_batch()
            events = [pending[-1].event for pending in self._streams.values() if pending]
        for event in events:
            call(api.cuEventSynchronize, event)
        call(api.cuStreamSynchronize, 0)

    def synchronize(self) -> None:
        modules = len(self.context.releases.modules)
        self.wait()
        self._take_failed_replays()
        self.retire()
        self.context.release_dropped(modules)
        self.raise_errors(of_all_threads=True)

    def finish(self, stream: int) -> None:
        self.require_not_capturing(stream, "a wait for its results", "keep the arrays on the GPU")
        call(self.context.api.cuStreamSynchronize, stream)
        with self.lock:
            has_failed = bool(self._graphs.failed())
        if has_failed:
            # The replay may be on any stream, and its record is whole only once it has ended.
            self.wait()
            self._take_failed_replays()
        self.retire(stream)
        self.raise_errors()

    def _take_failed_replays(self) -> None:
        with self.lock:
            for slot, sites in self._graphs.failed():
                if error := slot.take(sites):
                    self._errors.add(_REPLAYS, error)

    def _new_event(self) -> Any:
        api = self.context.api
        return (
            self._events.pop() if self._events else call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        )

    def _retire_one(self, work: PendingWork) -> None:
        self._events.append(work.event)
        assert work.thread is not None
        self._release_slots(work.checks, work.thread)
        if work.log is not None:
            self._logs -= 1
            write_prints(self.context, work.log, work.sites)

    def _release_slots(self, checks: Sequence[tuple[FailureSlot, Sequence[Site]]], thread: threading.Thread) -> None:
        for slot, sites in checks:
            # A replay's failure may have been taken earlier, and has left the flag set.
            slot.flag_is_clear = thread is not _REPLAYS
            if slot.site.value and (error := slot.take(sites)):
                self._errors.add(thread, error)
        self.slots.free += [slot for slot, _ in checks]

    def _report_at_exit(self) -> None:
        may_report = self._streams or self._errors or self._graphs.by_capture or self.native.busy_stream is not None
        if os.getpid() != self.context.process or not may_report:
            return
        try:
            with self.context:
                self.synchronize()
        except Error as error:
            print(f"lanewise: a launch failed, and no later call reported it\n{error}", file=sys.stderr)
