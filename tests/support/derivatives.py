"""Compares both modes of differentiation with finite differences, and with each other."""

from collections.abc import Callable

import numpy as np

import lanewise as lw
from lanewise import Array, f64, i64

n, m = lw.sizes("n m")


@lw.parallel
def both_modes(
    f: Callable,
    x: Array[f64, n],
    a: Array[f64, n, m],
    s: f64,
    dx: Array[f64, n],
    da: Array[f64, n, m],
    ds: f64,
    at: Array[i64, n],
):
    def loss(x, a, s):
        return f(x, a, s, at)

    value, gradients = lw.value_and_grad(loss, ("x", "a", "s"))(x, a, s)
    return value, gradients, lw.jvp(loss, ("x", "a", "s"))(x, a, s, dx, da, ds)


@lw.func
def mix(v):
    """A float that depends on each element in its own way."""
    flat = v if v.ndim == 1 else lw.flatten(v) if v.ndim == 2 else lw.flatten(lw.flatten(v))
    return lw.sum(lw.map(lambda i: lw.sin(flat[i] + f64(i)), lw.indices(flat)))


def agrees(f, rows=7, columns=5, seed=0):
    """`f(x, a, s, at)` gives a float, from a vector, a matrix, a float and some indices. Gives the gradients."""
    random = np.random.default_rng(seed)
    point, direction = ([random.uniform(-1, 1, shape) for shape in (rows, (rows, columns), ())] for _ in range(2))
    at = random.integers(0, rows, rows)

    def run(step):
        x, a, s = (value + step * change for value, change in zip(point, direction, strict=True))
        return both_modes(f, x, a, float(s), *direction[:2], float(direction[2]), at)

    value, gradients, tangent = run(0)
    scale = 1 + abs(value) + sum(np.abs(gradient).sum() for gradient in gradients)
    assert np.isfinite(scale)
    assert abs(sum(np.vdot(*pair) for pair in zip(gradients, direction, strict=True)) - tangent) < 1e-11 * scale
    # A kink may lie within the larger step, and rounding may spoil the smaller.
    errors = (abs((run(step)[0] - run(-step)[0]) / (2 * step) - tangent) for step in (1e-6, 1e-8))
    assert any(error < 1e-6 * scale for error in errors)
    return gradients
