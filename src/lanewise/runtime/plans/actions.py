"""Translates each step of a plan into a Python function, called its action.

All that does not depend on the arguments is worked out in advance, and every operand gets a numbered slot. Liveness
analysis (`lifetimes.py`) tells each allocation which other arrays are live, so that temporaries can share an arena. A
version of a nest is translated when it is first chosen. Whatever a run changes is in its slots and its `RunState`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias, assert_never

from lanewise.devices.base import Device, Program
from lanewise.diagnostics.errors import KernelError
from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.kernel import Kernel, Layout
from lanewise.ir.types import Complex, Record
from lanewise.ir.values import Constant, Operand
from lanewise.language.struct import class_of
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import View
from lanewise.runtime.launching import gpu_of
from lanewise.runtime.plans.allocation import AllocationSlots, allocating, temporaries_in
from lanewise.runtime.plans.arithmetic import function_for
from lanewise.runtime.plans.launches import Launching
from lanewise.runtime.plans.lifetimes import allocated_in, leading_to, live_before
from lanewise.runtime.plans.runtime_array import RuntimeArray
from lanewise.runtime.plans.state import RunState, Slots

Action: TypeAlias = Callable[[Slots, RunState], int | None]
"""Executes one step. Returns the position of the next action if it jumps, and otherwise None."""


class Compiler(Protocol):
    """Compiles a plan's kernels. It is passed in because the compiler is in a higher layer."""

    def program(self, kernel: Kernel, device: Device, layout: Layout) -> Program: ...

    def lock(self) -> AbstractContextManager[None]: ...


class Block(NamedTuple):
    steps: Sequence[tuple[p.Step, Action, Set[Operand]]]
    """Each step with its action, and the arrays that are live before it."""
    constants: dict[int, Any]
    """The values of its constants' slots."""

    def run(self, slots: Slots, state: RunState) -> None:
        slots.update(self.constants)
        steps, at = self.steps, 0
        while at < len(steps):
            at = steps[at][1](slots, state) or at + 1


class Choosing:
    """The action of a `Choose` step."""

    def __init__(self, step: p.Choose, actions: Actions, live: Set[Operand]) -> None:
        self._step, self._actions, self._live = step, actions, live
        self._measures = list(map(actions.slot, step.measures))
        self._versions: dict[str, Block] = {}

    def __call__(self, slots: Slots, state: RunState) -> None:
        self.version(slots, state).run(slots, state)

    def version(self, slots: Slots, state: RunState) -> Block:
        step, measures = self._step, tuple([slots[slot] for slot in self._measures])
        name = (state.choose and state.choose(step, measures)) or step.ranked(*measures)[0]
        if name not in self._versions:
            with self._actions.compiler.lock():
                block = self._actions.block(p.without_unused(step.versions[name](), ()), self._live)
                self._versions.setdefault(name, block)
        if state.trace is not None:
            state.trace.choices.append((step, measures, name))
        return self._versions[name]


class Actions:
    """A plan's actions for one device."""

    def __init__(self, plan: p.Plan, device: Device, compiler: Compiler) -> None:
        self.plan, self.device, self.gpu, self.compiler = plan, device, gpu_of(device), compiler
        self._slots: dict[Operand, int] = {}
        self.operands: list[Operand] = []
        """What each slot stands for."""
        self._aliases: set[int] = set()
        self._results = leading_to(p.contents(plan.result), plan.steps)
        self.inputs = self._many([*plan.sizes.values(), *plan.scalars, *plan.arrays])
        self.result_slots = self._many(p.contents(plan.result))
        self.result = self._unpacker(plan.result, as_result=True)
        self.body = self.block(plan.steps, allocated_in(plan.steps) & set(p.contents(plan.result)))

    def slot(self, operand: Operand) -> int:
        if operand not in self._slots:
            self._slots[operand] = len(self.operands)
            self.operands.append(operand)
        return self._slots[operand]

    def has_slot(self, operand: Operand) -> bool:
        return operand in self._slots

    def _many(self, operands: Iterable[Operand]) -> list[int]:
        return [self.slot(operand) for operand in operands]

    def _program(self, kernel: Kernel, layout: Layout) -> Program:
        return self.compiler.program(kernel, self.device, layout)

    def block(self, steps: Sequence[p.Step], live_after: Set[Operand]) -> Block:
        """`live_after` are the arrays that are still live after these steps."""
        arrays = allocated_in(steps) | live_after
        # A jump continues after its label, so the position that it returns is never 0.
        places = {step: position + 1 for position, step in enumerate(steps) if isinstance(step, n.Label)}
        own = {step.result for step in steps if isinstance(step, p.Allocate)}
        self._aliases.update(self._many(arrays - own - live_after))
        every = frozenset(self._many(arrays))
        pairs = zip(steps, live_before(steps, arrays, live_after), strict=False)
        translated = [(step, self._action(step, places, live, every), live) for step, live in pairs]
        return Block(translated, {at: it.value for at, it in enumerate(self.operands) if isinstance(it, Constant)})

    def _action(self, step: p.Step, places: dict[n.Label, int], live: Set[Operand], arrays: Set[int]) -> Action:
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
                kept = self._many(live)
                return allocating(
                    step,
                    AllocationSlots(defines[0], reads, kept, lambda: arrays - {*kept}, self._aliases),
                    None if step.on_host else self.gpu,
                    self.plan.name,
                    is_result=step.result in self._results,
                )
            case p.LaunchKernel():
                return Launching(step, self.plan.name, self.slot, self._program)
            case p.Call():
                return self._calling(step, defines)
            case p.Choose():
                return Choosing(step, self, live)
            case n.Label():
                return lambda slots, state: None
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

    def arguments(self, step: p.Call) -> Callable[[Slots, RunState], tuple[tuple[Any, ...], dict[str, Any]]]:
        """Builds a function that gives a call's positional and keyword arguments."""
        parts = [(name, self._unpacker(value, as_result=False)) for name, value in step.arguments]
        if step.by_position:
            return lambda slots, state: (tuple([part(slots, state) for _, part in parts]), {})
        return lambda slots, state: ((), {name: part(slots, state) for name, part in parts})

    def _calling(self, step: p.Call, results: list[int]) -> Action:
        arguments, launches = self.arguments(step), int(step.is_launch)
        shape = step.shape and self._unpacker(step.shape, as_result=False)

        def call(slots: Slots, state: RunState) -> None:
            args, kwargs = arguments(slots, state)
            given = (step.callee[shape(slots, state)] if shape else step.callee)(*args, **kwargs)
            if results:
                for slot, result in zip(results, given, strict=True):
                    slots[slot] = RuntimeArray(result) if isinstance(result, View) else result
            if state.trace is not None:
                state.trace.launches += launches

        return call

    def _unpacker(self, value: p.HostValue, *, as_result: bool) -> Callable[[Slots, RunState], Any]:
        """Builds a function that reads `value` from the slots, either as a result or as an argument for a callee."""
        if isinstance(value, p.Packed):
            parts = [self._unpacker(part, as_result=as_result) for part in value.parts]
            if isinstance(kind := value.kind, Complex):
                return lambda slots, state: kind(complex(*[part(slots, state) for part in parts]))
            make = class_of(value.kind) if isinstance(value.kind, Record) else value.kind or (lambda *items: items)
            return lambda slots, state: make(*[part(slots, state) for part in parts])
        slot, scalar = self.slot(value), value.type.dtype.type
        if as_result:
            return lambda slots, state: (
                state.export_result(it) if type(it := slots[slot]) is RuntimeArray else scalar(it)
            )
        return lambda slots, state: it.user_array if type(it := slots[slot]) is RuntimeArray else it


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
