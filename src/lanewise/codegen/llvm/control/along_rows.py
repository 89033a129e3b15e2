"""Vectorises a loop along each thread's row: the threads run one at a time, and the lanes take its iterations.

With a thread in each lane, such a loop would gather and scatter. `schedule/row_walks.py` has found that its iterations
are independent. To the usual emitter, everything from outside the loop is then uniform, and the index is contiguous.
"""

from __future__ import annotations

from lanewise.analysis.lockstep.iterations import IterationLockstep
from lanewise.codegen.llvm.control.region_emitter import RegionEmitter
from lanewise.codegen.llvm.control.serial_loops import LaneReader, as_one_thread
from lanewise.codegen.llvm.emit.writer import I64, Reg, literal, literals
from lanewise.codegen.llvm.schedule.row_walks import MIN_ATOMIC_ROW
from lanewise.codegen.llvm.values.warp import BaseOffset, Vector
from lanewise.ir import nodes as n
from lanewise.ir.walk import constant_range

_MIN_LENGTH = 12
"""A shorter row leaves most lanes idle, and is better gathered."""


def has_long_rows(control: RegionEmitter, op: n.For) -> Reg:
    """Emits a test of the first active thread's range, which stands for the others'."""
    warp, out = control.warp, control.out
    lane = warp.first_lane(warp.mask)
    start, stop = (out.resize(warp.pick(bound, lane), "i64") for bound in (op.start, op.stop))
    has_atomics = any(isinstance(inner, n.Atomic) for inner in control.structure.within(op))
    return out.binary("icmp sge", out.binary("sub", stop, start), MIN_ATOMIC_ROW if has_atomics else _MIN_LENGTH)


def run_along_rows(control: RegionEmitter, op: n.For) -> None:
    warp, out, lockstep = control.warp, control.out, IterationLockstep(control.warp.kernel, op)
    captures = {value: LaneReader(warp, warp[value], value.type) for value in control.structure.captured_by(op)}
    with warp.for_each_active_lane() as lane, as_one_thread(control, lane, lockstep, warp.full):
        control.open = []
        warp.values.update((value, reader.read(lane)) for value, reader in captures.items())
        start, stop = (out.resize(warp.scalar(bound), "i64") for bound in (op.start, op.stop))
        length = out.select(out.binary("icmp slt", start, stop), out.binary("sub", stop, start), 0)
        if (indices := constant_range(op)) and not indices[warp.width :]:
            warp.values[op.index] = BaseOffset((start,), lockstep.index_form)
            warp.mask = warp.known((1 << len(indices)) - 1)
            with control.without_versioning():
                _iterations(control, op)
            return
        done, again, finished = out.temporary(literal(I64, 0)), out.fresh("along_row"), out.fresh("row_done")
        out.fall_into(again)
        before = out.get(done)
        out.jump_unless(out.binary("icmp ult", before, length), finished)
        control.driver.spend_fuel(len(control.structure.within(op)))
        left = out.binary("sub", length, before)
        count = out.call(I64, "llvm.umin", left, literal(I64, warp.width))
        out.put(done, out.binary("add", before, count))
        warp.values[op.index] = BaseOffset((out.binary("add", start, before),), lockstep.index_form)
        is_whole = out.binary("icmp eq", count, warp.width)
        if control.is_worth_versioning(op.body.ops):
            with out.when(is_whole, likely=True, then=again):
                _iterations(control, op)
        counts = out.splat(out.resize(count, "i32"), warp.width)
        warp.mask = Vector(out.binary("icmp ult", literals("i32", range(warp.width)), counts), is_whole, must=1)
        with control.without_versioning():
            _iterations(control, op)
        out.jump(again, out.loop_hint())
        out.start(finished)


def _iterations(control: RegionEmitter, op: n.For) -> None:
    control.open_join(op, (n.Continue, op.label), False)
    control.region(op.body)
    control.close()
