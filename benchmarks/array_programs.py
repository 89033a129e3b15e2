"""Whole programs as array functions on the CPU, each beside the fastest of NumPy, SciPy and Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy import sparse

from benchmarks.harness import Rival, close, geometric_mean, measure, milliseconds, progress, table, times
from benchmarks.programs import with_lanewise, with_numba, with_numpy
from lanewise.devices.cpu.pool import thread_limit


class Problem(NamedTuple):
    title: str
    name: str
    """The function's name in each module of `programs`."""
    inputs: Callable[[], tuple[Any, ...]]


def _uniform(*shape: int, low: float = 0.0, high: float = 1.0, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def _integers(high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(2).integers(0, high, shape, np.int32)


def _offsets(segments: int, mean: int) -> np.ndarray:
    return np.r_[0, np.random.default_rng(3).geometric(1 / mean, segments).cumsum()]


def _poisson(side: int) -> tuple[np.ndarray, ...]:
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = sparse.csr_array(sparse.kronsum(line, line))
    return matrix.indptr, matrix.indices, matrix.data, _uniform(side * side).astype(np.float64)


def _graph(nodes: int, mean: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = _offsets(nodes, mean).astype(np.int32)
    return offsets, _integers(nodes, offsets[-1])


def _sparse(rows: int, mean: int) -> tuple[np.ndarray, ...]:
    offsets, columns = _graph(rows, mean)
    return offsets, columns, _uniform(len(columns)).astype(np.float64), _uniform(rows).astype(np.float64)


def _links(pages: int) -> tuple[np.ndarray, ...]:
    offsets, sources = _graph(pages, 10)
    return offsets, sources, np.maximum(np.bincount(sources, minlength=pages), 1).astype(np.float32)


def _clusters(count: int, axes: int, clusters: int) -> tuple[np.ndarray, np.ndarray]:
    centres = _uniform(clusters, axes, low=-8, high=8)
    return centres[_integers(clusters, count)] + _normal(count, axes), centres + 0.5


def _events(count: int, mean: int) -> tuple[np.ndarray, ...]:
    offsets = _offsets(count, mean)
    return offsets, _normal(offsets[-1]), _uniform(offsets[-1])


def _options(count: int) -> tuple[np.ndarray, ...]:
    return tuple(_uniform(count, low=1, high=high, seed=high) for high in (30, 40, 5))


def _matrices(a: tuple[int, int], b: tuple[int, int]) -> Callable[[], tuple[np.ndarray, ...]]:
    return lambda: (_uniform(*a), _uniform(*b, seed=1))


PROGRAMS = [
    Problem("conjugate gradients, 300² unknowns, 20 steps", "conjugate_gradients", lambda: (*_poisson(300), 20)),
    Problem("sparse product, 30,000 rows of about 50", "sparse_product", lambda: _sparse(30_000, 50)),
    Problem("PageRank, 100,000 pages, 5 steps", "page_rank", lambda: (*_links(100_000), 5)),
    Problem("sort, 10⁶ floats", "sort", lambda: (_normal(10**6),)),
    Problem("stable sort by key, 10⁶", "sort_by_key", lambda: (_integers(50_000, 10**6), _normal(10**6))),
    Problem("n-body, 2,000 rows of three", "n_body", lambda: (_normal(2000, 3), _uniform(2000, 3), _uniform(2000), 2)),
    Problem("k-means, 100,000 by 8, 16 centres", "k_means", lambda: (*_clusters(100_000, 8, 16), 3)),
    Problem(
        "Kalman fit, 200,000 tracks of 12 hits",
        "kalman_fit",
        lambda: (_normal(200_000, 12), _uniform(200_000, low=0.1)),
    ),
    Problem("pathfinder, 100 by 100,000", "pathfinder", lambda: (_integers(10, 100, 100_000),)),
    Problem("Black-Scholes, 10⁶ options", "black_scholes", lambda: _options(10**6)),
    Problem("Asian option, 30,000 paths of 64", "asian_option", lambda: (_normal(30_000, 64),)),
    Problem("1,000 oscillators, 2,000 small steps", "oscillators", lambda: (_normal(1000), 2000)),
    Problem("heat, 500², 50 steps", "heat", lambda: (_uniform(500, 500), 50)),
    Problem("sums of 500,000 events of about 4", "event_energies", lambda: _events(500_000, 4)),
    Problem("sums of 5,000 events of about 400", "event_energies", lambda: _events(5000, 400)),
    Problem(
        "logistic regression, 50,000 by 32", "logistic_regression", lambda: (_normal(50_000, 32), _uniform(50_000), 10)
    ),
    Problem("softmax, 4,000 by 500", "softmax", lambda: (_normal(4000, 500),)),
]
PRODUCTS = [
    Problem("`a @ b`, 1024²", "product", _matrices((1024, 1024), (1024, 1024))),
    Problem("`a @ b.T`, 1024²", "product_of_rows", _matrices((1024, 1024), (1024, 1024))),
    Problem("`a.T @ b`, 1024²", "product_of_columns", _matrices((1024, 1024), (1024, 1024))),
    Problem("`a @ b`, 1001 by 999 by 1003", "product", _matrices((1001, 999), (999, 1003))),
    Problem("`a @ b`, 200²", "product", _matrices((200, 200), (200, 200))),
    Problem("`a @ b`, 4096 by 256 by 10", "product", _matrices((4096, 256), (256, 10))),
    Problem("`a.T @ b`, 64 by 20,000 by 64", "product_of_columns", _matrices((20_000, 64), (20_000, 64))),
]


def rivals_of(problem: Problem) -> dict[str, Rival]:
    functions = {"lanewise": getattr(with_lanewise, problem.name), "NumPy, SciPy": getattr(with_numpy, problem.name)}
    if loops := getattr(with_numba, problem.name, None):
        functions["Numba"] = with_numba.compiled(loops, parallel=False)
        if "prange" in loops.__code__.co_names:
            functions["parallel Numba"] = with_numba.compiled(loops, parallel=True)
    inputs = problem.inputs()
    return {name: partial(function, *inputs) for name, function in functions.items()}


def _table(heading: str, problems: list[Problem]) -> str:
    rows, ratios = [], []
    for problem in problems:
        progress(problem.title)
        rivals = rivals_of(problem)
        expected = rivals["NumPy, SciPy"]()
        seconds = measure(rivals, expected, close(1e-3, 1e-4 * float(np.abs(expected).max())), seconds=1.5)
        ours, best = seconds.pop("lanewise"), min(seconds, key=seconds.__getitem__)
        ratios.append(seconds[best] / ours)
        rows.append([problem.title, milliseconds(ours), best, milliseconds(seconds[best]), times(ratios[-1])])
    rows.append(["geometric mean", "", "", "", times(geometric_mean(ratios))])
    return table([heading, "lanewise", "fastest rival", "its time", "speed-up"], rows)


def run() -> str:
    numba.set_num_threads(thread_limit())
    return f"{_table('programs, ms', PROGRAMS)}\n\n{_table('products of `f32`, ms', PRODUCTS)}"
