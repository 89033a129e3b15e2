"""A plain call that PyTorch must see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from lanewise.operators.calls import Call, take_apart
from lanewise.operators.interface import interface_of
from lanewise.operators.pytorch import autograd, tensors


def call(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], shape: Any = None) -> Any:
    interface, shape = interface_of(callee, shape)
    made, operands = take_apart(interface, interface.arrange(args, kwargs), shape, tensors.kind_of)
    if torch._C._are_functorch_transforms_active() or autograd.needs_dispatcher(operands):
        return made.returned(traced_results(made, operands), operands)
    if (results := autograd.differentiate(made, operands, is_functional=False)) is None:
        return tensors.run(made, operands)
    return made.returned([_eager(each) for each in results], operands)


def traced_results(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Gives tensors. An operator brings its own derivative, but `torch.func` takes none from the dispatcher."""
    if torch._C._are_functorch_transforms_active():
        call.refuse_unseen_writes("PyTorch")
    elif autograd.needs_dispatcher(operands):
        return autograd.outputs(call, operands, is_functional=False)
    results = autograd.differentiate(call, operands, is_functional=False)
    return tensors.outputs(call, operands, is_functional=False) if results is None else results


def _eager(result: Any) -> Any:
    """An integer has no gradient, so it stays the number that a call without gradients gives."""
    is_integer = isinstance(result, torch.Tensor) and not (
        result.ndim or result.is_floating_point() or result.is_complex()
    )
    return result.item() if is_integer else result
