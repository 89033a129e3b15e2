"""Writes integers and their comparisons as linear forms, so that two of them can be compared term by term.

A fact bounds one value. A linear form relates several: it shows that `i + 1 <= n` says the same as `i < n`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from lanewise.analysis.uniformity.facts import Fact
from lanewise.analysis.uniformity.flow import Flow
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import COMPARISONS, NEGATED
from lanewise.ir.values import Constant, Operand, Value

_MAX_DEPTH = 12


class Linear(NamedTuple):
    """`constant` plus the sum of each term times its coefficient, in unbounded integers. No coefficient is 0."""

    terms: Mapping[Value, int]
    constant: int = 0

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        sums = {
            term: self.terms.get(term, 0) + factor * other.terms.get(term, 0) for term in (*self.terms, *other.terms)
        }
        return Linear({term: k for term, k in sums.items() if k}, self.constant + factor * other.constant)


ZERO, ONE = Linear({}), Linear({}, 1)


class Comparison(NamedTuple):
    """`left relation right`, on integers."""

    relation: str
    left: Operand
    right: Operand

    def upper_bounds(self) -> list[tuple[Operand, Operand, int]]:
        """The same, as triples `(a, b, gap)` that each mean `a + gap <= b`. There is none for `ne`."""
        relation, left, right = self
        below = [(left, right, int(relation == "lt"))] if relation in ("lt", "le", "eq") else []
        return below + ([(right, left, int(relation == "gt"))] if relation in ("gt", "ge", "eq") else [])


class LinearForms:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._values, self._definitions = flow, flow.values, flow.values.definitions
        self._forms: dict[Hashable, Linear] = {}

    def of(self, operand: Operand, depth: int = 0) -> Linear:
        """The terms are canonical values. An operation that may wrap is a term of its own."""
        if isinstance(operand, Constant):
            return Linear({}, int(operand.value))
        if operand not in self._forms:
            op, term = self._definitions.op.get(operand), self._definitions.canonical(operand)
            assert isinstance(term, Value)
            expanded = self._expanded(op, depth + 1) if isinstance(op, n.Prim) and depth < _MAX_DEPTH else None
            self._forms[operand] = expanded or Linear({term: 1})
        return self._forms[operand]

    def excess(self, a: Operand, b: Operand, gap: int) -> Linear:
        """`a + gap - b`."""
        return self.of(a).plus(self.of(b), -1).plus(ONE, gap)

    def comparisons(self, condition: Operand, truth: bool) -> Iterator[Comparison]:
        """The comparisons of integers that hold if `condition` is `truth`."""
        for value, holds in self._definitions.implied(condition, truth):
            yield from self.comparison(value, holds)

    def comparison(self, condition: Operand, truth: bool) -> list[Comparison]:
        """What `condition` being `truth` means, if it is itself a comparison of integers."""
        op, args = self._definitions.prim(condition)
        if op == "convert":
            op, args = "ne", (args[0], Constant(args[0].type, 0))
        if op not in COMPARISONS or not args[0].type.is_integer:
            return []
        return [Comparison(op if truth else NEGATED[op], *args)]

    def exact_fact(self, operand: Operand, at: n.Op) -> Fact:
        """A fact that equals `operand` as an integer, and whose table is small enough for arithmetic."""
        prims = self._values.prims
        return prims.small(prims.unwrapped(self._values.of(operand, self._flow.points[id(at)]), operand.type))

    def _expanded(self, op: n.Prim, depth: int) -> Linear | None:
        if op.op not in ("add", "sub", "mul", "convert") or not all(x.type.is_integer for x in (op.result, *op.args)):
            return None
        prims, facts = self._values.prims, [self.exact_fact(arg, op) for arg in op.args]
        arithmetic = {"add": prims.add, "sub": prims.sub, "mul": prims.mul}
        exact = facts[0] if op.op == "convert" else arithmetic[op.op](*facts)
        if exact.low < op.result.type.lowest or exact.top > op.result.type.highest:
            return None
        match op.op, [self.of(arg, depth) for arg in op.args]:
            case "convert", [a]:
                return a
            case "add" | "sub", [a, b]:
                return a.plus(b, 1 if op.op == "add" else -1)
            case "mul", [a, b] if not (a.terms and b.terms):
                return ZERO.plus(a, b.constant) if a.terms else ZERO.plus(b, a.constant)
        return None
