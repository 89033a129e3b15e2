"""Goes from one row to the next without dividing.

In `x, y, c = i % w, i // w % h, i // (w * h)`, the next row has the same `c` and the next `y`, until the plane ends. So
the rows of a plane are counted once, and the head of each follows from that of the first by additions.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lanewise.codegen.llvm.emit.writer import I64, Reg, literal
from lanewise.codegen.llvm.schedule.rows import RowPlan
from lanewise.codegen.llvm.values.prims import scalar_prim
from lanewise.codegen.llvm.values.warp import WarpState
from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand

_MAX_ROWS = 1 << 12


class RowSteps:
    def __init__(self, warp: WarpState, plan: RowPlan, scalars: dict[Operand, Reg]) -> None:
        """`scalars` is the head of a plane's first thread."""
        self.warp, self.out, self.plan, self.scalars = warp, warp.out, plan, scalars
        assert plan.innermost is not None
        self.inner = plan.innermost
        self.restarting: set[Operand] = set()
        """The columns that are zero at the start of each later row."""
        self.counting: set[Operand] = set()
        """The values that grow by one from row to row."""
        self.limits: list[n.Prim] = []
        """The divisions of such values, whose quotients must stay the same."""
        rising: set[Operand] = {plan.global_index}
        self.stays_in_row = False
        """Whether another division reads a column that may start again, so that a plane must end with its row."""
        for op in plan.head:
            is_fixed = all(isinstance(arg, Constant) or arg in plan.fixed for arg in op.args[1:])
            is_division, source = op.op in ("floordiv", "mod"), op.args[0]
            if is_division and op.args == self.inner.args:
                (self.restarting if op.op == "mod" else self.counting).add(op.result)
            elif is_division and source in plan.columns:
                self.stays_in_row |= source not in rising
                rising.update([op.result] if op.op == "mod" else [])
            elif op.op == "convert" and source in rising and op.result in plan.columns:
                rising.add(op.result)
            elif source in self.counting and op.op == "convert" and op.result.type.bits >= 32 and op.exact:
                self.counting.add(op.result)
            elif source in self.counting and is_division and is_fixed and not op.result.type.is_signed:
                self.limits.append(op)
                self.counting.update([op.result] if op.op == "mod" else [])

    def scalar(self, operand: Operand) -> Reg:
        return self.scalars.get(operand) or self.warp.scalar(operand)

    def room(self, division: n.Prim) -> Reg:
        """How many values of the dividend, from this one on, share the quotient."""
        top, bottom = map(self.scalar, division.args)
        remainder = scalar_prim(self.warp, replace(division, op="mod"), [top, bottom])
        return self.out.resize(self.out.binary("sub", bottom, remainder), "i64", signed=False)

    def threads_left(self) -> Iterator[Reg]:
        """Numbers of threads, of which the least is how many are left in the plane."""
        out, first_row = self.out, self.room(self.inner)
        if self.stays_in_row:
            yield first_row
        for op in {op.args: op for op in self.plan.divisions if op.args != self.inner.args}.values():
            yield self.room(op)
        for op in {op.args: op for op in self.limits}.values():
            further = out.call(I64, "llvm.usub.sat", self.room(op), literal(I64, 1))
            further = out.call(I64, "llvm.umin", further, literal(I64, _MAX_ROWS))
            yield out.binary("add", first_row, out.binary("mul", further, self.length()))

    def length(self) -> Reg:
        return self.out.resize(self.scalar(self.inner.args[1]), "i64", signed=False)

    def head(self, rows: Reg, threads: Reg) -> dict[Operand, Reg]:
        """The head after that many more rows, which have that many threads."""
        out, plan, first = self.out, self.plan, self.scalars
        scalars = dict(first)

        def grown(value: Operand, by: Reg) -> Reg:
            return out.binary("add", first[value], out.resize(by, first[value].type.element))

        scalars[plan.global_index] = grown(plan.global_index, threads)
        for op in plan.head:
            args = [scalars.get(arg) or self.warp.scalar(arg) for arg in op.args]
            if op.result in self.restarting:
                scalars[op.result] = out.select(out.binary("icmp eq", rows, 0), first[op.result], 0)
            elif op.result in self.counting:
                scalars[op.result] = grown(op.result, rows)
            elif any(op is division for division in plan.divisions):
                scalars[op.result] = grown(op.result, threads) if op.op == "mod" else first[op.result]
            elif args != list(map(self.scalar, op.args)) and not any(op is limit for limit in self.limits):
                scalars[op.result] = scalar_prim(self.warp, op, args)
        return scalars
