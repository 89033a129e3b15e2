"""Tells when two booleans say the same, so that a ballot of `i < n` is seen to fit a test of `i <= n - 1`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

from lanewise.analysis.uniformity import Uniformity
from lanewise.analysis.uniformity.linear import ONE, Linear
from lanewise.analysis.uniformity.threads import Equivalence
from lanewise.ir import nodes as n
from lanewise.ir.reachability import reachable
from lanewise.ir.types import boolean
from lanewise.ir.values import Operand, Value


class Propositions:
    def __init__(self, facts: Uniformity) -> None:
        self._facts, self._definitions, self._linear = facts, facts.definitions, facts.linear
        self._seen: set[Hashable] = set()

    def literal(self, condition: Operand) -> tuple[Hashable, bool]:
        """A proposition, and whether `condition` is it or its negation."""
        op = self._definitions.op.get(condition) if isinstance(condition, Value) else None
        if op is None or not (comparisons := self._linear.comparison(condition, True)):
            return self._definitions.literal(condition)
        relation, left, right = comparison = comparisons[0]
        if relation not in ("eq", "ne"):
            return self._at_most_zero(self._linear.excess(*comparison.upper_bounds()[0]), True)
        form, opposite = self._linear.excess(left, right, 0), self._linear.excess(right, left, 0)
        difference = self._facts.arithmetic.sub(self._linear.exact_fact(left, op), self._linear.exact_fact(right, op))
        # At an end of its range, an equality is an inequality. So `v % 2 == 1` and `v % 2 != 0` are one proposition.
        if difference.low == 0 or difference.top == 0:
            return self._at_most_zero(form if difference.low == 0 else opposite, relation == "eq")
        return frozenset((_key(form), _key(opposite))), relation == "eq"

    def same(self, proposition: Hashable) -> Equivalence:
        """The threads that agree on it, wherever it is tested."""
        return self._same[proposition]

    def may_restate(self, test: Operand, vote: Operand) -> bool:
        """Whether they have the same inputs, but in forms that cannot be compared, as `v & 1` and `v % 2` have."""
        return self._terms(test) != self._terms(vote) and self._inputs(test) == self._inputs(vote)

    def _at_most_zero(self, form: Linear, affirmed: bool) -> tuple[Hashable, bool]:
        if (negation := _key(ONE.plus(form, -1))) in self._seen:
            return negation, not affirmed
        self._seen.add(_key(form))
        return _key(form), affirmed

    @cached_property
    def _same(self) -> dict[Hashable, Equivalence]:
        # The fact of one test may rest on the conditions around it, which need not hold at another.
        found: dict[Hashable, Equivalence] = {}
        for value in (*self._facts.kernel.scalars, *self._definitions.op):
            if value.type is boolean:
                proposition, same = self.literal(value)[0], self._facts.fact(value).same
                found[proposition] = self._facts.threads.meet(found.get(proposition, same), same)
        return found

    def _terms(self, condition: Operand) -> set[Operand]:
        match self._linear.comparison(condition, True):
            case [(_, left, right)]:
                return set(self._linear.excess(left, right, 0).terms)
        args = self._definitions.prim(condition)[1] or (condition,)
        return {self._definitions.canonical(arg) for arg in args if isinstance(arg, Value)}

    def _inputs(self, condition: Operand) -> set[Hashable]:
        """What it is computed from. Two loads of one element count as one input, since nothing may have changed it."""
        definitions, found = self._definitions, set[Hashable]()
        for value in reachable([condition], lambda value: definitions.prim(value)[1]):
            if isinstance(value, Value) and isinstance(op := definitions.op.get(value), n.Load):
                found.add((op.place.buffer, op.place.field, *map(definitions.canonical, op.place.indices)))
            elif isinstance(value, Value) and not definitions.prim(value)[1]:
                found.add(definitions.canonical(value))
        return found


def _key(form: Linear) -> Hashable:
    return frozenset(form.terms.items()), form.constant
