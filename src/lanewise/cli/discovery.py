"""Finds the definitions of a module: at its top level, and within its classes, lists, tuples and dictionaries."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from types import ModuleType
from typing import Any

from lanewise.language.definition import Definition


def definitions_in(module: ModuleType) -> dict[Definition, str]:
    """Each with the shortest expression that reaches it, such as `Ops.saxpy`. Imported ones are left out."""
    reachable = cache(_reachable)

    def is_imported(definition: Definition) -> bool:
        home = sys.modules.get(definition.function.__module__, module)
        return home is not module and definition in reachable(home)

    return {definition: name for definition, name in reachable(module).items() if not is_imported(definition)}


def _reachable(module: ModuleType) -> dict[Definition, str]:
    """Runs none of the user's code. That is why it asks for `type(value)`: `isinstance` would wake a lazy proxy."""
    found: dict[Definition, str] = {}
    pending, seen = deque(_attributes("", vars(module).items())), set[int]()
    while pending:
        name, value = pending.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        kind = type(value)
        if issubclass(kind, Definition):
            found[value] = name
        elif issubclass(kind, staticmethod | classmethod):
            pending.appendleft((name, value.__func__))
        elif issubclass(kind, type):
            for base in value.__mro__:
                # A class that a function made has no other module in which it would be checked.
                if vars(base).get("__module__") == module.__name__ or "<locals>" in base.__qualname__:
                    pending += _attributes(f"{name}.", vars(base).items())
        elif kind in (dict, list, tuple):
            items = value.items() if kind is dict else enumerate(value)
            pending += ((f"{name}[{_subscript(key)}]", item) for key, item in items if _may_hold_definitions(item))
    return found


def _attributes(prefix: str, items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [(f"{prefix}{name}", value) for name, value in items if name != "__builtins__"]


def _subscript(key: object) -> str:
    return repr(key) if type(key) in (int, str) else "..."


def _may_hold_definitions(value: object) -> bool:
    return issubclass(type(value), Definition | type | dict | list | tuple)
