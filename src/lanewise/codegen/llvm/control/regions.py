"""Emits structured control flow for a warp whose lanes may take different paths.

All lanes of a warp share one instruction stream, so divergence is handled by predication, as in ISPC. `warp.mask` holds
the active lanes. A branch on a uniform condition is an ordinary jump. Any other branch runs both sides, one after the
other, each under its own mask, and jumps over a side that no lane takes unless that side is only a little arithmetic.

Every exit from a region (the end of a branch, `break`, `continue` or `return`) leads to a `JoinPoint`, and
`analysis.lockstep` tells whether lanes can arrive there at different times. If they cannot, the exit is a jump. If they
can, the exit records its lanes and values at the join point, and control passes to the innermost lanes that still have
work, such as those on the other side of a branch. The code after the join point runs once, for all lanes that arrived.

Masks make memory accesses slower, and most warps never diverge: `if i < n` splits only the last warp. So small regions
that access memory are versioned, which means emitted twice. A scalar test picks the version with no new mask when all
lanes go the same way. Nothing inside the masked version is versioned again, which limits the growth of the code.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise.codegen.llvm.control.join_points import JoinPoint, in_form_of
from lanewise.codegen.llvm.control.operations import Operations
from lanewise.codegen.llvm.control.predication import predicate
from lanewise.codegen.llvm.driver.worker import Driver
from lanewise.codegen.llvm.values.warp import UniformValue, Vector, WarpValue
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of
from lanewise.ir.exits import ExitTarget, target_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.walk import operands_of
from lanewise.lower.simplify.value_numbering import CHEAP

_MAX_SPECULATED = 12
"""Up to this many cheap operations run without first testing whether any lane is active."""
_COPYING_BUDGET, _BRANCH_COST = 4000, 40
"""The operations that all further versions in a kernel may add, and what a version's branches count as."""


class ControlFlow:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.warp, self.structure = driver, driver.warp, driver.structure
        self.out = self.warp.out
        self.operations = Operations(driver, self.cut)
        self.open: list[JoinPoint] = []
        self.copying_budget = _COPYING_BUDGET
        self.versioning_limit = driver.schedule.versioning_limit

    def kernel(self) -> None:
        kernel = self.warp.kernel
        rows = self.driver.schedule.rows
        if rows and rows.axis:
            from lanewise.codegen.llvm.control.axis_loop import axis_loop

            axis_loop(self, rows, rows.axis)
            return
        if rows:
            from lanewise.codegen.llvm.control.row_loop import row_loop

            self.driver.end_warp(row_loop(self, rows))
            return
        end = self.open_join(kernel, (n.Return, None), False)
        self.region(kernel.body)
        self.driver.end_warp(end.label)

    @contextmanager
    def cut(self) -> Iterator[None]:
        """With loop fission, ends one loop over the warps and starts the next. The `with` body runs between the two."""
        end, loops = self.open[0], self.driver.warp_loops
        assert loops
        with loops.cut(end.label):
            yield
        # Each loop has its own label for a warp that returns.
        end.label = end.idle = self.out.fresh("join")

    def open_join(self, owner: n.Op | Kernel, key: ExitTarget, persistent: bool) -> JoinPoint:
        self.open.append(JoinPoint(self.warp, key, self.warp.lockstep.junction(owner, key[0]), persistent))
        return self.open[-1]

    def idle(self) -> str:
        """The label to jump to once no lane is active: where the innermost waiting lanes continue."""
        return next((join.idle for join in reversed(self.open) if join.junction.split), "")

    def close(self) -> None:
        """Ends the innermost join point, and continues with the lanes and values that arrived at it."""
        join = self.open.pop()
        join.close(self.idle())
        join.bind()

    def region(self, region: n.Region) -> None:
        self.sequence(region.ops, region.exit)

    def sequence(self, ops: Sequence[n.Op], exit: n.Exit) -> None:
        self.operations.accesses.interleaved.plan(ops)
        for position, op in enumerate(ops):
            match op:
                case n.If():
                    if self.version_with_rest(op, ops[position + 1 :], exit):
                        with self.without_versioning():
                            self.sequence(ops[position:], exit)
                        return
                    if not predicate(self, op):
                        self.branch(op)
                case n.Scope():
                    self.open_join(op, (n.Leave, op.label), self.structure.may_suspend(op))
                    self.region(op.body)
                    self.close()
                case n.For() if self.driver.is_fissioned and self.structure.may_suspend(op):
                    from lanewise.codegen.llvm.control.block_loops import block_loop

                    block_loop(self, op)
                case n.Loop() | n.For():
                    from lanewise.codegen.llvm.control.loops import loop

                    loop(self, op)
                case n.Prim(op="floordiv" | "mod"):
                    from lanewise.codegen.llvm.control.waterfall import waterfall

                    if waterfall(self, ops[position:], exit):
                        return
                    self.operations.perform(op)
                case _:
                    # This is exhaustive: mypy rejects a new kind of operation either here or in `perform`.
                    self.operations.perform(op)
        if isinstance(exit, n.Unreachable):
            self.out.emit("unreachable")
        else:
            self.leave(target_of(exit), [self.warp[operand] for operand in operands_of(exit)])

    def leave(self, key: ExitTarget, values: Sequence[WarpValue]) -> None:
        """Sends the active lanes, with `values`, to the join point named by `key`."""
        depth = max(depth for depth, join in enumerate(self.open) if join.key == key)
        target, *crossed = self.open[depth:]
        target.receive(values, self.warp.mask, repeatedly=any(join.junction.repeats for join in crossed))
        self.out.jump(self.idle() if target.junction.split else target.label)

    def is_worth_versioning(self, ops: Sequence[n.Op]) -> bool:
        inner = [inner for op in ops for inner in self.structure.within(op)]
        accesses_memory = any(accesses_of(op) and not isinstance(op, n.Clear) for op in inner)
        is_suitable = accesses_memory and not any(map(self.structure.may_suspend, ops))
        return is_suitable and len(inner) <= self.versioning_limit and self.may_copy(len(inner))

    def may_copy(self, ops: int) -> bool:
        """Takes a further version of `ops` operations from the kernel's budget, if that has room for it."""
        if (cost := ops + _BRANCH_COST) > self.copying_budget:
            return False
        self.copying_budget -= cost
        return True

    @contextmanager
    def without_versioning(self) -> Iterator[None]:
        limit, self.versioning_limit = self.versioning_limit, -1
        yield
        self.versioning_limit = limit

    def likely_side(self, op: n.If) -> tuple[n.Region, Vector]:
        """The side of `op` that most warps should take with all their lanes, and the condition for taking it."""
        truth = self.warp.truth(op.condition)
        stays, other_stays = (isinstance(side.exit, n.Yield | n.Continue) for side in (op.then, op.otherwise))
        if stays > other_stays or (stays == other_stays and len(op.then.ops) >= len(op.otherwise.ops)):
            return op.then, truth
        return op.otherwise, Vector(truth.reg, truth.all_false)

    def version_with_rest(self, op: n.If, rest: Sequence[n.Op], exit: n.Exit) -> bool:
        """For a branch such as `if i >= n: return`, emits a version of the rest of the region in which no lane leaves.

        Returns whether it did. The caller then emits the general version.
        """
        warp, junction = self.warp, self.warp.lockstep.junction(op, n.Yield)
        if not (junction.split and junction.leaks):
            return False
        side, truth = self.likely_side(op)
        if truth.all_true is None or not isinstance(side.exit, n.Yield) or not self.is_worth_versioning((op, *rest)):
            return False
        straight = [inner for inner in side.ops if isinstance(inner, n.Leaf | n.Collective)]
        if len(straight) < len(side.ops):
            return False
        mask, general = warp.mask, self.out.fresh("general")
        self.out.jump_unless(truth.all_true, general, likely=True)
        for inner in straight:
            self.operations.perform(inner)
        for result, operand in zip(op.results, side.exit.values, strict=True):
            warp.values[result] = in_form_of(warp, result, warp[operand])
        self.sequence(rest, exit)
        self.out.start(general)
        warp.mask = mask
        return True

    def branch(self, op: n.If) -> None:
        warp, out = self.warp, self.out
        join = self.open_join(op, (n.Yield, None), self.structure.may_suspend(op))
        condition = warp[op.condition]
        if isinstance(condition, UniformValue):
            other = out.fresh("otherwise")
            out.jump_unless(condition.reg, other)
            self.region(op.then)
            out.start(other, resumable=join.persistent)
            warp.mask = join.entered
            self.region(op.otherwise)
        else:
            side, truth = self.likely_side(op)
            if truth.all_true is not None and not join.persistent and self.is_worth_versioning(side.ops):
                general = out.fresh("general")
                out.jump_unless(truth.all_true, general)
                self.region(side)
                out.start(general)
                join.is_empty = True
                with self.without_versioning():
                    self.both_sides(op, join)
            else:
                self.both_sides(op, join)
        self.close()

    def both_sides(self, op: n.If, join: JoinPoint) -> None:
        warp, out = self.warp, self.out
        truth = warp.truth(op.condition)
        join.idle = out.fresh("otherwise")
        self.masked_region(op.then, warp.both(join.entered, truth), join.idle)
        out.start(join.idle, resumable=join.persistent)
        join.idle = join.label
        self.masked_region(op.otherwise, warp.both(join.entered, warp.negated(truth)), join.idle)

    def masked_region(self, region: n.Region, mask: Vector, skip: str) -> None:
        """Emits `region` under `mask`. If the mask is empty, it jumps to `skip`, unless the region is very cheap."""
        warp, out = self.warp, self.out
        if len(region.ops) > _MAX_SPECULATED or not all(isinstance(op, n.Prim) and op.op in CHEAP for op in region.ops):
            if mask.all_false is not None:
                out.jump_unless(out.invert(mask.all_false), skip)
            out.jump_unless(warp.any(mask), skip)
        warp.mask = mask
        self.region(region)
