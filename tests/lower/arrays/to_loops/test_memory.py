"""What arrays inside a map take of memory."""

from operator import add

import numpy as np
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64

n, m = lw.sizes("n m")


def test_ragged_temporaries_take_the_sum_of_their_lengths(target):
    @lw.parallel
    def f(at: Array[i32, n + 1], x: Array[i32, m]):
        def one(i):
            segment = x[at[i] : at[i + 1]]
            return lw.sum(lw.scan(add, 0, lw.filter(lambda v: v > 0, segment))[::2])

        return lw.map(one, lw.iota(n))

    at = np.sort(np.random.default_rng(0).integers(0, 1000, 41)).astype(np.int32)
    x = ints(1000)
    same(f(at, x), [part[part > 0].cumsum()[::2].sum() for part in np.split(x, at)[1:-1]])
    assert lw.plan(f, at, x).peak_bytes < 3 * x.nbytes
    for bad in (at[::-1], at + 900, at - 900):
        with fails(lw.KernelError, "out-of-bounds"):
            f(bad.copy(), x)


def test_filters_of_one_array_take_what_they_keep(target):
    @lw.parallel
    def f(x: Array[i32, n]):
        return lw.map(lambda v: lw.sum(lw.scan(add, 0, lw.filter(lambda w: abs(w - v) < 2, x))), x[:40])

    x = ints(300)
    same(f(x), [x[abs(x - v) < 2].cumsum().sum() for v in x[:40]])
    assert lw.plan(f, x).peak_bytes < 8 * x.nbytes


def test_a_length_that_only_one_branch_may_read(host_target):
    @lw.parallel
    def f(which: Array[i64, n], counts: Array[i64, 2], x: Array[i32, m]):
        return lw.map(lambda w: lw.max(lw.scan(add, 0, x[: counts[w]])) if 0 <= w < 2 else 0, which)

    x = ints(9)
    same(f(np.array([1, 1 << 40, 0]), np.array([3, 9]), x), [x.cumsum().max(), 0, x[:3].cumsum().max()])


def test_short_axes_are_scalars(target):
    @lw.parallel
    def f(points: Array[f32, n, 3]):
        def one(p):
            for _ in range(n):
                p = p * 0.5 + p[::-1] / (1.0 + lw.sum(p * p))
            return p

        return lw.map(one, points)

    points = wanted = floats(5, 3)
    for _ in range(5):
        wanted = wanted * 0.5 + wanted[:, ::-1] / (1 + (wanted * wanted).sum(1, keepdims=True))
    close(f(points), wanted)
    plan = lw.plan(f, points)
    assert (plan.launches, plan.peak_bytes, plan.versions) == (1, 0, ())


def test_nested_short_reductions_stop_unrolling():
    @lw.parallel
    def f(x: Array[i64, n, 4, 4, 4, 4, 4, 4]):
        return lw.map(lambda cube: lw.sum(cube * cube), x)

    x = np.arange(3 * 4**6).reshape(3, *[4] * 6)
    same(f(x), (x * x).reshape(3, -1).sum(1))
    assert f.source("ir").count("load @") < 2000
