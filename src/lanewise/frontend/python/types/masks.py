"""`lw.LaneMask`: a set of the lanes of a tile or warp."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Number
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.ir.types import i64, u64
from lanewise.ir.values import Operand


@dataclass(frozen=True, eq=False, repr=False)
class Mask(FrontValue):
    bits: Operand
    members: Operand
    """The group that voted. `~` stays within it."""
    width: int

    description = "a `LaneMask`"

    def truth(self, cx: TypingContext) -> Operand:
        return cx.prim("ne", self.bits, 0)

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        if name == "bits":
            return Number(self.bits)
        if name in ("count", "first", "has", "count_below"):
            return Builtin(name, partial(getattr(Mask, name), self))
        return super().attribute(cx, name)

    def operate(self, cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
        if op == "not":
            return replace(self, bits=cx.prim("xor", self.bits, self.members))
        match operands:
            case [Mask() as a, Mask() as b] if op in ("and", "or", "xor", "eq", "ne"):
                if a.width != b.width:
                    raise cx.refuse("type-mismatch", f"these masks count {a.width} and {b.width} lanes")
                result, is_test = cx.prim(op, a.bits, b.bits), op in ("eq", "ne")
                return Number(result) if is_test else Mask(result, cx.prim("or", a.members, b.members), a.width)
        return None

    def count(self, cx: TypingContext) -> FrontValue:
        return Number(cx.prim("popc", self.bits), natural=True)

    def first(self, cx: TypingContext) -> FrontValue:
        return Number(cx.prim("sub", cx.prim("ffs", self.bits), 1))

    def has(self, cx: TypingContext, lane: FrontValue) -> FrontValue:
        position = cx.convert(emit_as(cx, integer(cx, lane, "a lane"), i64), u64)
        return Number(cx.prim("ne", cx.prim("and", cx.prim("shr", self.bits, position), 1), 0))

    def count_below(self, cx: TypingContext) -> FrontValue:
        return Number(count_below(cx, self.bits, self.width), natural=True)


def count_below(cx: TypingContext, bits: Operand, width: int) -> Operand:
    lane = cx.convert(cx.lane_index(cx.block, width), u64)
    return cx.prim("popc", cx.prim("and", bits, cx.prim("sub", cx.prim("shl", 1, lane), 1)))
