"""Counts the warps that have work between two barriers. In the later steps of a tree reduction, most have none."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import exits_in, operands_of, regions_of


def active_warp_counts(warp: WarpState, structure: KernelStructure) -> list[int]:
    """For each interval between top-level barriers, how many of the block's first warps need to run it."""
    ops, threads = warp.kernel.body.ops, warp.kernel.block_threads
    indices = _thread_indices(structure.ops) if warp.kernel.block[1:] == (1, 1) else set()
    barriers = [at for at, op in enumerate(ops) if isinstance(op, n.Barrier)]
    limits = [threads]
    for start, stop in pairwise([*barriers, len(ops)]):
        needed = _read_by(structure, ops[stop:])
        limits.append(max(_threads_for(warp, op, indices, needed) for op in ops[start : stop + 1]))
    return [max(-(-min(limit, threads) // warp.width), 1) for limit in limits]


def _thread_indices(ops: Sequence[n.Op]) -> set[Operand]:
    """The values that equal `thread_idx.x`."""
    indices: set[Operand] = set()
    for op in ops:
        match op:
            case n.Coordinate(kind="thread_idx", axis=0):
                indices.add(op.result)
            case n.Prim(op="convert", args=(source,)) if source in indices:
                if op.result.type.is_integer and op.result.type.bits >= 32:
                    indices.add(op.result)
    return indices


def _returns(region: n.Region) -> bool:
    return any(isinstance(exit, n.Return) for exit in exits_in(region))


def _read_by(structure: KernelStructure, ops: Sequence[n.Op]) -> set[Operand]:
    inner = [inner for op in ops for inner in structure.within(op)]
    exits = [region.exit for op in inner for region in regions_of(op)]
    return {value for nodes in (inner, exits) for node in nodes for value in operands_of(node)}


def _threads_for(warp: WarpState, op: n.Op, indices: set[Operand], needed: set[Operand]) -> int:
    """How many of the block's first threads must run `op`. `needed` holds the values that later intervals read."""
    match op:
        case n.Barrier(vote=None):
            return 0
        case n.Prim() if op.result not in needed:
            return 0
        case n.If(results=(), otherwise=n.Region(ops=(), exit=n.Yield())) if not _returns(op.then):
            match warp.definitions.get(op.condition):
                case n.Prim(op="lt" | "le" | "eq" as name, args=(left, Constant(value=int(bound)))) if left in indices:
                    return bound + (name != "lt")
    return warp.kernel.block_threads
