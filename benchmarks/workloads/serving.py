"""Steps of serving a language model: a fused norm, quantised tables and weights, the cache, and local attention."""

import math

import numpy as np
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f16, f32, i8, i32, i64, u32

C, D, G, H, N, P, Q, T, V = lw.sizes("C D G H N P Q T V")
EPSILON = 1e-6
PAGE, PACK, GROUP, WINDOW = 16, 8, 128, 128


@lw.kernel(block=512, grid=T)
def add_and_normalise(
    x: Array[f16, T, C], residual: Array[f16, T, C], weight: Array[f16, C], added: Mut[f16, T, C], out: Mut[f16, T, C]
) -> None:
    token, squares = lw.block_idx.x, 0.0
    for j in range(lw.thread_idx.x, C, lw.block_dim.x):
        z = f16(x[token, j] + residual[token, j])
        added[token, j] = z
        squares += f32(z) * f32(z)
    scale = lw.rsqrt(lw.block().reduce_sum(squares) / C + EPSILON)
    for j in range(lw.thread_idx.x, C, lw.block_dim.x):
        out[token, j] = f16(f32(added[token, j]) * scale * f32(weight[j]))


@lw.func
def warp_sum(v):
    for bits in (16, 8, 4, 2, 1):
        v += lw.warp().shuffle_xor(v, bits)
    return v


@lw.func
def block_sum(v):
    sums, lane = lw.shared(f32, 32), lw.thread_idx.x & 31
    v = warp_sum(v)
    if lane == 0:
        sums[lw.thread_idx.x >> 5] = v
    lw.sync_threads()
    return warp_sum(sums[lane] if lane < lw.block_dim.x // 32 else 0.0)


@lw.kernel(block=512, grid=T)
def add_and_normalise_by_shuffles(
    x: Array[f16, T, C], residual: Array[f16, T, C], weight: Array[f16, C], added: Mut[f16, T, C], out: Mut[f16, T, C]
) -> None:
    token, squares, scale = lw.block_idx.x, 0.0, lw.shared(f32, 1)
    for j in range(lw.thread_idx.x, C, lw.block_dim.x):
        z = f16(x[token, j] + residual[token, j])
        added[token, j] = z
        squares += f32(z) * f32(z)
    squares = block_sum(squares)
    if lw.thread_idx.x == 0:
        scale[0] = lw.rsqrt(squares / C + EPSILON)
    lw.sync_threads()
    for j in range(lw.thread_idx.x, C, lw.block_dim.x):
        out[token, j] = f16(f32(added[token, j]) * scale[0] * f32(weight[j]))


def fused_add_rmsnorm(random, tokens, channels):
    (x, residual), weight = np.float16(normal(random, 2, tokens, channels)), np.float16(normal(random, channels))
    added = np.float32(x + residual)
    out = added / np.sqrt((added * added).mean(1, keepdims=True) + EPSILON) * weight
    return (x, residual, weight), (x + residual, np.float16(out))


@lw.kernel(block=256, threads=(32 * G, T))
def dequantise_rows(
    tokens: Array[i32, T], table: Array[i8, V, 32 * G], scales: Array[f16, V, G], out: Mut[f32, T, 32 * G]
) -> None:
    """Each 32 bytes of the table have one scale."""
    column, t = lw.global_idx.x, lw.block_idx.y
    if column >= 32 * G:
        return
    row = tokens[t]
    out[t, column] = f32(table[row, column]) * f32(scales[row, column // 32])


def quantised_embedding(random, length, groups, vocabulary):
    tokens = random.integers(0, vocabulary, length, np.int32)
    table = random.integers(-127, 128, (vocabulary, 32 * groups), np.int8)
    scales = np.float16(normal(random, vocabulary, groups))
    return (tokens, table, scales), (table[tokens] * np.float32(scales[tokens]).repeat(32, 1),)


@lw.kernel(block=512, grid=T)
def write_cache(
    keys: Array[f16, T, H, PACK * D],
    values: Array[f16, T, H, PACK * D],
    slots: Array[i64, T],
    key_cache: Mut[f16, P, H, D, PAGE, PACK],
    value_cache: Mut[f16, P, H, PACK * D, PAGE],
) -> None:
    """A negative slot marks a token that is padding."""
    token = lw.block_idx.x
    slot = slots[token]
    if slot < 0:
        return
    page, place, width = slot // PAGE, slot % PAGE, PACK * D
    for i in range(lw.thread_idx.x, H * width, lw.block_dim.x):
        head, d = i // width, i % width
        key_cache[page, head, d // PACK, place, d % PACK] = keys[token, head, d]
        value_cache[page, head, d, place] = values[token, head, d]


def reshape_and_cache(random, tokens, heads, width):
    keys, values = np.float16(normal(random, 2, tokens, heads, width))
    pages, used = 2 * math.ceil(tokens / PAGE), np.arange(tokens) < tokens - 1 - tokens // 50
    slots = (PAGE * random.permutation(pages)[:, None] + np.arange(PAGE)).ravel()[:tokens]
    by_slot = np.zeros((2, pages * PAGE, heads, width), np.float16)
    by_slot[:, slots[used]] = keys[used], values[used]
    key_cache = by_slot[0].reshape(pages, PAGE, heads, -1, PACK).transpose(0, 2, 3, 1, 4)
    value_cache = by_slot[1].reshape(pages, PAGE, heads, width).transpose(0, 2, 3, 1)
    return (keys, values, np.where(used, slots, -1)), (key_cache, value_cache)


@lw.kernel(block=WINDOW, grid=(T, Q, H))
def attend_window(
    q: Array[f32, T, H, Q, D], k: Array[f32, H, T, D], v: Array[f32, H, T, D], out: Mut[f32, T, H, Q, D]
) -> None:
    """A block for each query, of which Q share a head. A thread scores one key, and then sums one channel."""
    t, i, g, h = lw.thread_idx.x, lw.block_idx.x, lw.block_idx.y, lw.block_idx.z
    weights, first = lw.shared(f32, WINDOW), max(i - WINDOW + 1, 0)
    score = -math.inf
    if first + t <= i:
        score = 0.0
        for d in range(D):
            score += q[i, h, g, d] * k[h, first + t, d]
        score *= lw.rsqrt(f32(D))
    p = lw.exp(score - lw.block().reduce_max(score))
    weights[t] = p / lw.block().reduce_sum(p)
    lw.sync_threads()
    for d in range(t, D, WINDOW):
        total = 0.0
        for j in range(first, i + 1):
            total += weights[j - first] * v[h, j, d]
        out[i, h, g, d] = total


def sliding_window_attention(random, length, heads, queries, width):
    q, (k, v) = normal(random, length, heads, queries, width), normal(random, 2, heads, length, width)
    seen = np.tri(length, dtype=bool) & ~np.tri(length, k=-WINDOW, dtype=bool)
    scores = np.where(seen, q.transpose(1, 2, 0, 3) @ k[:, None].swapaxes(2, 3) * width**-0.5, -np.inf)
    return (q, k, v), ((special.softmax(scores, 3) @ v[:, None]).transpose(2, 0, 1, 3),)


@lw.kernel(block=GROUP, grid=(lw.cdiv(N, GROUP), G))
def multiply_columns(
    x: Array[f32, GROUP * G],
    packed: Array[u32, GROUP // 8 * G, N],
    scales: Array[f32, G, N],
    zeros: Array[f32, G, N],
    out: Mut[f32, N],
) -> None:
    """A word holds eight rows of a column. A thread sums one group of rows, and adds that to the column's total."""
    t, column, g = lw.thread_idx.x, lw.global_idx.x, lw.block_idx.y
    xs = lw.shared(f32, GROUP)
    xs[t] = x[g * GROUP + t]
    lw.sync_threads()
    if column < N:
        scale, zero, total = scales[g, column], zeros[g, column], 0.0
        for w in range(GROUP // 8):
            word = packed[g * (GROUP // 8) + w, column]
            for k in range(8):
                total += (scale * f32((word >> (4 * k)) & 0xF) - zero) * xs[8 * w + k]
        lw.atomic_add(out, column, total)


def split_4_bit_matvec(random, groups, columns):
    x, packed = normal(random, GROUP * groups), random.integers(0, 1 << 32, (GROUP // 8 * groups, columns), np.uint32)
    scales = random.random((groups, columns), np.float32)
    zeros = scales * np.float32(random.integers(6, 10, scales.shape))
    levels = np.stack([np.uint8(packed >> shift & 15) for shift in range(0, 32, 4)], 1).reshape(groups, GROUP, columns)
    return (x, packed, scales, zeros), (x @ (scales[:, None] * levels - zeros[:, None]).reshape(-1, columns),)


WORKLOADS = [
    Workload(
        fused_add_rmsnorm,
        {"reduce_sum": add_and_normalise, "shuffles": add_and_normalise_by_shuffles},
        (2048, 4096),
        (2, 600),
        2e-3,
    ),
    Workload(quantised_embedding, {"": dequantise_rows}, (3072, 64, 8192), (3, 9, 5)),
    Workload(reshape_and_cache, {"": write_cache}, (4096, 8, 128), (18, 3, 24)),
    Workload(sliding_window_attention, {"": attend_window}, (256, 2, 4, 128), (3, 2, 2, 5)),
    Workload(split_4_bit_matvec, {"": multiply_columns}, (32, 11008), (2, 70)),
]
