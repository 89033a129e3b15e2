"""Turns equalities between flat indices into equalities between their digits, and back.

A race needs two threads with equal indices. An index that is built from digits, as `(i * m + j) * k + l`, is equal only
if each digit is. And where the digits were split off a number by `//` and `%`, in any order, the numbers are equal.
Both steps give linear equalities, which the search then decides at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.logic.polynomial_bounds import PolynomialBounds
from lanewise.logic.terms import MAX_DEGREE, ONE, ZERO, Atom, Term, term_of


def may_be_flat_index(term: Term) -> bool:
    """Whether it has a product or a division by a variable. A factor of 0 or 1 makes a choice, not a digit."""
    products = (monomial for monomial in term.items if len(monomial) > 1)
    return any(atom.has_products for atom in term.atoms) or any(
        sum(atom.bounds != (0, 1) for atom in monomial) > 1 for monomial in products
    )


def digit_equalities(zeros: Sequence[Term], bounds: PolynomialBounds) -> list[Term]:
    """Simpler terms that are zero wherever all of `zeros` are, and the facts of `bounds` hold."""
    normalise = _Normaliser(bounds)
    return _solved([normalise.term(digit) for zero in zeros for digit in _digits(zero, bounds)])


def _digits(zero: Term, bounds: PolynomialBounds) -> Iterator[Term]:
    """From `rows * base + rest == 0`, where `rest` is less than `base` away from zero, both are zero."""
    if zero.degree > 1:
        divisors = [atom.args[1] for atom in zero.atoms if atom.kind == "remainder" and atom.args[1].atoms]
        factors = [term_of(atom) for atom in sorted(zero.atoms, key=bounds.rank)]
        splits = [(base, *zero.divided(base)) for base in dict.fromkeys([*divisors, *factors])]
        for base, rows, rest in sorted(splits, key=lambda split: len(split[2].items)):
            if len(rows.items) < 2:
                continue
            # Rows that are always a multiple of some step apart leave that much more room.
            base *= math.gcd(*rows.items.values())
            if bounds.is_natural(base - 1 - rest) and bounds.is_natural(base - 1 + rest):
                yield from _digits(rows, bounds)
                yield from _digits(rest, bounds)
                return
    yield zero


class _Normaliser:
    """Rewrites each digit of a number `i` in terms of `i` and the quotients `i // d`, however it was computed."""

    def __init__(self, bounds: PolynomialBounds) -> None:
        self.bounds = bounds
        self.atoms: dict[Atom, Term] = {}

    def term(self, term: Term) -> Term:
        total = ZERO
        for monomial, factor in term.items.items():
            part = ONE
            for atom in monomial:
                part *= self.atom(atom)
            self.bounds.budget.spent += len(part.items)
            self.bounds.budget.check()
            total = total.plus(part, factor)
        return total

    def atom(self, atom: Atom) -> Term:
        if atom not in self.atoms:
            self.atoms[atom] = term_of(atom)
            if atom.kind in ("quotient", "remainder") and self.bounds.is_positive(atom.args[1]):
                dividend, divisor = self.term(atom.args[0]), atom.args[1]
                quotient = self.quotient(dividend, divisor)
                self.atoms[atom] = quotient if atom.kind == "quotient" else dividend - quotient * divisor
        return self.atoms[atom]

    def quotient(self, dividend: Term, divisor: Term) -> Term:
        """Multiples of the positive `divisor` move out, and `(a + b // c) // d` becomes `(a * c + b) // (c * d)`."""
        whole, rest = dividend.divided(divisor)
        for atom in sorted(rest.atoms, key=self.bounds.rank, reverse=True):
            if atom.kind == "quotient" and rest.items.get((atom,)) == 1:
                inner, size = atom.args
                if size.degree + max(divisor.degree, rest.degree) <= MAX_DEGREE and self.bounds.is_positive(size):
                    self.bounds.budget.spent += len(rest.items)
                    self.bounds.budget.check()
                    self.bounds.assume([size * divisor - 1])
                    return whole + self.quotient((rest - term_of(atom)) * size + inner, size * divisor)
        return whole + rest // divisor


def _solved(zeros: list[Term]) -> list[Term]:
    """Gaussian elimination: each linear equality is solved for its most deeply nested atom, and put into the others."""
    done = []
    while zeros := sorted((zero for zero in zeros if zero.items), key=lambda zero: (zero.degree, len(zero.items))):
        zero, *zeros = zeros
        if zero.degree == 1 and zero.offset % zero.common_factor == 0:
            zero = zero.scaled_down(zero.common_factor)
        done.append(zero)
        units = [atom for atom in zero.atoms if zero.degree == 1 and abs(zero.items[atom,]) == 1]
        if units:
            pivot = max(units, key=lambda atom: (atom.depth, atom.serial))
            zeros = [other - other.factored(pivot)[0] * zero * zero.items[pivot,] for other in zeros]
    return done
