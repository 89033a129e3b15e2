"""Runs a kernel whose threads are independent as a loop nest, with one axis of the launch innermost.

A worker numbers the blocks so that this axis comes first. It takes those of its chunk that lie side by side, and runs
each row of their threads from end to end. So the shape of a block does not matter: 16 by 16 threads still give full
vectors, and a kernel with a block for each column still reads along the rows.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from lanewise.codegen.llvm.control.row_vectors import MAX_STRETCH, RowVectors
from lanewise.codegen.llvm.driver.worker import BLOCK_NUMBER, CHUNK_END, CHUNK_START
from lanewise.codegen.llvm.emit.writer import I64, Reg, element_of, literal
from lanewise.codegen.llvm.schedule.row_axes import RowAxis
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow

_BLOCKS_IN_A_CHUNK = 1024
"""Where each lane is a block, short chunks would leave lanes idle."""


def axis_loop(control: ControlFlow, plan: RowPlan, axis: RowAxis) -> None:
    warp, out, driver, kernel = control.warp, control.out, control.driver, control.warp.kernel
    along, grid = axis.axis, driver.grid
    if axis.threads == 1 and kernel.block_threads > 1:
        driver.interleaved = _BLOCKS_IN_A_CHUNK
    for op in kernel.body.ops:
        if isinstance(op, n.Coordinate) and op.kind == "grid_dim":
            control.operations.perform(op)
    position, again, done = out.temporary(CHUNK_START), out.fresh("blocks"), out.fresh("chunk_done")
    # The first block of a chunk does the work of all.
    out.jump_unless(out.binary("icmp eq", BLOCK_NUMBER, CHUNK_START), done)
    out.fall_into(again)
    first = out.get(position)
    out.jump_unless(out.binary("icmp ult", first, CHUNK_END), done)
    blocks, rest = {}, first
    *inner, outermost = along, *(other for other in range(3) if other != along)
    for each in inner:
        blocks[each], rest = out.binary("urem", rest, grid[each]), out.binary("udiv", rest, grid[each])
    blocks[outermost] = rest
    count = out.call(
        I64, "llvm.umin", out.binary("sub", CHUNK_END, first), out.binary("sub", grid[along], blocks[along])
    )
    count = out.call(I64, "llvm.umin", count, literal(I64, MAX_STRETCH // axis.threads))
    out.put(position, out.binary("add", first, count))
    start, length = (out.binary("mul nuw nsw", each, axis.threads) for each in (blocks[along], count))
    threads: dict[int, Reg] = dict.fromkeys(range(3), literal(I64, 0))

    def thread_at(index: Reg) -> tuple[Reg, Reg]:
        own_block = blocks | {along: out.binary("udiv", index, axis.threads)}
        own_thread = threads | ({along: out.binary("urem", index, axis.threads)} if axis.threads > 1 else {})
        block = thread = literal(I64, 0)
        for each in (2, 1, 0):
            block = out.binary("add", out.binary("mul", block, grid[each]), own_block[each])
            thread = out.binary("add", out.binary("mul", thread, kernel.block[each]), own_thread[each])
        return block, thread

    work = min(control.structure.work, len(control.structure.ops))
    with ExitStack() as loops:
        for each in (2, 1, 0):
            if kernel.block[each] > 1 and (each != along or axis.threads == 1):
                threads[each] = loops.enter_context(out.for_range(kernel.block[each]))
        coordinates: dict[Operand, Reg] = {
            op.result: out.resize((blocks if op.kind == "block_idx" else threads)[op.axis], element_of(op.result.type))
            for op in kernel.body.ops
            if isinstance(op, n.Coordinate) and op.kind != "grid_dim" and op.result not in axis.parts
        }
        driver.spend_fuel(out.binary("mul", out.binary("add", out.binary("udiv", length, warp.width), 1), work))
        vectors = RowVectors(control, plan, thread_at)
        vectors.row(vectors.opaque(vectors.head(start, coordinates)), length)
    out.jump(again, out.loop_hint())
    driver.end_warp(done)
