"""The two operations that ask for derivatives, and the parts of a value that have one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.types import Field, Scalar, fields_of, i64
from lanewise.ir.values import ArrayType, Constant, Operand, Value


@dataclass(frozen=True, slots=True)
class Differentiate(n.ArrayOperation):
    """Runs `body` with `args` for its `params`. The results are what it yields, and then derivatives.

    Forwards, `seeds` has a tangent for each of `args`, and there is a derivative for each float that is yielded.
    In reverse, it has a cotangent for each float that is yielded, and there is a derivative for each of `args`.
    Here a float is also an array that has floats. A derivative has the type of its value.
    """

    span: Span
    results: tuple[Value, ...]
    args: tuple[Operand, ...]
    seeds: tuple[Operand, ...]
    params: tuple[Value, ...]
    body: n.Region
    is_forward: bool


@dataclass(frozen=True, slots=True)
class CustomVjp(n.ArrayOperation):
    """Gives `outputs` unchanged, with a derivative that is written by hand.

    `body` takes a cotangent for each output as its `params`, and yields a gradient for each of `args`. `others` is
    whatever else the outputs were computed from.
    """

    span: Span
    results: tuple[Value, ...]
    outputs: tuple[Operand, ...]
    args: tuple[Operand, ...]
    others: tuple[Operand, ...]
    params: tuple[Value, ...]
    body: n.Region
    name: str


class Slot(NamedTuple):
    """A float, or one float field of an array. Its derivative is an `f32` or an `f64`, or a plain array of those."""

    value: Operand
    field: Field | None = None

    @property
    def scalar(self) -> Scalar:
        return (self.field or self.value).type.computed

    @property
    def shape(self) -> tuple[Operand, ...]:
        inner = (Constant(i64, axis.extent) for axis in self.field.axes) if self.field else ()
        return (*shape_of(self.value), *inner)

    def new(self) -> Value:
        """A value to hold the derivative."""
        return Value(array_type(self.scalar, self.shape))

    def of(self, value: Operand) -> Slot:
        """The same field of another value."""
        return Slot(value, self.field)


def slots_of(value: Operand) -> list[Slot]:
    if isinstance(value.type, ArrayType):
        return [Slot(value, field) for field in fields_of(value.type.element) if field.type.is_float]
    return [Slot(value)] if value.type.is_float else []


def shape_of(value: Operand) -> tuple[Operand, ...]:
    return value.type.shape if isinstance(value.type, ArrayType) else ()


def array_type(row: Scalar, outer: tuple[Operand, ...]) -> Scalar:
    """The type of an array of numbers or of rows. With no axes, that is the row's own."""
    if isinstance(row, ArrayType):
        return ArrayType.of(row.element, (*outer, *row.shape))
    return ArrayType.of(row, outer) if outer else row


def not_differentiable(span: Span, message: str, help: str) -> CompileError:
    return CompileError([diagnose("not-differentiable", span, message, help=help)])
