"""Loops with independent iterations along a thread's own row, in which the lanes take the iterations."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32, i64
from lanewise.codegen.llvm.source import schedule_of

n, m, p = lw.sizes("n m p")


def along_rows(kernel):
    return [loop.along_rows for loop in schedule_of(lowered_ir(kernel, "cpu")).loops.values()]


@lw.kernel(block=48, threads=n)
def add_rows(ids: Array[i32, n], table: Array[i32, p, m], first: i64, last: i64, out: Mut[i32, n, m]):
    i = lw.global_idx.x
    if i < n and i % 5 != 0:
        for j in range(first, last):
            if table[ids[i], j] < 0:
                continue
            out[i, j] += table[ids[i], j] * ids[i] + i32(j // 3)


def check_rows(kernel):
    random = np.random.default_rng(0)
    for width in (0, 5, 14, 34, 100):
        ids, table = random.integers(0, 7, 70, np.int32), random.integers(-3, 9, (7, width), np.int32)
        out, columns = np.ones((70, width), np.int32), np.arange(width)
        is_added = (table[ids] >= 0) & (np.arange(70) % 5 != 0)[:, None] & (columns >= 1) & (columns < width - 1)
        kernel(ids, table, 1, width - 1, out)
        np.testing.assert_array_equal(out, 1 + is_added * (table[ids] * ids[:, None] + columns // 3))


def test_rows_of_any_length(target):
    check_rows(add_rows)
    assert along_rows(add_rows) == [True]


def test_rows_on_each_machine(machine):
    check_rows(add_rows.options())


def test_walking_off_the_end_names_the_thread_and_the_first_element(target):
    with pytest.raises(lw.KernelError, match=r"thread 1 of block 0 reads table\[0, 40\]"):
        add_rows(np.zeros(2, np.int32), np.ones((1, 40), np.int32), 0, 50, np.zeros((2, 40), np.int32))
        lw.synchronize()


def test_a_chunk_for_each_thread_and_a_loop_that_reads_what_it_wrote(target):
    @lw.kernel(block=32, grid=1, allow=["data-race"])
    def chunks(x: Array[i32, n], out: Mut[i32, n]):
        length = (n + 31) // 32
        first = lw.thread_idx.x * length
        for j in range(first, min(first + length, n)):
            out[j] = 2 * x[j]
        for j in range(first + 1, min(first + length, n)):
            out[j] += out[j - 1]

    x, out = np.random.default_rng(0).integers(0, 9, 1250, np.int32), np.zeros(1250, np.int32)
    chunks(x, out)
    np.testing.assert_array_equal(out, np.pad(2 * x, (0, 30)).reshape(32, 40).cumsum(1).ravel()[:1250])
    assert along_rows(chunks) == [True, False]


def test_rows_within_a_loop_that_runs_one_thread_at_a_time(target):
    @lw.kernel(block=64, threads=n)
    def aggregate(offsets: Array[i32, n + 1], sources: Array[i32, p], x: Array[i32, n, m], out: Mut[i32, n, m]):
        v = lw.global_idx.x
        if v < n:
            for e in range(offsets[v], offsets[v + 1]):
                for j in range(m):
                    out[v, j] += x[sources[e], j]

    random = np.random.default_rng(0)
    degrees = random.integers(1, 4, 70)
    offsets, sources = np.r_[0, degrees.cumsum()].astype(np.int32), random.integers(0, 70, degrees.sum(), np.int32)
    x, out = random.integers(0, 9, (70, 37), np.int32), np.zeros((70, 37), np.int32)
    aggregate(offsets, sources, x, out)
    np.testing.assert_array_equal(out, np.add.reduceat(x[sources], offsets[:-1]))
    outer, inner = schedule_of(lowered_ir(aggregate, "cpu")).loops.values()
    assert outer.serial_lanes and inner.along_rows
    sources[offsets[45]] = 70
    with pytest.raises(lw.KernelError, match=r"thread 45 of block 0 reads x\[70, "):
        aggregate(offsets, sources, x, out)
        lw.synchronize()
