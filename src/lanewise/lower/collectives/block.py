"""Builds a block's collectives: each warp works alone and publishes one value, and every thread combines those.

A barrier stands between each read of scratch memory and every write. Reads are at indices that the whole block
shares, so a reduction's result has the same bits everywhere, and the uniformity analysis can see that it does.
"""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone
from lanewise.ir.types import fields_of, i64, u64
from lanewise.ir.values import Buffer, Constant, Operand, RawMask, TileGroup, Value, constant
from lanewise.library import warps
from lanewise.lower.collectives.warp import Combine, Scalars, WarpGroup, packed

_ZERO, _ONE = Constant(i64, 0), Constant(i64, 1)
_MAX_UNROLLED_WARPS = 8
"""Up to here, a loop over all warps is shorter than one whose end depends on the warp."""


class BlockGroup:
    """`fresh` promises that no thread has used the scratch `buffers` yet, which saves a barrier."""

    def __init__(self, builder: Builder, kernel: Kernel, buffers: list[Buffer], fresh: bool) -> None:
        self.builder, self.buffers, self.fresh = builder, buffers, fresh
        prim = builder.prim
        self.threads, self.width = kernel.block_threads, kernel.warp_size
        self.rank = builder.thread_rank(kernel.block)
        self.lane = builder.lane_index(kernel.block, self.width)
        self.warp_index = prim("floordiv", self.rank, self.width) if self.threads > self.width else _ZERO
        whole, left_over = divmod(self.threads, self.width)
        self.warp_count = whole + (left_over > 0)
        self.ends_warp = prim("eq", self.lane, self.width - 1)
        group: TileGroup | RawMask = TileGroup(self.width)
        if left_over:
            self.ends_warp = prim("or", self.ends_warp, prim("eq", self.rank, self.threads - 1))
            full, partial = (constant(u64, (1 << lanes) - 1) for lanes in (self.width, left_over))
            group = RawMask(prim("select", prim("lt", self.warp_index, whole), full, partial))
        self.warp = WarpGroup(builder, kernel, group, range(min(self.width, 1 << (self.threads - 1).bit_length())))

    def broadcast(self, value: Scalars, rank: Operand) -> Scalars:
        chosen = self.builder.convert(self.builder.prim("mod", rank, self.threads), i64)
        self.publish(value, _ZERO, self.builder.prim("eq", self.rank, chosen))
        return self.read(self.builder, _ZERO)

    def reduce(self, combine: Combine, value: Scalars) -> Scalars:
        if isinstance(combine, str) and isinstance(self.warp.group, TileGroup):
            total = Value(value[0].type)
            self.builder.add(n.Collective(self.builder.span, (total,), "reduce", self.warp.group, value, None, combine))
            self.publish((total,), self.warp_index, self.ends_warp)
        else:
            self.publish(self.warp.inclusive_scan(combine, value), self.warp_index, self.ends_warp)
        return self.combined(combine, Constant(i64, self.warp_count))

    def scan(self, combine: Combine, value: Scalars, exclusive: bool) -> Scalars:
        inclusive = self.warp.inclusive_scan(combine, value)
        within = self.warp.exclusive_scan(combine, value, inclusive) if exclusive else inclusive
        if self.warp_count == 1:
            return within
        self.publish(inclusive, self.warp_index, self.ends_warp)
        earlier = self.combined(combine, self.warp_index)
        arguments = combine, packed(earlier), packed(within), self.warp_index
        if exclusive and combine != "add":
            return self.warp.call(warps.add_earlier_warps_exclusive, *arguments, self.lane)
        return self.warp.call(warps.add_earlier_warps, *arguments)

    def publish(self, value: Scalars, slot: Operand, writer: Operand) -> None:
        span = self.builder.span
        if not self.fresh:
            self.builder.add(n.Barrier(span))
        places = (_place(buffer, slot) for buffer in self.buffers)
        stores = (n.Store(span, place, scalar) for place, scalar in zip(places, value, strict=True))
        self.builder.add_if(writer, stores)
        self.builder.add(n.Barrier(span))

    def read(self, builder: Builder, slot: Operand) -> Scalars:
        return tuple(builder.load(_place(buffer, slot)) for buffer in self.buffers)

    def combined(self, combine: Combine, count: Operand) -> Scalars:
        """What the first `count` warps published, combined in order. The first warp's value if `count` is 0."""
        span, label, index = self.builder.span, n.Label("warps"), Value(i64, "warp")
        first = self.read(self.builder, _ZERO)
        totals, results = (tuple(Value(scalar.type, "total") for scalar in first) for _ in range(2))
        iteration = Builder(span)
        renewed = self.read(iteration, index)
        if isinstance(combine, str):
            renewed = (iteration.prim(combine, *totals, *renewed),)
            if self.warp_count <= _MAX_UNROLLED_WARPS and not isinstance(count, Constant):
                renewed = (iteration.prim("select", iteration.prim("lt", index, count), *renewed, *totals),)
                count = Constant(i64, self.warp_count - 1)
        else:
            renewed = iteration.splice(clone(combine.body, dict(zip(combine.params, (*totals, *renewed), strict=True))))
        body = n.Region(tuple(iteration.ops), n.Continue(span, label, renewed))
        self.builder.add(n.For(span, results, label, totals, first, body, index, _ONE, count, _ONE))
        return results


def _place(buffer: Buffer, slot: Operand) -> n.Place:
    return n.Place(buffer, (slot,), fields_of(buffer.element)[0])
