"""Products with a few columns, and a thread for each output."""

import numpy as np
import pytest
from support.expect import same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m = lw.sizes("n m")


def linear_of(outputs, block):
    @lw.kernel(block=block, threads=n * outputs)
    def linear(x: Array[i32, n, m], w: Array[i32, outputs, m], bias: Array[i32, outputs], out: Out[i32, n, outputs]):
        i = lw.global_idx.x
        if i < n * outputs:
            r, o = i // outputs, i % outputs
            total, largest = bias[o], i32(r)
            for k in range(m):
                total += x[r, k] * w[o, k]
                largest = max(largest, x[r, k] - w[o, k])
            out[r, o] = total + largest + i32(lw.thread_idx.x)

    return linear


def check(kernel, outputs, block, rows, length):
    random = np.random.default_rng(0)
    x, w, bias = (random.integers(-99, 99, shape, np.int32) for shape in ((rows, length), (outputs, length), outputs))
    largest = np.maximum((x[:, None] - w).max(2, initial=0), np.arange(rows)[:, None])
    threads = np.arange(rows * outputs).reshape(rows, outputs) % block
    same(kernel(x, w, bias), np.int32(x @ w.T + bias + largest + threads))


def test_rows_that_straddle_blocks(target):
    check(linear_of(5, 64), 5, 64, 27, 19)


@pytest.mark.parametrize(("outputs", "block"), [(2, 128), (3, 256), (7, 96)])
def test_each_lane_takes_a_row(outputs, block):
    with forced() as schedules:
        kernel = linear_of(outputs, block)
        for rows, length in (1, 40), (203, 37), (64, 0):
            check(kernel, outputs, block, rows, length)
    assert "jam outputs" in schedules[0].passes


@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
def test_a_launch_that_ends_within_a_row_keeps_the_order_of_each_sum():
    @lw.kernel(block=128, grid=1)
    def sums(x: Array[f32, n, m], w: Array[f32, m, 10], out: Mut[f32, n, 10]):
        r, o = lw.global_idx.x // 10, lw.global_idx.x % 10
        if r < n:
            total = 0.0
            for k in range(m):
                total += x[r, k] - w[k, o]
            out[r, o] = total

    random = np.random.default_rng(0)
    x, w = random.random((20, 50), np.float32), random.random((50, 10), np.float32)
    with forced() as schedules:
        sums(x, w, out := np.zeros((20, 10), np.float32))
    expected = (x[:, :, None] - w).cumsum(1)[:, -1]
    expected.flat[128:] = 0
    np.testing.assert_array_equal(out, expected)
    assert "jam outputs" in schedules[0].passes


def test_a_row_that_the_kernel_writes_is_left_alone():
    @lw.kernel(block=128, threads=n * 4)
    def sums(x: Mut[i32, n, m + 4], w: Array[i32, 4, m]):
        r, o = lw.global_idx.x // 4, lw.global_idx.x % 4
        if r < n:
            total = i32(0)
            for k in range(m):
                total += x[r, k] * w[o, k]
            x[r, m + o] = total

    x, w = np.ones((40, 24), np.int32), np.arange(80, dtype=np.int32).reshape(4, 20)
    with forced() as schedules:
        sums(x, w)
    assert (x[:, 20:] == w.sum(1)).all() and "jam outputs" not in schedules[0].passes
