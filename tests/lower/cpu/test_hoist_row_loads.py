"""A row that a nested loop reads many times, which the CPU copies to a local array."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, i32
from lanewise.ir.walk import buffers_in

n, m, k = lw.sizes("n m k")


@lw.kernel(block=48, threads=n)
def by_row(points: Array[i32, n, m], centres: Array[i32, k, m], out: Out[i32, n, k]):
    i = lw.global_idx.x
    if i < n:
        for c in range(i % 3, k):
            total = i32(0)
            for d in range(1, m):
                total += points[i, d] * centres[c, d]
            out[i, c] = total


def copies_in(kernel):
    return sum(buffer.space == "local" for buffer in buffers_in(lowered_ir(kernel, "cpu").body))


def test_only_the_threads_own_row_is_copied():
    assert copies_in(by_row) == 1


@pytest.mark.parametrize(("width", "count"), [(0, 3), (1, 3), (19, 0), (19, 4), (257, 2), (258, 2)])
def test_rows_that_fit_and_rows_that_do_not(target, width, count):
    random = np.random.default_rng(0)
    points, centres = random.integers(0, 9, (50, width), np.int32), random.integers(0, 9, (count, width), np.int32)
    expected = points[:, 1:] @ centres[:, 1:].T * (np.arange(count) >= np.arange(50)[:, None] % 3)
    np.testing.assert_array_equal(by_row(points, centres), expected)


def test_a_row_that_is_written_is_not_copied(target):
    @lw.kernel(threads=n)
    def accumulate(a: Mut[i32, n, m], times: lw.Size[k]):
        i = lw.global_idx.x
        if i < n:
            for _ in range(k):
                for d in range(m):
                    a[i, d] += 1

    accumulate(a := np.zeros((40, 9), np.int32), 3)
    assert (a == 3).all() and not copies_in(accumulate)


def test_a_row_is_not_read_before_the_test_that_protects_it():
    @lw.kernel(threads=n)
    def sums(a: Array[i32, n, m], out: Mut[i32, n], times: lw.Size[k]):
        i = lw.global_idx.x
        for _ in range(k):
            if i >= n:
                return
            for d in range(m):
                out[i] += a[i, d]

    assert not copies_in(sums)
