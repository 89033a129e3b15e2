"""Kernels with a block for each column, in which the CPU gives each lane a block."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64
from lanewise.ir.walk import buffers_in

n, m, p = lw.sizes("n m p")


def is_coarsened(kernel):
    return any(buffer.name == "columns_0" for buffer in buffers_in(lowered_ir(kernel, "cpu").body))


@lw.kernel(block=64, grid=(m, p))
def moments(x: Array[i32, p, n, m], weights: Array[i32, n], scale: Array[i32, m], out: Out[i32, p, 2, m]):
    j, plane, t, held = lw.block_idx.x, lw.block_idx.y, lw.thread_idx.x, lw.shared(i32, 64)
    total, highest, factor = i32(0), i32(-99), scale[j]
    for r in range(t, n, lw.block_dim.x):
        total += x[plane, r, j] * weights[r] * factor
        if x[plane, r, j] > highest:
            highest = x[plane, r, j]
    held[t] = total
    highest = lw.block().reduce_max(highest)
    for step in range(6):
        lw.sync_threads()
        if t < 32 >> step:
            held[t] += held[t + (32 >> step)]
    if t == 0:
        out[plane, 0, j], out[plane, 1, j] = held[0], highest


@pytest.mark.parametrize("shape", [(2, 150, 35), (1, 70, 7), (1, 3, 8), (1, 0, 64)])
def test_any_number_of_columns(shape, target):
    random = np.random.default_rng(0)
    x, weights, scale = (random.integers(-9, 9, size, np.int32) for size in (shape, *shape[1:]))
    expected = np.stack([(x * weights[:, None]).sum(1) * scale, x.max(1, initial=-99)], 1)
    np.testing.assert_array_equal(moments(x, weights, scale), expected)
    assert is_coarsened(moments)
    assert "prefetches: x" in moments.source("schedule")


def test_a_flat_index_keeps_each_threads_order(target):
    @lw.kernel(block=32, grid=m)
    def partial_sums(x: Array[f32, n * m], out: Mut[f32, 32, m], rows: lw.Size[n]):
        s = 0.0
        for r in range(lw.thread_idx.x, n, 32):
            s += x[r * m + lw.block_idx.x]
        out[lw.thread_idx.x, lw.block_idx.x] = s

    x, out = np.random.default_rng(0).random((5, 32, 41), np.float32), np.zeros((32, 41), np.float32)
    partial_sums(x.ravel(), out, 160)
    np.testing.assert_array_equal(out, x.cumsum(0)[-1])
    assert is_coarsened(partial_sums)


def test_a_failed_check_still_names_its_block(target):
    @lw.kernel(block=32, grid=m)
    def shifted(x: Array[f32, n, m], shift: i64, out: Out[f32, m]):
        s = 0.0
        for r in range(lw.thread_idx.x, n, 32):
            s += x[r, lw.block_idx.x + shift]
        lw.atomic_add(out, lw.block_idx.x, s)

    with pytest.raises(lw.KernelError, match=r"of block 19 reads x\[0, 20\]"):
        shifted(np.ones((1, 20), np.float32), 1)
        lw.synchronize()
