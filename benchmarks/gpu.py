"""`make gpu-bench`: the suite on a card, beside hand-written CUDA and whichever of CuPy, PyTorch and Triton is there.

It is no group of `python -m benchmarks`, which needs no card.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks import actors, attention, gemm, gpu_launches
from benchmarks.gpu_timing import interleave
from benchmarks.harness import Rival, progress, table, times
from benchmarks.suite import by_hand, with_lanewise, with_tensors
from benchmarks.suite.problems import PROBLEMS, Problem
from benchmarks.vectorised import on_a_card
from lanewise.devices.cuda.device import describe

_FLOATS = 1 << 27
"""512 MiB, which is ten times the L2 cache of an H100."""
_WITH_OWN_RIVALS = {problem.name: (problem, module) for module in (on_a_card, attention) for problem in module.PROBLEMS}
_SIZES = {
    **dict.fromkeys(("saxpy", "total", "dot", "scan", "positives"), (_FLOATS, "2²⁷")),
    **dict.fromkeys(("five_point", "transpose"), (12288, "12288²")),
    "seven_point": (512, "512³"),
    "black_scholes": (1 << 26, "2²⁶"),
    "softmax": (8192, "8192²"),
    "histogram": (1 << 29, "2²⁹"),
    **{name: (each.size, each.title.rpartition(" ")[2]) for name, (each, _) in _WITH_OWN_RIVALS.items()},
    # Arithmetic bounds these, so they need only fill the card for much longer than a launch takes.
    "mandelbrot": (4096, "4096²"),
    "matmul": (4096, "4096²"),
    "nbody": (1 << 15, "32768"),
    "gemm": (4096, "4096²"),
}
_OTHERS = "launches", "actors"


def sized(problem: Problem, *, small: bool) -> Problem:
    size, text = (problem.small_size, str(problem.small_size)) if small else _SIZES[problem.name]
    return problem._replace(size=size, title=f"{problem.title.rpartition(' ')[0]} {text}")


def compare(problems: Sequence[Problem], copied: int, seconds: float, deadline: float) -> tuple[str, list[str]]:
    """The table, and what went wrong. Each problem is timed for `seconds`, and none starts after `deadline`."""
    results, faults = {}, list[str]()
    with lw.target("cuda"):
        source, into = lw.zeros(copied, np.float32), lw.zeros(copied, np.float32)
        bandwidth = 8 * copied / interleave({"copy": partial(into.copy_from, source)}, seconds)["copy"]
        progress(f"copy: {bandwidth / 1e9:.0f} GB/s")
        for problem in problems:
            if time.monotonic() > deadline:
                faults.append(f"{problem.title}: the time ran out")
                continue
            row = interleave(_checked(problem, faults), seconds)
            progress(f"{problem.title}: " + ", ".join(f"{name} {took * 1e6:.0f} µs" for name, took in row.items()))
            if "lanewise" in row:
                results[problem] = row
    names = [name for name in dict.fromkeys(name for row in results.values() for name in row) if name != "lanewise"]
    rows = [
        [
            problem.title,
            f"{row['lanewise'] * 1e6:.0f}",
            f"{problem.bytes_moved(problem.size) / row['lanewise'] / bandwidth:.0%}" if problem.bytes_moved else "",
            *(times(row[name] / row["lanewise"]) if name in row else "" for name in names),
        ]
        for problem, row in results.items()
    ]
    heading = f"A copy moves {bandwidth / 1e9:.0f} GB/s. Each rival's column is its time over lanewise's.\n\n"
    return heading + table(["", "lanewise, \N{MICRO SIGN}s", "of copy bandwidth", *names], rows), faults


def _checked(problem: Problem, faults: list[str]) -> dict[str, Rival]:
    """The rivals whose answer is right. One that fails does not cost the others their figures."""
    inputs = problem.make(problem.size)
    expected, rivals = problem.expected(inputs), {}
    for name, place, prepare in _rivals(problem.name):
        try:
            rival = prepare(*(place(each) if isinstance(each, np.ndarray) else each for each in inputs))
            problem.compare(_on_host(rival()), expected)
            rivals[name] = rival
        except Exception as error:
            traceback.print_exc(limit=-2)
            faults.append(f"{problem.title}: {name} failed with {type(error).__name__}")
    return rivals


def _rivals(problem: str) -> Iterator[tuple[str, Callable[[Any], Any], Callable[..., Rival]]]:
    """Each one's name, how it takes an array to the card, and its function for the problem."""
    if problem in _WITH_OWN_RIVALS:
        yield from _WITH_OWN_RIVALS[problem][1].rivals(problem)
        return
    if problem == gemm.PROBLEM.name:
        yield from gemm.on_gpu()
    else:
        yield "lanewise", lw.to_device, getattr(with_lanewise, problem)
        yield "by hand", lw.to_device, getattr(by_hand, problem)
    cupy, torch = (importlib.util.find_spec(name) and importlib.import_module(name) for name in ("cupy", "torch"))
    if cupy and (function := with_tensors.for_cupy(cupy).get(problem)):
        yield "CuPy", cupy.asarray, partial(partial, function)
    if torch and torch.cuda.is_available():
        place = partial(torch.tensor, device="cuda")
        if function := with_tensors.for_torch(torch).get(problem):
            yield "PyTorch", place, partial(partial, function)
        if importlib.util.find_spec("triton"):
            if prepare := getattr(importlib.import_module("benchmarks.suite.with_triton"), problem, None):
                yield "Triton", place, prepare


def _on_host(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_on_host, result))
    if isinstance(result, lw.DeviceArray):
        return result.numpy()
    return result.get() if hasattr(result, "get") else result.cpu().numpy()


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu-bench ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"only these of: {', '.join([*_SIZES, *_OTHERS])}")
    parser.add_argument("--seconds", type=float, default=380, help="no problem starts after this long")
    parser.add_argument("--small", action="store_true", help="tiny problems, only to see that everything runs")
    options = parser.parse_args()
    if unknown := set(options.names) - {*_SIZES, *_OTHERS}:
        parser.error(f"there is no problem {min(unknown)}")
    names, small, deadline = options.names or [*_SIZES, *_OTHERS], options.small, time.monotonic() + options.seconds
    print(describe())
    known = *PROBLEMS, *on_a_card.PROBLEMS, *attention.PROBLEMS, gemm.PROBLEM
    by_name = {problem.name: sized(problem, small=small) for problem in known}
    problems = [by_name[name] for name in names if name in _SIZES]
    if "launches" in names:
        print(f"\n{gpu_launches.compare(small=small)}\n", flush=True)
    text, faults = compare(problems, 64 if small else 2 * _FLOATS, 0 if small else 1, deadline)
    print(text, *faults, sep="\n\n", flush=True)
    # Last, since a resident grid is the likeliest to hang.
    if "actors" in names:
        print(f"\n{actors.on_gpu(10 if small else actors.ROUND_TRIPS)}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
