"""Loads and calls `cuda-bindings`. Anything that is missing or fails becomes a `TargetError`."""

from __future__ import annotations

import ctypes
import importlib
import os
from functools import cache
from typing import Any

from lanewise.diagnostics.errors import TargetError

INSTALL_EXTRA = "install them with `pip install 'lanewise[cuda13]'`, or `[cuda12]` for a driver before release 580"
_INSTALL_DRIVER = "install NVIDIA's driver, release 525 or later, or use the `cpu` target"
_OLDEST_DRIVER = 12000


def module(name: str) -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        message = f"the `cuda` target needs NVIDIA's Python packages: {INSTALL_EXTRA}"
        raise TargetError("missing-extra", message) from error


def has_driver() -> bool:
    """Tries to load the library. On the many machines with no GPU, that is far quicker than importing the bindings."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def cards_are_hidden() -> bool:
    """Whether the user has asked for no GPU, in either of the usual ways."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def no_driver(problem: str, help: str = _INSTALL_DRIVER) -> TargetError:
    return TargetError("missing-driver", f"{problem}: {help}")


@cache
def driver() -> Any:
    """`cuda.bindings.driver`, initialised."""
    if not has_driver():
        raise no_driver("there is no NVIDIA driver (libcuda.so.1)")
    api = module("driver")
    status, version = api.cuDriverGetVersion()
    if not status and version < _OLDEST_DRIVER:
        raise no_driver(f"the driver is for CUDA {version_text(version)}, not 12 or later")
    # The bindings load the NVRTC of their own major version, whose cubins a driver of an earlier one cannot run.
    if not status and (major := version // 1000) < (ours := api.CUDA_VERSION // 1000):
        help = f"run `pip install 'lanewise[cuda{major}]'`, or install a newer driver"
        raise no_driver(f"the driver is for CUDA {version_text(version)}, and `cuda-bindings` is for CUDA {ours}", help)
    if status := status or api.cuInit(0)[0]:
        help = "see that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"
        raise no_driver(f"NVIDIA's driver did not start ({status.name})", help)
    return api


def call(function: Any, *args: Any) -> Any:
    """Calls a driver function, raises if it fails, and returns its last result."""
    outcome = function(*args)
    if outcome[0]:
        raise failure(function.__name__, outcome[0])
    return outcome[-1]


def failure(function: str, status: Any) -> TargetError:
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return TargetError("out-of-memory", "the GPU's memory is full: drop arrays that are no longer needed")
    if status.name.startswith("CUDA_ERROR_STREAM_CAPTURE"):
        problem = f"{function} gave {status.name}, since it conflicts with the capture of a CUDA graph"
        return TargetError("unsupported", f"{problem}: use only the capturing stream until the capture has ended")
    help = "After a fault on the GPU, or in a child of `fork`, only a new process helps"
    return TargetError("driver-failure", f"{function} gave {status.name}. {help}")


def capture_refused(what: str, help: str = "do that outside the capture") -> TargetError:
    return TargetError("unsupported", f"a CUDA graph is being captured, and it cannot hold {what}: {help}")


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
