"""Stores arrays in buffers that the host allocates.

Inside parallel loops, a buffer gets a leading axis for each loop, so that every iteration has its own part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from lanewise.frontend.python.arrays.core.context import LOOP_COST, ArrayContext
from lanewise.frontend.python.arrays.core.lengths import origins_of, shown, upper_bound_of
from lanewise.frontend.python.arrays.core.parallel_loops import emit_map
from lanewise.frontend.python.arrays.core.pull import PullArray, element_of, extents_in, leaves_in, map_sample, recast
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, ComplexValue, FrontValue, Literal, Number, Tuple
from lanewise.frontend.python.numbers.conversions import python_float
from lanewise.frontend.python.types.data import as_untyped_as, from_scalars, to_scalars
from lanewise.frontend.python.types.indices import map_field, with_bounds_of
from lanewise.frontend.python.types.views import ArrayView, AxisMap, Window
from lanewise.ir import nodes as n
from lanewise.ir.arrays.plan import Allocate, Trim
from lanewise.ir.types import Element, i64, leaves_of, unbounded
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.logic.poly import Poly


@dataclass(frozen=True)
class Storage:
    """The memory for one array with the types and lengths of `like`."""

    cx: ArrayContext
    like: PullArray
    buffers: tuple[Buffer, ...]
    prefix: tuple[Operand, ...] = ()
    """The indices on the buffers' leading axes, which select this array's part."""

    def fill(self, array: PullArray) -> None:
        _write(self.cx, recast(self.cx, array, self.like), iter(self.buffers), self.prefix)

    def put(self, index: Operand, element: FrontValue, condition: Operand = TRUE) -> None:
        def write() -> FrontValue:
            _write(self.cx, recast(self.cx, element, self.like.like), iter(self.buffers), (*self.prefix, index))
            return NONE

        self.cx.branch(condition, write, lambda: NONE)

    def places(self, index: Operand) -> list[n.Place]:
        """The place of each scalar of one element, which must hold no rows."""
        indices = (*self.prefix, index)
        return [place for buffer in self.buffers for place in n.places_in(buffer, indices)]

    def contents(self) -> PullArray:
        array = PullArray.of(_read(self.cx, replace(self.like, span=self.cx.span), iter(self.buffers), self.prefix))
        return array if self.prefix else replace(array, columns=self.buffers)

    def trimmed(self, length: Operand) -> Storage:
        """The first `length` elements, which must hold no rows."""
        cx, buffers = self.cx, self.buffers
        if not self.prefix:
            buffers = tuple(new_buffer(cx, old.element, [length]) for old in self.buffers)
            for old, new in zip(self.buffers, buffers, strict=True):
                cx.host_step(Trim(cx.handles[new], cx.handles[old], length))
        return replace(self, like=replace(self.like, length=length), buffers=buffers)


def new_buffer(cx: ArrayContext, element: Element, shape: Sequence[Operand], handle: Value | None = None) -> Buffer:
    """Declares a buffer, but does not allocate it.

    When kernels are outlined, each gets its own copy of the declaration, which says whether it is written and names the
    `?` extents.
    """
    extents = tuple(Poly.of(int(extent.value) if isinstance(extent, Constant) else "?") for extent in shape)
    buffer = Buffer("t", "global", unbounded(element), extents, False, cx.span)
    cx.handles[buffer] = handle or Value(i64, "t")
    return buffer


def allocate(cx: ArrayContext, element: Element, shape: Sequence[Operand], *, zeroed: bool = False) -> Buffer:
    buffer = new_buffer(cx, element, shape)
    if not cx.is_probing:
        with cx.on_host():
            cx.host_step(Allocate(cx.span, cx.handles[buffer], element, tuple(shape), zeroed))
    return buffer


def with_storable_types(cx: ArrayContext, like: PullArray) -> PullArray:
    """Replaces the literals of a sample by numbers that memory can hold. They stay weakly typed, as literals are."""

    def leaf(value: FrontValue) -> FrontValue:
        if isinstance(value, ComplexValue):
            return value.with_parts(map(leaf, value.parts))
        if not isinstance(value, Literal):
            return value
        if isinstance(value.value, float):
            return python_float(Value(cx.python_float))
        return Number(Value(i64), value.value >= 0, (value.value, value.value), adapts=True)

    sample: PullArray = map_sample(like, leaf)
    return sample


def columns_of(like: FrontValue, outer: tuple[Operand, ...] = ()) -> Iterator[tuple[Element, tuple[Operand, ...]]]:
    """The element type and the shape of each buffer that an array like this needs."""
    if isinstance(like, PullArray):
        yield from columns_of(like.like, (*outer, like.length))
    elif isinstance(like, Tuple):
        for item in like.items:
            yield from columns_of(item, outer)
    else:
        element = element_of(like)
        assert element is not None
        yield element, outer


def capacity(cx: ArrayContext, length: Operand) -> Operand:
    """The extent to allocate for `length`: the length itself on the host, and an upper bound inside a parallel loop."""
    if cx.is_probing or not cx.nest:
        return length
    if (limit := upper_bound_of(cx, length)) is None:
        message = f"this needs memory for every element, but nothing outside bounds its size {shown(cx, length)}"
        help = "flatten the work with `lw.expand` and `lw.segmented_scan`, or bound the size with `min(size, n)`"
        cx.needs_host(cx.refuse("irregular-array", message, help, origins_of(cx, length)))
    return limit or length


def allocate_like(cx: ArrayContext, like: PullArray, leading: Sequence[Operand] = ()) -> Storage:
    """Allocates memory for an array like this.

    `leading` adds axes before the array's own, and the caller must add their indices to the prefix.
    """
    indices = tuple(level.index for level in cx.nest if level.index is not None)
    if len(indices) < len(cx.nest):
        help = "keep it to arithmetic, `map` and `reduce`"
        raise cx.refuse("unsupported", "the operator of a reduction or a scan cannot make an array in memory", help)
    like = with_storable_types(cx, like)
    outer = (*(level.length for level in cx.nest), *leading)
    buffers = [
        allocate(cx, element, [capacity(cx, extent) for extent in shape]) for element, shape in columns_of(like, outer)
    ]
    return Storage(cx, like, tuple(buffers), indices)


def may_store(cx: ArrayContext, array: PullArray) -> bool:
    """Whether the array can be stored here, without changing the type of its elements."""
    if any(isinstance(leaf, Literal) for leaf in leaves_in(array)):
        return False
    if any(level.index is None for level in cx.nest):
        return False
    lengths = [*(level.length for level in cx.nest), *extents_in(array)]
    return cx.is_probing or not cx.nest or all(upper_bound_of(cx, length) is not None for length in lengths)


def stored(cx: ArrayContext, array: PullArray) -> PullArray:
    return array if array.columns is not None else copied(cx, array)


def owned(cx: ArrayContext, array: PullArray) -> PullArray:
    """Stores the array, unless it is already in memory that belongs to no argument."""
    return array if array.columns is not None and cx.inputs.isdisjoint(array.columns) else copied(cx, array)


def copied(cx: ArrayContext, array: PullArray) -> PullArray:
    return replace(filled(cx, array).contents(), span=array.span)


def filled(cx: ArrayContext, array: PullArray) -> Storage:
    """Allocates memory for `array`, and stores it there."""
    storage = allocate_like(cx, array)
    storage.fill(array)
    return storage


def with_quick_rows(cx: ArrayContext, array: PullArray) -> PullArray:
    """Stores an array whose rows are slow to take. Views call this if they take a row again for each element."""
    return copied(cx, array) if array.has_slow_rows and may_store(cx, array) else array


def _take(buffers: Iterator[Buffer], like: FrontValue) -> list[Buffer]:
    return list(islice(buffers, len(list(leaves_in(like)))))


def _write(
    cx: ArrayContext, value: FrontValue, buffers: Iterator[Buffer], indices: tuple[Operand, ...], unrolls: bool = False
) -> None:
    """A row that was computed in registers is stored unrolled. A thread for each element would compute it all again."""
    if isinstance(value, PullArray):
        array, own = value, _take(buffers, value)

        def write_element(index: Operand) -> None:
            before = cx.results_in_registers
            element = array.get(index)
            _write(cx, element, iter(own), (*indices, index), unrolls or cx.results_in_registers > before)

        extents = [poly_of(cx, length).constant or 0 for length in array.shape]
        if unrolls and 0 < math.prod(extents) <= MAX_SMALL_ELEMENTS and array.cost < LOOP_COST:
            for at in range(extents[0]):
                write_element(Constant(i64, at))
        else:
            emit_map(cx, array.length, write_element)
    elif isinstance(value, Tuple):
        for part in value.parts:
            _write(cx, part, buffers, indices, unrolls)
    else:
        buffer = next(buffers)
        scalars = to_scalars(cx, value, buffer.element, "an element")
        for place, scalar in zip(n.places_in(buffer, indices), scalars, strict=True):
            cx.add(n.Store(cx.span, place, scalar))


def _read(cx: ArrayContext, like: FrontValue, buffers: Iterator[Buffer], indices: tuple[Operand, ...]) -> FrontValue:
    if isinstance(like, PullArray):
        inner, own = like.like, _take(buffers, like)
        return PullArray(cx, like.length, inner, lambda i: _read(cx, inner, iter(own), (*indices, i)), like.span)
    if isinstance(like, Tuple):
        return Tuple(tuple(_read(cx, item, buffers, indices) for item in like.items))
    buffer = next(buffers)
    loaded = ArrayView(buffer.name, (Window(AxisMap(buffer, ()), indices),), ()).contents(cx)
    if isinstance(like, Number) and isinstance(loaded, Number):
        return replace(like, operand=loaded.operand)
    return with_bounds_of(like, as_untyped_as(like, loaded))


def array_in(cx: ArrayContext, buffer: Buffer, shape: Sequence[Operand]) -> PullArray:
    """Gives a whole buffer as an array."""
    like = from_scalars(cx, buffer.element, map(Value, leaves_of(buffer.element)))
    for path, bound in buffer.trusted_bounds.items():
        like = map_field(like, path, partial(replace, natural=True, index_bound=bound))
    for length in reversed(shape):
        like = PullArray(cx, length, like, Number, cx.span)
    cx.naturals.update(shape)
    return Storage(cx, PullArray.of(like), (buffer,)).contents()
