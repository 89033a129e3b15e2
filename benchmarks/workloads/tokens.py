"""Kernels over a batch of token sequences: embeddings, rotary positions, permutes and attention."""

import math

import numpy as np
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i32

B, T, C, V, H, D, N, M, K, P, R = lw.sizes("B T C V H D N M K P R")
KEYS, PAGE, HEAD = 32, 16, 64


@lw.kernel(threads=B * T * C)
def embed(tokens: Array[i32, B, T], wte: Array[f32, V, C], wpe: Array[f32, T, C], out: Mut[f32, B, T, C]) -> None:
    i = lw.global_idx.x
    if i < B * T * C:
        bt = i // C
        b, t, c = bt // T, bt % T, i % C
        out[b, t, c] = wte[tokens[b, t], c] + wpe[t, c]


@lw.kernel(threads=B * T * C)
def embed_divmod(
    tokens: Array[i32, B, T], wte: Array[f32, V, C], wpe: Array[f32, T, C], out: Mut[f32, B, T, C]
) -> None:
    i = lw.global_idx.x
    if i >= B * T * C:
        return
    bt, c = divmod(i, C)
    b, t = divmod(bt, T)
    out[b, t, c] = wte[tokens[b, t], c] + wpe[t, c]


def embedding_forward(random, batch, length, channels, vocabulary):
    tokens = random.integers(0, vocabulary, (batch, length), np.int32)
    wte, wpe = normal(random, vocabulary, channels), normal(random, length, channels)
    return (tokens, wte, wpe), (wte[tokens] + wpe,)


@lw.kernel(threads=B * T * C)
def embedding_gradients(
    tokens: Array[i32, B, T], dout: Array[f32, B, T, C], dwte: Mut[f32, V, C], dwpe: Mut[f32, T, C]
) -> None:
    i = lw.global_idx.x
    if i < B * T * C:
        bt = i // C
        b, t, c = bt // T, bt % T, i % C
        lw.atomic_add(dwte, (tokens[b, t], c), dout[b, t, c])
        lw.atomic_add(dwpe, (t, c), dout[b, t, c])


def embedding_backward(random, batch, length, channels, vocabulary):
    tokens, dout = random.integers(0, vocabulary, (batch, length), np.int32), normal(random, batch, length, channels)
    dwte = np.zeros((vocabulary, channels), np.float32)
    np.add.at(dwte, tokens, dout)
    return (tokens, dout), (dwte, dout.sum(0))


@lw.kernel(block=256, grid=T)
def rotate(
    positions: Array[i32, T], x: Array[f32, T, H, 2 * D], cos_sin: Array[f32, V, 2 * D], out: Mut[f32, T, H, 2 * D]
) -> None:
    token = lw.block_idx.x
    angles = cos_sin[positions[token]]
    for i in range(lw.thread_idx.x, H * D, lw.block_dim.x):
        head, d = i // D, i % D
        cos, sin = angles[d], angles[D + d]
        a, b = x[token, head, d], x[token, head, D + d]
        out[token, head, d] = a * cos - b * sin
        out[token, head, D + d] = b * cos + a * sin


def rotary(random, length, heads, half):
    positions, x = random.integers(0, length, length, np.int32), normal(random, length, heads, 2 * half)
    angles = np.outer(np.arange(length), 1e4 ** (-np.arange(half) / half))
    cos_sin = np.float32(np.c_[np.cos(angles), np.sin(angles)])
    (cos, sin), (a, b) = np.split(cos_sin[positions, None], 2, 2), np.split(x, 2, 2)
    return (positions, x, cos_sin), (np.concatenate([a * cos - b * sin, b * cos + a * sin], 2),)


@lw.kernel(threads=B * H * T * D)
def split_heads(
    qkv: Array[f32, B, T, 3, H, D], q: Mut[f32, B, H, T, D], k: Mut[f32, B, H, T, D], v: Mut[f32, B, H, T, D]
) -> None:
    i = lw.global_idx.x
    if i < B * H * T * D:
        b, h, t, d = i // (H * T * D), i // (T * D) % H, i // D % T, i % D
        q[b, h, t, d] = qkv[b, t, 0, h, d]
        k[b, h, t, d] = qkv[b, t, 1, h, d]
        v[b, h, t, d] = qkv[b, t, 2, h, d]


@lw.kernel(threads=B * H * T * D)
def split_heads_flat(
    qkv: Array[f32, B * T * 3 * H * D],
    q: Mut[f32, B * H * T * D],
    k: Mut[f32, B * H * T * D],
    v: Mut[f32, B * H * T * D],
    batch: lw.Size[B],
    heads: lw.Size[H],
    length: lw.Size[T],
    width: lw.Size[D],
) -> None:
    i = lw.global_idx.x
    if i < B * H * T * D:
        b, rest = i // (H * T * D), i % (H * T * D)
        h, rest = rest // (T * D), rest % (T * D)
        t, d = rest // D, rest % D
        source = b * T * 3 * H * D + t * 3 * H * D + h * D + d
        q[i] = qkv[source]
        k[i] = qkv[source + H * D]
        v[i] = qkv[source + 2 * H * D]


def call_split_heads_flat(qkv, q, k, v):
    split_heads_flat(qkv.ravel(), q.ravel(), k.ravel(), v.ravel(), *q.shape)


def permute_qkv(random, batch, length, heads, width):
    qkv = normal(random, batch, length, 3, heads, width)
    return (qkv,), tuple(qkv.transpose(2, 0, 3, 1, 4))


@lw.kernel(block=(KEYS, 1), threads=(T, H), specialize=[D])
def flash_attention(
    q: Array[f32, H, T, D], k: Array[f32, H, T, D], v: Array[f32, H, T, D], out: Mut[f32, H, T, D]
) -> None:
    t, i, h = lw.thread_idx.x, lw.global_idx.x, lw.block_idx.y
    keys, values = lw.shared(f32, KEYS, D), lw.shared(f32, KEYS, D)
    query, acc = lw.local(f32, D), lw.local(f32, D)
    if i < T:
        for d in range(D):
            query[d] = q[h, i, d] * lw.rsqrt(f32(D))
    largest, total = -math.inf, 0.0
    for tile in range(lw.block_idx.x + 1):
        first = tile * KEYS
        for j in range(KEYS):
            for d in range(t, D, KEYS):
                keys[j, d] = k[h, first + j, d] if first + j < T else 0.0
                values[j, d] = v[h, first + j, d] if first + j < T else 0.0
        lw.sync_threads()
        for j in range(KEYS):
            if first + j <= i:
                score = 0.0
                for d in range(D):
                    score += query[d] * keys[j, d]
                new_largest = lw.fmax(largest, score)
                rescale, p = lw.exp(largest - new_largest), lw.exp(score - new_largest)
                largest, total = new_largest, total * rescale + p
                for d in range(D):
                    acc[d] = acc[d] * rescale + p * values[j, d]
        lw.sync_threads()
    if i < T:
        for d in range(D):
            out[h, i, d] = acc[d] / total


def causal_attention(random, heads, length, width):
    q, k, v = normal(random, 3, heads, length, width)
    scores = np.where(np.tri(length, dtype=bool), q @ k.transpose(0, 2, 1) * width**-0.5, -np.inf)
    return (q, k, v), (special.softmax(scores, 2) @ v,)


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


@lw.kernel(block=(32, 4), grid=(T, B), requires=[2 * R <= D])
def rotate_pairs(x: Array[f32, B, T, H, D], frequencies: Array[f32, R], out: Mut[f32, B, T, H, D]) -> None:
    """Turns the first R adjacent pairs of each head, and copies the rest."""
    t, b = lw.block_idx.x, lw.block_idx.y
    for pair in range(lw.thread_idx.x, R, lw.block_dim.x):
        angle = f32(t) * frequencies[pair]
        sin, cos = lw.sin(angle), lw.cos(angle)
        for h in range(lw.thread_idx.y, H, lw.block_dim.y):
            even, odd = x[b, t, h, 2 * pair], x[b, t, h, 2 * pair + 1]
            out[b, t, h, 2 * pair] = even * cos - odd * sin
            out[b, t, h, 2 * pair + 1] = even * sin + odd * cos
    for h in range(lw.thread_idx.y, H, lw.block_dim.y):
        for d in range(2 * R + lw.thread_idx.x, D, lw.block_dim.x):
            out[b, t, h, d] = x[b, t, h, d]


def interleaved_rotary(random, batch, length, heads, width, pairs):
    x, frequencies = normal(random, batch, length, heads, width), np.float32(1e4 ** (-np.arange(pairs) / pairs))
    angles, out = np.arange(length, dtype=np.float32)[:, None, None] * frequencies, x.copy()
    out[..., : 2 * pairs].view(np.complex64)[...] *= np.exp(1j * angles)
    return (x, frequencies), (out,)


WORKLOADS = [
    Workload(embedding_forward, {"// and %": embed, "divmod": embed_divmod}, (4, 1024, 768, 8192), (2, 3, 50, 7)),
    Workload(embedding_backward, {"": embedding_gradients}, (4, 512, 768, 4096), (2, 3, 50, 4)),
    Workload(rotary, {"": rotate}, (1024, 32, 64), (2, 7, 40)),
    Workload(permute_qkv, {"axes": split_heads, "flat": call_split_heads_flat}, (2, 1000, 12, 64), (2, 5, 3, 12)),
    Workload(causal_attention, {"": flash_attention}, (8, 256, 64), (1, 35, 4)),
    Workload(embedding_bag, {"": bag_means}, (8192, 96, 20_000), (5, 20, 9)),
    Workload(paged_attention, {"": decode}, (16, 8, 32), (2, 2, 2)),
    Workload(interleaved_rotary, {"": rotate_pairs}, (4, 512, 32, 128, 48), (2, 3, 5, 76, 35)),
]
