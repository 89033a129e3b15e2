"""Steps of training a network: a norm, rotary positions, a loss with its gradient, and the gradient of a weight."""

import math

import numpy as np
from scipy import special

import lanewise as lw
from benchmarks.workloads.workload import Workload, normal
from lanewise import Array, Mut, f32, i32

B, C, D, G, H, M, N, R, S, T, V = lw.sizes("B C D G H M N R S T V")
EPSILON = 1e-5
TILE, DEPTH, EACH = 64, 8, 8


@lw.kernel(block=512, grid=(G, B))
def normalise_groups(
    x: Array[f32, B, G, C, S], weight: Array[f32, G, C], bias: Array[f32, G, C], out: Mut[f32, B, G, C, S]
) -> None:
    """A block for each group of C channels, each of S pixels."""
    t, g, b = lw.thread_idx.x, lw.block_idx.x, lw.block_idx.y
    total, squares = 0.0, 0.0
    for i in range(t, C * S, lw.block_dim.x):
        v = x[b, g, i // S, i % S]
        total += v
        squares += v * v
    mean = lw.block().reduce_sum(total) / (C * S)
    rstd = lw.rsqrt(lw.block().reduce_sum(squares) / (C * S) - mean * mean + EPSILON)
    for i in range(t, C * S, lw.block_dim.x):
        c, s = i // S, i % S
        out[b, g, c, s] = (x[b, g, c, s] - mean) * rstd * weight[g, c] + bias[g, c]


def group_norm(random, batch, groups, channels, pixels):
    x, (weight, bias) = 1 + normal(random, batch, groups, channels, pixels), normal(random, 2, groups, channels)
    mean, variance = x.mean((2, 3), keepdims=True), x.var((2, 3), keepdims=True)
    return (x, weight, bias), ((x - mean) / np.sqrt(variance + EPSILON) * weight[..., None] + bias[..., None],)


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


@lw.kernel(block=1024, grid=N)
def classify(logits: Array[f32, N, V], targets: Array[i32, N], losses: Mut[f32, N], dlogits: Mut[f32, N, V]) -> None:
    """One pass finds the maximum and the sum together, and a second writes the gradient of the mean loss."""
    t, row, block = lw.thread_idx.x, lw.block_idx.x, lw.block()
    largest, total = -math.inf, 0.0
    for j in range(t, V, lw.block_dim.x):
        v, before = logits[row, j], largest
        largest = lw.fmax(largest, v)
        total = total * lw.exp(before - largest) + lw.exp(v - largest)
    offset = block.reduce_max(largest)
    scale = 1.0 / block.reduce_sum(total * lw.exp(largest - offset))
    target = targets[row]
    if t == 0:
        losses[row] = -lw.log(lw.exp(logits[row, target] - offset) * scale)
    for j in range(t, V, lw.block_dim.x):
        probability = lw.exp(logits[row, j] - offset) * scale
        dlogits[row, j] = (probability - (1.0 if j == target else 0.0)) / f32(N)


def fused_classifier(random, rows, classes):
    logits, targets = 3 * normal(random, rows, classes), random.integers(0, classes, rows, np.int32)
    logs, is_target = special.log_softmax(logits, 1), np.arange(classes) == targets[:, None]
    return (logits, targets), (-logs[is_target], (np.exp(logs) - is_target) / rows)


@lw.kernel(block=(TILE, DEPTH), grid=(lw.cdiv(N, TILE), lw.cdiv(M, TILE)))
def weight_tiles(dout: Array[f32, T, M], x: Array[f32, T, N], dweight: Mut[f32, M, N]) -> None:
    """The product of `dout`'s transpose and `x`. Each thread has eight sums of one column."""
    tx, ty = lw.thread_idx.x, lw.thread_idx.y
    top, left = lw.block_idx.y * TILE, lw.block_idx.x * TILE
    douts, xs, acc = lw.shared(f32, DEPTH, TILE), lw.shared(f32, DEPTH, TILE), lw.local(f32, EACH)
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


@lw.kernel(block=TILE * DEPTH, grid=(lw.cdiv(N, TILE), lw.cdiv(M, TILE)))
def weight_tiles_flat(
    dout: Array[f32, T * M],
    x: Array[f32, T * N],
    dweight: Mut[f32, M * N],
    tokens: lw.Size[T],
    rows: lw.Size[M],
    columns: lw.Size[N],
) -> None:
    tx, ty = lw.thread_idx.x % TILE, lw.thread_idx.x // TILE
    top, left = lw.block_idx.y * TILE, lw.block_idx.x * TILE
    douts, xs, acc = lw.shared(f32, DEPTH * TILE), lw.shared(f32, DEPTH * TILE), lw.local(f32, EACH)
    for step in range((T + DEPTH - 1) // DEPTH):
        token = step * DEPTH + ty
        douts[ty * TILE + tx] = dout[token * M + top + tx] if token < T and top + tx < M else 0.0
        xs[ty * TILE + tx] = x[token * N + left + tx] if token < T and left + tx < N else 0.0
        lw.sync_threads()
        for k in range(DEPTH):
            v = xs[k * TILE + tx]
            for i in range(EACH):
                acc[i] += douts[k * TILE + ty * EACH + i] * v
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
    Workload(group_norm, {"": normalise_groups}, (16, 32, 10, 1024), (2, 2, 3, 190)),
    Workload(interleaved_rotary, {"": rotate_pairs}, (4, 512, 32, 128, 48), (2, 3, 5, 76, 35)),
    Workload(fused_classifier, {"": classify}, (24, 50257), (2, 1100)),
    Workload(weight_gradient, {"axes": weight_tiles, "flat": call_weight_tiles_flat}, (512, 384, 512), (11, 13, 70)),
]
