"""A product as NVIDIA's `mma.sync` instructions, with factors that `ldmatrix` loads where it can.

The PTX manual's layouts of both factors are made of one *block*: 8 rows of 16 bytes of depth, in which lane `l` has
the word `l % 4` of row `l // 4`. For the right factor, those rows are its columns. `ldmatrix` loads the same blocks.
"""

from __future__ import annotations

import math
from functools import cached_property
from itertools import product

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.matrices import element_of, held_by
from lanewise.ir.packing import join_bits
from lanewise.ir.types import bf16, f16, i8, u32
from lanewise.ir.values import Constant, Operand, TileGroup, Value
from lanewise.ir.walk import walk
from lanewise.lower.matrices import MatrixLowering, Scalars

_BLOCK_ROWS, _BLOCK_BYTES = 8, 16
_MAX_DEPTH = 16

Words = dict[tuple[int, int], Operand]
"""A lane's word of each block of a factor, by the block's number across the depth and along it."""


class TensorCores(MatrixLowering):
    def multiply(self, builder: Builder, op: n.Collective) -> Scalars:
        (a, b, c), held = op.matrices, held_by(op, self.warp_size)
        if a.type not in (f16, bf16, i8):
            return super().multiply(builder, op)
        totals = list(held[2])
        width, blocks = self.layout(c).width, a.columns * a.type.size // _BLOCK_BYTES
        for start in range(0, blocks, 2):
            depths = range(start, min(start + 2, blocks))
            left = self._words(builder, a, held[0], depths, depth_axis=1)
            right = self._words(builder, b, held[1], depths, depth_axis=0)
            for i, j in product(range(0, c.rows // _BLOCK_ROWS, 2), range(c.columns // _BLOCK_ROWS)):
                slots = [row * width + column for row in (i, i + 1) for column in (2 * j, 2 * j + 1)]
                args = [left[row, depth] for depth in depths for row in (i, i + 1)]
                args += [*(right[j, depth] for depth in depths), *(totals[slot] for slot in slots)]
                shape = n.Matrix(16, len(depths) * _BLOCK_BYTES // a.type.size, a.type)
                for slot, total in zip(slots, self._emit(builder, "mma_sync", shape, args, 4), strict=True):
                    totals[slot] = total
        return totals

    def _emit(self, builder: Builder, op: n.TensorCoreOp, matrix: n.Matrix, args: Scalars, count: int) -> Scalars:
        results = tuple(Value(args[-1].type if args else u32) for _ in range(count))
        builder.add(n.Collective(builder.span, results, op, TileGroup(32), tuple(args), matrices=(matrix,)))
        return results

    def _words(self, builder: Builder, matrix: n.Matrix, scalars: Scalars, depths: range, depth_axis: int) -> Words:
        count = (matrix.rows, matrix.columns)[1 - depth_axis] // _BLOCK_ROWS
        dense_axis = self._aligned_axis(matrix)
        if dense_axis == depth_axis or (dense_axis is not None and matrix.type.size == 2):
            return self._load_blocks(builder, matrix, count, depths, depth_axis, transposes=dense_axis != depth_axis)
        lane, read, in_word = self.lane(builder), self.reader(matrix, scalars), 4 // matrix.type.size
        words: Words = {}
        for block, depth in product(range(count), depths):
            row, first = lane // 4 + block * _BLOCK_ROWS, lane % 4 * in_word + depth * 4 * in_word
            pairs = ((row, first + k) if depth_axis else (first + k, row) for k in range(in_word))
            bits = [builder.prim("bitcast", read(builder, *pair), to=matrix.type.unsigned) for pair in pairs]
            words[block, depth] = join_bits(builder, bits, u32)
        return words

    def _load_blocks(
        self, builder: Builder, matrix: n.Matrix, count: int, depths: range, depth_axis: int, *, transposes: bool
    ) -> Words:
        """Each eight lanes give the addresses of one block's rows in memory."""
        lane, in_block = self.lane(builder), _BLOCK_BYTES // matrix.type.size
        words: Words = {}
        for start in range(0, count, 2):
            blocks = range(start, min(start + 2, count))
            # In the order in which `mma.sync` takes them, so that they come in adjacent registers.
            order = [(b, d) for d in depths for b in blocks] if depth_axis else list(product(blocks, depths))
            which = lane // _BLOCK_ROWS % len(order)
            block = which % len(blocks) if depth_axis else which // len(depths)
            depth = which // len(blocks) if depth_axis else which % len(depths)
            across = block * _BLOCK_ROWS + (0 if transposes else lane % _BLOCK_ROWS) + start * _BLOCK_ROWS
            along = depth * in_block + (lane % _BLOCK_ROWS if transposes else 0) + depths.start * in_block
            at = (index.operand(builder) for index in ((across, along) if depth_axis else (along, across)))
            row = n.Matrix(1, in_block, matrix.type, element_of(builder, matrix, *at))
            loaded = self._emit(builder, "ldmatrix_trans" if transposes else "ldmatrix", row, (), len(order))
            words.update(zip(order, loaded, strict=True))
        return words

    def _aligned_axis(self, matrix: n.Matrix) -> int | None:
        """The axis of a shared view that is dense, if every line along it starts at a multiple of 16 bytes."""
        if matrix.first is None or matrix.first.buffer.space != "shared":
            return None
        shape = matrix.first.constant_shape
        strides = [math.prod(shape[axis + 1 :]) * matrix.type.size for axis in range(len(shape))]
        steps = [strides[axis] * step for axis, step in matrix.steps if isinstance(step, int)]
        if len(steps) < 2 or matrix.type.size not in steps:
            return None
        dense = steps.index(matrix.type.size)
        starts = (self._factor(index) * stride for index, stride in zip(matrix.first.indices, strides, strict=True))
        return dense if math.gcd(steps[1 - dense], *starts) % _BLOCK_BYTES == 0 else None

    @cached_property
    def _definitions(self) -> dict[Operand, n.Prim | n.For]:
        ops = (op for op in walk(self.kernel.body) if isinstance(op, n.Prim | n.For))
        return {op.result if isinstance(op, n.Prim) else op.index: op for op in ops}

    def _factor(self, operand: Operand, depth: int = 0) -> int:
        """A power of two, up to the bytes of a block's row, that divides an integer even if its arithmetic wraps."""
        if not operand.type.is_integer or depth > _MAX_DEPTH:
            return 1
        if isinstance(operand, Constant):
            return math.gcd(int(operand.value), _BLOCK_BYTES)
        found = 1
        match self._definitions.get(operand):
            case n.For(start=start, step=step):
                found = min(self._factor(start, depth + 1), self._factor(step, depth + 1))
            case n.Prim(op="add" | "sub" | "min" | "max" | "mod" | "or" | "xor" | "select" | "convert", args=args):
                found = min(self._factor(arg, depth + 1) for arg in args[-2:])
            case n.Prim(op="mul" | "and" as name, args=args):
                found = (math.prod if name == "mul" else max)(self._factor(arg, depth + 1) for arg in args)
            case n.Prim(op="shl", args=(value, Constant(value=int(count)))) if 0 <= count < 32:
                found = self._factor(value, depth + 1) << count
        return min(found, _BLOCK_BYTES)
