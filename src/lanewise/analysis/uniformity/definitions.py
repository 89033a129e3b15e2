"""Where each value of a kernel comes from, which values are equal, and what a condition implies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from lanewise.analysis.uniformity.memory.concurrent_writes import ConcurrentWrites
from lanewise.ir import nodes as n
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import boolean
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import params_of, regions_of, results_of

_MAX_IMPLIED = 64
"""Keeps a long chain of `ok = ok and ...` from costing quadratic time."""


class Definitions:
    def __init__(self, kernel: Kernel, memory: ConcurrentWrites) -> None:
        self.op: dict[Value, n.Op] = {}
        """The operation that defines each value. The kernel's parameters have none."""
        self.loops: dict[Value, tuple[n.Label, ...]] = {}
        """The loops in whose iterations the value is defined anew, outermost first."""
        self.sources: dict[Value, list[Operand]] = defaultdict(list)
        """What the parameter or result of a loop, `If` or `Scope` may be a copy of."""
        self.collectives: list[n.Collective | n.ActiveLanes] = []
        self.barriers_in: dict[n.Label, list[n.Barrier]] = defaultdict(list)
        self._memory = memory
        self._first: dict[Hashable, Value] = {}
        self._canonical: dict[Operand, Operand] = {}
        self._targets: dict[n.Label, n.Loop | n.For | n.Scope] = {}
        self._visit(kernel.body, (), None)

    def canonical(self, operand: Operand) -> Operand:
        """One operand for all with the same pure expression. It may be out of scope, so use it only to compare."""
        return self._canonical.get(operand, operand)

    def prim(self, operand: Operand) -> tuple[str, tuple[Operand, ...]]:
        """The operation and arguments that give `operand`. The result of an `If` reads as a `select`."""
        op = self.op.get(operand) if isinstance(operand, Value) else None
        if isinstance(op, n.Prim):
            return op.op, op.args
        if isinstance(op, n.If) and isinstance(operand, Value) and len(self.sources[operand]) == 2:
            return "select", (op.condition, *self.sources[operand])
        return "", ()

    def literal(self, condition: Operand) -> tuple[Hashable, bool]:
        """A proposition, and whether `condition` is it or its negation. `a < b`, `b > a` and `a >= b` share one."""
        affirmed = True
        op, args = self.prim(condition)
        while op == "not" and condition.type is boolean:
            (condition,), affirmed = args, not affirmed
            op, args = self.prim(condition)
        if op in ("gt", "ge"):
            op, args = "lt" if op == "gt" else "le", args[::-1]
        # With NaN, `a <= b` and `b < a` can both be false.
        if op == "le" and not args[0].type.is_float:
            op, args, affirmed = "lt", args[::-1], not affirmed
        if op in ("eq", "ne"):
            return frozenset(map(self.canonical, args)), affirmed == (op == "eq")
        return (op, *map(self.canonical, args)) if op in ("lt", "le") else self.canonical(condition), affirmed

    def implied(self, condition: Operand, truth: bool) -> Iterator[tuple[Value, bool]]:
        """The booleans whose truth follows from that of `condition`, itself first."""
        pending = [(condition, truth)]
        for _ in range(_MAX_IMPLIED):
            if not pending:
                return
            operand, truth = pending.pop()
            if isinstance(operand, Constant):
                continue
            yield operand, truth
            pending += self.conjuncts(operand, truth)

    def conjuncts(self, condition: Operand, truth: bool) -> list[tuple[Operand, bool]]:
        """Booleans that have these truths exactly if `condition` is `truth`. There are none if it has no such parts."""
        match self.prim(condition):
            case "not", (a,):
                return [(a, not truth)]
            case "and" | "or" as op, (a, b) if truth == (op == "and"):
                return [(a, truth), (b, truth)]
            case "select", (test, a, b):
                for side, taken, other in ((True, a, b), (False, b, a)):
                    # `a and b` may come as `b if a else a`.
                    fixed = other.value if isinstance(other, Constant) else (not side) if other is test else None
                    if fixed == (not truth):
                        return [(test, side), (taken, truth)]
        return []

    def connective(self, operand: Operand) -> tuple[str, tuple[Operand, ...]]:
        """As `prim`, but only for the logic of booleans."""
        op, args = self.prim(operand)
        return (op, args) if op in ("not", "and", "or", "select") and operand.type is boolean else ("", ())

    def _visit(self, region: n.Region, loops: tuple[n.Label, ...], owner: n.Op | None) -> None:
        active: Value | None = None
        for op in region.ops:
            for value in results_of(op):
                self.op[value], self.loops[value] = op, loops
            if isinstance(op, n.ActiveLanes):
                active = self._canonical[op.result] = active or op.result
            elif active and jumps_out_of(op):
                active = None
            if (key := self._expression(op)) is not None:
                (value,) = results_of(op)
                self._canonical[value] = self._first.setdefault(key, value)
            else:
                self._statement(op, loops)
        match exit := region.exit:
            case n.Yield() if isinstance(owner, n.If):
                self._copy(owner.results, exit.values)
            case n.Continue():
                self._copy(params_of(self._targets[exit.label])[::-1], exit.values[::-1])
            case n.Break() | n.Leave():
                self._copy(self._targets[exit.label].results, exit.values)

    def _statement(self, op: n.Op, loops: tuple[n.Label, ...]) -> None:
        match op:
            case n.Collective() | n.ActiveLanes():
                self.collectives.append(op)
            case n.Barrier():
                for loop in loops:
                    self.barriers_in[loop].append(op)
            case n.Scope():
                self._targets[op.label] = op
            case n.Loop() | n.For():
                self._targets[op.label] = op
                loops = (*loops, op.label)
                self._copy(op.params, op.inits)
                self._copy(op.results, op.params if isinstance(op, n.For) else ())
        for value in params_of(op):
            self.op[value], self.loops[value] = op, loops
        for inner in regions_of(op):
            self._visit(inner, loops, op)

    def _copy(self, targets: tuple[Value, ...], operands: tuple[Operand, ...]) -> None:
        for target, operand in zip(targets, operands, strict=False):
            self.sources[target].append(operand)

    def _expression(self, op: n.Op) -> Hashable:
        match op:
            case n.Prim():
                return (op.op, op.result.type, *map(self.canonical, op.args))
            case n.Coordinate():
                return (op.kind, op.axis, op.result.type)
            case n.Check():
                return ("check", *map(self.canonical, op.conditions))
            case n.Load(place=place) if self._memory.is_constant(place.buffer):
                return (place.buffer, place.field, *map(self.canonical, (*place.indices, place.guard)))
        return None
