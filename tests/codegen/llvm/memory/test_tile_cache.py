"""Transposed tiles that a worker keeps for later warps."""

from typing import TypeVar

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, i32

n, m, p = lw.sizes("n m p")
T = TypeVar("T")


@lw.kernel(threads=n * m)
def lower_products(a: Array[T, n, p], b: Array[T, m, p], out: Out[i32, n, m]):
    i, j = divmod(lw.global_idx.x, m)
    if i < n and j <= 3 * i:
        total = i32(0)
        for k in range(p):
            total += i32(a[i, k]) * i32(b[j, k])
        out[i, j] = total


def check(rows, columns, length, dtype=np.int32):
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, (count, length)).astype(dtype) for count in (rows, columns))
    is_kept = np.arange(columns) <= 3 * np.arange(rows)[:, None]
    np.testing.assert_array_equal(lower_products(a, b), is_kept * (a.astype(np.int32) @ b.T))
    assert "cached tiles of b" in lower_products.source("schedule", a, b)


def test_a_small_product(target):
    check(9, 20, 19)


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
def test_tiles_that_fit_and_tiles_that_do_not(dtype):
    with lw.target("cpu"):
        for shape in ((400, 150, 53), (400, 150, 53), (200, 500, 400)):
            check(*shape, dtype)
