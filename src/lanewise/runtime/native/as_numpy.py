"""A fast path that passes the CPU tensors of an array function's call on as NumPy arrays, whose plans run natively.

The results are copied into tensors, which then own their memory as any others do. So it is for small arrays only.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.arguments.binding import Binding
from lanewise.runtime.arrays.frameworks import untraced
from lanewise.runtime.native.arrays import TensorSteps
from lanewise.runtime.native.fast_paths import UNUSED_WORD, CannotGuard, FastPath

_MOST_BYTES = 1 << 18
"""Copying a larger result would cost about as much as a call in Python."""
_HOLD_NO_ARRAYS = (int, float, complex, str, np.number, np.bool_, FunctionType, NoneType)
# `Tensor.numpy` would forbid resizing the tensor for good, and DLPack takes ten times as long as a view of this.
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(1))


def record_as_numpy(
    call_on: Callable[..., Any], binding: Binding, call: tuple[tuple[Any, ...], Mapping[str, Any]], result: object
) -> FastPath | None:
    """Returns None unless the call's arrays are all tensors, and arguments by themselves."""
    if {(array.form.kind, array.form.gpu) for array in binding.arrays} != {("torch", None)}:
        return None
    torch, values = sys.modules["torch"], (*call[0], *call[1].values())
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    path = FastPath(None)
    try:
        if len(tensors) != len(binding.arrays) or (result_bytes := _bytes_in(result, torch)) > _MOST_BYTES:
            return None
        path.begin(len(call[0]), tuple(call[1]))
        steps = TensorSteps(path, tensors)
        for at, value in enumerate(values):
            path.argument(at)
            if isinstance(value, torch.Tensor):
                size = math.prod(steps.read(value, UNUSED_WORD)[0]) * value.element_size()
                if result_bytes:
                    path.write_guard("le", size, max(_MOST_BYTES, value.nbytes))
            elif isinstance(value, _HOLD_NO_ARRAYS):
                path.is_exactly(type(value))
            else:
                return None
    except CannotGuard:
        return None
    path.hand_over(_Converting(call_on, torch, tensors[0].device))
    return path


def _bytes_in(result: object, torch: Any) -> int:
    if type(result) is tuple:
        return sum(_bytes_in(item, torch) for item in result)
    if not isinstance(result, (torch.Tensor, *_HOLD_NO_ARRAYS)):
        raise CannotGuard
    return max(1, result.nbytes) if isinstance(result, torch.Tensor) else 0


class _Converting:
    def __init__(self, call_on: Callable[..., Any], torch: Any, device: Any) -> None:
        self._call_on, self._torch, self._device = call_on, torch, device
        self._dtypes: dict[Any, Any] = {}
        """From PyTorch's to NumPy's, and back."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return untraced(self._call, args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensor = self._torch.Tensor
        arrays = [self._array(each) if isinstance(each, tensor) else each for each in args]
        named = {name: self._array(each) if isinstance(each, tensor) else each for name, each in kwargs.items()}
        return self._result(self._call_on(*arrays, **named))

    def _array(self, tensor: Any) -> NDArray[Any]:
        if (dtype := self._dtypes.get(tensor.dtype)) is None:
            dtype = self._dtypes[tensor.dtype] = np.dtype(str(tensor.dtype).removeprefix("torch."))
        strides = [stride * dtype.itemsize for stride in tensor.stride()]
        return np.ndarray(tensor.shape, dtype, _ALL_MEMORY, (tensor.data_ptr() or dtype.alignment) - 1, strides)

    def _result(self, result: Any) -> Any:
        if type(result) is tuple:
            return tuple(map(self._result, result))
        if type(result) is not np.ndarray:
            return result
        if (dtype := self._dtypes.get(result.dtype)) is None:
            dtype = self._dtypes[result.dtype] = getattr(self._torch, result.dtype.name)
        self._array(tensor := self._torch.empty(result.shape, dtype=dtype, device=self._device))[...] = result
        return tensor
