"""`lw.grad` and its kin, which make the derivative of an array function, and the signature that it has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import DataType, TupleType, leaves_of, unbounded
from lanewise.language import signature as s
from lanewise.language.definition import ArrayDefinition, Definition, Derivative, Launchable
from lanewise.language.dynamo import traced_as, traced_method
from lanewise.language.sizes import UNKNOWN
from lanewise.logic.poly import Poly

Wrt = str | Sequence[str] | None


def grad(f: Any, wrt: Wrt = None) -> Any:
    """An array function that takes the arguments of `f`, and gives the gradient of its scalar result.

    `wrt` names a parameter, by default the first. With a tuple of names, the result is a tuple of gradients.
    """
    return derive("grad", f, wrt)


def value_and_grad(f: Any, wrt: Wrt = None) -> Any:
    """As `grad`, but gives `(value, gradient)`."""
    return derive("value_and_grad", f, wrt)


def vjp(f: Any, wrt: Wrt = None) -> Any:
    """Takes the arguments of `f` and a cotangent for each float result, and gives the gradient. See `grad`."""
    return derive("vjp", f, wrt)


def jvp(f: Any, wrt: Wrt = None) -> Any:
    """Takes the arguments of `f` and a tangent for each name in `wrt`, and gives the tangent of the result."""
    return derive("jvp", f, wrt)


DERIVATIVES = (grad, value_and_grad, vjp, jvp)


@traced_as(lambda kind, f, wrt: traced_method(f, "derive", kind, wrt))
def derive(kind: str, f: Any, wrt: Wrt) -> Definition:
    if not isinstance(f, ArrayDefinition):
        code = "not-differentiable" if isinstance(f, Launchable) else "type-mismatch"
        help = "call it from a function under `@lw.parallel`, and differentiate that"
        raise ArgumentError(code, "f", "an array function", repr(f), help if callable(f) else "")
    wrt = tuple(wrt) if isinstance(wrt, list) else wrt
    if not isinstance(wrt, str | None) and not (isinstance(wrt, tuple) and all(isinstance(it, str) for it in wrt)):
        raise ArgumentError("type-mismatch", "wrt", "the name of a parameter, or a tuple of names", repr(wrt))
    # A training loop may ask for the same derivative at each step, and must not compile it again.
    made: dict[object, Definition] = vars(f).setdefault("_derivatives", {})
    if (kind, wrt) not in made:
        made[kind, wrt] = copy = f._copy(f.settings)
        copy.backward, copy.derivative = None, Derivative(kind, f, wrt, derived_signature)
    return made[kind, wrt]


def chosen_parameters(signature: s.Signature, wrt: Wrt) -> list[s.Parameter]:
    """Those that `wrt` names. Raises `BadAnnotation`."""
    known = {parameter.name: parameter for parameter in signature.parameters}
    names = list(known)[:1] if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
    listed = f"its parameters are {', '.join(f'`{name}`' for name in known)}" if known else ""
    if not names or len(set(names)) < len(names):
        raise s.BadAnnotation(f"`wrt` must name one or more parameters of `{signature.name}`, each once", listed)
    for name in names:
        if name not in known:
            raise s.BadAnnotation(f"`{signature.name}` has no parameter `{name}`", listed, "undefined-name")
        if not may_have_floats(known[name].type):
            message = f"`{name}` of `{signature.name}` has no floats that can vary, so it has no derivative"
            raise s.BadAnnotation(message, "name another parameter in `wrt`", "not-differentiable")
    return [known[name] for name in names]


def may_have_floats(declared: s.ParameterType | None) -> bool:
    match declared:
        case s.ArrayType():
            return may_have_floats(declared.element)
        case s.TupleOf() | s.ZippedType() | s.BundleType():
            return any(map(may_have_floats, declared.items))
    if isinstance(declared, DataType):
        return any(scalar.is_float for scalar in leaves_of(declared))
    return isinstance(declared, TypeVar | s.AnyType)


def derived_signature(derivative: Derivative, name: str, of: s.Signature) -> s.Signature:
    """The signature of a derivative of a function whose signature is `of`. Raises `BadAnnotation`."""
    chosen = chosen_parameters(of, derivative.wrt)
    gradients = [_without_indices(parameter.type) for parameter in chosen]
    result = _tuple(gradients) if isinstance(derivative.wrt, tuple) else gradients[0]
    returned = of.result
    is_tuple = isinstance(returned, s.TupleOf | TupleType)
    floats = [_without_indices(it) for it in getattr(returned, "items", ()) if may_have_floats(it)]
    if not is_tuple:
        floats = [_without_indices(returned)] if returned and may_have_floats(returned) else []
    extra: dict[str, s.ParameterType] = {}
    if derivative.kind == "value_and_grad":
        result = _tuple([returned or s.AnyType(), result])
    elif derivative.kind == "jvp":
        extra = {f"d_{parameter.name}": it for parameter, it in zip(chosen, gradients, strict=True)}
        result = _tuple(floats) if len(floats) != 1 else floats[0]
    elif derivative.kind == "vjp":
        if any(isinstance(it, s.AnyType) for it in floats):
            raise s.BadAnnotation(f"`lw.vjp` needs the type of the result of `{of.name}`", "annotate it, after `->`")
        # Each size that only the data tell is bound by its cotangent, and compared at run time.
        unknown = {it: Poly.of(it.removeprefix(UNKNOWN)) for each in floats for it in s.size_names(each)}
        extra = {f"cotangent{k if is_tuple else ''}": s.with_sizes(it, unknown) for k, it in enumerate(floats)}
    parameters = [parameter for parameter in of.parameters if not parameter.keyword_only]
    for spelling, declared in extra.items():
        while any(spelling == parameter.name for parameter in (*of.parameters, *parameters)):
            spelling += "_"
        parameters.append(s.Parameter(spelling, declared, of.span))
    return s.Signature(name, of.span, (*parameters, *(it for it in of.parameters if it.keyword_only)), result)


def _tuple(items: Sequence[s.ParameterType]) -> s.ParameterType:
    plain = tuple(item for item in items if isinstance(item, DataType))
    return TupleType(plain) if len(plain) == len(items) else s.TupleOf(tuple(items))


def _without_indices(declared: s.ParameterType) -> s.ParameterType:
    """The integers of a derivative are zeros, which need not be valid indices."""
    match declared:
        case s.ArrayType():
            element = declared.element if isinstance(declared.element, TypeVar) else unbounded(declared.element)
            return replace(declared, element=element, index_bound=None)
        case s.TupleOf() | s.ZippedType() | s.BundleType():
            items: Any = tuple(map(_without_indices, declared.items))
            return replace(declared, items=items)
    return declared.scalar if isinstance(declared, s.IndexType) else declared
