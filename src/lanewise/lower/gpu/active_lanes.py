"""Replaces `ActiveLanes` with masks that ballots carry through the control flow.

A GPU's `__activemask()` gives the lanes that happen to run together, which may be fewer than took a branch. So each
branch that leads to an `ActiveLanes` starts with a ballot. Lanes that jump out of an operation first wait at its end,
where one more ballot tells the others who stays. Where the whole warp is known to be together, there is no ballot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.analysis.uniformity import analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_from, jumps_out_of, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import carrying, map_regions, rewrite
from lanewise.ir.types import i32, u32, u64
from lanewise.ir.values import FALSE, Constant, Operand, RawMask, TileGroup, Value, constant
from lanewise.ir.walk import contains, operands_of, regions_of
from lanewise.lower.simplify.dead_code import remove_dead_code


def carry_active_lanes(kernel: Kernel) -> Kernel:
    if not contains(kernel.body, n.ActiveLanes):
        return kernel
    head = Builder(kernel.span)
    tracker = _MaskTracker(kernel, whole := _whole_warp(kernel, head))
    body = tracker.region(kernel.body, whole)
    body = rewrite(body, lambda op: ((), [tracker.masks.get(op.result, whole)]) if type(op) is n.ActiveLanes else None)
    return replace(kernel, body=remove_dead_code(n.Region((*head.ops, *body.ops), body.exit)))


def _whole_warp(kernel: Kernel, builder: Builder) -> Operand:
    """The lanes that exist: a block's last warp may be short."""
    left_over = kernel.block_threads % kernel.warp_size
    full, short = (constant(u64, (1 << lanes) - 1) for lanes in (kernel.warp_size, left_over))
    if not left_over:
        return full
    in_full = builder.prim("lt", builder.thread_rank(kernel.block), kernel.block_threads - left_over)
    return builder.prim("select", in_full, full, short)


class _MaskTracker:
    def __init__(self, kernel: Kernel, whole: Operand) -> None:
        self.uniformity = analyse(kernel)
        self.warp = TileGroup(kernel.warp_size)
        self.whole = whole
        self.masks: dict[Value, Operand] = {}

    def wants_mask(self, op: n.Op) -> bool:
        if isinstance(op, n.ActiveLanes):
            return not self.uniformity.together(op, self.warp)
        return any(self.wants_mask(inner) for region in regions_of(op) for inner in region.ops)

    def region(self, region: n.Region, mask: Operand) -> n.Region:
        """`mask` has the lanes that enter `region`. It need only be valid if something within needs a mask."""
        ops, builder = region.ops, Builder(region.exit.span)
        wanted = [self.wants_mask(op) for op in ops]
        end = max((at + 1 for at, wants in enumerate(wanted) if wants), default=0)
        for at, op in enumerate(ops[:end]):
            builder.span = op.span
            if self.uniformity.together(op, self.warp):
                mask = self.whole
            splits = at + 1 < end and bool(jumps_out_of(op)) and not self.uniformity.together(ops[at + 1], self.warp)
            staying = None
            match op:
                case n.ActiveLanes():
                    self.masks[op.result] = mask
                case n.If() if wanted[at] or (splits and _side_that_stays(op) is not None):
                    sides = self.sides(builder, op, mask)
                    staying = None if (side := _side_that_stays(op)) is None else sides[side]
                    op = replace(op, then=self.region(op.then, sides[0]), otherwise=self.region(op.otherwise, sides[1]))
                case n.Scope():
                    op = replace(op, body=self.region(op.body, mask))
                case n.Loop() | n.For() if wanted[at]:
                    op = self.loop(builder, op, mask)
            if splits and staying is None:
                assert isinstance(op, n.If | n.Loop | n.For | n.Scope)
                inner = tuple(Value(result.type, result.name) for result in op.results)
                alone = n.Region((replace(op, results=inner),), n.Yield(op.span, inner))
                stays, departures = _reconverged(builder, alone, alone.exit, op.results)
                mask = _ballot(builder, mask, stays)
                builder.ops += departures
            else:
                builder.add(op)
                mask = staying or mask
        return n.Region((*builder.ops, *ops[end:]), region.exit)

    def sides(self, builder: Builder, op: n.If, mask: Operand) -> tuple[Operand, Operand]:
        if self.uniformity.warp_uniform(op.condition):
            return mask, mask
        taken = _ballot(builder, mask, op.condition)
        return taken, builder.prim("xor", mask, taken)

    def loop(self, builder: Builder, op: n.Loop | n.For, mask: Operand) -> n.Loop | n.For:
        group = self.uniformity.loop_group(op)
        if not isinstance(group, TileGroup) or group == self.warp:
            return replace(op, body=self.region(op.body, mask))
        iteration, looping = Builder(op.span), Value(u64, "lanes")
        onward = n.Continue(op.span, op.label, renewed := tuple(Value(param.type, param.name) for param in op.params))
        stays, departures = _reconverged(iteration, self.region(op.body, looping), onward, renewed)
        if isinstance(op, n.For):
            mask = _ballot(builder, mask, reaches(builder, op, op.start, 0))
            stays = iteration.prim("and", stays, reaches(iteration, op, op.index, op.step))
        following = _ballot(iteration, looping, stays)
        return carrying(replace(op, body=n.Region((*iteration.ops, *departures), onward)), looping, mask, following)


def _side_that_stays(op: n.If) -> int | None:
    """The side (0 or 1) from which no lane jumps, if all lanes of the other do. Its ballot then tells who stays."""
    for side, (stays, leaves) in enumerate(((op.then, op.otherwise), (op.otherwise, op.then))):
        if not jumps_from(stays) and not isinstance(leaves.exit, n.Yield):
            return side
    return None


def _ballot(builder: Builder, mask: Operand, condition: Operand) -> Value:
    lanes = Value(u64, "lanes")
    builder.add(n.Collective(builder.span, (lanes,), "ballot", RawMask(mask), (condition,)))
    return lanes


def reaches(builder: Builder, loop: n.For, index: Operand, ahead: Operand | int) -> Operand:
    """Whether `index + ahead` is in the range, found without computing it, which could overflow."""
    prim, unsigned = builder.prim, u32 if index.type is i32 else u64
    ahead = constant(index.type, ahead) if isinstance(ahead, int) else ahead
    inside: Operand = FALSE
    for sign, low, high in (("gt", index, loop.stop), ("lt", loop.stop, index)):
        room, needed = prim("sub", high, low), ahead if sign == "gt" else prim("neg", ahead)
        fits = prim("gt", builder.convert(room, unsigned), builder.convert(needed, unsigned))
        inside = prim("or", inside, prim("and", prim(sign, loop.step, 0), prim("and", prim("lt", low, high), fits)))
    return inside


def _reconverged(
    builder: Builder, body: n.Region, staying: n.Exit, kept: Sequence[Value]
) -> tuple[Operand, list[n.Op]]:
    """Appends `body` in a scope that every exit leaves, so that lanes reconverge before any of them jumps.

    Exits with the target of `staying` give their values to `kept`. Returns whether this lane took such an exit, and the
    operations that then make the other lanes' jumps.
    """
    span, label = builder.span, n.Label("rejoin")

    exits = {target_of(staying): staying} | {target_of(jump): jump for jump in jumps_from(body)}
    ways = list(exits)
    slots = [kept, *([Value(value.type) for value in operands_of(exits[way])] for way in ways[1:])]

    def redirected(region: n.Region, outermost: bool = False) -> n.Region:
        exit = region.exit
        if target_of(exit) in ways and (outermost or not isinstance(exit, n.Yield)):
            values: list[Operand] = [Constant(i32, taken := ways.index(target_of(exit)))]
            for way, slot in enumerate(slots):
                values += operands_of(exit) if way == taken else [constant(value.type, 0) for value in slot]
            exit = n.Leave(exit.span, label, tuple(values))
        return n.Region(tuple(map_regions(op, redirected) for op in region.ops), exit)

    way_out = Value(i32, "way_out")
    builder.add(n.Scope(span, (way_out, *(value for slot in slots for value in slot)), label, redirected(body, True)))
    later = Builder(span)
    for way in range(1, len(ways)):
        jump = exits[ways[way]]
        jump = jump if isinstance(jump, n.Return | n.Unreachable) else replace(jump, values=tuple(slots[way]))
        later.add_if(later.prim("eq", way_out, way), exit=jump)
    return builder.prim("eq", way_out, 0), later.ops
