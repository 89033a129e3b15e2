"""Spreads one reduction or scan over the grid: each block folds a tile, and a second kernel goes on from the totals."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.plan import Jump
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.types import fields_of, i32, i64
from lanewise.ir.values import Block, Operand, Tile, Value
from lanewise.library import sweeps
from lanewise.library.blocked import LONG, SHORT
from lanewise.lower.arrays.accuracy import rounds
from lanewise.lower.arrays.effects import accesses_in
from lanewise.lower.arrays.outline import ONE, ZERO, Host, row_reader, row_writer
from lanewise.lower.arrays.teams import fold_for, scan_for


def plan_tiles(host: Host, sweep: Sweep) -> None:
    schedule, length, span = host.schedule, sweep.length, host.span
    block = schedule.team
    team = Tile(block) if block == schedule.warp_size else Block()
    widest = host.size("mul", host.size("cdiv", length, schedule.most_tiles * block), block)
    tile = host.size("max", widest, schedule.least_tile)
    tiles, turns = host.size("max", host.size("cdiv", length, tile), 1), host.size("min", tile, length)
    # The row after the tiles' totals is for the total of all.
    totals = host.table(sweep.identity, host.size("add", tiles, 1))
    several, alone = host.prim("gt", tiles, 1), n.Label()
    monoid, published = (sweep.operator, sweep.identity), row_reader(span, totals)
    fold_totals = sweeps.fold_in_order if sweep.label.order == "ranked" else sweeps.fold, (False, SHORT)

    has_few_arrays = len(set(accesses_in(sweep.element.ops))) in (1, 2)
    in_streams = schedule.folds_in_streams and has_few_arrays and sweep.label.order != "ranked"
    tile_length = LONG if rounds(sweep) else SHORT
    how = fold_for(sweep, team), (in_streams, tile_length)
    first = (team, length, tile, how, sweep.element, *monoid, row_writer(span, totals))
    if not sweep.sink.ops:
        host.launch("reduce", tiles, block, turns, sweeps.fold_tile, *first)
        host.steps.append(Jump(alone, several))
        last = (team, tiles, tiles, fold_totals, published, *monoid, row_writer(span, totals, tiles, ignores_row=True))
        host.launch("total", ONE, block, tiles, sweeps.fold_tile, *last)
        host.steps.append(alone)
        host.read_row(totals, host.prim("select", several, tiles, ZERO), sweep.results)
        return
    parts = ((fold_totals, scan_for(sweep, team, tile_length)), (sweep.element, published), monoid, sweep.sink)
    second = (team, length, tile, *parts, row_writer(span, totals, tiles))
    kind, in_two_passes, done = "filter" if sweep.label.order == "counting" else "scan", n.Label(), n.Label()
    if schedule.beyond_the_cache is not None:
        host.steps.append(Jump(in_two_passes, host.prim("ge", length, schedule.beyond_the_cache)))
        own = (how, row_writer(span, totals), *_states(host, tiles))
        host.launch(f"{kind}_at_once", tiles, block, turns, sweeps.scan_tile_at_once, *second, own)
        host.steps += [Jump(done), in_two_passes]
    host.steps.append(Jump(alone, several))
    host.launch("reduce", tiles, block, turns, sweeps.fold_tile, *first)
    host.steps.append(alone)
    host.launch(kind, tiles, block, turns, sweeps.scan_tile, *second)
    host.steps.append(done)
    host.read_row(totals, tiles, sweep.results)


def _states(host: Host, tiles: Operand) -> tuple[Fragment, Fragment]:
    """They read and write a flag for each tile, which starts as 0 and orders the accesses around it."""
    tile, state, old = Value(i64), Value(i32), Value(i32)
    table = host.table([state], tiles, zeroed=True)
    place = n.Place(table, (tile,), fields_of(i32)[0])
    return (
        Fragment((tile,), (n.Atomic(host.span, old, "load", place, ()),), (old,)),
        Fragment((tile, state), (n.Atomic(host.span, Value(i32), "store", place, (state,)),)),
    )
