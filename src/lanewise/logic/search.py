"""Looks for a model or a proof without Z3, by linear arithmetic and case splits.

A case is a set of comparisons that are assumed, and a list of disjunctions that are still open. Its comparisons are
*relaxed* to a linear system: each atom and each product of atoms becomes a variable, and lemmas tie those together. The
relaxation has every solution that the case has, and perhaps more. So if it has none, the case is impossible. If its
solution satisfies the original formulas, that is a model. Otherwise the search takes a disjunction that the solution
breaks, and tries each of its parts as a new case. With no disjunction left, the answer is unknown.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence

from lanewise.logic.budget import Budget, BudgetExhausted
from lanewise.logic.formulas import FALSE, Formula, any_of, at_least, at_most
from lanewise.logic.lemmas import congruence, definition, product_lemmas, quotient_split, row_major_split
from lanewise.logic.linear import Row, solve_linear
from lanewise.logic.model import Model
from lanewise.logic.terms import Atom, Monomial, Term, bounds_of

_MAX_SPLITS = 60


class NoModel(enum.Enum):
    IMPOSSIBLE = enum.auto()
    UNKNOWN = enum.auto()


def search(formulas: Sequence[Formula], budget: Budget, definitions: dict[Atom, Formula]) -> Model | NoModel:
    """`definitions` is a cache of `lemmas.definition`, which the caller keeps from one search to the next."""
    try:
        return _Case(formulas, budget, definitions).assuming(formulas).decide(0)
    except BudgetExhausted:
        return NoModel.UNKNOWN


def verified(values: dict[Atom, int], formulas: Sequence[Formula]) -> Model | None:
    """The model with these values, if the formulas hold in it and each function keeps to its bound."""
    model = Model(values)
    if not all(map(model.holds, formulas)):
        return None
    bounded = [atom for atom in model.values if atom.kind == "apply" and atom.function.bound is not None]
    return model if all(model.holds(definition(atom)) for atom in bounded) else None


class _Case:
    def __init__(self, goal: Sequence[Formula], budget: Budget, definitions: dict[Atom, Formula]) -> None:
        self.goal, self.budget, self.definitions = goal, budget, definitions
        self.known: dict[Formula, None] = {}
        """All that this case assumes. Dictionaries serve as ordered sets, so that the search is repeatable."""
        self.facts: list[Formula] = []
        """The comparisons among those."""
        self.atoms: dict[Atom, None] = {}
        self.disjunctions: list[Formula] = []
        """The disjunctions that are still open."""
        self.splits: list[Formula] = []
        """Lemmas about row-major indices, which are split on before any other disjunction."""

    def assuming(self, formulas: Iterable[Formula]) -> _Case:
        case = _Case(self.goal, self.budget, self.definitions)
        case.known, case.atoms = dict(self.known), dict(self.atoms)
        case.facts, case.disjunctions, case.splits = list(self.facts), list(self.disjunctions), list(self.splits)
        for formula in formulas:
            case.add(formula)
        return case

    def add(self, formula: Formula) -> None:
        if formula in self.known:
            return
        self.known[formula] = None
        self.budget.spent += 1
        if formula.kind == "all":
            for part in formula.parts:
                self.add(part)
        elif formula.kind == "any":
            self.disjunctions.append(formula)
        elif formula.kind == "!=":
            self.add(any_of([at_most(formula.term, -1), at_least(formula.term, 1)]))
        else:
            self.facts.append(formula)
            if formula.kind == "==" and formula.term.degree > 1 and (split := row_major_split(formula)).kind == "any":
                self.splits.append(split)
            for atom in formula.term.atoms:
                if atom not in self.atoms:
                    self.add_atom(atom)

    def add_atom(self, atom: Atom) -> None:
        """Assumes its definition, and relates a remainder to the first earlier one by the same variable divisor."""
        earlier = list(self.atoms) if atom.kind == "remainder" and atom.args[1].atoms else []
        self.atoms[atom] = None
        if atom not in self.definitions:
            self.definitions[atom] = definition(atom)
        self.add(self.definitions[atom])
        for other in earlier:
            if other.kind == "remainder" and other.args[1] == atom.args[1]:
                return self.add(quotient_split(other, atom))

    def decide(self, depth: int) -> Model | NoModel:
        self.propagate()
        if FALSE in self.known or (values := self.solve_relaxation()) is None:
            return NoModel.IMPOSSIBLE
        if model := verified(values, self.goal):
            return model
        if depth == _MAX_SPLITS or (disjunction := self.next_split(values)) is None:
            return NoModel.UNKNOWN
        if disjunction.kind != "any":
            return self.assuming([disjunction]).decide(depth + 1)
        outcome = NoModel.IMPOSSIBLE
        for at, part in enumerate(disjunction.parts):
            # Earlier parts have been tried, so their negations may be assumed. Only those that add no split are.
            excluded = [~earlier for earlier in disjunction.parts[:at] if earlier.kind in (">=", "!=")]
            found = self.assuming([part, *excluded]).decide(depth + 1)
            if isinstance(found, Model):
                return found
            outcome = found if found is NoModel.UNKNOWN else outcome
        return outcome

    def propagate(self) -> None:
        """Unit propagation: drops each disjunction that holds already, and assumes a part that is the only one left."""
        pending, self.disjunctions = self.disjunctions, []
        progress = False
        for disjunction in pending:
            self.budget.spent += 1
            if any(part in self.known for part in disjunction.parts):
                continue
            left = [part for part in disjunction.parts if not any(~inner in self.known for inner in part.conjuncts)]
            if len(left) > 1:
                self.disjunctions.append(disjunction)
            else:
                self.add(any_of(left))
                progress = progress or bool(left)
        if progress:
            self.propagate()

    def next_split(self, values: dict[Atom, int]) -> Formula | None:
        """What to split on, preferably something that rules out `values`, the solution of the relaxation."""
        if self.splits:
            return self.splits.pop(0)
        # This model takes every atom's value as given, where the next one computes quotients and the like.
        relaxed = Model(values)
        relaxed.values = dict(values)
        for at, disjunction in enumerate(self.disjunctions):
            if not relaxed.holds(disjunction):
                return self.disjunctions.pop(at)
        model = Model(values)
        for atom in self.atoms:
            model.atom(atom)
        for clash in model.clashes:
            if (lemma := congruence(*clash)) not in self.known:
                return lemma
        return self.disjunctions.pop(0) if self.disjunctions else None

    def solve_relaxation(self) -> dict[Atom, int] | None:
        """A candidate solution of the linear relaxation, or None if that is proved to have none."""
        variables: dict[Monomial, int] = {(): 0}
        for atom in sorted(self.atoms, key=lambda atom: atom.serial):
            variables[atom,] = len(variables)

        def row(term: Term) -> Row:
            return {variables.setdefault(monomial, len(variables)): factor for monomial, factor in term.items.items()}

        equalities: list[Row] = []
        inequalities: list[Row] = []
        for fact in self.facts:
            (equalities if fact.kind == "==" else inequalities).append(row(fact.term))
        lemmas: list[Row] = []
        if nonlinear := [monomial for monomial in variables if len(monomial) > 1]:
            self.budget.spent += len(nonlinear) * len(self.facts)
            for term, is_equality in product_lemmas(self.facts, nonlinear):
                (equalities if is_equality else lemmas).append(row(term))
        for monomial, variable in variables.items():
            if monomial:
                low, high = bounds_of(monomial)
                inequalities.append({variable: 1, 0: -low} if low else {variable: 1})
                inequalities.append({variable: -1, 0: high} if high else {variable: -1})
        solution = solve_linear(equalities, inequalities, lemmas, len(variables), self.budget)
        return None if solution is None else {atom: solution[variables[atom,]] for atom in self.atoms}
