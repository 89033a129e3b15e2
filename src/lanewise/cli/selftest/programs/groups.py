"""Collectives of warps, tiles and blocks, barriers and shared memory, and the refusal of their misuse."""

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64
from lanewise.cli.selftest.expect import floats, integers, raises, same

n, m, p = lw.sizes("n m p")


def check_warp_sum() -> None:
    @lw.kernel(block=256, threads=n)
    def total(x: Array[f32, n], out: Out[f32, 1]) -> None:
        i = lw.global_idx.x
        s = lw.warp().reduce_sum(x[i] if i < n else 0.0)
        if lw.lane_idx == 0:
            lw.atomic_add(out, 0, s)

    x = integers(-99, 99, 3001).astype(np.float32)
    same("sum", total(x), [x.sum()])


def check_shuffles_and_votes() -> None:
    @lw.kernel(block=64, grid=1)
    def exchange(x: Array[i64, 64], out: Out[i64, 5, 64]) -> None:
        i, warp = lw.thread_idx.x, lw.warp()
        out[0, i] = warp.shuffle(x[i], 31 - lw.lane_idx)
        out[1, i] = warp.shuffle_xor(x[i], 5)
        out[2, i] = warp.shuffle_down(x[i], 3)
        out[3, i] = warp.ballot(x[i] > 0).count()
        out[4, i] = warp.match_any(x[i] & 3).count()

    x, lane = integers(-(2**62), 2**62, 2, 32, dtype=np.int64), np.arange(32)
    down, positive = np.where(lane + 3 < 32, lane + 3, lane), (x > 0).sum(axis=1).repeat(32).reshape(2, 32)
    matches = (x[:, :, None] & 3 == x[:, None, :] & 3).sum(axis=2)
    expected = np.reshape([x[:, ::-1], x[:, lane ^ 5], x[:, down], positive, matches], (5, 64))
    same("shuffle, xor, down, ballot, match", exchange(x.ravel()), expected)


def check_warp_scan_and_sort() -> None:
    @lw.kernel(block=64, grid=1)
    def ordered(x: Array[i32, 64], out: Out[i32, 3, 64]) -> None:
        i, warp = lw.thread_idx.x, lw.warp()
        out[0, i] = warp.inclusive_sum(x[i])
        out[1, i] = warp.sort(x[i])
        out[2, i] = warp.tile(8).reduce_max(x[i])

    x = integers(-99, 99, 2, 32)
    expected = [x.cumsum(axis=1).ravel(), np.sort(x).ravel(), x.reshape(8, 8).max(axis=1).repeat(8)]
    same("scan, sort, maximum of a tile", ordered(x.ravel()), expected)


def check_split_warp() -> None:
    @lw.kernel(block=32, grid=1)
    def sums_by_sign(x: Array[i32, 32], out: Out[i32, 2, 32]) -> None:
        i, warp = lw.thread_idx.x, lw.warp()
        with warp.diverged(x[i] > 0) as (positive, other):
            if positive:
                out[0, i] = positive.reduce_sum(x[i])
            else:
                out[0, i] = other.reduce_min(x[i])
        if x[i] > 0:
            out[1, i] = lw.active_lanes().inclusive_sum(x[i])

    x = integers(-99, 99, 32)
    kept = np.maximum(x, 0)
    same("halves, active lanes", sums_by_sign(x), [np.where(x > 0, kept.sum(), x.min()), kept.cumsum() * (x > 0)])


def check_block_collectives() -> None:
    @lw.kernel(block=100, grid=n)
    def rows(x: Array[i32, n, 100], out: Out[i32, 3, n, 100]) -> None:
        row, i, block = lw.block_idx.x, lw.thread_idx.x, lw.block()
        out[0, row, i] = block.reduce_max(x[row, i])
        out[1, row, i] = block.exclusive_sum(x[row, i])
        out[2, row, i] = lw.sync_threads_count(x[row, i] > 0)

    x = integers(-999, 999, 5, 100)
    expected = np.broadcast_arrays(x.max(axis=1)[:, None], x.cumsum(axis=1) - x, (x > 0).sum(axis=1)[:, None])
    same("maximum, scan, count", rows(x), expected)


def check_barriers_in_a_loop() -> None:
    @lw.kernel(block=128, grid=n)
    def tree_sum(x: Array[i32, n, 128], out: Out[i32, n]) -> None:
        i, partial = lw.thread_idx.x, lw.shared(i32, 128)
        partial[i] = x[lw.block_idx.x, i]
        stride = 64
        while stride > 0:
            lw.sync_threads()
            if i < stride:
                partial[i] += partial[i + stride]
            stride //= 2
        if i == 0:
            out[lw.block_idx.x] = partial[0]

    x = integers(-999, 999, 9, 128)
    same("sums", tree_sum(x), x.sum(axis=1))


def check_tiled_matmul() -> None:
    @lw.kernel(block=(8, 8), threads=(p, n))
    def matmul(a: Array[f32, n, m], b: Array[f32, m, p], out: Out[f32, n, p]) -> None:
        x, y, row, column = lw.thread_idx.x, lw.thread_idx.y, lw.global_idx.y, lw.global_idx.x
        left, right = lw.shared(f32, 8, 8), lw.shared(f32, 8, 8)
        total = f32(0.0)
        for start in range(0, m, 8):
            left[y, x] = a[row, start + x] if row < n and start + x < m else 0.0
            right[y, x] = b[start + y, column] if start + y < m and column < p else 0.0
            lw.sync_threads()
            for k in range(8):
                total += left[y, k] * right[k, x]
            lw.sync_threads()
        if row < n and column < p:
            out[row, column] = total

    a, b = floats(19, 21), floats(21, 13)
    same("product", matmul(a, b), a.astype(np.float64) @ b, 1e-5)


def check_shared_atomics() -> None:
    @lw.kernel(block=64, threads=n)
    def histogram(keys: Array[i32, n], out: Out[i32, 64]) -> None:
        i, bins = lw.thread_idx.x, lw.shared(i32, 64)
        bins[i] = 0
        lw.sync_threads()
        if lw.global_idx.x < n:
            lw.atomic_add(bins, keys[lw.global_idx.x], 1)
        lw.sync_threads()
        lw.atomic_add(out, i, bins[i])

    keys = integers(0, 64, 1000)
    same("counts", histogram(keys), np.bincount(keys, minlength=64))


def check_refusals() -> None:
    @lw.kernel(threads=n)
    def early_return(x: Mut[f32, n]) -> None:
        if lw.global_idx.x >= n:
            return
        x[lw.global_idx.x] = lw.warp().reduce_sum(x[lw.global_idx.x])

    @lw.kernel(block=64, grid=1)
    def no_barrier(x: Mut[f32, 64]) -> None:
        staged = lw.shared(f32, 64)
        staged[lw.thread_idx.x] = x[lw.thread_idx.x]
        x[lw.thread_idx.x] = staged[63 - lw.thread_idx.x]

    raises("divergent-collective", lambda: early_return(floats(64)))
    raises("data-race", lambda: no_barrier(floats(64)))
