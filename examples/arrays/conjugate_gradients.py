"""Conjugate gradients for heat in a rod, and the gradient of a result through the solver's `while` loop."""

import numpy as np

import lanewise as lw
from lanewise import Array, f64

n = lw.size("n")


@lw.parallel
def heat_lost(conductance: Array[f64, n + 1], temperature: Array[f64, n]) -> Array[f64, n]:
    """A symmetric matrix times a vector. Both ends of the rod are held at zero."""
    padded = lw.concat([0.0], temperature, [0.0])
    flow = conductance * (padded[1:] - padded[:-1])
    return flow[:-1] - flow[1:]


@lw.parallel
def solve(conductance: Array[f64, n + 1], source: Array[f64, n]) -> Array[f64, n]:
    x, residual, direction = 0.0 * source, source, source
    error = residual @ residual
    while error > 1e-24:
        lost = heat_lost(conductance, direction)
        step = error / (direction @ lost)
        x, residual = x + step * direction, residual - step * lost
        error, before = residual @ residual, error
        direction = residual + error / before * direction
    return x


@lw.parallel
def solve_backward(
    conductance: Array[f64, n + 1], source: Array[f64, n], cotangent: Array[f64, n]
) -> tuple[Array[f64, n + 1], Array[f64, n]]:
    """The adjoint method: one more solve, in place of a tape of every iteration."""
    adjoint = solve(conductance, cotangent)
    return lw.vjp(heat_lost)(conductance, solve(conductance, source), -adjoint), adjoint


def mean_temperature_with(solver):
    @lw.parallel
    def mean_temperature(conductance: Array[f64, n + 1], source: Array[f64, n]) -> f64:
        return lw.sum(solver(conductance, source)) / n

    return mean_temperature


def main():
    random = np.random.default_rng(0)
    conductance, source = random.uniform(1, 2, 9), random.uniform(0, 1, 8)
    differences = np.diff(np.eye(10)[:, 1:-1], axis=0)
    matrix = differences.T * conductance @ differences
    temperature, adjoint = np.linalg.solve(matrix, source), np.linalg.solve(matrix, np.full(8, 1 / 8))
    for solver in (solve, solve.with_vjp(solve_backward)):
        mean, gradient = lw.value_and_grad(mean_temperature_with(solver))(conductance, source)
        np.testing.assert_allclose(mean, temperature.mean())
        np.testing.assert_allclose(gradient, -(differences @ adjoint) * (differences @ temperature), atol=1e-8)
    print(f"agrees with NumPy: a better conductor at {gradient.argmin()} would cool the rod most")


if __name__ == "__main__":
    main()
