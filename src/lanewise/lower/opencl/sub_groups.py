"""Exchanges values between the lanes of a sub-group. It leaves only the collectives of `helpers/sub_groups.cl`."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement
from lanewise.ir.types import Scalar, boolean, i32, u32, u64
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.ir.walk import walk
from lanewise.lower.opencl.exchange import WARP, Exchange, Fetch, combined, read_word, write_word


class ThroughSubGroups(Exchange):
    """The block has one axis."""

    def __init__(self, kernel: Kernel, has_fast_shuffles: bool) -> None:
        super().__init__(kernel)
        self.has_fast_shuffles = has_fast_shuffles
        """On Intel's CPUs, a shuffle or a scan takes ten times as long as a store and a gather."""
        self.lane = self.head.add_value(n.Coordinate, i32, "sub_group_lane", 0)
        coordinates = (op for op in walk(kernel.body) if isinstance(op, n.Coordinate))
        self.ranks = {op.result for op in coordinates if (op.kind, op.axis) == ("thread_idx", 0)}

    def change(self, op: n.Op) -> Replacement | None:
        # A compiler that is told the lane knows which lanes pass a test such as `lane_idx == 0`.
        match op:
            case n.Prim(op="and", args=(rank, Constant(value=31))) if rank in self.ranks:
                builder = Builder(op.span)
                return builder.ops, (builder.convert(self.lane, op.result.type),)
        return super().change(op)

    def sync(self, builder: Builder) -> None:
        builder.add(n.Collective(builder.span, (), "sync", WARP))

    def reading(self, builder: Builder, value: Operand, use: Callable[[Fetch], Operand]) -> Operand:
        return use(lambda at, lane: self.fetch(at, value, lane))

    def fetch(self, builder: Builder, value: Operand, lane: Operand) -> Operand:
        if isinstance(lane, Constant) or self.has_fast_shuffles:
            return _of_warp(builder, "broadcast" if isinstance(lane, Constant) else "shuffle", value, value.type, lane)
        write_word(builder, self.place("slots", value.type, 1, self.rank), value)
        self.sync(builder)
        other = read_word(
            builder, self.place("slots", value.type, 1, builder.prim("add", self.first_rank, lane)), value
        )
        self.sync(builder)
        return other

    def ballot(self, builder: Builder, condition: Operand) -> Operand:
        return builder.convert(_of_warp(builder, "ballot", condition, u64), u32)

    def any_in_warp(self, builder: Builder, condition: Operand) -> Operand:
        return _of_warp(builder, "any", condition, boolean)

    def reduce(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand:
        prim = builder.prim
        if width == WARP.width and operator in ("add", "min", "max"):
            total = _of_warp(builder, "reduce", value, value.type, operator=operator)
            if operator == "add" or not value.type.is_float:
                return total
            # OpenCL's `min` and `max` need not pass a NaN on.
            has_nan = prim("ne", self.ballot(builder, prim("ne", value, value)), 0)
            return prim("select", has_nan, constant(value.type, float("nan")), total)
        while width := width // 2:
            value = combined(builder, operator, value, self.fetch(builder, value, prim("xor", self.lane, width)))
        return value

    def scan(self, builder: Builder, operator: n.NamedOperator, value: Operand, width: int) -> Operand:
        if width == WARP.width and operator == "add" and self.has_fast_shuffles:
            return _of_warp(builder, "inclusive_scan", value, value.type, operator=operator)
        prim = builder.prim
        for level in range(width.bit_length() - 1):
            earlier = self.fetch(builder, value, prim("and", prim("sub", self.lane, 1 << level), WARP.width - 1))
            has_earlier = prim("ge", prim("and", self.lane, width - 1), 1 << level)
            value = prim("select", has_earlier, combined(builder, operator, earlier, value), value)
        return value


def _of_warp(
    builder: Builder,
    op: n.CollectiveOp,
    arg: Operand,
    result: Scalar,
    lane: Operand | None = None,
    operator: n.NamedOperator | None = None,
) -> Operand:
    builder.add(n.Collective(builder.span, (value := Value(result),), op, WARP, (arg,), lane, operator))
    return value
