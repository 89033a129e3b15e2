"""The inputs of each problem, and its answer from NumPy in double precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import close
from benchmarks.suite import with_numpy


class Problem(NamedTuple):
    name: str
    title: str
    make: Callable[[int], tuple[Any, ...]]
    size: int
    small_size: int
    """For tests."""
    compare: Callable[[Any, Any], None]
    bytes_moved: Callable[[int], int] | None = None
    """The least that any method reads and writes, if memory is what bounds it."""

    def expected(self, inputs: tuple[Any, ...]) -> Any:
        wide = (each.astype(np.float64) if np.asarray(each).dtype == np.float32 else each for each in inputs)
        return getattr(with_numpy, self.name)(*wide)()


def _uniform(*ranges: tuple[float, float], rank: int = 1) -> Callable[[int], tuple[Any, ...]]:
    def make(size: int) -> tuple[Any, ...]:
        random = np.random.default_rng(0)
        return tuple(low + (high - low) * random.random((size,) * rank, np.float32) for low, high in ranges)

    return make


def _integers(limit: int, dtype: type) -> Callable[[int], tuple[Any, ...]]:
    return lambda size: (np.random.default_rng(0).integers(0, limit, size, dtype),)


def _nearly_all_equal(got: Any, expected: Any) -> None:
    """Near the edge of the Mandelbrot set, one rounding changes the count."""
    assert np.mean(np.asarray(got) == expected) > 0.99


_UNIT, _SIGNED = (0.0, 1.0), (-1.0, 1.0)
_OPTIONS = _uniform((5.0, 30.0), (1.0, 100.0), (0.25, 10.0))

PROBLEMS = (
    Problem("saxpy", "saxpy 2²⁴", _uniform(_UNIT, _UNIT), 1 << 24, 1000, close(), lambda n: 12 * n),
    Problem("total", "warp-shuffle sum 2²⁴", _uniform(_UNIT), 1 << 24, 1000, close(1e-2), lambda n: 4 * n),
    Problem("dot", "grid-stride dot 2²⁴", _uniform(_UNIT, _UNIT), 1 << 24, 1000, close(1e-2), lambda n: 8 * n),
    Problem("five_point", "5-point stencil 2048²", _uniform(_UNIT, rank=2), 2048, 40, close(), lambda n: 8 * n**2),
    Problem("seven_point", "7-point stencil 256³", _uniform(_UNIT, rank=3), 256, 10, close(), lambda n: 8 * n**3),
    Problem("black_scholes", "Black-Scholes 2²²", _OPTIONS, 1 << 22, 1000, close(1e-4, 1e-4)),
    Problem("mandelbrot", "Mandelbrot 1024²", lambda side: (side,), 1024, 40, _nearly_all_equal),
    Problem("matmul", "tiled matmul 512²", _uniform(_UNIT, _UNIT, rank=2), 512, 40, close(1e-4)),
    Problem("transpose", "tiled transpose 4096²", _uniform(_UNIT, rank=2), 4096, 40, close(0), lambda n: 8 * n**2),
    Problem("softmax", "row softmax 2048²", _uniform((-5.0, 5.0), rank=2), 2048, 40, close(1e-4)),
    Problem("nbody", "all-pairs forces 4096", _uniform(*[_SIGNED] * 3, _UNIT), 4096, 300, close(1e-3, 0.05)),
    Problem("histogram", "shared histogram 2²⁴", _integers(256, np.uint8), 1 << 24, 5000, close()),
    Problem("scan", "scan 2²⁴", _integers(16, np.int32), 1 << 24, 5000, close(), lambda n: 8 * n),
    Problem("positives", "filter 2²⁴", _uniform(_SIGNED), 1 << 24, 5000, close(0), lambda n: 6 * n),
)
