"""Fills in a kernel's schedule, from the kernel's structure and the processor's costs."""

from __future__ import annotations

from lanewise.analysis.accumulations import accumulations
from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.active_warps import active_warp_counts
from lanewise.codegen.llvm.schedule.divergent_loops import DivergentLoops
from lanewise.codegen.llvm.schedule.orders import striding_loops, suits_warp_major
from lanewise.codegen.llvm.schedule.record import CpuSchedule, LoopSchedule, Order, Suspension
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel


def plan(kernel: Kernel, machine: CpuModel, lockstep: Lockstep) -> tuple[CpuSchedule, KernelStructure]:
    """Schedules a kernel whose `warp_size` is already the vector's width. Also returns its structure so scheduled."""
    structure = KernelStructure(kernel)
    structure.interleave(striding_loops(kernel, structure, lockstep))
    structure.warp_major = suits_warp_major(kernel, structure)
    order = Order.INTERLEAVED if structure.striding else Order.WARP_MAJOR if structure.warp_major else Order.BY_BLOCK
    suspension, active_warps = Suspension.COROUTINES if structure.suspends else Suspension.NONE, []
    if structure.top_level_barriers:
        suspension, active_warps = Suspension.FISSION, active_warp_counts(kernel, structure)
    divergent = DivergentLoops(structure, lockstep, machine, kernel.warp_size)

    def schedule_loop(op: n.Loop | n.For) -> LoopSchedule:
        serial_lanes = divergent.serial_lanes(op)
        wide_masks = serial_lanes < kernel.warp_size and divergent.needs_wide_masks(op)
        return LoopSchedule(
            op.span, serial_lanes, id(op) in structure.polling, id(op) in structure.striding, wide_masks
        )

    loops = {id(op): schedule_loop(op) for op in structure.ops if isinstance(op, n.Loop | n.For)}
    versioning_limit = 80 if machine.masks_are_free else 400
    privatized = {
        buffer: op
        for buffer, op in accumulations(kernel, structure.ops, structure.used).items()
        if all(map(structure.is_product, buffer.shape))
    }
    schedule = CpuSchedule(
        kernel.warp_size, order, suspension, tuple(active_warps), versioning_limit, loops, privatized
    )
    return schedule, structure
