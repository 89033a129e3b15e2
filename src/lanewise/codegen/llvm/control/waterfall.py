"""Emits the code after `row, column = divmod(i, n)` for one row at a time, so that its accesses stay contiguous.

The first active lane divides, as a scalar. The lanes that share its quotient then have a uniform `row`, and a `column`
that is a base plus their offsets. So `x[row, column]` is a vector access, and `table[ids[row]]` is loaded and checked
once. There are three versions of the code:

1. If the whole warp lies in one row, as most do, it runs once with no new mask.
2. Otherwise a waterfall loop runs it for each row in turn, under the mask of that row's lanes.
3. If rows are so short that this takes too many passes, every lane divides for itself and the accesses are gathers.

Running some lanes before others is allowed because nothing in the code ties them together. `waterfall_plan.py` sees
to that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lanewise.analysis.lockstep import Lockstep
from lanewise.analysis.lockstep.rows import RowLockstep, splits_rows
from lanewise.codegen.llvm.control.join_points import PhiSlot
from lanewise.codegen.llvm.control.waterfall_plan import WaterfallPlan, min_row_length, plan_waterfall
from lanewise.codegen.llvm.emit.writer import I64, NO, Reg, literal, literals
from lanewise.codegen.llvm.values.arithmetic import compute
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector
from lanewise.ir import nodes as n
from lanewise.ir.exits import target_of
from lanewise.ir.values import Operand
from lanewise.ir.walk import walk

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow


def waterfall(control: ControlFlow, ops: Sequence[n.Op], exit: n.Exit) -> bool:
    """If the division `ops[0]` is worth a waterfall loop, emits `ops` and `exit` with one. Returns whether it did."""
    if control.versioning_limit < 0:
        return _fallback(control, ops, exit)
    # A plan takes time to make, whether it is used or not.
    if not (splits_rows(ops[0], control.warp.lockstep, control.warp.lockstep) and control.may_copy(0)):
        return False
    if (plan := plan_waterfall(control.warp, control.structure, ops, exit)) is None:
        return False
    # A transposed tile is filled for all lanes of an iteration at once.
    if any(id(op) in control.operations.accesses.row_tiles for op in plan.scope.body.ops):
        return False
    if not control.may_copy(2 * len(list(walk(plan.scope.body)))):
        return False
    _WaterfallWriter(control, plan).write()
    control.sequence(ops[len(plan.scope.body.ops) :], exit)
    return True


def _fallback(control: ControlFlow, ops: Sequence[n.Op], exit: n.Exit) -> bool:
    """Emits a rarely run version of code that has a waterfall loop elsewhere, and does not report its extra gathers."""
    if (vectorised := control.warp.vectorised_by_rows.get(id(ops[0]))) is None:
        return False
    assert isinstance(ops[0], n.Prim)
    control.operations.perform(ops[0])
    control.sequence(ops[1:], exit)
    for key in vectorised:
        control.operations.accesses.gathers.pop(key, None)
    return True


class _WaterfallWriter:
    def __init__(self, control: ControlFlow, plan: WaterfallPlan) -> None:
        self.control, self.warp, self.out, self.plan = control, control.warp, control.out, plan
        self.entered, self.outer = self.warp.mask, self.warp.lockstep
        self.slots = [PhiSlot(self.warp, value, persistent=False) for value in plan.live_out]
        self.straddles, self.short_rows, self.done = map(self.out.fresh, ("straddles", "short_rows", "rows_done"))

    def write(self) -> None:
        warp, out, plan, gathers = self.warp, self.out, self.plan, self.control.operations.accesses.gathers
        with self.analysed_by(plan.rows):
            self.head(whole_warp=True)
            self.rest(plan.head_length)
        self.keep_results()
        out.jump(self.done)
        warp.vectorised_by_rows[id(plan.scope.body.ops[0])] = set(map(id, walk(plan.scope.body))).difference(gathers)
        with self.control.without_versioning():
            warp.expects_lane_ranges = True
            self.loop_over_rows()
            warp.expects_lane_ranges = False
            out.start(self.short_rows)
            warp.mask = self.entered
            with self.analysed_by(RowLockstep(self.outer, plan.scope, ())):
                self.rest(0)
        self.keep_results()
        out.fall_into(self.done)
        warp.mask = self.entered
        for slot in self.slots:
            warp.values[slot.value] = slot.get()
            warp.prefix_counts.pop(slot.value, None)
            warp.in_memory.pop(slot.value, None)

    def loop_over_rows(self) -> None:
        warp, out = self.warp, self.out
        out.start(self.straddles)
        waiting, again = out.temporary(self.entered.reg), out.fresh("row")
        for slot in self.slots:
            slot.clear()
        out.fall_into(again)
        warp.mask = before = Vector(out.get(waiting), all_true=NO, may=self.entered.may)
        with self.analysed_by(self.plan.rows):
            self.head(whole_warp=False)
            row = warp.mask
            self.rest(self.plan.head_length)
        self.keep_results(row)
        out.put(waiting, left := out.binary("and", before.reg, out.invert(row.reg)))
        out.jump_unless(out.any(left), self.done)
        out.jump(again, out.loop_hint())

    @contextmanager
    def analysed_by(self, lockstep: Lockstep) -> Iterator[None]:
        self.warp.lockstep = lockstep
        yield
        self.warp.lockstep = self.outer

    def head(self, whole_warp: bool) -> None:
        """Emits the operations up to the last division, and leaves only the lanes of the first row active."""
        warp, plan = self.warp, self.plan
        leader = warp.first_lane(warp.mask)
        divided: dict[tuple[Operand, ...], tuple[Reg, Reg]] = {}
        for op in plan.scope.body.ops[: plan.head_length]:
            assert isinstance(op, n.Leaf)
            if not (isinstance(op, n.Prim) and op.result in plan.rows.divisions):
                self.control.operations.perform(op)
                continue
            if op.args not in divided:
                divided[op.args] = self.divide(op, leader, whole_warp)
            (quotient, base), form = divided[op.args], plan.rows.form(op.result)
            assert form is not None
            warp.values[op.result] = BaseOffset((base,), form) if op.op == "mod" else UniformValue(quotient)
            warp.prefix_counts.pop(op.result, None)

    def divide(self, op: n.Prim, leader: Reg, whole_warp: bool) -> tuple[Reg, Reg]:
        """Returns the quotient of the lane `leader`, and the base of the remainders of the lanes that share it.

        Those lanes stay active. For `whole_warp`, it jumps to the waterfall loop unless that is all of them.
        """
        warp, out, scalar = self.warp, self.out, op.result.type
        form, divisor = warp.lockstep.form(op.args[0]), warp.scalar(op.args[1])
        assert form is not None
        offsets, at_least = form.offsets, "icmp sge" if scalar.is_signed else "icmp uge"
        if whole_warp:
            out.jump_unless(out.binary(at_least, divisor, 1), self.straddles, likely=True)
        else:
            # Every pass has the same divisor, so this jump is taken in the first or never.
            shortest = min_row_length(self.plan, offsets[-1] - offsets[0])
            out.jump_unless(out.binary(at_least, divisor, min(shortest, scalar.highest)), self.short_rows)
        dividend = warp.pick(op.args[0], leader)
        quotient = compute(warp, "floordiv", [dividend, divisor], scalar, scalar)
        remainder = out.binary("sub", dividend, out.binary("mul", quotient, divisor))
        # How far a later lane's dividend may exceed the leader's, before the row ends or the type wraps.
        room = out.binary("sub", out.binary("sub", divisor, 1), remainder)
        if not form.exact:
            headroom = out.binary("sub", literal(room.type, scalar.highest), dividend)
            room = out.call(room.type, "llvm.umin", room, headroom)
        if form.step is None:
            own = out.resize(out.extract(literals("i32", offsets), leader), "i64")
        else:
            own = out.binary("add", out.binary("mul", leader, form.step), offsets[0])
        room, needed = out.resize(room, "i64", signed=False), out.binary("sub", literal(I64, offsets[-1]), own)
        if whole_warp:
            out.jump_unless(out.binary("icmp uge", room, needed), self.straddles)
        else:
            last = out.resize(out.binary("add", own, out.call(I64, "llvm.umin", room, needed)), "i32")
            in_row = out.binary("icmp sle", literals("i32", offsets), out.splat(last, warp.width))
            warp.mask = Vector(out.binary("and", warp.mask.reg, in_row), all_true=NO, may=warp.mask.may)
        return quotient, out.binary("sub", out.resize(remainder, "i64", signed=False), own)

    def rest(self, first: int) -> None:
        """Emits the operations from the position `first` on, and gathers the lanes again."""
        control, scope = self.control, self.plan.scope
        control.open_join(scope, target_of(scope.body.exit), False)
        control.sequence(scope.body.ops[first:], scope.body.exit)
        control.close()

    def keep_results(self, row: Vector | None = None) -> None:
        """Saves the live values: for the lanes in `row`, or for all."""
        for slot, result in zip(self.slots, self.plan.scope.results, strict=True):
            if row is not None and slot.form is None:
                slot.blend(self.warp[result], row)
            else:
                slot.put(self.warp[result])
