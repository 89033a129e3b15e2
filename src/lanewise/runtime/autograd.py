"""Makes sure that PyTorch's autograd never silently drops a gradient where no operator can stand for the call.

That is in `Sequence.map`, and where a C++ kernel finds tensors in an object's attributes.
Each float result of a call on a tensor that requires a gradient is attached to the autograd graph, by a node whose
backward pass raises `not-differentiable`. If a result cannot be attached, the call itself is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.language.struct import Struct
from lanewise.runtime.arguments.binding import BoundArray
from lanewise.runtime.arrays import DeviceArray

_WITHOUT_GRADIENTS = "call it under `torch.no_grad()`, or pass `.detach()`"


def tracked(values: Iterable[Any]) -> list[Any]:
    """The tensors among `values`, and in their tuples and records, whose use autograd records in this thread."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return []
    found = []
    for value in values:
        if isinstance(value, tuple | Struct):
            found += tracked(value if isinstance(value, tuple) else vars(value).values())
        elif isinstance(value, torch.Tensor) and value.requires_grad:
            found.append(value)
    return found


def check_written(arrays: Sequence[BoundArray], values: Sequence[Any]) -> tuple[Any, ...]:
    """Before a kernel runs on tracked tensors, refuses the arrays that it writes and that cannot join the graph.

    Gives the `Mut` arguments, which must join it as the results do.
    """
    for array in arrays:
        if array.declared.mode == "Array" or not holds_floats(array.form.dtype):
            continue
        if array.form.kind != "torch":
            raise not_a_tensor(array.name)
        if array.is_given and (base := base_of(values[array.position])).requires_grad and base.is_leaf:
            raise leaf_refusal(array.name)
    return tuple(values[array.position] for array in arrays if array.declared.mode == "Mut")


def without_gradient(name: str, result: Any, sources: Sequence[Any]) -> Any:
    """Attaches `result` to the graph as computed from `sources`, and returns it. A float becomes a 0-d tensor."""
    torch = sys.modules["torch"]
    if isinstance(result, tuple):
        return tuple([without_gradient(name, item, sources) for item in result])
    if isinstance(result, Struct):
        # The constructor is bypassed, since it would refuse a tensor in a scalar field.
        record = object.__new__(type(result))
        vars(record).update({field: without_gradient(name, it, sources) for field, it in vars(result).items()})
        return record
    if isinstance(result, np.ndarray | DeviceArray) and holds_floats(result.dtype):
        raise not_a_tensor(f"the result of {name}")
    if isinstance(result, float | np.generic) and holds_floats(dtype := np.asarray(result).dtype):
        result = torch.tensor(float(result), dtype=getattr(torch, dtype.name), device=sources[0].device)
    if isinstance(result, torch.Tensor) and result.is_floating_point():
        # The node goes on the base tensor, so that every view of the same memory has it.
        base = base_of(result)
        with torch.enable_grad():
            _node_type().apply(base, name, *(each for each in sources if base_of(each) is not base))
    return result


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def holds_floats(dtype: np.dtype[Any]) -> bool:
    return any(holds_floats(dtype[name]) for name in dtype.names) if dtype.names else dtype.kind not in "biu"


def leaf_refusal(name: str) -> ArgumentError:
    expected, got = "a tensor that autograd lets a call overwrite", "a leaf that requires a gradient"
    return ArgumentError("not-differentiable", name, expected, got, _WITHOUT_GRADIENTS)


def not_a_tensor(name: str) -> ArgumentError:
    expected = "a tensor, since an argument requires a gradient"
    return ArgumentError("not-differentiable", name, expected, "an array that autograd cannot see", _WITHOUT_GRADIENTS)


@cache
def _node_type() -> Any:
    class NotDifferentiable(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, result: Any, name: str, *sources: Any) -> Any:
            context.definition = name
            context.mark_dirty(result)
            return result

        @staticmethod
        def backward(context: Any, gradient: Any) -> NoReturn:
            help = "call it from a `torch.autograd.Function`, or pass `.detach()` if none is wanted"
            raise Error("not-differentiable", f"`{context.definition}` has no derivative\nhelp: {help}")

    return NotDifferentiable
