"""Estimates a plan's temporaries without running it, for a picture of its memory."""

from __future__ import annotations

from typing import Any, assert_never

from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant, Operand
from lanewise.runtime.plans.arena import aligned_size
from lanewise.runtime.plans.arithmetic import function_for
from lanewise.runtime.plans.lifetimes import allocated_in, leading_to, live_before
from lanewise.runtime.plans.runtime_array import TemporaryId
from lanewise.runtime.plans.trace import Trace


def estimate_trace(plan: p.Plan, assumed: int, has_gpu: bool) -> Trace:
    """Goes through the steps once, ignoring jumps. Every number that depends on the inputs is taken as `assumed`."""
    trace, arrays, results = Trace(), allocated_in(plan.steps), p.contents(plan.result)
    numbers: dict[Operand, Any] = {}
    temporary_ids: dict[Operand, TemporaryId] = {}

    def number(operand: Operand) -> Any:
        return operand.value if isinstance(operand, Constant) else numbers.get(operand, assumed)

    returned = leading_to(results, plan.steps)
    for step, live in zip(plan.steps, live_before(plan.steps, arrays, arrays & set(results)), strict=False):
        others = [temporary_ids[array] for array in live if array in temporary_ids]
        temporary_ids.update({new: temporary_ids[old] for old, new in p.aliases_of(step) if old in temporary_ids})
        match step:
            case p.Compute(result, op, args) if op != p.EXTENT and all(arg.type in (i64, boolean) for arg in args):
                numbers[result] = function_for(step)(*map(number, args))
            case p.Assign(targets, sources):
                numbers.update(zip(targets, list(map(number, sources)), strict=True))
            case p.Stage(name):
                trace.begin_stage(name, others)
            case p.Allocate(_, result, element, shape) if result not in returned:
                on_host = step.on_host or not has_gpu
                size = aligned_size([max(number(extent), 0) for extent in shape], element.dtype, on_host)
                temporary_ids[result] = len(trace.temporaries), 0
                trace.allocate(result.name, on_host, size, temporary_ids[result], others)
            case p.Compute() | p.Allocate() | p.Trim() | p.ReadScalar() | p.CheckOrPrint() | p.Jump() | n.Label():
                pass
            case p.LaunchKernel() | p.Call() | p.Copy() | p.Choose():
                pass
            case _:
                assert_never(step)
    return trace
