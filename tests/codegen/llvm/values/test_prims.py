"""Division of consecutive integers by one number, which the CPU does once for a warp where it can."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import Out


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_neighbours_divided_by_one_number(dtype):
    scalar = {np.int32: lw.i32, np.uint32: lw.u32, np.int64: lw.i64}[dtype]

    @lw.kernel(block=64, grid=2)
    def divide(first: scalar, by: scalar, out: Out[scalar, 4, 128]):
        i = lw.global_idx.x
        v = first + scalar(i)
        out[0, i], out[1, i], out[2, i], out[3, i] = v // by, v % by, v // 1000, (first - scalar(i)) % by

    limits, steps = np.iinfo(dtype), np.arange(128, dtype=dtype)
    for first in (0, 990, limits.max - 40, limits.min + 40, *[-70] * (limits.min < 0)):
        for by in (1, 31, 32, 50, 1000, limits.max, *[-1, -50, limits.min] * (limits.min < 0)):
            up, down, by = dtype(first) + steps, dtype(first) - steps, dtype(by)
            with np.errstate(over="ignore"):
                np.testing.assert_array_equal(divide(first, by), [up // by, up % by, up // 1000, down % by])


@pytest.mark.parametrize("scalar", [lw.i32, lw.u32], ids=str)
def test_any_integers_divided_by_one_number(scalar):
    @lw.kernel(block=64, grid=4)
    def divide(x: lw.Array[scalar, 256], by: scalar, out: Out[scalar, 2, 256]):
        i = lw.global_idx.x
        out[0, i], out[1, i] = divmod(x[i], by)

    random, dtype = np.random.default_rng(0), scalar.dtype
    edges = [sign * (2**power + gap) for power in range(33) for gap in (-1, 0, 1) for sign in (1, -1)]
    for by in np.array([*edges, *random.integers(0, 2**32, 300) >> random.integers(0, 30, 300)]).astype(dtype):
        if by:
            multiples = random.integers(0, 2**32, 29).astype(dtype).astype(np.int64) // int(by) * int(by)
            x = np.r_[edges, multiples, multiples - 1].astype(dtype)
            with lw.target("cpu"), np.errstate(over="ignore"):
                np.testing.assert_array_equal(divide(x, by), np.divmod(x, by))


@pytest.mark.parametrize("divisor", [3, 7, 100])
def test_adjacent_integers_over_a_small_constant(target, divisor):
    @lw.kernel(block=64, grid=2)
    def split(start: lw.i16, out: lw.Out[lw.i64, 4, 128]):
        i = lw.global_idx.x
        out[0, i], out[1, i] = divmod(start - 5 * i, divisor)
        if i >= 9:
            out[2, i], out[3, i] = divmod(i - 9, divisor)

    i = np.arange(128)
    for start in (-77, 300):
        expected = *np.divmod(start - 5 * i, divisor), *np.divmod(np.maximum(i - 9, 0), divisor)
        np.testing.assert_array_equal(split(start), expected)
