"""Tells `torch.compile` how to trace lanewise's objects, without importing PyTorch.

Its front end, Dynamo, interprets Python's bytecode, and could not follow lanewise's own code. PyTorch's decorators that
steer it only set attributes of functions. Setting those here works whichever library is imported first. What Dynamo
traces in the end is `operators/pytorch/dynamo.py`, which is loaded by name once it is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_tracing: Any = None


def traced_as(substitute: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Makes Dynamo trace `substitute`, which must have no closure and no defaults, in place of the function."""

    def decorate(function: _Function) -> _Function:
        vars(function)["_torchdynamo_inline"] = substitute
        return function

    return decorate


def constant_when_traced(function: _Function) -> _Function:
    """Makes Dynamo call the function while it traces, and keep the result, which must be plain data."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@constant_when_traced
def _load() -> None:
    global _tracing
    _tracing = import_module("lanewise.operators.pytorch.dynamo")


class Opaque:
    """An object that Dynamo knows only by its identity."""

    @constant_when_traced
    def _name_in_graph(self) -> str:
        name: str = _tracing.register(self)
        return name


def traced_call(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stands for `callee(...)`."""
    _load()
    return _tracing.call(callee, None, args, kwargs)


def traced_subscript(kernel: Any, shape: Any) -> Callable[..., Any]:
    """Stands for `kernel[grid, block]`, whose numbers may be symbolic."""
    _load()
    return lambda *args, **kwargs: _tracing.call(kernel, shape, args, kwargs)


def traced_method(owner: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Stands for a method that gives a definition, and whose arguments are constants."""
    _load()
    return _tracing.made_by(owner, method, args, kwargs)


def traced_constructor(record: Any, /, *args: Any, **named: Any) -> None:
    """Stands for `Struct.__init__`."""
    _load()
    _tracing.initialise(record, args, named)


class TraceableCall(property):
    """A `__call__` that Python takes for a property, and Dynamo for the method `traced_call`."""

    __class__ = FunctionType  # type: ignore[assignment]
    _torchdynamo_inline = traced_call
