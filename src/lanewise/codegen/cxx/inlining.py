"""Chooses the values that get no variable, so that `y[i] = a * x[i] + y[i]` is printed as one line.

A value is inlined into its user if the programmer gave it no name and it has a single use, in its own region. That
delays its computation, so a load is inlined only if no other statement lies between it and its use. Each region is
scanned backwards, which meets every use before its definition.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.values import Operand, RawMask, Subset, Value
from lanewise.ir.walk import operands_of, regions_of

_MAX_DEPTH = 6


class Inlining:
    def __init__(self, body: n.Region, stored: Mapping[int, Sequence[Operand]]) -> None:
        """`stored` has what some wide stores, by `id`, are printed from in place of their values."""
        self._stored = stored
        self.uses: Counter[Operand] = Counter()
        self.inlined: set[Value] = set()
        self._visit(body)

    def _visit(self, region: n.Region) -> None:
        # For each value, its user's depth in an expression, and the count of `statements` when that user was met.
        users: dict[Operand, tuple[int, int]] = {}
        statements = 0

        def read(op: n.Op | n.Exit, depth: int, position: int) -> None:
            if isinstance(op, n.WideAccess) and id(op) in self._stored:
                op = replace(op, values=tuple(self._stored[id(op)]))
            for operand in _printed_operands(op):
                self.uses[operand] += 1
                users[operand] = depth, position

        read(region.exit, 0, statements)
        for op in reversed(region.ops):
            if not isinstance(op, n.Prim | n.Coordinate | n.Load):
                for inner in regions_of(op):
                    self._visit(inner)
                statements += 1
                # A loop reads its range again in every iteration, after its body may have changed memory.
                read(op, 0, -1 if isinstance(op, n.For) else statements)
            elif self.uses[value := op.result]:
                depth, position = users.get(value, (_MAX_DEPTH, -1))
                movable = self.uses[value] == 1 and depth < _MAX_DEPTH
                if accesses_of(op):
                    movable &= position == statements
                if not value.name and (movable or isinstance(op, n.Coordinate)):
                    self.inlined.add(value)
                    read(op, depth + 1, position)
                else:
                    read(op, 0, statements)


def _printed_operands(op: n.Op | n.Exit) -> tuple[Operand, ...]:
    """The operands as often as the text has them. Ranges and wide stores count twice, which keeps their lines short."""
    match op:
        case n.Collective(group=Subset(members=members) | RawMask(members=members)):
            return (*op.args, *(() if op.lane is None else (op.lane,)), members)
        case n.WideAccess():
            return (*operands_of(op), *op.values)
        case n.For():
            return (*operands_of(op), op.start, op.stop, op.step)
    return operands_of(op)
