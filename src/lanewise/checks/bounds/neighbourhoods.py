"""Finds a neighbourhood of an index from data that is guarded at one end of its axis and not at the other.

In `for step in range(-1, 2): if home + step < n: x[home + step]`, the guard shows that `home` is expected to reach the
array's edge. At the other edge, the same access is out of bounds although `home` itself is a good index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.checks.findings import HalfGuarded
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import Obligation
from lanewise.checks.witness import exact_values, size_measures, sizes_in, thread_in
from lanewise.ir.values import Value
from lanewise.logic.formulas import Formula, at_least
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.terms import Term, term_of

_MAX_NEIGHBOURS = 128


class _Neighbour(NamedTuple):
    """One run of an access whose index on some axis is data plus `offset`."""

    point: Obligation
    offset: Term
    lower: Formula
    upper: Formula


def _unwrapped(index: Term) -> Term:
    """A 32-bit sum may wrap, but is still a neighbour of the index that it started from."""
    wraps = (atom.args[0] for atom in index.atoms if atom.kind == "wrapped" and index == term_of(atom))
    return next(wraps, index)


def find_half_guarded(launch: LaunchFacts, points: Sequence[Obligation]) -> Iterator[HalfGuarded]:
    """`points` are all the runs of the checks that have neither a proof nor a witness."""
    groups: defaultdict[tuple[Value, Term], list[_Neighbour]] = defaultdict(list)
    for point, goal in ((run, each) for run in points[:_MAX_NEIGHBOURS] for each in run.goals):
        for lower, upper in (goal.parts, goal.parts[::-1]) if goal.kind == "all" and len(goal.parts) == 2 else ():
            index = _unwrapped(lower.term)
            offset = Term({atoms: k for atoms, k in index.items.items() if not any(x.inexactness for x in atoms)})
            centre = index - offset
            if lower.kind == ">=" and list(centre.items.values()) == [1] and offset.items:
                groups[point.op.result, centre].append(_Neighbour(point, offset, lower, upper))
    # A budget of its own, so that no proof depends on this search.
    solver = Solver()

    def reaching(neighbours: Sequence[_Neighbour], sign: int) -> _Neighbour | None:
        for each in neighbours:
            exact = [condition for condition in each.point.conditions() if not condition.inexactness]
            query = [at_least(each.offset * sign, 1), *exact, *launch.witness_facts()]
            if isinstance(solver.solve(query, quick=True), Model):
                return each
        return None

    def is_guarded(point: Obligation, bound: Formula) -> bool:
        return solver.impossible([~bound, *point.conditions()], quick=True)

    for (_, centre), neighbours in groups.items():
        if not any({each.lower, each.upper} & {*each.point.conditions()} for each in neighbours):
            continue
        if not ((below := reaching(neighbours, -1)) and (above := reaching(neighbours, 1))):
            continue
        is_upper_guarded = is_guarded(above.point, above.upper)
        if is_upper_guarded == is_guarded(below.point, below.lower):
            continue
        point, bound = (below.point, below.lower) if is_upper_guarded else (above.point, above.upper)
        centre_fits = at_least(centre) & at_least(above.upper.term + above.lower.term, centre)
        query = [~bound, centre_fits, *point.conditions(), *launch.witness_facts()]
        if isinstance(model := solver.solve(query, quick=True), Model):
            model = solver.smallest(query, model, [*size_measures(launch), *launch.block, launch.rank])
            call = sizes_in(launch, model), thread_in(launch, model.value), exact_values(point.shown, model.value)
            yield HalfGuarded(point.op.span, point.op, *call, (), None, lacks_lower=is_upper_guarded)
