"""True statements about atoms and products, which linear arithmetic would otherwise take for unrelated variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from lanewise.logic.formulas import (
    TRUE,
    Formula,
    all_of,
    any_of,
    at_least,
    at_most,
    condition_of,
    either,
    equal,
    less,
)
from lanewise.logic.terms import MAX_DEGREE, Atom, Monomial, Term, bounds_of, product, term_of


def definition(atom: Atom) -> Formula:
    """What ties the value of `atom` to its arguments. Its range is not included."""
    value, args = term_of(atom), atom.args
    if atom.kind == "choice":
        return either(condition_of(atom), equal(value, args[0]), equal(value, args[1]))
    if atom.kind == "wrapped":
        low, high = atom.bounds
        return equal(value, args[0] - (args[0] - low) // (high - low + 1) * (high - low + 1))
    if atom.kind == "apply" and atom.function.bound is not None:
        return equal(value) | (equal(args[-1], 1) & less(value, atom.function.bound))
    if atom.kind not in ("quotient", "remainder"):
        return TRUE
    dividend, divisor = args
    quotient = dividend // divisor
    remainder = value if atom.kind == "remainder" else dividend - quotient * divisor
    adds_up = equal(dividend, quotient * divisor + remainder)
    positive = all_of([at_least(divisor, 1), adds_up, at_least(remainder), less(remainder, divisor)])
    negative = all_of([less(divisor, 0), adds_up, at_most(remainder, 0), less(divisor, remainder)])
    return any_of([positive, equal(divisor) & equal(value), negative])


def congruence(a: Atom, b: Atom) -> Formula:
    """For two applications of one function: equal arguments give equal results."""
    return any_of([equal(term_of(a), term_of(b)), *(~equal(x, y) for x, y in zip(a.args, b.args, strict=True))])


def product_lemmas(facts: Sequence[Formula], monomials: Sequence[Monomial]) -> Iterator[tuple[Term, bool]]:
    """Multiplies facts by factors: from `n - 1 - i >= 0` and `m >= 0` follows `n * m - m - i * m >= 0`.

    A lemma is made only if all its products are among `monomials` or their factors, so that it brings in few new
    variables. Each comes as `(term, is_equality)`, and says that the term is zero, or else at least zero.
    """
    monomials = [monomial for monomial in monomials if len(monomial) <= MAX_DEGREE]
    factors = {part: None for m in monomials for size in range(1, len(m)) for part in combinations(m, size)}
    known = {*monomials, *factors}
    terms = [(fact.term, fact.kind == "==") for fact in facts]
    for factor in factors:
        low, high = bounds_of(factor)
        terms += [(Term({factor: 1}) - low, False), (Term({factor: -1}) + high, False)]
    for factor in factors:
        signed = bounds_of(factor)[0] < 0
        for term, is_equality in terms:
            if (is_equality or not signed) and all(product(m, factor) in known for m in term.items if m):
                yield term * Term({factor: 1}), is_equality


def row_major_split(equality: Formula) -> Formula:
    """A case split that follows from an `equality` of the form `(a - b) * m + rest == 0`.

    That is what two equal row-major indices give. Either `a == b` and `rest == 0`, or `(a - b) * m` is at least a whole
    row of `m` away from zero. The bounds of the columns in `rest` then usually rule the second case out.
    """
    best: tuple[Term, Term, Term] | None = None
    for atom in equality.term.atoms:
        rows, rest = equality.term.factored(atom)
        signs = {factor > 0 for factor in rows.items.values()}
        if atom.bounds[0] >= 0 and len(signs) == 2 and (best is None or len(rows.items) > len(best[0].items)):
            best = rows, term_of(atom), rest
    if best is None:
        return TRUE
    return _rows_apart(best[0], best[1], equal(best[0]) & equal(best[2]))


def quotient_split(a: Atom, b: Atom) -> Formula:
    """For `x % d` and `y % d`: `x // d` equals `y // d`, or their products with `d` differ by at least `d`."""
    divisor = a.args[1]
    rows = a.args[0] // divisor - b.args[0] // divisor
    return _rows_apart(rows, divisor, equal(rows)) | less(divisor, 0) if rows.atoms else TRUE


def _rows_apart(rows: Term, length: Term, are_equal: Formula) -> Formula:
    """`are_equal`, which must follow from `rows == 0`, or else `rows * length` is at least `length` away from zero.

    It holds for any `length` that is not negative. If `rows` is always a multiple of some step, so is that distance.
    """
    step = rows.common_factor if rows.offset % rows.common_factor == 0 else 1
    above = at_least(rows, 1) & at_least(rows * length, length * step)
    below = at_most(rows, -1) & at_most(rows * length, length * -step)
    return any_of([are_equal, above, below])
