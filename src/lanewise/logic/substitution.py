"""Replaces atoms by terms, all at the same time, and simplifies the result."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.logic.formulas import Formula, at_least, choice, choose, condition_of, equal, map_comparisons
from lanewise.logic.ranges import within
from lanewise.logic.terms import ZERO, Atom, Term, apply, number, term_of, wrapped


class Substitution:
    """It caches its results, so use one for many terms.

    A term was simplified on the assumption that its atoms stay within their ranges. So a result means what the original
    does only where each replacement's value is within the range of the atom that it replaces.
    """

    def __init__(self, replacements: Mapping[Atom, Term]) -> None:
        self.atoms = dict(replacements)
        self.leaves = frozenset().union(*(atom.leaves for atom in replacements))
        self.keeps_ranges = all(within(term.bounds, atom.bounds) for atom, term in replacements.items())
        self.formulas: dict[Formula, Formula] = {}

    def term(self, term: Term) -> Term:
        if self.leaves.isdisjoint(term.leaves):
            return term
        total = ZERO
        for monomial, factor in term.items.items():
            part = self.atom(monomial[0]) if monomial else number(1)
            for atom in monomial[1:]:
                part *= self.atom(atom)
            total = total.plus(part, factor)
        return total

    def formula(self, formula: Formula) -> Formula:
        if self.leaves.isdisjoint(formula.leaves):
            return formula
        return map_comparisons(formula, self._comparison, self.formulas)

    def _comparison(self, comparison: Formula) -> Formula:
        if (term := self.term(comparison.term)) == comparison.term:
            return comparison
        return at_least(term) if comparison.kind == ">=" else equal(term) if comparison.kind == "==" else ~equal(term)

    def atom(self, atom: Atom) -> Term:
        if atom not in self.atoms:
            self.atoms[atom] = term_of(atom) if self.leaves.isdisjoint(atom.leaves) else self.rebuilt(atom)
        return self.atoms[atom]

    def rebuilt(self, atom: Atom) -> Term:
        args = tuple(map(self.term, atom.args))
        if atom.kind == "choice":
            condition = self.formula(condition_of(atom))
            # The old range may be tighter than `choose` would find, as for a minimum, so keep it if it still holds.
            if self.keeps_ranges and (args[0].atoms or args[1].atoms):
                return args[0] if args[0] == args[1] else choice(condition, args[0], args[1], atom.bounds)
            return choose(condition, *args)
        if args == atom.args:
            return term_of(atom)
        if atom.kind == "apply":
            return apply(atom.function, args)
        if atom.kind == "wrapped":
            return wrapped(args[0], atom.bounds)
        return args[0] // args[1] if atom.kind == "quotient" else args[0] % args[1]
