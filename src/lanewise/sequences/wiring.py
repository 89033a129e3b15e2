"""Checks a whole sequence: which step fills each buffer, with what type, and that every use agrees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from lanewise.definitions.check import callee_reports
from lanewise.definitions.driver.report import Report
from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.diagnostics.diagnostic import Diagnostic, Note
from lanewise.diagnostics.errors import CompileError
from lanewise.diagnostics.span import Span
from lanewise.ir.types import DataType, TupleType
from lanewise.language import signature as s
from lanewise.language.signature.flattening import flat_signature, flat_types, with_bundles
from lanewise.language.signature.reading import read_type
from lanewise.language.signature.specialisation import Specialisation, absent_in
from lanewise.language.sizes import UNKNOWN
from lanewise.logic.poly import Poly
from lanewise.runtime.targets import chosen
from lanewise.sequences.algorithm import Algorithm
from lanewise.sequences.step_binding import Property, StepBinding, refusal
from lanewise.sequences.steps import Runnable, Step, frozen


class SequenceBuffer(NamedTuple):
    type: s.ParameterType
    origin: Span
    producer: str | None
    """The name of the step that writes it, or None for an input."""


class WiredStep(NamedTuple):
    """A step whose arguments have been bound and checked."""

    name: str
    step: Step
    binding: StepBinding
    outs: Mapping[str, str]
    """The buffer for each `Out`."""
    results: tuple[str, ...]
    unknown: Mapping[str, Poly]
    """The sequence's name for each size that the result declares as `lw.some(k)`, under the keys `?k` and `k`."""

    def case(self, signature: s.Signature) -> s.Signature:
        """One of the definition's signatures, for the optional arguments that this step gives."""
        return s.with_absent(signature, absent_in(self.binding.constants))

    def specialisation(self, warp_size: int) -> Specialisation:
        binding = self.binding
        sizes = {name: size.constant for name, size in binding.sizes.items() if size.constant is not None}
        return self.step.definition.variants().specialisation(warp_size, binding.types, binding.constants, sizes)

    def functions(self) -> dict[str, Any]:
        """The functions that are passed to an array function, by parameter."""
        flat = self.case(self.step.definition.variants().signature).parameters
        sources = {each.name: self.binding.sources[each.name] for each in flat if isinstance(each.type, s.AnyType)}
        return {name: source.value for name, source in sources.items() if isinstance(source, Property)}


def written_signature(definition: Runnable) -> s.Signature:
    if isinstance(definition, Kernel):
        return with_bundles(definition.call_signature())
    return definition.written if isinstance(definition, Algorithm) else definition.variants().written


def suggestion(name: str, known: Iterable[str], what: str) -> str:
    """A help text that suggests the closest known name, or else lists them all after `what`."""
    names = list(known)
    folded = {each.casefold(): each for each in names}
    close = get_close_matches(name.casefold(), folded, 1)
    return f"did you mean `{folded[close[0]]}`?" if close else f"{what}: {', '.join(names) or 'none'}"


def step_names(steps: Sequence[Step]) -> list[str]:
    taken, names = {step.name for step in steps}, []
    uses: Counter[str] = Counter()
    for step in steps:
        name, stem = step.name, step.definition.name
        while name is None or (step.name is None and name in taken):
            uses[stem] += 1
            name = stem if uses[stem] == 1 else f"{stem}_{uses[stem]}"
        taken.add(name)
        names.append(name)
    return names


class Wiring:
    """The checked buffers and steps of a sequence. Making one raises `CompileError` with each step's first fault."""

    def __init__(self, inputs: Mapping[str, Any], steps: Sequence[Step], outputs: Sequence[str], span: Span) -> None:
        self.buffers: dict[str, SequenceBuffer] = {}
        self.steps: list[WiredStep] = []
        self.outputs = tuple(dict.fromkeys(outputs))
        self.report = Report()
        self._reports: list[tuple[Kernel, Report]] = []
        self._written, self._names = steps, step_names(steps)
        self._refused: set[str] = set()
        """Buffers whose producer was refused. Steps that read them are skipped, so that one fault gives one error."""
        self.signature = s.Signature("run", span, tuple(self._input(*item, span) for item in inputs.items()), None)
        self._require_bound_sizes(span)
        errors: list[Diagnostic] = []
        for position, (name, step) in enumerate(zip(self._names, steps, strict=True)):
            try:
                self._add(position, name, step)
            except CompileError as error:
                errors += error.diagnostics
            self._refused |= {*step.wires.values(), *step.results} - self.buffers.keys()
        for name in self.outputs:
            if name not in self.buffers and name not in self._refused and not errors:
                help = suggestion(name, self.buffers, "the buffers are")
                errors += refusal("use-before-produce", span, f"no step produces the output `{name}`", help).diagnostics
        if errors:
            raise CompileError(dict.fromkeys(errors))

    def _input(self, name: str, written: object, span: Span) -> s.Parameter:
        try:
            declared = s.by_reference(read_type(written))
        except s.BadAnnotation as bad:
            raise refusal(bad.code, span, f"the input `{name}`: {bad.message}", bad.help) from None
        for _, part in flat_types(name, declared):
            if isinstance(part, s.ArrayType) and part.mode != "Array":
                raise refusal("write-to-input", span, f"the input `{name}` is only read", "declare it as `Array[...]`")
            if not isinstance(getattr(part, "element", part), DataType | s.SizeType | s.IndexType):
                raise refusal("type-mismatch", span, f"the input `{name}` needs one definite type of data")
        own = StepBinding(name, span)
        own.sizes = {size: Poly.of(size) for size in s.size_names(declared)}
        self.buffers[name] = SequenceBuffer(own.produced(name, declared, {}), span, None)
        return s.Parameter(name, declared, span)

    def _require_bound_sizes(self, span: Span) -> None:
        flat = flat_signature(self.signature).parameters
        extents = [extent for parameter in flat for extent in s.binding_dimensions(parameter)]
        self.sizes = [name for _, name in s.solving_order(dict(enumerate(extents)))]
        if unbound := sorted({name for each in flat for name in s.size_names(each.type)} - set(self.sizes)):
            raise refusal("unbound-size", span, f"no input tells the size `{unbound[0].removeprefix(UNKNOWN)}`")

    def _add(self, position: int, name: str, step: Step) -> None:
        step, signature = _for_its_case(step)
        span = step.span
        parameters = {parameter.name: parameter for parameter in signature.parameters}
        if name in self._names[:position]:
            note = Note(self._written[self._names.index(name)].span, "this has the name first")
            raise refusal("bad-setting", span, f"two steps are named `{name}`", "name each differently", note)
        for given in (*step.wires, *step.properties):
            if given not in parameters:
                help = suggestion(given, parameters, "its parameters are")
                raise refusal("unknown-parameter", span, f"`{step.definition.name}` has no parameter `{given}`", help)
        binding, outs = StepBinding(name, span), dict[str, str]()
        spare = list(step.results) if signature.result in (None, s.AnyType()) else []
        for parameter in signature.parameters:
            mode, declared = getattr(parameter.type, "mode", None), Note(parameter.span, "declared here")
            buffer = step.wires.get(parameter.name)
            if mode == "Mut" or (mode == "Out" and parameter.name in step.properties):
                message = f"`{name}` writes to `{parameter.name}`, but buffers are written once, and constants never"
                help = "read an `Array`, and write an `Out` that is wired to a new buffer"
                raise refusal("write-to-input", span, message, help, declared)
            if mode == "Out" and (buffer is not None or spare):
                outs[parameter.name] = spare.pop(0) if buffer is None else buffer
            elif buffer in self._refused:
                return
            elif buffer is not None:
                binding.wire(parameter.name, parameter.type, buffer, *self._read(position, buffer)[:2])
            elif parameter.name in step.properties:
                binding.give(parameter.name, parameter.type, step.properties[parameter.name])
            elif parameter.type == s.ABSENT:
                binding.give(parameter.name, parameter.type, None)
            elif parameter.default is not s.NO_DEFAULT and mode != "Out":
                binding.give(parameter.name, parameter.type, frozen(parameter.name, parameter.default))
            else:
                help = f'wire it, as in `{parameter.name}="buffer"`' + ", or give it a value" * (mode != "Out")
                raise refusal("unwired-parameter", span, f"`{name}` is given no `{parameter.name}`", help, declared)
        binding.solve(takes_functions=isinstance(step.definition, Parallel))
        for required in step.definition.variants().settings.requires:
            if required.names <= binding.sizes.keys() or not absent_in(binding.constants):
                binding.require("unmet-requirement", "requires", required.substitute(binding.sizes))
        for size in sorted(step.definition.variants().settings.launch_sizes()):
            binding.resolved(Poly.of(size))
        results = step.results if signature.result not in (None, s.AnyType()) else tuple(spare)
        wired = WiredStep(name, step, binding, outs, results, self._unknown_sizes(name, signature.result, binding))
        for parameter_name, buffer in outs.items():
            self._produce(wired, buffer, parameters[parameter_name].type)
        for buffer, declared_type in zip(results, _result_types(wired, signature.result), strict=True):
            self._produce(wired, buffer, declared_type)
        self.steps.append(wired)
        for kernel, report in _checked(wired):
            self.report += report
            self._reports.append((kernel, report))

    def warn(self) -> None:
        """Raises the kernels' warnings in the caller's thread, wherever the steps will run."""
        for kernel, report in self._reports:
            kernel.variants().warn(report.warnings)

    def _read(self, position: int, name: str) -> SequenceBuffer:
        if name not in self.buffers:
            span, notes = self._written[position].span, []
            help = suggestion(name, self.buffers, "the buffers so far are")
            for later in self._written[position + 1 :]:
                outs = [each.name for each in written_signature(later.definition).parameters if each.is_out]
                if name in (*later.results, *map(later.wires.get, outs)):
                    help, notes = "put the step that produces it first", [Note(later.span, f"this produces `{name}`")]
            raise refusal("use-before-produce", span, f"no input and no earlier step gives `{name}`", help, *notes)
        return self.buffers[name]

    def _unknown_sizes(self, step: str, result: s.ParameterType | None, binding: StepBinding) -> dict[str, Poly]:
        unknown: dict[str, Poly] = {}
        for name in s.size_names(result or s.AnyType()):
            if name.startswith(UNKNOWN):
                plain = name.removeprefix(UNKNOWN)
                unknown |= dict.fromkeys({name, plain} - binding.sizes.keys(), Poly.of(f"{step}.{plain}"))
        return unknown

    def _produce(self, wired: WiredStep, name: str, declared: s.ParameterType) -> None:
        span = wired.step.span
        if (earlier := self.buffers.get(name)) is not None:
            help = "each buffer is written once: give this one a new name"
            if earlier.producer is None:
                raise refusal("write-to-input", span, f"`{wired.name}` writes to `{name}`, which is an input", help)
            message = f"`{wired.name}` produces `{name}`, and so does `{earlier.producer}`"
            first = Note(earlier.origin, f"this produces `{name}` first")
            raise refusal("multiple-producers", span, message, help, first)
        produced = wired.binding.produced(name, declared, wired.unknown)
        self.buffers[name] = SequenceBuffer(produced, span, wired.name)
        if isinstance(produced, s.ArrayType) and name in wired.outs.values():
            for extent in produced.shape:
                wired.binding.require_size(name, extent)


def _for_its_case(step: Step) -> tuple[Step, s.Signature]:
    """A string for an `lw.Const` that takes one is a property. An optional parameter that gets nothing is absent."""
    signature = written_signature(step.definition)
    statics = {each.name for each in signature.parameters if isinstance(each.type, s.StaticType)}
    wires = {name: text for name, text in step.wires.items() if name not in statics}
    properties = {**{name: text for name, text in step.wires.items() if name in statics}, **step.properties}
    given = {
        each.name: properties.get(each.name, None if each.is_out else each.default) for each in signature.parameters
    }
    absent = {name for name, value in given.items() if value is None and name not in wires}
    return replace(step, wires=wires, properties=properties), s.with_absent(signature, absent)


def _result_types(wired: WiredStep, result: s.ParameterType | None) -> Sequence[s.ParameterType]:
    """One for each name that `.to` gives."""
    count = len(wired.results)
    items = result.items if isinstance(result, TupleType | s.TupleOf) else () if result is None else (result,)
    if isinstance(result, s.ZippedType) and count > 1:
        items = result.items
    if count not in (0, len(items)) and result != s.AnyType():
        message = f"`{wired.name}` returns {len(items) or 'no'} value{'s' * (len(items) != 1)}, but `.to` names {count}"
        raise refusal("type-mismatch", wired.step.span, message, "an `Out` that is wired needs no `.to`" * (not items))
    return [s.AnyType()] * count if result == s.AnyType() else items[:count]


def _checked(wired: WiredStep) -> list[tuple[Kernel, Report]]:
    """Checks the kernels that a step runs. One that is specialised on a size from the data is checked when it runs."""
    definition = wired.step.definition
    if isinstance(definition, Algorithm):
        return []
    variants = definition.variants()
    if any(size.constant is None for name, size in wired.binding.sizes.items() if name in variants.settings.specialize):
        return []
    special = wired.specialisation(chosen().warp_size)
    if isinstance(definition, Parallel):
        return callee_reports(definition.variants().function(definition, special, wired.functions()))
    if special.grid is None:
        message, help = f"`{wired.name}` has no number of threads", "give it `.options(threads=...)` or `grid=`"
        raise refusal("bad-launch", wired.step.span, message, help)
    return [(definition, variants.typed(definition, special).compilation.report())]
