"""Decides whether a kernel can be cut at its barriers into plain loops over the warps, and which warps run each.

It can if every barrier is at the top of the kernel, or at the top of `for` loops that all threads take together. Such a
loop is then run by the block, and is itself a cut. The code between two cuts is an interval. In the later intervals of
a tree reduction, most warps have nothing to do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.thread_constants import ThreadConstants
from lanewise.codegen.llvm.structure import KernelStructure
from lanewise.ir import nodes as n
from lanewise.ir.effects import is_pure
from lanewise.ir.exits import jumps_from
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import operands_of, regions_of, results_of


def allows_fission(structure: KernelStructure, lockstep: Lockstep) -> bool:
    if not structure.suspends or structure.polling or structure.striding:
        return False
    same: set[Operand] = {*structure.kernel.sizes.values(), *structure.kernel.scalars}
    """The values that are plainly the same in all threads of a block."""

    def is_same(*operands: Operand) -> bool:
        return all(operand in same or isinstance(operand, Constant) for operand in operands)

    def is_block_loop(op: n.For) -> bool:
        bounds = op.start, op.stop, op.step
        runs_to_its_end = jumps_from(op.body) == [op.body.exit] and isinstance(op.body.exit, n.Continue)
        return is_same(*bounds) and lockstep.is_uniform(*bounds) and runs_to_its_end and not lockstep.survives_failure

    def visit(region: n.Region) -> bool:
        for op in region.ops:
            match op:
                case n.Coordinate() if op.kind != "thread_idx":
                    same.add(op.result)
                case n.Prim() | n.Check() if is_same(*operands_of(op)):
                    same.add(op.result)
                case n.Load(place=place) if is_same(*operands_of(op)):
                    if not place.buffer.writable and place.buffer.name not in structure.aliased:
                        same.add(op.result)
                case n.For() if structure.may_suspend(op):
                    same.add(op.index)
                    if not (is_block_loop(op) and visit(op.body)):
                        return False
                case _ if regions_of(op) and structure.may_suspend(op):
                    return False
        return True

    return visit(structure.kernel.body)


def iteration_of(loop: n.For) -> Sequence[n.Op]:
    """The body of a loop that the block runs. An iteration ends in a cut anyway, so a last barrier is left out."""
    *rest, last = loop.body.ops
    return rest if isinstance(last, n.Barrier) and not last.vote else loop.body.ops


@dataclass(eq=False, repr=False)
class _Interval:
    ops: list[n.Op] = field(default_factory=list)
    needs_all: bool = False
    passes_on: Sequence[Operand] = ()
    """What the cut at its end reads."""


def active_warp_counts(structure: KernelStructure) -> list[int]:
    """For each interval, in source order, how many of the block's first warps need to run it."""
    kernel, intervals = structure.kernel, [_Interval(needs_all=True)]

    def cut(reads: Sequence[Operand], before: bool, after: bool = False) -> None:
        intervals[-1].passes_on = reads
        intervals[-1].needs_all |= before
        intervals.append(_Interval(needs_all=after))

    def visit(ops: Sequence[n.Op]) -> None:
        for op in ops:
            if isinstance(op, n.Barrier):
                # Every warp takes part in a vote, and reads its outcome.
                cut(operands_of(op), bool(op.vote), bool(op.vote))
            elif isinstance(op, n.For) and structure.may_suspend(op):
                # Each warp sets its own parameters. One that has not returned must give the range.
                cut(operands_of(op), bool(op.params) or structure.returns_early)
                visit(iteration_of(op))
                cut(operands_of(op.body.exit), bool(op.params))
            else:
                intervals[-1].ops.append(op)

    visit(kernel.body.ops)
    threads, limits = ThreadConstants(kernel.block, kernel.body), []
    readers: dict[Operand, int] = {}
    """For each value, how many of the first threads read it in the intervals seen so far, which are the later ones."""
    for interval in reversed(intervals):
        limit = kernel.block_threads
        if not interval.needs_all:
            read_later = (readers.get(result, 0) for op in interval.ops for result in results_of(op))
            limit = max(1, _threads_with_effects(interval.ops, threads.everyone, threads), *read_later)
        limits.append(limit)
        for value in (*_read_by(structure, interval.ops), *interval.passes_on):
            readers[value] = max(limit, readers.get(value, 0))
    return [-(-limit // kernel.warp_size) for limit in reversed(limits)]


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
