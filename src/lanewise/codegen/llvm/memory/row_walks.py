"""Finds the accesses in a loop where each lane walks along its own row, one element in each iteration."""

from __future__ import annotations

from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm.memory.addresses import Addresses
from lanewise.codegen.llvm.structure import trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, orders_memory, written_by
from lanewise.ir.types import i32, i64
from lanewise.ir.values import TRUE, Constant, Operand
from lanewise.ir.walk import exits_in, params_of, results_of

_MIN_ITERATIONS = 8
_MAX_WALKS = 6


def row_walks(addresses: Addresses, loop: n.For) -> list[n.Load | n.Store]:
    """The row walks of `loop` whose loads may be done some iterations early, or whose stores some iterations late.

    Each of them is reached once in an iteration, and only by lanes that also reached it in the previous iteration.
    """
    if not isinstance(loop.step, Constant) or loop.step.value != 1 or trip_count(loop) < _MIN_ITERATIONS:
        return []
    if addresses.structure.may_suspend(loop) or addresses.warp.lockstep.survives_failure:
        return []
    found = _LoopAccesses(addresses, loop)
    if any(isinstance(exit, n.Continue) and exit.label is loop.label for exit in found.early_exits):
        return []
    return [op for op in loop.body.ops if isinstance(op, n.Load | n.Store) and found.walks(op)][:_MAX_WALKS]


class _LoopAccesses:
    def __init__(self, addresses: Addresses, loop: n.For) -> None:
        self.addresses, self.lockstep, self.loop = addresses, addresses.warp.lockstep, loop
        self.ops = addresses.structure.within(loop)
        labels = {op.label for op in self.ops[1:] if isinstance(op, n.Loop | n.For | n.Scope)}
        *inner, last = exits_in(loop.body)
        self.early_exits = [
            exit for exit in inner if not isinstance(exit, n.Yield) and getattr(exit, "label", None) not in labels
        ]
        always_continues = not self.early_exits and isinstance(last, n.Continue) and last.label is loop.label
        self.runs_every_iteration = always_continues and self.lockstep.is_uniform(loop.start, loop.stop)
        self.passed = {TRUE, *(op.result for op in addresses.structure.ops if isinstance(op, n.Check))}
        self.variant: set[Operand] = set()
        self.induction: set[Operand] = {loop.index}
        """The induction variables that grow by exactly one in each iteration."""
        for op in self.ops:
            if not isinstance(op, n.Prim) or self.variant.intersection(op.args):
                self.variant.update((*results_of(op), *params_of(op)))
                if isinstance(op, n.Prim) and self._is_induction(op):
                    self.induction.add(op.result)

    def _is_induction(self, op: n.Prim) -> bool:
        first, last = op.args[0], op.args[-1]
        if op.result.type not in (i32, i64) or not (op.exact or op.result.type is i64):
            return False
        if op.op == "add" and first not in self.variant:
            return last in self.induction
        keeps_step = op.op == "convert" or (op.op in ("add", "sub") and last not in self.variant)
        return first in self.induction and keeps_step

    def walks(self, op: n.Load | n.Store) -> bool:
        place = op.place
        if place.buffer.space != "global" or place.buffer.name in self.addresses.aliased:
            return False
        if not (self.addresses.is_dense(place) and place.guard in self.passed):
            return False
        *row, column = place.indices
        if column not in self.induction or self.variant.intersection(row) or not self._is_scattered(row, column):
            return False
        return (isinstance(op, n.Load) or self.runs_every_iteration) and self._can_be_reordered(op)

    def _is_scattered(self, row: list[Operand], column: Operand) -> bool:
        width, form = self.addresses.warp.width, self.lockstep.form(column)
        if form is None or abs(form.offsets[1] - form.offsets[0]) >= _MIN_ITERATIONS:
            return True
        return any(form is None or form.flat_run * MAX_RUNS < width for form in map(self.lockstep.form, row))

    def _can_be_reordered(self, op: n.Load | n.Store) -> bool:
        """Whether `op` may move across iterations: the loop at most reads each element of its array, then writes it
        once.
        """
        buffer = op.place.buffer
        if not buffer.writable:
            return True
        if any(orders_memory(other) or isinstance(other, n.Atomic | n.Collective | n.Service) for other in self.ops):
            return False
        uses = [other for other in self.ops if any(access.buffer is buffer for access in accesses_of(other))]
        stores = [use for use in uses if written_by(use)]
        one_element = all(isinstance(use, n.Load | n.Store) and use.place.indices == op.place.indices for use in uses)
        return not stores or (stores == uses[-1:] and one_element)
