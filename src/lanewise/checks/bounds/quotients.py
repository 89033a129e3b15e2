"""Bounds for the coordinates of a flat index: where `0 <= i < n * m`, also `i // m < n`. Searches miss these."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.logic.formulas import Formula, at_least, less
from lanewise.logic.solver import Solver
from lanewise.logic.terms import Atom, Term, term_of


def quotient_facts(launch: LaunchFacts, solver: Solver, goal: Formula, conditions: Sequence[Formula]) -> list[Formula]:
    """What follows from `conditions` about the quotients in `goal`."""
    quotients = [atom for part in goal.comparisons() for atom in _quotients(part.term)]
    if not any(goal.has_products or atom.args[1].atoms for atom in quotients):
        return []
    always = [*launch.facts, *launch.element_limits]
    slacks = [solver.unwrapped(fact.term, always) for fact in conditions if fact.kind == ">="]
    limits: dict[Term, list[Term]] = {}
    facts = []
    for atom in dict.fromkeys(quotients):
        (dividend, divisor), quotient = atom.args, term_of(atom)
        if dividend.bounds[0] < 0 or divisor.bounds[0] < 0:
            continue
        for limit in (*limits.get(dividend, ()), *(slack + dividend + 1 for slack in slacks)):
            if (share := _exactly(limit, divisor)) is not None:
                limits.setdefault(quotient, []).append(share)
                facts += [less(quotient, share), at_least(divisor, 1)]
    return facts


def _quotients(term: Term) -> Iterator[Atom]:
    """Innermost first."""
    for atom in term.atoms:
        if atom.kind in ("quotient", "remainder", "wrapped"):
            yield from _quotients(atom.args[0])
        if atom.kind == "quotient":
            yield atom


def _exactly(whole: Term, divisor: Term) -> Term | None:
    """`whole / divisor`, if that is a polynomial and `divisor` is one product."""
    if len(divisor.items) != 1:
        return None
    ((monomial, factor),) = divisor.items.items()
    share = whole.scaled_down(factor)
    for atom in monomial:
        share = share.factored(atom)[0]
    return share if share * divisor == whole else None
