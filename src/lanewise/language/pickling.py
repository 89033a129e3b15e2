"""Pickles definitions and record classes: by name if another process can import them, and else by value.

By value, a definition takes along its source text and the globals that the text names, but nothing compiled. That is a
cloudpickle nested in the outer pickle, so any pickler will do. A process that loads the same bytes again gets the same
definition, and so does not compile it again.
"""

from __future__ import annotations

import ast
import io
import pickle
import re
import sys
from functools import lru_cache, reduce
from types import CodeType
from typing import Any

import cloudpickle

from lanewise.diagnostics.errors import CompileError
from lanewise.language.definition import Definition
from lanewise.language.file_text import FileText
from lanewise.language.source import source_of
from lanewise.language.struct import unaliased

_LARGEST_REUSED = 1 << 20
"""The largest pickle, in bytes, whose result is reused. A larger one holds data, which should not outlive its task."""


def reduce_definition(definition: Definition) -> str | tuple[Any, ...]:
    if _importable(definition) is definition:
        return definition.function.__qualname__
    return _by_value(definition)


def reduce_class(cls: type) -> str | tuple[Any, ...]:
    """Lets plain `pickle` handle a record class that cannot be imported. cloudpickle has its own way."""
    return cls.__qualname__ if _named(cls.__module__, cls.__qualname__) is cls else _by_value(cls)


def _named(module: str, qualified_name: str) -> object:
    return reduce(lambda owner, name: getattr(owner, name, None), qualified_name.split("."), sys.modules.get(module))


def _importable(definition: Definition) -> Definition | None:
    """The definition of this same function that its module exports, if another process could import it."""
    module = definition.function.__module__ or "__main__"
    by_value = ("__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value())
    if any(f"{module}.".startswith(f"{name}.") for name in by_value):
        return None
    # A module that was run from a path, and not imported, has no spec.
    if getattr(sys.modules.get(module), "__spec__", None) is None:
        return None
    found = _named(module, definition.function.__qualname__)
    if type(found) is not type(definition) or found.function is not definition.function:
        return None
    return found if (found.derivative, found.backward) == (definition.derivative, definition.backward) else None


def _by_value(obj: object) -> tuple[Any, ...]:
    _Pickler(file := io.BytesIO()).dump(obj)
    payload = file.getvalue()
    return _load_once if len(payload) <= _LARGEST_REUSED else pickle.loads, (payload,)


@lru_cache(maxsize=256)
def _load_once(payload: bytes) -> object:
    return pickle.loads(payload)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if (aliased := unaliased(obj)) is not obj:
            return unaliased, (aliased,)
        if not isinstance(obj, Definition):
            return super().reducer_override(obj)
        if (original := _importable(obj)) is obj:
            return obj.function.__qualname__
        if original is not None:
            return Definition._copy, (original, obj.settings)
        function, names = obj.function, names_in_source(obj)
        enclosing = {name: value for name, value in obj.enclosing.items() if name in names}
        names -= enclosing.keys()
        used_globals = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
        # The definition is made empty and filled in afterwards, since its function may refer to it.
        state = (function, obj.settings, obj.text, enclosing, used_globals, obj.derivative, obj.backward)
        return object.__new__, (type(obj),), state, None, None, _fill


def _fill(definition: Definition, state: tuple[Any, ...]) -> None:
    function, settings, text, enclosing, used_globals, *derived = state
    definition.derivative, definition.backward = derived or (None, None)
    function.__globals__.update(used_globals | function.__globals__)
    type(definition).__init__(definition, function, settings)
    # Older pickles hold only the list of lines.
    definition.text, definition.enclosing = FileText(text) if isinstance(text, list) else text, enclosing


def names_in_source(definition: Definition) -> set[str]:
    """The outer names in the source. cloudpickle sees only bytecode, which lacks annotations and dead code."""
    function = definition.function
    try:
        node = source_of(definition).node
    except CompileError:
        return set(re.findall(r"\w+", str(function.__annotations__)))
    annotations = [getattr(each, "annotation", None) or getattr(each, "returns", None) for each in ast.walk(node)]
    annotated = re.findall(r"\w+", " ".join(map(ast.unparse, filter(None, annotations))))
    body = node.body if isinstance(node.body, list) else [node.body]
    read = {each.id for part in body for each in ast.walk(part) if isinstance(each, ast.Name)}
    return {*annotated, *(read - _variables_of(function.__code__))}


def _variables_of(code: CodeType) -> set[str]:
    inner = (_variables_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_varnames, *code.co_cellvars, *code.co_freevars}.union(*inner)
