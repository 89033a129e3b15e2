"""A kernel's arrays and their views. A view is only index arithmetic, so each access names a whole buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import NONE, FrontValue, Number, RecordValue, Slice, Static
from lanewise.frontend.python.types.data import from_scalars, in_registers, to_scalars
from lanewise.frontend.python.types.deferred_reads import DeferredRead
from lanewise.frontend.python.types.fragments import Fragment
from lanewise.frontend.python.types.indices import map_field, validated_fields, validated_index
from lanewise.frontend.python.types.small.arrays import Elements, KernelArray, objects
from lanewise.frontend.python.types.small.storage import MemoryPart, outdate_copies
from lanewise.frontend.python.types.subscripts import (
    WHOLE,
    ZERO,
    AxisSlice,
    axis_index,
    axis_slice,
    bounds_message,
    index_parts,
    length_if,
    literal_index,
    spelt_out,
    wrong_rank,
)
from lanewise.ir import nodes as n
from lanewise.ir.types import (
    Element,
    Field,
    Path,
    Record,
    Scalar,
    element_and_shape,
    field_at,
    i64,
    scalars_of,
)
from lanewise.ir.values import TRUE, Buffer, Constant, Operand
from lanewise.language.signature import IndexType
from lanewise.logic.poly import Poly

IMMUTABLE = "is a field of a record's value"
IMMUTABLE_HELP = "change the record where it is stored, as in `x[i].field[j] = ...`, or change a `.copy()`"


class AxisMap(NamedTuple):
    """How a view's axes map to a buffer's. This part of a view is fixed at compile time."""

    buffer: Buffer
    axes: tuple[tuple[int, int], ...]
    """For each axis of the view, the buffer's axis and the step along it."""
    path: Path = ()
    """The field of each record that the view is of. The axes of the arrays on that path follow the buffer's."""

    @property
    def element(self) -> Element:
        return self._end[0]

    @property
    def rank(self) -> int:
        return self._end[1]

    @property
    def _end(self) -> tuple[Element, int]:
        element, rank = self.buffer.element, len(self.buffer.shape)
        for name in self.path:
            assert isinstance(element, Record)
            element, shape = element_and_shape(dict(element.fields)[name])
            rank += len(shape)
        return element, rank

    @property
    def bounds(self) -> dict[Path, Poly]:
        """The bounds of the indices in an element, by their paths from it."""
        declared = {(): self.buffer.index_bound} if self.buffer.index_bound else dict(self.buffer.field_bounds)
        return {path[len(self.path) :]: it for path, it in declared.items() if path[: len(self.path)] == self.path}


class Window(NamedTuple):
    """Where a view lies in one buffer."""

    pattern: AxisMap
    starts: tuple[Operand, ...]
    """The index of the view's first element, along each axis of the buffer."""
    when: Operand = TRUE
    """Whether the view is of this buffer, where that is chosen at run time."""


class MultiIndex(FrontValue):
    """An index that stands for several axes at once, as `lw.GridPos` does. It never changes, so no join passes it."""

    @property
    def rank(self) -> int | None:
        """How many axes it stands for, if that is known yet."""
        raise NotImplementedError

    def access(self, cx: TypingContext, view: ArrayView) -> ElementAccess:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class CellNumber(Number):
    """What `pos.idx()` gives. Taking a row of the grid with it is a mistake for `pos`."""

    check_row: Callable[[TypingContext, ArrayView], None] = lambda cx, view: None


@dataclass(frozen=True, eq=False, repr=False)
class ArrayView(KernelArray):
    """An array, a row or a slice. If it may be of several buffers, as in double buffering, it has a window on each."""

    name: str
    windows: tuple[Window, ...]
    shape: tuple[Operand, ...]
    valid: Operand = TRUE
    """False if this was taken from another view by an index or a slice that failed its bounds check."""
    read_only_by: Span | None = None
    """The annotation that forbids writing, or the load of the record that this is a field of."""
    is_field_of_value: bool = False
    deferred: DeferredRead | None = None

    @staticmethod
    def of(buffer: Buffer, shape: Sequence[Operand]) -> ArrayView:
        window = Window(AxisMap(buffer, tuple((axis, 1) for axis in range(len(shape)))), (ZERO,) * len(shape))
        return ArrayView(buffer.name, (window,), tuple(shape), read_only_by=None if buffer.writable else buffer.span)

    @property
    def buffers(self) -> list[Buffer]:
        return [window.pattern.buffer for window in self.windows]

    @property
    def element(self) -> Element:
        return self.windows[0].pattern.element

    @property
    def index_bound(self) -> Poly | None:
        """The `n`, if its elements are `lw.Index[n]`s."""
        bounds = {window.pattern.bounds.get(()) for window in self.windows}
        return bounds.pop() if len(bounds) == 1 else None

    def has_field(self, name: str) -> bool:
        return isinstance(self.element, Record) and name in dict(self.element.fields)

    def field(self, name: str) -> ArrayView:
        """That field of each record, as NumPy's `x[name]`. If it is an array, its axes come last."""
        assert isinstance(self.element, Record)
        shape, windows = element_and_shape(dict(self.element.fields)[name])[1], []
        for pattern, starts, when in self.windows:
            axes = (*pattern.axes, *((len(starts) + axis, 1) for axis in range(len(shape))))
            windows.append(
                Window(AxisMap(pattern.buffer, axes, (*pattern.path, name)), (*starts, *[ZERO] * len(shape)), when)
            )
        lengths = (*self.shape, *(Constant(i64, extent) for extent in shape))
        return replace(self, name=f"{self.name}.{name}", windows=tuple(windows), shape=lengths)

    def cell(self, cx: TypingContext, index: FrontValue, verb: str) -> ArrayView:
        """One element, as a view with no axes. Its bounds are checked, but nothing is read yet."""
        windows, positions, guard = self.access(cx, index, verb)
        moved = tuple(Window(w.pattern._replace(axes=()), _indices(cx, w, positions), w.when) for w in windows)
        return replace(self, name=self._name_of_part(cx), windows=moved, shape=(), valid=guard)

    def _name_of_part(self, cx: TypingContext) -> str:
        return cx.span.text if len(cx.span.text) <= 24 and cx.span.text.endswith("]") else f"{self.name}[...]"

    def transposed(self, axes: Sequence[int]) -> ArrayView:
        windows = tuple(
            w._replace(pattern=w.pattern._replace(axes=tuple(w.pattern.axes[axis] for axis in axes)))
            for w in self.windows
        )
        return replace(self, name=f"{self.name}.T", windows=windows, shape=tuple(self.shape[axis] for axis in axes))

    def elements(self, cx: TypingContext) -> Elements:
        shape = self.extents(cx)
        return objects([self.load(cx, literal_index(index)) for index in np.ndindex(shape)], shape)

    def overwrite(self, cx: TypingContext, elements: Elements) -> None:
        self.demand_writable(cx)
        for index, value in np.ndenumerate(elements):
            self.set_item(cx, literal_index(index), value)

    def memory(self, cx: TypingContext) -> list[MemoryPart]:
        return [(w.pattern.buffer, (w.pattern, *(poly_of(cx, start) for start in w.starts))) for w in self.windows]

    def selects_element(self, index: FrontValue) -> bool:
        parts = index_parts(index)
        if any(isinstance(part, Slice | Static) for part in parts):
            return False
        for cursor in parts:
            if isinstance(cursor, MultiIndex):
                return cursor.rank is None or cursor.rank + len(parts) > len(self.shape)
        return len(parts) == len(self.shape)

    def item(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        return self.load(cx, index) if self.selects_element(index) else self._view(cx, index_parts(index))

    def load(self, cx: TypingContext, index: FrontValue) -> FrontValue:
        return self.cell(cx, index, "reads").contents(cx)

    def contents(self, cx: TypingContext, *, at_once: bool = False) -> FrontValue:
        """The value of a view with no axes. Unless `at_once`, a record's arrays may be read only as they are used."""
        if isinstance(self.element, Record) and self.element.has_arrays and not at_once and DeferredRead.is_allowed(cx):
            may_change = any(map(cx.may_change, self.buffers))
            deferred = self.deferred or (DeferredRead(cx, self.buffers) if may_change else None)
            frozen = replace(self, read_only_by=cx.span, is_field_of_value=True, deferred=deferred)
            parts = {name: frozen.field(name) for name, _ in self.element.fields}
            return RecordValue(self.element, {k: it if it.shape else it.contents(cx) for k, it in parts.items()})
        access = ElementAccess(self.windows, (), self.valid)
        value = from_scalars(cx, self.element, (access.read(cx, f, inner=at) for f, at in scalars_of(self.element)))
        bounds = dict(reduce(and_, (window.pattern.bounds.items() for window in self.windows)))
        if any(buffer.writable for buffer in self.buffers):
            return validated_fields(cx, value, bounds, cx.frames[0].sizes) if bounds else value
        for path, bound in bounds.items():
            value = map_field(value, path, partial(replace, natural=True, index_bound=bound, valid=self.valid))
        return value

    def set_item(self, cx: TypingContext, index: FrontValue, value: FrontValue) -> None:
        self.demand_writable(cx)
        if not self.selects_element(index):
            return self._view(cx, index_parts(index)).assign(cx, value)
        leaves = self._scalars(cx, value, f"an element of `{self.name}`")
        self._store(cx, self.access(cx, index, "writes"), leaves)

    def assign(self, cx: TypingContext, value: FrontValue) -> None:
        if isinstance(value, Fragment):
            message = "an assignment is one thread's, and a fragment is the whole warp's"
            raise cx.refuse("type-mismatch", message, "write `lw.warp().store(view, fragment)`")
        if self.shape:
            return super().assign(cx, value)
        self.demand_writable(cx)
        self._store(cx, ElementAccess(self.windows, (), self.valid), self._scalars(cx, value, f"`{self.name}`"))

    def _scalars(self, cx: TypingContext, value: FrontValue, destination: str) -> list[Operand]:
        """The scalars to store for `value`, once each index in it has been validated."""
        for window in self.windows:
            if bounds := window.pattern.bounds:
                if () in bounds and isinstance(self.element, Scalar):
                    value = validated_index(cx, value, IndexType(bounds[()], self.element), cx.frames[0].sizes)
                else:
                    value = validated_fields(cx, in_registers(cx, value), bounds, cx.frames[0].sizes)
        return to_scalars(cx, value, self.element, destination)

    def _store(self, cx: TypingContext, access: ElementAccess, leaves: Sequence[Operand]) -> None:
        for (field, inner), leaf in zip(scalars_of(self.element), leaves, strict=True):
            for place in access.places(cx, field, inner):
                cx.add(n.Store(cx.span, place, leaf))
                outdate_copies(cx, place.buffer)

    def demand_writable(self, cx: TypingContext) -> None:
        if self.is_field_of_value:
            raise cx.refuse("write-to-input", f"`{self.name}` {IMMUTABLE}, so it cannot be changed", IMMUTABLE_HELP)
        if self.read_only_by is not None:
            message = f"`{self.name}` is an `Array`, which is only read"
            help = "declare it as `Mut[...]` to change it in place, or as `Out[...]` if it is a result"
            notes = [Note(self.read_only_by, "declared read-only here")]
            raise cx.refuse("write-to-input", message, help, notes, label="so it cannot be written")

    def access(self, cx: TypingContext, index: FrontValue, verb: str | None) -> ElementAccess:
        """Emits the bounds check for one element. `verb` goes into the message, and None leaves the check out."""
        if self.deferred is not None:
            self.deferred.use()
        parts = index_parts(index)
        for at, cursor in enumerate(parts):
            if isinstance(cursor, MultiIndex):
                spanned = [WHOLE] * (len(self.shape) - len(parts) + 1)
                view = self._view(cx, [*parts[:at], *spanned, *parts[at + 1 :]]) if parts[1:] else self
                return cursor.access(cx, view)
        if not self.selects_element(index):
            raise wrong_rank(cx, self.name, len(self.shape), len(parts))
        cuts = [axis_index(cx, part, length) for part, length in zip(parts, self.shape, strict=True)]
        return ElementAccess(self.windows, [cut.start for cut in cuts], self._checked(cx, cuts, verb)[1])

    def _checked(self, cx: TypingContext, cuts: Sequence[AxisSlice], verb: str | None) -> tuple[Operand, Operand]:
        """Whether the bounds check of `cuts` passes, and whether all earlier checks that they rest on passed too."""
        conditions = [condition for cut in cuts for condition in cut.conditions]
        passed: Operand = TRUE
        if verb:
            message = bounds_message(verb, self.name, [cut.shown for cut in cuts], self.shape)
            passed = cx.check("out-of-bounds", conditions, message)
        return passed, reduce(partial(cx.prim, "and"), [passed, *(cut.valid for cut in cuts)], self.valid)

    def _view(self, cx: TypingContext, parts: Sequence[FrontValue]) -> ArrayView:
        if len(parts) == 1 and isinstance(parts[0], CellNumber):
            parts[0].check_row(cx, self)
        for at, cursor in enumerate(parts):
            if isinstance(cursor, MultiIndex):
                return self._at_cell(cx, parts[:at], cursor, parts[at + 1 :])
        parts = spelt_out(cx, parts, self.name, len(self.shape))
        if NONE in parts:
            view = self._view(cx, [part for part in parts if part != NONE])
            axes_left = [part for part in parts if part == NONE or isinstance(part, Slice)]
            return reduce(ArrayView._with_new_axis, [k for k, part in enumerate(axes_left) if part == NONE], view)
        cuts = [axis_slice(cx, part, length) for part, length in zip(parts, self.shape, strict=False)]
        passed, valid = self._checked(cx, cuts, "takes")
        shape = [length_if(cx, passed, cut.length) for cut in cuts if cut.length is not None]
        windows = []
        for window in self.windows:
            axes = window.pattern.axes
            kept = [(axis, step * cut.step) for (axis, step), cut in zip(axes, cuts, strict=False) if cut.length]
            pattern = window.pattern._replace(axes=(*kept, *axes[len(cuts) :]))
            windows.append(Window(pattern, _indices(cx, window, [cut.start for cut in cuts]), window.when))
        name = self._name_of_part(cx)
        return replace(self, name=name, windows=tuple(windows), shape=(*shape, *self.shape[len(cuts) :]), valid=valid)

    def _at_cell(
        self, cx: TypingContext, before: Sequence[FrontValue], cursor: MultiIndex, after: Sequence[FrontValue]
    ) -> ArrayView:
        """What a grid of vectors or matrices has in one cell."""
        if any(isinstance(part, Static) for part in (*before, *after)):
            raise cx.refuse("unsupported", "`...` and `None` cannot stand beside a position", "write each `:`")
        rank = cursor.rank or max(len(self.shape) - len(before) - len(after), 1)
        view = self._view(cx, [*before, *[WHOLE] * rank, *after])
        first = sum(isinstance(part, Slice) for part in before)
        view = view.transposed([*range(first, first + rank), *range(first), *range(first + rank, len(view.shape))])
        cell = cursor.access(cx, replace(view, name=self.name, shape=view.shape[:rank]))
        windows = tuple(
            Window(w.pattern._replace(axes=w.pattern.axes[rank:]), _indices(cx, w, cell.positions), w.when)
            for w in view.windows
        )
        return replace(view, name=f"{self.name}[...]", windows=windows, shape=view.shape[rank:], valid=cell.guard)

    def _with_new_axis(self, at: int) -> ArrayView:
        windows = tuple(
            w._replace(pattern=w.pattern._replace(axes=(*w.pattern.axes[:at], (0, 0), *w.pattern.axes[at:])))
            for w in self.windows
        )
        return replace(self, windows=windows, shape=(*self.shape[:at], Constant(i64, 1), *self.shape[at:]))


class ElementAccess(NamedTuple):
    """One element whose bounds check has been emitted. `guard` is whether it passed."""

    windows: Sequence[Window]
    positions: Sequence[Operand]
    guard: Operand

    def places(self, cx: TypingContext, field: Field, inner: Sequence[int] = ()) -> list[n.Place]:
        """`field` is one of the view's element, and `inner` are the indices along its axes."""
        return [
            n.Place(
                w.pattern.buffer,
                (*_indices(cx, w, self.positions), *(Constant(i64, index) for index in inner)),
                field_at(w.pattern.buffer.element, (*w.pattern.path, *field.path)),
                cx.prim("and", self.guard, w.when),
            )
            for w in self.windows
        ]

    def read(
        self,
        cx: TypingContext,
        field: Field,
        atomic: n.AtomicOp | None = None,
        *args: Operand,
        inner: Sequence[int] = (),
    ) -> Operand:
        found: Operand | None = None
        for window, place in zip(self.windows, self.places(cx, field, inner), strict=True):
            result = (
                cx.add_value(n.Atomic, field.type, atomic, place, args)
                if atomic
                else cx.add_value(n.Load, field.type, place)
            )
            if atomic not in (None, "load"):
                outdate_copies(cx, place.buffer)
            found = result if found is None else cx.prim("select", window.when, result, found)
        assert found is not None
        return found


def _indices(cx: TypingContext, window: Window, positions: Sequence[Operand]) -> tuple[Operand, ...]:
    indices = list(window.starts)
    for (axis, step), position in zip(window.pattern.axes, positions, strict=False):
        indices[axis] = cx.prim("add" if step > 0 else "sub", indices[axis], cx.prim("mul", position, abs(step)))
    return tuple(indices)
