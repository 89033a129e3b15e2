"""A GPU's scans and filters of one pass. `debug` has the same schedule, and looks for races."""

from operator import add

import numpy as np
from support.expect import fails, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, i32, i64, u32

n, m = lw.sizes("n m")
LENGTH = (1 << 15) + 77


@lw.parallel
def sums(x: Array[f32, n]):
    return lw.scan(add, 0.0, x)


@lw.parallel
def positives(x: Array[f32, n]):
    return lw.filter(lambda v: v > 0.0, x)


def test_a_scan_and_a_filter_take_one_launch(target):
    x = ints(LENGTH).astype(np.float32)
    same(sums(x), x.cumsum())
    for each in (x, -abs(x), abs(x) + 1):
        same(positives(each), each[each > 0])
    if target != "cpu":
        assert lw.plan(sums, x).launches == lw.plan(positives, x).launches == 1


def test_what_consumes_a_scan(target):
    @lw.parallel
    def f(x: Array[i32, n], starts: Array[lw.boolean, n]):
        even, odd = lw.partition(lambda v: v % 2 == 0, x)
        return even, odd, lw.exclusive_scan(add, 0, x) * x, lw.segmented_scan(add, 0, starts, x)

    x, starts = ints(LENGTH), np.arange(LENGTH) % 5000 == 0
    segments = np.concatenate([part.cumsum() for part in np.split(x, np.flatnonzero(starts)[1:])])
    for pair in zip(f(x, starts), (x[x % 2 == 0], x[x % 2 != 0], (x.cumsum() - x) * x, segments), strict=True):
        same(*pair)


def test_an_operator_that_does_not_commute_over_two_levels_of_tiles(target):
    @lw.parallel
    def recurrence(a: Array[u32, n], b: Array[u32, n]):
        return lw.scan(lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), (u32(1), u32(0)), lw.zip(a, b))

    a, b = np.random.default_rng(0).integers(0, 1 << 32, (2, 66 * 11 * 256 + 1), np.uint32) | 1
    wanted = [0]
    for factor, term in zip(a.tolist(), b.tolist(), strict=True):
        wanted.append((wanted[-1] * factor + term) % (1 << 32))
    same(recurrence(a, b)[1], wanted[1:])


def test_rounding_is_the_same_in_every_run(target):
    x = floats(34 * 15 * 256, low=0.0, high=1.0)
    first = sums(x)
    np.testing.assert_allclose(first, x.cumsum(dtype=np.float64), rtol=1e-5)
    assert sums(x).tobytes() == first.tobytes()


def test_a_failed_check_leaves_no_block_waiting(target):
    @lw.parallel
    def gathered(x: Array[i32, m], at: Array[i64, n]):
        return lw.scan(add, 0, x[at])

    at = np.zeros(LENGTH, np.int64)
    at[5] = 3
    with fails(lw.KernelError, "out-of-bounds"):
        gathered(ints(3), at)


def test_elements_too_wide_for_shared_memory_take_two_passes(gpu, monkeypatch):
    monkeypatch.setattr("lanewise.lower.arrays.look_back._ITEMS", [25])
    x, f = ints(LENGTH).astype(np.float32), sums.options()
    with lw.target("cuda"):
        same(f(x), x.cumsum())
        assert lw.plan(f, x).launches == 2
