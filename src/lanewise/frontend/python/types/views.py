"""A kernel's arrays and their views. A view is only index arithmetic, so each access names a whole buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Slice, Static, Tuple
from lanewise.frontend.python.numbers.conversions import constant_int, emit_as, integer, natural
from lanewise.frontend.python.types.data import from_scalars, to_scalars
from lanewise.ir import nodes as n
from lanewise.ir.types import Element, Field, Record, boolean, fields_of, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value

ZERO = Constant(i64, 0)


class AxisMap(NamedTuple):
    """How a view's axes map to a buffer's. This part of a view is fixed at compile time."""

    buffer: Buffer
    axes: tuple[tuple[int, int], ...]
    """For each axis of the view, the buffer's axis and the step along it."""


class Window(NamedTuple):
    """Where a view lies in one buffer."""

    pattern: AxisMap
    starts: tuple[Operand, ...]
    """The index of the view's first element, along each axis of the buffer."""
    when: Operand = TRUE
    """Whether the view is of this buffer, where that is chosen at run time."""


class MultiIndex(FrontValue):
    """An index that stands for several axes at once, as `lw.GridPos` does. It never changes, so no join passes it."""

    def access(self, cx: TypingContext, view: ArrayView) -> ElementAccess:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class CellNumber(Number):
    """What `pos.idx()` gives. Taking a row of the grid with it is a mistake for `pos`."""

    check_row: Callable[[TypingContext, ArrayView], None] = lambda cx, view: None


@dataclass(frozen=True, eq=False, repr=False)
class ArrayView(FrontValue):
    """An array, a row or a slice. If it may be of several buffers, as in double buffering, it has a window on each."""

    name: str
    windows: tuple[Window, ...]
    shape: tuple[Operand, ...]
    valid: Operand = TRUE
    """False if this was taken from another view by an index or a slice that failed its bounds check."""
    read_only_by: Span | None = None
    """The annotation that forbids writing."""

    @staticmethod
    def of(buffer: Buffer, shape: Sequence[Operand]) -> ArrayView:
        window = Window(AxisMap(buffer, tuple((axis, 1) for axis in range(len(shape)))), (ZERO,) * len(shape))
        return ArrayView(buffer.name, (window,), tuple(shape), read_only_by=None if buffer.writable else buffer.span)

    @property
    def buffers(self) -> list[Buffer]:
        return [window.pattern.buffer for window in self.windows]

    @property
    def element(self) -> Element:
        return self.buffers[0].element

    def describe(self) -> str:
        return f"a {len(self.shape)}-dimensional array of {self.element}"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        match name:
            case "shape":
                return Tuple(tuple(map(natural, self.shape)))
            case "size":
                return natural(reduce(partial(cx.prim, "mul"), self.shape))
            case "ndim":
                return Literal(len(self.shape))
            case "dtype":
                return Static(self.element)
        return super().attribute(cx, name)

    def selects_element(self, index: FrontValue) -> bool:
        parts = _parts(index)
        if any(isinstance(part, MultiIndex) for part in parts):
            return True
        return len(parts) == len(self.shape) and not any(isinstance(part, Slice) for part in parts)

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        return self.load(cx, index) if self.selects_element(index) else self._view(cx, _parts(index))

    def load(self, cx: TypingContext, index: FrontValue, member: str | None = None) -> FrontValue:
        """With `member`, reads only that field of a record, so that threads may write the others meanwhile."""
        data: Element = self.element
        fields = fields_of(data)
        if member is not None:
            assert isinstance(data, Record)
            data, fields = dict(data.fields)[member], tuple(field for field in fields if field.path[0] == member)
        access = self.access(cx, index, "reads")
        loaded = from_scalars(cx, data, (access.read(cx, field) for field in fields))
        bounds = {buffer.index_bound for buffer in self.buffers}
        if isinstance(loaded, Number) and len(bounds) == 1 and None not in bounds:
            return Number(loaded.operand, natural=True, index_bound=bounds.pop(), valid=access.guard)
        return loaded

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        self.demand_writable(cx)
        if len(_parts(index)) <= len(self.shape) and not self.selects_element(index):
            self._view(cx, _parts(index))
            raise cx.refuse("unsupported", "a thread stores one element at a time", "loop over the row or slice")
        leaves = to_scalars(cx, value, self.element, f"an element of `{self.name}`")
        access = self.access(cx, index, "writes")
        for field, leaf in zip(fields_of(self.element), leaves, strict=True):
            for place in access.places(cx, field):
                cx.add(n.Store(cx.span, place, leaf))

    def demand_writable(self, cx: TypingContext) -> None:
        if self.read_only_by is not None:
            raise cx.refuse(
                "write-to-input",
                f"`{self.name}` is an `Array`, which is only read",
                "declare it as `Mut[...]` to change it in place, or as `Out[...]` if it is a result",
                [Note(self.read_only_by, "declared read-only here")],
                label="so it cannot be written",
            )

    def access(self, cx: TypingContext, index: FrontValue, verb: str | None) -> ElementAccess:
        """Emits the bounds check for one element. `verb` goes into the message, and None leaves the check out."""
        parts = _parts(index)
        for at, cursor in enumerate(parts):
            if isinstance(cursor, MultiIndex):
                spanned = [Slice(None, None, None)] * (len(self.shape) - len(parts) + 1)
                view = self._view(cx, [*parts[:at], *spanned, *parts[at + 1 :]]) if parts[1:] else self
                return cursor.access(cx, view)
        if not self.selects_element(index):
            raise self._wrong_rank(cx, len(parts))
        cuts = [axis_index(cx, part, length) for part, length in zip(parts, self.shape, strict=True)]
        return ElementAccess(self.windows, [cut.start for cut in cuts], self._checked(cx, cuts, verb)[1])

    def _checked(self, cx: TypingContext, cuts: Sequence[AxisSlice], verb: str | None) -> tuple[Operand, Operand]:
        """Whether the bounds check of `cuts` passes, and whether all earlier checks that they rest on passed too."""
        conditions = [condition for cut in cuts for condition in cut.conditions]
        passed = (
            cx.check("out-of-bounds", conditions, self._message(verb, [cut.shown for cut in cuts])) if verb else TRUE
        )
        return passed, reduce(partial(cx.prim, "and"), [passed, *(cut.valid for cut in cuts)], self.valid)

    def _view(self, cx: TypingContext, parts: Sequence[FrontValue]) -> ArrayView:
        if len(parts) > len(self.shape):
            raise self._wrong_rank(cx, len(parts))
        if len(parts) == 1 and isinstance(parts[0], CellNumber):
            parts[0].check_row(cx, self)
        cuts = [axis_slice(cx, part, length) for part, length in zip(parts, self.shape, strict=False)]
        passed, valid = self._checked(cx, cuts, "takes")
        shape = [length_if(cx, passed, cut.length) for cut in cuts if cut.length is not None]
        windows = []
        for window in self.windows:
            axes = window.pattern.axes
            kept = [(axis, step * cut.step) for (axis, step), cut in zip(axes, cuts, strict=False) if cut.length]
            pattern = AxisMap(window.pattern.buffer, (*kept, *axes[len(cuts) :]))
            windows.append(Window(pattern, _indices(cx, window, [cut.start for cut in cuts]), window.when))
        name = cx.span.text if len(cx.span.text) <= 24 and cx.span.text.endswith("]") else f"{self.name}[...]"
        return replace(self, name=name, windows=tuple(windows), shape=(*shape, *self.shape[len(cuts) :]), valid=valid)

    def _message(self, verb: str, indices: Sequence[n.Message]) -> n.Message:
        lengths: list[n.Message] = [(n.Formatted(length),) for length in self.shape]
        extent = ("has length ", *lengths[0]) if len(lengths) == 1 else ("has shape (", *listed(lengths), ")")
        return (f"{verb} {self.name}[", *listed(indices), f"], but {self.name} ", *extent)

    def _wrong_rank(self, cx: TypingContext, given: int) -> Exception:
        rank = len(self.shape)
        return cx.refuse("type-mismatch", f"an element of `{self.name}` takes {rank} integer indices, not {given}")


class ElementAccess(NamedTuple):
    """One element whose bounds check has been emitted. `guard` is whether it passed."""

    windows: Sequence[Window]
    positions: Sequence[Operand]
    guard: Operand

    def places(self, cx: TypingContext, field: Field) -> list[n.Place]:
        return [
            n.Place(w.pattern.buffer, _indices(cx, w, self.positions), field, cx.prim("and", self.guard, w.when))
            for w in self.windows
        ]

    def read(self, cx: TypingContext, field: Field, atomic: n.AtomicOp | None = None, *args: Operand) -> Operand:
        found: Operand | None = None
        for window, place in zip(self.windows, self.places(cx, field), strict=True):
            result = (
                cx.add_value(n.Atomic, field.type, atomic, place, args)
                if atomic
                else cx.add_value(n.Load, field.type, place)
            )
            found = result if found is None else cx.prim("select", window.when, result, found)
        assert found is not None
        return found


class AxisSlice(NamedTuple):
    """What a view takes of one axis. A single index has no `length`."""

    start: Operand
    step: int
    length: Operand | None
    conditions: Sequence[Operand]
    shown: n.Message
    valid: Operand = TRUE
    """Whether an earlier check of the index as an `lw.Index` passed."""


def _parts(index: FrontValue) -> Sequence[FrontValue]:
    return index.items if isinstance(index, Tuple) else (index,)


def listed(items: Sequence[n.Message]) -> n.Message:
    return tuple(part for item in items for part in (", ", *item))[1:]


def _indices(cx: TypingContext, window: Window, positions: Sequence[Operand]) -> tuple[Operand, ...]:
    indices = list(window.starts)
    for (axis, step), position in zip(window.pattern.axes, positions, strict=False):
        indices[axis] = cx.prim("add" if step > 0 else "sub", indices[axis], cx.prim("mul", position, abs(step)))
    return tuple(indices)


def offset_in(cx: TypingContext, index: FrontValue, length: Operand) -> Operand:
    """An index as an i64. A negative literal counts from the end."""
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
    count = cx.prim("floordiv", cx.prim("add", cx.prim("sub", high, low), abs(step) - 1), abs(step))
    return AxisSlice(low if step > 0 else cx.prim("sub", high, 1), step, count, conditions, shown)


def length_if(cx: TypingContext, passed: Operand, length: Operand) -> Operand:
    """`length`, or 0 if the slice's check has failed, so that a length is never negative."""
    poly = poly_of(cx, length)
    if poly.constant is not None:
        return Constant(i64, min(max(poly.constant, 0), i64.highest))
    chosen = cx.prim("select", passed, length, 0)
    if isinstance(chosen, Value):
        cx.polys[chosen] = poly
    return chosen
