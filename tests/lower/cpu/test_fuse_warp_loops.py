"""Loops over a row that the first warp runs for the whole block, and grid-stride loops that are cut into stretches."""

import numpy as np
import pytest
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m = lw.sizes("n m")
RANDOM = np.random.default_rng(0)


def passes(kernel):
    return lowered_ir(kernel, "cpu").changed_by


def by_thread(row, threads, pitch=1):
    """Each thread's elements, in its order."""
    return [row[pitch * t :: pitch * threads] for t in range(threads)]


@pytest.mark.parametrize(("threads", "pitch"), [(64, 1), (96, 2), (576, 1)], ids=["jammed", "pitch", "table"])
def test_each_thread_keeps_its_own_order(target, threads, pitch):
    @lw.kernel(block=threads, grid=n)
    def partial_sums(x: Array[f32, n, m], out: Out[f32, n, threads]):
        r, t = lw.block_idx.x, lw.thread_idx.x
        s = f32(t)
        for j in range(pitch * t, m, pitch * threads):
            s += x[r, j]
        out[r, t] = s

    assert "fuse warp loops" in passes(partial_sums)
    for length in (0, 33, threads * pitch, 3 * threads * pitch - 1):
        x = RANDOM.standard_normal((2, length), np.float32)
        own = [[np.r_[np.float32(t), part] for t, part in enumerate(by_thread(row, threads, pitch))] for row in x]
        same(partial_sums(x), np.float32([[part.cumsum(dtype=np.float32)[-1] for part in row] for row in own]))


def test_later_loops_see_what_earlier_ones_stored(target):
    @lw.kernel(block=64, grid=2)
    def centre(x: Mut[i32, n, m]):
        for r in range(lw.block_idx.x, n, 2):
            low = i32(99)
            for j in range(lw.thread_idx.x, m, 64):
                x[r, j] *= 2
            for j in range(lw.thread_idx.x, m, 64):
                low = min(low, x[r, j])
            low = lw.block().reduce_min(low)
            for j in range(lw.thread_idx.x, m, 64):
                x[r, j] -= low + i32(lw.lane_idx)

    x = RANDOM.integers(-40, 40, (3, 150), np.int32)
    expected = 2 * (x - x.min(1, keepdims=True)) - np.arange(150) % 32
    centre(x)
    same(x, expected.astype(np.int32))
    assert "fuse warp loops" in passes(centre)


def test_a_loop_that_reads_a_value_of_its_own_warp_stays(target):
    @lw.kernel(block=64, grid=1)
    def scaled(x: Array[i32, n], out: Out[i32, n]):
        k = lw.warp().reduce_max(i32(lw.thread_idx.x))
        for j in range(lw.thread_idx.x, n, 64):
            out[j] = k * x[j]

    same(scaled(np.ones(100, np.int32)), np.int32(np.arange(100) % 64 | 31))
    assert "fuse warp loops" not in passes(scaled)


def total_of(step):
    @lw.kernel(block=64, grid=3)
    def total(at: Array[i32, n], x: Array[f32, m], out: Out[f32, 1]):
        s = 1.0
        for i in range(lw.global_idx.x + 3, n, step(lw.grid_dim.x)):
            if at[i] != 1:
                s += x[at[i]]
        s = lw.block().reduce_sum(s)
        if lw.thread_idx.x == 0:
            lw.atomic_add(out, 0, s)

    return total


@lw.func
def whole_grid(blocks):
    return blocks * 64


@lw.func
def two_grids(blocks):
    return blocks * 128


@pytest.mark.parametrize(("step", "period"), [(whole_grid, 192), (two_grids, 384)], ids=["all", "half"])
def test_a_grid_stride_total(target, step, period):
    total, x = total_of(step), np.float32([3, 100, 5, -7])
    assert ("grid totals" in passes(total)) == (step is whole_grid)
    for length in (0, 2, 70, 195, 196, 700):
        at = RANDOM.integers(0, 4, length, np.int32)
        taken = at[3:][np.arange(len(at[3:])) % period < 192]
        same(total(at, x), np.float32([192 + x[taken[taken != 1]].sum()]))


@pytest.mark.parametrize("position", [5, 3 + 64 + 40, 3 + 3 * 192 + 33])
def test_a_failed_check_names_the_thread_as_written(target, position):
    at = np.zeros(700, np.int32)
    at[position] = 9
    with pytest.raises(lw.KernelError) as caught:
        total_of(whole_grid)(at, np.ones(4, np.float32))
        lw.synchronize()
    assert (caught.value.block[0], caught.value.thread[0]) == divmod((position - 3) % 192, 64)


def test_a_failed_check_in_a_fused_loop(target):
    @lw.kernel(block=128, grid=1)
    def gather(at: Array[i32, n], x: Array[f32, m], out: Out[f32, n]):
        for j in range(lw.thread_idx.x, n, 128):
            out[j] = x[at[j]]

    with pytest.raises(lw.KernelError) as caught:
        gather(np.int32(np.arange(300) == 128 + 70), np.ones(1, np.float32))
        lw.synchronize()
    assert caught.value.thread[0] == 70
    assert "fuse warp loops" in passes(gather)


def test_a_running_value_that_is_not_a_sum_keeps_its_terms(target):
    @lw.kernel(block=32, grid=2)
    def horner(x: Array[i32, n], out: Out[i32, 1]):
        s = i32(0)
        for i in range(lw.global_idx.x, n, lw.grid_dim.x * 32):
            s = s + s + x[i]
        lw.atomic_add(out, 0, s)

    x = np.arange(192, dtype=np.int32)
    same(horner(x), np.int32([x.reshape(3, 64).sum(1) @ [4, 2, 1]]))
    assert "grid totals" not in passes(horner)


@pytest.mark.parametrize(("last", "by"), [(0, 64), (70, 64), (0, 1)], ids=["bases", "fewer", "numbers"])
def test_a_loop_over_tiles_is_the_same_loop(target, last, by):
    scale = 64 // by

    @lw.kernel(block=64, grid=1)
    def partial_sums(x: Array[i32, n], out: Out[i32, 64]):
        s = i32(0)
        for k in range(0, (n - last + scale - 1) // scale, by):
            j = k * scale + lw.thread_idx.x
            if j < n:
                s += x[j]
        out[lw.thread_idx.x] = s

    assert {"canonical loops", "fuse warp loops"} <= set(passes(partial_sums))
    for length in (0, 70, 71, 200):
        x = RANDOM.integers(-9, 9, length, np.int32)
        taken = x[: len(range(0, length - last, 64)) * 64]
        same(partial_sums(x), np.int32([part.sum() for part in by_thread(taken, 64)]))
