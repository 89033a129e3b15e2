"""A short run of each generator. `python -m fuzz --only KIND --seed N --seconds 0` repeats and reduces one program."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest

from fuzz import indexing, scalar_programs, scalar_trials, small_arrays
from fuzz.array_programs import HEAD, random_program
from fuzz.array_trials import try_program
from fuzz.kernels import random_kernel
from fuzz.mutants import random_mutant, try_mutant
from fuzz.proofs import try_proofs
from fuzz.shrinking import shrink
from fuzz.trials import TARGETS, try_kernel
from lanewise import f32
from lanewise.frontend.python.arrays.combinators import folds
from lanewise.ir.evaluate import OPERATORS


@pytest.mark.parametrize(("seeds", "targets"), [(range(12), TARGETS), (range(12, 36), ())], ids=["all", "debug"])
def test_accepted_kernels_agree(seeds, targets):
    counts = Counter()
    for seed in seeds:
        source, may_be_refused = random_kernel(seed)
        outcome = try_kernel(source, targets)
        assert not outcome.is_fault, f"seed {seed}: {outcome.summary}\n{outcome.detail}\n{source}"
        assert may_be_refused or outcome.summary == "agreed", f"seed {seed}: {outcome.detail}\n{source}"
        counts[outcome.summary] += 1
    assert counts["agreed"] > len(seeds) // 2


def test_witnesses_reproduce_and_what_is_proved_runs_clean():
    counts = Counter()
    for seed in range(16):
        source = indexing.random_kernel(seed)
        outcome = try_proofs(source, TARGETS if seed == 2 else ())
        assert not outcome.is_fault, f"seed {seed}: {outcome.summary}\n{outcome.detail}\n{source}"
        counts[outcome.summary] += 1
    assert counts["proved"] and counts["refuted, and each witness reproduces"] > 3


def test_a_prover_that_believes_anything_is_found_out():
    with mock.patch("lanewise.checks.safety.find_races", return_value=[]):
        assert any(try_proofs(indexing.random_kernel(seed)).is_fault for seed in range(30))


def test_mutants_compile_or_get_a_diagnostic():
    counts = Counter()
    for seed in range(120):
        source = random_mutant(seed)
        outcome = try_mutant(source)
        assert not outcome.is_fault, f"seed {seed}: {outcome.summary}\n{outcome.detail}\n{source}"
        counts[outcome.summary.partition(":")[0]] += 1
    assert counts["compiled"] > 5 and counts["refused"] > 40


def test_a_planted_fault_is_found():
    with mock.patch.dict(OPERATORS, xor=np.bitwise_or):
        assert any(try_kernel(random_kernel(seed)[0], ()).is_fault for seed in range(0, 100, 5))


def test_shrinking_keeps_only_what_matters():
    source = "def f():\n    a = 1\n    if a:\n        b = g(2 + bad * 3)\n        c = 4\n"
    assert shrink(source, lambda text: "bad" in text, seconds=60) == "def f():\n    b = bad\n"


@pytest.mark.parametrize(
    ("seed", "targets"), [(0, ("debug", "cpu", "cuda")), *((seed, ("cpu",)) for seed in range(1, 5))]
)
def test_array_functions_agree_with_numpy_fused_and_unfused(seed, targets):
    source = random_program(seed)
    outcome = try_program(source, targets)
    assert outcome.summary == "agreed", f"{outcome.summary}\n{outcome.detail}\n{source}"


def test_a_wrong_array_function_is_found_out():
    with mock.patch.dict("lanewise.frontend.python.arrays.translator._COMBINATORS", exclusive_scan=folds.scan):
        source = HEAD + "    return (lw.exclusive_scan(add, 0, x),)\n"
        assert try_program(source).summary == "fused on cpu disagrees"


@pytest.mark.parametrize(("seeds", "targets"), [(range(2), ("debug", "cpu", "cuda")), (range(2, 14), ("cpu",))])
def test_scalar_programs_agree_with_cpython(seeds, targets):
    for seed in seeds:
        source = scalar_programs.random_program(seed)
        outcome = scalar_trials.try_program(source, targets)
        assert outcome.summary == "agreed", f"seed {seed}: {outcome.summary}\n{outcome.detail}\n{source}"


def test_python_floats_in_f32_are_found_out():
    with mock.patch("lanewise.frontend.python.core.context.f64", f32):
        assert scalar_trials.try_program(scalar_programs.random_program(0), ("debug",)).is_fault


@pytest.mark.parametrize(("seeds", "targets"), [(range(4), ("debug", "cpu", "cuda")), (range(4, 40), ("debug",))])
def test_small_arrays_agree_with_numpy(seeds, targets):
    counts = Counter()
    for seed in seeds:
        source = small_arrays.random_program(seed)
        outcome = small_arrays.try_program(source, targets)
        assert not outcome.is_fault, f"seed {seed}: {outcome.summary}\n{outcome.detail}\n{source}"
        counts[outcome.summary] += 1
    assert counts["agreed"] >= len(seeds) // 2


def test_a_copy_that_passes_for_a_second_name_is_found_out():
    with mock.patch("lanewise.frontend.python.types.small.joins._link"):
        assert any(
            small_arrays.try_program(small_arrays.random_program(seed), ("debug",)).is_fault for seed in range(200)
        )
