"""Looks for the smallest call and threads that show a race.

A witness that uses only sizes and threads is certain. Failing that, it may also choose the integer arguments, and
failing that, the way that conditions on data go. It never chooses data for an index.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lanewise.checks.findings import DataRace, PossibleRace, RaceUnlessEqual, RacingAccess, Reason
from lanewise.checks.races.lookups import unwrapped
from lanewise.checks.races.peers import Peer, RaceQuery
from lanewise.checks.symbolic.dependences import Dependences, Expression, no_overflow
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import Obligation, SymbolicAccess
from lanewise.checks.witness import GAVE_UP, dependence, size_measures, sizes_in, thread_in
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean
from lanewise.logic.formulas import (
    FALSE,
    TRUE,
    Formula,
    all_of,
    at_least,
    at_most,
    choice,
    exact_or_data_part,
    exact_part,
    map_comparisons,
)
from lanewise.logic.model import Model
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Term, number, term_of


class RaceWitness(NamedTuple):
    finding: DataRace
    model: Model
    peer: Peer


class WitnessSearch:
    def __init__(self, run: SymbolicExecutor, solver: Solver, dependences: Dependences) -> None:
        self.launch, self.solver, self.dependences = run.launch, solver, dependences
        self.obligations = [point for point in run.points if isinstance(point, Obligation)]

    def is_determined(self, expression: Expression) -> bool:
        """Whether the sizes, the threads and the integer arguments decide it."""
        return all(leaf in self.launch.arguments for leaf in expression.leaves if leaf.inexactness)

    def determined_part(self, formula: Formula) -> Formula:
        """As `exact_part`, but it keeps the comparisons whose only unknowns are integer arguments."""
        if self.is_determined(formula):
            return formula
        return map_comparisons(formula, lambda part: part if self.is_determined(part) else FALSE, {})

    def certain(self, query: RaceQuery, needed: Sequence[Formula]) -> RaceWitness | None:
        formulas = [*map(exact_part, query.meet), *query.unequal, *needed, *map(exact_part, query.paths)]
        return self._smallest(DataRace, query, formulas, None)

    def possible(self, query: RaceQuery, values_differ: Formula, *, on_data: bool) -> RaceWitness | None:
        """`values_differ` makes sure that two stores differ. With `on_data`, the threads may need data to get there."""
        meet = [*map(self.determined_part, query.meet), *query.unequal]
        if any(formula.inexactness for formula in query.meet):
            # A huge stride that overflows makes almost any two indices equal, and says nothing about the kernel.
            meet += no_overflow(query.meet)
        determined = [*map(self.determined_part, query.paths)]
        found = self._smallest(PossibleRace, query, [*meet, values_differ, *determined], None)
        if not found and values_differ is not TRUE:
            found = self._smallest(RaceUnlessEqual, query, [*meet, *determined], dependence(query.unequal) or GAVE_UP)
        if found or not on_data or determined == query.paths:
            return found
        # A collective may choose one thread of its group, but it cannot choose between two blocks.
        guarded = [*map(exact_or_data_part if query.peer.sync_order else self.dependences.data_part, query.paths)]
        guarded += self._early_iterations(query)
        return self._smallest(PossibleRace, query, [*meet, *guarded], dependence(query.paths) or GAVE_UP)

    def _early_iterations(self, query: RaceQuery) -> Iterator[Formula]:
        """To let a loop over a length from memory run far would be to choose data for the index that it counts."""
        for access, counter_in in ((query.first, lambda term: term), (query.second, query.peer.terms.term)):
            for loop in access.loops:
                is_index = any(loop.counter.atom in index.leaves for index in access.indices)
                tests = (part.term for formula in loop.control[:2] for part in formula.comparisons())
                if is_index and self.dependences.is_from_data(
                    [x for x in tests if loop.counter.atom in unwrapped(x).atoms]
                ):
                    yield at_most(counter_in(loop.counter), 1)

    def _smallest(
        self, kind: type[DataRace], query: RaceQuery, formulas: list[Formula], condition: Reason | None
    ) -> RaceWitness | None:
        if FALSE in formulas:
            return None
        launch, a, b, other = self.launch, query.first, query.second, query.peer.terms
        arguments = self._arguments_in(formulas)
        facts = launch.witness_facts()
        facts += [other.formula(fact) for fact in facts]
        facts += [fact for fact in launch.facts if not fact.leaves.isdisjoint(launch.arguments)]
        formulas = [*formulas, *facts]
        if not isinstance(model := self.solver.solve(formulas), Model):
            return None
        if arguments:
            # If it can, the witness passes the earlier checks, so that the race is the first thing to go wrong.
            passing = [self._checks_pass(a, a.serial), other.formula(self._checks_pass(b, b.serial))]
            # A race at a length of 0 or less is easy to dismiss, so positive arguments come next.
            positive = [at_least(term_of(atom), 1) for atom in arguments]
            for wish in (passing, positive):
                if all(map(model.holds, wish)):
                    formulas = [*formulas, *wish]
                elif isinstance(better := self.solver.solve([*formulas, *wish], quick=True), Model):
                    formulas, model = [*formulas, *wish], better
        blocks = sum(launch.block, ZERO)
        writer = launch.rank if isinstance(a.op, n.Store) or isinstance(b.op, n.Load) else other.term(launch.rank)
        places = [blocks + other.term(blocks), launch.rank + other.term(launch.rank), writer, blocks]
        iterations = [*(loop.counter for loop in a.loops), *(other.term(loop.counter) for loop in b.loops)]
        measures = [*size_measures(launch), *map(_magnitude, arguments), *places, *iterations]
        model = self.solver.smallest(formulas, model, measures)
        if arguments or launch.fixed:
            model = self._with_room(query, formulas, model)
        return RaceWitness(self._finding(kind, query, model, condition, arguments), model, query.peer)

    def _with_room(self, query: RaceQuery, formulas: Sequence[Formula], model: Model) -> Model:
        """The same witness, with arrays that are long enough for the arguments if only their sizes need to change."""
        passing = [self._checks_pass(query.first), query.peer.terms.formula(self._checks_pass(query.second))]
        if all(map(model.holds, passing)):
            return model
        sizes = size_measures(self.launch)
        leaves = frozenset().union(*(formula.leaves for formula in (*formulas, *passing))) - sizes[0].leaves
        kept = {leaf: model.atom(leaf) for leaf in leaves if isinstance(leaf, Atom)}
        same = Substitution({atom: number(value) for atom, value in kept.items()})
        wanted = [*map(same.formula, (*formulas, *passing))]
        if not isinstance(larger := self.solver.solve(wanted, quick=True), Model):
            return model
        return Model({**self.solver.smallest(wanted, larger, sizes).given, **kept})

    def _arguments_in(self, formulas: Iterable[Formula]) -> list[Atom]:
        """Those that matter by themselves, and not only beside data."""
        comparisons = (part for formula in formulas if formula.inexactness for part in formula.comparisons())
        leaves = frozenset().union(*(part.leaves for part in comparisons if self.is_determined(part)))
        return [atom for atom in self.launch.arguments if atom in leaves]

    def _checks_pass(self, access: SymbolicAccess, before: float = math.inf) -> Formula:
        """That no argument makes a check fail in the same iterations as `access`, up to the serial number `before`."""
        passes = [
            ~all_of(check.state.path) | all_of(check.goals)
            for check in self.obligations
            if check.serial < before and check.loops == access.loops[: len(check.loops)]
        ]
        return all_of(each for each in passes if (each.inexactness or self.launch.fixed) and self.is_determined(each))

    def _finding(
        self, kind: type[DataRace], query: RaceQuery, model: Model, condition: Reason | None, arguments: Sequence[Atom]
    ) -> DataRace:
        launch, a, b, other = self.launch, query.first, query.second, query.peer.terms

        def theirs(term: Term) -> int:
            return model.value(other.term(term))

        first, second = (
            RacingAccess(
                access.op,
                thread_in(launch, value),
                tuple(value(index) if self.is_determined(index) else None for index in access.indices),
            )
            for access, value in ((a, model.value), (b, theirs))
        )
        differ = any(model.value(loop.counter) != theirs(loop.counter) for loop in a.loops if loop in b.loops)
        values = [(launch.arguments[atom], model.atom(atom)) for atom in arguments]
        named = tuple((value.name, bool(given) if value.type is boolean else given) for value, given in values)
        return kind(b.op.span, sizes_in(launch, model), first, second, a.indices == b.indices, differ, condition, named)


def _magnitude(argument: Atom) -> Term:
    """Orders its values as 0, 1, -1, 2, -2 and so on."""
    value, most = term_of(argument), max(map(abs, argument.bounds))
    return choice(at_least(value, 1), value * 2, value * -2 + 1, (1, 2 * most + 1))
