"""Runs a kernel with grid barriers: each block in turn runs to its next one, and waits there as a generator.

Only the control flow around those barriers is interpreted here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import suppress
from copy import copy
from typing import TypeAlias

import numpy as np

from lanewise.analysis.grid_barriers import grid_barriers, holds_grid_barrier, live_across
from lanewise.devices.base import Launch, Program
from lanewise.devices.debug.interpreter import Interpreter, arrive, iterations, join, next_iteration, resume
from lanewise.devices.debug.memory import BufferMemory, dense
from lanewise.devices.debug.races.pending_copies import PendingCopies
from lanewise.devices.debug.state import Arrival, BlockAborted, LaunchState, Mask, Step
from lanewise.devices.phased import missed_grid_barrier
from lanewise.diagnostics.errors import KernelError
from lanewise.ir import nodes as n
from lanewise.ir.kernel import Kernel, unflatten
from lanewise.ir.walk import defined_in

_Run: TypeAlias = Generator[n.GridBarrier, None, "Mask | None"]
_Resumable: TypeAlias = Callable[[LaunchState, Mask], _Run]
_FIRST = (0, 0, 0)
_NOTHING = np.zeros(1, np.bool_)


class GridProgram(Program):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.interpreter = kernel, Interpreter(kernel)
        self.slots = self.interpreter.slots
        self.body = self.region(kernel.body)
        defined = defined_in(kernel.body.ops)
        self.dead = {
            id(path[0].op): self.slots.all(defined.difference(live_across(path))) for path in grid_barriers(kernel.body)
        }
        """What a block need not keep while it waits at each barrier."""

    def launch(self, launch: Launch) -> None:
        grid = LaunchState(self.kernel, self.slots, launch)
        states = [_for_block(grid, number) for number in range(math.prod(launch.grid))]
        runs = [self.body(state, state.everyone) for state in states]
        while True:
            reached = [self.advance(state, run) for state, run in zip(states, runs, strict=True)]
            if (waiting := next((at for at, barrier in enumerate(reached) if barrier), None)) is None:
                return
            for state, other in zip(states, reached, strict=True):
                if (barrier := reached[waiting]) and other is not barrier:
                    threads = (_FIRST, states[waiting].block), (_FIRST, state.block)
                    raise missed_grid_barrier(barrier.span, *threads, other.span if other else None)
            grid.happens_before.begin_grid()
            for memory in grid.memory.values():
                if memory.shadow is not None:
                    memory.shadow.forget()

    def advance(self, state: LaunchState, run: _Run) -> n.GridBarrier | None:
        """Runs one block to its next barrier, or to its end."""
        state.happens_before.begin_block()
        barrier = None
        try:
            with np.errstate(all="ignore"), suppress(BlockAborted):
                barrier = next(run, None)
        except KernelError as finding:
            state.failure = state.failure or finding
        if state.failure is not None:
            raise state.failure.with_traceback(None)
        for slot in self.dead[id(barrier)] if barrier else range(len(state.values)):
            state.values[slot] = _NOTHING
        return barrier

    def region(self, region: n.Region) -> _Resumable:
        plain = self.interpreter
        steps: list[tuple[_Resumable | None, Step | None]] = []
        for op in region.ops:
            if holds_grid_barrier(op):
                steps.append((self.op(op), None))
            elif step := plain.step(op):
                steps.append((None, plain.tracked(op, step)))
        if not isinstance(region.exit, n.Yield):
            steps.append((None, plain.exit(region.exit)))

        def run(state: LaunchState, mask: Mask) -> _Run:
            for inner, step in steps:
                remaining = (yield from inner(state, mask)) if inner else step(state, mask) if step else mask
                if remaining is None:
                    return None
                mask = remaining
            return mask

        return run

    def op(self, op: n.Op) -> _Resumable:
        if isinstance(op, n.GridBarrier):
            return lambda state, mask: _wait(op, state, mask)
        assert isinstance(op, n.If | n.Scope | n.Loop | n.For)
        return self.branch(op) if isinstance(op, n.If) else self.scope(op) if isinstance(op, n.Scope) else self.loop(op)

    def branch(self, op: n.If) -> _Resumable:
        condition, results = self.slots(op.condition), self.slots.carried(op.results)
        sides = [
            (self.region(side), self.slots.carried(side.exit.values if isinstance(side.exit, n.Yield) else ()))
            for side in (op.then, op.otherwise)
        ]

        def run(state: LaunchState, mask: Mask) -> _Run:
            arrival: Arrival | None = None
            taken = mask & state.values[condition]
            for (body, yielded), threads in zip(sides, (taken, mask ^ taken), strict=True):
                if threads.any() and (remaining := (yield from body(state, threads))) is not None:
                    arrival = join(state, arrival, (remaining, state.read(yielded)))
            return resume(state, arrival, results)

        return run

    def scope(self, op: n.Scope) -> _Resumable:
        body, results = self.region(op.body), self.slots.carried(op.results)

        def run(state: LaunchState, mask: Mask) -> _Run:
            yield from body(state, mask)
            return resume(state, state.arrivals.pop((n.Leave, op.label), None), results)

        return run

    def loop(self, op: n.Loop | n.For) -> _Resumable:
        body, inits = self.region(op.body), self.slots.carried(op.inits)
        params, results = self.slots.carried(op.params), self.slots.carried(op.results)
        index, *bounds = self.slots.all((op.index, op.start, op.stop, op.step)) if isinstance(op, n.For) else (-1,)

        def run(state: LaunchState, mask: Mask) -> _Run:
            looping = resume(state, (mask, state.read(inits)), params)
            positions = iterations(*state.read(bounds)) if bounds else None
            while looping is not None:
                if positions:
                    state.values[index], within = next(positions)
                    if within is not None and (done := looping > within).any():
                        arrive(state, (n.Break, op.label), done, params)
                        if not (looping := looping & within).any():
                            break
                yield from body(state, looping)
                looping = next_iteration(state, op.label, params)
            return resume(state, state.arrivals.pop((n.Break, op.label), None), results)

        return run


def _wait(barrier: n.GridBarrier, state: LaunchState, mask: Mask) -> _Run:
    if not mask.all():
        threads = ((state.coordinates(thread), state.block) for thread in (int(mask.argmax()), int(mask.argmin())))
        raise missed_grid_barrier(barrier.span, next(threads), next(threads), None)
    yield barrier
    return mask


def _for_block(grid: LaunchState, number: int) -> LaunchState:
    """A state with values, shared memory and local memory of its own."""
    state = copy(grid)
    state.block, state.values, state.memory = unflatten(number, grid.grid), grid.values[:], dict(grid.memory)
    state.arrivals, state.excused, state.copies = {}, {}, PendingCopies(len(grid.threads))
    for buffer, like in grid.memory.items():
        if buffer.space != "global":
            memory = state.memory[buffer] = BufferMemory(buffer, dense(buffer, like.array.shape))
            memory.shadow = like.shadow
    return state
