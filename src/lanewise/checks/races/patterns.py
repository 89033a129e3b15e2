"""Recognises common mistakes among the pairs that have neither a proof nor a witness.

- A write and a read of shared memory, with no sync at all between them.
- The same with only a warp's sync, where data alone chooses among the elements of several warps.
- A store to a slot that a separate atomic load read from a counter (`slots`).
- A plain read-modify-write, by several threads, at an index that comes from data or from a scaled float.
- A load at an index from data, in a row of a global array that other threads are overwriting (`lookups`).
- A load of another block's data that waits for an atomic, where the acquire or the release is missing.
- A flag that a loop polls, where the poll or the store that it waits for is a plain access.

A plain scatter is none of these, since its indices are usually distinct. Nor is a store by the block or thread that an
atomic has elected.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

from lanewise.checks.findings import RacePattern, Reason, SuspectedRace, Unknown
from lanewise.checks.races.atomic_order import AtomicOrder
from lanewise.checks.races.lookups import row_starts
from lanewise.checks.races.peers import RaceQuery
from lanewise.checks.races.rows import in_one_row
from lanewise.checks.races.slots import counter_load, shared_slot
from lanewise.checks.races.strides import Strides
from lanewise.checks.races.witnesses import WitnessSearch
from lanewise.checks.symbolic.dependences import Dependences, Expression, atoms_in, no_overflow
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind
from lanewise.ir.values import TileGroup
from lanewise.logic.formulas import TRUE, Formula, all_of, at_least, at_most, equal, less
from lanewise.logic.model import Model
from lanewise.logic.terms import Atom, Function, Term, term_of

_SCALING = {"convert", "add", "sub", "mul", "div", "fma", "min", "max", "floor", "ceil", "round", "trunc"}


class RacePatterns:
    def __init__(
        self,
        accesses: Sequence[SymbolicAccess],
        dependences: Dependences,
        order: AtomicOrder,
        search: WitnessSearch,
        strides: Strides,
    ) -> None:
        self.accesses, self.dependences, self.order, self.search = accesses, dependences, order, search
        self.solver, self.strides = search.solver, strides

    def may_involve(self, access: SymbolicAccess) -> bool:
        buffer = access.op.place.buffer
        if buffer.space == "shared" or access in self._updates or self.order.awaited(access):
            return True
        if counter_load(access, self.order):
            return True
        return any(each.op.place.buffer is buffer for each in (*self._polls, *self._lookups))

    @cached_property
    def _lookups(self) -> list[SymbolicAccess]:
        loads = (
            each for each in self.accesses if isinstance(each.op, n.Load) and each.op.place.buffer.space == "global"
        )
        return [load for load in loads if self.dependences.is_from_data(load.indices)]

    @cached_property
    def _polls(self) -> list[SymbolicAccess]:
        return list(filter(self._is_poll, self.accesses))

    def _is_poll(self, read: SymbolicAccess) -> bool:
        """Whether a `while` loop reads one element of global memory until another thread changes it."""
        buffer = read.op.place.buffer
        if not read.loops or buffer.space != "global" or access_kind(read.op).writes:
            return False
        loop = read.loops[-1]
        if loop.control[0] is not TRUE or any(loop.counter.atom in index.leaves for index in read.indices):
            return False
        derivations = self.dependences.derivations
        tested = self.dependences.reached(loop.control, self.dependences.is_private)
        return any(each in derivations and derivations[each].access is read for each in tested) and not any(
            other.op.place.buffer is buffer and access_kind(other.op).writes and loop in other.loops
            for other in self.accesses
        )

    def plain_flag(self, query: RaceQuery, reason: Reason) -> SuspectedRace | None:
        a, b = query.first, query.second
        if isinstance(a.op, n.Atomic) == isinstance(b.op, n.Atomic):
            return None
        plain, atomic = (b, a) if isinstance(a.op, n.Atomic) else (a, b)
        if isinstance(plain.op, n.Store):
            # A thread may reset the flag that it has waited for, and so may a block that an atomic has elected.
            is_reset = plain.indices == atomic.indices and atomic.serial < plain.serial
            is_suspect = atomic in self._polls and not is_reset and not self.is_elected(query)
        else:
            is_flag = any(poll.op.place.buffer is plain.op.place.buffer for poll in self._polls)
            has_waited = any(awaited.serial < plain.serial for awaited in self.order.awaited(plain))
            is_suspect = plain in self._polls or (is_flag and not has_waited)
        if not is_suspect or self._is_impossible(query):
            return None
        return SuspectedRace(plain.op.span, atomic.op, plain.op, reason, "plain-flag")

    def missing_ordering(self, query: RaceQuery) -> SuspectedRace | None:
        a, b = query.first, query.second
        write, load = (b, a) if isinstance(a.op, n.Load) else (a, b)
        if query.peer.sync_order:
            return None
        if not (missing := self.order.missing(write, load) or self._early_release(query, write, load)):
            return None
        if self.order.is_elected(write, across_blocks=True):
            return None
        # Where an atomic hands out the indices, a block that reads the place that it writes has that place to itself.
        has_tickets = bool(self.dependences.atomics(write.indices))
        is_known = write.indices != load.indices if has_tickets else all(map(self.search.is_determined, write.indices))
        if not is_known or self._is_impossible(query):
            return None
        pattern = "unfenced-lock" if self.is_locked(query) else missing[0]
        return SuspectedRace(load.op.span, write.op, load.op, Reason("atomics"), pattern, missing[1])

    def is_locked(self, query: RaceQuery) -> bool:
        """Whether both threads hold a lock. One that is taken for a whole block does not order its threads."""
        threads = self.search.launch.rank.leaves

        def is_own(lock: SymbolicAccess, access: SymbolicAccess) -> bool:
            return all(fact in access.facts for fact in lock.facts if fact.leaves <= threads)

        first, second = (
            {lock.op.place.buffer for lock in self.order.locks(each) if not query.peer.sync_order or is_own(lock, each)}
            for each in (query.first, query.second)
        )
        return not first.isdisjoint(second)

    def loaded_slot(self, query: RaceQuery, reason: Reason) -> SuspectedRace | None:
        store, load = query.first.op, shared_slot(query, self.order, self.search)
        return SuspectedRace(store.span, store, store, reason, "loaded-slot", load) if load else None

    def _early_release(
        self, query: RaceQuery, write: SymbolicAccess, load: SymbolicAccess
    ) -> tuple[RacePattern, n.Atomic] | None:
        """The atomic by which a thread publishes for its block, if it may not have waited for the one that writes."""
        threads = self.search.launch.rank.leaves
        if not (updates := self.order.unsynchronised_updates(write, load)):
            return None
        left_out = all_of(~all_of(fact for fact in each.facts if fact.leaves <= threads) for each in updates)
        writes = [left_out, *map(self.dependences.data_part, write.facts)]
        if not isinstance(self.solver.solve(query.peer.with_nonzero_sizes(writes), quick=True), Model):
            return None
        if self._is_impossible(query, left_out if write is query.first else query.peer.terms.formula(left_out)):
            return None
        assert isinstance(updates[0].op, n.Atomic)
        return "early-release", updates[0].op

    def unprotected(self, query: RaceQuery, reason: Reason) -> SuspectedRace | None:
        """For a pair that no atomics and fences may order."""
        pattern: RacePattern | None = None
        if self._is_contended_update(query):
            pattern = "read-modify-write"
        elif self._lacks_sync(query):
            pattern = "no-sync"
        elif self._crosses_warps(query):
            pattern = "warp-sync"
        elif self._is_overwritten_lookup(query):
            pattern = "lookup"
        return pattern and SuspectedRace(query.second.op.span, query.first.op, query.second.op, reason, pattern)

    def is_elected(self, query: RaceQuery) -> bool:
        """Whether an atomic chooses who makes a write of the pair."""
        writes = [access for access in (query.first, query.second) if access_kind(access.op).writes]
        return any(self.order.is_elected(write, across_blocks=not query.peer.sync_order) for write in writes)

    def _is_impossible(self, query: RaceQuery, *assumed: Formula) -> bool:
        formulas = [*query.meet, *assumed, *query.paths, *query.unequal]
        return self.solver.impossible(query.peer.with_nonzero_sizes(formulas))

    def _lacks_sync(self, query: RaceQuery) -> bool:
        a, b, peer = query.first, query.second, query.peer
        if not peer.sync_order or a.op.place.buffer.space != "shared" or type(a.op) is type(b.op):
            return False
        no_sync = self.dependences.data_part(peer.sync_order.no_sync_at_all(a, b))
        # The indices need only be unproved, but there must be a way from one access to the other.
        both_arrive = peer.with_nonzero_sizes([no_sync, peer.differs, *query.paths])
        if not isinstance(self.solver.solve(both_arrive), Model) or self._is_impossible(query, no_sync):
            return False
        return not self.strides.rule_out_without_overflow(query, no_sync)

    def _crosses_warps(self, query: RaceQuery) -> bool:
        a, b, peer = query.first, query.second, query.peer
        if not peer.sync_order or a.op.place.buffer.space != "shared" or type(a.op) is type(b.op):
            return False
        # An index that the thread's place has a part in, as in `warp * 32 + code`, is taken to stay within the warp.
        if not any(
            self.dependences.is_data_alone(lookup.indices, self.search.launch.rank.leaves)
            and all(map(self.search.is_determined, other.indices))
            for lookup, other in ((a, b), (b, a))
        ):
            return False
        apart = ~peer.sync_order.together(TileGroup(self.search.launch.kernel.warp_size))
        formulas = [apart, *query.meet, *map(self.dependences.data_part, query.paths)]
        return isinstance(self.solver.solve(peer.with_nonzero_sizes(formulas)), Model)

    def _is_overwritten_lookup(self, query: RaceQuery) -> bool:
        a, b, peer, launch = query.first, query.second, query.peer, self.search.launch
        load, store = (a, b) if isinstance(a.op, n.Load) else (b, a)
        if load not in self._lookups or not isinstance(store.op, n.Store):
            return False
        if load.op.place.buffer is not store.op.place.buffer or not (starts := row_starts(load, store, launch)):
            return False
        for axis, start in starts.items():
            last = equal(store.indices[axis], launch.term(store.op.place.shape[axis]) - 1)
            if not start.atoms and self.solver.impossible(peer.with_facts([last, *store.facts])):
                return False
        # Data is taken to stay within the row, which may be one thread's own, or one block's.
        assumed = [equal(start, peer.terms.term(start)) for start in starts.values()]
        if peer.sync_order:
            assumed.append(self.dependences.data_part(peer.sync_order.no_sync_at_all(a, b)))
        elif launch.kernel.grid is None:
            return False
        return isinstance(self.solver.solve(peer.with_nonzero_sizes([*assumed, *query.meet, *query.paths])), Model)

    @cached_property
    def _updates(self) -> set[SymbolicAccess]:
        """The load and the store of each read-modify-write at an index from data."""
        found: set[SymbolicAccess] = set()
        dependences = self.dependences
        for store in self.accesses:
            if store.stored is None or not (dependences.is_from_data(store.indices) or _is_scaled(store.indices)):
                continue
            # `if v > best[k]: best[k] = v` is one too. A flag that all threads set alike, as in `seen[k] = 1`, is not.
            varies = any(not store.stored.leaves.isdisjoint(axis.leaves) for axis in self._coordinates)
            used: list[Expression] = [store.stored, *(store.state.path if varies else ())]
            for function in dependences.reached(used, dependences.is_private):
                load = dependences.load_from(function, "global", "shared")
                if load and load.op.place.buffer is store.op.place.buffer and load.indices == store.indices:
                    found.update((load, store))
        return found

    @property
    def _coordinates(self) -> list[Term]:
        return [*self.search.launch.thread, *self.search.launch.block]

    def _is_contended_update(self, query: RaceQuery) -> bool:
        if not self._updates.issuperset((query.first, query.second)) or self.is_elected(query):
            return False
        rising = self._rising_offsets(query)
        assumed = no_overflow([*query.meet, *query.paths] if rising else query.meet)
        assumed += [*rising, *in_one_row(query, self.search.launch)]
        # The stored values seldom matter, and may be too much for the solver.
        return not any(self._is_impossible(each, *assumed) for each in (query._replace(unequal=[]), query))

    def _rising_offsets(self, query: RaceQuery) -> list[Formula]:
        """In `for j in range(starts[i], starts[i + 1])`, `starts` is taken to rise, so that no segments overlap.

        Such an array is one that an index is computed from, and that also has an entry above the index.
        """
        access = query.first
        facts = [*access.facts, *no_overflow(access.facts)]
        loads = [atom for atom in atoms_in(access.facts) if self._is_vector_load(atom)]
        offsets: set[Function] = {
            end.function
            for index in access.indices
            for end in loads
            if end.function in index.leaves
            and self.solver.impossible(query.peer.with_facts([at_least(index, term_of(end)), *facts]), quick=True)
        }
        entries = [atom for atom in atoms_in([*query.meet, *query.paths]) if atom.head in offsets]
        return [
            less(later.args[0], entry.args[0]) | at_most(term_of(entry), term_of(later))
            for entry, later in itertools.permutations(entries, 2)
            if entry.function is later.function
        ]

    def _is_vector_load(self, atom: Atom) -> bool:
        """Whether it is an element of a read-only array of one axis. The arguments are the index and the guard."""
        if atom.kind != "apply" or len(atom.args) != 2 or atom.function in self.dependences.derivations:
            return False
        return isinstance(atom.function.name, Unknown) and atom.function.name.kind == "load"


def _is_scaled(indices: Sequence[Term]) -> bool:
    """Whether they are rounded from a linear function in floats, as in resampling, so that neighbours may share one."""
    names = (leaf.name for index in indices for leaf in index.leaves if isinstance(leaf, Function))
    operations = {name.name for name in names if isinstance(name, Unknown) and name.kind == "float"}
    return operations <= _SCALING and not operations.isdisjoint(("mul", "div", "fma"))
