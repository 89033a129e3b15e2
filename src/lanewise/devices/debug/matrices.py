"""The operations on a warp's matrices, in NumPy. Their footprints have shown the accesses to the sanitizer already.

Scalar `s` of lane `l` is element `s * warp_size + l` of a fragment, in row-major order.
"""

from __future__ import annotations

import numpy as np

from lanewise.devices.debug.state import LaunchState, Slots
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.matrices import COLUMNS, held_by, scalar_count
from lanewise.ir.types import i64
from lanewise.ir.values import Constant

_ROW_OPERATORS: dict[str, np.ufunc] = {"row_sum": np.add, "row_min": np.minimum, "row_max": np.maximum}


class MatrixStep:
    """Its arrays have an axis for the warps that are here, before the rows and the columns."""

    def __init__(self, op: n.Collective, slots: Slots) -> None:
        self.op = op
        self.origins = {it: slots.all((it.first.guard, *it.first.indices)) for it in op.matrices if it.first}
        self.steps = {
            it: slots.all([Constant(i64, step) if isinstance(step, int) else step for _, step in it.steps])
            for it in self.origins
        }

    def perform(self, state: LaunchState, threads: Lanes, args: list[Lanes]) -> list[Lanes]:
        op, width, made = self.op, state.kernel.warp_size, self.op.matrices[-1]
        if op.op == "join":
            return []
        leaders, remaining = threads[::width], iter(args)
        given: list[Lanes] = []
        for matrix, held in zip(op.matrices, held_by(op, width), strict=True):
            if held:
                scalars = np.stack([next(remaining).reshape(-1, width) for _ in held], axis=1)
                given.append(scalars.reshape(len(leaders), matrix.rows, -1)[..., : matrix.columns])
            elif matrix.first is not None:
                memory, inside, positions = self._locate(state, matrix, leaders)
                given.append(np.zeros((len(leaders), matrix.rows, matrix.columns), matrix.type.dtype))
                given[-1][inside] = memory[positions]
        if op.op == "store_matrix":
            memory, inside, positions = self._locate(state, made, leaders)
            memory[positions] = given[0][inside]
            return []
        shape, count = (len(leaders), made.rows, max(made.columns, COLUMNS)), scalar_count(made, width)
        wholes = (np.broadcast_to(whole, shape).reshape(-1, count, width) for whole in self._compute(given, shape))
        return [whole[:, slot].ravel() for whole in wholes for slot in range(count)]

    def _compute(self, given: list[Lanes], shape: tuple[int, ...]) -> list[Lanes]:
        match name := self.op.op:
            case "positions":
                return list(np.indices(shape[1:], np.int64))
            case "mma":
                a, b, c = given
                return [c + np.einsum("wik,wkj->wij", a.astype(c.dtype), b.astype(c.dtype))]
            case "transpose":
                return [given[0].swapaxes(1, 2)]
            case "load_matrix" | "spread_rows":
                return given
        return [_ROW_OPERATORS[name].reduce(given[0], axis=2, dtype=given[0].dtype, keepdims=True)]

    def _locate(self, state: LaunchState, matrix: n.Matrix, leaders: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """A view's memory, the warps in which its guard holds, and the position of each element in those."""
        assert matrix.first is not None
        memory = state.memory[matrix.first.buffer]
        inside, *indices = (state.gather(slot, leaders) for slot in self.origins[matrix])
        strides = memory.array.strides
        first = memory.origin + np.stack(indices, axis=1)[inside] @ np.array(strides, np.int64)
        steps = (state.gather(slot, leaders)[inside, None, None] for slot in self.steps[matrix])
        down, across = (strides[axis] * step for (axis, _), step in zip(matrix.steps, steps, strict=True))
        offsets = np.arange(matrix.rows)[:, None] * down + np.arange(matrix.columns) * across
        return memory.fields[0], inside, first[:, None, None] + offsets
