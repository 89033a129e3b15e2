"""Accesses that are contiguous in most warps, which the CPU finds out at run time or from the arrays' layout."""

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m = lw.sizes("n m")


@lw.kernel(block=(16, 4), threads=(m, n), allow=["data-race"])
def shifted(a: Array[i32, n, m], by: int, clamped: Out[i32, n, m], rolled: Out[i32, n, m]):
    x, y = lw.global_idx.x, lw.global_idx.y
    if 0 < x < m and y < n:
        clamped[y, x] = a[max(y - 1, 0), min(max(x + by, 0), m - 1)]
        rolled[y, (x + by) % m] = a[y, x]


def check_shifted(kernel):
    a = np.arange(5 * 70, dtype=np.int32).reshape(5, 70)
    for by in (-20, 0, 3):
        clamped, rolled = kernel(a, by)
        rows, columns = np.maximum(np.arange(5) - 1, 0), np.clip(np.arange(70) + by, 0, 69)
        np.testing.assert_array_equal(clamped[:, 1:], a[rows][:, columns][:, 1:])
        np.testing.assert_array_equal(rolled, np.roll(a * (np.arange(70) > 0), by, 1))


def test_clamped_and_wrapped_on_each_machine(machine):
    check_shifted(shifted.options())


def test_clamped_and_wrapped(target):
    check_shifted(shifted)


def test_short_rows_with_and_without_gaps(target):
    @lw.kernel(block=32, threads=n)
    def move(x: Mut[f32, n, 3], v: Array[f32, n, 3]):
        i = lw.global_idx.x
        if i < n:
            for k in range(3):
                x[i, k] += v[i, 2 - k]

    for columns in (3, 4, 3):
        memory, v = np.random.default_rng(0).random((2, 71, columns), np.float32)
        expected = memory.copy()
        expected[:70, :3] += v[:70, 2::-1]
        move(memory[:70, :3], v[:70, :3])
        np.testing.assert_array_equal(memory, expected)


def test_a_tiny_table_needs_no_gather(target):
    @lw.kernel(block=64, grid=2)
    def centre(x: lw.Array[lw.i32, 2, 50], means: lw.Array[lw.i32, 2, 3], out: lw.Mut[lw.i32, 2, 50]):
        row, i = lw.block_idx.x, lw.thread_idx.x
        if i < 50:
            out[row, i] = x[row, i] - means[row, i % 3]

    x, means = np.arange(100, dtype=np.int32).reshape(2, 50), np.int32([[5, 7, 11], [13, 17, 19]])
    centre(x, means, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x - means[:, np.arange(50) % 3])
    assert "gather" not in centre.source("llvm")
