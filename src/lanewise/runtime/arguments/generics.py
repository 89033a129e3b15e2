"""Binds each `TypeVar` of a signature from a call's arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Complex, Element, Scalar, boolean, c128, f64, i64
from lanewise.language.signature import (
    ArrayType,
    ConstType,
    ParameterType,
    StaticType,
    TupleOf,
    UniformType,
    allowed_types,
)
from lanewise.language.signature.statics import spelt_type, wanted
from lanewise.language.struct import element_type
from lanewise.runtime.arguments.scalars import brief
from lanewise.runtime.arrays.elements import describe, element_of
from lanewise.runtime.arrays.views import Form


class _Named(NamedTuple):
    """The argument for a `type[T]`."""

    element: Element


def bind_types(arguments: Iterable[tuple[str, ParameterType, Any]]) -> dict[TypeVar, Element]:
    """Takes each parameter's name, type and value, where an array's value is its `Form`.

    If several arguments use one `TypeVar`, records decide first, then arrays, NumPy scalars, Python floats and Python
    integers. The caller checks that the other arguments agree.
    """
    uses = [use for name, declared, value in arguments for use in _uses(name, declared, value)]
    types: dict[TypeVar, Element] = {}
    for name, variable, value in sorted(uses, key=lambda use: _rank(use[2])):
        if isinstance(value, _Named):
            if types.setdefault(variable, value.element) != value.element:
                expected = f"{variable.__name__}, which is {types[variable]}"
                raise ArgumentError("type-mismatch", name, expected, str(value.element))
        elif variable not in types:
            types[variable] = _element_for(name, variable, value)
    return types


def _uses(name: str, declared: ParameterType, value: Any) -> Iterator[tuple[str, TypeVar, Any]]:
    match declared:
        case TypeVar():
            yield name, declared, value
        case ArrayType(element=inner) | ConstType(inner) | UniformType(inner):
            yield from _uses(name, inner, value)
        case StaticType(variable=TypeVar() as variable):
            if (element := element_type(spelt_type(value))) is None:
                raise ArgumentError("type-mismatch", name, wanted(declared), brief(value))
            if (allowed := allowed_types(variable)) and element not in allowed:
                expected = f"{variable.__name__}, which is {' or '.join(map(str, allowed))}"
                raise ArgumentError("type-mismatch", name, expected, str(element))
            yield name, variable, _Named(element)
        case TupleOf(items):
            if not isinstance(value, tuple) or len(value) != len(items):
                raise ArgumentError("type-mismatch", name, f"a tuple of {len(items)}", brief(value))
            for position, (item, part) in enumerate(zip(items, value, strict=True)):
                yield from _uses(f"{name}[{position}]", item, part)


def _rank(value: object) -> int:
    # A record outranks an array of records, since the array's dtype does not have the record's name.
    kinds = (Form, np.generic, complex, float, bool, int)
    rank = next((rank for rank, kind in enumerate(kinds) if isinstance(value, kind)), None)
    if rank is None:
        return -1 if isinstance(value, _Named) or element_type(type(value)) else len(kinds) + 1
    return len(kinds) if isinstance(value, bool) else rank


def _element_for(name: str, variable: TypeVar, value: Any) -> Element:
    allowed = allowed_types(variable)
    candidates: list[Element | None]
    if isinstance(value, Form | np.generic):
        got = describe(value.dtype)
        candidates = [*(element for element in allowed if element.dtype == value.dtype), element_of(value.dtype)]
    else:
        got = brief(value)
        numbers = [element for element in allowed if isinstance(element, Scalar)]
        candidates = [boolean] if isinstance(value, bool) else [element_type(type(value))]
        if isinstance(value, Integral):
            candidates += [i64, *(scalar for scalar in numbers if scalar.is_integer)]
        if isinstance(value, Real):
            candidates += [f64, *(scalar for scalar in numbers if scalar.is_float)]
        if isinstance(value, Real | complex):
            candidates += [c128, *(element for element in allowed if isinstance(element, Complex))]
    for element in candidates:
        if element is not None and (element in allowed or not allowed):
            return element
    expected = " or ".join(map(str, allowed)) or "a scalar type or a record in C layout"
    raise ArgumentError("type-mismatch", name, f"{variable.__name__}, which is {expected}", got)
