"""A warp for each row: a softmax.

`row` is the same across a warp, so whole warps leave the outer loop together. Lanes take different numbers of
iterations in the inner loops, and rejoin after each.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import Array, Out, f32

n, m = lw.sizes("n m")


@lw.kernel(block=128, grid=lw.cdiv(n, 4))
def softmax(x: Array[f32, n, m], out: Out[f32, n, m]) -> None:
    warp = lw.warp()
    warps = lw.grid_dim.x * lw.block_dim.x // lw.warp_size
    for row in range(lw.global_idx.x // lw.warp_size, n, warps):
        peak, total = -math.inf, 0.0
        for column in range(lw.lane_idx, m, lw.warp_size):
            peak = max(peak, x[row, column])
        peak = warp.reduce_max(peak)
        for column in range(lw.lane_idx, m, lw.warp_size):
            total += lw.exp(x[row, column] - peak)
        total = warp.reduce_sum(total)
        for column in range(lw.lane_idx, m, lw.warp_size):
            out[row, column] = lw.exp(x[row, column] - peak) / total


def main() -> None:
    x = np.random.default_rng(0).normal(size=(7, 75)).astype(np.float32)
    np.testing.assert_allclose(softmax(x), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


if __name__ == "__main__":
    main()
