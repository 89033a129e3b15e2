"""Emits loops, which keep running under a shrinking mask until their last lane has left.

Two kinds of `for` loop get faster code. If the range differs between lanes, the iterations that all lanes take run
first, with no new mask. In `range(lane, n, 32)` that leaves at most one, which needs no loop. A uniform innermost loop
with a step of 1 is strip-mined, so that it spends fuel once for thousands of iterations. The schedule may also have the
last lanes, or all, run one at a time (`serial_loops.py`), give the lanes a thread's iterations (`along_rows.py`), or
run the lanes that have the same range together (`shared_ranges.py`).
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from lanewise.codegen.llvm.control.join_points import JoinPoint, PhiSlot
from lanewise.codegen.llvm.control.region_emitter import RegionEmitter
from lanewise.codegen.llvm.control.serial_loops import run_serially
from lanewise.codegen.llvm.emit.writer import I64, element_of, literal, literals
from lanewise.codegen.llvm.structure import trip_count
from lanewise.codegen.llvm.values.arithmetic import combine
from lanewise.codegen.llvm.values.prims import compare
from lanewise.codegen.llvm.values.warp import BaseOffset, UniformValue, Vector, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Value
from lanewise.ir.walk import constant_range

_MAX_STRIP_LENGTH = 4096
_MAX_UNROLLED_OPS = 16
"""A simple loop with at most this many operations is unrolled by two."""


def loop(control: RegionEmitter, op: n.Loop | n.For) -> None:
    warp, out = control.warp, control.out
    schedule = control.driver.schedule.loops[id(op)]
    if isinstance(op, n.For) and schedule.most_ranges and _may_share_ranges(control, op):
        _by_ranges_if_few(control, op, schedule.most_ranges)
        return
    if not (isinstance(op, n.For) and schedule.along_rows):
        _across_threads(control, op)
        return
    from lanewise.codegen.llvm.control.along_rows import has_long_rows, run_along_rows

    done, mask, gathers = out.fresh("loop_done"), warp.mask, control.operations.accesses.gathers
    with out.when(has_long_rows(control, op), then=done):
        run_along_rows(control, op)
    reported = set(gathers)
    with control.without_versioning():
        _across_threads(control, op)
    for key in set(gathers) - reported:
        del gathers[key]
    out.fall_into(done)
    warp.mask = mask


def _may_share_ranges(control: RegionEmitter, op: n.For) -> bool:
    """The schedule is for the general case, and this version of the code may know more."""
    lockstep = control.warp.lockstep
    is_general = not any(map(lockstep.form, (op.start, *op.results))) and lockstep.is_uniform(op.step)
    return is_general and control.may_copy(len(control.structure.within(op)))


def _by_ranges_if_few(control: RegionEmitter, op: n.For, most: int) -> None:
    from lanewise.codegen.llvm.control.shared_ranges import has_few_ranges, run_by_ranges

    warp, out = control.warp, control.out
    done, mask, slots = out.fresh("loop_done"), warp.mask, [PhiSlot(warp, result, False) for result in op.results]
    with out.when(has_few_ranges(control, op, most), then=done), control.without_versioning():
        run_by_ranges(control, op, slots, lambda: _across_threads(control, op))
    _across_threads(control, op)
    for slot in slots:
        slot.put(warp[slot.value])
    out.fall_into(done)
    warp.mask = mask
    warp.values.update((slot.value, slot.get()) for slot in slots)


def _across_threads(control: RegionEmitter, op: n.Loop | n.For) -> None:
    warp, schedule = control.warp, control.driver.schedule.loops[id(op)]
    state = [warp[operand] for operand in ((*op.inits, op.start) if isinstance(op, n.For) else op.inits)]
    serial_lanes = schedule.serial_lanes if warp.lockstep.junction(op, n.Break).split else 0
    writer = _ForWriter if isinstance(op, n.For) else _LoopWriter

    def lockstep_loop(own_state: list[WarpValue]) -> None:
        with _shuffling_from_memory(control, op):
            writer(control, op, own_state).write()
        control.close()

    if not (warp.lockstep.junction(op, n.Break).split or warp.lockstep.junction(op, n.Continue).leaks):
        # The schedule is for the general case, but in this version of the code all lanes stay together.
        lockstep_loop(state)
    elif serial_lanes == warp.width:
        control.open_join(op, (n.Break, op.label), False)
        run_serially(control, op, state, lockstep_loop)
        control.close()
    else:
        with control.out.widening() if schedule.wide_masks else nullcontext():
            vectorised = writer(control, op, state, serial_lanes)
            vectorised.write()
            if serial_lanes:
                run_serially(control, op, vectorised.hand_over(), lockstep_loop)
            control.close()


@contextmanager
def _shuffling_from_memory(control: RegionEmitter, op: n.Loop | n.For) -> Iterator[None]:
    """Stores the vectors that the loop broadcasts lane by lane. LLVM would store them again in each iteration."""
    warp, structure, before = control.warp, control.structure, control.warp.shuffled
    shuffles = (inner for inner in structure.within(op) if isinstance(inner, n.Collective) and inner.op == "shuffle")
    sources = [it.args[0] for it in shuffles if isinstance(it.lane, Value) and warp.lockstep.is_uniform(*it.results)]
    if sources and not structure.may_suspend(op):
        vectors = (warp[value] for value in structure.captured_by(op) if value in sources and value.type.bits >= 32)
        warp.shuffled = before | {it.reg: control.out.temporary(it.reg) for it in vectors if isinstance(it, Vector)}
    yield
    warp.shuffled = before


class _LoopWriter:
    def __init__(
        self, control: RegionEmitter, op: n.Loop | n.For, state: list[WarpValue], serial_lanes: int = 0
    ) -> None:
        """`state` holds the first values of the parameters, and then that of the index of a `For`."""
        warp, self.state, self.serial_lanes = control.warp, state, serial_lanes
        self.control, self.warp, self.out, self.op = control, warp, control.out, op
        self.persistent = control.structure.may_suspend(op)
        self.end = control.open_join(op, (n.Break, op.label), self.persistent)
        self.junction = warp.lockstep.junction(op, n.Continue)
        self.slots = [PhiSlot(warp, param, self.persistent) for param in op.params]
        for slot, init in zip(self.slots, state, strict=False):
            slot.put(init)
        self.head, self.few_left = self.out.fresh("loop"), self.out.fresh("few_left")
        self.shrinks = self.junction.leaks or (isinstance(op, n.For) and not self.has_uniform_range(op))
        """Whether an iteration may have fewer active lanes than the one before."""
        self.active = self.out.variable(warp.full.reg.type, persistent=self.persistent) if self.shrinks else None
        self.is_innermost = not any(isinstance(other, n.Loop | n.For) for other in control.structure.within(op)[1:])
        is_brief = isinstance(op, n.For) and constant_range(op) is not None and trip_count(op) <= _MAX_STRIP_LENGTH
        self.is_fuel_spent = is_brief and self.is_innermost
        """Whether the loop's work is accounted for elsewhere, so that an iteration need not spend fuel."""

    def has_uniform_range(self, op: n.For) -> bool:
        return self.warp.lockstep.is_uniform(op.start, op.stop, op.step)

    def write(self) -> None:
        self.jump_to_head()
        self.start_iteration()
        self.iteration()
        self.jump_to_head(self.out.loop_hint())

    def jump_to_head(self, hint: str = "") -> None:
        if self.active:
            self.out.put(self.active, self.warp.mask.reg)
        self.out.jump(self.head, hint)

    def start_iteration(self) -> None:
        self.out.start(self.head, resumable=self.persistent)
        entered = self.end.entered
        self.warp.mask = Vector(self.out.get(self.active), may=entered.may) if self.active else entered
        if self.serial_lanes:
            count = self.out.popcount(self.out.bits(self.warp.mask.reg))
            self.out.jump_unless(self.out.binary("icmp ugt", count, self.serial_lanes), self.few_left)

    def hand_over(self) -> list[WarpValue]:
        """Starts the code that is reached when few lanes are left. Returns their state for the next iteration."""
        assert self.active
        self.out.start(self.few_left)
        self.warp.mask = Vector(self.out.get(self.active), may=self.end.entered.may)
        return [slot.get() for slot in self.slots]

    def iteration(self) -> None:
        """Emits the loop's body. Afterwards the active lanes are those that continue."""
        control, warp, op = self.control, self.warp, self.op
        inner, schedule = control.structure.within(op), control.driver.schedule.loops[id(op)]
        if not (self.is_fuel_spent or schedule.polls or schedule.strides):
            # This branch precedes the body. After it, LLVM would sink code below the branch, away from its loads.
            control.driver.spend_fuel(len(inner))
        join = JoinPoint(warp, (n.Continue, op.label), self.junction, self.persistent, self.slots)
        join.bind()
        control.open.append(join)
        control.region(op.body)
        control.open.pop()
        join.close(control.idle())
        if schedule.polls:
            control.driver.yield_while_polling()
        elif schedule.strides:
            control.driver.yield_periodically()


class _ForWriter(_LoopWriter):
    op: n.For

    def write(self) -> None:
        warp, out, op = self.warp, self.out, self.op
        self.control.operations.accesses.before_loop(op)
        self.index = PhiSlot(warp, op.index, self.persistent)
        self.index.put(self.state[-1])
        if self.ends_in_one_iteration() and self.control.is_worth_versioning(op.body.ops):
            self.peeled()
            return
        first = self.precedes(self.state[-1], warp[op.stop])
        hinted = isinstance(first, Vector) and first.all_true is not None
        is_plain = self.is_innermost and not (self.is_fuel_spent or self.shrinks or self.persistent)
        if isinstance(first, UniformValue) and is_plain and isinstance(op.step, Constant) and op.step.value == 1:
            self.strip_mined(first)
        elif hinted and not self.junction.leaks and self.control.is_worth_versioning(op.body.ops):
            unmasked = out.fresh("unmasked")
            self.enter(first, unmasked)
            out.start(unmasked, resumable=self.persistent)
            warp.mask = self.end.entered
            self.enter(self.counted_iteration(), unmasked, out.loop_hint())
            with self.control.without_versioning():
                self.masked_loop()
        else:
            self.enter(first)
            self.masked_loop()

    def hand_over(self) -> list[WarpValue]:
        return [*super().hand_over(), self.index.get()]

    def ends_in_one_iteration(self) -> bool:
        """Whether the lanes are less than a step apart, so that only the last iteration can lack some of them."""
        lockstep, op, form = self.warp.lockstep, self.op, self.index.form
        if form is None or form.is_uniform or form.run < self.warp.width or self.junction.leaks or self.serial_lanes:
            return False
        # An inactive lane's index may have wrapped, and then says nothing of the others.
        if not (form.exact or (op.index.type.bits == 64 and self.end.entered == self.warp.full)):
            return False
        affine, ((low, high),) = self.control.structure.affine, form.spans()
        is_long = affine.is_positive(op.step) and sum(affine.of(op.step).terms.values()) > high - low
        return is_long and lockstep.is_uniform(op.stop, op.step)

    def peeled(self) -> None:
        """Emits a loop for the iterations that all lanes take, and one masked iteration after it."""
        warp, out, op, form, entered = self.warp, self.out, self.op, self.index.form, self.end.entered
        assert form is not None
        (base,), ((low, high),), last = self.index.variables, form.spans(), out.fresh("last")
        stop, step = (warp.wide_lane(warp[bound], bound.type, 0) for bound in (op.stop, op.step))
        # Counting down what is left cannot overflow, as stepping past the end might.
        left, first = out.variable(I64, persistent=self.persistent), out.binary("add", out.get(base), low)
        is_narrow = op.index.type.bits == 32
        out.put(left, out.binary("sub", stop, first) if is_narrow else out.call(I64, "llvm.ssub.sat", stop, first))
        out.jump(self.head)
        out.start(self.head, resumable=self.persistent)
        out.jump_unless(out.binary("icmp sgt", out.get(left), high - low), last)
        warp.values[op.index] = self.index.get()
        self.iteration()
        out.put(base, out.binary("add", out.get(base), step))
        out.put(left, out.binary("sub nsw", out.get(left), step))
        out.jump(self.head, out.loop_hint())
        out.start(last, resumable=self.persistent)
        self.end.receive([slot.get() for slot in self.slots], entered)
        out.jump_unless(out.binary("icmp sgt", out.get(left), 0), self.end.idle)
        count = out.splat(out.resize(out.get(left), "i32"), warp.width)
        within = out.binary("icmp slt", literals("i32", [offset - low for offset in form.offsets]), count)
        warp.mask = warp.both(entered, Vector(within))
        if entered != warp.full:
            out.jump_unless(warp.any(warp.mask), self.end.idle)
        warp.values[op.index] = self.index.get()
        self.is_fuel_spent = True
        # If the range comes from data, many rows are very short.
        usual, warp.expects_few_lanes = warp.expects_few_lanes, not form.is_steady
        with self.control.without_versioning():
            self.iteration()
        warp.expects_few_lanes = usual
        self.control.leave(self.end.key, [slot.get() for slot in self.slots])

    def strip_mined(self, first: UniformValue) -> None:
        """Emits an outer loop that spends fuel for a strip of iterations, around an inner loop that spends none."""
        warp, out, op = self.warp, self.out, self.op
        (index,), stop = self.index.variables, warp.scalar(op.stop)
        strip, done = out.fresh("strip"), out.fresh("done")
        out.branch(first.reg, strip, done)
        out.start(strip)
        left = out.binary("sub", stop, out.get(index))
        iterations = out.call(left.type, "llvm.umin", left, literal(left.type, _MAX_STRIP_LENGTH))
        end = out.binary("add", out.get(index), iterations)
        work = out.binary("mul", out.resize(iterations, "i64"), len(self.control.structure.within(op)))
        self.control.driver.spend_fuel(work)
        self.is_fuel_spent = True
        self.jump_to_head()
        self.start_iteration()
        warp.values[op.index] = self.index.get()
        self.iteration()
        out.put(index, following := out.binary("add nsw", out.get(index), 1))
        out.jump_unless(out.binary("icmp ne", following, end), strip_done := out.fresh("strip_done"))
        body, accesses = op.body.ops, self.control.operations.accesses
        is_simple = len(body) <= _MAX_UNROLLED_OPS and all(isinstance(inner, n.Prim | n.Load) for inner in body)
        is_simple &= not any(id(inner) in accesses.row_tiles or id(inner) in accesses.gathers for inner in body)
        self.jump_to_head(out.loop_hint(2 if is_simple else 1))
        out.start(strip_done)
        out.branch(out.binary("icmp eq", following, stop), done, strip)
        out.start(done)
        self.control.leave(self.end.key, [slot.get() for slot in self.slots])

    def masked_loop(self) -> None:
        self.start_iteration()
        self.enter(self.counted_iteration(), hint=self.out.loop_hint())

    def enter(self, within: UniformValue | Vector, unmasked: str | None = None, hint: str = "") -> None:
        """Starts an iteration with the lanes whose index is `within` the range, and sends the others out of the loop.

        If all lanes are within it and the label `unmasked` is given, it jumps there instead.
        """
        warp, out, mask = self.warp, self.out, self.warp.mask
        if isinstance(within, UniformValue):
            stay, done = out.fresh("again"), out.fresh("done")
            out.branch(within.reg, stay, done)
            out.start(done)
            self.control.leave(self.end.key, [slot.get() for slot in self.slots])
            out.start(stay)
            self.jump_to_head(hint)
            return
        if unmasked is not None and within.all_true is not None:
            stay, diverging = out.fresh("again"), out.fresh("diverging")
            out.branch(within.all_true, stay, diverging)
            out.start(stay)
            out.jump(unmasked, hint)
            out.start(diverging)
            hint = ""
        self.end.receive([slot.get() for slot in self.slots], warp.both(mask, warp.negated(within)))
        warp.mask = warp.both(mask, within)
        out.jump_unless(warp.any(warp.mask), self.end.idle)
        self.jump_to_head(hint)

    def counted_iteration(self) -> UniformValue | Vector:
        """Emits an iteration and advances the index. Returns which lanes have another iteration to run."""
        warp, out, op = self.warp, self.out, self.op
        warp.values[op.index] = self.index.get()
        self.iteration()
        index, step, stop, element = self.index.get(), warp[op.step], warp[op.stop], element_of(op.index.type)
        following: WarpValue
        if isinstance(index, BaseOffset):
            wide = warp.wide_lane(step, op.step.type, 0)
            following = BaseOffset(tuple(out.binary("add", base, wide) for base in index.bases), index.form)
        elif isinstance(index, UniformValue):
            following = UniformValue(out.binary("add", index.reg, warp.scalar(op.step)))
        else:
            following = Vector(out.binary("add", index.reg, warp.vector(op.step)))
        self.index.put(following)
        if op.index.type.bits == 32 or (isinstance(op.step, Constant) and abs(op.step.value) == 1):
            return self.precedes(following, stop)
        # Stepping past the end may overflow, so we compare the old index with `stop - step` instead.
        if isinstance(stop, UniformValue) and isinstance(step, UniformValue):
            return self.precedes(index, UniformValue(out.call(stop.reg.type, "llvm.ssub.sat", stop.reg, step.reg)))
        stops = warp.expand(stop, element)
        return self.precedes(index, Vector(out.call(stops.type, "llvm.ssub.sat", stops, warp.vector(op.step))))

    def precedes(self, index: WarpValue, bound: WarpValue) -> UniformValue | Vector:
        """Whether `index` comes before `bound`, in the direction of the step."""
        warp, out, op = self.warp, self.out, self.op
        scalar, step, zero = op.index.type, warp[op.step], warp[Constant(op.index.type, 0)]
        if self.has_uniform_range(op):
            assert isinstance(index, UniformValue) and isinstance(bound, UniformValue)
            by, at, end = warp.scalar(op.step), index.reg, bound.reg
            up = out.binary("and", out.binary("icmp sgt", by, 0), combine(warp, "lt", at, end, scalar))
            down = out.binary("and", out.binary("icmp slt", by, 0), combine(warp, "gt", at, end, scalar))
            return UniformValue(out.binary("or", up, down))
        if self.control.structure.affine.is_positive(op.step):
            return compare(warp, "lt", index, bound, scalar)
        if isinstance(op.step, Constant) and op.step.value:
            return compare(warp, "gt", index, bound, scalar)
        rising = warp.both(compare(warp, "gt", step, zero, scalar), compare(warp, "lt", index, bound, scalar))
        falling = warp.both(compare(warp, "lt", step, zero, scalar), compare(warp, "gt", index, bound, scalar))
        return warp.either(rising, falling)
