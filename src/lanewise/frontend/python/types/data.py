"""Takes tuples and records apart into the scalars of a type, and puts them together again.

An array in a record's value is nested tuples, or else the array that it is still to be read from.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Tuple,
    WholeArray,
    have_same_parts,
    with_article,
)
from lanewise.frontend.python.numbers.complex_numbers import complex_scalars
from lanewise.frontend.python.numbers.conversions import implicitly, narrows
from lanewise.frontend.python.types.small.arrays import KernelArray
from lanewise.ir.types import Complex, DataType, FixedArray, Member, Record, Scalar, TupleType, i64, unbounded
from lanewise.ir.values import Operand
from lanewise.logic.poly import Poly


def to_scalars(cx: TypingContext, value: FrontValue, data: DataType | FixedArray, destination: str) -> list[Operand]:
    """The scalars of `value` as a `data`, converted only where that is implicit."""
    match value, data:
        case _, Scalar():
            return [implicitly(cx, value, data, destination)]
        case _, Complex() if isinstance(value, ComplexValue | Numeric):
            return complex_scalars(cx, value, data, destination)
        case RecordValue(), Record() if value.record == data:
            pairs = zip(value.fields.values(), (field for _, field in data.fields), strict=True)
            return [leaf for part, field in pairs for leaf in to_scalars(cx, part, field, destination)]
        case _, FixedArray():
            rows = rows_of(cx, value, data, destination)
            return [leaf for row in rows for leaf in to_scalars(cx, row, data.row, f"an element of {destination}")]
        case Tuple(), TupleType() if len(value.items) == len(data.items):
            items = enumerate(zip(value.items, data.items, strict=True))
            return [leaf for k, item in items for leaf in to_scalars(cx, *item, f"item {k} of {destination}")]
    raise cx.refuse("type-mismatch", f"{destination} is {with_article(data)}, but this is {value.describe()}")


def rows_of(cx: TypingContext, value: FrontValue, declared: FixedArray, destination: str) -> Sequence[FrontValue]:
    """The rows or the elements of a tuple or an array that goes into a record's field."""
    if not isinstance(value, Tuple | KernelArray | WholeArray):
        raise cx.refuse("type-mismatch", f"{destination} is an `{declared}`, but this is {value.describe()}")
    length = Poly.of(len(value.items)) if isinstance(value, Tuple) else poly_of(cx, value.shape[0])
    if not equal_sizes(cx, length, Poly.of(declared.shape[0])):
        raise cx.refuse("size-mismatch", f"{destination} is an `{declared}`, but this has size `{show_size(length)}`")
    return value.items if isinstance(value, Tuple) else [value.item(cx, Literal(k)) for k in range(declared.shape[0])]


def in_registers(cx: TypingContext, value: FrontValue) -> FrontValue:
    """`value` with the arrays of its records read, so that it is made of scalars alone."""
    if isinstance(value, Tuple) and any(item.parts for item in value.items):
        return replace(value, items=tuple(in_registers(cx, item) for item in value.items))
    if not has_arrays(value):
        return value
    members = (member for _, member in value.record.fields)
    return value.with_parts(map(partial(_member_in_registers, cx), value.parts, members))


def _member_in_registers(cx: TypingContext, value: FrontValue, member: Member) -> FrontValue:
    if not isinstance(member, FixedArray):
        return in_registers(cx, value)
    return Tuple(tuple(_member_in_registers(cx, row, member.row) for row in rows_of(cx, value, member, "a field")))


def has_arrays(value: FrontValue) -> TypeGuard[RecordValue]:
    """Whether it is a record that has a layout, with arrays in it."""
    return isinstance(value, RecordValue) and value.record.has_arrays


def computed_scalars(cx: TypingContext, value: FrontValue, data: DataType, destination: str) -> list[Operand]:
    """As `to_scalars`, but each is widened to the type in which its arithmetic happens."""
    return [cx.convert(leaf, leaf.type.computed) for leaf in to_scalars(cx, value, data, destination)]


def from_scalars(cx: TypingContext, data: DataType | FixedArray, leaves: Iterator[Operand]) -> FrontValue:
    """Converts each leaf to its place's type, which undoes the widening of storage types."""
    if isinstance(data, Scalar):
        return Number(cx.convert(next(leaves), data))
    if isinstance(data, TupleType):
        return Tuple(tuple(from_scalars(cx, item, leaves) for item in data.items))
    if isinstance(data, FixedArray):
        return Tuple(tuple(from_scalars(cx, data.row, leaves) for _ in range(data.shape[0])))
    kind = ComplexValue if isinstance(data, Complex) else RecordValue
    return kind(unbounded(data), {name: from_scalars(cx, field, leaves) for name, field in data.fields})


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
