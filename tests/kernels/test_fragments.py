"""`warp.mma`, `warp.load`, `warp.store`, and the operations on fragments."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same
from support.matrices import check_attention, check_every_operand, product, whole

import lanewise as lw
from lanewise import Array, Mut, Out, bf16, f16, f32, f64, i8, i32
from lanewise.definitions.sources import compilation_for
from lanewise.lower.matrices.accumulators import find_accumulators

m, n, k = lw.sizes("m n k")


@pytest.mark.parametrize("T", [f16, bf16, i8, f64], ids=str)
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


def test_accumulators_in_nested_loops(target):
    @lw.kernel(block=64, grid=1, strict=True)
    def kernel(a: Array[f32, 32, 32], count: i32, c: Out[f32, 2, 32, 32]) -> None:
        warp, i = lw.warp(), lw.warp_idx * 16
        rows = a[i : i + 16]
        only_added, also_read = [warp.load(rows) + j for j in range(2)]
        for _ in range(count):
            for at in range(0, 32, 16):
                only_added = warp.mma(rows[:, at : at + 16], a[at : at + 16], only_added)
            only_added = warp.mma(rows, a.T, only_added)
            also_read = warp.mma(also_read, a, also_read)
        warp.store(c[0, i : i + 16], only_added)
        warp.store(c[1, i : i + 16], also_read)

    a = whole(32, 32, dtype=f32)
    same(kernel(a, 0), [a, a + 1])
    same(kernel(a, 2), [a + 2 * a @ (a + a.T), (a + 1) @ np.linalg.matrix_power(a + np.eye(32), 2)])
    (found,) = find_accumulators(compilation_for(kernel, 32, (), {})[0].kernel.body)
    assert len(found.products) == 2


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
