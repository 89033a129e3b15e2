"""The happens-before relation that barriers, syncs, fences, releases and acquires build.

One logical clock ticks at each of those, and an access has the time at which it ran. It happens before what a thread
does now if that thread has synchronised with the access's thread at a later time: at a barrier, through syncs within
the warp, or by acquiring a `History`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lanewise.ir.evaluate import Lanes
from lanewise.ir.nodes import AtomicOp
from lanewise.ir.reachability import reachable


@dataclass(eq=False, slots=True)
class History:
    """A set of accesses, all before `time`: those of `parts`, and all that precede one thread's release."""

    time: int
    parts: tuple[History, ...]
    thread: int | None = None
    """That thread, numbered across the grid."""
    barrier_time: int = 0
    lane_times: list[int] | None = None


def _union(histories: Iterable[History | None]) -> History | None:
    parts = tuple(dict.fromkeys(history for history in histories if history is not None))
    if len(parts) < 2:
        return parts[0] if parts else None
    if len(parts) == 2 and parts[1] in parts[0].parts:
        return parts[0]
    return History(max(part.time for part in parts), parts)


class _ThreadHistories:
    """A history for each thread of the running block, as a part that all share and a part of its own."""

    def __init__(self) -> None:
        self.common: History | None = None
        self.own: dict[int, History | None] = {}

    def of(self, thread: int) -> History | None:
        return _union((self.common, self.own.get(thread)))

    def add(self, thread: int, history: History | None) -> None:
        if history is not None:
            self.own[thread] = _union((self.own.get(thread), history))

    def share_with_block(self) -> None:
        if self.own:
            self.common = _union((self.common, *self.own.values()))
            self.own.clear()

    def share_within(self, threads: Lanes, starts: Lanes) -> None:
        if self.own:
            for start, stop in pairwise([*starts.tolist(), len(threads)]):
                group = threads[start:stop].tolist()
                if (shared := _union(map(self.own.get, group))) is not None:
                    self.own.update(dict.fromkeys(group, shared))


class _Scope:
    """The histories that atomics pass between the threads of the device, or of one block."""

    def __init__(self) -> None:
        self.released: dict[tuple[int, int], History | None] = {}
        """For each array's address and cell: what an acquire of its present value gains."""
        self.begin_block()

    def begin_block(self) -> None:
        self.fenced = _ThreadHistories()
        """What came before a thread's last fence, which its atomics release."""
        self.observed = _ThreadHistories()
        """What a thread's relaxed atomics have read, which its next fence acquires."""


class HappensBefore:
    def __init__(self, block_threads: int, warp_size: int, releases: bool, tickets: list[int]) -> None:
        self.block_threads = block_threads
        self.warp_size = warp_size
        self.releases = releases
        """Whether the kernel has a fence or a release. If not, its atomics order nothing."""
        self.tickets = tickets
        """The numbers of the atomics whose old value is used."""
        self.block = -1
        self.first_thread = 0
        self.time = self.block_time = self.barrier_time = self.sync_time = 0
        self.lane_times = np.zeros((block_threads, warp_size), np.int64)
        """A vector clock for each thread: when it last synchronised with each lane of its warp."""
        self.acquired = _ThreadHistories()
        self.device, self.within_block = _Scope(), _Scope()

    def begin_block(self) -> None:
        self.block += 1
        self.first_thread = self.block * self.block_threads
        self.block_time = self.barrier_time = self._tick()
        self.acquired, self.within_block = _ThreadHistories(), _Scope()
        self.device.begin_block()

    def begin_grid(self) -> None:
        """After a grid barrier, the blocks run again from the first, and no earlier access is remembered."""
        self.block, self.device = -1, _Scope()

    def barrier(self) -> None:
        self.barrier_time = self._tick()
        for histories in self._all_histories():
            histories.share_with_block()

    def sync(self, threads: Lanes, starts: Lanes, groups: Lanes) -> None:
        """`threads` are in groups, which begin at the positions `starts`. `groups` numbers each thread's."""
        self.sync_time = self._tick()
        clocks = np.maximum.reduceat(self.lane_times[threads], starts)
        clocks[groups, threads % self.warp_size] = self.time
        self.lane_times[threads] = clocks[groups]
        for histories in self._all_histories():
            histories.share_within(threads, starts)

    def fence(self, threads: Lanes, *, device_wide: bool) -> None:
        self._tick()
        scopes = (self.within_block, self.device) if device_wide else (self.within_block,)
        for thread in threads.tolist():
            for scope in scopes:
                self.acquired.add(thread, scope.observed.common)
                self.acquired.add(thread, scope.observed.own.pop(thread, None))
            past = self._past(thread)
            for scope in scopes:
                scope.fenced.own[thread] = past

    def atomic(self, op: AtomicOp, threads: Lanes, address: int, cells: Lanes, wrote: Lanes) -> None:
        if op == "store":
            self._tick()
        for thread, cell, writes in zip(threads.tolist(), cells.tolist(), wrote.tolist(), strict=True):
            key = address, cell
            if op == "store":
                self.device.released[key] = self.within_block.released[key] = self._past(thread)
                continue
            for scope in (self.device, self.within_block):
                found = scope.released.get(key)
                (self.acquired if op == "load" else scope.observed).add(thread, found)
                if op != "load" and writes and (fenced := scope.fenced.of(thread)) is not None:
                    scope.released[key] = _union((found, fenced))

    def precedes_block(self, others: Lanes, times: Lanes) -> Lanes:
        """Whether each access, by one of the grid's threads at some time, precedes every thread of this block."""
        ordered: Lanes = (others >= self.first_thread) & (times < self.barrier_time)
        if self.acquired.common is not None and not ordered.all():
            ordered[~ordered] = self._holds(self.acquired.common, others[~ordered], times[~ordered])
        return ordered

    def precedes(self, others: Lanes, times: Lanes, threads: Lanes) -> Lanes:
        """Whether each access that does not precede the whole block precedes the matching one of `threads`."""
        local = others - self.first_thread
        same_warp = local // self.warp_size == threads // self.warp_size
        ordered: Lanes = (local == threads) | same_warp & (times < self.lane_times[threads, local % self.warp_size])
        holders: dict[History, list[int]] = {}
        for thread in np.unique(threads[~ordered]).tolist():
            if (history := self.acquired.own.get(thread)) is not None:
                holders.setdefault(history, []).append(thread)
        for history, holding in holders.items():
            pending = ~ordered & np.isin(threads, holding)
            ordered[pending] = self._holds(history, others[pending], times[pending])
        return ordered

    def _tick(self) -> int:
        self.time += 1
        return self.time

    def _all_histories(self) -> tuple[_ThreadHistories, ...]:
        # A fence is sequentially consistent, so it also serves another thread's atomic beyond a barrier or a sync.
        device, block = self.device, self.within_block
        return (self.acquired, device.fenced, device.observed, block.fenced, block.observed) if self.releases else ()

    def _past(self, thread: int) -> History:
        acquired = self.acquired.of(thread)
        lane_times = self.lane_times[thread].tolist() if self.sync_time > self.barrier_time else None
        parts = () if acquired is None else (acquired,)
        return History(self.time, parts, self.first_thread + thread, self.barrier_time, lane_times)

    def _holds(self, history: History, others: Lanes, times: Lanes) -> Lanes:
        earliest = times.min()
        by_block: dict[int, int] = defaultdict(int)
        by_thread: dict[int, int] = defaultdict(int)
        for part in reachable([history], lambda whole: (inner for inner in whole.parts if inner.time > earliest)):
            if part.thread is None:
                continue
            block, within = divmod(part.thread, self.block_threads)
            by_block[block] = max(by_block[block], part.barrier_time)
            by_thread[part.thread] = max(by_thread[part.thread], part.time)
            for thread, time in enumerate(part.lane_times or (), part.thread - within % self.warp_size):
                by_thread[thread] = max(by_thread[thread], time)
        clocks = [max(by_thread[other], by_block[other // self.block_threads]) for other in others.tolist()]
        return np.less(times, clocks)
