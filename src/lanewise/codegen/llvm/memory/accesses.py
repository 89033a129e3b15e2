"""Emits loads and stores, choosing the cheapest instructions that the lanes' addresses allow.

On a GPU each thread has its own address. A CPU is fast only when the lanes of a vector touch neighbouring elements, and
a gather or scatter costs about one access for each lane. So `addresses.py` first works out, at compile time, how the
addresses of an access relate. In order of preference, the access then becomes:

- one scalar access, if all lanes have the same address or only one lane is active;
- a column of a transposed tile, if each lane walks along its own row (`transposed_rows.py`);
- part of one wide access for each lane, if the thread also touches the adjacent elements (`interleaved/`);
- a compress store, if the index is a prefix count (`compress_store.py`);
- one or a few vector accesses, with a shuffle if needed, if the offsets between lanes are small constants (`runs.py`);
- a vector access for each row, if the lanes alternate between a few (`alternating_rows.py`);
- vector accesses after a run-time test, if the index is usually contiguous, as a clamped or wrapped one is;
- two loads and a permutation after a run-time test, if the index usually rises slowly (`windows.py`);
- a scalar load for each lane, a gather or a scatter, which `lanewise check --performance` reports.

Inactive lanes often point outside the array. For them, no byte of an argument may be written, since another thread may
own it, and no page may be read that an active lane does not read, since it may be unmapped. `masked.py` keeps both
rules cheaply. Local arrays and padded shared arrays belong to one worker, so they need no masked access: a whole vector
is read, blended and written back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.codegen.llvm.emit.writer import I64, YES, Reg, Type, Variable, element_of, literal, zero
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs, Scattered, stored_type
from lanewise.codegen.llvm.memory.alternating_rows import alternating_rows, load_rows, store_rows
from lanewise.codegen.llvm.memory.compress_store import compress_store
from lanewise.codegen.llvm.memory.interleaved import InterleavedAccesses
from lanewise.codegen.llvm.memory.masked import MaskedAccess
from lanewise.codegen.llvm.memory.nontemporal import NontemporalStores
from lanewise.codegen.llvm.memory.prefetches import Prefetches
from lanewise.codegen.llvm.memory.repeated_lanes import RepeatedLanes
from lanewise.codegen.llvm.memory.runs import load_runs, look_up, store_runs, vectorisable_runs
from lanewise.codegen.llvm.memory.tile_cache import TileCache
from lanewise.codegen.llvm.memory.transposed_rows import RowTile, TermTile, row_tiles_for
from lanewise.codegen.llvm.memory.windows import unless_in_windows
from lanewise.codegen.llvm.schedule.record import CpuSchedule
from lanewise.codegen.llvm.values.prefix_counts import is_consecutive, recomputed
from lanewise.codegen.llvm.values.prims import prim
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpState
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, scalars_of
from lanewise.ir.values import Value

_FEW_LANES = 8
_MAX_COLUMN_LOADS = 8
"""A scalar load for each lane takes longer to compile than a gather."""
_MAX_UNROLLED_CLEAR = 256
"""Up to this many bytes for each lane, a local array is cleared by vector stores.

Unlike a `memset`, they let LLVM keep the array in registers.
"""


@contextmanager
def guarded(warp: WarpState, place: n.Place, result: Value | None = None) -> Iterator[None]:
    """Runs the `with` body for the lanes in which the guard of `place` holds. The others get zero as `result`."""
    out, mask = warp.out, warp.mask
    if warp[place.guard] == UniformValue(YES):
        yield
        return
    truth = warp.truth(place.guard)
    warp.mask = warp.both(mask, truth)
    is_uniform = result is not None and warp.lockstep.is_uniform(result)
    held = result and out.temporary(zero(Type(element_of(result.type), 0 if is_uniform else warp.width)))
    with out.when(warp.any(warp.mask)):
        yield
        if result and held:
            out.put(held, warp.scalar(result) if is_uniform else out.select(truth.reg, warp.vector(result), 0))
    warp.mask = mask
    if result and held:
        warp.values[result] = UniformValue(out.get(held)) if is_uniform else Vector(out.get(held))


class Accesses:
    def __init__(self, addresses: Addresses, schedule: CpuSchedule) -> None:
        self.addresses, self.warp, self.out, self.schedule = addresses, addresses.warp, addresses.out, schedule
        self.prefetches = Prefetches(addresses, schedule.prefetches)
        self.nontemporal = NontemporalStores(addresses, schedule.nontemporal)
        self.gathers: dict[int, n.Load | n.Store] = {}
        """The accesses that became a gather or a scatter, by id."""
        self.column_loads = 0
        """How many loads down a column have become a scalar load for each lane."""
        self.row_tiles: dict[int, RowTile] = {}
        self.repeated = RepeatedLanes(addresses)
        self.tile_caches: dict[int, TileCache] = {}
        self.vectorised: set[Span] = set()
        """Where in the source the accesses are that have become vector accesses in some version."""
        self.interleaved = InterleavedAccesses(self.prefetches, self.nontemporal, self.row_tiles, self.vectorised)

    def before_loop(self, loop: n.For) -> None:
        for op in loop.body.ops:
            self.row_tiles.pop(id(op), None)
        self.row_tiles.update(row_tiles_for(self.addresses, loop, self.schedule.loops[id(loop)], self.tile_caches))

    def load(self, op: n.Load) -> None:
        warp, out, place = self.warp, self.out, op.place
        with guarded(warp, place, op.result):
            access = _WarpAccess(self, op)
            lane = 0 if self.addresses.is_uniform(place) else warp.only_lane()
            if tile := self.row_tiles.get(id(op)):
                reg = tile.load(access.load_lanes)
                self.gathers.pop(id(op), None)
            elif lane is None:
                reg = self.interleaved.load(op) or access.load_lanes()
            else:
                address = self.addresses.of_lane(place, lane)
                if warp.mask_may_be_empty:
                    address = out.select(warp.any(warp.mask), address, warp.word_address(0))
                reg = access.read(access.type, address)
            reg = out.binary("icmp ne", reg, 0) if place.field.type is boolean else reg
            warp.define(op.result, Vector(reg) if reg.type.lanes else UniformValue(reg))

    def load_term(self, tile: TermTile) -> None:
        warp, result = self.warp, tile.term[-1].result

        def from_gathers() -> Reg:
            for op in tile.term:
                warp.values[op.result] = (
                    Vector(_WarpAccess(self, op).load_lanes()) if isinstance(op, n.Load) else prim(warp, op)
                )
                self.gathers.pop(id(op), None)
            return warp.vector(result)

        warp.values[result] = Vector(tile.load(from_gathers))

    def store(self, op: n.Store) -> None:
        warp, out, place = self.warp, self.out, op.place
        self.repeated.note_store(op)
        with guarded(warp, place):
            access = _WarpAccess(self, op)
            if tile := self.row_tiles.get(id(op)):
                tile.store(out.cast("zext", warp.vector(op.value), access.type.element), access.store_lanes)
                self.gathers.pop(id(op), None)
                return
            if (lane := warp.only_lane()) is not None:
                value = warp.lane(op.value, lane)
            elif self.addresses.is_uniform(place):
                value = warp.pick(op.value, warp.first_lane(warp.mask))
            else:
                if not self.interleaved.store(op):
                    access.store_vector(out.cast("zext", warp.vector(op.value), access.type.element))
                return
            access.write(out.cast("zext", value, access.type.element), self.addresses.of_lane(place, lane or 0))

    def clear(self, op: n.Clear) -> None:
        """Zeroes a local array.

        Inactive lanes are zeroed too, unless they may have left a loop and still need theirs.
        """
        warp, out, element = self.warp, self.out, op.buffer.element
        storage, size = self.addresses.storage(op.buffer), self.addresses.size_of(op.buffer)
        if size > _MAX_UNROLLED_CLEAR * warp.width and not self.addresses.structure.escapes_loop(op.buffer):
            out.call_void("llvm.memset", storage.start, "i8 0", literal(I64, size), "i1 false", suffix=storage.tag)
            return
        mask = warp.mask if self.addresses.structure.escapes_loop(op.buffer) else warp.full

        def clear_element(position: Reg | int) -> None:
            start = out.gep(storage.start, position, f"[{element.size * warp.width} x i8]")
            for field, inner in scalars_of(element):
                type = Type(stored_type(field).element, warp.width)
                address = out.gep(start, field.offset_of(inner) * warp.width)
                held = Variable(type, address, f"align {field.type.size}{storage.tag}")
                out.put(held, out.select(mask.reg, 0, out.get(held)))

        count = size // (element.size * warp.width)
        if size > _MAX_UNROLLED_CLEAR * warp.width:
            with out.for_range(count) as position:
                clear_element(position)
        else:
            for known in range(count):
                clear_element(known)

    def prefetch(self, op: n.Prefetch) -> None:
        if op.place.buffer.space == "global":
            address = self.addresses.of_lane(op.place, self.warp.only_lane() or 0)
            with self.out.when(self.nontemporal.goes_through_cache(op.place.buffer)):
                self.out.prefetch(address, op.level)


class _WarpAccess(MaskedAccess):
    """One load or store whose address may differ between lanes."""

    def __init__(self, accesses: Accesses, op: n.Load | n.Store) -> None:
        super().__init__(accesses.addresses, op.place)
        self.accesses, self.op = accesses, op

    def _is_local_vector(self) -> bool:
        return self.place.buffer.space == "local" and self.warp.lockstep.is_uniform(*self.place.indices)

    def _is_within_padding(self, found: Runs) -> bool:
        """Whether a whole vector can be moved unmasked and blended. LLVM optimises that better than a masked access."""
        return self.addresses.is_padded(self.place.buffer) and found.is_contiguous(self.size)

    def _load_aligned_and_shift(self, type: Type, address: Reg) -> Reg:
        """Loads two aligned vectors and shifts them into one, since a load that straddles two recent stores stalls."""
        form = self.warp.lockstep.form(self.place.indices[0])
        shift = form.offsets[0] % type.lanes if form and form.align >= type.lanes else 0
        if not shift:
            return self.read(type, address)
        low, high = (self.read(type, self.out.gep(address, (at - shift) * self.size)) for at in (0, type.lanes))
        return self.out.shuffle(low, range(shift, shift + type.lanes), high)

    def load_lanes(self) -> Reg:
        assert isinstance(self.op, n.Load)
        out, type = self.out, Type(self.type.element, self.warp.width)
        found = self.addresses.of(self.place)
        if isinstance(found, Runs) and self._is_local_vector():
            period = self.accesses.repeated.periods.get(self.place.buffer, type.lanes)
            # Repeating less than a register would take a shuffle.
            length = min(max(period, self.warp.machine.vector_bits // type.bits), type.lanes)
            first = self.read(Type(type.element, length), found.starts[0])
            return out.shuffle(first, [lane % length for lane in range(type.lanes)])
        if isinstance(found, Runs) and self._is_within_padding(found):
            return out.select(self.warp.mask.reg, self._load_aligned_and_shift(type, found.starts[0]), 0)
        if isinstance(found, Scattered) and (table := look_up(self, type)):
            return table
        loaded = out.variable(type)

        def by_runs(runs: Runs) -> None:
            self.with_mask_if_needed(lambda mask: out.put(loaded, load_runs(self, runs, mask)))

        if isinstance(found, Runs) and (runs := vectorisable_runs(self, found, broadcasts=True)):
            self.accesses.vectorised.add(self.op.span)
            self.accesses.prefetches.before(self.op, found)
            if self._stays_in_memory(runs):
                self.warp.in_memory[self.op.result] = Variable(type, runs.starts[0], f"align {self.size}{self.tag}")
            by_runs(runs)
        elif isinstance(found, Scattered) and (rows := alternating_rows(self, broadcasts=True)):
            self.accesses.vectorised.add(self.op.span)
            self.with_mask_if_needed(lambda mask: out.put(loaded, load_rows(self, rows, mask)))
        else:
            with self._unless_contiguous(found, by_runs), unless_in_windows(self, found, loaded):
                out.put(loaded, self._gather(type, found))
        return out.get(loaded)

    def _gather(self, type: Type, found: Runs | Scattered) -> Reg:
        out, mask, loaded = self.out, self.warp.mask, zero(type)
        is_usual = id(self.op) not in self.accesses.row_tiles and self.accesses.column_loads < _MAX_COLUMN_LOADS
        if is_usual and isinstance(found, Scattered) and (addresses := self.addresses.evenly_spaced(self.place)):
            self.accesses.column_loads += 1
            # Scalar loads overlap their cache misses better than a gather does.
            for lane, address in enumerate(addresses):
                loaded = out.op(type, "insertelement ", loaded, ", ", self.read(self.type, address), f", i32 {lane}")
            return loaded
        if isinstance(found, Scattered) or mask != self.warp.full:
            if self.warp.expects_few_lanes and type.lanes > _FEW_LANES:
                return self._gather_few(type, found)
            lanes = self.pointers_and_mask(found, self.warp.machine.gathers_quickly)
            return out.call(type, "llvm.masked.gather", *lanes, loaded, suffix=self.tag)
        # With constant offsets, scalar loads are faster than a gather instruction.
        for lane, offset in enumerate(found.offsets):
            value = self.read(self.type, out.gep(found.starts[lane // found.run], offset))
            loaded = out.op(type, "insertelement ", loaded, ", ", value, f", i32 {lane}")
        return loaded

    def _gather_few(self, type: Type, found: Runs | Scattered) -> Reg:
        """A gather takes as long for an inactive lane, so this skips the later lanes if none of them is active."""
        out, part = self.out, Type(type.element, _FEW_LANES)
        pointers, mask = self.pointers_and_mask(found, self.warp.machine.gathers_quickly)
        pointers = Reg(Type("ptr", type.lanes), pointers.name)

        def gather(first: int) -> Reg:
            some, active = (out.shuffle(whole, range(first, first + _FEW_LANES)) for whole in (pointers, mask))
            return out.call(part, "llvm.masked.gather", some.aligned(self.size), active, zero(part), suffix=self.tag)

        first, starts = gather(0), range(_FEW_LANES, type.lanes, _FEW_LANES)
        loaded = out.temporary(out.concatenate([first, *(zero(part) for _ in starts)]))
        with out.when(out.binary("icmp uge", out.bits(self.warp.mask.reg), 1 << _FEW_LANES)):
            out.put(loaded, out.concatenate([first, *map(gather, starts)]))
        return out.get(loaded)

    @contextmanager
    def _unless_contiguous(self, found: Runs | Scattered, by_runs: Callable[[Runs], None]) -> Iterator[None]:
        """The `with` body emits a gather or scatter.

        If the lanes are often contiguous, tests that first and uses `by_runs`.
        """
        out = self.out
        if isinstance(found, Runs) or not self.addresses.may_be_runs(self.place):
            # A versioned loop keeps its gathers only for the threads at an array's edge, which is not worth reporting.
            if self.op.span not in self.accesses.vectorised:
                self.accesses.gathers[id(self.op)] = self.op
            yield
            return
        (in_runs, runs), done = self.addresses.as_runs(found, self.size), out.fresh("accessed")
        with out.when(in_runs, then=done):
            by_runs(runs)
        yield
        out.fall_into(done)

    def _stays_in_memory(self, runs: Runs) -> bool:
        """Whether the loaded vector is contiguous in read-only memory, where its lanes can be read again."""
        buffer = self.place.buffer
        is_fixed = not buffer.writable and buffer.name not in self.addresses.aliased
        return is_fixed and runs.is_contiguous(self.size) and self.warp[self.place.guard] == UniformValue(YES)

    def store_vector(self, value: Reg) -> None:
        """Emits a compress store if the schedule has one here, with the general store as its fallback."""
        warp, out, (*row, last) = self.warp, self.out, self.place.indices
        is_planned = id(self.op) in self.accesses.schedule.compress.stores and self.addresses.is_dense(self.place)
        # This version of the code may know less than the schedule did.
        is_known = last in warp.prefix_counts and warp.lockstep.is_uniform(*row)
        if not (is_planned and is_known and isinstance(last, Value)):
            self.store_lanes(value)
            return
        done = out.fresh("packed")
        with out.when(is_consecutive(warp, last), likely=True, then=done):
            address = self.addresses.of_element(self.place, [*map(warp.scalar, row), warp.prefix_counts[last].first])
            compress_store(warp, value, address, self.tag)
        usual, warp.values[last] = warp[last], Vector(recomputed(warp, last))
        self.store_lanes(value)
        warp.values[last] = usual
        out.fall_into(done)
        self.accesses.gathers.pop(id(self.op), None)

    def store_lanes(self, value: Reg) -> None:
        out, mask = self.out, self.warp.mask
        found = self.addresses.of(self.place)

        def by_runs(runs: Runs) -> None:
            self.with_mask_if_needed(lambda mask: store_runs(self, value, runs, mask))

        if isinstance(found, Runs) and (self._is_local_vector() or self._is_within_padding(found)):
            old = value if mask == self.warp.full else self.read(value.type, found.starts[0])
            self.write(out.select(mask.reg, value, old), found.starts[0])
        elif isinstance(found, Runs) and (runs := vectorisable_runs(self, found, broadcasts=False)):
            self.accesses.vectorised.add(self.op.span)
            start = runs.starts[0] if runs.is_contiguous(self.size) else None
            with self.accesses.nontemporal.store_or_else(self.place, [value], start):
                self.accesses.prefetches.before(self.op, found)
                by_runs(runs)
        elif isinstance(found, Scattered) and (rows := alternating_rows(self, broadcasts=False)):
            self.accesses.vectorised.add(self.op.span)
            self.with_mask_if_needed(lambda mask: store_rows(self, value, rows, mask))
        else:
            with self._unless_contiguous(found, by_runs):
                self._scatter(value, found)

    def _scatter(self, value: Reg, found: Runs | Scattered) -> None:
        warp, out = self.warp, self.out
        possible = [lane for lane in range(warp.width) if warp.mask.may >> lane & 1]
        if isinstance(found, Scattered) or len(possible) > _FEW_LANES:
            lanes = self.pointers_and_mask(found, warp.machine.masks_are_free)
            out.call_void("llvm.masked.scatter", value, *lanes, suffix=self.tag)
            return
        # Such as the first lane of each tile. A scatter would take as long as for all lanes.
        bits = out.bits(warp.mask.reg)
        for lane in possible:
            is_active = out.binary("icmp ne", out.binary("and", bits, 1 << lane), 0)
            address = out.gep(found.starts[lane // found.run], found.offsets[lane])
            self.write(out.extract(value, lane), out.select(is_active, address, warp.dummy))
