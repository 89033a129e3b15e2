"""Helpers, closures, generics and captured names."""

from __future__ import annotations

import operator
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64

n, m = lw.sizes("n m")
T = TypeVar("T")
each = lw.kernel(block=32, threads=n)
once = lw.kernel(block=1, grid=1)


@lw.func
def dot(a: Array[T, n], b: Array[T, n], start: T = 0) -> T:
    total: T = start
    for j in range(n):
        total += a[j] * b[j]
    return total


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_a_generic_helper_binds_its_own_sizes(target, dtype):
    @lw.kernel(threads=n, requires=[m >= 3])
    def k(a: Array[T, n, m], x: Array[T, m], out: Out[T, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = dot(a[i], x) + dot(x[:2], a[i, 1:3], start=T(1))

    a, x = ints(5, 4).astype(dtype), ints(4).astype(dtype)
    same(k(a, x), a @ x + a[:, 1:3] @ x[:2] + 1)


def test_a_helpers_sizes_are_proved_equal():
    @once
    def k(x: Array[f32, n], y: Array[f32, m], out: Out[f32, 1]) -> None:
        out[0] = dot(x, y)  # refused

    with refused("size-mismatch"):
        lw.check(k)
    assert not lw.check(k.options(requires=[n == m])).warnings


def test_a_helpers_requirements_are_enforced(target):
    @lw.func(requires=[n % 2 == 0])
    def half(x: Array[f32, n]):
        return n // 2

    @once
    def k(x: Array[f32, m], out: Out[i64, 1]) -> None:
        out[0] = half(x)

    same(k(floats(6)), [3])
    with fails(lw.KernelError, "unmet-requirement"):
        k(floats(7))


def test_early_returns_closures_and_function_arguments(target):
    @lw.func
    def first_above(x, limit):
        for j in range(len(x)):
            if x[j] > limit:
                return j, True
        return -1, False

    @lw.func
    def twice(f, v):
        return f(f(v))

    @lw.func
    def adder(amount):
        return lambda v: operator.add(v, amount)

    @each
    def k(x: Array[i32, n], out: Out[i64, n, 3]) -> None:
        i = lw.global_idx.x
        if i >= n:
            return

        def scaled(v: i64, by=2) -> i64:
            return v * by + offset

        offset = 1
        at, found = first_above(x, x[i])
        out[i, 0] = at if found else -5
        out[i, 1] = twice(lambda v: twice(adder(i), v), 1)
        offset = 10
        out[i, 2] = scaled(i)

    x = ints(9)
    first = [np.argmax(x > v) if (x > v).any() else -5 for v in x]
    same(k(x).T, [first, 1 + 4 * np.arange(9), 2 * np.arange(9) + 10])


def test_const_parameters_choose_code_and_sizes(target):
    @lw.kernel(block=32, grid=1)
    def k(x: Mut[f32, 32], width: lw.Const[i32], negate: lw.Const[bool]) -> None:
        window = lw.local(f32, width + lw.block_dim.y)
        window[width] = x[lw.thread_idx.x]
        x[lw.thread_idx.x] = -window[-1] if negate else window[-1] * len(window)

    x = floats(32)
    expected = -(x * 4)
    k(x, 3, False)
    k(x, 1, True)
    same(x, expected)


def test_rebinding_a_captured_name_compiles_again(target):
    gain, settings = 2.0, SimpleNamespace(offset=1)

    @lw.func
    def scale(v):
        return v * gain + settings.offset

    @once
    def k(out: Out[f32, 1]) -> None:
        out[0] = scale(f32(1))

    same(k(), [3])
    gain = 5.0
    same(k(), [6])
    settings.offset = -1
    same(k(), [4])


def test_annotations_see_the_locals_of_a_function_that_has_returned(target):
    def make(element, length):
        @once
        def k(out: Out[element, length]) -> None:
            value: element = 1.5
            out[-1] = value

        return k

    close(make(lw.f64, 2)(), [0, 1.5])


def test_loops_over_tuples_break_and_continue(target):
    @each
    def k(x: Array[i32, n], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            v = x[i]
            for step, limit in ((1, 0), (10, 40), (100, 90)):
                if v % 3 == 0:
                    continue
                if v > limit:
                    break
                v += step
            out[i] = v + step

    def reference(v):
        for step, limit in ((1, 0), (10, 40), (100, 90)):
            if v % 3 and v > limit:
                break
            v += step * bool(v % 3)
        return v + step

    x = ints(40)
    same(k(x), list(map(reference, x)))


def test_what_a_loop_leaves_behind(target):
    @each
    def k(x: Array[i32, n], out: Out[i64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            for j in range(8):
                square = j * j
                if square > x[i]:
                    break
            while True:
                last = square
                if square < 10:
                    break
                square //= 2
            out[i] = 100 * j + last

    x = np.array([-1, 3, 20, 1000], np.int32)
    same(k(x), [0, 204, 506, 706])


def test_print(target, capsys):
    @once
    def k(x: Array[f32, 2], count: i32) -> None:
        print("100%d\\n", x[0], (count, True), f"{x[1]:6.2f}|{count:03d}", 0.1, sep=" ~ ", end="!\n")

    k(np.array([0.1, 2.5], np.float32), 7)
    lw.synchronize()
    assert capsys.readouterr().out == "100%d\\n ~ 0.1 ~ (7, True) ~   2.50|007 ~ 0.1!\n"


def test_an_assertions_message_is_evaluated_only_for_a_failure(target):
    @once
    def k(x: Array[i32, n], at: i64) -> None:
        assert at >= n, f"found {x[at]}"

    k(np.array([4, 5], np.int32), 9)
    with fails(lw.KernelError, "assertion", match="found 5"):
        k(np.array([4, 5], np.int32), 1)


def test_helpers_from_one_factory_call_each_other(target):
    def after(inner, term):
        @lw.func
        def step(v):
            return inner(v) * 2 + term

        return step

    chain = abs
    for term in range(8):
        chain = after(chain, term)

    @lw.kernel(block=1, grid=1)
    def f(v: i32, out: Out[i32, 1]) -> None:
        out[0] = chain(v)

    assert f(-3)[0] == 3 * 2**8 + sum(term << 7 - term for term in range(8))
