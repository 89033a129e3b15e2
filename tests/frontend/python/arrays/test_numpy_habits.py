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


def test_reshape_and_zeros(host_target):
    @lw.parallel
    def f(a: Array[i32, n, m, k], x: Array[i32, n * m], width: i64):
        rows = a.reshape(n, -1) + lw.zeros((n, m * k), i32)
        each = lw.map(lambda plane: plane.reshape(k, m)[0], a)
        others = a.reshape(-1, k) + x[:, None], a.reshape((k, 1, m, n)), x.reshape(-1, width), a.reshape(-1)
        return (
            rows,
            each,
            *others,
            x.reshape(n, m, 1),
            x[:1].reshape(()),
            lw.zeros(n).at[1].set(2.5),
            lw.zeros(300, i32),
        )

    a, x = ints(2, 3, 4), ints(6)
    others = a.reshape(-1, 4) + x[:, None], a.reshape(4, 1, 3, 2), x.reshape(-1, 2), a.ravel(), x.reshape(2, 3, 1), x[0]
    expected = a.reshape(2, -1), a.reshape(2, 4, 3)[:, 0], *others, np.array([0, 2.5]), np.zeros(300, np.int32)
    for pair in zip(f(a, x, 2), expected, strict=True):
        same(*pair)
    for width in (4, 0, -2):
        with fails(lw.KernelError, "size-mismatch"):
            f(a, x, width)


def test_a_shape_that_cannot_fit():
    @lw.parallel
    def longer(x: Array[i32, n]):
        return x.reshape(n + 1)

    @lw.parallel
    def square(x: Array[i32, n], side: i64):
        return x.reshape(side, side)[1, 1]

    with pytest.raises(lw.CompileError, match="cannot take shape"):
        longer(ints(3))
    with fails(lw.KernelError, "size-mismatch", "reshapes 0 elements"):
        square(ints(0), 2**32)
