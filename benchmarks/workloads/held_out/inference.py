"""Steps of running a network: hashed embeddings, rotary positions, coded weights, and a mixture of experts."""

import itertools

import numpy as np

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f16, f32, i32, i64, u8, u32

E, G, H, K, L, M, N, P, T, V = lw.sizes("E G H K L M N P T V")
EPSILON, HEAD = 1e-6, 128
ENTRIES, PRIMES = 1 << 15, (1, 2654435761, 805459861)
TILE, DEPTH = 64, 16


@lw.kernel(block=512, threads=(N, L))
def encode_points(
    points: Array[f32, N, 3], resolutions: Array[f32, L], table: Array[f32, L, ENTRIES, 2], out: Mut[f32, L, 2, N]
) -> None:
    """At each level, a point blends the embeddings that the eight corners of its cell hash to."""
    i, level = lw.global_idx.x, lw.block_idx.y
    if i >= N:
        return
    cell, fraction = lw.local(u32, 3), lw.local(f32, 3)
    for axis in range(3):
        position = points[i, axis] * resolutions[level] + 0.5
        cell[axis], fraction[axis] = u32(lw.floor(position)), position - lw.floor(position)
    first, second = 0.0, 0.0
    for corner in range(8):
        weight, hashed = f32(1), u32(0)
        for axis in lw.unroll(range(3)):
            if corner & (1 << axis):
                weight *= fraction[axis]
                hashed ^= (cell[axis] + 1) * PRIMES[axis]
            else:
                weight *= 1.0 - fraction[axis]
                hashed ^= cell[axis] * PRIMES[axis]
        first += weight * table[level, hashed % ENTRIES, 0]
        second += weight * table[level, hashed % ENTRIES, 1]
    out[level, 0, i], out[level, 1, i] = first, second


def hash_grid_embedding(random, count, levels):
    points, table = random.random((count, 3), np.float32), normal(random, levels, ENTRIES, 2)
    resolutions = np.float32(np.geomspace(16, 128, levels))
    fractions, cells = np.modf(np.float64(points) * resolutions[:, None, None] + 0.5)
    out = np.zeros((levels, count, 2))
    for corner in itertools.product((0, 1), repeat=3):
        entries = np.bitwise_xor.reduce((np.int64(cells) + corner) * PRIMES, 2) % ENTRIES
        weights = np.where(corner, fractions, 1 - fractions).prod(2, keepdims=True)
        out += weights * table[np.arange(levels)[:, None], entries]
    return (points, resolutions, table), (out.swapaxes(1, 2),)


@lw.kernel(block=256, threads=T * H * 32)
def normalise_and_rotate(
    x: Array[f16, T, H, HEAD],
    weight: Array[f16, HEAD],
    positions: Array[i64, T],
    cos_sin: Array[f32, V, HEAD],
    out: Mut[f16, T, H, HEAD],
) -> None:
    """A warp for each head, with four adjacent elements in each lane. The other half of a pair is 16 lanes away."""
    warp, lane, index = lw.warp(), lw.lane_idx, lw.global_idx.x // 32
    if index >= T * H:
        return
    token, head = index // H, index % H
    elements, squares = lw.local(f32, 4), 0.0
    for k in range(4):
        elements[k] = f32(x[token, head, 4 * lane + k])
        squares += elements[k] * elements[k]
    scale, position = lw.rsqrt(warp.reduce_sum(squares) / HEAD + EPSILON), positions[token]
    for k in range(4):
        d = 4 * lane + k
        own = elements[k] * scale * f32(weight[d])
        other = warp.shuffle_xor(own, 16)
        if lane < 16:
            other = -other
        pair = d % (HEAD // 2)
        out[token, head, d] = f16(own * cos_sin[position, pair] + other * cos_sin[position, HEAD // 2 + pair])


def normalised_rotary(random, length, heads):
    x, weight = np.float16(normal(random, length, heads, HEAD)), np.float16(normal(random, HEAD))
    positions = random.integers(0, length, length)
    angles = np.outer(np.arange(length), 1e6 ** (-np.arange(0, HEAD, 2) / HEAD))
    a, b = np.split(x / np.sqrt((np.float32(x) ** 2).mean(2, keepdims=True) + EPSILON) * weight, 2, 2)
    turned = (a + 1j * b) * np.exp(1j * angles[positions, None])
    cos_sin = np.float32(np.c_[np.cos(angles), np.sin(angles)])
    return (x, weight, positions, cos_sin), (np.float16(np.concatenate([turned.real, turned.imag], 2)),)


@lw.kernel(block=128, grid=lw.cdiv(M, 4))
def multiply_codes(
    packed: Array[u8, M, 32 * G],
    scales: Array[f32, M, G],
    code: Array[f32, 16],
    x: Array[f32, 64 * G],
    out: Mut[f32, M],
) -> None:
    """Four bits pick a weight from a codebook, and 64 weights have one scale. A lane takes 16 bytes at a time."""
    t, lane, row = lw.thread_idx.x, lw.lane_idx, lw.block_idx.x * 4 + lw.warp_idx
    book = lw.shared(f32, 16)
    if t < 16:
        book[t] = code[t]
    lw.sync_threads()
    total = 0.0
    if row < M:
        for first in range(32 * lane, 64 * G, 32 * 32):
            scale = scales[row, first // 64]
            for k in range(16):
                byte = packed[row, first // 2 + k]
                total += x[first + 2 * k] * (book[byte >> 4] * scale)
                total += x[first + 2 * k + 1] * (book[byte & 15] * scale)
    total = lw.warp().reduce_sum(total)
    if row < M and lane == 0:
        out[row] = total


def codebook_matvec(random, rows, groups):
    packed, scales = random.integers(0, 256, (rows, 32 * groups), np.uint8), random.random((rows, groups), np.float32)
    code, x = np.sort(normal(random, 16)), normal(random, 64 * groups)
    weights = code[np.stack([packed >> 4, packed & 15], 2).reshape(rows, -1)] * scales.repeat(64, 1)
    return (packed, scales, code, x), (weights @ x,)


@lw.kernel(block=(16, 16), grid=(lw.cdiv(N, TILE), P))
def expert_tiles(
    x: Array[f32, T, K],
    weights: Array[f32, E, K, N],
    tokens: Array[i32, P, TILE],
    experts: Array[i32, P],
    gates: Array[f32, T],
    out: Mut[f32, T, N],
) -> None:
    """The tokens of a tile have one expert, and -1 pads it. Each thread has 4 by 4 sums, 16 apart."""
    tx, ty, tile, left = lw.thread_idx.x, lw.thread_idx.y, lw.block_idx.y, lw.block_idx.x * TILE
    xs, ws, acc = lw.shared(f32, DEPTH, TILE + 1), lw.shared(f32, DEPTH, TILE), lw.local(f32, 4, 4)
    expert = experts[tile]
    for first in range(0, K, DEPTH):
        for i in range(4):
            token, column = tokens[tile, ty + 16 * i], left + tx + 16 * i
            xs[tx, ty + 16 * i] = x[token, first + tx] if token >= 0 and first + tx < K else 0.0
            ws[ty, tx + 16 * i] = weights[expert, first + ty, column] if first + ty < K and column < N else 0.0
        lw.sync_threads()
        for k in range(DEPTH):
            for i in range(4):
                for j in range(4):
                    acc[i, j] += xs[k, ty + 16 * i] * ws[k, tx + 16 * j]
        lw.sync_threads()
    for i in range(4):
        token = tokens[tile, ty + 16 * i]
        if token >= 0:
            for j in range(4):
                if left + tx + 16 * j < N:
                    out[token, left + tx + 16 * j] = gates[token] * acc[i, j]


def expert_gemm(random, length, count, depth, columns):
    x, weights = normal(random, length, depth), normal(random, count, depth, columns)
    chosen, gates = random.integers(0, count, length), random.random(length, np.float32)
    tokens, experts, out = [], [], np.empty((length, columns), np.float32)
    for expert in range(count):
        own = np.flatnonzero(chosen == expert)
        tiles = np.pad(own, (0, -len(own) % TILE), constant_values=-1).reshape(-1, TILE)
        tokens.extend(tiles)
        experts.extend([expert] * len(tiles))
        out[own] = gates[own, None] * (x[own] @ weights[expert])
    return (x, weights, np.int32(tokens), np.int32(experts), gates), (out,)


WORKLOADS = [
    Workload(hash_grid_embedding, {"": encode_points}, (1 << 15, 8), (70, 2)),
    Workload(normalised_rotary, {"": normalise_and_rotate}, (1536, 32), (3, 3), 2e-3),
    Workload(codebook_matvec, {"": multiply_codes}, (2048, 64), (5, 17)),
    Workload(expert_gemm, {"": expert_tiles}, (1024, 4, 256, 384), (9, 2, 19, 21)),
]
