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


def test_lengths_from_data_run_in_parallel_while_they_fit(target):
    @lw.parallel
    def f(counts: Array[i64, n]):
        def total(count):
            if count > 1000:
                return -1
            return lw.sum(lw.scan(lambda a, b: a + b, 0, lw.iota(count) + count) % 7)

        return lw.map(total, counts)

    def expected(counts):
        return [-1 if it > 1000 else (np.cumsum(np.arange(it) + it) % 7).sum() for it in counts]

    small, absurd = np.arange(60) % 13, np.array([3, 2**47, 0, 2**62, 5])
    for counts in (small, absurd):
        same(f(counts), expected(counts))
    assert lw.plan(f, small).launches < 6
