"""A small array as a value, and what it has in common with a view of memory: NumPy's operators and assignment."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.limits import MAX_SMALL_ELEMENTS
from lanewise.frontend.python.core.sizes import poly_of, show_size
from lanewise.frontend.python.core.values import (
    NONE,
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    Slice,
    Static,
    Tuple,
)
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.complex_numbers import as_complex, complex_scalars, make_complex
from lanewise.frontend.python.numbers.conversions import common_number, emit_as, natural
from lanewise.frontend.python.types.small.storage import MemoryPart, Storage, with_one_type
from lanewise.frontend.python.types.subscripts import axis_slice, bounds_message, index_parts, spelt_out
from lanewise.ir.types import Complex, Element, c64, c128, f32, i64
from lanewise.ir.values import TRUE, Constant, Operand

Elements: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
"""A NumPy array of `FrontValue`s, so that NumPy itself does the broadcasting."""
Shape: TypeAlias = tuple[int, ...]


_MAX_AXES = 32
"""NumPy itself has no more than 64, and `@` adds some."""


class KernelArray(FrontValue):
    """An array of a kernel, in memory or in registers."""

    name: str
    shape: tuple[Operand, ...]

    @property
    def element(self) -> Element | None:
        """None for numbers that have no written type."""
        raise NotImplementedError

    def elements(self, cx: TypingContext) -> Elements:
        """Reads the whole array."""
        raise NotImplementedError

    def overwrite(self, cx: TypingContext, elements: Elements) -> None:
        """Writes the whole array. `elements` has its shape."""
        raise NotImplementedError

    def transposed(self, axes: Sequence[int]) -> KernelArray:
        raise NotImplementedError

    def memory(self, cx: TypingContext) -> list[MemoryPart]:
        """The views of memory that it is, or may be."""
        raise NotImplementedError

    def describe(self) -> str:
        return f"a {len(self.shape)}-dimensional array of {self.element or 'numbers'}"

    def extents(self, cx: TypingContext) -> Shape:
        """The shape, if that makes it a small array."""
        polys = [poly_of(cx, length) for length in self.shape]
        for poly, length in zip(polys, self.shape, strict=True):
            if poly.constant is None:
                cx.wants_constant(length)
                message = f"a thread computes with arrays of constant size, but `{self.name}` has size "
                help = "loop over its elements, write a number for that size, or name it in `specialize=`"
                if "#" in str(poly):
                    message = f"a thread computes with arrays of constant size, but that of `{self.name}` varies"
                    raise cx.refuse(
                        "unsupported", message, "loop over its elements, or write `a[j : j + 3]` with a variable `j`"
                    )
                raise cx.refuse("unsupported", f"{message}`{show_size(poly)}`", help)
        return within_limit(cx, tuple(poly.constant or 0 for poly in polys))

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        axes = range(len(self.shape))
        match name:
            case "shape":
                return Tuple(tuple(map(natural, self.shape)))
            case "size":
                return natural(reduce(partial(cx.prim, "mul"), self.shape))
            case "ndim":
                return Literal(len(self.shape))
            case "dtype":
                return Static(self.element or _default_type(cx, next(self.elements(cx).flat, Literal(0.0))))
            case "T":
                return self.transposed(axes[::-1])
            case "mT" if len(axes) > 1:
                return self.transposed([*axes[:-2], axes[-1], axes[-2]])
        return super().attribute(cx, name)

    def truth(self, cx: TypingContext) -> Operand:
        help = "ask `.any()` or `.all()`, or choose for each element with `lw.where`"
        raise cx.refuse("type-mismatch", "an array is neither true nor false", help)

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
        if not all(isinstance(operand, KernelArray | Numeric | ComplexValue | Tuple) for operand in operands):
            return None
        if op == "matmul":
            return matmul(cx, *operands)
        return elementwise(cx, partial(apply, cx, op), *operands)

    def assign(self, cx: TypingContext, value: FrontValue) -> None:
        """`self[...] = value`. All of `value` is read first, so it may overlap this array."""
        self.overwrite(cx, spread(cx, value, self.extents(cx), f"`{self.name}`"))
        if isinstance(value, SmallArray) and value.storage.memory and value.is_whole and value.shape == self.shape:
            # `x[i] = v` leaves `v` as it was, even on the paths where it is `x[i]`.
            own, storage = self.memory(cx), value.storage
            if len(own) == 1 and all(part in own or not cx.may_overlap(part[0], own[0][0]) for part in storage.memory):
                cx.region.heap = {other: items for other, items in cx.region.heap.items() if other is not storage}


@dataclass(frozen=True, eq=False, repr=False)
class SmallArray(KernelArray):
    storage: Storage
    positions: Elements
    """Where in the storage each element is, counted from the offset."""
    offsets: tuple[tuple[Operand, int], ...] = ((TRUE, 0),)
    """Each offset that it may have, and its condition. There are several after an index that is no constant."""
    name: str = "array"
    read_only: str = ""
    """Why it cannot be changed, as in "`v` is a field of a record"."""

    @staticmethod
    def of(cx: TypingContext, items: Sequence[FrontValue], shape: Shape, read_only: str = "") -> SmallArray:
        """A new array of `items`, which are in C order."""
        # A record's array may be larger, but then can only be indexed.
        positions = np.arange(len(items)).reshape(shape if read_only else within_limit(cx, shape))
        return SmallArray(Storage.of(cx, with_one_type(cx, items)), positions, read_only=read_only)

    @property
    def shape(self) -> tuple[Operand, ...]:  # type: ignore[override]
        return tuple(Constant(i64, extent) for extent in self.positions.shape)

    @property
    def element(self) -> Element | None:
        like = self.storage.like
        return like.type if isinstance(like, Number) and like.is_typed else None

    def extents(self, cx: TypingContext) -> Shape:
        return tuple(self.positions.shape)

    def transposed(self, axes: Sequence[int]) -> SmallArray:
        return replace(self, positions=self.positions.transpose(axes))

    def elements(self, cx: TypingContext) -> Elements:
        items = self.storage.read(cx)
        chosen = [_select(cx, [(when, items[p + by]) for when, by in self.offsets]) for p in self.positions.flat]
        return objects(chosen, self.positions.shape)

    def overwrite(self, cx: TypingContext, elements: Elements) -> None:
        if self.read_only:
            help = "change a `.copy()`, or make a new array, as `a = a + b` does"
            raise cx.refuse("write-to-input", f"{self.read_only}, so it cannot be changed", help)
        if not elements.size:
            return
        values = self.storage.accepted(cx, list(elements.flat), f"an element of `{self.name}`")
        items = list(self.storage.read(cx))
        for when, offset in self.offsets:
            for p, value in zip(self.positions.flat, values, strict=True):
                items[p + offset] = _select(cx, [(when, value), (TRUE, items[p + offset])])
        self.storage.write(cx, items)

    def memory(self, cx: TypingContext) -> list[MemoryPart]:
        return [(buffer, view if self.is_whole else None) for buffer, view in self.storage.memory]

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        with _free_if_unrolled(cx):
            view = self._view(cx, index, "reads")
            return view if view.positions.ndim else view.elements(cx).item()

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        with _free_if_unrolled(cx):
            self._view(cx, index, "writes").assign(cx, value)

    def _view(self, cx: TypingContext, index: FrontValue, verb: str) -> SmallArray:
        """With no axes left, this stands for one element."""
        parts = spelt_out(cx, index_parts(index), self.name, self.positions.ndim)
        lengths = list(self.shape)
        cuts = [axis_slice(cx, *pair) for pair in zip([p for p in parts if p != NONE], lengths, strict=False)]
        if any(condition != TRUE for cut in cuts for condition in cut.conditions):
            message = bounds_message(verb, self.name, [cut.shown for cut in cuts], lengths)
            cx.check("out-of-bounds", [condition for cut in cuts for condition in cut.conditions], message)
        positions, offsets, remaining, axis = self.positions, self.offsets, iter(cuts), 0
        for part in parts:
            if part == NONE:
                positions, axis = np.expand_dims(positions, axis), axis + 1
                within_limit(cx, positions.shape)
                continue
            cut, extent = next(remaining), positions.shape[axis]
            count = 1 if cut.length is None else poly_of(cx, cut.length).constant
            if count is None:
                cx.wants_constant(cut.length or cut.start)
                fault = f"a slice of `{self.name}` needs a constant length, because that array is in registers"
                raise cx.refuse(
                    "unsupported", fault, "loop over its elements, or write `a[j : j + 3]` with a variable `j`"
                )
            steps = np.arange(within_limit(cx, (count,))[0]) * cut.step
            starts = [start for start in range(extent) if 0 <= start + steps[-1] < extent] if count else [0]
            if isinstance(cut.start, Constant) and cut.start.value in starts:
                starts = [int(cut.start.value)]
            if not starts:
                raise cx.refuse("out-of-bounds", f"this takes {count} elements, but `{self.name}` has {extent}")
            if len(starts) > 1 and positions.size:
                cx.wants_constant(cut.start)
                stride = int((positions.take(1, axis) - positions.take(0, axis)).flat[0])
                tests = [(cx.prim("eq", cut.start, start), (start - starts[0]) * stride) for start in starts]
                offsets = tuple((cx.prim("and", a, b), i + j) for a, i in offsets for b, j in tests)
            is_slice = isinstance(part, Slice)
            positions = np.asarray(positions.take(starts[0] + (steps if is_slice else 0), axis))
            axis += is_slice
        return replace(self, positions=positions, offsets=offsets)

    @property
    def is_whole(self) -> bool:
        return len(self.offsets) == 1 and self.positions.ravel().tolist() == list(range(len(self.storage.initial)))

    @property
    def identity(self) -> Hashable:
        """Two arrays with the same identity are the same view of one storage."""
        return self.storage, self.positions.shape, self.positions.tobytes(), self.offsets, self.read_only


@dataclass(frozen=True, eq=False, repr=False)
class ComplexArray(KernelArray):
    """A small array of complex numbers, as two real ones."""

    real: KernelArray
    imag: KernelArray
    name: str = "array"

    @property
    def shape(self) -> tuple[Operand, ...]:  # type: ignore[override]
        return self.real.shape

    @property
    def element(self) -> Element | None:
        return None if self.real.element is None else c64 if self.real.element is f32 else c128

    @property
    def parts(self) -> tuple[KernelArray, KernelArray]:
        return self.real, self.imag

    def with_parts(self, parts: Iterable[Any]) -> ComplexArray:
        real, imag = parts
        return replace(self, real=real, imag=imag)

    def describe(self) -> str:
        return f"a {len(self.shape)}-dimensional array of {self.element or 'complex numbers'}"

    def transposed(self, axes: Sequence[int]) -> ComplexArray:
        return self.with_parts(part.transposed(axes) for part in self.parts)

    def elements(self, cx: TypingContext) -> Elements:
        real, imag = (part.elements(cx) for part in self.parts)
        return objects(list(map(partial(make_complex, cx), real.flat, imag.flat)), real.shape)

    def overwrite(self, cx: TypingContext, elements: Elements) -> None:
        numbers = [self._accepted(cx, value) for value in elements.flat]
        for k, part in enumerate(self.parts):
            part.overwrite(cx, objects([value.parts[k] for value in numbers], elements.shape))

    def memory(self, cx: TypingContext) -> list[MemoryPart]:
        return [*self.real.memory(cx), *self.imag.memory(cx)]

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        real, imag = (part.item(cx, index) for part in self.parts)
        return (
            make_complex(cx, real, imag)
            if isinstance(real, Numeric) and isinstance(imag, Numeric)
            else self.with_parts((real, imag))
        )

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        given = elementwise(cx, partial(self._accepted, cx), value)
        for part, own in zip(self.parts, given.parts, strict=True):
            part.set_item(cx, index, own)

    def _accepted(self, cx: TypingContext, value: FrontValue) -> FrontValue:
        destination = f"an element of `{self.name}`"
        if not isinstance(value, ComplexValue | Numeric):
            raise cx.refuse("type-mismatch", f"{destination} is a complex number, but this is {value.describe()}")
        if not isinstance(self.element, Complex):
            return as_complex(cx, value)
        return ComplexValue.of(*map(Number, complex_scalars(cx, value, self.element, destination)))


RegisterArray: TypeAlias = SmallArray | ComplexArray


def new_array(cx: TypingContext, items: Sequence[FrontValue], shape: Shape, read_only: str = "") -> RegisterArray:
    """As `SmallArray.of`, for real or complex numbers."""
    if not any(isinstance(item, ComplexValue) for item in items):
        return SmallArray.of(cx, items, shape, read_only)
    numbers = [as_complex(cx, item) for item in items]
    parts = with_one_type(cx, [part for it in numbers for part in (it.parts if isinstance(it, ComplexValue) else [it])])
    real, imag = (SmallArray.of(cx, parts[k::2], shape, read_only) for k in (0, 1))
    return ComplexArray(real, imag)


@contextmanager
def _free_if_unrolled(cx: TypingContext) -> Iterator[None]:
    before = cx.work
    yield
    cx.work_if_unrolled -= cx.work - before


def _select(cx: TypingContext, choices: Sequence[tuple[Operand, Numeric]]) -> Numeric:
    """The first number whose condition holds, or else the last."""
    if choices[0][0] == TRUE:
        return choices[0][1]
    like = common_number(cx, [number for _, number in choices])
    chosen = emit_as(cx, choices[-1][1], like.type)
    for when, number in reversed(choices[:-1]):
        chosen = cx.prim("select", when, emit_as(cx, number, like.type), chosen)
    return replace(like, operand=chosen, index_bound=None)


def _default_type(cx: TypingContext, item: Numeric | ComplexValue) -> Element:
    return item.record if isinstance(item, ComplexValue) else cx.python_float if item.is_float else i64


def within_limit(cx: TypingContext, shape: Shape) -> Shape:
    if min(shape, default=0) < 0 or len(shape) > _MAX_AXES:
        raise cx.refuse("size-mismatch", f"an array cannot have shape {shape}")
    if (size := math.prod(filter(None, shape))) > MAX_SMALL_ELEMENTS:
        message = f"this array has {size:,} elements, and a thread computes with {MAX_SMALL_ELEMENTS} at most"
        raise cx.refuse("unsupported", message, "loop over its rows or its elements")
    return shape


def objects(items: Sequence[FrontValue], shape: Shape) -> Elements:
    return np.fromiter(items, object, len(items)).reshape(shape)


def from_elements(cx: TypingContext, elements: Elements) -> FrontValue:
    """A new array, or a number if there are no axes."""
    return new_array(cx, list(elements.flat), elements.shape) if elements.ndim else elements.item()


def elements_of(cx: TypingContext, value: FrontValue) -> Elements:
    """As `np.asarray`: a tuple's items are stacked, and anything else that is no array has no axes."""
    if isinstance(value, KernelArray):
        return value.elements(cx)
    if not isinstance(value, Tuple):
        return objects([value], ())
    if not within_limit(cx, (len(value.items),))[0]:
        raise cx.refuse("unsupported", "an empty list or tuple makes no array, because it has no type")
    rows = [elements_of(cx, item) for item in value.items]
    if odd := [row.shape for row in rows if row.shape != rows[0].shape]:
        raise cx.refuse("size-mismatch", f"the items of an array need one shape, not {rows[0].shape} and {odd[0]}")
    within_limit(cx, (len(rows), *rows[0].shape))
    return np.stack(rows)


def has_array(*values: FrontValue) -> bool:
    return any(isinstance(value, KernelArray) for value in values)


def _common_shape(shapes: Sequence[Shape]) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def broadcast(cx: TypingContext, arrays: Sequence[Elements]) -> list[Elements]:
    if (shape := _common_shape([array.shape for array in arrays])) is None:
        listed = " and ".join(str(array.shape) for array in arrays if array.ndim)
        raise cx.refuse("size-mismatch", f"arrays of shapes {listed} cannot be broadcast together")
    return [np.broadcast_to(array, within_limit(cx, shape)) for array in arrays]


def spread(cx: TypingContext, value: FrontValue, shape: Shape, destination: str) -> Elements:
    """Reads `value`, and broadcasts it as an assignment does."""
    given = elements_of(cx, value)
    while given.ndim > len(shape) and given.shape[0] == 1:
        given = given.reshape(given.shape[1:])
    if _common_shape([given.shape, shape]) != shape:
        message = f"{destination} has shape {shape}, and cannot be given an array of shape {given.shape}"
        raise cx.refuse("size-mismatch", message)
    return np.broadcast_to(given, shape)


def elementwise(cx: TypingContext, function: Callable[..., FrontValue], *operands: FrontValue) -> FrontValue:
    arrays = broadcast(cx, [elements_of(cx, operand) for operand in operands])
    return from_elements(cx, objects(list(map(function, *(array.flat for array in arrays))), arrays[0].shape))


def matmul(cx: TypingContext, left: FrontValue, right: FrontValue) -> FrontValue:
    a, b = elements_of(cx, left), elements_of(cx, right)
    if not a.ndim or not b.ndim:
        message = f"`@` works on two arrays, not on {left.describe()} and {right.describe()}"
        raise cx.refuse("type-mismatch", message, "multiply by a number with `*`")
    rows = (a if a.ndim > 1 else a[None])[..., :, None, :]
    columns = (b.swapaxes(-1, -2) if b.ndim > 1 else b[None])[..., None, :, :]
    if rows.shape[-1] != columns.shape[-1] or (full := _common_shape([rows.shape, columns.shape])) is None:
        raise _unequal_factors(cx, a.shape, b.shape)
    shape = within_limit(cx, (*full[:-3], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))
    pairs = zip(
        *(np.broadcast_to(side, full).reshape(math.prod(shape), full[-1]) for side in (rows, columns)), strict=True
    )
    # NumPy's booleans add as `or` does.
    add, mul = ("or", "and") if _are_booleans(a) and _are_booleans(b) else ("add", "mul")
    products = (list(map(partial(apply, cx, mul), *pair)) or [Literal(0)] for pair in pairs)
    sums = [reduce(partial(apply, cx, add), terms) for terms in products]
    return from_elements(cx, objects(sums, shape))


def _are_booleans(elements: Elements) -> bool:
    return all(isinstance(item, Number) and item.is_boolean for item in elements.flat)


def _unequal_factors(cx: TypingContext, a: Shape, b: Shape) -> Refusal:
    help = "the last axis of the first must be as long as a column of the second; `.T` transposes"
    return cx.refuse("size-mismatch", f"arrays of shapes {a} and {b} have no matrix product", help)
