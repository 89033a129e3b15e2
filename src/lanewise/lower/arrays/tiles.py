"""Plans a reduction or a scan over the whole grid.

Each block reduces one tile of the range. For a reduction, a second kernel then combines the tiles' totals. For a scan,
it scans each tile, starting from the total of the tiles before it. With a single tile, one kernel does all the work.
"""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import Jump
from lanewise.ir.types import fields_of, i32, i64
from lanewise.ir.values import Block, Operand, TileGroup, Value
from lanewise.library import adjacent, skeletons
from lanewise.library.blocked import LONG, PIECE, SHORT
from lanewise.lower.arrays.accuracy import rounds
from lanewise.lower.arrays.adjacent import adjacent_items
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.groups import fold_for, scan_for
from lanewise.lower.arrays.look_back import plan_look_back
from lanewise.lower.arrays.outline import ONE, ZERO, PlanBuilder, row_reader, row_writer


def plan_tiles(host: PlanBuilder, loop: ParallelLoop) -> None:
    schedule, length, span = host.schedule, loop.length, host.span
    block = schedule.block_size
    group = TileGroup(block) if block == schedule.warp_size else Block()
    widest = host.size("mul", host.size("cdiv", length, schedule.max_tiles * block), block)
    tile = host.size("max", widest, schedule.min_tile)
    tiles, iterations = host.size("max", host.size("cdiv", length, tile), 1), host.size("min", tile, length)
    # One row for each tile's total, and a last one for the grand total.
    totals = host.table(loop.identity, host.size("add", tiles, 1))
    several, single_tile = host.prim("gt", tiles, 1), n.Label()
    monoid, published = (loop.operator, loop.identity), row_reader(span, totals)
    fold_totals = skeletons.fold_in_order if loop.label.order == "ordered" else skeletons.fold, (False, SHORT)

    has_few_arrays = len(set(accesses_in(loop.element.ops))) in (1, 2)
    in_streams = schedule.folds_in_streams and has_few_arrays and loop.label.order != "ordered"
    tile_length = LONG if rounds(loop) else SHORT
    method = fold_for(loop, group), (in_streams, tile_length)
    first = (group, length, tile, method, loop.element, *monoid, row_writer(span, totals))
    if not loop.sink.ops:
        are_long, folded = n.Label(), n.Label()
        if in_streams:
            # Short tiles need neither streams nor blocks, whose bookkeeping would cost as much as the elements do.
            plain = (*first[:3], (method[0], (False, SHORT)), *first[4:])
            host.steps.append(Jump(are_long, host.prim("le", tile, PIECE * block)))
            host.launch("reduce", tiles, block, iterations, skeletons.fold_tile, *plain)
            host.steps += [Jump(folded), are_long]
        if method[0] is skeletons.fold and (items := adjacent_items(schedule, loop.element)) > 1:
            wide = (*first[:3], (items, tile_length), *first[4:])
            host.launch("reduce", tiles, block, iterations, adjacent.fold_tile, *wide)
        else:
            host.launch("reduce", tiles, block, iterations, skeletons.fold_tile, *first)
        host.steps += [folded, Jump(single_tile, several)]
        last = (group, tiles, tiles, fold_totals, published, *monoid, row_writer(span, totals, tiles, ignores_row=True))
        host.launch("total", ONE, block, tiles, skeletons.fold_tile, *last)
        host.steps.append(single_tile)
        host.read_row(totals, host.prim("select", several, tiles, ZERO), loop.results)
        return
    parts = ((fold_totals, scan_for(loop, group, tile_length)), (loop.element, published), monoid, loop.sink)
    second = (group, length, tile, *parts, row_writer(span, totals, tiles))
    kind, in_two_passes, done = "filter" if loop.label.order == "counting" else "scan", n.Label(), n.Label()
    plan_look_back(host, loop, kind, row_writer(span, totals, tiles), done)
    if schedule.single_pass_length is not None:
        host.steps.append(Jump(in_two_passes, host.prim("ge", length, schedule.single_pass_length)))
        own = (method, row_writer(span, totals), *_status_accessors(host, tiles))
        host.launch(f"{kind}_single_pass", tiles, block, iterations, skeletons.scan_tile_single_pass, *second, own)
        host.steps += [Jump(done), in_two_passes]
    host.steps.append(Jump(single_tile, several))
    host.launch("reduce", tiles, block, iterations, skeletons.fold_tile, *first)
    host.steps.append(single_tile)
    host.launch(kind, tiles, block, iterations, skeletons.scan_tile, *second)
    host.steps.append(done)
    host.read_row(totals, tiles, loop.results)


def _status_accessors(host: PlanBuilder, tiles: Operand) -> tuple[Fragment, Fragment]:
    """Allocates a status flag for each tile, and gives fragments that load-acquire it and store-release it."""
    tile, state, old = Value(i64), Value(i32), Value(i32)
    table = host.table([state], tiles, zeroed=True)
    place = n.Place(table, (tile,), fields_of(i32)[0])
    load, store = n.Atomic(host.span, old, "load", place, ()), n.Atomic(host.span, Value(i32), "store", place, (state,))
    return Fragment((tile,), (load,), (old,)), Fragment((tile, state), (store,))
