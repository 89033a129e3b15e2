"""The suite in CUDA C++ through `lw.load_cuda`, beside the same kernels in lanewise, on the CPU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, geometric_mean, measure, milliseconds, progress, table, times
from benchmarks.suite import by_hand, with_lanewise
from benchmarks.suite.constants import SCALE
from benchmarks.suite.problems import PROBLEMS

_SAXPY4 = """
__global__ void saxpy4(int quads, float a, const float4* __restrict__ x, const float4* __restrict__ y, float4* out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= quads) return;
    const float4 u = x[i], v = y[i];
    out[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
}
"""


def _saxpy4(x: np.ndarray, y: np.ndarray) -> Rival:
    quads, out = len(x) // 4, np.zeros_like(x)
    kernel = lw.load_cuda(source=_SAXPY4).saxpy4[-(-quads // 256), 256]
    return lambda: kernel(quads, SCALE, x, y, out) or out


def timings(only: tuple[str, ...] = (), seconds: float = 3.0) -> Iterator[tuple[str, float, float]]:
    """The title of each problem, and the seconds that lanewise's kernel and the C++ one take."""
    for problem in PROBLEMS:
        if only and problem.name not in only:
            continue
        progress(problem.title)
        inputs = problem.make(problem.size)
        rivals = {problem.title: getattr(by_hand, problem.name)(*inputs)}
        if problem.name == "saxpy":
            rivals[f"{problem.title}, `float4`"] = _saxpy4(*inputs)
        ours = {"lanewise": getattr(with_lanewise, problem.name)(*inputs)}
        taken = measure(ours | rivals, problem.expected(inputs), problem.compare, seconds)
        yield from ((title, taken["lanewise"], taken[title]) for title in rivals)


def run() -> str:
    found = list(timings())
    rows = [[title, milliseconds(ours), milliseconds(cxx), times(cxx / ours)] for title, ours, cxx in found]
    rows.append(["geometric mean", "", "", times(geometric_mean(cxx / ours for _, ours, cxx in found))])
    return table(["milliseconds", "lanewise", "CUDA C++", "ratio"], rows)
