"""Block reductions with one horizontal reduction, and reductions that only feed an atomic."""

import numpy as np
import pytest
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32
from lanewise.codegen.llvm.source import schedule_of
from lanewise.ir import nodes
from lanewise.ir.walk import buffers_in, walk

n = lw.size("n")
X = np.random.default_rng(0).integers(-9, 10, 1000).astype(np.float32)


def collectives(kernel):
    return [op.op for op in walk(lowered_ir(kernel, "cpu").body) if isinstance(op, nodes.Collective)]


@pytest.mark.parametrize("block", [(96, 1), (16, 8)])
def test_block_reductions_in_a_loop(target, block):
    threads = block[0] * block[1]

    @lw.kernel(block=block, grid=1)
    def rows(x: Array[f32, n, threads], out: Out[f32, n, threads]):
        t = lw.thread_idx.y * block[0] + lw.thread_idx.x
        for r in range(n):
            out[r, t] = lw.block().reduce_sum(x[r, t] - lw.block().reduce_max(x[r, t]))

    x = X[: 3 * threads].reshape(3, -1) * np.float32([[1], [2], [3]])
    same(rows(x), (x - x.max(1, keepdims=True)).sum(1, keepdims=True).repeat(threads, 1))
    assert "partials_f32" in [buffer.name for buffer in buffers_in(lowered_ir(rows, "cpu").body)]


@lw.func
def by_block(v):
    return lw.block().reduce_sum(v)


@lw.func
def by_warp(v):
    return lw.warp().reduce_sum(v)


def by_shuffles(*distances):
    @lw.func
    def ladder(v):
        for distance in distances:
            v = lw.warp().shuffle_down(v, distance) + v
        return v

    return ladder


@pytest.mark.parametrize(
    ("reduce", "period", "chosen", "expected", "is_removed"),
    [
        (by_block, 128, 127, X.sum(), True),
        (by_warp, 32, 5, X.sum(), True),
        (by_shuffles(16, 8, 4, 2, 1), 32, 0, X.sum(), True),
        (by_block, 64, 0, 2 * X.sum(), False),
        (by_warp, 64, 0, X[np.arange(1000) % 64 < 32].sum(), False),
        (by_shuffles(8, 4, 2, 1), 32, 0, X[np.arange(1000) % 32 < 16].sum(), False),
    ],
    ids=["block", "warp", "shuffles", "two threads", "every other warp", "half of the shuffles"],
)
def test_a_reduction_before_an_atomic(target, reduce, period, chosen, expected, is_removed):
    @lw.kernel(block=128, threads=n)
    def total(x: Array[f32, n], out: Mut[f32, 1], calls: Mut[i32, 1]):
        i = lw.global_idx.x
        s = reduce(x[i] if i < n else 0.0)
        if chosen == lw.thread_idx.x % period:
            lw.atomic_sub(out, 0, s)
            lw.atomic_add(calls, 0, 1)

    out, calls = np.float32([3]), np.int32([0])
    total(X, out, calls)
    assert (out[0], calls[0]) == (3 - expected, 1024 // period)
    assert (not collectives(total)) == is_removed


def test_a_thread_that_leaves_between_the_two_takes_the_sum_with_it(target):
    @lw.kernel(block=32, grid=1)
    def total(x: Array[f32, 32], out: Out[f32, 1]):
        s = lw.warp().reduce_sum(x[lw.lane_idx])
        if x[lw.lane_idx] < 0.0:
            return
        if lw.lane_idx == 0:
            lw.atomic_add(out, 0, s)

    x = np.r_[1, X[:31]].astype(np.float32)
    same(total(x), [x.sum()])
    same(total(-x), [0])


@pytest.mark.parametrize("rows", [1, 2], ids=["for the block", "for each warp"])
def test_warps_that_add_to_one_element_reduce_together(target, rows):
    @lw.kernel(block=64, grid=5)
    def sums(x: Array[f32, 320], out: Out[f32, 5 * rows]):
        s, row = lw.warp().reduce_sum(x[lw.global_idx.x]), lw.block_idx.x if rows == 1 else lw.global_idx.x // 32
        if lw.lane_idx == 0:
            lw.atomic_add(out, row, s)

    same(sums(X[:320]), X[:320].reshape(5 * rows, -1).sum(1))
    assert ("block reductions" in lowered_ir(sums, "cpu").changed_by) == (rows == 1)


@lw.kernel(block=64, grid=1)
def running(x: Array[i32, n, 64], out: Out[i32, 64]):
    shared, of_warp, late = i32(0), i32(0), i32(0)
    for r in range(n):
        v = x[r, lw.thread_idx.x]
        late += of_warp
        of_warp += lw.warp().reduce_sum(v)
        shared = 2 * shared + lw.block().reduce_max(v + shared)
    out[lw.thread_idx.x] = shared + late


@pytest.mark.parametrize("rows", [0, 4])
def test_running_values_of_the_block_and_of_each_warp(target, rows):
    x, shared = np.int32(X[: 64 * rows]).reshape(rows, 64), 0
    for row in x:
        shared = 3 * shared + row.max()
    late = x.reshape(rows, 2, 32).sum(2).cumsum(0)[:-1].sum(0)
    same(running(x), np.int32(shared + late.repeat(32)))


def test_only_the_blocks_value_is_kept_once():
    (loop,) = schedule_of(lowered_ir(running, "cpu")).loops.values()
    assert [value.name for value in loop.shared] == ["shared"]
