"""The steps with which a fast path reads and allocates each kind of array: NumPy's, lanewise's own and PyTorch's."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from lanewise.runtime import targets
from lanewise.runtime.arguments.binding import BoundArray
from lanewise.runtime.arrays import DeviceArray
from lanewise.runtime.arrays.frameworks import untraced
from lanewise.runtime.arrays.outputs import new_output
from lanewise.runtime.arrays.views import Form
from lanewise.runtime.native.fast_paths import CannotGuard, FastPath, Geometry


class ArraySteps:
    """For the arrays of one call. The constructor guards the state of their libraries, and looks up the stream."""

    def __init__(self, path: FastPath, given: Sequence[tuple[Form, Any]], stream_word: int | None) -> None:
        self._path, self._stream = path, 0
        tensors = [value for form, value in given if form.kind == "torch"]
        self._tensors = TensorSteps(path, tensors) if tensors else None
        if stream_word is not None:
            self._stream = self._read_stream()
            path.put(stream_word, self._stream)

    def _read_stream(self) -> int:
        """Tensors must be used on their current stream. On another, Python orders the two and holds the tensors."""
        path, chosen = self._path, targets.chosen_stream()
        path.result(targets.chosen_stream)
        if chosen is None:
            path.is_identical(None)
            return self._tensors.stream() if self._tensors else 0
        stream = path.integer_from(itemgetter(0), chosen)
        if self._tensors and self._tensors.stream() != stream:
            raise CannotGuard
        return stream

    def read(self, value: Any, array: BoundArray, word: int, *, is_exact: bool) -> Geometry:
        """Guards the current object, and stores its address. With `is_exact`, the shape and strides must stay too."""
        path, form = self._path, array.form
        if form.kind == "torch":
            assert self._tensors is not None
            geometry = self._tensors.read(value, word)
        elif form.gpu is not None:
            geometry = self._read_on_gpu(value, word, is_exact)
        else:
            geometry = guard_array(path, value, is_written=array.declared.mode != "Array", is_exact=is_exact)
            path.address(word)
        path.is_aligned(word, array.element.alignment)
        if is_exact:
            path.pin(*geometry[0], *geometry[1])
        return geometry

    def _read_on_gpu(self, value: Any, word: int, is_exact: bool) -> Geometry:
        """The array must have been allocated and last used on the launch's stream, so that it needs no tracking."""
        path = self._path
        if type(value) is not DeviceArray or value._owner.home is None:
            raise CannotGuard
        path.is_exactly(DeviceArray)
        for name in ("_owner.stream.handle", "_owner.home"):
            if path.integer_from(attrgetter(name), value) != self._stream:
                raise CannotGuard
        path.attribute("_view")
        path.store_integer(itemgetter(0), word)
        path.attribute("form")
        form = value._view.form
        if is_exact:
            path.is_equal(form)
            return form.shape, form.strides
        path.gives(attrgetter("dtype", "writable", "gpu"), form)
        return path.integers_from(attrgetter("shape"), form), path.integers_from(attrgetter("strides"), form)

    def allocate(self, result: int, array: BoundArray, word: int, *, zeroed: bool) -> None:
        path, form = self._path, array.form
        if form.kind == "torch":
            assert self._tensors is not None
            self._tensors.allocate(result, array, word, zeroed)
        elif form.kind == "numpy":
            path.allocate(result, np.zeros if zeroed else np.empty, array.shape, form.dtype)
            path.address(word)
        else:
            model = Form(form.dtype, (), (), True, form.gpu, form.kind)
            if form.gpu is not None and self._tensors:
                raise CannotGuard
            path.allocate(result, partial(untraced, _device_array, model, zeroed), array.shape)
            path.store_integer(attrgetter("_view.address"), word)

    def bump_version(self) -> None:
        """A backward pass that saved the current tensor's old contents then raises, and gives no wrong gradient."""
        self._path.call_with_list(sys.modules["torch"]._C._increment_version)


def guard_array(path: FastPath, value: Any, *, is_written: bool, is_exact: bool = True) -> Geometry:
    """Guards that the current object is like `value`, an array on the host, and makes its NumPy array current."""
    if type(value) is DeviceArray:
        path.is_exactly(DeviceArray)
        path.attribute("_owner")
        value = value._owner
    if type(value) is not np.ndarray:
        raise CannotGuard
    return path.is_array_like(value, is_written=is_written, is_exact=is_exact)


def _device_array(model: Form, zeroed: bool, shape: tuple[int, ...]) -> object:
    return new_output(model.dense(shape), shape, (), targets.current_stream(), zeroed=zeroed)[0]


class TensorSteps:
    """Serves only plain tensors in plain eager mode, of which PyTorch has nothing to record."""

    def __init__(self, path: FastPath, tensors: Sequence[Any]) -> None:
        self._path, self._model = path, tensors[0]
        self._torch = torch = sys.modules["torch"]
        self._reads_requires_grad = not any(tensor.requires_grad for tensor in tensors)
        modes: list[Callable[[], object]] = [
            torch._C._len_torch_dispatch_stack,
            torch._C._is_torch_function_mode_enabled,
            torch._C._is_tracing,
            torch._C._are_functorch_transforms_active,
            *[torch.is_grad_enabled] * (not self._reads_requires_grad),
        ]
        for is_active in modes:
            if answer := is_active():
                raise CannotGuard
            path.result_is(is_active, answer)
        # Only within a level of forward-mode autograd can a tensor have a tangent.
        if (level := torch.autograd.forward_ad._current_level) >= 0:
            raise CannotGuard
        path.entry_is(vars(torch.autograd.forward_ad), "_current_level", level, None)

    def stream(self) -> int:
        current = self._torch._C._cuda_getCurrentRawStream
        self._path.select(ordinal := self._model.get_device())
        return self._path.integer_from(current, ordinal)

    def read(self, tensor: Any, word: int) -> Geometry:
        path, methods = self._path, self._torch.Tensor
        if type(tensor) not in (methods, self._torch.nn.Parameter):
            raise CannotGuard
        path.is_exactly(type(tensor))
        shape, strides = path.integers_from(attrgetter("shape"), tensor), path.integers_from(methods.stride, tensor)
        readers = [attrgetter("dtype"), methods.is_neg, *[methods.is_conj] * tensor.is_complex()]
        readers += [attrgetter("is_cuda"), methods.get_device] if tensor.is_cuda else [attrgetter("is_cpu")]
        for read in readers + [attrgetter("requires_grad")] * self._reads_requires_grad:
            path.gives(read, tensor)
        # A tensor that only stands for another, as under functionalisation, has no address. An empty one needs none.
        address = path.store_integer(methods.data_ptr, word, tensor.data_ptr())
        if not address and 0 not in shape:
            raise CannotGuard
        return shape, tuple(stride * tensor.element_size() for stride in strides)

    def allocate(self, result: int, array: BoundArray, word: int, zeroed: bool) -> None:
        path, torch, form = self._path, self._torch, array.form
        # On the host, `torch.zeros` would leave PyTorch's threads spinning on the cores that the kernel needs.
        make = torch.zeros if zeroed and form.gpu is not None else torch.empty
        typed = partial(make, dtype=getattr(torch, form.dtype.name), device=self._model.device)
        path.allocate(result, typed, array.shape)
        path.store_integer(torch.Tensor.data_ptr, word)
        if zeroed and form.gpu is None:
            path.clear(word, math.prod(array.shape) * form.dtype.itemsize)
