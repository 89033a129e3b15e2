"""Counts the warps that have work between two barriers. In the later steps of a tree reduction, most have none."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from lanewise.analysis.thread_constants import ThreadConstants
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import is_pure
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Operand
from lanewise.ir.walk import operands_of, regions_of, results_of


def active_warp_counts(kernel: Kernel, structure: KernelStructure) -> list[int]:
    """For each interval between top-level barriers, how many of the block's first warps need to run it."""
    ops, threads = kernel.body.ops, ThreadConstants(kernel.block, kernel.body)
    barriers = [at for at, op in enumerate(ops) if isinstance(op, n.Barrier)]
    # For each value, how many of the first threads read it in the intervals seen so far, which are the later ones.
    readers: dict[Operand, int] = {}
    limits = []
    for start, stop in reversed(list(pairwise([*barriers, len(ops)]))):
        interval = ops[start + 1 : stop]
        limit = max((readers.get(result, 0) for op in interval for result in results_of(op)), default=0)
        limit = max(limit, _threads_with_effects(interval, threads.everyone, threads), 1)
        # Every warp takes part in a vote, and reads its outcome.
        if any(isinstance(op, n.Barrier) and op.vote for op in ops[start : stop + 1]):
            limit = kernel.block_threads
        limits.append(limit)
        readers |= {value: max(limit, readers.get(value, 0)) for value in _read_by(structure, ops[start : stop + 1])}
    return [-(-limit // kernel.warp_size) for limit in (kernel.block_threads, *reversed(limits))]


def _read_by(structure: KernelStructure, ops: Sequence[n.Op]) -> set[Operand]:
    inner = [inner for op in ops for inner in structure.within(op)]
    exits = [region.exit for op in inner for region in regions_of(op)]
    return {value for nodes in (inner, exits) for node in nodes for value in operands_of(node)}


def _threads_with_effects(ops: Sequence[n.Op], present: Any, threads: ThreadConstants) -> int:
    """How many of the block's first threads include all for which `ops` have an effect. `present` may reach them."""
    limit = 0
    for op in ops:
        if not is_pure(op):
            return _count_to_last(present)
        sides = (threads.may_hold(op.condition), threads.may_fail(op.condition)) if isinstance(op, n.If) else (True,)
        for region, enters in zip(regions_of(op), sides, strict=False):
            if isinstance(region.exit, n.Return):
                limit = max(limit, _count_to_last(present & enters))
            limit = max(limit, _threads_with_effects(region.ops, present & enters, threads))
    return limit


def _count_to_last(present: Any) -> int:
    return int(present.nonzero()[0].max(initial=-1)) + 1
