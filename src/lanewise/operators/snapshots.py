"""Keeps what a call captured, for a backward pass or a callback that runs after Python has rebound those names."""

from __future__ import annotations

import dis
from functools import cached_property, lru_cache
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from lanewise.frontend.python.core.captures import MISSING, Captures
from lanewise.language.definition import Definition
from lanewise.language.functions import closure_of, copy_function
from lanewise.language.struct import Struct
from lanewise.operators.calls import Call
from lanewise.operators.interface import interface_of
from lanewise.runtime.bounded import remember

_Names: TypeAlias = dict[str, "_Names"]
"""Each name, with the attributes that are read of it."""


class _Seen(NamedTuple):
    value: Any
    parts: dict[Any, _Seen]
    """A definition's captured names, a tuple's items, or any other object's attributes."""


class Snapshot:
    """What some definitions capture at one moment. They are copied only if that changes."""

    def __init__(self, definitions: tuple[Definition, ...]) -> None:
        self.captures, self._definitions = Captures(), definitions
        self._seen: dict[Definition, _Seen] = {}
        self._see(definitions, {})

    def restore(self, call: Call) -> Call:
        """The call, with definitions that capture what they did at the snapshot."""
        if not self.captures.changed():
            return call
        copies = self._copies
        fixed = [copies[each] if isinstance(each, Definition) else each for each in call.fixed]
        definition = call.interface.definition
        return call.replaced(fixed, None if definition is None else interface_of(copies[definition])[0])

    def _see(self, value: Any, attributes: _Names) -> _Seen:
        if type(value) is tuple:
            return _Seen(value, {at: self._see(item, {}) for at, item in enumerate(value)})
        if not isinstance(value, Definition):
            names = [name for name in attributes if _is_variable(value, name)]
            return _Seen(value, {it: self._see(self.captures.attribute(value, it), attributes[it]) for it in names})
        if value not in self._seen:
            parts = self._seen.setdefault(value, _Seen(value, {})).parts
            for name, inner in _outer_names(value.function.__code__).items():
                parts[name] = self._see(self.captures.name(value, name), inner)
            self._see((value.backward, value.derivative and value.derivative.of), {})
        return self._seen[value]

    @cached_property
    def _copies(self) -> dict[Definition, Definition]:
        copies: dict[Definition, Definition] = {}

        def restored(seen: _Seen) -> Any:
            value = seen.value
            if isinstance(value, Definition):
                return copies.get(value) or copied(value, seen.parts)
            parts = {name: restored(part) for name, part in seen.parts.items()}
            if type(value) is tuple:
                return tuple(parts.values())
            is_as_it_was = all(getattr(value, name, MISSING) is part for name, part in parts.items())
            return value if is_as_it_was else SimpleNamespace(**parts)

        def copied(definition: Definition, parts: dict[str, _Seen]) -> Definition:
            function = definition.function
            # It stands for itself meanwhile, since a `backward` may call the definition that it belongs to.
            copies[definition] = definition
            if str(function.__module__).startswith("lanewise."):
                return definition
            names = {name: restored(part) for name, part in parts.items() if part.value is not MISSING}
            copy = type(definition)(
                copy_function(function, function.__globals__ | names, closure_of(function) | names), definition.settings
            )
            copies[definition], copy.text, copy.enclosing = copy, definition.text, definition.enclosing
            if backward := definition.backward:
                copy.backward = restored(self._seen[backward])
            if derivative := definition.derivative:
                copy.derivative = derivative._replace(of=restored(self._seen[derivative.of]))
            return copy

        for definition in self._definitions:
            restored(self._seen[definition])
        return copies


def snapshot_of(call: Call) -> Snapshot:
    """Calls share one for as long as nothing is rebound."""
    definitions = tuple([each for each in (call.interface.definition, *call.fixed) if isinstance(each, Definition)])
    found: Snapshot | None = call.interface.operators.get(key := (Snapshot, definitions))
    if found is None or found.captures.changed():
        found = Snapshot(definitions)
        remember(call.interface.operators, key, found)
    return found


def _is_variable(owner: Any, name: str) -> bool:
    """A record's fields never change, and a bound method is a new object at each read."""
    (probe := Captures()).attribute(owner, name)
    return not isinstance(owner, Struct) and not probe.changed()


@lru_cache(maxsize=1024)
def _outer_names(code: CodeType) -> _Names:
    """The globals and the free variables that a function reads, also within its nested functions."""
    names: _Names = {}

    def scan(inner: CodeType, free: set[str]) -> None:
        attributes: _Names | None = None
        for step in dis.get_instructions(inner):
            if step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in free):
                attributes = names.setdefault(step.argval, {})
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and attributes is not None:
                attributes = attributes.setdefault(step.argval, {})
            elif step.opname != "EXTENDED_ARG":
                attributes = None
        for each in inner.co_consts:
            if isinstance(each, CodeType):
                scan(each, free.intersection(each.co_freevars))

    scan(code, set(code.co_freevars))
    return names
