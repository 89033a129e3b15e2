"""Code that is computed twice gives the same bits twice, however each kernel's compiler would like to fuse it."""

import numpy as np
import pytest
from support.cuda import build
from support.expect import close, floats, same

import lanewise as lw
from lanewise import Array, f32, f64, i64

n, m = lw.sizes("n m")
S = T = np.float32(1 + 2**-12)
ON_THE_EDGE = np.tile(np.float32([S * T, 0.0, 2.0]), 3000)
"""`S * T` rounds down, so `S * T - v` is zero for the first of each three, but positive if it is fused."""


@pytest.fixture(params=[True, False], ids=["reductions fuse", "the others fuse"])
def unequal_compilers(request, target, monkeypatch):
    if target != "cuda" and not request.param:
        pytest.skip("only the stand-in can be told what to fuse")
    monkeypatch.setattr(build, "fuses", lambda entry: ("reduce" in entry) == request.param)


@pytest.mark.parametrize("fast_math", [False, True])
def test_predicates_and_counts(unequal_compilers, fast_math):
    @lw.parallel(fast_math=fast_math)
    def f(x: Array[f32, n], s: f32, t: f32):
        def is_below(v):
            return s * t - v > 0.0

        return (
            lw.filter(is_below, x),
            *lw.partition(is_below, x),
            lw.expand(lambda v: i64(is_below(v)), lambda v, j: v, x),
        )

    x = ON_THE_EDGE
    below = x[S * T - x > 0]
    for pair in zip(f(x, S, T), (below, below, x[S * T - x <= 0], below), strict=True):
        same(*pair)


def test_the_harness_shows_a_predicate_that_may_be_fused(gpu, monkeypatch):
    monkeypatch.setattr(build, "fuses", lambda entry: "reduce" in entry)
    monkeypatch.setattr("lanewise.lower.arrays.outline.with_fused_totals", lambda body: body)

    @lw.parallel
    def unguarded(x: Array[f32, n], s: f32, t: f32):
        return len(lw.filter(lambda v: s * t - v > 0.0, x))

    with lw.target("cuda"):
        count = unguarded(ON_THE_EDGE, S, T)
    assert 3000 < count < 6000


def test_a_scan_in_two_passes(unequal_compilers):
    @lw.parallel
    def f(x: Array[f32, n], s: f32, t: f32):
        return lw.scan(lambda a, b: a + b, 0, lw.map(lambda v: i64(s * t - v > 0.0), x))

    same(f(ON_THE_EDGE, S, T), np.cumsum(S * T - ON_THE_EDGE > 0))


@pytest.mark.parametrize("real", [f32, f64])
def test_an_array_that_is_computed_again(unequal_compilers, real):
    @lw.parallel
    def f(x: Array[real, n], z: Array[real, n]):
        y, product = x * z + z, x * z
        return y == lw.max(y), lw.max(product) - product

    for seed in range(6):
        x, z = (floats(300, seed=2 * seed + k, dtype=real.dtype) for k in (0, 1))
        is_largest, gaps = f(x, z)
        same(is_largest, x * z + z == (x * z + z).max())
        same(gaps, (x * z).max() - x * z)


def test_an_element_that_is_read_alone_is_in_its_array(target):
    @lw.parallel
    def f(x: Array[f32, n], a: Array[f32, n, m], i: i64):
        y, sums = lw.tanh(x), lw.sum(a, axis=1)
        return y == y[i], sums == sums[i]

    x, a = floats(12), floats(12, 700)
    for i in range(12):
        for found in f(x, a, i):
            same(found, np.arange(12) == i)


def test_a_sum_of_products_is_still_fused():
    @lw.parallel
    def f(a: Array[f32, n, m], x: Array[f32, m]):
        return lw.sum(x * x), lw.map(lambda row: lw.sum(row * x), a)

    a, x = floats(5, 9), floats(9)
    close(f(a, x)[1], a @ x)
    assert "fmuladd" in f.source("llvm") and "fmul " not in f.source("llvm")
    assert "fmaf(" in f.source("cuda") and "__fmul_rn" not in f.source("cuda")
