"""Lets a stencil's block copy its tile of an array, with the halo, to shared memory, and read neighbours from there.

The copy applies the boundary, so no cell has to. An array is staged if nothing writes it, and if a cell reads it
several times more often than the copy does. For a few reads, such as five points, the cache is left to do that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.analysis.aliasing import global_writes
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.stencil import NO_OFFSET, Boundary, StencilFacts, Tap, neighbour
from lanewise.ir.types import fields_of, i64
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import buffers_in, constant_range, regions_of
from lanewise.logic.poly import Poly

_SHARED_BYTES = 32 * 1024
"""For all tiles together. More would leave too few blocks on a multiprocessor."""
_COPY_COST = 2
"""Copying an element is a load and a store."""
_BARRIER_COST = 4


@dataclass(frozen=True)
class _StagedArray:
    array: Buffer
    shared: Buffer
    margins: tuple[int, ...]
    taps: Sequence[Tap]


def staged(kernel: Kernel, stencil: StencilFacts) -> n.Region:
    """The kernel's body. It stays as it is where blocks loop over tiles, or have shared memory of their own."""
    body = kernel.body
    start = next((at for at, op in enumerate(body.ops) if isinstance(op, n.Prim) and op.result is stencil.inner), None)
    if start is None or any(buffer.space == "shared" for buffer in buffers_in(body)):
        return body
    if not (tiles := _chosen_tiles(kernel, stencil)):
        return body
    builder = Builder(kernel.span)
    for tile in tiles:
        _copy(builder, kernel, stencil, tile)
    builder.add(n.Barrier(kernel.span))
    reads = {load: (tile, tap.offsets) for tile in tiles for tap in tile.taps for load in tap.loads}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Load) or op.result not in reads:
            return None
        (tile, offsets), here = reads[op.result], Builder(op.span)
        indices = tuple(
            here.prim("add", here.thread_index(kernel.block, axis), here.prim("add", offset, margin))
            for axis, offset, margin in zip(_axes(stencil), offsets, tile.margins, strict=True)
        )
        return here.ops, [here.load(n.Place(tile.shared, indices, op.place.field))]

    return rewrite(n.Region((*body.ops[:start], *builder.ops, *body.ops[start:]), body.exit), change)


def _axes(stencil: StencilFacts) -> range:
    """The launch's axis for each of the grid's."""
    return range(len(stencil.extents))[::-1]


def _chosen_tiles(kernel: Kernel, stencil: StencilFacts) -> list[_StagedArray]:
    written, repeats = global_writes(kernel), _repeats(kernel.body, 1, 2 * stencil.halo + 1)
    tiles, bytes_left = [], _SHARED_BYTES
    for array in kernel.arrays:
        taps = [tap for tap in stencil.taps if tap.whole is array and tap.loads[0] in repeats]
        if not taps or array.name in written or any(field.axes for field in fields_of(array.element)):
            continue
        margins = tuple(
            max(abs(int(offset.value)) if isinstance(offset, Constant) else stencil.halo for offset in offsets)
            for offsets in zip(*(tap.offsets for tap in taps), strict=True)
        )
        shape = [kernel.block[axis] + 2 * margin for axis, margin in zip(_axes(stencil), margins, strict=True)]
        fixed = {tap.offsets for tap in taps if all(isinstance(offset, Constant) for offset in tap.offsets)}
        reads = len(fixed) + sum(repeats[tap.loads[0]] for tap in taps if tap.offsets not in fixed)
        cost = _COPY_COST * math.prod(shape) / kernel.block_threads + _BARRIER_COST
        size = math.prod(shape) * array.element.size
        is_never_cut = math.prod(shape) < n.LOOP_CUT_PERIOD * kernel.block_threads
        if reads >= cost and size <= bytes_left and is_never_cut:
            bytes_left -= size
            shared = Buffer(f"{array.name}_tile", "shared", array.element, tuple(map(Poly.of, shape)), True, array.span)
            tiles.append(_StagedArray(array, shared, margins, taps))
    return tiles


def _repeats(region: n.Region, times: int, unknown_iterations: int) -> dict[Value, int]:
    """About how often each load runs in a thread."""
    found = {op.result: times for op in region.ops if isinstance(op, n.Load)}
    for op in region.ops:
        iterations = unknown_iterations if isinstance(op, n.For | n.Loop) else 1
        if isinstance(op, n.For) and (indices := constant_range(op)) is not None:
            iterations = len(indices[: 1 << 20])
        for inner in regions_of(op):
            found |= _repeats(inner, times * iterations, unknown_iterations)
    return found


def _copy(outer: Builder, kernel: Kernel, stencil: StencilFacts, tile: _StagedArray) -> None:
    """The block's threads take the tile's elements in turn, in row-major order."""
    span, shape, label, rank = outer.span, tile.shared.constant_shape, n.Label("tile"), Value(i64, "element")
    iteration = Builder(span)
    slots, indices, exists = list[Operand](), list[Operand](), list[Operand]([TRUE])
    for at, (axis, margin, extent) in enumerate(zip(_axes(stencil), tile.margins, stencil.extents, strict=True)):
        slot = iteration.prim("floordiv", rank, math.prod(shape[at + 1 :]))
        slots.append(iteration.prim("mod", slot, shape[at]) if at else slot)
        block = outer.add_value(n.Coordinate, i64, "block_idx", axis)
        first = outer.prim("sub", outer.prim("mul", block, kernel.block[axis]), margin)
        index, present = _source(iteration, stencil.boundaries[at], iteration.prim("add", first, slots[-1]), extent)
        indices.append(index)
        exists.append(iteration.prim("and", exists[-1], present))
    for field in fields_of(tile.array.element):
        value = iteration.load(n.Place(tile.array, tuple(indices), field, exists[-1]))
        iteration.add(n.Store(span, n.Place(tile.shared, tuple(slots), field), value))
    bounds = outer.thread_rank(kernel.block), Constant(i64, math.prod(shape)), Constant(i64, kernel.block_threads)
    outer.add(n.For(span, (), label, (), (), n.Region(tuple(iteration.ops), n.Continue(span, label)), rank, *bounds))


def _source(builder: Builder, boundary: Boundary, index: Operand, extent: Operand) -> tuple[Operand, Operand]:
    """As `neighbour`, for any index, and with no division within the grid."""
    if boundary not in ("wrap", "reflect"):
        return neighbour(builder, boundary, NO_OFFSET, index, extent)
    span, beyond, result = builder.span, Builder(builder.span), Value(i64)
    mapped, _ = neighbour(beyond, boundary, NO_OFFSET, index, extent)
    sides = n.Region((), n.Yield(span, (index,))), n.Region(tuple(beyond.ops), n.Yield(span, (mapped,)))
    builder.add(n.If(span, (result,), builder.prim("in_range", index, extent), *sides))
    return result, TRUE
