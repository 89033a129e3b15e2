"""The code around one watched access: it records the access in the shadow, and fails if an earlier one races with it.

Two stores of the same bits are no race, as on `debug`.

Blocks run on several workers at once. Each worker writes its own stamp, and then a fence, before it reads the stamps
of other kinds, so of two racing accesses at least one sees the other. The fence is the dearest part, so the loads and
stores of straight-line code share one. Accesses of one kind share a stamp, and an atomic exchange of it would cost more
than all the rest. So if two workers make them at the same instant, one stamp is lost.
An update, such as `a[i] += 1`, must not lose a number that way. It writes its stamp before its load and looks for it
again after its store, as in Lamport's splitter: two updates that both pass did not overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Operand
from lanewise.lower.cpu.memory_builder import MemoryBuilder
from lanewise.lower.cpu.race_watch.footprints import Access
from lanewise.lower.cpu.race_watch.messages import Parts, race_message, thread_name
from lanewise.lower.cpu.race_watch.ordering import Ordering
from lanewise.lower.cpu.race_watch.shadows import Shadows, StampKind


class WatchedAccess:
    """`may_meet` is false in a launch where no access of another kind touches the same elements."""

    def __init__(
        self, out: MemoryBuilder, ordering: Ordering, shadows: Shadows, op: Access, kind: StampKind, may_meet: Operand
    ) -> None:
        self.out, self.ordering, self.shadows, self.op, self.kind = out, ordering, shadows, op, kind
        self.place, self.buffer, self.may_meet = replace(op.place, guard=TRUE), op.place.buffer, may_meet
        self.stamps, self.within_block = ordering.stamps_for(self.buffer), ordering.is_within_block(self.buffer)
        self.other_kinds = [each for each in shadows.conflicting(self.place, kind) if each != kind and not each.is_late]

    def load_or_atomic(self) -> None:
        """The access must follow, and `check_other_kinds` before anything that orders memory."""
        if not self.kind.is_late:
            with self.out.when(self.may_meet), self.out.when(self.op.place.guard):
                seen = self.out.load(self._shadow(self.kind))
                self._record(seen, self._unordered_distance(seen))

    def store(self, value: Operand, *, meets_own_kind: bool) -> None:
        """Includes the store. It comes before the stamp, so that whoever sees the stamp can compare values.

        `check_other_kinds` must follow.
        """
        out, needs_stamp = self.out, TRUE if meets_own_kind else self.may_meet
        with out.when(out.prim("not", needs_stamp)):
            out.add(self.op)
        with out.when(needs_stamp), out.when(self.op.place.guard):
            distance = self._unordered_distance(seen := out.load(self._shadow(self.kind)))
            with out.when(out.prim("ne", distance, 0)):
                self._fence()
                self._fail(out.differ(out.load(self.place), value), seen, self.kind)
            out.store(self.place, value)
            self._fence("stores")
            self._record(seen, distance, value)

    def begin_update(self) -> None:
        """The update's load must follow."""
        out = self.out
        with out.when(self.op.place.guard):
            shadow = self._shadow(self.kind)
            self._demand_order(out.load(shadow), self.kind)
            out.store(shadow, self.ordering.own_stamp(out, self.buffer))
        self._fence()

    def end_update(self) -> None:
        """Follows the update's store. Another lane or worker may have updated the same element meanwhile."""
        out = self.out
        with out.when(self.op.place.guard):
            self._fence()
            found = out.load(self._shadow(self.kind))
            self._fail(out.prim("ne", found, self.ordering.own_stamp(out, self.buffer)), found, self.kind)

    def check_other_kinds(self) -> None:
        """A fence must lie between this access's stamp and here."""
        if self.other_kinds:
            self.out.span = self.op.span
            with self.out.when(self.may_meet), self.out.when(self.op.place.guard):
                for kind in self.other_kinds:
                    self._demand_order(self.out.load(self._shadow(kind)), kind)

    def _record(self, seen: Operand, distance: Operand, stored: Operand | None = None) -> None:
        """Replaces a stamp that is ordered before this access, since what races with that races with this too."""
        out, shadow, own = self.out, self._shadow(self.kind), self.ordering.own_stamp(self.out, self.buffer)
        new = out.prim("select", out.prim("eq", distance, 0), own, out.prim("or", seen, self._spread_bit(distance)))
        # A store always writes it, since lanes that store together are told apart only by who wins here.
        with out.when(out.prim("ne", new, seen) if stored is None else TRUE):
            out.store(shadow, new)
            # Where several lanes touch one element, one of them has won, and the others widen its stamp.
            found = out.load(shadow)
            with out.when(out.prim("ne", found, new)):
                out.atomic("or", shadow, self._spread_bit(self.stamps.distance(out, found)))
                if stored is not None:
                    self._fail(out.differ(out.load(self.place), stored), found, self.kind)

    def _shadow(self, kind: StampKind) -> n.Place:
        return self.shadows.of(self.out, self.place, kind, self.stamps.type)

    def _unordered_distance(self, stamp: Operand) -> Operand:
        return self.ordering.unordered_distance(self.out, self.buffer, stamp)

    def _spread_bit(self, distance: Operand) -> Operand:
        return self.stamps.spread_bit(self.out, distance, within_block=self.within_block)

    def _fence(self, scope: Literal["device", "stores"] = "device") -> None:
        if not self.within_block:
            self.out.add(n.Fence(self.out.span, scope))

    def _demand_order(self, stamp: Operand, kind: StampKind) -> None:
        out, distance = self.out, self._unordered_distance(stamp)
        races = out.prim("ne", distance, 0)
        if kind.access is AccessKind.ATOMIC_UPDATE:
            is_observed = out.all(
                self.ordering.has_ticket(out, self.place), out.prim("ge", distance, self.stamps.block.bound)
            )
            races = out.all(races, out.prim("not", is_observed))
        self._fail(races, stamp, kind)

    def _fail(self, races: Operand, stamp: Operand, kind: StampKind) -> None:
        """Where `races` holds, reports a race with the accesses of `kind` that `stamp` stands for."""
        out = self.out
        with out.when(races), out.when(self.ordering.is_running(out)):
            owner = self.stamps.owner_alone(out, stamp)
            is_to_blame = out.prim("ne", self.ordering.unsynchronised_distance(out, self.buffer, owner), 0)
            out.fail_if(
                is_to_blame, "data-race", race_message(self.place, self.kind.access, self._name(owner), kind.access)
            )
            out.fail_if(TRUE, "data-race", race_message(self.place, self.kind.access, ["another thread"], kind.access))

    def _name(self, owner: Operand) -> Parts:
        out, kernel = self.out, self.ordering.kernel
        axes = range(self.ordering.grid_rank)
        if self.within_block:
            block: list[Operand] = [out.coordinate("block_idx", axis) for axis in axes]
        else:
            number = out.convert(self.stamps.group_of(out, owner, self.stamps.block), i64)
            block = self._coordinates(number, [out.coordinate("grid_dim", axis) for axis in axes])
        return thread_name(kernel, self._coordinates(self.stamps.rank_of(out, owner), kernel.block), block)

    def _coordinates(self, number: Operand, shape: Sequence[Operand | int]) -> list[Operand]:
        coordinates = []
        for extent in shape[:-1]:
            coordinates.append(self.out.prim("mod", number, extent))
            number = self.out.prim("floordiv", number, extent)
        return [*coordinates, number]


def check_together(out: MemoryBuilder, accesses: Sequence[WatchedAccess], *, is_fenced: bool = False) -> None:
    """Lets accesses that have written their stamps look at the other kinds'. One fence serves them all."""
    span, fenced = out.span, [each.may_meet for each in accesses if each.other_kinds and not each.within_block]
    if fenced and not is_fenced:
        with out.when(out.any(*fenced)):
            out.add(n.Fence(span, "device"))
    for access in accesses:
        access.check_other_kinds()
    out.span = span
