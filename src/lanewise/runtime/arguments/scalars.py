"""Flattens numbers, tuples and records into the scalars of a launch, each converted to its declared type."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import Complex, DataType, FixedArray, Record, Scalar, TupleType, f32, f64
from lanewise.language.host_values import host_complex, host_scalar
from lanewise.language.struct import Struct, element_type
from lanewise.runtime.arrays import transfer, view_of
from lanewise.runtime.targets import current_stream

Leaves: TypeAlias = tuple[int | float, ...]
Converter: TypeAlias = Callable[[Any], Leaves]

_FLOAT = struct.Struct("f")
_FLOAT_MAX = float(np.finfo(np.float32).max)


def converter(name: str, data: DataType | FixedArray) -> Converter:
    """Makes a function that flattens a value of type `data`, and raises `ArgumentError` for any other value."""
    if isinstance(data, Scalar):
        return _scalar_converter(name, data)
    if isinstance(data, FixedArray):
        return partial(_array_leaves, name, data, converter(name, data.element))
    if isinstance(data, Complex):
        return partial(host_complex, name, declared=data)
    if isinstance(data, TupleType):
        parts = [converter(f"{name}[{position}]", item) for position, item in enumerate(data.items)]
    else:
        parts = [converter(f"{name}.{field}", element) for field, element in data.fields]

    def convert(value: Any) -> Leaves:
        items = _record_items(value, data) if isinstance(data, Record) else value
        if not isinstance(items, tuple) or len(items) != len(parts):
            raise ArgumentError("type-mismatch", name, str(data), brief(value))
        return tuple([leaf for part, item in zip(parts, items, strict=True) for leaf in part(item)])

    return convert


def _array_leaves(name: str, declared: FixedArray, convert: Converter, value: Any) -> Leaves:
    """`value` is a field of a record, so it has the right shape. One on a GPU is copied back."""
    if not isinstance(value, np.ndarray):
        value = transfer.read(view_of(name, value), current_stream())
    return tuple([leaf for item in value.flat for leaf in convert(item)])


def _record_items(value: object, record: Record) -> tuple[Any, ...] | None:
    if isinstance(value, Struct) and element_type(type(value)) == record:
        return tuple(vars(value).values())
    if isinstance(value, np.void) and value.dtype == record.dtype:
        return tuple([value[field] for field, _ in record.fields])
    return None


def _scalar_converter(name: str, scalar: Scalar) -> Converter:
    """The same as `host_scalar`, with shortcuts for Python's `int` and `float`."""
    pack, unpack, lowest, highest = _FLOAT.pack, _FLOAT.unpack, scalar.lowest, scalar.highest

    def general(value: Any) -> Leaves:
        if hasattr(value, "__len__"):
            raise ArgumentError("type-mismatch", name, str(scalar), brief(value))
        return (host_scalar(name, value, scalar),)

    if scalar is f32:
        return lambda value: (
            unpack(pack(value)) if type(value) is float and abs(value) <= _FLOAT_MAX else general(value)
        )
    if scalar is f64:
        return lambda value: (value,) if type(value) is float else general(value)
    if scalar.is_integer:
        return lambda value: (value,) if type(value) is int and lowest <= value <= highest else general(value)
    return general


def brief(value: object) -> str:
    """A short description of any value, for an error message."""
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"an array of shape {value.shape}"
    text = repr(value)
    return f"{text if len(text) <= 60 else text[:57] + '...'} ({type(value).__name__})"


def type_key(value: object) -> object:
    """A cache key that is equal for values that bind a `TypeVar` to the same type."""
    if isinstance(value, tuple):
        return tuple(map(type_key, value))
    return value.dtype if isinstance(value, np.void) else type(value)


def value_key(value: object) -> object:
    """A cache key for a value's type and bits. It tells 1 from True, and 0.0 from -0.0."""
    if type(value) is int:
        return value
    if isinstance(value, tuple):
        return tuple(map(value_key, value))
    if isinstance(value, Struct):
        return type(value), value_key(tuple(vars(value).values()))
    return (value.dtype, value.tobytes()) if isinstance(value, np.generic | np.ndarray) else (type(value), repr(value))
