"""Kernels whose threads each take adjacent elements, in several spellings. None names a vector type."""

import lanewise as lw
from examples.quantised_matvec import matvec as matvec
from lanewise import Array, Mut, Out, bf16, c64, f16, f32, i32, i64, u8

n, m, k = lw.sizes("n m k")


@lw.kernel(threads=lw.cdiv(n, 4))
def saxpy(a: f32, x: Array[f32, n], y: Mut[f32, n]) -> None:
    for i in range(4 * lw.global_idx.x, min(4 * lw.global_idx.x + 4, n)):
        y[i] += a * x[i]


@lw.kernel(threads=n // 8, requires=[n % 8 == 0])
def add_halves(x: Array[f16, n], y: Array[f16, n], out: Out[f16, n]) -> None:
    i = 8 * lw.global_idx.x
    if i < n:
        out[i : i + 8] = x[i : i + 8] + y[i : i + 8]


@lw.kernel(grid=1024)
def swiglu(gate: Array[bf16, n], up: Array[bf16, n], out: Out[bf16, n]) -> None:
    for i in range(8 * lw.global_idx.x, n, 8 * 1024 * 256):
        for j in range(8):
            if i + j < n:
                g = f32(gate[i + j])
                out[i + j] = bf16(g / (1 + lw.exp(-g)) * f32(up[i + j]))


@lw.kernel(threads=lw.cdiv(n, 16))
def brighten(x: Array[u8, n], out: Out[u8, n]) -> None:
    for j in range(16):
        i = 16 * lw.global_idx.x + j
        if i >= n:
            break
        out[i] = u8(min(i32(x[i]) + 40, 255))


@lw.kernel(threads=n)
def complex_product(x: Array[c64, n], y: Array[c64, n], out: Out[c64, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = x[i] * y[i]


@lw.kernel(grid=m, requires=[n % 8 == 0])
def rms_norm(x: Array[f16, m, n], weight: Array[f16, n], out: Out[f16, m, n]) -> None:
    row, squares = lw.block_idx.x, f32(0)
    for i in range(8 * lw.thread_idx.x, n, 8 * 256):
        for j in range(8):
            squares += f32(x[row, i + j]) * f32(x[row, i + j])
    scale = lw.rsqrt(lw.block().reduce_sum(squares) / n + 1e-6)
    for i in range(8 * lw.thread_idx.x, n, 8 * 256):
        for j in range(8):
            out[row, i + j] = f16(f32(x[row, i + j]) * scale * f32(weight[i + j]))


@lw.kernel(grid=m, requires=[n % 4 == 0])
def embedding(table: Array[f32, k, n], ids: Array[i32, m], out: Out[f32, m, n]) -> None:
    """The row comes from data, so every access has a run-time check."""
    row = ids[lw.block_idx.x]
    for i in range(4 * lw.thread_idx.x, n, 4 * 256):
        for j in range(4):
            out[lw.block_idx.x, i + j] = table[row, i + j]


@lw.kernel(threads=m)
def sparse_rows(
    starts: Array[i32, m + 1], columns: Array[i32, k], values: Array[f32, k], x: Array[f32, n], y: Out[f32, m]
) -> None:
    """It has three run-time checks in its loop."""
    row = lw.global_idx.x
    if row < m:
        total = f32(0)
        for at in range(i64(starts[row]), i64(starts[row + 1])):
            total += values[at] * x[columns[at]]
        y[row] = total


@lw.kernel(grid=(n // 128, m // 128), requires=[m % 128 == 0, n % 128 == 0, k % 8 == 0])
def gemm(a: Array[f32, m, k], b: Array[f32, k, n], c: Out[f32, m, n]) -> None:
    """A block has 128 by 128 of the result, and a thread has 8 by 8 in registers."""
    left, right = lw.shared(f32, 8, 128), lw.shared(f32, 8, 128)
    t, top, first = lw.thread_idx.x, 128 * lw.block_idx.y, 128 * lw.block_idx.x
    totals = lw.local(f32, 8, 8)
    for base in range(0, k, 8):
        for j in range(4):
            left[t % 2 * 4 + j, t // 2] = a[top + t // 2, base + t % 2 * 4 + j]
            right[t // 32, t % 32 * 4 + j] = b[base + t // 32, first + t % 32 * 4 + j]
        lw.sync_threads()
        for depth in range(8):
            for i in range(8):
                for j in range(8):
                    totals[i, j] += left[depth, t // 16 * 8 + i] * right[depth, t % 16 * 8 + j]
        lw.sync_threads()
    for i in range(8):
        for j in range(8):
            c[top + t // 16 * 8 + i, first + t % 16 * 8 + j] = totals[i, j]
