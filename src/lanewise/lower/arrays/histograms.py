"""Gives each block of a histogram private bins in shared memory, because atomics on one address are serialised."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment, ParallelLoop
from lanewise.ir.arrays.plan import Allocate, Jump
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import with_buffers
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Block, Buffer, Constant, Value, constant
from lanewise.ir.walk import walk_ops
from lanewise.library import skeletons
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.dependencies import is_parallel_loop
from lanewise.lower.arrays.outline import PlanBuilder
from lanewise.lower.arrays.schedule import BLOCK

_MIN_ELEMENTS_PER_BIN = 4
"""A tile has at least so many elements for each bin. With fewer, clearing and merging cost more than they save."""


def plan_with_bins(host: PlanBuilder, loop: ParallelLoop, otherwise: Callable[[], None]) -> None:
    """Plans `loop` with private bins if it is a histogram whose bins fit. `otherwise` plans every other case."""
    atomics = _accumulations(loop) if host.schedule.bytes_for_bins else {}
    shapes = {step.result: step.shape for step in host.steps if isinstance(step, Allocate)} if atomics else {}
    counts = {shapes.get(host.handles[buffer], ()) for buffer in atomics}
    if len(counts) != 1 or len(shape := counts.pop()) != 1:
        return otherwise()
    (bins,), schedule = shape, host.schedule
    capacity = schedule.bytes_for_bins // sum(buffer.element.size for buffer in atomics)
    if isinstance(bins, Constant) and 0 < bins.value <= capacity:
        capacity = int(bins.value)
    own = {old: Buffer("bins", "shared", old.element, (Poly.of(capacity),), True, old.span) for old in atomics}
    too_many, end = n.Label(), n.Label()
    host.naturals.add(bins)
    host.steps.append(Jump(too_many, host.prim("le", bins, capacity)))
    least = host.size("max", host.size("mul", bins, _MIN_ELEMENTS_PER_BIN), schedule.min_tile)
    tile = host.size("max", host.size("cdiv", loop.length, schedule.max_tiles), least)
    clear, merge = _clearing_and_merging(loop, atomics, own)
    update = replace(loop.element, ops=with_buffers(loop.element.region(loop.span), own).ops)
    parts = (Block(), loop.length, tile, bins, clear, update, merge)
    host.launch("bins", host.size("cdiv", loop.length, tile), BLOCK, tile, skeletons.with_private_bins, *parts)
    host.steps += [Jump(end), too_many]
    otherwise()
    return host.steps.append(end)


def _accumulations(loop: ParallelLoop) -> dict[Buffer, n.Atomic]:
    """The atomic update of each buffer, if the loop is a histogram whose bins can be privatised."""
    ops = list(walk_ops(loop.element.ops))
    atomics = [op for op in ops if isinstance(op, n.Atomic)]
    if any(map(is_parallel_loop, ops)) or any(op.op == "exchange" or op.place.field.path for op in atomics):
        return {}
    return {op.place.buffer: op for op in atomics}


def _clearing_and_merging(
    loop: ParallelLoop, atomics: Mapping[Buffer, n.Atomic], own: Mapping[Buffer, Buffer]
) -> tuple[Fragment, Fragment]:
    index, clear, merge = Value(i64, "bin"), Builder(loop.span), Builder(loop.span)
    for buffer, op in atomics.items():
        field, total = op.place.field, Value(op.result.type, "total")
        place, nothing = n.Place(own[buffer], (index,), field), _neutral(op.op, field.type)
        clear.add(n.Store(op.span, place, nothing))
        merge.add(n.Load(op.span, total, place))
        target = n.Place(buffer, (index,), field, merge.prim("ne", total, nothing))
        merge.add(n.Atomic(op.span, Value(field.type), op.op, target, (total,)))
    return Fragment((index,), tuple(clear.ops)), Fragment((index,), tuple(merge.ops))


def _neutral(op: str, scalar: Scalar) -> Constant:
    if scalar.is_float:
        return constant(scalar, {"min": math.inf, "max": -math.inf}.get(op, 0.0))
    ones = -1 if scalar.is_signed else scalar.highest
    return constant(scalar, {"min": scalar.highest, "max": scalar.lowest, "and": ones}.get(op, 0))
