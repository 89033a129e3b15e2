"""Decides whether two threads can store different values, where those come from a local array or a loop's variable.

Such a value is *private*: it is an unknown, but the thread computes it alone. So two threads have the same value if
everything that went into it was the same for both. That follows by induction over the run. At the first difference,
all earlier private values are still equal, so the difference shows in an input while those are held equal.
"""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.checks.races.peers import Peer, fresh_copies
from lanewise.checks.symbolic.dependences import Dependences, Expression, atoms_in
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, any_of, either, equal, exact_part
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Atom, Function, Inexactness, Term

_MAX_INPUTS = 200


class _SharingPrivateValues(Substitution):
    """Gives the second thread's terms, but with the private values of the first."""

    def __init__(self, replacements: Mapping[Atom, Term], first: Substitution, dependences: Dependences) -> None:
        super().__init__(replacements)
        self.first, self.dependences = first, dependences

    def atom(self, atom: Atom) -> Term:
        is_private = atom.kind == "apply" and self.dependences.is_private(atom.function)
        return self.first.atom(atom) if is_private else super().atom(atom)


class StoredValues:
    def __init__(self, run: SymbolicExecutor, dependences: Dependences, peer: Peer) -> None:
        self.dependences, self.peer = dependences, peer
        self.same_iteration = Substitution(peer.coordinates)
        # These two give each thread's terms in one further iteration, the same for both.
        counters = fresh_copies(run.counters.values())
        self.first = Substitution(counters)
        self.second = _SharingPrivateValues(peer.coordinates | counters, self.first, dependences)

    def lemmas(self, store: SymbolicAccess) -> Formula:
        """For each private value that `store` uses: both threads have the same one, or some input differs."""
        return all_of(self._agree(atom) | self._some_input_differs(atom.function) for atom in self._private(store))

    def witness_condition(self, a: SymbolicAccess, b: SymbolicAccess) -> Formula:
        """What a certain race of two stores needs, so that it does not rest on a guess at a local array's contents."""
        stored = [access.stored for access in (a, b) if access.stored is not None]
        reached = self.dependences.reached(stored, self.dependences.is_private)
        if not any(self.dependences.load_from(function, "local") for function in reached):
            return TRUE
        if a is not b:
            return FALSE
        needed = [equal(loop.counter, self.peer.terms.term(loop.counter)) for loop in a.loops]
        for atom in self._private(a):
            if load := self.dependences.load_from(atom.function, "local"):
                needed.append(self._agree(atom) | self._last_store_differs(load))
        return all_of(needed)

    def _private(self, store: SymbolicAccess) -> list[Atom]:
        atoms = atoms_in([] if store.stored is None else [store.stored])
        return [atom for atom in atoms if atom.kind == "apply" and self.dependences.is_private(atom.function)]

    def _agree(self, atom: Atom) -> Formula:
        return equal(Term({(atom,): 1}), self.same_iteration.atom(atom))

    def _differs(self, expression: Expression) -> Formula:
        if isinstance(expression, Term):
            return ~equal(self.first.term(expression), self.second.term(expression))
        mine, theirs = self.first.formula(expression), self.second.formula(expression)
        return FALSE if mine == theirs else either(mine, ~theirs, theirs)

    def _some_input_differs(self, function: Function) -> Formula:
        dependences = self.dependences
        reached = dependences.reached(dependences.inputs(function), dependences.is_private)
        private = [function, *filter(dependences.is_private, reached)]
        inputs = dict.fromkeys(expression for each in private for expression in dependences.inputs(each))
        return TRUE if len(inputs) > _MAX_INPUTS else any_of(map(self._differs, inputs))

    def _last_store_differs(self, load: SymbolicAccess) -> Formula:
        """That the last store before `load` gives the element that it reads a different value in each thread."""
        earlier = [store for store in self.dependences.stores_before(load) if store.serial < load.serial]
        if not earlier:
            return FALSE
        store = earlier[-1]
        assert store.stored is not None
        needed = [self._differs(store.stored)]
        for loop in store.loops:
            if loop in load.loops:
                needed.append(equal(self.first.term(loop.counter), loop.counter))
            elif all(loop.counter.atom not in index.atoms for index in store.indices) and not self._is_data(
                store.stored
            ):
                # A later iteration overwrites the element. Only data can be chosen to differ there too.
                return FALSE
        reached = all_of(store.conditions([store.guard]))
        for thread, indices in ((self.first, load.indices), (self.second, map(self.same_iteration.term, load.indices))):
            hits = map(equal, map(thread.term, store.indices), indices)
            needed.append(exact_part(all_of([thread.formula(reached), *hits])))
        return all_of(needed)

    def _is_data(self, term: Term) -> bool:
        return term.inexactness is not Inexactness.NONE and self.dependences.is_from_data([term])
