"""The combinators, on arrays long enough to take several blocks."""

from operator import add

import numpy as np

import lanewise as lw
from lanewise import Array, f32, i32, i64
from lanewise.cli.selftest.expect import floats, integers, same

n, m, k = lw.sizes("n m k")
_LENGTH = 20_001


def check_reductions() -> None:
    @lw.parallel
    def moments(x: Array[f32, n]) -> tuple[f32, i64]:
        return lw.sum(x * x), lw.argmax(x)

    x = floats(_LENGTH)
    squares, largest = moments(x)
    same("sum of squares", squares, (x.astype(np.float64) ** 2).sum(), 1e-5)
    same("argmax", largest, x.argmax())


def check_scan() -> None:
    @lw.parallel
    def running_sum(x: Array[i32, n]) -> Array[i32, n]:
        return lw.scan(add, 0, x)

    x = integers(-99, 99, _LENGTH)
    same("sums", running_sum(x), x.cumsum())


def check_filter() -> None:
    @lw.parallel
    def above(x: Array[f32, n], limit: f32) -> Array[f32, lw.some(k)]:
        return lw.filter(lambda v: v > limit, x)

    x = floats(_LENGTH)
    same("kept", above(x, 0.25), x[x > 0.25])


def check_histogram() -> None:
    @lw.parallel
    def sums_by_key(keys: Array[i32, n], x: Array[i32, n]) -> Array[i32, 50]:
        return lw.hist(add, 0, 50, keys, x)

    keys, x = integers(0, 50, 2, _LENGTH)
    same("sums", sums_by_key(keys, x), np.bincount(keys, x))


def check_sort() -> None:
    @lw.parallel
    def ordered(x: Array[f32, n]) -> Array[f32, n]:
        return lw.sort(x)

    x = floats(700)
    same("sorted", ordered(x), np.sort(x))


def check_nested_map() -> None:
    @lw.parallel
    def matvec(a: Array[f32, n, m], x: Array[f32, m]) -> Array[f32, n]:
        return lw.map(lambda row: lw.sum(row * x), a)

    a, x = floats(40, 300), floats(300)
    same("product", matvec(a, x), a.astype(np.float64) @ x, 1e-4)
