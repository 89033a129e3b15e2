"""Narrows the ranges of values by the conditions of the branches that lead to a point."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.comparisons import NEGATED
from lanewise.ir.prim_ranges import full_range
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant, Operand, Value
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

_FAR = 1 << 65
_MAX_DEPTH = 8
_Source: TypeAlias = n.Prim | n.Check | n.If | n.For | n.Coordinate


class Refinements:
    """`defined` has each value's range where it is defined. `assume` narrows it, and `forget` goes back to a `mark`."""

    def __init__(self, defined: dict[Value, Range], exact: set[Value]) -> None:
        self.defined = defined
        self.exact = exact
        self.sources: dict[Operand, _Source] = {}
        self.refined: dict[Value, Range] = {}
        self.trail: list[tuple[Value, Range | None]] = []
        self.orders: list[tuple[Operand, Operand, int]] = []
        """Each `(a, b, gap)` for which `a + gap <= b` is assumed."""

    def define(self, value: Value, span: Range, source: _Source | None = None) -> None:
        self.defined[value] = span
        if source is not None:
            self.sources[value] = source

    def now(self, operand: Operand) -> Range:
        if operand.type.is_float:
            return 0, 0
        if isinstance(operand, Constant):
            return int(operand.value), int(operand.value)
        return self.refined.get(operand) or self.defined.get(operand) or full_range(operand.type)

    def mark(self) -> tuple[int, int]:
        return len(self.trail), len(self.orders)

    def forget(self, mark: tuple[int, int]) -> None:
        del self.orders[mark[1] :]
        while len(self.trail) > mark[0]:
            value, before = self.trail.pop()
            if before is None:
                del self.refined[value]
            else:
                self.refined[value] = before

    def given(self, condition: Operand, truth: bool, operand: Operand) -> Range:
        """The range of `operand` where `condition` has this truth."""
        mark = self.mark()
        self.assume(condition, truth)
        span = self.now(operand)
        self.forget(mark)
        return span

    def assume(self, condition: Operand, truth: bool, depth: int = _MAX_DEPTH) -> None:
        if isinstance(condition, Constant) or depth == 0:
            return
        self.limit(condition, (int(truth), int(truth)), 0)
        match source := self.sources.get(condition):
            case n.Check() if truth:
                for part in source.conditions:
                    self.assume(part, True, depth - 1)
            case n.If():
                slot = source.results.index(condition)
                exits = source.then.exit, source.otherwise.exit
                sides = [exit.values[slot] if isinstance(exit, n.Yield) else None for exit in exits]
                self.assume_choice(source.condition, sides, truth, depth - 1)
            case n.Prim(op="select"):
                self.assume_choice(source.args[0], source.args[1:], truth, depth - 1)
            case n.Prim(op="not"):
                self.assume(source.args[0], not truth, depth - 1)
            case n.Prim(op="and" | "or") if truth == (source.op == "and"):
                for part in source.args:
                    self.assume(part, truth, depth - 1)
            case n.Prim(op="in_range") if truth:
                self.limit(source.args[0], (0, _FAR), depth)
                self.order(source.args[0], source.args[1], 1)
            case n.Prim() if source.op in NEGATED and source.args[0].type.is_integer:
                self.compare(source.op if truth else NEGATED[source.op], source.args[0], source.args[1])

    def assume_choice(self, condition: Operand, sides: Sequence[Operand | None], truth: bool, depth: int) -> None:
        possible = [side is not None and side != Constant(boolean, not truth) for side in sides]
        if possible[0] != possible[1] and (taken := sides[possible[1]]) is not None:
            self.assume(condition, possible[0], depth)
            self.assume(taken, truth, depth)

    def compare(self, relation: str, a: Operand, b: Operand) -> None:
        if relation in ("lt", "le", "eq"):
            self.order(a, b, int(relation == "lt"))
        if relation in ("gt", "ge", "eq"):
            self.order(b, a, int(relation == "gt"))
        if relation == "ne":
            for value, other in ((a, b), (b, a)):
                (low, high), barred = self.now(value), self.now(other)
                self.limit(value, (low + (barred == (low, low)), high - (barred == (high, high))), _MAX_DEPTH)

    def order(self, lower: Operand, upper: Operand, gap: int) -> None:
        self.orders.append((lower, upper, gap))
        self.limit(lower, (-_FAR, self.now(upper)[1] - gap), _MAX_DEPTH)
        self.limit(upper, (self.now(lower)[0] + gap, _FAR), _MAX_DEPTH)

    def limit(self, operand: Operand, bounds: Range, depth: int) -> None:
        before = self.now(operand)
        if isinstance(operand, Constant) or (span := ranges.intersect(before, bounds)) == before:
            return
        self.trail.append((operand, self.refined.get(operand)))
        self.refined[operand] = span
        source = self.sources.get(operand)
        if depth == 0 or not isinstance(source, n.Prim) or operand not in self.exact:
            return
        a, b = source.args[0], source.args[-1]
        if source.op == "convert":
            self.limit(a, span, depth - 1)
        elif source.op == "add":
            self.limit(a, ranges.sub(span, self.now(b)), depth - 1)
            self.limit(b, ranges.sub(span, self.now(a)), depth - 1)
        elif source.op == "sub":
            self.limit(a, ranges.add(span, self.now(b)), depth - 1)
            self.limit(b, ranges.sub(self.now(a), span), depth - 1)

    def drift(self, origin: Value, values: Sequence[Operand]) -> Range | None:
        """The range of `value - origin` over `values`, ignoring wrapping. None unless each is a sum with `origin`."""
        found: dict[Operand, Range | None] = {origin: (0, 0)}

        def of_all(operands: Sequence[Operand], depth: int) -> Range | None:
            spans = [span for operand in operands if (span := of(operand, depth)) is not None]
            return reduce(ranges.hull, spans) if spans and len(spans) == len(operands) else None

        def of(operand: Operand, depth: int) -> Range | None:
            if operand not in found:
                found[operand] = measured(operand, depth - 1) if depth and isinstance(operand, Value) else None
            return found[operand]

        def measured(value: Value, depth: int) -> Range | None:
            match source := self.sources.get(value):
                case n.If():
                    exits = [side.exit for side in (source.then, source.otherwise) if isinstance(side.exit, n.Yield)]
                    return of_all([exit.values[source.results.index(value)] for exit in exits], depth)
                case n.Prim(op="select"):
                    return of_all(source.args[1:], depth)
                case n.Prim(op="add" | "sub", args=(a, b)):
                    if span := of(a, depth):
                        return (ranges.add if source.op == "add" else ranges.sub)(span, self.now(b))
                    if source.op == "add" and (span := of(b, depth)):
                        return ranges.add(span, self.now(a))
            return None

        return of_all(values, 8 * _MAX_DEPTH)
