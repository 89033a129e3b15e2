"""Fills in a kernel's schedule, from the kernel's structure and the processor's costs."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from lanewise.analysis.accumulations import accumulations
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.warp_invariants import WarpInvariants
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.block_order import fastest_axis
from lanewise.codegen.llvm.schedule.compress_stores import plan_compress_stores
from lanewise.codegen.llvm.schedule.divergent_loops import MIN_SERIAL_LANES, DivergentLoops
from lanewise.codegen.llvm.schedule.locks import keeps_locks, locked_arrays
from lanewise.codegen.llvm.schedule.nontemporal import nontemporal_arrays
from lanewise.codegen.llvm.schedule.orders import striding_loops, suits_warp_major
from lanewise.codegen.llvm.schedule.prefetches import plan_prefetches
from lanewise.codegen.llvm.schedule.record import CpuSchedule, LoopSchedule, Order, Suspension
from lanewise.codegen.llvm.schedule.row_walks import (
    combined_walks,
    gathers_only,
    reused_walks,
    suits_lanes_along_rows,
    transposed_walks,
)
from lanewise.codegen.llvm.schedule.rows import plan_rows
from lanewise.codegen.llvm.schedule.short_arithmetic import short_operations
from lanewise.codegen.llvm.schedule.widths import best_width, widest
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import buffers_in


class ScheduledKernel(NamedTuple):
    """A schedule, and the analyses that it rests on. The kernel of `structure` has the width as its `warp_size`."""

    schedule: CpuSchedule
    structure: KernelStructure
    lockstep: Lockstep


def plan(kernel: Kernel, machine: CpuModel) -> ScheduledKernel:
    """A lowered kernel has its warp size built in, so any narrower vector may stand for a warp."""
    wide = _with_tiles_in_registers(replace(kernel, warp_size=widest(kernel, machine)), machine)
    vectorised = _at_width(wide, machine)
    if machine.forced_width is not None or machine.forced_serial_lanes is not None:
        return vectorised
    if (width := best_width(*vectorised, machine)) == wide.warp_size:
        return vectorised
    narrow = _at_width(replace(kernel, warp_size=width), machine)
    return vectorised if vectorised.schedule.rows and not narrow.schedule.rows else narrow


def _with_tiles_in_registers(kernel: Kernel, machine: CpuModel) -> Kernel:
    if not any(buffer.space == "local" for buffer in buffers_in(kernel.body)):
        return kernel
    from lanewise.lower.cpu.register_tiles import distribute_tile_loops

    tiled = distribute_tile_loops(kernel, machine.accumulator_bytes)
    return kernel if tiled.body == kernel.body else replace(tiled, changed_by=(*kernel.changed_by, "register tiles"))


def _versioning_limit(kernel: Kernel, machine: CpuModel, order: Order) -> int:
    # In a warp of several rows, a mask costs a test for each row, and hides that the rows repeat their addresses.
    if kernel.block[0] < min(kernel.warp_size, kernel.block_threads) and order is not Order.BY_ROWS:
        return 500
    return 80 if machine.masks_are_free else 400


def _at_width(kernel: Kernel, machine: CpuModel) -> ScheduledKernel:
    structure, lockstep, width = KernelStructure(kernel), Lockstep(kernel), kernel.warp_size
    rows = None
    if by_rows := plan_rows(structure, lockstep, machine):
        rows, structure = by_rows
        kernel, structure.loop_over_rows = structure.kernel, rows.loop
        structure.follows_an_axis, structure.splits_index = rows.axis is not None, rows.axis is None
        lockstep = rows.lockstep if rows.axis else Lockstep(kernel)
    else:
        structure.interleave(striding_loops(kernel, structure, lockstep))
        structure.warp_major = suits_warp_major(kernel, structure)
    order = Order.INTERLEAVED if structure.striding else Order.WARP_MAJOR if structure.warp_major else Order.BY_BLOCK
    suspension, active_warps = Suspension.COROUTINES if structure.suspends else Suspension.NONE, []
    if structure.suspends:
        from lanewise.codegen.llvm.schedule.fission import active_warp_counts, allows_fission

        structure.is_fissioned = allows_fission(structure, lockstep)
        if structure.is_fissioned:
            suspension, active_warps = Suspension.FISSION, active_warp_counts(structure)
    order, usual = (Order.BY_ROWS, rows.lockstep) if rows else (order, lockstep)
    divergent = DivergentLoops(structure, usual, machine, width)
    accumulated = accumulations(kernel, structure.ops, structure.used)
    privatized = {array: op for array, op in accumulated.items() if all(map(structure.is_product, array.shape))}

    invariants = cache(lambda: WarpInvariants(kernel))

    def block_variables(op: n.Loop | n.For) -> tuple[Value, ...]:
        if kernel.block[1:] != (1, 1) or kernel.block_threads % width or kernel.watched:
            return ()
        return tuple(param for param in op.params if lockstep.is_uniform(param) and invariants().hold(param))

    def schedule_loop(op: n.Loop | n.For) -> LoopSchedule:
        serial_lanes = divergent.serial_lanes(op)
        if isinstance(op, n.For) and suits_lanes_along_rows(structure, usual, op, accumulated):
            return LoopSchedule(op.span, serial_lanes, along_rows=True)
        most_ranges = divergent.most_ranges(op) if isinstance(op, n.For) else 0
        if serial_lanes == width:
            return LoopSchedule(op.span, serial_lanes, most_ranges=most_ranges)
        by_block = structure.is_fissioned and structure.may_suspend(op)
        tiles = transposed_walks(structure, usual, op) if isinstance(op, n.For) else ()
        if serial_lanes and tiles:
            # Tiles of ragged rows are partly wasted, so they pay only if they leave no gather.
            if most_ranges or not gathers_only(structure, usual, op, tiles):
                tiles = ()
            elif machine.forced_serial_lanes is None:
                serial_lanes = MIN_SERIAL_LANES
        return LoopSchedule(
            op.span,
            serial_lanes,
            by_block=by_block,
            shared=block_variables(op) if by_block and op.params else (),
            polls=id(op) in structure.polling,
            strides=id(op) in structure.striding,
            wide_masks=divergent.needs_wide_masks(op),
            transposed=tiles,
            cached=reused_walks(structure, usual, op, tiles) if tiles else (),
            term=combined_walks(structure, usual, op, tiles) if len(tiles) > 1 else (),
            most_ranges=0 if tiles else most_ranges,
        )

    loops = [op for op in structure.ops if isinstance(op, n.Loop | n.For)]
    of_loops = {id(op): schedule_loop(op) for op in loops}
    along_rows = {id(op) for loop in loops if of_loops[id(loop)].along_rows for op in structure.within(loop)}
    serial = {id(op) for loop in loops if of_loops[id(loop)].serial_lanes == width for op in structure.within(loop)}
    locked = locked_arrays(structure, usual, privatized, along_rows)
    schedule = CpuSchedule(
        width,
        order,
        suspension,
        tuple(active_warps),
        versioning_limit=_versioning_limit(kernel, machine, order),
        loops=of_loops,
        privatized=privatized,
        locked=locked,
        keeps_locks=bool(locked) and keeps_locks(structure, locked),
        nontemporal=nontemporal_arrays(structure, machine),
        prefetches=plan_prefetches(structure, lockstep, machine),
        compress=plan_compress_stores(structure, usual, serial),
        rows=rows,
        short=short_operations(structure),
        passes=kernel.changed_by,
        fastest_axis=fastest_axis(structure, lockstep) if order is Order.BY_BLOCK else 0,
    )
    return ScheduledKernel(schedule, structure, lockstep)
