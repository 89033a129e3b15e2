"""Shared and local arrays, atomics, and the other functions that take `(array, index)`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from lanewise.diagnostics.diagnostic import Note
from lanewise.frontend.python.core.builtin import Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import resolve_size, visible_sizes
from lanewise.frontend.python.core.values import NONE, FrontValue, Static, Tuple, Unusable
from lanewise.frontend.python.numbers.conversions import constant_int
from lanewise.frontend.python.types.data import from_scalars, to_scalars
from lanewise.frontend.python.types.small.arrays import KernelArray, has_array, new_array, spread
from lanewise.frontend.python.types.small.gathers import Gather, is_gather
from lanewise.frontend.python.types.subscripts import literal_index
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir import nodes as n
from lanewise.ir.intrinsics import INTEGERS, NUMBERS
from lanewise.ir.kernel import MAX_LOCAL_BYTES, MAX_SHARED_BYTES
from lanewise.ir.types import Complex, Element, Path, bf16, bounds_of, f16, f32, fields_of, i64, scalars_of, unbounded
from lanewise.ir.values import Buffer, Constant
from lanewise.language.struct import element_type, is_bundle, why_no_layout
from lanewise.logic.poly import Poly


def type_argument(cx: TypingContext, value: FrontValue, role: str) -> Element:
    element = element_type(value.object) if isinstance(value, Static) else None
    if element is None and isinstance(value, Static) and is_bundle(value.object):
        raise cx.refuse(
            "type-mismatch", f"{value.describe()} cannot be an array's element, since {why_no_layout(value.object)}"
        )
    if element is None:
        raise cx.refuse("type-mismatch", f"{role} must be a type such as `f32`, not {value.describe()}")
    return element


def _allocate(
    space: Literal["shared", "local"], cx: TypingContext, dtype: FrontValue, *shape: FrontValue
) -> FrontValue:
    element = type_argument(cx, dtype, f"the first argument of `lw.{space}`")
    given = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    extents = tuple(constant_int(cx, extent, f"the size of a {space} array") for extent in given)
    if not extents or min(extents) < 1:
        raise cx.refuse("type-mismatch", f"a {space} array needs sizes of at least 1, as in `lw.{space}(f32, 16)`")
    name = cx.frame.names.names_given.get(cx.node, space)
    fresh = Buffer(
        name, space, unbounded(element), tuple(map(Poly.of, extents)), True, cx.span, None, _bounds(cx, element)
    )
    buffer = cx.memory.buffers.setdefault((cx.span, element, extents), fresh)
    if buffer not in cx.allocated:
        _claim(cx, buffer)
    if space == "local":
        _retire_earlier_views(cx, buffer)
        cx.add(n.Clear(cx.span, buffer))
    return ArrayView.of(buffer, [Constant(i64, extent) for extent in extents])


def _bounds(cx: TypingContext, element: Element) -> tuple[tuple[Path, Poly], ...]:
    """Those bounds of a record's indices that can be written in the kernel's own sizes."""
    sizes = visible_sizes(cx.frame)
    bounds = [
        (path, resolve_size(cx, bound, sizes)) for path, bound in bounds_of(element) if bound.names <= sizes.keys()
    ]
    return tuple((path, bound) for path, bound in bounds if bound.names <= cx.frames[0].sizes.keys())


def _claim(cx: TypingContext, buffer: Buffer) -> None:
    limit, holder = (MAX_SHARED_BYTES, "a block") if buffer.space == "shared" else (MAX_LOCAL_BYTES, "a thread")
    earlier = [other for other in cx.allocated if other.space == buffer.space]
    total = sum(other.element.size * math.prod(other.constant_shape) for other in (*earlier, buffer))
    if total > limit:
        message = f"this makes {total:,} bytes of {buffer.space} memory, and {holder} may have {limit:,}"
        help = "use smaller tiles or a narrower type, or reuse one array"
        notes = [Note(other.span, f"`{other.name}` counts too") for other in earlier]
        raise cx.refuse("too-much-memory", message, help, notes)
    cx.allocated[buffer] = None


def _retire_earlier_views(cx: TypingContext, buffer: Buffer) -> None:
    """Python would make a new array in each iteration. Here they share one buffer, so earlier views become unusable."""
    for frame in cx.frames:
        for name, value in frame.variables.items():
            if _sees(cx, value, buffer):
                message = f"`{name}` is a local array of an earlier iteration, whose memory has been used again"
                help = "make both arrays before the loop, and swap them"
                frame.variables[name] = Unusable("unsupported", message, help, (Note(cx.span, "made anew here"),))


def _sees(cx: TypingContext, value: FrontValue, buffer: Buffer) -> bool:
    if isinstance(value, ArrayView):
        return any(cx.viewed.get(seen, seen) is buffer for seen in value.buffers)
    return any(_sees(cx, part, buffer) for part in value.parts)


def _array(cx: TypingContext, value: FrontValue, function: str) -> ArrayView:
    if not isinstance(value, ArrayView):
        message = f"`lw.{function}` takes an array and an index, not {value.describe()}"
        raise cx.refuse("type-mismatch", message, f"write `lw.{function}(x, i, ...)`, not `x[i]`")
    return value


def _atomic(op: n.AtomicOp, cx: TypingContext, array: FrontValue, index: FrontValue, *values: FrontValue) -> FrontValue:
    name = f"atomic_{op}"
    view = _array(cx, array, name)
    halves = (f16, bf16) if op in ("add", "sub") else ()
    allowed = INTEGERS if op in ("and", "or", "xor", "inc", "dec") else (*NUMBERS, *halves)
    is_complex_sum = isinstance(view.element, Complex) and op in ("add", "sub")
    if view.element not in allowed and not is_complex_sum:
        listed = ", ".join(map(str, allowed))
        raise cx.refuse("type-mismatch", f"`lw.{name}` works on {listed}, but `{view.name}` holds {view.element}")
    if any(buffer.space == "local" for buffer in view.buffers):
        raise cx.refuse("type-mismatch", "no other thread sees a local array, so it has no atomics", "index it plainly")
    if op != "load":
        view.demand_writable(cx)
    if len(values) == 1 and is_gather(view, index) and not _may_mean_a_cell(cx, view, index, values[0]):
        for at, row in Gather(cx, view, index).paired_with(values[0]):
            _atomic(op, cx, view, at, row)
        return NONE
    if not view.selects_element(index) and (has_array(*values) or not values or isinstance(values[0], Tuple)):
        return _on_each_element(op, cx, view.item(cx, index), values)
    args = [to_scalars(cx, value, view.element, f"an element of `{view.name}`") for value in values]
    if op == "sub" and view.element in (f16, bf16):
        op, args = "add", [[cx.convert(cx.prim("neg", cx.convert(half, f32)), half.type)] for (half,) in args]
    access = view.access(cx, index, {"load": "reads", "store": "writes"}.get(op, "updates"))
    # The two parts of a complex sum are separate atomics.
    old = [access.read(cx, field, op, *given) for field, *given in zip(fields_of(view.element), *args, strict=True)]
    return NONE if op == "store" else from_scalars(cx, view.element, iter(old))


def _may_mean_a_cell(cx: TypingContext, view: ArrayView, index: FrontValue, value: FrontValue) -> bool:
    """A vector picks rows in NumPy, and one cell in Taichi. A call that fits both is left to be refused."""
    if not isinstance(index, KernelArray) or len(index.shape) != 1:
        return False
    return len(value.shape if isinstance(value, KernelArray) else ()) + index.extents(cx)[0] <= len(view.shape)


def _on_each_element(op: n.AtomicOp, cx: TypingContext, row: FrontValue, values: Sequence[FrontValue]) -> FrontValue:
    """Each element of a row gets an atomic of its own."""
    assert isinstance(row, ArrayView)
    shape = row.extents(cx)
    given = [spread(cx, value, shape, f"`{row.name}`") for value in values]
    old = [_atomic(op, cx, row, literal_index(at), *(each.item(at) for each in given)) for at in np.ndindex(shape)]
    return NONE if op == "store" else new_array(cx, old, shape)


def _with_value(op: n.AtomicOp) -> Implementation:
    return lambda cx, array, index, value: _atomic(op, cx, array, index, value)


def _prefetch(level: Literal[1, 2], cx: TypingContext, array: FrontValue, index: FrontValue) -> FrontValue:
    view = _array(cx, array, f"prefetch_l{level}")
    for place in view.access(cx, index, None).places(cx, *scalars_of(view.element)[0]):
        if place.buffer.space == "global":
            cx.add(n.Prefetch(cx.span, place, level))
    return NONE


_UPDATES: tuple[n.AtomicOp, ...] = ("add", "sub", "min", "max", "exchange", "and", "or", "xor", "inc", "dec", "store")
MEMORY: dict[str, Implementation] = {
    "shared": partial(_allocate, "shared"),
    "local": partial(_allocate, "local"),
    **{f"atomic_{op}": _with_value(op) for op in _UPDATES},
    "atomic_cas": lambda cx, array, index, expected, value: _atomic("cas", cx, array, index, expected, value),
    "atomic_load": lambda cx, array, index: _atomic("load", cx, array, index),
    # Read-only arrays are loaded through the read-only cache anyway, and the others must not be.
    "ldg": lambda cx, array, index: _array(cx, array, "ldg").load(cx, index),
    "prefetch_l1": partial(_prefetch, 1),
    "prefetch_l2": partial(_prefetch, 2),
}
