"""Accesses whose lanes alternate between a few rows."""

import numpy as np
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.codegen.llvm.source import generate

H, W = lw.sizes("H W")


def test_loads_and_stores(machine):
    @lw.kernel(block=(32, 2), threads=(4 * W, H))
    def reshuffle(x: Array[i32, H, 2, 2 * W], out: Mut[i32, 4, H, W]):
        i, y = lw.global_idx.x, lw.global_idx.y
        if i < 4 * W and y < H:
            out[i % 4, y, i // 4] += x[y, i % 2, i // 2]

    for width in (1, 8, 21):
        x, padded = np.arange(12 * width, dtype=np.int32).reshape(3, 2, -1), np.zeros((4, 3, width + 5), np.int32)
        reshuffle(x, padded[..., :width])
        expected = x.transpose(0, 2, 1).reshape(3, width, 4).transpose(2, 0, 1)
        np.testing.assert_array_equal(padded, np.pad(expected, ((0, 0), (0, 0), (0, 5))))
    assert not generate(lowered_ir(reshuffle, "cpu", x, padded[..., :width]), machine).gathers
