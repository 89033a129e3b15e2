"""Numbers with no written type: Python floats, booleans in arithmetic, and wide sums, against CPython and NumPy."""

import math
from operator import add
from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Out, bf16, boolean, f16, f32, f64, i32, i64, u8, u32

n = lw.size("n")
each = lw.kernel(block=32, threads=n)
once = lw.kernel(block=1, grid=1)
T = TypeVar("T")


def exact(actual, expected):
    close(actual, expected, rtol=1e-13, atol=0)


@lw.func
def rate(v):
    if v > 0.5:
        return 0.1
    return 0.3


@lw.func
def halved(v: T) -> T:
    v = v / 2
    return v


def test_a_python_float_stays_one_through_loops_branches_and_helpers(target):
    @once
    def k(terms: i64, x: Array[f32, 1], out: Out[f64, 5], single: Out[f32, 2]) -> None:
        s, decay, pair = 0.0, 1, (0.0, 0)
        for j in range(1, terms):
            s += 1 / (j * j)
            decay *= 0.999
            pair = pair[0] + 0.1, pair[1] + 0.7
        dt = 0.2
        dt = math.sqrt(dt / 2)
        out[0], out[1], out[2], out[3], out[4] = s, decay, pair[0] - pair[1], rate(x[0]) * dt, halved(0.1 * terms)
        single[0], single[1] = decay * x[0], halved(0.1) * x[0]

    out, single = k(500, np.ones(1, np.float32))
    basel = sum(1 / (j * j) for j in range(1, 500))
    exact(out, [basel, 0.999**499, sum([0.1] * 499) - sum([0.7] * 499), 0.1 * math.sqrt(0.1), 25])
    same(single, np.float32([0.999**499, 0.05]))


def test_a_python_float_stays_one_through_collectives(target):
    @lw.kernel(block=64, grid=1)
    def k(x: Array[f32, 1], out: Out[f64, 3], single: Out[f32, 1]) -> None:
        own = lw.thread_idx.x / 7
        total, largest = lw.block().reduce_sum(own), lw.block().reduce(lambda a, b: max(a, b), own)
        moved = lw.warp().shuffle((own, 0.1), 3)
        if lw.thread_idx.x == 0:
            out[0], out[1], out[2], single[0] = total, largest, moved[0] + moved[1], total * largest * moved[1] * x[0]

    out, single = k(np.ones(1, np.float32))
    exact(out, [288, 9, 3 / 7 + 0.1])
    close(single, [259.2])


def test_a_python_float_stays_one_through_combinators(target):
    @lw.parallel
    def f(t: Array[i64, n], x: Array[f32, n]):
        mean = lw.sum(t) / n
        steps = lw.replicate(n, 0.0)
        for _ in range(3):
            steps = steps + 0.1
        clock = lw.scan(add, 0.0, steps)
        return lw.sum((t - mean) * (t - mean)) / n, clock, x * clock, lw.max(lw.sort(t / 3))

    t = np.arange(1000) + 1_700_000_000
    variance, clock, scaled, last = f(t, np.ones(1000, np.float32))
    close(variance, t.var(), rtol=1e-9)
    exact(clock, np.cumsum(np.full(1000, 0.1 + 0.1 + 0.1)))
    assert scaled.dtype == np.float32 and last == t[-1] / 3


def test_an_array_of_python_floats_takes_the_type_that_a_loop_gives_it(target):
    @lw.parallel
    def f(x: Array[f32, n], steps: i64):
        u = lw.replicate(n, 0.0)
        for _ in range(steps):
            u = 0.5 * u + x
        return u

    assert f(floats(9), 2).dtype == np.float32
    close(f(floats(9), 2), 1.5 * floats(9))


def test_an_integer_or_a_boolean_stays_one_until_paths_join(target):
    @once
    def k(t: Array[i64, 1], h: Array[f16, 1], turns: i64, whole: Out[i64, 3], real: Out[f64, 3]) -> None:
        v, flag, half = t[0], t[0] < 0, h[0]
        whole[0], whole[1] = v % 10, ~flag
        v = v / 1000
        w = t[0] % 10
        for _ in range(turns):
            w /= 3
            flag += 2
            if turns > 1:
                half = 5001
        whole[2], real[0], real[1], real[2] = flag, v, w, half

    whole, real = k(np.int64([2**60 + 1]), np.float16([1]), 2)
    same(whole, [(2**60 + 1) % 10, 1, 4])
    same(real, [(2**60 + 1) / 1000, 7 / 3 / 3, 5001])


def test_booleans_compute_in_64_bits_unless_they_meet_a_type(target):
    @lw.kernel(block=32, grid=1)
    def k(x: Array[f32, 50], seed: u32, wide: Out[i64, 3], hashed: Out[u32, 1]) -> None:
        bits, h = 0, seed
        for j in range(50):
            bits |= (x[j] > 0) << j
            code = (x[j] > 0) << 1 | (x[j] > 2)
            h = h * 31 + code
        votes = lw.warp().reduce_sum(x[lw.lane_idx] > 0)
        if lw.lane_idx == 0:
            wide[0], wide[1], wide[2], hashed[0] = bits, ((x[0] > 0) + (x[1] > 0)) * 2**31, votes << 30, h

    wide, hashed = k(np.ones(50, np.float32), 7)
    same(wide, [2**50 - 1, 2**32, 2**35])
    same(hashed, [(7 * 31**50 + sum(2 * 31**j for j in range(50))) % 2**32])


def test_a_count_goes_into_a_narrow_integer_if_it_fits(target):
    @once
    def k(x: Array[f32, n], count: Out[i32, 3], small: Out[u8, 1]) -> None:
        found, last = 0, 0
        for j in range(n):
            found += x[j] > 0
            last = x[j] > 0
        for j in range(found):
            count[2] = j
        count[0], count[1], small[0] = found, last, found

    count, small = k(np.float32([1, -1, 2]))
    same([*count, *small], [2, 1, 1, 2])
    with fails(lw.KernelError, "overflow", "gives 256 for an element of `small`, which is u8"):
        k(np.ones(256, np.float32))


def test_what_is_computed_from_a_sum_stays_wide(target):
    @lw.parallel
    def wide(x: Array[i32, n, 2]):
        column = x[:, 0]
        return lw.sum(column) - lw.max(column), column - lw.sum(column), lw.sum(lw.sum(x, axis=1)), i32(lw.sum(column))

    @lw.parallel
    def narrow(x: Array[i32, n]) -> tuple[Array[i32, n], Array[i32, n]]:
        return x - lw.sum(x), lw.scan(add, 0, x > 0)

    x = np.full((1000, 2), 3_000_000, np.int32)
    rest, apart, total, wrapped = wide(x)
    same([rest, total, wrapped], [2_997_000_000, 6_000_000_000, x[:, 0].sum(dtype=np.int32)])
    same(apart, np.full(1000, -2_997_000_000))
    same(narrow(ints(50)), [ints(50) - ints(50).sum(), np.cumsum(ints(50) > 0)])
    with fails(lw.KernelError, "overflow"):
        narrow(x[:, 0])


@pytest.mark.parametrize(("half", "dtype"), [(f16, np.float16), (bf16, ml_dtypes.bfloat16)])
def test_a_half_is_compared_in_its_own_type(target, half, dtype):
    @each
    def k(x: Array[half, n], out: Out[boolean, 4, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[0, i], out[1, i], out[2, i], out[3, i] = x[i] == 0.1, 0.2 > x[i], x[i] == (i + 1) / 10, x[i] < 1e300

    same(k(np.array([0.1, 0.2, 0.4], dtype)), [[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]])


def test_a_half_is_still_one_after_abs_or_max(target):
    @lw.kernel(block=32, grid=1)
    def k(x: Array[f16, 32], out: Out[boolean, 32, 4]) -> None:
        i = lw.lane_idx
        v = x[i]
        out[i, 0], out[i, 1] = abs(-v) >= 0.1, (v if v > 0 else 0.0) == 0.1
        out[i, 2], out[i, 3] = lw.warp().reduce_max(v) == 0.1, max(v, 0.3) == 0.3

    assert k(np.full(32, 0.1, np.float16)).all()


def test_a_python_float_leaves_an_array_function_as_an_f32(target):
    @each
    def scale(x: Array[i32, n], by: f32, out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = x[i] * by

    @lw.parallel
    def f(x: Array[i32, n]) -> tuple[f32, f64, f32, Array[f32, n]]:
        mean = lw.sum(x) / n
        return mean, mean, 0.1 if mean > 0 else 0.0, scale(x, 1.0 / n)

    single, double, chosen, scaled = f(np.int32([1, 2, 4]))
    assert (single, double, chosen) == (np.float32(7 / 3), 7 / 3, np.float32(0.1))
    close(scaled, [1 / 3, 2 / 3, 4 / 3])


def test_a_shuffled_constant_needs_no_f64(target):
    @lw.kernel(block=32, grid=1)
    def k(x: Array[f32, 32], out: Out[f32, 32]) -> None:
        i = lw.lane_idx
        out[i] = x[i] * lw.warp().shuffle(0.1 if i < 5 else 0.7, 31 - i)

    same(k(np.ones(32, np.float32)), np.float32([0.7] * 27 + [0.1] * 5))
    assert "double" not in k.source("cuda")


@lw.func
def alternating(i, count):
    sign = 1.0
    for _ in range(i):
        sign = -sign
    return sign


@lw.func
def chosen_in_a_loop(i, count):
    scale = 1.0
    for j in range(count):
        if j == i:
            scale = 0.1
    return scale


@lw.func
def decayed(i, count):
    scale = 1.0
    for _ in range(count):
        scale *= 0.99
    return scale


def scaled_by(factor, **settings):
    helper = factor if hasattr(factor, "function") else lw.func(factor)

    @lw.kernel(block=32, threads=n, **settings)
    def k(x: Array[f32, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = x[i] * helper(i, n)

    @lw.parallel(**settings)
    def mapped(x: Array[f32, n]) -> Array[f32, n]:
        return lw.map(lambda v, i: v * helper(i, n), x, lw.indices(x))

    return k, mapped, [helper.function(i, 40) for i in range(40)]


@pytest.mark.parametrize(
    ("factor", "needs_f64"),
    [
        (lambda i, n: 1.0 / n, False),
        (lambda i, n: 2 * math.pi * i / n, False),
        (lambda i, n: -1 / math.sqrt(n), False),
        (lambda i, n: (i + 0.5) / n, False),
        (lambda i, n: max(0.1 if i % 2 else 0.7, i / n), False),
        (chosen_in_a_loop, False),
        (alternating, False),
        (decayed, True),
        (lambda i, n: (i + 1e9) / n - 2.5e7, True),
        (lambda i, n: math.sin(1e5 * i), True),
        (lambda i, n: i * 1e-50 * 1e50, True),
    ],
)
def test_f64_is_left_only_where_f32_would_differ(target, factor, needs_f64):
    kernel, mapped, expected = scaled_by(factor)
    for definition in (kernel, mapped):
        close(definition(np.ones(40, np.float32)), expected, rtol=1e-6, atol=0)
        assert ("double" in definition.source("cuda")) == needs_f64
    assert "double" not in scaled_by(decayed, fast_math=True)[0].source("cuda")


def test_a_value_that_is_also_needed_in_f64_keeps_its_precision(target):
    @once
    def k(x: Array[f32, n], double: Out[f64, 1], single: Out[f32, 1]) -> None:
        scale = rate(x[0]) / n
        double[0], single[0] = scale, scale * x[0]

    for definition in (k, k.options(fast_math=True)):
        double, single = definition(np.ones(3, np.float32))
        same(double, [0.1 / 3])
        close(single, [0.1 / 3])


@pytest.mark.parametrize("values", [np.arange(96) % 6, [0] * 96, [*range(40), np.nan, 99, np.nan, *range(53)]])
def test_argmin_and_argmax_give_the_first_rank(target, values):
    @lw.kernel(block=96, grid=1)
    def k(x: Array[f32, 96], best: Out[f32, 96, 3], rank: Out[i32, 96, 3]) -> None:
        t, warp = lw.thread_idx.x, lw.warp()
        best[t, 0], rank[t, 0] = lw.block().argmax(x[t])
        best[t, 1], rank[t, 1] = warp.argmin(x[t])
        best[t, 2], rank[t, 2] = warp.tile(8).argmax(x[t])

    x = np.float32(values)
    best, rank = k(x)
    for column, (width, value, where) in enumerate(
        [(96, np.max, np.argmax), (32, np.min, np.argmin), (8, np.max, np.argmax)]
    ):
        same(best[:, column], value(x.reshape(-1, width), axis=1).repeat(width))
        same(rank[:, column], where(x.reshape(-1, width), axis=1).repeat(width))


def test_a_tuple_has_no_largest_among_lanes():
    @lw.kernel(block=32, grid=1)
    def k(x: Array[f32, 32], out: Out[i64, 1]) -> None:
        out[0] = lw.warp().reduce_max((x[lw.lane_idx], lw.lane_idx))[1]  # refused

    with refused("type-mismatch") as caught:
        lw.check(k)
    assert "argmax" in caught.value.diagnostics[0].help
