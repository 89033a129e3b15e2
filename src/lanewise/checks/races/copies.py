"""Finds the accesses that meet an asynchronous copy which is still pending.

The finder has treated each end of a copy as a plain access at its start. That leaves the accesses that come later.
One in the same thread is safe if a commit and a wait for that batch lie in between. One in another thread also needs a
sync after that wait.

So this follows the commits, waits and syncs after a copy, in order, through the first few iterations of each loop. That
gives formulas for "a wait has completed it by this event". To leave out an event can only make a copy seem to last
longer, so a proof needs no more. A witness must have no event left out between its two accesses.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from lanewise.checks.findings import DataRace, UnprovedRace
from lanewise.checks.races.access_groups import AccessGroup, Overlaps
from lanewise.checks.races.peers import Peer, RaceQuery, fresh_copies, peers_of
from lanewise.checks.races.witnesses import WitnessSearch
from lanewise.checks.symbolic.dependences import Dependences
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import CopyEvent, SymbolicAccess, SymbolicLoop, SyncScope, TracePoint
from lanewise.checks.witness import GAVE_UP, dependence
from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind, is_async
from lanewise.ir.values import Block, Buffer
from lanewise.logic.formulas import FALSE, TRUE, Formula, all_of, any_of, at_most, equal, less
from lanewise.logic.solver import Solver
from lanewise.logic.substitution import Substitution
from lanewise.logic.terms import Term, number

_MAX_EVENTS, _MAX_COMPARISONS = 160, 1500
"""How many events are followed after one copy, and how large the formulas about them may grow."""
_MAX_QUERIES = 3_000
_SPARE_ITERATIONS = 2
"""A loop is followed for this many more iterations than the most batches that a wait leaves pending."""


def find_copy_races(
    run: SymbolicExecutor, solver: Solver, buffers: Container[Buffer] | None
) -> list[DataRace | UnprovedRace]:
    finder = _CopyFinder(run, solver)
    for copies in finder.groups:
        first = copies.members[0]
        if is_async(first.op) and (buffers is None or first.op.place.buffer in buffers):
            finder.check(copies)
    return list(finder.races.values())


class _Moment(NamedTuple):
    """A place in the source, in a given iteration of each loop around it."""

    serial: int
    iterations: tuple[tuple[SymbolicLoop, Term], ...]

    @staticmethod
    def of(point: TracePoint, terms: Substitution | None = None) -> _Moment:
        counters = ((loop, terms.term(loop.counter) if terms else loop.counter) for loop in point.loops)
        return _Moment(point.serial, tuple(counters))

    def precedes(self, other: _Moment) -> Formula:
        earlier = TRUE if self.serial < other.serial else FALSE
        shared = [(x, y) for (a, x), (b, y) in zip(self.iterations, other.iterations, strict=False) if a is b]
        for index, (mine, theirs) in enumerate(reversed(shared)):
            if index == 0:
                earlier = at_most(mine, theirs) if earlier is TRUE else less(mine, theirs)
            else:
                earlier = less(mine, theirs) | (equal(mine, theirs) & earlier)
        return earlier


class _Completion(NamedTuple):
    """If `condition` holds, the copy is complete from `moment` on: for its own thread, or for all of `scope`."""

    moment: _Moment
    condition: Formula
    scope: SyncScope | None


class _Future:
    """What follows one copy in its own thread."""

    def __init__(self, copy: SymbolicAccess, events: Sequence[CopyEvent], known: Sequence[Formula]) -> None:
        self.events, self.known = events, set(known)
        is_far = copy.op.place.buffer.space == "global" and any(event.scope == "grid" for event in events)
        self.widest: SyncScope = "grid" if is_far else Block()
        self.completions: list[_Completion] = []
        self.gaps: list[tuple[_Moment, Formula]] = []
        """Where events are left out, and when."""
        most = max((event.op.pending for event in events if isinstance(event.op, n.WaitCopies)), default=-1)
        self.commits = [FALSE] * (most + 1)
        """For each number, that more commits than that have followed the copy."""
        self.is_waited = FALSE
        self.sizes: dict[Formula, int] = {}
        self.is_over, self.events_left = most < 0, _MAX_EVENTS
        start = _Moment.of(copy)
        for level in reversed(range(len(copy.loops) + 1)):
            around = start.iterations[:level]
            inner = copy.loops[level] if level < len(copy.loops) else None
            if inner:
                self.iterations(around, inner, inner.counter + 1, self.simplified(inner.control[1]))
            self.body(around, TRUE, after=copy.serial, skipped=inner)

    def simplified(self, formula: Formula) -> Formula:
        return all_of(part for part in formula.conjuncts if part not in self.known)

    def size(self, formula: Formula) -> int:
        if formula not in self.sizes:
            self.sizes[formula] = sum(map(self.size, formula.parts)) or 1
        return self.sizes[formula]

    def within(self, loops: tuple[SymbolicLoop, ...]) -> list[CopyEvent]:
        return [event for event in self.events if event.loops[: len(loops)] == loops]

    def body(
        self,
        around: tuple[tuple[SymbolicLoop, Term], ...],
        reached: Formula,
        after: int = -1,
        skipped: SymbolicLoop | None = None,
    ) -> None:
        """Follows one iteration of the last of `around`, or the kernel's top level, from the serial number `after`."""
        terms, level = _substitution(around), len(around)
        later = (event for event in self.within(tuple(loop for loop, _ in around)) if event.serial > after)
        for inner, events in groupby(later, lambda event: event.loops[level : level + 1]):
            if not inner:
                for event in events:
                    if not self.is_over:
                        happens = reached & self.simplified(terms.formula(all_of(event.state.path)))
                        self.follow(event, _Moment(event.serial, around), happens)
            elif inner[0] is not skipped:
                self.iterations(around, inner[0], number(0), reached)

    def iterations(
        self, around: tuple[tuple[SymbolicLoop, Term], ...], loop: SymbolicLoop, first: Term, reached: Formula
    ) -> None:
        if not self.within((*(outer for outer, _ in around), loop)):
            return
        count = len(self.commits) - 1 + _SPARE_ITERATIONS
        for step in range(count + 1):
            inside = (*around, (loop, first + step))
            terms = _substitution(inside)
            # A term was simplified for the counter's range, so it means nothing beyond it.
            reached &= at_most(first + step, loop.counter.bounds[1])
            in_range, continues = (self.simplified(terms.formula(part)) for part in loop.control[:2])
            if self.is_over or reached & in_range is FALSE:
                return
            if step == count:
                return self.gaps.append((_Moment(loop.serial, inside), reached & in_range))
            self.body(inside, reached)
            reached &= continues

    def follow(self, event: CopyEvent, moment: _Moment, happens: Formula) -> None:
        self.events_left -= 1
        if self.events_left < 0 or max(map(self.size, (self.is_waited, *self.commits))) > _MAX_COMPARISONS:
            self.gaps.append((moment._replace(serial=moment.serial - 1), TRUE))
            self.is_over = True
        elif isinstance(event.op, n.CommitCopies):
            fewer = (TRUE, *self.commits)
            self.commits = [own | (happens & before) for own, before in zip(self.commits, fewer, strict=False)]
        elif isinstance(event.op, n.WaitCopies):
            self.is_waited |= (completes := happens & self.commits[event.op.pending])
            self.completions.append(_Completion(moment, completes, None))
        else:
            self.completions.append(_Completion(moment, publishes := happens & self.is_waited, event.scope))
            self.is_over = publishes is TRUE and event.scope == self.widest

    def is_complete(self, at: _Moment, peer: Peer, *, certain: bool) -> Formula:
        """That `peer` sees the copy complete. With `certain`, also if what is not modelled may complete it."""
        order = peer.sync_order if peer.coordinates else None
        ways = [when & moment.precedes(at) for moment, when in self.gaps if certain]
        for moment, condition, scope in self.completions:
            if scope == "grid" or (scope is None and not peer.coordinates):
                ways.append(condition & moment.precedes(at))
            elif order and scope and (certain or scope != "untracked"):
                ways.append(all_of([condition, order.together(scope), moment.precedes(at)]))
        return any_of(ways)


def _substitution(iterations: Sequence[tuple[SymbolicLoop, Term]]) -> Substitution:
    return Substitution({loop.counter.atom: term for loop, term in iterations if term != loop.counter})


class _CopyFinder:
    def __init__(self, run: SymbolicExecutor, solver: Solver) -> None:
        self.run, self.solver = run, solver
        self.events = [point for point in run.points if isinstance(point, CopyEvent)]
        self.groups = [AccessGroup(members, by_phase=False) for members in _alike(run.points)]
        counters, thread = fresh_copies(run.counters.values()), fresh_copies(run.launch.thread)
        self.peers = [Peer(run, own, counters, same_block=True) for own in ({}, thread)[: 1 + bool(thread)]]
        """The copy's own thread, and another of its block."""
        self.far_peers = [peer for peer in peers_of(run) if "grid" in run.sync_scopes and not peer.sync_order]
        self.search = WitnessSearch(run, solver, Dependences(run))
        self.races: dict[Hashable, DataRace | UnprovedRace] = {}
        self.overlaps = Overlaps()
        self.queries_left = _MAX_QUERIES

    def check(self, copies: AccessGroup) -> None:
        first, future = copies.members[0], None
        for others in self.groups:
            if self.may_conflict(first, other := others.members[0]) and first.may_precede(others.members[-1]):
                future = future or _Future(first, self.events, copies.facts)
                for peer in self.peers + self.far_peers * (first.op.place.buffer.space == "global"):
                    pending = ~future.is_complete(_Moment.of(other, peer.terms), peer, certain=False)
                    self.compare(copies, others, peer, future, pending)

    def may_conflict(self, a: SymbolicAccess, b: SymbolicAccess) -> bool:
        x, y = a.op.place, b.op.place
        pair = {x.buffer.name, y.buffer.name}
        may_alias = len(x.shape) == len(y.shape) and any(
            pair == set(each) for each in self.run.kernel.settings.may_alias
        )
        same = x.buffer is y.buffer or (may_alias and x.buffer.space == y.buffer.space == "global")
        return same and x.field == y.field and access_kind(a.op).conflicts_with(access_kind(b.op))

    def compare(self, a: AccessGroup, b: AccessGroup, peer: Peer, future: _Future, pending: Formula) -> None:
        earliest, latest = (pick(group.members, key=lambda each: each.serial) for pick, group in ((min, a), (max, b)))
        key = earliest.op.span, latest.op.span
        follows = _Moment.of(earliest).precedes(_Moment.of(latest, peer.terms))
        if follows & pending is FALSE or isinstance(self.races.get(key), DataRace):
            return
        meet = self.overlaps.of(a, b, peer.terms.term)
        meet += [follows, *[peer.differs] * bool(peer.coordinates)]
        paths = [*a.facts, *map(peer.terms.formula, b.facts)]
        is_pair = len(a.members) == len(b.members) == 1
        self.queries_left -= 1
        if self.queries_left >= 0 and self.solver.impossible(
            peer.with_facts([*meet, pending, *paths]), quick=not is_pair
        ):
            return
        if self.queries_left >= 0 and not is_pair:
            larger = max(a, b, key=lambda group: len(group.members))
            for half in larger.halves:
                self.compare(*((half, b) if larger is a else (a, half)), peer, future, pending)
            return
        witness = None
        if self.queries_left >= 0:
            certain = ~future.is_complete(_Moment.of(latest, peer.terms), peer, certain=True)
            query = RaceQuery(earliest, latest, peer, meet, [certain, *paths], [TRUE])
            witness = self.search.certain(query, []) or self.search.possible(query, TRUE, on_data=True)
        if witness:
            self.races[key] = replace(witness.finding, is_pending=True)
        else:
            reason = dependence([*meet, pending, *paths]) or GAVE_UP
            self.races.setdefault(key, UnprovedRace(latest.op.span, earliest.op, latest.op, reason))


def _alike(points: Sequence[TracePoint]) -> Iterator[list[SymbolicAccess]]:
    """The accesses, in lists that come from one place in the source, with no event or loop between them."""
    for _, stretch in groupby(points, lambda point: (isinstance(point, CopyEvent), point.loops)):
        found: dict[tuple[object, ...], list[SymbolicAccess]] = {}
        for point in stretch:
            if isinstance(point, SymbolicAccess):
                op = point.op
                found.setdefault((op.span, type(op), op.place.buffer, op.place.field), []).append(point)
        yield from found.values()
