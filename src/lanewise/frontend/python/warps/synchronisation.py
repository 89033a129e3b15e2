"""The `lw.` functions that make groups, wait at barriers, order memory and tell the time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal

from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import NONE, FrontValue, Number
from lanewise.frontend.python.numbers.arithmetic import truth
from lanewise.frontend.python.numbers.conversions import emit_as, integer
from lanewise.frontend.python.types import handles
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.warps.groups import raw_bits
from lanewise.ir import nodes as n
from lanewise.ir.types import boolean, i32, i64, u32, u64
from lanewise.ir.values import TRUE, Block, Subset, Value


@dataclass(frozen=True)
class _Grid(FrontValue):
    description = "the grid"

    def attribute(self, cx: TypingContext, name: str) -> FrontValue:
        if name != "sync":
            help = "it has only `sync()`: see `lw.grid_dim` and `lw.global_idx`, or reduce each block and use an atomic"
            raise cx.refuse("undefined-name", f"the grid has no `{name}`", help)
        return Builtin(name, _grid_barrier)


def _grid_barrier(cx: TypingContext) -> FrontValue:
    cx.add((n.Barrier if all(blocks == 1 for blocks in cx.constant_grid) else n.GridBarrier)(cx.span))
    return NONE


def _warp(cx: TypingContext) -> FrontValue:
    handle = handles.whole_warp(cx.warp_size)
    handle.demand_usable(cx)
    return handle


def _with_diverged(
    cx: TypingContext, warp: FrontValue, cond: FrontValue, then_fn: FrontValue, else_fn: FrontValue
) -> FrontValue:
    if not isinstance(warp, Handle) or isinstance(warp.group, Block):
        raise cx.refuse("type-mismatch", f"`lw.with_diverged` splits a warp, not {warp.describe()}")
    holds = truth(cx, cond)
    yes, no = handles.diverge(cx, warp, holds, None)
    result = cx.branch(holds, lambda: cx.call(then_fn, [yes]), lambda: cx.call(else_fn, [no]))
    handles.restore_parent(cx, yes, no)
    return result


def _barrier(cx: TypingContext) -> FrontValue:
    cx.add(n.Barrier(cx.span))
    return NONE


def _voting_barrier(vote: Literal["count", "and", "or"], cx: TypingContext, predicate: FrontValue) -> FrontValue:
    result = Value(i32 if vote == "count" else boolean)
    cx.add(n.Barrier(cx.span, (result,), vote, truth(cx, predicate)))
    return Number(result, natural=vote == "count")


def _fence(scope: Literal["block", "device", "system"], cx: TypingContext) -> FrontValue:
    cx.add(n.Fence(cx.span, scope))
    return NONE


def _sleep(cx: TypingContext, nanoseconds: FrontValue) -> FrontValue:
    wanted = emit_as(cx, integer(cx, nanoseconds, "a delay"), i64)
    cx.add(n.Sleep(cx.span, cx.convert(cx.prim("min", cx.prim("max", wanted, 0), u32.highest), u32)))
    return NONE


SYNCHRONISATION: dict[str, Implementation] = {
    "grid": lambda cx: _Grid(),
    "block": lambda cx: Handle(Block()),
    "warp": _warp,
    "active_lanes": lambda cx: Handle(Subset(cx.warp_size, cx.add_value(n.ActiveLanes, u64), TRUE, None)),
    "unsafe.warp_active_mask": lambda cx: raw_bits(cx, cx.add_value(n.ActiveLanes, u64)),
    "merge": handles.merge,
    "with_diverged": _with_diverged,
    "sync_threads": _barrier,
    "sync_threads_count": partial(_voting_barrier, "count"),
    "sync_threads_and": partial(_voting_barrier, "and"),
    "sync_threads_or": partial(_voting_barrier, "or"),
    "thread_fence": partial(_fence, "device"),
    "thread_fence_block": partial(_fence, "block"),
    "thread_fence_system": partial(_fence, "system"),
    "clock": lambda cx: Number(cx.convert(cx.add_value(n.Clock, i64), u32)),
    "clock64": lambda cx: Number(cx.add_value(n.Clock, i64)),
    "nanosleep": _sleep,
}
