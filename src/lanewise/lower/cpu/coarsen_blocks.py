"""Block coarsening for kernels in which each block reduces one column, as in `for r in range(t, n, 256): s += x[r, b]`.

The threads of such a block touch one element in each row, but the same thread of the next blocks touches the adjacent
ones. So one block of every few does the work of them all. It first runs the loop once for each thread, with a block in
each lane, and keeps the results in a shared table. Then it runs the rest of the kernel once for each of those blocks.
Every thread still combines its own elements in its own order, so the results have the same bits.

A grid of very few columns would leave most lanes idle, so there each block runs the loop as it was written.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.analysis.affine import ONE, ZERO, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, clone, rewrite
from lanewise.ir.types import boolean, fields_of, i64
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import defined_in, exits_in, operands_of, walk, walk_ops
from lanewise.logic.poly import Poly

_MIN_BLOCKS = 8
_MAX_RESULTS = 4
_MOVABLE = n.Prim | n.Coordinate | n.Load | n.If
_UNAWARE_OF_BLOCKS = _MOVABLE | n.Store | n.Atomic | n.For | n.Barrier | n.Collective | n.Clear | n.DemandUniform
"""A check or a print would name the wrong block, and a `while` loop may be waiting for another."""


def coarsen_blocks(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if kernel.block_threads % kernel.warp_size or not all(isinstance(op, _UNAWARE_OF_BLOCKS) for op in ops):
        return kernel
    if [exit for exit in exits_in(kernel.body) if isinstance(exit, n.Return)] != [kernel.body.exit]:
        return kernel
    affine = AffineAnalysis(ops)
    loops = [op for op in ops if isinstance(op, n.For) and walks_down_a_column(op, affine)]
    results = [result for loop in loops for result in loop.results]
    if not 0 < len(results) <= _MAX_RESULTS or any(result.type is boolean for result in results):
        return kernel
    slices = [_with_its_inputs(kernel, loop, affine) for loop in loops]
    if None in slices:
        return kernel
    return _Coarsener(kernel, results).kernel_with([region for region in slices if region], loops)


def walks_down_a_column(loop: n.For, affine: AffineAnalysis) -> bool:
    """Whether the threads share out the rows of an access in `loop`, and the next block takes the next element."""
    next_block, threads = dict.fromkeys(affine.coordinates("block_idx", [0]), ONE), affine.coordinates("thread_idx")

    def is_column(place: n.Place) -> bool:
        if place.buffer.space != "global" or not place.indices:
            return False
        *same_row, beside = (affine.step(index, next_block) for index in place.indices)
        moves = any(affine.depends_on(index, [loop.index]) for index in place.indices)
        along = affine.step(place.indices[-1], {loop.index: ONE})
        return moves and along not in (None, ONE) and beside == ONE and all(step == ZERO for step in same_row)

    accesses = (op for op in walk(loop.body) if isinstance(op, n.Load | n.Store))
    return affine.depends_on(loop.start, threads) and any(is_column(op.place) for op in accesses)


def _with_its_inputs(kernel: Kernel, loop: n.For, affine: AffineAnalysis) -> n.Region | None:
    """`loop` after the operations that it depends on, if they may all run at the start of the kernel."""
    position = next((at for at, op in enumerate(kernel.body.ops) if op is loop), None)
    blocks, aliased = affine.coordinates("block_idx", [0]), kernel.settings.aliased
    if position is None or jumps_out_of(loop):
        return None
    if any(affine.depends_on(bound, blocks) for bound in (loop.start, loop.stop, loop.step)):
        return None
    chosen: list[n.Op] = []
    needed: set[Operand] = set()
    for op in reversed(kernel.body.ops[: position + 1]):
        if op is loop or not needed.isdisjoint(defined_in([op])):
            chosen.insert(0, op)
            needed.update(value for inner in walk_ops([op]) for value in operands_of(inner))
            needed.update(value for exit in exits_in(n.Region((op,), n.Yield(op.span))) for value in operands_of(exit))

    def is_movable(op: n.Op) -> bool:
        if isinstance(op, n.Load):
            buffer = op.place.buffer
            return buffer.space == "global" and not buffer.writable and buffer.name not in aliased
        return op is loop or isinstance(op, _MOVABLE)

    return n.Region(tuple(chosen), n.Yield(loop.span, loop.results)) if all(map(is_movable, walk_ops(chosen))) else None


class _Coarsener:
    def __init__(self, kernel: Kernel, results: list[Value]) -> None:
        self.kernel, self.span, self.width = kernel, kernel.body.exit.span, kernel.warp_size
        # The extra column keeps the threads' results for one block out of each other's cache sets.
        shape = Poly.of(kernel.block_threads), Poly.of(self.width + 1)
        self.tables = {
            result: Buffer(f"columns_{number}", "shared", result.type, shape, True, self.span)
            for number, result in enumerate(results)
        }

    def kernel_with(self, slices: list[n.Region], loops: list[n.For]) -> Kernel:
        top, width = Builder(self.span), self.width
        first, blocks = (top.add_value(n.Coordinate, i64, kind, 0) for kind in ("block_idx", "grid_dim"))
        thread, is_wide = top.thread_index(self.kernel.block, 0), top.prim("ge", blocks, _MIN_BLOCKS)
        group = top.prim("min", top.prim("sub", blocks, first), width)
        group = top.prim("select", top.prim("eq", top.prim("mod", first, width), 0), group, 0)
        lane, warp = top.prim("mod", thread, width), top.prim("mul", top.prim("floordiv", thread, width), width)
        filling = self._filling(slices, warp, top.prim("add", first, lane), lane)
        top.add(self._only(top.prim("and", is_wide, top.prim("lt", lane, group)), filling))
        top.add(n.Barrier(self.span))
        each, number, labels = Builder(self.span), Value(i64, "block"), [loop.label for loop in loops]

        def from_table(op: n.Op) -> Replacement | None:
            if not (isinstance(op, n.For) and op.label in labels):
                return None
            read, results = Builder(op.span), tuple(Value(result.type, result.name) for result in op.results)
            values = tuple(read.add_value(n.Load, old.type, self._place(old, thread, number)) for old in op.results)
            wide = n.Region(tuple(read.ops), n.Yield(op.span, values))
            return [n.If(op.span, results, is_wide, wide, n.Region((op,), n.Yield(op.span, op.results)))], results

        each.splice(_placed(rewrite(self.kernel.body, from_table), {"block_idx": each.prim("add", first, number)}))
        # The next block reuses the shared arrays.
        each.add(n.Barrier(self.span))
        top.add(self._loop(number, top.prim("select", is_wide, group, 1), each.ops))
        return replace(self.kernel, body=n.Region(tuple(top.ops), self.kernel.body.exit))

    def _filling(self, slices: list[n.Region], warp: Operand, block: Operand, lane: Operand) -> n.For:
        """A loop in which a warp fills the rows of its own threads in the tables."""
        body, number = Builder(self.span), Value(i64, "thread")
        thread = body.prim("add", warp, number)
        for region in slices:
            values = body.splice(_placed(clone(region, {}), {"thread_idx": thread, "block_idx": block}))
            for result, value in zip(operands_of(region.exit), values, strict=True):
                assert isinstance(result, Value)
                body.add(n.Store(self.span, self._place(result, thread, lane), value))
        return self._loop(number, Constant(i64, self.width), body.ops)

    def _place(self, result: Value, thread: Operand, block: Operand) -> n.Place:
        return n.Place(self.tables[result], (thread, block), fields_of(result.type)[0])

    def _only(self, condition: Operand, op: n.Op) -> n.If:
        return n.If(self.span, (), condition, n.Region((op,), n.Yield(self.span)), n.Region((), n.Yield(self.span)))

    def _loop(self, index: Value, count: Operand, ops: list[n.Op]) -> n.For:
        label = n.Label(index.name or "")
        body = n.Region(tuple(ops), n.Continue(self.span, label, ()))
        return n.For(self.span, (), label, (), (), body, index, Constant(i64, 0), count, Constant(i64, 1))


def _placed(region: n.Region, coordinates: dict[str, Operand]) -> n.Region:
    """`region` with other values for some coordinates along x."""

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Coordinate) and op.axis == 0 and op.kind in coordinates:
            return [], [coordinates[op.kind]]
        return None

    return rewrite(region, change)
