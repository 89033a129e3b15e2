"""Whether code may be run for one row of threads at a time, and what a pass over it costs."""

from __future__ import annotations

from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import orders_memory
from lanewise.ir.walk import regions_of, results_of

_SCALAR, _VECTOR, _MASKED_LOAD, _MASKED_STORE, _GATHER = 1, 3, 8, 30, 100
"""Rough costs of one operation for a whole warp, in cycles."""
SETUP = 15
"""The cost of starting a row."""
MIN_GAIN = _GATHER - _MASKED_STORE
"""Running by rows is worth its code if it saves one gather or scatter."""
_PER_THREAD = n.Prim | n.Coordinate | n.Check | n.Load | n.Store | n.Atomic | n.Prefetch | n.Clear
_STRUCTURED = n.If | n.Loop | n.For | n.Scope


def ties_lanes(structure: KernelStructure, op: n.Op) -> bool:
    """Whether the lanes must run `op` together: they exchange values in it, or one may wait for another."""
    inner = structure.within(op)
    if structure.may_suspend(op) or any(map(orders_memory, inner)):
        return True
    if not all(isinstance(one, _PER_THREAD | _STRUCTURED) for one in inner):
        return True
    return any(isinstance(one, n.Loop) for one in inner) and any(isinstance(one, n.Atomic) for one in inner)


def pass_cost(region: n.Region, lockstep: Lockstep, machine: CpuModel) -> int:
    """The cost of one masked pass over `region`."""
    total = 0
    for op in region.ops:
        if isinstance(op, n.Load | n.Store | n.Atomic):
            total += _access_cost(op, lockstep, machine)
        else:
            total += _SCALAR if all(map(lockstep.form, results_of(op))) else _VECTOR
            total += trip_count(op) * sum(pass_cost(inner, lockstep, machine) for inner in regions_of(op))
    return total


def _access_cost(op: n.Load | n.Store | n.Atomic, lockstep: Lockstep, machine: CpuModel) -> int:
    indices = op.place.indices
    if lockstep.is_uniform(*indices):
        return _VECTOR
    if not (lockstep.is_uniform(*indices[:-1]) and lockstep.form(indices[-1])):
        return _GATHER
    if machine.masks_are_free:
        return 2 * _VECTOR
    return _MASKED_LOAD if isinstance(op, n.Load) else _MASKED_STORE
