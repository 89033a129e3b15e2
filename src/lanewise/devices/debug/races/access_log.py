"""Remembers the accesses to one array, and finds those to given cells.

Adding is cheap, because nothing is sorted until a search, or until one block has added many batches. Sorted runs are
merged as they grow. A merge drops an access only if anything that races with it also races with one that is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.ir.effects import AccessKind
from lanewise.ir.evaluate import Lanes

_BATCHES_PER_SORT = 2048


CELL, THREAD, KIND, TIME, ACCESS, BITS = range(6)
"""The rows of a table, which has a column for each access. Threads are numbered across the whole grid."""


class AccessBatch(NamedTuple):
    """One operation, as some threads of one block performed it."""

    cells: Lanes
    threads: Lanes
    first_thread: int
    kind: AccessKind
    time: int
    access: int
    bits: Lanes | None


class AccessLog:
    def __init__(self) -> None:
        self.batches: list[AccessBatch] = []
        self.runs: list[Lanes] = []
        """Tables sorted by cell, oldest first."""

    def add(self, batch: AccessBatch) -> None:
        self.batches.append(batch)
        is_long = len(self.batches) >= _BATCHES_PER_SORT
        if is_long and self.batches[-_BATCHES_PER_SORT].first_thread == batch.first_thread:
            self._sort()

    def find(self, cells: Lanes) -> Lanes:
        """The table of the accesses to `cells`, which are distinct."""
        if self.batches:
            self._sort()
        return np.concatenate([run[:, matches(run[CELL], cells)[1]] for run in self.runs], axis=1)

    def _sort(self) -> None:
        table = _table(self.batches)
        self.batches.clear()
        while self.runs and self.runs[-1].shape[1] <= 2 * table.shape[1]:
            table = np.concatenate([self.runs.pop(), table], axis=1)
        self.runs.append(_latest(table))


def matches(ordered: Lanes, wanted: Lanes) -> tuple[Lanes, Lanes]:
    """All pairs of a position in `wanted` and a position in `ordered` that hold the same number."""
    starts = ordered.searchsorted(wanted)
    counts = ordered.searchsorted(wanted, "right") - starts
    left = np.arange(len(wanted)).repeat(counts)
    return left, np.arange(len(left)) + (starts - counts.cumsum() + counts)[left]


def _table(batches: Sequence[AccessBatch]) -> Lanes:
    table = np.empty((6, sum(len(batch.cells) for batch in batches)), np.int64)
    start = 0
    for batch in batches:
        part = table[:, start : start + len(batch.cells)]
        part[CELL], part[THREAD] = batch.cells, batch.threads + batch.first_thread
        part[KIND], part[TIME], part[ACCESS] = batch.kind, batch.time, batch.access
        part[BITS] = 0 if batch.bits is None else batch.bits
        start += len(batch.cells)
    return table


def _latest(table: Lanes) -> Lanes:
    """Keeps each thread's last access of each kind to each cell, and its last store of some other value."""
    table = table[:, np.lexsort((table[KIND], table[THREAD], table[CELL]))]
    identity = [CELL, THREAD, KIND]
    for lines, distance in (([*identity, BITS], 1), (identity, 2)):
        keys = table[lines]
        keep = np.ones(table.shape[1], np.bool_)
        keep[:-distance] = (keys[:, :-distance] != keys[:, distance:]).any(axis=0)
        table = table[:, keep]
    return table
