"""Makes an error, a warning or a note of each pair of accesses that is not proved safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lanewise.checks.findings import DataRace, Reason, SuspectedRace, UnprovedRace
from lanewise.checks.races.atomic_order import AtomicOrder
from lanewise.checks.races.patterns import RacePatterns
from lanewise.checks.races.peers import Peer, RaceQuery
from lanewise.checks.races.stored_values import StoredValues
from lanewise.checks.races.strides import Strides
from lanewise.checks.races.witnesses import RaceWitness, WitnessSearch
from lanewise.checks.symbolic.dependences import Dependences
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.witness import GAVE_UP, place_of, smaller
from lanewise.ir import nodes as n
from lanewise.ir.values import TileGroup
from lanewise.logic.formulas import TRUE, Formula
from lanewise.logic.solver import Solver

_MAX_WITNESSES = 5
_MAX_UNPROVED_PAIRS = 8
"""For one operation whose indices are not exact. After that, no more pairs are tried for the sake of a warning."""


class RaceVerdicts:
    def __init__(self, run: SymbolicExecutor, solver: Solver, accesses: Sequence[SymbolicAccess]) -> None:
        self.run, self.launch, self.dependences = run, run.launch, Dependences(run)
        self.order = AtomicOrder(run, self.dependences, accesses)
        self.search = WitnessSearch(run, solver, self.dependences)
        self.strides = Strides(run, solver)
        self.patterns = RacePatterns(accesses, self.dependences, self.order, self.search, self.strides)
        self._stored_values: dict[Peer, StoredValues] = {}
        self.races: list[DataRace | UnprovedRace] = []
        self.witnessed: dict[frozenset[tuple[str, int]], RaceWitness] = {}
        """The smallest certain race between each two lines."""
        self.suspects: set[int] = set()
        """The `id` of each operation in a race that is not ruled out."""
        self.named: set[int] = set()
        """Those of them that a warning names."""
        self.unproved_pairs: Counter[int] = Counter()

    def findings(self) -> list[DataRace | UnprovedRace]:
        """Without the notes on operations that have a warning."""
        return [
            race for race in self.races if type(race) is not UnprovedRace or not self.are_named(race.first, race.second)
        ]

    def are_named(self, *ops: n.Op) -> bool:
        return self.named.issuperset(map(id, ops))

    def need_no_search(self, members: Sequence[SymbolicAccess]) -> bool:
        """Whether all the accesses are suspects already, and searching further could give no new witness."""
        if not all(id(access.op) in self.suspects for access in members):
            return False
        return len(self.witnessed) >= _MAX_WITNESSES or all(
            any(index.inexactness for index in access.indices) and self.is_settled(access) for access in members
        )

    def is_settled(self, access: SymbolicAccess) -> bool:
        """Whether it is a suspect that has its warning, or is unlikely to get one, where its indices are not exact."""
        op = id(access.op)
        if op in self.named or self.unproved_pairs[op] >= _MAX_UNPROVED_PAIRS:
            return True
        is_determined = all(map(self.search.is_determined, access.indices))
        return op in self.suspects and not is_determined and not self.patterns.may_involve(access)

    def classify(self, query: RaceQuery, reason: Reason) -> None:
        a, b, peer = query.first, query.second, query.peer
        if self.strides.rule_out(query):
            return None
        if query.unequal[0] is not TRUE and (lemmas := self.stored_values(peer).lemmas(a)) is not TRUE:
            query = query._replace(unequal=[*query.unequal, lemmas])
            if self.search.solver.impossible(peer.with_facts([*query.meet, *query.paths, *query.unequal])):
                return None
        if peer.sync_order:
            query = query._replace(paths=[peer.sync_order.unordered(a, b, certain=True), *query.paths[1:]])
        suspected = query
        if peer.sync_order and (shuffles := self.shuffles_in(query.unequal[0])):
            # Shuffles may give a warp's lanes equal values in ways that are not modelled, so take threads of different
            # warps.
            query = query._replace(
                meet=[*query.meet, ~peer.sync_order.together(TileGroup(self.launch.kernel.warp_size))]
            )
            # Shifts alone leave the lanes with different values, except for special data.
            suspected = suspected if shuffles <= {"shuffle_down", "shuffle_up"} else query
        may_be_ordered = self.order.may_order(a, b)
        lines = frozenset((access.op.span.file, access.op.span.line) for access in (a, b))
        has_room = len(self.witnessed) < _MAX_WITNESSES
        if not may_be_ordered and (has_room or lines in self.witnessed) and self.refute(query, lines):
            return None
        ops = id(a.op), id(b.op)
        if has_room and lines not in self.witnessed and not self.are_named(a.op, b.op):
            if warning := self.warning(suspected, reason):
                self.suspects.update(ops)
                self.named.update(ops)
                return self.races.append(warning)
        self.unproved_pairs.update(set(ops))
        return self.record_unproved(a, b, Reason("atomics") if may_be_ordered else reason)

    def shuffles_in(self, formula: Formula) -> set[str]:
        """Also those whose results come through a local array or a loop's variable."""
        reached = self.dependences.reached([formula], self.dependences.is_private, conditions=False)
        ops = (self.run.derivations[leaf].op for leaf in self.run.derivations.keys() & reached)
        return {op.op for op in ops if isinstance(op, n.Collective) and op.op.startswith("shuffle")}

    def refute(self, query: RaceQuery, lines: frozenset[tuple[str, int]]) -> bool:
        """Records a certain race, if there is one that is smaller than any known between these lines."""
        a, b, peer = query.first, query.second, query.peer
        needed = [self.values_differ(query)]
        if known := self.witnessed.get(lines):
            if self.launch.fixed:
                # A sample's witness has sizes that fit its arguments, and smaller ones would not.
                return False
            place = place_of(self.launch)
            places = place + peer.terms.term(place), place + known.peer.terms.term(place)
            needed.append(smaller(self.launch, known.model, *places))
        if not (witness := self.search.certain(query, needed)):
            return False
        if known:
            old = known.finding
            note = UnprovedRace(old.span, old.first.op, old.second.op, GAVE_UP)
            self.races = [note if race is old else race for race in self.races]
        witness = self.witnessed[lines] = witness._replace(finding=self.with_lock(witness.finding, query))
        self.suspects.update((id(a.op), id(b.op)))
        self.races.append(witness.finding)
        return True

    def with_lock(self, race: DataRace, query: RaceQuery) -> DataRace:
        return replace(race, is_locked=self.patterns.is_locked(query))

    def stored_values(self, peer: Peer) -> StoredValues:
        if peer not in self._stored_values:
            self._stored_values[peer] = StoredValues(self.run, self.dependences, peer)
        return self._stored_values[peer]

    def values_differ(self, query: RaceQuery) -> Formula:
        if query.unequal[0] is TRUE:
            return TRUE
        return self.stored_values(query.peer).witness_condition(query.first, query.second)

    def warning(self, query: RaceQuery, reason: Reason) -> DataRace | SuspectedRace | None:
        suspected = self.patterns.missing_ordering(query) or self.patterns.plain_flag(query, reason)
        suspected = suspected or self.patterns.loaded_slot(query, reason)
        if suspected or self.order.may_always_order(query.first, query.second):
            return suspected
        # Where the call gives the grid, a witness has only one block.
        if self.launch.kernel.grid is not None or query.peer.sync_order:
            if witness := self.search.possible(
                query, self.values_differ(query), on_data=not self.patterns.is_elected(query)
            ):
                return self.with_lock(witness.finding, query)
        return self.patterns.unprotected(query, reason)

    def record_unproved(self, a: SymbolicAccess, b: SymbolicAccess, reason: Reason) -> None:
        if not self.suspects.issuperset(ops := (id(a.op), id(b.op))):
            self.suspects.update(ops)
            first, second = sorted((a, b), key=lambda access: access.serial)
            self.races.append(UnprovedRace(second.op.span, first.op, second.op, reason))
