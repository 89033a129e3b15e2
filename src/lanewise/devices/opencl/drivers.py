"""Loads PyOpenCL and lists its devices. Anything that is missing or fails becomes a `TargetError`."""

from __future__ import annotations

import importlib
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lanewise.diagnostics.errors import TargetError

_OUT_OF_MEMORY = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY")

_contexts: dict[int, tuple[Any, Any]] = {}
"""The context and the device of each ordinal. Those past `installed()` are the contexts of the user's arrays."""
_lock = threading.Lock()


@cache
def api() -> Any:
    try:
        return importlib.import_module("pyopencl")
    except ImportError as error:
        message = "the `opencl` target needs PyOpenCL: install it with `pip install 'lanewise[opencl]'`"
        raise TargetError("missing-extra", message) from error


@cache
def _first_process() -> int:
    return os.getpid()


@contextmanager
def calling() -> Iterator[Any]:
    """Gives PyOpenCL, and translates its errors."""
    cl = api()
    if os.getpid() != _first_process():
        message = "OpenCL's drivers do not survive `fork`: start the process with multiprocessing's `spawn`"
        raise TargetError("driver-failure", message)
    try:
        yield cl
    except cl.Error as error:
        if any(name in str(error) for name in _OUT_OF_MEMORY):
            message = "the device's memory is full: drop arrays that are no longer needed"
            raise TargetError("out-of-memory", message) from error
        raise TargetError("driver-failure", f"OpenCL's {error}") from error


@cache
def installed() -> list[Any]:
    """The devices in the order of their ordinals, which has GPUs first."""
    with calling() as cl:
        found = [device for platform in _listed(cl.get_platforms) for device in _listed(platform.get_devices)]
        if any(pocl_release(device) >= 4 for device in found):
            # PoCL 7.1 miscompiles some barriers by its default method. It has had this other one since release 4.
            os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")
        return sorted(found, key=lambda device: not is_gpu(device))


def _listed(query: Any) -> list[Any]:
    """OpenCL reports an empty list as an error."""
    try:
        return list(query())
    except api().Error:
        return []


def pocl_release(device: Any) -> int:
    """The major release of PoCL, or 0 for any other driver."""
    release = re.search(r"pocl (\d+)", device.platform.version, re.IGNORECASE)
    return int(release[1]) if release else 0


def is_gpu(device: Any) -> bool:
    # A simulator claims to be every kind of device.
    return bool(device.type & api().device_type.GPU and not device.type & api().device_type.CPU)


def name_of(device: Any) -> str:
    """With its driver's, since one processor may have several."""
    return f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version.strip()})"


def _required() -> list[Any]:
    if not installed():
        help = "install your GPU's OpenCL driver, or one for the CPU with `pip install 'pyopencl[pocl]'`"
        raise TargetError("missing-driver", f"there is no OpenCL device: {help}")
    return installed()


def describe() -> str:
    return "; ".join(map(name_of, _required()))


def ordinal_of(text: str) -> int:
    """The first device whose name holds `text`, in any case."""
    for ordinal, device in enumerate(_required()):
        if text.casefold() in name_of(device).casefold():
            return ordinal
    raise TargetError("missing-driver", f"no OpenCL device has {text!r} in its name: there is {describe()}")


def context_of(ordinal: int) -> tuple[Any, Any]:
    """The context and the device."""
    with _lock, calling() as cl:
        if ordinal not in _contexts:
            device = _required()[ordinal]
            _contexts[ordinal] = cl.Context([device]), device
        return _contexts[ordinal]


def ordinal_in(context: Any, device: Any) -> int:
    """Memory belongs to a context, so a device has another ordinal in each context that the user has made."""
    first = len(installed())
    with _lock:
        for ordinal, known in _contexts.items():
            if known == (context, device):
                return ordinal
        ordinal = max(first, max(_contexts, default=-1) + 1)
        _contexts[ordinal] = context, device
        return ordinal
