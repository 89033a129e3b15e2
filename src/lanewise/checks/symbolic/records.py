"""What a symbolic run records, and the state that it carries from point to point.

A path condition is exact: a thread gets to a point if and only if the condition holds. What cannot be said exactly is
an unknown within it, which a proof must allow any value and a witness must not use.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from lanewise.ir import nodes as n
from lanewise.ir.values import Block, Subset, TileGroup
from lanewise.logic.formulas import TRUE, Formula, all_of, choose
from lanewise.logic.terms import Term

SyncScope: TypeAlias = Block | TileGroup | Subset | Literal["untracked", "grid"]
"""A kind of group whose syncs are counted. `untracked` stands for syncs within a warp whose effect is not modelled."""


@dataclass(frozen=True)
class PathState:
    path: tuple[Formula, ...]
    counts: tuple[Term, ...]
    """For each scope, a count that rises at each sync since the innermost loop's iteration began."""
    since: int
    """The barriers that may have been the last one passed: a bit for each, at its serial number. Bit 0 is the start."""
    pending: int
    """The accesses that may have had no barrier after them yet, likewise as bits."""

    def where(self, condition: Formula) -> PathState:
        return self if condition is TRUE else replace(self, path=(*self.path, condition))


class Arrival(NamedTuple):
    state: PathState
    values: Sequence[Term] = ()


def merged(arrivals: Sequence[Arrival]) -> Arrival:
    """Joins paths, of which a thread takes at most one. In source order, neighbours share the most."""
    later = arrivals[-1]
    for earlier in reversed(arrivals[:-1]):
        a, b = earlier.state, later.state
        shared = next((at for at, (x, y) in enumerate(zip(a.path, b.path, strict=False)) if x != y), None)
        split = shared is not None and a.path[shared] == ~b.path[shared]
        shared = min(len(a.path), len(b.path)) if shared is None else shared
        first, second = all_of(a.path[shared:]), all_of(b.path[shared:])
        which = a.path[shared] if split else first
        counts = tuple(choose(which, x, y) for x, y in zip(a.counts, b.counts, strict=True))
        state = PathState(a.path[:shared], counts, a.since | b.since, a.pending | b.pending).where(first | second)
        later = Arrival(state, [choose(which, x, y) for x, y in zip(earlier.values, later.values, strict=True)])
    return later


class LoopSyncs(NamedTuple):
    """One scope's syncs in a loop. Each formula means "there is no sync in ...", seen from the current iteration."""

    length: Term
    """The count at the end of this iteration."""
    total: Term
    """What the whole loop adds to the count around it: zero only if it makes no sync."""
    earlier_iterations: Formula
    later_iterations: Formula
    next_iteration: Formula
    further_iterations: Formula
    """That those after the next have none, given that the next has none."""


@dataclass(eq=False, repr=False)
class SymbolicLoop:
    """A loop that is not unrolled. All but the first three fields are filled in once its body has run."""

    counter: Term
    """The iteration, from 0."""
    start: tuple[Term, ...]
    """The counts around the loop, on entry."""
    serial: int
    reached: Formula = TRUE
    """That no earlier iteration left the loop."""
    syncs: list[LoopSyncs | None] = field(default_factory=list)
    control: Sequence[Formula] = ()
    """The conditions that decide, in each iteration, whether the loop goes on and by which exit it ends."""


@dataclass(eq=False, repr=False)
class TracePoint:
    """One place in the run. An operation in an unrolled loop has one for each iteration."""

    serial: int
    state: PathState
    loops: tuple[SymbolicLoop, ...]

    def conditions(self, extra: Iterable[Formula] = ()) -> list[Formula]:
        formulas = (*extra, *reversed(self.state.path), *(loop.reached for loop in self.loops))
        return list({part: None for formula in formulas for part in formula.conjuncts})

    def may_precede(self, other: TracePoint) -> bool:
        return self.serial <= other.serial or bool(self.loops and self.loops[:1] == other.loops[:1])


class UnsolvedVariable(NamedTuple):
    """An integer variable of a loop with no closed form: its term at the head, on entry, and at the back edge."""

    head: Term
    init: Term
    renewed: Term
    result: Term | None
    """Its term after the loop, if every exit gives the value that it had at the head of some iteration."""


@dataclass(eq=False, repr=False)
class UnsolvedLoop:
    """A loop for which invariants may be sought."""

    entry: TracePoint
    back_edge: TracePoint
    values: Sequence[UnsolvedVariable]


@dataclass(eq=False, repr=False)
class Obligation(TracePoint):
    """A `Check`, with a goal to prove for each of its conditions."""

    op: n.Check
    goals: Sequence[Formula]
    shown: Sequence[Term]
    """The values of the message."""


@dataclass(eq=False, repr=False)
class ElementAccess(TracePoint):
    op: n.Load | n.Store | n.Atomic
    indices: Sequence[Term]
    guard: Formula

    @cached_property
    def facts(self) -> list[Formula]:
        return self.conditions([self.guard])


@dataclass(eq=False, repr=False)
class SymbolicAccess(ElementAccess):
    """An access that other threads may see."""

    stored: Term | None
    until: int = 0
    """The barriers that may be the next. The kernel's end is bit 0."""


class InputLoad(ElementAccess):
    """A load from a global array that the kernel never writes. It can be in no race."""


@dataclass(eq=False, repr=False)
class LocalStore(ElementAccess):
    stored: Term


class Derivation(NamedTuple):
    """What an unknown is computed from."""

    inputs: Sequence[Term | Formula]
    op: n.Op | None = None
    """The operation whose result it is. None if its thread computes it from `inputs` alone, as a loop's variable."""
    access: SymbolicAccess | None = None
    """For a load or an atomic. That of a local array is not among the run's points."""


@dataclass(eq=False, repr=False)
class OrderingPoint(TracePoint):
    """A fence, or an atomic that releases or acquires."""

    op: n.Op
    releases: bool
    acquires: bool


@dataclass(eq=False, repr=False)
class GroupCall(TracePoint):
    """A barrier or a collective. Only a kernel with `returns_leave` has these recorded."""

    op: n.Barrier | n.Collective
    lane: Term | None
    """The last argument of a shuffle."""


@dataclass(eq=False, repr=False)
class CopyEvent(TracePoint):
    """A commit, a wait, or a sync of `scope`. Only a kernel with asynchronous copies has these recorded."""

    op: n.Op
    scope: SyncScope | None = None


@dataclass(eq=False, repr=False)
class PhaseEnd(TracePoint):
    """A barrier, or a `return`."""

    bit: int
