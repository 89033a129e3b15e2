"""A warp's matrices on a CPU, where each scalar of a fragment is a vector, and a product is a BLAS's micro-kernel.

Lanes lie along a row. A block of the accumulator that fits the registers stays there for the whole depth, while each
step loads vectors from a row of the right factor and broadcasts elements of the left. A factor that cannot be read
that way is first packed: copied, in the accumulator's type, to dense memory of the warp's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.matrices import COLUMNS, add_loop, element_of
from lanewise.ir.types import Scalar, fields_of, i64
from lanewise.ir.values import Buffer, Constant, Value
from lanewise.logic.poly import Poly
from lanewise.lower.matrices import MatrixLowering, Scalars
from lanewise.lower.matrices.layouts import LaneIndex, Layout

_ACCUMULATOR_BYTES = {False: 16 * 64, True: 8 * 32}
"""Half of the vector registers, by whether the processor has few."""


class MicroKernels(MatrixLowering):
    orders_accesses = False

    def __init__(self, kernel: Kernel, few_registers: bool) -> None:
        super().__init__(kernel)
        self._accumulator_bytes = _ACCUMULATOR_BYTES[few_registers]
        self._panels: dict[tuple[str, int, int, Scalar], Buffer] = {}

    def layout(self, matrix: n.Matrix) -> Layout:
        columns = max(matrix.columns, COLUMNS)
        return Layout.of(matrix.rows, columns, self.warp_size, across=math.gcd(columns, self.warp_size), run=1)

    def multiply(self, builder: Builder, matrices: Sequence[n.Matrix], held: Sequence[Scalars]) -> Scalars:
        (a, b, c), totals = matrices, list(held[2])
        layout = self.layout(c)
        packs_left = a.first is None or a.type is not c.type
        packs_right = b.type is not c.type or not self._has_dense_rows(b)
        if packs_left:
            a = self._pack(builder, "left", a, held[0], c.type)
        if packs_right:
            b = self._pack(builder, "right", b, held[1], c.type)
        if packs_left or packs_right:
            self.sync(builder)
        vectors = max(self._accumulator_bytes // (self.warp_size * c.type.size), 1)
        width = 2 if vectors >= 8 and layout.width % 2 == 0 else 1
        height = math.gcd(layout.height, vectors // width)
        readers = self.reader(a, ()), self.reader(b, ())
        for left, top in product(range(0, layout.width, width), range(0, layout.height, height)):
            own = range(top, top + height), range(left, left + width)
            slots = [i * layout.width + j for i, j in product(*own)]
            sums = self.accumulate(builder, readers, layout, own, range(a.columns), [totals[slot] for slot in slots])
            for slot, total in zip(slots, sums, strict=True):
                totals[slot] = total
        if packs_left or packs_right:
            self.sync(builder)
        return totals

    def _has_dense_rows(self, matrix: n.Matrix) -> bool:
        if matrix.first is None:
            return False
        buffer = matrix.first.buffer
        is_dense = buffer.space == "shared" or buffer.name in self.kernel.layout.unit_stride
        return is_dense and matrix.steps[1] == (len(buffer.shape) - 1, 1)

    def _pack(self, builder: Builder, side: str, matrix: n.Matrix, scalars: Scalars, to: Scalar) -> n.Matrix:
        shape = tuple(map(Poly.of, (-(-self.kernel.block_threads // self.warp_size), matrix.rows, matrix.columns)))
        fresh = Buffer(f"{side}_panel", "shared", to, shape, True, builder.span)
        buffer = self._panels.setdefault((side, matrix.rows, matrix.columns, to), fresh)
        warp, zero = builder.prim("floordiv", builder.thread_rank(self.kernel.block), self.warp_size), Constant(i64, 0)
        first = n.Place(buffer, (warp, zero, zero), fields_of(to)[0])
        panel = replace(matrix, type=to, first=first, steps=((1, 1), (2, 1)))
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
