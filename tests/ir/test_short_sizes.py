"""A large call on the CPU gets code in which its short rows have a constant length."""

import numpy as np
import pytest
from support.expect import fails, ints, same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, Out, i32

n, m, p = lw.sizes("n m p")


@lw.kernel(threads=n)
def centred(x: Array[i32, n, m], out: Out[i32, n, m]):
    i = lw.global_idx.x
    if i < n:
        total = i32(0)
        for j in range(m):
            total += x[i, j]
        for j in range(m):
            out[i, j] = x[i, j] - total


@lw.kernel(threads=n * m)
def looked_up(ids: Array[i32, n], table: Array[i32, p * m], out: Mut[i32, n, m]):
    row, column = divmod(lw.global_idx.x, m)
    if row < n:
        out[row, column] = table[ids[row] * m + column]


def expected(x):
    return x - x.sum(1, np.int32, keepdims=True)


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr("lanewise.runtime.placement.WORTH_A_COMPILATION", 0)


@pytest.mark.parametrize("length", [1, 6])
def test_each_target(target, length, all_are_large):
    x = ints(70, 2 * length)
    for rows in (x[:, :length].copy(), x[:, :length], x[::-1, ::2]):
        same(centred(rows), expected(rows))


def test_only_large_calls_with_short_rows_are_specialised():
    kernel = centred.options()
    with forced() as schedules:
        for shape in [(100, 3), (30_000, 3), (40_000, 3), (100, 4), (4_000, 17), (3, 30_000)]:
            same(kernel(x := ints(*shape)), expected(x))
    assert ["short sizes" in schedule.passes for schedule in schedules] == [False, True]
    assert "short sizes" in kernel.source("schedule", ints(30_000, 3))
    assert kernel.source("cuda", ints(30_000, 3)) == kernel.source("cuda", ints(30_000, 7))


def test_repeated_calls_and_sequences_tell_the_lengths_apart():
    kernel = centred.options()
    sequence = lw.Sequence(inputs={"x": Array[i32, n, m]}, steps=[lw.step(kernel, x="x", out="y")], outputs=["y"])
    with lw.target("cpu"):
        for length in (2, 3, 17, 2):
            for rows in range(40_000, 40_020):
                x = np.arange(rows * length, dtype=np.int32).reshape(rows, length)
                same(kernel(x), expected(x))
                same(sequence.run(x=x)["y"], expected(x))


def test_a_failed_check_names_the_real_sizes(all_are_large):
    ids, table, out = ints(50, low=0, high=9), ints(9, 4), np.zeros((50, 4), np.int32)
    with forced() as schedules:
        (kernel := looked_up.options())(ids, table.ravel(), out)
        same(out, table[ids])
        ids[41] = 9
        with fails(lw.KernelError, "out-of-bounds", r"table\[36\].*length 36") as caught:
            kernel(ids, table.ravel(), out)
    assert caught.value.thread == (164, 0, 0) and "short sizes" in schedules[0].passes
