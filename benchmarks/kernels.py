"""The suite of kernels on the CPU, beside every rival that is installed and the machine's copy bandwidth."""

from __future__ import annotations

import importlib
import importlib.util
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import numba
import numpy as np

from benchmarks.harness import Rival, geometric_mean, interleave, milliseconds, progress, table, times
from benchmarks.suite.chart import chart
from benchmarks.suite.problems import PROBLEMS, Problem
from lanewise.devices.cpu.pool import thread_limit

RIVALS = {"Numba": "numba", "JAX": "jax", "Taichi": "taichi", "Warp": "warp", "NumPy": "numpy"}
COMPUTE_BOUND = ("black_scholes", "mandelbrot", "matmul", "nbody")
FIGURES: dict[str, str] = {}
_COPIED = 1 << 24


def run() -> str:
    numba.set_num_threads(thread_limit())
    rivals = {name: package for name, package in RIVALS.items() if importlib.util.find_spec(package)}
    modules = {
        name: importlib.import_module(f"benchmarks.suite.with_{package}")
        for name, package in {"lanewise": "lanewise", **rivals}.items()
    }
    copies = _copies()
    seconds = {problem: _measure(problem, modules, copies) for problem in PROBLEMS}
    ratios = {problem: {name: row[name] / row["lanewise"] for name in rivals} for problem, row in seconds.items()}
    means = {name: geometric_mean(row[name] for row in ratios.values()) for name in rivals}
    FIGURES["speed.svg"] = chart({problem.title: row for problem, row in ratios.items()} | {"geometric mean": means})
    rows = [
        [problem.title, milliseconds(row["lanewise"])]
        + [f"{milliseconds(row[name])} ({times(ratios[problem][name])})" for name in rivals]
        for problem, row in seconds.items()
    ]
    versions = ", ".join(f"{name} {version('warp-lang' if name == 'Warp' else name)}" for name in rivals)
    return "\n\n".join(
        [
            f"{_processor()}, {thread_limit()} threads. {versions}.",
            "![Each rival's time over lanewise's](speed.svg)",
            table(["ms (and over lanewise's)", *modules], [*rows, ["geometric mean", "", *map(times, means.values())]]),
            _bandwidths(seconds, list(copies)),
            _scaling(seconds),
        ]
    )


def _measure(problem: Problem, modules: dict, copies: dict[str, Rival]) -> dict[str, float]:
    progress(problem.title)
    inputs = problem.make(problem.size)
    expected = problem.expected(inputs)
    rivals = {name: getattr(module, problem.name)(*inputs) for name, module in modules.items()}
    for name, rival in rivals.items():
        try:
            problem.compare(rival(), expected)
        except AssertionError as error:
            raise AssertionError(f"{name} gives a wrong {problem.title}: {error}") from None
    if problem.bytes_moved:
        rivals |= copies
    if problem.name in COMPUTE_BOUND:
        rivals["one thread"] = _on_one_thread(rivals["lanewise"])
    return interleave(rivals, seconds=8.0)


def _copies() -> dict[str, Rival]:
    """The faster of these sets the machine's bandwidth."""
    source, into = np.ones(_COPIED, np.float32), np.ones(_COPIED, np.float32)

    @numba.njit(parallel=True)
    def copy(source, into):
        for i in numba.prange(len(source)):
            into[i] = source[i]

    copy(source, into)
    return {"memcpy": lambda: np.copyto(into, source), "parallel copy": lambda: copy(source, into)}


def _on_one_thread(rival: Rival) -> Rival:
    def limited() -> None:
        before = os.environ.get("LANEWISE_THREADS", "")
        os.environ["LANEWISE_THREADS"] = "1"
        rival()
        os.environ["LANEWISE_THREADS"] = before

    return limited


def _bandwidths(seconds: dict[Problem, dict[str, float]], copies: list[str]) -> str:
    rows = []
    for problem, row in seconds.items():
        if problem.bytes_moved:
            ours = problem.bytes_moved(problem.size) / row["lanewise"] / 1e9
            copy = 8 * _COPIED / min(row[name] for name in copies) / 1e9
            rows.append([problem.title, f"{ours:.1f}", f"{copy:.1f}", f"{ours / copy:.0%}"])
    return table(["GB/s", "lanewise", "copy", "share"], rows)


def _scaling(seconds: dict[Problem, dict[str, float]]) -> str:
    rows = [
        [problem.title, *map(milliseconds, (alone, row["lanewise"])), times(alone / row["lanewise"])]
        for problem, row in seconds.items()
        if (alone := row.get("one thread"))
    ]
    return table(["ms", "1 thread", f"{thread_limit()} threads", "speed-up"], rows)


def _processor() -> str:
    from lanewise.codegen.llvm.machine import host

    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()} (`{host().cpu}`)"
