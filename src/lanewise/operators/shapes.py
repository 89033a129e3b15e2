"""The types and shapes of a call's results, from its signature. A size may be a framework's symbolic integer."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.ir.types import Complex, Element, Record, Scalar, i64
from lanewise.language import signature as s
from lanewise.language.sizes import UNKNOWN
from lanewise.language.struct import class_of
from lanewise.logic.poly import Poly
from lanewise.operators.calls import Call
from lanewise.operators.interface import Interface
from lanewise.operators.trees import Node, Tree, is_record, parts_of
from lanewise.runtime.arguments.batches import common_axes, leading_axes
from lanewise.runtime.arguments.binding import array_extents
from lanewise.runtime.arguments.generics import bind_types
from lanewise.runtime.arguments.scalars import converter
from lanewise.runtime.arguments.sizes import Extent, check_requirements, solve_sizes
from lanewise.runtime.arrays import view_of
from lanewise.runtime.arrays.views import Form


class Shaped(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[Any, ...]


class Arithmetic(NamedTuple):
    """A framework's symbolic integers."""

    unknown: Callable[[str], Any]
    """Makes one for a size that only the data tell."""
    minimum: Callable[[Any, Any], Any] = min
    maximum: Callable[[Any, Any], Any] = max

    def evaluate(self, poly: Poly, sizes: Mapping[str, Any]) -> Any:
        return poly.interpreted(int, sizes.__getitem__, self.minimum, self.maximum, floordiv=_quotient)


def _quotient(a: Any, b: Any) -> Any:
    return 0 if type(b) is int and b == 0 else a // b


def declared_results(interface: Interface) -> tuple[Tree, list[s.ParameterType]]:
    """The tree of what an array function or a sequence returns, and the type of each leaf."""
    leaves: list[s.ParameterType] = []

    def walk(declared: s.ParameterType) -> Tree:
        if (parts := parts_of(declared)) is None:
            leaves.append(declared)
            return None
        children = tuple(map(walk, parts))
        if isinstance(declared, Record):
            return Node(class_of(declared), tuple(name for name, _ in declared.fields), children)
        if isinstance(declared, s.BundleType):
            return Node(declared.struct, declared.names, children)
        return Node(tuple, tuple(range(len(parts))), children)

    tree = walk(interface.signature.result or s.TupleOf(()))
    if tree is not None and interface.outputs is not None:
        tree = Node(dict, interface.outputs, tree.children)
    return tree, leaves


def why_no_operator(interface: Interface, declared: Sequence[s.ParameterType]) -> Error | None:
    """The error for results of these types, if no graph can hold them."""
    for each in declared:
        if isinstance(each, s.AnyType):
            message = f"a graph needs the type of the result of `{interface.name}`\nhelp: annotate it, after `->`"
            return Error("unsupported", message)
        if isinstance(each, s.ArrayType) and is_record(each.element):
            help = "return an array for each field"
            return Error("unsupported", f"`{interface.name}` gives {each}, but a graph has no records\nhelp: {help}")
    return None


def result_types(call: Call, operands: Sequence[Any], arithmetic: Arithmetic) -> list[Shaped]:
    """Takes a `Shaped` for each operand that is an array. Sizes that are numbers are checked, as a call checks them."""
    if call.is_kernel:
        declared = [call.leaves[at].declared for at in call.left_out]
    else:
        call.result_tree, declared = declared_results(call.interface)
    if error := why_no_operator(call.interface, declared):
        raise error
    types, sizes, batches = _bind(call, call.values(operands), arithmetic)
    results = []
    for each in declared:
        if not isinstance(each, s.ArrayType):
            results.append(Shaped(_dtype(call, s.passed_type(each, types)), ()))
            continue
        for name in sorted(s.size_names(each) - sizes.keys()):
            # The rest of a result may name `lw.some(k)` as `k`.
            plain = name.removeprefix(UNKNOWN)
            if plain not in sizes:
                sizes[plain] = arithmetic.unknown(plain)
            sizes[name] = sizes[plain]
        first, *others = (arithmetic.evaluate(extent, sizes) for extent in each.shape)
        leading = batches.get(each.shape[0], (first,)) if each.is_batched else (first,)
        results.append(Shaped(_dtype(call, s.concrete_type(each.element, types)), (*leading, *others)))
    return results


def _dtype(call: Call, element: object) -> np.dtype[Any]:
    if not isinstance(element, Scalar | Complex):
        raise Error("unsupported", f"`{call.name}` gives {element}, but a graph holds only numbers and arrays of them")
    return element.dtype


def _bind(
    call: Call, values: list[Any], arithmetic: Arithmetic
) -> tuple[dict[TypeVar, Element], dict[str, Any], dict[Poly, tuple[Any, ...]]]:
    """The element types, the sizes, and the leading axes of each batch."""
    parameters, arguments, batched = call.interface.signature.parameters, [], []
    for at, (leaf, value) in enumerate(zip(call.leaves, values, strict=True)):
        name, declared = leaf.name, leaf.declared
        if isinstance(declared, s.AnyType) or (value is None and parameters[leaf.parameter].is_optional):
            continue
        if isinstance(declared, s.ArrayType) and at not in call.left_out:
            given = value if isinstance(value, Shaped) else view_of(name, value).form
            shape = given.shape
            if declared.is_batched and len(shape) >= len(declared.shape) - 1:
                batched.append((name, declared, shape))
                leading = leading_axes(declared, shape)
                shape = (math.prod(leading), *shape[len(leading) :])
            value = Form(given.dtype, shape, ())
        elif isinstance(value, Shaped):
            if value.shape:
                raise ArgumentError("type-mismatch", name, str(declared), f"an array of shape {value.shape}")
            if isinstance(declared, s.SizeType):
                help = "pass a Python integer, since it decides a shape. For `jax.jit`, name it in `static_argnames`"
                raise ArgumentError("unsupported", name, "a size that is known while tracing", "an array", help)
            value = value.dtype.type(0)
        elif call.kinds[at] != "fixed" and not isinstance(declared, s.SizeType):
            # Only its type matters, and it may be symbolic.
            value = 0 if call.kinds[at] == "int" else 0.0
        arguments.append((at, name, declared, value))
    types = bind_types(argument[1:] for argument in arguments if argument[0] not in call.left_out)
    extents: list[Extent] = []
    for at, name, declared, value in arguments:
        if isinstance(declared, s.ArrayType):
            extents += array_extents(name, declared, value, types)
        elif isinstance(declared, s.SizeType):
            size = value if call.kinds[at] == "int" else int(converter(name, i64)(value)[0])
            extents.append(Extent(name, None, declared.size, size))
    if all(extent.actual is None or type(extent.actual) is int for extent in extents):
        sizes = solve_sizes(extents)
        check_requirements((each for each in call.interface.requires if each.names <= sizes.keys()), sizes)
        return types, sizes, common_axes(batched)
    batches = {declared.shape[0]: leading_axes(declared, shape) for _, declared, shape in reversed(batched)}
    return types, _solve_symbolically(extents, arithmetic), batches


def _solve_symbolically(extents: Sequence[Extent], arithmetic: Arithmetic) -> dict[str, Any]:
    """Compares nothing, so that one graph serves all sizes. Each run of the operator checks its own."""
    sizes: dict[str, Any] = {}
    given = {at: extent.declared for at, extent in enumerate(extents) if extent.actual is not None}
    while step := next(s.solving_order(given, frozenset(sizes)), None):
        at, name = step
        line = given.pop(at).linear_in(name)
        assert line is not None
        slope, rest = (arithmetic.evaluate(part, sizes) for part in line)
        if type(slope) is not int or slope:
            sizes[name] = (extents[at].actual - rest) // slope
    for extent in extents:
        if unknown := ", ".join(sorted(extent.declared.names - sizes.keys())):
            raise ArgumentError("size-mismatch", extent.parameter, f"an argument that tells {unknown}", "none")
    return sizes
