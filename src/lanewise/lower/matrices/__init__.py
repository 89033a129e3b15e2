"""Rewrites the operations on a warp's matrices as loads, stores, shuffles and multiply-adds, which any target has.

This is where a fragment gets a layout. The one here is that of NVIDIA's accumulators, which also suits multiply-adds
on a GPU: a lane that has `h` by `w` elements reads `h + w` factors for `h * w` products. `tensor_cores` keeps it and
replaces the product. `micro_kernels` has a layout and a product for CPUs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.matrices import COLUMNS, add_loop, element_of, held_by
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, TileGroup, Value, constant
from lanewise.lower.matrices.layouts import LaneIndex, Layout, gather

Scalars = Sequence[Operand]
Reader = Callable[[Builder, LaneIndex, LaneIndex], Operand]
"""Gives each lane the element of a matrix at its own row and column."""

_ROW_OPERATORS: dict[str, n.NamedOperator] = {"row_sum": "add", "row_min": "min", "row_max": "max"}


class MatrixLowering:
    orders_accesses = True
    """Whether the lanes of a warp may drift apart, as they do not on a CPU."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.warp_size = kernel, kernel.warp_size
        self._bounds: dict[Operand, Constant] = {}
        """For each row or column that `positions` gave, the number of them."""

    def run(self) -> Kernel:
        return replace(self.kernel, body=rewrite(self.kernel.body, self.change))

    def layout(self, matrix: n.Matrix) -> Layout:
        return Layout.of(matrix.rows, max(matrix.columns, COLUMNS), self.warp_size, across=4, run=2)

    def lane(self, builder: Builder) -> LaneIndex:
        return LaneIndex(np.arange(self.warp_size), builder.lane_index(self.kernel.block, self.warp_size))

    def sync(self, builder: Builder) -> None:
        builder.add(n.Collective(builder.span, (), "sync", TileGroup(self.warp_size)))

    def change(self, op: n.Op) -> Replacement | None:
        if isinstance(op, n.For) and isinstance(op.label, n.Footprint):
            return (), ()
        if isinstance(op, n.Prim) and op.op == "mod" and self._bounds.get(op.args[0]) == op.args[1]:
            return (), op.args[:1]
        if not isinstance(op, n.Collective) or not op.matrices:
            return None
        if op.op == "join":
            return (), ()
        # Guards are the same in all lanes, so one branch stands for those of all the accesses.
        outer, inner = Builder(op.span), Builder(op.span)
        guard = outer.fold("and", TRUE, *(matrix.first.guard for matrix in op.matrices if matrix.first))
        unguarded = tuple(replace(it, first=it.first and replace(it.first, guard=TRUE)) for it in op.matrices)
        results = self._lower(inner, replace(op, matrices=unguarded))
        if guard == TRUE:
            return inner.ops, results
        skipped = n.Region((), n.Yield(op.span, tuple(constant(result.type, 0) for result in op.results)))
        done = n.Region(tuple(inner.ops), n.Yield(op.span, tuple(results)))
        return [*outer.ops, n.If(op.span, op.results, guard, done, skipped)], op.results

    def _lower(self, builder: Builder, op: n.Collective) -> Scalars:
        held, source, made = held_by(op, self.warp_size), op.matrices[0], op.matrices[-1]
        if op.op == "mma":
            return self.multiply(builder, op)
        if op.op in _ROW_OPERATORS:
            return self._reduce_rows(builder, _ROW_OPERATORS[op.op], source, made, op.args)
        positions, read = self.layout(made).positions(self.lane(builder)), self.reader(source, held[0])
        match op.op:
            case "positions":
                rows, columns = ([pair[axis].operand(builder) for pair in positions] for axis in (0, 1))
                self._bounds |= dict.fromkeys(rows, Constant(i64, made.rows))
                self._bounds |= dict.fromkeys(columns, Constant(i64, made.columns))
                return [*rows, *columns]
            case "transpose":
                return [read(builder, column, row) for row, column in positions]
            case "spread_rows":
                return self._spread_rows(builder, source, made, op.args)
        # The checks took other lanes to touch these elements, so nothing here may depend on which ones do.
        assert made.first is not None
        is_ordered = self.orders_accesses and (made.first.buffer.writable or bool(self.kernel.settings.aliased))
        results: Scalars = ()
        if is_ordered:
            self.sync(builder)
        if op.op == "load_matrix":
            results = [read(builder, row, column % made.columns) for row, column in positions]
        else:
            self.store(builder, made, op.args)
        if is_ordered:
            self.sync(builder)
        return results

    def reader(self, matrix: n.Matrix, scalars: Scalars) -> Reader:
        def load(builder: Builder, row: LaneIndex, column: LaneIndex) -> Operand:
            return builder.load(element_of(builder, matrix, row.operand(builder), column.operand(builder)))

        return load if matrix.first else lambda builder, *at: gather(builder, self.layout(matrix), scalars, *at)

    def store(self, builder: Builder, matrix: n.Matrix, scalars: Scalars) -> None:
        for (row, column), value in zip(self.layout(matrix).positions(self.lane(builder)), scalars, strict=True):
            if column.values.min() < matrix.columns:
                place = element_of(builder, matrix, row.operand(builder), (column % matrix.columns).operand(builder))
                if matrix.columns == 1:
                    place = replace(place, guard=builder.prim("eq", column.operand(builder), 0))
                builder.add(n.Store(builder.span, place, value))

    def _spread_rows(self, builder: Builder, source: n.Matrix, made: n.Matrix, scalars: Scalars) -> Scalars:
        narrow, wide, lane = self.layout(source), self.layout(made), self.lane(builder)
        # Every column of `source` is the same, so a lane reads the one that it may hold itself.
        rows = (wide.row(lane, i) for i in range(wide.height))
        column = narrow.column(lane, 0) if narrow.across == wide.across else LaneIndex.of(0)
        return [value for row in rows for value in [gather(builder, narrow, scalars, row, column)] * wide.width]

    def _reduce_rows(
        self, builder: Builder, name: n.NamedOperator, source: n.Matrix, made: n.Matrix, scalars: Scalars
    ) -> Scalars:
        wide, narrow, lane = self.layout(source), self.layout(made), self.lane(builder)
        totals = []
        for start in range(0, len(scalars), wide.width):
            own, total = builder.fold(name, *scalars[start : start + wide.width]), Value(made.type)
            group = TileGroup(wide.across)
            builder.add(n.Collective(builder.span, (total,), "reduce", group, (own,), None, name))
            totals.append(total)
        if narrow.across == wide.across:
            return [total for total in totals for _ in range(narrow.width)]
        one_column = wide._replace(run=1, width=1)
        first = LaneIndex.of(0)
        return [gather(builder, one_column, totals, row, first) for row, _ in narrow.positions(lane)]

    def multiply(self, builder: Builder, op: n.Collective) -> Scalars:
        (a, b, c), held = op.matrices, held_by(op, self.warp_size)
        layout = self.layout(c)
        totals: Scalars = held[2]
        # A shuffle names its scalar in the code, so one loop covers only as much of a fragment as few scalars hold.
        depth = a.columns if a.first and b.first else COLUMNS
        for start in range(0, a.columns, depth):
            readers = self.reader(a, held[0]), self.reader(b, held[1])
            own = range(layout.height), range(layout.width)
            totals = self.accumulate(builder, readers, layout, own, range(start, start + depth), totals)
        return totals

    def accumulate(
        self,
        builder: Builder,
        readers: tuple[Reader, Reader],
        layout: Layout,
        own: tuple[range, range],
        depths: range,
        totals: Scalars,
    ) -> Scalars:
        """A loop of outer products, for some of a lane's `own` rows and columns."""
        lane, scalar = self.lane(builder), totals[0].type

        def step(inner: Builder, index: Value, sums: Sequence[Value]) -> Scalars:
            k = LaneIndex(np.array(depths)[:, None], index)
            right = [inner.convert(readers[1](inner, k, layout.column(lane, j)), scalar) for j in own[1]]
            following: list[Operand] = []
            for i in own[0]:
                left = inner.convert(readers[0](inner, layout.row(lane, i), k), scalar)
                for product in map(partial(inner.prim, "mul", left), right):
                    following.append(inner.prim("add", sums[len(following)], product))
            return following

        return add_loop(builder, depths, totals, step)
