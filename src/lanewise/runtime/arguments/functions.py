"""Turns a plain Python function that is passed as an argument into an `lw.func`.

A lambda that is written in a call is a new object each time. It shares the `lw.func` of an earlier one with the same
code and the same captured values, so that it is compiled only once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.diagnostics.errors import ArgumentError
from lanewise.language.definition import Func, named_locals
from lanewise.language.functions import closure_of, copy_function
from lanewise.language.signature import StaticType
from lanewise.language.signature.statics import StaticValue, is_such_a_value, spelt_type, wanted
from lanewise.language.struct import Struct
from lanewise.runtime.arguments.scalars import brief, value_key
from lanewise.runtime.bounded import remember

_helpers: dict[Hashable, Func] = {}
"""Each value keeps alive the objects whose `id`s are in its key, so those `id`s cannot be reused."""


def shared_helper(function: FunctionType) -> Func:
    """The `lw.func` for this function's code and the values that it captures at this moment."""
    closure = closure_of(function)
    named: list[dict[str, Any]] = [closure, function.__kwdefaults__ or {}, function.__annotations__]
    if function.__name__ != "<lambda>":
        named.append(named_locals(function))
    values = (function.__defaults__, *(tuple(each.items()) for each in named))
    key = id(function.__code__), id(function.__globals__), static_key(values)
    return _helpers.get(key) or remember(
        _helpers, key, Func(copy_function(function, function.__globals__, closure), {})
    )


def static_key(value: object) -> Hashable:
    """Numbers, tuples and records are keyed by value, since they are compiled in. Others are keyed by identity.

    Compiled code can only read attributes of those others, and each call checks that the attributes are unchanged.
    """
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    if isinstance(value, Struct):
        return type(value), *map(static_key, vars(value).values())
    if type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return value_key(value)
    return object, id(value)


def compiled_function(name: str, value: Any, as_helper: Callable[[FunctionType], Func] = shared_helper) -> Any:
    if not callable(value):
        help = f"annotate it, as in `{name}: f32` or `{name}: Array[f32, n]`"
        raise ArgumentError("type-mismatch", name, "a function, since it has no other type", type(value).__name__, help)
    if isinstance(value, FunctionType) and not str(value.__module__).startswith("lanewise."):
        return as_helper(value)
    return value


def static_argument(
    name: str, declared: StaticType, value: Any, as_helper: Callable[[FunctionType], Func] = shared_helper
) -> StaticValue:
    if not is_such_a_value(declared, value):
        raise ArgumentError("type-mismatch", name, wanted(declared), brief(value))
    return StaticValue(spelt_type(value) if declared.kind is type else _as_compiled(name, value, as_helper))


def _as_compiled(name: str, value: Any, as_helper: Callable[[FunctionType], Func]) -> Any:
    if type(value) is tuple:
        return tuple(_as_compiled(name, item, as_helper) for item in value)
    if isinstance(value, np.dtype):
        return spelt_type(value) or value
    return compiled_function(name, value, as_helper) if isinstance(value, FunctionType) else value
