"""The derivatives of a call, as calls of other definitions on the framework's arrays.

An array function's come from `lw.vjp` and `lw.jvp`. A kernel's gradient is the `backward` of its `with_vjp`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from lanewise.definitions.parallel import Parallel
from lanewise.diagnostics.errors import Error
from lanewise.ir.types import TupleType
from lanewise.language import signature as s
from lanewise.language.definition import ArrayDefinition, Definition, Derivative, Func
from lanewise.language.derivatives import derive, derived_signature, may_have_floats
from lanewise.operators.calls import Call
from lanewise.operators.interface import interface_of
from lanewise.operators.trees import flatten, rebuild

_DETACH = "if no gradient is wanted, pass `x.detach()` or `jax.lax.stop_gradient(x)`"


def not_differentiable(message: str) -> Error:
    return Error("not-differentiable", f"{message}\nhelp: {_DETACH}")


def gradients(
    call: Call, operands: Sequence[Any], wanted: Collection[int], cotangents: Sequence[Any]
) -> dict[int, Any]:
    """The gradient of each operand at a position in `wanted`, or the reason why it has none, as a string.

    `cotangents` has an array for each of the call's outputs: zeros, if that holds no floats.
    """
    definition, leaves = call.interface.definition, {call.operands[k]: k for k in wanted}
    if definition is None:
        return dict.fromkeys(wanted, f"`{call.name}` has no derivative: call it from an `autograd.Function`")
    if not call.is_kernel:
        found = _of_function(call, call.values(operands), leaves, cotangents)
    elif definition.backward is None:
        return dict.fromkeys(wanted, f"`{call.name}` has no derivative: give it one with `{call.name}.with_vjp(...)`")
    else:
        found = _of_kernel(call, call.values(operands), cotangents)
    return {k: found[at] if at in found else _why_none(call, at) for at, k in leaves.items()}


def _why_none(call: Call, at: int) -> str:
    leaf = call.leaves[at]
    if leaf.is_out:
        return (
            f"`{call.name}` has no derivative with respect to what `{leaf.name}` held before: leave it out of the call"
        )
    return f"`{call.name}` has no derivative with respect to `{leaf.name}`"


def tangents(call: Call, operands: Sequence[Any], given: Mapping[int, Any], zeros_like: Callable[[Any], Any]) -> Any:
    """The tangent of each result, or None, from those of the operands at some positions."""
    if not isinstance(call.interface.definition, ArrayDefinition):
        help = "call it from a function under `@lw.parallel`, which differentiates the `backward` of a `with_vjp`"
        raise Error("not-differentiable", f"`{call.name}` has no derivative in forward mode\nhelp: {help}")
    values, seeds = call.values(operands), {call.operands[k]: tangent for k, tangent in given.items()}
    chosen = sorted({call.leaves[at].parameter for at in seeds})
    filled = [
        seeds[at] if at in seeds else zeros_like(value) if leaf.parameter in chosen else value
        for at, (leaf, value) in enumerate(zip(call.leaves, values, strict=True))
    ]
    every = call.arguments(filled)[0]
    found = _call_derivative("jvp", call, values, chosen, [every[at] for at in chosen])
    items = _items(call)
    floats = iter(found if sum(has_floats for has_floats, _ in items) > 1 else [found])
    return [leaf for has_floats, count in items for leaf in (_leaves(next(floats)) if has_floats else [None] * count)]


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(value, leaves)
    return leaves


def _items(call: Call) -> list[tuple[bool, int]]:
    """For each result as `lw.vjp` counts them: whether it takes a cotangent, and how many leaves it has."""
    declared, whole = call.interface.signature.result, rebuild(call.result_tree, iter(int, 1))
    if isinstance(declared, s.TupleOf | TupleType):
        return [(may_have_floats(it), len(_leaves(item))) for it, item in zip(declared.items, whole, strict=True)]
    return [(True, len(_leaves(whole)))]


def _call_derivative(kind: str, call: Call, values: Sequence[Any], chosen: Sequence[int], seeds: Iterable[Any]) -> Any:
    parameters = call.interface.signature.parameters
    derivative = derive(kind, call.interface.definition, tuple(parameters[at].name for at in chosen))
    return _call_with_seeds(derivative, zip(parameters, call.arguments(values)[0], strict=True), seeds)


def _call_with_seeds(derivative: Any, given: Iterable[tuple[s.Parameter, Any]], seeds: Iterable[Any]) -> Any:
    given = list(given)
    args = [value for parameter, value in given if not parameter.keyword_only]
    return derivative(*args, *seeds, **{parameter.name: value for parameter, value in given if parameter.keyword_only})


def _by_leaf(call: Call, chosen: Sequence[int], found: Sequence[Any]) -> dict[int, Any]:
    """Pairs the leaves of some parameters with those of their gradients."""
    result: dict[int, Any] = {}
    for position, gradient in zip(chosen, found, strict=True):
        places, leaves = [at for at, leaf in enumerate(call.leaves) if leaf.parameter == position], _leaves(gradient)
        if len(places) != len(leaves):
            name = call.interface.signature.parameters[position].name
            raise Error("type-mismatch", f"the gradient of `{name}` must have {len(places)} parts, not {len(leaves)}")
        result.update(zip(places, leaves, strict=True))
    return result


def _of_function(call: Call, values: Sequence[Any], wanted: Iterable[int], cotangents: Sequence[Any]) -> dict[int, Any]:
    parameters = call.interface.signature.parameters
    chosen = sorted({at for at in (call.leaves[at].parameter for at in wanted) if may_have_floats(parameters[at].type)})
    if not chosen:
        return {}
    whole = rebuild(call.result_tree, iter(cotangents))
    is_tuple = isinstance(call.interface.signature.result, s.TupleOf | TupleType)
    seeds = [it for it, (has_floats, _) in zip(whole if is_tuple else [whole], _items(call), strict=True) if has_floats]
    return _by_leaf(call, chosen, _call_derivative("vjp", call, values, chosen, seeds))


def _of_kernel(call: Call, values: Sequence[Any], cotangents: Sequence[Any]) -> dict[int, Any]:
    """Follows the rules of `with_vjp` in an array function. A `Mut` is an input, and is a result too."""
    kernel, parameters = call.interface.definition, call.interface.signature.parameters
    assert kernel is not None and kernel.backward is not None
    outputs = [*call.left_out, *(call.operands[k] for k in call.written)]
    seeds = [seed for _, seed in sorted(zip(outputs, cotangents, strict=True), key=lambda pair: pair[0])]
    float_seeds = [seed for seed in seeds if _is_float(seed)]
    inputs = [at for at, each in enumerate(parameters) if not each.is_out]
    arguments = call.arguments(values)[0]
    floats, arrays = [], []
    for at, places in groupby(range(len(values)), lambda place: call.leaves[place].parameter):
        pairs = [(call.leaves[place].declared, values[place]) for place in places]
        held = [declared for declared, value in pairs if _varies(declared, value)]
        if at in inputs and held:
            floats.append(at)
            arrays += [at] * any(isinstance(declared, s.ArrayType) for declared in held)
    if isinstance(kernel.backward, Func):
        chosen = [at for at in floats if at in arrays or any(hasattr(it, "shape") for it in _leaves(arguments[at]))]
        derivative = _vjp_through_helper(kernel, tuple(parameters[at].name for at in chosen))
        given = [(parameters[at], arguments[at]) for at in inputs]
        return _by_leaf(call, chosen, _call_with_seeds(derivative, given, float_seeds))
    backward = interface_of(kernel.backward)[0]
    slots = [each for each in backward.signature.parameters if not each.is_out]
    if len(slots) < len(inputs) + len(seeds):
        seeds = float_seeds
    if len(slots) != len(inputs) + len(seeds):
        takes = f"the {len(inputs)} inputs of `{call.name}` and then {len(seeds)} for its results"
        raise Error("type-mismatch", f"`{backward.name}` must take {takes}, but it takes {len(slots)}")
    named = dict(zip((slot.name for slot in slots), [*(arguments[at] for at in inputs), *seeds], strict=True))
    answer = backward.call([named.get(each.name) for each in backward.signature.parameters])
    found = answer if isinstance(answer, tuple) and len(answer) in {len(arrays), len(floats)} - {1} else [answer]
    covered = arrays if len(found) == len(arrays) else floats
    if len(found) != len(covered) or answer is None:
        names = ", ".join(f"`{parameters[at].name}`" for at in arrays or floats)
        raise Error("type-mismatch", f"`{backward.name}` must give a gradient for each of {names}")
    result = _by_leaf(call, covered, found)
    for at, gradient in result.items():
        shape, got = (tuple(getattr(each, "shape", ())) for each in (values[at], gradient))
        if len(shape) != len(got) or any(type(a) is int is type(b) and a != b for a, b in zip(shape, got, strict=True)):
            message = (
                f"the gradient of `{call.leaves[at].name}` must have shape {shape}, but `{backward.name}` gives {got}"
            )
            raise Error("size-mismatch", message)
    return result


def _varies(declared: s.ParameterType, value: Any) -> bool:
    """Whether it has floats. The value tells only where the type does not."""
    is_generic = isinstance(declared, s.AnyType) or bool(s.variables_in(declared))
    return value is not None and may_have_floats(declared) and (not is_generic or _is_float(value))


def _is_float(value: Any) -> bool:
    """Whether a number, or an array of any library, holds floats."""
    name = str(getattr(value, "dtype", type(value).__name__)).lower()
    return "float" in name or "complex" in name or (isinstance(value, np.ndarray) and value.dtype.names is not None)


def _vjp_through_helper(kernel: Definition, wrt: tuple[str, ...]) -> Definition:
    """Only compiled code can call a helper. This is `lw.vjp` of an array function that just calls the kernel."""
    made: dict[object, Definition] = vars(kernel).setdefault("_derivatives", {})
    if wrt not in made:
        made[wrt] = vjp = Parallel(kernel.function, {})
        vjp.text, vjp.enclosing = kernel.text, kernel.enclosing
        vjp.derivative = Derivative("vjp", kernel, wrt, _signature_as_function)
    return made[wrt]


def _signature_as_function(derivative: Derivative, name: str, _: s.Signature) -> s.Signature:
    written = interface_of(derivative.of)[0].signature
    outs = tuple(replace(each.type, mode="Array") for each in written.parameters if each.is_out)  # type: ignore[type-var]
    inputs = tuple(each for each in written.parameters if not each.is_out)
    return derived_signature(derivative, name, replace(written, parameters=inputs, result=s.TupleOf(outs)))
