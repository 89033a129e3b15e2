"""Code for other processors. It is run where this one can run it, and otherwise checked for vector instructions."""

import re

import pytest
from fuzz.kernels import random_kernel
from fuzz.trials import try_kernel
from support.ir import lowered_ir

from benchmarks.suite import kernels, with_lanewise
from benchmarks.suite.problems import PROBLEMS
from lanewise.codegen.llvm.machine import AARCH64, AVX2
from lanewise.codegen.llvm.source import assembly
from lanewise.definitions.kernel import Kernel

KERNELS = {name: kernel for name, kernel in vars(kernels).items() if isinstance(kernel, Kernel)}


@pytest.mark.parametrize("machine", ["avx2", "sse4a", "sse2"], indirect=True)
def test_the_suite_agrees_with_numpy(machine, monkeypatch):
    for name, kernel in KERNELS.items():
        monkeypatch.setattr(kernels, name, kernel.options())
    for problem in PROBLEMS:
        inputs = problem.make(problem.small_size)
        problem.compare(getattr(with_lanewise, problem.name)(*inputs)(), problem.expected(inputs))


@pytest.mark.parametrize("machine", ["avx2", "sse4a"], indirect=True)
def test_random_kernels_agree_with_debug(machine):
    outcomes = [try_kernel(random_kernel(seed)[0], ("cpu",)) for seed in range(100, 104)]
    assert not any(outcome.is_fault for outcome in outcomes), outcomes
    assert any(outcome.summary == "agreed" for outcome in outcomes)


@pytest.mark.parametrize("name", ["saxpy", "dot", "black_scholes", "mandelbrot", "matmul", "softmax"])
def test_compiles_to_vectors(name):
    lowered = lowered_ir(KERNELS[name], "cpu")
    neon, avx2 = assembly(lowered, AARCH64), assembly(lowered, AVX2)
    assert re.search(r"\bf\w+\s+v\d+\.4s", neon)
    assert not re.search(r"\bbl\s+(exp|log|erf|fma)", neon)
    assert re.search(r"\bv\w+ps\s.*%ymm", avx2) and "%zmm" not in avx2
