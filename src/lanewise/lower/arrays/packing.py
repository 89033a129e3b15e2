"""Copies the operands of a nest that it would read across their rows, so that it reads along the rows of the copies.

In `a @ b.T`, neighbouring threads read different rows of `b`. Each element is read once for every row of `a`, so a
transposed copy soon pays for itself. On a CPU a wide `b` of `a @ b` is copied too, as it is but for the length of its
rows: if that is a power of two, a strip of columns falls in a few sets of the cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.arrays.plan import Allocate
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Field, fields_of, i64
from lanewise.ir.values import Buffer, Operand, Value
from lanewise.ir.walk import walk_ops
from lanewise.library import skeletons
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.nests import Nest, unravelled
from lanewise.lower.arrays.outline import ONE, PlanBuilder
from lanewise.lower.arrays.schedule import Schedule

_STRIP = 256
"""How many adjacent elements one thread copies."""
_CACHE_LINE = 64


class Transposition(NamedTuple):
    """A copy of one field of an array, in which `axis` has changed places with the last, unless it is the last."""

    buffer: Buffer
    field: Field
    lengths: tuple[Operand, ...]
    """How far the nest reads along each axis."""
    axis: int
    spans_columns: bool
    """Whether the nest's last index runs across the array's rows."""

    def swapped(self, items: Sequence[Operand]) -> tuple[Operand, ...]:
        if self.axis == len(items) - 1:
            return tuple(items)
        return (*items[: self.axis], items[-1], *items[self.axis + 1 : -1], items[self.axis])


def transpositions(nest: Nest, schedule: Schedule) -> dict[Value, Transposition]:
    """The loads that would gain from a copy, by their results. Their indices are the loops' own, but not all."""
    return dict(_transpositions(nest, pads=not schedule.coalesces))


def _transpositions(nest: Nest, *, pads: bool) -> Iterator[tuple[Value, Transposition]]:
    written = {buffer for buffer, writes in accesses_in(nest.row.ops) if writes}
    *_, row, column = nest.row.params
    for loop in nest.inner_loops:
        (step,) = loop.element.params
        ranges = dict[Operand, Operand](zip((*nest.row.params, step), (*nest.lengths, loop.length), strict=True))
        for op in walk_ops(loop.element.ops) if nest.is_known(loop.length) else ():
            if not isinstance(op, n.Load) or op.place.buffer.space != "global" or op.place.buffer in written:
                continue
            place, indices = op.place, op.place.indices
            is_plain = len(ranges.keys() & indices) == len(indices) == len(place.buffer.shape)
            fastest = column if column in indices else step
            is_reused = is_plain and step in indices and (row in indices) != (column in indices)
            if is_reused and (fastest != indices[-1] or (pads and fastest is column)):
                lengths, axis = tuple(ranges[index] for index in indices), indices.index(fastest)
                spans_columns = fastest is column and fastest != indices[-1]
                yield op.result, Transposition(place.buffer, place.field, lengths, axis, spans_columns)


def packed(host: PlanBuilder, nest: Nest) -> Nest:
    """Plans the copies, and gives the nest that reads them."""
    wanted = transpositions(nest, host.schedule)
    copies = {it: _copy(host, it) for it in dict.fromkeys(wanted.values())}

    def change(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Load) or (it := wanted.get(op.result)) is None:
            return None
        place = n.Place(copies[it], it.swapped(op.place.indices), fields_of(it.field.type)[0], op.place.guard)
        return [replace(op, place=place)], [op.result]

    return replace(nest, row=replace(nest.row, ops=rewrite(nest.row.region(host.span), change).ops))


def _copy(host: PlanBuilder, it: Transposition) -> Buffer:
    span, scalar = host.span, it.field.type
    # The nest may test its indices, so its loops can be longer than the array.
    lengths = [host.size("min", length, host.extent(it.buffer, axis)) for axis, length in enumerate(it.lengths)]
    *outer, columns = it.swapped(lengths)
    # Rows of an odd number of cache lines do not compete for the same sets of the cache.
    line = _CACHE_LINE // scalar.size
    padded = host.size("mul", host.size("or", host.size("cdiv", columns, line), 1), line)
    copy = Buffer("packed", "global", scalar, (Poly.of("?"),) * len(lengths), False, span)
    host.handles[copy] = Value(i64, "packed")
    host.steps.append(Allocate(span, host.handles[copy], scalar, (*outer, padded)))

    if it.axis == len(outer):
        _copy_rows(host, it, copy, outer, columns)
        return copy
    outer[it.axis] = host.size("cdiv", lengths[-1], _STRIP)
    number, column, position, value = Value(i64, "row"), Value(i64, "column"), Value(i64, "k"), Value(scalar)
    body, label = Builder(span), n.Label()
    target = [*unravelled(body, number, outer), column]
    start = body.prim("mul", target[it.axis], _STRIP)
    stop, target[it.axis] = body.prim("min", body.prim("add", start, _STRIP), lengths[-1]), position
    load = n.Load(span, value, n.Place(it.buffer, it.swapped(target), it.field))
    store = n.Store(span, n.Place(copy, tuple(target), fields_of(scalar)[0]), value)
    body.add(
        n.For(span, (), label, (), (), n.Region((load, store), n.Continue(span, label)), position, start, stop, ONE)
    )

    width, block = host.schedule.warp_size, host.schedule.block_size
    rows, pieces = reduce(partial(host.size, "mul"), outer), host.size("cdiv", columns, width)
    blocks = host.size("cdiv", host.size("mul", rows, pieces), block // width)
    iterations = host.size("mul", host.size("min", lengths[-1], _STRIP), block)
    work = Fragment((number, column), tuple(body.ops))
    host.launch("pack", blocks, block, iterations, skeletons.along_rows, rows, columns, pieces, width, work)
    return copy


def _copy_rows(host: PlanBuilder, it: Transposition, copy: Buffer, outer: Sequence[Operand], columns: Operand) -> None:
    number, column, body, schedule = Value(i64, "row"), Value(i64, "column"), Builder(host.span), host.schedule
    indices = (*unravelled(body, number, outer), column)
    value = body.load(n.Place(it.buffer, indices, it.field))
    body.add(n.Store(host.span, n.Place(copy, indices, fields_of(it.field.type)[0]), value))
    rows, pieces = reduce(partial(host.size, "mul"), outer), host.size("cdiv", columns, schedule.reach)
    blocks = host.size("cdiv", host.size("mul", rows, pieces), schedule.block_size // schedule.warp_size)
    parts = rows, columns, pieces, schedule.reach, Fragment((number, column), tuple(body.ops))
    iterations = host.size("min", columns, schedule.reach)
    host.launch("pack", blocks, schedule.block_size, iterations, skeletons.along_rows, *parts)
