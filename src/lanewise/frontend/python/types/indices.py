"""Gives integers the type `lw.Index[n]`, alone and as the fields of records."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import compute_size, equal_sizes, poly_of, visible_sizes
from lanewise.frontend.python.core.values import FrontValue, Number, RecordValue, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.ir import nodes as n
from lanewise.ir.types import Path, i64
from lanewise.ir.values import Operand
from lanewise.language import signature as s
from lanewise.logic.poly import Poly


def validated_index(
    cx: TypingContext, value: FrontValue, wanted: s.IndexType, sizes: Mapping[str, Operand] | None = None
) -> Number:
    """`lw.Index[size](value)`."""
    size, scalar = wanted.bound, wanted.scalar
    limit = compute_size(cx, size, visible_sizes(cx.frame) if sizes is None else sizes)
    bound = poly_of(cx, limit)
    if isinstance(value, Number) and value.index_bound and equal_sizes(cx, value.index_bound, bound):
        if min(value.type.highest, i64.highest) <= scalar.highest:
            return replace(value, operand=cx.convert(value.operand, scalar))
    operand = emit_as(cx, integer(cx, value, "an `lw.Index`"), i64)
    message = ("takes ", n.Formatted(operand), f" for an Index[{size}], but {size} is ", n.Formatted(limit))
    inside = cx.prim("in_range", operand, limit if size.name else cx.prim("max", limit, 0))
    valid = cx.check("out-of-bounds", [inside], message, demanded=True)
    if scalar.highest < i64.highest:
        told = ("takes ", n.Formatted(operand), f" for an Index[{size}, {scalar}], which cannot hold it")
        fits = cx.prim("or", cx.prim("not", valid), cx.prim("le", operand, scalar.highest))
        valid = cx.prim("and", valid, cx.check("overflow", [fits], told, demanded=True))
    return Number(cx.convert(cx.prim("select", valid, operand, 0), scalar), True, index_bound=bound, valid=valid)


def map_field(value: FrontValue, path: Path, change: Callable[[Number], FrontValue]) -> FrontValue:
    """`value` with `change` applied to each number at `path`. An array that has not been read is left as it is."""
    if isinstance(value, Tuple):
        return value.with_parts(map_field(item, path, change) for item in value.items)
    if isinstance(value, RecordValue) and path:
        return replace(value, fields={**value.fields, path[0]: map_field(value.fields[path[0]], path[1:], change)})
    return change(value) if isinstance(value, Number) else value


def numbers_at(value: FrontValue, path: Path) -> list[Number]:
    if isinstance(value, RecordValue):
        return numbers_at(value.fields[path[0]], path[1:])
    return [value] if isinstance(value, Number) else [it for part in value.parts for it in numbers_at(part, path)]


def validated_fields(
    cx: TypingContext, value: FrontValue, bounds: Mapping[Path, Poly], sizes: Mapping[str, Operand]
) -> FrontValue:
    """Checks each index in `value` that is not known to be valid. A bound that names no size here says nothing."""
    for path, bound in bounds.items():
        if bound.names <= sizes.keys():
            value = map_field(value, path, partial(_validated, cx, bound, sizes))
    return value


def _validated(cx: TypingContext, bound: Poly, sizes: Mapping[str, Operand], index: Number) -> Number:
    return validated_index(cx, index, s.IndexType(bound, index.type), sizes)


def with_bounds_of(like: FrontValue, value: FrontValue) -> FrontValue:
    """`value` was stored as `like`, so each number has the bound that it had there."""
    if isinstance(like, Number) and isinstance(value, Number):
        return replace(value, natural=True, index_bound=like.index_bound) if like.index_bound else value
    return value.with_parts(map(with_bounds_of, like.parts, value.parts)) if value.parts else value


def without_bounds(value: FrontValue) -> FrontValue:
    if isinstance(value, Number):
        return Number(value.operand, value.natural)
    return value.with_parts(map(without_bounds, value.parts))
