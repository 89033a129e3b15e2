"""Grid-stride loops and walks down columns, for which a CPU worker interleaves the warps of many blocks."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, i32, i64

n, m, blocks = lw.sizes("n m blocks")


@lw.kernel(block=80, grid=blocks)
def per_block(x: Array[i32, n], out: Out[i64, blocks, 2], count: lw.Size[blocks]):
    """Keeps shared memory, a local array and a count across two loops, which lanes leave at different iterations."""
    t, stride = lw.thread_idx.x, lw.grid_dim.x * lw.block_dim.x
    own, mine = lw.shared(i64, 80), lw.local(i64, 4)
    own[t] = lw.block_idx.x
    lw.sync_threads()
    for i in range(lw.global_idx.x, n, stride):
        mine[x[i] & 3] += x[i] * own[79 - t]
    i, steps = lw.global_idx.x, 0
    while i < n:
        if x[i] == 0:
            break
        steps += 1
        i += stride
    sums = lw.block().reduce_sum(mine[0] + mine[1] + mine[2] + mine[3]), lw.block().reduce_sum(steps)
    if t == 0:
        out[lw.block_idx.x, 0], out[lw.block_idx.x, 1] = sums


def check(count, length):
    x = np.random.default_rng(0).integers(0, 20, length, np.int32)
    iterations = np.pad(x, (0, -length % (count * 80))).reshape(-1, count, 80)
    expected = [iterations.sum((0, 2)) * np.arange(count), (iterations != 0).cumprod(0).sum((0, 2))]
    np.testing.assert_array_equal(per_block(x, count=count).T, expected)


def test_on_every_target(target):
    check(3, 3000)


@pytest.mark.parametrize(("count", "length"), [(1, 5000), (1000, 1_000_003), (1000, 70), (5, 0)])
def test_more_blocks_than_a_worker_interleaves(count, length):
    check(count, length)


def test_a_failure_in_a_late_iteration_is_reported(target):
    @lw.kernel(block=32, grid=4)
    def lookup(at: Array[i32, n], out: Out[i32, n]):
        for i in range(lw.global_idx.x, n, lw.grid_dim.x * 32):
            out[i] = at[at[i]]

    at = np.zeros(3000, np.int32)
    at[2900] = 3001
    with pytest.raises(lw.KernelError, match=r"at\[3001\]"):
        lookup(at)


def test_walking_down_columns(target):
    @lw.kernel(block=64, threads=m)
    def running(a: Array[i32, n, m], out: Out[i32, n, m]):
        j, s = lw.global_idx.x, i32(0)
        if j < m:
            for i in range(n):
                s += a[i, j]
                out[i, j] = s

    a = np.random.default_rng(0).integers(0, 9, (23, 150), np.int32)
    np.testing.assert_array_equal(running(a), a.cumsum(0))
