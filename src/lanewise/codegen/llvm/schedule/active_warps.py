"""Counts the warps that have work between two barriers. In the later steps of a tree reduction, most have none."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import exits_in, operands_of, regions_of


def active_warp_counts(kernel: Kernel, structure: KernelStructure) -> list[int]:
    """For each interval between top-level barriers, how many of the block's first warps need to run it."""
    ops, threads = kernel.body.ops, kernel.block_threads
    indices = _thread_indices(structure.ops) if kernel.block[1:] == (1, 1) else set()
    limits_of = _thread_limits(structure.ops, indices)
    barriers = [at for at, op in enumerate(ops) if isinstance(op, n.Barrier)]
    limits = [threads]
    for start, stop in pairwise([*barriers, len(ops)]):
        needed = _read_by(structure, ops[stop:])
        limits.append(max(_threads_for(op, threads, limits_of, needed) for op in ops[start : stop + 1]))
    return [max(-(-min(limit, threads) // kernel.warp_size), 1) for limit in limits]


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


def _thread_limits(ops: Sequence[n.Op], indices: set[Operand]) -> dict[Operand, int]:
    """For each condition that holds only in the block's first threads, how many those are."""
    limits: dict[Operand, int] = {}
    for op in ops:
        match op:
            case n.Prim(op="lt" | "le" | "eq" as name, args=(left, Constant(value=int(bound)))) if left in indices:
                limits[op.result] = bound + (name != "lt")
    return limits


def _threads_for(op: n.Op, threads: int, limits_of: dict[Operand, int], needed: set[Operand]) -> int:
    """How many of the block's first threads must run `op`. `needed` holds the values that later intervals read."""
    match op:
        case n.Barrier(vote=None):
            return 0
        case n.Prim() if op.result not in needed:
            return 0
        case n.If(results=(), otherwise=n.Region(ops=(), exit=n.Yield())) if not _returns(op.then):
            return limits_of.get(op.condition, threads)
    return threads
