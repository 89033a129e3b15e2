"""Imports and exports arrays through version 3 of the CUDA array interface."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.devices.registry import CUDA, DeviceId
from lanewise.runtime.arrays import transfer
from lanewise.runtime.arrays.views import Form, GpuMemory, View, dense_strides
from lanewise.runtime.targets import LEGACY_STREAM_HANDLE, stream_of


def import_view(source: object, interface: dict[str, Any]) -> View:
    """The view keeps `source` alive, since that owns the memory and the stream."""
    from lanewise.devices.cuda.device import device_of

    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    address, read_only = interface["data"]
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise BufferError(f"it has shape {shape} and strides {strides}")
    gpu = DeviceId(CUDA.name, 0 if 0 in shape else device_of(address))
    form = Form(dtype, shape, strides, not read_only, gpu, "other")
    return View(int(address or 0), form, GpuMemory(source, stream_of(interface.get("stream") or 0, source)))


def export_view(view: View) -> dict[str, Any]:
    address, form, owner = view
    transfer.share(view)
    return {
        "version": 3,
        "data": (address if form.count else 0, False),
        "shape": form.shape,
        "strides": None if form.strides == dense_strides(form.shape, form.dtype.itemsize) else form.strides,
        "typestr": form.dtype.str,
        "descr": form.dtype.descr,
        "stream": owner.stream.handle or LEGACY_STREAM_HANDLE,
    }
