"""Keeps the logical clock of the race watch, and tells whether a stamp's accesses happen before a thread's present.

The clock ticks at each barrier, sync and release. Barriers and the syncs of tiles are followed exactly: for each level,
a thread knows when its group last synchronised. The rest is followed only as far as that is cheap, and where that
leaves a doubt, the accesses count as ordered:

- The sync of a subset or a raw mask orders its caller after the whole warp.
- A release and an acquire are not matched by address. An access is ordered if its thread, or a group that has since
  synchronised with it, has released, its block has then written an atomic, and this thread has acquired later.
- Once a block has used what an atomic read from an element, it follows the other blocks' atomic writes to that element,
  so that the last block may reset a counter. Elements that are a multiple of 64 apart are not told apart.

One worker runs a whole block, and one warp at a time, so the block's variables need no atomics.
"""

from __future__ import annotations

from collections.abc import Collection

from lanewise.ir import nodes as n
from lanewise.ir.effects import effects_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import i32, i64, u32, u64
from lanewise.ir.values import FALSE, TRUE, Buffer, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import operands_of, regions_of, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer, variable
from lanewise.lower.cpu.race_watch.stamps import Level, Stamps

_RELEASE_SLOT_BITS = 13
_RELEASE_SLOTS = 1 << _RELEASE_SLOT_BITS
"""Groups that share a slot seem to have released when any of them has."""
_GOLDEN_RATIO = 0x9E3779B1
_ONE = Constant(i64, 1)


def _is_sync(op: n.Op) -> bool:
    return isinstance(op, n.Collective) and op.op == "sync"


def _bit_of(out: MemoryBuilder, place: n.Place) -> Operand:
    total = out.fold("add", Constant(i64, 0), *(out.convert(index, i64) for index in place.indices))
    return out.prim("shl", _ONE, out.prim("and", total, i64.bits - 1))


class _LearntTime:
    """A time that a thread learns through atomics, and that barriers and syncs pass on to other threads."""

    def __init__(self, name: str, kernel: Kernel) -> None:
        self.own = variable(f"watch.{name}", "local", kernel.span)
        self.latest = variable(f"watch.latest_{name}", "shared", kernel.span)
        """The latest that any thread of the block has learnt."""
        self.common = variable(f"watch.common_{name}", "shared", kernel.span)
        """What `latest` was at the last barrier."""

    def get(self, out: MemoryBuilder) -> Operand:
        return out.prim("max", out.load(self.own), out.load(self.common))

    def learn(self, out: MemoryBuilder, time: Operand) -> None:
        out.store(self.own, out.prim("max", out.load(self.own), time))
        out.atomic("max", self.latest, time)


class Ordering:
    def __init__(self, head: MemoryBuilder, kernel: Kernel, watched: Collection[Buffer]) -> None:
        ops, span = list(walk(kernel.body)), kernel.span
        self.kernel = kernel
        axes = (op.axis for op in ops if isinstance(op, n.Coordinate) and op.kind == "block_idx")
        self.grid_rank = max(axes, default=0) + 1
        groups = [op.group for op in ops if isinstance(op, n.Collective) and _is_sync(op)]
        self._only_tiles = all(isinstance(group, TileGroup) for group in groups)
        widths = {group.width for group in groups if isinstance(group, TileGroup)}
        tiles = sorted(widths) if self._only_tiles else [kernel.warp_size]
        releases = [op for op in ops if effects_of(op).releases]
        self.has_releases = bool(releases)
        used = {operand for op in ops for operand in operands_of(op)}
        used.update(operand for op in ops for region in regions_of(op) for operand in operands_of(region.exit))
        atomics = (op for op in ops if isinstance(op, n.Atomic) and op.result in used)
        self._tickets = {
            op.result
            for op in atomics
            if (op.place.buffer in watched or op.place.buffer.name in kernel.settings.aliased)
            and not self.is_within_block(op.place.buffer)
        }
        self._ticket_bits = variable("watch.ticket_bits", "shared", span)
        """A bit for each element that the block has read by one of those atomics."""
        self._releases_to_grid = any(not isinstance(op, n.Fence) or op.scope != "block" for op in releases)
        self.ticks = self.has_releases or any(effects_of(op).synchronises for op in ops)
        """If not, the clock needs no variables."""
        self.has_variables = self.ticks or bool(self._tickets)

        # A stamp of 32 bits is twice as fast. It has room for a block's barriers, or else for the grid's blocks.
        self._stamps: dict[bool, Stamps] = {}
        for within_block in sorted(set(map(self.is_within_block, watched))):
            is_narrow = not (tiles or releases) if within_block else not self.ticks
            numbers_blocks = self.has_releases or not within_block
            stamps = Stamps(head, kernel, tiles, i32 if is_narrow else i64, numbers_blocks=numbers_blocks)
            self._stamps[within_block] = stamps
        self._last_tick = head.fold("min", *(stamps.last_tick for stamps in self._stamps.values()))

        self._now, self._barrier_time = (variable(f"watch.{name}", "shared", span) for name in ("now", "barrier_time"))
        self._barriers_opened = variable("watch.barriers_opened", "shared", span)
        self._barriers_passed = variable("watch.barriers_passed", "local", span)
        self._sync_times = {width: variable(f"watch.sync_time_{width}", "local", span) for width in tiles}
        self._acquired, self._observed = _LearntTime("acquired", kernel), _LearntTime("observed", kernel)
        """`_observed` is when a relaxed atomic last read something, which the next fence acquires."""
        self._learnt = (self._acquired, self._observed) if self.has_releases else ()
        self.releases = flat_buffer("watch.releases", "global", i64, (len(tiles) + 3) * _RELEASE_SLOTS + 1, span)
        """For threads and for each level, the times up to which they have released. Then, for blocks, the last release
        that an atomic has published. Last comes the grid's clock, which serves in place of the block's, so that the
        times of different blocks compare."""
        self._unpublished = variable("watch.unpublished", "shared", span)
        """The time of the block's last release, or 0 if it has written an atomic since."""
        self._grid_clock = element(self.releases, Constant(i64, self.releases.constant_shape[0] - 1))

    def is_within_block(self, buffer: Buffer) -> bool:
        """Whether only one block can reach `buffer`."""
        return buffer.space == "shared" or self.kernel.is_one_block

    def has_ticket(self, out: MemoryBuilder, place: n.Place) -> Operand:
        """Whether an atomic may have shown this block that the other blocks' atomic writes to `place` are over."""
        if not self._tickets or self.is_within_block(place.buffer):
            return FALSE
        return out.prim("ne", out.prim("and", out.load(self._ticket_bits), _bit_of(out, place)), 0)

    def stamps_for(self, buffer: Buffer) -> Stamps:
        return self._stamps[self.is_within_block(buffer)]

    def start(self, out: MemoryBuilder) -> None:
        """A barrier must follow."""
        for place in (self._barriers_passed, *self._sync_times.values(), *(time.own for time in self._learnt)):
            out.add(n.Clear(out.span, place.buffer))
        with out.when(out.prim("eq", out.thread_rank(self.kernel.block), 0)):
            for place in (self._now, self._barriers_opened, self._unpublished, self._ticket_bits):
                out.store(place, 0)
            for time in self._learnt:
                out.store(time.latest, 0)
                out.store(time.common, 0)
            out.store(self._barrier_time, self._tick(out))

    def own_stamp(self, out: MemoryBuilder, buffer: Buffer) -> Operand:
        stamps = self.stamps_for(buffer)
        return out.prim("or", stamps.own, stamps.time(out, self._known(out, stamps, None)))

    def barrier_time(self, out: MemoryBuilder) -> Operand:
        return out.load(self._barrier_time) if self.ticks else _ONE

    def is_running(self, out: MemoryBuilder) -> Operand:
        """False once the clock has used up a stamp's bits. It then stands still, and nothing more can be told."""
        return out.prim("lt", out.load(self._now), self._last_tick) if self.ticks else TRUE

    def before(self, out: MemoryBuilder, op: n.Op) -> None:
        if not self.has_releases:
            return
        # With releases, all stamps are laid out alike.
        stamps = next(iter(self._stamps.values()))
        if effects_of(op).releases:
            out.store(self._unpublished, self._tick(out))
            for level, slot in self._release_slots(out, stamps, stamps.own):
                out.atomic("max", slot, self._known(out, stamps, level))
        if isinstance(op, n.Atomic) and op.op != "load":
            time = out.load(self._unpublished)
            with out.when(out.prim("ne", time, 0)):
                out.atomic("max", self._published_slot(out, stamps, stamps.own), time)
                out.store(self._unpublished, 0)

    def after(self, out: MemoryBuilder, op: n.Op) -> None:
        if isinstance(op, n.Atomic) and op.result in self._tickets:
            out.atomic("or", self._ticket_bits, _bit_of(out, op.place))
        if isinstance(op, n.Barrier):
            self._after_barrier(out)
        elif isinstance(op, n.Collective) and _is_sync(op):
            width = op.group.width if isinstance(op.group, TileGroup) and self._only_tiles else self.kernel.warp_size
            out.store(self._sync_times[width], self._tick(out))
            for time in self._learnt:
                out.store(time.own, out.load(time.latest))
        elif isinstance(op, n.Fence):
            self._acquired.learn(out, self._observed.get(out))
        elif isinstance(op, n.Atomic) and op.op != "store" and self.has_releases:
            ticks = out.prim("min", out.atomic("load", self._grid_clock), self._last_tick)
            (self._acquired if op.op == "load" else self._observed).learn(out, ticks)

    def unordered_distance(self, out: MemoryBuilder, buffer: Buffer, stamp: Operand) -> Operand:
        """0 if all of the stamp's accesses happen before this thread's present, and otherwise the stamp's distance."""
        distance = self.unsynchronised_distance(out, buffer, stamp)
        if not self.has_releases:
            return distance
        outer, out.ops = out.ops, []
        left = out.prim("select", self._is_acquired(out, buffer, stamp, distance), 0, distance)
        then, out.ops = n.Region(tuple(out.ops), n.Yield(out.span, (left,))), outer
        otherwise, result = n.Region((), n.Yield(out.span, (distance,))), Value(distance.type)
        out.add(n.If(out.span, (result,), out.prim("ne", distance, 0), then, otherwise))
        return result

    def unsynchronised_distance(self, out: MemoryBuilder, buffer: Buffer, stamp: Operand) -> Operand:
        """As `unordered_distance`, by program order, barriers and syncs alone."""
        stamps, within_block = self.stamps_for(buffer), self.is_within_block(buffer)
        left = distance = stamps.distance(out, stamp)
        if not within_block:
            left = out.prim("select", out.prim("eq", stamp, 0), 0, left)
        for level in stamps.levels if self.ticks or within_block else ():
            ordered = out.prim("lt", stamp, stamps.time(out, self._known(out, stamps, level)))
            if not (within_block and level is stamps.block):
                ordered = out.all(ordered, out.prim("lt", distance, level.bound))
            left = out.prim("select", ordered, 0, left)
        return left

    def _is_acquired(self, out: MemoryBuilder, buffer: Buffer, stamp: Operand, distance: Operand) -> Operand:
        """Of several threads only the owner is known, so the others count as ordered once anything is acquired."""
        stamps = self.stamps_for(buffer)
        owner, acquired = stamps.owner_alone(out, stamp), self._acquired.get(out)
        slots = (out.load(slot) for _, slot in self._release_slots(out, stamps, owner))
        released = out.fold("max", *slots)
        published = out.load(self._published_slot(out, stamps, owner))
        passed_on = out.fold("min", acquired, released, published)
        ordered = out.any(
            out.prim("lt", owner, stamps.time(out, passed_on)),
            out.prim("eq", self.unsynchronised_distance(out, buffer, owner), 0),
        )
        in_scope = TRUE if self._releases_to_grid else out.prim("lt", distance, stamps.block.bound)
        return out.all(ordered, out.prim("gt", acquired, 0), in_scope)

    def _known(self, out: MemoryBuilder, stamps: Stamps, level: Level | None) -> Operand:
        """The time before which this thread follows all that its group of `level` did, or that it did itself."""
        if not self.ticks:
            return _ONE
        if level is None:
            return out.load(self._now)
        return out.load(self._barrier_time if level is stamps.block else self._sync_times[level.width])

    def _release_slots(self, out: MemoryBuilder, stamps: Stamps, stamp: Operand) -> list[tuple[Level | None, n.Place]]:
        levels = enumerate((None, *stamps.levels))
        return [(level, self._slot(out, row, stamps.group_of(out, stamp, level))) for row, level in levels]

    def _published_slot(self, out: MemoryBuilder, stamps: Stamps, stamp: Operand) -> n.Place:
        return self._slot(out, len(stamps.levels) + 1, stamps.group_of(out, stamp, stamps.block))

    def _slot(self, out: MemoryBuilder, row: int, group: Operand) -> n.Place:
        mixed = out.prim("mul", out.convert(group, u32), _GOLDEN_RATIO)
        slot = out.convert(out.prim("shr", mixed, u32.bits - _RELEASE_SLOT_BITS), i64)
        return element(self.releases, out.prim("add", slot, row * _RELEASE_SLOTS))

    def _after_barrier(self, out: MemoryBuilder) -> None:
        """The first warp to leave a barrier ticks the clock."""
        passed, opened = out.prim("add", out.load(self._barriers_passed), 1), out.load(self._barriers_opened)
        out.store(self._barriers_passed, passed)
        with out.when(out.prim("gt", passed, opened)):
            out.store(self._barriers_opened, out.prim("add", opened, 1))
            out.store(self._barrier_time, self._tick(out))
            for time in self._learnt:
                out.store(time.common, out.load(time.latest))

    def _tick(self, out: MemoryBuilder) -> Operand:
        """Advances the clock once for all lanes that are running, and gives the new time."""

        def advance(ticks: Operand) -> None:
            out.store(self._now, out.prim("min", out.prim("add", ticks, 1), self._last_tick))

        if self.has_releases:
            out.add(n.ActiveLanes(out.span, lanes := Value(u64)))
            first = out.convert(out.prim("ctz", lanes), i64)
            with out.when(out.prim("eq", out.lane_index(self.kernel.block, self.kernel.warp_size), first)):
                advance(out.atomic("add", self._grid_clock, _ONE))
        else:
            advance(out.load(self._now))
        return out.load(self._now)
