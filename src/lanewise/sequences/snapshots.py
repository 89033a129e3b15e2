"""Copies steps for workers, together with the present values of all that their compiled code has captured.

A definition that can be imported is otherwise pickled by name, and a worker would compile it with the constants that
its module has at import. A copy has no such name. In it, each captured module, class or object is replaced by a plain
namespace of the attributes that the code may read.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from lanewise.frontend.python.core.captures import MISSING, Captures
from lanewise.language.definition import Definition, Func
from lanewise.language.functions import copy_function
from lanewise.language.pickling import names_in_source
from lanewise.language.source import source_of
from lanewise.language.struct import Struct, is_bundle
from lanewise.sequences.algorithm import Algorithm
from lanewise.sequences.steps import Step

_STABLE_PACKAGES = {"lanewise", "numpy", "ml_dtypes", "builtins", "typing", "types", "collections"}
"""What these packages define is the same on every worker, so it needs no copy."""
_MOST_DEPTH = 8
"""The longest chain of attributes that is copied. A property may make a new object each time, so a chain need not end.
"""


def snapshot(steps: Iterable[Step]) -> tuple[tuple[Step, ...], Captures]:
    """The copies, and a record that tells when they are out of date."""
    steps, attributes = tuple(steps), set[str]()
    while True:
        # A helper may read an attribute of an object that an earlier definition captured and passed to it.
        known, copier = len(attributes), _Copier(attributes)
        copies = tuple(map(copier.step, steps))
        if len(attributes) == known:
            return copies, copier.captures


class _Copier:
    def __init__(self, attributes: set[str]) -> None:
        self.captures, self._attributes = Captures(), attributes
        self._copies: dict[int, tuple[object, Any]] = {}
        """The copies, by the original's `id`. Each entry holds the original too, so that its `id` is not reused."""

    def step(self, step: Step) -> Step:
        """An algorithm is not copied: it is plain Python, and uses the worker's own modules."""
        if isinstance(step.definition, Algorithm):
            return step
        properties = {name: self._argument(value) for name, value in step.properties.items()}
        return replace(step, definition=self._value(step.definition), properties=properties)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and not _is_stable(value.__module__):
            return self._value(Func(value, {}))
        return _each_part(value, self._argument) if _has_parts(value) else self._value(value)

    def _value(self, value: Any, depth: int = 0) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, Definition):
            return value if _is_stable(value.function.__module__) else self._definition(value)
        if _has_parts(value):
            return _each_part(value, lambda part: self._value(part, depth))
        return self._namespace(value, depth) if is_namespace(value) and depth < _MOST_DEPTH else value

    def _definition(self, original: Definition) -> Definition:
        old = original.function
        new = copy_function(old, {"__name__": old.__module__}, {})
        copy = type(original)(new, original.settings)
        self._copies[id(original)] = original, copy
        nodes = list(ast.walk(source_of(original).node))
        self._attributes.update(node.attr for node in nodes if isinstance(node, ast.Attribute))
        names = names_in_source(original)
        for name in sorted(names & old.__globals__.keys()):
            new.__globals__[name] = self._value(self.captures.name(original, name))
        for name, cell in zip(old.__code__.co_freevars, new.__closure__ or (), strict=True):
            if (found := self.captures.name(original, name)) is not MISSING:
                cell.cell_contents = self._value(found)
        new.__defaults__ = self._argument(old.__defaults__)
        new.__kwdefaults__ = {name: self._argument(value) for name, value in (old.__kwdefaults__ or {}).items()}
        copy.text, copy.enclosing = original.text, original.enclosing
        return copy

    def _namespace(self, owner: object, depth: int) -> SimpleNamespace:
        copy = SimpleNamespace()
        self._copies[id(owner)] = owner, copy
        for name in sorted(self._attributes):
            # The code may read this name of some other object, so neither a failure nor an unusable value is a fault.
            try:
                found = getattr(owner, name)
            except Exception:
                continue
            if not isinstance(found, np.ndarray | list | dict | set | MethodType):
                setattr(copy, name, self._value(self.captures.attribute(owner, name), depth + 1))
        return copy


def _is_stable(module: object) -> bool:
    return str(module).partition(".")[0] in _STABLE_PACKAGES


def is_namespace(value: object) -> bool:
    """Whether compiled code can do nothing with it but read attributes."""
    if isinstance(value, ModuleType):
        return not _is_stable(value.__name__) and value.__name__ not in sys.stdlib_module_names
    kind = value if isinstance(value, type) else type(value)
    is_data = issubclass(kind, int | float | str | tuple | Enum | Struct | np.ndarray | np.generic)
    return type(value) is SimpleNamespace or not (is_data or _is_stable(kind.__module__))


def _has_parts(value: object) -> bool:
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")) or is_bundle(type(value))


def _each_part(value: Any, change: Any) -> Any:
    if isinstance(value, Struct):
        return type(value)(*map(change, vars(value).values()))
    return getattr(value, "_make", tuple)(map(change, value))
