"""Gives each lane a row and all of its few outputs, as in a linear layer with 10 outputs and a thread for each.

After `r, o = divmod(global_idx.x, 10)`, the lanes of `total += x[r, k] * w[o, k]` repeat a few rows of both arrays, and
each warp would transpose them all. So the block's first threads take one `r` each, and run the loop with a copy
of its body for each `o`. Then `x[r, k]` is read once, and `w[o, k]` is a scalar. Each sum keeps its order, and reaches
its thread through a shared table.

A row may begin or end in another block. Its other outputs are computed and not used. That is safe, because each load
depends on only one of `r` and `o`, and so is one that some thread makes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from enum import Flag, auto

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import boolean, i64
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, results_of, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer
from lanewise.lower.simplify.value_numbering import CHEAP

_MIN_OUTPUTS, _MAX_SUMS, _MAX_OPS = 2, 16, 256
_MIN_ROWS, _MIN_ITERATIONS = 12, 32


class _Varies(Flag):
    NEVER = 0
    BY_ROW = auto()
    BY_OUTPUT = auto()
    BY_THREAD = auto()
    """In any other way."""


def jam_outputs(kernel: Kernel) -> Kernel:
    if kernel.block[1:] != (1, 1) or kernel.block_threads % kernel.warp_size or kernel.watched:
        return kernel
    *head, branch = kernel.body.ops
    if not isinstance(branch, n.If) or not all(isinstance(op, n.Prim | n.Coordinate) for op in head):
        return kernel
    at = next((at for at, op in enumerate(branch.then.ops) if not isinstance(op, n.Prim | n.Load)), 0)
    loop = branch.then.ops[at] if branch.then.ops else None
    if not (isinstance(loop, n.For) and _is_plain(loop)):
        return kernel
    jammer = _Jammer(kernel, [*head, *branch.then.ops[:at]], loop)
    return jammer.jammed(branch) if jammer.suits(branch.condition) else kernel


def _is_plain(loop: n.For) -> bool:
    indices, exit = constant_range(loop), loop.body.exit
    if not isinstance(exit, n.Continue) or (indices is not None and not indices[_MIN_ITERATIONS - 1 :]):
        return False
    is_cheap = all((isinstance(op, n.Prim) and op.op in CHEAP) or isinstance(op, n.Load) for op in loop.body.ops)
    return is_cheap and all(param.type is not boolean for param in loop.params)


class _Jammer:
    def __init__(self, kernel: Kernel, before: list[n.Op], loop: n.For) -> None:
        self.kernel, self.loop, self.affine = kernel, loop, AffineAnalysis(walk(kernel.body))
        self.threads = self.affine.coordinates("thread_idx", [0])
        blocks = self.affine.coordinates("block_idx", [0])
        self.indices = [Affine.of(b) * kernel.block_threads + t for b in blocks for t in map(Affine.of, self.threads)]
        """The forms of the global index."""
        self.varies: dict[Operand, _Varies] = dict.fromkeys(loop.params, _Varies.BY_ROW | _Varies.BY_OUTPUT)
        self.varies.update(dict.fromkeys((*self.threads, *blocks), _Varies.BY_THREAD))
        self.outputs = 0
        self.splits: list[n.Prim] = []
        """The quotients and remainders of the global index by `outputs`."""
        needed = {value for reader in (loop, *loop.body.ops, loop.body.exit) for value in operands_of(reader)}
        for op in (*before, *loop.body.ops):
            if isinstance(op, n.Prim | n.Load):
                self.varies[op.result] = self._split(op) or self._of(*operands_of(op))
        self.inputs: list[n.Op] = []
        """What the loop needs from before it, down to the splits."""
        for op in reversed(before):
            if isinstance(op, n.Prim | n.Load | n.Coordinate) and op.result in needed and op not in self.splits:
                self.inputs.insert(0, op)
                needed.update(operands_of(op))
        self.needed = needed

    def _of(self, *operands: Operand) -> _Varies:
        varies = _Varies.NEVER
        for operand in operands:
            varies |= self.varies.get(operand, _Varies.NEVER)
        return varies

    def _form(self, index: Operand) -> Affine:
        """A count of threads cannot wrap in 64 bits."""
        return self.affine.of_index(index) if index.type is i64 else self.affine.of(index)

    def _split(self, op: n.Op) -> _Varies:
        match op:
            case n.Prim(op="floordiv" | "mod", args=(index, Constant(value=int(by)))) if by >= _MIN_OUTPUTS:
                if self.outputs in (0, by) and self._form(index) in self.indices:
                    self.outputs = by
                    self.splits.append(op)
                    return _Varies.BY_OUTPUT if op.op == "mod" else _Varies.BY_ROW
        return _Varies.NEVER

    def suits(self, condition: Operand) -> bool:
        loop, outputs = self.loop, self.outputs
        if not 0 < outputs * len(loop.params) <= _MAX_SUMS or outputs * len(loop.body.ops) > _MAX_OPS:
            return False
        if self.kernel.block_threads < _MIN_ROWS * outputs or self._bound(condition) is None:
            return False
        if self._of(loop.start, loop.stop, loop.step) or _Varies.BY_THREAD in self._of(*self.needed):
            return False
        for op in (*self.inputs, *loop.body.ops):
            if isinstance(op, n.Load):
                array, is_mixed = op.place.buffer, _Varies.BY_ROW | _Varies.BY_OUTPUT in self._of(op.result)
                if is_mixed or array.space != "global" or array.writable or array.name in self.kernel.settings.aliased:
                    return False
        walks = [op for op in loop.body.ops if isinstance(op, n.Load)]
        # So many adjacent outputs fill a register as they are, and their sums would not fit the registers.
        if outputs == _MAX_SUMS and any(_Varies.BY_OUTPUT in self._of(*op.place.indices[1:][-1:]) for op in walks):
            return False
        return {_Varies.BY_ROW, _Varies.BY_OUTPUT} <= {self._of(op.result) for op in walks}

    def _bound(self, condition: Operand) -> tuple[Operand, int] | None:
        """If `condition` lets whole rows in from the first on, its bound, and how many a row counts towards that."""
        match self.affine.definitions.get(condition):
            case n.Prim(op="lt", args=(left, bound)) if not self._of(bound) and bound.type.is_signed:
                if any(op.op == "floordiv" and op.result is left for op in self.splits):
                    return bound, 1
                is_whole = all(factor % self.outputs == 0 for factor in self._form(bound).terms.values())
                if is_whole and self._form(left) in self.indices:
                    return bound, self.outputs
        return None

    def jammed(self, branch: n.If) -> Kernel:
        kernel, loop, outputs, threads = self.kernel, self.loop, self.outputs, self.kernel.block_threads
        block, found = MemoryBuilder(loop.span), self._bound(branch.condition)
        assert found is not None
        thread, start = (
            block.thread_index(kernel.block, 0),
            block.prim("mul", block.coordinate("block_idx", 0), threads),
        )
        row, skipped = (
            block.prim("add", block.prim("floordiv", start, outputs), thread),
            block.prim("mod", start, outputs),
        )
        rows = -(-(threads + outputs - math.gcd(threads, outputs)) // outputs)
        tables = [flat_buffer("outputs", "shared", param.type, rows * outputs, loop.span) for param in loop.params]
        first = block.prim("mul", thread, outputs)
        is_ours = block.prim("lt", first, block.prim("add", skipped, threads))
        with block.when(block.prim("lt", thread, rows)):
            with block.when(
                block.all(is_ours, block.prim("lt", block.prim("mul", row, found[1]), block.convert(found[0], i64)))
            ):
                results = iter(self._add_loop(block, row))
                for output in range(outputs):
                    for table in tables:
                        block.store(element(table, block.prim("add", first, output)), next(results))
        own = block.prim("add", skipped, thread)

        def from_tables(op: n.Op) -> Replacement | None:
            if not (isinstance(op, n.For) and op.label is loop.label):
                return None
            pairs = zip(loop.results, tables, strict=True)
            return [n.Load(loop.span, result, element(table, own)) for result, table in pairs], loop.results

        rest = rewrite(n.Region((branch,), n.Yield(branch.span)), from_tables).ops
        ops = (*kernel.body.ops[:-1], *block.ops, n.Barrier(loop.span), *rest)
        return replace(kernel, body=replace(kernel.body, ops=ops))

    def _add_loop(self, into: MemoryBuilder, row: Operand) -> tuple[Value, ...]:
        loop, span = self.loop, self.loop.span
        body, index, label = MemoryBuilder(span), Value(loop.index.type), n.Label()
        shared: dict[Value, Operand] = {loop.index: index}
        shared.update((op.result, into.convert(row, op.result.type)) for op in self.splits if op.op == "floordiv")
        self._copy(self.inputs, into, shared, by_output=False)
        self._copy(loop.body.ops, body, shared, by_output=False)
        inits: list[Operand] = []
        params: list[Value] = []
        renewed: list[Operand] = []
        for output in range(self.outputs):
            own = {param: Value(param.type, param.name) for param in loop.params}
            bound = {
                **shared,
                **own,
                **{op.result: Constant(op.result.type, output) for op in self.splits if op.op == "mod"},
            }
            self._copy(self.inputs, into, bound, by_output=True)
            self._copy(loop.body.ops, body, bound, by_output=True)
            inits += _looked_up(loop.inits, bound)
            renewed += _looked_up(operands_of(loop.body.exit), bound)
            params += own.values()
        results = tuple(Value(param.type) for param in params)
        region = n.Region(tuple(body.ops), n.Continue(span, label, tuple(renewed)))
        start, stop, step = _looked_up((loop.start, loop.stop, loop.step), shared)
        into.add(n.For(span, results, label, tuple(params), tuple(inits), region, index, start, stop, step))
        return results

    def _copy(self, ops: Iterable[n.Op], into: MemoryBuilder, bound: dict[Value, Operand], *, by_output: bool) -> None:
        """Copies those of `ops` that vary by output, or the others, and adds their results to `bound`."""
        chosen = tuple(op for op in ops if (_Varies.BY_OUTPUT in self._of(*results_of(op))) == by_output)
        results = tuple(result for op in chosen for result in results_of(op))
        copies = into.splice(clone(n.Region(chosen, n.Yield(self.loop.span, results)), bound))
        bound.update(zip(results, copies, strict=True))


def _looked_up(operands: Iterable[Operand], bound: dict[Value, Operand]) -> list[Operand]:
    return [bound.get(operand, operand) if isinstance(operand, Value) else operand for operand in operands]
