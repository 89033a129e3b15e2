"""After a failed run-time check: the error says where, nothing outside an array is touched, and nothing hangs."""

import pickle

import numpy as np
import pytest
from support.expect import fails, same
from support.sanitizer import reported

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64, u32

n, m = lw.sizes("n m")
FAR = (-1, 10, 2**31, 2**32 + 3, 2**63 - 1, -(2**63))


def test_each_kind_of_access_stays_within_its_array(target):
    @lw.kernel(block=(8, 4), grid=(2, 1))
    def poke(kind: i32, where: i64, y: Mut[i32, n], seen: Out[i32, 1]) -> None:
        tile, mine = lw.shared(i32, 10), lw.local(i32, 10)
        if lw.global_idx.x == 11 and lw.thread_idx.y == 2:
            if kind == 0:
                seen[0] = y[where]  # here
            elif kind == 1:
                y[where] = 1  # here
            elif kind == 2:
                lw.atomic_add(y, where, 1)  # here
            elif kind == 3:
                tile[where] = 1  # here
                seen[0] = tile[where]
            elif kind == 4:
                mine[where] = 1  # here
                seen[0] = mine[3]
            else:
                y[where : where + 1][0] = 1  # here

    around = np.full(30, 7, np.int32)
    for kind in range(6):
        for where in FAR:
            with reported("out-of-bounds", r"thread \(3, 2\) of block 1 .* has length 10") as caught:
                poke(kind, where, around[10:20])
            assert (caught.value.thread, caught.value.block) == ((3, 2, 0), (1, 0, 0))
            assert caught.value.values[0] == where
    same(np.delete(around, range(10, 20)), np.full(20, 7))
    assert poke(4, 3, around[10:20]) == [1]


def test_each_axis_is_checked_by_itself(target):
    @lw.kernel(block=32, grid=1)
    def pick(x: Array[f32, n, m], row: i32, column: i32, out: Out[f32, 32]) -> None:
        out[lw.thread_idx.x] = x[row, column]  # here

    with reported("out-of-bounds", r"reads x\[0, 4\], but x has shape \(3, 4\)") as caught:
        pick(np.ones((3, 4), np.float32), 0, 4)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with reported("out-of-bounds"):
        pick(np.ones((0, 4), np.float32), 0, 0)


def test_division_and_assertions(target):
    @lw.func
    def ratio(a, b):
        return a // b + a % b  # here

    @lw.kernel(block=64, threads=n)
    def divide(a: Array[i32, n], b: Array[i32, n], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            assert a[i] != 13, f"{a[i]} over {f32(b[i]):.1f} is unlucky"  # here
            out[i] = ratio(a[i], b[i])

    a, b = np.full(100, -(2**31), np.int32), np.full(100, -1, np.int32)
    same(divide(a, b), a)
    b[70] = 0
    with reported("division-by-zero", "thread 6 of block 1 divides -2147483648 by zero") as caught:
        divide(a, b)
    assert [note.span.text for note in caught.value.diagnostic.notes] == ["ratio(a[i], b[i])"]
    a[70], b[70] = 13, 2
    with reported("assertion", r"thread 6 of block 1 fails `assert a\[i\] != 13`: 13 over 2.0 is unlucky"):
        divide(a, b)


def test_lanes_that_skip_an_operation_do_not_fail(target):
    @lw.kernel(block=32, threads=n)
    def guarded(x: Array[i32, n], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n and x[i] != 0 and (x[i] >= n or x[x[i]] >= 0):
            out[i] = 100 // x[i] if x[i] > 1 else -1

    x = np.array([0, 1, 2, 50, 0], np.int32)
    same(guarded(x), [0, -1, 50, 2, 0])


def test_a_failed_load_and_a_failed_division_give_zero(target, capfd):
    @lw.kernel(block=1, grid=1)
    def show(x: Array[i32, n], where: i32, divisor: i32) -> None:
        print(x[where], 7 // divisor, 7 % divisor)

    with fails(lw.KernelError, "out-of-bounds"):
        show(np.ones(8, np.int32)[:4], 5, 0)
    assert capfd.readouterr().out == "0 0 0\n"


@lw.kernel(block=96, grid=3, requires=[n >= 96])
def search_alone(x: Array[i32, n], out: Out[i64, 288]) -> None:
    at = lw.thread_idx.x
    while x[at] != 5:
        at += 1
    out[lw.global_idx.x] = lw.warp().reduce_sum(at)


@lw.kernel(block=96, grid=3, requires=[n >= 96])
def search_by_warps(x: Array[i32, n], out: Out[i64, 288]) -> None:
    at = lw.thread_idx.x
    while not lw.warp().any(x[at] == 5):
        at += 1
    lw.sync_threads()
    out[lw.global_idx.x] = at


@lw.kernel(block=96, grid=3, requires=[n >= 96])
def search_by_blocks(x: Array[i32, n], out: Out[i64, 288]) -> None:
    at = lw.thread_idx.x
    while not lw.sync_threads_or(x[at] == 5):
        at += 1
    out[lw.global_idx.x] = lw.block().reduce_max(at)


@lw.kernel(block=96, grid=3)
def count_nearly_for_ever(x: Array[i32, n], out: Out[i64, 288]) -> None:
    for _ in range(i64(x[0]) << 60):
        for at in range(i64(x[0]) << 60):
            out[lw.global_idx.x] += x[at]


@lw.kernel(block=96, grid=3, allow=["deadlock"])
def wait_for_a_store_that_was_skipped(x: Array[i32, n], ready: Out[u32, 3]) -> None:
    if lw.thread_idx.x == 0:
        while lw.block_idx.x > 0 and lw.atomic_load(ready, lw.block_idx.x - 1) == 0:
            pass
        lw.atomic_store(ready, lw.block_idx.x + 100 * x[0], 1)


ENDLESS = [search_alone, search_by_warps, search_by_blocks, count_nearly_for_ever, wait_for_a_store_that_was_skipped]


@pytest.mark.parametrize("kernel", ENDLESS, ids=lambda kernel: kernel.name)
def test_loops_end_after_a_failure(target, kernel):
    with fails(lw.KernelError, "out-of-bounds"):
        kernel(np.ones(100, np.int32))


def test_a_failure_does_not_cut_the_loops_of_the_next_call(target):
    x = np.ones(700, np.int32)
    with fails(lw.KernelError, "out-of-bounds"):
        search_alone(x)
    x[-1] = 5
    same(search_alone(x), np.full(288, 32 * 699))
