"""A thread's coordinates: `lw.thread_idx`, `lw.block_idx`, `lw.lane_idx` and the like."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue
from lanewise.frontend.python.numbers.conversions import natural
from lanewise.ir import nodes as n
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand


def global_index(cx: TypingContext, axis: int) -> Operand:
    first = cx.prim("mul", cx.add_value(n.Coordinate, i64, "block_idx", axis), cx.block[axis])
    return cx.prim("add", first, cx.thread_index(cx.block, axis))


ALONG_AXIS: dict[str, Callable[[TypingContext, int], Operand]] = {
    "thread_idx": lambda cx, axis: cx.thread_index(cx.block, axis),
    "block_idx": lambda cx, axis: cx.add_value(n.Coordinate, i64, "block_idx", axis),
    "block_dim": lambda cx, axis: Constant(i64, cx.block[axis]),
    "grid_dim": lambda cx, axis: cx.add_value(n.Coordinate, i64, "grid_dim", axis),
    "global_idx": global_index,
}


@dataclass(frozen=True)
class Axes(FrontValue):
    name: str

    def describe(self) -> str:
        return f"`lw.{self.name}` (without its `.x`, `.y` or `.z`)"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        if name not in ("x", "y", "z"):
            raise cx.refuse("undefined-name", f"`lw.{self.name}` has `.x`, `.y` and `.z`, but no `.{name}`")
        return natural(ALONG_AXIS[self.name](cx, "xyz".index(name)))


LANE_VALUES: dict[str, Callable[[TypingContext], FrontValue]] = {
    "lane_idx": lambda cx: natural(cx.lane_index(cx.block, cx.warp_size)),
    "warp_idx": lambda cx: natural(cx.prim("floordiv", cx.thread_rank(cx.block), cx.warp_size)),
    "warp_size": lambda cx: natural(Constant(i64, cx.warp_size)),
}
