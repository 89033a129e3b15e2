"""The range of an integer, so that one that fits a narrower type needs no conversion.

It comes from the expression, a constant grid, and the comparisons that guard the line. No prover has a part, so whether
a program has a type error does not depend on what a search finds.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce

from lanewise.frontend.python.core.context import TypingContext
from lanewise.ir import nodes as n
from lanewise.ir.comparisons import MIRRORED, NEGATED
from lanewise.ir.kernel import MAX_GRID
from lanewise.ir.prim_ranges import full_range, unwrapped_range
from lanewise.ir.structured import Guard
from lanewise.ir.values import Constant, Operand, Value
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

_MAX_DEPTH = 64
_MAX_GUARDED_CHOICES = 64
"""Each choice that is looked at under its own guards starts afresh, so their number has a limit."""


def expression_range(cx: TypingContext, operand: Operand) -> Range:
    return _Ranges(_Expressions(cx), cx.region.guards).of(operand, _MAX_DEPTH)


class _Expressions:
    """Numbers the values, so that an expression that is written twice is known to be the same."""

    def __init__(self, cx: TypingContext) -> None:
        self.cx, self.choices_left = cx, _MAX_GUARDED_CHOICES
        self.first: dict[Hashable, Value] = {}
        self.same: dict[Value, Value] = {}

    def canonical(self, operand: Operand, depth: int = _MAX_DEPTH) -> Operand:
        if isinstance(operand, Constant) or depth == 0:
            return operand
        if operand not in self.same:
            key: Hashable = operand
            if prim := self.cx.prims.get(operand):
                key = prim.op, operand.type, *(self.canonical(arg, depth - 1) for arg in prim.args)
            elif coordinate := self.cx.coordinates.get(operand):
                key = coordinate.kind, coordinate.axis
            self.same[operand] = self.first.setdefault(key, operand)
        return self.same[operand]

    def comparisons(self, guards: Sequence[Guard]) -> dict[Operand, list[tuple[str, Operand]]]:
        """For each integer that `guards` compare, how it relates to what."""
        found: dict[Operand, list[tuple[str, Operand]]] = {}
        pending, seen = list(guards), set[Guard]()
        while pending:
            condition, holds = guard = pending.pop()
            if guard in seen or isinstance(condition, Constant):
                continue
            seen.add(guard)
            if not (prim := self.cx.prims.get(condition)):
                pending += self.implied_by_phi(condition, holds)
            elif prim.op == "not":
                pending.append(Guard(prim.args[0], not holds))
            elif prim.op == ("and" if holds else "or"):
                pending += [Guard(arg, holds) for arg in prim.args]
            elif prim.op in NEGATED and prim.args[0].type.is_integer:
                relation = prim.op if holds else NEGATED[prim.op]
                a, b = (self.unwidened(arg) for arg in prim.args)
                found.setdefault(self.canonical(a), []).append((relation, b))
                found.setdefault(self.canonical(b), []).append((MIRRORED[relation], a))
        return found

    def unwidened(self, operand: Operand) -> Operand:
        prim = self.cx.prims.get(operand) if isinstance(operand, Value) else None
        if prim and prim.op == "convert" and (source := prim.args[0]).type.is_integer:
            return source if ranges.within(full_range(source.type), full_range(operand.type)) else operand
        return operand

    def implied_by_phi(self, condition: Value, holds: bool) -> list[Guard]:
        """An `and` or `or` that branches has only one path that can give this outcome."""
        paths = [
            (choice, guards)
            for choice, guards in self.cx.phis.get(condition, ())
            if not (isinstance(choice, Constant) and bool(choice.value) != holds)
            if Guard(choice, not holds) not in guards
        ]
        return [Guard(paths[0][0], holds), *paths[0][1]] if len(paths) == 1 else []


class _Ranges:
    def __init__(self, expressions: _Expressions, guards: Sequence[Guard]) -> None:
        self.expressions, self.cx, self.guards = expressions, expressions.cx, guards
        self.comparisons = expressions.comparisons(guards)
        self.found: dict[Value, Range] = {}

    def of(self, operand: Operand, depth: int) -> Range:
        full = full_range(operand.type)
        if operand.type.is_float or depth == 0:
            return full
        if isinstance(operand, Constant):
            return int(operand.value), int(operand.value)
        if operand not in self.found:
            # A guard may compare it with something that is computed from it.
            self.found[operand] = full
            span = self.unwrapped(operand, depth - 1)
            self.found[operand] = span if span is not None and ranges.within(span, full) else full
            for relation, other in self.comparisons.get(self.expressions.canonical(operand), ()):
                self.found[operand] = _narrowed(self.found[operand], relation, self.of(other, depth - 1))
        return self.found[operand]

    def unwrapped(self, value: Value, depth: int) -> Range | None:
        cx = self.cx
        if (prim := cx.prims.get(value)) and prim.op != "select":
            return unwrapped_range(prim, [self.of(arg, depth) for arg in prim.args])
        if choices := _sides(prim) if prim else cx.phis.get(value):
            return reduce(ranges.hull, (self.under(guards).of(choice, depth) for choice, guards in choices))
        if coordinate := cx.coordinates.get(value):
            if coordinate.kind == "thread_idx":
                return 0, cx.block[coordinate.axis] - 1
            blocks = cx.constant_grid[coordinate.axis] or MAX_GRID[coordinate.axis]
            return (1, blocks) if coordinate.kind == "grid_dim" else (0, blocks - 1)
        if bounds := cx.loop_bounds.get(value):
            return ranges.of_counter(*(self.of(bound, depth) for bound in bounds))
        return None

    def under(self, guards: Sequence[Guard]) -> _Ranges:
        if not self.expressions.choices_left or set(guards) <= set(self.guards):
            return self
        self.expressions.choices_left -= 1
        return _Ranges(self.expressions, list(dict.fromkeys([*self.guards, *guards])))


def _sides(select: n.Prim) -> list[tuple[Operand, tuple[Guard, ...]]]:
    condition, then, otherwise = select.args
    return [(then, (Guard(condition, True),)), (otherwise, (Guard(condition, False),))]


def _narrowed(span: Range, relation: str, other: Range) -> Range:
    low = other[0] + (relation == "gt") if relation in ("gt", "ge", "eq") else span[0]
    high = other[1] - (relation == "lt") if relation in ("lt", "le", "eq") else span[1]
    return ranges.intersect(span, (low, high))
