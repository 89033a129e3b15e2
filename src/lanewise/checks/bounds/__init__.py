"""Decides each run-time check: which of its conditions always hold, and whether an index is certain to fail.

A condition is proved if the solver finds that its negation contradicts the path to it, with loop invariants if need be.
It is refuted only by a witness: sizes and a thread that fail whatever the data. Any other keeps its check.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from lanewise.checks import witness
from lanewise.checks.bounds.invariants import Invariants
from lanewise.checks.bounds.missing_guards import find_missing_guards
from lanewise.checks.bounds.neighbourhoods import find_half_guarded
from lanewise.checks.bounds.remedies import Claim, RemedySearch
from lanewise.checks.findings import OutOfBounds, Reason
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import Obligation
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SMALL_LIMIT
from lanewise.ir.values import Value
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, equal, exact_part, less
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver, without_overflow
from lanewise.logic.terms import ZERO, Leaves

_LONG_PATH = 8
_MAX_WITNESSES = 10
_LARGEST_OVERFLOW_WITNESS = 1 << 31
"""An index that fails only where a product of still larger sizes overflows 64 bits is checked, not refused."""
_Line: TypeAlias = tuple[str, int]


@dataclass(eq=False, repr=False)
class OpenCheck:
    """A check that may fail."""

    op: n.Check
    reason: Reason
    conditions: set[int] = field(default_factory=set)
    """The positions of those that are not proved."""
    is_large_only: bool = True
    """It can fail only where a product overflows 64 bits, which takes a size of at least `SMALL_LIMIT`."""
    error: OutOfBounds | None = None
    warning: OutOfBounds | None = None


def check_bounds(run: SymbolicExecutor, solver: Solver, unknown: Leaves = frozenset()) -> dict[Value, OpenCheck]:
    """The checks that may fail, keyed by their results. A check that is not here always passes.

    A condition on one of the `unknown` sizes is never refuted, since the kernel does not claim to suit all its values.
    """
    launch, invariants = run.launch, Invariants(run, solver)
    found: dict[Value, OpenCheck] = {}
    witnesses: dict[_Line, tuple[Obligation, Model]] = {}
    claims: dict[_Line, dict[tuple[Value, int], list[Claim]]] = {}
    doubted: list[tuple[Obligation, Formula]] = []
    for point in run.points:
        if not isinstance(point, Obligation):
            continue
        op, line, open_goals, is_overflow = point.op, _line_of(point.op), [], False
        for at, goal in enumerate(point.goals):
            known = found.get(op.result)
            if known and not known.is_large_only and at in known.conditions and exact_part(~goal) is FALSE:
                continue
            if goal is TRUE or (reason := _doubt(launch, solver, point, goal)) is None or invariants.prove(point, goal):
                continue
            check = found.setdefault(op.result, OpenCheck(op, reason))
            check.conditions.add(at)
            if reason.kind == "overflow" and _holds_when_small(launch, solver, point, goal):
                continue
            if check.is_large_only:
                check.is_large_only, check.reason = False, reason
            if not unknown.isdisjoint(goal.leaves):
                continue
            open_goals.append(goal)
            is_overflow |= reason.kind == "overflow"
            doubted += [(point, goal)] if op.code == "out-of-bounds" else []
            if op.code == "out-of-bounds" and exact_part(~goal) is not FALSE:
                claims.setdefault(line, {}).setdefault((op.result, at), []).append(Claim(goal, point.conditions()))
        if open_goals and op.code == "out-of-bounds" and (line in witnesses or len(witnesses) < _MAX_WITNESSES):
            place = witness.place_of(launch)
            wanted = witness.smaller(launch, witnesses[line][1], place, place) if line in witnesses else TRUE
            wanted &= less(witness.size_measures(launch)[0], _LARGEST_OVERFLOW_WITNESS) if is_overflow else TRUE
            if model := _witness(launch, solver, point, all_of(open_goals), wanted):
                witnesses[line] = point, model
    remedies = RemedySearch(launch)
    for line, (point, model) in witnesses.items():
        thread, values = witness.thread_in(launch, model.value), witness.exact_values(point.shown, model.value)
        remedy = remedies.find(list(claims.get(line, {}).values()))
        sizes = witness.sizes_in(launch, model)
        found[point.op.result].error = OutOfBounds(point.op.span, point.op, sizes, thread, values, remedy)
    doubted = [each for each in doubted if _line_of(each[0].op) not in witnesses]
    unsettled = {point.op.result for point, goal in doubted if goal.inexactness and unknown.isdisjoint(goal.leaves)}
    runs = [point for point in run.points if isinstance(point, Obligation) and point.op.result in unsettled]
    for warning in (*find_half_guarded(launch, runs), *find_missing_guards(launch, doubted)):
        found[warning.check.result].warning = warning
    overflows = [check for check in found.values() if check.reason.kind == "overflow" and not check.error]
    for check in [check for check in overflows if not check.is_large_only][:_MAX_WITNESSES]:
        groups = [claims.get(_line_of(check.op), {}).get((check.op.result, at), []) for at in sorted(check.conditions)]
        check.reason = check.reason._replace(remedy=remedies.find(groups) if all(groups) else ())
    return found


def _line_of(op: n.Check) -> _Line:
    return op.span.file, op.span.line


def _doubt(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula) -> Reason | None:
    """Why `goal` is not proved, or None if it is."""
    if goal.has_products and (plain := without_overflow(goal)) != goal:
        conditions = [without_overflow(condition) for condition in point.conditions()]
        if _is_quickly_proved(launch, solver, plain, conditions):
            return None if _is_quickly_proved(launch, solver, goal, point.conditions()) else Reason("overflow")
    answer = _counterexample(launch, solver, point, goal)
    return None if answer is NoModel.IMPOSSIBLE else _reason(launch, point, goal, answer)


def _holds_when_small(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula) -> bool:
    small = [less(size, SMALL_LIMIT) for size in launch.sizes.values()]
    return _is_quickly_proved(launch, solver, goal, [*point.conditions(), *small])


def _is_quickly_proved(launch: LaunchFacts, solver: Solver, goal: Formula, conditions: list[Formula]) -> bool:
    return all(solver.impossible(launch.with_facts([~part, *conditions]), quick=True) for part in goal.conjuncts)


def _counterexample(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula) -> Model | NoModel:
    conditions = point.conditions()
    known = set(conditions)
    for part in goal.conjuncts:
        if part in known:
            continue
        if len(conditions) > _LONG_PATH:
            near = [condition for condition in conditions if condition.leaves <= part.leaves][:_LONG_PATH]
            if solver.impossible(launch.with_facts([~part, *near]), quick=True):
                continue
        if (answer := solver.solve(launch.with_facts([~part, *conditions]))) is not NoModel.IMPOSSIBLE:
            return answer
    return NoModel.IMPOSSIBLE


def _reason(launch: LaunchFacts, point: Obligation, goal: Formula, answer: Model | NoModel) -> Reason:
    if not isinstance(answer, Model):
        return witness.dependence([goal]) or witness.GAVE_UP
    if reason := witness.dependence([goal, *point.conditions()]):
        return reason
    if launch.kernel.grid is None:
        return Reason("grid")
    empty = [name for name, size in launch.sizes.items() if size.leaves & goal.leaves and not answer.value(size)]
    return Reason("empty-size", size=empty[0]) if empty else Reason("some-sizes")


def _witness(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula, wanted: Formula) -> Model | None:
    failure = [exact_part(formula) for formula in (~goal, wanted, *point.conditions())]
    if FALSE in failure:
        return None
    query = [*failure, *launch.witness_facts()]
    if launch.kernel.grid is None and any(size.leaves & goal.leaves for size in launch.sizes.values()):
        # The caller fits the launch to the sizes, so only a failure of the very first thread is certain.
        query += map(equal, launch.thread)
    places = [sum(launch.block, ZERO), *launch.block[1:], launch.rank, *(loop.counter for loop in point.loops)]
    return witness.smallest_call(launch, solver, query, places)
