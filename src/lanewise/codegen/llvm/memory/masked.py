"""Vector accesses under a mask, and the ways to avoid the mask on processors where it is slow.

AVX-512 masks cost nothing. AVX2's masked accesses are slower than plain ones, and very slow for stores on AMD before
Zen 4. SSE2 and NEON have none, so LLVM branches on each lane. Most warps are full, and only those at the edge of an
array need a mask, so we test for the cases in which a plain access is safe.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import Reg, Type, Variable, zero
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs, Scattered, stored_type
from lanewise.ir import nodes as n

_AVX2_BYTES = 32
_PAGE = 4096


class MaskedAccess:
    """Emits the vector reads and writes of one access to `place`. A `mask` of None means that all lanes are active."""

    def __init__(self, addresses: Addresses, place: n.Place) -> None:
        self.warp, self.out, self.place = addresses.warp, addresses.out, place
        self.type, self.size = stored_type(place.field), place.field.type.size
        self.addresses, self.tag = addresses, addresses.storage(place.buffer).tag
        machine = self.warp.machine
        self.avoids_masks = not machine.masks_are_free and (self.warp.kernel.layout.huge or not machine.has("avx2"))
        """Avoiding masks takes more code, so on AVX2, which has masked accesses, it is done only for huge arrays."""

    def read(self, type: Type, address: Reg, mask: Reg | None = None) -> Reg:
        if mask is None:
            return self.out.op(type, f"load {type}, ", address, f", align {self.size}{self.tag}")
        out, size = self.out, type.lanes * self.size
        loaded, done = out.variable(type), out.fresh("loaded")
        if self.place.buffer.space == "global" and self.avoids_masks and size <= _PAGE:
            # A vector that lies within one page cannot fault, provided that some active lane reads from that page.
            into_page = out.binary("and", out.cast("ptrtoint", address, "i64"), _PAGE - 1)
            is_safe = out.binary("icmp ule", into_page, _PAGE - size)
            if mask != self.warp.mask.reg:
                is_safe = out.binary("and", is_safe, out.any(mask))
            with out.when(is_safe, likely=True, then=done):
                out.put(loaded, self.read(type, address))
        out.put(
            loaded, out.call(type, "llvm.masked.load", address.aligned(self.size), mask, zero(type), suffix=self.tag)
        )
        out.fall_into(done)
        return out.get(loaded)

    def write(self, value: Reg, address: Reg, mask: Reg | None = None) -> None:
        if mask is None and self._suits_lines(value.type):
            length = CACHE_LINE // self.size
            for first in range(0, value.type.lanes, length):
                part = self.out.shuffle(value, range(first, first + length))
                self.write(part, self.out.gep(address, first * self.size))
        elif mask is None:
            self.out.emit("store ", value, ", ", address, f", align {self.size}{self.tag}")
        elif self.avoids_masks and self.warp.machine.is_early_zen and self.size >= 4:
            self._write_by_registers(value, address, mask)
        else:
            self.out.call_void("llvm.masked.store", value, address.aligned(self.size), mask, suffix=self.tag)

    def _suits_lines(self, type: Type) -> bool:
        """Whether to store a register at a time, in the order of memory.

        Left to split the store, LLVM starts from the end. NumPy's arrays are seldom aligned to cache lines, and stores
        that straddle lines merge only if they ascend. An array that is read back stays whole, for LLVM to forward.
        """
        size, buffer = type.lanes * self.size, self.place.buffer
        is_wide = self.warp.machine.vector_bits == 8 * CACHE_LINE and size > CACHE_LINE and not size % CACHE_LINE
        return is_wide and buffer.space == "global" and buffer not in self.addresses.structure.loaded

    def _write_by_registers(self, value: Reg, address: Reg, mask: Reg) -> None:
        """Stores one AVX2 register at a time.

        At an array's edge most are full or empty, and only the rest need a mask.
        """
        out, length = self.out, min(_AVX2_BYTES // self.size, value.type.lanes)
        piece, held, bits = Type(self.type.element, length), out.temporary(value), out.bits(mask)
        with out.for_range(value.type.lanes // length) as number:
            first = out.resize(out.binary("mul", number, length), bits.type.element)
            own = out.resize(out.binary("lshr", bits, first), f"i{length}")
            part = out.get(Variable(piece, out.gep(held.address, number, str(piece)), f"align {self.size}"))
            start, is_whole = out.gep(address, number, str(piece)), out.binary("icmp eq", own, -1)
            self.write(part, out.select(is_whole, start, self.warp.dummy))
            with out.when(out.binary("and", out.invert(is_whole), out.binary("icmp ne", own, 0))):
                wanted = out.op(piece.of("i1"), "bitcast ", own, f" to {piece.of('i1')}")
                out.call_void("llvm.masked.store", part, start.aligned(self.size), wanted, suffix=self.tag)

    def pointers_and_mask(self, found: Runs | Scattered, has_instruction: bool) -> tuple[Reg, Reg]:
        """The operands for a gather or scatter.

        Without a fast instruction for it, LLVM branches on each lane's mask bit. It is faster to point the inactive
        lanes at dummy memory and pass a full mask.
        """
        warp, out, pointers = self.warp, self.out, self.addresses.pointers(found)
        if has_instruction or warp.mask == warp.full or warp.mask.may & warp.all_lanes != warp.all_lanes:
            return pointers.aligned(self.size), warp.mask.reg
        pointers = out.select(warp.mask.reg, pointers, out.splat(warp.dummy, warp.width))
        return pointers.aligned(self.size), warp.full.reg

    def with_mask_if_needed(self, access: Callable[[Reg | None], None]) -> None:
        """Emits `access(mask)`. Where masks are slow, it also emits `access(None)` for when all lanes are active."""
        warp, out, mask = self.warp, self.out, self.warp.mask
        if mask == warp.full or warp.machine.masks_are_free or mask.may & warp.all_lanes != warp.all_lanes:
            access(None if mask == warp.full else mask.reg)
            return
        done = out.fresh("accessed")
        with out.when(mask.all_true or out.all(mask.reg), likely=True, then=done):
            access(None)
        access(mask.reg)
        out.fall_into(done)
