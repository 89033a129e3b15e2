"""Lets every thread accumulate its own value, where one thread would accumulate the group's reduction.

On a GPU, a reduction before an atomic saves atomics. On a CPU, an element at a constant index has an accumulator for
each lane (`codegen/llvm/memory/privatize_atomics.py`), so an atomic is one vector operation, and reducing costs more.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import takewhile
from typing import cast

from lanewise.analysis.accumulations import MERGES, accumulations
from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.thread_constants import ThreadConstants
from lanewise.analysis.warp_invariants import WarpInvariants
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.exits import jumps_from, jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import TRUE, Block, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import contains, exits_in, operands_of, results_of, walk
from lanewise.lower.cpu.shuffle_ladders import ladder
from lanewise.lower.simplify.dead_code import remove_dead_code


def accumulate_reductions(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    if not any(map(_has_one_place, ops)):
        return kernel
    return replace(kernel, body=remove_dead_code(_Accumulator(kernel, ops).region(kernel.body)))


def widen_reductions(kernel: Kernel) -> Kernel:
    """Where each warp adds its reduction to one element that the block has chosen, the block reduces once."""
    body, width, threads = kernel.body, kernel.warp_size, kernel.block_threads
    whole = takewhile(lambda op: not jumps_out_of(op), body.ops)
    plain = (op for op in whole if isinstance(op, n.If) and not (op.otherwise.ops or op.results))
    branches = {id(op) for op in plain if [type(inner) for inner in op.then.ops] == [n.Atomic]}
    if not branches or kernel.watched:
        return kernel
    if kernel.block[0] != threads or threads % width or threads == width or contains(body, n.Loop | n.Print):
        return kernel
    found, invariants, lockstep = _Accumulator(kernel, list(walk(body))), WarpInvariants(kernel), Lockstep(kernel)
    ops: list[n.Op] = []
    reached: dict[Operand, n.Op] = {}
    for op in body.ops:
        match op:
            case n.If(then=n.Region((n.Atomic(place=place, args=(total,)) as atomic,))) if id(op) in branches:
                is_shared = invariants.hold(*place.indices) and lockstep.is_uniform(*place.indices)
                own = found.for_all_threads(atomic, op.condition, reached) if is_shared else None
                if own and getattr(reached[total], "group", None) != Block():
                    block, total = Builder(op.span), Value(total.type)
                    block.add(n.Collective(op.span, (total,), "reduce", Block(), own.args, None, _operator(atomic)))
                    is_first = block.prim("eq", block.thread_index(kernel.block, 0), 0)
                    block.add_if(is_first, [replace(atomic, args=(total,))])
                    ops += block.ops
                    continue
        ops.append(op)
        reached.update(dict.fromkeys(results_of(op), op))
    return replace(kernel, body=remove_dead_code(n.Region(tuple(ops), body.exit)))


def _operator(atomic: n.Atomic) -> n.NamedOperator:
    return cast(n.NamedOperator, MERGES[atomic.op])


def _has_one_place(op: n.Op) -> bool:
    return isinstance(op, n.Atomic) and op.place.guard == TRUE and all(type(at) is Constant for at in op.place.indices)


class _Accumulator:
    def __init__(self, kernel: Kernel, ops: list[n.Op]) -> None:
        readers: list[n.Op | n.Exit] = [*ops, *exits_in(kernel.body)]
        self.uses = Counter(operand for reader in readers for operand in operands_of(reader))
        self.arrays = accumulations(kernel, ops, self.uses)
        self.threads = ThreadConstants(kernel.block, kernel.body)

    def region(self, region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        # The operations that exactly the threads at the current one have performed.
        reached: dict[Operand, n.Op] = {}
        for original in region.ops:
            op = map_regions(original, self.region)
            if isinstance(op, n.If) and reached and not jumps_from(op.then):
                spread = [
                    (inner, self.for_all_threads(inner, op.condition, reached) if _has_one_place(inner) else None)
                    for inner in op.then.ops
                ]
                ops += [atomic for _, atomic in spread if atomic]
                op = replace(op, then=replace(op.then, ops=tuple(inner for inner, atomic in spread if not atomic)))
            ops.append(op)
            reached = {} if jumps_out_of(op) else reached
            reached.update(dict.fromkeys(results_of(op), op))
        return n.Region(tuple(ops), region.exit)

    def for_all_threads(self, op: n.Op, condition: Operand, reached: dict[Operand, n.Op]) -> n.Atomic | None:
        """The atomic for every thread to perform, in place of `op` by those for which `condition` holds."""
        if not (isinstance(op, n.Atomic) and op.place.guard == TRUE and op.place.buffer in self.arrays):
            return None
        chosen = self.threads.of(condition)
        if chosen is None or self.uses[op.args[0]] > 1:
            return None
        match reached.get(op.args[0]):
            case n.Collective(op="reduce", group=Block() | TileGroup() as group, args=(value,)) as reduction:
                if reduction.operator != MERGES[op.op]:
                    return None
                size = group.width if isinstance(group, TileGroup) else len(chosen)
                is_one_of_each = len(chosen) % size == 0 and (chosen.reshape(-1, size).sum(1) == 1).all()
                return replace(op, args=(value,)) if is_one_of_each else None
            case n.Prim(op=name) if name.removeprefix("strict_") == MERGES[op.op]:
                if found := ladder(op.args[0], reached):
                    source, size = found[0], 1 << len(found[1])
                    if len(chosen) % size == 0 and chosen[::size].all() and chosen.sum() == len(chosen) // size:
                        return replace(op, args=(source,))
        return None
