"""What a plan would allocate, with no data: every step is taken once, and every number from outside is assumed."""

from __future__ import annotations

from typing import Any

from lanewise.ir import plan as p
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant, Operand
from lanewise.runtime.plans.arena import aligned_size
from lanewise.runtime.plans.arithmetic import function_for
from lanewise.runtime.plans.held import Lease
from lanewise.runtime.plans.lifetimes import allocated_in, leading_to, live_before
from lanewise.runtime.plans.trace import Trace


def sketch(plan: p.Plan, assumed: int, has_gpu: bool) -> Trace:
    trace, arrays, results = Trace(), allocated_in(plan.steps), p.contents(plan.result)
    numbers: dict[Operand, Any] = {}
    leases: dict[Operand, Lease] = {}

    def number(operand: Operand) -> Any:
        return operand.value if isinstance(operand, Constant) else numbers.get(operand, assumed)

    returned = leading_to(results, plan.steps)
    for step, live in zip(plan.steps, live_before(plan.steps, arrays, arrays & set(results)), strict=False):
        others = [leases[array] for array in live if array in leases]
        match step:
            case p.Compute(result, op, args) if op != p.EXTENT and all(arg.type in (i64, boolean) for arg in args):
                numbers[result] = function_for(step)(*map(number, args))
            case p.Assign(targets, sources):
                numbers.update(zip(targets, list(map(number, sources)), strict=True))
                leases.update({new: leases[old] for new, old in zip(targets, sources, strict=True) if old in leases})
            case p.Trim(result, array) if array in leases:
                leases[result] = leases[array]
            case p.Stage(name):
                trace.begin_stage(name, others)
            case p.Allocate(_, result, element, shape) if result not in returned:
                on_host = step.on_host or not has_gpu
                size = aligned_size([max(number(extent), 0) for extent in shape], element.dtype, on_host)
                leases[result] = len(trace.temporaries), 0
                trace.allocate(result.name, on_host, size, leases[result], others)
    return trace
