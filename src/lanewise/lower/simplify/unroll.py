"""Decides how much code it is worth to unroll a loop. The simplifier does the unrolling."""

from __future__ import annotations

import math

from lanewise.ir import nodes as n
from lanewise.ir.values import Constant, Operand, Value
from lanewise.ir.walk import constant_range, operands_of, regions_of, results_of, walk

MAX_ITERATIONS = 64
KERNEL_BUDGET = 20_000
"""The operations that unrolling may visit in one kernel, failed attempts included."""
_TO_MAKE_CONSTANTS = 2000
_TO_SAVE_BRANCHES = 256
_TO_FIX_MASKS = 160
_TO_LIFT_BARRIERS = 500
_MAX_ELEMENTS_IN_REGISTERS = 16
"""A CPU has about this many vector registers, and each element of a local array needs at least one."""
_MAX_ITERATIONS_OVER_MEMORY = 8


def unrolling_budget(loop: n.Loop | n.For, small_loops: bool) -> int:
    """The most operations that all iterations together may have: 0 if the loop should stay a loop.

    It pays most where a shuffle's distance or a local array's index becomes a constant. With `small_loops`, it also
    pays where barriers come out of an innermost loop, but not for a local array that is too large for the
    registers. Unrolled, its elements would be copied to the stack and back, which is slower to compile and to run.
    """
    if isinstance(loop, n.For):
        if (indices := constant_range(loop)) is None or indices[MAX_ITERATIONS:]:
            return 0
        if len(indices) <= 1:
            return KERNEL_BUDGET
    elif not any(isinstance(init, Constant) for init in loop.inits):
        return 0
    ops = list(walk(loop.body))
    budget, is_straight = 0, all(isinstance(op, n.Prim | n.Load | n.Store) for op in ops)
    if any(isinstance(op, n.Barrier) for op in ops):
        if small_loops and not any(isinstance(op, n.Loop | n.For) for op in ops):
            budget = _TO_LIFT_BARRIERS
    elif small_loops and any(_indexed_elements(op) > _MAX_ELEMENTS_IN_REGISTERS for op in ops):
        is_short = isinstance(loop, n.For) and indices and len(indices) <= _MAX_ITERATIONS_OVER_MEMORY
        budget = _TO_SAVE_BRANCHES if is_short and is_straight else 0
    elif any(map(_wants_constant, ops)):
        budget = _TO_MAKE_CONSTANTS
    elif small_loops and isinstance(loop, n.For) and (is_straight or _repeats_its_checks(loop, ops)):
        budget = _TO_SAVE_BRANCHES
    elif small_loops and isinstance(loop, n.For) and _is_window(loop, ops):
        budget = _TO_FIX_MASKS
    return 0 if isinstance(loop, n.For) and indices and len(indices) * len(ops) > budget else budget


def _repeats_its_checks(loop: n.For, ops: list[n.Op]) -> bool:
    """Whether the loop is straight-line code but for checks that only its first iteration needs."""
    variant: set[Operand] = {loop.index, *loop.params}
    for op in ops:
        if not isinstance(op, n.Prim | n.Coordinate | n.Load | n.Store | n.Check):
            return False
        if isinstance(op, n.Check):
            if variant.intersection(op.conditions):
                return False
        elif variant.intersection(operands_of(op)) or (isinstance(op, n.Load) and op.place.buffer.writable):
            variant.update(results_of(op))
    return True


def is_guarded(loop: n.Op) -> bool:
    """Whether `loop` is an innermost one of constant length, whose accesses to arrays have branches or checks."""
    if not isinstance(loop, n.For) or not (constant_range(loop) or ())[1:]:
        return False
    ops = list(walk(loop.body))
    if not all(isinstance(op, n.Prim | n.Load | n.Store | n.If | n.Check) for op in ops):
        return False
    accesses = any(isinstance(op, n.Load | n.Store) and op.place.buffer.space != "local" for op in ops)
    return accesses and any(isinstance(op, n.If | n.Check) for op in ops)


def _is_window(loop: n.For, ops: list[n.Op]) -> bool:
    """Whether the loop only loads and computes, under conditions on its index, as the taps of a filter do."""
    computed: set[Operand] = set(loop.params)
    for op in ops:
        if not isinstance(op, n.Prim | n.Load | n.If) or any(type(s.exit) is not n.Yield for s in regions_of(op)):
            return False
        if isinstance(op, n.If) and op.condition in computed:
            return False
        if not isinstance(op, n.Prim) or computed.intersection(op.args):
            computed.update(results_of(op))
    return True


def _wants_constant(op: n.Op) -> bool:
    return _indexed_elements(op) > 0 or (isinstance(op, n.Collective) and isinstance(op.lane, Value))


def _indexed_elements(op: n.Op) -> int:
    """The size of the local array that `op` accesses with a variable index, or else 0."""
    if not isinstance(op, n.Load | n.Store) or op.place.buffer.space != "local":
        return 0
    is_variable = any(isinstance(index, Value) for index in op.place.indices)
    return math.prod(op.place.constant_shape) if is_variable else 0
