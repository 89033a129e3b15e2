"""The problems of `make gpu-bench` that wide accesses are for. Memory bounds them all."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, close
from benchmarks.suite.problems import Problem
from benchmarks.vectorised import kernels
from examples.quantised_matvec import GROUP, dequantise
from lanewise import Array, f16

n = lw.size("n")
_ROW = 4096
_ROWS_AT_ONCE = 256


@lw.parallel
def scaled_sum(x: Array[f16, n], y: Array[f16, n]) -> Array[f16, n]:
    return lw.map(lambda a, b: f16(2 * a + b), x, y)


def _halves(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).random(shape, np.float32).astype(np.float16)


def _quantised(side: int) -> tuple[Any, ...]:
    weights = np.random.default_rng(0).integers(0, 1 << 32, (side, side // 8), np.uint32)
    return weights, _halves(side, side // GROUP) / 64, _halves(side, seed=1) - 0.5


def _norm(x: Any, weight: Any) -> Any:
    x = x.astype(np.float32)
    return x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-6) * weight


def _product(weights: Any, scales: Any, x: Any) -> Any:
    parts = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(weights), _ROWS_AT_ONCE))
    return np.concatenate([dequantise(weights[rows], scales[rows]) @ x.astype(np.float32) for rows in parts])


class _Problem(Problem):
    def expected(self, inputs: tuple[Any, ...]) -> Any:
        return _ANSWERS[self.name](*inputs)


_ANSWERS: dict[str, Callable[..., Any]] = {
    "add_halves": lambda x, y: x.astype(np.float32) + y,
    "scaled_sum": lambda x, y: 2 * x.astype(np.float32) + y,
    "rms_norm": _norm,
    "matvec": _product,
}


def _pair(size: int) -> tuple[Any, ...]:
    return _halves(size), _halves(size, seed=1)


def _rows(count: int) -> tuple[Any, ...]:
    return _halves(count, _ROW), _halves(_ROW, seed=1)


PROBLEMS = (
    _Problem("add_halves", "f16 sum of vectors 2²⁷", _pair, 1 << 27, 1024, close(2e-3), lambda size: 6 * size),
    _Problem("scaled_sum", "f16 map 2²⁷", _pair, 1 << 27, 1000, close(2e-3), lambda size: 6 * size),
    _Problem("rms_norm", "f16 RMSNorm of 4096 by 32768", _rows, 1 << 15, 2, close(4e-3, 1e-4), lambda m: 4 * m * _ROW),
    _Problem("matvec", "4-bit matvec 32768²", _quantised, 1 << 15, 128, close(5e-3, 5e-2), lambda k: k * k * 33 // 64),
)


def rivals(problem: str) -> Iterator[tuple[str, Callable[[Any], Any], Callable[..., Rival]]]:
    """Each one's name, how it takes an array to the card, and its function for the problem."""
    yield "lanewise", lw.to_device, partial(_with_lanewise, problem)
    if importlib.util.find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():

        def place(array: Any) -> Any:
            return torch.tensor(array.view(np.int32) if array.dtype == np.uint32 else array, device="cuda")

        yield "PyTorch", place, partial(with_torch, torch, problem)
        if importlib.util.find_spec("triton"):
            yield "Triton", place, getattr(importlib.import_module("benchmarks.vectorised.with_triton"), problem)


def _with_lanewise(problem: str, *arrays: Any) -> Rival:
    if problem == "scaled_sum":
        return partial(scaled_sum, *arrays)
    kernel = getattr(kernels, problem)
    return partial(kernel, *arrays, kernel(*arrays))


def with_torch(torch: Any, problem: str, *tensors: Any) -> Rival:
    """For the product, it keeps the weights as `f16`, which is the usual alternative, and four times the bytes."""
    if problem == "matvec":
        weights, scales, x = tensors
        shifts = torch.arange(0, 32, 4, dtype=torch.int32, device=x.device)
        levels = torch.cat([((rows[..., None] >> shifts & 15) - 8).half() for rows in weights.split(_ROWS_AT_ONCE)])
        return partial(torch.mv, (levels.view(*scales.shape, GROUP) * scales[..., None]).flatten(1), x)
    x, y = tensors
    if problem == "rms_norm":
        return partial(torch.nn.functional.rms_norm, x, y.shape, y, 1e-6)
    return partial(torch.add, y, x, alpha=2 if problem == "scaled_sum" else 1)
