"""Lets a block's first warp run a loop such as `for j in range(thread_idx.x, n, 256)` for all of its warps.

As written, each warp pays for a loop of its own, however short the row, and reads one part in eight of the row before
the next warp starts again from the beginning. Fused, the loop reads the row once, in order.

A small body that accumulates is unrolled and jammed: an iteration has a copy for each warp, and all their variables
stay in registers. Any other loop steps by one warp, and keeps each thread's variables in a shared table. Either way,
every thread's iterations keep their order, so the results have the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.intervals import Intervals, analyse
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.warp_invariants import WarpInvariants
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_from
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import Block, Constant, Operand, Value
from lanewise.ir.walk import contains, defined_in, exits_in, operands_of, walk
from lanewise.logic import ranges
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer
from lanewise.lower.cpu.split_loops import by_rows, row_length
from lanewise.lower.cpu.top_barriers import lift_barriers
from lanewise.lower.simplify.value_numbering import CHEAP

_MAX_JAMMED_OPS, _MAX_JAMMED_VARIABLES = 80, 16
_SHORT = CHEAP | {"fmin", "fmax"}
_MIN_WARPS_FOR_A_TABLE = 10
_MAX_LOOPS = 8
_NEAR = -(1 << 60), 1 << 60
_PRIVATE = n.Prim | n.Coordinate | n.Load | n.Store | n.Atomic | n.Check | n.If | n.For
"""The operations that do the same whichever thread performs them."""


def fuse_warp_loops(kernel: Kernel) -> Kernel:
    threads, width = kernel.block_threads, kernel.warp_size
    if kernel.block[0] != threads or threads % width or threads == width or kernel.watched:
        return kernel
    if any(map(_forbids_fusing, walk(kernel.body))):
        return kernel
    fuser = _Fuser(kernel)
    body = fuser.region(kernel.body, True)
    return lift_barriers(replace(kernel, body=body)) if fuser.count else kernel


def _forbids_fusing(op: n.Op) -> bool:
    """Prints would change their order. A `while` loop that waits makes the warps coroutines, and barriers dear."""
    if isinstance(op, n.Loop):
        return _waits(op.body) or contains(op.body, n.Atomic)
    return isinstance(op, n.Print | n.Service | n.Failed)


def _waits(region: n.Region) -> bool:
    return any(isinstance(op, n.Barrier) or getattr(op, "group", None) == Block() for op in walk(region))


class _Fuser:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.count = kernel, 0
        self.threads, self.width = kernel.block_threads, kernel.warp_size

    @cached_property
    def intervals(self) -> Intervals:
        return analyse(self.kernel)

    @cached_property
    def affine(self) -> AffineAnalysis:
        return AffineAnalysis(walk(self.kernel.body), self.intervals.exact)

    @cached_property
    def invariants(self) -> WarpInvariants:
        return WarpInvariants(self.kernel)

    def region(self, region: n.Region, is_last: bool) -> n.Region:
        """Looks only where more barriers are cheap: at the top, in a last `if`, and in loops that have some."""
        ops: list[n.Op] = []
        for op in region.ops:
            if isinstance(op, n.For) and self.count < _MAX_LOOPS and (fused := self.fused(op)):
                self.count += 1
                ops += fused
            elif isinstance(op, n.For) and _waits(op.body):
                ops.append(replace(op, body=self.region(op.body, False)))
            elif isinstance(op, n.If) and is_last and op is region.ops[-1] and not (op.results or op.otherwise.ops):
                ops.append(replace(op, then=self.region(op.then, True)))
            else:
                ops.append(op)
        return n.Region(tuple(ops), region.exit)

    def fused(self, loop: n.For) -> list[n.Op] | None:
        if isinstance(loop.start, Constant) or not isinstance(loop.step, Constant):
            return None
        pitch, rest = divmod(int(loop.step.value), self.threads)
        if pitch <= 0 or rest:
            return None
        ops = list(walk(loop.body))
        if not all(isinstance(op, _PRIVATE) for op in ops) or jumps_from(loop.body) != [loop.body.exit]:
            return None
        if not isinstance(loop.body.exit, n.Continue) or loop.body.exit.label is not loop.label:
            return None
        if any(access.buffer.space == "local" for op in ops for access in accesses_of(op)):
            return None
        read = {value for reader in (*ops, *exits_in(loop.body)) for value in operands_of(reader)} - defined_in([loop])
        if id(loop) not in self.invariants.reached or not self.invariants.hold(loop.stop, *read):
            return None
        if not self.is_shared_out(loop, pitch):
            return None
        warps = self.threads // self.width
        is_small = len(ops) * warps <= _MAX_JAMMED_OPS and 0 < len(loop.params) * warps <= _MAX_JAMMED_VARIABLES
        is_small &= all(isinstance(op, n.Load) or (isinstance(op, n.Prim) and op.op in _SHORT) for op in ops)
        # For a few warps, the table's stores cost more than the loops that it saves.
        if loop.params and not is_small and warps < _MIN_WARPS_FOR_A_TABLE:
            return None
        return _FusedLoop(self.kernel, loop, pitch).ops(is_small, self.row_length(loop, read) if pitch == 1 else None)

    def row_length(self, loop: n.For, read: set[Operand]) -> Operand | None:
        if loop.params or self.affine.of(loop.start) != Affine.of(self.affine.coordinates("thread_idx", [0])[0]):
            return None
        length = row_length(loop, read, self.width)
        return length if length and Lockstep(self.kernel).is_uniform(loop.stop, *read) else None

    def is_shared_out(self, loop: n.For, pitch: int) -> bool:
        """Whether adjacent threads start `pitch` apart, so that each iteration of the block takes one stretch."""
        threads = self.affine.coordinates("thread_idx", [0])
        if not threads or not all(ranges.within(self.intervals.of(end), _NEAR) for end in (loop.start, loop.stop)):
            return False
        return self.invariants.hold(*(self.affine.of(loop.start) - Affine.of(threads[0]) * pitch).atoms)


class _FusedLoop:
    def __init__(self, kernel: Kernel, loop: n.For, pitch: int) -> None:
        self.kernel, self.loop, self.pitch, self.span = kernel, loop, pitch, loop.span
        self.threads, self.width = kernel.block_threads, kernel.warp_size
        self.block = MemoryBuilder(loop.span)
        self.thread = self.block.thread_index(kernel.block, 0)
        self.lane = self.block.prim("mod", self.thread, self.width)
        self.tables = [flat_buffer("carried", "shared", param.type, self.threads, loop.span) for param in loop.params]

    def ops(self, is_jammed: bool, length: Operand | None) -> list[n.Op]:
        block, loop, first = self.block, self.loop, MemoryBuilder(self.span)
        is_set = is_jammed and all(isinstance(init, Constant) for init in loop.inits)
        if not is_set:
            self.store(block, self.thread, loop.inits)
        block.add(n.Barrier(self.span))
        if is_jammed:
            self.jammed(first, is_set)
        else:
            self.by_warps(first)
        ops = by_rows(self.kernel, loop, length, first.ops) if length else first.ops
        block.add_if(block.prim("lt", self.thread, self.width), ops)
        block.add(n.Barrier(self.span))
        for result, table in zip(loop.results, self.tables, strict=True):
            block.add(n.Load(self.span, result, element(table, self.thread)))
        return block.ops

    def store(self, into: MemoryBuilder, thread: Operand, values: Sequence[Operand]) -> None:
        for table, value in zip(self.tables, values, strict=True):
            into.store(element(table, thread), value)

    def load(self, into: MemoryBuilder, thread: Operand) -> list[Operand]:
        return [into.load(element(table, thread)) for table in self.tables]

    def iteration(self, index: Operand, carried: Sequence[Operand]) -> n.Region:
        """A copy of the body that yields the next variables."""
        loop = self.loop
        body = n.Region(loop.body.ops, n.Yield(self.span, operands_of(loop.body.exit)))
        return clone(body, {loop.index: index, **dict(zip(loop.params, carried, strict=True))})

    def by_warps(self, into: MemoryBuilder) -> None:
        body, index, warp, label = MemoryBuilder(self.span), Value(i64, self.loop.index.name), Value(i64), n.Label()
        first = body.prim("mul", body.prim("mod", warp, self.threads // self.width), self.width)
        thread = body.prim("add", first, self.lane)

        def reporting(op: n.Op) -> Replacement | None:
            return ([replace(op, thread=op.thread or thread)], [op.result]) if isinstance(op, n.Check) else None

        self.store(body, thread, body.splice(rewrite(self.iteration(index, self.load(body, thread)), reporting)))
        following = body.prim("add", warp, 1)
        region = n.Region(tuple(body.ops), n.Continue(self.span, label, (following,)))
        bounds = self.loop.start, self.loop.stop, Constant(i64, self.pitch * self.width)
        into.add(n.For(self.span, (Value(i64),), label, (warp,), (Constant(i64, 0),), region, index, *bounds))

    def jammed(self, into: MemoryBuilder, is_set: bool) -> None:
        loop, span, starts = self.loop, self.span, range(0, self.threads, self.width)
        threads = [into.prim("add", self.lane, start) for start in starts]
        inits = [value for thread in threads for value in (loop.inits if is_set else self.load(into, thread))]
        params, results, merged = (tuple(Value(init.type) for init in inits) for _ in range(3))
        own = [slice(at, at + len(loop.params)) for at in range(0, len(inits), len(loop.params))]
        body, whole, partial = (MemoryBuilder(span) for _ in range(3))
        base, label = Value(i64, loop.index.name), n.Label()
        of_whole: list[Operand] = []
        of_partial: list[Operand] = []
        for start, thread, part in zip(starts, threads, own, strict=True):
            index = body.prim("add", base, body.prim("mul", thread, self.pitch))
            of_whole += whole.splice(self.iteration(index, params[part]))
            some = MemoryBuilder(span)
            # All copies compare the same vector, which saves a register of constants for each.
            left = partial.prim("sub", partial.prim("sub", loop.stop, base), start * self.pitch)
            is_inside = some.prim("lt", some.prim("mul", self.lane, self.pitch), left)
            values = _chosen(some, is_inside, self.iteration(index, params[part]), params[part])
            has_any = partial.prim("gt", left, 0)
            of_partial += _chosen(partial, has_any, _yielding(some, values), params[part])
        is_whole = body.prim("lt", body.prim("add", base, (self.threads - 1) * self.pitch), loop.stop)
        body.add(n.If(span, merged, is_whole, _yielding(whole, of_whole), _yielding(partial, of_partial)))
        first = into.prim("sub", loop.start, into.prim("mul", self.thread, self.pitch))
        region = n.Region(tuple(body.ops), n.Continue(span, label, merged))
        into.add(n.For(span, results, label, params, tuple(inits), region, base, first, loop.stop, loop.step))
        for thread, part in zip(threads, own, strict=True):
            self.store(into, thread, results[part])


def _yielding(builder: MemoryBuilder, values: Sequence[Operand]) -> n.Region:
    return n.Region(tuple(builder.ops), n.Yield(builder.span, tuple(values)))


def _chosen(into: MemoryBuilder, condition: Operand, then: n.Region, otherwise: tuple[Value, ...]) -> tuple[Value, ...]:
    results = tuple(Value(value.type) for value in otherwise)
    into.add(n.If(into.span, results, condition, then, n.Region((), n.Yield(into.span, otherwise))))
    return results
