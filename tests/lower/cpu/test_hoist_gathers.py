"""A thread's own row, which the CPU reads once before a loop."""

import numpy as np
from support.expect import ints, same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, i32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

n, m = lw.sizes("n m")


@lw.kernel(block=64, threads=n)
def distances(points: Mut[i32, n, 3], others: Array[i32, m, 3], out: Out[i32, n]) -> None:
    i, total = lw.global_idx.x, 0
    for j in range(m):
        if i < n and j != i:
            total += abs(points[i] - others[j]).max()
    if i < n:
        out[i] = total


@lw.kernel(block=64, threads=n)
def grow(points: Mut[i32, n, 3], times: lw.Size[m]) -> None:
    i = lw.global_idx.x
    if i < n:
        for _ in range(times):
            points[i] += points[i, ::-1]


def reads_in_loops(kernel):
    loops = [op for op in walk(lowered_ir(kernel, "cpu").body) if isinstance(op, nodes.For)]
    return {op.place.buffer.name for loop in loops for op in walk(loop.body) if isinstance(op, nodes.Load)}


def test_a_row_leaves_the_loop_unless_the_loop_writes():
    assert reads_in_loops(distances) == {"others"}
    assert reads_in_loops(grow) == {"points"}


def test_threads_that_skip_the_read(target):
    points, others = ints(70, 3), ints(9, 3, seed=1)
    expected = (np.abs(points[:, None] - others).max(axis=2) * (1 - np.eye(70, 9))).sum(axis=1)
    same(distances(points, others), expected)


@lw.kernel(block=64, threads=n)
def picked_sums(picks: Array[i32, n], x: Array[i32, m, m], out: Out[i32, n]) -> None:
    i, total = lw.global_idx.x, 0
    if i < n:
        for k in range(m):
            total += x[picks[i], k]
        out[i] = total


def test_the_load_that_picks_a_row_leaves_the_loop(target):
    picks, x = np.arange(70, dtype=np.int32) % 19, ints(19, 19)
    same(picked_sums(picks, x), x[picks].sum(axis=1, dtype=np.int32))
    assert reads_in_loops(picked_sums) == {"x"}
