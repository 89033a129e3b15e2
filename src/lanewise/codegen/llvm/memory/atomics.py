"""Emits atomic operations, one lane at a time unless all lanes update the same address.

A block runs on one worker thread, so atomics on shared memory are plain loads and stores. So are those on a worker's
private copy of an array (`privatize_atomics.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import assert_never

from lanewise.codegen.llvm.emit.writer import YES, Reg, Type, zero
from lanewise.codegen.llvm.memory.accesses import guarded
from lanewise.codegen.llvm.memory.addresses import Addresses, Scattered, stored_type
from lanewise.codegen.llvm.memory.privatize_atomics import MERGES, identity, privatize
from lanewise.codegen.llvm.values.arithmetic import combine
from lanewise.codegen.llvm.values.collectives import exclusive_sums, reduce_vector
from lanewise.codegen.llvm.values.prefix_counts import prefix_count_of
from lanewise.codegen.llvm.values.warp import PrefixCount, UniformValue, Vector
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Constant

_SAME_NAME = ("add", "sub", "and", "or", "xor")
_UNROLL = 8


class Atomics:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out
        self.is_private = False
        self.copies = privatize(addresses, self.for_one_lane)

    def perform(self, op: n.Atomic) -> None:
        out, buffer, storages = self.out, op.place.buffer, self.addresses.storages
        if (copy := self.copies.get(buffer)) is None:
            self._perform(op)
            return
        done, original = out.fresh("updated_copy"), storages[buffer]
        with out.when(copy.exists, then=done):
            storages[buffer], self.is_private = copy.storage, True
            self._perform(op)
            storages[buffer], self.is_private = original, False
        if copy.exists != YES:
            self._perform(op)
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
            elif is_uniform and op.op in MERGES and not is_used:
                self._combine_lanes(op)
            elif is_uniform and op.op in ("add", "sub") and op.result.type.is_integer:
                self._fetch_add_once(op)
            else:
                self._by_lane(op, is_used)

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
        args = [
            lanes.reg if isinstance(lanes := warp[arg], UniformValue) else out.temporary(warp.vector(arg))
            for arg in op.args
        ]
        olds = out.temporary(zero(Type(stored_type(op.place.field).element, warp.width))) if is_used else None
        unroll = _UNROLL if self._needs_no_lock(op) else 1
        with out.for_range(warp.width, unroll) if warp.mask == warp.full else out.for_each_lane(warp.mask.reg) as lane:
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
        out, type = self.out, stored_type(op.place.field)
        suffix = f"align {type.bits // 8}{self.addresses.storage(op.place.buffer).tag}"
        if self._needs_no_lock(op):
            old = out.op(type, f"load {type}, {address}, {suffix}")
            if op.op != "load":
                out.emit(f"store {self._updated(op, old, args)}, {address}, {suffix}")
            return old
        if op.op == "load":
            return out.op(type, f"load atomic {type}, {address} acquire, {suffix}")
        if op.op == "store":
            out.emit(f"store atomic {args[0]}, {address} release, {suffix}")
            return args[0]
        word = Type(f"i{type.bits}")
        if op.op == "cas":
            expected, value = (out.cast("bitcast", arg, word.element) for arg in args)
            old, _ = out.cmpxchg(word, f"cmpxchg {address}, {expected}, {value} monotonic monotonic, {suffix}")
            return out.cast("bitcast", old, type.element)
        if op.op == "exchange" or (op.op in _SAME_NAME and not type.is_float):
            name = "xchg" if op.op == "exchange" else op.op
            return out.op(type, f"atomicrmw {name} {address}, {args[0]} monotonic, {suffix}")
        seen = out.temporary(out.op(word, f"load atomic {word}, {address} monotonic, {suffix}"))
        again = out.fresh("retry")
        out.fall_into(again)
        before = out.get(seen)
        old = out.cast("bitcast", before, type.element)
        after = out.cast("bitcast", self._updated(op, old, args), word.element)
        found, succeeded = out.cmpxchg(word, f"cmpxchg {address}, {before}, {after} monotonic monotonic, {suffix}")
        out.put(seen, found)
        out.jump_unless(succeeded, again, likely=True)
        return old

    def _updated(self, op: n.Atomic, old: Reg, args: Sequence[Reg]) -> Reg:
        out, value = self.out, args[-1]
        match op.op:
            case "exchange" | "store":
                return value
            case "cas":
                bits, expected = (out.cast("bitcast", reg, f"i{old.type.bits}") for reg in (old, args[0]))
                return out.select(out.binary("icmp eq", bits, expected), value, old)
            case "inc":
                return out.select(out.binary("icmp uge", old, value), 0, out.binary("add", old, 1))
            case "dec":
                less = out.binary("sub", old, 1)
                return out.select(out.binary("icmp uge", less, value), value, less)
            case "add" | "sub" | "min" | "max" | "and" | "or" | "xor":
                return combine(self.warp, op.op, old, value, op.place.field.type)
            case "load":
                return old
        assert_never(op.op)
