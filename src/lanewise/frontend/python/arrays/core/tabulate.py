"""Emits a `Map`, and converts arrays with one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from lanewise.frontend.python.arrays.core.context import ArrayContext, NestLevel
from lanewise.frontend.python.arrays.core.lengths import as_size, hoisted, origins_of
from lanewise.frontend.python.arrays.core.values import (
    ArrayValue,
    element_of,
    extents_in,
    leaves_in,
    map_sample,
    new_array,
    sample_of,
)
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    FunctionValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    Tuple,
    Unusable,
)
from lanewise.frontend.python.numbers.complex_numbers import parts_of
from lanewise.frontend.python.numbers.conversions import emit_as
from lanewise.frontend.python.types.data import has_arrays, in_registers, to_scalars
from lanewise.ir.arrays import nodes as a
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Operand, Value, constant
from lanewise.language.struct import why_no_layout


def tabulate(
    cx: ArrayContext, length: Operand, element: Callable[[Operand], FrontValue], *, from_registers: bool = False
) -> ArrayValue:
    """Gives the array whose element `i` is `element(i)`."""
    index, found = Value(i64, "i"), list[FrontValue]()

    def code() -> list[Operand]:
        found.append(value := in_registers(cx, element(index)))
        demand_element(cx, value)
        return list(_yielded(cx, value))

    body = cx.body(NestLevel(index, length), [index], code)
    extents = [_regular(cx, extent) for extent in extents_in(found[0])]
    array = new_array(cx, length, sample_of(cx, map_sample(found[0], extents=iter(extents))))
    cx.add(a.Map(cx.span, array.values, length, index, body, from_registers))
    return array


def _yielded(cx: ArrayContext, value: FrontValue) -> Iterator[Operand]:
    if isinstance(value, ArrayValue):
        yield from value.columns
    elif isinstance(value, Tuple):
        for item in value.items:
            yield from _yielded(cx, item)
    elif isinstance(value, Literal):
        # Readers take a literal from the sample, so it does no harm if this wraps.
        yield constant(i64 if isinstance(value.value, int) else cx.python_float, value.value)
    else:
        yield from [value.operand] if isinstance(value, Number) else to_scalars(cx, value, element_of(value), "a field")


def demand_element(cx: ArrayContext, value: FrontValue) -> None:
    if isinstance(value, Unusable):
        raise Refusal
    if is_function(value):
        help = "keep what tells the functions apart in the array, and choose between the calls with `if`"
        raise cx.refuse("function-value", "a function cannot be an element of an array", help)
    for part in () if has_arrays(value) else value.parts:
        demand_element(cx, part)
    if isinstance(value, RecordValue) and not value.record.fields:
        message = f"`{value.record}` cannot be an array's element, since {why_no_layout(value.record.struct)}"
        raise cx.refuse("type-mismatch", message, "give a tuple of its fields")
    if not isinstance(value, Numeric | ArrayValue | RecordValue) and not (isinstance(value, Tuple) and value.items):
        raise cx.refuse("type-mismatch", f"{value.describe()} cannot be an element of an array")


def is_function(value: FrontValue) -> bool:
    return isinstance(value, FunctionValue) or (isinstance(value, Static) and callable(value.object))


def _regular(cx: ArrayContext, extent: Operand) -> Operand:
    """Computes the length of a row outside the map, or refuses the array if that length depends on the index."""
    if (found := hoisted(cx, extent)) is None:
        raise cx.refuse(
            "irregular-array",
            "the rows of this array may differ in length",
            "make one flat array with `lw.expand`, or reduce each row to a value; "
            "if all have one length, compute that outside the map",
            origins_of(cx, extent),
        )
    return as_size(cx, found, "the length of a row")


def recast(cx: ArrayContext, value: FrontValue, like: FrontValue) -> Any:
    """Converts `value` to the types of `like`, and gives it the lengths of `like`, which must equal its own."""
    if isinstance(like, ArrayValue):
        source = array = ArrayValue.of(value)
        if any(map(_needs_conversion, leaves_in(source), leaves_in(like))):
            array = tabulate(cx, like.length, lambda i: recast(cx, source.get(i), like.like))
        return replace(source, length=like.length, like=like.like, columns=array.columns, is_iota=array.is_iota)
    if isinstance(like, Tuple | RecordValue):
        value = in_registers(cx, value) if isinstance(like, RecordValue) and value.holds_arrays else value
        parts = parts_of(value) if isinstance(like, ComplexValue) else value.parts
        return like.with_parts(recast(cx, *pair) for pair in zip(parts, like.parts, strict=True))
    if isinstance(like, Number):
        assert isinstance(value, Numeric)
        return replace(like, operand=emit_as(cx, value, like.type), valid=TRUE)
    return value


def _needs_conversion(found: FrontValue, wanted: FrontValue) -> bool:
    return element_of(found) != element_of(wanted) or (isinstance(found, Literal) and isinstance(wanted, Number))
