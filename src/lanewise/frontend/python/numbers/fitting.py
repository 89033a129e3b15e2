"""The range of an integer as its expression shows it, so that one that fits a narrower type needs no conversion.

Guards and `requires` play no part: whether a program has a type error should not depend on what a prover finds.
"""

from __future__ import annotations

from lanewise.frontend.python.core.context import TypingContext
from lanewise.ir.kernel import MAX_GRID
from lanewise.ir.prim_ranges import full_range, unwrapped_range
from lanewise.ir.values import Constant, Operand, Value
from lanewise.logic import ranges
from lanewise.logic.ranges import Range

_MAX_DEPTH = 64


def expression_range(cx: TypingContext, operand: Operand) -> Range:
    return _Ranges(cx).of(operand, _MAX_DEPTH)


class _Ranges:
    def __init__(self, cx: TypingContext) -> None:
        self.cx = cx
        self.found: dict[Value, Range] = {}

    def of(self, operand: Operand, depth: int) -> Range:
        full = full_range(operand.type)
        if operand.type.is_float or depth == 0:
            return full
        if isinstance(operand, Constant):
            return int(operand.value), int(operand.value)
        if operand not in self.found:
            span = self.unwrapped(operand, depth - 1)
            self.found[operand] = span if span is not None and ranges.within(span, full) else full
        return self.found[operand]

    def unwrapped(self, value: Value, depth: int) -> Range | None:
        cx = self.cx
        if (prim := cx.prims.get(value)) and prim.op != "select":
            return unwrapped_range(prim, [self.of(arg, depth) for arg in prim.args])
        if choices := prim.args[1:] if prim else cx.phis.get(value):
            spans = [self.of(choice, depth) for choice in choices]
            return min(low for low, _ in spans), max(high for _, high in spans)
        if coordinate := cx.coordinates.get(value):
            count = (cx.block if coordinate.kind == "thread_idx" else MAX_GRID)[coordinate.axis]
            return (1, count) if coordinate.kind == "grid_dim" else (0, count - 1)
        if bounds := cx.loop_bounds.get(value):
            return ranges.of_counter(*(self.of(bound, depth) for bound in bounds))
        return None
