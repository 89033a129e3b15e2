"""Emits atomic operations, with as few updates as the lanes' addresses allow.

Lanes that update one address are reduced first, and lanes that update adjacent elements do so together. Any others go
one at a time.

A block runs on one worker thread, so atomics on shared memory are plain loads and stores. So are those on a worker's
private copy of an array (`privatize_atomics.py`), and those under a lock (`striped_locks.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from lanewise.analysis.accumulations import MERGES
from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.emit.writer import I64, YES, Reg, Type, Variable, literal, literals, zero
from lanewise.codegen.llvm.memory.accesses import guarded
from lanewise.codegen.llvm.memory.addresses import Runs, Scattered, stored_type
from lanewise.codegen.llvm.memory.atomic_updates import AtomicUpdates
from lanewise.codegen.llvm.memory.masked import MaskedAccess
from lanewise.codegen.llvm.memory.prefetches import Prefetches
from lanewise.codegen.llvm.memory.privatize_atomics import LaneAccumulator, PrivateCopy, identity
from lanewise.codegen.llvm.schedule.locks import MIN_ROW_LENGTH
from lanewise.codegen.llvm.values.collectives import exclusive_sums, reduce_vector
from lanewise.codegen.llvm.values.prefix_counts import prefix_count_of
from lanewise.codegen.llvm.values.warp import PrefixCount, UniformValue, Vector
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Buffer, Constant, Operand

if TYPE_CHECKING:
    from lanewise.codegen.llvm.memory.striped_locks import StripedLocks

_UNROLL = 8
_AHEAD = 8 * CACHE_LINE
_MAX_ACCUMULATORS = 8


class Atomics:
    def __init__(self, prefetches: Prefetches, driver: Driver) -> None:
        addresses, self.prefetches = prefetches.addresses, prefetches
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out
        self.updates, self.privatized, self.is_private = AtomicUpdates(addresses), driver.schedule.privatized, False
        self.locks: StripedLocks | None = None
        if driver.schedule.locked:
            from lanewise.codegen.llvm.memory import striped_locks

            self.locks = striped_locks.StripedLocks(addresses, driver)
        self.copies: dict[Buffer, PrivateCopy] = {}
        self.accumulators: dict[tuple[Buffer, tuple[Operand, ...]], LaneAccumulator] = {}

    def perform(self, op: n.Atomic) -> None:
        if op.place.buffer not in self.privatized:
            self._perform(op)
        elif accumulator := self._accumulator_for(op):
            with guarded(self.warp, op.place):
                accumulator.add(op)
        elif self.locks and op.place.buffer in self.locks.arrays:
            with self.locks.update_or_else(op, partial(self._update_under_lock, op), partial(self._finish_from, op)):
                self._perform_on_copy(op)
        else:
            self._perform_on_copy(op)

    def _update_under_lock(self, op: n.Atomic, found: Runs, number: int) -> None:
        if not number:
            self.prefetches.before(op, found)
        with guarded(self.warp, op.place):
            self._update_run(op, found, number)

    def _finish_from(self, op: n.Atomic, lane: Reg) -> None:
        warp, out, mask = self.warp, self.out, self.warp.mask
        first = out.splat(out.resize(lane, "i32"), warp.width)
        warp.mask = warp.both(mask, Vector(out.binary("icmp uge", literals("i32", range(warp.width)), first)))
        with guarded(warp, op.place):
            self._by_lane(op, False)
        warp.mask = mask

    def _accumulator_for(self, op: n.Atomic) -> LaneAccumulator | None:
        if self.warp.only_lane() is not None or not all(isinstance(index, Constant) for index in op.place.indices):
            return None
        key = op.place.buffer, op.place.indices
        if key not in self.accumulators and len(self.accumulators) < _MAX_ACCUMULATORS:
            self.accumulators[key] = LaneAccumulator(self.updates, op)
        return self.accumulators.get(key)

    def _perform_on_copy(self, op: n.Atomic) -> None:
        out, buffer, storages = self.out, op.place.buffer, self.addresses.storages
        if buffer not in self.copies:
            self.copies[buffer] = PrivateCopy(self.updates, op)
        copy, done, original = self.copies[buffer], out.fresh("updated_copy"), storages[buffer]
        with out.when(copy.exists(), then=done):
            storages[buffer], self.is_private = copy.storage(), True
            self._perform(op)
            storages[buffer], self.is_private = original, False
        if not copy.is_on_stack:
            self._perform(op)
            if self.locks and buffer in self.locks.arrays:
                copy.hasten(self.locks.is_half_spent(buffer))
            copy.make_if_due()
        out.fall_into(done)

    def _needs_no_lock(self, op: n.Atomic) -> bool:
        return self.is_private or op.place.buffer.space != "global"

    def _perform(self, op: n.Atomic) -> None:
        warp, addresses, place = self.warp, self.addresses, op.place
        is_used, is_uniform = op.result in addresses.structure.used, addresses.is_uniform(place)
        with guarded(warp, place, op.result if is_used else None):
            if (lane := 0 if is_uniform and op.op == "load" else warp.only_lane()) is not None:
                old = self.for_one_lane(op, addresses.of_lane(place, lane), [warp.lane(arg, lane) for arg in op.args])
                warp.define(op.result, UniformValue(old))
            elif is_uniform and op.op in MERGES and not is_used and op.result.type.bits >= 32:
                self._combine_lanes(op)
            elif is_uniform and op.op in ("add", "sub") and op.result.type.is_integer:
                self._fetch_add_once(op)
            elif is_used or op.op not in MERGES:
                self._by_lane(op, is_used)
            else:
                with self._unless_adjacent(op):
                    self._by_lane(op, is_used)

    @contextmanager
    def _unless_adjacent(self, op: n.Atomic) -> Iterator[None]:
        """Updates adjacent elements together. The `with` body emits the general case."""
        warp, out, addresses, size = self.warp, self.out, self.addresses, op.place.field.type.size
        found, holds, done, mask = addresses.of(op.place), YES, out.fresh("updated_together"), warp.mask
        if isinstance(found, Scattered) and addresses.may_be_runs(op.place):
            holds, found = addresses.as_runs(found, size)
        if isinstance(found, Runs) and found.is_contiguous(size):
            self.prefetches.before(op, found)
            if self._needs_no_lock(op):
                with out.when(holds, then=done):
                    self._update_run(op, found, 0)
            elif size < self.updates.widest <= size * warp.width:
                left = out.temporary(out.bits(mask.reg))
                with out.when(holds):
                    self._update_pieces(op, found.starts[0], left)
                bits = out.get(left)
                out.jump_unless(out.binary("icmp ne", bits, 0), done)
                warp.mask = Vector(out.op(mask.reg.type, "bitcast ", bits, f" to {mask.reg.type}"))
        elif isinstance(found, Runs) and found.row_length(size) >= MIN_ROW_LENGTH and self._needs_no_lock(op):
            # Two runs may share a row, so each is written before the next is read.
            with out.when(holds, then=done):
                for number in range(len(found.starts)):
                    self._update_run(op, found, number)
        yield
        warp.mask = mask
        out.fall_into(done)

    def _update_run(self, op: n.Atomic, found: Runs, number: int) -> None:
        """Updates the adjacent elements of one run of lanes as a vector."""
        out, access, start = self.out, MaskedAccess(self.addresses, op.place), found.starts[number]
        # A row that is known to be short needs no more than its own part of the vector.
        used = (self.warp.mask.may & self.warp.all_lanes).bit_length()
        lanes = range(number * found.run, (number + 1) * found.run)[: 1 << max(used - 1, 1).bit_length()]
        operands = out.shuffle(self.warp.vector(op.args[0]), lanes)

        def update(whole: Reg | None) -> None:
            mask = whole and out.shuffle(whole, lanes)
            access.write(self.updates.updated(op, access.read(operands.type, start, mask), [operands]), start, mask)

        access.with_mask_if_needed(update)

    def _update_pieces(self, op: n.Atomic, start: Reg, left: Variable) -> None:
        """Updates each aligned piece whose lanes are all active, and takes those lanes out of the bits in `left`."""
        out, held, size = self.out, self.out.temporary(self.warp.vector(op.args[0])), self.updates.widest
        piece = Type(held.type.element, size // op.place.field.type.size)
        # A locked instruction waits for its cache line, and no later access can overlap that wait.
        for ahead in range(0, held.type.lanes * piece.bits // 8, CACHE_LINE):
            out.prefetch(out.gep(start, ahead + _AHEAD), level=1)
        gap = out.binary("and", out.binary("sub", literal(I64, 0), out.cast("ptrtoint", start, "i64")), size - 1)
        skipped, whole = out.binary("udiv", gap, op.place.field.type.size), literal(left.type, (1 << piece.lanes) - 1)
        with out.for_range(held.type.lanes // piece.lanes) as number:
            lane, bits = out.binary("add", skipped, out.binary("mul", number, piece.lanes)), out.get(left)
            shift = out.resize(lane, left.type.element)
            with out.when(out.binary("icmp eq", out.binary("and", out.binary("lshr", bits, shift), whole), whole)):
                out.put(left, out.binary("xor", bits, out.binary("shl", whole, shift)))
                operands = out.get(out.lane_of(held, lane)._replace(type=piece))
                self.updates.locked_piece(
                    op, out.gep(start, lane, piece.element), operands, literal(piece.of("i1"), True)
                )

    def _combine_lanes(self, op: n.Atomic) -> tuple[Reg, Reg]:
        """Reduces the lanes' operands and emits one atomic for all.

        Returns the old value and the vector of operands.
        """
        warp, scalar, merge = self.warp, op.result.type, MERGES[op.op]
        neutral = 0 if op.op == "sub" else identity(merge, scalar)
        values = self.out.select(warp.mask.reg, warp.vector(op.args[0]), neutral)
        if merge == "add" and scalar.is_integer and isinstance(warp[op.args[0]], UniformValue):
            count = self.out.resize(prefix_count_of(warp, self.out.bits(warp.mask.reg)).end, values.type.element)
            merged = self.out.binary("mul", count, warp.scalar(op.args[0]))
        else:
            merged = reduce_vector(warp, merge, values, scalar)
        return self.for_one_lane(op, self.addresses.of_lane(op.place, 0), [merged]), values

    def _fetch_add_once(self, op: n.Atomic) -> None:
        """Emits one atomic for all lanes, and derives each lane's old value from a prefix sum of the operands."""
        warp, out = self.warp, self.out
        old, values = self._combine_lanes(op)
        warp.values[op.result] = Vector(out.binary(op.op, out.splat(old, warp.width), exclusive_sums(out, values)))
        if op.op == "add" and op.args[0] == Constant(op.result.type, 1) and warp[op.place.guard] == UniformValue(YES):
            bits, _, count = prefix_count_of(warp, out.bits(warp.mask.reg))
            end = out.binary("add", old, out.resize(count, old.type.element))
            warp.prefix_counts[op.result] = PrefixCount(bits, old, end)

    def _by_lane(self, op: n.Atomic, is_used: bool) -> None:
        warp, out = self.warp, self.out
        address_of = self._addresses_by_lane(op.place)
        uniform = {arg for arg in op.args if isinstance(warp[arg], UniformValue)}
        args = [warp.scalar(arg) if arg in uniform else out.temporary(warp.vector(arg)) for arg in op.args]
        olds = out.temporary(zero(Type(stored_type(op.place.field).element, warp.width))) if is_used else None
        unroll = _UNROLL if self._needs_no_lock(op) else 1
        with warp.for_each_active_lane(unroll) as lane:
            address = address_of(lane)
            own_args = [arg if isinstance(arg, Reg) else out.get(out.lane_of(arg, lane)) for arg in args]
            old = self.for_one_lane(op, address, own_args)
            if olds:
                out.put(out.lane_of(olds, lane), old)
        if olds:
            warp.values[op.result] = Vector(out.get(olds))

    def _addresses_by_lane(self, place: n.Place) -> Callable[[Reg], Reg]:
        """Returns a function that emits the address for a lane whose number is known only at run time."""
        warp, out, addresses = self.warp, self.out, self.addresses
        *row, source = place.indices or (TRUE,)
        while (op := warp.definitions.get(source)) and op.op == "convert" and op.exact:
            source = op.args[0]
        # If the index was loaded from an array, as in a histogram, reloading it is faster than extracting it from a
        # vector.
        if (held := warp.in_memory.get(source)) and source.type.is_integer and warp.lockstep.is_uniform(*row):

            def read(lane: Reg) -> Reg:
                index = out.get(out.lane_of(held, lane)._replace(suffix=held.suffix))
                return out.resize(index, "i64", source.type.is_signed)

            return lambda lane: addresses.of_element(place, [*map(warp.scalar, row), read(lane)])
        found = addresses.of(place)
        if isinstance(found, Scattered):
            counts = out.temporary(found.counts)
            return lambda lane: out.gep(found.start, out.get(out.lane_of(counts, lane)), f"[{found.unit} x i8]")
        pointers = out.temporary(addresses.pointers(found))
        return lambda lane: out.get(out.lane_of(pointers, lane))

    def for_one_lane(self, op: n.Atomic, address: Reg, args: Sequence[Reg]) -> Reg:
        """Emits `op` for a single lane, and returns the old value."""
        return (self.updates.plain if self._needs_no_lock(op) else self.updates.locked)(op, address, args)
