"""A collective may stand under a test of a sum that `shuffle_xor` has made, so all lanes must get the very same sum."""

import numpy as np
from support.expect import floats, same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32, i32
from lanewise.ir.nodes import Prim
from lanewise.ir.walk import walk

n = lw.size("n")


@lw.func
def warp_total(v: f32) -> f32:
    offset = 16
    while offset > 0:
        v += lw.warp().shuffle_xor(v, offset)
        offset //= 2
    return v


@lw.kernel(block=32, grid=n)
def dots(a: Array[f32, n, 32], b: Array[f32, n, 32], totals: Out[f32, n, 32], counts: Out[i32, n, 32]) -> None:
    row, lane = lw.block_idx.x, lw.lane_idx
    totals[row, lane] = total = warp_total(a[row, lane] * b[row, lane])
    if total > 0.0:
        counts[row, lane] = lw.warp().reduce_sum(i32(a[row, lane] > 0.0))


def test_all_lanes_get_one_dot_product(target):
    a, b = floats(40, 32), floats(40, 32)[::-1] - np.float32(0.5)
    a[3, 7] = np.nan
    expected = a * b
    for offset in (16, 8, 4, 2, 1):
        expected = expected + expected[:, np.arange(32) ^ offset]
    totals, counts = dots(a, b)
    same(totals, expected)
    same(counts, (expected > 0) * (a > 0).sum(axis=1, keepdims=True))


def test_the_sums_are_not_fused():
    ops = {op.op for op in walk(lowered_ir(dots, "cuda").body) if isinstance(op, Prim) and op.result.type is f32}
    assert "strict_add" in ops and "add" not in ops
    llvm = dots.source("llvm")
    assert "fadd " in llvm and "fadd contract" not in llvm
