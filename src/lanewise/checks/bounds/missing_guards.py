"""Finds a missing guard where data has a part in the access, so that there is no ordinary witness.

There are three cases. In `x[tile * 128 + t]`, with `tile` from data, no value of `tile` suits the last thread when `x`
is short. In `if is_last: parts[t]`, data only decides whether a block gets there, and each block that does has a thread
that fails. In `if row >= 0: x[row, column]`, data decides which rows are read, and has no say in a column past the end.
All are warnings, since the callers may never pass such sizes or such data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.checks.findings import PossibleOutOfBounds
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import Obligation
from lanewise.checks.witness import dependence, exact_values, size_measures, sizes_in, thread_in
from lanewise.logic.formulas import Formula
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Leaves, Term, number

_MAX_ATTEMPTS = 8


def find_missing_guards(
    launch: LaunchFacts, doubted: Sequence[tuple[Obligation, Formula]]
) -> Iterator[PossibleOutOfBounds]:
    """`doubted` holds the goals that have neither a proof nor a witness."""
    # A budget of its own, so that no proof depends on this search.
    solver = Solver()
    for point, goal in [each for each in doubted if _is_candidate(launch, *each)][:_MAX_ATTEMPTS]:
        if model := _witness(launch, solver, point, goal):
            sizes, thread = sizes_in(launch, model), thread_in(launch, model.value)
            values, condition = exact_values(point.shown, model.value), dependence(point.conditions())
            yield PossibleOutOfBounds(point.op.span, point.op, sizes, thread, values, (), condition)


def _leaves(terms: Sequence[Term]) -> Leaves:
    return frozenset().union(*(term.leaves for term in terms))


def _outside_unknowns(term: Term) -> Iterator[Atom]:
    """The symbols of `term`, but not those that only say which element a load reads."""
    for atom in term.atoms:
        if atom.kind == "symbol":
            yield atom
        elif atom.kind != "apply":
            yield from (inner for arg in atom.args for inner in _outside_unknowns(arg))


def _is_candidate(launch: LaunchFacts, point: Obligation, goal: Formula) -> bool:
    thread, sizes = _leaves(launch.thread), _leaves([*launch.sizes.values()]) & goal.leaves
    if all(thread.isdisjoint(_outside_unknowns(part.term)) for part in goal.comparisons()):
        return False
    if on_data := [condition for condition in point.conditions() if condition.inexactness]:
        if not sizes:
            return all(condition.leaves.isdisjoint(thread | goal.leaves) for condition in on_data)
        # The array may be a placeholder that the condition keeps unused, if the condition is one for the whole launch,
        # or if its size bounds neither the grid nor a loop.
        if goal.inexactness or any(each.leaves.isdisjoint(thread | _leaves(launch.block)) for each in on_data):
            return False
        bounds = _leaves(launch.grid).union(*(each.leaves for each in point.conditions() if not each.inexactness))
        return sizes <= bounds and all(each.leaves.isdisjoint(goal.leaves) for each in on_data)
    # A grid that is computed from the array's length says that any length is expected.
    return bool(goal.inexactness) and sizes <= _leaves(launch.grid)


def _witness(launch: LaunchFacts, solver: Solver, point: Obligation, goal: Formula) -> Model | None:
    query = [~goal, *(each for each in point.conditions() if not each.inexactness), *launch.witness_facts()]
    if not isinstance(model := solver.solve(query, quick=True), Model):
        return None
    counters = [loop.counter for loop in point.loops]
    rank = -launch.rank if goal.inexactness else launch.rank
    model = solver.smallest(query, model, [*size_measures(launch), sum(launch.block, ZERO), *counters, rank])
    if not goal.inexactness:
        return model
    call = [*launch.sizes.values(), *launch.block, *counters]
    values = {term.atom: number(model.value(term)) for term in call if term.atoms}
    last, first = (
        Substitution(values | {axis.atom: number(model.value(axis) * scale) for axis in launch.thread if axis.atoms})
        for scale in (1, 0)
    )
    # If the first thread cannot pass either, the sizes are wrong for this kernel, and no guard would help.
    is_for_last_only = isinstance(solver.solve([first.formula(goal)], quick=True), Model)
    return model if is_for_last_only and solver.impossible([last.formula(goal)], quick=True) else None
