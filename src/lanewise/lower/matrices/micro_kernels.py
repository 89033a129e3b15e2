"""A warp's matrices on a CPU, where each scalar of a fragment is a vector, and a product is a BLAS's micro-kernel.

Lanes lie along a row. A block of the accumulator that fits the registers stays there for the whole depth, while each
step loads vectors from a row of the right factor and broadcasts elements of the left. A factor that cannot be read
that way is first packed: copied, in the accumulator's type, to dense memory of the warp's own.

An accumulator that a loop carries stays in such memory too. As values, it would be copied to the stack and back in
every iteration, and each of its blocks would need a loop of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.matrices import COLUMNS, add_loop, element_of, held_by
from lanewise.ir.rewrite import Replacement
from lanewise.ir.types import Scalar, fields_of, i64
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.logic.poly import Poly
from lanewise.lower.matrices import MatrixLowering, Scalars
from lanewise.lower.matrices.accumulators import find_accumulators
from lanewise.lower.matrices.layouts import LaneIndex, Layout

_ACCUMULATOR_BYTES = {False: 16 * 64, True: 8 * 32}
"""Half of the vector registers, by whether the processor has few."""
_ROWS_WORTH_PACKING = 32
"""With this much reuse, it pays that the right factor's vectors are aligned and do not collide in the cache."""


class MicroKernels(MatrixLowering):
    orders_accesses = False

    def __init__(self, kernel: Kernel, few_registers: bool) -> None:
        super().__init__(kernel)
        self._accumulator_bytes = _ACCUMULATOR_BYTES[few_registers]
        self._panels: dict[tuple[str, n.Matrix], Buffer] = {}
        self._loops: dict[n.Label, list[tuple[slice, n.Matrix, Buffer]]] = {}
        self._accumulators: dict[Value, Buffer] = {}
        """For the first result of each product that adds to memory. Its results are then unused."""
        for loop, params, products in find_accumulators(kernel.body):
            buffer = self._new_buffer("accumulator", made := products[0].matrices[-1], loop.span)
            self._loops.setdefault(loop.label, []).append((params, made, buffer))
            self._accumulators |= {each.results[0]: buffer for each in products}

    def layout(self, matrix: n.Matrix) -> Layout:
        columns = max(matrix.columns, COLUMNS)
        return Layout.of(matrix.rows, columns, self.warp_size, across=math.gcd(columns, self.warp_size), run=1)

    def change(self, op: n.Op) -> Replacement | None:
        if not isinstance(op, n.For) or op.label not in self._loops:
            return super().change(op)
        before, after, results = Builder(op.span), Builder(op.span), list[Operand](op.results)
        for params, made, buffer in self._loops[op.label]:
            self.store(before, self._panel(before, made, buffer), op.inits[params])
            read = self.reader(self._panel(after, made, buffer), ())
            results[params] = [read(after, *at) for at in self.layout(made).positions(self.lane(after))]
        return [*before.ops, op, *after.ops], results

    def multiply(self, builder: Builder, op: n.Collective) -> Scalars:
        (a, b, c), held = op.matrices, held_by(op, self.warp_size)
        packs_left = a.first is None or a.type is not c.type
        packs_right = b.type is not c.type or not self._has_dense_rows(b) or c.rows >= _ROWS_WORTH_PACKING
        if packs_left:
            a = self._pack(builder, "left", a, held[0], c.type)
        if packs_right:
            b = self._pack(builder, "right", b, held[1], c.type)
        if packs_left or packs_right:
            self.sync(builder)
        totals: Scalars = held[2]
        if buffer := self._accumulators.get(op.results[0]):
            self._add_to_memory(builder, a, b, self._panel(builder, c, buffer))
        else:
            totals = self._add_to_scalars(builder, a, b, c, totals)
        if packs_left or packs_right:
            self.sync(builder)
        return totals

    def _block(self, c: n.Matrix) -> tuple[int, int]:
        """How many of a lane's rows and columns one loop accumulates."""
        layout, vectors = self.layout(c), max(self._accumulator_bytes // (self.warp_size * c.type.size), 1)
        width = 2 if vectors >= 8 and layout.width % 2 == 0 else 1
        return math.gcd(layout.height, vectors // width), width

    def _add_to_scalars(self, builder: Builder, a: n.Matrix, b: n.Matrix, c: n.Matrix, given: Scalars) -> Scalars:
        layout, (height, width), totals = self.layout(c), self._block(c), list(given)
        readers = self.reader(a, ()), self.reader(b, ())
        for left, top in product(range(0, layout.width, width), range(0, layout.height, height)):
            own = range(top, top + height), range(left, left + width)
            slots = [i * layout.width + j for i, j in product(*own)]
            sums = self.accumulate(builder, readers, layout, own, range(a.columns), [totals[slot] for slot in slots])
            for slot, total in zip(slots, sums, strict=True):
                totals[slot] = total
        return totals

    def _add_to_memory(self, builder: Builder, a: n.Matrix, b: n.Matrix, c: n.Matrix) -> None:
        layout, (height, width) = self.layout(c), self._block(c)
        block = layout._replace(height=height, width=width)

        def column_of_blocks(outer: Builder, left: Value, _: Sequence[Value]) -> Scalars:
            def one_block(inner: Builder, top: Value, _: Sequence[Value]) -> Scalars:
                readers = self.reader(_from(inner, a, top, 0), ()), self.reader(_from(inner, b, 0, left), ())
                part, positions = _from(inner, c, top, left), block.positions(self.lane(inner))
                places = [element_of(inner, part, i.operand(inner), j.operand(inner)) for i, j in positions]
                own, totals = (range(height), range(width)), list(map(inner.load, places))
                sums = self.accumulate(inner, readers, layout, own, range(a.columns), totals)
                for place, total in zip(places, sums, strict=True):
                    inner.add(n.Store(inner.span, place, total))
                return ()

            return add_loop(outer, range(0, c.rows, height * layout.down), (), one_block)

        add_loop(builder, range(0, c.columns, width * layout.across), (), column_of_blocks)

    def _new_buffer(self, name: str, matrix: n.Matrix, span: Span) -> Buffer:
        shape = -(-self.kernel.block_threads // self.warp_size), matrix.rows, matrix.columns
        return Buffer(name, "shared", matrix.type, tuple(map(Poly.of, shape)), True, span)

    def _panel(self, builder: Builder, matrix: n.Matrix, buffer: Buffer) -> n.Matrix:
        """This warp's part of the buffer."""
        warp, zero = builder.prim("floordiv", builder.thread_rank(self.kernel.block), self.warp_size), Constant(i64, 0)
        first = n.Place(buffer, (warp, zero, zero), fields_of(buffer.element)[0])
        return replace(matrix, first=first, steps=((1, 1), (2, 1)))

    def _has_dense_rows(self, matrix: n.Matrix) -> bool:
        if matrix.first is None:
            return False
        buffer = matrix.first.buffer
        is_dense = buffer.space == "shared" or buffer.name in self.kernel.layout.unit_stride
        return is_dense and matrix.steps[1] == (len(buffer.shape) - 1, 1)

    def _pack(self, builder: Builder, side: str, matrix: n.Matrix, scalars: Scalars, to: Scalar) -> n.Matrix:
        packed = n.Matrix(matrix.rows, matrix.columns, to)
        fresh = self._new_buffer(f"{side}_panel", packed, builder.span)
        panel = self._panel(builder, packed, self._panels.setdefault((side, packed), fresh))
        if matrix.first is None:
            self.store(builder, panel, [builder.convert(scalar, to) for scalar in scalars])
            return panel
        layout, lane, read = self.layout(matrix), self.lane(builder), self.reader(matrix, ())
        tops = range(0, matrix.rows, layout.down)

        def copy_rows(inner: Builder, top: Value, _: Sequence[Value]) -> Scalars:
            row = layout.row(lane, 0) + LaneIndex(np.array(tops)[:, None], top)
            for column in (layout.column(lane, j) for j in range(layout.width)):
                place = element_of(inner, panel, row.operand(inner), column.operand(inner))
                inner.add(n.Store(inner.span, place, inner.convert(read(inner, row, column), to)))
            return ()

        add_loop(builder, tops, (), copy_rows)
        return panel


def _from(builder: Builder, view: n.Matrix, row: Operand | int, column: Operand | int) -> n.Matrix:
    return replace(view, first=element_of(builder, view, row, column))
