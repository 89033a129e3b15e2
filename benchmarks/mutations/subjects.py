"""The kernels that are mutated, each with a call that its own program makes on small inputs."""

from __future__ import annotations

import copy
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import lanewise as lw
from benchmarks.suite import with_lanewise
from benchmarks.suite.problems import PROBLEMS
from benchmarks.workloads import TUNED
from benchmarks.workloads.held_out import HELD_OUT
from lanewise.definitions.kernel import Kernel

ROOT = Path(__file__).parents[2]


class Subject(NamedTuple):
    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def path(self) -> Path:
        return Path(self.kernel.function.__code__.co_filename)

    @property
    def name(self) -> str:
        return f"{self.path.stem}.{self.kernel.name}"


def subjects() -> list[Subject]:
    """Runs every program on `debug`, and keeps the first call of each kernel."""
    found: dict[Kernel, Subject] = {}
    launch = Kernel.call_in_python

    def record(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(kernel) is Kernel and kernel not in found:
            found[kernel] = Subject(kernel, *copy.deepcopy((args, kwargs)))
        return launch(kernel, args, kwargs)

    with mock.patch.object(Kernel, "call_in_python", record), lw.target("debug"):
        for program in _programs():
            program()
    return list(found.values())


def _programs() -> Iterator[Callable[[], object]]:
    for path in sorted([*ROOT.glob("examples/bugs/*.py"), *ROOT.glob("examples/idioms/*.py")]):
        yield runpy.run_path(str(path))["main"]
    yield _other_examples
    yield _track_finder
    for problem in PROBLEMS:
        yield getattr(with_lanewise, problem.name)(*problem.make(problem.small_size))
    for workload in (*TUNED, *HELD_OUT):
        yield from (partial(workload.check, each, *workload.make(small=True)) for each in workload.spellings.values())


def _example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(ROOT / "examples" / name))


def _other_examples() -> None:
    """Those whose own programs need large inputs, a framework or CMake."""
    x, norms = np.random.default_rng(0).random((7, 700), np.float32), _example("frameworks/norms.py")
    _example("demo.py")["total"](x.ravel())
    _example("cmake/kernels.py")["histogram"](x[0], np.zeros(10, np.int32))
    norms["softmax"](x)
    norms["rms_norm"](x, x[0])


def _track_finder() -> None:
    """Step by step, since a sequence does not launch its kernels by calling them."""
    steps = _example("tracks.py")
    aligned = steps["align"](steps["generate"](0, particles=5, noise=20)[0], steps["SHIFTS"])
    hits, starts = steps["by_plane"](steps["discriminate"](aligned))
    offsets, total = steps["prefix_sum"](steps["count_seeds"](hits, starts, window=0.08))
    steps["follow"](hits, starts, steps["fill_seeds"](hits, starts, offsets, total, window=0.08))
