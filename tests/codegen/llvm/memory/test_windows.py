"""Gathers whose lanes prove to lie close together, as when an image is resized."""

import numpy as np
import pytest
from support.guard_pages import between_guard_pages
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, f32, i32
from lanewise.codegen.llvm.source import llvm_source

n = lw.size("n")


@pytest.mark.parametrize("at_end", [False, True])
def test_any_scale_reads_only_the_array(machine, at_end):
    @lw.kernel(block=64, grid=2, requires=[n >= 1])
    def resize(x: Array[i32, n], start: f32, scale: f32, out: Out[i32, 128]):
        i = lw.global_idx.x
        out[i] = x[min(max(i32(start + scale * f32(i)), 0), n - 1)]

    x = between_guard_pages(200, at_end=at_end)
    for start, scale in [(0, 0), (0, 0.25), (150, 0.5), (-9, 2), (3, 2.125), (0, 7), (130, -1), (199, 0.5)]:
        np.testing.assert_array_equal(
            resize(x, start, scale), np.clip(np.int32(start + scale * np.arange(128)), 0, 199)
        )
    assert ("vpermi2var" in llvm_source(lowered_ir(resize, "cpu", x, 0, 1), machine)) == machine.has("avx512f")
