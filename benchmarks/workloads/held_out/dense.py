"""Held-out kernels of neural networks."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, flattened, normal
from lanewise import Array, Mut, f16, f32, i8, i32

N, M, K, C, H, W, P = lw.sizes("N M K C H W P")
EPSILON, PAGE, HEAD = 1e-6, 16, 64


@lw.kernel(block=256, grid=N)
def rmsnorm_rows(
    dout: Array[f32, N, C], x: Array[f32, N, C], weight: Array[f32, C], rstd: Array[f32, N], dx: Mut[f32, N, C]
) -> None:
    t, row = lw.thread_idx.x, lw.block_idx.x
    scale, dot = rstd[row], 0.0
    for j in range(t, C, lw.block_dim.x):
        dot += dout[row, j] * weight[j] * x[row, j]
    correction = lw.block().reduce_sum(dot) * scale * scale / C
    for j in range(t, C, lw.block_dim.x):
        dx[row, j] = scale * (dout[row, j] * weight[j] - x[row, j] * correction)


@lw.kernel(block=256, grid=N)
def rmsnorm_flat(
    dout: Array[f32, N * C], x: Array[f32, N * C], weight: Array[f32, C], rstd: Array[f32, N], dx: Mut[f32, N * C]
) -> None:
    t, base = lw.thread_idx.x, lw.block_idx.x * C
    scale, dot = rstd[lw.block_idx.x], 0.0
    for j in range(t, C, lw.block_dim.x):
        dot += dout[base + j] * weight[j] * x[base + j]
    correction = lw.block().reduce_sum(dot) * scale * scale / C
    for j in range(t, C, lw.block_dim.x):
        dx[base + j] = scale * (dout[base + j] * weight[j] - x[base + j] * correction)


def rmsnorm_backward(random, rows, channels):
    (dout, x), weight = normal(random, 2, rows, channels), normal(random, channels)
    rstd = 1 / np.sqrt((x * x).mean(1) + EPSILON)
    norm, dnorm = x * rstd[:, None], dout * weight
    return (dout, x, weight, rstd), (rstd[:, None] * (dnorm - norm * (dnorm * norm).mean(1, keepdims=True)),)


@lw.kernel(block=128, grid=N)
def gate_halves(x: Array[f16, N, 16 * C], out: Mut[f16, N, 8 * C]) -> None:
    token = lw.block_idx.x
    for group in range(lw.thread_idx.x, C, lw.block_dim.x):
        for k in range(8):
            gate, up = f32(x[token, 8 * group + k]), f32(x[token, 8 * (C + group) + k])
            out[token, 8 * group + k] = f16(gate / (1.0 + lw.exp(-gate)) * up)


def silu_and_mul(random, tokens, groups):
    x = normal(random, tokens, 16 * groups).astype(np.float16)
    gate, up = np.split(np.float32(x), 2, 1)
    return (x,), (np.float16(gate * special.expit(gate) * up),)


@lw.kernel(threads=N * C)
def bag_means(offsets: Array[i32, N + 1], ids: Array[i32, M], table: Array[f32, K, C], out: Mut[f32, N, C]) -> None:
    i = lw.global_idx.x
    if i < N * C:
        bag, c = i // C, i % C
        begin, end, total = offsets[bag], offsets[bag + 1], 0.0
        for e in range(begin, end):
            total += table[ids[e], c]
        out[bag, c] = total / f32(end - begin)


def embedding_bag(random, bags, channels, vocabulary):
    lengths = random.geometric(0.1, bags)
    offsets, table = np.r_[0, lengths.cumsum()].astype(np.int32), normal(random, vocabulary, channels)
    ids = random.integers(0, vocabulary, offsets[-1], np.int32)
    return (offsets, ids, table), (np.add.reduceat(table[ids], offsets[:-1]) / lengths[:, None],)


@lw.kernel(threads=C * 4 * H * W)
def shuffle_pixels(x: Array[f32, 4 * C, H, W], out: Mut[f32, C, 2 * H, 2 * W]) -> None:
    i = lw.global_idx.x
    if i < C * 4 * H * W:
        column, row, c = i % (2 * W), i // (2 * W) % (2 * H), i // (4 * H * W)
        out[c, row, column] = x[4 * c + row % 2 * 2 + column % 2, row // 2, column // 2]


@lw.kernel(threads=C * 4 * H * W)
def shuffle_pixels_divmod(x: Array[f32, 4 * C, H, W], out: Mut[f32, C, 2 * H, 2 * W]) -> None:
    rest, column = divmod(lw.global_idx.x, 2 * W)
    c, row = divmod(rest, 2 * H)
    if c >= C:
        return
    out[c, row, column] = x[4 * c + 2 * (row & 1) + (column & 1), row >> 1, column >> 1]


def pixel_shuffle(random, channels, side):
    x = normal(random, 4 * channels, side, side)
    return (x,), (x.reshape(channels, 2, 2, side, side).transpose(0, 3, 1, 4, 2).reshape(channels, 2 * side, -1),)


@lw.kernel(block=128, grid=(lw.cdiv(H, 4), N))
def decode(
    q: Array[f32, N, H, HEAD],
    keys: Array[f32, P, H, PAGE, HEAD],
    values: Array[f32, P, H, PAGE, HEAD],
    pages: Array[i32, N, M],
    lengths: Array[i32, N],
    out: Mut[f32, N, H, HEAD],
) -> None:
    """A warp for each head of each sequence, with two of the head's elements in each lane."""
    s, h, lane = lw.block_idx.y, lw.block_idx.x * 4 + lw.warp_idx, lw.lane_idx
    if h >= H:
        return
    q0, q1 = q[s, h, lane], q[s, h, lane + 32]
    largest, total, acc0, acc1 = -math.inf, 0.0, 0.0, 0.0
    for t in range(lengths[s]):
        page, slot = pages[s, t // PAGE], t % PAGE
        part = q0 * keys[page, h, slot, lane] + q1 * keys[page, h, slot, lane + 32]
        score = lw.warp().reduce_sum(part) * HEAD**-0.5
        new_largest = lw.fmax(largest, score)
        rescale, p = lw.exp(largest - new_largest), lw.exp(score - new_largest)
        largest, total = new_largest, total * rescale + p
        acc0 = acc0 * rescale + p * values[page, h, slot, lane]
        acc1 = acc1 * rescale + p * values[page, h, slot, lane + 32]
    out[s, h, lane], out[s, h, lane + 32] = acc0 / total, acc1 / total


def paged_attention(random, sequences, heads, most_pages):
    q = normal(random, sequences, heads, HEAD)
    keys, values = normal(random, 2, sequences * most_pages, heads, PAGE, HEAD)
    pages = random.permutation(len(keys)).reshape(sequences, -1).astype(np.int32)
    lengths, out = random.integers(1, most_pages * PAGE, sequences, np.int32), np.empty_like(q)
    for s, length in enumerate(lengths):
        k, v = (np.concatenate(cache[pages[s]], 1)[:, :length] for cache in (keys, values))
        weights = special.softmax(np.einsum("hd,htd->ht", q[s], k) * HEAD**-0.5, 1)
        out[s] = np.einsum("ht,htd->hd", weights, v)
    return (q, keys, values, pages, lengths), (out,)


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


@lw.kernel(threads=C * H * W)
def convolve_each_channel(image: Array[f32, C, H, W], filters: Array[f32, C, 5, 5], out: Mut[f32, C, H, W]) -> None:
    i = lw.global_idx.x
    if i >= C * H * W:
        return
    c, y, x = i // (H * W), i // W % H, i % W
    total = 0.0
    for dy in range(5):
        row = y + dy - 2
        if row < 0 or row >= H:
            continue
        for dx in range(5):
            column = x + dx - 2
            if column >= 0 and column < W:
                total += image[c, row, column] * filters[c, dy, dx]
    out[c, y, x] = total


def depthwise_convolution(random, channels, side):
    image, filters = normal(random, channels, side, side), normal(random, channels, 5, 5)
    windows = sliding_window_view(np.pad(image, ((0, 0), (2, 2), (2, 2))), (5, 5), (1, 2))
    return (image, filters), (np.einsum("cyxij,cij->cyx", windows, filters),)


WORKLOADS = [
    Workload(
        rmsnorm_backward, {"x[r, j]": rmsnorm_rows, "x[r * n + j]": flattened(rmsnorm_flat)}, (1024, 2048), (2, 300)
    ),
    Workload(silu_and_mul, {"": gate_halves}, (256, 512), (2, 37), 2e-3),
    Workload(embedding_bag, {"": bag_means}, (8192, 96, 20_000), (5, 20, 9)),
    Workload(pixel_shuffle, {"// and %": shuffle_pixels, "divmod": shuffle_pixels_divmod}, (64, 100), (3, 5)),
    Workload(paged_attention, {"": decode}, (16, 8, 32), (2, 2, 2)),
    Workload(int8_gemm, {"": gemm_8_bits}, (256, 512, 512), (8, 12, 8)),
    Workload(depthwise_convolution, {"": convolve_each_channel}, (96, 112), (2, 7)),
]
