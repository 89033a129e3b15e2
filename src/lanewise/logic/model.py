"""Values for symbols and functions, and the evaluation of terms and formulas with them."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.logic.formulas import Formula, condition_of
from lanewise.logic.terms import Atom, Function, Term


class Model:
    """Takes the values of symbols and of function applications from `values`, and computes all other atoms.

    One that `values` leaves out is as near to zero as its range allows. Of several applications of a function to equal
    arguments, the first to be evaluated gives the value for all.
    """

    def __init__(self, values: Mapping[Atom, int]) -> None:
        self.given = values
        self.values: dict[Atom, int] = {}
        self.truths: dict[Formula, bool] = {}
        self.applications: dict[tuple[Function, tuple[int, ...]], Atom] = {}
        self.clashes: list[tuple[Atom, Atom]] = []
        """Pairs of applications evaluated so far that have equal arguments but were given different values."""

    def value(self, term: Term) -> int:
        total = 0
        for monomial, part in term.items.items():
            for atom in monomial:
                part *= self.atom(atom)
            total += part
        return total

    def holds(self, formula: Formula) -> bool:
        if formula.is_comparison:
            value = self.value(formula.term)
            return value >= 0 if formula.kind == ">=" else (value == 0) == (formula.kind == "==")
        if formula not in self.truths:
            self.truths[formula] = (all if formula.kind == "all" else any)(map(self.holds, formula.parts))
        return self.truths[formula]

    def atom(self, atom: Atom) -> int:
        if atom not in self.values:
            self.values[atom] = self._computed(atom)
        return self.values[atom]

    def _computed(self, atom: Atom) -> int:
        low, high = atom.bounds
        if atom.kind == "choice":
            return self.value(atom.args[not self.holds(condition_of(atom))])
        args = tuple(map(self.value, atom.args))
        if atom.kind == "wrapped":
            return (args[0] - low) % (high - low + 1) + low
        if atom.kind in ("quotient", "remainder"):
            return divmod(args[0], args[1])[atom.kind == "remainder"] if args[1] else 0
        value = min(max(self.given.get(atom, 0), low), high)
        if atom.kind == "apply" and (first := self.applications.setdefault((atom.function, args), atom)) is not atom:
            if atom in self.given and value != self.values[first]:
                self.clashes.append((first, atom))
            return self.values[first]
        return value
