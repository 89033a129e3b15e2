"""Takes tuples and records apart into the scalars of a type, and puts them together again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lanewise.frontend.context import Context
from lanewise.frontend.conversions import implicitly, is_float, is_typed, narrows
from lanewise.frontend.values import Number, Numeric, RecordValue, Thing, Tuple, with_article
from lanewise.ir.types import DataType, Record, Scalar, TupleType, i64
from lanewise.ir.values import Operand


def take_apart(cx: Context, thing: Thing, data: DataType, destination: str) -> list[Operand]:
    """The scalars of `thing` as a `data`, converted only where that is implicit."""
    match thing, data:
        case _, Scalar():
            return [implicitly(cx, thing, data, destination)]
        case RecordValue(), Record() if thing.record == data:
            pairs = zip(thing.fields.values(), (field for _, field in data.fields), strict=True)
            return [leaf for part, field in pairs for leaf in take_apart(cx, part, field, destination)]
        case Tuple(), TupleType() if len(thing.items) == len(data.items):
            items = enumerate(zip(thing.items, data.items, strict=True))
            return [leaf for k, item in items for leaf in take_apart(cx, *item, f"item {k} of {destination}")]
    raise cx.refuse("type-mismatch", f"{destination} is {with_article(data)}, but this is {thing.describe()}")


def put_together(cx: Context, data: DataType, leaves: Iterator[Operand]) -> Thing:
    """Converts each leaf to its place's type, which undoes the widening of storage types."""
    if isinstance(data, Scalar):
        return Number(cx.convert(next(leaves), data))
    if isinstance(data, TupleType):
        return Tuple(tuple(put_together(cx, item, leaves) for item in data.items))
    return RecordValue(data, {name: put_together(cx, field, leaves) for name, field in data.fields})


def data_type(cx: Context, thing: Thing, role: str) -> DataType:
    """The type of `thing`, with the default for each number that has no written type."""
    if isinstance(thing, Numeric):
        if isinstance(thing, Number) and is_typed(thing):
            return thing.type
        return cx.python_float if is_float(thing) else i64
    if isinstance(thing, RecordValue):
        return thing.record
    if isinstance(thing, Tuple):
        return TupleType(tuple(data_type(cx, item, role) for item in thing.items))
    raise cx.refuse("type-mismatch", f"{role} needs a number, a tuple or a record, not {thing.describe()}")


def as_untyped_as(example: Thing, thing: Thing) -> Thing:
    """`thing` has the `data_type` of `example`. Where that is a Python float, or narrows, so does the result."""
    if isinstance(example, Tuple) and isinstance(thing, Tuple):
        return Tuple(tuple(map(as_untyped_as, example.items, thing.items)))
    if not isinstance(example, Numeric) or not isinstance(thing, Number):
        return thing
    if is_float(example):
        return thing if is_typed(example) else replace(thing, adapts=True)
    return replace(thing, narrows=True) if thing.type is i64 and narrows([example]) else thing
