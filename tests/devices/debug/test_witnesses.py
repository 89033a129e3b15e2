"""Witnesses are found whatever kinds of parameter a kernel has."""

import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, u8

n, m = lw.sizes("n m")
SOME = 0xFFFF  # A full mask would need no witness.


class Pair(lw.Struct):
    weight: f32
    hits: u8


def refused():
    return fails(lw.CompileError, "divergent-collective")


@pytest.mark.parametrize("element", [lw.boolean, u8, lw.u64, lw.f16, lw.bf16, lw.f64])
def test_arrays_and_scalars_of_each_type(element):
    @lw.kernel(block=(16, 4), threads=(m, n))
    def vote(x: Array[element, n, m], key: element) -> None:
        if x[lw.global_idx.y % n, lw.global_idx.x % m] == key:
            if lw.lane_idx < 16:
                lw.unsafe.warp_any(SOME, True)

    with refused():
        lw.check(vote)


def test_records_indices_and_a_grid_from_the_call():
    @lw.kernel(block=64, requires=[n >= 100, m % (n - 1) == 0])
    def vote(pairs: Mut[Pair, m], at: Array[lw.Index[m], n], first: lw.Index[m], limit: Pair) -> None:
        print(lw.global_idx.x)
        if pairs[at[lw.global_idx.x]].weight > limit.weight + pairs[first].weight:
            if lw.lane_idx < 16:
                lw.unsafe.warp_any(SOME, True)

    with refused():
        lw.check(vote)


def test_segments():
    @lw.kernel(threads=n)
    def rows(starts: Array[i32, n + 1], x: Array[f32, m], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            for j in range(starts[i], starts[i + 1]):
                if lw.lane_idx < 16:
                    out[i] += lw.unsafe.warp_shfl_xor(SOME, x[j], 1)

    with refused():
        lw.check(rows)


def test_a_helper():
    @lw.func
    def vote(v: i32) -> None:
        if v > lw.lane_idx:
            if lw.lane_idx < 16:
                lw.unsafe.warp_any(SOME, True)

    with refused():
        lw.check(vote)


def test_a_kernel_that_is_only_suspected_runs_unless_it_is_strict(target):
    @lw.kernel(block=64, grid=1)
    def total(x: Array[i32, 64], flag: i32, out: Out[i32, 64]) -> None:
        t = lw.thread_idx.x
        if t < 16 and x[t] * x[t] + flag * flag + 1 != 0:
            out[t] = lw.unsafe.warp_reduce_max(SOME, x[t])

    same(total(np.arange(64, dtype=np.int32), 1), [15] * 16 + [0] * 48)
    with fails(lw.CompileError, "unproved"):
        lw.check(total.options(strict=True))
