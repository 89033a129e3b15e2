"""Rows that are added to a large table go to the warps that own them."""

from operator import add

import numpy as np
from support.expect import fails, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32

n, m, p, q = lw.sizes("n m p q")


def test_a_histogram_of_rows_skips_bad_indices():
    @lw.parallel
    def f(at: Array[i32, n], rows: Array[i32, n, p]):
        return lw.hist(add, lw.replicate(p, i32(0)), 1500, at, rows)

    at, rows = np.random.default_rng(0).integers(-50, 1550, 9001, np.int32), ints(9001, 45)
    is_inside = (at >= 0) & (at < 1500)
    np.add.at(expected := np.zeros((1500, 45), np.int32), at[is_inside], rows[is_inside])
    with lw.target("cpu"):
        same(f(at, rows), expected)
        assert "owned" in lw.plan(f, at, rows).versions


def test_an_embedding_is_summed_in_order():
    @lw.parallel
    def loss(table: Array[f32, m, p], at: Array[i32, n, q], y: Array[f32, n, q, p]):
        return lw.sum(lw.map(lambda tokens, rows: table[tokens] * rows, at, y))

    table, y = floats(2000, 32), floats(50, 70, 32, seed=1)
    at = (np.random.default_rng(0).zipf(1.3, (50, 70)) % 2000).astype(np.int32)
    np.add.at(expected := np.zeros_like(table), at, y)
    with lw.target("cpu"):
        same((gradient := lw.grad(loss))(table, at, y), expected)
        assert "owned" in lw.plan(gradient, table, at, y).versions
        at[-1, -1] = 2000
        with fails(lw.KernelError, "out-of-bounds"):
            gradient(table, at, y)
