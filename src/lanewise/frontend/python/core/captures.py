"""The one way in which the frontend reads Python objects. Its record tells when a captured name has been rebound."""

from __future__ import annotations

import builtins
from types import CellType, ModuleType
from typing import Any

from lanewise.language.definition import Definition

MISSING: Any = object()
_STEADY_PACKAGES = ("lanewise", "math", "numpy", "operator")


class Captures:
    def __init__(self) -> None:
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str, object]] = {}
        self.attributes: dict[tuple[int, str], tuple[object, str, object]] = {}

    def name(self, definition: Definition, name: str) -> object:
        """What `name` means around the definition, or `MISSING`."""
        function = definition.function
        if name in function.__code__.co_freevars:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            return self.attribute(cell, "cell_contents")
        found = function.__globals__.get(name, MISSING)
        if not str(function.__module__).startswith("lanewise."):
            self.globals[id(function.__globals__), name] = (function.__globals__, name, found)
        return getattr(builtins, name, MISSING) if found is MISSING else found

    def attribute(self, owner: object, name: str) -> object:
        found = _read(owner, name)
        if not (isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in _STEADY_PACKAGES):
            self.attributes[id(owner), name] = (owner, name, found)
        return found

    def changed(self) -> bool:
        """An equal number replaces the one that was seen, since the native launcher compares by identity."""
        for key, (namespace, name, seen) in self.globals.items():
            if (now := namespace.get(name, MISSING)) is not seen:
                if not _same_number(now, seen):
                    return True
                self.globals[key] = namespace, name, now
        for key, (owner, name, seen) in self.attributes.items():
            if (now := _read(owner, name)) is not seen:
                if not _same_number(now, seen):
                    return True
                self.attributes[key] = owner, name, now
        return False


def _read(owner: object, name: str) -> object:
    try:
        return getattr(owner, name, MISSING)
    except ValueError:
        if isinstance(owner, CellType):
            return MISSING
        raise


def _same_number(now: object, seen: object) -> bool:
    """A property makes a new object at each read. `repr` tells 0.0 from -0.0."""
    if type(now) is tuple and type(seen) is tuple:
        return len(now) == len(seen) and all(a is b or _same_number(a, b) for a, b in zip(now, seen, strict=True))
    return type(now) is type(seen) and isinstance(now, int | float) and repr(now) == repr(seen)
