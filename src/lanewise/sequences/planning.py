"""Turns a checked sequence into a plan for one target.

A plan (`ir.arrays.plan`) is a list of steps for the host: compute a size, allocate, copy, call. Array functions compile
to the same kind of plan, so one executor runs both. The planner goes through the sequence's steps in order. A kernel or
an algorithm becomes a `Call`, after the allocation of its `Out`s. An array function's own plan is inlined, so that its
temporaries share one arena with the sequence's buffers.

Sizes stay symbolic. They are computed from the inputs' sizes, or from a result's shape or an integer buffer once the
step that produces it has run. So one plan serves every batch. A constraint on sizes that `step_binding` could not
decide becomes a check just before its step.

On a GPU, an array may be needed both on the host and on the device. The planner records where each buffer is, and
inserts a copy when it is first needed on the other side. Buffers are written once, so a copy never goes stale.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple, cast

import numpy as np

from lanewise.definitions.parallel import Parallel
from lanewise.devices.registry import Target
from lanewise.diagnostics.errors import ArgumentError
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.ir import nodes as n
from lanewise.ir.arrays import plan as p
from lanewise.ir.builder import Builder
from lanewise.ir.types import DataType, FixedArray, Path, Record, Scalar, TupleType, i64, leaves_of, scalars_of
from lanewise.ir.values import Constant, Operand, Value, constant
from lanewise.language import signature as s
from lanewise.language.signature.flattening import Compound, flat_signature, part_names
from lanewise.language.sizes import UNKNOWN
from lanewise.logic.poly import RELATIONS, Constraint, Poly
from lanewise.runtime.arguments.indices import check_index_array, index_converter
from lanewise.runtime.arguments.scalars import converter
from lanewise.runtime.arrays import view_of
from lanewise.runtime.plans.lifetimes import leading_to
from lanewise.sequences.algorithm import Algorithm, AlgorithmCall
from lanewise.sequences.step_binding import BufferPart, Property, parts_of, scalar_size
from lanewise.sequences.wiring import WiredStep, Wiring, written_signature

_VIOLATIONS = {"==": "ne", "!=": "eq", "<": "ge", "<=": "gt", ">": "le", ">=": "lt"}


class SequencePlan(NamedTuple):
    """A plan and what it runs with.

    Its scalars are those of the inputs and then `properties`. Its arrays are those of the inputs and then `constants`.
    """

    plan: p.Plan
    properties: list[Any]
    constants: list[tuple[np.ndarray[Any, Any], bool]]
    """Each constant array, with whether it is needed on the host."""
    captures: list[Captures]
    choice_steps: dict[int, WiredStep]
    """The step that each choice between versions of a kernel came from, by the `id` of that choice."""


class _HostCall(NamedTuple):
    name: str
    function: Callable[..., None]

    def __call__(self, *args: Any) -> None:
        self.function(*args)


def plan_sequence(wiring: Wiring, target: Target, warp_size: int, on_gpu: Sequence[bool]) -> SequencePlan:
    """`on_gpu` tells for each input array whether it is on the GPU. If it is empty, all are on the host."""
    return _SequencePlanner(wiring, target, warp_size).build(on_gpu)


class _SequencePlanner(Builder):
    def __init__(self, wiring: Wiring, target: Target, warp_size: int) -> None:
        super().__init__(wiring.signature.span)
        self.wiring, self.target, self.warp_size = wiring, target, warp_size
        self.steps: list[p.Step] = []
        self.sizes: dict[str, Operand] = {name: Value(i64, name) for name in wiring.sizes}
        self.scalars: dict[str, list[Operand]] = {}
        self.arrays: dict[tuple[str, bool], Value] = {}
        """The copies that exist so far, by the name of a buffer's part and by whether the copy is on the host."""
        self.properties: dict[Value, Any] = {}
        self.constants: dict[tuple[int, bool], tuple[Value, Any]] = {}
        self.captures: list[Captures] = []
        self.choice_steps: dict[int, WiredStep] = {}

    def add(self, op: n.Op) -> None:
        assert isinstance(op, n.Prim)
        self.steps.append(p.Compute(op.result, op.op, op.args))

    def size(self, poly: Poly) -> Operand:
        return compute_size(cast(Any, self), poly, self.sizes)

    def build(self, on_gpu: Sequence[bool]) -> SequencePlan:
        sizes = {name: value for name, value in self.sizes.items() if isinstance(value, Value)}
        scalars, arrays, places = list[Value](), list[Value](), iter(on_gpu)
        for parameter in flat_signature(self.wiring.signature).parameters:
            name, declared = parameter.name, parameter.type
            if isinstance(declared, s.ArrayType):
                arrays.append(self.arrays.setdefault((name, self.is_host(not next(places, False))), Value(i64, name)))
            elif isinstance(declared, s.SizeType):
                self.define(name, [self.size(declared.size)])
            else:
                values = [Value(leaf, name) for leaf in leaves_of(s.passed_type(declared, {}) or i64)]
                scalars += values
                self.define(name, values)
        for wired in self.wiring.steps:
            self.step(wired)
        outputs = tuple(self.output(name, self.wiring.buffers[name].type, any(on_gpu)) for name in self.wiring.outputs)
        result = p.Packed(None, outputs)
        arrays += [value for value, _ in self.constants.values()]
        steps = p.without_unused(self.steps, p.contents(result))
        plan = p.Plan("sequence", sizes, (*scalars, *self.properties), tuple(arrays), steps, result)
        constants = [(array, on_host) for (_, on_host), (_, array) in self.constants.items()]
        return SequencePlan(plan, list(self.properties.values()), constants, self.captures, self.choice_steps)

    def is_host(self, wanted: bool) -> bool:
        """Where an array goes, given whether it is `wanted` on the host. Without a GPU, everything is there."""
        return wanted or not self.target.has_own_memory

    def define(self, part: str, leaves: Sequence[Operand]) -> None:
        """Records the value of a scalar buffer. An integer may also serve as a size."""
        self.scalars[part] = list(leaves)
        if leaves[0].type.is_integer:
            self.sizes[scalar_size(part)] = self.convert(leaves[0], i64)

    def allocate(self, part: BufferPart, on_host: bool, *, zeroed: bool) -> Value:
        assert isinstance(part.type, s.ArrayType) and isinstance(part.type.element, Scalar | Record)
        value = self.arrays[part.name, on_host] = Value(i64, part.name)
        shape, only_on_host = tuple(map(self.size, part.type.shape)), on_host and self.target.has_own_memory
        self.steps.append(p.Allocate(self.span, value, part.type.element, shape, zeroed, only_on_host))
        return value

    def array(self, source: BufferPart | Property, name: str, on_host: bool) -> Value:
        """A constant or a buffer on the given side, copied there if this is its first use on that side."""
        on_host = self.is_host(on_host)
        if isinstance(source, Property):
            return self.constants.setdefault((id(source.value), on_host), (Value(i64, name), source.value))[0]
        if (source.name, on_host) not in self.arrays:
            original = self.arrays[source.name, not on_host]
            self.steps.append(p.Copy(original, self.allocate(source, on_host, zeroed=False)))
        return self.arrays[source.name, on_host]

    def output(self, name: str, declared: s.ParameterType, for_gpu: bool) -> p.HostValue:
        if isinstance(declared, Compound):
            parts = zip(part_names(name, declared), declared.items, strict=True)
            return p.Packed(getattr(declared, "struct", None), tuple(self.output(*part, for_gpu) for part in parts))
        if isinstance(declared, s.ArrayType):
            return self.array(parts_of(name, declared, self.span)[0], name, not for_gpu)
        assert isinstance(declared, DataType)
        return _packed(declared, iter(self.scalars[name]))

    def step(self, wired: WiredStep) -> None:
        self.span, definition = wired.step.span, wired.step.definition
        self.steps.append(p.Stage(wired.name))
        for array, scalar in wired.binding.scalar_reads.items():
            self.read_scalar(array, scalar)
        for code, what, constraint in wired.binding.runtime_checks:
            sides = [self.size(constraint.left), self.size(constraint.right)]
            self.steps.append(p.Jump(holds := n.Label(), self.prim(_VIOLATIONS[constraint.relation], *sides)))
            self.host_call("check", _constraint_check(code, what, constraint), *sides)
            self.steps.append(holds)
        if isinstance(definition, Parallel):
            return self.inline(wired, definition)
        parameters = wired.case(written_signature(definition)).parameters
        on_host = isinstance(definition, Algorithm)
        arguments = [(each.name, self.argument(wired, each.name, each.type, on_host)) for each in parameters]
        if isinstance(definition, Algorithm):
            return self.algorithm(wired, definition, arguments)
        by_position = not any(each.keyword_only for each in parameters)
        return self.steps.append(p.Call(self.span, definition, tuple(arguments), by_position=by_position))

    def read_scalar(self, array: BufferPart, scalar: BufferPart) -> None:
        assert isinstance(scalar.type, Scalar | Record)
        if scalar.name not in self.scalars:
            source = self.arrays.get((array.name, True)) or self.arrays[array.name, False]
            reads = [
                p.ReadScalar(Value(field.type, array.name), source, tuple(Constant(i64, k) for k in (0, *at)), field)
                for field, at in scalars_of(scalar.type)
            ]
            self.steps += reads
            self.define(scalar.name, [read.result for read in reads])

    def host_call(self, name: str, function: Callable[..., None], *args: Operand) -> None:
        arguments = tuple(("", arg) for arg in args)
        self.steps.append(p.Call(self.span, _HostCall(name, function), arguments, by_position=True, is_launch=False))

    def argument(self, wired: WiredStep, name: str, declared: s.ParameterType, on_host: bool) -> p.HostValue:
        if isinstance(declared, Compound):
            parts = zip(part_names(name, declared), declared.items, strict=True)
            items = tuple(self.argument(wired, *part, on_host) for part in parts)
            return p.Packed(getattr(declared, "struct", None), items)
        on_host &= not getattr(declared, "on_device", False)
        if name in wired.outs:
            buffer = wired.outs[name]
            (part,) = parts_of(buffer, self.wiring.buffers[buffer].type, self.span)
            return self.allocate(part, self.is_host(on_host), zeroed=True)
        source = wired.binding.sources[name]
        found = source.type if isinstance(source, BufferPart) else None
        if isinstance(declared, s.ArrayType) or isinstance(found, s.ArrayType):
            return self.array(source, name, on_host)
        if isinstance(source, BufferPart):
            assert isinstance(source.type, DataType)
            return _packed(source.type, iter(self.scalars[source.name]))
        self.properties[value := Value(i64, f"{wired.name}.{name}")] = source.value
        return value

    def validate_indices(self, wired: WiredStep, on_host: bool) -> None:
        """Adds the checks of `lw.Index` arguments. A kernel needs none here, since its own call makes them."""
        for each in wired.case(wired.step.definition.variants().signature).parameters:
            bounds = [((), each.type.bound)] if isinstance(each.type, s.IndexType) else s.index_fields(each.type)
            for path, bound in bounds:
                given = self.argument(wired, each.name, each.type, on_host)
                assert not isinstance(given, p.Packed)
                self.host_call(
                    "check",
                    _index_check(each.name, getattr(each.type, "scalar", i64), path),
                    given,
                    self.size(wired.binding.resolved(bound)),
                )

    def inline(self, wired: WiredStep, function: Parallel) -> None:
        """Inlines an array function's own plan."""
        self.validate_indices(wired, on_host=False)
        variants, binding = function.variants(), wired.binding
        typed = variants.retyped(function, wired.specialisation(self.warp_size), wired.functions())
        inner = typed.plan(self.target)
        scalars, arrays = list[Operand](), list[Operand]()
        for each in wired.case(variants.signature).parameters:
            if isinstance(each.type, s.StaticType):
                continue
            source, data = binding.sources[each.name], s.passed_type(each.type, binding.types)
            if isinstance(each.type, s.ArrayType):
                arrays.append(self.array(source, each.name, on_host=False))
            elif not isinstance(each.type, s.SizeType | s.ConstType | s.AnyType):
                types = list(leaves_of(data or i64))
                if isinstance(source, BufferPart):
                    scalars += map(self.convert, self.scalars[source.name], types)
                else:
                    scalars += map(constant, types, converter(each.name, data or i64)(source.value))
        sizes = [self.size(binding.sizes[name]) for name in inner.sizes]
        self.steps.append(p.Assign((*inner.sizes.values(), *inner.scalars, *inner.arrays), (*sizes, *scalars, *arrays)))
        self.steps += inner.steps
        self.captures.append(typed.captures)
        self.choice_steps |= {id(step): wired for step in inner.steps if isinstance(step, p.Choose)}
        allocated = [step.result for step in inner.steps if isinstance(step, p.Allocate)]
        for value in allocated:
            value.name = f"({wired.name})"
        for name, array in self.results(wired, iter(p.contents(inner.result)), on_host=False):
            for value in set(allocated).intersection(leading_to([array], inner.steps)):
                value.name = name

    def result_parts(self, wired: WiredStep) -> list[BufferPart]:
        return [part for name in wired.results for part in parts_of(name, self.wiring.buffers[name].type, self.span)]

    def results(self, wired: WiredStep, leaves: Iterator[Operand], on_host: bool) -> list[tuple[str, Value]]:
        """Binds the step's result buffers to `leaves`, and defines the sizes that only their shapes give.

        Gives the arrays among them, with their names.
        """
        taken = []
        for part in self.result_parts(wired):
            if not isinstance(part.type, s.ArrayType):
                self.define(part.name, [next(leaves) for _ in leaves_of(part.type)])
                continue
            array = self.arrays[part.name, self.is_host(on_host)] = cast(Value, next(leaves))
            taken.append((part.name, array))
            for axis, extent in enumerate(part.type.shape):
                if extent.name is not None and extent.name not in self.sizes:
                    size = self.sizes[extent.name] = Value(i64, extent.name)
                    self.steps.append(p.Compute(size, p.EXTENT, (array, Constant(i64, axis))))
        return taken

    def algorithm(self, wired: WiredStep, definition: Algorithm, arguments: list[tuple[str, p.HostValue]]) -> None:
        self.validate_indices(wired, on_host=True)
        written = definition.written.result if wired.results else None
        result = written and _result_type(written, wired.binding.types, wired.unknown)
        call = AlgorithmCall(definition, result, self.target.name)
        arguments += [("", self.size(wired.binding.sizes[name])) for name in call.known_sizes]
        values = [
            [Value(leaf, part.name) for leaf in ([i64] if isinstance(part.type, s.ArrayType) else leaves_of(part.type))]
            for part in self.result_parts(wired)
        ]
        is_array = [isinstance(part.type, s.ArrayType) for part in self.result_parts(wired)]
        # The call gives all scalars first, and then all arrays.
        by_kind = sorted(zip(is_array, values, strict=True), key=itemgetter(0))
        ordered = tuple(leaf for _, leaves in by_kind for leaf in leaves)
        self.steps.append(p.Call(self.span, call, tuple(arguments), ordered, by_position=True, is_launch=False))
        self.results(wired, (leaf for leaves in values for leaf in leaves), on_host=True)


def _result_type(declared: s.ParameterType, types: Mapping[Any, Any], unknown: Mapping[str, Poly]) -> s.ParameterType:
    """The type to check an algorithm's result against, with type variables and unknown sizes resolved."""
    if isinstance(declared, Compound):
        items: Any = tuple(_result_type(item, types, unknown) for item in declared.items)
        return replace(declared, items=items)
    declared = s.with_sizes(declared, {name: Poly.of(UNKNOWN + name.lstrip(UNKNOWN)) for name in unknown})
    if isinstance(declared, s.ArrayType):
        return replace(declared, element=types.get(declared.element, declared.element))
    return i64 if isinstance(declared, s.SizeType) else s.concrete_type(declared, types) or declared


def _packed(data: DataType | FixedArray, leaves: Iterator[Operand]) -> p.HostValue:
    if isinstance(data, Scalar):
        return next(leaves)
    if isinstance(data, FixedArray):
        return p.Packed(None, tuple(_packed(data.row, leaves) for _ in range(data.shape[0])))
    items = data.items if isinstance(data, TupleType) else [field for _, field in data.fields]
    return p.Packed(data if isinstance(data, Record) else None, tuple(_packed(item, leaves) for item in items))


def _constraint_check(code: str, what: str, constraint: Constraint) -> Callable[[int, int], None]:
    def check(left: int, right: int) -> None:
        if not RELATIONS[constraint.relation](left, right):
            is_equality = code == "size-mismatch" and constraint.relation == "=="
            expected = f"{constraint} = {right}" if is_equality else str(constraint)
            raise ArgumentError(code, what, expected, str(left) if code == "size-mismatch" else f"{left} and {right}")

    return check


def _index_check(name: str, scalar: Scalar, path: Path) -> Callable[[Any, int], None]:
    def validate(given: Any, bound: int) -> None:
        if not getattr(given, "shape", ()):
            index_converter(name, bound, scalar)(given)
        elif 0 not in given.shape:
            check_index_array(name, view_of(name, given), bound, path)

    return validate
