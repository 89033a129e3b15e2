"""Plans a GPU's scan or filter as one pass, which reads each element once. `library/look_back.py` has the method."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import Jump
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import fields_of, i32, i64, u8, u16
from lanewise.ir.values import TRUE, Block, Buffer, Constant, Operand, Value
from lanewise.library.look_back import scan_with_look_back
from lanewise.lower.arrays.dependencies import accesses_in, read_in
from lanewise.lower.arrays.outline import PlanBuilder, row_reader, row_writer
from lanewise.lower.arrays.staging import Staged

_ITEMS = range(15, 0, -2)
"""The elements for each thread. With an odd number, a warp's threads are in different banks of shared memory."""


def plan_look_back(host: PlanBuilder, loop: ParallelLoop, kind: str, publish: Fragment, done: n.Label) -> None:
    """Adds steps that do a long scan and go to `done`. A short scan falls through, as do elements that are too wide."""
    schedule, span, block = host.schedule, host.span, host.schedule.block_size
    shortest = schedule.look_back_length
    if shortest is None or (isinstance(loop.length, Constant) and loop.length.value < shortest):
        return
    counts, types = loop.label.order == "counting", [start.type for start in loop.identity]
    element, sink = with_values_kept(loop)
    kept_types = [value.type for value in element.results[len(types) :]]
    # A count within a tile fits 16 bits. The first value that a filter keeps is its flag.
    narrow, narrow_kept = ([u16], [u8, *kept_types[1:]]) if counts else (types, kept_types)
    row_bytes = sum(scalar.size for scalar in (*narrow, *narrow_kept))
    items = next((it for it in _ITEMS if it * block * row_bytes <= schedule.bytes_for_tiles), 0)
    if not items:
        return
    running, kept = Staged(span, types, items * block, narrow), Staged(span, kept_types, items * block, narrow_kept)

    index, slot, totals = Value(i64, "i"), Value(i64, "slot"), [Value(scalar, "total") for scalar in types]
    values = element.emit(loading := Builder(span), index)
    kept.write(loading, slot, values[len(types) :])
    saved = kept.read(sinking := Builder(span), slot)
    sink.emit(sinking, index, *([sinking.prim("sub", totals[0], saved[0])] if counts else totals), *saved)
    load = Fragment((index, slot), tuple(loading.ops), values[: len(types)])
    tile = load, running.reader(), running.writer(), Fragment((index, slot, *totals), tuple(sinking.ops))

    is_short = n.Label()
    host.steps.append(Jump(is_short, host.prim("ge", loop.length, shortest)))
    tiles = host.size("cdiv", loop.length, items * block)
    nodes = host.size("add", tiles, host.size("cdiv", tiles, schedule.warp_size - 1))
    table, (ticket, *flags) = host.table(loop.identity, nodes), _ticket_and_flags(host, nodes)
    tree = row_reader(span, table), row_writer(span, table), *flags
    parts = Block(), loop.length, tiles, items, (loop.operator, loop.identity), tile, ticket, tree, publish
    host.launch(f"{kind}_look_back", tiles, block, Constant(i64, items * block), scan_with_look_back, *parts)
    host.steps += [Jump(done), is_short]


def with_values_kept(loop: ParallelLoop) -> tuple[Fragment, Fragment]:
    """Gives an element that also yields what the sink needs of it, and a sink that takes those after the totals.

    They are the element's own scalars, and what both load from the same place.
    """
    count, written = (
        len(loop.identity),
        {buffer for buffer, writes in accesses_in([*loop.element.ops, *loop.sink.ops]) if writes},
    )
    element, sink = loop.element, loop.sink
    used = read_in(sink.ops)
    own = zip(sink.params[1 + count :], element.results, strict=True)
    kept: dict[Value, Operand] = {
        param: value for param, value in own if param in used or loop.label.order == "counting"
    }

    def key(place: n.Place, index: Value) -> Hashable:
        return place.buffer, place.field, tuple(None if it is index else it for it in place.indices)

    loads = (op for op in element.ops if isinstance(op, n.Load) and op.place.guard == TRUE)
    loaded = {
        key(op.place, element.params[0]): op.result
        for op in loads
        if op.place.buffer.space == "global" and op.place.buffer not in written
    }
    params = {value: Value(value.type, "kept") for value in loaded.values()}

    def forwarded(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Load) and op.place.guard == TRUE and (value := loaded.get(key(op.place, sink.params[0]))):
            kept[params[value]] = value
            return (), (params[value],)
        return None

    ops = rewrite(sink.region(loop.span), forwarded).ops
    return replace(element, results=(*element.results, *kept.values())), Fragment(
        (*sink.params[: 1 + count], *kept), ops
    )


def ticket_taker(span: Span, table: Buffer, row: Operand) -> Fragment:
    """Gives the next number of a counter, which is one row of a zeroed table of `i32`s."""
    body, taken = Builder(span), Value(i32)
    body.add(n.Atomic(span, taken, "add", n.Place(table, (row,), fields_of(i32)[0]), (Constant(i32, 1),)))
    number = body.convert(taken, i64)
    return Fragment((), tuple(body.ops), (number,))


def _ticket_and_flags(host: PlanBuilder, nodes: Operand) -> tuple[Fragment, Fragment, Fragment]:
    """Gives fragments that take a ticket, load-acquire a node's flag, and store-release it."""
    span, node, old, one = host.span, Value(i64, "node"), Value(i32), Constant(i32, 1)
    table, (field,) = host.table([old], host.size("add", nodes, 1), zeroed=True), fields_of(i32)
    flag = n.Place(table, (node,), field)
    acquire, release = n.Atomic(span, old, "load", flag, ()), n.Atomic(span, Value(i32), "store", flag, (one,))
    return (
        ticket_taker(span, table, nodes),
        Fragment((node,), (acquire,), (old,)),
        Fragment((node,), (release,)),
    )
