"""Runs a call on tensors that have memory, and makes its results for tensors that have none."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from lanewise.diagnostics.errors import ArgumentError
from lanewise.ir.types import SCALARS, Element, c64, c128
from lanewise.language import signature as s
from lanewise.operators.calls import Call, Kind, number_for
from lanewise.operators.shapes import Arithmetic, Shaped, declared_results, result_types, why_no_operator
from lanewise.runtime.arrays import DeviceArray, dlpack, view_of
from lanewise.runtime.arrays.frameworks import has_no_plain_memory
from lanewise.runtime.autograd import base_of

_NUMBERS: tuple[Element, ...] = (*SCALARS.values(), c64, c128)
_DTYPES: dict[Any, np.dtype[Any]] = {getattr(torch, each.dtype.name): each.dtype for each in _NUMBERS}
_INT64 = range(-(1 << 63), 1 << 63)


def kind_of(value: Any) -> Kind:
    if isinstance(value, torch.Tensor):
        return "array"
    if isinstance(value, torch.SymInt) or (type(value) is int and value in _INT64):
        return "int"
    return "float" if type(value) is float or isinstance(value, torch.SymFloat) else "fixed"


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _numpy_dtype(name: str, tensor: Any) -> np.dtype[Any]:
    if tensor.dtype not in _DTYPES:
        raise ArgumentError("type-mismatch", name, "elements of a lanewise type", str(tensor.dtype))
    return _DTYPES[tensor.dtype]


def _device_of(operands: Sequence[Any]) -> Any:
    """As for PyTorch's own operators, a tensor with no axes may be on the host while the others are not."""
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    return next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0]).device


def _refuse_meta_with_others(call: Call, operands: Sequence[Any]) -> None:
    """A meta tensor has no contents to compute the others from. A number on the host may go with any device."""
    given = [(at, each) for at, each in zip(call.operands, operands, strict=True) if call.kinds[at] == "array"]
    if meta := next((call.leaves[at].name for at, each in given if each.device.type == "meta"), None):
        for at, each in given:
            if each.device.type != "meta" and not (each.is_cpu and call.is_number(at, each)):
                expected, got = f"a tensor on meta, like `{meta}`", f"one on {each.device}"
                raise ArgumentError("device-mismatch", call.leaves[at].name, expected, got)


def _types(call: Call, operands: Sequence[Any], unknown: Callable[[str], Any]) -> list[Shaped]:
    given = [
        Shaped(_numpy_dtype(call.leaves[at].name, each), tuple(each.shape)) if call.kinds[at] == "array" else each
        for at, each in zip(call.operands, operands, strict=True)
    ]
    return result_types(call, given, Arithmetic(unknown, torch.sym_min, torch.sym_max))


def empty_outputs(call: Call, operands: Sequence[Any], is_functional: bool) -> list[Any]:
    """What `outputs` would give, but with no contents."""
    _refuse_meta_with_others(call, operands)
    types = _types(call, operands, lambda _: torch.library.get_ctx().new_dynamic_size())
    device = _device_of(operands)
    results = [torch.empty(each.shape, dtype=_torch_dtype(each.dtype), device=device) for each in types]
    written = [operands[k] for k in call.written if is_functional]
    return [*results, *(each.new_empty(each.shape) for each in written)]


def run(call: Call, operands: Sequence[Any]) -> Any:
    """Gives what a plain call returns."""
    values = call.values(operands)
    for at, operand in zip(call.operands, operands, strict=True):
        if call.is_number(at, operand):
            leaf = call.leaves[at]
            values[at] = number_for(leaf, operand.item(), _numpy_dtype(leaf.name, operand))
    return call.run(values)


def outputs(call: Call, operands: Sequence[Any], is_functional: bool) -> list[Any]:
    """The results as tensors. A functional call leaves its operands as they are, and also gives the copies it wrote."""
    if is_functional and call.written:
        operands = with_copies(call, operands)
    results = call.results_in(run(call, operands))
    if not all(isinstance(each, torch.Tensor) for each in results):
        results = _as_tensors(call, operands, results)
    results += [operands[k] for k in call.written if is_functional]
    seen: set[int] = set()
    for k, result in enumerate(results):
        if isinstance(result, torch.Tensor):
            # An operator's outputs must not be views, or share memory with each other.
            is_shared = len(results) > 1 and result.data_ptr() in seen
            seen.add(result.data_ptr())
            results[k] = result.clone() if is_shared else result if result._base is None else result.detach()
    return results


def with_copies(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Replaces each tensor that is written by a copy. Arguments that are one view stay so."""
    places = [_place_of(each) if call.interface.allows_aliases else k for k, each in enumerate(operands)]
    copies = {places[k]: operands[k].clone(memory_format=torch.contiguous_format) for k in call.written}
    return [copies.get(place, operand) for place, operand in zip(places, operands, strict=True)]


def _place_of(operand: Any) -> Hashable:
    if not isinstance(operand, torch.Tensor):
        return None
    is_plain = not has_no_plain_memory(torch, operand) and operand.numel()
    start = operand.data_ptr() if is_plain else (id(base_of(operand)), str(operand.storage_offset()))
    # Symbolic sizes cannot be hashed.
    return start, operand.dtype, str((operand.shape, operand.stride())), operand.requires_grad


def aliases(call: Call, operands: Sequence[Any]) -> tuple[int, ...]:
    """The operands that are only read, but may be the very view that the call writes."""
    return views_of_written(call, operands) if call.interface.allows_aliases else ()


def views_of_written(call: Call, operands: Sequence[Any]) -> tuple[int, ...]:
    """The operands that are only read, and are views of the same tensor as one that is written."""
    bases = {id(base_of(operands[k])) for k in call.written}
    read = (k for k, each in enumerate(operands) if isinstance(each, torch.Tensor) and k not in call.written)
    return tuple(k for k in read if id(base_of(operands[k])) in bases)


def _as_tensors(call: Call, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Converts numbers, and other libraries' arrays. Arrays of records stay as they are."""
    device, declared = _device_of(operands), [] if call.is_kernel else declared_results(call.interface)[1]
    dtypes: list[Any] = [None] * len(results)
    if len(declared) == len(results) and not any(s.variables_in(each) for each in declared):
        dtypes = [getattr(s.passed_type(each, {}), "dtype", None) for each in declared]
    elif declared and not why_no_operator(call.interface, declared):
        dtypes = [each.dtype for each in _types(call, operands, lambda _: 0)]
    tensors = []
    for result, dtype in zip(results, dtypes, strict=True):
        if isinstance(result, np.ndarray | DeviceArray) and not result.dtype.names:
            result = torch.from_dlpack(dlpack.Producer(view_of("result", result)))
        elif isinstance(result, int | float | complex | np.generic):
            number = np.asarray(result, dtype)
            result = torch.tensor(number.item(), dtype=_torch_dtype(number.dtype), device=device)
        tensors.append(result)
    return tensors
