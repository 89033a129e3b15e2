"""`lw.DeviceArray`, and the conversion of any array that a user may pass into a `View`.

The runtime works only on views (`views.py`). The other modules here make them from other libraries' arrays, lend them
to those libraries, and allocate and copy the memory behind them.
"""

from __future__ import annotations

from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.diagnostics.errors import ArgumentError, Error
from lanewise.language.struct import element_type
from lanewise.runtime.arrays import cuda_interface, dlpack, transfer
from lanewise.runtime.arrays.elements import describe, element_of
from lanewise.runtime.arrays.frameworks import framework_of
from lanewise.runtime.arrays.views import Form, View, array_over, dense_strides, host_view
from lanewise.runtime.targets import current_stream, gpu_for_new_arrays


class DeviceArray(dlpack.Producer):
    """An array on a GPU or on the host, from `lw.to_device`, `lw.zeros` or `lw.empty`. Slices share its memory."""

    __slots__ = ("__weakref__", "_owner")

    def __init__(self, view: View) -> None:
        self._view, self._owner = view, view.owner

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.form.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.form.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._view.form.count

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<DeviceArray {describe(self.dtype)}{list(self.shape)} on {self._view.form.gpu or 'the host'}>"

    def __getitem__(self, index: Any) -> DeviceArray:
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            if isinstance(part, bool) or not (part is None or part is ... or isinstance(part, Integral | slice)):
                raise ArgumentError("type-mismatch", "index", "integers and slices", type(part).__name__)
        # With an ellipsis NumPy gives a view even of one element, and so reads nothing.
        parts = tuple(int(part) if isinstance(part, Integral) else part for part in parts) + (...,) * (... not in parts)
        address, form, owner = self._view
        if form.gpu is None:
            return DeviceArray(host_view(owner[parts], "lanewise"))
        sliced = host_view(array_over(address, form)[parts])
        return DeviceArray(View(sliced.address, sliced.form._replace(gpu=form.gpu, kind="lanewise"), owner))

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, once the work on this array is done."""
        copy = True if self._view.form.gpu is None else None
        return np.array(transfer.read(self._view, current_stream()), copy=copy, order="C")

    def copy_from(self, source: Any) -> None:
        """Sets the elements from an array of the same shape and type."""
        view = _view_to_copy("source", source)
        if view.form.dtype != self.dtype:
            raise ArgumentError("type-mismatch", "source", describe(self.dtype), describe(view.form.dtype))
        if view.form.shape != self.shape:
            raise ArgumentError("size-mismatch", "source", f"shape {self.shape}", f"shape {view.form.shape}")
        transfer.copy(self._view, view, current_stream())

    def __reduce__(self) -> tuple[Any, ...]:
        # An address means nothing in another process, and a copy must not share memory.
        return to_device, (self.numpy(),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray becomes a NumPy array only by copying")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        gpu = self._view.form.gpu
        if gpu is None or gpu.target.dlpack_type != dlpack.DL_CUDA:
            raise AttributeError(f"this DeviceArray is on {gpu or 'the host'}, so it has no `__cuda_array_interface__`")
        return cuda_interface.export_view(self._view)


def zeros(shape: Any, dtype: Any) -> Any:
    """A `DeviceArray` of zeros on the chosen target. With none chosen, on the GPU if there is one.

    In compiled code it is a small array, which type checkers must also let users compute with.
    """
    return _new(shape, dtype, zeroed=True)


def empty(shape: Any, dtype: Any) -> DeviceArray:
    """As `zeros`, but its elements are unspecified."""
    return _new(shape, dtype, zeroed=False)


def to_device(array: Any) -> DeviceArray:
    """A copy of `array` on the chosen target. With none chosen, on the GPU if there is one."""
    if isinstance(array, list | tuple):
        # `np.array` would drop the masks of masked rows.
        rows = np.ma.array(array)
        array = rows if np.ma.is_masked(rows) else rows.data
    view = _view_to_copy("array", array)
    copy = _new(view.form.shape, view.form.dtype, zeroed=False)
    transfer.copy(copy._view, view, current_stream())
    return copy


def _view_to_copy(parameter: str, value: Any) -> View:
    """Autograd cannot follow a value into a `DeviceArray`, so such a copy would silently lose its gradient."""
    if (framework := framework_of(value.__class__)) and framework.needs_gradient(value):
        expected = "a tensor that needs no gradient, since a `DeviceArray` has none"
        got = "one that requires a gradient"
        raise ArgumentError("not-differentiable", parameter, expected, got, "pass `.detach()`")
    return view_of(parameter, value)


def _new(shape: Any, written: Any, *, zeroed: bool) -> DeviceArray:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(extent, Integral) and int(extent) >= 0 for extent in extents):
        raise ArgumentError("size-mismatch", "shape", "whole numbers that are not negative", repr(shape))
    extents, dtype = tuple(map(int, extents)), _dtype_spelt(written)
    form = Form(dtype, extents, dense_strides(extents, dtype.itemsize), True, gpu_for_new_arrays(), "lanewise")
    return DeviceArray(transfer.allocate(form, current_stream(), zeroed=zeroed))


def _dtype_spelt(written: Any) -> np.dtype[Any]:
    try:
        element = element_type(written) or element_of(np.dtype(written))
    except (TypeError, ValueError):
        element = None
    if element is None:
        raise ArgumentError("type-mismatch", "dtype", "a scalar type or a record in C layout", repr(written))
    return element.dtype


def view_of(parameter: str, value: Any) -> View:
    """A view of the memory of any supported array. It never copies, and raises `ArgumentError` for anything else."""
    if isinstance(value, DeviceArray):
        return value._view
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
            help = "a kernel would not see the mask: pass `.filled(value)`, or `.data` and `.mask`"
            raise ArgumentError("type-mismatch", parameter, "an array", "a masked array", help)
        return host_view(np.asarray(value))
    try:
        if framework := framework_of(value.__class__):
            return framework.view(value)
        if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
            if interface.get("version", 0) < 3 and hasattr(value, "__dlpack__"):
                # Before version 3, the interface has no stream to wait for, so DLPack is preferred. It fails for arrays
                # of records.
                with suppress(BufferError):
                    return dlpack.import_view(value, "other", current_stream())
            return cuda_interface.import_view(value, interface)
        if hasattr(value, "__dlpack__"):
            return dlpack.import_view(value, "other", current_stream())
    except Error:
        raise
    except Exception as error:
        got = f"a {type(value).__name__} that cannot be shared: {error}"
        raise ArgumentError("type-mismatch", parameter, "an array", got) from error
    help = "pass a NumPy array, or anything with DLPack or the CUDA array interface"
    raise ArgumentError("type-mismatch", parameter, "an array", type(value).__name__, help)
