"""The lengths of arrays: checks that they are equal and valid, and finds their values or bounds outside a loop."""

from __future__ import annotations

from functools import partial, reduce

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.pull import PullArray
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import compute_size, equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.ir import nodes as n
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


def mismatch(cx: ArrayContext, message: str, *sides: PullArray | Operand) -> Refusal:
    """Builds a size error, with notes on where each array was made and where each name in its size comes from."""
    origins = origins_of(cx, *(side.length if isinstance(side, PullArray) else side for side in sides))
    told = {cx.span, *(note.span for note in origins)}
    arrays = [side for side in sides if isinstance(side, PullArray) and side.span not in told]
    made = [Note(array.span, f"this has size {shown(cx, array.length)}") for array in arrays]
    return cx.refuse("size-mismatch", message, COERCE_HELP, [*made, *origins])


def demand_equal(cx: ArrayContext, what: str, first: PullArray, *others: PullArray) -> None:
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


def assume_size(cx: ArrayContext, size: Operand) -> Operand:
    """Gives a copy of `size` that is recorded as a valid size, with no check.

    The original cannot be recorded, because it may also be read on paths where it is not valid.
    """
    if isinstance(size, Constant):
        return size
    copy = Value(i64, size.name)
    cx.add(n.Prim(cx.span, copy, "max", (size, Constant(i64, 0))))
    cx.polys[copy], cx.upper_bounds[copy] = poly_of(cx, size), ("max", [size])
    cx.naturals.add(copy)
    return copy


def opaque_size(cx: ArrayContext, size: Operand, why: str) -> Operand:
    """Gives a copy of `size` under a fresh name, so that it is provably equal to no other size."""
    copy = cx.add_value(n.Prim, i64, "max", (size, Constant(i64, 0)))
    cx.unknown_size(copy, why)
    cx.upper_bounds[copy] = ("max", [size])
    return copy


def hoisted(cx: ArrayContext, operand: Operand, depth: int = 0) -> Operand | None:
    """Computes `operand` again at the current position. Gives None if it depends on an inner loop's index."""
    if isinstance(operand, Constant) or (cx.level_of(operand) <= len(cx.nest) and cx.visible(operand)):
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


def upper_bound_of(cx: ArrayContext, length: Operand) -> Operand | None:
    """Gives an upper bound on `length` that the host can compute before the loops start, or None."""
    with cx.on_host():
        if (exact := hoisted(cx, length)) is not None:
            return exact if exact in cx.naturals else cx.prim("max", exact, 0)
        prim = cx.prims.get(length) if isinstance(length, Value) else None
        if length in cx.upper_bounds:
            op, parts = cx.upper_bounds[length]
        elif prim is not None and prim.op in ("add", "max", "min", "select"):
            op, parts = ("max", prim.args[1:]) if prim.op == "select" else (prim.op, prim.args)
        else:
            return None
        upper_bounds = [limit for part in parts if (limit := upper_bound_of(cx, part)) is not None]
        if not upper_bounds or (len(upper_bounds) < len(parts) and op != "min"):
            return None
        return reduce(partial(cx.prim, op), upper_bounds)
