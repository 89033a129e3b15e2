"""Flattens compound parameters, until each part is one array, one piece of plain data or one function."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.language import signature as s

Compound = s.ZippedType | s.BundleType | s.TupleOf
MOST_BYTES_BY_VALUE = 256
"""A kernel takes a record with arrays by value up to this size, and a larger one as its separate arrays."""


def part_names(name: str, declared: Compound) -> list[str]:
    if isinstance(declared, s.BundleType):
        return [f"{name}.{field}" for field in declared.names]
    return [f"{name}[{k}]" for k in range(len(declared.items))]


def flat_types(name: str, declared: s.ParameterType) -> Iterator[tuple[str, s.ParameterType]]:
    if isinstance(declared, Compound):
        for part in zip(part_names(name, declared), declared.items, strict=True):
            yield from flat_types(*part)
    else:
        yield name, declared


def flat_signature(signature: s.Signature) -> s.Signature:
    parameters = [
        s.Parameter(
            name,
            declared,
            parameter.span,
            parameter.default if name == parameter.name else s.NO_DEFAULT,
            False,
            parameter.is_optional,
        )
        for parameter in signature.parameters
        for name, declared in flat_types(parameter.name, parameter.type)
    ]
    return replace(signature, parameters=tuple(parameters))


def holds_arrays(declared: s.ParameterType) -> bool:
    """Whether it is a record or a tuple of arrays."""
    return isinstance(declared, s.BundleType | s.TupleOf) and any(
        isinstance(part, s.ArrayType) for _, part in flat_types("", declared)
    )


def flat_arrays(signature: s.Signature) -> s.Signature:
    """As `flat_signature`, but only records and tuples of arrays are taken apart."""
    parameters = [
        part
        for each in signature.parameters
        for part in (
            flat_signature(replace(signature, parameters=(each,))).parameters if holds_arrays(each.type) else [each]
        )
    ]
    return replace(signature, parameters=tuple(parameters))


def flat_values(name: str, declared: s.ParameterType, value: Any) -> Iterator[Any]:
    """Takes an argument apart, in the order of `flat_types`."""
    if not isinstance(declared, Compound):
        yield value
        return
    if isinstance(declared, s.BundleType):
        if isinstance(value, np.void) and value.dtype == getattr(declared.struct, "dtype", None):
            value = declared.struct(*(value[field] for field in declared.names))
        if not isinstance(value, declared.struct):
            raise ArgumentError("type-mismatch", name, f"a {declared}", type(value).__name__)
        value = tuple(vars(value).values())
    elif not isinstance(value, tuple) or len(value) != len(declared.items):
        what = "arrays, one for each item" if isinstance(declared, s.ZippedType) else "items"
        raise ArgumentError("type-mismatch", name, f"a tuple of {len(declared.items)} {what}", type(value).__name__)
    for part in zip(part_names(name, declared), declared.items, value, strict=True):
        yield from flat_values(*part)


def flat_argument(parameter: s.Parameter, value: Any) -> list[Any]:
    """As `flat_values`. An optional argument is None as a whole, and then so is each part."""
    if not parameter.is_optional or not isinstance(parameter.type, Compound):
        return list(flat_values(parameter.name, parameter.type, value))
    names = [name for name, _ in flat_types(parameter.name, parameter.type)]
    if value is None:
        return [None] * len(names)
    parts = list(flat_values(parameter.name, parameter.type, value))
    for name, part in zip(names, parts, strict=True):
        if part is None:
            raise ArgumentError("type-mismatch", name, f"a value, since `{parameter.name}` is given", "None")
    return parts


def with_bundles(signature: s.Signature, most_by_value: int = 0) -> s.Signature:
    """Applies `by_reference` to each parameter."""
    parameters = (replace(each, type=s.by_reference(each.type, most_by_value)) for each in signature.parameters)
    return replace(signature, parameters=tuple(parameters))


def with_only_bundles(signature: s.Signature) -> s.Signature:
    """For a function of whole arrays: each record that has arrays is a bundle, in its result too."""
    return replace(with_bundles(signature), result=signature.result and s.by_reference(signature.result))
