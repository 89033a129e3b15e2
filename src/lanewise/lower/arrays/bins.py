"""Gives each block of a histogram its own bins in shared memory, since atomics on one address take turns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.plan import Allocate, Jump
from lanewise.ir.rewrite import rewrite
from lanewise.ir.sweeps import Fragment, Sweep
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Block, Buffer, Constant, Operand, Value, constant
from lanewise.ir.walk import results_of
from lanewise.library import sweeps
from lanewise.logic.poly import Poly
from lanewise.lower.arrays.effects import is_sweep, within
from lanewise.lower.arrays.outline import Host
from lanewise.lower.arrays.schedule import BLOCK

_ELEMENTS_FOR_A_BIN = 4
"""With fewer in a tile, clearing and merging the bins costs more than they save."""


def plan_with_bins(host: Host, sweep: Sweep, otherwise: Callable[[], None]) -> None:
    """`otherwise` plans what is no histogram, and a histogram with too many bins."""
    atomics = _accumulations(sweep) if host.schedule.bytes_for_bins else {}
    shapes = {step.result: step.shape for step in host.steps if isinstance(step, Allocate)}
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
    least = host.size("max", host.size("mul", bins, _ELEMENTS_FOR_A_BIN), schedule.least_tile)
    tile = host.size("max", host.size("cdiv", sweep.length, schedule.most_tiles), least)
    clear, merge = _clearing_and_merging(sweep, atomics, own)
    parts = (Block(), sweep.length, tile, bins, clear, _redirected(sweep, own), merge)
    host.launch("bins", host.size("cdiv", sweep.length, tile), BLOCK, tile, sweeps.with_own_bins, *parts)
    host.steps += [Jump(end), too_many]
    otherwise()
    return host.steps.append(end)


def _accumulations(sweep: Sweep) -> dict[Buffer, n.Atomic]:
    ops = list(within(sweep.element.ops))
    atomics = [op for op in ops if isinstance(op, n.Atomic)]
    if any(map(is_sweep, ops)) or any(op.op == "exchange" or op.place.field.path for op in atomics):
        return {}
    return {op.place.buffer: op for op in atomics}


def _redirected(sweep: Sweep, own: Mapping[Buffer, Buffer]) -> Fragment:
    def change(op: n.Op) -> tuple[list[n.Op], Sequence[Operand]] | None:
        if not isinstance(op, n.Atomic):
            return None
        return [replace(op, place=replace(op.place, buffer=own[op.place.buffer]))], results_of(op)

    return replace(sweep.element, ops=rewrite(n.Region(sweep.element.ops, n.Yield(sweep.span)), change).ops)


def _clearing_and_merging(
    sweep: Sweep, atomics: Mapping[Buffer, n.Atomic], own: Mapping[Buffer, Buffer]
) -> tuple[Fragment, Fragment]:
    index, clear, merge = Value(i64, "bin"), Builder(sweep.span), Builder(sweep.span)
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
