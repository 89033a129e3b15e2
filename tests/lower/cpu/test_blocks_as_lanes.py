"""Kernels with a block for each column, which the CPU runs along the rows."""

import numpy as np
import pytest
from scipy import special

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m, p = lw.sizes("n m p")
SHAPES = [(2, 150, 35), (1, 70, 1), (1, 3, 130)]


@lw.kernel(block=64, grid=(m, p))
def softmax(x: Array[f32, p, n, m], scale: Array[f32, m], out: Out[f32, p, n, m], peaks: Out[f32, p, m]):
    j, plane, t = lw.block_idx.x, lw.block_idx.y, lw.thread_idx.x
    factor, highest, total = scale[j], -1e30, 0.0
    for r in range(t, n, 64):
        highest = lw.fmax(highest, factor * x[plane, r, j])
    highest = lw.block().reduce_max(highest)
    if t == 0:
        peaks[plane, j] = highest
    for r in range(t, n, 64):
        total += lw.exp(factor * x[plane, r, j] - highest)
    total = lw.block().reduce_sum(total)
    for r in range(t, n, 64):
        out[plane, r, j] = lw.exp(factor * x[plane, r, j] - highest) / total


@pytest.mark.parametrize("shape", SHAPES)
def test_reductions_that_depend_on_each_other(shape, target):
    x, scale = (np.random.default_rng(0).standard_normal(size, np.float32) for size in (shape, shape[2]))
    out, peaks = softmax(x, scale)
    np.testing.assert_allclose(out, special.softmax(x * scale, 1), 1e-5)
    np.testing.assert_array_equal(peaks, (x * scale).max(1))
    assert "blocks as lanes" in softmax.source("schedule")


def test_many_columns_with_a_start_in_each_thread():
    @lw.kernel(block=32, grid=m)
    def counted(x: Array[i32, n, m], out: Mut[i32, m]):
        j, total = lw.block_idx.x, i32(1)
        is_negated = x[0, j] > 4 if n > 0 else False
        for r in range(lw.thread_idx.x, n, 32):
            total += -x[r, j] if is_negated else x[r, j]
        total = lw.block().reduce_sum(total)
        if lw.thread_idx.x == 0:
            out[j] += total

    x = np.random.default_rng(0).integers(0, 9, (21, 2500), np.int32)
    with lw.target("cpu"):
        counted(x, out := np.ones(2500, np.int32))
    np.testing.assert_array_equal(out, 33 + np.where(x[0] > 4, -1, 1) * x.sum(0))
    assert "blocks as lanes" in counted.source("schedule")


def test_a_thread_that_uses_its_index_keeps_its_block(target):
    @lw.kernel(block=32, grid=m)
    def ranks(out: Mut[i32, n, m]):
        for r in range(lw.thread_idx.x, n, 32):
            out[r, lw.block_idx.x] = i32(lw.thread_idx.x)

    ranks(out := np.zeros((40, 9), np.int32))
    np.testing.assert_array_equal(out, np.indices(out.shape)[0] % 32)
    assert "blocks as lanes" not in ranks.source("schedule")
