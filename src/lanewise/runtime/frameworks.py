"""What PyTorch, JAX and CuPy need beyond the protocols: their streams, their allocators, and PyTorch's autograd.

A framework is imported only once one of its arrays has been seen, so none is a dependency.
"""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from contextlib import nullcontext
from functools import lru_cache
from importlib import import_module
from typing import Any

from lanewise.runtime import cuda_interface, dlpack
from lanewise.runtime.targets import current_stream, stream_of
from lanewise.runtime.views import Form, View


class Framework(ABC):
    @abstractmethod
    def view(self, array: Any) -> View:
        """Raises whatever the framework does if the memory cannot be shared."""

    @abstractmethod
    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        """A new array from the framework's allocator, on the device of `like`."""

    def written(self, array: Any, view: View) -> Any:
        """What the caller gets for an array that a launch has written, or on a GPU will write."""
        return array


class _Torch(Framework):
    def view(self, array: Any) -> View:
        torch = import_module("torch")
        if array.is_neg():
            raise BufferError("its negation is lazy, so pass `.resolve_neg()`")
        tensor = array.detach() if array.requires_grad else array
        if not tensor.is_cuda:
            return dlpack.import_view(tensor, "torch")
        with torch.cuda.device(tensor.device):
            stream = torch.cuda.current_stream()
            view = dlpack.import_view(tensor, "torch", stream_of(stream.cuda_stream, stream))
        view.owner.home = view.owner.stream.handle
        return view

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        torch = import_module("torch")
        # On the host, `torch.zeros` would leave PyTorch's threads spinning on the cores that the kernel needs.
        make = torch.zeros if zeroed and like.is_cuda else torch.empty
        tensor = make(form.shape, dtype=getattr(torch, form.dtype.name), device=like.device)
        view = self.view(tensor)
        if zeroed and not like.is_cuda:
            ctypes.memset(view.address, 0, tensor.nbytes)
        return tensor, view

    def written(self, array: Any, view: View) -> Any:
        # A backward pass that saved the old contents then fails, and does not give a wrong gradient.
        if not array.is_inference():
            import_module("torch").autograd.graph.increment_version(array)
        return array


class _Jax(Framework):
    def view(self, array: Any) -> View:
        """JAX's arrays are immutable, but its capsules do not say so."""
        if isinstance(array, import_module("jax").core.Tracer):
            raise BufferError("it is being traced and has no memory yet, so call the kernel in `jax.pure_callback`")
        if array.is_deleted():
            raise BufferError("it was deleted, or donated to a computation")
        view = dlpack.import_view(array, "jax", current_stream())
        return view._replace(form=view.form._replace(writable=False))

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        """Nobody else has seen the new array, so it can still be written."""
        jax = import_module("jax")
        with self._exactly(form):
            array = jax.numpy.zeros(form.shape, form.dtype, device=like.device)
        return array, dlpack.import_view(array, "jax", current_stream(), is_ours=True)

    def written(self, array: Any, view: View) -> Any:
        """JAX tells nobody its stream, except when it imports memory."""
        if view.form.gpu is None:
            return array
        with self._exactly(view.form):
            return import_module("jax.dlpack").from_dlpack(dlpack.Export(view))

    def _exactly(self, form: Form) -> Any:
        """By default, JAX narrows 64-bit types."""
        return import_module("jax").enable_x64(True) if form.dtype.itemsize == 8 else nullcontext()


class _CuPy(Framework):
    def view(self, array: Any) -> View:
        """The interface cannot spell `bf16`, nor tell the GPU of an empty array."""
        with array.device:
            view = cuda_interface.import_view(array, array.__cuda_array_interface__)
        view.owner.home = view.owner.stream.handle
        return view._replace(form=view.form._replace(dtype=array.dtype, gpu=array.device.id, kind="cupy"))

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        cupy = import_module("cupy")
        with like.device:
            array = (cupy.zeros if zeroed else cupy.empty)(form.shape, form.dtype)
        return array, self.view(array)


FRAMEWORKS: dict[str, Framework] = {"torch": _Torch(), "jax": _Jax(), "cupy": _CuPy()}
"""By `Form.kind`."""
_ARRAY_CLASSES = (("torch", "Tensor"), ("jax", "Array"), ("jax.core", "Tracer"), ("cupy", "ndarray"))


@lru_cache(maxsize=64)
def framework_of(cls: type) -> Framework | None:
    for module, name in _ARRAY_CLASSES:
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return FRAMEWORKS[module.partition(".")[0]]
    return None
