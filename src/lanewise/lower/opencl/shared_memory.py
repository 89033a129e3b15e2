"""Exchanges values between lanes through shared memory, where the whole block reaches each collective.

Each thread writes its slot, and slots are read between two barriers. For a reduction or a scan, only a tile's first
lane reads them, and it leaves its results for the others to read after the second barrier. A shuffle needs no second
barrier if another collective follows at once, since that can use a second set of slots.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, i32, u32, u64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import contains, regions_of
from lanewise.lower.collectives.scratch import shared_bytes
from lanewise.lower.opencl.exchange import WARP, Exchange, Fetch, combined, read_word, write_word

_SURE_BYTES = 28 << 10
"""Every device has 32 KiB of shared memory. This leaves room for the totals."""


class ThroughSharedMemory(Exchange):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        has_room = shared_bytes(kernel) + 2 * (u32.size + u64.size) * kernel.block_threads <= _SURE_BYTES
        self.followed = _followed_at_once(kernel.body) if has_room else set()
        self.is_followed = self.uses_second_set = False

    def collective(self, builder: Builder, op: n.Collective) -> Operand:
        self.is_followed = op.results[0] in self.followed
        return super().collective(builder, op)

    def slot(self, builder: Builder, scalar: Scalar, rank: Operand) -> n.Place:
        """A block's last warp may be short, and a lane that it lacks has no slot."""
        threads = self.kernel.block_threads
        exists = builder.prim("lt", rank, threads) if threads % WARP.width and rank is not self.rank else TRUE
        return replace(self.place("other_slots" if self.uses_second_set else "slots", scalar, 1, rank), guard=exists)

    def sync(self, builder: Builder) -> None:
        builder.add(n.Barrier(builder.span))

    def reading(self, builder: Builder, value: Operand, use: Callable[[Fetch], Operand]) -> Operand:
        write_word(builder, self.slot(builder, value.type, self.rank), value)
        self.sync(builder)
        result = use(
            lambda at, lane: read_word(at, self.slot(at, value.type, at.prim("or", self.first_rank, lane)), value)
        )
        if not self.is_followed:
            self.sync(builder)
        self.uses_second_set = self.is_followed and not self.uses_second_set
        return result

    def ballot(self, builder: Builder, condition: Operand) -> Operand:
        bit = builder.prim("shl", builder.convert(condition, u32), builder.convert(self.lane, u32))
        return self.reduce(builder, "or", bit, WARP.width)

    def reduce(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand:
        total = self.place("totals", value.type, width, builder.prim("shr", self.rank, width.bit_length() - 1))
        return self.by_first_lane(builder, operator, value, width, total)

    def scan(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand:
        return self.by_first_lane(builder, operator, value, width, None)

    def by_first_lane(
        self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int, total: n.Place | None
    ) -> Operand:
        """Combines a tile's values in order. Without a place for the total, each slot gets the total up to it."""
        span, own = builder.span, self.slot(builder, value.type, self.rank)
        label, lane, so_far, result = n.Label("lanes"), Value(i32, "lane"), Value(value.type), Value(value.type)
        first, step = Builder(span), Builder(span)
        slot = self.slot(step, value.type, step.prim("add", self.rank, lane))
        renewed = combined(step, operator, so_far, read_word(step, slot, value))
        if not total:
            write_word(step, slot, renewed)
        body = n.Region(tuple(step.ops), n.Continue(span, label, (renewed,)))
        bounds = (Constant(i32, bound) for bound in (1, width, 1))
        first.add(n.For(span, (result,), label, (so_far,), (read_word(first, own, value),), body, lane, *bounds))
        if total:
            write_word(first, total, result)
        write_word(builder, own, value)
        self.sync(builder)
        builder.add_if(builder.prim("eq", builder.prim("and", self.lane, width - 1), 0), first.ops)
        self.sync(builder)
        self.uses_second_set = False
        return read_word(builder, total or own, value)


def _followed_at_once(region: n.Region) -> set[Value]:
    """The results of the collectives from which every thread goes straight to another that has a result."""
    found, latest = set[Value](), None
    for op in region.ops:
        inner = regions_of(op)
        found.update(*map(_followed_at_once, inner))
        if isinstance(op, n.Collective) and op.results:
            found.update([latest] if latest else [])
            latest = op.results[0]
        elif jumps_out_of(op) or any(contains(each, n.Collective) for each in inner):
            latest = None
    return found
