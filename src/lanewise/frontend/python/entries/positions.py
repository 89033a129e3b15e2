"""`lw.GridPos`: a cell of a stencil's grid, as an index and as the way to its neighbours.

An access through it has no run-time check: the array has the grid's shape, and the offset is within the halo.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import equal_sizes, poly_of, show_size
from lanewise.frontend.python.core.values import FrontValue, Literal, Tuple
from lanewise.frontend.python.numbers.conversions import emit_as, integer, natural
from lanewise.frontend.python.types.indices import without_bounds
from lanewise.frontend.python.types.small.arrays import new_array
from lanewise.frontend.python.types.subscripts import WHOLE, ZERO
from lanewise.frontend.python.types.views import ArrayView, CellNumber, ElementAccess, MultiIndex
from lanewise.ir import nodes as n
from lanewise.ir.stencil import NO_OFFSET, Boundary, Tap, neighbour
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.logic.poly import Poly

_DIRECTIONS = {
    "west": (-1, 0, 0),
    "east": (1, 0, 0),
    "north": (0, -1, 0),
    "south": (0, 1, 0),
    "up": (0, 0, -1),
    "down": (0, 0, 1),
}
_STAY = Literal(0)
_LONGEST_CELL_AXIS = 32
"""A longer constant axis is the grid's, unless an index such as `v[pos, :]` says otherwise."""


@dataclass(frozen=True)
class GridShape:
    extents: tuple[Poly, ...]
    span: Span
    """The access, or else the parameter, from which it was inferred."""

    def __str__(self) -> str:
        return _shown(self.extents)

    @property
    def ends_short(self) -> bool:
        """Whether it looks like a long grid with a vector in each cell."""
        first = self.extents[0].constant
        return self.extents[-1].constant in (2, 3, 4) and (first is None or first > _LONGEST_CELL_AXIS)

    def readings(self) -> list[GridShape]:
        """The grids that an array of this shape may lie on, since its last, constant axes may be a cell's vector."""
        found = [self] if len(self.extents) <= 3 else []
        for rank in range(min(len(self.extents) - 1, 3), 0, -1):
            if all(0 < (extent.constant or 0) <= _LONGEST_CELL_AXIS for extent in self.extents[rank:]):
                found.append(replace(self, extents=self.extents[:rank]))
        return found


class ShapeFound(Exception):
    """Ends the typing of a body whose grid is not known yet, at its first access through `pos`."""

    def __init__(self, shape: GridShape) -> None:
        self.shape = shape


@dataclass(frozen=True, eq=False)
class GridPosition(MultiIndex):
    """The value of `pos`. While the grid's shape is being inferred, `shape` is None."""

    name: str
    shape: GridShape | None
    halo: int
    boundaries: tuple[Boundary, ...]
    cell: tuple[Operand, ...]
    extents: tuple[Operand, ...]
    inner: Operand
    taps: list[Tap] = field(default_factory=list)
    suspect_rows: list[Refusal] = field(default_factory=list)
    """The rows taken by `idx()` while the shape is unknown. They are the cause if it stays unknown."""
    offsets: tuple[Operand, ...] = ()
    """The neighbour's offset along each axis, while one is being read."""

    description = "an `lw.GridPos`"

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape.extents)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        if name in ("x", "y", "z"):
            return natural((*self.cell[::-1], ZERO, ZERO)["xyz".index(name)])
        if name in _DIRECTIONS:
            return Builtin(f"pos.{name}", lambda cx, array: self._at(cx, array, *map(Literal, _DIRECTIONS[name])))
        if name in ("at", "idx"):
            return Builtin(f"pos.{name}", partial(GridPosition._at if name == "at" else GridPosition._rank, self))
        help = f"it has x, y, z, idx, at, {', '.join(_DIRECTIONS)}"
        raise cx.refuse("undefined-name", f"an `lw.GridPos` has no `{name}`", help)

    def access(self, cx: TypingContext, view: ArrayView) -> ElementAccess:
        self._demand_grid_shape(cx, view)
        indices, guard = list(self.cell), view.valid
        for axis, offset in enumerate(self.offsets):
            if offset != NO_OFFSET:
                indices[axis] = cx.prim("add", self.cell[axis], offset)
                if (boundary := self.boundaries[axis]) != "interior":
                    index, exists = neighbour(cx, boundary, self.cell[axis], offset, self.extents[axis])
                    indices[axis] = cx.prim("select", self.inner, indices[axis], index)
                    guard = cx.prim("and", guard, cx.prim("or", self.inner, exists))
        return ElementAccess(view.windows, indices, guard)

    def _rank(self, cx: TypingContext) -> FrontValue:
        rank: Operand = ZERO
        for index, extent in zip(self.cell, self.extents, strict=True):
            rank = cx.prim("add", cx.prim("mul", rank, extent), index)
        return CellNumber(rank, natural=True, check_row=self._check_row)

    def _check_row(self, cx: TypingContext, view: ArrayView) -> None:
        refusal = cx.refuse(
            "type-mismatch",
            f"`idx()` is the cell's number in the flattened grid, but `{view.name}` has {len(view.shape)} axes",
            f"index it with the position itself: `{view.name}[{self.name}]`",
        )
        if self.shape is None:
            self.suspect_rows.append(refusal)
        elif tuple(poly_of(cx, length) for length in view.shape) == self.shape.extents:
            raise refusal

    def _at(
        self, cx: TypingContext, array: FrontValue, dx: FrontValue, dy: FrontValue = _STAY, dz: FrontValue = _STAY
    ) -> FrontValue:
        if not isinstance(array, ArrayView):
            message = f"a neighbour is read from an array, not from {array.describe()}"
            raise cx.refuse("type-mismatch", message, "pass the array itself, as in `pos.north(a)`")
        if self.rank is not None and len(array.shape) > self.rank:
            return self._vector_at(cx, array, self.rank, dx, dy, dz)
        self._demand_grid_shape(cx, array)
        along = [self._offset(cx, axis, given) for axis, given in zip("xyz", (dx, dy, dz), strict=True)]
        offsets = tuple(reversed(along[: len(self.cell)]))
        varying = [offset for offset in offsets if isinstance(offset, Value)]
        bounds = [cx.prim(op, offset, self.halo * sign) for offset in varying for op, sign in (("ge", -1), ("le", 1))]
        within_halo = cx.check("assertion", bounds, ("reads past the halo",), demanded=True)
        first = len(cx.region.items)
        found = array.cell(cx, replace(self, offsets=offsets), "reads").contents(cx, at_once=True)
        loads = tuple(op.result for op in cx.region.items[first:] if isinstance(op, n.Load))
        self.taps.append(Tap(cx.span, offsets, loads, _whole(array), within_halo))
        if "zero" in self.boundaries:
            # The zero beyond an edge may not be a valid `lw.Index`, so the value loses its bound.
            return without_bounds(found)
        return found

    def _vector_at(self, cx: TypingContext, array: ArrayView, rank: int, *offsets: FrontValue) -> FrontValue:
        """The vector or the matrix in a neighbouring cell, which is read one channel at a time."""
        self._demand_grid_shape(cx, replace(array, shape=array.shape[:rank]))
        shape = replace(array, shape=array.shape[rank:]).extents(cx)
        channels = (array.item(cx, Tuple((*[WHOLE] * rank, *map(Literal, at)))) for at in np.ndindex(shape))
        return new_array(cx, [self._at(cx, channel, *offsets) for channel in channels], shape, "this is a neighbour")

    def _offset(self, cx: TypingContext, axis: str, given: FrontValue) -> Operand:
        whole = integer(cx, given, "an offset")
        known = whole.value if isinstance(whole, Literal) else getattr(whole.operand, "value", None)
        if "xyz".index(axis) >= len(self.cell) and known != 0:
            raise cx.refuse("type-mismatch", f"this steps along {axis}, but the grid {self.shape} has no such axis")
        if known is None:
            # The `Tap` refers to the offset, so it must be a value of its own that no proof replaces.
            cx.add(n.Prim(cx.span, offset := Value(i64, f"d{axis}"), "add", (emit_as(cx, whole, i64), ZERO)))
            return offset
        if abs(known) > self.halo:
            message = f"this reads at {axis} {'+' if known > 0 else '-'} {abs(known)}, but the halo is {self.halo}"
            help = f"write `halo={abs(known)}` in `@lw.stencil`"
            raise cx.refuse("halo-exceeded", message, help, label="past the halo")
        return Constant(i64, int(known))

    def _demand_grid_shape(self, cx: TypingContext, view: ArrayView) -> None:
        extents = tuple(poly_of(cx, length) for length in view.shape)
        if len(extents) > 3 and (self.shape is not None or not GridShape(extents, cx.span).readings()):
            message = f"a grid has one to three dimensions, but `{view.name}` has {len(extents)}"
            raise cx.refuse("size-mismatch", message, f"take a part of it, as in `{view.name}[k][pos]`")
        if self.shape is None:
            if any(extent.names - cx.frames[0].sizes.keys() for extent in extents):
                message = f"the shape of `{view.name}` is known only at run time, so it cannot be the grid's"
                raise cx.refuse("size-mismatch", message, "cut it at constants or sizes, or before the call")
            raise ShapeFound(GridShape(extents, cx.span))
        wanted = self.shape.extents
        if len(extents) != len(wanted) or not all(map(partial(equal_sizes, cx), extents, wanted)):
            message = f"`{view.name}` has shape {_shown(extents)}, but the grid has shape {self.shape}"
            help = "give both the same sizes, or index this one with `pos.x`, `pos.y` and `pos.z`"
            raise cx.refuse("size-mismatch", message, help, [Note(self.shape.span, "the grid has this array's shape")])


def _whole(view: ArrayView) -> Buffer | None:
    buffer = view.buffers[0]
    return buffer if view.valid == TRUE and view.windows == ArrayView.of(buffer, view.shape).windows else None


def _shown(extents: Sequence[Poly]) -> str:
    return f"`({', '.join(map(show_size, extents))})`"
