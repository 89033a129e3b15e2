"""Runs a kernel with a block for each column as a CPU program would: along the rows, for many columns at once.

Such a kernel alternates between code that is the same in all of a block's threads, and loops down the column whose
results go straight into a reduction. So one block of every few does the work of them all, with a block in each lane.
It takes one such phase at a time, and keeps what later phases need in tables with an element for each block.

Each thread's own sum keeps its order. A kernel whose threads do anything else is left to `coarsen_blocks.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from lanewise.analysis.affine import AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import jumps_from, jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import clone
from lanewise.ir.types import boolean, i64, u8
from lanewise.ir.values import Block, Buffer, Constant, Operand, Value
from lanewise.ir.walk import defined_in, exits_in, operands_of, results_of, walk, walk_ops
from lanewise.lower.cpu.coarsen_blocks import walks_down_a_column
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element, flat_buffer

_PLAIN = n.Prim | n.Coordinate | n.Load | n.Store | n.Atomic | n.If | n.For
_MIN_BLOCKS, _MAX_GROUP, _GROUPS = 8, 512, 4
"""Longer pieces of a row are read faster, but the launch should keep a few groups for the workers to share."""
_MAX_OPS, _ROWS_AHEAD, _CACHE_LINE = 400, 4, 64


def put_blocks_in_lanes(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if kernel.block_threads % kernel.warp_size or kernel.watched or len(ops) > _MAX_OPS:
        return kernel
    affine = AffineAnalysis(ops)
    if not any(isinstance(op, n.For) and walks_down_a_column(op, affine) for op in kernel.body.ops):
        return kernel
    phases = _Phases(kernel, affine)
    if not phases.find():
        return kernel
    if (grid := kernel.grid and kernel.grid[0].constant) and grid < _MIN_BLOCKS:
        return kernel
    _Writer(phases, top := MemoryBuilder(kernel.span)).write()
    return replace(kernel, body=n.Region(tuple(top.ops), kernel.body.exit))


def _read_by(ops: Sequence[n.Op]) -> list[Operand]:
    exits = exits_in(n.Region(tuple(ops), n.Return(ops[0].span)))
    return [value for reader in (*walk_ops(ops), *exits) for value in operands_of(reader)]


class _Phases:
    def __init__(self, kernel: Kernel, affine: AffineAnalysis) -> None:
        self.kernel, self.affine = kernel, affine
        self.phases: list[n.For | list[n.Op]] = [[]]
        """Loops down the column, and the operations between them that one thread may do for its block."""
        self.fixed: list[n.Op] = []
        """The operations that give the same in all blocks along x."""
        self.reductions: dict[Operand, n.Collective] = {}
        """The reduction of each result of a loop."""

    def find(self) -> bool:
        body, threads = self.kernel.body, self.affine.coordinates("thread_idx", [0])
        fixed: set[Operand] = {*self.kernel.sizes.values(), *self.kernel.scalars}
        is_first: set[Operand] = set()
        uses, results = Counter(_read_by(body.ops)), set[Operand]()
        for op in body.ops:
            inner, read = list(walk_ops([op])), {value for value in _read_by([op]) if isinstance(value, Value)}
            is_plain = all(isinstance(each, _PLAIN) for each in inner) and not jumps_out_of(op)
            is_plain &= all(access.buffer.space == "global" for each in inner for access in accesses_of(each))
            own = read & {*threads, *is_first, *results}
            match op:
                case n.Coordinate(kind="thread_idx") | n.Coordinate(kind="block_idx", axis=0) | n.Barrier(vote=None):
                    pass
                case n.Coordinate() | n.Prim() if fixed.issuperset(read):
                    fixed.add(op.result)
                    self.fixed.append(op)
                case n.Prim(op="eq", args=(thread, Constant(value=0))) if thread in threads:
                    is_first.add(op.result)
                case n.Collective(op="reduce", group=Block(), operator=str(), args=(value,)) if value in results:
                    self.reductions[value] = op
                case n.For(step=Constant(value=self.kernel.block_threads)) if is_plain and op.start in threads:
                    is_fixed = isinstance(op.stop, Constant) or op.stop in fixed
                    is_fixed &= jumps_from(op.body) == [op.body.exit] and isinstance(op.body.exit, n.Continue)
                    if not is_fixed or _read_by([op]).count(op.start) > 1 or own != {op.start}:
                        return False
                    results.update(op.results)
                    self.phases += [op, []]
                case n.If(results=(), otherwise=n.Region(ops=())) if is_plain and op.condition in is_first:
                    if own != {op.condition} or _read_by([op]).count(op.condition) > 1:
                        return False
                    self._last().extend(op.then.ops)
                case _ if is_plain and not own and not any(isinstance(each, n.Store | n.Atomic) for each in inner):
                    self._last().append(op)
                case _:
                    return False
        is_reduced = all(uses[value] == 1 and value in self.reductions for value in results)
        return is_reduced and isinstance(body.exit, n.Return)

    def _last(self) -> list[n.Op]:
        last = self.phases[-1]
        assert isinstance(last, list)
        return last


class _Writer:
    def __init__(self, phases: _Phases, out: MemoryBuilder) -> None:
        self.phases, self.out, self.kernel = phases, out, phases.kernel
        self.tables: dict[Operand, Buffer] = {}
        width, blocks = self.kernel.warp_size, out.coordinate("grid_dim", 0)
        self.thread, self.first = out.thread_index(self.kernel.block, 0), out.coordinate("block_idx", 0)
        vectors = out.prim("add", out.prim("floordiv", out.prim("sub", blocks, 1), _GROUPS * width), 1)
        size = out.prim("min", out.prim("mul", vectors, width), _MAX_GROUP)
        self.group = out.prim("min", out.prim("sub", blocks, self.first), size)
        self.leads = out.all(out.prim("eq", out.prim("mod", self.first, size), 0), out.prim("lt", self.thread, width))

    def write(self) -> None:
        out, phases = self.out, self.phases.phases
        with out.when(self.leads):
            for op in self.phases.fixed:
                out.add(op)
            for at, phase in enumerate(phases):
                if isinstance(phase, n.For):
                    self._reducing(phase) if phase.params else self._by_rows(phase)
                elif phase:
                    later = [op for each in phases[at + 1 :] for op in (each if isinstance(each, list) else [each])]
                    needed = _read_by(later) if later else []
                    kept = [value for op in phase for value in results_of(op) if value in needed]
                    kept = [value for value in kept if not self._is_cheap(value)]
                    with self._each_block(phase) as (number, bound):
                        region = n.Region(tuple(phase), n.Yield(out.span, tuple(kept)))
                        for value, copy in zip(kept, out.splice(clone(region, bound)), strict=True):
                            self._put(value, number, copy)

    def _by_rows(self, loop: n.For) -> None:
        """A loop that carries nothing takes the rows in their own order."""
        out = self.out
        with out.each(Constant(i64, 0), loop.stop, 1) as row, self._each_block([loop]) as (_, bound):
            out.splice(
                clone(
                    n.Region(self._with_prefetches(loop, _ROWS_AHEAD, 1), n.Yield(out.span)), bound | {loop.index: row}
                )
            )

    def _with_prefetches(self, loop: n.For, rows: int, level: Literal[1, 2]) -> tuple[n.Op, ...]:
        """The loop's body, which also fetches a later row. The hardware does not follow short pieces of many rows."""
        ops: list[n.Op] = []
        unknown = defined_in(loop.body.ops)
        for op in loop.body.ops:
            if isinstance(op, n.Prim) and unknown.isdisjoint(op.args):
                unknown.discard(op.result)
                ops.append(replace(op, exact=False))
            elif isinstance(op, n.Load | n.Store) and unknown.isdisjoint(op.place.indices):
                if any(self.phases.affine.depends_on(index, [loop.index]) for index in op.place.indices):
                    *row, column = op.place.indices
                    for at in range(0, self.kernel.warp_size, max(_CACHE_LINE // op.place.buffer.element.size, 1)):
                        ops.append(
                            n.Prim(op.span, moved := Value(column.type), "add", (column, Constant(column.type, at)))
                        )
                        ops.append(n.Prefetch(op.span, replace(op.place, indices=(*row, moved)), level))
        out = MemoryBuilder(loop.span)
        out.splice(clone(n.Region(tuple(ops), n.Yield(loop.span)), {loop.index: out.prim("add", loop.index, rows)}))
        return (*out.ops, *loop.body.ops)

    def _reducing(self, loop: n.For) -> None:
        out, reductions = self.out, [self.phases.reductions[result] for result in loop.results]
        with out.each(Constant(i64, 0), self.kernel.block_threads, 1) as thread:
            with self._each_block([loop]) as (number, bound):
                assert isinstance(loop.start, Value)
                fetching = replace(loop, body=replace(loop.body, ops=self._with_prefetches(loop, 1, 2)))
                region = clone(n.Region((fetching,), n.Yield(out.span, loop.results)), bound | {loop.start: thread})
                for op, part in zip(reductions, out.splice(region), strict=True):
                    assert isinstance(op.operator, str)
                    total = out.prim(op.operator, self._get(op.results[0], number), part)
                    self._put(op.results[0], number, out.prim("select", out.prim("eq", thread, 0), part, total))

    @contextmanager
    def _each_block(self, ops: Sequence[n.Op]) -> Iterator[tuple[Value, dict[Value, Operand]]]:
        """Gives a block's number within the group, and what stands for the outer values that `ops` read."""
        out = self.out
        with out.each(self.thread, self.group, self.kernel.warp_size) as number:
            block, inner = out.prim("add", self.first, number), defined_in(ops)
            bound: dict[Value, Operand] = dict.fromkeys(self.phases.affine.coordinates("block_idx", [0]), block)

            def current(value: Operand) -> Operand:
                if isinstance(value, Value) and value not in bound and value not in inner:
                    if value in self.tables:
                        bound[value] = self._get(value, number)
                    elif self._is_cheap(value):
                        op = self.phases.affine.definitions[value]
                        bound[value] = out.prim(op.op, *map(current, op.args), to=value.type)
                return bound.get(value, value) if isinstance(value, Value) else value

            for value in _read_by(ops):
                current(value)
            yield number, bound

    def _is_cheap(self, value: Value) -> bool:
        """An index is computed again in each phase, since one from a table would not be known to be contiguous."""
        affine, blocks = self.phases.affine, self.phases.affine.coordinates("block_idx", [0])
        op = affine.definitions.get(value)
        if op is None or not value.type.is_integer or not affine.depends_on(value, blocks):
            return False
        known = {*blocks, *self.kernel.sizes.values(), *self.kernel.scalars, *defined_in(self.phases.fixed)}
        return all(isinstance(arg, Constant) or arg in known or self._is_cheap(arg) for arg in op.args)

    def _place(self, value: Operand, number: Operand) -> n.Place:
        if value not in self.tables:
            type = u8 if value.type is boolean else value.type
            self.tables[value] = flat_buffer(f"of_blocks_{len(self.tables)}", "shared", type, _MAX_GROUP, self.out.span)
        return element(self.tables[value], number)

    def _get(self, value: Operand, number: Operand) -> Operand:
        return self.out.convert(self.out.load(self._place(value, number)), value.type)

    def _put(self, value: Operand, number: Operand, new: Operand) -> None:
        place = self._place(value, number)
        self.out.store(place, self.out.convert(new, place.field.type))
