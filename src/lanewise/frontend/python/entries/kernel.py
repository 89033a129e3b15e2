"""Types a whole kernel: makes its parameters, types its body, and gives the IR and the errors."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from lanewise.diagnostics.diagnostic import Diagnostic
from lanewise.frontend.python.core.captures import Captures
from lanewise.frontend.python.core.context import CallFrame, Inferred, TypingContext
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.frontend.python.core.usage import usage_of
from lanewise.frontend.python.core.values import NONE, POISON, FrontValue, Number, RecordValue, Static, Tuple
from lanewise.frontend.python.numbers.conversions import natural
from lanewise.frontend.python.syntax import calls, statements
from lanewise.frontend.python.syntax.translator import Translator, until_stable
from lanewise.frontend.python.types.data import from_scalars
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.views import ArrayView
from lanewise.frontend.reinterpretation import Placement, lower_views
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import DataType, TupleType, bounds_of, f32, f64, i64, leaves_of, positions_in, unbounded
from lanewise.ir.values import Buffer, Constant, Value, constant
from lanewise.language import signature as s
from lanewise.language.definition import Definition
from lanewise.language.signature.flattening import flat_arrays, holds_arrays, part_names
from lanewise.language.signature.reading import read_signature
from lanewise.language.signature.specialisation import Specialisation
from lanewise.language.signature.statics import StaticValue
from lanewise.language.source import source_of
from lanewise.logic.poly import Poly


@dataclass(frozen=True, eq=False, repr=False)
class TypedKernel:
    kernel: Kernel | None
    """With `errors`, it lacks the refused statements, or is None."""
    errors: list[Diagnostic]
    captures: Captures


class KernelInputs:
    """The sizes, scalars and arrays that a launch passes. Making one pushes the definition's frame."""

    def __init__(
        self, cx: TypingContext, definition: Definition, signature: s.Signature, fixed: Specialisation
    ) -> None:
        signature = s.with_absent(signature, fixed.absent)
        self.cx, self.signature, self.fixed = cx, signature, fixed
        source = source_of(definition)
        frame = CallFrame(definition, source, usage_of(source), key=None, types=dict(fixed.types))
        cx.frames.append(frame)
        cx.aliased = fixed.settings.aliased
        self.sizes = {
            name: Value(i64, name) for name in sorted(s.bound_sizes(flat_arrays(signature))) if name not in fixed.sizes
        }
        self.scalars: list[Value] = []
        self.arrays: list[Buffer] = []
        self.index_bounds: dict[Value, Poly] = {}
        frame.sizes = {**self.sizes, **{name: Constant(i64, value) for name, value in fixed.sizes.items()}}
        cx.polys.update({value: Poly.of(name) for name, value in self.sizes.items()})
        specialised = (required.substitute(fixed.sizes) for required in fixed.requires)
        cx.requires = tuple(required for required in specialised if required.names)
        with cx.reporting():
            for poly in [*(fixed.grid or ()), *(side for r in fixed.requires for side in (r.left, r.right))]:
                self.size(poly)

    def size(self, poly: Poly) -> Poly:
        """`poly` with the specialised sizes filled in. Refuses a name that no parameter binds."""
        with self.cx.nested():
            compute_size(self.cx, poly, self.cx.frame.sizes)
        return poly.substitute(self.fixed.sizes)

    def argument(self, parameter: s.Parameter) -> FrontValue:
        with self.cx.at(parameter.span), self.cx.reporting():
            given = self._argument(parameter, parameter.type)
            if self.fixed.settings.fast_math:
                # Beside f64 data, a Python float keeps its precision even so.
                elements = [*(value.type for value in self.scalars), *(buffer.element for buffer in self.arrays)]
                self.cx.python_float = f64 if any(f64 in leaves_of(element) for element in elements) else f32
            return given
        return POISON

    def _argument(self, parameter: s.Parameter, declared: s.ParameterType) -> FrontValue:
        cx, name = self.cx, parameter.name
        match declared:
            case s.ArrayType(mode, element, shape, bound):
                element = self.fixed.types[element] if isinstance(element, TypeVar) else element
                extents, bound = tuple(map(self.size, shape)), bound and self.size(bound)
                bounds = tuple((path, self.size(it)) for path, it in bounds_of(declared.element))
                fresh = Buffer(
                    name, "global", unbounded(element), extents, mode != "Array", parameter.span, bound, bounds
                )
                self.arrays.append(buffer := cx.memory.buffers.setdefault(name, fresh))
                return ArrayView.of(buffer, [compute_size(cx, extent, cx.frame.sizes) for extent in extents])
            case s.SizeType(size):
                return natural(compute_size(cx, size, cx.frame.sizes))
            case s.IndexType(bound, scalar):
                self.scalars.append(value := Value(scalar, name))
                self.index_bounds[value] = self.size(bound)
                return Number(value, natural=True, index_bound=self.index_bounds[value])
            case s.ConstType(inner):
                data, leaves = self._data(parameter, inner), self.fixed.constants[name]
                assert isinstance(leaves, tuple)
                return from_scalars(cx, data, map(constant, leaves_of(data), leaves))
            case s.StaticType():
                static = StaticValue(None) if declared == s.ABSENT else self.fixed.constants[name]
                assert isinstance(static, StaticValue)
                return lift(cx, static.value)
            case s.UniformType(inner):
                return self._argument(parameter, inner)
            case s.BundleType() | s.TupleOf() if holds_arrays(declared):
                named = zip(part_names(name, declared), declared.items, strict=True)
                parts = [self._argument(replace(parameter, name=own), item) for own, item in named]
                if isinstance(declared, s.TupleOf):
                    return Tuple(tuple(parts))
                return RecordValue(unbounded(declared.struct._record), dict(zip(declared.names, parts, strict=True)))
        data = self._data(parameter, declared)
        values = list(map(Value, leaves_of(data), _leaf_names(name, data)))
        self.scalars += values
        return from_scalars(cx, data, iter(values))

    def _data(self, parameter: s.Parameter, declared: s.ParameterType) -> DataType:
        if isinstance(declared, TypeVar):
            return self.fixed.types[declared]
        if isinstance(declared, s.TupleOf):
            return TupleType(tuple(self._data(parameter, item) for item in declared.items))
        if not isinstance(declared, DataType):
            name = parameter.name
            message = f"`{name}` needs a type that a call can pass: a scalar, a tuple, a record or an array"
            help = f"annotate it, as in `{name}: f32` or `{name}: Array[f32, n]`; a function is an `lw.Const[Callable]`"
            raise self.cx.refuse("type-mismatch", message, help)
        return declared

    def kernel(self) -> Kernel:
        cx, fixed = self.cx, self.fixed
        grid = fixed.grid
        if grid is not None:
            grid = (grid[0].substitute(fixed.sizes), grid[1].substitute(fixed.sizes), grid[2].substitute(fixed.sizes))
        kernel = Kernel(
            self.signature.name,
            self.signature.span,
            self.sizes,
            tuple(self.scalars),
            tuple(self.arrays),
            fixed.block,
            grid,
            fixed.warp_size,
            cx.finish(),
            cx.requires,
            self.index_bounds,
            fixed.settings,
        )
        if not cx.viewed:
            return kernel
        kernel, errors = lower_views(kernel, {buffer: cx.memory.facts(Placement)[buffer] for buffer in cx.viewed})
        cx.errors += errors
        return kernel


def _leaf_names(name: str, data: DataType) -> list[str]:
    if isinstance(data, TupleType):
        return [leaf for k, item in enumerate(data.items) for leaf in _leaf_names(f"{name}_{k}", item)]
    return ["_".join((name, *path, *map(str, position))) for path, position in positions_in(data)]


def run_definition(inputs: KernelInputs, given: dict[str, FrontValue] | None = None) -> None:
    """Runs the definition's own statements. The parameters that are not `given` come from the launch."""
    cx, signature = inputs.cx, inputs.signature
    if isinstance(cx.frame.source.node, ast.AsyncFunctionDef):
        cx.report(cx.refuse("unsupported", "compiled code cannot be `async`", "write a plain `def`"))
    if signature.result is not None and signature.result != s.AnyType():
        cx.report(cx.refuse("type-mismatch", "a kernel returns nothing", "write `-> None`, and add an `Out` parameter"))
    for parameter in signature.parameters:
        value = (given or {}).get(parameter.name) or inputs.argument(parameter)
        cx.frame.variables[parameter.name] = POISON
        with cx.at(parameter.span), cx.reporting():
            calls.bind_parameter(cx, parameter, value)
    statements.run(cx, cx.frame.names.body)


def build(
    definition: Definition,
    signature: s.Signature,
    fixed: Specialisation,
    body: Callable[[KernelInputs], None] = run_definition,
) -> TypedKernel:
    """A kernel with the definition's parameters, whose code `body` emits through `inputs.cx`."""
    memory = Inferred()

    def run(cx: TypingContext) -> Kernel:
        if fixed.grid:
            cx.constant_grid = [extent.substitute(fixed.sizes).constant for extent in fixed.grid]
        inputs = KernelInputs(cx, definition, signature, fixed)
        body(inputs)
        if not cx.region.ended:
            statements.give_result(cx, NONE)
        return inputs.kernel()

    cx, kernel = until_stable(lambda: Translator(signature.span, memory, fixed.block, fixed.warp_size), run)
    if kernel is None or cx.errors or not cx.has_operators:
        return TypedKernel(kernel, cx.errors, memory.captures)
    from lanewise.frontend.associativity import check_operators

    return TypedKernel(kernel, check_operators(kernel), memory.captures)


def check_func(definition: Definition, warp_size: int) -> TypedKernel | None:
    """Types a helper as if a kernel of one warp called it, with arguments that are the same in all lanes.

    Gives None if its annotations do not tell the arguments' types.
    """
    signature = read_signature(definition, allow_optional=True)
    for parameter in signature.parameters:
        declared = parameter.type.value if isinstance(parameter.type, s.UniformType) else parameter.type
        concrete = isinstance(declared, s.ArrayType) and not isinstance(declared.element, TypeVar)
        if not concrete and not isinstance(declared, DataType | s.SizeType | s.IndexType):
            return None

    def call_it(inputs: KernelInputs) -> None:
        cx = inputs.cx
        arguments = {parameter.name: inputs.argument(parameter) for parameter in signature.parameters}
        if POISON not in arguments.values():
            with cx.reporting():
                cx.call(Static(definition), (), arguments)

    return build(definition, signature, Specialisation((warp_size, 1, 1), None, warp_size), call_it)
