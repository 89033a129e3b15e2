"""What a sequence costs above its kernels, how tight its arenas are, and that its memory stays flat."""

from __future__ import annotations

import runpy
import statistics
import sys
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks.harness import measure, table, times
from lanewise.runtime.plans.offsets import extent_of, first_fit
from lanewise.runtime.plans.trace import ArenaLayout

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support.steps import n, random_sequence, scale  # noqa: E402

RUNS = 100


def overhead(count: int) -> list[str]:
    steps = [lw.step(scale, x=f"b{i}", y=f"b{i + 1}", gain=-1.0) for i in range(count)]
    chain = lw.Sequence({"b0": lw.Array[lw.f32, n]}, steps, [f"b{count}"])
    x, spare = np.arange(32, dtype=np.float32), list(np.zeros((2, 32), np.float32))

    def by_hand() -> np.ndarray:
        source = x
        for i in range(count):
            source = scale(source, spare[i % 2], -1.0)
        return source

    def many_times(once):
        """A few calls after a pause would time the cold caches."""
        return lambda: [once() for _ in range(RUNS)][-1]

    rivals = {"sequence": many_times(lambda: chain.run(b0=x)[f"b{count}"]), "by hand": many_times(by_hand)}
    seconds = {name: total / RUNS for name, total in measure(rivals, x * (-1) ** count, seconds=2).items()}
    own, kernels = seconds["sequence"], seconds["by hand"]
    return [str(count), f"{1e6 * kernels:.1f}", f"{1e6 * own:.1f}", times(own / kernels)]


def tightness(name: str, runs: list[tuple[lw.Sequence, dict[str, np.ndarray]]]) -> list[str]:
    ratios, plain = [], []
    for sequence, inputs in runs:
        arena = ArenaLayout.of(sequence.traced((), inputs)[1].temporaries)
        ratios.append(arena.peak / arena.lower_bound)
        in_order = first_fit(list(arena.sizes), arena.sizes, arena.conflicts)
        plain.append(extent_of(in_order, arena.sizes) / arena.lower_bound)
    worse = sum(ours > theirs for ours, theirs in zip(ratios, plain, strict=True))
    return [name, times(statistics.mean(ratios)), times(max(ratios)), times(statistics.mean(plain)), str(worse)]


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


def run() -> str:
    tracks = runpy.run_path(str(ROOT / "examples" / "tracks.py"))
    finder, events = tracks["finder"], [{"raw": tracks["generate"](seed, 20 + seed, 100)[0]} for seed in range(20)]
    randoms = [random_sequence(seed, longest=100_000)[:2] for seed in range(200)]
    arenas = [
        tightness("track finder, 20 events", [(finder, event) for event in events]),
        tightness("200 random sequences", [(sequence, {"b0": x}) for sequence, x in randoms]),
    ]
    chains = [overhead(count) for count in (1, 10, 50)]
    results = finder.map(events[number % len(events)] for number in range(10_000))
    first, *_, last = [resident_mib() for number, _ in enumerate(results, 1) if number % 1000 == 0]
    return "\n\n".join(
        [
            table(["Steps of 32 elements", "Kernels alone, µs", "Sequence, µs", "Over the kernels"], chains),
            table(["Arena over live bytes", "Mean", "Worst", "First fit, mean", "Worse than first fit"], arenas),
            f"The process holds {first:.1f} MiB after 1,000 of the finder's batches, and {last:.1f} MiB after 10,000.",
        ]
    )
