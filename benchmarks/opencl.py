"""The suite on the `opencl` target, beside the same kernels written by hand, on Intel's runtime for the CPU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, geometric_mean, interleave, milliseconds, progress, table, times
from benchmarks.suite import by_hand, with_lanewise
from benchmarks.suite.problems import PROBLEMS

DEVICE = "opencl:Intel(R) OpenCL"


def _waiting(rival: Rival) -> Rival:
    return lambda: (rival(), lw.synchronize())[0]


def timings(only: tuple[str, ...] = (), seconds: float = 3.0) -> Iterator[tuple[str, float, float]]:
    """The title of each problem, and the seconds that lanewise's kernels and the hand-written ones take."""
    for problem in PROBLEMS:
        if only and problem.name not in only:
            continue
        progress(problem.title)
        inputs = problem.make(problem.size)
        expected = problem.expected(inputs)
        with lw.target(DEVICE):
            given = [lw.to_device(each) if isinstance(each, np.ndarray) else each for each in inputs]
            rivals = {
                module.__name__: _waiting(getattr(module, problem.name)(*given)) for module in (with_lanewise, by_hand)
            }
            for rival in rivals.values():
                problem.compare(rival(), expected)
            ours, theirs = interleave(rivals, seconds).values()
        yield problem.title, ours, theirs


def run() -> str:
    found = list(timings())
    rows = [[title, milliseconds(ours), milliseconds(theirs), times(ours / theirs)] for title, ours, theirs in found]
    rows.append(["geometric mean", "", "", times(geometric_mean(ours / theirs for _, ours, theirs in found))])
    return table(["milliseconds", "lanewise", "by hand", "time over that by hand"], rows)
