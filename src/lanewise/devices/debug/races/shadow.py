"""Finds, as each access happens, an earlier one that races with it.

The log and the happens-before relation decide, exactly. A summary of each cell spares most accesses that search: an
access is safe if all conflicting ones were made by the same thread, or by its block before a barrier.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.devices.debug.races.access_log import (
    ACCESS,
    BITS,
    CELL,
    KIND,
    THREAD,
    TIME,
    AccessBatch,
    AccessLog,
    matches,
)
from lanewise.devices.debug.races.happens_before import HappensBefore
from lanewise.ir.effects import AccessKind
from lanewise.ir.evaluate import Lanes
from lanewise.ir.kernel import MAX_BLOCK_THREADS

_CONFLICTS = {
    AccessKind.LOAD: (AccessKind.STORE, AccessKind.ATOMIC_UPDATE),
    AccessKind.STORE: tuple(AccessKind),
    AccessKind.ATOMIC_LOAD: (AccessKind.STORE,),
    AccessKind.ATOMIC_UPDATE: (AccessKind.LOAD, AccessKind.STORE),
}
_SUMMARY_CELLS = 1 << 26
"""In a larger array, several cells share a summary. That causes more searches, but no wrong answers."""
_PAIRS_AT_ONCE = 1 << 20

# A summary is 0, `_SEVERAL_BLOCKS`, or a stamp: the time of the last barrier * `_STAMP` + a thread or `_SEVERAL`.
_SEVERAL_BLOCKS = 1
_SEVERAL = MAX_BLOCK_THREADS
_STAMP = 2 * MAX_BLOCK_THREADS


class ObservedRace(NamedTuple):
    thread: int
    """Within the running block."""
    other_thread: int
    """Across the grid."""
    other_access: int


class ShadowMemory:
    """What the sanitizer knows of one array."""

    def __init__(self, cell_count: int, *, shared: bool) -> None:
        self.cell_count = cell_count
        self.shared = shared
        self.log = AccessLog()
        self.logged_since = 0
        self.summaries: dict[AccessKind, Lanes] = {}
        self.last_stored = self._zeros(np.uint64)
        self.varied = self._zeros(np.bool_)
        """Whether the stores to a cell have had different values."""

    def forget(self) -> None:
        """For when every access so far precedes all that follow."""
        self.log, self.summaries, self.varied = AccessLog(), {}, self._zeros(np.bool_)

    def _zeros(self, dtype: type) -> Lanes:
        return np.zeros(min(self.cell_count, _SUMMARY_CELLS), dtype)

    def access(
        self,
        happens_before: HappensBefore,
        kind: AccessKind,
        access: int,
        threads: Lanes,
        cells: Lanes,
        bits: Lanes | None,
    ) -> ObservedRace | None:
        """Records that each of `threads` touches its cell. `bits` are what a plain store writes."""
        if self.shared and self.logged_since != happens_before.barrier_time:
            self.log, self.logged_since = AccessLog(), happens_before.barrier_time
        batch = AccessBatch(cells, threads, happens_before.first_thread, kind, happens_before.time, access, bits)
        entries = cells if self.cell_count <= _SUMMARY_CELLS else cells % _SUMMARY_CELLS
        stamps = threads + happens_before.barrier_time * _STAMP
        for other in _CONFLICTS[kind]:
            if other not in self.summaries:
                continue
            suspect = self._may_conflict(happens_before, self.summaries[other][entries], stamps)
            if other is kind and np.count_nonzero(suspect):
                suspect &= self.varied[entries] | (self.last_stored[entries] != bits)
            if np.count_nonzero(suspect) and (race := self._search(happens_before, batch, suspect.nonzero()[0], other)):
                return race
        self.log.add(batch)
        if bits is not None:
            if kind in self.summaries:
                self.varied[entries[(self.summaries[kind][entries] != 0) & (self.last_stored[entries] != bits)]] = True
            self.last_stored[entries] = bits
            if np.count_nonzero(differs := self.last_stored[entries] != bits):
                self.varied[entries[differs]] = True
                if race := _within(batch):
                    return race
        self._summarise(happens_before, kind, entries, stamps)
        return None

    def _may_conflict(self, happens_before: HappensBefore, summary: Lanes, stamps: Lanes) -> Lanes:
        """Where a summary stands for some access that neither program order nor a barrier puts first."""
        may_conflict: Lanes = (summary >= happens_before.barrier_time * _STAMP) & (summary != stamps)
        if not self.shared:
            may_conflict |= (summary > 0) & (summary < happens_before.block_time * _STAMP)
        return may_conflict

    def _summarise(self, happens_before: HappensBefore, kind: AccessKind, entries: Lanes, stamps: Lanes) -> None:
        if kind not in self.summaries:
            self.summaries[kind] = self._zeros(np.int64)
        summaries, now = self.summaries[kind], happens_before.barrier_time * _STAMP
        before = summaries[entries]
        summaries[entries] = stamps
        summaries[entries[(summaries[entries] != stamps) | ((before >= now) & (before != stamps))]] = now + _SEVERAL
        if not self.shared and np.count_nonzero(before):
            summaries[entries[(before > 0) & (before < happens_before.block_time * _STAMP)]] = _SEVERAL_BLOCKS

    def _search(
        self, happens_before: HappensBefore, batch: AccessBatch, suspects: Lanes, kind: AccessKind
    ) -> ObservedRace | None:
        """Looks for an access of `kind` that races with that of one of `suspects`, which are positions in `batch`."""
        earlier = self.log.find(np.unique(batch.cells[suspects]))
        tickets = earlier[:, (earlier[THREAD] >= batch.first_thread) & np.isin(earlier[ACCESS], happens_before.tickets)]
        earlier = earlier[:, earlier[KIND] == kind]
        earlier = earlier[:, ~happens_before.precedes_block(earlier[THREAD], earlier[TIME])]
        if not earlier.shape[1]:
            return None
        earlier = earlier[:, earlier[CELL].argsort(kind="stable")]
        at_once = max(1, _PAIRS_AT_ONCE // earlier.shape[1])
        for start in range(0, len(suspects), at_once):
            some = suspects[start : start + at_once]
            left, right = matches(earlier[CELL], batch.cells[some])
            mine, theirs = some[left], earlier[:, right]
            if batch.bits is not None and kind is AccessKind.STORE:
                differs = batch.bits[mine] != theirs[BITS].view(np.uint64)
                mine, theirs = mine[differs], theirs[:, differs]
            ordered = happens_before.precedes(theirs[THREAD], theirs[TIME], batch.threads[mine])
            if kind is AccessKind.ATOMIC_UPDATE and tickets.shape[1]:
                has_ticket = _follows(happens_before, tickets, batch.cells[some], batch.threads[some])
                ordered |= np.isin(mine, some[has_ticket]) & (theirs[THREAD] < batch.first_thread)
            if not ordered.all():
                first = ordered.argmin()
                thread, other = batch.threads[mine[first]], theirs[:, first]
                return ObservedRace(int(thread), int(other[THREAD]), int(other[ACCESS]))
        return None


def _follows(happens_before: HappensBefore, tickets: Lanes, cells: Lanes, threads: Lanes) -> Lanes:
    """Whether one of `tickets` is at each of `cells`, and happens before what the matching one of `threads` does now.

    An atomic that reads a cell observes the earlier atomic writes to it, and in PTX's causality order these precede all
    that follows the read, with or without fences. So the last block may reset a counter with a plain store, and a
    thread may touch a flag that it has waited for. Nothing observes another thread's atomic load.
    """
    tickets = tickets[:, tickets[CELL].argsort(kind="stable")]
    left, right = matches(tickets[CELL], cells)
    others, times = tickets[THREAD, right], tickets[TIME, right]
    ordered = happens_before.precedes_block(others, times) | happens_before.precedes(others, times, threads[left])
    return np.isin(np.arange(len(cells)), left[ordered])


def _within(batch: AccessBatch) -> ObservedRace | None:
    """Two threads of one store that put different values in one cell."""
    assert batch.bits is not None
    _, firsts, groups = np.unique(batch.cells, return_index=True, return_inverse=True)
    differs = batch.bits != batch.bits[firsts[groups]]
    if not differs.any():
        return None
    second = differs.argmax()
    other = batch.first_thread + int(batch.threads[firsts[groups[second]]])
    return ObservedRace(int(batch.threads[second]), other, batch.access)
