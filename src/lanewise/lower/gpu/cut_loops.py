"""Makes a GPU's loops end once a `Check` of the launch has failed, as `LOOP_CUT_PERIOD` describes.

A loop polls the failure flag now and then. Threads that must stay together for a collective vote on it, so that all
leave at once. If no collective of the kernel has a wider group than the voters, they return. Otherwise they only leave
the loop, since other threads may still need them. With a grid barrier, other blocks do too: no thread returns, and a
loop that may decide which of those barriers are reached is left by all blocks at once.

This runs before the simplifier, so it sees the loops and exits that the proofs allowed for. To later passes, a cut is
an ordinary exit.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.grid_barriers import BlockDependence, holds_grid_barrier
from lanewise.analysis.uniformity import analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import Jump, jumps_from
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import carrying, map_regions
from lanewise.ir.types import boolean, u32, u64
from lanewise.ir.values import Block, Constant, Operand, RawMask, Subset, TileGroup, Value, constant
from lanewise.ir.walk import constant_range, contains, defined_in, regions_of, walk


def cut_loops(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if not any(isinstance(op, n.Check) for op in ops) or not (unbounded := _unbounded(kernel, ops)):
        return kernel
    return replace(kernel, body=_Cutter(kernel, ops, unbounded).region(kernel.body, ()))


def _unbounded(kernel: Kernel, ops: list[n.Op]) -> set[n.Label]:
    """The loops that need a poll: all but a `For` that is short or unchecked, and whose bounds no failure affects."""
    unaffected: set[Value] = {*kernel.sizes.values(), *kernel.scalars}
    unbounded = set()

    def are_unaffected(*operands: Operand) -> bool:
        return all(isinstance(operand, Constant) or operand in unaffected for operand in operands)

    for op in ops:
        match op:
            case n.Coordinate() | n.Prim() if isinstance(op, n.Coordinate) or are_unaffected(*op.args):
                unaffected.add(op.result)
            case n.For() if are_unaffected(op.start, op.stop, op.step):
                unaffected.add(op.index)
                if not _is_short(op) and contains(op.body, n.Check):
                    unbounded.add(op.label)
            case n.Loop() | n.For():
                unbounded.add(op.label)
    return unbounded


def _is_short(loop: n.For) -> bool:
    return (indices := constant_range(loop)) is not None and not indices[n.LOOP_CUT_PERIOD :]


class _Cutter:
    def __init__(self, kernel: Kernel, ops: list[n.Op], unbounded: set[n.Label]) -> None:
        self.unbounded = unbounded
        self.groups = {op.group for op in ops if isinstance(op, n.Collective)}
        self.groups |= {Block() for op in ops if isinstance(op, n.Barrier)}
        has_masks = any(isinstance(group, Subset | RawMask) for group in self.groups)
        self.has_subsets = has_masks or any(isinstance(op, n.ActiveLanes) for op in ops)
        widths = [group.width for group in self.groups if isinstance(group, TileGroup)]
        self.width = kernel.warp_size if self.has_subsets else max(widths, default=1)
        """The width of the widest group that the kernel uses within a warp."""
        self.uniformity = analyse(kernel) if self.groups or self.has_subsets else None
        self.grid = BlockDependence(kernel) if any(isinstance(op, n.GridBarrier) for op in ops) else None
        operators = (body for op in ops if isinstance(op, n.Collective) for body in regions_of(op))
        self.in_operators = {id(inner) for body in operators for inner in walk(body)}

    def region(self, region: n.Region, around: tuple[n.Label, ...]) -> n.Region:
        """`around` are the loops and scopes that hold it, innermost first."""
        return n.Region(tuple(self.op(op, around) for op in region.ops), region.exit)

    def op(self, op: n.Op, around: tuple[n.Label, ...]) -> n.Op:
        if isinstance(op, n.Loop | n.For | n.Scope):
            around = (op.label, *around)
        rebuilt = map_regions(op, lambda inner: self.region(inner, around))
        if not (isinstance(op, n.Loop | n.For) and op.label in self.unbounded):
            return rebuilt
        assert isinstance(rebuilt, n.Loop | n.For)
        span, iteration = op.span, Value(u32, "iteration")
        poll = Builder(span)
        ending, needed_by_others = self.vote(op, poll)
        poll.add_if(ending, exit=_nearest_exit(op, around) if needed_by_others else n.Return(span))
        head = Builder(span)
        head.add_if(head.prim("eq", iteration, n.LOOP_CUT_PERIOD), poll.ops)
        following = head.prim("add", head.prim("mod", iteration, n.LOOP_CUT_PERIOD), 1)
        body = n.Region((*head.ops, *rebuilt.body.ops), rebuilt.body.exit)
        return carrying(replace(rebuilt, body=body), iteration, Constant(u32, 0), following)

    def vote(self, loop: n.Loop | n.For, builder: Builder) -> tuple[Operand, bool]:
        """Whether a thread of those that leave `loop` together has seen the failure, and whether others need them."""
        span, seen, anyone = builder.span, builder.add_value(n.Failed, boolean), Value(boolean)
        if self.uniformity is None:
            return seen, False
        if id(loop) in self.in_operators:
            return seen, True
        uniform, has_barriers = self.uniformity.loop_group(loop), Block() in self.groups
        if has_barriers and uniform == Block() and self.uniformity.together(loop, uniform):
            if self.grid and (holds_grid_barrier(loop) or self.grid.is_shared_by_grid(loop)):
                # No check runs between the two barriers, so all threads read the same.
                builder.ops = [n.GridBarrier(span), *builder.ops, n.GridBarrier(span)]
                return seen, False
            builder.add(n.Barrier(span, (anyone,), "or", seen))
            return anyone, self.grid is not None
        width = min(self.width, uniform.width) if isinstance(uniform, TileGroup) else self.width
        while width > 1 and not self.uniformity.together(loop, TileGroup(width)):
            width //= 2
        group: TileGroup | RawMask = TileGroup(width)
        if self.has_subsets:
            group = RawMask(lanes := Value(u64, "looping"))
            builder.add(n.ActiveLanes(span, lanes))
        if group != TileGroup(1):
            builder.add(n.Collective(span, (anyone,), "any", group, (seen,)))
        return seen if group == TileGroup(1) else anyone, has_barriers or width < self.width


def _nearest_exit(loop: n.Loop | n.For, around: tuple[n.Label, ...]) -> Jump:
    """The loop's own nearest exit, which every analysis has allowed for. What the body would compute is zero."""
    if isinstance(loop, n.For):
        return n.Break(loop.span, loop.label, loop.params)
    jumps = [jump for jump in jumps_from(loop.body) if not isinstance(jump, n.Return)]
    jumps = [jump for jump in jumps if not (isinstance(jump, n.Continue) and jump.label is loop.label)]
    if not jumps:
        return n.Return(loop.span)
    nearest = min(jumps, key=lambda jump: (around.index(jump.label), not isinstance(jump, n.Continue)))
    later = defined_in(loop.body.ops)
    return replace(nearest, values=tuple(constant(v.type, 0) if v in later else v for v in nearest.values))
