"""Which lane holds which element of a fragment, and how a lane gets an element that another holds."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.types import i64, u32
from lanewise.ir.values import Constant, Operand, TileGroup, Value


class Layout(NamedTuple):
    """The lanes form a rectangle, in which each has `run` adjacent columns. Copies of it tile the matrix.

    A lane's scalars are its own `height` by `width` matrix, in row-major order.
    """

    down: int
    across: int
    run: int
    height: int
    width: int

    @staticmethod
    def of(rows: int, columns: int, warp_size: int, across: int, run: int) -> Layout:
        down = warp_size // across
        return Layout(down, across, run, rows // down, columns // across)

    def row(self, lane: LaneIndex, i: int) -> LaneIndex:
        return lane // self.across + i * self.down

    def column(self, lane: LaneIndex, j: int) -> LaneIndex:
        return lane % self.across * self.run + (j // self.run * self.run * self.across + j % self.run)

    def positions(self, lane: LaneIndex) -> list[tuple[LaneIndex, LaneIndex]]:
        columns = [self.column(lane, j) for j in range(self.width)]
        return [(row, column) for row in (self.row(lane, i) for i in range(self.height)) for column in columns]

    def owner(self, row: LaneIndex, column: LaneIndex) -> tuple[LaneIndex, LaneIndex]:
        """The lane that holds an element, and which of its scalars that is."""
        lane = row % self.down * self.across + column // self.run % self.across
        j = column // (self.run * self.across) * self.run + column % self.run
        return lane, row // self.down * self.width + j


@dataclass(frozen=True, eq=False)
class LaneIndex:
    """An integer formula whose value in every lane is known. It emits code only when its operand is asked for.

    The last axis of `values` is the lane. If the formula has a loop's index, the first is the iteration.
    """

    values: Any
    source: Operand | tuple[str, LaneIndex, LaneIndex]

    @staticmethod
    def of(number: LaneIndex | int) -> LaneIndex:
        return number if isinstance(number, LaneIndex) else LaneIndex(np.array(number), Constant(i64, number))

    def _with(self, op: str, other: LaneIndex | int) -> LaneIndex:
        other = LaneIndex.of(other)
        values = getattr(operator, op)(self.values, other.values)
        if values.min() == values.max():
            return LaneIndex.of(int(values.min()))
        return self if np.array_equal(values, self.values) else LaneIndex(values, (op, self, other))

    def __add__(self, other: LaneIndex | int) -> LaneIndex:
        return self._with("add", other)

    def __mul__(self, other: int) -> LaneIndex:
        return self._with("mul", other)

    def __floordiv__(self, other: int) -> LaneIndex:
        return self._with("floordiv", other)

    def __mod__(self, other: int) -> LaneIndex:
        return self._with("mod", other)

    def operand(self, builder: Builder) -> Operand:
        if not isinstance(self.source, tuple):
            return self.source
        op, left, right = self.source
        return builder.prim(op, left.operand(builder), right.operand(builder))


def shuffle(builder: Builder, op: n.MoveOp, value: Operand, lane: Operand, warp_size: int) -> Operand:
    """Of a scalar of any type. One of 8 or 16 bits travels as its bits."""
    scalar = value.type
    if scalar is not scalar.computed:
        bits = builder.convert(builder.prim("bitcast", value, to=scalar.unsigned), u32)
        moved = builder.convert(shuffle(builder, op, bits, lane, warp_size), scalar.unsigned)
        return builder.prim("bitcast", moved, to=scalar)
    builder.add(n.Collective(builder.span, (result := Value(scalar),), op, TileGroup(warp_size), (value,), lane))
    return result


def gather(builder: Builder, layout: Layout, scalars: Sequence[Operand], row: LaneIndex, column: LaneIndex) -> Operand:
    """The element of a fragment that each lane asks for. It costs a shuffle for each scalar that any lane wants."""
    warp_size = layout.down * layout.across
    lane, slot = layout.owner(row, column)
    is_own = bool((lane.values == np.arange(warp_size)).all())
    found: Operand | None = None
    for wanted in np.unique(slot.values).tolist():
        value = scalars[wanted]
        if not is_own and isinstance(value, Value):
            value = shuffle(builder, "shuffle", value, lane.operand(builder), warp_size)
        if found is not None:
            value = builder.prim("select", builder.prim("eq", slot.operand(builder), wanted), value, found)
        found = value
    assert found is not None
    return found
