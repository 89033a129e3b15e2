"""Imports and exports host and CUDA arrays through DLPack 1.0. Failures are `BufferError`s, as the standard asks."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from lanewise.devices.registry import CUDA, DeviceId
from lanewise.ir.types import ML_DTYPES, SCALARS, Element, bf16, c64, c128, f8e4m3, f8e5m2
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import Form, GpuMemory, Kind, View, array_over, dense_strides
from lanewise.runtime.targets import DEFAULT_STREAM, LEGACY_STREAM_HANDLE, Stream, current_stream, stream_of

DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 1, 2, 3, 13
ON_GPU = (DL_CUDA, DL_CUDA_MANAGED)
_EXTENSION = 12
"""The device type for memory that DLPack has no name for. Such an array is exported only as a copy on the host."""
_READ_ONLY, _IS_COPY = 1, 2
_VERSIONED = b"dltensor_versioned"
_TYPE_PREFIXES = {0: "i", 1: "u", 2: "f", 5: "c"}
_OTHER_CODES = {bf16: 4, f8e4m3: 10, f8e5m2: 12}
_NAMES = {(6, 8): "boolean"} | {(code, scalar.bits): scalar.name for scalar, code in _OTHER_CODES.items()}
_UNKNOWN_TO_NUMPY = {name: scalar for scalar, name in ML_DTYPES.items()}
_TYPES: dict[str, Element] = {**SCALARS, c64.name: c64, c128.name: c128}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_CAPSULE_AND_NAME = ctypes.py_object, ctypes.c_char_p
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_CAPSULE_AND_NAME)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_size_t, *_CAPSULE_AND_NAME)(("PyCapsule_GetPointer", ctypes.pythonapi))


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor in a capsule, and its flags."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer_in(capsule, b"dltensor")), 0
    versioned = _VersionedTensor.from_address(_pointer_in(capsule, _VERSIONED))
    if versioned.major != 1:
        raise BufferError(f"it uses version {versioned.major} of DLPack")
    return versioned.tensor, versioned.flags


def import_view(source: Any, kind: Kind, stream: Stream = DEFAULT_STREAM, *, is_ours: bool = False) -> View:
    """The producer makes `stream` wait for its work. With `is_ours`, the view is writable whatever the producer says.

    The view keeps the capsule unconsumed, so the capsule's own destructor releases the memory.
    """
    device_type, ordinal = source.__dlpack_device__()
    if device_type not in (DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED):
        raise BufferError(f"it is on DLPack device type {int(device_type)}, neither the host nor a CUDA device")
    on_gpu = device_type in ON_GPU
    handle = (stream.handle or LEGACY_STREAM_HANDLE) if on_gpu else None
    try:
        capsule = source.__dlpack__(stream=handle, max_version=(1, 0), copy=False)
    except TypeError:
        # Producers from before DLPack 1.0 take only the stream.
        capsule = source.__dlpack__(stream=handle)
    tensor, flags = _open(capsule)
    dtype, shape = _dtype_of(tensor.type_code, tensor.bits, tensor.lanes), tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    if not tensor.data and 0 not in shape:
        raise BufferError("it has no memory")
    writable = is_ours or not flags & (_READ_ONLY | _IS_COPY)
    gpu = DeviceId(CUDA.name, int(ordinal)) if on_gpu else None
    form = Form(dtype, shape, strides, writable, gpu, kind)
    address = tensor.data + tensor.byte_offset
    return View(address, form, GpuMemory(capsule, stream) if on_gpu else array_over(address, form, capsule))


@cache
def _dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    scalar = _TYPES.get(_NAMES.get((code, bits)) or f"{_TYPE_PREFIXES.get(code)}{bits}")
    if scalar is None or lanes != 1:
        raise BufferError(f"its elements (DLPack type code {code}, {bits} bits) are of no lanewise type")
    return scalar.dtype


class Producer:
    """Implements DLPack's producer protocol for a view."""

    __slots__ = ("_view",)

    def __init__(self, view: View) -> None:
        self._view = view

    def __dlpack_device__(self) -> tuple[int, int]:
        return _device_of(self._view.form)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        view, here = self._view, self.__dlpack_device__()
        there = here if dl_device is None else tuple(dl_device)
        if there not in (here, (DL_CPU, 0)) or there[0] == _EXTENSION or (there != here and copy is False):
            raise BufferError(f"an array on DLPack device {here} cannot be exported to {there} with copy={copy}")
        if there == (DL_CPU, 0) and stream not in (None, -1):
            raise BufferError(f"memory on the host has no streams, so `stream` must be None, not {stream}")
        if copy or there != here:
            form = view.form.dense(view.form.shape)._replace(gpu=view.form.gpu if there == here else None)
            view = transfer.allocate(form, current_stream(), zeroed=False)
            transfer.copy(view, self._view, current_stream())
        transfer.share(view)
        # A stream of -1 asks for no ordering.
        if view.form.gpu is not None and stream != -1:
            view.form.gpu.device.order_after(stream_of(stream or 0).handle, view.owner.stream.handle)
        return _capsule(view, max_version, is_copy=view is not self._view)


def _device_of(form: Form) -> tuple[int, int]:
    return (DL_CPU, 0) if form.gpu is None else (form.gpu.target.dlpack_type or _EXTENSION, form.gpu.ordinal)


def _capsule(view: View, max_version: tuple[int, int] | None, *, is_copy: bool) -> object:
    """NumPy makes the capsule, since its deleter must be native code. The device and any other type are patched in."""
    other = _UNKNOWN_TO_NUMPY.get(view.form.dtype.name)
    form = view.form._replace(dtype=other.unsigned.dtype) if other else view.form
    capsule = array_over(view.address, form, view.owner).__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = _device_of(form)
    if not form.count:
        tensor.data = 0
    if other:
        tensor.type_code = _OTHER_CODES[other]
    if is_copy and _is_named(capsule, _VERSIONED):
        _VersionedTensor.from_address(_pointer_in(capsule, _VERSIONED)).flags |= _IS_COPY
    return capsule
