"""Definitions of every kind, for the tests of operators."""

import enum
from collections.abc import Callable
from typing import TypeVar

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, c128, f32, f64, i32, i64

n, m, k, rows = lw.sizes("n m k rows")
T = TypeVar("T", f32, f64)


@lw.kernel(block=32, threads=n)
def bare_cube(x: Array[T, n], y: Out[T, n], *, scale: T = 1.0) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = scale * x[i] * x[i] * x[i]


@lw.parallel
def cube_backward(x: Array[T, n], scale: T, dy: Array[T, n]) -> Array[T, n]:
    return 3.0 * scale * x * x * dy


@lw.kernel(block=32, threads=n)
def cube_backward_kernel(x: Array[T, n], scale: T, dy: Array[T, n], dx: Out[T, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        dx[i] = 3.0 * scale * x[i] * x[i] * dy[i]


@lw.func
def cube_backward_helper(x, scale, dy):
    return 3.0 * scale * x * x * dy


cube = bare_cube.with_vjp(cube_backward)


@lw.kernel(block=32, threads=n)
def bare_multiply(x: Array[f64, n], y: Mut[f64, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] *= x[i]


@lw.parallel
def multiply_backward(x: Array[f64, n], y: Array[f64, n], dy: Array[f64, n]) -> tuple[Array[f64, n], Array[f64, n]]:
    return y * dy, x * dy


multiply = bare_multiply.with_vjp(multiply_backward)


@lw.kernel(block=32, threads=n, may_alias=[("x", "y")])
def add_twice(x: Array[f32, n], y: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] += 1.0
        y[i] += x[i]


class Shift(lw.Struct):
    scale: f32
    by: i32


@lw.parallel
def shifted(shift: Shift, x: Array[f32, n]) -> Array[f32, n]:
    return shift.scale * x + f32(shift.by)


@lw.parallel
def affine(x: Array[T, lw.batch(rows), n], a: T, bias: Array[T, n] | None = None) -> Array[T, lw.batch(rows), n]:
    return a * x * x if bias is None else a * x * x + bias


@lw.parallel
def summary(x: Array[T, n]) -> tuple[T, i64, Array[T, n - 1]]:
    return lw.sum(x * x), lw.sum(lw.map(lambda v: 1 if v > 0 else 0, x)), x[1:] * x[:-1]


@lw.parallel
def positive_squares(x: Array[f64, n]) -> Array[f64, lw.some(k)]:
    return lw.filter(lambda v: v > 0, x) ** 2


@lw.parallel
def spin(z: Array[c128, n]) -> Array[c128, n]:
    return 1j * z * z + z.conj()


class Line(lw.Struct, sizes=n):
    weights: Array[f64, n]
    offset: f64


class Moments(lw.Struct):
    first: f64
    second: f64


@lw.parallel
def moments(line: Line[n], x: Array[f64, n]) -> Moments:
    y = line.weights * x + line.offset
    return Moments(lw.sum(y), lw.sum(y * y))


@lw.parallel
def mapped(f, x: Array[f32, n]) -> Array[f32, n]:
    return lw.map(f, x)


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


@lw.kernel(block=32, threads=k)
def repeat(
    x: Array[f32, n], count: lw.Size[k], sign: lw.Const[Sign], dtype: lw.Const[type[T]], y: Out[T, k], first: i32 = 0
) -> None:
    i = lw.global_idx.x
    if i < k and n > 0:
        y[i] = x[(i + first) % n] if sign == Sign.PLUS else -x[(i + first) % n]


@lw.kernel
def applied(f: lw.Const[Callable], x: Array[f32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = f(x[i])


@lw.func
def doubled(v):
    return 2.0 * v


@lw.stencil
def bare_difference(pos: lw.GridPos, x: Array[f64, n], y: Out[f64, n]) -> None:
    y[pos] = pos.east(x) - pos.west(x)


@lw.parallel
def difference_backward(x: Array[f64, n], dy: Array[f64, n]) -> Array[f64, n]:
    return lw.map(lambda i: (dy[i - 1] if i >= 2 else 0.0) - (dy[i + 1] if i + 2 < n else 0.0), lw.iota(n))


difference = bare_difference.with_vjp(difference_backward)


class Settings:
    gain = 1.0


GAIN = 1.0
SETTINGS = Settings()


@lw.func
def amplified(v):
    return GAIN * v


@lw.parallel
def by_a_global(x: Array[f32, n]) -> Array[f32, n]:
    return lw.map(lambda v: amplified(v), x)


@lw.parallel
def by_an_attribute(x: Array[f32, n]) -> Array[f32, n]:
    return SETTINGS.gain * x


@lw.func
def gain_of(settings):
    return settings.gain


@lw.parallel
def by_a_passed_object(x: Array[f32, n]) -> Array[f32, n]:
    return gain_of(SETTINGS) * x


def by_the_global(v):
    return GAIN * v


def ways_to_capture():
    """Functions that multiply by a captured factor, and for each the function that sets its factor."""
    factor = 1.0

    @lw.kernel(block=32, threads=n)
    def forward(x: Array[f32, n], y: Out[f32, n]) -> None:
        if lw.global_idx.x < n:
            y[lw.global_idx.x] = factor * x[lw.global_idx.x]

    @lw.parallel
    def backward(x: Array[f32, n], dy: Array[f32, n]) -> Array[f32, n]:
        return factor * dy

    def set_cell(value):
        nonlocal factor
        factor = value

    def set_global(value):
        global GAIN
        GAIN = value

    def set_attribute(value):
        SETTINGS.gain = value

    return {
        "global": (by_a_global, set_global),
        "attribute": (by_an_attribute, set_attribute),
        "passed object": (by_a_passed_object, set_attribute),
        "cell": (forward.with_vjp(backward), set_cell),
        "argument": (lambda x: mapped(by_the_global, x), set_global),
    }


def amplifying_sequence():
    """Multiplies by `GAIN` twice, and by `SETTINGS.gain`."""
    steps = [
        lw.step(by_a_global, x="x").to("a"),
        lw.step(mapped, f=by_the_global, x="a").to("b"),
        lw.step(by_an_attribute, x="b").to("y"),
    ]
    return lw.Sequence({"x": Array[f32, n]}, steps, ["y"])


def changing_factors(x):
    """Yields `2 * x` and `3 * x` in each way whose factor Python changes before the backward pass."""
    global GAIN

    @lw.kernel(block=32, threads=n)
    def forward(x: Array[f32, n], y: Out[f32, n]) -> None:
        if lw.global_idx.x < n:
            y[lw.global_idx.x] = factor * x[lw.global_idx.x]

    @lw.parallel
    def backward(x: Array[f32, n], dy: Array[f32, n]) -> Array[f32, n]:
        return factor * dy

    table = np.zeros(len(x), np.float32)
    with lw.target("cpu"):
        on_device = lw.to_device(table)
    for factor in (2.0, 3.0):
        GAIN = SETTINGS.gain = table[:] = factor
        on_device.copy_from(table)
        yield mapped(lambda v: factor * v, x)  # noqa: B023
        yield from (by_a_global(x), by_an_attribute(x), forward.with_vjp(backward)(x))
        yield from (product(x, table), product(x, on_device))


@lw.parallel
def product(x: Array[f32, n], y: Array[f32, n]) -> Array[f32, n]:
    return x * y


SAXPY = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
