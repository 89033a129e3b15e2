"""Calls to functions written in Python. Each is typed anew, and inlined, for the arguments that it gets."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lanewise.diagnostics.diagnostic import diagnose
from lanewise.diagnostics.errors import CompileError
from lanewise.frontend.python.builtins.small_arrays import convert
from lanewise.frontend.python.builtins.table import as_pythons_own, builtin_for
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.context import CallFrame, TypingContext
from lanewise.frontend.python.core.errors import Fatal, Refusal
from lanewise.frontend.python.core.limits import MAX_CALL_DEPTH, OPERATIONS_OF_A_CALL
from lanewise.frontend.python.core.methods import call_special, class_member
from lanewise.frontend.python.core.sizes import compute_size, poly_of
from lanewise.frontend.python.core.usage import parameters_of, usage_of
from lanewise.frontend.python.core.values import (
    POISON,
    FrontValue,
    FunctionValue,
    Literal,
    Number,
    RecordValue,
    Static,
    StringValue,
)
from lanewise.frontend.python.numbers import complex_numbers
from lanewise.frontend.python.syntax import expressions, records, statements
from lanewise.frontend.python.syntax.arguments import match_arguments
from lanewise.frontend.python.types.annotations import bind_generics, conform, local_annotation, parameter_annotation
from lanewise.frontend.python.types.small.arrays import elementwise, has_array
from lanewise.frontend.python.types.variables import assign
from lanewise.ir.comparisons import BY_SYMBOL
from lanewise.ir.types import Complex, DataType, Record, Scalar
from lanewise.ir.values import FALSE
from lanewise.language import names
from lanewise.language import signature as s
from lanewise.language.definition import ArrayDefinition, Definition, Func
from lanewise.language.signature.reading import read_signature, read_type
from lanewise.language.sizes import Requirement
from lanewise.language.source import FunctionNode, Source, source_of
from lanewise.language.spellings import ArraySpelling, Index, Spelling
from lanewise.language.struct import element_type, is_bundle
from lanewise.language.stubs import COMBINATORS, Stub

_READ: WeakKeyDictionary[Definition, tuple[Source, s.Signature]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Closure(FunctionValue):
    """A nested `def` or a `lambda`. As in Python, it reads the variables around it when it is called."""

    node: FunctionNode
    around: CallFrame
    signature: s.Signature

    def describe(self) -> str:
        return "a `lambda`" if isinstance(self.node, ast.Lambda) else f"the function `{self.node.name}`"

    def call(self, cx: TypingContext, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]) -> FrontValue:
        source = replace(self.around.source, node=self.node)
        return _inline(cx, self.around.definition, source, self.signature, self.around, args, keywords)


def make_closure(cx: TypingContext, node: ast.FunctionDef | ast.Lambda) -> Closure:
    arguments = node.args
    if arguments.vararg or arguments.kwarg:
        raise cx.refuse("unsupported", "a function cannot take `*args` or `**kwargs`", "name each parameter")
    for decorator in getattr(node, "decorator_list", ()):
        with cx.at(decorator):
            raise cx.refuse("unsupported", "a function within compiled code takes no decorator", "leave it out")
    plain = [None] * (len(arguments.posonlyargs) + len(arguments.args) - len(arguments.defaults))
    written, defaults = parameters_of(node), [*plain, *arguments.defaults, *arguments.kw_defaults]
    annotations = [parameter_annotation(cx, it.annotation) if it.annotation else (s.AnyType(), False) for it in written]
    parameters = []
    for parameter, (declared, is_optional), default in zip(written, annotations, defaults, strict=True):
        value = s.NO_DEFAULT if default is None else expressions.evaluate(cx, default)
        span, keyword_only = cx.frame.source.span(parameter), parameter in arguments.kwonlyargs
        parameters.append(s.Parameter(parameter.arg, declared, span, value, keyword_only, is_optional))
    returns: ast.expr | None = getattr(node, "returns", None)
    gives_none = isinstance(returns, ast.Constant) and returns.value is None
    result = s.AnyType() if returns is None else None if gives_none else local_annotation(cx, returns)
    return Closure(node, cx.frame, s.Signature(getattr(node, "name", "lambda"), cx.span, tuple(parameters), result))


def call(
    cx: TypingContext, callee: FrontValue, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]
) -> FrontValue:
    if isinstance(callee, RecordValue):
        callee = class_member(cx, callee, "__call__") or callee
    callee = as_pythons_own(callee, args)
    if not isinstance(callee, Static):
        return callee.call(cx, args, keywords)
    target = callee.object
    if isinstance(target, Func):
        return inline_definition(cx, target, args, keywords)
    if isinstance(record := element_type(target), Record) and record.struct is not None:
        return records.construct(cx, record, args, keywords)
    if is_bundle(target):
        return records.construct_bundle(cx, target, args, keywords)
    if target is float and not keywords and (spelt := _spelt_float(args)) is not None:
        return spelt
    is_number_class = any(target is kind for kind in (int, float, complex))
    if is_number_class and len(args) == 1 and (own := call_special(cx, target.__name__, args[0])):
        return own
    if isinstance(declared := element_type(target), Complex):
        to = None if target is complex else declared
        make = Builtin(str(to or "complex"), partial(complex_numbers.construct, to))
        return call_elementwise(cx, make, args, keywords)
    if isinstance(scalar := element_type(target), Scalar):
        return Builtin(scalar.name, lambda cx, x: convert(cx, scalar, x)).call(cx, args, keywords)
    if isinstance(target, Spelling) and target.head is Index:
        try:
            index = read_type(target)
        except s.BadAnnotation as bad:
            raise cx.refuse(bad.code, bad.message, bad.help) from None
        return Builtin("lw.Index[n]", lambda cx, v: conform(cx, v, index, "an index")).call(cx, args, keywords)
    if (builtin := builtin_for(target)) is not None:
        is_of_cmath = getattr(target, "__module__", "") == "cmath"
        return call_elementwise(cx, builtin, args, keywords) if is_of_cmath else builtin.call(cx, args, keywords)
    help = "compiled code can call `lw.` functions, the `math` module, and helpers under `@lw.func`"
    if isinstance(target, FunctionType) and target.__globals__ is cx.frame.definition.function.__globals__:
        help = f"put `@lw.func` above `{target.__name__}`"
    elif isinstance(target, ArrayDefinition) or (isinstance(target, Stub) and target.name in COMBINATORS):
        help = "it works on whole arrays, so call it from a function under `@lw.parallel`"
    elif isinstance(target, ArraySpelling):
        raise cx.refuse("unsupported", f"`{target}` is an annotation, and makes no array", "write a list: `[a, b, c]`")
    elif target is sorted:
        help = "order a few numbers with `min` and `max`, or use `lw.sort` in an array function"
    elif target is np.array:
        help = "a list such as `[a, b, c]` is already an array here"
    elif isinstance(target, np.ufunc):
        # A function of two arguments may differ from its namesake, as `remainder` does.
        has_namesake = target.nin == 1 and isinstance(getattr(names, target.__name__, None), Stub)
        repair = f"write `lw.{target.__name__}`" if has_namesake else "use the function of `lw` or of `math`"
        help = f"NumPy does not run in compiled code: {repair}"
    raise cx.refuse("unsupported", f"{callee.describe()} cannot be called from compiled code", help)


def call_elementwise(
    cx: TypingContext, function: Builtin, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]
) -> FrontValue:
    if has_array(*args):
        return elementwise(cx, lambda *each: function.call(cx, each, keywords), *args)
    return function.call(cx, args, keywords)


def _spelt_float(args: Sequence[FrontValue]) -> Literal | None:
    """`float("inf")` is a literal, since Python has no other way to write it."""
    match args:
        case [StringValue((str(text),))]:
            with suppress(ValueError):
                return Literal(float(text))
    return None


def inline_definition(
    cx: TypingContext, target: Definition, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]
) -> FrontValue:
    return _inline(cx, target, *source_and_signature(cx, target), None, args, keywords)


def source_and_signature(cx: TypingContext, definition: Definition) -> tuple[Source, s.Signature]:
    if definition not in _READ:
        try:
            _READ[definition] = (
                source_of(definition),
                read_signature(definition, allow_optional=isinstance(definition, Func)),
            )
        except CompileError as error:
            for found in error.diagnostics:
                span = replace(found.span, caller=cx.span)
                cx.report(Refusal(diagnose(found.code, span, found.message, help=found.help)))
            raise Refusal from None
    return _READ[definition]


def _inline(
    cx: TypingContext,
    definition: Definition,
    source: Source,
    signature: s.Signature,
    around: CallFrame | None,
    args: Sequence[FrontValue],
    keywords: Mapping[str, FrontValue],
) -> FrontValue:
    given = match_arguments(cx, signature.name, signature.parameters, args, keywords)
    _refuse_recursion(cx, definition, source, signature, [value for _, value in given])
    cx.spend(OPERATIONS_OF_A_CALL)
    # One call in the source may reach a function several times, as `reduce` reaches its operator.
    key = (cx.frames[-1].key if cx.frames else None, source.node, cx.span, cx.unrolled)
    frame = CallFrame(definition, source, usage_of(source), key, cx.span, around, result=signature.result)
    frame.optional_result = signature.optional_result
    with cx.overriding(frames=[*cx.frames, frame]):
        bind_generics(cx, given)
        # What an earlier pass learnt of the variables holds only for the same types.
        frame.key = key, *frame.types.values()
        conformed = [
            conform(cx, value, p.type, f"`{p.name}` of `{signature.name}`", p.span, p.name) for p, value in given
        ]
        if around is None:
            _enforce_requirements(cx, definition, s.bound_sizes(signature) - frame.sizes.keys())
        for (parameter, _), value in zip(given, conformed, strict=True):
            bind_parameter(cx, parameter, value)

        result = statements.run_to_result(cx, signature.name)
        frame.sealed = frame.returns is not None and any(edge.region.exit for edge in frame.returns.edges)
        if result is POISON:
            raise Refusal
        return result


def bind_parameter(cx: TypingContext, parameter: s.Parameter, value: FrontValue) -> None:
    """A scalar's annotation holds for every later assignment too. An array's is checked only on entry."""
    declared = parameter.type
    while isinstance(declared, s.ConstType | s.UniformType):
        declared = declared.value
    if isinstance(declared, DataType) or (isinstance(declared, TypeVar) and isinstance(value, Number | RecordValue)):
        cx.frame.declared[parameter.name] = declared
    assign(cx, parameter.name, value, keep_literal=True)


def _refuse_recursion(
    cx: TypingContext, definition: Definition, source: Source, signature: s.Signature, arguments: Sequence[FrontValue]
) -> None:
    # A function that takes functions may meet itself without recursion, as in `twice(lambda: twice(f))`.
    takes_functions = any(
        isinstance(t, FunctionValue) or isinstance(getattr(t, "object", None), Definition) for t in arguments
    )
    # The helpers that one factory makes share their source, but are different functions.
    alike = (frame for frame in cx.frames if frame.call and frame.source.node is source.node)
    active = sum(frame.definition.function is definition.function for frame in alike)
    if active > (4 if takes_functions or (cx.frames and cx.frame.around) else 0):
        message, help = f"`{signature.name}` calls itself, and compiled code has no recursion", "write it as a loop"
    elif len(cx.frames) > MAX_CALL_DEPTH:
        message, help = f"calls are nested more than {MAX_CALL_DEPTH} deep", "merge some of the helpers"
    else:
        return
    raise Fatal(diagnose("unsupported", cx.span, message, help=help))


def _enforce_requirements(cx: TypingContext, definition: Definition, absent_sizes: frozenset[str]) -> None:
    """A requirement on a size that only an absent argument would tell does not apply."""
    written = definition.settings.get("requires", ())
    for requirement in written if isinstance(written, list | tuple) else [written]:
        if requirement is True:
            continue
        if not isinstance(requirement, Requirement):
            raise cx.refuse("type-mismatch", f"`requires` of `{definition.name}` must compare sizes, as in `n >= 2`")
        required = requirement.constraint
        if required.names & absent_sizes:
            continue
        sides = (compute_size(cx, side, cx.frame.sizes) for side in (required.left, required.right))
        holds = cx.prim(BY_SYMBOL[required.relation], *sides)
        if holds == FALSE:
            raise cx.refuse("unmet-requirement", f"`{definition.name}` requires `{required}`, which fails in this call")
        cx.check("unmet-requirement", [holds], (f"calls {definition.name}, which requires {required}",), demanded=True)
        cx.assume(required.substitute({name: poly_of(cx, size) for name, size in cx.frame.sizes.items()}))
