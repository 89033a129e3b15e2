"""Short loops over a thread's adjacent elements, which get a version with no branch and no check."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32, i64
from lanewise.ir import nodes
from lanewise.ir.walk import regions_of, walk

n, m = lw.sizes("n m")


@lw.kernel(block=48, threads=lw.cdiv(n, 4))
def guarded(x: Array[i32, n], out: Mut[i32, n]):
    total = i32(0)
    for k in range(4):
        i = 4 * lw.global_idx.x + k
        if i < n:
            total += x[i]
            out[i] = total


@lw.kernel(block=48, threads=lw.cdiv(n, 4))
def breaking(x: Array[i32, n], out: Mut[i32, n]):
    total = i32(0)
    for k in range(4):
        i = 4 * lw.global_idx.x + k
        if i >= n:
            break
        total += x[i]
        out[i] = total


@lw.kernel(threads=m)
def checked(x: Array[i32, n], starts: Array[i32, m], out: Mut[i32, m]):
    i, total = lw.global_idx.x, i32(0)
    if i < m:
        first = 4 * i64(starts[i])
        for k in range(4):
            total += x[first + k]
        out[i] = total


@pytest.mark.parametrize("kernel", [guarded, breaking, checked])
def test_the_common_path_has_four_loads_in_a_row(kernel):
    regions = [region for op in walk(lowered_ir(kernel, "cpu").body) for region in regions_of(op)]
    (common,) = [region for region in regions if sum(isinstance(op, nodes.Load) for op in region.ops) == 4]
    assert not any(isinstance(op, nodes.If | nodes.Check) for op in common.ops)


@pytest.mark.parametrize("kernel", [guarded, breaking])
def test_ragged_ends(target, kernel):
    for length, step in ((0, 1), (3, 1), (128, 1), (333, 1), (333, 2)):
        x, out = np.arange(length * step, dtype=np.int32)[::step], np.zeros(length + 4, np.int32)
        kernel(x, out[:length])
        sums = np.pad(x, (0, -length % 4)).reshape(-1, 4).cumsum(1).ravel()[:length]
        np.testing.assert_array_equal(out, np.r_[sums, 0, 0, 0, 0])


def test_a_failed_check_is_still_reported(target):
    x = np.arange(282, dtype=np.int32)
    checked(x, np.arange(70, dtype=np.int32), out := np.zeros(70, np.int32))
    np.testing.assert_array_equal(out, x[:280].reshape(-1, 4).sum(1))
    with pytest.raises(lw.KernelError, match=r"x\[282\]"):
        checked(x, np.arange(71, dtype=np.int32), np.zeros(71, np.int32))


def test_a_condition_on_loaded_data(target):
    @lw.kernel(threads=n)
    def clip(x: Mut[i32, n, 4]):
        i = lw.global_idx.x
        if i < n:
            for k in range(1, 4):
                if x[i, k - 1] > 4:
                    x[i, k] = 0

    x = np.random.default_rng(0).integers(0, 9, (70, 4), np.int32)
    expected = x.copy()
    for k in range(1, 4):
        expected[expected[:, k - 1] > 4, k] = 0
    clip(x)
    np.testing.assert_array_equal(x, expected)


def test_loops_joined_by_a_local_array_share_one_version(target):
    @lw.kernel(block=32, grid=2)
    def mirror(x: Array[i32, n], out: Mut[i32, n]):
        for first in range(4 * lw.global_idx.x, n, 256):
            held = lw.local(i32, 4)
            for k in range(4):
                if first + k < n:
                    held[k] = x[first + k]
            for k in range(4):
                if first + k < n:
                    out[first + k] = held[3 - k]

    mirror(x := np.arange(1, 302, dtype=np.int32), out := np.zeros(301, np.int32))
    np.testing.assert_array_equal(out, np.pad(x, (0, 3)).reshape(-1, 4)[:, ::-1].ravel()[:301])
    regions = [region for op in walk(lowered_ir(mirror, "cpu").body) for region in regions_of(op)]
    assert any(sum(isinstance(op, nodes.Load | nodes.Store) for op in region.ops) == 16 for region in regions)
