"""`lw.Sequence`: checks its steps when it is made, and runs them as one plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.definitions.arrays.tuning import Tuning
from lanewise.definitions.arrays.typed import KernelCompiler
from lanewise.definitions.driver.compilation import compiling
from lanewise.definitions.driver.report import Report
from lanewise.definitions.parallel import Parallel
from lanewise.devices.base import Device
from lanewise.devices.registry import target_of
from lanewise.diagnostics.errors import ArgumentError
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.captures import Captures
from lanewise.ir.arrays.plan import Choose, Plan
from lanewise.language.signature.flattening import flat_signature, flat_values
from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import Binder, Binding
from lanewise.runtime.arguments.scalars import Leaves
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import GpuMemory, View, host_view
from lanewise.runtime.bounded import remember
from lanewise.runtime.native.callable import NativeCallable, is_time_to_record
from lanewise.runtime.placement import device_for
from lanewise.runtime.plans.executor import Executor
from lanewise.runtime.plans.runtime_array import RuntimeArray
from lanewise.runtime.plans.state import RunState, running, with_leading_axes
from lanewise.runtime.plans.trace import Trace
from lanewise.sequences.batches import copy_of_argument
from lanewise.sequences.steps import Step, require_name, span_of_call

if TYPE_CHECKING:
    from lanewise.sequences.planning import SequencePlan
    from lanewise.sequences.wiring import Wiring

_ASSUMED_SIZE = 10_000


class _LoadedPlan:
    """A plan with its executor, and with its constants copied to the device."""

    def __init__(self, planned: SequencePlan, device: Device, warp_size: int, limit: int | None) -> None:
        self.planned, self.warp_size = planned, warp_size
        self.executor = Executor(planned.plan, device, KernelCompiler("sequence"), limit)
        self._constants = [self._placed(*constant) for constant in planned.constants]
        self._by_stream: dict[int, list[RuntimeArray]] = {}
        self._tunings: dict[str, Tuning] = {}

    def _placed(self, array: Any, on_host: bool) -> View:
        view, stream = host_view(array), targets.current_stream()
        if on_host:
            return view
        copy = transfer.allocate(view.form._replace(gpu=self.executor.gpu), stream, zeroed=False)
        transfer.write(copy, array, stream)
        return copy

    def constants(self, stream: targets.Stream) -> list[RuntimeArray]:
        """The constants for use on `stream`. Their copies have finished, so no stream has to wait for another."""
        if stream.handle not in self._by_stream:
            views = (
                it if it.form.gpu is None else it._replace(owner=GpuMemory(it.owner, stream)) for it in self._constants
            )
            self._by_stream[stream.handle] = list(map(RuntimeArray, views))
        return self._by_stream[stream.handle]

    def tuned(self, choice: Choose, measures: tuple[int, ...]) -> str | None:
        """The version of a kernel that `lw.tune` found best for these sizes, if any."""
        wired = self.planned.choice_steps.get(id(choice))
        if wired is None or not isinstance(function := wired.step.definition, Parallel):
            return None
        if wired.name not in self._tunings:
            special = wired.specialisation(self.warp_size)
            self._tunings[wired.name] = function.tuning(special, wired.functions(), self.executor.device)
        return self._tunings[wired.name].best(choice, measures)


class BoundBatch(NamedTuple):
    """Inputs that have been checked."""

    loaded: _LoadedPlan
    binding: Binding
    values: Any
    scalars: Leaves
    views: list[View]

    def inputs(self, state: RunState) -> list[Any]:
        """The plan's sizes, scalars and arrays."""
        planned = self.loaded.planned
        sizes = [self.binding.sizes[name] for name in planned.plan.sizes]
        arrays = [RuntimeArray(it) if it.form.gpu is None else state.import_argument(it) for it in self.views]
        return [*sizes, *self.scalars, *planned.properties, *arrays, *self.loaded.constants(state.stream)]


class _Entry(NativeCallable):
    """Serves `Sequence.run`."""

    name = "lw.Sequence"

    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        self._counts: dict[Hashable, int] = {}

    def call_in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = self._sequence._run(batch := self._sequence._batch(kwargs))
        count = remember(self._counts, batch.binding, self._counts.get(batch.binding, 0) + 1)
        if batch.loaded.executor.frames and is_time_to_record(count):
            with compiling("sequence"):
                self._record(batch, kwargs)
        return outputs

    def wiring(self) -> Wiring:
        return self._sequence._wiring

    def steps(self) -> tuple[Step, ...]:
        return self._sequence._written[1]

    def with_steps(self, steps: tuple[Step, ...]) -> _Entry:
        return self._sequence._with_steps(steps)._entry

    def _record(self, batch: BoundBatch, given: Mapping[str, Any]) -> None:
        from lanewise.runtime.plans.native.entry import record_plan
        from lanewise.runtime.plans.native.frame import Caller

        sequence, loaded = self._sequence, batch.loaded
        caller = Caller(loaded.tuned, tuple(sequence._wiring.outputs), sequence._name_the_step)
        inputs = batch.inputs(RunState(None, targets.DEFAULT_STREAM, (), ()))
        rest = sequence._flat_parameters, loaded.planned.captures, ((), given), batch.values, inputs
        if path := record_plan(loaded.executor, caller, batch.binding, *rest):
            self.add_fast_path(path)


class Sequence:
    """A chain of steps over named buffers, each of which is written once.

    - `inputs`: the type of each buffer that the caller gives.
    - `steps`: from `lw.step`, in the order in which they run.
    - `outputs`: the buffers that a run returns.
    - `memory_limit`: the most bytes that an arena may have.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        steps: Iterable[Step],
        outputs: Iterable[str],
        *,
        memory_limit: int | None = None,
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise ArgumentError("type-mismatch", "inputs", "a dict of names and types", repr(inputs))
        if not isinstance(steps, Iterable):
            raise ArgumentError("type-mismatch", "steps", "a list of steps", repr(steps))
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ArgumentError("type-mismatch", "outputs", "a list of names", repr(outputs))
        steps, outputs = tuple(steps), tuple(outputs)
        for each in steps:
            if not isinstance(each, Step):
                raise ArgumentError("type-mismatch", "steps", "a list of what `lw.step(...)` gives", repr(each))
        for name in (*inputs, *outputs):
            require_name("inputs" if name in list(inputs) else "outputs", name)
        is_number = isinstance(memory_limit, Real) and not isinstance(memory_limit, bool)
        if memory_limit is not None and not (is_number and memory_limit >= 0):
            raise ArgumentError("bad-setting", "memory_limit", "a number of bytes", repr(memory_limit))
        self.__setstate__((dict(inputs), tuple(steps), outputs, memory_limit, span_of_call()))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._written

    def __setstate__(self, written: tuple[dict[str, Any], tuple[Step, ...], tuple[str, ...], int | None, Span]) -> None:
        from lanewise.sequences.wiring import Wiring

        inputs, steps, outputs, self._limit, span = self._written = written
        with compiling("sequence"):
            self._wiring = Wiring(inputs, steps, outputs, span)
        flat = flat_signature(self._wiring.signature)
        self._binder, self._flat_parameters = Binder(flat), flat.parameters
        self._loaded: dict[Hashable, _LoadedPlan] = {}
        self._known: dict[Hashable, tuple[Binding, _LoadedPlan]] = {}
        self._entry = _Entry(self)
        self._idle_streams: dict[Device, list[targets.Stream]] = {}

    def _for_workers(self) -> tuple[bytes, Captures]:
        """Pickles the sequence with the values that its steps capture. The `Captures` tell when one has changed."""
        import cloudpickle

        from lanewise.sequences.snapshots import snapshot

        # The copy is only pickled, so it skips the checks of `__setstate__`.
        copy = object.__new__(type(self))
        with compiling("sequence"):
            steps, captures = snapshot(self._written[1])
        copy._written = (self._written[0], steps, *self._written[2:])
        return cloudpickle.dumps(copy), captures

    def __repr__(self) -> str:
        return f"<lanewise sequence of {', '.join(wired.name for wired in self._wiring.steps) or 'no steps'}>"

    def run(self, /, **inputs: Any) -> dict[str, Any]:
        """Runs one batch. What it returns is the caller's to keep."""
        outputs: dict[str, Any] = self._entry(**inputs)
        return outputs

    def map(
        self, batches: Iterable[Mapping[str, Any]], streams: int = 2, *, executor: Any = None
    ) -> Iterator[dict[str, Any]]:
        """Yields what `run` gives for each batch, in order, with `streams` batches under way at once.

        With a Dask `Client` or a `concurrent.futures.Executor`, the batches run on its workers.
        """
        from lanewise.sequences.streaming import outcomes, raising

        return raising(outcomes(self, batches, streams, executor))

    def configure(self, configuration: Mapping[str, Any] | str | os.PathLike[str]) -> Sequence:
        """A new sequence with other properties and options, from a dict or from a TOML or JSON file."""
        from lanewise.sequences.configuration import reconfigured

        return reconfigured(self._wiring, configuration, self._with_steps)

    def _with_steps(self, steps: tuple[Step, ...]) -> Sequence:
        made = object.__new__(type(self))
        made.__setstate__((self._written[0], steps, *self._written[2:]))
        return made

    def source(self, kind: str, /, **inputs: Any) -> str:
        """The `plan`, the `config` as TOML, or the `memory` as SVG. With inputs, that is the memory of such a run."""
        from lanewise.ir.arrays.plan_printer import print_plan
        from lanewise.runtime.plans.estimate import estimate_trace
        from lanewise.sequences.configuration import as_toml
        from lanewise.sequences.planning import plan_sequence
        from lanewise.visualise.memory import draw

        if kind not in ("plan", "config", "memory"):
            raise ArgumentError("bad-setting", "kind", "`plan`, `config` or `memory`, for a sequence", repr(kind))
        if kind == "config":
            return as_toml(self._wiring)
        if inputs and kind == "memory":
            return draw(self.traced((), inputs)[1])
        if inputs:
            return print_plan(self._batch(inputs).loaded.planned.plan)
        choice = targets.chosen()
        with compiling("sequence"):
            plan = plan_sequence(self._wiring, choice.target, choice.warp_size, ()).plan
        if kind == "plan":
            return print_plan(plan)
        return draw(estimate_trace(plan, _ASSUMED_SIZE, choice.target.has_own_memory), _ASSUMED_SIZE)

    def checked(self) -> Report:
        return self._wiring.report

    def traced(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Plan, Trace]:
        if args:
            raise ArgumentError("type-mismatch", "inputs", "each input by its name", "positional arguments")
        batch, trace = self._batch(kwargs), Trace()
        self._run(batch, lambda state: setattr(state, "trace", trace))
        return batch.loaded.planned.plan, trace

    def _batch(self, inputs: Mapping[str, Any], copies: bool = False) -> BoundBatch:
        """Checks and binds the inputs. With `copies`, it copies the arrays, which the caller may then change."""
        parameters, known = self._wiring.signature.parameters, self._written[0]
        if not isinstance(inputs, Mapping):
            raise ArgumentError("type-mismatch", "batch", "a dict of inputs", type(inputs).__name__)
        if inputs.keys() != known.keys():
            from lanewise.sequences.wiring import suggestion

            for name in inputs.keys() - known.keys():
                help = suggestion(str(name), known, "the inputs are")
                raise ArgumentError("type-mismatch", str(name), "one of the sequence's inputs", "another name", help)
            raise ArgumentError("type-mismatch", min(known.keys() - inputs.keys()), "an input", "none")
        flat = tuple([part for each in parameters for part in flat_values(each.name, each.type, inputs[each.name])])
        if copies:
            flat = tuple(map(copy_of_argument, self._flat_parameters, flat))
        forms, values, addresses, owners = self._binder.read(flat, {})
        found = self._known.get(key := (targets.chosen(), forms))
        if found is None or any(captures.changed() for captures in found[1].planned.captures):
            binding = self._binder.bind(forms, values)
            found = remember(self._known, key, (binding, self._load(binding, key[0])))
        views = found[0].views(addresses, owners)
        return BoundBatch(found[1], found[0], values, found[0].check_contents(values, addresses, owners), views)

    def _load(self, binding: Binding, choice: targets.TargetChoice) -> _LoadedPlan:
        from lanewise.sequences.planning import plan_sequence

        device, on_gpu = device_for(choice, binding.arrays), tuple(it.form.gpu is not None for it in binding.arrays)
        with compiling("sequence"):
            loaded = self._loaded.get(key := (device, choice.warp_size, on_gpu))
            if loaded is None or any(captures.changed() for captures in loaded.planned.captures):
                planned = plan_sequence(self._wiring, target_of(device), choice.warp_size, on_gpu)
                loaded = self._loaded[key] = _LoadedPlan(planned, device, choice.warp_size, self._limit)
            return loaded

    def _name_the_step(self, error: BaseException, state: RunState) -> None:
        if state.stage:
            from lanewise.sequences.failures import name_the_step

            name_the_step(error, state.stage, self._wiring, is_certain=state.gpu is None)

    def _run(self, batch: BoundBatch, prepare: Callable[[RunState], None] | None = None) -> dict[str, Any]:
        loaded, wiring, state = batch.loaded, self._wiring, None
        try:
            with running(loaded.executor.device, batch.views, batch.values) as state:
                state.choose = loaded.tuned
                if prepare is not None:
                    prepare(state)
                results = loaded.executor.run(batch.inputs(state), state)
                if state.on_stage is not None:
                    state.on_stage("")
        except Exception as error:
            if state is not None:
                self._name_the_step(error, state)
            raise
        named = zip(wiring.outputs, results, strict=True)
        return {name: with_leading_axes(it, wiring.buffers[name].type, batch.binding.arrays) for name, it in named}
