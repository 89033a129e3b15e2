"""Builds the collectives of a group within a warp from shuffles and votes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from lanewise.frontend.python.entries.inline import inline
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Scalar, boolean, i32, i64, u32, u64
from lanewise.ir.values import FALSE, TRUE, Constant, Operand, RawMask, Subset, TileGroup, Value, constant
from lanewise.library import warps

Scalars: TypeAlias = tuple[Operand, ...]
Combine: TypeAlias = n.NamedOperator | n.Operator


class WarpGroup:
    """Appends to `builder`. What it appends may be collectives again, but always simpler ones."""

    has_scans = False
    """Whether the target scans a tile with a named operator by itself."""

    def __init__(
        self, builder: Builder, kernel: Kernel, group: TileGroup | Subset | RawMask, lanes: range | None = None
    ) -> None:
        """`lanes` is for a group that is only scanned, and has the first of those lanes."""
        self.builder, self.kernel, self.group = builder, kernel, group
        prim = builder.prim
        self.width = kernel.warp_size if isinstance(group, RawMask) else group.width
        word = u32 if self.width <= 32 else u64
        every_lane = constant(word, (1 << self.width) - 1)
        given = every_lane if isinstance(group, TileGroup) else builder.convert(group.members, word)
        self.members = prim("and", given, every_lane) if isinstance(group, RawMask) else given
        self.lanes = lanes or _regular_lanes(self.members)
        """The members, if they are regular in the sense of `library.warps`."""
        lane = builder.lane_index(kernel.block, self.width)
        self.lanes_below = prim("sub", prim("shl", constant(word, 1), builder.convert(lane, word)), 1)
        self.below = prim("and", self.members, self.lanes_below)
        if self.lanes is None:
            self.levels = self.width.bit_length() - 1
            self.rank = prim("popc", self.below)
        else:
            self.levels = len(self.lanes).bit_length() - 1
            self.rank = builder.convert(prim("floordiv", prim("sub", lane, self.lanes[0]), self.lanes.step), i32)

    def call(self, function: Any, *args: Any) -> Scalars:
        return inline(function, args, self.builder, self.kernel)

    def collective(self, op: n.CollectiveOp, arg: Operand, result: Scalar, lane: Operand | None = None) -> Value:
        value = Value(result)
        lane = lane and self.builder.convert(lane, i64)
        self.builder.add(n.Collective(self.builder.span, (value,), op, self.group, (arg,), lane))
        return value

    def move(self, op: n.CollectiveOp, value: Scalars, lane: Operand) -> Scalars:
        return tuple(self.collective(op, scalar, scalar.type, lane) for scalar in value)

    def broadcast(self, value: Scalars, rank: Operand) -> Scalars:
        prim = self.builder.prim
        if isinstance(self.group, TileGroup):
            lane = rank
        elif self.lanes is None:
            rank = prim("mod", rank, self.builder.convert(prim("popc", self.members), rank.type))
            (lane,) = self.call(warps.lane_of_rank, self.members, self.builder.convert(rank, i32), self.levels)
        else:
            lane = prim("add", prim("mul", prim("mod", rank, len(self.lanes)), self.lanes.step), self.lanes[0])
        return self.move("shuffle", value, lane)

    def inclusive_scan(self, combine: Combine, value: Scalars) -> Scalars:
        if self.has_scans and isinstance(combine, str) and isinstance(self.group, TileGroup):
            span, scanned = self.builder.span, (Value(value[0].type),)
            self.builder.add(n.Collective(span, scanned, "inclusive_scan", self.group, value, None, combine))
            return scanned
        if self.lanes is None:
            return self.call(warps.scan_masked, self.group, combine, packed(value), self.below, self.levels)
        return self.call(
            warps.scan_regular, self.group, combine, packed(value), self.rank, self.levels, self.lanes.step
        )

    def count_below(self, flag: Operand) -> Operand:
        votes = self.builder.convert(self.collective("ballot", flag, u64), self.below.type)
        return self.builder.prim("popc", self.builder.prim("and", votes, self.lanes_below))

    def exclusive_scan(self, combine: Combine, own: Scalars, inclusive: Scalars) -> Scalars:
        prim = self.builder.prim
        if combine == "add" and own[0].type.is_integer:
            return (prim("sub", *inclusive, *own),)
        if self.lanes is None:
            earlier = self.move("shuffle", inclusive, *self.call(warps.highest_lane, self.below))
        else:
            earlier = self.move("shuffle_up", inclusive, Constant(i64, self.lanes.step))
        is_first = prim("eq", self.rank, 0)
        return tuple(prim("select", is_first, constant(scalar.type, 0), scalar) for scalar in earlier)

    def reduce(self, combine: Combine, value: Scalars) -> Scalars:
        """All read the last member's scan, so they get the same bits, and the result is visibly uniform."""
        (last,) = (
            self.call(warps.highest_lane, self.members) if self.lanes is None else (Constant(i64, self.lanes[-1]),)
        )
        return self.move("shuffle", self.inclusive_scan(combine, value), last)

    def sort(self, value: Scalars) -> Scalars:
        if self.lanes is None:
            (source,) = self.call(
                warps.lane_with, self.group, self.sorted_rank(value), self.rank, self.members, self.levels
            )
            return self.move("shuffle", value, source)
        lesser, greater = (_chooser(self.builder, [scalar.type for scalar in value], low) for low in (True, False))
        return self.call(
            warps.sort_regular, self.group, lesser, greater, packed(value), self.rank, self.levels, self.lanes.step
        )

    def sorted_rank(self, value: Scalars) -> Operand:
        """How many members' values come before the caller's. A network would need to find a lane at every step."""
        span, label = self.builder.span, n.Label("members")
        left, ahead = params = Value(self.members.type, "left"), Value(i32, "ahead")
        iteration = Builder(span)
        prim, lane = iteration.prim, iteration.convert(iteration.prim("ctz", left), i64)
        other = tuple(Value(scalar.type) for scalar in value)
        for theirs, own in zip(other, value, strict=True):
            iteration.add(n.Collective(span, (theirs,), "shuffle", self.group, (own,), lane))
        wins_ties = prim("ne", prim("and", left, self.below), 0)
        not_after = prim("and", wins_ties, prim("not", _precedes(iteration, value, other)))
        counts = iteration.convert(prim("or", _precedes(iteration, other, value), not_after), i32)
        renewed = prim("and", left, prim("sub", left, 1)), prim("add", ahead, counts)
        body = n.Region(tuple(iteration.ops), n.Continue(span, label, renewed))
        results, inits = (Value(left.type), Value(i32, "place")), (self.members, Constant(i32, 0))
        bounds = Constant(i64, 0), self.builder.convert(self.builder.prim("popc", self.members), i64), Constant(i64, 1)
        self.builder.add(n.For(span, results, label, params, inits, body, Value(i64), *bounds))
        return results[1]

    def match_any(self, value: Scalars) -> Operand:
        alike = self.builder.convert(self.members, u64)
        for position, scalar in enumerate(value):
            mask = self.collective("match_any", self.bits(scalar), u64)
            alike = self.builder.prim("and", alike, mask) if position else mask
        return alike

    def match_all(self, value: Scalars) -> Operand:
        prim = self.builder.prim
        own = tuple(map(self.bits, value))
        first = prim("ctz", self.members) if self.lanes is None else Constant(i64, self.lanes[0])
        same: Operand = TRUE
        for mine, theirs in zip(own, self.move("shuffle", own, first), strict=True):
            same = prim("and", same, prim("eq", mine, theirs))
        return self.collective("all", same, boolean)

    def diverge(self, condition: Operand) -> Scalars:
        chosen = self.collective("ballot", condition, u64)
        return chosen, self.builder.prim("xor", chosen, self.builder.convert(self.members, u64))

    def bits(self, scalar: Operand) -> Operand:
        if scalar.type.is_float:
            return self.builder.prim("bitcast", scalar, to=u32 if scalar.type.bits == 32 else u64)
        return self.builder.convert(scalar, u32) if scalar.type is boolean else scalar


def packed(value: Scalars) -> Operand | Scalars:
    return value[0] if len(value) == 1 else value


def _regular_lanes(members: Operand) -> range | None:
    if not isinstance(members, Constant) or not members.value:
        return None
    lanes = [lane for lane in range(64) if int(members.value) >> lane & 1]
    stride = lanes[1] - lanes[0] if lanes[1:] else 1
    regular = range(lanes[0], lanes[-1] + 1, stride)
    aligned = (len(lanes) * stride).bit_count() == 1 and lanes[0] & (len(lanes) - 1) * stride == 0
    return regular if aligned and lanes == list(regular) else None


def _chooser(outer: Builder, types: Sequence[Scalar], lesser: bool) -> Combine:
    """Gives the lesser or the greater of two values, and the left one in a tie, so that no value is lost."""
    if len(types) == 1 and types[0].is_integer:
        return "min" if lesser else "max"
    builder = Builder(outer.span)
    left, right = tuple(map(Value, types)), tuple(map(Value, types))
    swap = _precedes(builder, right, left) if lesser else _precedes(builder, left, right)
    chosen = tuple(builder.prim("select", swap, b, a) for a, b in zip(left, right, strict=True))
    return n.Operator(left + right, n.Region(tuple(builder.ops), n.Yield(outer.span, chosen)))


def _precedes(builder: Builder, left: Scalars, right: Scalars) -> Operand:
    """Compares scalar by scalar, with NaN after every number."""
    prim = builder.prim

    def before(a: Operand, b: Operand) -> Operand:
        if a.type is boolean:
            return prim("and", prim("not", a), b)
        return prim("and", prim("not", prim("ge", a, b)), prim("eq", a, a)) if a.type.is_float else prim("lt", a, b)

    verdict: Operand = FALSE
    for a, b in zip(reversed(left), reversed(right), strict=True):
        verdict = prim("or", before(a, b), prim("and", prim("not", before(b, a)), verdict))
    return verdict
