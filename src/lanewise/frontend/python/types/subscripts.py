"""What an index or a slice takes of one axis, and the conditions under which it is within bounds."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple, cast

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Slice, Static, Tuple
from lanewise.frontend.python.numbers.conversions import constant_int, emit_as, integer
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i32, i64, u32
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.logic.poly import Poly

ZERO = Constant(i64, 0)
WHOLE = Slice(None, None, None)
ELLIPSIS = Static(...)
_MAX_DEPTH = 8


class AxisSlice(NamedTuple):
    """What a view takes of one axis. A single index has no `length`."""

    start: Operand
    step: int
    length: Operand | None
    conditions: Sequence[Operand]
    shown: n.Message
    valid: Operand = TRUE
    """Whether an earlier check of the index as an `lw.Index` passed."""


def index_parts(index: FrontValue) -> Sequence[FrontValue]:
    return index.items if isinstance(index, Tuple) else (index,)


def literal_index(index: Sequence[int]) -> Tuple:
    return Tuple(tuple(map(Literal, index)))


def listed(items: Sequence[n.Message]) -> n.Message:
    return tuple(part for item in items for part in (", ", *item))[1:]


def spelt_out(cx: TypingContext, parts: Sequence[FrontValue], name: str, rank: int) -> Sequence[FrontValue]:
    """`parts` with slices in place of `...`. A `None`, which makes a new axis, stays."""
    given = sum(part not in (NONE, ELLIPSIS) for part in parts)
    if given > rank:
        raise wrong_rank(cx, name, rank, given)
    if ELLIPSIS not in parts:
        return parts
    at = parts.index(ELLIPSIS)
    return [*parts[:at], *[WHOLE] * (rank - given), *parts[at + 1 :]]


def wrong_rank(cx: TypingContext, name: str, rank: int, given: int) -> Exception:
    return cx.refuse("type-mismatch", f"an element of `{name}` takes {rank} integer indices, not {given}")


def bounds_message(verb: str, name: str, indices: Sequence[n.Message], shape: Sequence[Operand]) -> n.Message:
    lengths: list[n.Message] = [(n.Formatted(length),) for length in shape]
    extent = ("has length ", *lengths[0]) if len(lengths) == 1 else ("has shape (", *listed(lengths), ")")
    return (f"{verb} {name}[", *listed(indices), f"], but {name} ", *extent)


def offset_in(cx: TypingContext, index: FrontValue, length: Operand) -> Operand:
    """An index as an i64. A negative literal counts from the end."""
    if not isinstance(index, Literal | Number) and len(getattr(index, "shape", ())) == 1:
        help = "for one cell of a grid, write `tuple(index)`"
        raise cx.refuse("type-mismatch", f"an index must be an integer, not {index.describe()}", help)
    whole = integer(cx, index, "an index")
    if isinstance(whole, Number) and whole.type is boolean:
        raise cx.refuse("type-mismatch", "an index must be an integer, not a boolean", "convert it: `i64(...)`")
    operand = emit_as(cx, whole, i64)
    return cx.prim("add", length, operand) if isinstance(whole, Literal) and whole.value < 0 else operand


def axis_index(cx: TypingContext, index: FrontValue, length: Operand) -> AxisSlice:
    operand = offset_in(cx, index, length)
    if isinstance(index, Number) and index.index_bound and equal_sizes(cx, index.index_bound, poly_of(cx, length)):
        return AxisSlice(operand, 1, None, [TRUE], (n.Formatted(operand),), index.valid)
    return AxisSlice(operand, 1, None, [cx.prim("in_range", operand, length)], (n.Formatted(operand),))


def axis_slice(cx: TypingContext, part: FrontValue, length: Operand) -> AxisSlice:
    if not isinstance(part, Slice):
        return axis_index(cx, part, length)
    step = 1 if part.step is None else constant_int(cx, part.step, "a slice's step")
    if not 0 < abs(step) < 1 << 31:
        raise cx.refuse("unsupported", f"a slice's step cannot be {step}")
    start, stop = (None if end is None else offset_in(cx, end, length) for end in (part.start, part.stop))
    shown: n.Message = (*([n.Formatted(start)] if start else []), ":", *([n.Formatted(stop)] if stop else []))
    if step > 0:
        low, high, given = start or ZERO, stop or length, (start, stop)
    else:
        given = (stop and cx.prim("add", stop, 1), start and cx.prim("add", start, 1))
        low, high = given[0] or ZERO, given[1] or length
    distance = cx.prim("sub", high, low)
    if start and stop and poly_of(cx, distance).constant is None:
        known = _constant_distance(cx, start, stop) if step > 0 else _constant_distance(cx, stop, start)
        if known is not None:
            high, distance = cx.prim("add", low, known), Constant(i64, known)
    conditions = [
        cx.prim("le", ZERO, low) if given[0] else TRUE,
        cx.prim("le", low, high) if any(given) else TRUE,
        cx.prim("le", high, length) if given[1] else TRUE,
    ]
    count = cx.prim("floordiv", cx.prim("add", distance, abs(step) - 1), abs(step))
    return AxisSlice(low if step > 0 else cx.prim("sub", high, 1), step, count, conditions, shown)


def _constant_distance(cx: TypingContext, low: Operand, high: Operand) -> int | None:
    """The 3 of `a[3 * j : 3 * (j + 1)]` for a 32-bit `j`, or of `a[first[i] : first[i] + 3]`, which loads twice."""
    names: dict[Hashable, Poly] = {}

    @cache
    def expanded(operand: Operand, depth: int = 0) -> Poly:
        if isinstance(operand, Constant) and operand.type.is_integer:
            return Poly.of(int(operand.value))
        key: Hashable = operand
        if isinstance(operand, Value) and depth < _MAX_DEPTH:
            if prim := cx.prims.get(operand):
                args = [expanded(arg, depth + 1) for arg in prim.args]
                if prim.op in ("add", "sub", "mul") and operand.type.is_integer:
                    if prim.op != "mul" or any(arg.constant is not None for arg in args):
                        return cast(Poly, getattr(operator, prim.op)(*args))
                key = prim.op, operand.type, *(arg.type for arg in prim.args), *args
            elif (load := cx.loads.get(operand)) and not cx.may_change(load.place.buffer):
                key = load.place.buffer, load.place.field, *(expanded(at, depth + 1) for at in load.place.indices)
        return names.setdefault(key, Poly.of(f"#{len(names)}"))

    ends = [cx.prims.get(end) if isinstance(end, Value) else None for end in (low, high)]
    narrow = [prim.args[0] for prim in ends if prim and prim.op == "convert" and prim.args[0].type in (i32, u32)]
    if len(narrow) == 2 and narrow[0].type is narrow[1].type:
        low, high = narrow
    known = (expanded(high) - expanded(low)).constant
    return known if known is not None and 0 <= known <= i32.highest else None


def length_if(cx: TypingContext, passed: Operand, length: Operand) -> Operand:
    """`length`, or 0 if the slice's check has failed, so that a length is never negative."""
    poly = poly_of(cx, length)
    if poly.constant is not None:
        return Constant(i64, min(max(poly.constant, 0), i64.highest))
    chosen = cx.prim("select", passed, length, 0)
    if isinstance(chosen, Value):
        cx.polys[chosen] = poly
    return chosen
