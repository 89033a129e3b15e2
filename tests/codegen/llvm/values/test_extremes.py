"""`fmin` and `fmax` of whole vectors, and conversions of what they have clamped."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32, f64, i8
from lanewise.codegen.llvm.source import assembly

n = lw.size("n")


@pytest.mark.parametrize("scalar", [f32, f64], ids=str)
def test_zeros_are_ordered_and_both_kinds_of_nan_are_skipped(machine, scalar):
    @lw.kernel(threads=n)
    def ends(a: Array[scalar, n], b: Array[scalar, n], out: Out[scalar, 2, n]):
        i = lw.global_idx.x
        if i < n:
            out[0, i], out[1, i] = lw.fmin(a[i], b[i]), lw.fmax(a[i], b[i])

    ordered = np.array([-np.inf, -1, -0.0, 0.0, 1e-40, np.inf, np.nan, np.inf], scalar.dtype)
    ordered.view(f"u{scalar.size}")[-1] += 1
    i, j = np.indices((8, 8)).reshape(2, -1)
    out = ends(ordered[i], ordered[j])
    low, high = np.minimum(i, j), np.maximum(i, j)
    expected, is_number = ordered[[low, np.where(high < 6, high, low)]], low < 6
    assert out[:, is_number].tobytes() == expected[:, is_number].tobytes() and np.isnan(out[:, ~is_number]).all()
    assert ("vrange" in assembly(lowered_ir(ends, "cpu"), machine)) == machine.has("avx512dq")


def test_conversions_saturate_whether_or_not_they_are_clamped(target):
    @lw.kernel(threads=n)
    def quantise(x: Array[f32, n], out: Out[i8, 3, n]):
        i = lw.global_idx.x
        if i < n:
            out[0, i] = i8(lw.round(lw.fmin(lw.fmax(x[i], -127.0), 127.0)))
            out[1, i] = i8(lw.round(lw.fmin(lw.fmax(x[i], -127.0), 127.5)))
            out[2, i] = i8(x[i])

    out = quantise(np.float32([np.nan, -1e30, -3.6, 127.5, np.inf]))
    np.testing.assert_array_equal(out, [[-127, -127, -4, 127, 127]] * 2 + [[0, -128, -3, 127, 127]])
