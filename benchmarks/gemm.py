"""The pipelined matrix product of `examples/`: beside NumPy's BLAS on the CPU, and beside cuBLAS on a card."""

from __future__ import annotations

import ctypes
import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, close, measure, milliseconds, table, times
from benchmarks.simulations import example
from benchmarks.suite.problems import Problem

_SIZE = 1024
_BLAS_SPINS = 0.15
"""Seconds for which OpenBLAS's threads keep their cores after a call."""
_R_32F, _R_16F, _COMPUTE_32F, _DEFAULT_ALGORITHM = 0, 2, 68, -1


def _factors(size: int, dtype: type = np.float16) -> tuple[np.ndarray, ...]:
    return tuple(np.random.default_rng(0).uniform(-1, 1, (2, size, size)).astype(dtype))


# PyTorch rounds its result to `f16`.
PROBLEM = Problem("gemm", "f16 GEMM 4096²", _factors, 4096, 128, close(1e-3, 5e-2))


def run() -> str:
    a, b = _factors(_SIZE, np.float32)
    c, gemm, expected = np.empty_like(a), example("gemm").gemm, a.astype(np.float64) @ b.astype(np.float64)
    ours = {"the defaults": partial(gemm, a, b, c), "`pieces=8, stages=2`": partial(gemm, a, b, c, 8, 2)}
    # Each rival has the machine to itself for a while, since the other's idle threads would take its cores.
    seconds: dict[str, float] = {}
    for rivals in ({"NumPy": partial(np.matmul, a, b, out=c)}, ours) * 2:
        time.sleep(_BLAS_SPINS)
        for name, took in measure(rivals, expected, close(0, 1e-3), seconds=0.7).items():
            seconds[name] = min(took, seconds.get(name, took))
    blas = seconds.pop("NumPy")
    rows = ([name, milliseconds(took), milliseconds(blas), times(blas / took)] for name, took in seconds.items())
    return table([f"`f32`, {_SIZE}², ms", "lanewise", "NumPy's BLAS", "its time over lanewise's"], rows)


def on_gpu() -> Iterator[tuple[str, Callable[[Any], Any], Callable[..., Rival]]]:
    """The rivals whose arrays are lanewise's, as `benchmarks.gpu` takes them."""
    yield "lanewise", lw.to_device, _with_lanewise
    if importlib.util.find_spec("cuda.pathfinder"):
        from cuda import pathfinder

        try:
            path = pathfinder.load_nvidia_dynamic_lib("cublas").abs_path
        except pathfinder.DynamicLibNotFoundError:
            return
        yield "cuBLAS", lw.to_device, partial(_with_cublas, ctypes.CDLL(path))


def _with_lanewise(a: Any, b: Any) -> Rival:
    return partial(example("gemm").gemm, a, b, lw.empty(a.shape, np.float32))


def _with_cublas(cublas: Any, a: Any, b: Any) -> Rival:
    c, size, handle = lw.zeros(a.shape, np.float32), len(a), ctypes.c_void_p()
    lw.synchronize()
    assert cublas.cublasCreate_v2(ctypes.byref(handle)) == 0
    one, zero = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))
    # cuBLAS is column-major, so it computes the transpose of `c` from those of `b` and `a`.
    left, right, out = (ctypes.c_void_p(each.__cuda_array_interface__["data"][0]) for each in (b, a, c))
    args = (handle, 0, 0, size, size, size, one, left, _R_16F, size, right, _R_16F, size, zero, out, _R_32F, size)

    def call(*_kept_alive: Any) -> Any:
        assert cublas.cublasGemmEx(*args, _COMPUTE_32F, _DEFAULT_ALGORITHM) == 0
        return c

    return partial(call, a, b)
