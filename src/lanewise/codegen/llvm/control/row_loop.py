"""Runs a kernel that starts with `row, column = divmod(global_idx.x, n)` as the loop nest that a CPU would have.

A worker takes all threads of its chunk of blocks as one range. For each row in that range it computes, in scalar
code, what is the same along the row (`row_steps.py`). `row_vectors.py` then runs the row. So a vector never
straddles two rows, its accesses are contiguous, and LLVM moves the rows' addresses out of the inner loop.

If the next row reads the same cache lines, as in a matrix product or a transposition, long rows are cut into strips of
one vector. Several rows of a strip then run in turn, as they would in a 2-D block.

For a grid-stride loop, all that is repeated for each iteration, with the range moved on by the loop's step.

If the rows prove very short, the range is run in plain warps instead, whose lanes each divide for themselves.
`schedule/rows.py` decides which kernels qualify. In the others, `waterfall.py` splits each warp into rows.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from lanewise.codegen.llvm.control.row_steps import RowSteps
from lanewise.codegen.llvm.control.row_vectors import MAX_STRETCH, RowVectors
from lanewise.codegen.llvm.driver.worker import (
    BLOCK_INDEX,
    BLOCK_NUMBER,
    CHUNK_END,
    CHUNK_START,
    MAX_INTERLEAVED_THREADS,
)
from lanewise.codegen.llvm.emit.writer import I64, Reg, literal
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.codegen.llvm.values.division import reciprocal
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow


def row_loop(control: ControlFlow, plan: RowPlan) -> str:
    """Emits the whole kernel. Returns the label that follows it."""
    return _RowLoopWriter(control, plan).write()


class _RowLoopWriter:
    def __init__(self, control: ControlFlow, plan: RowPlan) -> None:
        self.control, self.warp, self.out, self.plan = control, control.warp, control.out, plan
        self.start = self.out.binary("mul", BLOCK_INDEX[0], self.warp.kernel.block_threads)
        """The index of the block's first thread, in the current iteration of a grid-stride loop."""
        self.work = min(control.structure.work, len(control.structure.ops))
        self.vectors = RowVectors(control, plan, self.thread_at)

    def write(self) -> str:
        out, plan, driver = self.out, self.plan, self.control.driver
        done, threads = out.fresh("rows_done"), self.warp.kernel.block_threads
        # The first block of a chunk, or of a row of the grid, does the work of those that follow it there.
        starts_chunk = out.binary("icmp eq", BLOCK_NUMBER, CHUNK_START)
        out.jump_unless(out.binary("or", starts_chunk, out.binary("icmp eq", BLOCK_INDEX[0], 0)), done)
        in_chunk, in_grid = (
            out.binary("sub", CHUNK_END, BLOCK_NUMBER),
            out.binary("sub", driver.grid[0], BLOCK_INDEX[0]),
        )
        count = out.binary("mul", self.least(in_chunk, in_grid), threads)
        for op in self.warp.kernel.body.ops:
            if isinstance(op, n.Coordinate) or (plan.loop and isinstance(op, n.Prim)):
                self.control.operations.perform(op)
        scalars = self.vectors.head(self.start)
        length = self.least(*(self.wide(scalars, op.args[1]) for op in plan.divisions))
        divisors = dict.fromkeys(op.args[1] for op in plan.head if op.op in ("floordiv", "mod"))
        self.warp.reciprocals = {
            by: reciprocal(out, scalars[by]) for by in divisors if by in plan.fixed and by in scalars
        }
        if plan.loop is None:
            self.indices(count, self.wide(scalars, plan.guard.args[1]) if plan.guard else None, length, done)
            return done
        # Long chunks make each iteration's range long.
        driver.interleaved = max(MAX_INTERLEAVED_THREADS // threads, 1)
        stop, step = (self.wide(scalars, operand) for operand in (plan.loop.stop, plan.loop.step))
        start, stride = out.temporary(self.start), out.fresh("stride")
        out.fall_into(stride)
        self.start = out.get(start)
        out.jump_unless(out.binary("icmp slt", self.start, stop), done)
        out.put(start, out.binary("add", self.start, step))
        self.indices(count, stop, length, stride)
        return done

    def indices(self, count: Reg, bound: Reg | None, length: Reg, done: str) -> None:
        """Runs `count` indices from `self.start`, but none from `bound` on. The shortest rows have `length`."""
        out, gathers = self.out, self.control.operations.accesses.gathers
        end, short_rows = out.binary("add", self.start, count), out.fresh("short_rows")
        end = out.call(I64, "llvm.smin", end, bound) if bound else end
        out.jump_unless(out.binary("icmp sge", length, self.plan.min_length), short_rows)
        self.rows(end, length, done)
        reported = dict(gathers)
        out.start(short_rows)
        self.plain_warps(end, done)
        gathers.clear()
        gathers.update(reported)

    def rows(self, end: Reg, length: Reg, done: str) -> None:
        warp, out, plan = self.warp, self.out, self.plan
        position, next_plane = out.temporary(self.start), out.fresh("plane")
        prefetches = self.control.operations.accesses.prefetches
        ahead = prefetches.distance_in_rows(length)
        prefetches.start_rows()
        out.fall_into(next_plane)
        first = out.get(position)
        out.jump_unless(out.binary("icmp slt", first, end), done)
        steps = RowSteps(warp, plan, self.vectors.opaque(self.vectors.head(first)))
        total = self.least(out.binary("sub", end, first), self.stretch(steps.length()), *steps.threads_left())
        out.put(position, out.binary("add", first, total))
        self.control.driver.spend_fuel(out.binary("mul", out.binary("udiv", total, warp.width), self.work))
        strip, finished = None, next_plane
        if plan.strips:
            strip, finished = self.strips(self.least(total, steps.length()), plan.strips.min_length, next_plane)
        rows, threads, room = (
            out.temporary(reg) for reg in (literal(I64, 0), literal(I64, 0), steps.room(steps.inner))
        )
        out.fall_into(next_row := out.fresh("row"))
        number, done_so_far = out.get(rows), out.get(threads)
        count = self.least(out.get(room), out.binary("sub", total, done_so_far))
        prefetches.start_row(plan.global_index, out.binary("add", first, done_so_far), ahead)
        begin, stop = (self.least(count, edge) for edge in strip) if strip else (None, count)
        self.vectors.row(self.vectors.opaque(steps.head(number, done_so_far), but=steps.scalars), stop, begin)
        out.put(rows, out.binary("add", number, 1))
        out.put(room, steps.length())
        out.put(threads, following := out.binary("add", done_so_far, count))
        out.jump_unless(out.binary("icmp slt", following, total), finished)
        out.jump(next_row, out.loop_hint())
        prefetches.end_rows()

    def stretch(self, length: Reg) -> Reg:
        """The most threads to run before more fuel is spent."""
        out, usual = self.out, literal(I64, MAX_STRETCH)
        if not self.plan.strips:
            return usual
        return out.call(I64, "llvm.smax", usual, out.binary("mul", self.least(length, usual), self.plan.strips.rows))

    def strips(self, length: Reg, min_length: int, done: str) -> tuple[tuple[Reg, Reg], str]:
        """Starts a loop over strips of rows with `length`. Returns a strip's edges, and the label for the next one."""
        out, column, again = self.out, self.out.temporary(literal(I64, 0)), self.out.fresh("strip")
        width = out.select(out.binary("icmp sge", length, min_length), self.warp.width, length)
        out.fall_into(again)
        begin = out.get(column)
        out.jump_unless(out.binary("icmp slt", begin, length), done)
        out.put(column, end := out.binary("add", begin, width))
        return (begin, end), again

    def plain_warps(self, end: Reg, done: str) -> None:
        warp, out = self.warp, self.out
        position, again = out.temporary(self.start), out.fresh("plain_warp")
        out.fall_into(again)
        first = out.get(position)
        out.jump_unless(out.binary("icmp slt", first, end), done)
        self.control.driver.spend_fuel(self.work)
        left = self.least(out.binary("sub", end, first), literal(I64, warp.width))
        self.vectors.plain_warp(first, left)
        out.put(position, out.binary("add", first, warp.width))
        out.jump(again, out.loop_hint())

    def thread_at(self, index: Reg) -> tuple[Reg, Reg]:
        out, threads = self.out, self.warp.kernel.block_threads
        distance = out.binary("sub", index, self.start)
        return out.binary("add", BLOCK_NUMBER, out.binary("udiv", distance, threads)), out.binary(
            "urem", distance, threads
        )

    def wide(self, scalars: dict[Operand, Reg], operand: Operand) -> Reg:
        return self.out.resize(scalars.get(operand) or self.warp.scalar(operand), "i64", operand.type.is_signed)

    def least(self, *regs: Reg) -> Reg:
        return reduce(lambda a, b: self.out.call(I64, "llvm.smin", a, b), regs)
