"""`lw.grad` and its kin as Python sees them, `with_vjp`, and what they refuse."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64, u64

n, m, k, b = lw.sizes("n m k b")
T = TypeVar("T", f32, f64)
X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 10.0, 100.0])


class Model(lw.Struct, sizes=(n,)):
    weights: Array[f64, n]
    order: Array[lw.Index[n], n]
    scale: f64
    power: i32


class Body(lw.Struct):
    position: Array[f64, 2]
    mass: f32
    label: i32


@lw.parallel
def cubes(x: Array[T, n], y: Array[T, n], *, scale: T = 2.0) -> T:
    return scale * lw.sum(x**3 * y)


@lw.kernel(threads=n)
def cube(x: Array[f64, n], y: Out[f64, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = x[i] ** 3


@lw.parallel
def cube_backward(x: Array[f64, n], dy: Array[f64, n]) -> Array[f64, n]:
    return 3.0 * x * x * dy


smooth_cube = cube.with_vjp(cube_backward)


def refuses(code, text, call, *args):
    with pytest.raises(lw.Error) as caught:
        call(*args)
    assert caught.value.code == code and text in str(caught.value)


def test_names_defaults_and_generic_types(target):
    assert_allclose(lw.grad(cubes)(X, V), 6 * X**2 * V)
    value, (dscale, dy) = lw.value_and_grad(cubes, ["scale", "y"])(f32(X), y=f32(V), scale=3.0)
    assert_allclose([value, dscale, *dy], [3 * X**3 @ V, X**3 @ V, *3 * X**3])
    assert dy.dtype == np.float32
    assert_allclose(lw.jvp(cubes, ("x", "y"))(X, V, V, d_y=X, scale=1.0), 3 * X**2 * V @ V + X**3 @ X)
    assert lw.grad(cubes) is lw.grad(cubes)


def test_derivatives_nest(target):
    @lw.parallel
    def step(x: Array[f64, n]) -> Array[f64, n]:
        return x - 0.5 * lw.grad(cubes)(x, x)

    @lw.parallel
    def with_a_closure(x: f64) -> f64:
        return x * lw.grad(lambda y: x + y)(1.0)

    assert_allclose(step(X), X - 3 * X**3)
    assert_allclose(lw.jvp(lw.grad(cubes))(X, V, V), 12 * X * V * V)
    assert_allclose(lw.vjp(lw.vjp(step))(X, V, V), -18 * X * V * V)
    assert lw.grad(with_a_closure)(3.0) == 1


def test_a_gradient_for_each_row(target):
    @lw.parallel
    def rows(a: Array[f64, m, n], y: Array[f64, n], f: Callable) -> Array[f64, m, n]:
        return lw.map(lambda row: f(row, y), a)

    assert_allclose(rows(np.stack([X, V]), V, lw.grad(cubes)), 6 * np.stack([X, V]) ** 2 * V)


def test_a_record_of_arrays(target):
    @lw.parallel
    def f(model: Model[n]) -> f64:
        return model.scale * model.weights[model.order[0]] ** model.power

    gradient = lw.grad(f)(Model(weights=X, order=np.array([2, 1, 0]), scale=5.0, power=3))
    assert (list(gradient.weights), list(gradient.order), gradient.scale, gradient.power) == ([0, 0, 60], [0] * 3, 8, 0)


def test_arrays_of_records_and_of_tuples(target):
    @lw.parallel
    def moments(bodies: Array[Body, n], pairs: Array[tuple[f64, i64], n]) -> Array[f64, n]:
        return lw.map(lambda it, pair: it.position[pair[1]] * f64(it.mass) * pair[0], bodies, pairs)

    bodies, pairs = np.array([((1, 2), 3, 7), ((4, 5), 6, 7)], Body.dtype), (V[:2], np.array([1, 0]))
    dbodies, dpairs = lw.vjp(moments, ("bodies", "pairs"))(bodies, pairs, np.ones(2))
    assert_allclose(dbodies["position"], [[0, 3], [60, 0]])
    assert (list(dbodies["mass"]), list(dbodies["label"]), *map(list, dpairs)) == ([2, 40], [0, 0], [6, 24], [0, 0])
    assert_allclose(lw.jvp(moments)(bodies, pairs, bodies), [12, 480])


def test_several_results_and_a_size_from_the_data(target):
    @lw.parallel
    def f(x: Array[f64, n]) -> tuple[Array[f64, lw.some(k)], i64, f64]:
        return x[x > 0.0] ** 2, lw.argmax(x), lw.sum(x)

    assert_allclose(lw.vjp(f)(X, V[:2], 0.5), [1.5, 0.5, 40.5])
    squares, total = lw.jvp(f)(X, V)
    assert_allclose([*squares, total], [1, 400, 111])
    refuses("size-mismatch", "cotangent", lw.vjp(f), X, V, 0.5)


def test_batches_and_empty_arrays(target):
    @lw.parallel
    def f(a: Array[f64, lw.batch(b), n]) -> f64:
        return lw.sum(lw.map(lambda row: lw.reduce(lambda p, q: p * q, 1.0, row), a))

    assert_allclose(lw.grad(f)(np.full((2, 1, 3), 2.0)), np.full((2, 1, 3), 4.0))
    assert lw.grad(f)(np.ones((2, 0))).shape == (2, 0)


def test_a_derivative_by_hand_serves_both_modes_and_higher_orders(target):
    @lw.parallel
    def f(x: Array[f64, n]) -> f64:
        for _ in range(n - 1):
            x = smooth_cube(x) * 0.5
        return lw.sum(x)

    assert_allclose(smooth_cube(X), X**3)
    assert_allclose(lw.grad(f)(X), 9 * X**8 / 16)
    assert_allclose(lw.jvp(f)(X, V), 9 * X**8 / 16 @ V)
    assert_allclose(lw.jvp(lw.grad(f))(X, V), 72 * X**7 / 16 * V)


def test_a_derivative_by_hand_replaces_the_true_one(target):
    @lw.parallel
    def rounded(x: Array[f64, n], digits: i32) -> Array[f64, n]:
        return lw.floor(x) + f64(digits)

    @lw.kernel(threads=n)
    def straight_through(x: Array[f64, n], digits: i32, dy: Array[f64, n], dx: Out[f64, n]) -> None:
        if lw.global_idx.x < n:
            dx[lw.global_idx.x] = dy[lw.global_idx.x]

    helper = lw.func(lambda v: v).with_vjp(lw.func(lambda v, dv: -dv))

    @lw.parallel
    def reversing(x: Array[f64, n]) -> f64:
        return lw.sum(lw.map(helper, x) * x)

    assert_allclose(lw.vjp(rounded)(X, 1, V), 0)
    assert_allclose(lw.vjp(rounded.with_vjp(straight_through))(X, 1, V), V)
    assert_allclose(lw.grad(reversing)(X), 0)


def test_a_kernel_off_the_path_needs_no_derivative(target):
    @lw.parallel
    def f(x: Array[f64, n], y: Array[f64, n]) -> f64:
        return lw.sum(lw.where(cube(x) > 0.0, x * cube(y), 0.0))

    assert_allclose(lw.grad(f)(X, V), (X > 0) * V**3)
    refuses("not-differentiable", "`cube`", lw.jvp(f, "y"), X, V, V)


def test_pickles_stay_derivatives():
    assert_allclose(pickle.loads(pickle.dumps(lw.grad(cubes, "y")))(X, V), 2 * X**3)
    assert pickle.loads(pickle.dumps(smooth_cube)).backward is not None
    assert_allclose(lw.grad(cubes).options(fast_math=True)(X, V), 6 * X**2 * V)


def test_a_bad_index_is_still_an_error(target):
    @lw.parallel
    def gathered(x: Array[f64, n], at: Array[i64, m]) -> f64:
        return lw.sum(x[at])

    @lw.parallel
    def shifted(x: Array[f64, n]) -> f64:
        return lw.sum(lw.map(lambda i: x[i + 1], lw.iota(n)))

    refuses("out-of-bounds", "x[3]", lw.grad(gathered), X, np.array([0, 3]))
    refuses("out-of-bounds", "x[3]", lw.grad(shifted), X)


def test_refusals():
    @lw.parallel
    def vector(x: Array[f64, n], count: i32) -> Array[f64, n]:
        return x

    @lw.parallel
    def through_bits(x: Array[f64, n]) -> f64:
        return lw.sum((x.view(u64) & 0x7FFF_FFFF_FFFF_FFFF).view(f64))

    @lw.parallel
    def shrinking(x: Array[f64, n]) -> f64:
        while len(x) > 1:
            x = x[1:] * x[:-1]
        return x[0]

    @lw.parallel
    def scaled(x: Array[f64, n], s: f64) -> f64:
        return s * lw.sum(x)

    @lw.parallel
    def only_x(x: Array[f64, n], s: f64, d: f64) -> Array[f64, n]:
        return lw.replicate(n, s * d)

    refuses("not-differentiable", "gives one float", lw.grad(vector), X, 1)
    refuses("not-differentiable", "`count`", lw.vjp(vector, "count"), X, 1, X)
    refuses("undefined-name", "`x`, `count`", lw.grad(vector, "y"), X, 1)
    refuses("type-mismatch", "each once", lw.grad(vector, ("x", "x")), X, 1)
    refuses("type-mismatch", "wrt", lw.grad, vector, 0)
    refuses("type-mismatch", "@lw.parallel", lw.grad, lambda x: x)
    refuses("not-differentiable", "@lw.parallel", lw.grad, cube)
    refuses("not-differentiable", "bits", lw.grad(through_bits), X)
    assert_allclose(lw.grad(shrinking)(X), X[0] * X[1] ** 2 * X[2] * np.array([1, 2, 1]) / X)
    assert_allclose(lw.jvp(shrinking)(X, X), 4 * X[0] * X[1] ** 2 * X[2])
    refuses("not-differentiable", "no gradient for", lw.grad(scaled.with_vjp(only_x), "s"), X, 1.0)
    refuses("type-mismatch", "must take", lw.grad(scaled.with_vjp(cube_backward)), X, 1.0)
    refuses("type-mismatch", "gradient of", lw.grad(scaled.with_vjp(lw.func(lambda x, s, d: d))), X, 1.0)
    refuses("type-mismatch", "backward", scaled.with_vjp, print)
