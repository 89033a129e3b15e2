"""The layout of a *stamp*: one integer that says which threads made some accesses, and when.

Threads nest in *levels*: the tiles that the kernel syncs, then the block, then the grid. From the lowest bit up, a
stamp has for each level a *spread* bit and the bits that number a thread's group within that level. The time is on top.

A stamp names one thread, its *owner*. A set spread bit means that it also stands for threads in other groups of that
level. So `stamp ^ own`, without the time, is below a level's `bound` just if all of the stamp's threads share that
level with this thread. Whole stamps compare as their times do, and 0 stands for no access.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Constant, Operand
from lanewise.lower.cpu.memory_builder import MemoryBuilder

_MAX_BLOCK_BITS = 24
"""In a grid with more blocks than a stamp can number, some share a number. That can hide a race but not invent one."""


class Level(NamedTuple):
    width: int
    """The threads in one group of this level, a power of two."""
    inner_width: int
    shift: int
    """The position of its spread bit."""

    @property
    def groups(self) -> int:
        return self.width // self.inner_width

    @property
    def end(self) -> int:
        """The position of the first bit above this level's."""
        return self.shift + self.groups.bit_length()

    @property
    def bound(self) -> int:
        return 1 << self.end


class Stamps:
    """Its operands are computed by `head`, which must run first in the kernel."""

    def __init__(
        self, head: MemoryBuilder, kernel: Kernel, tile_widths: Sequence[int], type: Scalar, *, numbers_blocks: bool
    ) -> None:
        self.type = type
        block_width = max([1 << (kernel.block_threads - 1).bit_length(), *tile_widths])
        self.levels: list[Level] = []
        """The tiles from the narrowest, and last the block."""
        inner_width, shift = 1, 0
        for width in (*sorted(tile_widths), block_width):
            self.levels.append(Level(width, inner_width, shift))
            inner_width, shift = width, self.levels[-1].end
        self.block = self.levels[-1]
        self._spread_bits = [*(1 << level.shift for level in self.levels), self.block.bound]

        own: Operand = Constant(i64, 0)
        time_shift: Operand = Constant(i64, self.block.end + 1)
        if numbers_blocks:
            number, count = _block_number_and_count(head)
            needed = head.prim("sub", 64, head.convert(head.prim("clz", count), i64))
            bits = head.prim("min", needed, min(_MAX_BLOCK_BITS, type.bits - 3 - self.block.end))
            own = head.prim("shl", head.prim("and", number, head.prim("sub", head.prim("shl", 1, bits), 1)), time_shift)
            time_shift = head.prim("add", time_shift, bits)
        rank = head.thread_rank(kernel.block)
        for level in self.levels:
            group = head.prim("and", head.prim("shr", rank, level.inner_width.bit_length() - 1), level.groups - 1)
            own = head.prim("or", own, head.prim("shl", group, level.shift + 1))
        self.own = head.convert(own, type)
        """This thread's stamp, without a time."""
        self.last_tick = head.prim("shr", type.highest, time_shift)
        self._time_shift = head.convert(time_shift, type)
        self._threads_mask = head.prim("sub", head.prim("shl", 1, self._time_shift), 1)

    def time(self, out: MemoryBuilder, ticks: Operand) -> Operand:
        """The least stamp of that time."""
        return out.prim("shl", out.convert(ticks, self.type), self._time_shift)

    def distance(self, out: MemoryBuilder, stamp: Operand) -> Operand:
        """0 if `stamp` stands only for this thread. It grows with the level that holds this thread and the stamp's."""
        return out.prim("and", out.prim("xor", stamp, self.own), self._threads_mask)

    def spread_bit(self, out: MemoryBuilder, distance: Operand, *, within_block: bool) -> Operand:
        """The bit that makes a stamp at this `distance`, which is not 0, stand for this thread too."""
        lowest, *higher = self._spread_bits[: -1 if within_block else None]
        chosen: Operand = Constant(self.type, lowest)
        for bit in higher:
            chosen = out.prim("select", out.prim("ge", distance, bit), bit, chosen)
        return chosen

    def owner_alone(self, out: MemoryBuilder, stamp: Operand) -> Operand:
        return out.prim("and", stamp, ~sum(self._spread_bits))

    def group_of(self, out: MemoryBuilder, stamp: Operand, level: Level | None) -> Operand:
        """A number for the owner's group of `level`, or for the owner itself."""
        owner = out.prim("and", self.owner_alone(out, stamp), self._threads_mask)
        return out.prim("shr", owner, (0 if level is None else level.end) + 1)

    def rank_of(self, out: MemoryBuilder, stamp: Operand) -> Operand:
        """The owner's number within its block."""
        rank: Operand = Constant(self.type, 0)
        for level in self.levels:
            group = out.prim("and", out.prim("shr", stamp, level.shift + 1), level.groups - 1)
            rank = out.prim("add", rank, out.prim("mul", group, level.inner_width))
        return rank


def _block_number_and_count(out: MemoryBuilder) -> tuple[Operand, Operand]:
    number: Operand = Constant(i64, 0)
    count: Operand = Constant(i64, 1)
    for axis in (2, 1, 0):
        extent = out.coordinate("grid_dim", axis)
        number = out.prim("add", out.prim("mul", number, extent), out.coordinate("block_idx", axis))
        count = out.prim("mul", count, extent)
    return number, count
