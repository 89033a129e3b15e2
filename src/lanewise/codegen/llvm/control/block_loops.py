"""Emits a `for` loop with barriers that the whole block runs, around the loops over its warps.

The index exists once, for the block. Each warp keeps the loop's parameters in its frame, but for those that all share.
Every warp reads those from one place, so LLVM computes their next values once, outside the loop over the warps.
"""

from __future__ import annotations

from lanewise.codegen.llvm.control.join_points import JoinPoint, PhiSlot
from lanewise.codegen.llvm.control.region_emitter import RegionEmitter
from lanewise.codegen.llvm.emit.writer import Reg, Type, Writer, element_of, zero
from lanewise.codegen.llvm.schedule.fission import iteration_of
from lanewise.codegen.llvm.values.warp import UniformValue, WarpValue
from lanewise.ir import nodes as n


def block_loop(control: RegionEmitter, op: n.For) -> None:
    warp, out, driver, type = control.warp, control.out, control.driver, Type(element_of(op.index.type))
    assert driver.warp_loops
    with out.writing_to(out.prologue):
        index, stop, step, left = (out.temporary(zero(type)) for _ in range(4))
        shared = driver.schedule.loops[id(op)].shared
        once = {param: out.temporary(zero(Type(element_of(param.type)))) for param in shared}
    slots = [PhiSlot(warp, param, persistent=param not in once) for param in op.params]

    def current(slot: PhiSlot) -> WarpValue:
        return UniformValue(out.get(once[slot.value])) if slot.value in once else slot.get()

    for slot, init in zip(slots, op.inits, strict=True):
        slot.put(warp[init])
    for variable, bound in zip((index, stop, step), (op.start, op.stop, op.step), strict=True):
        out.put(variable, warp.scalar(bound))
    again, done = out.fresh("block_loop"), out.fresh("block_loop_done")
    with control.cut():
        out.put(left, _trip_count(out, *map(out.get, (index, stop, step))))
        out.fall_into(again)
        for slot in (slot for slot in slots if slot.value in once):
            out.put(once[slot.value], out.get(slot.variables[0]))
        out.jump_unless(out.binary("icmp ne", out.get(left), 0), done)
        driver.spend_fuel(len(control.structure.within(op)) * driver.warp_count)
    driver.warp_loops.depth += 1
    join = JoinPoint(warp, (n.Continue, op.label), warp.lockstep.junction(op, n.Continue), False, slots)
    with out.rereading():
        warp.values[op.index] = UniformValue(out.get(index))
        warp.values.update((slot.value, current(slot)) for slot in slots)
    control.open.append(join)
    control.sequence(iteration_of(op), op.body.exit)
    control.open.pop().close(control.idle())
    with control.cut():
        out.put(index, out.binary("add", out.get(index), out.get(step)))
        out.put(left, out.binary("sub", out.get(left), 1))
        out.jump(again, out.loop_hint())
        out.start(done)
        # This leaves an empty range for a block whose warps have all returned.
        out.put(step, zero(type))
    driver.warp_loops.depth -= 1
    with out.rereading():
        for result, slot in zip(op.results, slots, strict=True):
            warp.values[result] = current(slot)


def _trip_count(out: Writer, start: Reg, stop: Reg, step: Reg) -> Reg:
    """The length of the range, as an unsigned number."""
    rises = out.binary("icmp sgt", step, 0)
    low, high = out.select(rises, start, stop), out.select(rises, stop, start)
    stride = out.call(step.type, "llvm.umax", out.select(rises, step, out.binary("mul", step, -1)), Reg(step.type, "1"))
    count = out.binary("add", out.binary("udiv", out.binary("sub", out.binary("sub", high, low), 1), stride), 1)
    return out.select(out.binary("and", out.binary("icmp slt", low, high), out.binary("icmp ne", step, 0)), count, 0)
