"""Finds the damping of some pendulums from where they end up, by Newton's method through the time loop."""

import numpy as np

import lanewise as lw
from lanewise import Array, f64, i32

n = lw.size("n")
DT = 0.05


@lw.parallel
def swing(damping: f64, angle: Array[f64, n], steps: i32) -> Array[f64, n]:
    speed = 0.0 * angle
    for _ in range(steps):
        speed = speed - DT * (lw.sin(angle) + damping * speed)
        angle = angle + DT * speed
    return angle


@lw.parallel
def misfit(damping: f64, start: Array[f64, n], seen: Array[f64, n], steps: i32) -> f64:
    return lw.sum((swing(damping, start, steps) - seen) ** 2)


slope = lw.grad(misfit, wrt="damping")


@lw.parallel
def fit(start: Array[f64, n], seen: Array[f64, n], steps: i32) -> f64:
    damping = f64(0.0)
    for _ in range(8):
        first, second = lw.value_and_grad(slope)(damping, start, seen, steps)
        damping -= first / second
    return damping


def main():
    start, steps, damping = np.linspace(0.1, 1.5, 20), 60, 0.3
    angle, speed = start, np.zeros_like(start)
    for _ in range(steps):
        speed = speed - DT * (np.sin(angle) + damping * speed)
        angle = angle + DT * speed
    found = fit(start, angle, steps)
    np.testing.assert_allclose(found, damping)
    print(f"agrees with NumPy: the damping is {found:.6f}")


if __name__ == "__main__":
    main()
