"""`x.view(dtype)`: the bytes of an array as elements of another type. The last axis grows or shrinks, as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from lanewise.frontend.python.builtins.memory import type_argument
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, Literal
from lanewise.frontend.python.types.data import data_type, from_scalars, to_scalars
from lanewise.frontend.python.types.small.arrays import KernelArray
from lanewise.frontend.python.types.small.joins import aliasing_copy
from lanewise.frontend.python.types.views import ArrayView, AxisMap, Window
from lanewise.frontend.reinterpretation import Placement
from lanewise.ir import nodes as n
from lanewise.ir.packing import join_bits, split_bits
from lanewise.ir.types import Element, Record, TupleType, element_and_shape, leaves_of, unbounded
from lanewise.ir.values import FALSE, Buffer, Operand
from lanewise.logic.poly import Poly


def view(cx: TypingContext, array: KernelArray, dtype: FrontValue) -> FrontValue:
    to = view_type(cx, dtype)
    if not isinstance(array, ArrayView):
        elements = array.elements(cx)
        source = element_of(cx, next(elements.flat, Literal(0.0)))
        new_length(cx, array.name, array.shape[-1], source, to)
        shape = (*elements.shape[:-1], elements.shape[-1] * source.size // to.size)
        return aliasing_copy(cx, array, reinterpreted(cx, list(elements.flat), source, to), shape, "`view`")
    if to == array.element:
        return array
    length = new_length(cx, array.name, array.shape[-1], array.element, to)
    windows = tuple(_window(cx, array.name, window, to) for window in array.windows)
    return replace(array, name=f"{array.name}.view({to})", windows=windows, shape=(*array.shape[:-1], length))


def view_type(cx: TypingContext, dtype: FrontValue) -> Element:
    return unbounded(type_argument(cx, dtype, "the argument of `view`"))


def element_of(cx: TypingContext, example: FrontValue) -> Element:
    if isinstance(found := data_type(cx, example, "`view`"), TupleType):
        raise cx.refuse("type-mismatch", "a tuple has no layout, so an array of tuples has no `view`", "unzip it first")
    return found


def new_length(cx: TypingContext, name: str, length: Operand, source: Element, to: Element) -> Operand:
    """The length of the last axis in elements of type `to`. Checks that no bytes are left over."""
    common = math.gcd(source.size, to.size)
    pieces, each = cx.prim("mul", length, source.size // common), to.size // common
    rest = (poly_of(cx, pieces) % each).constant
    divides = cx.prim("eq", cx.prim("mod", pieces, each) if rest is None else rest, 0)
    if divides == FALSE:
        message = f"the last axis of `{name}` is no whole number of {to}s, which have {to.size} bytes each"
        raise cx.refuse("size-mismatch", message, "take a slice of it first")
    said = (f"views {name} as {to}, but ", n.Formatted(length), f" elements of {source} are no whole number of those")
    cx.check("size-mismatch", [divides], said, demanded=True)
    return cx.prim("floordiv", pieces, each)


def reinterpreted(cx: TypingContext, items: Sequence[FrontValue], source: Element, to: Element) -> list[FrontValue]:
    """The values of type `to` that have the bytes of `items`."""
    for element in (source, to):
        if sum(leaf.size for leaf in leaves_of(element)) != element.size:
            message = f"`{element}` has padding, which only an array in a kernel's memory holds"
            raise cx.refuse("unsupported", message, "view the array in a kernel, or give the padding a field")
    size = min(leaf.size for element in (source, to) for leaf in leaves_of(element))
    leaves = [leaf for item in items for leaf in to_scalars(cx, item, source, "an element")]
    pieces = iter([piece for leaf in leaves for piece in split_bits(cx, leaf, size)])
    return [
        from_scalars(cx, to, (join_bits(cx, list(islice(pieces, leaf.size // size)), leaf) for leaf in leaves_of(to)))
        for _ in range(len(items) * source.size // to.size)
    ]


def _window(cx: TypingContext, name: str, window: Window, to: Element) -> Window:
    pattern, (*starts, start) = window.pattern, window.starts
    at, (*shape, extent) = _placement(cx, pattern)
    axes = pattern.axes
    if to.size != pattern.element.size:
        stride = at.strides[-1] if at.strides else at.grain
        if axes[-1][0] != len(starts) or axes[-1][1] * stride != pattern.element.size:
            message = f"a view with elements of another size needs a contiguous last axis, and `{name}` has none"
            raise cx.refuse("unsupported", message, "view the whole array first, and then index or slice that")
        # The kernel lays out its own arrays, so a view that is known to start aligned may take whole wide elements.
        is_own = at.base.space != "global" and not at.strides
        # After a `reshape`, earlier axes may step along the last one too.
        steps = [step for axis, step in axes[:-1] if axis == len(starts)]
        multiple = math.gcd(*(factor for _, factor in poly_of(cx, start).terms), *steps) if is_own else 1
        grain = math.gcd(stride * multiple, to.size)
        at = replace(at, strides=(*at.strides[:-1], grain)) if at.strides else replace(at, grain=grain, is_resized=True)
        earlier = ((axis, step * stride // grain if axis == len(starts) else step) for axis, step in axes[:-1])
        axes, extent, common = (
            (*earlier, (len(starts), to.size // grain)),
            extent * stride // grain,
            math.gcd(stride, grain),
        )
        start = cx.prim("floordiv", cx.prim("mul", start, stride // common), grain // common)
    fresh = Buffer(at.base.name, at.base.space, to, (*shape, extent), at.base.writable, at.base.span)
    buffer = cx.memory.buffers.setdefault((at, to, fresh.shape, getattr(to, "struct", None)), fresh)
    cx.memory.facts(Placement)[buffer] = at
    cx.viewed[buffer] = at.base
    return Window(AxisMap(buffer, axes), (*starts, start), window.when)


def _placement(cx: TypingContext, pattern: AxisMap) -> tuple[Placement, tuple[Poly, ...]]:
    """Where the elements of `pattern` lie, and the extent for each of their indices."""
    at = cx.memory.facts(Placement).get(pattern.buffer) or Placement.of(pattern.buffer)
    element, extents = pattern.buffer.element, pattern.buffer.shape
    for name in pattern.path:
        assert isinstance(element, Record) and element.layout.fields is not None
        offset = element.layout.fields[name][1]
        element, shape = element_and_shape(dict(element.fields)[name])
        strides = (element.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        at = replace(at, offset=at.offset + offset, strides=(*at.strides, *strides))
        extents += tuple(map(Poly.of, shape))
    return at, extents
