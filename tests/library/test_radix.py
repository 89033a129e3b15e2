"""`lw.sort` of long arrays of numbers agrees with NumPy's stable sort."""

from typing import TypeVar

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, f32, f64, i32, i64
from lanewise.library.radix import SHORTEST_ARRAY

T, n = TypeVar("T"), lw.size("n")
LENGTH = SHORTEST_ARRAY + 77


@lw.parallel
def order(x: Array[T, n]) -> Array[i64, n]:
    return lw.sort(lw.indices(x), key=lambda i: x[i])


@lw.parallel
def ordered(x: Array[f32, n]) -> Array[f32, n]:
    return lw.sort(x, key=lambda v: f64(v))


def keys_of(dtype):
    """Any bits, with many repeats, and the extremes."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(LENGTH) < 0.5
    pool = np.frombuffer(rng.bytes(3000 * dtype.itemsize), dtype).copy()
    if dtype.kind == "f":
        pool[:7] = 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.finfo(dtype).smallest_subnormal
    else:
        pool[:3] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0
    return rng.choice(pool, LENGTH)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_each_type_of_key(dtype):
    x = keys_of(dtype)
    with lw.target("cpu"):
        np.testing.assert_array_equal(order(x), np.argsort(x, kind="stable"))


def test_a_narrow_range_takes_one_pass(target):
    x = np.random.default_rng(0).integers(-100, 100, LENGTH, np.int32) << 16
    np.testing.assert_array_equal(order(x), np.argsort(x, kind="stable"))
    if target == "cpu":
        assert lw.plan(order, x).launches <= 8


def test_zeros_and_nans_keep_their_bits_and_their_order():
    with lw.target("cpu"):
        for x in (keys_of("float32"), np.resize(keys_of("float32"), 600_001), np.full(LENGTH, -0.0, np.float32)):
            assert ordered(x).tobytes() == x[np.argsort(x, kind="stable")].tobytes()
        assert "width: 1\n" in ordered.source("schedule")


def test_keys_with_no_written_type():
    @lw.parallel
    def thirds(x: Array[i32, n]):
        return lw.sort(x / 3), lw.sort(x, key=lambda v: -v / 7)

    x = keys_of("int32") >> 1
    with lw.target("cpu"):
        rising, falling = thirds(x)
    np.testing.assert_array_equal(rising, np.sort(x / 3))
    np.testing.assert_array_equal(falling, np.sort(x)[::-1])
