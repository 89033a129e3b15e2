"""Loops with barriers that the whole block runs, around plain loops over its warps."""

import numpy as np
import pytest
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, i32, i64
from lanewise.codegen.llvm.schedule.record import Suspension
from lanewise.codegen.llvm.source import schedule_of

n = lw.size("n")


def scheduled(kernel):
    return schedule_of(lowered_ir(kernel, "cpu"))


@lw.kernel(block=70, grid=n + 1)
def rotate(ranges: Array[i64, n, 3], out: Out[i64, n, 70]):
    row, t, held = lw.block_idx.x, lw.thread_idx.x, lw.shared(i64, 70)
    if row >= n:
        return
    a, b = i64(t), i64(1)
    for i in range(ranges[row, 0], ranges[row, 1], ranges[row, 2]):
        for k in range(row):
            held[t] = a + i % 5
            lw.sync_threads()
            a, b = b, held[(t + 33) % 70] + k
            lw.sync_threads()
        a += lw.sync_threads_count(b > 40)
    out[row, t] = a - 2 * b


def test_nested_loops_over_any_range(target):
    big = 2**63 - 1
    ranges = np.array([[0, 3, 1], [9, -2, -4], [5, 5, 1], [2, 7, -1], [big - 5, big, 3], [-big, big, big]])
    expected = []
    for row, bounds in enumerate(ranges.tolist()):
        a, b = np.arange(70), np.ones(70, np.int64)
        for i in range(*bounds):
            for k in range(row):
                a, b = b, np.roll(a + i % 5, -33) + k
            a = a + (b > 40).sum()
        expected.append(a - 2 * b)
    same(rotate(ranges), expected)
    assert [loop.by_block for loop in scheduled(rotate).loops.values()] == [True, True]


def test_idle_warps_skip_a_tree_within_a_loop(target):
    @lw.kernel(block=128, grid=2)
    def sums(x: Array[i32, n, 128], out: Out[i32, n]):
        t, held = lw.thread_idx.x, lw.shared(i32, 128)
        for row in range(lw.block_idx.x, n, lw.grid_dim.x):
            held[t] = x[row, t]
            lw.sync_threads()
            stride = 64
            while stride > 0:
                if t < stride:
                    held[t] += held[t + stride]
                lw.sync_threads()
                stride //= 2
            if t == 0:
                out[row] = held[0]
            lw.sync_threads()

    x = np.random.default_rng(0).integers(0, 99, (5, 128), np.int32)
    same(sums(x), x.sum(1))
    assert scheduled(sums).active_warps == (4, 4, 2, *[1] * 8)


@pytest.mark.parametrize("limit", [1, 1000])
def test_a_loop_that_ends_on_data_keeps_its_coroutines(target, limit):
    @lw.kernel(block=64, grid=1)
    def double(rounds: i32, limit: i32, out: Out[i32, 64]):
        value = i32(lw.thread_idx.x)
        for _ in range(rounds):
            if lw.sync_threads_or(value > limit):
                break
            value *= 2
        out[lw.thread_idx.x] = value

    same(double(3, limit), np.arange(64) * (1 if limit == 1 else 8))
    assert scheduled(double).suspension is Suspension.COROUTINES
