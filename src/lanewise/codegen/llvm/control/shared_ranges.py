"""Runs a loop once for each group of lanes that have the same range, as the particles of one cell do.

Within a group the index is uniform, so what was a gather becomes one scalar load. That pays only if there are few
groups, which the data decides: the threads must be sorted by whatever picks their range.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.analysis.lockstep.iterations import SharedRangeLockstep
from lanewise.codegen.llvm.control.join_points import PhiSlot
from lanewise.codegen.llvm.control.region_emitter import RegionEmitter
from lanewise.codegen.llvm.emit.writer import Reg, element_of
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpState
from lanewise.ir import nodes as n
from lanewise.ir.types import i32
from lanewise.ir.values import Operand


def _narrowed(warp: WarpState, bound: Operand) -> Reg:
    """The vector of `bound`, in 32 bits if it was widened from those."""
    op = warp.definitions.get(bound)
    is_widened = op is not None and op.op == "convert" and op.args[0].type is i32
    return warp.out.resize(warp.vector(bound), "i32") if is_widened else warp.vector(bound)


def has_few_ranges(control: RegionEmitter, op: n.For, most: int) -> Reg:
    """Emits a count of the active lanes whose range starts elsewhere than that of the lane before."""
    warp, out = control.warp, control.out
    starts = _narrowed(warp, op.start)
    differs = out.binary("icmp ne", starts, out.shuffle(starts, [0, *range(warp.width - 1)]))
    return out.binary("icmp ult", out.popcount(out.bits(out.binary("and", differs, warp.mask.reg))), most)


def run_by_ranges(control: RegionEmitter, op: n.For, slots: list[PhiSlot], emit: Callable[[], None]) -> None:
    """Leaves the loop's results in `slots`. `emit` emits the loop for the active lanes."""
    warp, out = control.warp, control.out
    outer, values, entered = warp.lockstep, warp.values, warp.mask
    lockstep = SharedRangeLockstep(outer, op)
    vectors = {bound: _narrowed(warp, bound) for bound in lockstep.bounds}
    held = {bound: out.temporary(vector) for bound, vector in vectors.items()}
    waiting, again, done = out.temporary(entered.reg), out.fresh("range"), out.fresh("ranges_done")
    for slot in slots:
        slot.clear()
    out.fall_into(again)
    group = before = out.get(waiting)
    leader, warp.values = warp.first_lane(Vector(before)), dict(values)
    for bound, lanes in held.items():
        own = out.get(out.lane_of(lanes, leader))
        group = out.binary("and", group, out.binary("icmp eq", vectors[bound], out.splat(own, warp.width)))
        warp.values[bound] = UniformValue(out.resize(own, element_of(bound.type)))
    warp.lockstep, warp.mask = lockstep, (mask := Vector(group, may=entered.may))
    emit()
    for slot in slots:
        slot.blend(warp[slot.value], mask)
    warp.lockstep, warp.values, warp.mask = outer, values, entered
    out.put(waiting, left := out.binary("xor", before, group))
    out.jump_unless(out.any(left), done)
    out.jump(again, out.loop_hint())
    out.start(done)
