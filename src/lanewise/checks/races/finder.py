"""Decides each pair of conflicting accesses: to one scalar, by two threads, with a write, and not both atomic."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from lanewise.checks.findings import DataRace, PossibleRace, RacingAccess, Reason, UnprovedRace
from lanewise.checks.races.access_groups import AccessGroup
from lanewise.checks.races.sync_order import SyncOrder, may_be_ordered_by_atomics
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.launch import LaunchFacts
from lanewise.checks.symbolic.records import OrderingPoint, SymbolicAccess
from lanewise.checks.witness import (
    GAVE_UP,
    dependence,
    exact_values,
    place_of,
    size_measures,
    sizes_in,
    smaller,
    thread_in,
)
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, access_kind
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer, Tile
from lanewise.logic.formulas import (
    FALSE,
    TRUE,
    Formula,
    all_of,
    any_of,
    equal,
    exact_or_data_part,
    exact_part,
    less,
)
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Term, symbol

_MAX_WITNESSES = 5
_PAIRS_PER_KERNEL, _PAIRS_PER_ACCESS = 3_000, 30
_CONFLICTS = (
    (AccessKind.STORE, AccessKind.LOAD),
    (AccessKind.STORE, AccessKind.STORE),
    (AccessKind.STORE, AccessKind.ATOMIC_UPDATE),
    (AccessKind.STORE, AccessKind.ATOMIC_LOAD),
    (AccessKind.ATOMIC_UPDATE, AccessKind.LOAD),
)


@dataclass(frozen=True)
class Race:
    """`first` is no later in the source than `second`. `other` gives the terms of the thread that makes `second`."""

    verdict: Literal["certain", "guarded", "unproved"]
    first: SymbolicAccess
    second: SymbolicAccess
    other: Substitution
    model: Model | None = None
    reason: Reason = GAVE_UP


@dataclass(frozen=True)
class _Peer:
    """The second thread: one of the same block, or one of another."""

    terms: Substitution
    differs: Formula
    sync_order: SyncOrder | None


def find_races(run: SymbolicExecutor, solver: Solver) -> list[DataRace | UnprovedRace]:
    finder = _Finder(run, solver)
    for peer in finder.peers:
        for a, b in finder.conflicts(one_block=peer.sync_order is not None):
            finder.compare(a, b, peer)
    return [_finding(run.launch, race) for race in finder.races]


def _finding(launch: LaunchFacts, race: Race) -> DataRace | UnprovedRace:
    a, b, model = race.first, race.second, race.model
    if model is None:
        return UnprovedRace(b.op.span, a.op, b.op, race.reason)
    first, second = (
        RacingAccess(access.op, thread_in(launch, value), exact_values(access.indices, value))
        for access, value in ((a, model.value), (b, lambda term: model.value(race.other.term(term))))
    )
    counters = [loop.counter for loop in a.loops if loop in b.loops]
    differ = any(model.value(counter) != model.value(race.other.term(counter)) for counter in counters)
    kind, condition = (DataRace, None) if race.verdict == "certain" else (PossibleRace, race.reason)
    return kind(b.op.span, sizes_in(launch, model), first, second, a.indices == b.indices, differ, condition)


def _fresh_copies(atoms: Sequence[Atom]) -> dict[Atom, Term]:
    return {atom: symbol(str(atom.head), atom.bounds) for atom in atoms}


class _Finder:
    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.launch, self.solver = run.launch, solver
        self.accesses = [point for point in run.points if isinstance(point, SymbolicAccess)]
        has_atomics = any(isinstance(access.op, n.Atomic) for access in self.accesses)
        self.orderings = [point for point in run.points if isinstance(point, OrderingPoint) and has_atomics]
        self.races: list[Race] = []
        self.witnessed: dict[frozenset[tuple[str, int]], Race] = {}
        """The smallest certain race between each two lines."""
        self.step_counts: dict[Hashable, Term] = {}
        self.shuffled = run.shuffled
        self.suspects: set[int] = set()
        """The `id` of each operation in a race that is not ruled out."""
        self.warned: set[frozenset[int]] = set()
        """The `id`s of each pair that already has a warning."""
        self.pairs_left = _PAIRS_PER_KERNEL + _PAIRS_PER_ACCESS * len(self.accesses)

        launch = self.launch
        own = _fresh_copies([atom for term in (*launch.thread, *run.counters.values()) for atom in term.atoms])
        near = Substitution(own)
        far = Substitution(own | _fresh_copies([atom for axis in launch.block for atom in axis.atoms]))
        peers = [
            _Peer(near, any_of(~equal(axis, near.term(axis)) for axis in launch.thread), SyncOrder(run, near)),
            _Peer(far, any_of(~equal(axis, far.term(axis)) for axis in launch.block), None),
        ]
        self.peers = [peer for peer in peers if peer.differs is not FALSE]

    def conflicts(self, *, one_block: bool) -> Iterator[tuple[AccessGroup, AccessGroup]]:
        by_target: dict[tuple[Buffer, Field, AccessKind], list[SymbolicAccess]] = {}
        for access in self.accesses:
            if one_block or access.op.place.buffer.space == "global":
                place = access.op.place
                by_target.setdefault((place.buffer, place.field, access_kind(access.op)), []).append(access)
        groups = {key: AccessGroup(accesses, by_phase=one_block) for key, accesses in by_target.items()}
        for writes, reads in _CONFLICTS:
            for (buffer, field, kind), group in groups.items():
                for alias in (buffer, *self.aliases(buffer)) if kind == writes else ():
                    if (other := groups.get((alias, field, reads))) is not None:
                        yield group, other

    def aliases(self, buffer: Buffer) -> list[Buffer]:
        pairs = [set(pair) for pair in self.launch.kernel.settings.may_alias]
        return [
            array
            for array in self.launch.kernel.arrays
            if buffer.space == "global" and array is not buffer and {array.name, buffer.name} in pairs
            if len(array.shape) == len(buffer.shape)
        ]

    def compare(self, a: AccessGroup, b: AccessGroup, peer: _Peer) -> None:
        if peer.sync_order and not a.may_share_a_phase(b):
            return
        mixed = [group for group in (a, b) if group.spans_phases]
        self.pairs_left -= 1
        if len(a.members) == len(b.members) == 1:
            self.decide(*sorted((*a.members, *b.members), key=lambda access: access.serial), peer=peer)
        elif self.need_no_search(a, b) or ((not mixed or self.pairs_left < 0) and self.are_disjoint(a, b, peer)):
            return
        elif self.pairs_left < 0:
            for group, other in ((a, b), (b, a)):
                for access in group.members:
                    self.record_unproved(access, other.members[0], peer, GAVE_UP)
        elif a is b:
            left, right = a.halves
            for x, y in ((left, left), (left, right), (right, right)):
                self.compare(x, y, peer)
        else:
            larger = max(mixed or (a, b), key=lambda group: len(group.members))
            for half in larger.halves:
                self.compare(half, b if larger is a else a, peer)

    def need_no_search(self, a: AccessGroup, b: AccessGroup) -> bool:
        """Whether all the accesses are suspects already, and searching further could give no new witness."""
        members = (*a.members, *b.members)
        if not all(id(access.op) in self.suspects for access in members):
            return False
        return len(self.witnessed) >= _MAX_WITNESSES or all(
            any(index.inexactness for index in access.indices) for access in members
        )

    def same_view(self, a: SymbolicAccess, b: SymbolicAccess) -> list[Formula]:
        shapes = zip(a.op.place.buffer.shape, b.op.place.buffer.shape, strict=True)
        return [equal(self.launch.term(x), self.launch.term(y)) for x, y in shapes if x != y]

    def are_disjoint(self, a: AccessGroup, b: AccessGroup, peer: _Peer) -> bool:
        pairs = zip(
            a.indices(partial(self.step_count, "first")), b.indices(partial(self.step_count, "second")), strict=True
        )
        collide = [equal(x, peer.terms.term(y)) for x, y in pairs if x is not None and y is not None]
        query = [*collide, peer.differs, *a.facts, *map(peer.terms.formula, b.facts)]
        return self.solver.impossible(self.with_facts(query, peer), quick=True)

    def step_count(self, side: str, key: Hashable, most: int) -> Term:
        """A symbol from 0 to `most`. It is reused, so that similar groups make equal queries, which the solver
        caches."""
        return self.step_counts.setdefault((side, key, most), symbol("spread", (0, most)))

    def with_facts(self, query: Sequence[Formula], peer: _Peer) -> list[Formula]:
        return self.launch.with_facts(query, map(peer.terms.formula, self.launch.in_grid))

    def unwrapped_indices(self, access: SymbolicAccess) -> Sequence[Term]:
        """The indices, without the wrapping of products that cannot wrap here."""
        if not any(index.has_products for index in access.indices):
            return access.indices
        facts = [*access.facts, *self.launch.in_grid, *self.launch.facts, *self.launch.element_limits]
        return [self.solver.unwrapped(index, facts) for index in access.indices]

    def same_index(self, a: SymbolicAccess, x: Term, b: SymbolicAccess, y: Term, other: Substitution) -> Formula:
        """Row-major indices, as `(i * m + j) * k + l`, are compared digit by digit, which takes no products."""
        lengths = [size for size in self.launch.sizes.values() if size.atoms] if min(x.degree, y.degree) > 1 else []
        for length in lengths:
            (x_rows, x_rest), (y_rows, y_rest) = x.factored(length.atom), y.factored(length.atom)
            if x_rows.items and self.is_digit(a, x_rest, length) and self.is_digit(b, y_rest, length):
                return equal(x_rest, other.term(y_rest)) & self.same_index(a, x_rows, b, y_rows, other)
        return equal(x, other.term(y))

    def is_digit(self, access: SymbolicAccess, term: Term, base: Term) -> bool:
        outside = less(term, 0) | ~less(term, base)
        return term.degree < 2 and self.solver.impossible(self.launch.with_facts([outside, *access.facts]), quick=True)

    def decide(self, a: SymbolicAccess, b: SymbolicAccess, *, peer: _Peer) -> None:
        """Records the verdict on one pair, unless the pair is proved safe."""
        other, pair = peer.terms, frozenset((id(a.op), id(b.op)))
        if pair in self.warned and FALSE in map(exact_part, (*a.facts, *b.facts)):
            return
        collide = all_of(
            self.same_index(a, x, b, y, other)
            for x, y in zip(self.unwrapped_indices(a), self.unwrapped_indices(b), strict=True)
        )
        if exact_part(collide) is FALSE and pair <= self.suspects:
            return
        unordered = peer.sync_order.unordered(a, b, certain=False) if peer.sync_order else TRUE
        unequal = TRUE if a.stored is None or b.stored is None else ~equal(a.stored, other.term(b.stored))
        meet = [collide, *self.same_view(a, b), peer.differs]
        if FALSE in (collide, unordered, unequal):
            return
        paths = [*a.facts, *map(other.formula, b.facts)]
        # Most pairs never collide. Asking first without the stored values lets similar pairs share a cached answer.
        if self.solver.impossible(self.with_facts([*meet, unordered, *paths], peer), quick=unequal is not TRUE):
            return
        answer = self.solver.solve(self.with_facts([*meet, unordered, *paths, unequal], peer))
        if answer is NoModel.IMPOSSIBLE:
            return
        if may_be_ordered_by_atomics(self.orderings, a, b):
            return self.record_unproved(a, b, peer, Reason("atomics"))
        lines = frozenset((access.op.span.file, access.op.span.line) for access in (a, b))
        known = self.witnessed.get(lines)
        if known or len(self.witnessed) < _MAX_WITNESSES:
            unordered = peer.sync_order.unordered(a, b, certain=True) if peer.sync_order else TRUE
            needed = [*map(exact_part, meet), unequal]
            if known and known.model:
                place = place_of(self.launch)
                needed.append(
                    smaller(self.launch, known.model, place + other.term(place), place + known.other.term(place))
                )
            if peer.sync_order and not unequal.leaves.isdisjoint(self.shuffled):
                # Shuffles may give a warp's lanes equal values in ways that are not modelled, so take threads of
                # different warps.
                needed.append(~peer.sync_order.together(Tile(self.launch.kernel.warp_size)))
            if race := self.witness(a, b, peer, needed, [unordered, *paths]):
                self.suspects |= pair
                if race.verdict == "certain":
                    self.witnessed[lines] = race
                    self.races = [
                        replace(it, verdict="unproved", model=None) if it is known else it for it in self.races
                    ]
                else:
                    self.warned.add(pair)
                return self.races.append(race)
        reason = dependence([collide, *paths, unordered, unequal if isinstance(answer, Model) else TRUE])
        if reason is None and isinstance(answer, Model):
            reason = Reason("launch" if self.launch.kernel.grid is None else "some-sizes")
        return self.record_unproved(a, b, peer, reason or GAVE_UP)

    def record_unproved(self, a: SymbolicAccess, b: SymbolicAccess, peer: _Peer, reason: Reason) -> None:
        if not self.suspects.issuperset(ops := (id(a.op), id(b.op))):
            self.suspects.update(ops)
            first, second = sorted((a, b), key=lambda access: access.serial)
            self.races.append(Race("unproved", first, second, peer.terms, reason=reason))

    def witness(
        self, a: SymbolicAccess, b: SymbolicAccess, peer: _Peer, meet: list[Formula], paths: list[Formula]
    ) -> Race | None:
        """The smallest certain race, or else the smallest that needs only conditions on data to go its way."""
        launch, other = self.launch, peer.terms
        facts = launch.witness_facts()
        facts += [other.formula(fact) for fact in facts]
        verdict: Literal["certain", "guarded"] = "certain"
        query = [*meet, *map(exact_part, paths), *facts]
        if not isinstance(model := self.solver.solve(query), Model):
            if not any(path.inexactness for path in paths) or (launch.kernel.grid is None and not peer.sync_order):
                return None
            verdict, query = "guarded", [*meet, *map(exact_or_data_part, paths), *facts]
            if not isinstance(model := self.solver.solve(query), Model):
                return None
        blocks = sum(launch.block, ZERO)
        writer = launch.rank if isinstance(a.op, n.Store) or isinstance(b.op, n.Load) else other.term(launch.rank)
        places = [blocks + other.term(blocks), launch.rank + other.term(launch.rank), writer, blocks]
        iterations = [*(loop.counter for loop in a.loops), *(other.term(loop.counter) for loop in b.loops)]
        model = self.solver.smallest(query, model, [*size_measures(launch), *places, *iterations])
        return Race(verdict, a, b, other, model, dependence(paths) or GAVE_UP)
