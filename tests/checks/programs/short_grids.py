"""Launches that leave an element unwritten. Each comment gives the code, and words of the message."""

import lanewise as lw
from lanewise import Array, Mut, Out, f32

n, m, k = lw.sizes("n m k")


@lw.kernel(threads=n * m)
def a_2d_body_under_a_1d_launch(x: Array[f32, n, m], out: Out[f32, n, m]) -> None:
    i, j = lw.global_idx.x, lw.global_idx.y
    if i < n and j < m:
        out[i, j] = x[i, j]  # short-grid: with n = 1, m = 2, no thread writes out[0, 1]


@lw.kernel(block=(8, 8), threads=(n, m))
def a_3d_body_under_a_2d_launch(out: Out[f32, k, m, n]) -> None:
    x, y, z = lw.global_idx.x, lw.global_idx.y, lw.global_idx.z
    if x >= n or y >= m or z >= k:
        return
    out[z, y, x] = 1.0  # short-grid: out[1, 0, 0], since the grid has 1 block along z


@lw.kernel(block=256, grid=n // 256)
def rounded_down(x: Array[f32, n], out: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = x[i]  # short-grid: with n = 1, no thread writes out[0], since the grid has 0 blocks


@lw.kernel(block=256, grid=n // 256, requires=[n >= 256])
def rounded_down_with_no_guard(x: Array[f32, n], out: Mut[f32, n]) -> None:
    out[lw.global_idx.x] += x[lw.global_idx.x]  # short-grid: with n = 257, no thread writes out[256]


@lw.kernel(block=(8, 4), grid=(m // 8, n // 4))
def rounded_down_twice(out: Out[f32, n, m]) -> None:
    out[lw.global_idx.y, lw.global_idx.x] = 1.0  # short-grid: with n = 4, m = 1, no thread writes out[0, 0]


@lw.kernel(block=32, threads=n // 4)
def four_each_rounded_down(out: Out[f32, n]) -> None:
    for j in range(4):
        if lw.global_idx.x * 4 + j < n:
            out[lw.global_idx.x * 4 + j] = 1.0  # short-grid: with n = 1, no thread writes out[0]


@lw.kernel(block=(16, 16), threads=(n, m))
def swapped_lengths(out: Out[f32, n, m]) -> None:
    row, column = lw.global_idx.y, lw.global_idx.x
    if row < n and column < m:
        out[row, column] = 1.0  # short-grid: with n = 1, m = 17, no thread writes out[0, 16]


@lw.kernel(block=128, grid=lw.cdiv(n, 256))
def counted_for_a_larger_block(x: Array[f32, n], out: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n and x[i] > 0:
        out[i] = x[i]  # short-grid: with n = 129, no thread writes out[128]


@lw.kernel(block=64, grid=4)
def a_fixed_grid_with_no_loop(out: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        lw.atomic_add(out, lw.global_idx.x, 1.0)  # short-grid: with n = 257, no thread writes out[256]


@lw.kernel(block=32, threads=n)
def one_size_of_two(x: Array[f32, n, m], out: Out[f32, n, m]) -> None:
    i = lw.global_idx.x
    if i < n * m:
        out[i // m, i % m] = x[i // m, i % m]  # short-grid: no thread writes out[
