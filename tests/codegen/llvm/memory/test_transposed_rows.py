"""Threads that each walk along a row, for which the CPU loads and stores transposed tiles."""

import numpy as np
import pytest
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64, u8

n, m = lw.sizes("n m")


def running_sums_of(scalar):
    @lw.kernel(block=48, threads=n)
    def running_sums(a: Mut[scalar, n, m], skip: i64):
        i = lw.global_idx.x
        if i < n and i % 5 != 3:
            total = scalar(0)
            for j in range(skip, m):
                total = scalar(total + a[i, j])
                a[i, j] = total

    return running_sums


def check_running_sums(scalar, widths):
    kernel = running_sums_of(scalar)
    for width in widths:
        whole = np.random.default_rng(width).integers(0, 9, (70, width + 2)).astype(scalar.dtype)
        expected, rows = whole.copy(), np.arange(70) % 5 != 3
        expected[rows, 3:-1] = whole[rows, 3:-1].cumsum(1, scalar.dtype)
        kernel(whole[:, 1:-1], 2)
        np.testing.assert_array_equal(whole, expected)


def test_in_place(target):
    check_running_sums(i32, [37])


@pytest.mark.parametrize("scalar", [u8, f32, i64])
def test_in_place_on_each_machine(machine, scalar):
    check_running_sums(scalar, [1, 7, 15, 16, 17, 18, 34, 53])


def test_ragged_rows_that_end_early(target):
    @lw.kernel(threads=n)
    def sums(starts: Array[i64, n + 1], values: Array[i32, m], out: Out[i32, n]):
        i = lw.global_idx.x
        if i < n:
            total = i32(0)
            for j in range(starts[i], starts[i + 1]):
                if values[j] == 0:
                    break
                total += values[j]
            out[i] = total

    random = np.random.default_rng(0)
    starts = np.r_[0, random.integers(0, 60, 100).cumsum()]
    values = random.integers(0, 50, starts[-1], np.int32)
    expected = [(row * (row != 0).cumprod()).sum() for row in np.split(values, starts[1:-1])]
    np.testing.assert_array_equal(sums(starts, values), expected)


def test_a_row_that_reads_what_it_wrote_and_skips_iterations(target):
    @lw.kernel(threads=n)
    def walk(a: Array[i32, n * m], sums: Mut[i32, n, m], odd: Mut[i32, n, m]):
        i = lw.global_idx.x
        if i < n:
            for j in range(1, m):
                sums[i, j] = sums[i, j - 1] + a[i * m + j]
            for j in range(m):
                if a[i * m + j] % 2 == 0:
                    continue
                odd[i, j] = a[i * m + j]

    a = np.random.default_rng(0).integers(0, 50, (40, 41), np.int32)
    sums, odd = a.copy(), np.zeros_like(a)
    walk(a.ravel(), sums, odd)
    np.testing.assert_array_equal(sums, a.cumsum(1))
    np.testing.assert_array_equal(odd, a * (a % 2))


def test_walking_off_the_end_is_reported(target):
    @lw.kernel(threads=n)
    def sums(a: Array[i32, n, m], count: i64, out: Out[i32, n]):
        i = lw.global_idx.x
        if i < n:
            total = i32(0)
            for j in range(count):
                total += a[i, j]
            out[i] = total

    with pytest.raises(lw.KernelError, match="out-of-bounds"):
        np.asarray(sums(np.ones((40, 20), np.int32), 21))


@pytest.mark.parametrize("scalar", [lw.f16, f32, lw.f64])
def test_rows_that_both_halves_of_a_warp_walk(target, scalar):
    @lw.kernel(block=(16, 4), threads=(n, n))
    def gram(a: Array[scalar, n, m], out: Out[f32, n, n]):
        x, y, total = lw.global_idx.x, lw.global_idx.y, f32(0)
        if x < n and y < n:
            for k in range(m):
                total += f32(a[x, k]) * f32(a[y, k])
            out[x, y] = total

    a = np.random.default_rng(0).integers(0, 9, (35, 37))
    np.testing.assert_array_equal(gram(a.astype(scalar.dtype)), a @ a.T)


def test_lanes_in_several_rows_may_have_loops_of_several_lengths(target):
    source = """__global__ void k(float* y, const float* x, int count, int heads, int length) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= count) return;
        int t = i / heads % length, start = (i % heads * length + t) * length;
        float total = 0;
        for (int j = 0; j <= t; j++) y[start + j] = total += x[start + j];
        for (int j = 0; j < length; j++) if (j > t) y[start + j] = 0;
    }"""
    x, y = np.ones((12, 40, 40), np.float32), np.zeros((12, 40, 40), np.float32)
    lw.load_cuda(source=source).k[8, 64](y, x, 480, 12, 40)
    np.testing.assert_array_equal(y, np.tril(x.cumsum(2)))


def distances_of(scalar):
    @lw.kernel(block=64, threads=n)
    def distances(ends: Array[i32, n, 2], x: Array[scalar, n, m], flat: Array[scalar, n * m], out: Out[scalar, n, 2]):
        i = lw.global_idx.x
        if i < n:
            a, b, first, second = ends[i, 0], ends[i, 1], scalar(0), scalar(0)
            for k in range(m):
                first += abs(x[a, k] - x[b, k])
            for k in range(1, m):
                second += max(flat[a * m + k], 0.5) - flat[b * m + k]
            out[i, 0], out[i, 1] = first, second

    return distances


def check_distances(kernel, scalar, length):
    random = np.random.default_rng(length)
    ends, x = random.integers(0, 70, (70, 2), np.int32), random.random((70, length), scalar.dtype)
    a, b = x[ends.T]
    terms = abs(a - b), (np.maximum(a, 0.5) - b)[:, 1:]
    np.testing.assert_array_equal(kernel(ends, x, x.ravel()).T, [term.cumsum(1)[:, -1] for term in terms])


def test_terms_of_picked_rows(target):
    check_distances(distances_of(f32), f32, 21)


@pytest.mark.parametrize("scalar", [f32, lw.f64])
def test_a_term_is_transposed_once_and_summed_in_order(machine, scalar):
    with forced() as schedules:
        kernel = distances_of(scalar)
        for length in 2, 16, 37, 131:
            check_distances(kernel, scalar, length)
    assert all(loop.term for loop in schedules[0].loops.values())


def test_rows_that_are_also_used_apart_keep_their_own_tiles():
    @lw.kernel(threads=n)
    def sums(a: Array[f32, n, m], b: Array[f32, n, m], out: Out[f32, n]):
        i, total = lw.global_idx.x, 0.0
        if i < n:
            for k in range(m):
                total = total + a[i, k] * b[i, k] + a[i, k]
            out[i] = total

    a, b = np.float32(np.random.default_rng(0).integers(0, 9, (2, 40, 37)))
    with forced() as schedules:
        np.testing.assert_array_equal(sums(a, b), (a * b + a).sum(1))
    assert [(len(loop.transposed), loop.term) for loop in schedules[0].loops.values()] == [(2, ())]


def test_ragged_sums_use_tiles(machine):
    @lw.kernel(threads=n)
    def sums(starts: Array[i32, n + 1], values: Array[f32, m], out: Out[f32, n]):
        i, total = lw.global_idx.x, 0.0
        if i < n:
            for j in range(starts[i], starts[i + 1]):
                total += values[j]
            out[i] = total

    random = np.random.default_rng(0)
    starts = np.int32(np.r_[0, random.integers(0, 60, 100).cumsum()])
    values = random.random(starts[-1], np.float32)
    expected = [np.r_[np.float32(0), row].cumsum()[-1] for row in np.split(values, starts[1:-1])]
    with forced() as schedules:
        np.testing.assert_array_equal(sums(starts, values), expected)
    assert all(loop.transposed or schedules[0].is_serial(loop) for loop in schedules[0].loops.values())
