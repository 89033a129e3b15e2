"""The versions of a nest that only a GPU has. `debug` has them too, and looks for races."""

import numpy as np
import pytest
from support.expect import close, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32

n, m, p, q = lw.sizes("n m p q")


@pytest.fixture(params=["cuda", "debug"])
def gpu_schedule(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    with lw.target(request.param):
        yield


def forced(function, name, *args):
    return function.run(args, {}, lambda state: setattr(state, "choose", lambda choice, measures: name))[0]


@lw.parallel
def matmul(a: Array[f32, n, m], b: Array[f32, m, p]):
    return a @ b


def test_a_product_goes_through_shared_memory(gpu_schedule):
    a, b = floats(257, 19), floats(19, 259, seed=1)
    assert lw.plan(matmul, a, b).versions in [("mma",), ("large_mma",)]
    close(forced(matmul, "staged", a, b), a @ b)
    for rows, inner, columns in [(3, 0, 2), (0, 3, 2), (1, 1, 1), (64, 32, 64)]:
        a, b = floats(rows, inner), floats(inner, columns, seed=1)
        close(forced(matmul, "staged", a, b), a @ b)


def test_a_long_product_is_summed_in_blocks(gpu_schedule, monkeypatch):
    for module in ("library.blocked", "lower.arrays.versions"):
        monkeypatch.setattr(f"lanewise.{module}.PIECE", 2)
    a, b = floats(5, 70), floats(70, 3, seed=1)
    close(forced(matmul.options(), "staged", a, b), a @ b)


def test_batches_of_any_map_map_reduce_are_staged(gpu_schedule):
    @lw.parallel
    def f(a: Array[i32, q, n, m], b: Array[i32, p, m], scale: Array[i32, p], weights: Array[i32, m]):
        def last_odd(row, other, factor):
            return lw.reduce(lambda x, y: y if y % 2 else x, 0, (row * factor + other) * weights) + factor

        return lw.map(lambda plane: lw.map(lambda row: lw.map(lambda o, s: last_odd(row, o, s), b, scale), plane), a)

    a, b, scale, weights = ints(2, 66, 18), ints(5, 18, seed=1), ints(5, seed=2), ints(18, seed=3)
    wanted = 0
    for term in np.moveaxis((a[:, :, None] * scale[:, None] + b) * weights, -1, 0):
        wanted = np.where(term % 2, term, wanted)
    same(forced(f, "staged", a, b, scale, weights), wanted + scale)


def test_a_transpose_goes_through_shared_memory(gpu_schedule):
    @lw.parallel
    def f(a: Array[f32, q, n, m], b: Array[f32, m, n], mask: Array[lw.boolean, n, m]):
        return lw.map(lambda plane: lw.where(mask.T, plane.T, b), a)

    for planes, rows, columns in [(1, 0, 3), (1, 1, 1), (2, 33, 70)]:
        a, b, mask = floats(planes, rows, columns), floats(columns, rows, seed=1), ints(rows, columns) > 0
        same(forced(f, "transposed", a, b, mask), np.where(mask.T, a.transpose(0, 2, 1), b))
    assert lw.plan(f, a, b, mask).versions == ("transposed",)


@lw.parallel
def column_means(a: Array[f32, n, m], shift: Array[f32, m]):
    return lw.sum(a, axis=0) / f32(n) + shift


@pytest.mark.parametrize("shape", [(300, 37), (9001, 2)])
def test_column_sums_are_split(gpu_schedule, shape):
    a, shift = floats(*shape), floats(shape[1], seed=1)
    assert lw.plan(column_means, a, shift).versions == ("split",)
    close(column_means(a, shift), a.mean(0) + shift)
    close(forced(column_means, "split", a[:1], shift), a[0] + shift)


def test_a_split_keeps_the_order(gpu_schedule):
    @lw.parallel
    def f(a: Array[i32, n, m]):
        return lw.map(lambda column: lw.reduce(lambda x, y: y if y else x, 0, column), a.T)

    a = ints(301, 5) * (ints(301, 5, seed=1) % 8 == 0)
    assert lw.plan(f, a).versions == ("split",)
    same(f(a), [column[column != 0][-1] for column in a.T])
    same(forced(f, "split", a[:0]), [0] * 5)


def test_a_cheap_map_takes_several_elements_a_thread(gpu_schedule):
    @lw.parallel
    def f(x: Array[f32, n]):
        return x + x[::-1]

    assert "1024" in f.source("cuda")
    for x in map(floats, (1, 1024, 2049)):
        same(f(x), x + x[::-1])
