"""Has a warp or a block work on one row together.

Every member runs the row's own code, on the same values. They share out each sweep in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import map_regions
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.values import Block, Operand, Tile
from lanewise.language.definition import Func
from lanewise.library import sweeps
from lanewise.library.blocked import SHORT
from lanewise.lower.arrays.accuracy import length_of
from lanewise.lower.arrays.effects import accesses_in
from lanewise.lower.arrays.outline import ZERO, Host

Team = Tile | Block


def fold_for(sweep: Sweep, team: Team) -> Func:
    if sweep.label.order == "counting" and isinstance(team, Tile):
        return sweeps.fold_flags  # type: ignore[no-any-return]
    return sweeps.fold_in_order if sweep.label.order == "ranked" else sweeps.fold  # type: ignore[no-any-return]


def scan_for(sweep: Sweep, team: Team, length: int) -> Func:
    counter = sweeps.count_by_votes if isinstance(team, Tile) else sweeps.count
    scanner = sweeps.scan if length == SHORT else sweeps.scan_in_blocks
    return counter if sweep.label.order == "counting" else scanner  # type: ignore[no-any-return]


def shared_out(host: Host, row: Fragment, team: Team, block: int) -> Fragment:
    accesses = list(accesses_in(row.ops))
    scratch = {buffer for buffer, writes in accesses if writes and accesses.count((buffer, True)) > 1}
    scratch |= {buffer for buffer, writes in accesses if writes and (buffer, False) in accesses}

    def visit(ops: Sequence[n.Op]) -> tuple[n.Op, ...]:
        builder = Builder(host.span)
        for op in ops:
            builder.span, sweep = op.span, Sweep.of(op)
            is_single = isinstance(op, n.Print) or (isinstance(op, n.Store) and op.place.buffer.space == "global")
            if sweep is None and not is_single:
                builder.add(map_regions(op, lambda region: n.Region(visit(region.ops), region.exit)))
                continue
            meets = any(writes and buffer in scratch for buffer, writes in accesses_in([op]))
            meeting = n.Barrier(op.span) if isinstance(team, Block) else n.Collective(op.span, (), "sync", team)
            builder.ops += [meeting] * meets
            if sweep is None:
                _by_the_first_member(builder, op, team, block)
            else:
                totals = _together(host, builder, sweep, team, block)
                builder.add(_named(op, sweep, totals))
            builder.ops += [replace(meeting)] * meets
        return tuple(builder.ops)

    return replace(row, ops=visit(row.ops))


def _together(host: Host, builder: Builder, sweep: Sweep, team: Team, block: int) -> tuple[Operand, ...]:
    common = (team, ZERO, sweep.length, sweep.element)
    if not sweep.identity:
        return host.call(builder, block, sweeps.each, *common)
    length = length_of(sweep, team.width if isinstance(team, Tile) else block, host.known)
    if not sweep.sink.ops:
        return host.call(
            builder, block, fold_for(sweep, team), *common, sweep.operator, sweep.identity, (False, length)
        )
    monoid = (sweep.operator, sweep.identity, sweep.identity)
    return host.call(builder, block, scan_for(sweep, team, length), *common, *monoid, sweep.sink)


def _named(op: n.Op, sweep: Sweep, totals: tuple[Operand, ...]) -> n.Op:
    """Defines the sweep's own results as `totals`."""
    label = n.Label()
    return n.Scope(op.span, sweep.results, label, n.Region((), n.Leave(op.span, label, totals)))


def _by_the_first_member(builder: Builder, op: n.Op, team: Team, block: int) -> None:
    shape = (block, 1, 1)
    rank = builder.thread_rank(shape) if isinstance(team, Block) else builder.lane_index(shape, team.width)
    sides = n.Region((op,), n.Yield(op.span)), n.Region((), n.Yield(op.span))
    builder.add(n.If(op.span, (), builder.prim("eq", rank, 0), *sides))
