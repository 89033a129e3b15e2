"""Finds the axes of a launch that may become the lanes of a vector, where nothing ties its threads together."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.analysis.affine import Affine
from lanewise.codegen.llvm.schedule.row_costs import ties_lanes
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import operands_of, regions_of

_MAX_OPS = 1000
"""The kernel is emitted several times, so this bounds the growth of the code."""


class RowAxis(NamedTuple):
    """The threads of one row differ only in `column`."""

    axis: int
    column: Value
    threads: int
    """How many values of the index each block has: its extent for the global index, or 1 for the block index."""
    parts: frozenset[Operand]
    """The values that serve only to compute the index."""

    def __str__(self) -> str:
        return f"{'block' if self.threads == 1 else 'global'}_idx.{'xyz'[self.axis]}"


def has_free_threads(structure: KernelStructure) -> bool:
    """Whether the threads may be grouped and ordered without regard to warps or blocks."""
    if len(structure.ops) > _MAX_OPS or structure.polling:
        return False
    if any(isinstance(op, n.Check) and op.thread is not None for op in structure.ops):
        return False
    if any(access.buffer.space == "shared" for op in structure.ops for access in accesses_of(op)):
        return False
    # A total is accumulated block by block, which keeps its rounding error low.
    totals = (op for op in structure.ops if isinstance(op, n.Atomic) and op.result.type.is_float)
    if any(all(isinstance(index, Constant) for index in op.place.indices) for op in totals):
        return False
    return not any(ties_lanes(structure, op) for op in structure.kernel.body.ops)


def global_axis(structure: KernelStructure, axis: int) -> RowAxis | None:
    """The axis of `block_idx * block_dim + thread_idx`, if those two indices are used for nothing else."""
    affine, kernel = structure.affine, structure.kernel
    threads, blocks = affine.coordinates("thread_idx", [axis]), affine.coordinates("block_idx", [axis])
    if len(threads) != 1 or len(blocks) != 1 or kernel.block[axis] == 1:
        return None
    wanted, index = Affine.of(blocks[0]) * kernel.block[axis] + Affine.of(threads[0]), None
    parts: set[Operand] = {*threads, *blocks}
    for op in structure.ops:
        if any(not parts.isdisjoint(operands_of(region.exit)) for region in regions_of(op)):
            return None
        if not parts.isdisjoint(operands_of(op)):
            if not (isinstance(op, n.Prim) and op.result.type.is_integer and any(op is top for top in kernel.body.ops)):
                return None
            if index is None and affine.of(op.result) == wanted and op.result.type.bits >= 32:
                index = op.result
            else:
                parts.add(op.result)
    return None if index is None else RowAxis(axis, index, kernel.block[axis], frozenset(parts))


def block_axis(structure: KernelStructure, axis: int) -> RowAxis | None:
    blocks = structure.affine.coordinates("block_idx", [axis])
    return RowAxis(axis, blocks[0], 1, frozenset()) if len(blocks) == 1 else None
