"""Short loops whose iterations the CPU deals out again among a warp's lanes."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.source import generate
from lanewise.ir import nodes
from lanewise.ir.walk import walk

n = lw.size("n")


def is_coalesced(kernel):
    return any(isinstance(op, nodes.ActiveLanes) for op in walk(lowered_ir(kernel, "cpu").body))


@pytest.mark.parametrize(("first", "count"), [(0, 4), (3, 21)])
def test_branches_on_data(target, first, count):
    @lw.kernel(block=48, threads=lw.cdiv(n, count))
    def add_odd(x: Array[i32, n], out: Mut[i32, n]):
        t = lw.global_idx.x
        if t == 60:
            return
        for k in range(first, first + count):
            i = count * t + k - first
            if i >= n:
                continue
            if x[i] & 1 == 1:
                out[i] += x[i] + i32(i)

    x = np.random.default_rng(0).integers(0, 99, 127 * count + 1, np.int32)
    add_odd(x, out := np.ones_like(x))
    i = np.arange(len(x))
    np.testing.assert_array_equal(out, 1 + (x + i) * (x & 1) * (i // count != 60))
    assert is_coalesced(add_odd) and not generate(lowered_ir(add_odd, "cpu"), host()).gathers


@pytest.mark.parametrize("use", ["k", "t", "previous", "position"])
def test_only_iterations_that_depend_on_nothing_but_their_position(target, use):
    which = ["k", "t", "previous", "position"].index(use)

    @lw.kernel(threads=n)
    def fill(x: Array[i32, 4 * n], out: Mut[i32, 4 * n]):
        t = lw.global_idx.x
        if t < n:
            for k in range(4):
                i = 4 * t + k
                if x[i] > 2:
                    out[i] = i32(k if which == 0 else t if which == 1 else out[4 * t] + 1 if which == 2 else i)

    x, expected = np.random.default_rng(0).integers(0, 9, 280, np.int32), np.zeros(280, np.int32)
    fill(x, out := np.zeros_like(x))
    for i in np.flatnonzero(x > 2):
        expected[i] = (i % 4, i // 4, expected[i - i % 4] + 1, i)[which]
    np.testing.assert_array_equal(out, expected)
    assert is_coalesced(fill) == (use == "position")
