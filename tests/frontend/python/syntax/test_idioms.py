"""What Python programmers write without thinking, against plain Python and NumPy."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Out, f32, i32, i64, u32, u64

n, m = lw.sizes("n m")
once, one_warp = lw.kernel(block=1, grid=1), lw.kernel(block=32, grid=1)
WEIGHTS = (1.0, -2.0, 0.5)


def test_enumerate_zip_and_reversed(target):
    @lw.kernel(block=1, grid=1, strict=True)
    def k(x: Array[f32, n], y: Array[f32, m], rgb: Array[f32, 3], out: Out[f32, 4]) -> None:
        for j, (a, b) in enumerate(zip(x, reversed(y), strict=False), 1):
            out[0] += j * a * b
        for weight, v in zip(WEIGHTS, rgb, strict=True):
            out[1] += weight * v
        for j, weight in enumerate(reversed(WEIGHTS)):
            out[2] += weight * rgb[j]
        for j in reversed(range(n)):
            out[3] = out[3] * 0.5 + x[j]

    x, y, rgb = floats(5), floats(4, seed=1), floats(3, seed=2)
    close(k(x, y, rgb), [x[:4] * y[::-1] @ [1, 2, 3, 4], rgb @ WEIGHTS, rgb[::-1] @ WEIGHTS, x @ 0.5 ** np.arange(5)])


def test_a_strict_zip_checks_its_lengths(target):
    @once
    def k(x: Array[f32, n], y: Array[f32, m], out: Out[f32, 1]) -> None:
        for a, b in zip(x, y, strict=True):
            out[0] += a * b

    with fails(lw.KernelError, "assertion", "different lengths"):
        k(floats(2), floats(3))


def test_ranges_of_any_ends_are_reversed_and_counted(target):
    def digits(a, b, out):
        for j in reversed(range(a, b, 3)):
            out[0] = out[0] * 10 + j
        for j in reversed(range(b, a, -2)):
            out[1] = out[1] * 10 + j
        for count, j in enumerate(range(b, a, -3), 1):
            out[2] += count * j

    compiled = lw.func(digits)

    @once
    def k(a: i32, b: u32, out: Out[i64, 3]) -> None:
        compiled(a, b, out)

    for a, b in np.ndindex(6, 8):
        digits(a - 2, b, expected := [0, 0, 0])
        same(k(a - 2, b), expected)


def test_a_range_beyond_i64_fails(target):
    @once
    def k(seed: u64, out: Out[i64, 1]) -> None:
        for _ in range(seed, seed + 4):
            out[0] += 1

    same(k(2**62), [4])
    with fails(lw.KernelError, "assertion", "no i64"):
        k(2**63 - 2)


def test_unpacking_divmod_size_and_spelt_floats(target):
    @once
    def k(a: Array[i32, 2, 3], out: Out[i64, 3], low: Out[f32, 1]) -> None:
        (first, _, _), (_, _, last) = a
        out[0], out[1] = divmod(first, last)
        out[2], low[0] = a.size, float("-inf")

    out, low = k(np.int32([[-7, 0, 0], [0, 0, 2]]))
    same(out, [-4, 1, 6])
    same(low, [-np.inf])


def test_a_negative_index_that_a_parameter_gives_is_computed():
    @lw.func
    def before(x, j):
        return x[j - 1]

    @once
    def k(x: Array[f32, 4], out: Out[f32, 1]) -> None:
        out[0] = before(x, 0)  # refused

    with refused("out-of-bounds"):
        lw.check(k)


def test_a_sum_that_starts_at_zero_keeps_its_type_through_a_collective(target):
    @one_warp
    def k(x: Array[i32, n], out: Out[i32, 3]) -> None:
        total = 0
        for j in range(lw.lane_idx, n, 32):
            total += x[j]
        total = lw.warp().reduce_sum(total)
        twice = 0
        twice += total * 2
        out[0], out[1] = total, twice
        out[2] = lw.warp().reduce_sum(1 if lw.lane_idx < 5 else 0)

    x = ints(100)
    same(k(x), [x.sum(), 2 * x.sum(), 5])


def test_a_refused_helper_gives_one_error():
    @lw.func
    def broken(v):
        return {v}

    @once
    def k(out: Out[f32, 1]) -> None:
        out[0] = broken(1.0)

    with pytest.raises(lw.CompileError) as caught:
        lw.check(k)
    assert [found.code for found in caught.value.diagnostics] == ["unsupported"]
