"""What an index or a slice takes of one axis, and the conditions under which it is within bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Literal, Number, Slice, Static, Tuple
from lanewise.frontend.python.numbers.conversions import constant_int, emit_as, integer
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i32, i64, u32
from lanewise.ir.values import TRUE, Constant, Operand, Value

ZERO = Constant(i64, 0)
WHOLE = Slice(None, None, None)
ELLIPSIS = Static(...)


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
    conditions = [
        cx.prim("le", ZERO, low) if given[0] else TRUE,
        cx.prim("le", low, high) if any(given) else TRUE,
        cx.prim("le", high, length) if given[1] else TRUE,
    ]
    distance = cx.prim("sub", high, low)
    if step > 0 and (known := _added_constant(cx, low, high)) is not None:
        distance = Constant(i64, known)
    count = cx.prim("floordiv", cx.prim("add", distance, abs(step) - 1), abs(step))
    return AxisSlice(low if step > 0 else cx.prim("sub", high, 1), step, count, conditions, shown)


def _added_constant(cx: TypingContext, low: Operand, high: Operand) -> int | None:
    """The 3 of `a[j : j + 3]` for a 32-bit `j`. If that sum wraps, the slice fails its check."""
    ends = [cx.prims.get(end) if isinstance(end, Value) else None for end in (low, high)]
    narrow = [prim.args[0] for prim in ends if prim and prim.op == "convert" and prim.args[0].type in (i32, u32)]
    if len(narrow) < 2 or not isinstance(narrow[1], Value) or not (total := cx.prims.get(narrow[1])):
        return None
    for base, added in (total.args, total.args[::-1]) if total.op == "add" else ():
        if isinstance(added, Constant) and added.value >= 0 and _are_same(cx, base, narrow[0]):
            return int(added.value)
    return None


def _are_same(cx: TypingContext, a: Operand, b: Operand, depth: int = 4) -> bool:
    """Whether they are one expression, which may be written twice."""
    if a == b or isinstance(a, Constant) or isinstance(b, Constant):
        return a == b
    p, q = cx.prims.get(a), cx.prims.get(b)
    if not (depth and p and q and (p.op, a.type) == (q.op, b.type)):
        return False
    return all(_are_same(cx, *pair, depth - 1) for pair in zip(p.args, q.args, strict=True))


def length_if(cx: TypingContext, passed: Operand, length: Operand) -> Operand:
    """`length`, or 0 if the slice's check has failed, so that a length is never negative."""
    poly = poly_of(cx, length)
    if poly.constant is not None:
        return Constant(i64, min(max(poly.constant, 0), i64.highest))
    chosen = cx.prim("select", passed, length, 0)
    if isinstance(chosen, Value):
        cx.polys[chosen] = poly
    return chosen
