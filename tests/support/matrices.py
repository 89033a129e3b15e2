"""Kernels that use a warp's matrices in every way, for the tests of the language and of each lowering."""

import numpy as np
from scipy.special import logsumexp, softmax

import lanewise as lw
from lanewise import Array, Out, bf16, f16, f32, f64, i8, i32
from support.expect import close, floats, ints, same

n = lw.size("n")
ACCUMULATORS = {f16: f32, bf16: f32, i8: i32, f32: f32, f64: f64}


def whole(*shape, dtype=f16, seed=0):
    """Small whole numbers, whose products are exact in every type and order."""
    high = 128 if dtype is i8 else 5
    return ints(*shape, low=-high, high=high, seed=seed).astype(dtype.dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def every_operand(T, lanes=32, depth=48):
    """The same product from global views, shared views either way round, and fragments."""
    Sum, pad = ACCUMULATORS[T], 16 // T.size

    @lw.kernel(block=lanes, grid=1, strict=True)
    def kernel(a: Array[T, 16, depth], b: Array[T, depth, 24], c: Out[Sum, 4, 16, 24]) -> None:
        warp, zeros = lw.warp(), lw.fragment(Sum, 16, 24)
        left, right = lw.shared(T, 16, depth + pad), lw.shared(T, depth, 32)
        left_t, right_t = lw.shared(T, depth, 16), lw.shared(T, 24, depth)
        for at in range(lw.lane_idx, 16 * depth, lw.warp_size):
            left[at // depth, pad + at % depth] = left_t[at % depth, at // depth] = a[at // depth, at % depth]
        for at in range(lw.lane_idx, 24 * depth, lw.warp_size):
            right[at // 24, at % 24] = right_t[at % 24, at // 24] = b[at // 24, at % 24]
        warp.sync()
        warp.store(c[0], warp.mma(a, b, zeros + 1) - 1)
        warp.store(c[1], warp.mma(left[:, pad:], right[:, :24], zeros))
        warp.store(c[2], warp.mma(left_t.T, right_t.T, zeros))
        warp.store(c[3], warp.mma(warp.load(a), warp.load(b), zeros))

    return kernel


def check_every_operand(T, lanes=32):
    a, b = whole(16, 48, dtype=T), whole(48, 24, dtype=T, seed=1)
    same(every_operand(T, lanes)(a, b), [product(a, b)] * 4)


def attention(lanes):
    @lw.kernel(block=lanes, grid=1, requires=[n % 32 == 0], strict=True)
    def kernel(
        q: Array[f16, 16, 16], keys: Array[f16, n, 16], v: Array[f16, n, 8], o: Out[f16, 16, 8], lse: Out[f32, 16]
    ) -> None:
        warp = lw.warp()
        top, total, acc = lw.fragment(f32, 16, 1) - np.inf, lw.fragment(f32, 16, 1), lw.fragment(f32, 16, 8)
        for at in range(0, n, 32):
            p = warp.mma(q, keys[at : at + 32].T, lw.fragment(f32, 16, 32)) * 0.25
            p = p.map(lambda s, row, column: s if at + column <= 3 * row else -np.inf)  # noqa: B023
            new_top = max(top, p.row_max())
            p, scale = lw.exp(p - new_top), lw.exp(top - new_top)
            top, total = new_top, total * scale + p.row_sum()
            p = p.astype(f16)
            acc = warp.mma(p, v[at : at + 32], acc * scale)
        warp.store(o, acc / total)
        warp.store(lse, top + lw.log(total))

    return kernel


def check_attention(lanes=32):
    q, keys, v = (floats(*shape, seed=k, dtype=np.float16) for k, shape in enumerate([(16, 16), (64, 16), (64, 8)]))
    scores = np.where(np.arange(64) <= 3 * np.arange(16)[:, None], product(q, keys.T) * 0.25, -np.inf)
    o, lse = attention(lanes)(q, keys, v)
    close(o, softmax(scores, axis=1) @ v, atol=2e-3)
    close(lse, logsumexp(scores, axis=1))
