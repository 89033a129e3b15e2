"""Finds the kernels whose rows of threads should run in strips, because the next row reads the same cache lines."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.schedule.row_costs import is_gather
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand

_MIN_ITERATIONS = 16


class Strips(NamedTuple):
    rows: int
    """How many rows a strip should span."""
    min_length: int
    """What a shorter row reads is still in the L1 cache for the next."""


_OF_A_PRODUCT, _OF_GATHERS = Strips(32, 64), Strips(8, 384)


def plan_strips(
    structure: KernelStructure, lockstep: Lockstep, divisions: Sequence[n.Prim], innermost: n.Prim
) -> Strips | None:
    """`lockstep` has the lane forms within a row, which ends where the quotient of `innermost` changes."""
    rows = {op.result for op in divisions if op.op == "floordiv" and op.args == innermost.args}
    columns = {op.result for op in divisions if op.op == "mod" and op.args == innermost.args}
    if any(_repeats_a_matrix(structure, loop, rows, columns) for loop in structure.counted_by.values()):
        return _OF_A_PRODUCT
    return _OF_GATHERS if _reads_across_rows(structure, lockstep, rows) else None


def _repeats_a_matrix(structure: KernelStructure, loop: n.For, rows: Set[Operand], columns: Set[Operand]) -> bool:
    """Whether `loop` reads the same elements for each row of threads, as it does the weights of a linear layer."""
    if not loop.params or trip_count(loop) < _MIN_ITERATIONS:
        return False
    affine, kernel = structure.affine, structure.kernel
    batches = {value for value, op in affine.definitions.items() if op.op == "floordiv"} - rows
    same = {loop.index, *columns, *batches, *kernel.sizes.values(), *kernel.scalars}
    for op in loop.body.ops:
        if isinstance(op, n.Load) and op.place.buffer.space == "global":
            atoms = {atom for index in op.place.indices for atom in affine.of_index(index).atoms}
            if loop.index in atoms and not atoms.isdisjoint(columns) and atoms <= same:
                return True
    return False


def _reads_across_rows(structure: KernelStructure, lockstep: Lockstep, rows: Set[Operand]) -> bool:
    """Whether the lanes of some load lie in different rows of an array, along which the next row of threads moves."""
    affine, loads = structure.affine, [op for op in structure.ops if isinstance(op, n.Load)]
    data = {op.result for op in loads if not lockstep.is_uniform(op.result)}
    return any(
        is_gather(place, lockstep)
        and not (place.indices[1:] and lockstep.is_uniform(*place.indices[:-1]))
        and any(affine.depends_on(index, rows) for index in _along_row(place))
        and not any(affine.depends_on(index, data) for index in place.indices)
        for place in (op.place for op in loads if op.place.buffer.space == "global")
    )


def _along_row(place: n.Place) -> tuple[Operand, ...]:
    """A short last axis, such as a pixel's channels, counts as part of the row."""
    return place.indices[-2 if place.shape[-1].constant else -1 :]
