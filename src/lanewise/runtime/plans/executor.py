"""Runs a plan on a device.

A call on small arrays is dominated by the Python that runs between launches. So a plan is not interpreted step by step:
each step is translated once into a closure, called an action, with all that does not depend on the arguments worked out
in advance. Every operand gets a numbered slot. A run copies the table of constants, adds its inputs, and calls the
actions in order. Only jumps return a position to continue at.

Compilation is lazy. A kernel is compiled when a launch first needs it, once for each layout of its arrays, and a
version of a nest is translated when it is first chosen.

Liveness analysis (`lifetimes.py`) tells each allocation which other arrays are live, so that temporaries can share an
arena (`arena.py`). Whatever a run changes is in its slots and its `RunState`, and it borrows a pair of arenas from a
pool for its stream. So runs on several threads do not disturb each other.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeAlias, assert_never

from lanewise.devices.base import Device, Launch, Program
from lanewise.diagnostics.errors import KernelError, TargetError
from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Kernel, Layout
from lanewise.ir.types import Complex, Record
from lanewise.ir.values import Constant, Operand
from lanewise.language.struct import class_of
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import View
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.plans.allocation import AllocationSlots, allocating, temporaries_in
from lanewise.runtime.plans.arena import Arena
from lanewise.runtime.plans.arithmetic import function_for
from lanewise.runtime.plans.lifetimes import allocated_in, leading_to, live_before
from lanewise.runtime.plans.runtime_array import RuntimeArray
from lanewise.runtime.plans.short_rows import WORTH_A_COMPILATION, short_sizes, with_sizes
from lanewise.runtime.plans.state import RunState, Slots

Action: TypeAlias = Callable[[Slots, RunState], int | None]
"""Executes one step. Returns the position of the next action if it jumps, and otherwise None."""


class Compiler(Protocol):
    """Compiles a plan's kernels. It is passed in because the compiler is in a higher layer."""

    def program(self, kernel: Kernel, device: Device, layout: Layout) -> Program: ...

    def lock(self) -> AbstractContextManager[None]: ...


class Executor:
    """A plan, prepared for one device. Any number of threads may run it at once."""

    def __init__(
        self,
        plan: p.Plan,
        device: Device,
        compiler: Compiler,
        limit: int | None = None,
        max_kept_bytes: float = math.inf,
    ) -> None:
        """`limit` caps an arena's bytes. An arena larger than `max_kept_bytes` frees its memory after each run."""
        self.plan, self.device, self.gpu, self._compiler = plan, device, gpu_of(device), compiler
        self._limit, self._most_to_keep = limit, max_kept_bytes
        self._slots: dict[Operand, int] = {}
        self._idle: dict[int, list[tuple[Arena, Arena]]] = {}
        """The pairs of device and host arenas that no run is using, by stream."""
        self._results = leading_to(p.contents(plan.result), plan.steps)
        self._inputs = self._many([*plan.sizes.values(), *plan.scalars, *plan.arrays])
        self._result_slots = self._many(p.contents(plan.result))
        self._body = self._block(plan.steps, allocated_in(plan.steps) & set(p.contents(plan.result)))
        self._result = self._unpacker(plan.result, as_result=True)
        self._constants = self._constants_so_far()

    def run(self, inputs: Iterable[Any], state: RunState) -> Any:
        """Runs the plan and returns its result. `inputs` are its sizes, scalars and arrays, in that order."""
        slots = self._constants.copy()
        slots.update(zip(self._inputs, inputs, strict=True))
        idle = self._idle.setdefault(state.stream.handle, [])
        try:
            state.arenas = idle.pop()
        except IndexError:
            host = Arena(None, state.stream, self._limit)
            state.arenas = host if self.gpu is None else Arena(self.gpu, state.stream, self._limit), host
        try:
            self._body(slots, state)
            if state.trace is not None:
                state.trace.exclude(temporaries_in(self._result_slots, slots))
            return self._result(slots, state)
        except (MemoryError, TargetError):
            for arena in state.arenas:
                arena.reset()
            raise
        finally:
            for arena in state.arenas:
                arena.finish(self._most_to_keep)
            idle.append(state.arenas)

    def _slot(self, operand: Operand) -> int:
        return self._slots.setdefault(operand, len(self._slots))

    def _many(self, operands: Iterable[Operand]) -> list[int]:
        return [self._slot(operand) for operand in operands]

    def _constants_so_far(self) -> Slots:
        return {slot: operand.value for operand, slot in self._slots.items() if isinstance(operand, Constant)}

    def _block(self, steps: Sequence[p.Step], live_after: Set[Operand]) -> Action:
        """Translates a list of steps into one action. `live_after` are the arrays that are still live after it."""
        arrays = allocated_in(steps) | live_after
        live = live_before(steps, arrays, live_after)
        # A dummy action takes position 0, so that the position which a jump returns is never false.
        places, actions = dict[n.Label, int](), list[Action]([lambda slots, state: None])
        for position, step in enumerate(steps):
            if isinstance(step, n.Label):
                places[step] = len(actions)
            else:
                actions.append(self._action(step, places, live[position], arrays))
        end = len(actions)

        def block(slots: Slots, state: RunState) -> None:
            at = 1
            while at < end:
                at = actions[at](slots, state) or at + 1

        def straight_block(slots: Slots, state: RunState) -> None:
            for action in actions:
                action(slots, state)

        return block if places else straight_block

    def _action(self, step: p.Step, places: dict[n.Label, int], live: Set[Operand], arrays: Set[Operand]) -> Action:
        reads, defines = self._many(p.reads_of(step)), self._many(p.defined_by(step))
        match step:
            case p.Compute():
                return _computing(function_for(step), reads, defines[0])
            case p.Assign():
                return lambda slots, state: slots.update(zip(defines, [slots[slot] for slot in reads], strict=True))
            case p.Jump(to):
                return lambda slots, state: None if slots[reads[0]] else places[to]
            case p.Trim():
                return _computing(RuntimeArray.trimmed, reads, defines[0])
            case p.ReadScalar(field=field):
                return lambda slots, state: slots.__setitem__(
                    defines[0], slots[reads[0]].scalar(tuple([slots[slot] for slot in reads[1:]]), field, state.stream)
                )
            case p.CheckOrPrint():
                return partial(self._report, step, reads[: len(step.conditions)], reads[len(step.conditions) :])
            case p.Copy():
                return partial(_copy, reads[0], reads[1])
            case p.Stage(name):
                return _starting_stage(name, self._many(live))
            case p.Allocate():
                return allocating(
                    step,
                    AllocationSlots(defines[0], reads, self._many(live), self._many(arrays - live)),
                    None if step.on_host else self.gpu,
                    self.plan.name,
                    is_result=step.result in self._results,
                )
            case p.LaunchKernel():
                return self._launching(step)
            case p.Call():
                return self._calling(step, defines)
            case p.Choose():
                return self._choosing(step, live)
            case n.Label():
                raise AssertionError("a label has no action")
        assert_never(step)

    def _report(
        self, step: p.CheckOrPrint, conditions: list[int], values: list[int], slots: Slots, state: RunState
    ) -> None:
        site = step.site
        if site.code == "print":
            sys.stdout.write(site.text([slots[slot] for slot in values]))
        elif not all(slots[slot] for slot in conditions):
            numbers = [slots[slot] for slot in values]
            message = f"{'it' if state.stage else f'`{self.plan.name}`'} {site.text(numbers)}"
            raise KernelError(site.code, message, site.span, (0, 0, 0), (0, 0, 0), numbers)

    def _launching(self, step: p.LaunchKernel) -> Action:
        kernel, programs = step.kernel, dict[Hashable, Program]()
        blocks, iterations = self._slot(step.blocks), self._slot(step.iterations)
        size_slots, scalar_slots, array_slots = map(self._many, (step.sizes, step.scalars, step.arrays))

        def launch(slots: Slots, state: RunState) -> None:
            if not (count := slots[blocks]):
                return
            sizes, arrays = [slots[slot] for slot in size_slots], [slots[slot].launch_info() for slot in array_slots]
            largest = max(count * kernel.block[0], 0, *sizes)
            if largest >= SIZE_LIMIT or not 0 < count <= MAX_GRID[0] or min(sizes, default=0) < 0:
                message = f"`{self.plan.name}` makes an array of more elements than a launch can have"
                raise KernelError("size-mismatch", message, kernel.span, (0, 0, 0), (0, 0, 0))
            arguments, dense_axes, are_small, are_huge = zip(*arrays, strict=True) if arrays else ((),) * 4
            key = (largest < SMALL_LIMIT and all(are_small), any(are_huge), *dense_axes)
            for argument in arguments:
                sizes += argument.shape
            is_large = count * slots[iterations] >= WORTH_A_COMPILATION
            fixed = short_sizes(sizes, [argument.shape for argument in arguments]) if is_large else ()
            if (program := programs.get((key, fixed))) is None:
                exact = with_sizes(kernel, fixed) if fixed else kernel
                program = programs[key, fixed] = self._compiler.program(exact, self.device, layout_for(exact, *key))
            scalars = tuple([slots[slot] for slot in scalar_slots])
            call = Launch((count, 1, 1), tuple(sizes), scalars, arguments, state.stream.handle)
            program.launch_with(call, slots[iterations])
            if state.trace is not None:
                state.trace.launches += 1

        return launch

    def _calling(self, step: p.Call, results: list[int]) -> Action:
        callee = step.callee
        parts = [self._unpacker(value, as_result=False) for _, value in step.arguments]
        names, launches = [name for name, _ in step.arguments], int(step.is_launch)
        plain = [self._slot(value) for _, value in step.arguments if not isinstance(value, p.Packed)]
        is_plain = step.by_position and len(plain) == len(parts) and step.shape is None
        shape = step.shape and self._unpacker(step.shape, as_result=False)

        def call(slots: Slots, state: RunState) -> None:
            if is_plain:
                arguments = []
                for slot in plain:  # A comprehension would be one more call.
                    arguments.append(it.user_array if type(it := slots[slot]) is RuntimeArray else it)
                given = callee(*arguments)
            else:
                arguments = [part(slots, state) for part in parts]
                entry = callee[shape(slots, state)] if shape else callee
                given = entry(*arguments) if step.by_position else entry(**dict(zip(names, arguments, strict=True)))
            if results:
                for slot, result in zip(results, given, strict=True):
                    slots[slot] = RuntimeArray(result) if isinstance(result, View) else result
            if state.trace is not None:
                state.trace.launches += launches

        return call

    def _choosing(self, step: p.Choose, live: Set[Operand]) -> Action:
        measure_slots, versions = self._many(step.measures), dict[str, tuple[Action, Slots]]()

        def choose(slots: Slots, state: RunState) -> None:
            measures = tuple([slots[slot] for slot in measure_slots])
            name = (state.choose and state.choose(step, measures)) or step.ranked(*measures)[0]
            if name not in versions:
                with self._compiler.lock():
                    block = self._block(p.without_unused(step.versions[name](), ()), live)
                    versions[name] = block, self._constants_so_far()
            if state.trace is not None:
                state.trace.choices.append((step, measures, name))
            block, constants = versions[name]
            slots.update(constants)
            block(slots, state)

        return choose

    def _unpacker(self, value: p.HostValue, *, as_result: bool) -> Callable[[Slots, RunState], Any]:
        """Builds a function that reads `value` from the slots, either as a result or as an argument for a callee."""
        if isinstance(value, p.Packed):
            parts = [self._unpacker(part, as_result=as_result) for part in value.parts]
            if isinstance(kind := value.kind, Complex):
                return lambda slots, state: kind(complex(*[part(slots, state) for part in parts]))
            make = class_of(value.kind) if isinstance(value.kind, Record) else value.kind or (lambda *items: items)
            return lambda slots, state: make(*[part(slots, state) for part in parts])
        slot, scalar = self._slot(value), value.type.dtype.type
        if as_result:
            return lambda slots, state: (
                state.export_result(it) if type(it := slots[slot]) is RuntimeArray else scalar(it)
            )
        return lambda slots, state: it.user_array if type(it := slots[slot]) is RuntimeArray else it


def layout_for(kernel: Kernel, small: int, huge: int, *dense_axes: int) -> Layout:
    arrays = list(zip(kernel.arrays, dense_axes, strict=True))
    packed = tuple(
        buffer.name for buffer, count in arrays if count > 1 and buffer.shape[1:] and buffer.shape[-1].constant
    )
    return Layout(tuple(buffer.name for buffer, count in arrays if count), bool(small), packed, bool(huge))


def _computing(function: Callable[..., Any], reads: Sequence[int], target: int) -> Action:
    if len(reads) == 2:
        a, b = reads
        return lambda slots, state: slots.__setitem__(target, function(slots[a], slots[b]))
    return lambda slots, state: slots.__setitem__(target, function(*[slots[slot] for slot in reads]))


def _copy(source: int, target: int, slots: Slots, state: RunState) -> None:
    transfer.copy(slots[target].view, slots[source].view, state.stream)
    if state.trace is not None:
        state.trace.copies += 1


def _starting_stage(name: str, live: Sequence[int]) -> Action:
    def begin(slots: Slots, state: RunState) -> None:
        state.stage = name
        if state.on_stage is not None:
            state.on_stage(name)
        if state.trace is not None:
            state.trace.begin_stage(name, temporaries_in(live, slots))

    return begin
