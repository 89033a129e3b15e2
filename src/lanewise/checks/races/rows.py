"""Tells the updates that go to a row of the thread's own, as in `counts[thread * bins + bin]`, where `bin` is data."""

from __future__ import annotations

from lanewise.checks.races.lookups import unwrapped
from lanewise.checks.races.peers import RaceQuery
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.logic.formulas import Formula, equal
from lanewise.logic.terms import ZERO, Function, Term


def in_one_row(query: RaceQuery, launch: LaunchFacts) -> list[Formula]:
    """That data stays within a row, so that both threads have the same row.

    The row is the part of an index that no data decides, and whose step is a multiple of every step that data takes.
    """
    found = []
    for index, other in zip(query.first.indices, query.second.indices, strict=True):
        if index == other and (start := _row_start(unwrapped(index), launch)).atoms:
            found.append(equal(start, query.peer.terms.term(start)))
    return found


def _row_start(index: Term, launch: LaunchFacts) -> Term:
    fixed = {*launch.arguments, *(leaf for size in launch.sizes.values() for leaf in size.leaves)}
    known, on_data = [], []
    for monomial, factor in index.items.items():
        step = Term({tuple(atom for atom in monomial if atom.leaves <= fixed): abs(factor)})
        if any(isinstance(leaf, Function) for atom in monomial for leaf in atom.leaves):
            on_data.append(step)
        else:
            known.append((Term({monomial: factor}), step))
    rows = (part for part, step in known if all(step != each and not step.divided(each)[1].items for each in on_data))
    return sum(rows, ZERO) if on_data else ZERO
