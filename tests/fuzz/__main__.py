"""`make fuzz`: tries random programs of several kinds, and prints each kind of fault, reduced."""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import count

from fuzz import cuda_sources, indexing, scalar_programs, scalar_trials, small_arrays
from fuzz.array_programs import random_program
from fuzz.array_trials import try_program
from fuzz.kernels import random_kernel
from fuzz.mutants import random_mutant, try_mutant
from fuzz.proofs import try_proofs
from fuzz.shrinking import shrink, shrink_lines
from fuzz.trials import TARGETS, Outcome, try_kernel
from lanewise.codegen.llvm.memory import nontemporal
from lanewise.runtime import placement
from lanewise.runtime.plans import runtime_array

_PATIENCE = 60


def _watched(trial, source):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_PATIENCE, exit=True)
    try:
        return trial(source)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """Another process runs each trial, so that a crash or a hang is one more outcome."""

    def __init__(self, trial):
        self.trial, self.pool = trial, None

    def __call__(self, source):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self.pool.submit(_watched, self.trial, source).result()
        except BrokenProcessPool:
            self.pool = None
            return Outcome(True, "crashed or hung")


def campaign(kind, make, worker, options):
    """Tells whether it found a fault."""
    counts, faulty, deadline = Counter(), False, time.monotonic() + options.seconds
    for seed in count(options.seed):
        source = make(seed)
        outcome = worker(source)
        if outcome.is_fault and outcome.summary not in counts:
            reduce = shrink_lines if kind == "cxx" else shrink
            small = reduce(source, lambda text, found=outcome: worker(text).summary == found.summary, options.shrink)
            print(f"--- {kind}, seed {seed}: {outcome.summary}\n{small}\n{worker(small).detail}", flush=True)
        counts[outcome.summary] += 1
        faulty |= outcome.is_fault
        if time.monotonic() > deadline:
            break
    print(f"{counts.total()} {kind}, from seed {options.seed}:")
    print("".join(f"{number:8}  {summary}\n" for summary, number in counts.most_common()), flush=True)
    return faulty


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--only", choices=("kernels", "proofs", "mutants", "arrays", "numbers", "small", "cxx"))
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the first program; the default varies")
    parser.add_argument("--seconds", type=float, default=300, help="for each kind; 0 tries only the first program")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on reducing each fault")
    parser.add_argument("--targets", nargs="*", default=TARGETS, help="to compare with debug; also `opencl`")
    parser.add_argument("--huge", action="store_true", help="compile as for huge arrays, and stream whenever possible")
    options = parser.parse_args()
    if options.huge:
        placement.HUGE_BYTES = runtime_array.HUGE_BYTES = nontemporal.LEAST_BYTES_FOR_A_WORKER = (
            nontemporal.HIGH_SCORE
        ) = 0
    kinds = {
        "kernels": (lambda seed: random_kernel(seed)[0], partial(try_kernel, targets=options.targets)),
        "proofs": (indexing.random_kernel, partial(try_proofs, targets=options.targets)),
        "mutants": (random_mutant, try_mutant),
        "arrays": (random_program, partial(try_program, targets=["debug", *options.targets])),
        "numbers": (
            scalar_programs.random_program,
            partial(scalar_trials.try_program, targets=["debug", *options.targets]),
        ),
        "small": (small_arrays.random_program, partial(small_arrays.try_program, targets=["debug", *options.targets])),
        "cxx": (cuda_sources.random_kernel, partial(cuda_sources.try_kernel, targets=["debug", *options.targets])),
    }
    with tempfile.TemporaryDirectory(prefix="lanewise-fuzz-") as cache:
        os.environ.update(LANEWISE_VERIFY="1", LANEWISE_CACHE=cache)
        chosen = [kind for kind in kinds if options.only in (None, kind)]
        faults = [campaign(kind, kinds[kind][0], Worker(kinds[kind][1]), options) for kind in chosen]
    return int(any(faults))


if __name__ == "__main__":
    sys.exit(main())
