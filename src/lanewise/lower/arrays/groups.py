"""Makes a group of threads, either a warp or a block, work on one row of a nest together.

Every member runs the row's scalar code redundantly, on the same values. The iterations of each inner parallel loop are
divided among them, and any other side effect is left to the first member.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.builder import Builder
from lanewise.ir.effects import written_by
from lanewise.ir.kernel import SIZE_LIMIT
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Block, Operand, TileGroup, Value
from lanewise.ir.walk import defined_in
from lanewise.language.definition import Func
from lanewise.library import adjacent, skeletons
from lanewise.library.blocked import SHORT
from lanewise.lower.arrays.accuracy import length_class_of
from lanewise.lower.arrays.adjacent import adjacent_items
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.outline import ZERO, PlanBuilder

ThreadGroup = TileGroup | Block


def fold_for(loop: ParallelLoop, group: ThreadGroup) -> Func:
    if loop.label.order == "counting" and isinstance(group, TileGroup):
        return skeletons.fold_flags  # type: ignore[no-any-return]
    return skeletons.fold_in_order if loop.label.order == "ordered" else skeletons.fold  # type: ignore[no-any-return]


def scan_for(loop: ParallelLoop, group: ThreadGroup, length: int) -> Func:
    counter = skeletons.count_by_ballots if isinstance(group, TileGroup) else skeletons.count
    scanner = skeletons.scan if length == SHORT else skeletons.scan_in_blocks
    return counter if loop.label.order == "counting" else scanner  # type: ignore[no-any-return]


def distribute_row(host: PlanBuilder, row: Fragment, group: ThreadGroup, block: int) -> Fragment:
    """Rewrites `row` for a group. Barriers go around each write to a buffer that the row also accesses elsewhere."""
    accesses = list(accesses_in(row.ops))
    scratch = {buffer for buffer, writes in accesses if writes and accesses.count((buffer, True)) > 1}
    scratch |= {buffer for buffer, writes in accesses if writes and (buffer, False) in accesses}

    own = defined_in(row.ops)

    def visit(ops: Sequence[n.Op]) -> tuple[n.Op, ...]:
        builder = Builder(host.span)
        for op in ops:
            builder.span, loop = op.span, ParallelLoop.of(op)
            is_single = isinstance(op, n.Print) or any(buffer.space == "global" for buffer in written_by(op))
            if loop is None and not is_single:
                builder.add(map_regions(op, lambda region: n.Region(visit(region.ops), region.exit)))
                continue
            needs_barrier = any(writes and buffer in scratch for buffer, writes in accesses_in([op]))
            barrier = n.Barrier(op.span) if isinstance(group, Block) else n.Collective(op.span, (), "sync", group)
            builder.ops += [barrier] * needs_barrier
            if loop is None:
                _by_the_first_member(builder, op, group, block)
            else:
                if loop.length in own:
                    # This holds anyway. It tells later passes that no index wraps, so only the last step needs a mask.
                    loop = replace(loop, length=builder.prim("min", loop.length, SIZE_LIMIT))
                totals = _distribute(host, builder, loop, group, block)
                builder.add(_named(op, loop, totals))
            builder.ops += [replace(barrier)] * needs_barrier
        return tuple(builder.ops)

    return replace(row, ops=visit(row.ops))


def _distribute(
    host: PlanBuilder, builder: Builder, loop: ParallelLoop, group: ThreadGroup, block: int
) -> tuple[Operand, ...]:
    common = (group, ZERO, loop.length, loop.element)
    # A row that starts where the data says is not known to be aligned.
    is_ragged = isinstance(loop.length, Value) and loop.length not in host.naturals
    items = 1 if is_ragged else adjacent_items(host.schedule, loop.element)
    if not loop.identity and items > 1:
        return host.call(builder, block, adjacent.each_in_row, group, loop.length, items, loop.element)
    if not loop.identity:
        return host.call(builder, block, skeletons.each, *common)
    length = length_class_of(loop, group.width if isinstance(group, TileGroup) else block, host.length_classes)
    if not loop.sink.ops and items > 1 and fold_for(loop, group) is skeletons.fold:
        parts = (loop.length, loop.element, loop.operator, loop.identity, (items, length), (False, SHORT))
        return host.call(builder, block, adjacent.fold_row, group, *parts)
    if not loop.sink.ops:
        return host.call(builder, block, fold_for(loop, group), *common, loop.operator, loop.identity, (False, length))
    monoid = (loop.operator, loop.identity, loop.identity)
    return host.call(builder, block, scan_for(loop, group, length), *common, *monoid, loop.sink)


def _named(op: n.Op, loop: ParallelLoop, totals: tuple[Operand, ...]) -> n.Op:
    """Gives an operation that defines the loop's original results as `totals`, so that later uses stay valid."""
    label = n.Label()
    return n.Scope(op.span, loop.results, label, n.Region((), n.Leave(op.span, label, totals)))


def _by_the_first_member(builder: Builder, op: n.Op, group: ThreadGroup, block: int) -> None:
    shape = (block, 1, 1)
    rank = builder.thread_rank(shape) if isinstance(group, Block) else builder.lane_index(shape, group.width)
    builder.add_if(builder.prim("eq", rank, 0), [op])
