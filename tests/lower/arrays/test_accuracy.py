"""Long float sums stay accurate. Equal elements are the worst case, since every step rounds the same way."""

from operator import add

import numpy as np
import pytest
from support.expect import close, floats, same

import lanewise as lw
from lanewise import Array, f32, i64

n, m = lw.sizes("n m")
TENTH = np.float32(0.1)


def tenths(*shape):
    return np.broadcast_to(TENTH, shape)


def accurate(actual, counts):
    close(actual, np.broadcast_to(counts * float(TENTH), np.shape(actual)), rtol=1e-5, atol=0)


def with_version(function, name, *args):
    return function.run(args, {}, lambda state: setattr(state, "choose", lambda choice, measures: name))[0]


@lw.parallel
def by_rows(a: Array[f32, n, m]):
    return lw.sum(a, axis=1), lw.map(lambda row: lw.scan(add, 0.0, row), a)


@lw.parallel
def segments(offsets: Array[i64, m], x: Array[f32, n]):
    return lw.segmented_reduce(add, 0.0, offsets, x)


def test_a_hundred_million_elements():
    @lw.parallel
    def f(count: i64, v: f32):
        x = lw.replicate(count, v)
        pair = lw.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), (0.0, 0.0), lw.zip(x, x))
        offsets = lw.map(lambda k: count if k else 0, lw.iota(9))
        return lw.sum(x), pair[1], lw.segmented_reduce(add, 0.0, offsets, x)[:5]

    with lw.target("cpu"):
        for version in ("flat", "warp"):
            total, part, parts = with_version(f, version, 10**8, TENTH)
            accurate([total, part, parts[0]], 10**8)


@pytest.mark.parametrize("version", ["flat", "warp", "block", "grid"])
def test_rows(target, version):
    length = {"flat": 5000, "warp": 100_000}.get(version, 70_000 if target == "debug" else 600_000)
    sums, running = with_version(by_rows, version, tenths(1, length))
    accurate(sums, length)
    accurate(running, np.arange(1, length + 1))


def test_a_thread_for_each_segment(target):
    accurate(with_version(segments, "flat", np.array([0, 3, 6000]), tenths(6000)), np.array([3, 5997]))


def test_a_histogram(target):
    @lw.parallel
    def f(at: Array[i64, n], x: Array[f32, n]):
        pairs = lw.zip(x, lw.replicate(len(x), 1))
        return lw.hist(add, 0.0, 2, at, x), lw.hist(lambda a, b: (a[0] + b[0], a[1] + b[1]), (0.0, 0), 2, at, pairs)

    sums, (again, counts) = f(np.arange(40_000) % 2, tenths(40_000))
    accurate([sums, again], 20_000)
    same(counts, [20_000, 20_000])
    assert sums.dtype == again.dtype == np.float32


@pytest.mark.parametrize("version", ["flat", "warp", "grid"])
def test_every_level_of_blocks_keeps_the_order(target, version, monkeypatch):
    for module in ("library.blocked", "lower.arrays.versions"):
        monkeypatch.setattr(f"lanewise.{module}.PIECE", 2)
    monkeypatch.setattr("lanewise.library.blocked._FAN", 2)

    @lw.func
    def then(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    @lw.parallel
    def f(signs: Array[f32, n, m], a: Array[f32, n, m]):
        def of_row(row):
            return lw.reduce(then, (1.0, 0.0), row)[1], lw.unzip(lw.scan(then, (1.0, 0.0), row))[1]

        return lw.map(lambda s, row: of_row(lw.zip(s, row)), signs, a)

    length = {"flat": 37, "warp": 700, "grid": 2100}[version]
    signs, a = np.sign(floats(2, length)), np.round(9 * floats(2, length, seed=1))
    wanted = signs.cumprod(1) * (a * signs.cumprod(1)).cumsum(1)
    totals, running = with_version(f, version, signs, a)
    same(totals, wanted[:, -1])
    same(running, wanted)
