"""Chooses how many threads run together as one vector."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.record import CpuSchedule, Suspension
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import buffers_in, results_of, walk

_MAX_SCALAR_OPS = 48
"""Up to this many operations around a serial loop take less time as scalars than taking their vectors apart does."""
_MAX_BINNING_OPS = 100
_NARROW, _NARROWEST = 16, 8
_MAX_MASKED_ACCESSES, _MAX_TAPS = 24, 16
"""A loop with more iterations waits for its own sums, and needs the whole width."""
_MAX_SPILLING = 1.5


def widest(kernel: Kernel, machine: CpuModel) -> int:
    """The width to try first."""
    if machine.forced_width is None or ties_lanes(structure := KernelStructure(kernel), structure.ops):
        return kernel.warp_size
    return min(machine.forced_width, kernel.warp_size)


def best_width(schedule: CpuSchedule, structure: KernelStructure, lockstep: Lockstep, machine: CpuModel) -> int:
    """The width for a kernel that has `schedule` at a whole warp.

    A wide vector is several registers, whose instructions hide each other's latency. So it takes a reason to narrow it.
    """
    width, rows = schedule.width, schedule.rows
    if ties_lanes(structure, structure.ops):
        return width
    if not rows and (_is_better_scalar(schedule, structure, lockstep) or _fills_own_bins(structure, lockstep)):
        return 1
    if schedule.suspension is not Suspension.NONE or any(b.space == "local" for b in buffers_in(structure.kernel.body)):
        return width
    if any(loop.most_ranges for loop in schedule.loops.values()):
        # The lanes that share a range seldom fill a warp.
        return min(width, _NARROW)
    if rows and rows.interior and not rows.has_scalar_borders:
        # The vectors at both ends of a row are masked, and narrower ones leave more of it to the interior.
        masked = sum(isinstance(op, n.Load | n.Store) for op in walk(rows.versions.otherwise))
        is_long = any(trip_count(op) > _MAX_TAPS for op in walk(rows.versions.then))
        if not is_long and (not machine.masks_are_free or masked > _MAX_MASKED_ACCESSES):
            return min(width, _NARROW)
    lockstep = rows.lockstep if rows else lockstep
    loops = (op for op in structure.ops if isinstance(op, n.Loop | n.For) and lockstep.junction(op, n.Break).split)
    # A loop that lanes leave one by one also waits longer for the last of many, so spilling to stay wide does not pay.
    live = max((_live_bytes(op, structure, lockstep) for op in loops if _only_computes(op, structure)), default=0)
    while width > _NARROWEST and live * width > _MAX_SPILLING * machine.register_bytes:
        width //= 2
    return width


def _only_computes(loop: n.Loop | n.For, structure: KernelStructure) -> bool:
    return not any(map(accesses_of, structure.within(loop)))


def _live_bytes(loop: n.Loop | n.For, structure: KernelStructure, lockstep: Lockstep) -> int:
    """How much each lane keeps from one iteration to the next."""
    return sum(value.type.size for value in (*loop.params, *structure.captured_by(loop)) if not lockstep.form(value))


def _is_better_scalar(schedule: CpuSchedule, structure: KernelStructure, lockstep: Lockstep) -> bool:
    """Whether so much of `schedule` runs one thread at a time that the whole kernel should."""
    serial = [op for op in structure.ops if id(op) in schedule.loops and schedule.is_serial(schedule.loops[id(op)])]
    if not serial or schedule.suspension is not Suspension.NONE:
        return False
    if any(loop.along_rows for loop in schedule.loops.values()):
        return False
    inside = {id(op) for loop in serial for op in structure.within(loop)}
    rest = [op for op in structure.ops if id(op) not in inside]
    if len(rest) > _MAX_SCALAR_OPS or any(isinstance(op, n.Loop | n.For) for op in rest):
        return False
    # A test of data, such as whether a vertex is in the frontier, may reject most threads. A vector does that quickly.
    data: set[Value] = {value for op in rest if isinstance(op, n.Load | n.If) for value in results_of(op)}
    data = {value for value in data if not lockstep.is_uniform(value)}
    before = rest[: next(at for at, op in enumerate(structure.ops) if op is serial[0])]
    return not any(isinstance(op, n.If) and structure.affine.depends_on(op.condition, data) for op in before)


def _fills_own_bins(structure: KernelStructure, lockstep: Lockstep) -> bool:
    """Whether the threads do little but walk ranges of their own, and update local arrays at indices from the data.

    Every access of such a loop would be a gather or a scatter.
    """
    loops = [op for op in structure.ops if isinstance(op, n.Loop | n.For)]
    if sum(len(structure.within(loop)) for loop in loops) > _MAX_BINNING_OPS:
        return False
    for loop in loops:
        ops = structure.within(loop)
        loads = [op for op in ops if isinstance(op, n.Load) and op.place.buffer.space == "global"]
        if loads and not any(all(map(lockstep.form, op.place.indices)) for op in loads):
            data = {op.result for op in loads}
            data |= {
                value for op in ops if isinstance(op, n.If) for value in results_of(op) if not lockstep.form(value)
            }
            stores = (op for op in ops if isinstance(op, n.Store) and op.place.buffer.space == "local")
            if any(structure.affine.depends_on(index, data) for op in stores for index in op.place.indices):
                return not any(isinstance(op, n.Barrier) for op in structure.ops)
    return False


def ties_lanes(structure: KernelStructure, ops: Sequence[n.Op]) -> bool:
    """Whether `ops` could tell if the lanes of a warp did not run together.

    Collectives and services involve several lanes, and prints would come in another order. A `while` loop that reads an
    atomic's result may be waiting for another lane.
    """
    for op in ops:
        if isinstance(op, n.Collective | n.ActiveLanes | n.Service | n.Print):
            return True
        if isinstance(op, n.Loop):
            if any(isinstance(inner, n.Atomic) and inner.result in structure.used for inner in structure.within(op)):
                return True
    return False
