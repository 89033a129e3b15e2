"""Decides how much code it is worth to unroll a loop. The simplifier does the unrolling."""

from __future__ import annotations

from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Value
from lanewise.ir.walk import constant_range, walk

MAX_ITERATIONS = 64
KERNEL_BUDGET = 20_000
"""The operations that unrolling may visit in one kernel, failed attempts included."""
_TO_MAKE_CONSTANTS = 2000
_TO_SAVE_BRANCHES = 256
_TO_LIFT_BARRIERS = 500


def unrolling_budget(loop: n.Loop | n.For, small_loops: bool, at_top: bool) -> int:
    """The most operations that all iterations together may have: 0 if the loop should stay a loop.

    It pays most where a shuffle's distance or a local array's index becomes a constant. With `small_loops`, it also
    pays where barriers come to stand at the top of the kernel.
    """
    if isinstance(loop, n.For):
        if (indices := constant_range(loop)) is None or indices[MAX_ITERATIONS:]:
            return 0
        if len(indices) <= 1:
            return KERNEL_BUDGET
    elif not any(isinstance(init, Constant) for init in loop.inits):
        return 0
    ops = list(walk(loop.body))
    budget = 0
    if any(isinstance(op, n.Barrier) for op in ops):
        if small_loops and at_top and not any(isinstance(op, n.Loop | n.For) for op in ops):
            budget = _TO_LIFT_BARRIERS
    elif any(map(_wants_constant, ops)):
        budget = _TO_MAKE_CONSTANTS
    elif small_loops and isinstance(loop, n.For) and all(isinstance(op, n.Prim | n.Load | n.Store) for op in ops):
        budget = _TO_SAVE_BRANCHES
    return 0 if isinstance(loop, n.For) and indices and len(indices) * len(ops) > budget else budget


def _wants_constant(op: n.Op) -> bool:
    match op:
        case n.Load(place=place) | n.Store(place=place):
            return place.buffer.space == "local" and any(isinstance(index, Value) for index in place.indices)
        case n.Collective(lane=Value()):
            return True
    return False
