"""Formulas over terms, and the terms that depend on a formula, such as `a if condition else b`.

A formula is in negation normal form: comparisons with zero, joined by "all" and "any". The functions that build one
also simplify it, using the ranges of its terms, so many questions are decided before they reach the solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Literal, TypeAlias

from lanewise.logic import ranges
from lanewise.logic.terms import ONE, ZERO, Atom, Inexactness, Leaves, Node, Term, atom_term

FormulaKind: TypeAlias = Literal[">=", "==", "!=", "all", "any"]


class Formula:
    """Either `term` compared with zero, or the conjunction or disjunction of `parts`. The functions below build one."""

    def __init__(self, kind: FormulaKind, term: Term = ZERO, parts: tuple[Formula, ...] = ()) -> None:
        self.kind, self.term, self.parts = kind, term, parts
        self.is_comparison = kind not in ("all", "any")
        self._key = term if self.is_comparison else frozenset(parts)
        self._hash = hash((kind, self._key))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Formula)
            and self._hash == other._hash
            and (self.kind, self._key) == (other.kind, other._key)
        )

    def __repr__(self) -> str:
        return f"{self.term} {self.kind} 0" if self.is_comparison else f"{self.kind}{list(self.parts)}"

    @property
    def _nodes(self) -> tuple[Node, ...]:
        return self.parts or (self.term,)

    @cached_property
    def inexactness(self) -> Inexactness:
        return max(node.inexactness for node in self._nodes)

    @cached_property
    def leaves(self) -> Leaves:
        return frozenset().union(*(node.leaves for node in self._nodes))

    @cached_property
    def depth(self) -> int:
        return max(node.depth for node in self._nodes) + (not self.is_comparison)

    @cached_property
    def has_products(self) -> bool:
        return any(node.has_products for node in self._nodes)

    @cached_property
    def negation(self) -> Formula:
        if self.kind == ">=":
            return Formula(">=", -self.term - 1)
        if self.is_comparison:
            return Formula("!=" if self.kind == "==" else "==", self.term)
        if not self.parts:
            return FALSE if self is TRUE else TRUE
        opposite = Formula("any" if self.kind == "all" else "all", parts=tuple(~part for part in self.parts))
        opposite.negation = self
        return opposite

    def __invert__(self) -> Formula:
        return self.negation

    def __and__(self, other: Formula) -> Formula:
        return all_of((self, other))

    def __or__(self, other: Formula) -> Formula:
        return any_of((self, other))

    @property
    def conjuncts(self) -> tuple[Formula, ...]:
        return self.parts if self.kind == "all" else (self,)

    def comparisons(self) -> Iterator[Formula]:
        seen, pending = {self}, [self]
        while pending:
            formula = pending.pop()
            if formula.is_comparison:
                yield formula
            pending.extend(part for part in formula.parts if part not in seen)
            seen.update(formula.parts)


TRUE, FALSE = Formula("all"), Formula("any")


def all_of(parts: Iterable[Formula]) -> Formula:
    return _connected("all", parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _connected("any", parts)


def _connected(kind: Literal["all", "any"], given: Iterable[Formula]) -> Formula:
    """The conjunction or disjunction, flattened and without redundant parts."""
    neutral, absorbing = (TRUE, FALSE) if kind == "all" else (FALSE, TRUE)
    parts: dict[Formula, None] = {}
    for part in given:
        if part is absorbing:
            return absorbing
        parts.update(dict.fromkeys(part.parts if part.kind == kind else (part,)))
    if len(parts) < 2:
        return next(iter(parts), neutral)
    for part in parts:
        if ~part in parts:
            return absorbing
        # `a or (not a and b)` is `a or b`, and `a or (a and b)` is `a`.
        if any(inner in parts for inner in part.parts):
            return _connected(kind, (other for other in parts if other is not part))
        if len(kept := [inner for inner in part.parts if ~inner not in parts]) < len(part.parts):
            shorter = any_of(kept) if kind == "all" else all_of(kept)
            return _connected(kind, (shorter if other is part else other for other in parts))
    return Formula(kind, parts=tuple(parts))


def _comparison(kind: Literal[">=", "=="], term: Term) -> Formula:
    """`term >= 0` or `term == 0` in a canonical form, so that equivalent comparisons are often equal objects."""
    low, high = term.bounds
    if low >= 0 and (kind == ">=" or high == 0):
        return TRUE
    if high < 0 or (kind == "==" and low > 0):
        return FALSE
    if kind == "==" and 0 in (low, high):
        return _comparison(">=", -term if low == 0 else term)
    is_one_choice = len(term.atoms) == 1 and term.atom.kind == "choice" and term.degree == 1
    if is_one_choice and not any(arm.atoms for arm in term.atom.args):
        # Comparing a choice between two constants only tests its condition.
        then, otherwise = (_comparison(kind, arm * term.items[term.atom,] + term.offset) for arm in term.atom.args)
        return either(condition_of(term.atom), then, otherwise)
    common = term.common_factor
    if kind == "==":
        if term.offset % common:
            return FALSE
        # `t == 0` and `-t == 0` are the same, so the leading coefficient is made positive.
        leading = max((m for m in term.items if m), key=lambda monomial: [atom.serial for atom in monomial])
        common = common if term.items[leading] > 0 else -common
    return Formula(kind, term if common == 1 else term.scaled_down(common))


def at_least(a: Term, b: Term | int = 0) -> Formula:
    return _comparison(">=", a - b if b else a)


def at_most(a: Term, b: Term | int) -> Formula:
    return _comparison(">=", -(a - b))


def less(a: Term, b: Term | int) -> Formula:
    return at_most(a + 1, b)


def equal(a: Term, b: Term | int = 0) -> Formula:
    return _comparison("==", a - b if b else a)


def truth(term: Term) -> Formula:
    """That a boolean term, whose value is 0 or 1, is true."""
    return at_least(term, 1)


def either(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    """`then if condition else otherwise`, for formulas."""
    return then if then == otherwise else (condition & then) | (~condition & otherwise)


def condition_of(choice: Atom) -> Formula:
    assert isinstance(choice.head, Formula)
    return choice.head


def indicator(condition: Formula) -> Term:
    """1 where `condition` holds, and 0 where not."""
    return choice(condition, ONE, ZERO, (0, 1))


def choice(condition: Formula, then: Term, otherwise: Term, bounds: ranges.Range) -> Term:
    """As `choose`, but as one atom with the range `bounds`, which must hold for every value of the symbols."""
    if not condition.parts and not condition.is_comparison:
        return then if condition is TRUE else otherwise
    return atom_term("choice", condition, (then, otherwise), bounds, condition)


def choose(condition: Formula, then: Term, otherwise: Term) -> Term:
    """`then if condition else otherwise`. What both sides have in common is added outside, where it stays linear."""
    if then == otherwise or condition is TRUE:
        return then
    if condition is FALSE:
        return otherwise
    shared = Term({m: factor for m, factor in then.items.items() if otherwise.items.get(m) == factor})
    if ranges.within(ranges.hull(then.bounds, otherwise.bounds), (0, 1)):
        return indicator(either(condition, truth(then), truth(otherwise)))
    shared += min((then - shared).offset, (otherwise - shared).offset)
    then, otherwise = then - shared, otherwise - shared
    return shared + choice(condition, then, otherwise, ranges.hull(then.bounds, otherwise.bounds))


def minimum(a: Term, b: Term) -> Term:
    return choice(at_most(a, b), a, b, ranges.minimum(a.bounds, b.bounds))


def maximum(a: Term, b: Term) -> Term:
    return choice(at_least(a, b), a, b, ranges.maximum(a.bounds, b.bounds))


def map_comparisons(formula: Formula, change: Callable[[Formula], Formula], done: dict[Formula, Formula]) -> Formula:
    """Applies `change` to each comparison. `done` caches the results, since formulas share their parts."""
    if formula not in done:
        if formula.is_comparison:
            done[formula] = change(formula)
        else:
            parts = [map_comparisons(part, change, done) for part in formula.parts]
            done[formula] = all_of(parts) if formula.kind == "all" else any_of(parts)
    return done[formula]


def exact_part(formula: Formula) -> Formula:
    """An exact condition under which `formula` holds, whatever its inexact values are.

    Each comparison of an inexact term becomes false. That only strengthens a formula in negation normal form.
    """
    if not formula.inexactness:
        return formula
    return map_comparisons(formula, lambda part: FALSE if part.inexactness else part, {})


def exact_or_data_part(formula: Formula) -> Formula:
    """As `exact_part`, but it keeps the comparisons whose only inexact values are the caller's data."""
    return map_comparisons(formula, lambda part: FALSE if part.inexactness is Inexactness.APPROXIMATE else part, {})
