"""The CPU's versions of a nest whose row is one reduction."""

import numpy as np
import pytest
from support.expect import close, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64

n, m, p = lw.sizes("n m p")


@pytest.fixture(autouse=True)
def on_the_cpu():
    with lw.target("cpu"):
        yield


@lw.parallel
def activations(a: Array[f32, n, m], x: Array[f32, m], bias: Array[f32, n]):
    return lw.tanh(a @ x + bias)


@pytest.mark.parametrize("shape", [(2055, 32), (2048, 77)])
def test_many_short_rows_are_batched(shape):
    a, x, bias = floats(*shape), floats(shape[1], seed=1), floats(shape[0], seed=2)
    np.testing.assert_allclose(activations(a, x, bias), np.tanh(a.astype(float) @ x + bias), atol=1e-4)
    assert lw.plan(activations, a, x, bias).versions == ("batched",)


def test_a_batch_has_several_axes_and_reports_failures():
    @lw.parallel
    def f(a: Array[i32, n, m, p], table: Array[i64, 40]):
        return lw.map(lambda plane: lw.map(lambda row: table[lw.sum(row & 1)], plane), a)

    a, table = ints(700, 3, 40), np.arange(40) ** 2
    same(f(a, table), table[(a & 1).sum(2)])
    assert lw.plan(f, a, table).versions == ("batched",)
    a = np.zeros((700, 3, 41), np.int32)
    a[699, 1, 1:] = 1
    with pytest.raises(lw.KernelError, match="40"):
        f(a, table)


@pytest.mark.parametrize("shape", [(5000, 32), (4097, 45)])
def test_long_columns_are_split(shape):
    @lw.parallel
    def f(a: Array[f32, n, m]):
        return lw.sum(a * a, axis=0) + 1.0

    a = floats(*shape)
    close(f(a), ((a.astype(float) ** 2).sum(0) + 1).astype(np.float32))
    assert lw.plan(f, a).versions == ("split",)


def test_a_split_keeps_the_order():
    @lw.parallel
    def f(a: Array[i32, n, m]):
        return lw.map(lambda column: lw.reduce(lambda x, y: y if y != 0 else x, 0, column), a.T)

    a = ints(4500, 20) * (np.random.default_rng(0).random((4500, 20)) < 0.01).astype(np.int32)
    same(f(a), np.array([column[column != 0][-1] for column in a.T]))
    assert lw.plan(f, a).versions == ("split",)


@pytest.mark.parametrize("shape", [(5, 9, 40), (40, 9, 11, 33)])
def test_a_sum_over_several_axes_is_distributed(shape):
    @lw.parallel
    def three(a: Array[i64, n, m, p]):
        return lw.map(lambda plane: lw.reduce(lambda x, y: y if y != 0 else x, 0, lw.sum(plane * plane, axis=1)), a)

    @lw.parallel
    def four(a: Array[i64, n, m, p, lw.size("q")]):
        return lw.sum(a * a)

    a = ints(*shape).astype(np.int64)
    f, expected = (three, (a * a).sum(2)[:, -1]) if a.ndim == 3 else (four, (a * a).sum())
    same(f(a), expected)
    assert lw.plan(f, a).versions.count("distributed") == a.ndim - 2
