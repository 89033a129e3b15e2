"""Makes a copy of an innermost loop that has no run-time checks, and tells when it may run in the loop's place.

A check of an index that is linear in the loop's index passes throughout if it does at both ends, so it is tested once,
before the loop. Any other check is *deferred* if the loop only reads: the copy just notes a failure, and the original
then runs from the start to report it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import fields_of, i32, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import constant_range, contains, defined_in, operands_of, walk
from lanewise.logic import ranges
from lanewise.logic.poly import Poly
from lanewise.lower.gpu import forms

SHORT = 32
"""A constant loop of up to this many iterations counts as part of the code around it."""
_MAX_INDICES = 4
_NEAR = -(1 << 61), 1 << 61
_READING = n.Prim | n.Coordinate | n.Load | n.Check | n.If | n.Scope | n.For
_Ends = dict[Value, tuple[Operand, Operand]]


class Unchecked(NamedTuple):
    head: list[n.Op]
    may_run: Operand
    """`head` computes it."""
    loop: n.For
    is_bounded: bool
    """Whether `may_run` limits the iterations to the length of an array."""
    failure: n.Place | None
    """The local flag that the loop sets if a deferred check fails."""


def is_short(loop: n.For) -> bool:
    return (indices := constant_range(loop)) is not None and not indices[SHORT:]


class CheckHoister:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @cached_property
    def affine(self) -> AffineAnalysis:
        return AffineAnalysis(walk(self.kernel.body))

    @cached_property
    def intervals(self) -> Intervals:
        return analyse(self.kernel)

    def unchecked(self, loop: n.For, *, may_be_endless: bool) -> Unchecked | None:
        ops = list(walk(loop.body))
        inner = [op for op in ops if isinstance(op, n.For)]
        if is_short(loop) or not contains(loop.body, n.Check) or not all(map(is_short, inner)):
            return None
        if not all(isinstance(op, _READING | n.Store | n.Atomic | n.Clear) for op in ops):
            return None
        test = _Test(self, loop, ops, inner)
        kept = {id(op): [it for it in op.conditions if not test.covers(it)] for op in ops if isinstance(op, n.Check)}
        failure = None
        if any(kept.values()) and all(isinstance(op, _READING) for op in ops) and not jumps_out_of(loop):
            if test.is_bounded or not may_be_endless:
                flag = Buffer("failed", "local", i32, (Poly.of(1),), True, loop.span)
                failure = n.Place(flag, (Constant(i64, 0),), fields_of(i32)[0])
        if not (test.truths or failure):
            return None
        by_result: dict[Operand, list[Operand]] = {op.result: kept[id(op)] for op in ops if isinstance(op, n.Check)}
        checked = {op.result for op in ops if isinstance(op, n.Load) and op.place.guard in by_result}

        def change(op: n.Op) -> Replacement | None:
            if failure and isinstance(op, n.Load) and op.result in checked and test.may_clamp(op.place):
                # After a failure any value will do, and reading element 0 is cheaper than a guard.
                builder = Builder(op.span)
                index = builder.prim("select", op.place.guard, op.place.indices[0], 0)
                return [*builder.ops, replace(op, place=replace(op.place, indices=(index,), guard=TRUE))], [op.result]
            if not isinstance(op, n.Check):
                return None
            if (conditions := by_result[op.result]) and failure is None:
                return [replace(op, conditions=tuple(conditions))], [op.result]
            builder = Builder(op.span)
            holds = builder.fold("and", TRUE, *conditions)
            if conditions and failure is not None:
                builder.add(n.Store(op.span, replace(failure, guard=builder.prim("not", holds)), Constant(i32, 1)))
            return builder.ops, [holds]

        copy = replace(loop, body=rewrite(loop.body, change))
        may_run = test.head.fold("and", TRUE, *dict.fromkeys(test.truths))
        return Unchecked(test.head.ops, may_run, copy, test.is_bounded, failure)


class _Test:
    """The test before one loop. It means nothing if the loop is empty, but then both copies do the same."""

    def __init__(self, hoister: CheckHoister, loop: n.For, ops: list[n.Op], inner: list[n.For]) -> None:
        self.affine, self.intervals, self.loop = hoister.affine, hoister.intervals, loop
        self.sizes = hoister.kernel.sizes
        self.head, self.truths, self.is_bounded = Builder(loop.span), list[Operand](), False
        self.varying: set[Operand] = {loop.index, *loop.params, *defined_in(loop.body.ops)}
        invariant: list[n.Prim | n.Coordinate] = []
        for op in ops:
            if isinstance(op, n.Prim | n.Coordinate) and self.varying.isdisjoint(operands_of(op)):
                self.varying.remove(op.result)
                invariant.append(replace(op, exact=False) if isinstance(op, n.Prim) else op)
        results = tuple(op.result for op in invariant)
        copies = self.head.splice(clone(n.Region(tuple(invariant), n.Yield(loop.span, results)), {}))
        self.copies = dict(zip(results, copies, strict=True))
        self.ends: _Ends = self._ends()
        """The least and the greatest value of each index."""
        for each in inner:
            if indices := constant_range(each):
                self.ends[each.index] = Constant(i64, min(indices)), Constant(i64, max(indices))

    def _ends(self) -> _Ends:
        loop, prim = self.loop, self.head.prim
        start, stop, step = self.intervals.arguments[loop.index]
        if step[0] <= 0 <= step[1]:
            return {}
        sign = 1 if step[0] > 0 else -1
        last = prim("sub", loop.stop, sign)
        if step != (sign, sign):
            if not ranges.within(ranges.sub(stop, start), _NEAR):
                return {}
            last = prim("sub", last, prim("mod", prim("sub", last, loop.start), loop.step))
        return {loop.index: (loop.start, last) if sign > 0 else (last, loop.start)}

    def covers(self, condition: Operand) -> bool:
        """Extends the test to imply `condition` in every iteration, if it can."""
        if condition not in self.varying:
            self.truths.append(self._copy(condition))
            return True
        op = self.affine.definitions.get(condition)
        if op is None or op.op != "in_range" or op.args[0].type is not i64:
            return False
        form, extent = self.affine.of_index(op.args[0]), op.args[1]
        moving = Affine(term for term in form.terms.items() if self.varying.intersection(term[0]))
        indices = [atom for atom in moving.atoms if atom in self.varying]
        is_linear = all(atoms.count(index) <= 1 for atoms in moving.terms for index in indices)
        if not is_linear or len(indices) > _MAX_INDICES or not all(index in self.ends for index in indices):
            return False
        # Values that are in range at both ends must not have wrapped on the way.
        counts_up = moving == Affine.of(self.loop.index)
        if extent in self.varying or self.intervals.of(extent)[0] < 0:
            return False
        if not (counts_up or ranges.within(forms.range_of(moving, self.intervals.of), _NEAR)):
            return False
        slopes = {index: self._slope(moving, index) for index in indices}
        corners = [
            forms.emit(self.head, form, i64, self.copies | dict(zip(indices, corner, strict=True)))
            for side in (0, 1)
            for corner in product(*(self._extremes(index, slope, side) for index, slope in slopes.items()))
        ]
        self.truths += [self.head.prim("in_range", corner, self._copy(extent)) for corner in corners]
        if counts_up:
            self.truths.append(self.head.prim("le", *corners))
        self.is_bounded |= slopes.get(self.loop.index) is not None
        return True

    def may_clamp(self, place: n.Place) -> bool:
        """Whether its guard is just the test of its one index. If so, the test also asks that there be an element 0."""
        op = self.affine.definitions.get(place.guard)
        if op is None or op.op != "in_range" or place.indices != op.args[:1]:
            return False
        if place.shape[0].name is None or self.sizes.get(place.shape[0].name) is not op.args[1]:
            return False
        self.truths.append(self.head.prim("gt", op.args[1], 0))
        return True

    def _copy(self, operand: Operand) -> Operand:
        return self.copies.get(operand, operand) if isinstance(operand, Value) else operand

    def _slope(self, form: Affine, index: Value) -> int | None:
        return form.terms[index,] if [atoms for atoms in form.terms if index in atoms] == [(index,)] else None

    def _extremes(self, index: Value, slope: int | None, side: int) -> tuple[Operand, ...]:
        """The values of `index` at which a form may be least, for side 0, or greatest."""
        return self.ends[index] if slope is None else (self.ends[index][side ^ (slope < 0)],)
