"""`@lw.parallel`: a function over whole arrays, which a call turns into a plan and runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from lanewise.definitions.arrays.tuning import Tuning
from lanewise.definitions.arrays.typed import ArrayVariants, TypedFunction
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.settings import defaults_without
from lanewise.definitions.driver.variants import Specialisable
from lanewise.devices.base import Device
from lanewise.ir.arrays.plan import Plan
from lanewise.language.definition import ArrayDefinition
from lanewise.language.signature import with_absent
from lanewise.language.signature.specialisation import Specialisation, absent_in
from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.bounded import remember
from lanewise.runtime.native.callable import NativeCallable, is_time_to_record
from lanewise.runtime.placement import device_for
from lanewise.runtime.plans.executor import Executor
from lanewise.runtime.plans.state import RunState, running, with_leading_axes
from lanewise.runtime.plans.trace import Trace


@dataclass(slots=True)
class KnownCall:
    binding: Binding
    typed: TypedFunction
    executor: Executor
    tuning: Tuning
    count: int = 0
    """How many calls have started in Python, and not in the native launcher."""


class Parallel(NativeCallable, ArrayDefinition, Specialisable[ArrayVariants]):
    """A pure function over whole arrays. Calling it runs it, and returns its results."""

    known_settings = defaults_without("block", "threads", "grid", "may_alias")
    variants_type = ArrayVariants

    def __init__(self, function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
        super().__init__(function, settings)
        self._known: dict[Hashable, KnownCall] = {}

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.run(args, kwargs)[0]

    def run(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], prepare: Callable[[RunState], None] | None = None
    ) -> tuple[Any, KnownCall]:
        variants, choice = self.variants(), targets.chosen()
        flat, functions = variants.flat_arguments(args, kwargs)
        forms, values, addresses, owners = variants.binder.read(flat, {})
        key = (choice, forms, *functions.values())
        known = self._known.get(key)
        if known is None or known.typed.captures.changed():
            known = remember(self._known, key, self._prepare(choice, variants.binder.bind(forms, values), functions))
        binding, executor = known.binding, known.executor
        views = binding.views(addresses, owners)
        scalars = binding.check_contents(values, addresses, owners)
        with running(executor.device, views, values) as state:
            state.choose = known.tuning.best
            if prepare is not None:
                prepare(state)
            sizes = [binding.sizes[name] for name in executor.plan.sizes]
            result = executor.run(inputs := [*sizes, *scalars, *map(state.import_argument, views)], state)
        known.count += prepare is None
        result = with_leading_axes(result, variants.written.result, binding.arrays)
        if prepare is None and executor.frames and is_time_to_record(known.count):
            self._record(known, (args, kwargs), values, inputs, result)
        return result, known

    def _record(self, known: KnownCall, call: Any, values: Sequence[Any], inputs: Sequence[Any], result: Any) -> None:
        with compiling(self.name):
            from lanewise.runtime.native.as_numpy import record_as_numpy
            from lanewise.runtime.plans.native.entry import record_plan
            from lanewise.runtime.plans.native.frame import Caller

            parameters = with_absent(self.variants().signature, absent_in(known.binding.constants)).parameters
            rest = known.binding, parameters, [known.typed.captures], call, values, inputs
            path = record_plan(known.executor, Caller(known.tuning.best), *rest)
            if path := path or record_as_numpy(self.call_again, known.binding, call, result):
                self.add_fast_path(path)

    def traced(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Plan, Trace]:
        trace = Trace()
        return self.run(args, kwargs, lambda state: setattr(state, "trace", trace))[1].executor.plan, trace

    def _prepare(self, choice: targets.TargetChoice, binding: Binding, functions: Mapping[str, Any]) -> KnownCall:
        variants, device = self.variants(), device_for(choice, binding.arrays)
        special = variants.specialisation(choice.warp_size, binding.types, binding.constants, binding.sizes)
        typed = variants.function(self, special, functions)
        return KnownCall(binding, typed, typed.executor(device), self.tuning(special, functions, device))

    def tuning(self, special: Specialisation, functions: Mapping[str, Any], device: Device) -> Tuning:
        identity = (*self.text.lines, self.name, repr(special), *map(repr, functions.values()))
        return self.variants().function(self, special, functions).tunings.setdefault(device, Tuning(identity, device))

    def source(self, kind: str, /, *args: Any, **kwargs: Any) -> str:
        """The `plan`, or every kernel of it as `ir`, `cuda`, `hip`, `ptx`, `llvm` or `asm`."""
        from lanewise.definitions.arrays.sources import function_source

        return function_source(self, kind, args, kwargs)


@overload
def parallel(function: Callable[..., Any], /, **settings: Any) -> Parallel: ...
@overload
def parallel(**settings: Any) -> Callable[[Callable[..., Any]], Parallel]: ...
def parallel(function: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Marks a pure function over whole arrays, built from combinators such as `lw.map` and `lw.reduce`.

    `requires`, `specialize`, `strict`, `check_bounds` and `fast_math` are as for a kernel. `allow` is passed on to
    the kernels and stencils that it calls.
    """
    return Parallel.decorate(function, settings)
