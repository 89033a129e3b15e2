"""Takes tuples and records apart into the scalars of a type, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Number,
    Numeric,
    RecordValue,
    Tuple,
    have_same_parts,
    with_article,
)
from lanewise.frontend.python.numbers.complex_numbers import complex_scalars
from lanewise.frontend.python.numbers.conversions import implicitly, narrows
from lanewise.ir.types import Complex, DataType, Record, Scalar, TupleType, i64
from lanewise.ir.values import Operand


def to_scalars(cx: TypingContext, value: FrontValue, data: DataType, destination: str) -> list[Operand]:
    """The scalars of `value` as a `data`, converted only where that is implicit."""
    match value, data:
        case _, Scalar():
            return [implicitly(cx, value, data, destination)]
        case _, Complex() if isinstance(value, ComplexValue | Numeric):
            return complex_scalars(cx, value, data, destination)
        case RecordValue(), Record() if value.record == data:
            pairs = zip(value.fields.values(), (field for _, field in data.fields), strict=True)
            return [leaf for part, field in pairs for leaf in to_scalars(cx, part, field, destination)]
        case Tuple(), TupleType() if len(value.items) == len(data.items):
            items = enumerate(zip(value.items, data.items, strict=True))
            return [leaf for k, item in items for leaf in to_scalars(cx, *item, f"item {k} of {destination}")]
    raise cx.refuse("type-mismatch", f"{destination} is {with_article(data)}, but this is {value.describe()}")


def computed_scalars(cx: TypingContext, value: FrontValue, data: DataType, destination: str) -> list[Operand]:
    """As `to_scalars`, but each is widened to the type in which its arithmetic happens."""
    return [cx.convert(leaf, leaf.type.computed) for leaf in to_scalars(cx, value, data, destination)]


def from_scalars(cx: TypingContext, data: DataType, leaves: Iterator[Operand]) -> FrontValue:
    """Converts each leaf to its place's type, which undoes the widening of storage types."""
    if isinstance(data, Scalar):
        return Number(cx.convert(next(leaves), data))
    if isinstance(data, TupleType):
        return Tuple(tuple(from_scalars(cx, item, leaves) for item in data.items))
    kind = ComplexValue if isinstance(data, Complex) else RecordValue
    return kind(data, {name: from_scalars(cx, field, leaves) for name, field in data.fields})


def data_type(cx: TypingContext, value: FrontValue, role: str) -> DataType:
    """The type of `value`, with the default for each number that has no written type."""
    if isinstance(value, Numeric):
        if isinstance(value, Number) and value.is_typed:
            return value.type
        return cx.python_float if value.is_float else i64
    if isinstance(value, RecordValue):
        return value.record
    if isinstance(value, Tuple):
        return TupleType(tuple(data_type(cx, item, role) for item in value.items))
    raise cx.refuse("type-mismatch", f"{role} needs a number, a tuple or a record, not {value.describe()}")


def as_untyped_as(example: FrontValue, value: FrontValue) -> FrontValue:
    """`value` has the `data_type` of `example`. Where that is a Python float, or narrows, so does the result."""
    if isinstance(example, Tuple | ComplexValue) and have_same_parts(example, value):
        return value.with_parts(map(as_untyped_as, example.parts, value.parts))
    if not isinstance(example, Numeric) or not isinstance(value, Number):
        return value
    if example.is_float:
        return value if example.is_typed else replace(value, adapts=True)
    return replace(value, narrows=True) if value.type is i64 and narrows([example]) else value
