"""Finds the arrays whose atomics may run under striped locks. `memory/striped_locks.py` describes those."""

from __future__ import annotations

from collections.abc import Container, Iterable

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import MAX_RUNS
from lanewise.codegen.llvm.abi import MIN_LOCKED_BYTES
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer

_MAX_ARRAYS = 8
_MIN_WIDTH = 8
MIN_ROW_LENGTH = 4
"""With fewer lanes in each row than this, a warp updates its elements one at a time."""


def locked_arrays(
    structure: KernelStructure, lockstep: Lockstep, accumulated: Iterable[Buffer], along_rows: Container[int]
) -> tuple[Buffer, ...]:
    """Those of `accumulated` in which each atomic updates adjacent elements.

    `along_rows` has the ids of the operations in loops that are vectorised along a thread's row.
    """
    kernel, atomics = structure.kernel, [op for op in structure.ops if isinstance(op, n.Atomic)]
    # A worker that prints waits for the GIL, and must hold no lock then.
    if kernel.warp_size < _MIN_WIDTH or any(isinstance(op, n.Print) for op in structure.ops):
        return ()

    def is_contiguous(op: n.Atomic) -> bool:
        *row, column = op.place.indices
        form = lockstep.form(column)
        if id(op) in along_rows or form is None:
            return id(op) in along_rows
        run = min(form.run, structure.shared_values.run(lockstep, *row))
        is_along_run = all(form.offsets[lane] == form.offsets[lane - 1] + 1 for lane in range(1, run))
        return is_along_run and run >= max(MIN_ROW_LENGTH, kernel.warp_size // MAX_RUNS)

    def may_be_large(array: Buffer) -> bool:
        size = array.element.size
        for extent in array.shape:
            size *= MIN_LOCKED_BYTES if extent.constant is None else extent.constant
        return size >= MIN_LOCKED_BYTES

    return tuple(
        array
        for array in accumulated
        if array.name in kernel.layout.unit_stride and may_be_large(array)
        if all(is_contiguous(op) for op in atomics if op.place.buffer is array)
    )[:_MAX_ARRAYS]


def keeps_locks(structure: KernelStructure, locked: Container[Buffer]) -> bool:
    """Whether updates follow each other closely. A lock that is kept during other work would hold up other workers."""
    bodies = (structure.within(op) for op in structure.ops if isinstance(op, n.Loop | n.For))
    return all(any(isinstance(op, n.Atomic) and op.place.buffer in locked for op in body) for body in bodies)
