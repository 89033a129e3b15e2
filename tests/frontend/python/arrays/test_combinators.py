"""Each combinator against NumPy, at lengths of none, one, and more than one tile."""

import math
from functools import reduce
from itertools import accumulate
from operator import add, mul

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u32

n, m, k, e = lw.sizes("n m k e")
LENGTHS = (0, 1, 37, 9001)
pytestmark = pytest.mark.usefixtures("target")


class Hit(lw.Struct):
    x: f32
    id: i16


def hits(count):
    made = np.zeros(count, Hit.dtype)
    made["x"], made["id"] = floats(count), ints(count)
    return made


def test_operators_and_maths_on_arrays():
    @lw.parallel
    def f(x: Array[f32, n], y: Array[i32, n], a: f32):
        return a * x + y, lw.where((x > 0.0) & ~(y == 3), lw.sqrt(abs(x)), -x), f64(y) / 3, max(y % 7, 2), math.exp(x)

    for count in LENGTHS:
        x, y = floats(count), ints(count)
        wanted = 2 * x + y, np.where((x > 0) & (y != 3), np.sqrt(abs(x)), -x), y / 3, np.maximum(y % 7, 2), np.exp(x)
        got = f(x, y, 2.0)
        assert [each.dtype for each in got] == [np.float32, np.float32, np.float64, np.int32, np.float32]
        for pair in zip(got, wanted, strict=True):
            close(*pair)


def test_sums_are_wide_enough():
    @lw.parallel
    def f(a: Array[u8, n], b: Array[boolean, n], c: Array[i32, n], d: Array[f16, n]):
        return lw.sum(a), lw.sum(b), lw.sum(c), lw.sum(d)

    for count in LENGTHS:
        a, c = ints(count, low=0, high=256, dtype=np.uint8), ints(count, low=2**30, high=2**31 - 1)
        got = f(a, a > 99, c, np.ones(count, np.float16))
        assert got == (a.sum(), (a > 99).sum(), c.sum(), count)
        assert [each.dtype for each in got] == [np.int64] * 3 + [np.float32]


def test_a_sum_of_i32_meets_i32():
    @lw.parallel
    def f(x: Array[i32, n]) -> tuple[Array[i32, n], i32]:
        return x - lw.sum(x), lw.sum(x)

    x = ints(50)
    same(f(x)[0], x - x.sum())


@pytest.mark.parametrize("scalar", [f32, i8, u32, bf16, boolean])
def test_extremes(scalar):
    @lw.parallel
    def f(x: Array[scalar, n]) -> tuple[scalar, scalar, i64, i64]:
        return lw.min(x), lw.max(x), lw.argmin(x), lw.argmax(x)

    for count in LENGTHS[1:]:
        x = ints(count, low=0, high=50).astype(scalar.dtype)
        assert f(x) == (x.min(), x.max(), x.argmin(), x.argmax())
    if scalar is f32:
        x[[77, 5000]] = np.nan
        same(f(x), (np.nan, np.nan, 77, 77))
        assert f(np.full(3, np.inf, np.float32))[2:] == (0, 0)
    with fails(lw.KernelError, "out-of-bounds", "empty"):
        f(x[:0])


def test_axes():
    @lw.parallel
    def f(x: Array[i32, n, m, k]):
        return lw.sum(x, axis=0), lw.max(x, axis=1), lw.argmin(x, axis=-1), lw.sum(lw.flatten(lw.flatten(x)))

    x = ints(3, 40, 5)
    for pair in zip(f(x), (x.sum(0), x.max(1), x.argmin(-1), x.sum()), strict=True):
        same(*pair)


def compose(f, g):
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


def test_order_is_kept_for_operators_that_do_not_commute():
    @lw.parallel
    def f(a: Array[i32, n], b: Array[i32, n]):
        steps, op = lw.zip(a, b), lambda f, g: (f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009)
        return lw.reduce(op, (1, 0), steps), lw.scan(op, (1, 0), steps), lw.exclusive_scan(op, (1, 0), steps)

    for count in LENGTHS:
        a, b = ints(count, low=1, high=1009), ints(count, low=0, seed=1)
        wanted = np.array(list(accumulate(zip(a.tolist(), b.tolist(), strict=True), compose, initial=(1, 0))))
        total, inclusive, exclusive = f(a, b)
        same(total, wanted[-1])
        same(inclusive, wanted[1:].T)
        same(exclusive, wanted[:-1].T)


def test_records_as_elements():
    @lw.parallel
    def f(found: Array[Hit, n]):
        best = lw.reduce(lambda a, b: b if b.x > a.x else a, Hit(x=-math.inf, id=0), found)
        kept = lw.filter(lambda hit: hit.id > 0, found)
        return best, lw.map(lambda hit: Hit(x=2 * hit.x, id=hit.id), kept), lw.sum(found.id)

    found = hits(3000)
    best, doubled, total = f(found)
    assert best == Hit(*found[found["x"].argmax()]) and total == found["id"].sum()
    same(doubled["x"], 2 * found["x"][found["id"] > 0])
    same(doubled["id"], found["id"][found["id"] > 0])


def test_segments():
    @lw.parallel
    def f(
        starts: Array[boolean, n], offsets: Array[i64, e + 1], x: Array[i32, n]
    ) -> tuple[Array[i32, n], Array[i32, e]]:
        return lw.segmented_scan(add, 0, starts, x), lw.segmented_reduce(max, -(2**31), offsets, x)

    for count in LENGTHS:
        x, starts = ints(count), ints(count, seed=1) > 90
        offsets = np.r_[0, np.flatnonzero(starts), count]
        pieces = np.split(x, offsets[1:-1])
        scanned, greatest = f(starts, offsets, x)
        same(scanned, np.concatenate([piece.cumsum() for piece in pieces]))
        same(greatest, [piece.max(initial=-(2**31)) for piece in pieces])
    for bad in ([0, 5, 3], [-1, 2], [0, count + 1]):
        with fails(lw.KernelError, "out-of-bounds"):
            f(starts, np.array(bad), x)


def test_partition_and_expand():
    @lw.parallel
    def parts(x: Array[i32, n]) -> tuple[Array[i32, lw.some(k)], Array[i32, n - k]]:
        return lw.partition(lambda v: v % 3 == 0, x)

    @lw.parallel
    def f(x: Array[i32, n]):
        yes, no = parts(x)
        return lw.concat(yes, no) - x, lw.expand(lambda v: v // 30, lambda v, j: 10 * v + j, x)

    for count in LENGTHS:
        x = ints(count)
        moved, expanded = f(x)
        same(moved, np.r_[x[x % 3 == 0], x[x % 3 != 0]] - x)
        same(expanded, [10 * v + j for v in x.tolist() for j in range(v // 30)])


@pytest.mark.parametrize("scalar", [f64, i8])
def test_scatter_skips_what_is_outside(scalar):
    @lw.parallel
    def f(x: Array[scalar, m], at: Array[i32, n], values: Array[scalar, n]) -> Array[scalar, m]:
        return lw.scatter(x, at, values)

    for count in LENGTHS:
        x, values = ints(count // 2).astype(scalar.dtype), ints(count, seed=1).astype(scalar.dtype)
        at = np.random.default_rng(0).permutation(count).astype(np.int32) - 3
        wanted, inside = x.copy(), (at >= 0) & (at < len(x))
        wanted[at[inside]] = values[inside]
        same(f(x, at, values), wanted)
        same(x, ints(count // 2).astype(scalar.dtype))


def test_a_whole_element_wins_a_scatter():
    @lw.parallel
    def f(at: Array[i32, n]):
        return lw.scatter(lw.replicate(4, (-1, 1)), at, lw.map(lambda i: (i, -i), lw.indices(at)))

    at = ints(3000, low=0, high=3)
    winners, negated = f(at)
    same(winners, -negated)
    same(at[winners[:3]], [0, 1, 2])
    assert winners[3] == -1


def test_histograms():
    @lw.parallel
    def f(at: Array[i32, n], x: Array[f32, n], bins: lw.Size[m]):
        pairs = lw.hist(
            lambda a, b: (a[0] + b[0], min(a[1], b[1])), (0, math.inf), m, at, lw.zip(lw.replicate(n, 1), x)
        )
        return pairs, lw.hist(add, 0.0, m, at, x), lw.hist(mul, 1, m, at, lw.where(x > 0.0, 1, -1))

    for count, bins in [(0, 3), (5, 0), (3000, 50)]:
        at, x = ints(count, low=-5, high=60), floats(count)
        (counts, least), sums, signs = f(at, x, bins)
        same(counts, [(at == b).sum() for b in range(bins)])
        same(least, [x[at == b].min(initial=np.inf) for b in range(bins)])
        close(sums, [x[at == b].sum() for b in range(bins)])
        same(signs, [np.sign(x[at == b]).prod() for b in range(bins)])


def test_sort_is_stable_and_puts_nan_last():
    @lw.parallel
    def f(x: Array[f32, n], y: Array[i8, n]):
        return lw.sort(x), lw.sort(lw.zip(y, x), key=lambda pair: -pair[0] // 16), lw.sort(lw.zip(y, x))

    for count in (0, 1, 2, 33, 700):
        x, y = floats(count), ints(count, dtype=np.int8)
        x[3::9] = np.nan
        plain, by_key, by_both = f(x, y)
        same(plain, np.sort(x))
        same(by_key[1], x[np.argsort(-y // 16, kind="stable")])
        same(by_both[1], x[np.lexsort((x, y))])


def test_views():
    @lw.parallel
    def f(x: Array[i32, n], a: Array[i32, n, m], r: i32):
        front, back = lw.split(x, n // 3)
        flat = lw.flatten(lw.transpose(a))
        rows = lw.concat(a[::-1], [a[0], a[-1]])
        return lw.rotate(r, x), lw.concat(back, front, x[1::2], x[::-3]), lw.unflatten(flat, n, m), rows, a[1:, 0]

    for count, r in [(1, 0), (7, -9), (300, 5)]:
        x, a = ints(count), ints(count, 3, seed=1)
        joined = np.r_[x[count // 3 :], x[: count // 3], x[1::2], x[::-3]]
        wanted = np.roll(x, -r), joined, a.T.reshape(count, 3), np.r_[a[::-1], a[[0, -1]]], a[1:, 0]
        for pair in zip(f(x, a, r), wanted, strict=True):
            same(*pair)


def test_lists_and_literals_take_the_declared_type():
    @lw.parallel
    def f(x: Array[f64, n], a: i16) -> tuple[Array[f64, n], Array[u8, 4], Array[i16, 3], Array[f64, n]]:
        return x + lw.replicate(n, 0.1), lw.replicate(4, 7), [a, 2, a], lw.map(lambda i: i / 3, lw.iota(n))

    x = floats(5, dtype=np.float64)
    for pair in zip(f(x, 9), (x + 0.1, [7] * 4, [9, 2, 9], np.arange(5) / 3), strict=True):
        same(*pair)


def test_rows_as_elements():
    @lw.parallel
    def f(a: Array[i32, n, m], at: Array[i64, n]):
        zero = lw.replicate(m, 0)
        folds = lw.reduce(add, zero, a), lw.scan(add, zero, a), lw.hist(lambda x, y: x + y, zero, 4, at, a)
        moved = lw.filter(lambda row: lw.sum(row) > 0, a), lw.sort(a, key=lambda row: row[0])
        return *folds, *moved, lw.scatter(a, lw.iota(n) - 1, a), lw.segmented_scan(add, zero, at == 0, a)

    a, at = ints(70, 3), ints(70, low=0, high=5, dtype=np.int64)
    folds = a.sum(0), a.cumsum(0), [a[at == b].sum(0) for b in range(4)]
    moved = a[a.sum(1) > 0], a[np.argsort(a[:, 0], kind="stable")], np.r_[a[1:], a[-1:]]
    segments = np.concatenate([piece.cumsum(0) for piece in np.split(a, np.flatnonzero(at == 0))])
    for pair in zip(f(a, at), (*folds, *moved, segments), strict=True):
        same(*pair)


def test_a_histogram_adds_whole_rows():
    @lw.parallel
    def sums(a: Array[f32, n, m], at: Array[i64, n], bins: i64):
        return lw.hist(add, lw.replicate(m, 0.0), bins, at, a)

    @lw.parallel
    def others(a: Array[i32, n, 3], at: Array[i64, n]):
        within_a_map = lw.map(lambda shift: lw.hist(add, [0, 0, 0], 4, at + shift, a), lw.iota(2))
        return (
            within_a_map,
            lw.hist(max, lw.replicate(3, i32(-(2**31))), 4, at, a),
            lw.hist(add, lw.replicate(3, 0.0), 4, at, a / 4),
        )

    at = ints(70, low=-1, high=6, dtype=np.int64)
    for columns, bins in [(0, 4), (5, 0), (5, 4), (37, 4)]:
        a = ints(70, columns).astype(np.float32)
        same(sums(a, at, bins), np.array([a[at == b].sum(0) for b in range(bins)], np.float32).reshape(bins, columns))
    assert "choose by n, m, 1" in sums.source("plan")
    a = ints(70, 3)
    shifted = np.array([[a[at + shift == b].sum(0) for b in range(4)] for shift in range(2)])
    for pair in zip(others(a, at), (shifted, [a[at == b].max(0) for b in range(4)], shifted[0] / 4), strict=True):
        same(*pair)


def test_an_operator_that_mixes_the_columns_of_its_rows():
    @lw.parallel
    def f(matrices: Array[i64, n, 2, 2]):
        def times(a, b):
            return lw.map(lambda row: lw.map(lambda column: lw.sum(row * column), lw.transpose(b)), a)

        one = [[1, 0], [0, 1]]
        return lw.reduce(times, one, matrices), lw.exclusive_scan(times, one, matrices)

    for count in (0, 11):
        matrices, one = ints(count, 2, 2, low=-3, high=4, dtype=np.int64), np.eye(2, dtype=np.int64)
        product, before = f(matrices)
        same(product, reduce(np.matmul, matrices, one))
        same(before, np.array(list(accumulate(matrices, np.matmul, initial=one)))[:-1])


def test_strided_arguments():
    @lw.parallel
    def f(a: Array[f32, n, m], x: Array[f32, m]) -> Array[f32, n]:
        return lw.map(lambda row: lw.sum(row * x), a)

    a, x = floats(40, 66), floats(40)
    close(f(a.T[::-2], x), a.T[::-2] @ x)
    close(f(np.broadcast_to(x, (3, 40)), x[::-1]), [x @ x[::-1]] * 3)


def test_histograms_of_few_and_of_many_bins(target):
    @lw.parallel
    def f(at: Array[i32, n], x: Array[i32, n], bins: i64):
        return lw.hist(lambda a, b: (a[0] + b[0], min(a[1], b[1])), (0, 1000.0), bins, at, lw.zip(x, f32(x)))

    for bins in (0, 7, 2100):
        at, x = ints(2500, low=-1, high=bins + 1), ints(2500, seed=1)
        sums, least = f(at, x, bins)
        same(sums, [x[at == each].sum() for each in range(bins)])
        same(least, [x[at == each].min(initial=1000) for each in range(bins)])


def test_arrays_of_indices_on_several_axes(host_target):
    @lw.parallel
    def f(a: Array[i32, n, n], at: Array[i32, m]):
        return a[at, at[::-1]], a[:, at], a[at, 1], a[1, at], a[at, 1:]

    a, at = ints(5, 5), ints(4, low=0, high=5)
    for pair in zip(f(a, at), (a[at, at[::-1]], a[:, at], a[at, 1], a[1, at], a[at, 1:]), strict=True):
        same(*pair)


def test_rotating_back_by_a_constant(target):
    @lw.parallel
    def back(x: Array[i32, n]):
        return lw.rotate(-1, x), lw.rotate(-6, x)

    for length in (0, 1, 3, 4, 300):
        x = np.arange(length, dtype=np.int32)
        np.testing.assert_array_equal(back(x), (np.roll(x, 1), np.roll(x, 6)))
