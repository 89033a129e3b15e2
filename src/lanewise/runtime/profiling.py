"""Shows each call under its name in `torch.profiler`, and so in Nsight Systems under PyTorch's `emit_nvtx`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

MODULE, FLAG = "torch.autograd.profiler", "_is_profiler_enabled"
"""Where PyTorch says that one of its profilers is running."""


def is_profiling() -> bool:
    return getattr(sys.modules.get(MODULE), FLAG, False)


def call_named(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with sys.modules["torch"]._C._profiler._RecordFunctionFast(name):
        return function(*args, **kwargs)
