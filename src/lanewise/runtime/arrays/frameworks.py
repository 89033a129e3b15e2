"""What PyTorch, JAX, CuPy and PyOpenCL need beyond the protocols: streams, allocators, and PyTorch's autograd.

A framework is imported only once one of its arrays has been seen, so none is a dependency.
"""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeVar

from lanewise.devices.registry import CUDA, DeviceId
from lanewise.diagnostics.errors import Error
from lanewise.runtime.arrays import cuda_interface, dlpack
from lanewise.runtime.arrays.views import Form, GpuMemory, View, array_over
from lanewise.runtime.targets import current_stream, stream_of

_T = TypeVar("_T")
_untraced_caller: Any = None


class Framework(ABC):
    @abstractmethod
    def view(self, array: Any) -> View:
        """A view of the array's memory. If that cannot be shared, the framework's own exception is raised."""

    @abstractmethod
    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        """A new array from the framework's allocator, on the device of `like`."""

    def copy(self, array: Any) -> Any:
        return array.copy()

    def is_on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] in dlpack.ON_GPU

    def needs_gradient(self, array: Any) -> bool:
        """Whether automatic differentiation is recording the uses of this array."""
        return False

    def needs_operator(self, array: Any) -> bool:
        """Whether the framework must see a call that takes this array. One with no axes may stand for a number."""
        return False

    def written(self, array: Any, view: View) -> Any:
        """Tells the framework that a launch writes the array, and returns the array that the caller should get."""
        return array


class _Torch(Framework):
    def __init__(self) -> None:
        self._dtypes: dict[Any, Any] = {}
        """NumPy's type for each of PyTorch's that DLPack has accepted."""

    def view(self, array: Any) -> View:
        torch = import_module("torch")
        self._refuse_transforms(torch, array)
        if array.is_neg():
            raise BufferError("its negation is lazy, so pass `.resolve_neg()`")
        if array.is_conj():
            raise BufferError("its conjugation is lazy, so pass `.resolve_conj()`")
        tensor = array.detach() if array.requires_grad else array
        view = self._plain_view(torch, tensor) or self._view_by_dlpack(torch, tensor)
        self._dtypes[tensor.dtype] = view.form.dtype
        return view

    def _plain_view(self, torch: Any, tensor: Any) -> View | None:
        """Reads an ordinary tensor's fields, which is several times quicker than DLPack."""
        dtype = self._dtypes.get(tensor.dtype)
        if dtype is None or type(tensor) is not torch.Tensor or tensor.layout is not torch.strided or tensor.is_nested:
            return None
        is_on_a_card = tensor.is_cuda and not torch.version.hip
        if not (is_on_a_card or tensor.is_cpu) or not torch._C._has_storage(tensor) or not tensor.data_ptr():
            return None
        gpu = DeviceId(CUDA.name, tensor.get_device()) if is_on_a_card else None
        strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
        address, form = tensor.data_ptr(), Form(dtype, tuple(tensor.shape), strides, True, gpu, "torch")
        if gpu is None:
            return View(address, form, array_over(address, form, tensor))
        # PyTorch never destroys a stream, so nothing need keep this one alive.
        stream = stream_of(torch._C._cuda_getCurrentRawStream(gpu.ordinal))
        return View(address, form, GpuMemory(tensor, stream, stream.handle))

    def _view_by_dlpack(self, torch: Any, tensor: Any) -> View:
        if not tensor.is_cuda:
            return dlpack.import_view(tensor, "torch")
        with torch.cuda.device(tensor.device):
            stream = torch.cuda.current_stream()
            view = dlpack.import_view(tensor, "torch", stream_of(stream.cuda_stream, stream))
        view.owner.home = view.owner.stream.handle
        return view

    def _refuse_transforms(self, torch: Any, array: Any) -> None:
        """Refuses tracing, which would record a result's allocation but not its writing, and forward-mode autograd."""
        proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
        help = "only a call of a definition, or `Sequence.run`, can be a part of a graph"
        if torch.jit.is_tracing() or (proxies is not None and proxies.get_proxy_mode() is not None):
            raise Error("unsupported", f"PyTorch is tracing, and cannot record what lanewise does\nhelp: {help}")
        if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            help = "only an array function has a derivative in forward mode"
            raise Error("not-differentiable", f"a tensor has a tangent, which this call would drop\nhelp: {help}")

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def needs_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and import_module("torch").is_grad_enabled())

    def needs_operator(self, array: Any) -> bool:
        torch = sys.modules["torch"]
        return bool(
            (array.requires_grad and torch.is_grad_enabled())
            or torch.autograd.forward_ad._current_level >= 0
            or torch._C._are_functorch_transforms_active()
            or is_recording(torch)
            or has_no_plain_memory(torch, array)
            or not array.ndim
        )

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        torch = import_module("torch")
        # On the host, `torch.zeros` would leave PyTorch's threads spinning on the cores that the kernel needs.
        make = torch.zeros if zeroed and like.is_cuda else torch.empty
        tensor = make(form.shape, dtype=getattr(torch, form.dtype.name), device=like.device)
        try:
            view = self.view(tensor)
        except BufferError as error:
            raise Error("unsupported", f"PyTorch is in a mode whose new tensor cannot be shared: {error}") from error
        if zeroed and not like.is_cuda:
            ctypes.memset(view.address, 0, tensor.nbytes)
        return tensor, view

    def written(self, array: Any, view: View) -> Any:
        # A backward pass that saved the old contents now raises, where it would have given a wrong gradient.
        if not array.is_inference():
            import_module("torch").autograd.graph.increment_version(array)
        return array


def is_recording(torch: Any) -> bool:
    """Whether a tracer or another dispatch mode watches the operators that this thread calls."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    )


def has_no_plain_memory(torch: Any, tensor: Any) -> bool:
    """Whether only the dispatcher knows what the tensor holds, as for a fake, a meta or a batched one."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return bool(is_wrapper or tensor.is_meta or not torch._C._has_storage(tensor))


class _Jax(Framework):
    def needs_operator(self, array: Any) -> bool:
        return isinstance(array, sys.modules["jax"].core.Tracer) or not array.ndim

    def view(self, array: Any) -> View:
        """The view is marked read-only: JAX's arrays are immutable, but its capsules do not say so."""
        if isinstance(array, import_module("jax").core.Tracer):
            raise BufferError("it is being traced and has no memory yet")
        if array.is_deleted():
            raise BufferError("it was deleted, or donated to a computation")
        view = dlpack.import_view(array, "jax", current_stream())
        return view._replace(form=view.form._replace(writable=False))

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        """The view is writable, which is safe because nothing else has seen the new array yet."""
        jax = import_module("jax")
        # Under `jax.jit`, a call on constants runs at once, and needs an array with memory.
        with self._exactly(form), jax.ensure_compile_time_eval():
            array = jax.numpy.zeros(form.shape, form.dtype, device=like.device)
        return array, dlpack.import_view(array, "jax", current_stream(), is_ours=True)

    def written(self, array: Any, view: View) -> Any:
        """Imports a GPU array back into JAX. Only then does JAX reveal its stream, which must wait for the launch."""
        if view.form.gpu is None:
            return array
        with self._exactly(view.form):
            return import_module("jax.dlpack").from_dlpack(dlpack.Producer(view))

    def _exactly(self, form: Form) -> Any:
        """A context in which JAX keeps a 64-bit element type, which by default it narrows."""
        return import_module("jax").enable_x64(True) if form.dtype.itemsize >= 8 else nullcontext()


class _CuPy(Framework):
    def view(self, array: Any) -> View:
        """The dtype and the GPU come from CuPy, since the interface cannot express `bf16` or an empty array's GPU."""
        with array.device:
            view = cuda_interface.import_view(array, array.__cuda_array_interface__)
        view.owner.home = view.owner.stream.handle
        gpu = DeviceId(CUDA.name, array.device.id)
        return view._replace(form=view.form._replace(dtype=array.dtype, gpu=gpu, kind="cupy"))

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        cupy = import_module("cupy")
        with like.device:
            array = (cupy.zeros if zeroed else cupy.empty)(form.shape, form.dtype)
        return array, self.view(array)


class _PyOpenCl(Framework):
    def view(self, array: Any) -> View:
        from lanewise.runtime.arrays.opencl import import_view

        return import_view(array)

    def new(self, form: Form, like: Any, *, zeroed: bool) -> tuple[Any, View]:
        from lanewise.runtime.arrays.opencl import new_array

        return new_array(form, like, zeroed=zeroed)

    def written(self, array: Any, view: View) -> Any:
        from lanewise.runtime.arrays.opencl import note_written

        note_written(array, view)
        return array

    def is_on_gpu(self, array: Any) -> bool:
        return True


FRAMEWORKS: dict[str, Framework] = {"torch": _Torch(), "jax": _Jax(), "cupy": _CuPy(), "pyopencl": _PyOpenCl()}
"""By `Form.kind`."""
_ARRAY_CLASSES = (
    ("torch", "Tensor"),
    ("jax", "Array"),
    ("jax.core", "Tracer"),
    ("cupy", "ndarray"),
    ("pyopencl.array", "Array"),
)


@lru_cache(maxsize=64)
def framework_of(cls: type) -> Framework | None:
    for module, name in _ARRAY_CLASSES:
        if issubclass(cls, getattr(sys.modules.get(module), name, ())):
            return FRAMEWORKS[module.partition(".")[0]]
    return None


def untraced(function: Callable[..., _T], *args: Any) -> _T:
    """Calls `function` outside `torch.compile`, which would fail if it traced into lanewise's own Python."""
    global _untraced_caller
    if "torch._dynamo" not in sys.modules:
        return function(*args)
    # After a graph break Dynamo traces this function, and would warn about a `functools.cache`.
    if _untraced_caller is None:
        _untraced_caller = sys.modules["torch"].compiler.disable(lambda function, *args: function(*args))
    result: _T = _untraced_caller(function, *args)
    return result
