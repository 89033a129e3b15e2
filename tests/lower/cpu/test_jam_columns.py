"""Sums down the columns of a matrix that belongs to one block."""

import numpy as np
import pytest
from support.expect import same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Out, i32
from lanewise.codegen.llvm.schedule.record import Order

heads, n, m = lw.sizes("heads n m")


@lw.kernel(block=128, grid=heads, requires=[n <= 128])
def weighted(p: Array[i32, heads, n], v: Array[i32, heads * n * m], out: Out[i32, heads, m]):
    h, d, weights = lw.block_idx.x, lw.thread_idx.x, lw.shared(i32, 128)
    weights[d] = p[h, d] if d < n else 0
    lw.sync_threads()
    if d < m:
        total = i32(d)
        for t in range(n):
            total += weights[t] * v[(h * n + t) * m + d]
        out[h, d] = total
    lw.sync_threads()
    weights[d] = 0


def check(kernel, rows, columns):
    random = np.random.default_rng(0)
    p, v = random.integers(-9, 9, (2, rows), np.int32), random.integers(-9, 9, (2, rows, columns), np.int32)
    kernel(p, v.ravel(), out := np.zeros((2, columns), np.int32))
    same(out, np.int32(np.einsum("ht,htd->hd", p, v) + np.arange(columns)))


@pytest.mark.parametrize(("rows", "columns"), [(0, 5), (3, 70), (9, 128)])
def test_each_thread_gets_its_own_column(target, rows, columns):
    check(weighted, rows, columns)


def test_the_block_reads_its_matrix_once():
    with forced() as schedules:
        check(weighted.options(), 2, 33)
    assert "jam columns" in schedules[0].passes and schedules[0].order is Order.BY_BLOCK
