"""Barriers outside branches and loops (once short loops are unrolled), between which the CPU loops over the warps."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, i32, i64

n, m = lw.sizes("n m")


def check_scan(threads):
    @lw.kernel(block=threads, grid=n + 2)
    def scan(x: Array[i32, n, threads], sums: Out[i32, n, threads], odd: Out[i32, n]):
        t, row = lw.thread_idx.x, lw.block_idx.x
        held = lw.shared(i32, threads)
        if row < n:
            held[t] = x[row, t]
            count = lw.block().reduce_sum(x[row, t] & 1)
            lw.sync_threads()
            distance = 1
            while distance < threads:
                earlier = held[t - distance] if t >= distance else i32(0)
                lw.sync_threads()
                held[t] += earlier
                lw.sync_threads()
                distance *= 2
            sums[row, t] = held[t]
            if t == 0:
                odd[row] = count

    x = np.random.default_rng(0).integers(0, 99, (3, threads), np.int32)
    sums, odd = scan(x)
    np.testing.assert_array_equal(sums, x.cumsum(1))
    np.testing.assert_array_equal(odd, (x & 1).sum(1))


def test_a_scan_in_some_blocks(target):
    check_scan(80)


@pytest.mark.parametrize("threads", [20, 128])
def test_a_scan_on_each_machine(machine, threads):
    check_scan(threads)


@pytest.mark.parametrize("threads", [64, 1024])
def test_a_tree(target, threads):
    @lw.kernel(block=threads, grid=n)
    def tree(x: Array[i64, n, threads], out: Out[i64, n]):
        t, held = lw.thread_idx.x, lw.shared(i64, threads)
        held[t] = x[lw.block_idx.x, t]
        lw.sync_threads()
        stride = threads // 2
        while stride > 0:
            if t < stride:
                held[t] += held[t + stride]
            lw.sync_threads()
            stride //= 2
        if t == 0:
            out[lw.block_idx.x] = held[0]

    x = np.random.default_rng(0).integers(0, 99, (2, threads))
    np.testing.assert_array_equal(tree(x), x.sum(1))


def test_a_failure_before_a_barrier_names_its_thread(target):
    @lw.kernel(block=128, grid=1)
    def mirrored(at: Array[i32, 128], out: Out[i32, 128]):
        t, held = lw.thread_idx.x, lw.shared(i32, 128)
        held[t] = at[at[t]]
        lw.sync_threads()
        out[t] = held[127 - t]

    at = np.zeros(128, np.int32)
    at[70] = 128
    with pytest.raises(lw.KernelError, match=r"thread \(?70"):
        np.asarray(mirrored(at))


def test_every_warp_of_many_tiles_runs_once():
    @lw.kernel(block=(12, 7), threads=(m, n))
    def count(a: lw.Mut[i32, n, m]):
        x, y = lw.global_idx.x, lw.global_idx.y
        if x < m and y < n:
            a[y, x] += 1

    a = np.zeros((500, 301), np.int32)
    count(a)
    np.testing.assert_array_equal(a, 1)
