"""Writes loops. A range that lanes end at different turns first runs, unmasked, the turns that all of them take."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING

from lanewise.codegen.llvm.arithmetic import combine
from lanewise.codegen.llvm.meetings import Meeting, Slot
from lanewise.codegen.llvm.prims import compare
from lanewise.codegen.llvm.shape import turns_of
from lanewise.codegen.llvm.warp import Lanes, Spread, Uniform, Vector
from lanewise.codegen.llvm.writer import element_of, literal
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant
from lanewise.ir.walk import constant_range

if TYPE_CHECKING:
    from lanewise.codegen.llvm.control import Control

_MAX_UNWATCHED_TURNS = 4096
_MAX_DOUBLED = 16
"""Operations in a loop that is unrolled once."""


def loop(control: Control, op: n.Loop | n.For) -> None:
    with control.out.widening() if _lives_on_masks(control, op) else nullcontext():
        (_Range(control, op) if isinstance(op, n.For) else _Loop(control, op)).write()
        control.close()


def _lives_on_masks(control: Control, op: n.Loop | n.For) -> bool:
    """Whether the data decides when each lane leaves, on a processor whose masks are plain vectors."""
    warp = control.warp
    if not warp.machine.has("avx2") or warp.machine.masks_are_free or control.shape.may_pause(op):
        return False
    bounds = (op.start, op.stop, op.step) if isinstance(op, n.For) else ()
    return warp.lockstep.junction(op, n.Continue).leaks or any(isinstance(warp[bound], Vector) for bound in bounds)


class _Loop:
    def __init__(self, control: Control, op: n.Loop | n.For) -> None:
        self.control, self.warp, self.out, self.op = control, control.warp, control.out, op
        warp = self.warp
        self.lasting = control.shape.may_pause(op)
        self.end = control.meeting(op, (n.Break, op.label), self.lasting)
        self.junction = warp.lockstep.junction(op, n.Continue)
        self.slots = [Slot(warp, param, self.lasting) for param in op.params]
        for slot, init in zip(self.slots, op.inits, strict=True):
            slot.put(warp[init])
        self.head = self.out.fresh("loop")
        self.shrinks = self.junction.leaks or (isinstance(op, n.For) and not self.has_one_range(op))
        """Whether a turn may have fewer lanes than the one before."""
        self.running = self.out.variable(warp.full.reg.type, lasting=self.lasting) if self.shrinks else None
        self.is_innermost = not any(isinstance(other, n.Loop | n.For) for other in control.shape.within(op)[1:])
        is_brief = isinstance(op, n.For) and constant_range(op) is not None and turns_of(op) <= _MAX_UNWATCHED_TURNS
        self.is_paid_for = is_brief and self.is_innermost
        """Whether a turn need not count its work."""

    def has_one_range(self, op: n.For) -> bool:
        return self.warp.lockstep.is_uniform(op.start, op.stop, op.step)

    def write(self) -> None:
        self.again()
        self.start_turn()
        self.turn()
        self.again(self.out.loop_hint())

    def again(self, hint: str = "") -> None:
        if self.running:
            self.out.put(self.running, self.warp.mask.reg)
        self.out.jump(self.head, hint)

    def start_turn(self) -> None:
        self.out.start(self.head, resumable=self.lasting)
        entered = self.end.entered
        self.warp.mask = Vector(self.out.get(self.running), may=entered.may) if self.running else entered

    def turn(self) -> None:
        """Writes the body, and goes on with the lanes that continue."""
        control, warp, op = self.control, self.warp, self.op
        inner = control.shape.within(op)
        if not self.is_paid_for and id(op) not in control.shape.polling | control.shape.striding:
            # After the body, this branch would part the loads from their uses, which LLVM sinks below it.
            control.driver.spend(len(inner))
        meeting = Meeting(warp, (n.Continue, op.label), self.junction, self.lasting, self.slots)
        meeting.bind()
        control.open.append(meeting)
        control.region(op.body)
        control.open.pop()
        meeting.close(control.idle())
        if id(op) in control.shape.polling:
            control.driver.let_others_run()
        elif id(op) in control.shape.striding:
            control.driver.take_turns()


class _Range(_Loop):
    op: n.For

    def write(self) -> None:
        warp, out, op = self.warp, self.out, self.op
        self.control.operations.accesses.before_loop(op)
        self.index = Slot(warp, op.index, self.lasting)
        self.index.put(warp[op.start])
        first = self.precedes(warp[op.start], warp[op.stop])
        hinted = isinstance(first, Vector) and first.every is not None
        is_plain = self.is_innermost and not (self.is_paid_for or self.shrinks or self.lasting)
        if isinstance(first, Uniform) and is_plain and isinstance(op.step, Constant) and op.step.value == 1:
            self.in_stretches(first)
        elif hinted and not self.junction.leaks and self.control.is_worth_copying(op.body.ops):
            together = out.fresh("together")
            self.enter(first, together)
            out.start(together, resumable=self.lasting)
            warp.mask = self.end.entered
            self.enter(self.counted_turn(), together, out.loop_hint())
            with self.control.uncopied():
                self.general()
        else:
            self.enter(first)
            self.general()

    def in_stretches(self, first: Uniform) -> None:
        """Counts the work of many turns at once, which leaves the turns with no branch and no call."""
        warp, out, op = self.warp, self.out, self.op
        (index,), stop, stretch, done = (
            self.index.variables,
            warp.scalar(op.stop),
            out.fresh("stretch"),
            out.fresh("done"),
        )
        out.branch(first.reg, stretch, done)
        out.start(stretch)
        left = out.binary("sub", stop, out.get(index))
        turns = out.call(left.type, "llvm.umin", left, literal(left.type, _MAX_UNWATCHED_TURNS))
        end = out.binary("add", out.get(index), turns)
        self.control.driver.spend(out.binary("mul", out.resize(turns, "i64"), len(self.control.shape.within(op))))
        self.is_paid_for = True
        self.again()
        self.start_turn()
        warp.values[op.index] = self.index.get()
        self.turn()
        out.put(index, following := out.binary("add nsw", out.get(index), 1))
        out.leave_unless(out.binary("icmp ne", following, end), paused := out.fresh("stretch_done"))
        is_simple = (
            all(isinstance(inner, n.Prim | n.Load) for inner in op.body.ops) and len(op.body.ops) <= _MAX_DOUBLED
        )
        accesses = self.control.operations.accesses
        is_simple &= not any(id(inner) in accesses.strips or id(inner) in accesses.gathers for inner in op.body.ops)
        self.again(out.loop_hint(2 if is_simple else 1))
        out.start(paused)
        out.branch(out.binary("icmp eq", following, stop), done, stretch)
        out.start(done)
        self.control.leave(self.end.key, [slot.get() for slot in self.slots])

    def general(self) -> None:
        self.start_turn()
        self.enter(self.counted_turn(), hint=self.out.loop_hint())

    def enter(self, within: Uniform | Vector, together: str | None = None, hint: str = "") -> None:
        """Starts a turn with the lanes whose index is `within` the range, and lets the others leave."""
        warp, out = self.warp, self.out
        mask = warp.mask
        if isinstance(within, Uniform):
            stay, done = out.fresh("again"), out.fresh("done")
            out.branch(within.reg, stay, done)
            out.start(done)
            self.control.leave(self.end.key, [slot.get() for slot in self.slots])
            out.start(stay)
            self.again(hint)
            return
        if together is not None and within.every is not None:
            stay, parting = out.fresh("again"), out.fresh("parting")
            out.branch(within.every, stay, parting)
            out.start(stay)
            out.jump(together, hint)
            out.start(parting)
            hint = ""
        self.end.receive([slot.get() for slot in self.slots], warp.both(mask, warp.negated(within)))
        warp.mask = warp.both(mask, within)
        out.leave_unless(warp.any(warp.mask), self.end.idle)
        self.again(hint)

    def counted_turn(self) -> Uniform | Vector:
        """Writes a turn, steps the index, and tells which lanes have another turn."""
        warp, out, op = self.warp, self.out, self.op
        warp.values[op.index] = self.index.get()
        self.turn()
        index, step, stop, element = self.index.get(), warp[op.step], warp[op.stop], element_of(op.index.type)
        following: Lanes
        if isinstance(index, Spread):
            wide = warp.wide_lane(step, op.step.type, 0)
            following = Spread(tuple(out.binary("add", base, wide) for base in index.bases), index.form)
        elif isinstance(index, Uniform):
            following = Uniform(out.binary("add", index.reg, warp.scalar(op.step)))
        else:
            following = Vector(out.binary("add", index.reg, warp.vector(op.step)))
        self.index.put(following)
        if op.index.type.bits == 32 or (isinstance(op.step, Constant) and abs(op.step.value) == 1):
            return self.precedes(following, stop)
        # The step past the end may wrap, so the index before it is compared.
        if isinstance(stop, Uniform) and isinstance(step, Uniform):
            return self.precedes(index, Uniform(out.call(stop.reg.type, "llvm.ssub.sat", stop.reg, step.reg)))
        stops = warp.expand(stop, element)
        return self.precedes(index, Vector(out.call(stops.type, "llvm.ssub.sat", stops, warp.vector(op.step))))

    def precedes(self, index: Lanes, bound: Lanes) -> Uniform | Vector:
        """Whether `index` comes before `bound`, in the direction of the step."""
        warp, out, op = self.warp, self.out, self.op
        scalar, step, nothing = op.index.type, warp[op.step], warp[Constant(op.index.type, 0)]
        if self.has_one_range(op):
            assert isinstance(index, Uniform) and isinstance(bound, Uniform) and isinstance(step, Uniform)
            up, down = (
                out.binary(
                    "and", out.binary(f"icmp s{sign}", step.reg, 0), combine(warp, name, index.reg, bound.reg, scalar)
                )
                for sign, name in (("gt", "lt"), ("lt", "gt"))
            )
            return Uniform(out.binary("or", up, down))
        if op.step in self.control.shape.positives:
            return compare(warp, "lt", index, bound, scalar)
        if isinstance(op.step, Constant) and op.step.value:
            return compare(warp, "gt", index, bound, scalar)
        rising, falling = (
            warp.both(compare(warp, sign, step, nothing, scalar), compare(warp, name, index, bound, scalar))
            for sign, name in (("gt", "lt"), ("lt", "gt"))
        )
        return warp.either(rising, falling)
