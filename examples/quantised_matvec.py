"""A matrix of 4-bit weights times a vector of `f16`, as in a language model that generates one token at a time.

A word holds eight weights, and each group of 128 has a scale. A warp takes a row, and a lane takes 32 weights at once.
The loops name one element at a time. On a GPU they become one 128-bit load of weights, and four of the vector.
"""

import numpy as np

import lanewise as lw
from lanewise import Array, Out, f16, f32, i32, u32

GROUP = 128
rows, groups = lw.sizes("rows groups")


@lw.kernel(block=128, threads=32 * rows, strict=True)
def matvec(
    weights: Array[u32, rows, 16 * groups],
    scales: Array[f16, rows, groups],
    x: Array[f16, GROUP * groups],
    y: Out[f16, rows],
) -> None:
    row, lane = lw.global_idx.x // 32, lw.thread_idx.x % 32
    if row < rows:
        total = f32(0)
        for piece in range(lane, 4 * groups, 32):
            unscaled = f32(0)
            for word in range(4):
                bits = weights[row, 4 * piece + word]
                for k in range(8):
                    unscaled += f32(i32(bits >> 4 * k & 15) - 8) * f32(x[32 * piece + 8 * word + k])
            total += unscaled * f32(scales[row, piece // 4])
        total = lw.warp().reduce_sum(total)
        if lane == 0:
            y[row] = f16(total)


def quantise(matrix):
    """The packed weights and their scales. Each weight is a scale times a number from -7 to 7, stored plus 8."""
    grouped = matrix.reshape(len(matrix), -1, GROUP)
    scales = (np.abs(grouped).max(axis=2) / 7).astype(np.float16)
    levels = np.rint(grouped / np.where(scales, scales, 1)[..., None]).clip(-7, 7) + 8
    nibbles = levels.astype(np.uint32).reshape(len(matrix), -1, 8)
    return np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype=np.uint32), axis=2), scales


def dequantise(weights, scales):
    levels = (weights[..., None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15).astype(np.float32) - 8
    return (levels.reshape(*scales.shape, GROUP) * scales[..., None]).reshape(len(weights), -1)


def main() -> None:
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(10, 9 * GROUP)), rng.normal(size=9 * GROUP).astype(np.float16)
    weights, scales = quantise(matrix)
    y = matvec(weights, scales, x)
    np.testing.assert_allclose(y, dequantise(weights, scales) @ x, rtol=2e-3, atol=1e-3)
    error = np.linalg.norm(y - matrix @ x) / np.linalg.norm(matrix @ x)
    print(f"{(weights.nbytes + scales.nbytes) * 8 / matrix.size:.3f} bits a weight, and an error of {error:.0%}")


if __name__ == "__main__":
    main()
