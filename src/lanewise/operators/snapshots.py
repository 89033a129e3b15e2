"""Keeps what a call captured, for a backward pass, a graph or a callback that runs after Python has rebound it."""

from __future__ import annotations

import dis
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from lanewise.diagnostics.errors import Error
from lanewise.frontend.python.core.captures import MISSING, Captures
from lanewise.language import signature as s
from lanewise.language.definition import Definition, Func
from lanewise.language.functions import closure_of, copy_function
from lanewise.language.struct import Struct
from lanewise.operators import records
from lanewise.operators.calls import Call
from lanewise.operators.interface import interface_of
from lanewise.operators.trees import flatten, rebuild
from lanewise.runtime.arguments.functions import compiled_function
from lanewise.runtime.bounded import remember
from lanewise.sequences.algorithm import Algorithm
from lanewise.sequences.snapshots import is_namespace

_Names: TypeAlias = dict[str, "_Names"]
"""Each name, with the attributes that are read of it."""
_WHOLE: _Names = {"": {}}
"""The object itself is used, as when it is passed to a helper, so any attribute may be read."""
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")


class _Seen(NamedTuple):
    value: Any
    parts: dict[Any, _Seen]
    """A definition's captured names, a tuple's items, or any other object's attributes."""


class _Copies(NamedTuple):
    callee: Any
    arguments: dict[int, Any]
    """By the original's `id`."""
    shared: Captures
    """The attributes of the objects that needed no copy. If one changes, they do."""


class Snapshot:
    """What a callee and its fixed arguments capture at one moment. They are copied only if that changes."""

    def __init__(self, callee: Any, arguments: tuple[Any, ...]) -> None:
        self._callee, self._copies = callee, list[_Copies]()
        steps: list[Any] = []
        self._steps = flatten([(each.definition, dict(each.properties)) for each in _compiled_steps(callee)], steps)
        roots = callee if isinstance(callee, Definition) else None, arguments, tuple(map(_as_helper, steps))
        self._attributes: set[str] = set()
        """Those that any of the code reads, of whatever object."""
        declared = (each.type for each in interface_of(callee)[0].signature.parameters) if roots[0] or steps else ()
        self._classes = dict.fromkeys(cls for each in declared for cls in records.classes_in_type(each))
        known = -1
        while known != len(self._attributes) + len(self._classes):
            known = len(self._attributes) + len(self._classes)
            self.captures, self._seen = Captures(), dict[Definition, _Seen]()
            for cls in list(self._classes):
                self._see(tuple(records.members(cls, self._attributes, self.captures)), _WHOLE)
            self._of_methods, self.captures, self._seen = self.captures, Captures(), {}
            self._roots = self._see(roots, _WHOLE)
        self.captures.globals |= self._of_methods.globals
        self.captures.attributes |= self._of_methods.attributes

    @property
    def is_current(self) -> bool:
        return not self.captures.changed()

    def values(self) -> tuple[Any, ...]:
        """What each captured name and attribute stood for."""
        return tuple([seen for *_, seen in (*self.captures.globals.values(), *self.captures.attributes.values())])

    def restore(self, call: Call) -> Call:
        """The call, with definitions that capture what they did at the snapshot."""
        if self.is_current:
            return call
        if self._of_methods.changed():
            # A record's class is its type, so no copy could stand for it.
            message = (
                f"a record's method or constant, or a name that it captures, changed after `{call.name}` was called"
            )
            help = "change it only after the backward pass or the graph's last run, or keep the value in a field"
            raise Error("unsupported", f"{message}\nhelp: {help}")
        if not self._copies or self._copies[0].shared.changed():
            self._copies = [self._copy()]
        callee, arguments, _ = self._copies[0]
        fixed = [arguments.get(id(each), each) for each in call.fixed]
        return call.replaced(fixed, None if callee is None else interface_of(callee)[0])

    def _see(self, value: Any, attributes: _Names, owners: tuple[int, ...] = ()) -> _Seen:
        if type(value) is tuple:
            return _Seen(value, {at: self._see(item, _WHOLE, owners) for at, item in enumerate(value)})
        if not isinstance(value, Definition):
            cls = value if isinstance(value, type) else type(value)
            if issubclass(cls, Struct) and cls is not Struct:
                self._classes |= dict.fromkeys((cls, *records.classes_in_type(cls._record)))
            if "" in attributes and is_namespace(value) and id(value) not in owners:
                more = [it for it in sorted(self._attributes) if _is_variable(value, it) and hasattr(value, it)]
                attributes = {it: attributes.get(it, {}) | _WHOLE for it in (*attributes, *more)}
            names = [name for name in attributes if name and _is_variable(value, name)]
            found = {name: self.captures.attribute(value, name) for name in names}
            return _Seen(value, {it: self._see(found[it], attributes[it], (*owners, id(value))) for it in names})
        if value not in self._seen:
            parts = self._seen.setdefault(value, _Seen(value, {})).parts
            self._attributes.update(_attribute_names(value.function.__code__))
            for name, inner in _outer_names(value.function.__code__).items():
                parts[name] = self._see(self.captures.name(value, name), inner)
            self._see((value.backward, value.derivative and value.derivative.of), {})
        return self._seen[value]

    def _copy(self) -> _Copies:
        copies: dict[Definition, Definition] = {}
        shared = Captures()

        def restored(seen: _Seen) -> Any:
            value = seen.value
            if isinstance(value, Definition):
                return copies.get(value) or copied(value, seen.parts)
            parts = {name: restored(part) for name, part in seen.parts.items()}
            if type(value) is tuple:
                return tuple(parts.values())
            if any(getattr(value, name, MISSING) is not part for name, part in parts.items()):
                return SimpleNamespace(**parts)
            for name in parts:
                shared.attribute(value, name)
            return value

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

        callee, arguments, leaves = restored(self._roots)
        if leaves:
            pairs = zip(_compiled_steps(self._callee), rebuild(self._steps, iter(leaves)), strict=True)
            steps = {old: replace(old, definition=new, properties=properties) for old, (new, properties) in pairs}
            callee = self._callee.with_steps(tuple(steps.get(each, each) for each in self._callee.steps()))
        return _Copies(callee, dict(zip(map(id, self._roots.value[1]), arguments, strict=True)), shared)


def snapshot_of(call: Call) -> Snapshot:
    """Calls share one for as long as nothing is rebound."""
    pairs = zip(call.leaves, call.fixed, strict=True)
    arguments = tuple([each for leaf, each in pairs if each is not None and _may_capture(leaf.declared, each)])
    arguments += tuple(records.classes_in_tree(call.tree))
    found: Snapshot | None = call.interface.operators.get(key := (Snapshot, *map(id, arguments)))
    if found is None or not found.is_current:
        found = Snapshot(call.interface.callee, arguments)
        remember(call.interface.operators, key, found)
    return found


def _may_capture(declared: s.ParameterType, value: Any) -> bool:
    return isinstance(value, Definition) or (isinstance(declared, s.StaticType) and is_namespace(value))


def _compiled_steps(callee: Any) -> list[Any]:
    """An algorithm is plain Python, which may write the names that it captures, so a copy could not stand for it."""
    steps = callee.steps() if hasattr(callee, "with_steps") else ()
    return [each for each in steps if not isinstance(each.definition, Algorithm)]


def _as_helper(value: Any) -> Any:
    return compiled_function("", value, lambda plain: Func(plain, {})) if isinstance(value, FunctionType) else value


def _is_variable(owner: Any, name: str) -> bool:
    """A record's fields never change, and a bound method is a new object at each read."""
    try:
        (probe := Captures()).attribute(owner, name)
    except Exception:
        # The code may read this name only of another object. Otherwise compiling it reports the failure.
        return False
    return not isinstance(owner, Struct) and not probe.changed()


@lru_cache(maxsize=1024)
def _attribute_names(code: CodeType) -> frozenset[str]:
    own = frozenset(step.argval for step in dis.get_instructions(code) if step.opname in _ATTRIBUTE_READS)
    return own.union(*(_attribute_names(each) for each in code.co_consts if isinstance(each, CodeType)))


@lru_cache(maxsize=1024)
def _outer_names(code: CodeType) -> _Names:
    """The globals and the free variables that a function reads, also within its nested functions."""
    names: _Names = {}

    def scan(inner: CodeType, free: set[str]) -> None:
        attributes: _Names | None = None
        for step in dis.get_instructions(inner):
            if step.opname in _ATTRIBUTE_READS and attributes is not None:
                attributes = attributes.setdefault(step.argval, {})
            elif step.opname != "EXTENDED_ARG":
                if attributes is not None:
                    attributes.update(_WHOLE)
                is_outer = step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in free)
                attributes = names.setdefault(step.argval, {}) if is_outer else None
        for each in inner.co_consts:
            if isinstance(each, CodeType):
                scan(each, free.intersection(each.co_freevars))

    scan(code, set(code.co_freevars))
    return names
