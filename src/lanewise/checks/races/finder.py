"""Tries to prove each conflicting pair safe. Two accesses conflict if one writes and they are not both atomic."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING

from lanewise.checks.findings import DataRace, Reason, UnprovedRace
from lanewise.checks.races.access_groups import AccessGroup, Overlaps
from lanewise.checks.races.peers import Peer, RaceQuery, peers_of
from lanewise.checks.races.sync_order import no_grid_barrier
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import SymbolicAccess
from lanewise.checks.witness import GAVE_UP, dependence
from lanewise.ir.effects import AccessKind, access_kind
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, equal, exact_part
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.terms import Term

if TYPE_CHECKING:
    from lanewise.checks.races.verdicts import RaceVerdicts

_PAIRS_PER_KERNEL, _PAIRS_PER_ACCESS = 3_000, 30
_CONFLICTS = (
    (AccessKind.STORE, AccessKind.LOAD),
    (AccessKind.STORE, AccessKind.STORE),
    (AccessKind.STORE, AccessKind.ATOMIC_UPDATE),
    (AccessKind.STORE, AccessKind.ATOMIC_LOAD),
    (AccessKind.ATOMIC_UPDATE, AccessKind.LOAD),
)


def find_races(
    run: SymbolicExecutor, solver: Solver, buffers: Container[Buffer] | None = None
) -> list[DataRace | UnprovedRace]:
    """With `buffers`, only the races with a write to one of those."""
    finder = _Finder(run, solver)
    for peer in peers_of(run):
        for a, b in finder.conflicts(one_block=peer.sync_order is not None):
            if buffers is None or a.members[0].op.place.buffer in buffers:
                finder.compare(a, b, peer)
    races = finder.verdicts.findings() if finder.verdicts else []
    if run.has_copies:
        from lanewise.checks.races.copies import find_copy_races

        races = [*find_copy_races(run, solver, buffers), *races]
    return races


class _Finder:
    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.run, self.launch, self.solver = run, run.launch, solver
        self.accesses = [point for point in run.points if isinstance(point, SymbolicAccess)]
        self.verdicts: RaceVerdicts | None = None
        """None while every pair has been proved safe."""
        self.overlaps = Overlaps()
        self.pairs_left = _PAIRS_PER_KERNEL + _PAIRS_PER_ACCESS * len(self.accesses)

    def open_verdicts(self) -> RaceVerdicts:
        # Most kernels are proved in full, and need not pay for this import.
        from lanewise.checks.races.verdicts import RaceVerdicts

        self.verdicts = self.verdicts or RaceVerdicts(self.run, self.solver, self.accesses)
        return self.verdicts

    def conflicts(self, *, one_block: bool) -> Iterator[tuple[AccessGroup, AccessGroup]]:
        by_target: dict[tuple[Buffer, Field, AccessKind], list[SymbolicAccess]] = {}
        # Shared memory comes first, since most races are there and the budget may run out.
        for access in sorted(self.accesses, key=lambda access: access.op.place.buffer.space != "shared"):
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
        kernel = self.launch.kernel
        pairs = [set(pair) for pair in kernel.settings.may_alias if buffer.space == "global"]
        alike = (array for array in kernel.arrays if array is not buffer and len(array.shape) == len(buffer.shape))
        return [array for array in alike if {array.name, buffer.name} in pairs]

    def compare(self, a: AccessGroup, b: AccessGroup, peer: Peer) -> None:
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
                    self.open_verdicts().record_unproved(access, other.members[0], GAVE_UP)
        elif a is b:
            left, right = a.halves
            for x, y in ((left, left), (left, right), (right, right)):
                self.compare(x, y, peer)
        else:
            larger = max(mixed or (a, b), key=lambda group: len(group.members))
            for half in larger.halves:
                self.compare(half, b if larger is a else a, peer)

    def need_no_search(self, a: AccessGroup, b: AccessGroup) -> bool:
        return self.verdicts is not None and self.verdicts.need_no_search((*a.members, *b.members))

    def same_view(self, a: SymbolicAccess, b: SymbolicAccess) -> list[Formula]:
        shapes = zip(a.op.place.shape, b.op.place.shape, strict=True)
        return [equal(self.launch.term(x), self.launch.term(y)) for x, y in shapes if x != y]

    def are_disjoint(self, a: AccessGroup, b: AccessGroup, peer: Peer) -> bool:
        """That no two of their accesses collide, or none that do are free of a sync between them."""
        a, b = (b, a) if b.precedes(a) else (a, b)
        collide = self.overlaps.of(a, b, peer.terms.term)
        query = [*collide, peer.differs, *a.facts, *map(peer.terms.formula, b.facts)]
        if self.solver.impossible(peer.with_facts(query), quick=True):
            return True
        if not (peer.sync_order and a.has_one_sync_count and b.has_one_sync_count and (a is b or a.precedes(b))):
            return False
        # The stages of a pipeline collide, but in different iterations. Pair by pair, that would be shown many times.
        unordered = peer.sync_order.unordered(a.members[0], b.members[0], certain=False)
        return self.solver.impossible(peer.with_facts([*collide, unordered, *query]), quick=True)

    def unwrapped_indices(self, access: SymbolicAccess) -> Sequence[Term]:
        """The indices, without the wrapping of products that cannot wrap here."""
        if not any(index.has_products for index in access.indices):
            return access.indices
        facts = [*access.facts, *self.launch.in_grid, *self.launch.facts, *self.launch.element_limits]
        return [self.solver.unwrapped(index, facts) for index in access.indices]

    def decide(self, a: SymbolicAccess, b: SymbolicAccess, *, peer: Peer) -> None:
        """Records the verdict on one pair, unless the pair is proved safe."""
        other, verdicts = peer.terms, self.verdicts
        if verdicts and verdicts.are_named(a.op, b.op) and FALSE in map(exact_part, (*a.facts, *b.facts)):
            return
        collide = all_of(
            equal(x, other.term(y)) for x, y in zip(self.unwrapped_indices(a), self.unwrapped_indices(b), strict=True)
        )
        if verdicts and exact_part(collide) is FALSE and verdicts.is_settled(a) and verdicts.is_settled(b):
            return
        order = peer.sync_order
        unordered = order.unordered(a, b, certain=False) if order else no_grid_barrier(self.run, other, a, b)
        unequal = TRUE if a.stored is None or b.stored is None else ~equal(a.stored, other.term(b.stored))
        meet = [collide, *self.same_view(a, b), peer.differs]
        if FALSE in (collide, unordered, unequal):
            return
        paths = [*a.facts, *map(other.formula, b.facts)]
        # Most pairs never collide. Asking first without the stored values lets similar pairs share a cached answer.
        if self.solver.impossible(peer.with_facts([*meet, unordered, *paths]), quick=unequal is not TRUE):
            return
        answer = self.solver.solve(peer.with_facts([*meet, unordered, *paths, unequal]))
        if answer is NoModel.IMPOSSIBLE:
            return
        reason = dependence([collide, *paths, unordered, unequal if isinstance(answer, Model) else TRUE])
        if reason is None and isinstance(answer, Model):
            reason = Reason("launch" if self.launch.kernel.grid is None else "some-sizes")
        self.open_verdicts().classify(RaceQuery(a, b, peer, meet, [unordered, *paths], [unequal]), reason or GAVE_UP)
