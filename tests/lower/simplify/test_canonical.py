"""Different spellings of a kernel lower to the same IR on the CPU, and keep their meaning."""

import re

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, f32, i32, i64
from lanewise.ir import nodes as n
from lanewise.ir.printer import print_kernel
from lanewise.ir.walk import constant_range, walk

N, M = lw.sizes("N M")


def text(kernel):
    return print_kernel(lowered_ir(kernel, "cpu")).partition("\n")[2]


def loops(kernel, kind=n.For):
    return [op for op in walk(lowered_ir(kernel, "cpu").body) if isinstance(op, kind)]


def test_comparisons_guards_and_remainders_have_one_form():
    @lw.kernel(threads=N * M)
    def plain(x: Array[f32, M], out: Mut[f32, N * M]):
        i = lw.global_idx.x
        if i < N * M and i < 100:
            out[i] = x[i % M]

    @lw.kernel(threads=N * M)
    def contorted(x: Array[f32, M], out: Mut[f32, N * M]):
        i = lw.global_idx.x
        if not (M * N > i) or i > 99:
            return
        out[i] = x[i - M * (i // M)]

    assert text(plain) == text(contorted)


def test_a_continue_is_a_guard_and_a_counting_while_is_a_for():
    @lw.kernel(threads=N)
    def plain(x: Array[i32, N, M], out: Mut[i32, N]):
        i, total = lw.global_idx.x, i32(0)
        if i < N:
            for j in range(M):
                if j != i:
                    total += x[i, j]
            out[i] = total

    @lw.kernel(threads=N)
    def contorted(x: Array[i32, N, M], out: Mut[i32, N]):
        i, total, j = lw.global_idx.x, i32(0), 0
        if i >= N:
            return
        while M > j:
            if i == j:
                j += 1
                continue
            total = x[i, j] + total
            j = 1 + j
        out[i] = total

    assert len({re.sub(r"%[\w.]+", "%", text(kernel)) for kernel in (plain, contorted)}) == 1


def test_a_negated_comparison_of_floats_sees_nan(target):
    @lw.kernel(block=3, grid=1)
    def not_below(x: Array[f32, 3], out: Mut[i32, 3]):
        if x[lw.thread_idx.x] < 1.0:
            return
        out[lw.thread_idx.x] = 1

    not_below(np.float32([0, np.nan, 1]), out := np.zeros(3, np.int32))
    assert out.tolist() == [0, 1, 1]


def counting(t, limit):
    up, total = t, 0
    while up <= limit:
        total += up
        if total > 300:
            break
        up += 3
    down = limit
    while t < down:
        total += total % 7 + down
        down -= 2
    return total, up, down


def test_counters_keep_their_last_values(target):
    helper = lw.func(counting)

    @lw.kernel(block=40, grid=1)
    def count(limit: i32, out: Mut[i64, 3, 40]):
        t = lw.thread_idx.x
        out[0, t], out[1, t], out[2, t] = helper(t, i64(limit))

    for limit in (-1, 0, 20, 60):
        count(limit, out := np.zeros((3, 40), np.int64))
        assert out.T.tolist() == [list(counting(t, limit)) for t in range(40)]
    assert not loops(count, n.Loop)


def test_a_counter_that_may_wrap_stays_a_while_loop(target):
    @lw.kernel(block=1, grid=1)
    def wraps(first: i32, limit: i32, out: Mut[i32, 2]):
        i, count = first, i32(0)
        while i < limit:
            count += 1
            if count == 4:
                break
            i += 10
        out[0], out[1] = i, count

    wraps(2**31 - 5, 2**31 - 1, out := np.zeros(2, np.int32))
    assert out.tolist() == [25 - 5 - 2**31 + 5, 4]
    assert loops(wraps, n.Loop)


@lw.kernel(threads=N, block=64)
def window_sums(x: Array[i32, N], radius: i32, out: Mut[i32, 3, N]):
    i = lw.global_idx.x
    if i < N:
        for j in range(max(i - 10, 0), min(N, i + 11)):
            if x[j] == 0:
                break
            if x[j] != 1:
                out[0, i] = out[0, i] * 3 + x[j]
        for j in range(max(0, i - radius), min(i + radius + 1, N)):
            out[1, i] += x[j]
        for j in range(i * radius, (i + 1) * radius if radius < 99 else 0):
            out[2, i] += i32(j)


@pytest.mark.parametrize("radius", [-1, 0, 3, 40, 2**30])
def test_windows_with_clamped_ends(target, radius):
    x, expected = np.random.default_rng(0).integers(0, 12, 70, np.int32), np.zeros((3, 70), np.int64)
    for i in range(70):
        for value in [*x[max(i - 10, 0) : i + 11], 0]:
            if value == 0:
                break
            expected[0, i] = expected[0, i] * 3 + value if value != 1 else expected[0, i]
        expected[1, i] = sum(x[j] for j in range(max(i - radius, 0), min(i + radius + 1, 70)))
        expected[2, i] = sum(range(i * radius, (i + 1) * radius)) if radius < 99 else 0
    window_sums(x, radius, out := np.zeros((3, 70), np.int32))
    np.testing.assert_array_equal(out, expected.astype(np.int32))


def test_a_window_counts_from_zero():
    fixed, short, long, _ = loops(window_sums)
    assert constant_range(fixed) == range(21)
    assert short.start.value == 0 and not hasattr(long.start, "value")


def test_two_bounds_are_one_range():
    @lw.kernel(threads=N)
    def shifted(x: Array[f32, M], by: i64, out: Mut[f32, N]):
        i = lw.global_idx.x
        if i >= N or i + by < 0 or i + by >= M:
            return
        out[i] = x[i + by]

    assert [op.op for op in loops(shifted, n.Prim) if op.result.type is lw.boolean] == ["lt", "in_range", "and"]
