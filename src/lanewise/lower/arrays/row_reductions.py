"""Takes apart a nest whose row is one reduction, for the versions that run its parts on different threads."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.builder import Builder
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import defined_in
from lanewise.library.blocked import PIECE
from lanewise.lower.arrays.dependencies import read_in
from lanewise.lower.arrays.nests import Nest
from lanewise.lower.arrays.outline import ZERO, PlanBuilder, row_reader, row_writer

_SHORTEST_PART = 16


class Reduction(NamedTuple):
    """A row that is one reduction, with no side effect before it."""

    before: tuple[n.Op, ...]
    loop: ParallelLoop
    after: tuple[n.Op, ...]

    @staticmethod
    def of(nest: Nest) -> Reduction | None:
        ops = nest.row.ops
        at = next((k for k, op in enumerate(ops) if not isinstance(op, n.Prim | n.Load)), None)
        if at is None or (loop := ParallelLoop.of(ops[at])) is None or len(nest.inner_loops) != 1:
            return None
        if not loop.identity or loop.sink.ops or not nest.only_reduces or nest.has_local_arrays:
            return None
        shared = (loop.length, *loop.identity, *read_in(loop.operator.ops), *loop.operator.results)
        inside = {*loop.operator.params, *defined_in(loop.operator.ops)}
        if not all(it in inside or nest.is_known(it) for it in shared):
            return None
        return Reduction(ops[:at], loop, ops[at + 1 :])


def split(host: PlanBuilder, nest: Nest, reduction: Reduction, rows: Operand) -> tuple[Nest, Nest, Operand]:
    """Gives a nest that reduces each part, one that combines them and finishes each row, and how many there are."""
    (before, loop, after), span, schedule = reduction, host.span, host.schedule
    if schedule.coalesces:
        wanted = host.size("cdiv", 8 * schedule.enough_threads, host.size("max", rows, 1))
        parts = host.size("max", host.size("min", wanted, host.size("floordiv", loop.length, _SHORTEST_PART)), 1)
    else:
        # A short part is still in the cache when the next warp reads the columns beside it.
        parts = host.size("max", host.size("cdiv", loop.length, PIECE), 1)
    each, table = host.size("cdiv", loop.length, parts), host.table(loop.identity, host.size("mul", rows, parts))
    part, step = Value(i64, "part"), Value(i64, "step")

    # On a GPU, where the order is free, the parts are interleaved, so that even a few columns are read without gaps.
    element, taken = Builder(span), Builder(span)
    interleaves = schedule.coalesces and loop.label.order != "ordered"
    major, stride, minor = (step, parts, part) if interleaves else (part, each, step)
    k = element.prim("add", element.prim("mul", major, stride), minor)
    values, given = loop.element.emit(taken, k), tuple(Value(it.type) for it in loop.identity)
    sides = n.Region(tuple(taken.ops), n.Yield(span, values)), n.Region((), n.Yield(span, loop.identity))
    element.add(n.If(span, given, element.prim("lt", k, loop.length), *sides))
    totals, first = tuple(Value(it.type) for it in loop.identity), Builder(span)
    piece = Fragment((step,), tuple(element.ops), given)
    first.ops += [*before, replace(loop, length=each, element=piece, results=totals).to_op()]
    row_writer(span, table).emit(first, _place(first, nest, parts, part), *totals)

    published = row_reader(span, table).emit(reading := Builder(span), _place(reading, nest, parts, part))
    label = replace(loop.label, order="ordered" if loop.label.order == "ordered" else "any")
    second = replace(loop, label=label, length=parts, element=Fragment((part,), tuple(reading.ops), published))
    return (
        Nest((parts, *nest.lengths), Fragment((part, *nest.row.params), tuple(first.ops))),
        replace(nest, row=replace(nest.row, ops=(*before, second.to_op(), *after))),
        parts,
    )


def distributed(host: PlanBuilder, nest: Nest, reduction: Reduction, rows: Operand) -> tuple[Nest, Nest]:
    """Gives a nest with one more level, which stores the reduction's elements, and one that reduces those."""
    (before, loop, after), span, (k,) = reduction, host.span, reduction.loop.element.params
    host.naturals.add(loop.length)
    table = host.table(loop.identity, host.size("mul", rows, loop.length))
    first, reading = Builder(span), Builder(span)
    first.ops += before
    row_writer(span, table).emit(first, _place(first, nest, loop.length, k), *loop.element.emit(first, k))
    stored = row_reader(span, table).emit(reading, _place(reading, nest, loop.length, k))
    second = replace(loop, element=Fragment((k,), tuple(reading.ops), stored))
    return (
        Nest((*nest.lengths, loop.length), Fragment((*nest.row.params, k), tuple(first.ops))),
        replace(nest, row=replace(nest.row, ops=(*before, second.to_op(), *after))),
    )


def _place(builder: Builder, nest: Nest, count: Operand, number: Operand) -> Operand:
    """The index of an entry in a table that has `count` for each row."""
    row: Operand = ZERO
    for index, length in zip(nest.row.params, nest.lengths, strict=True):
        row = builder.prim("add", builder.prim("mul", row, length), index)
    return builder.prim("add", builder.prim("mul", row, count), number)
