"""Recognises a store to a slot that `atomic_load` read from a counter, as in `atomic_add(c, 0, 1)` and then
`y[atomic_load(c, 0) - 1] = v`.

Only the result of the update itself is a thread's own. Two threads may load the same count, unless a lock or a
compare-and-swap keeps them apart.
"""

from __future__ import annotations

from lanewise.checks.races.atomic_order import AtomicOrder
from lanewise.checks.races.peers import RaceQuery
from lanewise.checks.races.witnesses import WitnessSearch
from lanewise.checks.symbolic.dependences import atoms_in, no_overflow
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind
from lanewise.logic.formulas import at_least, equal
from lanewise.logic.model import Model
from lanewise.logic.terms import term_of


def counter_load(store: SymbolicAccess, order: AtomicOrder) -> SymbolicAccess | None:
    """The atomic load of a changing counter that gives `store` its index, if no other atomic has a say."""
    if not isinstance(store.op, n.Store) or not order.atomics:
        return None
    sources = order.dependences.atomics(store.indices)
    if len(sources) != 1 or access_kind((load := sources[0]).op).writes:
        return None
    if order.guards(store) or order.follows_a_spin(store):
        return None
    updates = (each for each in order.atomics if access_kind(each.op).writes)
    return load if any(each.op.place.buffer is load.op.place.buffer for each in updates) else None


def shared_slot(query: RaceQuery, order: AtomicOrder, search: WitnessSearch) -> n.Atomic | None:
    """The load of the counter, if two threads that get one value from it store to one element."""
    store, peer, dependences = query.first, query.peer, order.dependences
    if store is not query.second or not (load := counter_load(store, order)):
        return None
    counts = [
        term_of(atom)
        for atom in atoms_in(store.indices)
        if atom.kind == "apply" and atom.function in dependences.derivations
        if dependences.derivations[atom.function].access is load
    ]
    alike = [*counts, *load.indices]
    known = frozenset().union(*(term.leaves for term in alike))
    # Any other unknown in the index may be what keeps the threads apart.
    unknowns = {leaf for index in store.indices for leaf in index.leaves if leaf.inexactness}
    if not counts or not unknowns - known <= search.launch.arguments.keys():
        return None
    paths = [fact if dependences.atomics([fact]) else dependences.data_part(fact) for fact in query.paths]
    positive = [at_least(term_of(atom), 1) for atom in search.launch.arguments if atom in unknowns]
    same = [equal(term, peer.terms.term(term)) for term in alike]
    formulas = [*same, *positive, *query.meet, *no_overflow(query.meet), *paths, *query.unequal]
    assert isinstance(load.op, n.Atomic)
    return load.op if isinstance(search.solver.solve(peer.with_nonzero_sizes(formulas)), Model) else None
