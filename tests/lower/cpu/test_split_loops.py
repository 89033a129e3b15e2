"""A block's loop over a flat index, which the CPU splits into rows and columns."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

T, H, D = lw.sizes("T H D")


@lw.kernel(block=64, grid=T)
def swap_pairs(x: Array[i32, T, H, 2 * D], count: i32, out: Mut[i32, T, H, 2 * D]):
    t = lw.block_idx.x
    for i in range(lw.thread_idx.x, count, 64):
        head, d = i // D, i % D
        out[t, head, 2 * d] += x[t, head, 2 * d + 1] + i32(i)
        out[t, head, 2 * d + 1] += x[t, head, 2 * d]


@pytest.mark.parametrize("half", [3, 8, 40, 64])
def test_each_index_runs_once(target, half):
    x = np.random.default_rng(0).integers(0, 99, (2, 5, 2 * half), np.int32)
    for count in (-70, 0, 5 * half - 2, 5 * half):
        swap_pairs(x, count, out := np.zeros_like(x))
        i = np.arange(5 * half)[:, None]
        expected = (x.reshape(2, -1, 2)[..., ::-1] + i * [1, 0]) * (i < count)
        np.testing.assert_array_equal(out, expected.reshape(x.shape))
    assert sum(isinstance(op, nodes.For) for op in walk(lowered_ir(swap_pairs, "cpu").body)) == 3


def test_a_failure_names_its_thread():
    x = np.zeros((1, 3, 100), np.int32)
    with lw.target("cpu"), pytest.raises(lw.KernelError, match=r"thread 22 .*\[0, 3, 0\]"):
        swap_pairs(x, 151, x.copy())
