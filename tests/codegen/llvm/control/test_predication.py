"""Small branches that load, which run without a test of their mask where masks are free."""

import numpy as np
from support.guard_pages import between_guard_pages
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32, i64
from lanewise.codegen.llvm.control import regions
from lanewise.codegen.llvm.machine import AVX2, CpuModel
from lanewise.codegen.llvm.source import generate

N, K = lw.sizes("N K")


@lw.kernel(threads=N, block=64)
def taps(x: Array[i32, N], weights: Array[i32, K], shift: i64, out: Mut[i32, N]):
    i, total = lw.global_idx.x, i32(0)
    for k in range(3):
        # Only the lane's own condition shows that `weights[shift + k]` is in bounds.
        if 0 <= i + k - 1 < N and 0 <= shift + k <= i and i < K:
            total += x[i + k - 1] * weights[shift + k]
    if i < N:
        out[i] = total


def test_a_branch_that_no_lane_takes_reads_nothing(machine):
    kernel, x, weights = taps.options(), *(between_guard_pages(70, at_end=at_end) for at_end in (False, True))
    for shift in (0, -1, 68, 2**40):
        kernel(x, weights, shift, out := np.zeros(70, np.int32))
        terms = [
            [x[i + k - 1] * (shift + k) for k in range(3) if 0 < i + k <= 70 and 0 <= shift + k <= i] for i in range(70)
        ]
        assert out.tolist() == list(map(sum, terms))


def test_the_taps_are_unrolled_and_predicated(monkeypatch):
    outcomes, predicate = [], regions.predicate
    monkeypatch.setattr(regions, "predicate", lambda *args: outcomes.append(predicate(*args)) or outcomes[-1])
    generate(lowered_ir(taps, "cpu"), CpuModel(AVX2.triple, "x86-64-v4", f"{AVX2.features},+avx512bw"))
    assert sum(outcomes) == 3
