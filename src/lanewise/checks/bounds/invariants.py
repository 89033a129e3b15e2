"""Finds loop invariants that bound the integers with no closed form, as in a binary search or an insertion sort.

This is the Houdini algorithm: it guesses many candidates, and drops each that the loop's entry or back edge may break,
until the rest hold by induction. They hold at the head of every iteration, so they also hold of the results of a loop
that is cut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import TracePoint, UnsolvedLoop, UnsolvedVariable
from lanewise.ir.walk import buffers_in
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, at_least
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.terms import ZERO, Leaves, Term

_MAX_LENGTHS = 6


class _Candidate(NamedTuple):
    """`sign * (value - limit - iteration * drift)` is never negative."""

    value: UnsolvedVariable
    sign: int
    limit: Term
    drift: int = 0

    def of(self, term: Term, iteration: Term) -> Formula:
        return at_least((term - self.limit - iteration * self.drift) * self.sign)


class Invariants:
    """Works on demand: a variable gets candidates only once a proof that involves it has failed."""

    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.run, self.solver = run, solver
        self.candidates: dict[UnsolvedLoop, list[_Candidate]] = {}
        self.owners = {
            atom.function: (unsolved, value)
            for unsolved in run.unsolved_loops
            for value in unsolved.values
            for term in (value.head, value.result or ZERO)
            for atom in term.atoms
        }
        self.tried: set[UnsolvedVariable] = set()

    def prove(self, point: TracePoint, goal: Formula) -> bool:
        leaves = goal.leaves.union(*(condition.leaves for condition in point.conditions() if not goal.inexactness))
        if leaves.isdisjoint(self.owners):
            return False
        self.extend(leaves)
        return self.answer(point, goal) is NoModel.IMPOSSIBLE

    def extend(self, leaves: Leaves) -> None:
        """Finds the invariants of the variables in `leaves`, and of those that they are computed from."""
        fresh: list[UnsolvedLoop] = []
        while wanted := [pair for key, pair in self.owners.items() if key in leaves and pair[1] not in self.tried]:
            for unsolved, value in dict.fromkeys(wanted):
                self.tried.add(value)
                self.candidates.setdefault(unsolved, []).extend(self.candidates_for(value))
                fresh.append(unsolved)
                leaves = leaves | value.init.leaves | value.renewed.leaves
        while any([self.drop_broken(unsolved) for unsolved in dict.fromkeys(fresh)]):  # noqa: C419
            pass

    def candidates_for(self, value: UnsolvedVariable) -> Iterator[_Candidate]:
        launch = self.run.launch
        scratch = [buffer for buffer in buffers_in(launch.kernel.body) if buffer.space != "global"]
        lengths = [*launch.extents, *(launch.term(extent) for buffer in scratch for extent in buffer.shape)]
        lengths = list(dict.fromkeys(lengths))[:_MAX_LENGTHS]
        candidates = [_Candidate(value, 1, limit) for limit in (ZERO, ZERO - 1, value.init)]
        candidates += [_Candidate(value, sign, value.init, drift) for sign, drift in ((-1, 0), (-1, 1), (1, -1))]
        candidates += [_Candidate(value, -1, length - slack) for length in lengths for slack in (0, 1)]
        return (candidate for candidate in dict.fromkeys(candidates) if candidate.of(value.head, ZERO) is not FALSE)

    def drop_broken(self, unsolved: UnsolvedLoop) -> bool:
        """Whether any candidate was dropped."""
        candidates, following = self.candidates[unsolved], unsolved.back_edge.loops[-1].counter + 1
        count = len(candidates)
        for candidate in list(candidates):
            if candidate in candidates:
                self.test(candidates, candidate, unsolved.entry, lambda it: it.of(it.value.init, ZERO))
            if candidate in candidates:
                self.test(candidates, candidate, unsolved.back_edge, lambda it: it.of(it.value.renewed, following))
        return len(candidates) < count

    def test(
        self, candidates: list[_Candidate], tested: _Candidate, point: TracePoint, goal: Callable[[_Candidate], Formula]
    ) -> None:
        """Drops `tested` unless its goal is proved at `point`. A counterexample also drops the others that fail."""
        goals = {each: goal(each) for each in candidates}
        answer = self.answer(point, goals[tested])
        if isinstance(answer, Model):
            candidates[:] = [other for other in candidates if answer.holds(goals[other])]
        if answer is not NoModel.IMPOSSIBLE:
            candidates[:] = [other for other in candidates if other != tested]

    def answer(self, point: TracePoint, goal: Formula) -> Model | NoModel:
        if goal is TRUE:
            return NoModel.IMPOSSIBLE
        conditions = point.conditions()
        known = set(conditions)
        leaves = goal.leaves.union(*(condition.leaves for condition in conditions))
        facts = self.within(point)
        for unsolved, candidates in sorted(self.candidates.items(), key=lambda item: item[0].back_edge.serial)[::-1]:
            kept = [it.of(it.value.result, ZERO) for it in candidates if it.value.result and not it.drift]
            outer = unsolved.entry.loops
            ended = unsolved.back_edge.serial < point.serial and outer == point.loops[: len(outer)]
            if ended and (kept := [fact for fact in kept if not leaves.isdisjoint(fact.leaves & self.owners.keys())]):
                entered = [condition for condition in unsolved.entry.conditions() if condition not in known]
                facts.append(~all_of(entered) | all_of(kept))
                leaves = leaves.union(*(fact.leaves for fact in kept))
        return self.solver.solve(self.run.launch.with_facts([~goal, *facts, *conditions]), quick=True)

    def within(self, point: TracePoint) -> list[Formula]:
        """The candidates of each loop around the point, for the current iteration."""
        return [
            candidate.of(candidate.value.head, iterations.counter)
            for unsolved, candidates in self.candidates.items()
            if (iterations := unsolved.back_edge.loops[-1]) in point.loops
            for candidate in candidates
        ]
