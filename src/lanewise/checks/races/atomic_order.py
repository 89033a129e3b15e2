"""What atomics and fences may do for a pair of accesses.

The prover does not follow the values that pass through atomics, so it never proves such a pair safe. It only looks at
which operations come before and after each access, and which atomics decide whether a thread gets there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Literal

from lanewise.checks.symbolic.dependences import Dependences, Expression
from lanewise.checks.symbolic.executor import SymbolicExecutor
from lanewise.checks.symbolic.records import OrderingPoint, SymbolicAccess
from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind
from lanewise.logic.terms import Term


def _is_global(access: SymbolicAccess) -> bool:
    return access.op.place.buffer.space == "global"


def _outer_counts(access: SymbolicAccess) -> tuple[Term, ...] | None:
    """The syncs that come before it, or None if it is in a loop that has any."""
    if not access.loops:
        return access.state.counts
    return None if any(access.loops[0].syncs) else access.loops[0].start


class AtomicOrder:
    def __init__(self, run: SymbolicExecutor, dependences: Dependences, accesses: Sequence[SymbolicAccess]) -> None:
        self.dependences = dependences
        self.atomics = [access for access in accesses if isinstance(access.op, n.Atomic)]
        self.orderings = [point for point in run.points if isinstance(point, OrderingPoint) and self.atomics]
        self.guards = cache(self._guards)

    def may_order(self, a: SymbolicAccess, b: SymbolicAccess) -> bool:
        """Whether a release may follow one of them, and an acquire come before the other."""
        return self._may_follow(a, b) or self._may_follow(b, a)

    def may_always_order(self, a: SymbolicAccess, b: SymbolicAccess) -> bool:
        """An acquire orders nothing if it comes too early, so the later access also has to depend on what it saw."""
        return any(self._may_follow(first, then) and self._may_wait(then) for first, then in ((a, b), (b, a)))

    def _may_follow(self, first: SymbolicAccess, then: SymbolicAccess) -> bool:
        if isinstance(first.op, n.Atomic) and access_kind(first.op).writes:
            # A thread that has seen a flag change comes after that change, with or without fences.
            flag = first.op.place.buffer
            if any(spin.op.place.buffer is flag and spin.serial < then.serial for spin in self._spins):
                return True
        is_released = any(point.releases and first.may_precede(point) for point in self.orderings)
        return is_released and any(point.acquires and point.may_precede(then) for point in self.orderings)

    def follows_a_spin(self, access: SymbolicAccess) -> bool:
        return any(spin.may_precede(access) for spin in self._spins)

    def _may_wait(self, access: SymbolicAccess) -> bool:
        if self.follows_a_spin(access):
            return True
        # An atomic's result may also come from another thread by way of global memory, which is not followed.
        deciding: list[Expression] = [*access.facts, *access.indices]
        reached = self.dependences.reached(deciding, lambda _: True)
        return bool(self.dependences.atomics(deciding)) or any(
            self.dependences.load_from(function, "global") for function in reached
        )

    def _guards(self, access: SymbolicAccess) -> list[SymbolicAccess]:
        """The atomics whose results decide whether a thread makes `access`. One that hands out its index is not one."""
        if not self.atomics:
            return []
        tickets = self.dependences.atomics(access.indices)
        return [atomic for atomic in self.dependences.atomics(access.facts) if atomic not in tickets]

    def is_elected(self, access: SymbolicAccess, *, across_blocks: bool) -> bool:
        """Whether an atomic chooses the block that makes `access`, or else the thread. A lock admits many in turn."""
        direct = frozenset().union(*(fact.leaves for fact in access.facts))
        in_thread = [self.dependences.derivations[leaf].access for leaf in self.dependences.derivations.keys() & direct]
        return any(
            (_is_global(atomic) if across_blocks else atomic in in_thread) and not self._is_lock(atomic, access)
            for atomic in self.guards(access)
        )

    def locks(self, access: SymbolicAccess) -> list[SymbolicAccess]:
        """The atomics that take a lock before `access`, which another gives back after it."""
        spins = [spin for spin in self._spins if spin.serial < access.serial]
        return [atomic for atomic in (*spins, *self.guards(access)) if self._is_lock(atomic, access)]

    def _is_lock(self, atomic: SymbolicAccess, access: SymbolicAccess) -> bool:
        assert isinstance(atomic.op, n.Atomic)
        return atomic.op.op in ("cas", "exchange") and any(
            later.op.place.buffer is atomic.op.place.buffer and later.serial > access.serial for later in self.atomics
        )

    @cached_property
    def _spins(self) -> list[SymbolicAccess]:
        """The atomics that a loop repeats until their result ends it."""
        return [
            atomic
            for atomic in self.atomics
            if any(atomic in self.dependences.atomics(loop.control) for loop in atomic.loops)
        ]

    def awaited(self, load: SymbolicAccess) -> list[SymbolicAccess]:
        """The atomics on global memory by which a thread may learn that it is time to make `load`."""
        if not isinstance(load.op, n.Load) or not _is_global(load):
            return []
        spins = [spin for spin in self._spins if spin.serial < load.serial and spin.loops[-1] not in load.loops]
        return list(filter(_is_global, [*self.guards(load), *spins]))

    def missing(
        self, write: SymbolicAccess, load: SymbolicAccess
    ) -> tuple[Literal["no-acquire", "no-release"], n.Atomic] | None:
        """If `load` waits for an atomic, which half of its ordering after another block's `write` is absent."""
        if not (awaited := self.awaited(load)):
            return None
        last = max(awaited, key=lambda atomic: atomic.serial).op
        assert isinstance(last, n.Atomic)
        if not any(self._acquires(atomic, load) for atomic in awaited):
            return "no-acquire", last
        return None if self._is_released(write, awaited) else ("no-release", last)

    @cached_property
    def _between_blocks(self) -> list[OrderingPoint]:
        """The fences and atomics that can order the accesses of two blocks."""
        return [
            point
            for point in self.orderings
            if (isinstance(point.op, n.Fence) and point.op.scope != "block")
            or (isinstance(point.op, n.Atomic) and point.op.place.buffer.space == "global")
        ]

    def _acquires(self, atomic: SymbolicAccess, load: SymbolicAccess) -> bool:
        acquires = [point for point in self._between_blocks if point.acquires]
        if atomic.serial < load.serial:
            return any(atomic.serial <= point.serial < load.serial for point in acquires)
        return any(atomic.may_precede(point) and point.may_precede(load) for point in acquires)

    def unsynchronised_updates(self, write: SymbolicAccess, load: SymbolicAccess) -> list[SymbolicAccess]:
        """The atomics that may tell `load` of `write`, provided that no sync can come between `write` and any."""
        if not (awaited := self.awaited(load)):
            return []
        updates = [update for update in self._publishing(write, awaited) if write.may_precede(update)]
        counts = {_outer_counts(access) for access in (write, *updates)}
        return updates if len(counts) == 1 and None not in counts else []

    def _publishing(self, write: SymbolicAccess, awaited: Sequence[SymbolicAccess]) -> list[SymbolicAccess]:
        return [
            atomic
            for atomic in self.atomics
            if _is_global(atomic) and access_kind(atomic.op).writes
            # What only the elected block does, such as resetting the counter, cannot publish every block's writes.
            if set(self.guards(atomic)).difference(self.guards(write)).isdisjoint(awaited)
        ]

    def _is_released(self, write: SymbolicAccess, awaited: Sequence[SymbolicAccess]) -> bool:
        """Whether an atomic store may follow `write`, or a fence and then an atomic update."""
        updates = self._publishing(write, awaited)
        return any(
            point.releases
            and write.may_precede(point)
            and any(
                point.op is update.op if isinstance(point.op, n.Atomic) else point.may_precede(update)
                for update in updates
            )
            for point in self._between_blocks
        )
