"""Maps whose elements need the host: for memory of their own size, or to launch a kernel."""

import numpy as np
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, Out, i32, i64

n, m = lw.sizes("n m")


def test_memory_that_nothing_bounds(target):
    @lw.parallel
    def f(count: i64):
        def divisors(v):
            return lw.filter(lambda d: v % d == 0, lw.iota(v * v) + 1)

        def doubling(v):
            grown = [v]
            for j in range(v % 3):
                grown = lw.concat(grown, grown + j)
            return lw.sum(grown)

        return lw.filter(lambda v: len(divisors(v)) == 2, lw.iota(count)), lw.map(doubling, lw.iota(count))

    primes, sums = f(6)
    same(primes, [2, 3, 5])
    same(sums, [0, 2, 10, 3, 8, 22])


def test_a_kernel_for_each_row(target):
    @lw.kernel
    def squares(x: Array[i32, m], out: Out[i32, m]) -> None:
        if lw.global_idx.x < m:
            out[lw.global_idx.x] = x[lw.global_idx.x] ** 2

    @lw.parallel
    def f(a: Array[i32, n, m]) -> Array[i32, n, m]:
        return lw.map(lambda row: squares[lw.cdiv(m, 32), 32](row) - row, a)

    for a in (ints(3, 40), np.zeros((0, 2), np.int32)):
        same(f(a), a * a - a)
