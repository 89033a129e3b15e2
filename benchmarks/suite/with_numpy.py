"""The suite in NumPy, which also gives the expected answers."""

import numpy as np
from scipy.special import ndtr

from benchmarks.suite.constants import MAX_TURNS, RATE, SCALE, SOFTENING, VOLATILITY


def saxpy(x, y):
    out = np.empty_like(x)
    return lambda: np.add(np.multiply(x, SCALE, out=out), y, out=out)


def total(x):
    return x.sum


def dot(x, y):
    return lambda: x @ y


def five_point(a):
    out = np.zeros_like(a)

    def run():
        out[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        return out

    return run


def seven_point(a):
    out, c = np.zeros_like(a), slice(1, -1)

    def run():
        around = a[:-2, c, c] + a[2:, c, c] + a[c, :-2, c] + a[c, 2:, c] + a[c, c, :-2] + a[c, c, 2:]
        out[c, c, c] = 0.4 * a[c, c, c] + 0.1 * around
        return out

    return run


def black_scholes(price, strike, years):
    def run():
        spread = VOLATILITY * np.sqrt(years)
        d1 = (np.log(price / strike) + (RATE + 0.5 * VOLATILITY**2) * years) / spread
        discounted = strike * np.exp(-RATE * years)
        call = price * ndtr(d1) - discounted * ndtr(d1 - spread)
        return call, call - price + discounted

    return run


def mandelbrot(side):
    def run():
        steps = np.arange(side, dtype=np.float32) * np.float32(3 / side)
        c = ((steps - 2)[None, :] + 1j * (steps - 1.5)[:, None]).ravel()
        z, alive, counts = np.zeros_like(c), np.arange(c.size), np.full(c.size, MAX_TURNS, np.int32)
        for turn in range(MAX_TURNS):
            stays = z.real**2 + z.imag**2 <= 4
            counts[alive[~stays]] = turn
            z, c, alive = z[stays], c[stays], alive[stays]
            z = z * z + c
        return counts.reshape(side, side)

    return run


def gemm(a, b):
    """Of `f16` factors, which NumPy would multiply without its BLAS."""
    return matmul(a.astype(np.float64), b.astype(np.float64))


def matmul(a, b):
    out = np.empty_like(a)
    return lambda: np.matmul(a, b, out=out)


def transpose(a):
    out = np.empty_like(a)
    return lambda: np.copyto(out, a.T) or out


def softmax(a):
    out = np.empty_like(a)

    def run():
        np.exp(np.subtract(a, a.max(1, keepdims=True), out=out), out=out)
        return np.divide(out, out.sum(1, keepdims=True), out=out)

    return run


def nbody(x, y, z, mass):
    def pull(first):
        gaps = [axis[None, :] - axis[first : first + 32, None] for axis in (x, y, z)]
        squared = gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 + SOFTENING
        strength = mass / (squared * np.sqrt(squared))
        return [np.einsum("ij,ij->i", gap, strength) for gap in gaps]

    return lambda: np.concatenate([pull(first) for first in range(0, len(x), 32)], axis=1)


def histogram(x):
    return lambda: np.bincount(x, minlength=256)


def scan(x):
    out = np.empty_like(x)
    return lambda: np.cumsum(x, dtype=x.dtype, out=out)


def positives(x):
    return lambda: np.compress(x > 0, x)
