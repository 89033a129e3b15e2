"""Dispatches each operation that is not control flow to the module that emits it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import assert_never

from lanewise.codegen.llvm import abi
from lanewise.codegen.llvm.driver.reports import HostReports
from lanewise.codegen.llvm.driver.worker import BLOCK_INDEX, TOUCHES_NO_DATA, Driver
from lanewise.codegen.llvm.emit.writer import BIT, I8, I32, I64, NO, PTR, Reg, Type, element_of
from lanewise.codegen.llvm.memory.accesses import Accesses
from lanewise.codegen.llvm.memory.addresses import Addresses
from lanewise.codegen.llvm.memory.transposed_rows import TermTile
from lanewise.codegen.llvm.values.prims import in_16_bits, prim, thread_index
from lanewise.codegen.llvm.values.warp import UniformValue
from lanewise.ir import nodes as n
from lanewise.ir.kernel import SIZE_LIMIT, SMALL_LIMIT
from lanewise.ir.types import boolean
from lanewise.ir.walk import contains, results_of


class Operations:
    def __init__(self, driver: Driver, cut: Callable[[], AbstractContextManager[None]]) -> None:
        self.cut = cut
        self.driver, self.warp, self.out = driver, driver.warp, driver.out
        self._read_arguments()
        self.addresses = Addresses(self.warp, driver.structure)
        self.accesses = Accesses(self.addresses, driver.schedule)
        if contains(self.warp.kernel.body, n.Atomic):
            from lanewise.codegen.llvm.memory.atomics import Atomics

            self.atomics = Atomics(self.accesses.prefetches, driver)
        self.reports = HostReports(driver)

    def _read_arguments(self) -> None:
        warp, out, kernel = self.warp, self.out, self.warp.kernel
        sizes = range(SMALL_LIMIT if kernel.layout.small else SIZE_LIMIT)
        for position, size in enumerate(kernel.sizes.values(), abi.ARGUMENTS):
            warp.values[size] = UniformValue(warp.argument(position, within=sizes))
        for position, scalar in enumerate(kernel.scalars, abi.ARGUMENTS + len(kernel.sizes)):
            if scalar.type is boolean:
                held = out.hoist(out.entry, BIT, f"icmp ne {warp.argument(position, I8)}, 0")
            else:
                held = warp.argument(position, Type(element_of(scalar.type)))
            warp.values[scalar] = UniformValue(held)

    def perform(self, op: n.Leaf | n.Collective) -> None:
        warp, out = self.warp, self.out
        # An operation may be emitted in several versions, and facts about one version do not hold for the next.
        for result in results_of(op):
            warp.prefix_counts.pop(result, None)
            warp.in_memory.pop(result, None)
        match op:
            case n.Prim() | n.Load() if isinstance(tile := self.accesses.row_tiles.get(id(op)), TermTile):
                if op is tile.term[-1]:
                    self.accesses.load_term(tile)
            case n.Prim() if op.result in self.driver.schedule.short and warp.lockstep.form(op.result) is None:
                warp.values[op.result] = in_16_bits(warp, op, self.driver.schedule.short[op.result])
            case n.Prim():
                warp.values[op.result] = self.accesses.interleaved.reduction(op) or prim(warp, op)
            case n.Coordinate(kind="thread_idx"):
                warp.values[op.result] = thread_index(warp, op)
            case n.Coordinate():
                wide = (BLOCK_INDEX if op.kind == "block_idx" else self.driver.grid)[op.axis]
                warp.values[op.result] = UniformValue(out.resize(wide, element_of(op.result.type)))
            case n.Load():
                self.accesses.load(op)
            case n.Store():
                self.accesses.store(op)
            case n.Clear():
                self.accesses.clear(op)
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case n.Prefetch():
                self.accesses.prefetch(op)
            case n.Atomic():
                self.atomics.perform(op)
            case n.Check():
                self.reports.check(op)
            case n.Print():
                self.reports.print(op)
            case n.Barrier():
                self.driver.barrier(op, self.cut)
            case n.Collective():
                from lanewise.codegen.llvm.values.collectives import collective

                collective(warp, op)
            case n.ActiveLanes():
                warp.values[op.result] = UniformValue(out.resize(out.bits(warp.mask.reg), "i64", signed=False))
            case n.Fence():
                # A block runs on one worker thread, which sees its own accesses in order, so a block fence needs no
                # code.
                if op.scope != "block":
                    out.emit("fence release" if op.scope == "stores" else "fence seq_cst")
            case n.Clock():
                warp.values[op.result] = UniformValue(self._clock())
            case n.Sleep():
                asked = warp.pick(op.nanoseconds, warp.first_lane(warp.mask))
                self.driver.attend(out.resize(asked, "i64", signed=False))
            case n.Service(op="stalled"):
                callee, token = warp.argument(abi.STALLED, PTR), warp.pick(op.args[0], warp.first_lane(warp.mask))
                answer = out.call_address(I64, callee, "ptr %arguments", token, suffix=TOUCHES_NO_DATA)
                warp.values[op.results[0]] = UniformValue(answer)
            case n.Service():
                (result,), lane = op.results, warp.first_lane(warp.mask)
                address, *args = (warp.pick(arg, lane) for arg in op.args)
                callee = out.cast("inttoptr", address, "ptr")
                warp.values[result] = UniformValue(out.call_address(I64, callee, *args))
            case n.Failed():
                # A failed check normally leaves the kernel at once, so code that is still running has seen no failure.
                warp.values[op.result] = UniformValue(NO)
            case n.CommitCopies() | n.WaitCopies() | n.CopyAsync():
                raise AssertionError(f"the copy at {op.span} was not lowered")
            case n.DemandUniform():
                pass
            case _:
                assert_never(op)

    def _clock(self) -> Reg:
        out = self.out
        out.declarations.add("declare i32 @clock_gettime(i32, ptr)")
        moment = out.allocate(16, persistent=False)
        out.call(I32, "clock_gettime", f"i32 {time.CLOCK_MONOTONIC}", moment)
        seconds, nanoseconds = (out.op(I64, "load i64, ", out.gep(moment, part, "i64")) for part in (0, 1))
        return out.binary("add", out.binary("mul", seconds, 10**9), nanoseconds)
