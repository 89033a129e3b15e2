"""Emits run-time checks and prints. Both pass the host a site number and raw values, which the host formats.

The IR says that a thread goes on after a failed check, but only a print could show that. So a failed check normally
ends the launch at once, and the code after it needs no guard. In a kernel that prints, the thread does go on, with its
accesses guarded, until its worker next spends fuel.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.emit.writer import I64, PTR, YES, Reg, literal
from lanewise.codegen.llvm.values.warp import UniformValue, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.sites import reporting_ops
from lanewise.ir.values import Operand
from lanewise.ir.walk import message_values


class HostReports:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.warp, self.out = driver, driver.warp, driver.out
        ops = reporting_ops(self.warp.kernel)
        self.sites = {id(op): site for site, op in enumerate(ops)}
        self.most_values = max((len(message_values(op.message)) for op in ops if isinstance(op, n.Check)), default=-1)
        if self.most_values >= 0:
            self.site, self.block, self.thread = (self.out.variable(I64) for _ in range(3))
            self.words = self.out.allocate(8 * n.MAX_MESSAGE_VALUES, persistent=False)

    def check(self, op: n.Check) -> None:
        warp, out = self.warp, self.out
        passed = out.fresh("passed")
        outcome: WarpValue
        if warp.lockstep.is_uniform(*op.conditions):
            holds = out.conjunction(map(warp.scalar, op.conditions))
            out.jump_unless(out.invert(holds), passed, likely=False)
            failing, outcome = warp.mask, UniformValue(holds)
        else:
            truth = reduce(warp.both, map(warp.truth, op.conditions))
            if truth.all_true is not None:
                out.jump_unless(out.invert(truth.all_true), passed, likely=False)
            failing, outcome = warp.both(warp.mask, warp.negated(truth)), truth
            out.jump_unless(warp.any(failing), passed, likely=False)
        lane = warp.first_lane(failing)
        out.put(self.site, literal(I64, self.sites[id(op)] + 1))
        block, own = (self.driver.thread_in_lane or self._thread_of_warp)(self.driver.serial_lane or lane)
        if op.thread is not None:
            block, own = self.driver.block_number(), out.resize(warp.pick(op.thread, lane), "i64")
        out.put(self.block, block)
        out.put(self.thread, own)
        self._write(self.words, message_values(op.message), lane)
        if warp.lockstep.survives_failure:
            self.driver.drain_fuel()
            self._record(passed)
        else:
            outcome = UniformValue(YES)
            out.jump("failed")
        out.start(passed)
        warp.values[op.result] = outcome

    def _thread_of_warp(self, lane: Reg) -> tuple[Reg, Reg]:
        first = self.out.binary("mul", self.out.warp_number, self.warp.width)
        return self.driver.block_number(), self.out.binary("add", first, lane)

    def print(self, op: n.Print) -> None:
        warp, out = self.warp, self.out
        values, printer = message_values(op.message), warp.argument(abi.PRINTER, PTR)
        words = out.allocate(8 * max(len(values), 1), persistent=False)
        with out.for_each_lane(warp.mask.reg) as lane:
            self._write(words, values, lane)
            self.driver.stop_if(out.call_address(I64, printer, "ptr %arguments", f"i64 {self.sites[id(op)]}", words))

    def _write(self, words: Reg, values: Sequence[Operand], lane: Reg) -> None:
        out = self.out
        for position, value in enumerate(values):
            held = self.warp.pick(value, lane)
            word = out.resize(out.cast("bitcast", held, f"i{held.type.bits}"), "i64", signed=False)
            out.emit("store ", word, ", ", out.gep(words, position, "i64"))

    def epilogue(self) -> None:
        """Emits the shared code that reports a failure and leaves the kernel."""
        if self.most_values >= 0:
            self.out.start("failed", resumable=self.driver.structure.suspends)
            self._record("finish")

    def _record(self, then: str) -> None:
        """Writes the failure to the argument buffer, unless the launch has already stopped, and jumps to `then`."""
        warp, out = self.warp, self.out
        _, is_first = out.cmpxchg(warp.word_address(abi.STOP), literal(I64, 0), out.get(self.site), "align 8")
        out.jump_unless(is_first, then)
        # If the check names it, the thread may belong to another block.
        threads = warp.kernel.block_threads
        rank = out.get(self.thread)
        thread = out.binary("urem", out.binary("add", rank, threads << 32), threads)
        blocks = out.binary("sdiv", out.binary("sub", rank, thread), threads)
        out.emit("store ", out.binary("add", out.get(self.block), blocks), ", ", warp.word_address(abi.FAILED_BLOCK))
        out.emit("store ", thread, ", ", warp.word_address(abi.FAILED_THREAD))
        for position in range(self.most_values):
            word = out.op(I64, "load i64, ", out.gep(self.words, position, "i64"))
            out.emit("store ", word, ", ", warp.word_address(abi.FAILED_VALUES + position))
        out.jump(then)
