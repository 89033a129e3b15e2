"""Emits one atomic update, of one element or of a few adjacent ones. `atomics.py` decides which lanes share one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import assert_never

from lanewise.codegen.llvm.emit.writer import Reg, Type, Variable
from lanewise.codegen.llvm.memory.addresses import Addresses, stored_type
from lanewise.codegen.llvm.values.arithmetic import combine
from lanewise.codegen.llvm.values.conversions import convert
from lanewise.ir import nodes as n
from lanewise.ir.types import f32
from lanewise.ir.values import Buffer

_SAME_NAME = ("add", "sub", "and", "or", "xor")


class AtomicUpdates:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out
        self.widest = 16 if self.warp.machine.has("cx16") or self.warp.machine.has("neon") else 8
        """The most bytes that one locked instruction updates. They must be aligned to that."""
        self.countdowns: dict[Buffer, Variable] = {}
        """For some arrays, a variable from which each locked instruction subtracts one."""

    def plain(self, op: n.Atomic, address: Reg, args: Sequence[Reg]) -> Reg:
        """Updates an element that no other worker can reach, and returns the old value."""
        element = Variable(stored_type(op.place.field), address, self._suffix(op, op.place.field.type.size))
        old = self.out.get(element)
        if op.op != "load":
            self.out.put(element, self.updated(op, old, args))
        return old

    def locked(self, op: n.Atomic, address: Reg, args: Sequence[Reg]) -> Reg:
        """Updates an element of global memory, and returns the old value."""
        out, type, suffix = self.out, stored_type(op.place.field), self._suffix(op, op.place.field.type.size)
        if op.op == "load":
            return out.op(type, f"load atomic {type}, ", address, f" acquire, {suffix}")
        if op.op == "store":
            out.emit("store atomic ", args[0], ", ", address, f" release, {suffix}")
            return args[0]
        word = Type(f"i{type.bits}")
        if op.op == "cas":
            expected, value = (out.cast("bitcast", arg, word.element) for arg in args)
            old, _ = out.cmpxchg(address, expected, value, suffix)
            return out.cast("bitcast", old, type.element)
        if op.op == "exchange" or (op.op in _SAME_NAME and not op.result.type.is_float):
            self._count(op)
            name = "xchg" if op.op == "exchange" else op.op
            return out.op(type, f"atomicrmw {name} ", address, ", ", args[0], f" monotonic, {suffix}")
        seen = out.op(word, f"load atomic {word}, ", address, f" monotonic, {suffix}")
        return self._retried(op, type, address, seen, lambda old: self.updated(op, old, args))

    def is_aligned(self, address: Reg) -> Reg:
        out = self.out
        return out.binary("icmp eq", out.binary("and", out.cast("ptrtoint", address, "i64"), self.widest - 1), 0)

    def locked_piece(self, op: n.Atomic, address: Reg, operands: Reg, wanted: Reg) -> None:
        """Updates `widest` aligned bytes at once. An element that is not `wanted` keeps its bits."""
        out, word = self.out, Type(f"i{8 * self.widest}")
        # A torn first read only makes the exchange fail.
        seen = out.op(word, f"load volatile {word}, ", address, f", {self._suffix(op, self.widest)}")
        self._retried(
            op, operands.type, address, seen, lambda old: out.select(wanted, self.updated(op, old, [operands]), old)
        )

    def _retried(self, op: n.Atomic, type: Type, address: Reg, first: Reg, change: Callable[[Reg], Reg]) -> Reg:
        """Emits a compare-and-swap loop, which starts from the bits `first`. Returns the old value."""
        out, word = self.out, first.type
        seen, again, done = out.temporary(first), out.fresh("retry"), out.fresh("updated")
        out.fall_into(again)
        before = out.get(seen)
        old = out.op(type, "bitcast ", before, f" to {type}")
        after = out.op(word, "bitcast ", change(old), f" to {word}")
        if op.op in ("min", "max") and not type.lanes:
            # Most of these change nothing, and a load is far cheaper than a locked instruction.
            out.jump_unless(out.binary("icmp ne", before, after), done)
        self._count(op)
        found, succeeded = out.cmpxchg(address, before, after, self._suffix(op, word.bits // 8))
        out.put(seen, found)
        out.branch(succeeded, done, again, likely=True)
        out.start(done)
        return old

    def _count(self, op: n.Atomic) -> None:
        if countdown := self.countdowns.get(op.place.buffer):
            self.out.put(countdown, self.out.binary("sub", self.out.get(countdown), 1))

    def _suffix(self, op: n.Atomic, size: int) -> str:
        return f"align {size}{self.addresses.storage(op.place.buffer).tag}"

    def updated(self, op: n.Atomic, old: Reg, args: Sequence[Reg]) -> Reg:
        """The value that `op` leaves in place of `old`, which is a scalar or a vector."""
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
            case "add" if (half := op.result.type).bits == 16:
                a, b = (convert(self.warp, reg, half, f32) for reg in (old, value))
                return convert(self.warp, out.binary("fadd", a, b), f32, half)
            case "add" | "sub" | "min" | "max" | "and" | "or" | "xor":
                return combine(self.warp, op.op, old, value, op.place.field.type)
            case "load":
                return old
        assert_never(op.op)
