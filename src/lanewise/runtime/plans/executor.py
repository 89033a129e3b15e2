"""Turns a plan's steps into Python closures once, and runs those."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeAlias

from lanewise.devices.base import Device, Launch, Program
from lanewise.diagnostics.errors import KernelError, TargetError
from lanewise.ir import nodes as n
from lanewise.ir import plan as p
from lanewise.ir.kernel import MAX_GRID, SIZE_LIMIT, SMALL_LIMIT, Kernel, Layout
from lanewise.ir.types import Record
from lanewise.ir.values import Constant, Operand
from lanewise.language.struct import class_of
from lanewise.runtime import transfer
from lanewise.runtime.launching import ordinal_of
from lanewise.runtime.plans.allocation import Site, allocating, leases_in
from lanewise.runtime.plans.arena import Arena
from lanewise.runtime.plans.arithmetic import function_for
from lanewise.runtime.plans.held import Held
from lanewise.runtime.plans.lifetimes import allocated_in, leading_to, live_before
from lanewise.runtime.plans.short_rows import WORTH_A_COMPILATION, short_sizes, with_sizes
from lanewise.runtime.plans.state import RunState, Slots
from lanewise.runtime.views import View

Action: TypeAlias = Callable[[Slots, RunState], int | None]
"""Does one step. Gives the position of the next, if that is not the following one."""


class Compiler(Protocol):
    def program(self, kernel: Kernel, device: Device, layout: Layout) -> Program: ...

    def lock(self) -> AbstractContextManager[None]: ...


class Executor:
    """Any number of threads may run it at once."""

    def __init__(
        self, plan: p.Plan, device: Device, compiler: Compiler, limit: int | None = None, most_to_keep: float = math.inf
    ) -> None:
        """`limit` caps an arena. One that is larger than `most_to_keep` gives its memory back after each run."""
        self.plan, self.device, self.gpu, self._compiler = plan, device, ordinal_of(device), compiler
        self._limit, self._most_to_keep = limit, most_to_keep
        self._slots: dict[Operand, int] = {}
        self._idle: dict[int, list[tuple[Arena, Arena]]] = {}
        """By stream."""
        self._results = leading_to(p.contents(plan.result), plan.steps)
        self._inputs = self._many([*plan.sizes.values(), *plan.scalars, *plan.arrays])
        self._result_slots = self._many(p.contents(plan.result))
        self._body = self._block(plan.steps, allocated_in(plan.steps) & set(p.contents(plan.result)))
        self._result = self._unpacker(plan.result, as_result=True)
        self._constants = self._constants_so_far()

    def run(self, inputs: Iterable[Any], state: RunState) -> Any:
        """`inputs` are the plan's sizes, scalars and arrays."""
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
                state.trace.forget([getattr(slots[slot], "lease", None) for slot in self._result_slots])
            return self._result(slots, state)
        except (MemoryError, TargetError):
            for arena in state.arenas:
                arena.forget()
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

    def _block(self, steps: Sequence[p.Step], outlasting: Set[Operand]) -> Action:
        arrays = allocated_in(steps) | outlasting
        live = live_before(steps, arrays, outlasting)
        # Labels are no actions, and position 0 is taken, so that a position is never false.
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
                return _computing(Held.trimmed, reads, defines[0])
            case p.Read(field=field):
                return lambda slots, state: slots.__setitem__(
                    defines[0], slots[reads[0]].scalar(tuple([slots[slot] for slot in reads[1:]]), field, state.stream)
                )
            case p.Report():
                return partial(self._report, step, reads[: len(step.conditions)], reads[len(step.conditions) :])
            case p.Copy():
                return partial(_copy, reads[0], reads[1])
            case p.Stage(name):
                return _beginning(name, self._many(live))
            case p.Allocate():
                return allocating(
                    step,
                    Site(defines[0], reads, self._many(live), self._many(arrays - live)),
                    None if step.on_host else self.gpu,
                    self.plan.name,
                    is_result=step.result in self._results,
                )
            case p.Run():
                return self._launching(step)
            case p.Call():
                return self._calling(step, defines)
            case p.Choose():
                return self._choosing(step, live)
        raise AssertionError(step)

    def _report(self, step: p.Report, conditions: list[int], values: list[int], slots: Slots, state: RunState) -> None:
        site = step.site
        if site.code == "print":
            sys.stdout.write(site.text([slots[slot] for slot in values]))
        elif not all(slots[slot] for slot in conditions):
            numbers = [slots[slot] for slot in values]
            message = f"{'it' if state.stage else f'`{self.plan.name}`'} {site.text(numbers)}"
            raise KernelError(site.code, message, site.span, (0, 0, 0), (0, 0, 0), numbers)

    def _launching(self, step: p.Run) -> Action:
        kernel, programs = step.kernel, dict[Hashable, Program]()
        blocks, turns = self._slot(step.blocks), self._slot(step.turns)
        size_slots, scalar_slots, array_slots = map(self._many, (step.sizes, step.scalars, step.arrays))

        def launch(slots: Slots, state: RunState) -> None:
            if not (count := slots[blocks]):
                return
            sizes, arrays = [slots[slot] for slot in size_slots], [slots[slot].launched() for slot in array_slots]
            largest = max(count * kernel.block[0], 0, *sizes)
            if largest >= SIZE_LIMIT or not 0 < count <= MAX_GRID[0] or min(sizes, default=0) < 0:
                message = f"`{self.plan.name}` makes an array of more elements than a launch can have"
                raise KernelError("size-mismatch", message, kernel.span, (0, 0, 0), (0, 0, 0))
            arguments, dense_axes, are_small, are_huge = zip(*arrays, strict=True) if arrays else ((),) * 4
            key = (largest < SMALL_LIMIT and all(are_small), any(are_huge), *dense_axes)
            for argument in arguments:
                sizes += argument.shape
            is_large = count * slots[turns] >= WORTH_A_COMPILATION
            fixed = short_sizes(sizes, [argument.shape for argument in arguments]) if is_large else ()
            if (program := programs.get((key, fixed))) is None:
                exact = with_sizes(kernel, fixed) if fixed else kernel
                program = programs[key, fixed] = self._compiler.program(exact, self.device, layout_for(exact, *key))
            scalars = tuple([slots[slot] for slot in scalar_slots])
            program.launch_with(
                Launch((count, 1, 1), tuple(sizes), scalars, arguments, state.stream.handle), slots[turns]
            )
            if state.trace is not None:
                state.trace.launches += 1

        return launch

    def _calling(self, step: p.Call, results: list[int]) -> Action:
        callee = step.callee
        parts = [self._unpacker(parcel, as_result=False) for _, parcel in step.arguments]
        names, launches = [name for name, _ in step.arguments], int(step.is_launch)
        plain = [self._slot(parcel) for _, parcel in step.arguments if not isinstance(parcel, p.Packed)]
        is_plain = step.by_position and len(plain) == len(parts) and step.shape is None
        shape = step.shape and self._unpacker(step.shape, as_result=False)

        def call(slots: Slots, state: RunState) -> None:
            if is_plain:
                arguments = []
                for slot in plain:  # A comprehension would be one more call.
                    arguments.append(it.passed if type(it := slots[slot]) is Held else it)
                given = callee(*arguments)
            else:
                arguments = [part(slots, state) for part in parts]
                entry = callee[shape(slots, state)] if shape else callee
                given = entry(*arguments) if step.by_position else entry(**dict(zip(names, arguments, strict=True)))
            if results:
                slots.update(zip(results, [Held(it) if isinstance(it, View) else it for it in given], strict=True))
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

    def _unpacker(self, parcel: p.Parcel, *, as_result: bool) -> Callable[[Slots, RunState], Any]:
        if isinstance(parcel, p.Packed):
            parts = [self._unpacker(part, as_result=as_result) for part in parcel.parts]
            make = class_of(parcel.kind) if isinstance(parcel.kind, Record) else parcel.kind or (lambda *items: items)
            return lambda slots, state: make(*[part(slots, state) for part in parts])
        slot, scalar = self._slot(parcel), parcel.type.dtype.type
        if as_result:
            return lambda slots, state: state.left(it) if type(it := slots[slot]) is Held else scalar(it)
        return lambda slots, state: it.passed if type(it := slots[slot]) is Held else it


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


def _beginning(name: str, live: Sequence[int]) -> Action:
    def begin(slots: Slots, state: RunState) -> None:
        state.stage = name
        if state.on_stage is not None:
            state.on_stage(name)
        if state.trace is not None:
            state.trace.begin_stage(name, leases_in(live, slots))

    return begin
