"""Chooses how many threads run together as one vector."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.record import CpuSchedule, Suspension
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Value
from lanewise.ir.walk import results_of

_MAX_SCALAR_OPS = 48
"""Up to this many operations around a serial loop take less time as scalars than taking their vectors apart does."""


def widest(kernel: Kernel, machine: CpuModel) -> int:
    """The width to try first."""
    if machine.forced_width is None or ties_lanes(structure := KernelStructure(kernel), structure.ops):
        return kernel.warp_size
    return min(machine.forced_width, kernel.warp_size)


def is_better_scalar(schedule: CpuSchedule, structure: KernelStructure, lockstep: Lockstep) -> bool:
    """Whether so much of `schedule` runs one thread at a time that the whole kernel should."""
    serial = [op for op in structure.ops if id(op) in schedule.loops and schedule.is_serial(schedule.loops[id(op)])]
    if not serial or schedule.suspension is not Suspension.NONE or ties_lanes(structure, structure.ops):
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
