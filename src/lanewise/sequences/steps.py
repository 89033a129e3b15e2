"""`lw.step`: one use of a definition in a sequence, as the user wrote it."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from lanewise.definitions.kernel import Kernel
from lanewise.definitions.parallel import Parallel
from lanewise.diagnostics.errors import ArgumentError
from lanewise.diagnostics.span import Span
from lanewise.language.struct import has_arrays
from lanewise.runtime import autograd
from lanewise.runtime.arrays import transfer, view_of
from lanewise.runtime.targets import current_stream
from lanewise.sequences.algorithm import Algorithm

Runnable: TypeAlias = Kernel | Parallel | Algorithm


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    definition: Runnable
    wires: Mapping[str, str]
    """The buffer for each parameter that has one."""
    properties: Mapping[str, Any]
    span: Span
    results: tuple[str, ...] = ()
    name: str | None = None

    def to(self, *names: str) -> Step:
        """Names the buffers for what the step returns."""
        for name in names:
            require_name("names", name)
        return replace(self, results=names)

    def named(self, name: str) -> Step:
        """Names the step itself, for configuration and for errors."""
        require_name("name", name)
        return replace(self, name=name)

    def options(self, **settings: Any) -> Step:
        """Gives this step's definition other decorator settings."""
        return replace(self, definition=self.definition.options(**settings))

    def __repr__(self) -> str:
        return f"<lanewise step {self.name or self.definition.name}>"


def step(definition: Any, /, **arguments: Any) -> Step:
    """A string wires a parameter to the buffer of that name. Any other value is a property."""
    if not isinstance(definition, Runnable):
        help = "mark plain Python with `@lw.algorithm`, and set a grid with `kernel.options(grid=...)`"
        expected = "a kernel, a stencil, an array function or an algorithm"
        raise ArgumentError("type-mismatch", "definition", expected, repr(definition), help)
    wires = {name: value for name, value in arguments.items() if isinstance(value, str)}
    properties = {name: frozen(name, value) for name, value in arguments.items() if name not in wires}
    return Step(definition, wires, properties, span_of_call())


def require_name(parameter: str, name: object) -> None:
    if not isinstance(name, str) or not name:
        raise ArgumentError("type-mismatch", parameter, "a name, as a string", repr(name))


def frozen(name: str, value: Any) -> Any:
    """Replaces each array in a property by a read-only copy on the host, which all targets and workers then see."""
    if type(value) is tuple:
        return tuple(frozen(name, item) for item in value)
    if has_arrays(value):
        return type(value)(*(frozen(name, part) for part in vars(value).values()))
    is_array = hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    if not is_array or isinstance(value, type):
        return value
    if autograd.tracked([value]):
        help = "a property is copied once: pass `.detach()`, or make it an input of the sequence"
        raise ArgumentError("not-differentiable", name, "a constant", "a tensor that requires a gradient", help)
    copy = np.array(transfer.read(view_of(name, value), current_stream()), order="C")
    copy.flags.writeable = False
    return copy


def span_of_call() -> Span:
    """The place in the user's program that called this function's caller."""
    frame = sys._getframe(2)
    file, where = frame.f_code.co_filename, inspect.getframeinfo(frame, 0).positions
    line = (where and where.lineno) or frame.f_lineno
    text = linecache.getline(file, line, frame.f_globals).rstrip("\r\n")
    offsets = (where and where.col_offset, where and where.end_col_offset)
    start, end = (len(text.encode()[: offset or 0].decode(errors="ignore")) for offset in offsets)
    return Span(file, line, start, (where and where.end_lineno) or line, end, source_line=text)
