"""What a stencil's kernel records besides its operations, and the index arithmetic of each boundary mode.

The record only helps checks and optimisations: the kernel means the same without it. It refers to values of the
frontend's IR, so it is void after any pass that renames them. Axes are in the order of array indices: `(z, y, x)`, or
the last one or two of those.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from lanewise.diagnostics.span import Span
from lanewise.ir.builder import Builder
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value

Boundary: TypeAlias = Literal["interior", "zero", "clamp", "wrap", "reflect"]
NO_OFFSET = Constant(i64, 0)


@dataclass(frozen=True, slots=True)
class Tap:
    """One read through `pos`, of the cell itself or of a neighbour."""

    span: Span
    offsets: tuple[Operand, ...]
    loads: tuple[Value, ...]
    """The result of each of its `Load`s."""
    whole: Buffer | None
    """The array, if the cell's coordinates are its indices. None for a part of an array, such as a plane."""
    within_halo: Operand
    """The result of the `Check` of the offsets that are not constants. The kernel is refused unless it is proved."""

    @property
    def is_neighbour(self) -> bool:
        return any(offset != NO_OFFSET for offset in self.offsets)


@dataclass(frozen=True, slots=True)
class StencilFacts:
    halo: int
    boundaries: tuple[Boundary, ...]
    cell: tuple[Operand, ...]
    extents: tuple[Operand, ...]
    inner: Value
    """Whether the cell is at least `halo` from every edge. No thread can leave the kernel before this is computed."""
    taps: tuple[Tap, ...]
    short_axis: Span | None = None
    """Where the grid got its shape, if its last axis looks like that of a vector in each cell."""


def neighbour(
    builder: Builder, boundary: Boundary, position: Operand, offset: Operand, extent: Operand
) -> tuple[Operand, Operand]:
    """Along one axis, the index that stands for `position + offset`, and whether there is one, as in `numpy.pad`.

    `position` is within the grid. Only the offset is divided, since it is mostly the same in all threads.
    """
    prim = builder.prim
    if boundary in ("wrap", "reflect"):
        period = extent if boundary == "wrap" else prim("max", prim("sub", prim("mul", extent, 2), 2), 1)
        if offset == Constant(i64, -1):
            offset = prim("sub", period, 1)
        elif offset != Constant(i64, 1):
            offset = prim("mod", offset, period)
        ahead = prim("add", position, offset)
        index = prim("select", prim("lt", ahead, period), ahead, prim("sub", ahead, period))
        return index if boundary == "wrap" else prim("min", index, prim("sub", period, index)), TRUE
    index = prim("add", position, offset)
    if boundary != "clamp":
        return index, prim("in_range", index, extent)
    if not isinstance(offset, Constant) or offset.value < 0:
        index = prim("max", index, 0)
    if not isinstance(offset, Constant) or offset.value > 0:
        index = prim("min", index, prim("sub", extent, 1))
    return index, TRUE
