"""`warp.mma`, `warp.load`, `warp.store`, and the operations on fragments."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, Mut, Out, bf16, f16, f32, f64, i8, i32

m, n, k = lw.sizes("m n k")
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
        for at in range(lw.lane_idx, depth, lw.warp_size):
            for i in range(16):
                left[i, pad + at] = left_t[at, i] = a[i, at]
            for j in range(24):
                right[at, j] = right_t[j, at] = b[at, j]
        warp.sync()
        warp.store(c[0], warp.mma(a, b, zeros + 1) - 1)
        warp.store(c[1], warp.mma(left[:, pad:], right[:, :24], zeros))
        warp.store(c[2], warp.mma(left_t.T, right_t.T, zeros))
        warp.store(c[3], warp.mma(warp.load(a), warp.load(b), zeros))

    return kernel


def check_every_operand(T, lanes=32):
    a, b = whole(16, 48, dtype=T), whole(48, 24, dtype=T, seed=1)
    same(every_operand(T, lanes)(a, b), [product(a, b)] * 4)


@pytest.mark.parametrize("T", ACCUMULATORS, ids=str)
def test_every_kind_of_operand(target, T):
    check_every_operand(T)


def test_a_tiled_product_of_strided_arrays(target):
    @lw.kernel(block=64, grid=(n // 64, m // 32), requires=[m % 32 == 0, n % 64 == 0, k % 16 == 0], strict=True)
    def tiled(a: Array[f32, m, k], b: Array[f32, k, n], c: Mut[f32, m, n]) -> None:
        warp, i, j = lw.warp(), lw.block_idx.y * 32 + lw.warp_idx * 16, lw.block_idx.x * 64
        acc = warp.load(c[i : i + 16, j : j + 64])
        for at in range(0, k, 16):
            acc = warp.mma(a[i : i + 16, at : at + 16], b[at : at + 16, j : j + 64], acc)
        warp.store(c[i : i + 16, j : j + 64], acc)

    a, b, c = floats(64, 32), floats(128, 32, seed=1).T, floats(64, 128, seed=2)
    tiled(a[::-1], b, c)
    close(c, floats(64, 128, seed=2) + product(a[::-1], b))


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


def test_an_online_softmax(target):
    check_attention()


def test_warps_of_64_lanes(host_target):
    with lw.target(host_target, warp_size=64):
        check_every_operand(f16, 64)
        check_attention(64)


def test_elementwise_operations(target):
    @lw.kernel(block=32, grid=1, strict=True)
    def kernel(x: Array[i32, 32, 16], bias: Array[i32, 16], y: Out[f32, 4, 32, 16], t: Out[i32, 16, 32]) -> None:
        warp = lw.warp()
        v = warp.load(x)
        warp.store(y[0], lw.where(v > 0, v * 0.5, -f32(v % 7)))
        warp.store(y[1], v.map(lambda v, row, column: v * row + bias[column]))
        warp.store(y[2], lw.min(abs(v) - v.row_min(), 150) + (v > 0).row_sum())
        v += warp.load(x[:, 3])
        warp.store(y[3, ::-1], v.row_sum().map(lambda v, row, column: v + row + column) + v)
        warp.store(t, v.T)

    x, bias, rows = ints(32, 16), ints(16, seed=1), np.arange(32)[:, None]
    (y, t), v = kernel(x, bias), x + x[:, 3:4]
    same(y[0], np.where(x > 0, x * 0.5, -(x % 7)))
    same(y[1], x * rows + bias)
    same(y[2], np.minimum(abs(x) - x.min(1, keepdims=True), 150) + (x > 0).sum(1, keepdims=True))
    same(y[3, ::-1], v.sum(1, keepdims=True) + rows + v)
    same(t, v.T)


def test_a_ragged_edge_is_written_by_map(target):
    @lw.kernel(block=32, grid=1)
    def kernel(a: Array[f16, 16, 16], c: Mut[f32, m, n]) -> None:
        def write(v, row, column):
            if row < m and column < n:
                c[row, column] = v
            return v

        lw.warp().mma(a, a, lw.fragment(f32, 16, 16)).map(write)

    a, c = whole(16, 16), np.zeros((11, 5), np.float32)
    kernel(a, c)
    same(c, product(a, a)[:11, :5])


def test_views_that_are_chosen_at_run_time_or_not_aligned(target):
    @lw.kernel(block=32, grid=1)
    def kernel(a: Array[f16, 16, 16], b: Array[f16, 16, 16], shift: i32, c: Out[f32, 16, 16]) -> None:
        warp, s, acc = lw.warp(), lw.shared(f16, 16, 24), lw.fragment(f32, 16, 16)
        first, second = a, b
        warp.store(s[:, shift : shift + 16], warp.load(a))
        warp.sync()
        for _ in range(3):
            acc = warp.mma(s[:, shift : shift + 16], first, acc)
            first, second = second, first
        warp.store(c, acc)

    a, b = whole(16, 16), whole(16, 16, seed=1)
    same(kernel(a, b, 3), product(a, 2 * a + b))
    assert "ldmatrix" not in kernel.source("cuda")
    with fails(lw.KernelError, "out-of-bounds"):
        kernel(a, b, 1 << 20)
        lw.synchronize()
