"""The 8-bit floats, against ml_dtypes, and atomic sums of the 16-bit ones."""

import numpy as np
import pytest
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, Mut, Out, bf16, f8e4m3, f8e5m2, f16, f32, f64, i32

n = lw.size("n")


def same_bits(actual, expected):
    same(actual.view(f"u{actual.itemsize}"), expected.view(f"u{expected.itemsize}"))


def hard_cases(small):
    """Every value of the type, every tie between two, their neighbours in f32 and f64, and both ends."""
    values = np.arange(128, dtype=np.uint8).view(small.dtype).astype(np.float64)
    finite = values[np.isfinite(values)]
    finite = np.append(finite, 2 * finite[-1] - finite[-2])
    points = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, [1e-40, 1e-300, 1e30, np.inf, np.nan]])
    around = np.concatenate([points * (1 + step) for step in (0, 2**-23, -(2**-23), 2**-50, -(2**-50))])
    return np.concatenate([around, -around])


@pytest.mark.parametrize("small", [f8e4m3, f8e5m2])
def test_conversions_give_the_bits_of_ml_dtypes(target, small):
    @lw.kernel(threads=n)
    def convert(
        a: Array[f64, n], b: Array[f32, n], c: Array[small, 256], narrow: Out[small, 3, n], wide: Out[f32, 256]
    ) -> None:
        i = lw.global_idx.x
        if i < n:
            narrow[0, i], narrow[1, i], narrow[2, i] = small(a[i]), b[i], small(i - 600)
        if i < 256:
            wide[i] = c[i]

    a, codes = hard_cases(small), np.arange(256, dtype=np.uint8).view(small.dtype)
    narrow, wide = convert(a, a.astype(np.float32), codes)
    given = a, a.astype(np.float32), np.arange(len(a)) - 600
    same_bits(narrow, np.stack([each.astype(small.dtype) for each in given]))
    same_bits(wide, codes.astype(np.float32))


def test_they_are_stored_moved_and_passed_like_other_types(target):
    @lw.kernel(block=32, grid=1)
    def f(x: Array[f8e4m3, 32], scale: f8e5m2, y: Out[f8e5m2, 32], count: Out[i32, 1]) -> None:
        t, s = lw.thread_idx.x, lw.shared(f8e4m3, 32)
        s[t] = x[t] if t else f8e4m3(0.3)
        lw.sync_threads()
        y[t] = lw.warp().shuffle_xor(s[31 - t], 1) * scale
        if s[t] == 0.3:
            lw.atomic_add(count, 0, i32(s[1]))

    x = np.arange(32, dtype=np.float32).astype(f8e4m3.dtype)
    y, count = f(x, 1.5)
    x[0] = 0.3
    same_bits(y, (x[::-1][np.arange(32) ^ 1].astype(np.float32) * 1.5).astype(f8e5m2.dtype))
    assert count[0] == 1


def test_array_functions_take_them(target):
    @lw.parallel
    def quantised(x: Array[f32, n]) -> tuple[Array[f8e4m3, n], f32]:
        q = lw.map(lambda v: f8e4m3(v), x)
        return lw.sort(q), lw.sum(q)

    x = ints(300).astype(np.float32)
    ordered, total = quantised(x)
    same_bits(ordered, np.sort(x).astype(f8e4m3.dtype))
    assert total == x.astype(f8e4m3.dtype).astype(np.float32).sum()


@pytest.mark.parametrize("half", [f16, bf16])
def test_atomic_sums_of_halves(target, half):
    @lw.kernel(block=64, grid=3)
    def f(where: Array[lw.Index[7], 192], bins: Out[half, 7], row: Mut[half, 65], tickets: Out[half, 3, 64]) -> None:
        t, count = lw.thread_idx.x, lw.shared(half, 1)
        if t == 0:
            count[0] = 0.0
        lw.sync_threads()
        tickets[lw.block_idx.x, t] = lw.atomic_add(count, 0, 1.0)
        lw.atomic_add(bins, where[lw.global_idx.x], 0.5)
        lw.atomic_sub(row, t + 1, f32(t))
        lw.atomic_add(row, 0, 1.0)

    where, row = ints(192, low=0, high=7, dtype=np.int64), np.zeros(65, half.dtype)
    row[0] = big = 2048 if half is f16 else 256
    bins, tickets = f(where, row=row)
    same(bins.astype(np.float32), np.bincount(where) / 2)
    same(np.sort(tickets.astype(np.float32)), np.tile(np.arange(64), (3, 1)))
    # Each sum is rounded, so ones are lost on a large total.
    same(row.astype(np.float32), [big, *(-3 * np.arange(64))])
