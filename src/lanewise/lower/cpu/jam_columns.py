"""Lets a block's first warp sum all columns of a matrix that belongs to the block, such as one head's values.

In `for t in range(n): total += p[h, t] * v[h, t, thread_idx.x]`, each warp reads a part of every row, so the block
makes one pass over the matrix for each warp. The loop is unrolled and jammed: an iteration has a copy for each warp,
and reads a whole row. Each thread's sum keeps its order, and reaches the thread through a shared table.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from lanewise.analysis.affine import ONE, AffineAnalysis
from lanewise.analysis.warp_invariants import WarpInvariants
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.values import TRUE, Operand, Value
from lanewise.ir.walk import constant_range, contains, defined_in, operands_of, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer
from lanewise.lower.simplify.value_numbering import CHEAP

_MAX_OPS, _MAX_VARIABLES, _MIN_ROWS = 128, 8, 64


def jam_columns(kernel: Kernel) -> Kernel:
    threads, width = kernel.block_threads, kernel.warp_size
    if kernel.block[0] != threads or threads % width or threads == width or kernel.watched:
        return kernel
    if contains(kernel.body, n.Print | n.Service | n.Loop):
        return kernel
    jammer = _Jammer(kernel)
    ops = [new for op in kernel.body.ops for new in jammer.jammed(op) or [op]]
    return kernel if len(ops) == len(kernel.body.ops) else replace(kernel, body=replace(kernel.body, ops=tuple(ops)))


class _Jammer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.starts = kernel, range(0, kernel.block_threads, kernel.warp_size)

    @cached_property
    def affine(self) -> AffineAnalysis:
        return AffineAnalysis(walk(self.kernel.body))

    @cached_property
    def invariants(self) -> WarpInvariants:
        return WarpInvariants(self.kernel)

    def jammed(self, op: n.Op) -> list[n.Op] | None:
        """`op` is at the kernel's top. It may be the loop, or a branch that starts with it."""
        ops, condition = (op.then.ops, op.condition) if isinstance(op, n.If) else ((op,), TRUE)
        loop = next((inner for inner in ops if not isinstance(inner, n.Prim)), None)
        if not (isinstance(loop, n.For) and self.suits(loop) and id(op) in self.invariants.reached):
            return None
        # What a branch that all warps take computes is not there yet for the new loop.
        is_late = any(self.invariants.hold(inner.result) for inner in ops if isinstance(inner, n.Prim))
        if is_late or (inputs := self.inputs(loop, condition)) is None:
            return None
        block = MemoryBuilder(loop.span)
        thread = block.thread_index(self.kernel.block, 0)
        tables = [flat_buffer("columns", "shared", param.type, self.starts.stop, loop.span) for param in loop.params]
        with block.when(block.prim("lt", thread, self.starts.step)):
            threads = [block.prim("add", block.prim("mod", thread, self.starts.step), start) for start in self.starts]
            results = iter(self.add_loop(block, loop, condition, inputs, threads))
            for own in threads:
                for table in tables:
                    block.store(element(table, own), next(results))

        def from_tables(inner: n.Op) -> Replacement | None:
            if not (isinstance(inner, n.For) and inner.label is loop.label):
                return None
            pairs = zip(loop.results, tables, strict=True)
            return [n.Load(loop.span, result, element(table, thread)) for result, table in pairs], loop.results

        rest, barrier = rewrite(n.Region((op,), n.Yield(op.span)), from_tables).ops, n.Barrier(loop.span)
        return [barrier, *block.ops, replace(barrier), *rest]

    def suits(self, loop: n.For) -> bool:
        ops, rows, warps = loop.body.ops, constant_range(loop), len(self.starts)
        if not 0 < len(loop.params) * warps <= _MAX_VARIABLES or len(ops) * warps > _MAX_OPS:
            return False
        if not all((isinstance(op, n.Prim) and op.op in CHEAP) or isinstance(op, n.Load) for op in ops):
            return False
        if not isinstance(loop.body.exit, n.Continue) or (rows is not None and not rows[_MIN_ROWS - 1 :]):
            return False
        places = [op.place for op in ops if isinstance(op, n.Load)]
        is_local = any(place.buffer.space == "local" for place in places)
        return not is_local and any(self.is_own_column(place, loop) for place in places)

    def is_own_column(self, place: n.Place, loop: n.For) -> bool:
        """Whether adjacent threads take adjacent columns, and the next block does not take the next ones."""
        if place.buffer.space != "global" or not place.indices:
            return False
        affine, column = self.affine, place.indices[-1]
        threads, blocks = affine.coordinates("thread_idx", [0]), affine.coordinates("block_idx")
        beside = affine.step(column, dict.fromkeys(blocks, ONE))
        if beside is None or beside.constant or affine.step(column, dict.fromkeys(threads, ONE)) != ONE:
            return False
        moves = all(any(affine.depends_on(index, of) for index in place.indices) for of in (blocks, [loop.index]))
        return moves and affine.step(column, {loop.index: ONE}) != ONE

    def inputs(self, loop: n.For, condition: Operand) -> list[n.Prim] | None:
        """The operations that give a thread what the loop reads, from its index and from what all warps share."""
        read = [value for reader in (loop, *loop.body.ops, loop.body.exit) for value in operands_of(reader)]
        known = {*defined_in([loop]), *self.affine.coordinates("thread_idx", [0])}
        pending, needed = [condition, *read], set[Operand]()
        while pending:
            if (value := pending.pop()) in known or value in needed or self.invariants.hold(value):
                continue
            if value not in self.affine.definitions or len(needed) > _MAX_OPS:
                return None
            needed.add(value)
            pending += self.affine.definitions[value].args
        if not self.invariants.hold(loop.start, loop.stop, loop.step):
            return None
        return [replace(op, exact=False) for value, op in self.affine.definitions.items() if value in needed]

    def add_loop(
        self, into: MemoryBuilder, loop: n.For, condition: Operand, inputs: list[n.Prim], threads: list[Operand]
    ) -> tuple[Value, ...]:
        span, body, index, label = loop.span, MemoryBuilder(loop.span), Value(loop.index.type), n.Label()
        wanted = (condition, *loop.inits, *(op.result for op in inputs))
        inits: list[Operand] = []
        params: list[Value] = []
        renewed: list[Value] = []
        for thread in threads:
            bound: dict[Value, Operand] = dict.fromkeys(self.affine.coordinates("thread_idx", [0]), thread)
            enters, *values = into.splice(clone(n.Region(tuple(inputs), n.Yield(span, wanted)), bound))
            inits += values[: len(loop.inits)]
            own, results = (tuple(Value(param.type, param.name) for param in loop.params) for _ in range(2))
            bound.update(zip((op.result for op in inputs), values[len(loop.inits) :], strict=True))
            bound.update({loop.index: index, **dict(zip(loop.params, own, strict=True))})
            copy = clone(n.Region(loop.body.ops, n.Yield(span, operands_of(loop.body.exit))), bound)
            body.add(n.If(span, results, enters, copy, n.Region((), n.Yield(span, own))))
            params += own
            renewed += results
        results, region = tuple(Value(param.type) for param in params), n.Continue(span, label, tuple(renewed))
        state = results, label, tuple(params), tuple(inits), n.Region(tuple(body.ops), region)
        into.add(n.For(span, *state, index, loop.start, loop.stop, loop.step))
        return results
