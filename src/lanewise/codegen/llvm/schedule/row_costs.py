"""Whether code may be run for one row of threads at a time, and what a pass over it costs."""

from __future__ import annotations

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import orders_memory
from lanewise.ir.walk import regions_of, results_of, walk

_SCALAR, _VECTOR, _MASKED_LOAD, _MASKED_STORE, _GATHER = 1, 3, 8, 30, 100
"""Rough costs of one operation for a whole warp, in cycles."""
MAX_ALTERNATING_ROWS = 4
_MAX_PACKED, _MAX_STEP = 4, 16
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


def count_gathers(region: n.Region, lockstep: Lockstep) -> int:
    """How many accesses in `region` have addresses with no constant distances between them."""
    places = (op.place for op in walk(region) if isinstance(op, n.Load | n.Store | n.Atomic))
    return sum(place.buffer.space != "local" and is_gather(place, lockstep) for place in places)


def has_strides(region: n.Region, lockstep: Lockstep) -> bool:
    """Whether some access in `region` skips elements, so that a mask would have to be spread over them."""
    places = (op.place for op in walk(region) if isinstance(op, n.Load | n.Store))
    forms = ((lockstep.form(index), index is place.indices[-1]) for place in places for index in place.indices)
    return any(form and form.step != 0 and (form.step != 1 or not is_last) for form, is_last in forms)


def is_gather(place: n.Place, lockstep: Lockstep) -> bool:
    forms, shape = list(map(lockstep.form, place.indices)), place.shape
    # Rows of a few elements are usually packed, so that the axis before them has a constant stride too.
    dense = 2 if shape[1:] and (shape[-1].constant or _MAX_PACKED + 1) <= _MAX_PACKED else 1
    if not all(form and (form.step is None or abs(form.step) <= _MAX_STEP) for form in forms[-dense:]):
        return True
    leading = [form for form in forms[:-dense] if form]
    if len(leading) < len(forms[:-dense]):
        return True
    rows = set(zip(*(form.offsets for form in leading), strict=True))
    is_alternating = len(rows) <= MAX_ALTERNATING_ROWS and all(form.run == len(form.offsets) for form in leading)
    return not (is_alternating or all(form.flat_run * MAX_RUNS >= len(form.offsets) for form in leading))


def _access_cost(op: n.Load | n.Store | n.Atomic, lockstep: Lockstep, machine: CpuModel) -> int:
    indices = op.place.indices
    if lockstep.is_uniform(*indices):
        return _VECTOR
    if is_gather(op.place, lockstep):
        return _GATHER
    if machine.masks_are_free:
        return 2 * _VECTOR
    return _MASKED_LOAD if isinstance(op, n.Load) else _MASKED_STORE
