"""Compiles a kernel's regions to closures, once: control flow, arithmetic, checks and prints.

Arithmetic cannot fail, so it runs in every thread. The mask applies only to effects, and to values that leave a region.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import count
from typing import assert_never

import numpy as np

from lanewise.devices.debug import accesses, collectives, groups, undefined
from lanewise.devices.debug.deadlock import FIRST_CHECK, CycleDetector
from lanewise.devices.debug.state import Arrival, LaunchState, Mask, Slots, Step
from lanewise.diagnostics.errors import InternalError
from lanewise.ir import nodes as n
from lanewise.ir.evaluate import OPERATORS, Lanes, evaluate
from lanewise.ir.kernel import Kernel
from lanewise.ir.sites import Site
from lanewise.ir.walk import message_values

_TRUE = np.ones(1, np.bool_)


class Interpreter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.slots = Slots(kernel)

    def region(self, region: n.Region) -> Step:
        """Threads go on from a region only by its `Yield`, whose values the owner reads."""
        steps = [self.tracked(op, step) for op in region.ops if (step := self.step(op)) is not None]
        if not isinstance(region.exit, n.Yield):
            steps.append(self.exit(region.exit))

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            for step in steps:
                if (remaining := step(state, mask)) is None:
                    return None
                mask = remaining
            return mask

        return run

    def tracked(self, op: n.Op, step: Step) -> Step:
        if self.kernel.settings.returns_leave and isinstance(op, n.Store | n.Atomic | n.Barrier | n.Collective):
            step = groups.only_before_leaving(op, step)
        return undefined.tracked(op, step, self.slots) if self.slots.partial_shuffles else step

    def step(self, op: n.Op) -> Step | None:
        match op:
            case n.Prim():
                return self.prim(op)
            case n.Coordinate():
                return self.coordinate(op)
            case n.Clock():
                return self.define(self.slots(op.result), lambda state: np.array([time.monotonic_ns()]))
            case n.Failed():
                return self.define(self.slots(op.result), lambda state: np.array([state.failure is not None]))
            case n.Check():
                return self.check(op)
            case n.Print():
                return self.print(op)
            case n.Load() | n.Store() | n.Atomic() | n.Clear() | n.Fence():
                return accesses.step(op, self.slots)
            case n.CommitCopies() | n.WaitCopies():
                return accesses.batch_step(op)
            case n.CopyAsync():
                raise InternalError(f"the copy at {op.span} was lowered for a GPU")
            case n.Collective() | n.Barrier() | n.ActiveLanes():
                return collectives.step(op, self.slots, self.region)
            case n.If():
                return self.branch(op)
            case n.Scope():
                return self.scope(op)
            case n.Loop():
                return self.loop(op)
            case n.For():
                return self.counted_loop(op)
            case n.Prefetch() | n.DemandUniform() | n.Sleep():
                return None
            case n.Service():
                raise InternalError(f"`ctx.{op.op}` at {op.span} is outside an actor")
            case n.WideAccess():
                raise AssertionError(f"only a GPU's last pass makes this: {op}")
            case _:
                assert_never(op)

    def define(self, result: int, compute: Callable[[LaunchState], Lanes]) -> Step:
        def run(state: LaunchState, mask: Mask) -> Mask:
            state.values[result] = compute(state)
            return mask

        return run

    def prim(self, op: n.Prim) -> Step:
        result, args = self.slots(op.result), self.slots.all(op.args)
        function = OPERATORS.get(op.op) or (lambda *operands: evaluate(op.op, operands, op.result.type))
        if len(args) != 2:
            return self.define(result, lambda state: function(*[state.values[arg] for arg in args]))
        left, right = args

        def binary(state: LaunchState, mask: Mask) -> Mask:
            values = state.values
            values[result] = function(values[left], values[right])
            return mask

        return binary

    def coordinate(self, op: n.Coordinate) -> Step:
        result, dtype = self.slots(op.result), op.result.type.dtype
        if op.kind == "block_idx":
            return self.define(result, lambda state: np.array([state.block[op.axis]], dtype))
        if op.kind == "grid_dim":
            return self.define(result, lambda state: np.array([state.grid[op.axis]], dtype))
        along_axis = np.indices(self.kernel.block[::-1], dtype)[2 - op.axis].ravel()
        return self.define(result, lambda state: along_axis)

    def check(self, op: n.Check) -> Step:
        result, conditions = self.slots(op.result), self.slots.all(op.conditions)
        site, shown = Site.of(op), self.slots.all(message_values(op.message))

        def run(state: LaunchState, mask: Mask) -> Mask:
            holds = reduce(np.logical_and, state.read(conditions) or [_TRUE])
            failing = mask > holds
            if not np.count_nonzero(failing):
                holds = _TRUE
            elif state.failure is None:
                thread = int(failing.argmax())
                state.failure = site.error(state.numbers(shown, thread), state.coordinates(thread), state.block)
            state.values[result] = holds
            return mask

        return run

    def print(self, op: n.Print) -> Step:
        site, shown = Site.of(op), self.slots.all(message_values(op.message))

        def run(state: LaunchState, mask: Mask) -> Mask:
            sys.stdout.write("".join(site.text(state.numbers(shown, thread)) for thread in state.active(mask)))
            return mask

        return run

    def exit(self, exit: n.Break | n.Continue | n.Leave | n.Return | n.Unreachable) -> Step:
        if isinstance(exit, n.Return):
            return lambda state, mask: None
        if isinstance(exit, n.Unreachable):

            def fail(state: LaunchState, mask: Mask) -> None:
                raise InternalError(f"{state.name(int(mask.argmax()))} reached unreachable code at {exit.span}")

            return fail
        target, carried = (type(exit), exit.label), self.slots.carried(exit.values)
        return lambda state, mask: arrive(state, target, mask, carried)

    def branch(self, op: n.If) -> Step:
        condition, results = self.slots(op.condition), self.slots.carried(op.results)
        then, otherwise = self.side(op.then), self.side(op.otherwise)

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            chosen = state.values[condition]
            if len(chosen) == 1:
                arrival = (then if chosen[0] else otherwise)(state, mask)
            elif not np.count_nonzero(taken := mask & chosen):
                arrival = otherwise(state, mask)
            elif not np.count_nonzero(others := mask ^ taken):
                arrival = then(state, mask)
            else:
                earlier, state.last_split = state.last_split, op.span
                first = then(state, taken)
                state.last_split = op.span
                arrival = join(state, first, otherwise(state, others))
                if arrival is not None and np.count_nonzero(arrival[0]) == np.count_nonzero(mask):
                    state.last_split = earlier
            return resume(state, arrival, results)

        return run

    def side(self, region: n.Region) -> Callable[[LaunchState, Mask], Arrival | None]:
        body = self.region(region)
        yielded = self.slots.carried(region.exit.values) if isinstance(region.exit, n.Yield) else []

        def run(state: LaunchState, mask: Mask) -> Arrival | None:
            remaining = body(state, mask)
            return None if remaining is None else (remaining, state.read(yielded))

        return run

    def scope(self, op: n.Scope) -> Step:
        body, results = self.region(op.body), self.slots.carried(op.results)

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            body(state, mask)
            return resume(state, state.arrivals.pop((n.Leave, op.label), None), results)

        return run

    def loop(self, op: n.Loop) -> Step:
        body, inits = self.region(op.body), self.slots.carried(op.inits)
        params, results = self.slots.carried(op.params), self.slots.carried(op.results)

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            looping = resume(state, (mask, state.read(inits)), params)
            iteration, detector = 0, None
            while looping is not None:
                if iteration >= FIRST_CHECK:
                    detector = detector or CycleDetector(op, state, self.slots)
                    detector.check(iteration, looping)
                body(state, looping)
                looping = next_iteration(state, op.label, params)
                iteration += 1
            return resume(state, state.arrivals.pop((n.Break, op.label), None), results)

        return run

    def counted_loop(self, op: n.For) -> Step:
        body, inits = self.region(op.body), self.slots.carried(op.inits)
        params, results = self.slots.carried(op.params), self.slots.carried(op.results)
        index, bounds = self.slots(op.index), self.slots.all((op.start, op.stop, op.step))
        end = (n.Break, op.label)

        def run(state: LaunchState, mask: Mask) -> Mask | None:
            looping = resume(state, (mask, state.read(inits)), params)
            for position, within in iterations(*state.read(bounds)):
                if looping is None:
                    break
                if within is not None and np.count_nonzero(done := looping > within):
                    arrive(state, end, done, params)
                    if not np.count_nonzero(looping := looping & within):
                        break
                    state.last_split = op.span
                state.values[index] = position
                body(state, looping)
                looping = next_iteration(state, op.label, params)
            return resume(state, state.arrivals.pop(end, None), results)

        return run


def iterations(start: Lanes, stop: Lanes, step: Lanes) -> Iterator[tuple[Lanes, Mask | None]]:
    """Yields for ever: the index, and the threads in which it is within the range, or None if it is so in all."""
    rising = step > 0
    low, high = np.where(rising, start, stop), np.where(rising, stop, start)
    # Unsigned, because the length of a range and the magnitude of its step may not fit the index's type.
    distance = high.astype(np.uint64) - low.astype(np.uint64)
    magnitude = np.abs(step.astype(np.int64)).view(np.uint64)
    length = np.where((low < high) & (step != 0), (distance - 1) // magnitude + 1, 0)
    shortest = int(length.min())
    for iteration in count():
        yield start, None if iteration < shortest else length > iteration
        start = start + step


def arrive(state: LaunchState, target: tuple[type, n.Label], mask: Mask, carried: list[int]) -> None:
    arrival = join(state, state.arrivals.get(target), (mask, state.read(carried)))
    assert arrival is not None
    state.arrivals[target] = arrival


def join(state: LaunchState, first: Arrival | None, second: Arrival | None) -> Arrival | None:
    if first is None or second is None:
        return first or second
    mask = first[0] | second[0]
    values = [a if a is b else np.where(first[0], a, b) for a, b in zip(first[1], second[1], strict=True)]
    return state.everyone if np.count_nonzero(mask) == len(mask) else mask, values


def resume(state: LaunchState, arrival: Arrival | None, slots: list[int]) -> Mask | None:
    if arrival is None:
        return None
    for slot, value in zip(slots, arrival[1], strict=True):
        state.values[slot] = value
    return arrival[0]


def next_iteration(state: LaunchState, label: n.Label, params: list[int]) -> Mask | None:
    state.back_edge()
    return resume(state, state.arrivals.pop((n.Continue, label), None), params)
