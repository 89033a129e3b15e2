"""An index that fails only where a product overflows 64 bits counts as proved, and large calls keep its check."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lanewise as lw
from lanewise import Array, Out, f32

heads, groups = lw.sizes("heads groups")


@lw.kernel(block=32, threads=heads, requires=[groups >= 1], strict=True)
def grouped(keys: Array[f32, groups], y: Out[f32, heads]) -> None:
    h = lw.global_idx.x
    if h < heads:
        y[h] = keys[h * groups // heads]


def test_a_small_call_has_no_check(target):
    keys = np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(grouped(keys, np.zeros(40, np.float32)), keys[np.arange(40) * 5 // 40])
    assert "out-of-bounds" not in grouped.source("cuda")


def test_a_call_that_overflows_is_an_error():
    keys = as_strided(np.zeros(1, np.float32), (1 << 47,), (0,), writeable=False)
    with lw.target("cpu"), pytest.raises(lw.KernelError) as caught:
        grouped(keys, np.zeros((1 << 16) + 32, np.float32))
    assert caught.value.code == "out-of-bounds"
