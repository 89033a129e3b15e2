"""Joins a call to PyTorch's autograd, in both modes, and to `torch.func`.

The node is functional: it gives new tensors for those that the call writes, and `copy_` then puts them in place. So
PyTorch's own rules apply to writes into views, into leaves and into tensors that a backward pass needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from lanewise.diagnostics.errors import ArgumentError
from lanewise.operators import derivatives
from lanewise.operators.calls import Call
from lanewise.operators.pytorch import library, tensors
from lanewise.operators.snapshots import snapshot_of
from lanewise.runtime.arrays import DeviceArray
from lanewise.runtime.arrays.frameworks import has_no_plain_memory, is_recording
from lanewise.runtime.autograd import holds_floats, leaf_refusal, not_a_tensor


def needs_dispatcher(operands: Sequence[Any]) -> bool:
    return is_recording(torch) or any(has_no_plain_memory(torch, it) for it in operands if isinstance(it, torch.Tensor))


def outputs(call: Call, operands: Sequence[Any], is_functional: bool) -> list[Any]:
    """As `tensors.outputs`, but through an operator if something must see one."""
    if needs_dispatcher(operands):
        return library.operator_for(call, operands, is_functional, differentiate)(operands)
    return tensors.outputs(call, operands, is_functional)


def differentiate(call: Call, operands: Sequence[Any], is_functional: bool) -> list[Any] | None:
    """As `outputs`, with their derivatives. It gives None, and does nothing, if no operand needs one."""
    is_transformed = torch._C._are_functorch_transforms_active()
    if not is_transformed and not any(_needs_derivative(it) for it in operands if isinstance(it, torch.Tensor)):
        return None
    node = _TransformableNode if is_transformed else _Node
    for leaf, value in zip(call.leaves, call.fixed, strict=True):
        if leaf.is_written and isinstance(value, np.ndarray | DeviceArray) and holds_floats(value.dtype):
            raise not_a_tensor(leaf.name)
    if is_functional or not call.written:
        return list(node.apply(call, *operands))
    for k in call.written:
        base = operands[k] if operands[k]._base is None else operands[k]._base
        if base.requires_grad and base.is_leaf and torch.is_grad_enabled():
            raise leaf_refusal(call.leaves[call.operands[k]].name)
        if any(step == 0 and extent > 1 for step, extent in zip(operands[k].stride(), operands[k].shape, strict=True)):
            name = call.leaves[call.operands[k]].name
            raise ArgumentError("aliased-arguments", name, "elements that are all distinct", "a broadcast tensor")
    # The backward pass needs what the tensors held before.
    copies = tensors.with_copies(call, operands)
    # A write to one view counts as a change to every other view of its tensor.
    for k in tensors.views_of_written(call, operands):
        copies[k] = operands[k].clone() if copies[k] is operands[k] else copies[k]
    found = node.apply(call, *copies)
    for k, new in zip(call.written, found[-len(call.written) :], strict=True):
        operands[k].copy_(new)
    return list(found[: -len(call.written)])


def _needs_derivative(tensor: Any) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def _forward(call: Call, *operands: Any) -> tuple[Any, ...]:
    found = outputs(call, operands, is_functional=True)
    if any(isinstance(each, np.ndarray | DeviceArray) and holds_floats(each.dtype) for each in found):
        raise not_a_tensor(f"the result of {call.name}")
    return tuple(found)


def _setup_context(context: Any, inputs: Sequence[Any], found: Sequence[Any]) -> None:
    call, *operands = inputs
    context.call, context.snapshot = call if is_recording(torch) else call.with_own_arrays(), snapshot_of(call)
    context.numbers = [None if isinstance(each, torch.Tensor) else each for each in operands]
    saved = [each if isinstance(each, torch.Tensor) else None for each in operands]
    context.save_for_backward(*saved)
    context.save_for_forward(*saved)
    # An array of records has no floats here, and its cotangent is never read.
    context.others = {k: each for k, each in enumerate(found) if not isinstance(each, torch.Tensor)}
    context.is_float = [isinstance(each, torch.Tensor) and _is_float(each) for each in found]


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _operands(context: Any) -> list[Any]:
    return [it if tensor is None else tensor for it, tensor in zip(context.numbers, context.saved_tensors, strict=True)]


def _dense(tensor: Any) -> Any:
    """Autograd's tensors may be broadcast, transposed or lazily conjugated, which `lw.batch` or DLPack would refuse."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg().contiguous()


def _like(tensor: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(tensor.device, tensor.dtype)
    if isinstance(value, np.ndarray | DeviceArray):
        return torch.from_dlpack(value).to(tensor.device, tensor.dtype)
    return torch.tensor(np.asarray(value).item(), dtype=tensor.dtype, device=tensor.device)


def _backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
    operands = _operands(context)
    seeds = [context.others[k] if k in context.others else _dense(each) for k, each in enumerate(cotangents)]
    wanted = [k for k, is_wanted in enumerate(context.needs_input_grad[1:]) if is_wanted]
    result: list[Any] = [None] * len(operands)
    for k, gradient in derivatives.gradients(context.snapshot.restore(context.call), operands, wanted, seeds).items():
        if not isinstance(gradient, str):
            result[k] = _like(operands[k], gradient)
        elif needs_dispatcher(operands) and not (torch._C._are_functorch_transforms_active() or _are_tracked(seeds)):
            with torch.no_grad():
                result[k] = library.missing_gradient(gradient, operands[k], seeds)
        else:
            raise derivatives.not_differentiable(gradient)
    return None, *result


def _are_tracked(cotangents: Sequence[Any]) -> bool:
    return any(_needs_derivative(each) for each in cotangents if isinstance(each, torch.Tensor))


def _jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
    operands = _operands(context)
    given = {k: _dense(each) for k, each in enumerate(tangents) if each is not None and _is_float(operands[k])}
    found = derivatives.tangents(context.call, operands, given, _zeros_like)
    like = operands[next(iter(given))]
    return tuple(
        None if not is_float else each if isinstance(each, torch.Tensor) else _number_as_tensor(each, like.device)
        for each, is_float in zip(found, context.is_float, strict=True)
    )


def _number_as_tensor(value: Any, device: Any) -> Any:
    return torch.as_tensor(np.asarray(value), device=device)


def _zeros_like(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.zeros_like(value)
    return np.zeros_like(value) if isinstance(value, np.ndarray) else type(value)(0)


def _vmap(info: Any, axes: Sequence[int | None], call: Call, *operands: Any) -> tuple[Any, Any]:
    """One call for each item. A kernel may mix the rows of an `lw.batch`, so the items cannot be joined to that."""

    def item(k: int) -> list[Any]:
        return [it if axis is None else it.select(axis, k) for it, axis in zip(operands, axes[1:], strict=True)]

    if info.batch_size == 0:
        empty = [
            it if axis is None else it.sum(axis, dtype=it.dtype) for it, axis in zip(operands, axes[1:], strict=True)
        ]
        found = tuple(each.new_empty((0, *each.shape)) for each in tensors.empty_outputs(call, empty, True))
    else:
        items = [item(k) for k in range(info.batch_size)]
        each = (differentiate(call, it, True) or outputs(call, it, True) for it in items)
        found = tuple(map(torch.stack, zip(*each, strict=True)))
    return found, (0,) * len(found)


class _Node(torch.autograd.Function):  # type: ignore[misc]
    """With no `setup_context`, `apply` does not inspect the signature, which would double the time of a small call."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Any, ...]:
        _setup_context(context, inputs, found := _forward(*inputs))
        return found

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


class _TransformableNode(torch.autograd.Function):  # type: ignore[misc]
    forward = staticmethod(_forward)
    setup_context = staticmethod(_setup_context)
    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)
    vmap = staticmethod(_vmap)
