"""Flat indices that are split into rows and columns, where the CPU runs each warp one row at a time."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, f32, i32, i64
from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.source import generate

R, C, H, V, N = lw.sizes("R C H V N")
ROW_LENGTHS = [1, 3, 15, 16, 17, 23, 31, 32, 33, 57, 64, 100, 257]


def assert_runs_by_rows(kernel, *args):
    with lw.target("cpu"):
        generated = generate(lowered_ir(kernel, "cpu", *args), host())
    assert "straddles" in generated.source
    assert not generated.gathers


def floats(*shape):
    return np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)


@lw.kernel(threads=R * C, block=80)
def look_up(ids: Array[i32, R], table: Array[f32, V, C], out: Mut[f32, R, C]):
    row, column = divmod(lw.global_idx.x, C)
    if row >= R:
        return
    if column % 5 != 3:
        out[row, column] = table[ids[row], column] + row


def test_rows_of_every_length(machine):
    kernel, ids = look_up.options(), np.array([3, 0, 3, 1, 2, 0, 1], np.int32)
    for length in ROW_LENGTHS:
        table, padded = floats(4, length), np.zeros((7, length + 9), np.float32)
        kernel(ids, table, padded[:, :length])
        expected = np.where(np.arange(length) % 5 != 3, table[ids] + np.arange(7)[:, None], 0)
        np.testing.assert_array_equal(padded, np.pad(expected, ((0, 0), (0, 9))))
    assert_runs_by_rows(kernel, ids, table, padded[:, :length])


@pytest.mark.parametrize("length", [3, 20, 64])
def test_a_bad_row_is_reported_for_its_first_thread(length):
    with lw.target("cpu"), pytest.raises(lw.KernelError, match=r"reads table\[4, 0\]"):
        look_up(np.array([0, 4], np.int32), floats(4, length), floats(2, length))


def test_three_axes_in_a_strided_loop(machine):
    @lw.kernel(block=80, grid=2)
    def swap(x: Array[f32, R, H, C], out: Mut[f32, H, R, C]):
        for i in range(lw.global_idx.x, R * H * C, lw.block_dim.x * lw.grid_dim.x):
            h, rest = i // (R * C), i % (R * C)
            if h == 1:
                continue
            out[h, rest // C, rest % C] = x[rest // C, h, rest % C]

    for length in [0, *ROW_LENGTHS]:
        x, padded = floats(5, 3, length), np.zeros((3, 5, length + 2), np.float32)
        swap(x, padded[..., :length])
        expected = x.transpose(1, 0, 2) * np.float32([1, 0, 1])[:, None, None]
        np.testing.assert_array_equal(padded, np.pad(expected, ((0, 0), (0, 0), (0, 2))))
    assert_runs_by_rows(swap, x, padded[..., :length])


def test_values_outlive_the_rows_and_reach_a_collective():
    @lw.kernel(block=32, grid=1)
    def weighted(x: Array[f32, R, C], out: Mut[f32, 2]):
        total, i = 0.0, lw.thread_idx.x
        while i < R * C:
            row, column = i // C, i % C
            total += x[row, column] * (row + column)
            i += 32
        row, column = divmod(lw.thread_idx.x, C)
        first = x[row, column] if row < R else 0.0
        total, first = lw.warp().reduce_sum(total), lw.warp().reduce_sum(first * column)
        if lw.lane_idx == 0:
            out[0], out[1] = total, first

    for length in ROW_LENGTHS:
        x, out = floats(4, length), floats(2)
        with lw.target("cpu"):
            weighted(x, out)
        rows, columns = np.indices(x.shape)
        assert out.tolist() == [(x * (rows + columns)).sum(), (x * columns).ravel()[:32].sum()]
    assert_runs_by_rows(weighted, x, out)


def test_each_atomic_happens_once():
    @lw.kernel(threads=R * C, block=80)
    def column_sums(x: Array[i32, R, C], sums: Mut[i32, C], counts: Mut[i32, R]):
        i = lw.global_idx.x
        if i < R * C:
            lw.atomic_add(counts, i // C, 1)
            lw.atomic_add(sums, i % C, x[i // C, i % C])

    for length in ROW_LENGTHS:
        x, sums, counts = floats(9, length).astype(np.int32), np.zeros(length, np.int32), np.zeros(9, np.int32)
        with lw.target("cpu"):
            column_sums(x, sums, counts)
        assert (sums.tolist(), counts.tolist()) == (x.sum(0).tolist(), [length] * 9)
    assert_runs_by_rows(column_sums, x, sums, counts)


@pytest.mark.parametrize("scalar", [i32, lw.u32, i64, lw.u64], ids=str)
@pytest.mark.parametrize("step", [1, 3])
def test_dividends_that_are_negative_or_wrap(scalar, step):
    @lw.kernel(block=64, grid=2)
    def split(first: scalar, by: scalar, table: Array[i32, N], out: Mut[scalar, 3, 128]):
        i = lw.global_idx.x
        q, r = divmod(first + scalar(i * step), by)
        out[0, i], out[1, i], out[2, i] = q, r, scalar(table[r] if scalar(0) <= r < scalar(N) else -1)

    dtype, table = scalar.dtype.type, np.arange(100, 300, dtype=np.int32)
    limits = np.iinfo(dtype)
    for first in (0, 990, limits.max - 40, limits.min, limits.min + 3, *[-70] * (limits.min < 0)):
        for by in (1, 7, 31, 50, 150, 1000, limits.max, *[-1, -50, limits.min] * (limits.min < 0)):
            out = np.zeros((3, 128), dtype)
            with lw.target("cpu"), np.errstate(over="ignore"):
                split(first, by, table, out)
                q, r = np.divmod(dtype(first) + np.arange(0, 128 * step, step, dtype), dtype(by))
            found = np.where((r >= 0) & (r < 200), r.astype(np.int64) + 100, -1).astype(dtype)
            np.testing.assert_array_equal(out, [q, r, found], f"{first} // {by}")
    if scalar is not lw.u64 and scalar is not lw.u32:
        assert "straddles" in generate(lowered_ir(split, "cpu", 0, 1, table, out), host()).source


@pytest.mark.parametrize("length", [48, 50, 64, 96, 768])
def test_rows_of_a_constant_length(length):
    @lw.kernel(threads=R * length)
    def scale(x: Array[f32, R, length], factors: Array[f32, R], out: Mut[f32, R, length]):
        i = lw.global_idx.x
        if i < R * length:
            out[i // length, i % length] = x[i // length, i % length] * factors[i // length]

    args = x, factors, out = floats(7, length), floats(7), floats(7, length)
    with lw.target("cpu"):
        scale(*args)
        assert not generate(lowered_ir(scale, "cpu", *args), host()).gathers
    np.testing.assert_array_equal(out, x * factors[:, None])


def test_a_later_row_does_not_clear_the_local_array_of_an_earlier_one(target):
    length = lw.size("length")

    @lw.kernel(block=64, grid=1, requires=[length >= 1])
    def wrapped(x: Array[i32, length], out: Mut[i32, 64]):
        t = lw.thread_idx.x
        value = x[t % length]
        own = lw.local(i32, 2)
        own[value & 1] = value
        lw.sync_threads()
        out[t] = own[0] + own[1]

    wrapped(np.arange(1, 41, dtype=np.int32), out := np.zeros(64, np.int32))
    np.testing.assert_array_equal(out, np.arange(64) % 40 + 1)
