"""Looks for calls in which a suspected collective does fail, by running the kernel on made-up arguments.

The check of collectives shows only that a raw mask *may* be wrong, or that an undefined value *may* be used. A run that
fails there is a witness. A run that first fails in another way, as at an index or an `assert`, is taken for a call that
the kernel is not meant for, and proves nothing. The budget is counted in operations, so the outcome does not depend on
the machine.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np

from lanewise.checks.collectives.suspects import Suspect
from lanewise.devices.base import Launch
from lanewise.devices.debug.interpreter import Interpreter
from lanewise.devices.debug.sample_launches import sample_launches
from lanewise.devices.debug.state import LaunchState, Mask, Slots, Step
from lanewise.diagnostics.errors import InternalError, KernelError
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel, unflatten
from lanewise.ir.walk import results_of

_LAUNCHES = 128
_STEPS_IN_ALL = 150_000
_STEPS_IN_A_RUN, _STEPS_IN_A_LONG_RUN = 4_000, 50_000
_LONG_RUN_PERIOD = 32
_ELEMENTS_IN_A_STEP = 1000
"""Filling this many takes about as long as one operation."""


class _Abandoned(Exception):
    """The run can show nothing more."""


def run_trials(kernel: Kernel, suspects: Collection[Suspect]) -> dict[Suspect, Launch]:
    """A witness's arrays hold what they did before the run."""
    interpreter = _TrialInterpreter(kernel)
    body, steps_left = interpreter.region(kernel.body), _STEPS_IN_ALL
    witnesses: dict[Suspect, Launch] = {}
    with np.errstate(all="ignore"):
        for number, launch in enumerate(sample_launches(kernel, _LAUNCHES)):
            steps = _STEPS_IN_A_RUN if (number + 1) % _LONG_RUN_PERIOD else _STEPS_IN_A_LONG_RUN
            state = _TrialState(kernel, interpreter.slots, launch, suspects, steps)
            blocks = math.prod(launch.grid)
            with suppress(_Abandoned, KernelError, InternalError):
                for block in sorted({0, min(1, blocks - 1), blocks - 1}):
                    state.begin_block(unflatten(block, launch.grid))
                    body(state, state.everyone)
            witnesses |= dict.fromkeys(state.failed.intersection(suspects).difference(witnesses), launch)
            interpreter.settle(witnesses)
            elements = sum(array.owner.size for array in launch.arrays)
            steps_left -= steps - state.steps_left + elements // _ELEMENTS_IN_A_STEP
            if steps_left <= 0 or witnesses.keys() >= set(suspects):
                break
    return witnesses


class _TrialState(LaunchState):
    """Works on copies of the written arrays, and does not look for races or unwritten memory."""

    def __init__(self, kernel: Kernel, slots: Slots, launch: Launch, suspects: Collection[Suspect], steps: int) -> None:
        arrays = list(launch.arrays)
        for position, buffer in enumerate(kernel.arrays):
            if buffer.writable:
                owner = arrays[position].owner.copy()
                arrays[position] = arrays[position]._replace(address=owner.ctypes.data, owner=owner)
        super().__init__(kernel, slots, launch._replace(arrays=tuple(arrays)))
        for memory in self.memory.values():
            memory.shadow = memory.written = None
        self.suspects, self.steps_left = suspects, steps
        self.failed: set[Suspect] = set()

    def note(self, fault: Suspect) -> None:
        """After a suspect has failed, the run goes on through any fault, so that one check reports all of them."""
        if not self.failed and fault not in self.suspects:
            raise _Abandoned
        self.failed.add(fault)

    def report_undefined(self, error: KernelError, shuffle: n.Collective) -> None:
        self.note(Suspect(shuffle.span, "undefined-value"))

    def take_step(self) -> None:
        self.steps_left -= 1
        if self.steps_left < 0 or self.failure is not None:
            raise _Abandoned

    def back_edge(self) -> None:
        self.take_step()


class _TrialInterpreter(Interpreter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._settled: set[Span] = set()

    def settle(self, confirmed: Iterable[Suspect]) -> None:
        """Takes the results of these shuffles for defined from now on. A value has one mark, which can hide another."""
        self._settled.update(suspect.span for suspect in confirmed if suspect.fault == "undefined-value")

    def step(self, op: n.Op) -> Step | None:
        # What a clock, an actor's host or the other blocks would give cannot be made up.
        step = _abandon if isinstance(op, n.Service | n.Clock | n.GridBarrier) else super().step(op)
        if step is None:
            return None
        zeros = {self.slots(result): np.zeros(1, result.type.dtype) for result in results_of(op)}
        marks = [self.slots.mark(result) for result in op.results] if isinstance(op, n.Collective) else []

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            assert isinstance(state, _TrialState)
            state.take_step()
            try:
                remaining = mask if isinstance(op, n.Print) else step(state, mask)
            except KernelError:
                if not isinstance(op, n.Collective | n.Barrier):
                    raise
                state.note(Suspect(op.span, "members"))
                for slot, zero in zeros.items():
                    state.values[slot] = zero
                return mask
            for slot in marks if marks and op.span in self._settled else ():
                state.values[slot] = np.zeros(1, np.int64)
            return remaining

        return run


def _abandon(state: LaunchState, mask: Mask) -> None:
    raise _Abandoned
