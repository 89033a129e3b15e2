"""Makes a GPU's loops end once a `Check` of the launch has failed, as `LOOP_CUT_PERIOD` describes.

A loop polls the failure flag now and then. Threads that must stay together for a collective vote on it, so that all
leave at once. If no collective of the kernel has a wider group than the voters, they return. Otherwise they only leave
the loop, since other threads may still need them. With a grid barrier, other blocks do too: no thread returns, and a
loop that may decide which of those barriers are reached is left by all blocks at once.

This runs before the simplifier, so it sees the loops and exits that the proofs allowed for. To later passes, a cut is
an ordinary exit.

Checks and polls keep a loop from being unrolled. So where `hoist_checks.py` can make a copy without them, that runs
instead, and the original is left for the threads that may fail.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from lanewise.analysis.block_dependence import BlockDependence
from lanewise.analysis.grid_barriers import holds_grid_barrier
from lanewise.analysis.uniformity import Uniformity, analyse
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import Jump, jumps_from
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import carrying, clone, map_regions
from lanewise.ir.types import boolean, u32, u64
from lanewise.ir.values import FALSE, Block, Constant, Operand, RawMask, Subset, TileGroup, Value, constant
from lanewise.ir.walk import constant_range, contains, defined_in, regions_of, walk
from lanewise.lower.gpu.hoist_checks import CheckHoister, Unchecked


def cut_loops(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if not any(isinstance(op, n.Check) for op in ops) or not any(isinstance(op, n.Loop | n.For) for op in ops):
        return kernel
    return replace(kernel, body=_Cutter(kernel, ops).region(kernel.body, ()))


def _affected(kernel: Kernel, ops: list[n.Op]) -> set[n.Label]:
    """The loops whose length a failure may affect."""
    unaffected: set[Value] = {*kernel.sizes.values(), *kernel.scalars}
    affected = set()

    def are_unaffected(*operands: Operand) -> bool:
        return all(isinstance(operand, Constant) or operand in unaffected for operand in operands)

    for op in ops:
        match op:
            case n.Coordinate() | n.Prim() if isinstance(op, n.Coordinate) or are_unaffected(*op.args):
                unaffected.add(op.result)
            case n.For() if are_unaffected(op.start, op.stop, op.step):
                unaffected.add(op.index)
            case n.Loop() | n.For():
                affected.add(op.label)
    return affected


def _is_short(loop: n.For) -> bool:
    return (indices := constant_range(loop)) is not None and not indices[n.LOOP_CUT_PERIOD :]


class _Cutter:
    def __init__(self, kernel: Kernel, ops: list[n.Op]) -> None:
        self.kernel, self.affected, self.hoister = kernel, _affected(kernel, ops), CheckHoister(kernel)
        self.groups = {op.group for op in ops if isinstance(op, n.Collective)}
        self.groups |= {Block() for op in ops if isinstance(op, n.Barrier)}
        has_masks = any(isinstance(group, Subset | RawMask) for group in self.groups)
        self.has_subsets = has_masks or any(isinstance(op, n.ActiveLanes) for op in ops)
        widths = [group.width for group in self.groups if isinstance(group, TileGroup)]
        self.width = kernel.warp_size if self.has_subsets else max(widths, default=1)
        """The width of the widest group that the kernel uses within a warp."""
        self.grid = BlockDependence(kernel) if any(isinstance(op, n.GridBarrier) for op in ops) else None
        operators = (body for op in ops if isinstance(op, n.Collective) for body in regions_of(op))
        self.in_operators = {id(inner) for body in operators for inner in walk(body)}

    @cached_property
    def uniformity(self) -> Uniformity | None:
        return analyse(self.kernel) if self.groups or self.has_subsets else None

    def region(self, region: n.Region, around: tuple[n.Label, ...]) -> n.Region:
        """`around` are the loops and scopes that hold it, innermost first."""
        return n.Region(tuple(new for op in region.ops for new in self.ops(op, around)), region.exit)

    def needs_poll(self, loop: n.Loop | n.For) -> bool:
        is_long = not (isinstance(loop, n.For) and _is_short(loop))
        return loop.label in self.affected or (is_long and contains(loop.body, n.Check))

    def ops(self, op: n.Op, around: tuple[n.Label, ...]) -> list[n.Op]:
        if isinstance(op, n.Loop | n.For | n.Scope):
            around = (op.label, *around)
        rebuilt = map_regions(op, lambda inner: self.region(inner, around))
        if not (isinstance(op, n.Loop | n.For) and isinstance(rebuilt, n.Loop | n.For)):
            return [rebuilt]
        checked = self.cut(op, rebuilt, around) if self.needs_poll(op) else rebuilt
        if isinstance(op, n.For) and not self.has_subsets and id(op) not in self.in_operators:
            # Blocks cannot vote on which copy to run.
            is_own = not (self.grid and self.needs_poll(op) and self.grid.is_shared_by_grid(op))
            if is_own and (unchecked := self.hoister.unchecked(op, may_be_endless=self.needs_poll(op))):
                return self.versions(op, checked, unchecked, around)
        return [checked]

    def versions(
        self, loop: n.For, checked: n.Loop | n.For, unchecked: Unchecked, around: tuple[n.Label, ...]
    ) -> list[n.Op]:
        span, builder, results = loop.span, Builder(loop.span), loop.results
        builder.ops += unchecked.head

        def alone(version: n.Loop | n.For) -> n.Region:
            return clone(n.Region((version,), n.Yield(span, version.results[: len(results)])), {})

        def unless(passes: Operand) -> Operand:
            """Threads that vote on a cut must be in the same copy."""
            fails = builder.prim("not", passes)
            return self.vote(loop, builder, fails)[0] if self.needs_poll(loop) else fails

        fast: n.Loop | n.For = unchecked.loop
        if self.needs_poll(fast) and (contains(fast.body, n.Check) or not unchecked.is_bounded):
            fast = self.cut(loop, fast, around)
        passes, otherwise = unchecked.may_run, alone(fast)
        if (flag := unchecked.failure) is not None:
            attempt = Builder(span)
            attempt.add(n.Clear(span, flag.buffer))
            reached = attempt.splice(otherwise)
            passed = attempt.prim("eq", attempt.load(flag), 0)
            tried = n.Region(tuple(attempt.ops), n.Yield(span, (passed, *reached)))
            passes, *totals = outcome = (Value(boolean), *(Value(it.type, it.name) for it in results))
            skipped = n.Region((), n.Yield(span, (FALSE, *loop.inits)))
            builder.add(n.If(span, outcome, unchecked.may_run, tried, skipped))
            otherwise = n.Region((), n.Yield(span, tuple(totals)))
        builder.add(n.If(span, results, unless(passes), alone(checked), otherwise))
        return builder.ops

    def cut(self, op: n.Loop | n.For, rebuilt: n.Loop | n.For, around: tuple[n.Label, ...]) -> n.Loop | n.For:
        """`rebuilt` with a poll. The analyses know it as `op`."""
        span, iteration = op.span, Value(u32, "iteration")
        poll = Builder(span)
        ending, needed_by_others = self.vote(op, poll, poll.add_value(n.Failed, boolean))
        poll.add_if(ending, exit=_nearest_exit(op, around) if needed_by_others else n.Return(span))
        head = Builder(span)
        head.add_if(head.prim("eq", iteration, n.LOOP_CUT_PERIOD), poll.ops)
        following = head.prim("add", head.prim("mod", iteration, n.LOOP_CUT_PERIOD), 1)
        body = n.Region((*head.ops, *rebuilt.body.ops), rebuilt.body.exit)
        return carrying(replace(rebuilt, body=body), iteration, Constant(u32, 0), following)

    def vote(self, loop: n.Loop | n.For, builder: Builder, seen: Operand) -> tuple[Operand, bool]:
        """Whether `seen` holds in a thread of those that leave `loop` together, and whether others need them."""
        span, anyone = builder.span, Value(boolean)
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
