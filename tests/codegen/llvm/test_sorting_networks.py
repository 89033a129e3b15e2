"""The shuffles and masked loads of `lw.sort` are right with each instruction set."""

import numpy as np

import lanewise as lw
from lanewise import Array, u32

n = lw.size("n")


def test_a_sort_of_several_tiles(machine):
    @lw.parallel
    def ordered(x: Array[u32, n]) -> Array[u32, n]:
        return lw.sort(x)

    x = np.random.default_rng(0).integers(0, 1 << 32, 40_001, np.uint32)
    np.testing.assert_array_equal(ordered(x), np.sort(x))
