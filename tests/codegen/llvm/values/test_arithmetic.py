import numpy as np
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Out, f32

n = lw.size("n")


def test_rsqrt_is_within_two_ulp_over_the_whole_range(machine):
    @lw.kernel(threads=n)
    def roots(x: Array[f32, n], out: Out[f32, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = lw.rsqrt(x[lw.global_idx.x])

    x = np.arange(1, 0x7F800000, 1021, np.uint32).view(np.float32)
    exact = 1 / np.sqrt(x.astype(np.float64))
    assert (abs(roots(x) - exact) <= 2 * np.spacing(exact.astype(np.float32))).all()
    specials = np.float32([0, -0.0, np.inf, -np.inf, -1, -1e-44, np.nan, 4])
    np.testing.assert_array_equal(roots(specials), [np.inf, -np.inf, 0, np.nan, np.nan, np.nan, np.nan, 0.5])


def test_rsqrt_is_the_same_at_every_width():
    @lw.kernel(threads=n)
    def roots(x: Array[f32, n], out: Out[f32, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = lw.rsqrt(x[lw.global_idx.x])

    x, results = np.arange(1, 70, dtype=np.float32), []
    for width in (1, 4, 32):
        with forced(width):
            results.append(roots.options()(x))
    np.testing.assert_allclose(results[0], x**-0.5, 3e-7)
    assert (results == results[0]).all()
