"""Proves that a load and a write never touch the same element, whichever two threads of the grid perform them.

It is enough that their indices differ along one axis. That may follow from bounds and strides, as for `x[65 * row + t]`
and `x[65 * row + 64]` with `t < 64`. Or it may follow from the tests on the way, as for `x[n - 1]` and an `x[i]` under
`if i < n - 1`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from lanewise.analysis.uniformity.flow import Flow
from lanewise.analysis.uniformity.linear import ZERO, Linear, LinearForms
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of

_MAX_CONDITIONS = 8


class _Index(NamedTuple):
    """One index of one access."""

    form: Linear
    at_most_zero: list[Linear]
    not_zero: list[Linear]


class Disjointness:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._values, self._definitions = flow, flow.values, flow.values.definitions
        self._forms = LinearForms(flow)
        self._writers_copy: dict[Value, Value] = {}
        self._original: dict[Value, Value] = {}
        self._reaches: dict[tuple[int, Operand], tuple[list[int], int, int]] = {}

    def are_apart(self, load: n.Load, write: n.Store | n.Atomic) -> bool:
        ours, theirs = load.place, write.place
        if (ours.buffer.element, len(ours.indices)) != (theirs.buffer.element, len(theirs.indices)):
            return False
        if ours.field != theirs.field or not all(self._flow.points[id(op)].threads for op in (load, write)):
            return True
        return any(
            self._values_differ(load, a, write, b) or self._forms_differ(self._index(load, a), self._index(write, b))
            for a, b in zip(ours.indices, theirs.indices, strict=True)
        )

    def _values_differ(self, load: n.Op, a: Operand, write: n.Op, b: Operand) -> bool:
        (ours, our_span, our_step), (theirs, their_span, their_step) = self._reach(load, a), self._reach(write, b)
        if ours[-1] + our_span < theirs[0] or theirs[-1] + their_span < ours[0]:
            return True
        if step := math.gcd(our_step, their_step):
            ours, theirs = [first % step for first in ours], [first % step for first in theirs]
        return set(ours).isdisjoint(theirs)

    def _reach(self, op: n.Op, index: Operand) -> tuple[list[int], int, int]:
        """The least values of `index` in the threads at `op`, sorted, how much greater it may be, and in what steps."""
        if (key := (id(op), index)) not in self._reaches:
            fact, present = self._forms.exact_fact(index, op), self._flow.points[id(op)].threads
            entries = np.unique(fact.table.values[self._values.threads.flags(present)]).tolist()
            self._reaches[key] = [fact.low + entry for entry in entries], fact.high - fact.low, fact.step
        return self._reaches[key]

    def _forms_differ(self, a: _Index, b: _Index) -> bool:
        differences = a.form.plus(b.form, -1), b.form.plus(a.form, -1)
        if any(difference in (*a.not_zero, *b.not_zero) for difference in differences):
            return True
        # Taking away forms that are at most zero only raises a difference, so it is negative if the remainder is.
        return any(
            self._highest(difference.plus(ours, -1).plus(theirs, -1)) < 0
            for difference, ours, theirs in product(differences, [ZERO, *a.at_most_zero], [ZERO, *b.at_most_zero])
        )

    def _highest(self, form: Linear) -> int:
        total = form.constant
        for term, coefficient in form.terms.items():
            fact = self._values.prims.unwrapped(self._values.facts[self._original.get(term, term)], term.type)
            total += max(coefficient * fact.low, coefficient * fact.top)
        return total

    def _index(self, op: n.Op, index: Operand) -> _Index:
        forms, assumed = self._forms, islice(self._flow.points[id(op)].assumed or (), _MAX_CONDITIONS)
        tests = [test for condition, truth in assumed for test in forms.comparisons(condition, truth)][:_MAX_CONDITIONS]
        at_most_zero = [forms.excess(*bound) for test in tests for bound in test.upper_bounds()]
        at_most_zero += (bound for term in forms.of(index).terms for bound in self._range_bounds(term))
        not_zero = [forms.excess(test.left, test.right, 0) for test in tests if test.relation == "ne"]
        own = (lambda form: form) if isinstance(op, n.Load) else self._in_the_writer
        return _Index(own(forms.of(index)), list(map(own, at_most_zero)), list(map(own, not_zero)))

    def _range_bounds(self, term: Value) -> Iterator[Linear]:
        loop = self._definitions.op.get(term)
        if isinstance(loop, n.For) and term is loop.index:
            step, excess = self._forms.exact_fact(loop.step, loop), self._forms.excess
            if step.low >= 0:
                yield from (excess(loop.start, term, 0), excess(term, loop.stop, 1))
            elif step.top <= 0:
                yield from (excess(term, loop.start, 0), excess(loop.stop, term, 1))

    def _in_the_writer(self, form: Linear) -> Linear:
        """Renames the terms that another thread, or another iteration, may have other values of."""
        for term in form.terms.keys() - self._writers_copy.keys():
            copy = self._writers_copy[term] = term if term in self._invariant else Value(term.type)
            self._original[copy] = term
        return Linear({self._writers_copy[term]: k for term, k in form.terms.items()}, form.constant)

    @cached_property
    def _invariant(self) -> set[Value]:
        """The values that are the same throughout a launch."""
        kernel, memory = self._values.kernel, self._values.memory
        found = {*kernel.sizes.values(), *kernel.scalars}
        for value, op in self._definitions.op.items():
            is_pure = isinstance(op, n.Prim | n.Check) or (isinstance(op, n.Coordinate) and op.kind == "grid_dim")
            is_pure |= isinstance(op, n.Load) and memory.is_constant(op.place.buffer)
            if is_pure and all(isinstance(operand, Constant) or operand in found for operand in operands_of(op)):
                found.add(value)
        return found
