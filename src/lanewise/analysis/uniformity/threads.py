"""Tables with a number for each thread of a block, and equivalence relations on those threads.

Everything here is interned, so `is` compares it and each question about it is answered once. A set of threads is an
`int` with bit `t` set for the thread of rank `t`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class LanePattern(NamedTuple):
    """Within each aligned run of `width` threads, those whose bit is set in `lanes`."""

    width: int
    lanes: int = -1


@dataclass(frozen=True, eq=False, slots=True)
class Partition:
    """Each thread's label is the rank of the first thread of its class."""

    labels: NDArray[np.intp]


@dataclass(frozen=True, eq=False, slots=True)
class Equivalence:
    """Two threads agree if they share a class of `partition`, or a run-time subset whose bit is in `subsets`.

    This speaks only of threads that are at the same point, in the same iteration of every loop around it.
    """

    partition: Partition
    subsets: int


@dataclass(frozen=True, eq=False, slots=True)
class ThreadTable:
    """An integer for each thread. The least is 0 and the greatest is `span`; past 2^63 they are stored wrapped."""

    values: NDArray[np.int64]
    span: int
    divisor: int
    """The greatest common divisor of the values."""
    same: Equivalence


class Threads:
    """`patterns` maps each pattern of lanes to the bits of the run-time subsets that are drawn from it."""

    def __init__(self, count: int, patterns: Mapping[LanePattern, int]) -> None:
        self.count = count
        self.everyone = (1 << count) - 1
        self.ranks = np.arange(count)
        self._patterns = patterns
        self._partitions: dict[bytes, Equivalence] = {}
        self._equivalences: dict[tuple[Partition, int], Equivalence] = {}
        self._tables: dict[bytes, ThreadTable] = {}
        self._meets: dict[tuple[Equivalence, Equivalence], Equivalence] = {}
        self._agreements: dict[tuple[Partition, LanePattern, int], bool] = {}
        self._within: dict[LanePattern, Equivalence] = {}
        self._implied: dict[Partition, int] = {}
        self.zeros = self.table(np.zeros(count, np.int64))
        self.block = self.zeros.same
        self.lane = self.classes(self.ranks)

    def classes(self, keys: NDArray[Any]) -> Equivalence:
        """The relation in which threads agree if they have equal `keys`."""
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        labels = first[inverse]
        if (key := labels.tobytes()) not in self._partitions:
            partition = Partition(labels)
            agreeing = (pattern for pattern in self._patterns if self.agree(partition, pattern, self.everyone))
            self._implied[partition] = sum(self._patterns[pattern] for pattern in agreeing)
            self._partitions[key] = self.equivalence(partition, 0)
        return self._partitions[key]

    def equivalence(self, partition: Partition, subsets: int) -> Equivalence:
        key = (partition, subsets | self._implied[partition])
        if key not in self._equivalences:
            self._equivalences[key] = Equivalence(*key)
        return self._equivalences[key]

    def within(self, pattern: LanePattern) -> Equivalence:
        """The relation in which the members of each group agree."""
        if pattern not in self._within:
            self._within[pattern] = self.classes(self.ranks // pattern.width * 2 + self.flags(self.members(pattern)))
        return self._within[pattern]

    def meet(self, a: Equivalence, b: Equivalence) -> Equivalence:
        """The relation in which threads agree if they agree in both `a` and `b`."""
        if a is b or b is self.block:
            return a
        if a is self.block:
            return b
        if (met := self._meets.get((a, b))) is None:
            partition = self.classes(a.partition.labels * self.count + b.partition.labels).partition
            met = self._meets[a, b] = self.equivalence(partition, a.subsets & b.subsets)
        return met

    def piecewise(self, first: NDArray[np.bool_], a: Equivalence, b: Equivalence) -> Equivalence:
        """The relation that is `a` among the threads that `first` marks, and `b` among the rest."""
        partition = self.classes(np.where(first, a.partition.labels, b.partition.labels + self.count)).partition
        return self.equivalence(partition, a.subsets & b.subsets & self.classes(first).subsets)

    def table(self, values: NDArray[np.int64]) -> ThreadTable:
        if (key := values.tobytes()) not in self._tables:
            unsigned = values.view(np.uint64)
            span, divisor = int(unsigned.max()), int(np.gcd.reduce(unsigned))
            self._tables[key] = ThreadTable(values, span, divisor, self.classes(values))
        return self._tables[key]

    def agree(self, partition: Partition, pattern: LanePattern, among: int) -> bool:
        """Whether, in each group, the members that are `among` these threads share a class."""
        if (known := self._agreements.get((partition, pattern, among))) is None:
            ranks = np.flatnonzero(self.flags(among & self.members(pattern)))
            groups, labels = ranks // pattern.width, partition.labels[ranks]
            known = bool(((groups[1:] != groups[:-1]) | (labels[1:] == labels[:-1])).all())
            self._agreements[partition, pattern, among] = known
        return known

    def members(self, pattern: LanePattern) -> int:
        lanes = pattern.lanes & ((1 << pattern.width) - 1)
        runs = -(-self.count // pattern.width)
        return lanes * (((1 << runs * pattern.width) - 1) // ((1 << pattern.width) - 1)) & self.everyone

    def whole_groups(self, pattern: LanePattern, some: int) -> int:
        """The members of every group that has a member among `some`."""
        members = self.members(pattern)
        if some & members == members:
            return members
        groups = self.ranks // pattern.width
        touched = np.zeros(self.count, np.bool_)
        touched[groups[self.flags(some & members)]] = True
        return self.where(touched[groups]) & members

    def flags(self, threads: int) -> NDArray[np.bool_]:
        packed = np.frombuffer(threads.to_bytes(-(-self.count // 8), "little"), np.uint8)
        return np.unpackbits(packed, count=self.count, bitorder="little").view(np.bool_)

    @staticmethod
    def where(flags: NDArray[np.bool_]) -> int:
        return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
