"""A builder for passes that instrument a kernel: it adds accesses, branches and checks to `Builder`'s arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.types import SCALARS, Scalar, boolean, fields_of, i64
from lanewise.ir.values import FALSE, TRUE, Buffer, Constant, Operand, Value
from lanewise.logic.poly import Poly


def flat_buffer(
    name: str, space: Literal["global", "shared", "local"], type: Scalar, length: int, span: Span
) -> Buffer:
    return Buffer(name, space, type, (Poly.of(length),), True, span)


def element(buffer: Buffer, *indices: Operand) -> n.Place:
    """For a buffer of scalars."""
    return n.Place(buffer, indices, fields_of(buffer.element)[0])


def variable(name: str, space: Literal["shared", "local"], span: Span) -> n.Place:
    """A new i64 in memory, one for each block or for each thread."""
    return element(flat_buffer(name, space, i64, 1, span), Constant(i64, 0))


class MemoryBuilder(Builder):
    def store(self, place: n.Place, value: Operand | int) -> None:
        self.add(n.Store(self.span, place, Constant(place.field.type, value) if isinstance(value, int) else value))

    def atomic(self, op: n.AtomicOp, place: n.Place, *args: Operand) -> Value:
        return self.add_value(n.Atomic, place.field.type, op, place, args)

    def coordinate(self, kind: Literal["block_idx", "grid_dim"], axis: int) -> Value:
        return self.add_value(n.Coordinate, i64, kind, axis)

    def any(self, *conditions: Operand) -> Operand:
        return self.fold("or", FALSE, *conditions)

    def all(self, *conditions: Operand) -> Operand:
        return self.fold("and", TRUE, *conditions)

    def bits(self, value: Operand) -> Operand:
        """The bits of `value`, as an unsigned integer of 32 or 64 bits."""
        width = value.type.bits
        raw = value if value.type is boolean else self.prim("bitcast", value, to=SCALARS[f"u{width}"])
        return self.convert(raw, SCALARS[f"u{max(width, 32)}"])

    def differ(self, a: Operand, b: Operand) -> Operand:
        """Whether the bits differ, so that a NaN is the same as itself."""
        return self.prim("ne", self.bits(a), self.bits(b))

    def fail_if(self, condition: Operand, code: n.CheckCode, message: Sequence[str | Operand]) -> None:
        parts = tuple(part if isinstance(part, str) else n.Formatted(part) for part in message)
        self.add(n.Check(self.span, Value(boolean), code, (self.prim("not", condition),), parts))

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        """What the `with` body adds runs only where `condition` holds."""
        if condition == TRUE:
            yield
            return
        outer, self.ops = self.ops, []
        yield
        then, self.ops = self.ops, outer
        self.add_if(condition, then)

    @contextmanager
    def each(self, start: Operand, stop: Operand | int, step: int) -> Iterator[Value]:
        """What the `with` body adds runs for each index of the range."""
        index, label, outer, self.ops = Value(i64), n.Label(), self.ops, []
        yield index
        body, self.ops = n.Region(tuple(self.ops), n.Continue(self.span, label)), outer
        end = Constant(i64, stop) if isinstance(stop, int) else stop
        self.add(n.For(self.span, (), label, (), (), body, index, start, end, Constant(i64, step)))
