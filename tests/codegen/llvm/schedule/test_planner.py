"""The choices of the cost model, on fixed processors."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from benchmarks.suite import kernels as suite
from benchmarks.workloads import graphs, layers
from lanewise import Array, Out, f32, i32
from lanewise.codegen.llvm.machine import AARCH64, AVX2, CpuModel
from lanewise.codegen.llvm.schedule.record import Order, Suspension
from lanewise.codegen.llvm.schedule.work import work_terms
from lanewise.codegen.llvm.source import schedule_of

n, m = lw.sizes("n m")
AVX512 = CpuModel(AVX2.triple, "x86-64-v4", AVX2.features + ",+avx512f,+avx512bw")


def scheduled(kernel, machine=AVX2):
    return schedule_of(lowered_ir(kernel, "cpu"), machine)


def serial_lanes(kernel, machine=AVX2):
    (loop,) = scheduled(kernel, machine).loops.values()
    return loop.serial_lanes


@pytest.mark.parametrize("machine", [AVX2, AVX512, AARCH64], ids=["avx2", "avx512", "aarch64"])
def test_sparse_rows_run_a_thread_at_a_time_and_arithmetic_stays_vectorised(machine):
    for kernel in (graphs.pull_nested, graphs.pull_early, graphs.pull_slice):
        assert scheduled(kernel, machine).width == 1
    # The test for the frontier stays a vector.
    assert scheduled(graphs.expand_frontier, machine).width == 32
    assert serial_lanes(graphs.expand_frontier, machine) >= 8
    assert serial_lanes(suite.mandelbrot, machine) == 0


def test_a_chain_of_dependent_loads_stays_vectorised_while_most_lanes_are_left():
    assert serial_lanes(graphs.lower_bound) < 8


def test_lanes_that_share_a_row_stay_vectorised():
    @lw.kernel(block=32, grid=n)
    def warp_for_each_row(offsets: Array[i32, n + 1], at: Array[i32, m], x: Array[f32, n], out: Out[f32, n, 32]):
        row, total = lw.block_idx.x, 0.0
        e = offsets[row] + lw.lane_idx
        while e < offsets[row + 1]:
            total += x[at[e]]
            e += 32
        out[row, lw.lane_idx] = total

    assert serial_lanes(warp_for_each_row) == 0


def test_a_loop_that_may_wait_for_another_lane_stays_vectorised():
    @lw.kernel(block=32, grid=1)
    def wait(at: Array[i32, 32], out: Out[i32, 32]):
        t, flags = lw.thread_idx.x, lw.shared(i32, 32)
        flags[t] = 0
        lw.sync_threads()
        while lw.atomic_load(flags, at[at[t]]) == 0:
            lw.atomic_store(flags, t, 1)
        out[t] = 1

    assert serial_lanes(wait) == 0


@pytest.mark.parametrize(
    ("kernel", "order", "suspension"),
    [
        (suite.saxpy, Order.BY_BLOCK, Suspension.NONE),
        (suite.dot, Order.BY_BLOCK, Suspension.FISSION),
        (suite.histogram, Order.INTERLEAVED, Suspension.COROUTINES),
        (suite.softmax, Order.BY_BLOCK, Suspension.FISSION),
        (suite.matmul, Order.BY_BLOCK, Suspension.FISSION),
    ],
    ids=["saxpy", "dot", "histogram", "softmax", "matmul"],
)
def test_order_and_suspension(kernel, order, suspension):
    schedule = scheduled(kernel)
    assert (schedule.order, schedule.suspension) == (order, suspension)


def test_the_text_names_each_loop():
    line = graphs.pull_nested.__wrapped__.__code__.co_firstlineno + 5
    assert f"loop at line {line}: one thread at a time\n" in graphs.pull_nested.source("schedule")


def test_idle_warps_skip_an_interval_however_the_test_is_spelt():
    left, right = map(scheduled, (layers.losses_thread_on_left, layers.losses_thread_on_right))
    assert left.active_warps == right.active_warps and left.active_warps[:4] == (8, 1, 8, 1)

    @lw.kernel(block=(16, 8), grid=1)
    def halves(x: Array[f32, 8, 16], out: Out[f32, 16]):
        column, row, held = lw.thread_idx.x, lw.thread_idx.y, lw.shared(f32, 8, 16)
        held[row, column] = x[row, column]
        for step in (4, 2, 1):
            lw.sync_threads()
            if step > row and held[row + step, column] > held[row, column]:
                held[row, column] = held[row + step, column]
        lw.sync_threads()
        if not row:
            out[column] = held[0, column]

    assert scheduled(halves).active_warps == (4, 2, 1, 1, 1)
    x = np.random.default_rng(0).random((8, 16), np.float32)
    np.testing.assert_array_equal(halves(x), x.max(0))


def test_work_grows_with_the_sizes_that_bound_loops():
    kernel = lowered_ir(graphs.assign_clusters, "cpu")
    names = list(kernel.sizes)
    assert {"".join(sorted(names[at] for at in sizes)) for _, sizes in work_terms(kernel, 1)} >= {"", "K", "DK"}


def test_rows_are_transposed_and_columns_interleaved_in_any_spelling():
    @lw.kernel(threads=n)
    def rows(x: Array[f32, n, m], flat: Array[f32, n * m], out: Out[f32, n]):
        i, total = lw.global_idx.x, 0.0
        if i < n:
            for j in range(m):
                total += x[i, j] * flat[j + m * i]
            out[i] = total

    @lw.kernel(threads=m)
    def thread_for_each_column(flat: Array[f32, n * m], out: Out[f32, m]):
        j, total = lw.global_idx.x, 0.0
        if j < m:
            for i in range(n):
                total += flat[i * m + j]
            out[j] = total

    @lw.kernel(block=64, grid=m)
    def block_for_each_column(x: Array[f32, n, m], out: Out[f32, m, 64]):
        total = 0.0
        for i in range(lw.thread_idx.x, n, 64):
            total += x[i, lw.block_idx.x]
        assert total >= 0  # Without a run-time check, the blocks would be coarsened instead.
        out[lw.block_idx.x, lw.thread_idx.x] = total

    assert "transposed tiles of x, flat\n" in str(scheduled(rows))
    assert scheduled(thread_for_each_column).order == scheduled(block_for_each_column).order == Order.INTERLEAVED
    x = np.random.default_rng(0).integers(0, 9, (640, 70)).astype(np.float32)
    np.testing.assert_array_equal(thread_for_each_column(x.ravel(), np.zeros(70, np.float32)), x.sum(0))
    np.testing.assert_array_equal(block_for_each_column(x), x.reshape(10, 64, 70).sum(0).T)


def test_the_text_names_the_passes_that_changed_the_kernel():
    assert "\npasses: simplify, narrow\n" in suite.saxpy.source("schedule")
    assert ", accumulate reductions, grid totals, fuse warp loops, " in suite.dot.source("schedule")


def test_chunks_of_one_length_are_not_ragged():
    @lw.kernel(block=64, grid=1)
    def chunks(x: Array[f32, n], out: Out[f32, 64]):
        t, length, total = lw.thread_idx.x, (n + 63) // 64, 0.0
        for j in range(t * length, min(t * length + length, n)):
            total += x[j]
        out[t] = total

    assert serial_lanes(chunks) == 0
