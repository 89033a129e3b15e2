"""The lengths of arrays: checks that they are equal and valid, and finds their values outside a map."""

from __future__ import annotations

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.values import ArrayValue
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import compute_size, equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.types import i64
from lanewise.ir.values import FALSE, Constant, Operand, Value

_MAX_HOISTED_DEPTH = 24
COERCE_HELP = "if they are always equal, say so with `lw.coerce(x, size)`, which is checked at run time, or `requires=`"


def are_equal(cx: ArrayContext, a: Operand, b: Operand) -> bool:
    return a == b or equal_sizes(cx, poly_of(cx, a), poly_of(cx, b))


def shown(cx: ArrayContext, length: Operand) -> str:
    return f"`{show_size(poly_of(cx, length))}`"


def origins_of(cx: ArrayContext, *lengths: Operand) -> list[Note]:
    names = dict.fromkeys(name for length in lengths for name in sorted(poly_of(cx, length).names))
    return [cx.origins[name] for name in names if name in cx.origins]


def mismatch(cx: ArrayContext, message: str, *sides: ArrayValue | Operand) -> Refusal:
    """Builds a size error, with notes on where each array was made and where each name in its size comes from."""
    origins = origins_of(cx, *(side.length if isinstance(side, ArrayValue) else side for side in sides))
    told = {cx.span, *(note.span for note in origins)}
    arrays = [side for side in sides if isinstance(side, ArrayValue) and side.span not in told]
    made = [Note(array.span, f"this has size {shown(cx, array.length)}") for array in arrays]
    return cx.refuse("size-mismatch", message, COERCE_HELP, [*made, *origins])


def demand_equal(cx: ArrayContext, what: str, first: ArrayValue, *others: ArrayValue) -> None:
    for other in others:
        if not are_equal(cx, first.length, other.length):
            sizes = f"one has size {shown(cx, first.length)} and another {shown(cx, other.length)}"
            raise mismatch(cx, f"{what} needs arrays of one size, but {sizes}", first, other)


def size_argument(cx: ArrayContext, value: FrontValue, role: str) -> Operand:
    return as_size(cx, emit_as(cx, integer(cx, value, role), i64), role)


def as_size(cx: ArrayContext, size: Operand, role: str) -> Operand:
    """Checks at run time that `size` is from 0 to 2^48 - 1, and gives it as a known size."""
    if size in cx.naturals:
        return size
    fits = cx.prim("in_range", size, SIZE_LIMIT)
    if fits == FALSE:
        raise cx.refuse("size-mismatch", f"{role} must be from 0 to 2^48 - 1, not {shown(cx, size)}")
    message = ("gives ", n.Formatted(size), f" as {role}, which must be from 0 to 2^48 - 1")
    cx.check("size-mismatch", [fits], message, demanded=True)
    return assume_size(cx, size)


def assume_size(cx: ArrayContext, size: Operand, at_most: Operand | None = None) -> Operand:
    """Gives a copy of `size` that is recorded as a valid size, with no check.

    The original cannot be recorded, because it may also be read on paths where it is not valid.
    """
    if isinstance(size, Constant):
        return size
    copy = _copy(cx, size, at_most or size)
    cx.polys[copy] = poly_of(cx, size)
    cx.naturals.add(copy)
    return copy


def opaque_size(cx: ArrayContext, size: Operand, why: str) -> Operand:
    """Gives a copy of `size` under a fresh name, so that it is provably equal to no other size."""
    cx.unknown_size(copy := _copy(cx, size, size), why)
    return copy


def _copy(cx: ArrayContext, size: Operand, at_most: Operand) -> Value:
    copy = Value(i64, size.name if isinstance(size, Value) else "")
    cx.add(a.Size(cx.span, copy, size, at_most))
    cx.prims[copy] = n.Prim(cx.span, copy, "max", (size, Constant(i64, 0)))
    return copy


def simplest(cx: ArrayContext, size: Operand) -> Operand:
    """`size` as a constant or a named size, if it is one. The terms of `i + m - i` then hide nothing from lowering."""
    poly = poly_of(cx, size)
    if poly.constant is not None:
        return Constant(i64, min(max(poly.constant, 0), i64.highest))
    prim = cx.prims.get(size) if isinstance(size, Value) else None
    if prim is None:
        return size
    known = {name: found for name in poly.names if (found := _named(cx, name)) is not None}
    return compute_size(cx, poly, known) if len(known) == len(poly.names) else size


def hoisted(cx: ArrayContext, operand: Operand, depth: int = 0) -> Operand | None:
    """Computes `operand` again at the current position. Gives None if it depends on an inner loop's index."""
    if isinstance(operand, Constant) or cx.visible(operand):
        return operand
    if operand.type is i64 and depth == 0:
        # Try the polynomial first: `i + 3 - i` is the same in every iteration, though its parts are not.
        poly = poly_of(cx, operand)
        sizes = {name: _named(cx, name) for name in poly.names}
        known = {name: size for name, size in sizes.items() if size is not None}
        if len(known) == len(sizes):
            return known[poly.name] if poly.name else compute_size(cx, poly, known)
    if (prim := cx.prims.get(operand)) is not None and depth < _MAX_HOISTED_DEPTH:
        args = [found for arg in prim.args if (found := hoisted(cx, arg, depth + 1)) is not None]
        if len(args) == len(prim.args):
            return cx.prim(prim.op, *args, to=operand.type)
    return None


def _named(cx: ArrayContext, name: str) -> Operand | None:
    found = (hoisted(cx, value, 1) for value, poly in list(cx.polys.items()) if poly.name == name)
    return next((operand for operand in found if operand is not None), None)
