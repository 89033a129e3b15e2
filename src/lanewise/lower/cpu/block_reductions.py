"""Reduces over a block with one horizontal reduction, where a GPU has one in each warp.

On a CPU, combining the lanes of a vector is several times slower than combining two vectors. So every thread stores its
value, and the first warp combines the warps' vectors before it reduces. The two barriers also keep one reduction's
accesses apart from the next one's.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Block, Buffer, Constant, Operand, TileGroup, Value
from lanewise.ir.walk import walk
from lanewise.lower.cpu.memory_builder import element, flat_buffer


def lower_block_reductions(kernel: Kernel) -> Kernel:
    threads, width = kernel.block_threads, kernel.warp_size
    if threads % width or threads == width or not any(map(_is_block_reduction, walk(kernel.body))):
        return kernel
    scratch: dict[Scalar, Buffer] = {}

    def change(op: n.Op) -> Replacement | None:
        if not (isinstance(op, n.Collective) and _is_block_reduction(op)):
            return None
        scalar = op.args[0].type
        if scalar not in scratch:
            scratch[scalar] = flat_buffer(f"partials_{scalar}", "shared", scalar, threads + 1, op.span)
        return _reduction(kernel, op, scratch[scalar])

    return replace(kernel, body=rewrite(kernel.body, change))


def _is_block_reduction(op: n.Op) -> bool:
    return isinstance(op, n.Collective) and op.op == "reduce" and op.group == Block() and isinstance(op.operator, str)


def _reduction(kernel: Kernel, op: n.Collective, scratch: Buffer) -> Replacement:
    """`scratch` has an element for each thread, and a last one for the result."""
    assert isinstance(op.operator, str)
    span, width, scalar = op.span, kernel.warp_size, op.args[0].type

    block, first_warp, last = Builder(span), Builder(span), element(scratch, Constant(i64, kernel.block_threads))
    rank = block.thread_rank(kernel.block)
    block.ops += n.Store(span, element(scratch, rank), op.args[0]), n.Barrier(span)
    starts = range(0, kernel.block_threads, width)
    pending: list[Operand] = [first_warp.load(element(scratch, first_warp.prim("add", rank, at))) for at in starts]
    while pending[1:]:
        pending = [*pending[2:], first_warp.prim(op.operator, *pending[:2])]
    first_warp.add(replace(op, results=(total := Value(scalar),), group=TileGroup(width), args=tuple(pending)))
    first_warp.add_if(first_warp.prim("eq", rank, 0), [n.Store(span, last, total)])
    block.add_if(block.prim("lt", rank, width), first_warp.ops)
    block.add(n.Barrier(span))
    return block.ops, (block.load(last),)
