"""Builds the operations on a warp's matrices, for any front end.

A matrix operation reads and writes views by itself, and no one is told which lane touches which element. So that the
checks and the sanitizer need no rules of their own, a *footprint* precedes it for each view: a loop of plain accesses
to the same elements. They see only that loop. Lowering deletes it, and then chooses the real accesses.

In a footprint, two lanes read each element of a factor, so a store by any lane races with one of them. The lanes that
load or store a fragment go from right to left, as no program's own do, so none can rely on who wrote an element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Dim3
from lanewise.ir.types import Scalar, bf16, f16, f32, f64, i8, i32, i64
from lanewise.ir.values import Constant, Operand, TileGroup, Value

ROWS, COLUMNS, DEPTH = 16, 8, 16
"""Shapes are multiples of these, which are the m, n and k of one instruction of a tensor core."""
ACCUMULATORS: dict[Scalar, Scalar] = {f16: f32, bf16: f32, i8: i32, f32: f32, f64: f64}
"""For each type of factor."""


def scalar_count(matrix: n.Matrix, warp_size: int) -> int:
    """How many scalars of a fragment each lane holds."""
    return matrix.rows * max(matrix.columns, COLUMNS) // warp_size


def element_of(builder: Builder, matrix: n.Matrix, row: Operand | int, column: Operand | int) -> n.Place:
    """The place of an element of a view."""
    assert matrix.first is not None
    indices = list(matrix.first.indices)
    for (axis, step), position in zip(matrix.steps, (row, column), strict=True):
        indices[axis] = builder.prim("add", indices[axis], builder.prim("mul", position, step))
    return replace(matrix.first, indices=tuple(indices))


def held_by(op: n.Collective, warp_size: int) -> list[tuple[Operand, ...]]:
    """The `args` that belong to each of the operation's matrices."""
    found, start = [], 0
    for matrix in op.matrices:
        count = scalar_count(matrix, warp_size) if matrix.first is None or op.op == "store_matrix" else 0
        found.append(op.args[start : start + count])
        start += count
    return found


def add_loop(
    builder: Builder,
    indices: range,
    inits: Sequence[Operand],
    body: Callable[[Builder, Value, Sequence[Value]], Sequence[Operand]],
    label: n.Label | None = None,
) -> tuple[Value, ...]:
    """Adds a `For`. `body` takes a builder, the index and the parameters, and gives the next parameters."""
    inner, index, label = Builder(builder.span), Value(i64), label or n.Label()
    params, results = (tuple(Value(init.type) for init in inits) for _ in range(2))
    exit = n.Continue(builder.span, label, tuple(body(inner, index, params)))
    start, stop, step = (Constant(i64, end) for end in (indices.start, indices.stop, indices.step))
    region = n.Region(tuple(inner.ops), exit)
    builder.add(n.For(builder.span, results, label, params, tuple(inits), region, index, start, stop, step))
    return results


def add_matrix_op(
    builder: Builder,
    block: Dim3,
    warp_size: int,
    op: n.MatrixOp,
    matrices: Sequence[n.Matrix],
    args: Sequence[Operand] = (),
    spelling: str = "",
) -> tuple[Value, ...]:
    """Adds the operation, after the footprint of each view. Gives its results."""
    for matrix in matrices:
        if matrix.first is not None:
            for operand in matrix.first.indices:
                demand_shared_by_lanes(builder, operand, f"this view of `{matrix.first.buffer.name}`")
            add_footprint(builder, builder.lane_index(block, warp_size), warp_size, op, matrix, args)
    return add_collective(builder, warp_size, op, matrices, args, spelling)


def add_collective(
    builder: Builder,
    warp_size: int,
    op: n.MatrixOp,
    matrices: Sequence[n.Matrix],
    args: Sequence[Operand],
    spelling: str,
) -> tuple[Value, ...]:
    """Adds the operation alone. Each of its views must have had its footprint."""
    count = scalar_count(matrices[-1], warp_size)
    types = {"store_matrix": [], "join": [], "positions": [i64] * 2 * count}.get(op, [matrices[-1].type] * count)
    results = tuple(map(Value, types))
    group = TileGroup(warp_size)
    builder.add(n.Collective(builder.span, results, op, group, tuple(args), None, None, spelling, tuple(matrices)))
    return results


def demand_shared_by_lanes(builder: Builder, operand: Operand, what: str) -> None:
    if isinstance(operand, Value):
        builder.add(n.DemandUniform(builder.span, operand, what, for_matrix=True))


def add_footprint(
    builder: Builder, lane: Operand, warp_size: int, op: n.MatrixOp, matrix: n.Matrix, args: Sequence[Operand]
) -> None:
    readers = 2 if op == "mma" else 1
    across = math.gcd(matrix.columns, warp_size // readers)
    down = math.gcd(matrix.rows, warp_size // readers // across)
    lane = builder.prim("floordiv", lane, readers)
    lane_row = builder.prim("floordiv", lane, across)
    lane_column = builder.prim("sub", across - 1, builder.prim("mod", lane, across))
    assert matrix.first is not None
    if down * across * readers < warp_size:
        guard = builder.prim("and", matrix.first.guard, builder.prim("lt", lane, down * across))
        matrix = replace(matrix, first=replace(matrix.first, guard=guard))

    def rows(outer: Builder, top: Value, _: Sequence[Value]) -> Sequence[Operand]:
        row = outer.prim("add", top, lane_row)

        def columns(inner: Builder, left: Value, _: Sequence[Value]) -> Sequence[Operand]:
            place = element_of(inner, matrix, row, inner.prim("add", left, lane_column))
            inner.add(n.Store(inner.span, place, args[0])) if op == "store_matrix" else inner.load(place)
            return ()

        return add_loop(outer, range(0, matrix.columns, across), (), columns)

    add_loop(builder, range(0, matrix.rows, down), (), rows, n.Footprint("footprint"))
