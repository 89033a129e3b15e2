"""Plans a parallel loop that holds a `Rank`, which is one pass of a GPU's radix sort. See `library/ranking.py`."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, HasRanksLabel, HasSortLabel, ParallelLoop, RankLabel
from lanewise.ir.arrays.nodes import DIGITS
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import fields_of, i32, i64, u8, u16
from lanewise.ir.values import FALSE, Block, Constant, Operand, Value
from lanewise.ir.walk import operands_of, walk_ops
from lanewise.library.ranking import with_ranks
from lanewise.lower.arrays.look_back import ticket_taker, with_values_kept
from lanewise.lower.arrays.outline import ZERO, PlanBuilder
from lanewise.lower.arrays.schedule import Schedule
from lanewise.lower.arrays.staging import Staged

_BYTES = 39 << 10
"""For the tile. With the counters, a block stays within the 48 KiB of shared memory that every GPU has."""


def with_sorts_decided(body: n.Region, schedule: Schedule) -> n.Region:
    """Answers each `HasRanks` and `HasSort`. Where the answer is no, the branch that it guards is emptied."""
    refused: set[Operand] = set()

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Scope) and isinstance(op.label, HasRanksLabel | HasSortLabel):
            is_sort = isinstance(op.label, HasSortLabel)
            has_it = schedule.sorts_by_networks if is_sort else schedule.look_back_length is not None
            if has_it and operands_of(op.body.exit) != (FALSE,):
                return (), operands_of(op.body.exit)
            refused.update(op.results)
        elif isinstance(op, n.If) and op.condition in refused:
            return [replace(op, condition=FALSE, then=n.Region((), n.Unreachable(op.span)))], op.results
        return None

    return rewrite(body, change)


def rank_in(loop: ParallelLoop) -> n.Scope | None:
    found = [op for op in walk_ops(loop.element.ops) if isinstance(op, n.Scope) and isinstance(op.label, RankLabel)]
    assert len(found) <= 1 and all(any(op is it for op in loop.element.ops) for it in found), "a rank is misplaced"
    return found[0] if found else None


def plan_ranks(host: PlanBuilder, loop: ParallelLoop, rank: n.Scope) -> None:
    """What comes before `rank` gives the digit. It has no side effect, and runs again with the rest."""
    span, ops, (index,) = host.span, loop.element.ops, loop.element.params
    at = next(k for k, op in enumerate(ops) if op is rank)
    (start,) = rank.body.ops
    assert isinstance(start, n.Load)
    digit = Fragment((index,), ops[:at], start.place.indices)
    rest = Fragment((index, *rank.results, Value(i64)), (*ops[:at], *ops[at + 1 :]))
    element, sink = with_values_kept(replace(loop, element=digit, identity=(ZERO,), sink=rest))
    types = [value.type for value in element.results[1:]]
    items = _BYTES // DIGITS // sum(scalar.size for scalar in (*types, u8, u16, u16))
    tile, counters = items * DIGITS, DIGITS // host.schedule.warp_size * DIGITS
    kept, slot, number = Staged(span, types, tile), Value(i64, "slot"), Value(i64, "rank")
    first, *values = element.emit(loading := Builder(span), index)
    kept.write(loading, slot, values)
    saved = kept.read(sinking := Builder(span), slot)
    sink.emit(sinking, index, number, *saved)
    shapes = (tile, u8), (tile, u16), (tile, u16), (counters, u16), (DIGITS, i32)
    memory = [Staged(span, [i64], length, [scalar]) for length, scalar in shapes]

    tiles, word = host.size("cdiv", loop.length, tile), Value(i64, "word")
    count = host.size("mul", tiles, DIGITS)
    table = host.table([Value(i32)], host.size("add", count, 1), zeroed=True)
    place, acquire, release = n.Place(table, (slot,), fields_of(i32)[0]), Builder(span), Builder(span)
    acquire.add(n.Atomic(span, old := Value(i32), "load", place, ()))
    seen = acquire.convert(old, i64)
    release.add(n.Atomic(span, Value(i32), "store", place, (release.convert(word, i32),)))
    parts = (
        Fragment((index, slot), tuple(loading.ops), (first,)),
        Fragment((index, slot, number), tuple(sinking.ops)),
        Fragment((slot,), (replace(start, place=replace(start.place, indices=(slot,))),), (start.result,)),
        tuple((it.reader(), it.writer()) for it in memory),
        ticket_taker(span, table, count),
        (Fragment((slot,), tuple(acquire.ops), (seen,)), Fragment((slot, word), tuple(release.ops))),
    )
    host.launch("ranks", tiles, DIGITS, Constant(i64, tile), with_ranks, Block(), loop.length, items, *parts)
