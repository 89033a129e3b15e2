"""Runs a kernel that starts with `row, column = divmod(global_idx.x, n)` as the loop nest that a CPU would have.

A worker takes all threads of its chunk of blocks as one range. For each row in that range it divides once, in scalar
code, and computes whatever else is the same along the row. An inner loop then runs the kernel for one vector of
columns after another, and a last one under a mask. So a vector never straddles two rows, its accesses are contiguous,
and LLVM moves the rows' addresses out of the inner loop.

If the rows prove very short, the range is run in plain warps instead, whose lanes each divide for themselves.
`schedule/rows.py` decides which kernels qualify. In the others, `waterfall.py` splits each warp into rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import TYPE_CHECKING

from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.driver.worker import BLOCK_INDEX, BLOCK_NUMBER, CHUNK_END, CHUNK_START
from lanewise.codegen.llvm.emit.writer import I64, NO, YES, Reg, element_of, literal, literals
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.codegen.llvm.values.arithmetic import compute
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow

_MAX_STRETCH = 4096
"""A longer row is run in stretches of this many threads, and fuel is spent for each."""


def row_loop(control: ControlFlow, plan: RowPlan) -> str:
    """Emits the whole kernel. Returns the label that follows it."""
    return _RowLoopWriter(control, plan).write()


class _RowLoopWriter:
    def __init__(self, control: ControlFlow, plan: RowPlan) -> None:
        self.control, self.warp, self.out, self.plan = control, control.warp, control.out, plan
        self.block_start = self.out.binary("mul", BLOCK_INDEX[0], self.warp.kernel.block_threads)
        self.work = min(control.structure.work, len(control.structure.ops))

    def write(self) -> str:
        out, plan, gathers = self.out, self.plan, self.control.operations.accesses.gathers
        done, short_rows = out.fresh("rows_done"), out.fresh("short_rows")
        # The first block of a chunk, or of a row of the grid, does the work of those that follow it there.
        starts_chunk = out.binary("icmp eq", BLOCK_NUMBER, CHUNK_START)
        out.jump_unless(out.binary("or", starts_chunk, out.binary("icmp eq", BLOCK_INDEX[0], 0)), done)
        in_grid = out.binary("sub", self.control.driver.grid[0], BLOCK_INDEX[0])
        blocks = self.least(out.binary("sub", CHUNK_END, BLOCK_NUMBER), in_grid)
        end = out.binary("add", self.block_start, out.binary("mul", blocks, self.warp.kernel.block_threads))
        scalars = self.head(self.block_start)
        length = self.least(*(self.wide(scalars, op.args[1]) for op in plan.divisions))
        out.jump_unless(out.binary("icmp uge", length, plan.min_length), short_rows)
        last = out.call(I64, "llvm.smin", end, self.wide(scalars, plan.guard.args[1])) if plan.guard else end
        self.rows(last, length, done)
        reported = dict(gathers)
        out.start(short_rows)
        self.plain_warps(end, done)
        gathers.clear()
        gathers.update(reported)
        return done

    def rows(self, end: Reg, length: Reg, done: str) -> None:
        warp, out, plan = self.warp, self.out, self.plan
        position, next_row, next_vector = out.temporary(self.block_start), out.fresh("row"), out.fresh("vector")
        out.fall_into(next_row)
        first = out.get(position)
        out.jump_unless(out.binary("icmp slt", first, end), done)
        scalars = self.head(first)
        count = self.least(out.binary("sub", end, first), literal(I64, _MAX_STRETCH), *self.rooms(scalars))
        out.put(position, out.binary("add", first, count))
        self.control.driver.spend_fuel(out.binary("mul", out.binary("udiv", count, warp.width), self.work))
        self.control.operations.accesses.prefetches.start_row(plan.global_index, first, length)
        column, tail = out.temporary(literal(I64, 0)), out.fresh("tail")
        out.fall_into(next_vector)
        offset = out.get(column)
        left = out.binary("sub", count, offset)
        out.jump_unless(out.binary("icmp uge", left, warp.width), tail)
        self.vector_of_row(scalars, offset, warp.full)
        out.put(column, out.binary("add nuw nsw", offset, warp.width))
        out.jump(next_vector, out.loop_hint())
        out.start(tail)
        out.jump_unless(out.binary("icmp ne", left, 0), next_row)
        lanes = out.binary(
            "icmp slt", literals("i32", range(warp.width)), out.splat(out.resize(left, "i32"), warp.width)
        )
        warp.expects_lane_ranges = True
        with self.control.without_versioning():
            self.vector_of_row(scalars, offset, Vector(lanes, all_true=NO, must=1))
        warp.expects_lane_ranges = False
        out.jump(next_row, out.loop_hint())
        self.control.operations.accesses.prefetches.end_rows()

    def plain_warps(self, end: Reg, done: str) -> None:
        warp, out = self.warp, self.out
        position, again = out.temporary(self.block_start), out.fresh("plain_warp")
        out.fall_into(again)
        first = out.get(position)
        out.jump_unless(out.binary("icmp slt", first, end), done)
        self.control.driver.spend_fuel(self.work)
        with self.control.without_versioning():
            self.body(
                warp.lockstep, {self.plan.global_index: self.along(warp.lockstep, self.plan.global_index, first)}, first
            )
        out.put(position, out.binary("add", first, warp.width))
        out.jump(again, out.loop_hint())

    def head(self, position: Reg) -> dict[Operand, Reg]:
        """Computes the plan's head for the thread whose global index is `position`."""
        warp, index = self.warp, self.plan.global_index
        scalars: dict[Operand, Reg] = {index: self.out.resize(position, element_of(index.type))}
        for op in self.plan.head:
            if isinstance(op, n.Coordinate):
                self.control.operations.perform(op)
                scalars[op.result] = warp.scalar(op.result)
            else:
                args = [scalars.get(arg) or warp.scalar(arg) for arg in op.args]
                known = int(last.value) if isinstance(last := op.args[-1], Constant) else None
                scalars[op.result] = compute(warp, op.op, args, op.args[0].type, op.result.type, known)
        return scalars

    def rooms(self, scalars: dict[Operand, Reg]) -> Iterator[Reg]:
        """For each division, the number of threads from here on that share its quotient."""
        for dividend, divisor in dict.fromkeys(op.args for op in self.plan.divisions):
            top, bottom = scalars[dividend], scalars.get(divisor) or self.warp.scalar(divisor)
            remainder = compute(self.warp, "mod", [top, bottom], divisor.type, divisor.type)
            yield self.out.resize(self.out.binary("sub", bottom, remainder), "i64", signed=False)

    def vector_of_row(self, scalars: dict[Operand, Reg], offset: Reg, mask: Vector) -> None:
        out, plan = self.out, self.plan
        given: dict[Operand, WarpValue] = {plan.guard.result: UniformValue(YES)} if plan.guard else {}
        for value, reg in scalars.items():
            if value in plan.columns:
                base = out.binary("add nuw nsw", out.resize(reg, "i64", signed=False), offset)
                given[value] = self.along(plan.lockstep, value, base)
            else:
                given[value] = UniformValue(reg)
        self.warp.mask = mask
        self.body(plan.lockstep, given, out.binary("add", self.wide(scalars, plan.global_index), offset))
        self.warp.mask = self.warp.full

    def along(self, lockstep: Lockstep, value: Operand, base: Reg) -> BaseOffset:
        form = lockstep.form(value)
        assert form is not None and form.offsets == tuple(range(self.warp.width))
        return BaseOffset((base,), form)

    def body(self, lockstep: Lockstep, given: dict[Operand, WarpValue], first: Reg) -> None:
        """Emits the kernel for the vector that starts at the global index `first`, with `given` values."""
        warp, control = self.warp, self.control
        outer, warp.lockstep, warp.given = warp.lockstep, lockstep, given
        control.driver.first_thread = self.out.binary("sub", first, self.block_start)
        end = control.open_join(warp.kernel, (n.Return, None), False)
        control.region(warp.kernel.body)
        control.open.pop()
        self.out.start(end.label)
        warp.lockstep, warp.given, warp.mask = outer, {}, warp.full

    def wide(self, scalars: dict[Operand, Reg], operand: Operand) -> Reg:
        return self.out.resize(scalars.get(operand) or self.warp.scalar(operand), "i64", operand.type.is_signed)

    def least(self, *regs: Reg) -> Reg:
        return reduce(lambda a, b: self.out.call(I64, "llvm.umin", a, b), regs)
