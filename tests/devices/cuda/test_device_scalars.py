"""On a GPU, a scalar is read only when the host needs it. Each read is a copy and a wait, which the stand-in counts."""

import numpy as np
import pytest
from support.expect import floats

import lanewise as lw
from lanewise import Array, f32, i32

n = lw.size("n")
X = floats(40).astype(np.float64)


def waits(driver, function, *args):
    """The results on the host, and how often a warm call copied to the host and synchronised."""
    args = [lw.to_device(it.astype(np.float32)) if isinstance(it, np.ndarray) else it for it in args]
    for _ in range(3):
        lw.synchronize()
        driver.calls.clear()
        result = function(*args)
    counts = [sum(word in name for name in driver.calls) for word in ("DtoH", "Synchronize")]
    return result.numpy() if isinstance(result, lw.DeviceArray) else result, *counts


@lw.parallel
def conjugate_gradients(a: Array[f32, n, n], b: Array[f32, n], steps: i32) -> Array[f32, n]:
    x, r, p, norm = b * 0.0, b, b, lw.sum(b * b)
    for _ in range(steps):
        product = lw.map(lambda row: lw.sum(row * p), a)  # noqa: B023
        alpha = norm / lw.sum(p * product)
        x, r = x + alpha * p, r - alpha * product
        next_norm = lw.sum(r * r)
        p, norm = r + next_norm / norm * p, next_norm
    return x


def test_a_solver_never_waits(driver):
    a = 8 * np.eye(40) + np.outer(X, X) / 4 + np.diag(X)
    got, copies, synchronisations = waits(driver, conjugate_gradients, a, X, 7)
    np.testing.assert_allclose(got, np.linalg.solve(a, X), atol=1e-5)
    assert (copies, synchronisations) == (0, 0)


@lw.parallel
def mixed(x: Array[f32, n], flag: bool) -> Array[f32, n]:
    running = lw.scan(lambda a, b: a + b, 0.0, x)
    shift = lw.exp(lw.max(x)) if flag else f32(1)
    return lw.map(lambda v: lw.sum(x * v * shift), running) / running[n - 1] + x[0]


@pytest.mark.parametrize("flag", [False, True])
def test_elements_branches_and_nests_never_wait(driver, flag):
    got, copies, synchronisations = waits(driver, mixed, X, flag)
    np.testing.assert_allclose(got, X.cumsum() * (np.exp(X.max()) if flag else 1) + X[0], rtol=1e-3, atol=1e-4)
    assert (copies, synchronisations) == (0, 0)


@lw.parallel
def accumulated(x: Array[f32, n], steps: i32) -> f32:
    total = f32(0)
    for step in range(steps):
        total += lw.sum(x * x * f32(step))
    return total if total < 1e6 else f32(-1)


@pytest.mark.parametrize("steps", [0, 9])
def test_a_loops_total_is_read_once(driver, steps):
    got, copies, synchronisations = waits(driver, accumulated, X, steps)
    assert got == pytest.approx(X @ X * sum(range(steps)), rel=1e-5)
    assert (copies, synchronisations) == (1, 1)


@lw.parallel
def halved(x: Array[f32, n]) -> Array[f32, n]:
    while lw.max(abs(x)) > 0.1:
        x = (x - lw.sum(x) / n) * 0.5
    return x


def test_only_the_condition_of_a_loop_is_read(driver):
    expected, tests = X, 1
    while abs(expected).max() > 0.1:
        expected, tests = (expected - expected.mean()) * 0.5, tests + 1
    got, copies, _ = waits(driver, halved, X)
    np.testing.assert_allclose(got, expected, atol=1e-6)
    assert copies == tests > 2
