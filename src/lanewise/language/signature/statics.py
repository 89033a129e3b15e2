"""The arguments that exist only while compiling: enums' members, strings, types, functions and None."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum

import numpy as np

from lanewise.ir.types import Complex, Scalar, number_type_of
from lanewise.language.signature import StaticType
from lanewise.language.struct import element_type


class StaticValue:
    """Such an argument, as a key. Strings and numbers are equal by value, and all else by identity."""

    __slots__ = ("_key", "value")

    def __init__(self, value: object) -> None:
        self.value, self._key = value, _key_of(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticValue) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        """The name of a member, a type or a function, or else the text."""
        name = self.value.name if isinstance(self.value, Enum) else getattr(self.value, "__name__", None)
        return name or str(self.value)

    def __repr__(self) -> str:
        return repr(self.value) if type(self.value) is str else str(self)


def _key_of(value: object) -> Hashable:
    """The `StaticValue` keeps the object alive, so its `id` is not used again."""
    if isinstance(value, tuple) and not isinstance(value, Enum):
        return type(value), *map(_key_of, value)
    by_value = isinstance(value, str | int | float | np.generic) and not isinstance(value, Enum)
    return (id(type(value)), repr(value)) if by_value else id(value)


def spelt_type(value: object) -> object | None:
    """The scalar type or the record's class that `value` stands for, as `np.float32` does for `f32`."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and value in np.sctypeDict.values()):
        return number_type_of(np.dtype(value))
    element = element_type(value)
    return element if element is None or isinstance(element, Scalar | Complex) else value


def is_such_a_value(declared: StaticType, value: object) -> bool:
    if declared.kind is type:
        return spelt_type(value) is not None
    if declared.kind is not object:
        return isinstance(value, declared.kind)
    if declared.choices:
        return StaticValue(value) in map(StaticValue, declared.choices)
    if isinstance(value, tuple) and not isinstance(value, Enum):
        return all(is_such_a_value(declared, item) for item in value)
    return value is None or callable(value) or isinstance(value, Enum | str | int | float | np.number | np.dtype)


def wanted(declared: StaticType) -> str:
    """What an argument must be, for messages."""
    if issubclass(declared.kind, Enum):
        return f"a member of `{declared.kind.__name__}`"
    if declared.choices:
        return f"one of {', '.join(map(repr, declared.choices))}"
    kinds: dict[object, str] = {str: "a string", type: "a type such as `f32`", Callable: "a function"}
    return kinds.get(declared.kind, "a number, an enum's member, a string, a type or a function")
