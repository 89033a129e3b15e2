"""Calls of kernels and stencils from an array function, and the values that a plan passes to Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.arrays.core.context import ArrayContext
from lanewise.frontend.python.arrays.core.lengths import as_size
from lanewise.frontend.python.arrays.core.tabulate import is_function, recast
from lanewise.frontend.python.arrays.core.values import ArrayValue, array_in, map_sample, without_literals
from lanewise.frontend.python.arrays.records import with_whole_arrays
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.sizes import compute_size
from lanewise.frontend.python.core.values import NONE, FrontValue, FunctionValue, Numeric, RecordValue, Tuple
from lanewise.frontend.python.numbers.conversions import with_default_type
from lanewise.frontend.python.syntax.arguments import match_arguments
from lanewise.frontend.python.syntax.records import generic_frame
from lanewise.frontend.python.types.annotations import bind_generics, conform
from lanewise.frontend.python.types.data import as_untyped_as, has_arrays, in_registers
from lanewise.frontend.python.types.names import bound_type
from lanewise.frontend.python.types.statics import python_value
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.plan import Call, HostValue, Packed, PythonObject, reads_of
from lanewise.ir.types import unbounded
from lanewise.ir.values import Value
from lanewise.language import signature as s
from lanewise.language.definition import Launchable
from lanewise.language.signature.flattening import flat_types, holds_arrays
from lanewise.language.signature.statics import StaticValue


@dataclass(frozen=True, eq=False)
class ShapedKernel(FunctionValue):
    """The value of `kernel[grid, block]`, before it is called."""

    kernel: Launchable
    shape: FrontValue

    def describe(self) -> str:
        return f"`{self.kernel.name}[grid, block]`"

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        assert isinstance(cx, ArrayContext)
        return launch(cx, self.kernel, args, keywords, self.shape)


def launch(
    cx: ArrayContext,
    callee: Launchable,
    args: Sequence[FrontValue],
    keywords: Mapping[str, FrontValue],
    given_shape: FrontValue = NONE,
) -> FrontValue:
    """Calls a kernel or a stencil, and gives its `Out`s, as a call from Python does."""
    if any(level.index is None for level in cx.nest):
        message = f"`{callee.name}` launches threads of its own, so an operator cannot call it"
        raise cx.refuse("unsupported", message, "call it in a `for` loop, or give it all the rows at once")
    try:
        parameters = callee.call_signature().parameters
    except CompileError as error:
        for found in error.diagnostics:
            cx.report(Refusal(found))
        raise Refusal from None
    optional = [replace(p, default=None) if getattr(p.type, "mode", "") == "Out" else p for p in parameters]
    matched = match_arguments(cx, callee.name, optional, args, keywords)
    outs = {p.name: p.type for p, _ in matched if isinstance(p.type, s.ArrayType) and p.type.mode == "Out"}
    given = [(parameter, value) for parameter, value in matched if parameter.name not in outs or value != NONE]
    for parameter, _ in given:
        if any(isinstance(it, s.ArrayType) and it.mode != "Array" for _, it in flat_types("", parameter.type)):
            message = f"`{callee.name}` writes `{parameter.name}`, but the arrays of an array function never change"
            help = "make it an `Out` and leave it out: the call then returns it"
            raise cx.refuse("write-to-input", message, help, [Note(parameter.span, "declared here")])
    arguments: list[tuple[str, HostValue]] = []
    results: list[FrontValue] = []
    written: list[Value] = []
    with generic_frame(cx):
        bind_generics(cx, given)
        for parameter, value in given:
            value = conform(
                cx, value, parameter.type, f"`{parameter.name}` of `{callee.name}`", parameter.span, parameter.name
            )
            is_data = not isinstance(value, ArrayValue) and not holds_arrays(parameter.type)
            value = in_registers(cx, value) if is_data else value
            is_static = isinstance(parameter.type, s.StaticType)
            arguments.append((parameter.name, _packed_static(cx, value) if is_static else packed(cx, value)))
        for name, declared in outs.items():
            sizes = [compute_size(cx, extent, cx.frame.sizes) for extent in declared.shape]
            shape = [as_size(cx, size, f"a size of `{name}`") for size in sizes]
            element = bound_type(cx, declared.element) if isinstance(declared.element, TypeVar) else declared.element
            written.append(a.new_array(unbounded(element), shape))
            arguments.append((name, Packed(None, ())))
            array, example = array_in(cx, written[-1], {}), cx.frame.examples.get(declared.element, NONE)
            results.append(replace(array, like=map_sample(array.like, partial(as_untyped_as, example))))
    in_order = tuple((parameter.name, dict(arguments)[parameter.name]) for parameter in parameters)
    by_position = not any(parameter.keyword_only for parameter in parameters)
    grid_and_block = None if given_shape == NONE else packed(cx, given_shape)
    call = Call(cx.span, callee, in_order, by_position=by_position, shape=grid_and_block)
    cx.add(a.Launch(cx.span, tuple(written), reads_of(call), call, tuple(outs)))
    return NONE if not results else results[0] if len(results) == 1 else Tuple(tuple(results))


def _packed_static(cx: ArrayContext, value: FrontValue) -> HostValue:
    if (found := python_value(value)) is MISSING:
        message = f"{value.describe()} exists only within this function, so a kernel cannot be compiled for it"
        raise cx.refuse("function-value", message, "define it outside, under `@lw.func`")
    return Packed(PythonObject(found, repr(StaticValue(found))), ())


def as_result(cx: ArrayContext, value: FrontValue) -> FrontValue:
    """`value` with the arrays of its records as whole arrays, as Python gets them."""
    value = with_whole_arrays(cx, value) if has_arrays(value) else value
    return value.with_parts(as_result(cx, part) for part in value.parts)


def packed(cx: ArrayContext, value: FrontValue) -> HostValue:
    """Describes a value for Python. An array of tuples becomes a tuple of arrays."""
    if isinstance(value, Numeric):
        return with_default_type(cx, value).operand
    if isinstance(value, ArrayValue):
        handles = iter(recast(cx, value, without_literals(cx, value)).columns)

        def columns(like: FrontValue) -> HostValue:
            if isinstance(like, ArrayValue):
                return columns(like.like)
            return Packed(None, tuple(map(columns, like.items))) if isinstance(like, Tuple) else next(handles)

        return columns(value)
    if isinstance(value, Tuple | RecordValue):
        kind = None if isinstance(value, Tuple) else value.record.struct or value.record
        return Packed(kind, tuple(packed(cx, part) for part in value.parts))
    if value == NONE:
        return Packed(type(None), ())
    code = "function-value" if is_function(value) else "type-mismatch"
    raise cx.refuse(code, f"{value.describe()} exists only while compiling, so it cannot pass to Python")
