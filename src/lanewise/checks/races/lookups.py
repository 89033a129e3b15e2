"""Recognises a load at an index from data, in a row or an array that the threads overwrite from its start.

In `x[i] = x[at[i]]`, or where one thread reads `row[label]` while the others update `row[j]`, nearly any data makes a
race. That is not so if data also decides what is stored where, or if the stores cover only some other part.
"""

from __future__ import annotations

from lanewise.checks.symbolic.dependences import atoms_in
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.logic.terms import ZERO, Function, Term


def row_starts(load: SymbolicAccess, store: SymbolicAccess, launch: LaunchFacts) -> dict[int, Term]:
    """For each axis along which `load` looks up what `store` runs through, the index at which both start.

    It is empty if the two do not have that form.
    """
    if any(atom.kind not in ("symbol", "wrapped") for atom in atoms_in(store.state.path)):
        return {}
    counters = [*launch.thread, *launch.block, *(loop.counter for loop in store.loops), *launch.grid]
    counting = frozenset().union(*(term.leaves for term in counters))
    starts = {}
    for axis, indices in enumerate(zip(load.indices, store.indices, strict=True)):
        read, written = map(unwrapped, indices)
        if read != written:
            start = _known_part(read)
            position = written - start
            if start == read or not position.leaves <= counting or position.offset or position.common_factor != 1:
                return {}
            starts[axis] = start
    return starts


def unwrapped(term: Term) -> Term:
    """What it would be if nothing overflowed."""
    while wrap := next((atom for atom in term.atoms if atom.kind == "wrapped"), None):
        slope, rest = term.factored(wrap)
        term = slope * wrap.args[0] + rest
    return term


def _known_part(index: Term) -> Term:
    parts = (Term({monomial: factor}) for monomial, factor in index.items.items())
    return sum((part for part in parts if not any(isinstance(leaf, Function) for leaf in part.leaves)), ZERO)
