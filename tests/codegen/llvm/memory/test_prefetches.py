"""Which accesses get a software prefetch on the CPU."""

import numpy as np
from support.expect import close, floats
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.source import schedule_of
from lanewise.runtime import placement

m, n = lw.sizes("m n")


@lw.kernel(block=32, grid=m)
def centre(x: Array[f32, m, n], twice: lw.Const[lw.boolean], y: Out[f32, m, n]) -> None:
    row, total = lw.block_idx.x, f32(0)
    if twice:
        for j in range(lw.lane_idx, n, 32):
            total += x[row, j]
    mean = lw.warp().reduce_sum(total) / n
    for j in range(lw.lane_idx, n, 32):
        y[row, j] = x[row, j] - mean


def test_only_a_second_pass_over_a_row_prefetches_the_next(target):
    x = floats(3, 100)
    close(centre(x, True), x - np.mean(x, 1, keepdims=True), atol=1e-5)
    assert ["@llvm.prefetch" in centre.source("llvm", x, twice) for twice in (True, False)] == [True, False]


def test_a_flat_tile_is_prefetched_as_one_with_two_indices_is(target):
    @lw.kernel(block=(16, 16), threads=(n, m))
    def flat(x: Array[f32, m * n], rows: lw.Size[m], y: Out[f32, m * n]) -> None:
        tile, i, j = lw.shared(f32, 16, 16), lw.global_idx.y, lw.global_idx.x
        tile[lw.thread_idx.y, lw.thread_idx.x] = x[i * n + j] if i < m and j < n else 0.0
        lw.sync_threads()
        if i < m and j < n:
            y[i * n + j] = tile[lw.thread_idx.y, lw.thread_idx.x]

    close(flat(x := floats(20 * 37), 20), x)
    assert "prefetches: x" in flat.source("schedule", x, 20)
    assert "@llvm.prefetch" in flat.source("llvm", x, 20)


def test_the_rows_of_huge_arrays_are_prefetched(monkeypatch):
    @lw.kernel(block=(16, 16), threads=(n, m))
    def rise(x: Array[f32, m, n], y: Out[f32, m, n]) -> None:
        i, j = lw.global_idx.y, lw.global_idx.x
        if i < m - 1 and j < n:
            y[i, j] = x[i + 1, j] - x[i, j]

    monkeypatch.setattr(placement, "HUGE_BYTES", 1000)
    with lw.target("cpu"):
        close(rise(x := floats(20, 37))[:-1], np.diff(x, axis=0))
    assert ["prefetches: x, y" in rise.source("schedule", each) for each in (x, x[:2])] == [True, False]


def test_a_stencil_prefetches_only_its_furthest_row():
    @lw.kernel(threads=m * n)
    def summed(x: Array[f32, m + 2, n], y: Out[f32, m, n]) -> None:
        i, j = divmod(lw.global_idx.x, n)
        if i < m:
            y[i, j] = x[i, j] + x[i + 1, j] + x[i + 2, j]

    with lw.target("cpu"):
        close(summed(x := floats(202, 201)), x[:-2] + x[1:-1] + x[2:], atol=1e-5)
    planned = schedule_of(lowered_ir(summed, "cpu", x)).prefetches.later.values()
    assert [it.place.buffer.name for it in planned] == ([] if host().is_zen else ["x", "y"])
