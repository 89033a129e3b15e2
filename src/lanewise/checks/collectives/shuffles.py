"""Proves that a shuffle among some lanes of a warp reads only those lanes.

There are two ways. The bounds on the source lane may keep it among lanes that took the same branches as the caller. Or
the source may come from a mask of the group's own members, as `first()` of its `match_any` does.
"""

from __future__ import annotations

from functools import reduce
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.control import Assumption
from lanewise.analysis.uniformity.facts import Fact
from lanewise.checks.collectives.membership import lineage
from lanewise.checks.findings import StrayRead
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import fold
from lanewise.ir.values import TRUE, Constant, Operand, Subset, Value

_SOURCE: dict[str, np.ufunc] = {"shuffle_xor": np.bitwise_xor, "shuffle_up": np.subtract, "shuffle_down": np.add}
_MAX_DEPTH = 64


def stray_read(op: n.Collective, group: Subset, facts: Uniformity) -> StrayRead | None:
    if op.lane is None or op.op == "broadcast":
        return None
    reads = _Reads(group, facts)
    if op.op == "shuffle" and reads.is_member(op.lane, facts.point(op).assumed, op):
        return None
    return reads.stray(op.op, op.lane, op)


class _Reads:
    def __init__(self, group: Subset, facts: Uniformity) -> None:
        self._group, self._facts, self._definitions = group, facts, facts.definitions
        self._members = facts.threads.members(facts.subsets.pattern(group))
        self._remade_in = self._definitions.loops[group.members] if isinstance(group.members, Value) else ()
        self._open: set[Operand] = set()
        self._steps = 0
        # Two lanes of a tile that agree in all of these are both members, or neither is.
        tests = [facts.fact(each.inside).same for each in lineage(group)]
        *_, root = lineage(group)
        if root.parent is None and isinstance(root.members, Value):
            tests.append(facts.point(self._definitions.op[root.members]).split.same)
        self._labels = reduce(facts.threads.meet, tests).partition.labels

    def stray(self, op: str, operand: Operand, at: n.Op) -> StrayRead | None:
        """A read by a thread at `at` that the bounds on `operand` do not keep within the group."""
        facts, width = self._facts, self._group.width
        given = facts.arithmetic.small(facts.arithmetic.unwrapped(facts.fact(operand, at), operand.type))
        readers = np.flatnonzero(facts.threads.flags(facts.point(at).threads & self._members))
        entries, entry_of = np.unique(given.table.values[readers], return_inverse=True)
        numbers = np.arange(-width, width)
        possible = np.zeros((len(entries), 2 * width), np.bool_)
        for row, entry in zip(possible, entries.tolist(), strict=True):
            row[_candidates(given, entry, width, wraps=op == "shuffle") + width] = True
        lanes = readers[:, None] % width
        sources = (
            np.broadcast_to(numbers, (len(readers), 2 * width)) if op == "shuffle" else _SOURCE[op](lanes, numbers)
        )
        reads = possible[entry_of] & (sources >= 0) & (sources < width)
        others = readers[:, None] - lanes + sources
        apart = (others >= len(self._labels)) | (self._labels.take(others, mode="clip") != self._labels[readers, None])
        for row_at, column in np.argwhere(reads & apart)[:1]:
            return StrayRead(int(lanes[row_at, 0]), int(sources[row_at, column]), not given.step)
        return None

    def is_member(self, lane: Operand, assumed: Assumption | None, at: n.Op) -> bool:
        """Whether `lane`, which the threads at `at` use where `assumed` holds, is the number of a member."""
        if self.stray("shuffle", lane, at) is None:
            return True
        if not isinstance(lane, Value) or (op := self._definitions.op.get(lane)) is None or not self._has_budget():
            return False
        match self._definitions.prim(lane):
            case "convert", (inner,) if inner.type.is_integer and lane.type.is_integer:
                return self.is_member(inner, assumed, at)
            case "select", (test, a, b):
                return all(
                    self.is_member(side, Assumption(test, truth, assumed), op)
                    for side, truth in ((a, True), (b, False))
                )
            case "sub", (Value() as found, Constant(value=1)) if self._definitions.prim(found)[0] == "ffs":
                (mask,) = self._definitions.prim(found)[1]
                return self._within(mask) and self._has_lanes(mask, assumed, op)
        match op:
            case n.Collective(op="broadcast" | "shuffle") | n.Collective(op="reduce", operator="min" | "max"):
                return self._is_within_group(op) and self.is_member(op.args[op.results.index(lane)], None, op)
        return False

    def _has_budget(self) -> bool:
        self._steps += 1
        return self._steps < _MAX_DEPTH

    def _is_within_group(self, op: n.Collective) -> bool:
        """Whether all that take part in `op` are members."""
        ours, canonical = self._group, self._definitions.canonical
        return any(
            each == ours or (each.width == ours.width and canonical(each.members) is canonical(ours.members))
            for each in lineage(op.group)
        )

    def _within(self, mask: Operand) -> bool:
        """Whether `mask` can have only members' bits. For a loop's parameter, this is shown by induction."""
        if isinstance(mask, Constant):
            return not mask.value or (
                isinstance(own := self._group.members, Constant) and not int(mask.value) & ~int(own.value)
            )
        if mask is self._group.members or mask in self._open:
            return True
        op = self._definitions.op.get(mask)
        if op is None or not self._has_budget():
            return False
        match op:
            case n.Collective(op="ballot" | "match_any" | "diverge"):
                return self._is_within_group(op)
            case n.Prim(op="and"):
                return any(map(self._within, op.args))
            case n.Prim(op="or" | "xor" | "select"):
                return all(map(self._within, op.args[-2:]))
            case n.Loop() | n.For() if op.label in self._remade_in:
                return False
        self._open.add(mask)
        found = bool(sources := self._definitions.sources.get(mask, [])) and all(map(self._within, sources))
        self._open.remove(mask)
        return found

    def _has_lanes(self, mask: Operand, assumed: Assumption | None, first: n.Op) -> bool:
        """Whether `mask` is surely not zero, by its definition or by a condition that held on the way."""
        match self._definitions.op.get(mask) if isinstance(mask, Value) else None:
            case n.Collective(op="match_any"):
                return True
            case n.Collective(op="ballot", args=(vote,)) if vote == TRUE:
                return True
        for condition, truth in chain(assumed or (), self._facts.point(first).assumed or ()):
            for value, holds in self._definitions.implied(condition, truth):
                if (answer := self._if_empty(value, mask, 6)) is not None and answer.value != holds:
                    return True
        return False

    def _if_empty(self, operand: Operand, mask: Operand, depth: int) -> Constant | None:
        """The value of `operand` if `mask` were zero, where nothing else decides it."""
        if isinstance(operand, Constant):
            return operand
        if self._definitions.canonical(operand) == self._definitions.canonical(mask):
            return Constant(mask.type, 0)
        if not depth or not isinstance(op := self._definitions.op.get(operand), n.Prim) or op.result.type.is_float:
            return None
        args = [known for arg in op.args if (known := self._if_empty(arg, mask, depth - 1)) is not None]
        return fold(op.op, args, operand.type) if len(args) == len(op.args) else None


def _candidates(given: Fact, entry: int, width: int, *, wraps: bool) -> NDArray[np.intp]:
    """The values in a thread whose table holds `entry`: modulo `width`, or else those within `width` of zero."""
    low, high, step = given.low + entry, given.high + entry, given.step or 1
    if given.power:
        values = [value for value in (0, *(1 << bit for bit in range(64))) if low <= value <= high]
    else:
        if not wraps and low < -width:
            low += -((low + width) // step) * step
        values = list(range(low, min(high, low + 2 * width * step) + 1, step))
    return np.array([value % width if wraps else value for value in values if wraps or abs(value) < width], np.intp)
