"""Finds the stores at a prefix count, which need no scatter. `values/prefix_counts.py` describes such indices."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.lane_forms import NO_BASE, is_index
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand


class CompressPlan(NamedTuple):
    counted_masks: Mapping[Operand, Operand]
    """For each result of `mask.count_below()`, the mask."""
    stores: Mapping[int, n.Store]
    """By id. Each is a compress store whenever its active lanes are the ones that were counted."""


def plan_compress_stores(structure: KernelStructure, lockstep: Lockstep, serial: Container[int]) -> CompressPlan:
    """`serial` has the ids of the operations that always run one thread at a time."""
    masks: dict[Operand, Operand] = {}
    stores: dict[int, n.Store] = {}
    counts: set[Operand] = set()
    for op in structure.ops if structure.kernel.warp_size > 1 else ():
        if id(op) in serial:
            continue
        match op:
            case n.Prim(op="popc") if (mask := _masked_below(structure, lockstep, op.args[0])) is not None:
                masks[op.result] = mask
                counts.add(op.result)
            case n.Atomic(op="add", args=(Constant(value=1),)) if lockstep.is_uniform(*op.place.indices):
                counts.add(op.result)
            case n.Prim(op="add" | "sub" | "convert") if not counts.isdisjoint(op.args) and is_index(op.result.type):
                count, *others = (arg for arg in op.args if arg in counts or not lockstep.is_uniform(arg))
                if not others and (op.op != "sub" or count is op.args[0]):
                    counts.add(op.result)
            case n.Store(place=n.Place(indices=(*row, last))) if last in counts and lockstep.is_uniform(*row):
                stores[id(op)] = op
    return CompressPlan(masks, stores)


def _masked_below(structure: KernelStructure, lockstep: Lockstep, operand: Operand) -> Operand | None:
    """If `operand` is `mask & ((1 << lane) - 1)` with a uniform `mask`, returns `mask`."""
    width = structure.kernel.warp_size

    def args_of(operand: Operand, name: str) -> tuple[Operand, ...]:
        op = structure.affine.definitions.get(operand)
        return op.args if op is not None and op.op == name else ()

    def is_lane(operand: Operand) -> bool:
        form = lockstep.form(operand)
        return form is not None and form.align == NO_BASE and form.offsets == tuple(range(width))

    for mask, below in (args, args[::-1]) if (args := args_of(operand, "and")) else ():
        match args_of(below, "sub"):
            case own, Constant(value=1) if lockstep.is_uniform(mask) and mask.type.bits >= width:
                match args_of(own, "shl"):
                    case Constant(value=1), lane if is_lane(lane):
                        return mask
    return None
