"""A kernel for each way in which OpenCL gets its warps, each with its result from NumPy."""

import numpy as np

import lanewise as lw
from lanewise import Array, Out, i32

n = lw.size("n")


@lw.kernel(block=(16, 4), grid=2)
def all_reach(x: Array[i32, 128], out: Out[i32, 128]) -> None:
    i = lw.block_idx.x * 64 + lw.block().rank
    out[i] = lw.warp().reduce_max(x[i]) + lw.warp().shuffle_xor(x[i], 3) + lw.warp().inclusive_sum(x[i])


def _all_reach(x):
    rows = x.reshape(4, 32)
    return (rows.max(axis=1, keepdims=True) + rows[:, np.arange(32) ^ 3] + rows.cumsum(axis=1)).ravel()


@lw.kernel(block=(16, 4), grid=2)
def independent(x: Array[i32, 128], out: Out[i32, 128]) -> None:
    i = lw.block_idx.x * 64 + lw.block().rank
    v = x[i]
    while lw.warp().any(v > i // 32 * 20):
        v //= 2
    out[i] = v + i32(lw.grid_dim.x)


def _independent(x):
    rows = x.reshape(4, 32).copy()
    for number, row in enumerate(rows):
        while (row > number * 20).any():
            row //= 2
    return rows.ravel() + 2


@lw.kernel(block=64, grid=2)
def tied(x: Array[i32, 128], out: Out[i32, 128]) -> None:
    t, staged = lw.thread_idx.x, lw.shared(i32, 64)
    v = x[lw.global_idx.x]
    for k in range(lw.warp_idx + 1, 40):
        if lw.warp().ballot(v % k == 0).count() < 4:
            break
        if v > 0:
            v += lw.active_lanes().reduce_min(v)
    staged[t] = v
    lw.sync_threads()
    out[lw.global_idx.x] = staged[63 - t] + lw.sync_threads_count(v > 0)


def _tied(x):
    blocks = x.reshape(2, 2, 32).copy()
    for block in blocks:
        for number, row in enumerate(block):
            for k in range(number + 1, 40):
                if (row % k == 0).sum() < 4:
                    break
                row[row > 0] += row[row > 0].min()
    blocks = blocks.reshape(2, 64)
    return (blocks[:, ::-1] + (blocks > 0).sum(axis=1, keepdims=True)).ravel()


@lw.kernel(block=64, grid=2)
def skips_barriers(x: Array[i32, 128], out: Out[i32, 128]) -> None:
    t, staged = lw.thread_idx.x, lw.shared(i32, 64)
    v = x[lw.global_idx.x]
    for k in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9):
        if x[k] > 0:
            staged[t] = v
            lw.sync_threads()
            v += staged[t ^ (k + 1)]
            lw.sync_threads()
    out[lw.global_idx.x] = v


def _skips_barriers(x):
    v = x
    for k in np.flatnonzero(x[:10] > 0):
        v = v + v[np.arange(128) ^ (k + 1)]
    return v


EXPECTED = {all_reach: _all_reach, independent: _independent, tied: _tied, skips_barriers: _skips_barriers}
