"""Non-temporal stores, which bypass the cache, for large arrays that the kernel writes and never reads.

An ordinary store first fetches the cache line that it overwrites, and a non-temporal one does not. That helps only for
long sequences of whole cache lines, and a line that gets both kinds of store is very slow. So each worker keeps a
score, for each array, of how sequential its stores have been, and uses non-temporal stores while that score is high.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.emit.writer import I64, PTR, YES, Reg, Variable, literal
from lanewise.codegen.llvm.memory.addresses import Addresses
from lanewise.ir import nodes as n
from lanewise.ir.kernel import HUGE_BYTES
from lanewise.ir.values import Buffer

LEAST_BYTES_FOR_A_WORKER = HUGE_BYTES
"""A smaller array may still be in the cache when it is next read, so it is stored normally."""
HIGH_SCORE = 256
"""The score from which stores are non-temporal.

A full warp's store that starts where the last one ended adds 1, and a store anywhere else subtracts this much.
"""
_COST_OF_A_PARTIAL_STORE = 2
_PIECE = 16
"""The bytes in one non-temporal store, which must be aligned. NumPy guarantees no greater alignment."""


class NontemporalStores:
    def __init__(self, addresses: Addresses, arrays: Iterable[Buffer]) -> None:
        self.addresses, self.warp, self.out = addresses, addresses.warp, addresses.out
        self._states = {array: self._begin(array) for array in arrays}
        if self._states:
            with self.out.writing_to(self.out.exit):
                self.out.call_void("llvm.x86.sse.sfence")

    def _begin(self, array: Buffer) -> tuple[Variable, Variable, Variable]:
        """Makes an array's three variables: whether it is large enough, its next sequential address, and its score."""
        out = self.out
        with out.writing_to(out.prologue):
            size = literal(I64, array.element.size)
            for extent in array.shape:
                size = out.binary("mul", size, self.addresses.extent(extent))
            least = out.binary("mul", self.warp.argument(abi.WORKERS), LEAST_BYTES_FOR_A_WORKER)
            is_large = out.temporary(out.binary("icmp uge", size, least))
            return is_large, out.temporary(Reg(PTR, "null")), out.temporary(literal(I64, 0))

    def goes_through_cache(self, array: Buffer) -> Reg:
        if array not in self._states:
            return YES
        return self.out.binary("icmp slt", self.out.get(self._states[array][2]), HIGH_SCORE)

    @contextmanager
    def store_or_else(self, place: n.Place, vectors: Sequence[Reg], start: Reg | None) -> Iterator[None]:
        """Emits a non-temporal store of `vectors`. The `with` body emits the ordinary store, used at a low score.

        `start` is None unless the elements are contiguous. Where all lanes are active, each may have several.
        """
        warp, out, size = self.warp, self.out, place.field.type.size
        if place.buffer not in self._states or start is None:
            yield
            return
        (is_large, expected, score), done = self._states[place.buffer], out.fresh("nontemporal")
        with out.when(out.get(is_large)):
            is_whole, follows = out.all(warp.mask.reg), out.binary("icmp eq", start, out.get(expected))
            gain = out.select(follows, out.select(is_whole, literal(I64, 1), -_COST_OF_A_PARTIAL_STORE), -HIGH_SCORE)
            now = out.call(I64, "llvm.smax", out.binary("add", out.get(score), gain), literal(I64, 0))
            out.put(score, out.call(I64, "llvm.smin", now, literal(I64, 4 * HIGH_SCORE)))
            out.put(expected, out.gep(start, size * sum(each.type.lanes for each in vectors)))
            is_aligned = out.binary("icmp eq", out.binary("and", out.cast("ptrtoint", start, "i64"), _PIECE - 1), 0)
            with out.when(out.binary("and", is_aligned, out.binary("icmp sge", now, HIGH_SCORE)), then=done):
                for each in vectors:
                    self._store(each, start, self.addresses.storage(place.buffer).tag)
                    start = out.gep(start, size * each.type.lanes)
        yield
        out.fall_into(done)

    def _store(self, value: Reg, start: Reg, tag: str) -> None:
        """Stores each fully active 16-byte piece as a vector, and the remaining active lanes one at a time."""
        warp, out, size = self.warp, self.out, value.type.bits // 8
        mask, length, suffix = warp.mask.reg, _PIECE // size, f", !nontemporal !{{i32 1}}{tag}"
        bits, in_whole_piece = out.bits(mask), mask
        for first in range(0, value.type.lanes, length):
            own = out.resize(out.binary("lshr", bits, first % warp.width), f"i{length}")
            with out.when(out.binary("icmp eq", own, -1)):
                piece = out.shuffle(value, range(first, first + length))
                out.emit("store ", piece, ", ", out.gep(start, first * size), f", align {_PIECE}{suffix}")
        if warp.mask == warp.full:
            return
        for other in range(1, length):
            others_in_piece = out.shuffle(mask, [lane ^ other for lane in range(warp.width)])
            in_whole_piece = out.binary("and", in_whole_piece, others_in_piece)
        held = out.temporary(value)
        with out.for_each_lane(out.binary("xor", mask, in_whole_piece)) as lane:
            own = out.get(out.lane_of(held, lane))
            out.emit("store ", own, ", ", out.gep(start, lane, own.type.element), f", align {size}{suffix}")
