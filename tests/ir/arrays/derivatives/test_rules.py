"""The derivative of every intrinsic that takes a float, and the points at which one is delicate."""

from collections.abc import Callable

import numpy as np
import pytest
import scipy.special

import lanewise as lw
from lanewise import Array, f16, f32, f64, i32
from lanewise.ir.intrinsics import INTRINSICS

n = lw.size("n")
SMOOTH = [
    it for it in INTRINSICS.values() if it.family not in ("operator", "random") and it.result == "T" and f64 in it.types
]


def function_for(intrinsic):
    """It takes the floats that the intrinsic does, and ignores the rest."""
    f = getattr(lw, intrinsic.name)
    shift = 1.0 if intrinsic.name == "acosh" else 0.0
    return {
        ("T",): lambda x, y, z: f(x + shift),
        ("T", "T"): lambda x, y, z: f(x, y),
        ("T", "T", "T"): lambda x, y, z: f(x, y, z),
        ("T", i32): lambda x, y, z: f(x, 3) + f(y, 0) + f(z, -2),
        (i32, "T"): lambda x, y, z: f(2, x) + f(0, y) + f(1, z),
    }[intrinsic.params]


@lw.parallel
def slopes(f: Callable, x: Array[f64, n], y: Array[f64, n], z: Array[f64, n]):
    def each(x, y, z):
        return lw.map(f, x, y, z)

    ones = lw.replicate(n, 1.0)
    backward = lw.vjp(each, ("x", "y", "z"))(x, y, z, ones)
    return each(x, y, z), backward, lw.jvp(each, ("x", "y", "z"))(x, y, z, ones, 2 * ones, 4 * ones)


def check(f):
    point = np.array([[0.31, 0.83, 0.57], [0.72, 0.27, 0.41], [0.45, 0.9, 0.2]])
    _, backward, forward = slopes(f, *point)
    steps = 1e-6 * np.eye(3)[:, :, None]
    expected = [(slopes(f, *point + step)[0] - slopes(f, *point - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(backward, expected, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(forward, np.dot([1, 2, 4], backward), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("intrinsic", SMOOTH, ids=lambda it: it.name)
def test_an_intrinsic(intrinsic):
    with lw.target("debug"):
        check(function_for(intrinsic))


def test_the_operators(target):
    check(lambda x, y, z: -x * y / z + x % z + x // z - min(x, y) * max(y, z) + x**z + y**3)


def test_the_gamma_function_twice(target):
    @lw.parallel
    def orders(x: Array[f64, n]):
        first = lw.grad(lambda v: lw.lgamma(v))
        return lw.map(first, x), lw.map(lw.grad(first), x)

    x = np.array([-7.3, -0.5, 0.01, 0.5, 1, 3.2, 80])
    first, second = orders(x)
    np.testing.assert_allclose(first, scipy.special.digamma(x), rtol=1e-12)
    np.testing.assert_allclose(second, scipy.special.polygamma(1, x), rtol=1e-11)


def test_a_side_that_is_not_chosen_spoils_nothing(target):
    @lw.parallel
    def f(x: Array[f64, n]) -> f64:
        inverses = lw.map(lambda v: 1.0 / v if v != 0.0 else 0.0, x)
        return lw.sum(inverses + lw.where(x > 0.0, x * lw.log(x) + lw.sqrt(x), 0.0))

    x, expected = np.array([-2.0, 0.0, 1.0]), [-0.25, 0, -1 + 1 + 0.5]
    np.testing.assert_allclose(lw.grad(f)(x), expected)
    np.testing.assert_allclose(lw.jvp(f)(x, np.ones(3)), sum(expected))


def test_zeros_and_ties(target):
    @lw.parallel
    def f(x: Array[f64, n]):
        return lw.reduce(lambda a, b: a * b, 1.0, x), lw.max(x), lw.sum(abs(x) + x**2.0 + x**0.0)

    @lw.parallel
    def gradients(x: Array[f64, n]):
        rows = lw.vjp(f)(x, 1.0, 0.0, 0.0), lw.vjp(f)(x, 0.0, 1.0, 0.0), lw.vjp(f)(x, 0.0, 0.0, 1.0)
        return rows, lw.jvp(f)(x, [1.0, 10.0, 100.0][lw.indices(x)])

    rows, tangents = gradients(np.array([3.0, 0.0, 3.0]))
    np.testing.assert_array_equal(rows, [[0, 9, 0], [1, 0, 0], [7, 0, 7]])
    assert tangents == (90, 1, 707)


def test_a_second_derivative_where_the_first_is_zero(target):
    @lw.parallel
    def f(x: f64) -> f64:
        return (lw.sqrt(x) - 2.0) ** 2

    assert lw.grad(lw.grad(f))(4.0) == 1 / 8


def test_each_gradient_has_the_type_of_its_argument(target):
    @lw.parallel
    def f(x: Array[f16, n], w: f32, at: Array[i32, 3]) -> f64:
        return lw.sum(f64(f32(x[at]) * w))

    dx, dw = lw.grad(f, ("x", "w"))(np.float16([1, 2]), 3, np.int32([1, 1, 0]))
    assert (dx.dtype, dw.dtype, list(dx), dw) == (np.float16, np.float32, [3, 6], 5)
