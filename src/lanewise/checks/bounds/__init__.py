"""Decides each run-time check: which of its conditions always hold, and whether an index is certain to fail.

A condition is proved if the solver finds that its negation contradicts the path to it, with loop invariants if need be.
It is refuted only by a witness: sizes and a thread that fail whatever the data. Any other keeps its check.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from lanewise.checks.bounds.invariants import Invariants
from lanewise.checks.findings import OutOfBounds, Reason, SizeCondition
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import Obligation
from lanewise.checks.witness import (
    GAVE_UP,
    dependence,
    exact_values,
    place_of,
    size_measures,
    sizes_in,
    smaller,
    thread_in,
)
from lanewise.ir import nodes as n
from lanewise.ir.values import Value
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, at_least, at_most, equal, exact_part
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.terms import ZERO

_LONG_PATH = 8
_MAX_WITNESSES = 10


@dataclass
class OpenCheck:
    """A check that may fail."""

    op: n.Check
    reason: Reason
    conditions: set[int] = field(default_factory=set)
    """The positions of those that are not proved."""
    error: OutOfBounds | None = None


def check_bounds(run: SymbolicExecutor, solver: Solver) -> dict[Value, OpenCheck]:
    """The checks that may fail, keyed by their results. A check that is not here always passes."""
    launch, invariants = run.launch, Invariants(run, solver)
    found: dict[Value, OpenCheck] = {}
    witnesses: dict[tuple[str, int], tuple[Obligation, Model]] = {}
    for point in run.points:
        if not isinstance(point, Obligation):
            continue
        op, open_goals = point.op, []
        for at, goal in enumerate(point.goals):
            if op.result in found and at in found[op.result].conditions and exact_part(~goal) is FALSE:
                continue
            if goal is TRUE or (answer := _counterexample(launch, solver, point, goal)) is NoModel.IMPOSSIBLE:
                continue
            if not invariants.prove(point, goal):
                found.setdefault(op.result, OpenCheck(op, _reason(launch, point, goal, answer))).conditions.add(at)
                open_goals.append(goal)
        line = op.span.file, op.span.line
        if open_goals and op.code == "out-of-bounds" and (line in witnesses or len(witnesses) < _MAX_WITNESSES):
            place = place_of(launch)
            to_beat = smaller(launch, witnesses[line][1], place, place) if line in witnesses else TRUE
            if model := _witness(launch, solver, point, all_of(open_goals), to_beat):
                witnesses[line] = point, model
    for point, model in witnesses.values():
        found[point.op.result].error = _refutation(launch, solver, point, model)
    return found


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
        return dependence([goal]) or GAVE_UP
    if reason := dependence([goal, *point.conditions()]):
        return reason
    if launch.kernel.grid is None:
        return Reason("grid")
    empty = [name for name, size in launch.sizes.items() if size.leaves & goal.leaves and not answer.value(size)]
    return Reason("empty-size", size=empty[0]) if empty else Reason("some-sizes")


def _witness(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula, to_beat: Formula) -> Model | None:
    failure = [exact_part(formula) for formula in (~goal, to_beat, *point.conditions())]
    if FALSE in failure:
        return None
    query = [*failure, *launch.witness_facts()]
    if launch.kernel.grid is None and any(size.leaves & goal.leaves for size in launch.sizes.values()):
        # The caller fits the launch to the sizes, so only a failure of the very first thread is certain.
        query += map(equal, launch.thread)
    if not isinstance(model := solver.solve(query), Model):
        return None
    places = [sum(launch.block, ZERO), *launch.block[1:], launch.rank, *(loop.counter for loop in point.loops)]
    return solver.smallest(query, model, [*size_measures(launch), *places])


def _refutation(launch: LaunchFacts, solver: Solver, point: Obligation, model: Model) -> OutOfBounds:
    thread, values = thread_in(launch, model.value), exact_values(point.shown, model.value)
    remedy = _remedy(launch, solver, point, all_of(point.goals))
    return OutOfBounds(point.op.span, point.op, sizes_in(launch, model), thread, values, remedy)


def _remedy(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula) -> SizeCondition | None:
    """A promise about one size that rules the failure out, and still lets some thread reach the access."""

    def is_cured_by(requirement: Formula) -> bool:
        facts = [*launch.with_facts([~goal, *point.conditions()]), requirement]
        reachable = [*point.conditions(), requirement, *launch.witness_facts()]
        return solver.impossible(facts, quick=True) and not solver.impossible(reachable, quick=True)

    known = goal.leaves.union(*(condition.leaves for condition in point.conditions()))
    sizes = {name: size for name, size in launch.sizes.items() if size.atoms and size.leaves <= known}
    for name, size in sizes.items():
        steps = [step for step in (2, 4, *launch.kernel.block) if step > 1]
        others = {other: them for other, them in launch.sizes.items() if other != name}
        options = [(SizeCondition(name, "multiple", step), equal(size % step)) for step in steps]
        options += [(SizeCondition(name, "at-least", least), at_least(size, least)) for least in _minimums(point)]
        options += [(SizeCondition(name, "at-least", other), at_least(size, them)) for other, them in others.items()]
        options += [(SizeCondition(name, "at-most", 1 << bits), at_most(size, 1 << bits)) for bits in (32, 31, 30)]
        for requirement, formula in options:
            if is_cured_by(formula):
                return requirement
    return None


def _minimums(point: Obligation) -> list[int]:
    """A size large enough for the largest index in the check's message, if that has a small bound."""
    highest = max((term.bounds[1] for term in point.shown if term.bounds[1] < 1 << 20), default=None)
    return [] if highest is None else [highest + 1]
