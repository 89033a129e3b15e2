"""Vectors and matrices in kernels: what they cost over scalars, and two simulations beside Taichi and Numba."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

from benchmarks.harness import close, interleave, measure, milliseconds, table, times
from benchmarks.pages import ROOT
from benchmarks.simulations import example, twins, with_numpy
from lanewise.devices.cpu.pool import thread_limit

_PARTICLES, _TRACKS = 32_768, 131_072
_SETTLING_STEPS = 200
"""The snowballs are timed once they have met, so that the snow is under strain."""


def run() -> str:
    rows = [[*material_points(), _compile_time("_first_step")], [*track_fit(), _compile_time("_first_fit")]]
    header = ["ms", "lanewise", "rival", "its time", "over lanewise's", "first call, s"]
    return f"{scalar_twins()}\n\n{table(header, rows)}"


def scalar_twins() -> str:
    rows = []
    for name, with_arrays, with_scalars, inputs, expected in twins.pairs():
        out = np.zeros(expected.shape, np.float32)
        calls = {"arrays": partial(with_arrays, *inputs, out), "scalars": partial(with_scalars, *inputs, out)}
        arrays, scalars = measure(calls, expected, close(1e-3, 1e-2), seconds=0.6).values()
        rows.append([name, milliseconds(arrays), milliseconds(scalars), times(arrays / scalars)])
    return table(["ms", "small arrays", "scalars", "ratio"], rows)


def material_points() -> list[str]:
    from benchmarks.simulations import with_taichi

    snow = example("material_points")
    state = snow.snowballs(_PARTICLES)
    for _ in range(_SETTLING_STEPS):
        snow.step(*state)
    expected, (their_step, fields) = with_numpy.material_step(*state), with_taichi.material_step(state)
    steps = {"lanewise": partial(snow.step, *state), "Taichi": their_step}
    for step in steps.values():
        step()
    for result in (state, [field.to_numpy() for field in fields]):
        close(1e-3, 1e-2)(tuple(result), expected)
    return _row(f"a material-point step, {_PARTICLES:,} particles", interleave(steps, seconds=1.5))


def track_fit() -> list[str]:
    import numba

    from benchmarks.simulations import with_numba

    numba.set_num_threads(thread_limit())
    hits, tracks = _event(_TRACKS)
    outputs = np.zeros((_TRACKS, 4), np.float32), np.zeros(_TRACKS, np.float32)
    fits = {"lanewise": example("tracks").fit, "Numba": with_numba.track_fit}
    calls = {name: partial(fit, hits, tracks, *outputs) for name, fit in fits.items()}
    seconds = measure(calls, with_numpy.track_fit(hits, tracks), close(2e-2, 1e-4), seconds=1.5)
    return _row(f"a Kalman fit, {_TRACKS:,} tracks", seconds)


def _event(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The hits of real particles, in the order of their tracks, and the number of each track's hit on each plane."""
    finder = example("tracks")
    hits, particle = finder.generate(0, count, noise=0)
    hits["x"] -= finder.SHIFTS[hits["plane"]]
    order, tracks = np.argsort(particle, kind="stable"), np.full((count, finder.PLANES), finder.NONE, np.int32)
    tracks[particle[order], hits["plane"][order]] = np.arange(len(hits))
    return hits[order], tracks


def _row(title: str, seconds: dict[str, float]) -> list[str]:
    (_, ours), (rival, theirs) = seconds.items()
    return [title, milliseconds(ours), rival, milliseconds(theirs), times(theirs / ours)]


def _compile_time(function: str) -> str:
    """In a new process with an empty cache, so this includes loading the compiler, and the checks."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", f"from benchmarks.small_arrays import {function} as f; print(f())"]
        return f"{float(subprocess.check_output(command, env=os.environ | {'LANEWISE_CACHE': cache}, cwd=ROOT)):.1f}"


def _first_step() -> float:
    snow = example("material_points")
    state, start = snow.snowballs(64), time.perf_counter()
    snow.step(*state)
    return time.perf_counter() - start


def _first_fit() -> float:
    event, start = _event(64), time.perf_counter()
    example("tracks").fit(*event)
    return time.perf_counter() - start
