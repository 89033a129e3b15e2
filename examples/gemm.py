"""A pipelined matrix product: on tensor cores for `f16` and `bf16`. Run `python examples/gemm.py`.

A block computes a 128 by 128 tile of the result, and each of its four warps a quarter. While they multiply one slice of
the factors in shared memory, the next slices are on their way there.
"""

from typing import TypeVar

import numpy as np

import lanewise as lw
from lanewise import Array, Out, bf16, f16, f32

T = TypeVar("T", f16, bf16, f32)
m, n, k = lw.sizes("m n k")
TILE, HALF, THREADS = 128, 64, 128


@lw.func
def start_copy(into, source, piece: lw.Const[int]) -> None:
    """Adjacent threads copy adjacent pieces of a row."""
    across = source.shape[1] // piece
    row, column = lw.thread_idx.x // across, lw.thread_idx.x % across * piece
    for top in range(0, len(source), THREADS // across):
        lw.copy_async(into[top + row, column : column + piece], source[top + row, column : column + piece])


@lw.kernel(
    block=THREADS, grid=(n // TILE, m // TILE), requires=[m % TILE == 0, n % TILE == 0, k % 64 == 0], strict=True
)
def gemm(
    a: Array[T, m, k], b: Array[T, k, n], c: Out[f32, m, n], pieces: lw.Const[int] = 4, stages: lw.Const[int] = 3
) -> None:
    """A slice is `pieces` deep: 2, 4 or 8. `stages` of them are in shared memory, and at least two."""
    assert pieces in (2, 4, 8) and stages >= 2
    # A piece is the 16 bytes of one copy. Rows are padded by one, so that eight of them start in different banks.
    piece = 4 if a.dtype is f32 else 8
    depth = pieces * piece
    left, right = lw.shared(a.dtype, stages, TILE, depth + piece), lw.shared(a.dtype, stages, depth, TILE + piece)
    top, first, steps = lw.block_idx.y * TILE, lw.block_idx.x * TILE, k // depth

    def fetch(step):
        if step < steps:
            at = step * depth
            start_copy(left[step % stages], a[top : top + TILE, at : at + depth], piece)
            start_copy(right[step % stages], b[at : at + depth, first : first + TILE], piece)
        lw.commit_copies()

    for step in range(stages - 1):
        fetch(step)
    warp, i, j = lw.warp(), lw.warp_idx // 2 * HALF, lw.warp_idx % 2 * HALF
    acc = lw.fragment(f32, HALF, HALF)
    for step in range(steps):
        lw.wait_copies(stages - 2)
        lw.sync_threads()
        fetch(step + stages - 1)
        acc = warp.mma(left[step % stages, i : i + HALF, :depth], right[step % stages, :, j : j + HALF], acc)
    warp.store(c[top + i : top + i + HALF, first + j : first + j + HALF], acc)


def main():
    for dtype in (np.float16, np.float32):
        a, b = np.random.default_rng(0).normal(size=(2, 512, 512)).astype(dtype)
        np.testing.assert_allclose(gemm(a, b), a.astype(np.float64) @ b.astype(np.float64), atol=1e-3)
        print(f"{a.dtype}: agrees with NumPy")


if __name__ == "__main__":
    main()
