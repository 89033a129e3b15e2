"""The second thread of a pair, made by renaming the symbols of the first, and the question asked of the two."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise.checks.races.sync_order import SyncOrder
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.logic.formulas import FALSE, Formula, any_of, at_least, equal
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Term, symbol


def fresh_copies(terms: Iterable[Term]) -> dict[Atom, Term]:
    """A new symbol for each of those in `terms`."""
    return {atom: symbol(str(atom.head), atom.bounds) for term in terms for atom in term.atoms}


class Peer:
    """Another thread of the same block, or else a thread of another block."""

    def __init__(
        self, run: SymbolicExecutor, coordinates: dict[Atom, Term], counters: dict[Atom, Term], *, same_block: bool
    ) -> None:
        self.launch, self.coordinates = run.launch, coordinates
        self.terms = Substitution(coordinates | counters)
        """Turns the first thread's terms into this one's. It has loop counters of its own."""
        axes = self.launch.thread if same_block else self.launch.block
        self.differs = any_of(~equal(axis, self.terms.term(axis)) for axis in axes)
        self.sync_order = SyncOrder(run, self.terms) if same_block else None

    def with_facts(self, query: Sequence[Formula]) -> list[Formula]:
        return self.launch.with_facts(query, map(self.terms.formula, self.launch.in_grid))

    def with_nonzero_sizes(self, query: Sequence[Formula]) -> list[Formula]:
        return self.with_facts([*query, *(at_least(size, 1) for size in self.launch.sizes.values() if size.atoms)])


class RaceQuery(NamedTuple):
    """What must hold for a race between `first`, in one thread, and `second`, in `peer`."""

    first: SymbolicAccess
    second: SymbolicAccess
    """It is no earlier in the source."""
    peer: Peer
    meet: Sequence[Formula]
    """That two different threads name one element."""
    paths: Sequence[Formula]
    """That nothing orders them, and then the conditions for both to get there."""
    unequal: Sequence[Formula]
    """That two stores give different values, and then any lemmas about those values."""


def peers_of(run: SymbolicExecutor) -> list[Peer]:
    """The two kinds of peer, as far as the launch has such threads."""
    thread, counters = fresh_copies(run.launch.thread), fresh_copies(run.counters.values())
    peers = [
        Peer(run, thread, counters, same_block=True),
        Peer(run, thread | fresh_copies(run.launch.block), counters, same_block=False),
    ]
    return [peer for peer in peers if peer.differs is not FALSE]
