"""Runs one row of a `RowPlan`: a vector of columns after another, and a last one under a mask.

If the plan has an interior, the vectors that lie within it run the copy of the code that has no tests for the borders.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lanewise.analysis.lockstep import Lockstep, SingleLane
from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, NO, YES, Reg, Variable, element_of, literal, literals
from lanewise.codegen.llvm.schedule.interiors import Bound
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.codegen.llvm.values.prims import scalar_prim
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand, Value
from lanewise.ir.walk import walk

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control.regions import ControlFlow

MAX_STRETCH = 4096
"""A longer row is run in stretches of this many threads, and fuel is spent for each."""
_MAX_SCALAR_BORDER = 16
_MIN_ALIGNED_INTERIOR = 256


class RowVectors:
    def __init__(self, control: ControlFlow, plan: RowPlan, thread_at: Callable[[Reg], tuple[Reg, Reg]]) -> None:
        """`thread_at` emits the numbers of the block and the thread that have some value of the plan's index."""
        self.control, self.warp, self.out, self.plan = control, control.warp, control.out, plan
        self.thread_at = thread_at
        self.scalars: dict[Operand, Reg] = {}
        """The head's values for the first thread of the row."""

    def head(self, position: Reg, coordinates: Mapping[Operand, Reg] | None = None) -> dict[Operand, Reg]:
        """Computes the plan's head for the thread whose index is `position`."""
        warp, index = self.warp, self.plan.global_index
        scalars = {**(coordinates or {}), index: self.out.resize(position, element_of(index.type))}
        for op in self.plan.head:
            scalars[op.result] = scalar_prim(warp, op, [scalars.get(arg) or warp.scalar(arg) for arg in op.args])
        return scalars

    def opaque(self, scalars: dict[Operand, Reg], but: Mapping[Operand, Reg] | None = None) -> dict[Operand, Reg]:
        """Keeps LLVM from computing a head again for each vector. The registers of `but` have been through this."""
        known = {*(but or {}).values(), *(reg for value, reg in scalars.items() if value in self.plan.fixed)}
        return {value: reg if reg in known else self.out.opaque(reg) for value, reg in scalars.items()}

    def row(self, scalars: dict[Operand, Reg], count: Reg, skipped: Reg | None = None) -> None:
        """Runs `count` threads, of which the first has the head `scalars`, without the first `skipped` ones."""
        out, plan, self.scalars = self.out, self.plan, scalars
        begin, end = self.within(plan.active, skipped or literal(I64, 0), count)
        column = out.temporary(begin)
        if not plan.interior:
            self.stretch(plan.versions.otherwise, column, begin, end)
            return
        low, high = self.within(plan.interior, begin, end)
        again, done = out.fresh("piece"), out.fresh("row_done")
        out.fall_into(again)
        offset = out.get(column)
        out.jump_unless(out.binary("icmp slt", offset, end), done)
        is_past = out.binary("icmp sge", offset, low)
        if plan.has_scalar_borders:
            with out.when(out.binary("and", is_past, out.binary("icmp slt", offset, high)), then=again):
                self.stretch(plan.versions.then, column, offset, high)
                out.put(column, high)
            end = out.select(is_past, end, low)
            with out.when(out.binary("icmp sle", out.binary("sub", end, offset), _MAX_SCALAR_BORDER), then=again):
                self.one_at_a_time(offset, end)
                out.put(column, end)
        else:
            fits = out.binary("icmp sge", out.binary("sub", high, offset), self.warp.width)
            with out.when(out.binary("and", is_past, fits), then=again):
                self.whole_vectors(plan.versions.then, column, high, out.fresh("vector"))
        left = out.call(I64, "llvm.smin", out.binary("sub", end, offset), self.border_lanes(offset, high))
        with self.rarely():
            self.vector(plan.versions.otherwise, offset, self.first_lanes(left, may_be_all=True))
        out.put(column, out.binary("add", offset, left))
        out.jump(again, out.loop_hint())
        out.start(done)

    def border_lanes(self, offset: Reg, high: Reg) -> Reg:
        """How many threads a border's vector takes. Before a long interior, it stops at the end of a cache line.

        The line is that of the first store, if that is at the flat index. A wrong guess only leaves it unaligned.
        """
        out, plan, width = self.out, self.plan, literal(I64, self.warp.width)
        places = (op.place for op in walk(plan.versions.then) if isinstance(op, n.Store))
        array = next((place.buffer for place in places if place.buffer.space == "global"), None)
        form = plan.lockstep.form(plan.global_index)
        if plan.axis or array is None or form is None or form.align > 1 or CACHE_LINE % array.element.size:
            return width
        start = out.cast("ptrtoint", self.control.operations.accesses.addresses.storage(array).start, "i64")
        position = out.binary(
            "add", out.binary("udiv", start, array.element.size), self.moved(plan.global_index, offset)
        )
        excess = out.binary("and", position, min(CACHE_LINE // array.element.size, self.warp.width) - 1)
        is_long = out.binary("icmp sge", out.binary("sub", high, offset), _MIN_ALIGNED_INTERIOR)
        return out.select(is_long, out.binary("sub", width, excess), width)

    def within(self, bounds: Iterable[Bound], begin: Reg, end: Reg) -> tuple[Reg, Reg]:
        """The part of the range from `begin` to `end` that satisfies `bounds`. It may be empty, but not reversed."""
        out, low, high = self.out, begin, end
        for form, slope in bounds:
            total = self.warp.evaluated(form, lambda atom: self.scalars.get(atom) or self.warp.scalar(atom))
            if slope > 0:
                missing = out.call(I64, "llvm.smax", out.binary("sub", literal(I64, slope - 1), total), literal(I64, 0))
                low = out.call(I64, "llvm.smax", low, out.binary("udiv", missing, slope))
            else:
                spare = out.call(I64, "llvm.smax", out.binary("sub", total, slope), literal(I64, 0))
                high = out.call(I64, "llvm.smin", high, out.binary("udiv", spare, -slope))
        if low != begin:
            low = out.call(I64, "llvm.smin", low, end)
        return low, high if (low, high) == (begin, end) else out.call(I64, "llvm.smax", low, high)

    def whole_vectors(self, version: n.Region, column: Variable, end: Reg, label: str) -> Reg:
        """Runs as many as fit between `column` and `end`. Returns the first column that is left."""
        out, width, done = self.out, self.warp.width, self.out.fresh("tail")
        last = out.binary("sub", end, width)
        out.fall_into(label)
        offset = out.get(column)
        out.jump_unless(out.binary("icmp sle", offset, last), done)
        self.vector(version, offset, self.warp.full)
        out.put(column, out.binary("add nuw nsw", offset, width))
        out.jump(label, out.loop_hint())
        out.start(done)
        return offset

    def stretch(self, version: n.Region, column: Variable, begin: Reg, end: Reg) -> None:
        warp, out, plan, next_vector = self.warp, self.out, self.plan, self.out.fresh("vector")
        offset = self.whole_vectors(version, column, end, next_vector)
        left = out.binary("sub", end, offset)
        with out.when(out.binary("icmp ne", left, 0)):
            if plan.is_idempotent:
                # Running some threads again is cheaper than a mask, so the last vector overlaps the one before.
                align = self.along(plan.lockstep, plan.global_index, begin).form.align
                is_aligned = out.binary("icmp eq", out.binary("and", left, align - 1), 0)
                with out.when(out.binary("and", is_aligned, out.binary("icmp ne", offset, begin)), then=next_vector):
                    out.put(column, out.binary("sub", end, warp.width))
            with self.rarely():
                self.vector(version, offset, self.first_lanes(left, may_be_all=False))

    @contextmanager
    def rarely(self) -> Iterator[None]:
        """The `with` body emits code for some consecutive lanes. It gets no versions, and its gathers no report."""
        gathers = self.control.operations.accesses.gathers
        reported, self.warp.expects_lane_ranges = dict(gathers), True
        with self.control.without_versioning():
            yield
        self.warp.expects_lane_ranges = False
        gathers.clear()
        gathers.update(reported)

    def vector(self, version: n.Region, offset: Reg, mask: Vector) -> None:
        plan = self.plan
        given = self.given(lambda value: self.along(plan.lockstep, value, self.moved(value, offset)))
        self.run(version, plan.lockstep, given, mask, self.moved(plan.global_index, offset))

    def one_at_a_time(self, begin: Reg, end: Reg) -> None:
        out, plan = self.out, self.plan
        with out.for_range(out.binary("sub", end, begin)) as number, self.rarely():
            offset = out.binary("add", begin, number)
            given = self.given(
                lambda value: UniformValue(out.resize(self.moved(value, offset), element_of(value.type)))
            )
            first = self.moved(plan.global_index, offset)
            self.run(plan.versions.otherwise, SingleLane(self.warp.kernel), given, self.warp.known(1), first)

    def plain_warp(self, first: Reg, count: Reg) -> None:
        """Runs `count` threads from the index `first`, whatever their rows. Each lane computes its own head."""
        warp, plan = self.warp, self.plan
        mask = self.first_lanes(count, may_be_all=True) if plan.loop else warp.full
        given: dict[Value, WarpValue] = {plan.global_index: self.along(warp.lockstep, plan.global_index, first)}
        head = [op for op in (plan.loop or warp.kernel).body.ops if isinstance(op, n.Prim) and op.result not in given]
        with self.control.without_versioning():
            self.run(plan.versions.otherwise, warp.lockstep, given, mask, first, head)

    def given(self, of_column: Callable[[Value], WarpValue]) -> dict[Value, WarpValue]:
        plan = self.plan
        given: dict[Value, WarpValue] = {plan.guard.result: UniformValue(YES)} if plan.guard else {}
        for value, reg in self.scalars.items():
            assert isinstance(value, Value)
            given[value] = of_column(value) if value in plan.columns else UniformValue(reg)
        return given

    def run(
        self,
        version: n.Region,
        lockstep: Lockstep,
        given: dict[Value, WarpValue],
        mask: Vector,
        first: Reg,
        head: Iterable[n.Prim] = (),
    ) -> None:
        """Emits `version` for the lanes in `mask`. Lane 0 has the index `first`."""
        warp, control, driver = self.warp, self.control, self.control.driver
        saved = warp.lockstep, warp.values, warp.mask, driver.thread_in_lane
        warp.lockstep, warp.values, warp.mask = lockstep, warp.values | given, mask
        driver.thread_in_lane = lambda lane: self.thread_at(self.out.binary("add", first, lane))
        for op in head:
            control.operations.perform(op)
        control.open_join(self.plan.versions, (n.Yield, None), False)
        control.region(version)
        control.close()
        warp.lockstep, warp.values, warp.mask, driver.thread_in_lane = saved

    def first_lanes(self, count: Reg, *, may_be_all: bool) -> Vector:
        out, width = self.out, self.warp.width
        if self.warp.machine.masks_are_free:
            bits = out.resize(
                out.binary("lshr", literal(I64, -1), out.binary("sub", literal(I64, 64), count)), f"i{width}"
            )
            lanes = out.op(self.warp.full.reg.type, "bitcast ", bits, f" to {self.warp.full.reg.type}")
        else:
            lanes = out.binary("icmp slt", literals("i32", range(width)), out.splat(out.resize(count, "i32"), width))
        return Vector(lanes, all_true=out.binary("icmp eq", count, width) if may_be_all else NO, must=1)

    def moved(self, column: Operand, offset: Reg) -> Reg:
        return self.out.binary("add nuw nsw", self.out.resize(self.scalars[column], "i64", signed=False), offset)

    def along(self, lockstep: Lockstep, value: Operand, base: Reg) -> BaseOffset:
        form = lockstep.form(value)
        assert form is not None and form.offsets == tuple(range(self.warp.width))
        return BaseOffset((base,), form)
