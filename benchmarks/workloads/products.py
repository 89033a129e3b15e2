"""Matrix products: with 4-bit weights, with 8-bit integers, and tiled in shared memory and registers."""

import numpy as np

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i8, i32, u8

M, N, K, G, T = lw.sizes("M N K G T")
TILE, SIDE, DEPTH, EACH = 128, 64, 8, 8


@lw.kernel(block=128, threads=M * 32)
def matvec_4_bits(
    packed: Array[u8, M, 16 * G], scales: Array[f32, M, G], x: Array[f32, 32 * G], out: Mut[f32, M]
) -> None:
    """A warp for each row. A lane takes four bytes at a time, and 32 weights have one scale."""
    row, lane = lw.global_idx.x // 32, lw.lane_idx
    if row >= M:
        return
    total = 0.0
    for word in range(lane, 4 * G, 32):
        part = 0.0
        for k in range(4):
            byte = i32(packed[row, 4 * word + k])
            part += f32((byte & 15) - 8) * x[8 * word + 2 * k] + f32((byte >> 4) - 8) * x[8 * word + 2 * k + 1]
        total += part * scales[row, word // 4]
    total = lw.warp().reduce_sum(total)
    if lane == 0:
        out[row] = total


def quantised_matvec(random, rows, groups):
    packed = random.integers(0, 256, (rows, 16 * groups), np.uint8)
    scales, x = normal(random, rows, groups), normal(random, 32 * groups)
    weights = np.stack([packed & 15, packed >> 4], 2).reshape(rows, -1).astype(np.float32) - 8
    return (packed, scales, x), ((weights * scales.repeat(32, 1)) @ x,)


@lw.kernel(block=256, grid=(lw.cdiv(N, TILE), lw.cdiv(M, TILE)))
def gemm(a: Array[f32, M, K], b: Array[f32, K, N], c: Mut[f32, M, N]) -> None:
    t, top, left = lw.thread_idx.x, lw.block_idx.y * TILE, lw.block_idx.x * TILE
    ty, tx = t // 16, t % 16
    a_tile, b_tile = lw.shared(f32, TILE, DEPTH), lw.shared(f32, DEPTH, TILE)
    acc, a_part, b_part = lw.local(f32, EACH, EACH), lw.local(f32, EACH), lw.local(f32, EACH)
    for first in range(0, K, DEPTH):
        for e in range(t, TILE * DEPTH, 256):
            r, k = e // DEPTH, e % DEPTH
            a_tile[r, k] = a[top + r, first + k] if top + r < M and first + k < K else 0.0
            k, s = e // TILE, e % TILE
            b_tile[k, s] = b[first + k, left + s] if first + k < K and left + s < N else 0.0
        lw.sync_threads()
        for k in range(DEPTH):
            for i in range(EACH):
                a_part[i] = a_tile[ty * EACH + i, k]
            for j in range(EACH):
                b_part[j] = b_tile[k, tx * EACH + j]
            for i in range(EACH):
                for j in range(EACH):
                    acc[i, j] += a_part[i] * b_part[j]
        lw.sync_threads()
    for i in range(EACH):
        for j in range(EACH):
            row, column = top + ty * EACH + i, left + tx * EACH + j
            if row < M and column < N:
                c[row, column] = acc[i, j]


def register_tiled_gemm(random, rows, columns, depth):
    a, b = normal(random, rows, depth), normal(random, depth, columns)
    return (a, b), (a @ b,)


@lw.kernel(block=(16, 16), threads=(N, M))
def gemm_8_bits(
    a: Array[i8, 4 * M, 4 * K], b: Array[i8, 4 * N, 4 * K], scales: Array[f32, 4 * N], c: Mut[f32, 4 * M, 4 * N]
) -> None:
    """Each thread has 4 by 4 sums, and takes four bytes of a row at a time."""
    x, y = lw.global_idx.x, lw.global_idx.y
    if x < N and y < M:
        acc = lw.local(i32, 4, 4)
        for word in range(K):
            for i in range(4):
                for j in range(4):
                    for k in range(4):
                        acc[i, j] += i32(a[4 * y + i, 4 * word + k]) * i32(b[4 * x + j, 4 * word + k])
        for i in range(4):
            for j in range(4):
                c[4 * y + i, 4 * x + j] = f32(acc[i, j]) * scales[4 * x + j]


def int8_gemm(random, rows, columns, depth):
    a, b = (random.integers(-128, 128, (count, depth), np.int8) for count in (rows, columns))
    scales = normal(random, columns)
    return (a, b, scales), (np.float64(a) @ np.float64(b).T * scales,)


@lw.kernel(block=(SIDE, DEPTH), grid=(lw.cdiv(N, SIDE), lw.cdiv(M, SIDE)))
def weight_tiles(dout: Array[f32, T, M], x: Array[f32, T, N], dweight: Mut[f32, M, N]) -> None:
    """The product of `dout`'s transpose and `x`. Each thread has eight sums of one column."""
    tx, ty = lw.thread_idx.x, lw.thread_idx.y
    top, left = lw.block_idx.y * SIDE, lw.block_idx.x * SIDE
    douts, xs, acc = lw.shared(f32, DEPTH, SIDE), lw.shared(f32, DEPTH, SIDE), lw.local(f32, EACH)
    for first in range(0, T, DEPTH):
        token = first + ty
        douts[ty, tx] = dout[token, top + tx] if token < T and top + tx < M else 0.0
        xs[ty, tx] = x[token, left + tx] if token < T and left + tx < N else 0.0
        lw.sync_threads()
        for k in range(DEPTH):
            v = xs[k, tx]
            for i in range(EACH):
                acc[i] += douts[k, ty * EACH + i] * v
        lw.sync_threads()
    for i in range(EACH):
        row = top + ty * EACH + i
        if row < M and left + tx < N:
            dweight[row, left + tx] = acc[i]


@lw.kernel(block=SIDE * DEPTH, grid=(lw.cdiv(N, SIDE), lw.cdiv(M, SIDE)))
def weight_tiles_flat(
    dout: Array[f32, T * M],
    x: Array[f32, T * N],
    dweight: Mut[f32, M * N],
    tokens: lw.Size[T],
    rows: lw.Size[M],
    columns: lw.Size[N],
) -> None:
    tx, ty = lw.thread_idx.x % SIDE, lw.thread_idx.x // SIDE
    top, left = lw.block_idx.y * SIDE, lw.block_idx.x * SIDE
    douts, xs, acc = lw.shared(f32, DEPTH * SIDE), lw.shared(f32, DEPTH * SIDE), lw.local(f32, EACH)
    for step in range((T + DEPTH - 1) // DEPTH):
        token = step * DEPTH + ty
        douts[ty * SIDE + tx] = dout[token * M + top + tx] if token < T and top + tx < M else 0.0
        xs[ty * SIDE + tx] = x[token * N + left + tx] if token < T and left + tx < N else 0.0
        lw.sync_threads()
        for k in range(DEPTH):
            v = xs[k * SIDE + tx]
            for i in range(EACH):
                acc[i] += douts[k * SIDE + ty * EACH + i] * v
        lw.sync_threads()
    for i in range(EACH):
        row = top + ty * EACH + i
        if row < M and left + tx < N:
            dweight[row * N + left + tx] = acc[i]


def call_weight_tiles_flat(dout, x, dweight):
    weight_tiles_flat(dout.ravel(), x.ravel(), dweight.ravel(), len(x), *dweight.shape)


def weight_gradient(random, tokens, rows, columns):
    dout, x = normal(random, tokens, rows), normal(random, tokens, columns)
    return (dout, x), (dout.T @ x,)


WORKLOADS = [
    Workload(quantised_matvec, {"": matvec_4_bits}, (2048, 128), (5, 9)),
    Workload(register_tiled_gemm, {"": gemm}, (512, 512, 384), (19, 21, 11)),
    Workload(int8_gemm, {"": gemm_8_bits}, (256, 512, 512), (8, 12, 8)),
    Workload(weight_gradient, {"axes": weight_tiles, "flat": call_weight_tiles_flat}, (512, 384, 512), (11, 13, 70)),
]
