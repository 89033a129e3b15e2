"""Finds which lanes a shuffle may read, and what it takes for such a lane to be a member of the group.

A lane is a member if it went the same way as the reader at every test that chose the members. For a test such as
`i < n`, that is an inequality in the reader's own values: the lane `k` further on passes if `i + k < n`. Or the source
may come from a mask of the group's own members, as `first()` of its `match_any` does.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.control import Assumption
from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.linear import ONE, Linear
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.checks.collectives.bits import bare, same_mask
from lanewise.checks.collectives.membership import lineage
from lanewise.checks.collectives.raw_masks import MaskTable
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes, fold
from lanewise.ir.values import TRUE, Constant, Operand, RawMask, Subset, Value

_SOURCE: dict[str, np.ufunc] = {"shuffle_xor": np.bitwise_xor, "shuffle_up": np.subtract, "shuffle_down": np.add}
_MAX_DEPTH = 64


class Read(NamedTuple):
    """Each of the `readers` may read the thread in `sources`, which may be past the end of the block."""

    readers: NDArray[np.bool_]
    sources: NDArray[np.int64]
    given: int | None = None
    """They do so if the shuffle's last argument has this value."""


class Need(NamedTuple):
    """The sources of these `readers` may be absent, unless `form + offsets <= 0` in the reader."""

    readers: NDArray[np.bool_]
    form: Linear = ONE
    offsets: Lanes | int = 0


class _Bound(NamedTuple):
    """A thread passes if `form <= 0`. `spread` is the fact of `form`, but for a term that all threads share."""

    form: Linear
    spread: Fact


class _Test(NamedTuple):
    """A test that every member has passed. Threads that any of `same` relates go the same way at it."""

    same: tuple[Equivalence, ...]
    bounds: list[_Bound]
    """What passing means, if that is known."""


def exact_read(op: str, given: Lanes, width: int, readers: NDArray[np.bool_]) -> Read:
    """`given` is the shuffle's last argument in each thread."""
    ranks = np.arange(len(readers))
    lanes = ranks % width
    sources = given % width if op == "shuffle" else _SOURCE[op](lanes, given)
    return Read(readers, np.where((sources >= 0) & (sources < width), ranks - lanes + sources, ranks))


def possible_reads(op: str, operand: Operand, at: n.Op, width: int, facts: Uniformity) -> Iterator[Read]:
    """The reads that the bounds on `operand` allow, other than a lane's of itself."""
    given, readers = facts.linear.exact_fact(operand, at), facts.threads.flags(facts.point(at).threads)
    if not given.step:
        yield exact_read(op, facts.arithmetic.values(given, operand.type).astype(np.int64), width, readers)
        return
    entries, entry_of = np.unique(given.table.values, return_inverse=True)
    possible = np.zeros((len(entries), 2 * width), np.bool_)
    for row, entry in zip(possible, entries.tolist(), strict=True):
        row[_candidates(given, entry, width, wraps=op == "shuffle") + width] = True
    is_exact = op != "shuffle" or (given.low >= 0 and given.top < width)
    for number in (np.flatnonzero(possible.any(axis=0)) - width).tolist():
        read = exact_read(op, np.array([number]), width, readers & possible[entry_of, number + width])
        yield read._replace(given=number if is_exact else None)


class Members:
    """What is known of the members of a subset, or of a raw mask that has been worked out."""

    def __init__(self, group: Subset | RawMask, facts: Uniformity, table: MaskTable | None = None) -> None:
        self.group, self._facts, self._definitions = group, facts, facts.definitions
        self.width = facts.subsets.pattern(group).width
        own = bare(group.members, facts)
        self._remade_in = self._definitions.loops.get(own, ()) if isinstance(own, Value) else ()
        self._open: set[Operand] = set()
        self._steps = 0
        self._tests: list[_Test] = []
        if table is not None:
            self._alike, propositions = table.alike_members(), list(table.propositions())
        else:
            self._alike = np.full(facts.threads.count, facts.subsets.pattern(group).lanes % (1 << 64), np.uint64)
            chosen_by = (each.inside if each.parent else each.members for each in lineage(group))
            propositions = [(value, True) for value in chosen_by if isinstance(value, Value)]
        for value, truth in propositions:
            made = self._definitions.op.get(value)
            self._tests += self._tests_before(made) if isinstance(made, n.ActiveLanes) else self._tests_in(value, truth)

    def needs(self, read: Read) -> Iterator[Need]:
        count = self._facts.threads.count
        is_alike = (read.sources < count) & (self._alike >> (read.sources % self.width).astype(np.uint64) & 1 != 0)
        if (strays := read.readers & ~is_alike).any():
            yield Need(strays)
        sources = np.where(is_alike, read.sources, self._facts.threads.ranks)

        for test in self._tests:
            readers = read.readers & np.logical_and.reduce([_differs(same, sources) for same in test.same])
            if not test.bounds and readers.any():
                yield Need(readers)
            for form, spread in test.bounds:
                if (unrelated := readers & _differs(spread.base_same, sources)).any():
                    yield Need(unrelated)
                if (related := readers & ~unrelated).any():
                    yield Need(related, form, spread.table.values[sources] - spread.table.values)

    def _tests_in(self, condition: Operand, truth: bool | None, outer: tuple[Equivalence, ...] = ()) -> list[_Test]:
        facts, same = self._facts, (*outer, self._facts.fact(condition).same)
        if truth is None or not isinstance(condition, Value) or len(outer) > _MAX_DEPTH // 8:
            return [_Test(same, [])]
        if parts := self._definitions.conjuncts(condition, truth):
            return [test for part in parts for test in self._tests_in(*part, same)]
        bounds = [bound for each in facts.linear.comparison(condition, truth) for bound in each.upper_bounds()]
        at = self._definitions.op.get(condition)
        passed = [_Bound(facts.linear.excess(a, b, gap), self._spread(a, b, at)) for a, b, gap in bounds if at]
        return [_Test(same, passed)]

    def _tests_before(self, active: n.ActiveLanes) -> Iterator[_Test]:
        facts, point = self._facts, self._facts.point(active)
        truths = dict(iter(point.assumed or ()))
        for test in facts.tests(point.split):
            match branch := test.branch:
                case n.If() if not test.loops:
                    yield from self._tests_in(branch.condition, truths.get(branch.condition), (test.same,))
                case n.For() if branch.label in self._definitions.loops[active.result] and test.loops == {branch.label}:
                    # A lane whose index would be in the range in this iteration has not left in an earlier one.
                    step = facts.linear.exact_fact(branch.step, branch)
                    spread = facts.arithmetic.weakened(self._spread(branch.start, branch.stop, branch), step.same)
                    form = facts.linear.excess(branch.index, branch.stop, 1)
                    yield _Test((test.same,), [_Bound(form, spread)] if step.low > 0 else [])
                case _:
                    yield _Test((test.same,), [])

    def _spread(self, a: Operand, b: Operand, at: n.Op) -> Fact:
        return self._facts.arithmetic.sub(self._facts.linear.exact_fact(a, at), self._facts.linear.exact_fact(b, at))

    def has_lane(self, lane: Operand, assumed: Assumption | None, at: n.Op) -> bool:
        """Whether `lane`, which the threads at `at` use where `assumed` holds, is the number of a member."""
        self._steps = 0
        return self._is_member(lane, assumed, at)

    def has_all_of(self, mask: Operand) -> bool:
        self._steps = 0
        return self._within(mask)

    def _is_member(self, lane: Operand, assumed: Assumption | None, at: n.Op) -> bool:
        threads = self._facts.threads
        inside = threads.flags(threads.members(self._facts.subsets.pattern(self.group)))
        reads = possible_reads("shuffle", lane, at, self.width, self._facts)
        if not any(True for read in reads for _ in self.needs(read._replace(readers=read.readers & inside))):
            return True
        if not isinstance(lane, Value) or (op := self._definitions.op.get(lane)) is None or not self._has_budget():
            return False
        match self._definitions.prim(lane):
            case "convert", (inner,) if inner.type.is_integer and lane.type.is_integer:
                return self._is_member(inner, assumed, at)
            case "select", (test, a, b):
                sides = (a, Assumption(test, True, assumed)), (b, Assumption(test, False, assumed))
                return all(self._is_member(side, given, op) for side, given in sides)
        if (mask := self._scanned_mask(lane)) is not None:
            return self._within(mask) and self._has_lanes(mask, assumed, op)
        match op:
            case n.Collective(op="broadcast" | "shuffle") | n.Collective(op="reduce", operator="min" | "max"):
                return self._is_within_group(op) and self._is_member(op.args[op.results.index(lane)], None, op)
        return False

    def _scanned_mask(self, lane: Value) -> Operand | None:
        """The mask whose lowest or highest lane is `lane`."""
        form = self._facts.linear.of(lane)
        match [(*self._definitions.prim(term), factor) for term, factor in form.terms.items()], form.constant:
            case ([("ffs", (mask,), 1)], -1) | ([("ctz", (mask,), 1)], 0):
                return bare(mask, self._facts)
            case [("clz", (mask,), -1)], last if last == mask.type.bits - 1:
                return bare(mask, self._facts)
        return None

    def _has_budget(self) -> bool:
        self._steps += 1
        return self._steps < _MAX_DEPTH

    def _is_within_group(self, op: n.Collective) -> bool:
        """Whether all that take part in `op` are members."""
        groups = [op.group] if isinstance(op.group, RawMask) else lineage(op.group)
        alike = (each for each in groups if self._facts.subsets.pattern(each).width == self.width)
        return any(same_mask(each.members, self.group.members, self._facts) for each in alike)

    def _within(self, mask: Operand) -> bool:
        """Whether `mask` can have only members' bits. For a loop's parameter, this is shown by induction."""
        if isinstance(mask := bare(mask, self._facts), Constant):
            own = self.group.members
            return not int(mask.value) & ~(int(own.value) if isinstance(own, Constant) else 0)
        if same_mask(mask, self.group.members, self._facts) or mask in self._open:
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
        if isinstance(self.group, RawMask) and same_mask(mask, self.group.members, self._facts):
            return True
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


def _differs(same: Equivalence, sources: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The threads that `same` does not relate to their sources."""
    return np.not_equal(same.partition.labels, same.partition.labels[sources])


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
