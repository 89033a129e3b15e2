"""Array functions on the CPU: beside Numba and NumPy, over every shape of a nest, and from tiny to huge inputs."""

from __future__ import annotations

from functools import partial
from operator import add
from typing import TypeVar

import numba
import numpy as np

import lanewise as lw
from benchmarks.harness import close, interleave, measure, milliseconds, progress, table, times
from benchmarks.suite import with_numba
from lanewise import Array, Out, f32, i32
from lanewise.devices.cpu.pool import thread_limit

n, m, p, k = lw.sizes("n m p k")
T = TypeVar("T")
LARGE, CELLS = 1 << 24, 22
STEPS = 250
"""A longer loop of small steps would run as one kernel, and so would show no cost of a launch."""


@lw.parallel
def total(x: Array[f32, n]) -> f32:
    return lw.sum(x)


@lw.parallel
def dot(x: Array[f32, n], y: Array[f32, n]) -> f32:
    return lw.sum(x * y)


@lw.parallel
def scan(x: Array[i32, n]) -> Array[i32, n]:
    return lw.scan(add, 0, x)


@lw.parallel
def positives(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
    return lw.filter(lambda v: v > 0.0, x)


@lw.parallel
def matmul(a: Array[f32, n, m], b: Array[f32, m, p]) -> Array[f32, n, p]:
    return lw.map(lambda row: lw.map(lambda column: lw.reduce(add, 0.0, row * column), lw.transpose(b)), a)


@lw.parallel
def row_sums(a: Array[f32, n, m]) -> Array[f32, n]:
    return lw.map(lambda row: lw.reduce(add, 0.0, row), a)


@lw.parallel
def distance(x: Array[f32, n], y: Array[f32, n]) -> f32:
    gaps = lw.map(lambda a, b: a - b, x, y)
    return lw.sqrt(lw.sum(gaps * gaps))


@lw.parallel
def ordered(x: Array[T, n]) -> Array[T, n]:
    return lw.sort(x)


@lw.kernel(threads=n)
def halve(x: Array[f32, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = 0.5 * x[lw.global_idx.x]


@lw.parallel
def halved(x: Array[f32, n]) -> Array[f32, n]:
    return 0.5 * x


@lw.parallel
def relaxed(x: Array[f32, n], steps: i32) -> Array[f32, n]:
    for _ in range(steps):
        x = 0.5 * x + 1.0
    return x


@lw.parallel
def normalised(x: Array[f32, n], steps: i32) -> Array[f32, n]:
    for _ in range(steps):
        x = x / lw.sqrt(lw.sum(x * x))
    return x


def run() -> str:
    numba.set_num_threads(thread_limit())
    return "\n\n".join([_beside_numba(), _sorting(), _shapes(), _growth(), _overheads()])


def _floats(*shape: int, seed: int = 0, low: float = 0.0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(low, 1.0, shape).astype(np.float32)


def _beside_numba() -> str:
    x, y, signed = _floats(LARGE), _floats(LARGE, seed=1), _floats(LARGE, low=-1.0)
    counts = np.random.default_rng(0).integers(0, 100, LARGE, np.int32)
    a, b = _floats(512, 512), _floats(512, 512, seed=1)
    problems = [
        ("sum 2²⁴", total, [x], x.sum(dtype=np.float64)),
        ("dot 2²⁴", dot, [x, y], x.astype(np.float64) @ y),
        ("scan 2²⁴", scan, [counts], counts.cumsum()),
        ("filter 2²⁴", positives, [signed], signed[signed > 0]),
        ("matmul 512²", matmul, [a, b], a.astype(np.float64) @ b),
    ]
    rows = []
    for title, function, inputs, expected in problems:
        progress(title)
        rival = getattr(with_numba, function.name)
        rivals = {"ours": partial(function, *inputs), title: rival(*inputs)}
        if function in (scan, positives):
            rivals |= {title: rival(*inputs, allocates=True), f"{title}, Numba reusing its result": rivals[title]}
        seconds = measure(rivals, expected, close(1e-3), seconds=2.0)
        ours = seconds.pop("ours")
        rows += [[name, milliseconds(ours), milliseconds(own), times(own / ours)] for name, own in seconds.items()]
    return table(["ms", "lanewise", "Numba", "speed-up"], rows)


def _sorting() -> str:
    rng, rows = np.random.default_rng(0), []
    for dtype in map(np.dtype, ("float32", "float64", "int32", "int64", "uint16")):
        progress(f"sort {dtype}")
        x = (rng.standard_normal(1 << 20) if dtype.kind == "f" else rng.integers(0, 1 << 63, 1 << 20)).astype(dtype)
        rivals = {"ours": partial(ordered, x), "stable": partial(np.sort, x, kind="stable"), "any": partial(np.sort, x)}
        ours, *theirs = measure(rivals, np.sort(x), close(0), seconds=1.0).values()
        rows.append([dtype.name, milliseconds(ours), *(times(own / ours) for own in theirs)])
    return table(["sort 2²⁰", "ms", "speed-up over NumPy's stable sort", "over its default"], rows)


def _overheads() -> str:
    progress("overheads")
    x, y = _floats(32, low=-1.0), _floats(32)
    problems = {
        "a kernel that is given its output": (partial(halve, x, y), 0.5 * x),
        "a map": (partial(halved, x), 0.5 * x),
        "a sum": (partial(total, x), x.sum(dtype=np.float64)),
        "a filter": (partial(positives, x), x[x > 0]),
        "each launch in a loop of maps": (partial(relaxed, x, STEPS), np.full(32, 2.0)),
        "each launch in a loop of sums and maps": (partial(normalised, x, STEPS), x / np.linalg.norm(x)),
    }
    for call, expected in problems.values():
        close(1e-3)(call(), expected)
    seconds = interleave({title: call for title, (call, _) in problems.items()}, seconds=2.0)
    for title, (call, _) in problems.items():
        seconds[title] /= lw.plan(call.func, *call.args).launches if title.startswith("each") else 1
    kernel = next(iter(seconds.values()))
    rows = [[title, f"{1e6 * own:.2f}", times(own / kernel)] for title, own in seconds.items()]
    return table(["32 elements", "µs", "over the kernel"], rows)


def _shapes() -> str:
    progress("row sums")
    cells = np.random.default_rng(0).integers(0, 4, 1 << CELLS).astype(np.float32)
    shapes = [cells.reshape(1 << power, -1) for power in range(CELLS + 1)]
    for a in shapes:
        close(0)(row_sums(a), a.sum(1, np.float64))
    rivals = {str(a.shape): partial(row_sums, a) for a in shapes}
    seconds = list(interleave(rivals, seconds=6.0).values())
    rows = [
        [f"{len(a):,} by {a.shape[1]:,}", *lw.plan(row_sums, a).versions, milliseconds(own), times(own / min(seconds))]
        for a, own in zip(shapes, seconds, strict=True)
    ]
    summary = f"The slowest shape takes {times(max(seconds) / min(seconds))} the time of the fastest, with no tuning."
    return f"{table(['row sums', 'version', 'ms', 'over the fastest'], rows)}\n\n{summary}"


def _growth() -> str:
    progress("growth")
    rows, before = [], None
    for size in (500_000, 5_000_000, 50_000_000):
        x, y = np.resize(_floats(1000), size), np.resize(_floats(1000, seed=1), size)
        expected = np.linalg.norm(x[:1000].astype(np.float64) - y[:1000]) * (size / 1000) ** 0.5
        (own,) = measure({"ours": partial(distance, x, y)}, expected, close(1e-3), seconds=1.0).values()
        growth = times(own / before) if before else ""
        rows.append([f"{size:,}", milliseconds(own), growth, f"{lw.plan(distance, x, y).peak_bytes:,}"])
        before = own
    return table(["fused map-reduce, elements", "ms", "over the row above", "bytes of temporaries"], rows)
