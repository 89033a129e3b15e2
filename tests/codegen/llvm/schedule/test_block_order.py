"""A worker takes blocks along the axis that goes on along the rows, or reads them again."""

import numpy as np
import pytest
from support.expect import fails, ints, same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Out, i32

n, m, p, q = lw.sizes("n m p q")


@lw.kernel(block=32, grid=(n, q, lw.cdiv(m, 32)))
def weighted(rows: Array[i32, q, n, 32], table: Array[i32, p, m], out: Out[i32, q, n, m]):
    """A warp loads the numbers of 32 rows, and hands them round."""
    lane, i, batch = lw.thread_idx.x, lw.block_idx.x, lw.block_idx.y
    column, own, total = lw.block_idx.z * 32 + lane, rows[batch, i, lane], i32(0)
    for k in range(i + 20):
        row = lw.warp().shuffle(own, k % 32)
        if column < m:
            total += table[row, column] * i32(k)
    if column < m:
        out[batch, i, column] = total


def problem():
    rows, table = ints(3, 15, 32, low=0, high=9), ints(9, 70)
    turns = np.arange(34)
    return rows, table, np.einsum("bikc,ik->bic", table[rows[..., turns % 32]], turns * np.tri(15, 34, 19, int))


def test_each_target(target):
    rows, table, expected = problem()
    same(weighted(rows, table), np.int32(expected))


@pytest.mark.parametrize("threads", ["1", "3"])
def test_blocks_keep_their_indices(threads, monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", threads)
    monkeypatch.setattr("lanewise.devices.cpu.program._WORK_FOR_A_THREAD", 1)
    rows, table, expected = problem()
    with forced() as schedules:
        same((kernel := weighted.options())(rows, table), np.int32(expected))
        rows[2, 11, 5] = 9
        with fails(lw.KernelError, "out-of-bounds") as caught:
            kernel(rows, table)
    assert "blocks: along z" in str(schedules[0]) and caught.value.block[:2] == (11, 2)
