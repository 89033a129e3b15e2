"""Matrix products of array functions, on `warp.mma`."""

from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from support.expect import close, floats, same

import lanewise as lw
from lanewise import Array, bf16, f16, f32, f64, i8
from lanewise.lower.arrays import products

T = TypeVar("T", f16, bf16, f32, f64, i8)
n, m, p, q = lw.sizes("n m p q")


def forced(function, name, *args):
    return function.run(args, {}, lambda state: setattr(state, "choose", lambda choice, measures: name))[0]


def bytes_of(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape).astype(np.int8)


def wide(x):
    return x.astype(np.float64 if x.dtype != np.int8 else np.int64)


@lw.parallel
def matmul(a: Array[T, n, m], b: Array[T, m, p]):
    return a @ b


def test_halves_of_any_size(target):
    a, b = floats(121, 97, dtype=np.float16), floats(97, 110, seed=1, dtype=np.float16)
    assert lw.plan(matmul, a, b).versions == ("mma",)
    close(matmul(a, b), wide(a) @ wide(b))


def test_bytes_are_exact(target):
    a, b = bytes_of(128, 70), bytes_of(70, 120)
    assert lw.plan(matmul, a, b).versions == ("mma",)
    same(matmul(a, b), wide(a) @ wide(b))


def test_transposes_batches_and_the_maps_around_are_fused(target):
    @lw.parallel
    def layer(a: Array[f32, q, m, n], b: Array[bf16, p, m], bias: Array[f32, p]) -> Array[f32, q, n, p]:
        return lw.map(lambda each: lw.map(lambda row: row + bias, lw.map(bf16, each.T * 2) @ b.T), a)

    a, b, bias = floats(2, 33, 18), floats(20, 33, seed=1).astype(ml_dtypes.bfloat16), floats(20, seed=2)
    close(forced(layer, "mma", a, b, bias), wide((a.mT * 2).astype(b.dtype)) @ wide(b).T + bias)


@pytest.mark.parametrize(
    ("dtype", "version"),
    [(np.float32, "large_mma"), (np.float64, "mma")],
)
def test_wide_floats_keep_their_precision_in_long_and_empty_sums(dtype, version):
    with lw.target("debug"):
        for rows, inner, columns in [(130, 17, 3), (2, 300, 2), (3, 0, 2), (0, 3, 2)]:
            a, b = floats(rows, inner, dtype=dtype), floats(inner, columns, seed=1, dtype=dtype)
            found = forced(matmul, version, a, b)
            np.testing.assert_allclose(found, wide(a) @ wide(b), atol=200 * np.finfo(dtype).eps)


def test_a_long_sum_of_bytes_does_not_wrap():
    a = np.full((1, (1 << 17) + 5), -128, np.int8)
    a[0, ::3] = -127
    with lw.target("cpu"):
        same(forced(matmul, "mma", a, a.T.copy()), wide(a) @ wide(a).T)


def test_a_gpu_sums_many_bytes_in_parts(monkeypatch):
    monkeypatch.setitem(products._SPANS, i8, 64)
    a, b = bytes_of(3, 150), bytes_of(150, 2)
    with lw.target("debug"):
        same(forced(matmul.options(), "mma", a, b), wide(a) @ wide(b))


def test_what_is_no_product_of_a_row_and_a_column_keeps_its_version():
    @lw.parallel
    def f(a: Array[f16, n, m], b: Array[f16, p, m]):
        return lw.map(lambda row: lw.map(lambda other: lw.sum((row - other) * other), b), a)

    a, b = floats(32, 16, dtype=np.float16), floats(32, 16, seed=1, dtype=np.float16)
    with lw.target("debug"):
        assert lw.plan(f, a, b).versions == ("staged",)
        close(f(a, b), ((wide(a)[:, None] - b) * b).sum(axis=2))
