"""Kernels in the style of llm.c, vLLM and graph codes, beside Numba written for a CPU.

`python -m benchmarks.applications [name ...]` times some of them. The held-out set shows whether the compiler's
tuning carries over to kernels that it was not tuned on.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence

import numba

from benchmarks.harness import geometric_mean, interleave, milliseconds, progress, table, times
from benchmarks.workloads import TUNED, with_numba
from benchmarks.workloads.held_out import HELD_OUT
from benchmarks.workloads.held_out import with_numba as held_out_with_numba
from benchmarks.workloads.workload import Workload
from lanewise.devices.cpu.pool import thread_limit

_NUMBA = "Numba"


def run() -> str:
    return report(TUNED, HELD_OUT)


def report(tuned: Sequence[Workload], held_out: Sequence[Workload]) -> str:
    """A table for each set, then the means. A kernel with several spellings counts once, by their geometric mean."""
    tables, ratios = [], {}
    for title, workloads in {"tuned": tuned, "held out": held_out}.items():
        rows = []
        for workload in workloads:
            seconds = interleave(checked_calls(workload), seconds=0.4)
            theirs = seconds.pop(_NUMBA)
            ratios.setdefault(title, []).append(theirs / geometric_mean(seconds.values()))
            spread = times(max(seconds.values()) / min(seconds.values())) if len(seconds) > 1 else ""
            for spelling, ours in seconds.items():
                name = f"{workload.name}, `{spelling}`" if spelling else workload.name
                rows.append([name, milliseconds(ours), milliseconds(theirs), times(theirs / ours), spread])
        if rows:
            tables.append(table([f"{title}, ms", "lanewise", _NUMBA, "Numba's over lanewise's", "spread"], rows))
    if len(ratios) > 1:
        ratios["all"] = ratios["tuned"] + ratios["held out"]
    means = ([title, str(len(values)), times(geometric_mean(values))] for title, values in ratios.items())
    return "\n\n".join([*tables, table(["geometric mean", "kernels", "Numba's over lanewise's"], means)])


def checked_calls(workload: Workload) -> dict[str, Callable[[], object]]:
    """Compiles each spelling and the rival, and compares their results with NumPy's."""
    progress(workload.name)
    numba.set_num_threads(thread_limit())
    rival = getattr(held_out_with_numba if workload in HELD_OUT else with_numba, workload.name)
    inputs, expected = workload.make()
    return {name: workload.check(f, inputs, expected) for name, f in {**workload.spellings, _NUMBA: rival}.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.applications", description=__doc__)
    parser.add_argument("name", nargs="*", help=f"any of {', '.join(w.name for w in TUNED)}; all by default")
    parser.add_argument("--held-out", action="store_true", help="include the held-out kernels")
    parser.add_argument("--check", action="store_true", help="compile, fill the caches and check, but time nothing")
    options = parser.parse_args()
    sets = TUNED, HELD_OUT if options.held_out else []
    if unknown := set(options.name) - {w.name for workloads in sets for w in workloads}:
        parser.error(f"there is no kernel `{min(unknown)}`")
    tuned, held_out = ([w for w in workloads if w.name in options.name or not options.name] for workloads in sets)
    if options.check:
        for workload in tuned + held_out:
            checked_calls(workload)
    else:
        print(report(tuned, held_out))


if __name__ == "__main__":
    main()
