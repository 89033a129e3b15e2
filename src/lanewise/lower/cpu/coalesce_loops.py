"""Deals the iterations of a short loop out again among a warp's lanes, so that the lanes touch consecutive elements.

In `for k in range(8): i = 8 * thread + k`, a warp visits 256 consecutive values of `i`. If an iteration depends on
nothing but `i`, it does not matter which lane runs it. So iteration `k` takes the `k`th 32 of them, one for each lane,
and its accesses are plain vectors, whatever branches surround them. For that, it is enough to put `32 * k - 7 * lane`
in the place of `k`. A warp in which some lanes are inactive runs the loop as it was.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.affine import ONE, AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone, rewrite
from lanewise.ir.types import u64
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import constant_range, exits_in, operands_of, results_of, walk

_MAX_ITERATIONS = 1024


def may_coalesce(kernel: Kernel, loop: n.For, affine: AffineAnalysis, lockstep: Lockstep) -> bool:
    indices, ops = constant_range(loop), list(walk(loop.body))
    if indices is None or indices.step != 1 or not indices[1:] or indices[_MAX_ITERATIONS:] or loop.params:
        return False
    if not all(isinstance(op, n.Prim | n.Load | n.Store | n.If) for op in ops) or jumps_out_of(loop):
        return False
    if any(isinstance(exit, n.Break | n.Unreachable) for exit in exits_in(loop.body)):
        return False
    defined = {value for op in ops for value in results_of(op)}

    def step(value: Operand) -> int | None:
        """How much an integer grows in each iteration, if it is a sum of multiples of `k` and of outer values."""
        if not value.type.is_integer or not defined.isdisjoint(affine.of_index(value).atoms):
            return None
        growth = affine.step(value, {loop.index: ONE})
        return None if growth is None else growth.constant

    def is_portable(value: Operand) -> bool:
        """Whether another lane that took over the iteration would compute the same `value`."""
        if value in portable or (value not in defined and value is not loop.index and lockstep.is_uniform(value)):
            return True
        growth, form = step(value), lockstep.form(value)
        if growth is None or form is None:
            return False
        return form.run == kernel.warp_size and form.step == growth * len(indices)

    portable: set[Operand] = set()
    for op in ops:
        if all(map(is_portable, operands_of(op))):
            portable.update(results_of(op))
        elif not isinstance(op, n.Prim) or op.result.type.bits > op.args[0].type.bits:
            # A narrow integer may wrap once `k` leaves its range, and widening it would show that.
            return False
    if not all(is_portable(value) for exit in exits_in(loop.body) for value in operands_of(exit)):
        return False
    # A thread's iterations are to run together, so in an array that is written each must have an element of its own.
    elements = {op.place.buffer: op.place.indices for op in ops if isinstance(op, n.Store)}
    for place in (op.place for op in ops if isinstance(op, n.Load | n.Store)):
        if place.buffer.space == "local" or place.buffer.name in kernel.settings.aliased:
            return False
        if elements.get(place.buffer, place.indices) != place.indices:
            return False
    return bool(elements) and all([*map(step, at)] == [*(0 for _ in at[1:]), 1] for at in elements.values())


def coalesced(kernel: Kernel, loop: n.For) -> list[n.Op]:
    before, inside, span, width = Builder(loop.span), Builder(loop.span), loop.span, kernel.warp_size
    indices, index, active = constant_range(loop), Value(loop.index.type), Value(u64)
    assert indices is not None
    before.add(n.ActiveLanes(span, active))
    lane = before.convert(before.lane_index(kernel.block, width), index.type)
    shift = before.prim("add", before.prim("mul", lane, len(indices) - 1), (width - 1) * indices.start)
    moved = inside.prim("sub", inside.prim("mul", index, width), shift)
    # `k` now leaves its range, so what was known not to wrap no longer is.
    body = rewrite(loop.body, lambda op: ([replace(op, exact=False)], [op.result]) if isinstance(op, n.Prim) else None)
    body = clone(body, {loop.index: moved})
    copy = replace(loop, index=index, body=n.Region((*inside.ops, *body.ops), body.exit))
    sides = (clone(n.Region((each,), n.Yield(span)), {}) for each in (copy, loop))
    is_whole = before.prim("eq", active, (1 << width) - 1)
    return [*before.ops, n.If(span, (), is_whole, *sides)]
