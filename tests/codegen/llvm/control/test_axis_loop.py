"""Kernels with independent threads, which the CPU runs along one axis of the launch whatever their blocks."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.codegen.llvm.source import schedule_of

D, H, W = lw.sizes("D H W")


def lanes_of(kernel):
    rows = schedule_of(lowered_ir(kernel, "cpu")).rows
    return rows and str(rows.axis)


@lw.kernel(block=(8, 3, 2), threads=(W, H, D))
def along_x(x: Array[i32, D, H, W], out: Mut[i32, D, H, W]):
    i, j, k = lw.global_idx.z, lw.global_idx.y, lw.global_idx.x
    if i < D and j < H and k < W:
        out[i, j, k] += x[i, j, k] + lw.thread_idx.y * (k >= 0) - j % 3
        assert x[i, j, k] >= 0


@lw.kernel(block=(8, 3, 2), threads=(H, W, D))
def along_y(x: Array[i32, D, H, W], out: Mut[i32, D, H, W]):
    i, j, k = lw.global_idx.z, lw.global_idx.x, lw.global_idx.y
    if i >= D or j >= H or k >= W:
        return
    out[i, j, k] += x[i, j, k]
    assert x[i, j, k] >= 0


@lw.kernel(block=32, grid=(W, D))
def along_blocks(x: Array[i32, D, H, W], out: Mut[i32, D, H, W]):
    i, k = lw.block_idx.y, lw.block_idx.x
    for j in range(lw.thread_idx.x, H, 32):
        out[i, j, k] += x[i, j, k]
        assert x[i, j, k] >= 0


KERNELS = {"global_idx.x": along_x, "global_idx.y": along_y, "block_idx.x": along_blocks}


@pytest.mark.parametrize("axis", KERNELS)
def test_every_thread_runs_once(machine, axis):
    kernel = KERNELS[axis].options()
    for shape in [(1, 1, 1), (3, 5, 31), (2, 41, 70), (2, 4, 4500), (5, 300, 333)]:
        x = np.random.default_rng(0).integers(0, 99, shape, np.int32)
        kernel(x, out := np.ones_like(x))
        np.testing.assert_array_equal(out, x + 1)
    assert lanes_of(kernel) == axis


@pytest.mark.parametrize("axis", KERNELS)
def test_a_failure_names_the_same_thread_as_on_debug(axis):
    x, found = np.zeros((4, 37, 45), np.int32), []
    x[3, 35, 43] = -1
    for target in ("debug", "cpu"):
        with lw.target(target), pytest.raises(lw.KernelError) as caught:
            KERNELS[axis](x, np.zeros_like(x))
        found.append((caught.value.block, caught.value.thread))
    assert found[0] == found[1]
