"""Proves that a polynomial is not negative by putting in a bound for one atom after another.

This is the range test of Blume and Eigenmann. For `row * m + column < n * m`, it replaces `column` by `m - 1` and then
`row` by `n - 1`, which leaves `0 >= 0`. Atoms go in the reverse order of their making, since a loop's counter is
bounded by the thread's coordinates, and those by the sizes. Each step subtracts a multiple of a fact, so whatever the
search picks, it can only fail to find a proof.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count, islice

from lanewise.logic.budget import Budget
from lanewise.logic.formulas import Formula, at_least, at_most, condition_of
from lanewise.logic.terms import MAX_DEGREE, Atom, Term, term_of

_MAX_BOUNDS_PER_PROOF = 60
_MAX_BOUNDS_PER_QUOTIENT = 12
_MAX_NESTED_PROOFS = 2
_LOOSE_CONSTANT = 1 << 14
"""A fact with a constant this large, such as the limit of a type, is seldom the one that is needed."""


class PolynomialBounds:
    """What follows from the comparisons among `formulas`. Its methods raise `BudgetExhausted`."""

    def __init__(self, formulas: Sequence[Formula], budget: Budget) -> None:
        self.budget = budget
        self.facts: dict[Term, None] = {}
        """Terms that are not negative."""
        self.facts_with: dict[Atom, list[Term]] = {}
        self.ranks: dict[Atom, tuple[int, int, int]] = {}
        self.defined: set[Atom] = set()
        self.proved: set[Term] = set()
        self.tried: set[tuple[Term, int]] = set()
        self.doubted: set[Term] = set()
        """Those for which a proof that they are positive has been tried."""
        for formula in formulas:
            if formula.kind in (">=", "=="):
                self.assume([formula.term, -formula.term] if formula.kind == "==" else [formula.term])

    def assume(self, terms: Iterable[Term]) -> None:
        for term in terms:
            if term not in self.facts:
                self.facts[term] = None
                for atom in term.atoms:
                    self.facts_with.setdefault(atom, []).append(term)

    def is_natural(self, term: Term, depth: int = 0) -> bool:
        """Whether `term >= 0` is proved."""
        if term.bounds[0] >= 0 or term in self.proved:
            return True
        if depth > _MAX_NESTED_PROOFS or (term, depth) in self.tried:
            return False
        self.tried.add((term, depth))
        bounds = islice(self.lower_bounds(term, depth), _MAX_BOUNDS_PER_PROOF >> 2 * depth)
        # An integer that is above -1 is at least 0.
        if is_proved := any((bound + scale).bounds[0] > 0 for scale, bound in bounds):
            self.proved.add(term)
        return is_proved

    def is_positive(self, term: Term) -> bool:
        if term.bounds[0] > 0 or term - 1 in self.facts:
            return True
        if term in self.doubted:
            return False
        self.doubted.add(term)
        if self.is_natural(term, 1) and (self.is_nonzero(term) or self.is_natural(term - 1, 1)):
            self.assume([term - 1])
        return term - 1 in self.facts

    def is_nonzero(self, term: Term) -> bool:
        """Where `quotient * term + rest >= 0` and `rest < 0`, the term cannot be zero."""
        related = [bound for known in self.facts if term.leaves <= known.leaves for bound in _without_rounding(known)]
        for fact in related:
            self.budget.spent += 1
            self.budget.check()
            quotient, rest = fact.divided(term)
            if quotient.items and rest.items and rest.bounds[1] <= 0 and self.is_positive(-rest):
                return True
        return False

    def rank(self, atom: Atom) -> tuple[int, int, int]:
        """Higher for an atom that goes first: it depends on a later symbol, or else is more deeply nested."""
        if atom not in self.ranks:
            inner = [self.rank(each)[0] for arg in atom.args for each in arg.atoms if atom.kind != "apply"]
            self.ranks[atom] = max(inner, default=atom.serial), atom.depth, atom.serial
        return self.ranks[atom]

    def lower_bounds(self, term: Term, depth: int) -> Iterator[tuple[int, Term]]:
        """Pairs `(k, bound)` with `k * term >= bound`. The fewer second choices led to one, the sooner it comes."""
        order, seen = count(0, -1), {term}
        pending = [(0, next(order), 1, term, frozenset[Term]())]
        while pending:
            detours, _, scale, term, used = heappop(pending)
            yield scale, term
            for place, (fact, factor, bound) in enumerate(self.steps(term, used, depth) if term.atoms else ()):
                if bound not in seen and bound.degree <= MAX_DEGREE:
                    seen.add(bound)
                    heappush(pending, (detours + place, next(order), scale * factor, bound, used | {fact}))

    def steps(self, term: Term, used: frozenset[Term], depth: int) -> list[tuple[Term, int, Term]]:
        """The ways to take the next atom out of `term`, best first: each is a fact, and what `step` makes of it."""
        for each in term.atoms:
            self.define(each)
        atom = max(term.atoms, key=self.rank)
        slope, value, (low, high) = term.factored(atom)[0], term_of(atom), atom.bounds
        facts = [fact for fact in (*self.facts_with.get(atom, ()), value - low, -value + high) if fact not in used]
        self.budget.spent += len(facts)
        self.budget.check()

        def cost(step: tuple[Term, int, Term]) -> tuple[bool, bool, bool, int]:
            fact, factor, bound = step
            goes_back = any(self.rank(each) > self.rank(atom) for each in bound.atoms)
            return goes_back, abs(fact.offset) >= _LOOSE_CONSTANT, factor > 1, len(bound.items)

        steps = ((fact, *step) for fact in facts if (step := self.step(term, slope, fact, atom, depth)))
        return sorted(steps, key=cost)

    def step(self, term: Term, slope: Term, fact: Term, atom: Atom, depth: int) -> tuple[int, Term] | None:
        """`(k, bound)` with `k * term >= bound`, where the multiple of `fact` that is subtracted takes `atom` out."""
        fact_slope, factor = fact.factored(atom)[0], 1
        times, rest = slope.divided(fact_slope)
        if rest.items and fact_slope.degree <= slope.degree:
            factor = fact_slope.common_factor or abs(fact_slope.offset)
            times, rest = (slope * factor).divided(fact_slope)
        if rest.items or times.bounds[1] <= 0 or not self.is_natural(times, depth + 1):
            return None
        return factor, term * factor - times * fact

    def define(self, atom: Atom) -> None:
        """Assumes the bounds that follow from what `atom` is."""
        if atom in self.defined:
            return
        self.defined.add(atom)
        value, args = term_of(atom), atom.args
        for fact in list(self.facts_with.get(atom, ())) if atom.bounds[0] >= 0 else ():
            # A factor is at most its product with something positive.
            slope, rest = fact.factored(atom)
            if slope.atoms and len(fact.items) == 2 and slope.bounds[1] <= 0 and self.is_positive(-slope):
                self.assume([rest - value])
        if atom.kind == "choice":
            if condition_of(atom) == at_most(*args):
                self.assume(arg - value for arg in args)
            elif condition_of(atom) == at_least(*args):
                self.assume(value - arg for arg in args)
        elif atom.kind in ("quotient", "remainder") and self.is_positive(args[1]):
            dividend, divisor = args
            rest = dividend - dividend // divisor * divisor
            if atom.kind == "remainder":
                self.assume([divisor - 1 - value, rest - value, value - rest])
            else:
                self.assume([*self.quotient_bounds(value, dividend, divisor), rest, divisor - 1 - rest])
            if value.bounds[0] < 0 and (atom.kind == "remainder" or self.is_natural(dividend, 1)):
                self.assume([value])

    def quotient_bounds(self, quotient: Term, dividend: Term, divisor: Term) -> list[Term]:
        """From `i < n * m` follows `i // m <= n - 1`. No sum of facts gives that, since it rounds."""
        found = []
        for scale, bound in islice(self.lower_bounds(-dividend, 1), _MAX_BOUNDS_PER_QUOTIENT):
            share, rest = (-bound).divided(divisor * scale)
            if share.items and rest.bounds[1] <= 0:
                found.append(share - quotient - int(self.is_natural(-rest - 1, _MAX_NESTED_PROOFS)))
        return found


def _without_rounding(fact: Term) -> Iterator[Term]:
    """The fact, and what it says of `n` where it has `n // 4` with a positive coefficient."""
    yield fact
    for atom in fact.atoms:
        factor = fact.items.get((atom,), 0)
        if atom.kind == "quotient" and factor > 0 and (size := atom.args[1].constant or 0) > 0:
            yield fact * size + (atom.args[0] - term_of(atom) * size) * factor
