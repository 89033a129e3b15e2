"""Reads a Python function's closure, and copies a function with another closure and other globals."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS, cached_property
from types import CellType, FunctionType
from typing import Any


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The values of the free variables, leaving out those that have none yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def copy_function(function: FunctionType, globals: dict[str, Any], closure: Mapping[str, Any]) -> FunctionType:
    """The copy has its own cells, so rebinding a variable that `function` captured does not change it."""
    cells = tuple(CellType(closure[name]) if name in closure else CellType() for name in function.__code__.co_freevars)
    copy = FunctionType(function.__code__, globals, None, function.__defaults__, cells)
    for name in (*WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    return copy


def function_in(member: Any) -> object:
    """The function behind a property, a static method or a class method. Anything else is returned as it is."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else member.func if is_property(member) else member


def is_property(member: object) -> bool:
    return isinstance(member, property | cached_property)
