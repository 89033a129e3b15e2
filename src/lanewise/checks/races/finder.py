"""Decides each pair of accesses to one scalar by two threads, of which one writes and not both are atomic."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from lanewise.checks.races.crowds import Crowd
from lanewise.checks.races.timing import Timing, may_be_ordered_by_atomics
from lanewise.checks.symbolic.machine import Machine
from lanewise.checks.symbolic.records import Access, Ordering
from lanewise.checks.witness import GAVE_UP, dependence, place_of, size_measures, smaller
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
    certainly,
    equal,
    less,
    without_approximations,
)
from lanewise.logic.model import Model
from lanewise.logic.search import NoModel
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import ZERO, Atom, Term, symbol
from lanewise.records import dataclass

_MAX_WITNESSES = 5
_PAIRS_A_KERNEL, _PAIRS_AN_ACCESS = 3_000, 30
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
    first: Access
    second: Access
    other: Substitution
    model: Model | None = None
    reason: str = GAVE_UP


@dataclass(frozen=True)
class _Rival:
    """The second thread: one of the same block, or one of another."""

    terms: Substitution
    differs: Formula
    timing: Timing | None


def find_races(run: Machine, solver: Solver) -> list[Race]:
    finder = _Finder(run, solver)
    for rival in finder.rivals:
        for a, b in finder.conflicts(one_block=rival.timing is not None):
            finder.compare(a, b, rival)
    return finder.races


def _twins(atoms: Sequence[Atom]) -> dict[Atom, Term]:
    return {atom: symbol(str(atom.head), atom.span) for atom in atoms}


class _Finder:
    def __init__(self, run: Machine, solver: Solver) -> None:
        self.launch, self.solver = run.launch, solver
        self.accesses = [point for point in run.points if isinstance(point, Access)]
        has_atomics = any(isinstance(access.op, n.Atomic) for access in self.accesses)
        self.orderings = [point for point in run.points if isinstance(point, Ordering) and has_atomics]
        self.races: list[Race] = []
        self.witnessed: dict[frozenset[tuple[str, int]], Race] = {}
        """The smallest certain race between each two lines."""
        self.spreads: dict[Hashable, Term] = {}
        self.exchanged = run.exchanged
        self.doubted: set[int] = set()
        """The `id` of each operation in a race that is not ruled out."""
        self.warned: set[frozenset[int]] = set()
        """Likewise, each pair that only a condition on data may keep from racing."""
        self.pairs_left = _PAIRS_A_KERNEL + _PAIRS_AN_ACCESS * len(self.accesses)

        launch = self.launch
        own = _twins([atom for term in (*launch.thread, *run.counters.values()) for atom in term.atoms])
        near = Substitution(own)
        far = Substitution(own | _twins([atom for axis in launch.block for atom in axis.atoms]))
        rivals = [
            _Rival(near, any_of(~equal(axis, near.term(axis)) for axis in launch.thread), Timing(run, near)),
            _Rival(far, any_of(~equal(axis, far.term(axis)) for axis in launch.block), None),
        ]
        self.rivals = [rival for rival in rivals if rival.differs is not FALSE]

    def conflicts(self, *, one_block: bool) -> Iterator[tuple[Crowd, Crowd]]:
        groups: dict[tuple[Buffer, Field, AccessKind], list[Access]] = {}
        for access in self.accesses:
            if one_block or access.op.place.buffer.space == "global":
                place = access.op.place
                groups.setdefault((place.buffer, place.field, access_kind(access.op)), []).append(access)
        crowds = {key: Crowd(accesses, by_phase=one_block) for key, accesses in groups.items()}
        for writes, reads in _CONFLICTS:
            for (buffer, field, kind), crowd in crowds.items():
                for alias in (buffer, *self.aliases(buffer)) if kind == writes else ():
                    if (other := crowds.get((alias, field, reads))) is not None:
                        yield crowd, other

    def aliases(self, buffer: Buffer) -> list[Buffer]:
        pairs = [set(pair) for pair in self.launch.kernel.settings.may_alias]
        return [
            array
            for array in self.launch.kernel.arrays
            if buffer.space == "global" and array is not buffer and {array.name, buffer.name} in pairs
            if len(array.shape) == len(buffer.shape)
        ]

    def compare(self, a: Crowd, b: Crowd, rival: _Rival) -> None:
        if rival.timing and not a.may_share_a_phase(b):
            return
        mixed = [crowd for crowd in (a, b) if crowd.spans_phases]
        self.pairs_left -= 1
        if len(a.members) == len(b.members) == 1:
            self.decide(*sorted((*a.members, *b.members), key=lambda access: access.serial), rival=rival)
        elif self.are_settled(a, b) or ((not mixed or self.pairs_left < 0) and self.are_apart(a, b, rival)):
            return
        elif self.pairs_left < 0:
            for crowd, other in ((a, b), (b, a)):
                for access in crowd.members:
                    self.doubt(access, other.members[0], rival, GAVE_UP)
        elif a is b:
            left, right = a.halves
            for x, y in ((left, left), (left, right), (right, right)):
                self.compare(x, y, rival)
        else:
            larger = max(mixed or (a, b), key=lambda crowd: len(crowd.members))
            for half in larger.halves:
                self.compare(half, b if larger is a else a, rival)

    def are_settled(self, a: Crowd, b: Crowd) -> bool:
        """Whether all are in doubt already, and no witness would come of looking further."""
        members = (*a.members, *b.members)
        if not all(id(access.op) in self.doubted for access in members):
            return False
        return len(self.witnessed) >= _MAX_WITNESSES or all(
            any(index.doubt for index in access.indices) for access in members
        )

    def same_view(self, a: Access, b: Access) -> list[Formula]:
        shapes = zip(a.op.place.buffer.shape, b.op.place.buffer.shape, strict=True)
        return [equal(self.launch.term(x), self.launch.term(y)) for x, y in shapes if x != y]

    def are_apart(self, a: Crowd, b: Crowd, rival: _Rival) -> bool:
        pairs = zip(a.indices(partial(self.spread, "first")), b.indices(partial(self.spread, "second")), strict=True)
        collide = [equal(x, rival.terms.term(y)) for x, y in pairs if x is not None and y is not None]
        query = [*collide, rival.differs, *a.facts, *map(rival.terms.formula, b.facts)]
        return self.solver.impossible(self.with_facts(query, rival), quick=True)

    def spread(self, side: str, key: Hashable, most: int) -> Term:
        """Shared, so that like crowds ask the same question."""
        return self.spreads.setdefault((side, key, most), symbol("spread", (0, most)))

    def with_facts(self, query: Sequence[Formula], rival: _Rival) -> list[Formula]:
        return self.launch.with_facts(query, map(rival.terms.formula, self.launch.in_grid))

    def plain(self, access: Access) -> Sequence[Term]:
        """The indices, without the wrapping of products that cannot wrap here."""
        if not any(index.has_products for index in access.indices):
            return access.indices
        facts = [*access.facts, *self.launch.in_grid, *self.launch.facts, *self.launch.element_limits]
        return [self.solver.unwrapped(index, facts) for index in access.indices]

    def same_index(self, a: Access, x: Term, b: Access, y: Term, other: Substitution) -> Formula:
        """Row-major indices, as `(i * m + j) * k + l`, are compared digit by digit, which takes no products."""
        lengths = [size for size in self.launch.sizes.values() if size.atoms] if min(x.degree, y.degree) > 1 else []
        for length in lengths:
            (x_rows, x_rest), (y_rows, y_rest) = x.factored(length.atom), y.factored(length.atom)
            if x_rows.items and self.is_digit(a, x_rest, length) and self.is_digit(b, y_rest, length):
                return equal(x_rest, other.term(y_rest)) & self.same_index(a, x_rows, b, y_rows, other)
        return equal(x, other.term(y))

    def is_digit(self, access: Access, term: Term, base: Term) -> bool:
        outside = less(term, 0) | ~less(term, base)
        return term.degree < 2 and self.solver.impossible(self.launch.with_facts([outside, *access.facts]), quick=True)

    def decide(self, a: Access, b: Access, *, rival: _Rival) -> None:
        other, pair = rival.terms, frozenset((id(a.op), id(b.op)))
        if pair in self.warned and FALSE in map(certainly, (*a.facts, *b.facts)):
            return
        collide = all_of(self.same_index(a, x, b, y, other) for x, y in zip(self.plain(a), self.plain(b), strict=True))
        if certainly(collide) is FALSE and pair <= self.doubted:
            return
        unordered = rival.timing.unordered(a, b, certain=False) if rival.timing else TRUE
        unequal = TRUE if a.stored is None or b.stored is None else ~equal(a.stored, other.term(b.stored))
        meet = [collide, *self.same_view(a, b), rival.differs]
        if FALSE in (collide, unordered, unequal):
            return
        paths = [*a.facts, *map(other.formula, b.facts)]
        # Most pairs never meet, and asking without the values lets like pairs share one answer.
        if self.solver.impossible(self.with_facts([*meet, unordered, *paths], rival), quick=unequal is not TRUE):
            return
        answer = self.solver.solve(self.with_facts([*meet, unordered, *paths, unequal], rival))
        if answer is NoModel.IMPOSSIBLE:
            return
        if may_be_ordered_by_atomics(self.orderings, a, b):
            return self.doubt(a, b, rival, "it may be ordered by atomics and fences")
        lines = frozenset((access.op.span.file, access.op.span.line) for access in (a, b))
        known = self.witnessed.get(lines)
        if known or len(self.witnessed) < _MAX_WITNESSES:
            unordered = rival.timing.unordered(a, b, certain=True) if rival.timing else TRUE
            needed = [*map(certainly, meet), unequal]
            if known and known.model:
                place = place_of(self.launch)
                needed.append(
                    smaller(self.launch, known.model, place + other.term(place), place + known.other.term(place))
                )
            if rival.timing and not unequal.leaves.isdisjoint(self.exchanged):
                # Shuffles can leave a warp's lanes with one value in ways that are not followed.
                needed.append(~rival.timing.together(Tile(self.launch.kernel.warp_size)))
            if race := self.witness(a, b, rival, needed, [unordered, *paths]):
                self.doubted |= pair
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
            reason = "it depends on the launch" if self.launch.kernel.grid is None else "it fails for some sizes"
        return self.doubt(a, b, rival, reason or GAVE_UP)

    def doubt(self, a: Access, b: Access, rival: _Rival, reason: str) -> None:
        if not self.doubted.issuperset(ops := (id(a.op), id(b.op))):
            self.doubted.update(ops)
            first, second = sorted((a, b), key=lambda access: access.serial)
            self.races.append(Race("unproved", first, second, rival.terms, reason=reason))

    def witness(self, a: Access, b: Access, rival: _Rival, meet: list[Formula], paths: list[Formula]) -> Race | None:
        launch, other = self.launch, rival.terms
        facts = launch.witness_facts()
        facts += [other.formula(fact) for fact in facts]
        verdict: Literal["certain", "guarded"] = "certain"
        query = [*meet, *map(certainly, paths), *facts]
        if not isinstance(model := self.solver.solve(query), Model):
            if not any(path.doubt for path in paths) or (launch.kernel.grid is None and not rival.timing):
                return None
            verdict, query = "guarded", [*meet, *map(without_approximations, paths), *facts]
            if not isinstance(model := self.solver.solve(query), Model):
                return None
        blocks = sum(launch.block, ZERO)
        writer = launch.rank if isinstance(a.op, n.Store) or isinstance(b.op, n.Load) else other.term(launch.rank)
        places = [blocks + other.term(blocks), launch.rank + other.term(launch.rank), writer, blocks]
        turns = [*(loop.counter for loop in a.loops), *(other.term(loop.counter) for loop in b.loops)]
        model = self.solver.smallest(query, model, [*size_measures(launch), *places, *turns])
        return Race(verdict, a, b, other, model, dependence(paths) or GAVE_UP)
