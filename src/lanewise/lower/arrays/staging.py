"""Arrays in shared memory, in which a block keeps scalars between two phases of a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.builder import Builder
from lanewise.ir.types import Scalar, fields_of, i64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.logic.poly import Poly


class Staged:
    """`length` rows of scalars, as one array for each. `stored` gives narrower types that hold the same values."""

    def __init__(self, span: Span, types: Sequence[Scalar], length: int, stored: Sequence[Scalar] = ()) -> None:
        self.span, self.types = span, types
        self.buffers = [Buffer("staged", "shared", it, (Poly.of(length),), True, span) for it in stored or types]

    def _places(self, slot: Operand) -> list[n.Place]:
        return [n.Place(buffer, (slot,), fields_of(buffer.element)[0]) for buffer in self.buffers]

    def read(self, builder: Builder, slot: Operand) -> tuple[Operand, ...]:
        pairs = zip(self._places(slot), self.types, strict=True)
        return tuple(builder.convert(builder.load(place), scalar) for place, scalar in pairs)

    def write(self, builder: Builder, slot: Operand, values: Sequence[Operand]) -> None:
        for place, value in zip(self._places(slot), values, strict=True):
            builder.add(n.Store(self.span, place, builder.convert(value, place.field.type)))

    def reader(self) -> Fragment:
        slot, body = Value(i64, "slot"), Builder(self.span)
        values = self.read(body, slot)
        return Fragment((slot,), tuple(body.ops), values)

    def writer(self) -> Fragment:
        slot, values, body = Value(i64, "slot"), [Value(scalar) for scalar in self.types], Builder(self.span)
        self.write(body, slot, values)
        return Fragment((slot, *values), tuple(body.ops))
