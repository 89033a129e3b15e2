"""The CPU's sort of bare numbers gives the very bits that NumPy's stable sort does."""

from typing import TypeVar

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, f32, i32, i64
from lanewise.library.combinators import LONG_FOR_WIDE_NETWORKS, SHORTEST_FOR_NETWORKS

T, n, m = TypeVar("T"), lw.size("n"), lw.size("m")


@lw.parallel
def ordered(x: Array[T, n]) -> Array[T, n]:
    return lw.sort(x)


def any_bits(dtype, length, distinct=5000):
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    pool = np.frombuffer(rng.bytes(distinct * dtype.itemsize), dtype).copy()
    if dtype.kind == "f":
        pool[:7] = 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.finfo(dtype).smallest_subnormal
    else:
        pool[:3] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0
    return rng.choice(pool, length)


def assert_sorts(x):
    assert ordered(x).tobytes() == x[np.argsort(x, kind="stable")].tobytes()


@pytest.mark.parametrize("dtype", ["int16", "uint64", "float32", "float64"])
def test_each_type(dtype):
    with lw.target("cpu"):
        for length in (SHORTEST_FOR_NETWORKS, 321, 16_384, 32_768, 32_769, 65_537, 170_003):
            assert_sorts(any_bits(dtype, length))
            assert_sorts(any_bits(dtype, length, distinct=7))


def test_each_target(target):
    assert_sorts(any_bits("int32", 333, distinct=20))


def test_warps_of_64_lanes():
    with lw.target("cpu", warp_size=64):
        assert_sorts(any_bits("int32", 70_001))


def test_the_passes_do_not_depend_on_the_data():
    rising = np.arange(100_000, dtype=np.int32)
    with lw.target("cpu"):
        for x in (rising, rising[::-1].copy(), np.minimum(rising, rising[::-1]), np.full_like(rising, 2**31 - 1)):
            assert_sorts(x)
            # Four tiles are sorted, and merged twice.
            assert lw.plan(ordered, x).launches == 3


def test_short_keys_are_merged_with_their_positions_unless_one_pass_will_do():
    @lw.parallel
    def order(x: Array[i32, n]):
        return lw.sort(lw.indices(x), key=lambda i: x[i])

    wide, narrow = any_bits("int32", 1000), any_bits("int32", LONG_FOR_WIDE_NETWORKS) >> 25
    with lw.target("cpu"):
        for x in (wide, narrow):
            np.testing.assert_array_equal(order(x), np.argsort(x, kind="stable"))
        assert lw.plan(order, wide).launches <= 5


def test_zeros_and_nans_without_the_other():
    with lw.target("cpu"):
        for pool in ([-0.0], [np.nan, -np.nan], [-1, -2], [0.0, -0.0, -1], [1, np.nan, -np.nan], [0.0, 1]):
            assert_sorts(np.random.default_rng(0).choice(np.float32(pool), 1000))


def test_views_maps_loops_and_rows():
    @lw.parallel
    def mixed(x: Array[i32, n], rows: Array[i32, m, n], steps: i64):
        y = x
        for _ in range(steps):
            y = lw.sort(y * 7 % 1009)
        return y, lw.sort(x[x > 100]), lw.sort(rows[1]), lw.map(lw.sort, rows), x + 0

    rows = np.random.default_rng(0).integers(0, 1000, (3, 700), np.int32)
    x = y = rows.ravel()[::-3]
    for _ in range(300):
        y = np.sort(y * 7 % 1009)
    with lw.target("cpu"):
        found = mixed(x, rows, 300)
    for got, expected in zip(found, (y, np.sort(x[x > 100]), np.sort(rows[1]), np.sort(rows), x), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_a_failed_check_in_the_keys_is_raised():
    @lw.parallel
    def gathered(x: Array[f32, n], at: Array[i32, m]):
        return lw.sort(x[at])

    with lw.target("cpu"), pytest.raises(lw.KernelError, match="out-of-bounds"):
        gathered(np.ones(999, np.float32), np.arange(1000, dtype=np.int32))
