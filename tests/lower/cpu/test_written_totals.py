"""Reductions over a block that are written by hand, and only feed an atomic."""

import numpy as np
import pytest
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, i32
from lanewise.ir import nodes
from lanewise.ir.walk import contains

n = lw.size("n")
X = np.random.default_rng(0).integers(-99, 100, 256).astype(np.int32)
T = np.arange(256) % 64


def tree(*strides):
    @lw.func
    def halving(v):
        t, held = lw.thread_idx.x, lw.shared(i32, 64)
        held[t] = v
        for stride in strides:
            lw.sync_threads()
            other = held[t + stride] if t < stride else 0
            lw.sync_threads()
            held[t] += other
        return held[t]

    return halving


@lw.func
def neighbours(v):
    t, held, stride = lw.thread_idx.x, lw.shared(i32, 64), 1
    held[t] = v
    while stride < 64:
        lw.sync_threads()
        if t % (2 * stride) == 0:
            held[t] += held[t + stride]
        stride *= 2
    return held[t]


def two_levels(other_lanes):
    @lw.func
    def by_warps(v):
        t, sums = lw.thread_idx.x, lw.shared(i32, 2)
        for distance in (16, 8, 4, 2, 1):
            v += lw.warp().shuffle_down(v, distance)
        if t % 32 == 0:
            sums[t // 32] = v
        lw.sync_threads()
        return lw.warp().reduce_sum(sums[t] if t < 2 else other_lanes)

    return by_warps


@pytest.mark.parametrize(
    ("reduce", "expected", "is_removed"),
    [
        (tree(32, 16, 8, 4, 2, 1), X.sum(), True),
        (neighbours, X.sum(), True),
        (two_levels(0), X.sum(), True),
        (two_levels(1), X.sum() + 4 * 30, False),
        (tree(32, 16, 8, 4, 2), X[T % 2 == 0].sum(), False),
        (tree(32, 32, 16, 8, 4, 2, 1), X.sum() + X[T >= 32].sum(), False),
    ],
    ids=["halving", "neighbours", "two levels", "not neutral", "some are left out", "some count twice"],
)
def test_only_a_whole_sum_is_removed(target, reduce, expected, is_removed):
    @lw.kernel(block=64, threads=n)
    def total(x: Array[i32, n], out: Out[i32, 1]):
        s = reduce(x[lw.global_idx.x] if lw.global_idx.x < n else 0)
        if lw.thread_idx.x == 0:
            lw.atomic_add(out, 0, s)

    same(total(X), np.int32([expected]))
    lowered = lowered_ir(total, "cpu")
    assert ("written totals" in lowered.changed_by) == is_removed != contains(lowered.body, nodes.Barrier)


def test_a_sum_with_another_use_stays(target):
    @lw.kernel(block=64, grid=4)
    def totals(x: Array[i32, 256], parts: Mut[i32, 4], out: Out[i32, 1]):
        s = neighbours(x[lw.global_idx.x])
        if lw.thread_idx.x == 0:
            parts[lw.block_idx.x] = s
            lw.atomic_add(out, 0, s)

    same(totals(X, parts := np.zeros(4, np.int32)), np.int32([X.sum()]))
    same(parts, X.reshape(4, 64).sum(1, np.int32))
