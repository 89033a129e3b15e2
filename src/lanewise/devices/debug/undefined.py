"""Tracks the undefined values that shuffles read from absent lanes, and reports the first use of one.

Beside each value that may be undefined goes a *mark* for each thread: 0, or the number of the read that it came from.
Arithmetic, variables, shuffles and broadcasts pass the marks on, and anything else is a use.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from lanewise.devices.debug.state import LaunchState, Mask, Slots, Step
from lanewise.diagnostics.diagnostic import Note
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import Lanes
from lanewise.ir.types import boolean
from lanewise.ir.values import Operand
from lanewise.ir.walk import operands_of

_LANES = 64


def mark_of_read(number: int, lanes: Lanes) -> Lanes:
    """The marks for reads of these absent lanes by the shuffle that `Slots.partial_shuffles` has at `number`."""
    return 1 + number * _LANES + lanes


def tracked(op: n.Op, step: Step, slots: Slots) -> Step:
    """`step`, after it has checked the operands that `op` uses or passed on their marks."""
    if isinstance(op, n.Prim):
        return _passing_on(op, step, slots)
    used = operands_of(op)
    if isinstance(op, n.Loop | n.For):
        used = used[: len(used) - len(op.inits)]
    elif isinstance(op, n.Collective) and op.lane is not None:
        used = used[len(op.args) :]
    return using(op, used, step, slots)


def using(op: n.Op, operands: tuple[Operand, ...], step: Step, slots: Slots) -> Step:
    """`step`, after it has made sure that `operands` are defined."""
    marked = [slots.mark(operand) for operand in operands]

    def run(state: LaunchState, mask: Mask) -> Mask | None:
        for slot in marked:
            if np.count_nonzero(marks := state.values[slot]) and np.count_nonzero(marks := marks * mask):
                threads = marks.nonzero()[0]
                for first in sorted(np.unique((marks[threads] - 1) // _LANES, return_index=True)[1]):
                    _report(state, op, int(threads[first]), int(marks[threads[first]]), slots)
        return step(state, mask)

    return run


def _report(state: LaunchState, use: n.Op, thread: int, mark: int, slots: Slots) -> None:
    number, lane = divmod(mark - 1, _LANES)
    shuffle = slots.partial_shuffles[number]
    text = f"uses a value that `{shuffle.spelling}` read from lane {lane}, which took no part in it"
    help = "read only from lanes that take part, or drop the value where its source does not"
    notes = [Note(use.span, "the undefined value is used here")]
    state.report_undefined(state.finding("inactive-lane", thread, shuffle.span, text, notes, help), shuffle)


def _passing_on(op: n.Prim, step: Step, slots: Slots) -> Step:
    result, args, marked = slots.mark(op.result), slots.all(op.args), [slots.mark(arg) for arg in op.args]
    is_logic = op.op in ("and", "or") and op.result.type is boolean

    def run(state: LaunchState, mask: Mask) -> Mask | None:
        marks = state.read(marked)
        if op.op == "select":
            marks[1:] = [np.where(state.values[args[0]], marks[1], marks[2])]
        elif is_logic:
            # A defined operand may decide the result alone.
            operands = zip(state.read(args), marks, strict=True)
            first, second = ((value != (op.op == "and")) & (mark == 0) for value, mark in operands)
            marks = [marks[0] * ~second, marks[1] * ~first]
        state.values[result] = reduce(np.maximum, marks)
        return step(state, mask)

    return run
