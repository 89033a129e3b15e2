"""Broadcasting, masks, new axes, and folds over every axis."""

from itertools import pairwise

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64

n, m, k = lw.sizes("n m k")


@pytest.mark.parametrize(
    "body",
    [
        lambda xp, a, x, y: (a + y, x[:, None] * y, x[:, None] - y[None, :], a[:1] * a, xp.where(y > 0, a, x[:, None])),
        lambda xp, a, x, y: (a[None], a[:, None, :] - a[None, :, :], a[..., 0], a[..., None]),
        lambda xp, a, x, y: (y[y > 0], a[x > 0], a[a > 0], a[:, y > 0], a[x > 0, 1], a[1, y > 0]),
        lambda xp, a, x, y: (xp.sum(a), xp.min(a), xp.max(a), xp.argmax(a), xp.sum(a > 0), sum(a)),
        lambda xp, a, x, y: (xp.any(a > 0.9), xp.all(a > -2), xp.all(x > 0), xp.any(a > 0.5, axis=0), any(y[:0] > 0)),
    ],
)
def test_as_in_numpy(host_target, body):
    helper = lw.func(body)

    @lw.parallel
    def f(a: Array[f32, n, m], x: Array[f32, n], y: Array[f32, m]):
        return helper(lw, a, x, y)

    args = floats(5, 7), floats(5, seed=1), floats(7, seed=2)
    for got, wanted in zip(f(*args), body(np, *args), strict=True):
        assert np.shape(got) == np.shape(wanted)
        close(np.float64(got), np.float64(wanted))


def test_segments_are_sorted(target):
    @lw.parallel
    def f(offsets: Array[i32, n], x: Array[i32, m]):
        return lw.segmented_sort(offsets, x)

    x, wanted = ints(50), ints(50)
    offsets = np.int32([3, 10, 10, 11, 45])
    for start, stop in pairwise(offsets):
        wanted[start:stop].sort()
    same(f(offsets, x), wanted)
    for bad in ([0, 9, 5], [0, 51]):
        with fails(lw.KernelError, "out-of-bounds"):
            f(np.int32(bad), x)


def test_equal_bounds_give_equal_sizes(host_target):
    @lw.parallel
    def f(at: Array[i32, n + 1], a: Array[i32, m], b: Array[i32, m], width: lw.Size[k]) -> Array[i64, n]:
        def row(i):
            window = a[at[i] : at[i] + k] * lw.iota(k)
            return lw.sum(a[at[i] : at[i + 1]] * b[at[i] : at[i + 1]]) + lw.sum(window)

        return lw.map(row, lw.iota(n))

    a, b = ints(9), ints(9, seed=1)
    same(f(np.int32([0, 2, 9]), a, b, 2), [a[:2] @ b[:2] + a[1], a[2:] @ b[2:] + a[3]])
