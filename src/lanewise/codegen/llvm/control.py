"""Walks the regions of a kernel, and turns its branches and exits into jumps and masks.

Where a scalar can tell that all lanes go the same way, small code is written twice: once for that case, without a
new mask, and once for the rest. Nothing within the second copy is written twice again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise.codegen.llvm.driver import Driver
from lanewise.codegen.llvm.loops import loop
from lanewise.codegen.llvm.meetings import Meeting, conformed
from lanewise.codegen.llvm.operations import Operations
from lanewise.codegen.llvm.warp import Lanes, Uniform, Vector
from lanewise.ir import nodes as n
from lanewise.ir.exits import ExitTarget, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import operands_of
from lanewise.lower.simplify.value_numbering import CHEAP

_MAX_UNTESTED = 12
"""The most cheap operations that run without first asking whether any lane wants them."""


class Control:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.warp, self.shape = driver, driver.warp, driver.shape
        self.out = self.warp.out
        self.operations = Operations(driver)
        self.open: list[Meeting] = []
        self.copy_limit = 80 if self.warp.machine.masks_are_free else 400
        """The most operations that are worth writing twice."""

    def kernel(self) -> None:
        kernel = self.warp.kernel
        end = self.meeting(kernel, (n.Return, None), False)
        self.region(kernel.body)
        self.driver.end_warp(end.label)

    def meeting(self, owner: n.Op | Kernel, key: ExitTarget, lasting: bool) -> Meeting:
        self.open.append(Meeting(self.warp, key, self.warp.lockstep.junction(owner, key[0]), lasting))
        return self.open[-1]

    def idle(self) -> str:
        """Where control goes once the running lanes have all left."""
        return next((meeting.idle for meeting in reversed(self.open) if meeting.junction.split), "")

    def close(self) -> None:
        meeting = self.open.pop()
        meeting.close(self.idle())
        meeting.bind()

    def region(self, region: n.Region) -> None:
        self.sequence(region.ops, region.exit)

    def sequence(self, ops: Sequence[n.Op], exit: n.Exit) -> None:
        for position, op in enumerate(ops):
            match op:
                case n.If():
                    if self.shortcut_with_rest(op, ops[position + 1 :], exit):
                        with self.uncopied():
                            self.sequence(ops[position:], exit)
                        return
                    self.branch(op)
                case n.Scope():
                    self.meeting(op, (n.Leave, op.label), self.shape.may_pause(op))
                    self.region(op.body)
                    self.close()
                case n.Loop() | n.For():
                    loop(self, op)
                case _:
                    self.operations.perform(op)
        if isinstance(exit, n.Unreachable):
            self.out.do("unreachable")
        else:
            self.leave(target_of(exit), [self.warp[operand] for operand in operands_of(exit)])

    def leave(self, key: ExitTarget, values: Sequence[Lanes]) -> None:
        depth = max(depth for depth, meeting in enumerate(self.open) if meeting.key == key)
        target, *crossed = self.open[depth:]
        target.receive(values, self.warp.mask, repeatedly=any(meeting.junction.repeats for meeting in crossed))
        self.out.jump(self.idle() if target.junction.split else target.label)

    def is_worth_copying(self, ops: Sequence[n.Op]) -> bool:
        inner = [inner for op in ops for inner in self.shape.within(op)]
        return (
            len(inner) <= self.copy_limit
            and any(isinstance(op, n.Load | n.Store | n.Atomic) for op in inner)
            and not any(map(self.shape.may_pause, ops))
        )

    @contextmanager
    def uncopied(self) -> Iterator[None]:
        limit, self.copy_limit = self.copy_limit, -1
        yield
        self.copy_limit = limit

    def usual_side(self, op: n.If) -> tuple[n.Region, Vector]:
        """The side that whole warps are expected to take, and the condition for it."""
        truth = self.warp.truth(op.condition)
        stays, other_stays = (isinstance(side.exit, n.Yield | n.Continue) for side in (op.then, op.otherwise))
        if stays > other_stays or (stays == other_stays and len(op.then.ops) >= len(op.otherwise.ops)):
            return op.then, truth
        return op.otherwise, Vector(truth.reg, truth.none)

    def shortcut_with_rest(self, op: n.If, rest: Sequence[n.Op], exit: n.Exit) -> bool:
        """Where some lanes may leave at `op`, writes the case in which none does, up to the end of the region."""
        warp, junction = self.warp, self.warp.lockstep.junction(op, n.Yield)
        if not (junction.split and junction.leaks):
            return False
        side, truth = self.usual_side(op)
        if truth.every is None or not isinstance(side.exit, n.Yield) or not self.is_worth_copying((op, *rest)):
            return False
        if any(isinstance(inner, n.If | n.Scope | n.Loop | n.For) for inner in side.ops):
            return False
        mask, general = warp.mask, self.out.fresh("general")
        self.out.leave_unless(truth.every, general, likely=True)
        for inner in side.ops:
            self.operations.perform(inner)
        for result, operand in zip(op.results, side.exit.values, strict=True):
            warp.values[result] = conformed(warp, result, warp[operand])
        self.sequence(rest, exit)
        self.out.start(general)
        warp.mask = mask
        return True

    def branch(self, op: n.If) -> None:
        warp, out = self.warp, self.out
        join = self.meeting(op, (n.Yield, None), self.shape.may_pause(op))
        condition = warp[op.condition]
        if isinstance(condition, Uniform):
            other = out.fresh("otherwise")
            out.leave_unless(condition.reg, other)
            self.region(op.then)
            out.start(other, resumable=join.lasting)
            warp.mask = join.entered
            self.region(op.otherwise)
        else:
            side, truth = self.usual_side(op)
            if truth.every is not None and self.is_worth_copying(side.ops) and not join.lasting:
                general = out.fresh("general")
                out.leave_unless(truth.every, general)
                self.region(side)
                out.start(general)
                join.is_empty = True
                with self.uncopied():
                    self.both_sides(op, join)
            else:
                self.both_sides(op, join)
        self.close()

    def both_sides(self, op: n.If, join: Meeting) -> None:
        warp, out = self.warp, self.out
        truth = warp.truth(op.condition)
        join.idle = out.fresh("otherwise")
        self.masked(op.then, warp.both(join.entered, truth), join.idle)
        out.start(join.idle, resumable=join.lasting)
        join.idle = join.label
        self.masked(op.otherwise, warp.both(join.entered, warp.negated(truth)), join.idle)

    def masked(self, region: n.Region, mask: Vector, skip: str) -> None:
        warp, out = self.warp, self.out
        if len(region.ops) > _MAX_UNTESTED or not all(isinstance(op, n.Prim) and op.op in CHEAP for op in region.ops):
            if mask.none is not None:
                out.leave_unless(out.invert(mask.none), skip)
            out.leave_unless(warp.any(mask), skip)
        warp.mask = mask
        self.region(region)
