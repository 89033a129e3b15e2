"""Runs a long loop of small steps as one kernel of one warp, since a launch for each step costs more than the step.

A kernel cannot swap arrays. So each array that the loop carries becomes the two halves of one, which take turns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeGuard

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import Allocate, Assign, Jump
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_from
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar, fields_of, i64
from lanewise.ir.values import Buffer, Operand, TileGroup, Value
from lanewise.ir.walk import defined_in, results_of, walk_ops
from lanewise.library import skeletons
from lanewise.library.blocked import SHORT
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.dependencies import accesses_in, host_step_of, is_parallel_loop, read_in
from lanewise.lower.arrays.groups import distribute_row
from lanewise.lower.arrays.outline import ONE, ZERO, PlanBuilder, row_writer
from lanewise.lower.arrays.rotation import with_totals_ahead

_MIN_STEPS = 256
"""Fewer steps save too little to be worth compiling a large kernel."""
_MAX_OPS = 300


def plan_time_loop(host: PlanBuilder, loop: n.For, otherwise: Callable[[], None]) -> None:
    """Plans `loop` as one kernel, for the sizes at which that pays. `otherwise` plans every other case."""
    steps_of_host = (it.step for it in map(host_step_of, loop.body.ops) if it)
    temporaries: dict[Operand, Allocate] = {step.result: step for step in steps_of_host if _is_vector(step)}
    if not host.schedule.small_step or not _fits_a_kernel(host, loop, temporaries):
        return otherwise()
    too_large, end, own = n.Label(), n.Label(), host.fork()
    lengths = [inner.length for op in walk_ops(loop.body.ops) if (inner := ParallelLoop.of(op))]
    longest = reduce(partial(host.prim, "max"), dict.fromkeys(lengths))
    steps = host.prim("sub", host.prim("max", loop.start, loop.stop), loop.start)
    conditions = [host.prim("le", longest, host.schedule.small_step), host.prim("ge", steps, _MIN_STEPS)]
    sources = {}
    for param, first, following in zip(loop.params, loop.inits, _passed_on(loop), strict=True):
        if step := temporaries.get(following):
            sources[param] = _buffer(host, first, step)
            conditions.append(host.prim("eq", host.extent(sources[param], 0), step.shape[0]))
    host.steps.append(Jump(too_large, reduce(partial(host.prim, "and"), conditions)))
    own.length_classes = {(length, host.schedule.warp_size): SHORT for length in lengths}
    _plan_kernel(own, loop, temporaries, sources)
    host.steps += [*own.steps, Jump(end), too_large]
    otherwise()
    return host.steps.append(end)


def _is_vector(step: object) -> TypeGuard[Allocate]:
    return isinstance(step, Allocate) and len(step.shape) == 1 and isinstance(step.element, Scalar) and not step.zeroed


def _passed_on(loop: n.For) -> Sequence[Operand]:
    assert isinstance(loop.body.exit, n.Continue)
    return loop.body.exit.values


def _fits_a_kernel(host: PlanBuilder, loop: n.For, temporaries: Mapping[Operand, Allocate]) -> bool:
    """Whether each step only fills new vectors of fixed lengths, by flat maps and reductions."""
    ops, exit = list(walk_ops(loop.body.ops)), loop.body.exit
    if len(ops) > _MAX_OPS or loop.step != ONE or loop.index.type is not i64:
        return False
    jumps = [jump for jump in jumps_from(loop.body) if not isinstance(jump, n.Return)]
    if not isinstance(exit, n.Continue) or exit.label is not loop.label or jumps != [exit]:
        return False
    if sum(host_step_of(op) is not None for op in ops) != len(temporaries):
        return False
    inner = [it for it in map(ParallelLoop.of, ops) if it]
    if not inner or any(it.sink.ops for it in inner) or any(map(_rules_out, ops)):
        return False
    if any(is_parallel_loop(op) for it in inner for op in walk_ops(it.element.ops)):
        return False
    defined, handles = {*defined_in([loop]), *temporaries}, set(host.handles.values())
    if not defined.isdisjoint([*(it.length for it in inner), *(it.shape[0] for it in temporaries.values())]):
        return False
    carried = {param: new for param, new in zip(loop.params, exit.values, strict=True) if new in temporaries}
    if any(
        param in carried and not isinstance(first, Value) for param, first in zip(loop.params, loop.inits, strict=True)
    ):
        # The body is the first to assign this array, so there is none to start from.
        return False
    arrays = handles | temporaries.keys()
    others = [it for pair in zip(loop.params, exit.values, strict=True) if pair[0] not in carried for it in pair]
    if len(set(carried.values())) < len(carried) or not arrays.isdisjoint(others):
        return False
    if not (arrays | carried.keys()).isdisjoint(read_in(op for op in loop.body.ops if not host_step_of(op))):
        return False
    return all(
        handle in temporaries or (not writes and (handle in carried or handle not in defined))
        for handle, writes in ((host.handles[buffer], writes) for buffer, writes in accesses_in(loop.body.ops))
    )


def _rules_out(op: n.Op) -> bool:
    """An element with a loop of its own may be worth many threads."""
    return isinstance(op, n.Print | n.Atomic | n.Loop | n.Clear) or (isinstance(op, n.For) and not is_parallel_loop(op))


def _buffer(host: PlanBuilder, handle: Operand, like: Allocate) -> Buffer:
    assert isinstance(handle, Value)
    buffer = Buffer("state", "global", like.element, (Poly.of("?"),), False, like.span)
    host.handles[buffer] = handle
    return buffer


def _plan_kernel(
    host: PlanBuilder, loop: n.For, temporaries: Mapping[Operand, Allocate], sources: Mapping[Value, Buffer]
) -> None:
    span, width, wanted = loop.span, host.schedule.warp_size, loop.results
    group, body, before, after = TileGroup(width), Builder(span), Builder(span), Builder(span)
    is_odd = body.prim("and", body.prim("sub", loop.index, loop.start), 1)
    ends_odd = after.prim("and", after.prim("sub", loop.stop, loop.start), 1)

    def copy(builder: Builder, length: Operand, source: Buffer, start: Operand, target: Buffer) -> None:
        (field,), index, work = fields_of(source.element), Value(i64, "i"), Builder(span)
        value = Value(field.type)
        work.add(n.Load(span, value, n.Place(source, (work.prim("add", start, index),), field)))
        work.add(n.Store(span, n.Place(target, (index,), field), value))
        host.call(builder, width, skeletons.each, group, ZERO, length, Fragment((index,), tuple(work.ops)))
        builder.add(n.Collective(span, (), "sync", group))

    halves: dict[Operand, tuple[Buffer, Operand]] = {}
    for param, following, result in zip(loop.params, _passed_on(loop), loop.results, strict=True):
        if step := temporaries.get(following):
            (length,), pair, final = step.shape, Value(i64, "pair"), Value(i64, "t")
            host.naturals.add(length)
            half = host.size("mul", host.size("cdiv", length, width), width)
            host.steps.append(replace(step, result=pair, shape=(host.size("mul", half, 2),)))
            host.steps += [replace(step, result=final), Assign((result,), (final,))]
            both, old = _buffer(host, pair, step), body.prim("mul", is_odd, half)
            halves[param], halves[following] = (both, old), (both, body.prim("sub", half, old))
            copy(before, length, sources[param], ZERO, both)
            copy(after, length, both, after.prim("mul", ends_odd, half), _buffer(host, final, step))
    host.steps += [step for handle, step in temporaries.items() if handle not in halves]

    def change(op: n.Op) -> Replacement | None:
        if host_step_of(op):
            return [], results_of(op)
        if not isinstance(op, n.Load | n.Store) or (found := halves.get(host.handles[op.place.buffer])) is None:
            return None
        (both, start), moved = found, Builder(op.span)
        index = moved.prim("add", start, op.place.indices[0])
        return [*moved.ops, replace(op, place=replace(op.place, buffer=both, indices=(index,)))], results_of(op)

    stepping = replace(loop.body, ops=tuple(_storing_last(host, op) for op in loop.body.ops))
    first_totals, loop = with_totals_ahead(host.handles, replace(loop, body=stepping), sources)
    kept = [k for k, param in enumerate(loop.params) if param not in halves]
    inits, passed = (tuple(it[k] for k in kept) for it in (loop.inits, _passed_on(loop)))
    params, results = (tuple(it[k] for k in kept) for it in (loop.params, loop.results))
    step_code = rewrite(n.Region((*body.ops, *loop.body.ops), n.Continue(span, loop.label, passed)), change)
    whole = [*first_totals, replace(loop, results=results, params=params, inits=inits, body=step_code)]
    results = tuple(it for it in results if it in wanted)
    table = host.table(results, ONE) if results else None
    stores = Builder(span)
    if table is not None:
        row_writer(span, table, ZERO).emit(stores, *results)
    work = distribute_row(host, Fragment((), (*whole, *stores.ops)), group, width)
    host.run("steps", ONE, width, ONE, [*before.ops, *work.ops, *after.ops])
    if table is not None:
        host.read_row(table, ZERO, results)


def _storing_last(host: PlanBuilder, op: n.Op) -> n.Op:
    """A store to one half would seem to change the other, and keep fused maps from sharing their work."""
    if (loop := ParallelLoop.of(op)) is None:
        return op
    stores = [it for it in loop.element.ops if isinstance(it, n.Store)]
    rest = [it for it in loop.element.ops if not isinstance(it, n.Store)]
    touched = {host.handles[buffer] for buffer, _ in accesses_in(rest)}
    if any(host.handles[it.place.buffer] in touched for it in stores):
        return op
    return replace(loop, element=replace(loop.element, ops=(*rest, *stores))).to_op()
