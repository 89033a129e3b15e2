"""Atomics whose results are unused, which each CPU worker accumulates in a private copy of the array."""

from typing import TypeVar

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, f32, i32, u32

n, m, p = lw.sizes("n m p")
T = TypeVar("T")
UFUNCS = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, np.float32) for name in UFUNCS),
        ("min", np.uint32),
        ("max", np.int64),
        *((name, np.int32) for name in BITWISE),
    ],
)
def test_each_operation_keeps_what_was_there(name, dtype):
    atomic, ufunc = getattr(lw, f"atomic_{name}"), (UFUNCS | BITWISE)[name]

    @lw.kernel(block=64, threads=n)
    def gather(x: Array[T, n], rows: Array[i32, n], table: Mut[T, m, p], whole: Mut[T, 1]):
        i = lw.global_idx.x
        if i < n:
            atomic(table, (rows[i], i % p), x[i])
            atomic(whole, 0, x[i])

    random = np.random.default_rng(0)
    # Many threads, a table with more elements than there are threads, and one with none.
    for count, height in ((200_001, 9), (100, 900), (0, 0)):
        x = random.integers(-50, 50, count).astype(dtype)
        rows = random.integers(0, 8, count, np.int32)
        memory, whole = random.integers(-50, 50, (6, height)).astype(dtype), np.array([7], dtype)
        expected = memory.copy()
        ufunc.at(expected[::-2].T, (rows, np.arange(count) % 3), x)
        gather(x, rows, memory[::-2].T, whole)
        np.testing.assert_array_equal(memory, expected)
        assert whole == ufunc.reduce(x, initial=7)


def test_nan_passes_and_untouched_elements_keep_their_bits(target):
    @lw.kernel(block=32, grid=1)
    def touch(x: Array[f32, 32], sums: Mut[f32, 2], highest: Mut[f32, 2]):
        lw.atomic_add(sums, 0, x[lw.thread_idx.x])
        lw.atomic_max(highest, 0, x[lw.thread_idx.x])

    x, sums, highest = np.ones(32, np.float32), np.float32([0, -0.0]), np.float32([0, -np.inf])
    x[5] = np.nan
    touch(x, sums, highest)
    assert np.isnan([sums[0], highest[0]]).all()
    assert np.signbit(sums[1]) and highest[1] == -np.inf


def test_mixed_operations_keep_their_order(target):
    @lw.kernel(block=1, grid=1)
    def mixed(out: Mut[u32, 1], seen: Mut[u32, 2]):
        lw.atomic_add(out, 0, 5)
        lw.atomic_min(out, 0, 3)
        lw.atomic_add(out, 0, 10)
        lw.atomic_add(seen, 0, 4)
        seen[1] = seen[0]

    out, seen = np.zeros(1, np.uint32), np.zeros(2, np.uint32)
    mixed(out, seen)
    assert (out.tolist(), seen.tolist()) == ([13], [4, 4])


@pytest.mark.parametrize(("name", "dtype"), [("add", np.float32), ("sub", np.float64), ("max", np.int32)])
def test_rows_before_and_after_a_worker_makes_its_copy(name, dtype):
    atomic, ufunc = getattr(lw, f"atomic_{name}"), UFUNCS[name]

    @lw.kernel(block=64, grid=n)
    def scatter_rows(x: Array[T, n, p], rows: Array[i32, n], table: Mut[T, m, p]):
        for j in range(lw.thread_idx.x, p, 64):
            atomic(table, (rows[lw.block_idx.x], j), x[lw.block_idx.x, j])

    random = np.random.default_rng(0)
    # Too few updates for a copy, and enough. A width of 101 gives rows of every alignment, and partial warps.
    for count, height in ((20, 3000), (3000, 20)):
        x, rows = random.integers(-50, 50, (count, 101)).astype(dtype), random.integers(0, 19, count, np.int32)
        table = random.integers(-50, 50, (height, 101)).astype(dtype)
        expected = table.copy()
        ufunc.at(expected, rows, x)
        scatter_rows(x, rows, table)
        np.testing.assert_array_equal(table, expected)
    assert "private copies: table\n" in scatter_rows.source("schedule", x, rows, table)


def test_adjacent_atomics_on_shared_memory(target):
    @lw.kernel(block=96, grid=1)
    def fold(x: Array[i32, 96], out: Mut[i32, 32]):
        t, sums = lw.thread_idx.x, lw.shared(i32, 32)
        if t < 32:
            sums[t] = 1
        lw.sync_threads()
        if x[t] > 0:
            lw.atomic_add(sums, t % 32, x[t])
        lw.sync_threads()
        if t < 32:
            out[t] = sums[t]

    x, out = np.random.default_rng(0).integers(-9, 9, 96, np.int32), np.zeros(32, np.int32)
    fold(x, out)
    np.testing.assert_array_equal(out, 1 + x.clip(0).reshape(3, 32).sum(0))
