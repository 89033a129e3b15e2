"""Finds the calls that PyTorch or JAX must see: those that it traces, transforms or differentiates.

`lanewise.operators` serves them. It is loaded by name, as a plug-in is, since it imports the frameworks.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from lanewise.language.struct import Struct
from lanewise.runtime.arrays.frameworks import FRAMEWORKS, framework_of

_CALLS = {"torch": "lanewise.operators.pytorch.calls", "jax": "lanewise.operators.jax_calls"}


def interceptor(args: Iterable[Any], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """The function that makes this call as an operator, or None if the call can go straight to memory."""
    if "torch" not in sys.modules and "jax" not in sys.modules:
        return None
    kind = _interested((*args, *kwargs.values()))
    return None if kind is None else _call_of(kind)


def is_symbolic(shape: Any) -> bool:
    """Whether a grid or a block has a number that PyTorch is tracing."""
    if isinstance(shape, tuple | list):
        return any(map(is_symbolic, shape))
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(
        shape, (torch.SymInt, torch.Tensor) if torch._C._is_tracing() else torch.SymInt
    )


def symbolic_launch(kernel: Any, shape: Any) -> Callable[..., Any]:
    """Stands for `kernel[shape]`, whose numbers become operands."""
    return lambda *args, **kwargs: _call_of("torch")(kernel, args, kwargs, shape)


def _interested(values: Iterable[Any]) -> str | None:
    for value in values:
        kind = _kind_of(value.__class__)
        if kind == "container":
            items = (
                value if isinstance(value, tuple | list) else (value if type(value) is dict else vars(value)).values()
            )
            if found := _interested(items):
                return found
        elif kind is not None and FRAMEWORKS[kind].needs_operator(value):
            return kind
    return None


@lru_cache(maxsize=256)
def _kind_of(cls: type) -> str | None:
    kind = next((kind for kind in _CALLS if FRAMEWORKS[kind] is framework_of(cls)), None)
    return "container" if cls is dict or issubclass(cls, tuple | list | Struct) else kind


@cache
def _call_of(kind: str) -> Callable[..., Any]:
    call: Callable[..., Any] = import_module(_CALLS[kind]).call
    return call
