"""An inner loop runs without its checks where they pass, and still reports the first that fails."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, i32, i64

n, m = lw.sizes("n m")
X = np.arange(100, dtype=np.int32)


def has_a_loop_without_checks(kernel):
    loops = re.findall(r"(?ms)^( +)for \(.*?\{\n(.*?)^\1\}", kernel.source("cuda").partition("extern")[2])
    return any("x[" in body and "lw_fail" not in body and "lw_has_failed" not in body for _, body in loops)


@lw.kernel(block=1, grid=1)
def window(x: Array[i32, n], first: i64, start: i64, stop: i64, out: Out[i64, 1]) -> None:
    total = 0
    for j in range(start, stop):
        total += x[first + j]
    out[0] = total


@lw.kernel(block=1, grid=1)
def strided(x: Array[i32, n], first: i64, start: i32, stop: i32, out: Out[i64, 1]) -> None:
    for j in range(stop, start, -3):
        for k in range(2):
            out[0] += x[first - 2 * j + k]


@lw.kernel(block=64, grid=1)
def gather(x: Array[i32, n], ids: Array[i32, m], starts: Array[i32, 65], out: Out[i64, 1]) -> None:
    total = 0
    for at in range(starts[lw.thread_idx.x], starts[lw.thread_idx.x + 1]):
        total += x[ids[at]]
    total = lw.block().reduce_sum(total)
    if lw.thread_idx.x == 0:
        out[0] = total


def test_a_window(target):
    assert has_a_loop_without_checks(window)
    assert window(X, 10, -10, 90) == X.sum() and window(X, 500, 7, 7) == 0
    for first, start, stop, index in [(10, -11, 90, -1), (10, 0, 91, 100), (2**63 - 1, 1 - 2**63, 2**63 - 1, 100)]:
        with pytest.raises(lw.KernelError, match=rf"x\[{index}\]"):
            window(X, first, start, stop)


def test_a_step_down_around_a_short_loop(target):
    assert has_a_loop_without_checks(strided)
    assert strided(X, 98, -1, 48) == sum(X[98 - 2 * j + k] for j in range(48, -1, -3) for k in range(2))
    for first, index in [(99, 100), (95, -1)]:
        with pytest.raises(lw.KernelError, match=rf"x\[{index}\]"):
            strided(X, first, -1, 48)


def test_an_index_from_data(target):
    assert has_a_loop_without_checks(gather)
    ids, starts = np.arange(640, dtype=np.int32) % 97, np.arange(65, dtype=np.int32) * 10
    assert gather(X, ids, starts) == X[ids].sum()
    with pytest.raises(lw.KernelError, match=r"x\[0\]"):
        gather(X[:0], 0 * ids, starts)
    ids[333:335] = 100, -5
    with pytest.raises(lw.KernelError, match=r"thread 33 .*x\[100\]"):
        gather(X, ids, starts)


def test_threads_that_vote_on_a_cut_take_the_same_copy(target):
    @lw.kernel(block=64, grid=1)
    def kernel(x: Array[i32, n], count: i32, out: Out[i64, 64]) -> None:
        total = 0
        for j in range(count):
            if lw.thread_idx.x + j < 300:
                total += x[lw.thread_idx.x + j]
        lw.sync_threads()
        out[lw.thread_idx.x] = total

    assert has_a_loop_without_checks(kernel)
    x = np.arange(300, dtype=np.int32)
    np.testing.assert_array_equal(kernel(x, 290), [x[t : t + 290].sum() for t in range(64)])
