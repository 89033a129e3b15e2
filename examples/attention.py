"""Flash attention on tensor cores, causal or not, for any length. Run `python examples/attention.py`.

A warp keeps the output of some queries in registers while the keys and values pass through shared memory. With each
tile of keys it rescales what it has to the largest score so far, so the whole matrix of scores never exists.
"""

import math
from typing import TypeVar

import numpy as np

import lanewise as lw
from lanewise import Array, Out, bf16, f16, f32

T = TypeVar("T", f16, bf16)
heads, n, d = lw.sizes("heads n d")
QUERIES, THREADS = 128, 128
PIECE = 8
"""The elements of one 16-byte copy. Rows are padded by as many, so that eight of them start in different banks."""


@lw.func
def start_copy(into, source, top) -> None:
    """Copies the rows from `top` on. The last one stands in for any that are past the end."""
    across = source.shape[1] // PIECE
    for first in range(0, len(into) * across, THREADS):
        row, column = (first + lw.thread_idx.x) // across, (first + lw.thread_idx.x) % across * PIECE
        at = min(top + row, len(source) - 1)
        if row < len(into):
            lw.copy_async(into[row, column : column + PIECE], source[at, column : column + PIECE])
    lw.commit_copies()


@lw.kernel(
    block=THREADS,
    grid=(heads, (n + QUERIES - 1) // QUERIES),
    specialize={d: range(64, 257, 16)},
    strict=True,
    fast_math=True,
)
def attention(
    q: Array[T, heads, n, d],
    k: Array[T, heads, n, d],
    v: Array[T, heads, n, d],
    out: Out[T, heads, n, d],
    causal: lw.Const[bool] = False,
) -> None:
    # A wide head leaves registers for fewer queries and keys at a time.
    rows, step = 32 if d <= 80 else 16, 64 if d <= 128 else 32
    height = THREADS // lw.warp_size * rows
    queries = lw.shared(q.dtype, height, d + PIECE)
    keys, values = lw.shared(q.dtype, step, d + PIECE), lw.shared(q.dtype, step, d + PIECE)
    warp, own, head = lw.warp(), lw.warp_idx * rows, lw.block_idx.x
    scale = f32(math.log2(math.e) / math.sqrt(d))

    for part in range(0, QUERIES, height):
        top = lw.block_idx.y * QUERIES + part
        end = min(top + height, n) if causal else n
        start_copy(queries, q[head], top)
        start_copy(keys, k[head], 0)
        lw.wait_copies()
        lw.sync_threads()
        acc, total, peak = lw.fragment(f32, rows, d), lw.fragment(f32, rows, 1), lw.fragment(f32, rows, 1) - 1e38
        for first in range(0, end, step):
            # The values arrive while the keys are used, and the next keys while the values are.
            start_copy(values, v[head], first)
            scores = warp.mma(queries[own : own + rows, :d], keys[:, :d].T, lw.fragment(f32, rows, step))
            if first + step > n or (causal and first + step > top + own):
                scores = hide_keys(scores, n - 1 - first, top + own - first if causal else step)
            higher = max(peak, scores.row_max() * scale)
            weights, shrink = lw.exp2(scores * scale - higher), lw.exp2(peak - higher)
            total, peak = total * shrink + weights.row_sum(), higher
            lw.wait_copies()
            lw.sync_threads()
            start_copy(keys, k[head], first + step)
            acc = warp.mma(weights.astype(q.dtype), values[:, :d], acc * shrink)
            lw.wait_copies()
            lw.sync_threads()
        warp.sync()
        warp.store(queries[own : own + rows, :d], acc * (1 / total))
        lw.sync_threads()
        for piece in range(lw.thread_idx.x, height * d // PIECE, THREADS):
            row, column = piece // (d // PIECE), piece % (d // PIECE) * PIECE
            if top + row < n:
                out[head, top + row, column : column + PIECE] = queries[row, column : column + PIECE]
        lw.sync_threads()


@lw.func
def hide_keys(scores, last, diagonal):
    """Each row sees the columns up to `last`, and up to `diagonal` past its own number."""
    return scores.map(lambda score, row, column: score if column <= min(last, diagonal + row) else -np.inf)


def with_numpy(q, k, v, causal=False):
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2) / math.sqrt(q.shape[2])
    scores = np.where(np.tri(q.shape[1], dtype=bool) | (not causal), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return weights @ v.astype(np.float64) / weights.sum(axis=2, keepdims=True)


def main():
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 300, 64)).astype(np.float16)
    np.testing.assert_allclose(attention(q, k, v, causal=True), with_numpy(q, k, v, causal=True), atol=3e-3)
    print("agrees with NumPy")


if __name__ == "__main__":
    main()
