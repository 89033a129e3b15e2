"""Sums of bytes, which the CPU computes in 16 bits where they fit."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, i32, u8

n = lw.size("n")


@pytest.mark.parametrize(("weight", "is_short"), [(3, True), (250, True), (-120, True), (-200, False), (300, False)])
def test_weighted_differences(target, weight, is_short):
    @lw.kernel(threads=n)
    def mix(a: Array[u8, n], b: Array[u8, n], out: Out[u8, n]):
        i = lw.global_idx.x
        if i < n:
            total = weight * i32(a[i]) + i32(b[i])
            out[i] = u8(min(abs(total // 9), 200) + (total >> 11 & 31))

    a, b = np.random.default_rng(0).integers(0, 256, (2, 200), np.uint8)
    a[:2], b[:2] = 255, (0, 255)
    total = weight * a.astype(np.int32) + b
    np.testing.assert_array_equal(mix(a, b), np.minimum(abs(total // 9), 200) + (total >> 11 & 31))
    assert ("16-bit operations" in mix.source("schedule")) == is_short
