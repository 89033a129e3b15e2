"""Branches, loops and calls in array functions, and the sizes that come out of them."""

from collections.abc import Callable
from operator import add
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64

n, m, k = lw.sizes("n m k")
T = TypeVar("T")
pytestmark = pytest.mark.usefixtures("target")


def test_branches_that_disagree_give_an_unknown_size():
    @lw.parallel
    def f(x: Array[i32, n], y: Array[i32, m]) -> Array[i64, lw.some(k)]:
        if lw.sum(x) > 0:
            a, b = x, x * 2
        else:
            a, b = y + 1, y
        return a + b + lw.iota(len(a))

    x, y = np.abs(ints(5)), ints(9)
    same(f(x, y), 3 * x + np.arange(5))
    same(f(-x, y), 2 * y + 1 + np.arange(9))


def test_a_loop_keeps_a_size_that_it_does_not_change():
    @lw.parallel
    def f(x: Array[f64, n], iterations: i64) -> Array[f64, n]:
        total, previous = lw.replicate(n, 0.0), x
        for iteration in range(iterations):
            if iteration == 2:
                continue
            x, previous = lw.concat(x[1:], x[:1]) + previous, x
            total += x * iteration
        return total

    for iterations in (0, 1, 5):
        x = previous = floats(50, dtype=np.float64)
        total = np.zeros(50)
        for iteration in set(range(iterations)) - {2}:
            x, previous = np.roll(x, -1) + previous, x
            total += x * iteration
        close(f(floats(50, dtype=np.float64), iterations), total, rtol=1e-12, atol=1e-12)


def test_arrays_that_change_size_together_keep_equal_sizes():
    @lw.parallel
    def collatz(x: Array[i64, n]) -> Array[i64, n]:
        steps, where, iteration = lw.replicate(n, 0), lw.iota(n), 0
        while len(x) > 0:
            steps = lw.scatter(steps, where, lw.replicate(len(x), iteration))
            x, where = lw.unzip(lw.filter(lambda pair: pair[0] != 1, lw.zip(x, where)))
            x = lw.where(x % 2 == 0, x // 2, 3 * x + 1)
            iteration += 1
        return steps

    same(collatz(np.arange(1, 9)), [0, 1, 7, 2, 5, 8, 16, 3])


def test_early_returns_and_growing_arrays():
    @lw.parallel
    def f(x: Array[i32, n], least: i64) -> Array[i32, lw.some(k)]:
        if n == 0:
            return [7]
        for _ in range(10):
            if len(x) >= least:
                return x
            x = lw.concat(x, x + 1)
        return x[:0]

    same(f(ints(0), 3), [7])
    same(f(np.int32([1, 5]), 7), [1, 5, 2, 6, 2, 6, 3, 7])
    same(f(np.int32([1]), 5000), [])


def test_a_result_is_never_an_argument():
    @lw.parallel
    def f(x: Array[i32, n], flag: bool) -> Array[i32, n]:
        return x if flag else x + 1

    x = ints(5)
    same(f(x, True), x)
    assert not np.shares_memory(f(x, True), x)


def test_a_map_sees_variables_as_they_were():
    @lw.parallel
    def f(x: Array[i32, n]):
        gain = 2
        y = lw.map(lambda v: v * gain, x)
        gain = 3
        x = x + gain
        return y + x

    same(f(ints(9)), 3 * ints(9) + 3)


def test_a_loop_over_elements_is_one_launch():
    @lw.parallel
    def first_large(x: Array[i32, n]) -> i64:
        position = 0
        for v in x:
            if v > 95:
                return position
            position += 1
        return -1

    x = ints(500)
    assert first_large(x) == np.argmax(x > 95) and first_large(x[:0]) == -1
    assert lw.plan(first_large, x).launches == 1


def test_arrays_in_branches_and_loops_within_a_map():
    @lw.parallel
    def f(a: Array[i32, n, m]):
        def row_of(row):
            chosen = row[::-1] if row[0] > 0 else lw.scan(add, 0, row)
            for iteration in range(abs(row[1]) % 4):
                chosen = lw.rotate(1, chosen) + chosen + i32(iteration)
            while len(row) > 0 and lw.max(row) > 20:
                top = lw.max(row)
                row = lw.filter(lambda v: v < top, row)  # noqa: B023
            return chosen, lw.sum(row), lw.sort(chosen)[m // 2]

        return lw.map(row_of, a)

    def row_of(row):
        chosen = row[::-1] if row[0] > 0 else row.cumsum()
        for iteration in range(abs(row[1]) % 4):
            chosen = np.roll(chosen, -1) + chosen + iteration
        return chosen, row[row <= 20].sum(), np.sort(chosen)[len(row) // 2]

    for shape in [(9, 3), (3, 35)]:
        a = ints(*shape)
        for pair in zip(f(a), zip(*map(row_of, a), strict=True), strict=True):
            same(*pair)


def test_windows_are_regular_and_triangles_can_be_reduced():
    @lw.parallel
    def f(x: Array[i32, n], width: lw.Size[m]):
        windows = lw.map(lambda i: x[i : i + m], lw.iota(n - m + 1))
        return windows, lw.map(lambda i: lw.sum(lw.scan(max, -100, x[:i])), lw.indices(x))

    x = ints(40)
    windows, sums = f(x, 3)
    same(windows, np.lib.stride_tricks.sliding_window_view(x, 3))
    same(sums, [np.maximum.accumulate(x[:i]).sum() for i in range(40)])
    with fails(lw.KernelError, "size-mismatch"):
        f(x, 50)


@lw.kernel(threads=n)
def doubled(x: Array[T, n], offset: T, y: Out[T, n], count: Out[i32, 1]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = 2 * x[i] + offset
        lw.atomic_add(count, 0, 1)


@lw.stencil(halo=1)
def differences(x: Array[f32, n], y: Out[f32, n], pos: lw.GridPos) -> None:
    y[pos] = pos.east(x) - pos.west(x)


def test_kernels_and_stencils_are_called():
    @lw.parallel
    def f(x: Array[f32, n]):
        for _ in range(2):
            x, count = doubled(lw.filter(lambda v: v > 0.0, x), offset=-1.0)
        return differences(x), count[0]

    x = floats(700)
    for _ in range(3):
        y = 2 * x[x > 0] - 1
        y = 2 * y[y > 0] - 1
        slopes, count = f(x)
        close(slopes, np.r_[0, y[2:] - y[:-2], 0])
        assert count == len(y)
        x = x[50:]


class Fold(lw.Struct):
    op: Callable
    start: i32


@lw.func
def scaled_by(gain):
    return lambda v: v * gain


def test_functions_are_values():
    @lw.parallel
    def f(x: Array[i32, n], first: Callable):
        def twice(g):
            return lambda v: g(g(v))

        for stage in (first, twice(scaled_by(3)), abs):
            x = lw.map(stage, x)
        fold = Fold(op=max, start=0)
        return lw.reduce(fold.op, fold.start, x)

    x = ints(50)
    assert f(x, lambda v: v + 1) == 9 * abs(x + 1).max()
    assert f(x, abs) == 9 * abs(x).max()


class Points(lw.Struct, sizes=(n,)):
    x: Array[f32, n]
    tags: Array[tuple[i32, f32], n]
    scale: f32


def test_records_and_tuples_of_arrays_enter_and_leave():
    @lw.parallel
    def kept(points: Points[n]) -> Points[lw.some(k)]:
        x, tags = lw.unzip(lw.filter(lambda pair: pair[1][0] > 0, lw.zip(points.x, points.tags)))
        return Points(x=x * points.scale, tags=tags, scale=1.0)

    x, a, b = floats(30), ints(30), floats(30, seed=1)
    got = kept(Points(x=x, tags=(a, b), scale=2.0))
    assert isinstance(got, Points) and got.scale == 1
    same((got.x, *got.tags), (2 * x[a > 0], a[a > 0], b[a > 0]))
    with fails(lw.ArgumentError, "size-mismatch", r"points\.tags\[1\]"):
        kept(Points(x=x, tags=(a, b[1:]), scale=2.0))
    with fails(lw.ArgumentError, "type-mismatch"):
        kept(x)


def test_generic_functions_requirements_and_batches():
    @lw.parallel(requires=[n % 2 == 0])
    def pairs(x: Array[T, n]) -> Array[T, n // 2]:
        return lw.map(lambda pair: pair[0] + pair[1], lw.unflatten(x, n // 2, 2))

    @lw.parallel
    def f(a: Array[T, lw.batch(m), n]) -> Array[T, lw.batch(m), n // 2]:
        return lw.map(pairs, a)

    for a in (ints(2, 3, 8), floats(6)):
        close(f(a), a[..., ::2] + a[..., 1::2])
    with fails(lw.ArgumentError, "unmet-requirement"):
        pairs(ints(3))
    with fails(lw.KernelError, "unmet-requirement"):
        f(ints(2, 5))


def test_indices_are_checked_unless_their_type_proves_them_in_bounds():
    @lw.parallel
    def checked(x: Array[f32, n], at: Array[i64, m]) -> f32:
        return lw.sum(lw.map(lambda i: x[i], at))

    @lw.parallel(strict=True)
    def safe(x: Array[f32, n], at: Array[lw.Index[n], m]) -> Array[f32, m]:
        return x[at] + lw.sum(lw.map(lambda i: x[i + 1] if i < n - 1 else 0.0, lw.indices(x)))

    x, at = floats(9), np.array([8, 0, 3])
    close(checked(x, at), x[at].sum())
    close(safe(x, at), x[at] + x[1:].sum())
    assert len(lw.check(checked).unproved) == 1 and not lw.check(safe).unproved
    with fails(lw.KernelError, "out-of-bounds", r"x\[9\], but x has length 9"):
        checked(x, at + 1)
    with fails(lw.ArgumentError, "out-of-bounds"):
        safe(x, at + 1)
    with fails(lw.CompileError, "unproved"):
        checked.options(strict=True)(x, at)
    close(checked(x, at), x[at].sum())


def test_failures_on_the_host_and_within_rows(capsys):
    @lw.parallel
    def f(a: Array[i32, n, m], j: i64, size: i64):
        print("rows:", n)
        assert j != 2, f"j is {j}"
        return lw.map(lambda row: lw.sum(row[:j] * lw.coerce(lw.iota(size), j)) // j, a)

    a = ints(4, 5)
    same(f(a, 3, 3), a[:, :3] @ np.arange(3) // 3)
    assert capsys.readouterr().out == "rows: 4\n"
    for j, size, code in [(2, 2, "assertion"), (6, 6, "out-of-bounds"), (3, 4, "size-mismatch")]:
        with fails(lw.KernelError, code):
            f(a, j, size)
    with fails(lw.KernelError, "division-by-zero"):
        f(a, 0, 0)


def test_device_arrays_stay_on_the_device():
    @lw.parallel
    def f(x: Array[f32, n]):
        return lw.filter(lambda v: v > 0.0, x / lw.max(x))

    x = floats(100)
    got = f(lw.to_device(x))
    assert isinstance(got, lw.DeviceArray)
    close(got.numpy(), x[x > 0] / x.max())


def test_a_rebound_constant_is_seen():
    gain = 2

    @lw.parallel
    def f(x: Array[i32, n]):
        return x * gain

    same(f(ints(3)), 2 * ints(3))
    gain = 5
    same(f(ints(3)), 5 * ints(3))


def test_sizes_that_take_some_arithmetic(host_target):
    @lw.parallel
    def ends_of(x: Array[i32, n]) -> tuple[Array[i32, lw.some(k) + 1], Array[i32, k]]:
        kept = lw.filter(lambda v: v > 0, x)
        return lw.concat([0], lw.scan(add, 0, kept)), kept

    @lw.parallel(requires=[n % 2 == 0])
    def f(x: Array[i32, n], count: i32) -> tuple[Array[i32, lw.some(k)], Array[i32, n // 2], Array[i64, lw.some(m)]]:
        ends, kept = ends_of(x)
        return ends[1:] - ends[:-1] + kept, x[::2] - x[n // 2 :], lw.iota(count + 1) * lw.iota(count + 1)

    x = ints(10)
    for pair in zip(f(x, 2), (2 * x[x > 0], x[::2] - x[5:], [0, 1, 4]), strict=True):
        same(*pair)


def test_a_total_is_compared_and_divided_in_64_bits(target):
    @lw.parallel
    def f(x: Array[i32, n]):
        return lw.sum(x) > x[0], lw.sum(x) // x[0]

    assert f(np.full(3, 2**30, np.int32)) == (True, 3)


def test_arrays_unpack_and_are_enumerated(host_target):
    @lw.parallel
    def f(points: Array[i32, n, 2]):
        total = 0
        for position, (x, y) in enumerate(reversed(points)):
            total += position * x + y
        return total

    points = ints(5, 2)
    assert f(points) == np.arange(5) @ points[::-1, 0] + points[:, 1].sum()


def test_a_computed_start_must_be_an_identity(target):
    @lw.parallel
    def f(a: Array[f32, n, m], start: f32):
        return lw.map(lambda row: lw.reduce(max, row[0], row) + lw.reduce(add, start, row), a)

    a = floats(3, 4)
    close(f(a, 0.0), a.max(1) + a.sum(1))
    with fails(lw.KernelError, "assertion", "no identity"):
        f(a, 1.0)


def test_sizes_do_not_wrap():
    @lw.parallel
    def flat(count: i64):
        return lw.sum(lw.flatten(lw.replicate(count, lw.iota(count))))

    @lw.parallel
    def expanded(count: i64):
        return len(lw.expand(lambda i: count, lambda i, j: j, lw.iota(4)))

    for function, count in [(flat, 2**32), (expanded, 2**62)]:
        with fails(lw.KernelError, "size-mismatch"):
            function(count)


def test_indices_keep_an_unknown_size_as_their_bound(host_target):
    @lw.parallel
    def ranked(x: Array[f32, n]) -> tuple[Array[f32, lw.some(k)], Array[lw.Index[k], k]]:
        kept = lw.filter(lambda v: v > 0.0, x)
        return kept, lw.sort(lw.indices(kept), key=lambda i: kept[i])

    @lw.parallel(strict=True)
    def f(x: Array[f32, n]):
        kept, order = ranked(x)
        return kept[order]

    x = floats(20)
    same(f(x), np.sort(x[x > 0]))
