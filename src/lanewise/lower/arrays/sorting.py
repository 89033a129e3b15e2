"""Plans a CPU's sort of bare numbers. See `library/merge_sort.py`."""

from __future__ import annotations

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.arrays.plan import Assign, Jump, SortedCopy
from lanewise.ir.types import Scalar, f32, f64, i32, i64
from lanewise.ir.values import Buffer, Constant, Value, constant
from lanewise.library import merge_sort
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.outline import ZERO, PlanBuilder, row_reader, row_writer

_TILE_BYTES = 1 << 17
"""Both halves of a tile stay in a core's own cache."""


def plan_sort(host: PlanBuilder, step: SortedCopy) -> None:
    span, scalar, lanes = host.span, step.scalar, host.schedule.warp_size
    given, result = (_vector(host, handle, scalar) for handle in (step.source, step.target))
    key = {f32: i32, f64: i64}.get(scalar, scalar.computed)
    highest = constant(key, int(np.iinfo(key.dtype).max))
    length, tile = host.extent(given, 0), _TILE_BYTES // key.size
    half = host.size("mul", host.size("cdiv", length, 2 * lanes), 2 * lanes)
    table = host.table([highest], host.size("mul", half, 2))
    read, write, tiles = row_reader(span, table), row_writer(span, table), host.size("cdiv", half, tile)
    common, work = (half, tile, lanes.bit_length() - 1, highest), Constant(i64, 4 * tile)
    host.launch("sort", tiles, lanes, work, merge_sort.sort_tile, length, *common, row_reader(span, given), read, write)

    runs = source, width = Value(i64, "source"), Value(i64, "width")
    again, done = n.Label(), n.Label()
    host.naturals.update(runs)
    host.steps += [Assign(runs, (ZERO, Constant(i64, tile))), again]
    doubled = host.size("mul", width, 2)
    host.steps.append(Jump(done, host.prim("lt", doubled, half)))
    host.launch("merge", tiles, lanes, work, merge_sort.merge_tile, *common, read, write, source, width)
    other = host.prim("sub", half, source)
    host.steps += [Assign(runs, (other, doubled)), Jump(again), done]
    parts = constant(scalar, 0), read, row_writer(span, result), runs
    host.launch("merge", tiles, lanes, work, merge_sort.merge_last, length, *common, *parts)


def _vector(host: PlanBuilder, handle: Value, scalar: Scalar) -> Buffer:
    buffer = Buffer("numbers", "global", scalar, (Poly.of("?"),), False, host.span)
    host.handles[buffer] = handle
    return buffer
