"""Copies a thread's row to a local array, if a nested loop would gather the same row again and again.

A search for the nearest centre reads `points[i, d]` once for every centre. The lanes' rows lie far apart, so each read
costs a gather or a transposition. Local arrays are interleaved, so there the same read is one vector load.

The row's length may be known only at run time. So the inner loop is versioned, and a row that is too long is read as
before.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import fields_of
from lanewise.ir.values import TRUE, Buffer, Constant, Operand, Value
from lanewise.ir.walk import constant_range, contains, operands_of, results_of, walk
from lanewise.logic.poly import Poly

_MAX_ROW_BYTES = 1024
"""The copies of a warp's 32 rows then fill an L1 cache."""
_MAX_COPIES = 4
_MIN_REUSES = 3


def hoist_row_loads(kernel: Kernel) -> Kernel:
    lockstep = cache(lambda: Lockstep(kernel))

    def is_gather(place: n.Place) -> bool:
        *row, column = place.indices
        form = lockstep().form(column)
        return form is None or abs(form.offsets[1] - form.offsets[0]) > 1 or not lockstep().is_uniform(*row)

    found = [
        (outer.label, inner.label, load.result)
        for outer in walk(kernel.body)
        if isinstance(outer, n.For)
        for inner in _repeated_loops(outer)
        for load in _invariant_loads(outer, inner)
        if load.place.buffer.name not in kernel.settings.aliased and is_gather(load.place)
        if lockstep().is_uniform(inner.start, inner.stop)
    ]
    if not found:
        return kernel
    chosen = {result for _, _, result in found[:_MAX_COPIES]}
    outers = {label for label, _, _ in found[:_MAX_COPIES]}

    def change(op: n.Op) -> Replacement | None:
        return _hoisted(op, chosen) if isinstance(op, n.For) and op.label in outers else None

    return replace(kernel, body=rewrite(kernel.body, change))


def _repeated_loops(outer: n.For) -> list[n.For]:
    """The innermost loops that every iteration of `outer` runs in full, over the same range."""
    inners = [op for op in outer.body.ops if isinstance(op, n.For) and op.step == Constant(op.step.type, 1)]
    if not inners or not (isinstance(outer.step, Constant) and outer.step.value > 0):
        return []
    if (indices := constant_range(outer)) is not None and len(indices[:_MIN_REUSES]) < _MIN_REUSES:
        return []
    if contains(outer.body, n.Barrier):
        return []
    variant, repeated = _defined_in(outer), []
    for op in outer.body.ops:
        if any(op is inner for inner in inners) and isinstance(op, n.For) and _is_straight(op):
            if variant.isdisjoint((op.start, op.stop)):
                repeated.append(op)
        elif jumps_out_of(op):
            break
    return repeated


def _is_straight(loop: n.For) -> bool:
    continues = isinstance(exit := loop.body.exit, n.Continue) and exit.label is loop.label
    return continues and all(isinstance(op, n.Prim | n.Load | n.Store | n.Check) for op in loop.body.ops)


def _defined_in(loop: n.For) -> set[Operand]:
    return {loop.index, *loop.params, *(result for op in loop.body.ops for result in results_of(op))}


def _invariant_loads(outer: n.For, inner: n.For) -> list[n.Load]:
    """The loads of read-only memory whose address changes with the index of `inner` and with nothing else."""
    variant, moving, loads = _defined_in(outer) | set(inner.params), {inner.index}, []
    for op in inner.body.ops:
        is_invariant, moves = variant.isdisjoint(operands_of(op)), not moving.isdisjoint(operands_of(op))
        if not (isinstance(op, n.Prim) and is_invariant):
            variant.update(results_of(op))
        elif moves:
            moving.add(op.result)
        if isinstance(op, n.Load) and is_invariant and moves and op.place.guard == TRUE:
            loads.append(op)
    return [load for load in loads if load.place.buffer.space == "global" and not load.place.buffer.writable]


def _hoisted(outer: n.For, chosen: set[Value]) -> Replacement:
    before, span, replaced = Builder(outer.span), outer.span, {}
    runs = before.prim("lt", outer.start, outer.stop)
    for inner in _repeated_loops(outer):
        if not (loads := [load for load in _invariant_loads(outer, inner) if load.result in chosen]):
            continue
        capacity = _MAX_ROW_BYTES // max(4, *(load.result.type.size for load in loads))
        copies = {
            load.result: Buffer(
                f"{load.place.buffer.name}_row", "local", load.result.type, (Poly.of(capacity),), True, span
            )
            for load in loads
        }
        fits = before.prim("in_range", before.prim("sub", inner.stop, inner.start), capacity + 1)
        fill = n.Region((_filling_loop(outer, inner, copies),), n.Yield(span))
        before.add_if(before.prim("and", runs, fits), clone(fill, {}).ops)
        versions = (n.Region((loop,), n.Yield(span, loop.results)) for loop in (_reading_loop(inner, copies), inner))
        replaced[id(inner)] = n.If(span, inner.results, fits, *(clone(version, {}) for version in versions))
    body = n.Region(tuple(replaced.get(id(op), op) for op in outer.body.ops), outer.body.exit)
    return [*before.ops, replace(outer, body=body)], outer.results


def _element(body: Builder, loop: n.For, copy: Buffer) -> n.Place:
    return n.Place(copy, (body.prim("sub", loop.index, loop.start),), fields_of(copy.element)[0])


def _filling_loop(outer: n.For, inner: n.For, copies: dict[Value, Buffer]) -> n.For:
    body, variant = Builder(inner.span), _defined_in(outer) | set(inner.params)
    for op in inner.body.ops:
        if isinstance(op, n.Load) and op.result in copies:
            body.add(op)
            body.add(n.Store(op.span, _element(body, inner, copies[op.result]), op.result))
        elif isinstance(op, n.Prim) and variant.isdisjoint(op.args):
            body.add(op)
        else:
            variant.update(results_of(op))
    return replace(
        inner, results=(), params=(), inits=(), body=n.Region(tuple(body.ops), n.Continue(inner.span, inner.label))
    )


def _reading_loop(inner: n.For, copies: dict[Value, Buffer]) -> n.For:
    body = Builder(inner.span)
    for op in inner.body.ops:
        if isinstance(op, n.Load) and op.result in copies:
            op = replace(op, place=_element(body, inner, copies[op.result]))
        body.add(op)
    return replace(inner, body=n.Region(tuple(body.ops), inner.body.exit))
