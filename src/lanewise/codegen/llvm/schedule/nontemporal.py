"""Finds the arrays that may be worth storing past the cache. `memory/nontemporal.py` decides the rest at run time."""

from __future__ import annotations

from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import AccessKind, accesses_of
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer


def nontemporal_arrays(structure: KernelStructure, machine: CpuModel) -> tuple[Buffer, ...]:
    kernel, ops = structure.kernel, structure.ops
    # On Intel's servers, one core's non-temporal stores are known to be slower than its ordinary ones.
    if not machine.is_zen or kernel.warp_size < 4 or any(isinstance(op, n.Service) for op in ops):
        return ()
    if not kernel.layout.huge or kernel.block[1:] != (1, 1) or structure.striding:
        return ()
    read = {access.buffer for op in ops for access in accesses_of(op) if access.kind is not AccessKind.STORE}
    return tuple(
        array
        for array in kernel.arrays
        if array.writable and array not in read and array.name not in structure.aliased
        if isinstance(array.element, Scalar) and array.element.size >= 4
        if array.name in kernel.layout.unit_stride and all(map(structure.is_product, array.shape))
    )
