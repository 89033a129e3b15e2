"""Chooses how many threads run together as one vector."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel


def vector_width(kernel: Kernel, machine: CpuModel) -> int:
    structure = KernelStructure(kernel)
    if ties_lanes(structure, structure.ops):
        return kernel.warp_size
    return min(machine.forced_width or kernel.warp_size, kernel.warp_size)


def ties_lanes(structure: KernelStructure, ops: Sequence[n.Op]) -> bool:
    """Whether `ops` could tell if the lanes of a warp did not run together.

    Collectives and services involve several lanes, and prints would come in another order. A `while` loop that reads an
    atomic's result may be waiting for another lane.
    """
    for op in ops:
        if isinstance(op, n.Collective | n.ActiveLanes | n.Service | n.Print):
            return True
        if isinstance(op, n.Loop):
            if any(isinstance(inner, n.Atomic) and inner.result in structure.used for inner in structure.within(op)):
                return True
    return False
