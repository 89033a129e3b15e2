"""The specialisations of one array function: each is typed once, and planned once for each device."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from lanewise.definitions.arrays.tuning import Tuning
from lanewise.definitions.driver.compilation import Compilation, compiling
from lanewise.definitions.driver.pipeline import is_verifying
from lanewise.definitions.driver.report import Report
from lanewise.definitions.driver.variants import Variants
from lanewise.devices.base import Device, Program
from lanewise.devices.registry import Target, target_of
from lanewise.diagnostics.diagnostic import in_source_order
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.arrays.nodes import ArrayFunction
from lanewise.ir.arrays.plan import Call, HostStep, Plan
from lanewise.ir.kernel import Kernel, Layout
from lanewise.ir.printer import print_kernel
from lanewise.ir.sites import reporting_ops
from lanewise.ir.walk import walk
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.flattening import flat_argument, flat_signature, with_only_bundles
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import Specialisation
from lanewise.runtime.arguments.functions import compiled_function
from lanewise.runtime.arguments.matching import ArgumentMatcher
from lanewise.runtime.bounded import remember
from lanewise.runtime.plans.executor import Executor

_MOST_TO_KEEP = 64 << 20
"""The most bytes of temporaries that an array function keeps allocated between calls."""


class _Generated(Compilation):
    """A kernel that lanewise generated for a plan. It is correct by construction, so the checks are skipped."""

    def _check(self) -> tuple[Kernel, Report]:
        self._checked = self.kernel
        return self.kernel, Report()


class KernelCompiler:
    """Compiles the generated kernels of one plan, each when the executor first needs it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compilations: dict[Hashable, Compilation] = {}

    def compilation(self, kernel: Kernel) -> Compilation:
        """Kernels from different lines share their code, unless they may report those lines."""
        key = print_kernel(kernel), *(op.span for op in reporting_ops(kernel))
        return self._compilations.setdefault(key, _Generated(kernel))

    def program(self, kernel: Kernel, device: Device, layout: Layout) -> Program:
        return self.compilation(kernel).program(device, layout)

    def lock(self) -> AbstractContextManager[None]:
        return compiling(self._name)


class TypedFunction:
    """One specialisation of an array function, with its executor for each device."""

    def __init__(self, function: ArrayFunction, captures: Captures, allow: tuple[str, ...]) -> None:
        from lanewise.lower.arrays.to_loops.program import lower_function

        self.function, self.captures, self._allow = function, captures, allow
        if is_verifying():
            from lanewise.ir.arrays.verify import verify_function

            verify_function(function)
        self.program = lower_function(function)
        if is_verifying():
            from lanewise.ir.arrays.verify import verify_program

            verify_program(self.program)
        self._report: Report | None = None
        self._copies: dict[Any, Any] = {}
        self.tunings: dict[Device, Tuning] = {}
        self._executors: dict[Device, Executor] = {}

    @property
    def report(self) -> Report:
        """The result of the bounds checks. Under `strict`, an unproved index raises `CompileError`."""
        if self._report is None:
            with compiling(self.program.kernel.name):
                from lanewise.checks.bounds.array_functions import check_indices

                unproved, counts = check_indices(self.program.kernel)
            if unproved and self.program.kernel.settings.strict:
                raise CompileError(in_source_order(unproved))
            self._report = Report([], in_source_order(unproved), counts)
        return self._report

    def plan(self, target: Target) -> Plan:
        with compiling(self.program.kernel.name):
            from lanewise.lower.arrays.planning import plan_for

            made = plan_for(self.program, target.schedule(self.program.kernel.warp_size))
        steps = (replace(it, callee=self._allowing(it.callee)) if isinstance(it, Call) else it for it in made.steps)
        return replace(made, steps=tuple(steps))

    def _allowing(self, callee: Any) -> Any:
        """A copy of a called kernel, with this function's `allow` added to its own."""
        if not self._allow:
            return callee
        if callee not in self._copies:
            self._copies[callee] = callee.options(allow=[*callee.variants().settings.checks.allow, *self._allow])
        return self._copies[callee]

    def executor(self, device: Device) -> Executor:
        if device not in self._executors:
            with compiling(name := self.program.kernel.name):
                made = Executor(
                    self.plan(target_of(device)), device, KernelCompiler(name), max_kept_bytes=_MOST_TO_KEEP
                )
                self._executors.setdefault(device, made)
        return self._executors[device]

    def callees(self) -> Iterator[Any]:
        """The kernels that this function calls, except those that it calls as `kernel[grid, block]`."""
        labels = (getattr(op, "label", None) for op in walk(self.program.kernel.body))
        steps = (label.step for label in labels if isinstance(label, HostStep))
        return (self._allowing(step.callee) for step in steps if isinstance(step, Call) and step.shape is None)


class ArrayVariants(Variants):
    """`written` is the signature as the user wrote it. In `signature`, tuples and records of arrays are flattened."""

    takes_functions = True

    def __init__(self, definition: Definition) -> None:
        written = with_only_bundles(read_signature(definition))
        super().__init__(definition, flat_signature(written))
        self.written = written
        self._matcher = ArgumentMatcher(self.written)
        self._functions: dict[Hashable, TypedFunction] = {}

    def flat_arguments(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with tuples and records of arrays flattened, and the function arguments by name."""
        given = zip(self.written.parameters, self._matcher.arrange(args, kwargs), strict=True)
        flat = tuple([part for each, value in given for part in flat_argument(each, value)])
        return flat, {
            parameter.name: compiled_function(parameter.name, value)
            for parameter, value in zip(self.signature.parameters, flat, strict=True)
            if isinstance(parameter.type, s.AnyType) and not (parameter.is_optional and value is None)
        }

    def typed_for(
        self, definition: Definition, warp_size: int, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> TypedFunction:
        """The typed function that a call with these arguments would use. With none, the one that `source` shows."""
        if not args and not kwargs:
            return self.function(definition, self.of_case(self.cases_to_show()[0], warp_size), {})
        flat, functions = self.flat_arguments(args, kwargs)
        binding = self.binder.bind(*self.binder.read(flat, {})[:2])
        special = self.specialisation(warp_size, binding.types, binding.constants, binding.sizes)
        return self.function(definition, special, functions)

    def function(self, definition: Definition, chosen: Specialisation, functions: Mapping[str, Any]) -> TypedFunction:
        """The typed function, reused unless a captured name was rebound. `functions` are its function arguments."""
        found = self._functions.get(key := (chosen.key, *functions.values()))
        if found is None or found.captures.changed():
            found = remember(self._functions, key, self.retyped(definition, chosen, functions))
        return found

    def retyped(self, definition: Definition, chosen: Specialisation, functions: Mapping[str, Any]) -> TypedFunction:
        with compiling(definition.name):
            from lanewise.frontend.python.arrays.function import build_function
            from lanewise.library.combinators import COMBINATORS

            typed = build_function(definition, self.written, chosen, functions, COMBINATORS)
            found = TypedFunction(*typed, chosen.settings.allow)
        if chosen.settings.strict:
            _ = found.report
        return found
