"""Decides which operations go into a waterfall loop (`waterfall.py`), and how long a row must be for that to pay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from lanewise.analysis.lockstep.rows import RowLockstep
from lanewise.codegen.llvm.schedule.row_costs import MIN_GAIN, pass_cost, ties_lanes
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_out_of, target_of
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import operands_of, regions_of, results_of, walk

_MAX_OPS = 400
"""The operations are emitted three times, so this bounds the growth of the code."""
_MAX_DIVISIONS = 8
"""Each division may end a pass at another lane, and a loop with more of them is slow to compile."""
_MAX_EXTRA_PASSES = 2.0


class WaterfallPlan(NamedTuple):
    scope: n.Scope
    """The operations, as a region of their own. Its results stand for `live_out`."""
    live_out: tuple[Value, ...]
    """The values that the operations define and later ones read."""
    head_length: int
    """The number of operations up to the last division. They change nothing, so a lane may run them many times."""
    rows: RowLockstep
    max_extra_passes: float
    """How many passes beyond the first an average warp may take before gathers are cheaper."""


def plan_waterfall(
    warp: WarpState, structure: KernelStructure, ops: Sequence[n.Op], exit: n.Exit
) -> WaterfallPlan | None:
    """`ops` and `exit` are the rest of a region, and start with a division that splits rows."""
    outer = warp.lockstep
    if outer.survives_failure or outer.form(results_of(ops[0])[0]):
        return None
    scope, live_out = _scope(structure, ops, exit)
    aliased = warp.kernel.settings.aliased

    def is_repeatable(op: n.Op) -> bool:
        if isinstance(op, n.Load):
            return not op.place.buffer.writable and op.place.buffer.name not in aliased
        return isinstance(op, n.Prim | n.Coordinate | n.Check)

    head = list(takewhile(is_repeatable, scope.body.ops))
    rows = RowLockstep(outer, scope, head)
    before, after = (pass_cost(scope.body, lockstep, warp.machine) for lockstep in (outer, rows))
    # A warp that lies in one row also gains from the divisions after the head, which get loops of their own.
    at_best = pass_cost(scope.body, RowLockstep(outer, scope, walk(scope.body)), warp.machine)
    if not rows.divisions or before - min(after, at_best) < MIN_GAIN:
        return None
    last = max(at for at, op in enumerate(head) if rows.divisions.intersection(results_of(op)))
    return WaterfallPlan(scope, live_out, last + 1, rows, min((before - after) / after, _MAX_EXTRA_PASSES))


def _scope(structure: KernelStructure, ops: Sequence[n.Op], exit: n.Exit) -> tuple[n.Scope, tuple[Value, ...]]:
    """The longest start of `ops` that some lanes may run before others, and its values that are used afterwards."""
    size, taken = 0, []
    divisions: set[tuple[Operand, ...]] = set()
    for op in ops:
        size += len(structure.within(op))
        if isinstance(op, n.Prim) and op.op in ("floordiv", "mod"):
            divisions.add(op.args)
        if size > _MAX_OPS or len(divisions) > _MAX_DIVISIONS or ties_lanes(structure, op):
            break
        taken.append(op)
    span, label = ops[0].span, n.Label()
    if len(taken) == len(ops) and not operands_of(exit) and not isinstance(exit, n.Unreachable):
        # A jump to where the region ends anyway, such as an early `return`, only ends that lane's pass.
        if all(target_of(jump) == target_of(exit) for op in ops for jump in jumps_out_of(op)):
            return n.Scope(span, (), label, n.Region(tuple(ops), exit)), ()
    # A local array is cleared for all lanes at once, so a later pass would erase what an earlier one has left in it.
    taken = list(takewhile(lambda op: not (jumps_out_of(op) or isinstance(op, n.Clear)), taken))
    while taken and not any(map(accesses_of, structure.within(taken[-1]))):
        taken.pop()
    later = [inner for op in ops[len(taken) :] for inner in structure.within(op)]
    exits = [exit, *(region.exit for op in later for region in regions_of(op))]
    used = {operand for nodes in (later, exits) for node in nodes for operand in operands_of(node)}
    # The result of a check is the constant true, since a failure ends the launch.
    defined = (value for op in taken if not isinstance(op, n.Check) for value in results_of(op))
    live_out = tuple(value for value in defined if value in used)
    results = tuple(Value(value.type, value.name) for value in live_out)
    return n.Scope(span, results, label, n.Region(tuple(taken), n.Leave(span, label, live_out))), live_out


def min_row_length(plan: WaterfallPlan, spread: int) -> int:
    """The least divisor for which the loop pays, if the first and last lanes' dividends differ by `spread`."""
    return math.ceil(spread / max(plan.max_extra_passes, 2**-10))
