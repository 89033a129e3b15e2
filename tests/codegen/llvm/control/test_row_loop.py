"""Kernels that split their global index, which the CPU runs as a loop over rows."""

import numpy as np
import pytest
from support.guard_pages import between_guard_pages
from support.ir import lowered_ir
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, f32, i32, i64
from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.schedule.record import Order
from lanewise.codegen.llvm.source import generate, schedule_of

R, C, H, V = lw.sizes("R C H V")
ROW_LENGTHS = [1, 3, 9, 17, 31, 32, 33, 64, 100, 257, 4200]


def runs_by_rows(kernel, *args):
    lowered = lowered_ir(kernel, "cpu", *args)
    return schedule_of(lowered).order is Order.BY_ROWS and not generate(lowered, host()).gathers


def floats(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)


@lw.kernel(threads=R * H * C, block=64)
def look_up(ids: Array[i32, R], table: Array[f32, V, C], out: Mut[f32, H, R, C]):
    i = lw.global_idx.x
    row, rest = divmod(i, H * C)
    if row >= R:
        return
    head, column = rest // C, rest % C
    before = table[ids[row], column - 1] if column > 0 else 0.0
    out[head, row, column] += table[ids[row], column] + before + i


def looked_up(ids, table, heads):
    rows = table[ids] + np.pad(table[ids], ((0, 0), (1, 0)))[:, :-1]
    return (rows[:, None] + np.arange(rows.size * heads).reshape(len(ids), heads, -1)).transpose(1, 0, 2)


def test_rows_of_every_length(machine):
    kernel, ids = look_up.options(), np.int32([3, 0, 3, 1, 2])
    for length in ROW_LENGTHS:
        table, padded = floats(4, length), np.zeros((3, 5, length + 9), np.float32)
        kernel(ids, table, padded[..., :length])
        np.testing.assert_array_equal(padded, np.pad(looked_up(ids, table, 3), ((0, 0), (0, 0), (0, 9))))
    assert runs_by_rows(kernel, ids, table, padded[..., :length])


def test_workers_share_large_arrays_and_prefetch_no_row_number_past_the_end():
    ids, table = between_guard_pages(1000, at_end=True), floats(1000, 600)
    with lw.target("cpu"):
        look_up(ids, table, out := np.zeros((1, 1000, 600), np.float32))
    np.testing.assert_array_equal(out, looked_up(ids, table, 1))
    assert "@llvm.prefetch" in look_up.source("llvm", ids, table, out)


@pytest.mark.parametrize(("length", "thread", "block"), [(3, 7, 0), (50, 37, 1), (200, 17, 6)])
def test_a_failure_names_its_own_thread_and_block(length, thread, block):
    with lw.target("cpu"), pytest.raises(lw.KernelError, match=rf"thread {thread} of block {block} .*table\[4, 0\]"):
        look_up(np.int32([0, 1, 4]), floats(4, length), floats(1, 3, length))


def test_even_rows_keep_pairs_of_lanes_together(target):
    @lw.kernel(threads=R * 2 * C)
    def stretch(x: Array[f32, R, C], out: Mut[f32, R * 2 * C]):
        i = lw.global_idx.x
        if i < R * 2 * C:
            out[i] = x[i // (2 * C), i % (2 * C) // 2]

    for length in (1, 13, 50):
        stretch(x := floats(5, length), out := np.zeros(10 * length, np.float32))
        np.testing.assert_array_equal(out, x.repeat(2))
    assert runs_by_rows(stretch)


def test_each_row_of_a_grid_starts_again(target):
    @lw.kernel(block=32)
    def planes(x: Array[i64, H, R, C], out: Mut[i64, H, R, C]):
        i, plane = lw.global_idx.x, lw.block_idx.y
        if i < R * C and plane < H:
            total = 0
            for k in range(x[plane, i // C, i % C]):
                total += k * (i % C) + i // C
            out[plane, i // C, i % C] += total

    x = np.random.default_rng(0).integers(0, 9, (3, 4, 37))
    planes[(6, 3), 32](x, out := np.zeros_like(x))
    _, rows, columns = np.indices(x.shape)
    np.testing.assert_array_equal(out, x * (x - 1) // 2 * columns + x * rows)
    assert schedule_of(lowered_ir(planes, "cpu")).order is Order.BY_ROWS


def test_a_kernel_that_reads_its_thread_index_keeps_its_blocks(target):
    @lw.kernel(threads=R * C, block=64)
    def ranks(out: Mut[i64, R, C]):
        i = lw.global_idx.x
        if i < R * C:
            out[i // C, i % C] = lw.thread_idx.x

    ranks(out := np.zeros((3, 50), np.int64))
    np.testing.assert_array_equal(out.ravel(), np.arange(150) % 64)
    assert schedule_of(lowered_ir(ranks, "cpu")).order is Order.BY_BLOCK


def test_a_grid_stride_loop_keeps_the_order_of_each_threads_iterations(machine):
    @lw.kernel(block=32, grid=3)
    def running(x: Array[i32, R, C], out: Mut[i32, R * C]):
        for i in range(lw.global_idx.x, R * C, lw.block_dim.x * lw.grid_dim.x):
            out[i] = x[i // C, i % C] + (out[i - 96] if i >= 96 else 0)

    for length in ROW_LENGTHS:
        x = floats(7, length).astype(np.int32)
        running(x, out := np.zeros(x.size, np.int32))
        sums = np.pad(x.ravel(), (0, -x.size % 96)).reshape(-1, 96).cumsum(0)
        np.testing.assert_array_equal(out, sums.ravel()[: x.size])
    assert runs_by_rows(running)


def test_a_failure_in_a_later_iteration_names_its_thread():
    @lw.kernel(block=32, grid=3)
    def rows(ids: Array[i32, R], table: Array[f32, V, C], out: Mut[f32, R, C]):
        for i in range(lw.global_idx.x, R * C, lw.block_dim.x * lw.grid_dim.x):
            out[i // C, i % C] = table[ids[i // C], i % C]

    with lw.target("cpu"), pytest.raises(lw.KernelError, match=r"thread 22 of block 1 reads table\[9, 0\]"):
        rows(np.int32([0, 0, 0, 9]), floats(1, 50), floats(4, 50))


def test_divisors_that_are_arguments_may_be_negative(target):
    @lw.kernel(threads=R)
    def split(table: Array[i32, V], by: i32, again: i64, out: Mut[i64, 3, R]):
        i = lw.global_idx.x
        if i < R:
            row = i // (by * again)
            rest = i - row * again * by
            out[0, i], out[1, i], out[2, i] = row, rest // by, table[rest % by] if rest % by >= 0 else -1

    i, table = np.arange(300), np.arange(1000, 1400, dtype=np.int32)
    for by, again in [(50, 3), (33, 1), (2, 70), (-40, 2), (40, -2), (-40, -2), (2**31 - 1, 2**31)]:
        split(table, by, again, out := np.zeros((3, 300), np.int64))
        row, rest = np.divmod(i, by * again)
        np.testing.assert_array_equal(out, [row, rest // by, np.where(rest % by >= 0, 1000 + rest % by, -1)])
    assert runs_by_rows(split)


def test_a_last_vector_overlaps_only_if_threads_may_run_twice(target):
    @lw.kernel(threads=V, requires=[V <= R * 2 * C])
    def stretch(x: Array[f32, R, C], out: Mut[f32, V]):
        i = lw.global_idx.x
        if i < V:
            out[i] = x[i // (2 * C), i % (2 * C) // 2]

    for length in (137, 138, 200):
        stretch(x := floats(2, 50), out := np.zeros(length, np.float32))
        np.testing.assert_array_equal(out, x.repeat(2)[:length])
    assert [schedule_of(lowered_ir(each, "cpu")).rows.is_idempotent for each in (stretch, look_up)] == [True, False]


@pytest.mark.parametrize("scalar", [f32, i64], ids=str)
def test_atomics_on_rows_of_any_length_and_alignment(scalar):
    @lw.kernel(threads=R * C)
    def scatter(ids: Array[i32, R], x: Array[scalar, R, C], out: Mut[scalar, V, C]):
        row, column = divmod(lw.global_idx.x, C)
        if row < R and column % 11 != 10:
            lw.atomic_add(out, (ids[row], column), x[row, column])

    ids = np.int32([3, 0, 3, 1, 499])
    for length in ROW_LENGTHS[:-1]:
        x, (padded, expected) = floats(5, length).astype(scalar.dtype), np.ones((2, 500, length + 1), scalar.dtype)
        with lw.target("cpu"):
            scatter(ids, x, padded[:, 1:])
        np.add.at(expected[:, 1:], ids, x * (np.arange(length) % 11 != 10))
        np.testing.assert_array_equal(padded, expected)


@pytest.mark.parametrize("grid", [None, 3])
def test_a_transposition_with_long_rows_runs_in_strips(grid):
    rows, columns = lw.sizes("rows columns")

    @lw.kernel(block=128, grid=grid or lw.cdiv(2 * rows * columns, 128))
    def transpose(x: Array[i32, 2, columns, rows], out: Mut[i32, 2, rows, columns]):
        for i in range(lw.global_idx.x, 2 * rows * columns, lw.grid_dim.x * lw.block_dim.x):
            b, r, c = i // columns // rows, i // columns % rows, i % columns
            out[b, r, c] += x[b, c, r]

    with forced() as schedules:
        for shape in (2, 40, 19), (2, 397, 19), (2, 4200, 3):
            x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
            transpose(x, out := np.zeros((2, shape[2], shape[1]), np.int32))
            np.testing.assert_array_equal(out, x.swapaxes(1, 2))
    assert schedules[0].rows.strips


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_with_a_flat_index_runs_in_strips(is_transposed):
    @lw.kernel(threads=R * V)
    def product(x: Array[i32, R, C], w: Array[i32, C * V], out: Mut[i32, R, V]):
        i, total = lw.global_idx.x, i32(0)
        if i < R * V:
            r, o = i // V, i % V
            for k in range(C):
                total += x[r, k] * w[o * C + k if is_transposed else k * V + o]
            out[r, o] = total

    random = np.random.default_rng(0)
    with forced() as schedules:
        for columns in 40, 64, 131:
            x, w = random.integers(-9, 9, (70, 21), np.int32), random.integers(-9, 9, (21, columns), np.int32)
            product(x, (w.T if is_transposed else w).ravel(), out := np.zeros((70, columns), np.int32))
            np.testing.assert_array_equal(out, x @ w)
    assert schedules[0].rows.strips
