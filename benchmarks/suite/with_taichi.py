"""The suite in Taichi, on its CPU back end, with NumPy arrays passed in place and its default fast maths."""

import os

import numba
import numpy as np
import taichi as ti

from benchmarks.suite.constants import MAX_TURNS, RATE, SCALE, SOFTENING, VOLATILITY

os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # It would go online.
ti.init(ti.cpu, cpu_max_num_threads=numba.get_num_threads(), offline_cache=False)
Array = ti.types.ndarray()
PARTS = 64


def _into(kernel, *args, like):
    out = np.zeros_like(like)
    return lambda: kernel(*args, out) or out


@ti.kernel
def _saxpy(a: ti.f32, x: Array, y: Array, out: Array):
    for i in range(x.shape[0]):
        out[i] = a * x[i] + y[i]


def saxpy(x, y):
    return _into(_saxpy, SCALE, x, y, like=x)


@ti.func
def _part(length, part):
    return length // PARTS * part, length // PARTS * (part + 1)


@ti.kernel
def _total(x: Array, sums: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        first, end = _part(x.shape[0], part)
        s = ti.cast(0, sums.get_type().element_type)
        for i in range(first, end):
            s += x[i]
        sums[part] = s


def total(x):
    run = _into(_total, x, like=x[:PARTS])
    return lambda: run().sum()


@ti.kernel
def _dot(x: Array, y: Array, sums: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        first, end = _part(x.shape[0], part)
        s = 0.0
        for i in range(first, end):
            s += x[i] * y[i]
        sums[part] = s


def dot(x, y):
    run = _into(_dot, x, y, like=x[:PARTS])
    return lambda: run().sum()


@ti.kernel
def _five_point(a: Array, out: Array):
    for y in range(1, a.shape[0] - 1):
        for x in range(1, a.shape[1] - 1):
            out[y, x] = 0.2 * (a[y, x] + a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1])


def five_point(a):
    return _into(_five_point, a, like=a)


@ti.kernel
def _seven_point(a: Array, out: Array):
    for z, y in ti.ndrange((1, a.shape[0] - 1), (1, a.shape[1] - 1)):
        for x in range(1, a.shape[2] - 1):
            around = a[z - 1, y, x] + a[z + 1, y, x] + a[z, y - 1, x] + a[z, y + 1, x] + a[z, y, x - 1] + a[z, y, x + 1]
            out[z, y, x] = 0.4 * a[z, y, x] + 0.1 * around


def seven_point(a):
    return _into(_seven_point, a, like=a)


@ti.func
def _normal_cdf(d):
    """Taichi has no `erf`, so this is the shorter and less accurate formula 7.1.26 of Abramowitz and Stegun."""
    x = abs(d) * 0.5**0.5
    t = 1 / (1 + 0.3275911 * x)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = 0.5 * series * ti.exp(-x * x)
    return ti.select(d > 0, 1 - tail, tail)


@ti.kernel
def _black_scholes(price: Array, strike: Array, years: Array, call: Array, put: Array):
    for i in range(price.shape[0]):
        s, k, t = price[i], strike[i], years[i]
        spread = VOLATILITY * ti.sqrt(t)
        d1 = (ti.log(s / k) + (RATE + 0.5 * VOLATILITY**2) * t) / spread
        discounted = k * ti.exp(-RATE * t)
        value = s * _normal_cdf(d1) - discounted * _normal_cdf(d1 - spread)
        call[i], put[i] = value, value - s + discounted


def black_scholes(price, strike, years):
    call = np.zeros_like(price)
    run = _into(_black_scholes, price, strike, years, call, like=price)
    return lambda: (call, run())


@ti.kernel
def _mandelbrot(out: Array):
    for row, column in out:
        step = 3.0 / out.shape[0]
        cx, cy = column * step - 2.0, row * step - 1.5
        x, y, turn = 0.0, 0.0, 0
        while turn < MAX_TURNS and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            turn += 1
        out[row, column] = turn


def mandelbrot(side):
    return _into(_mandelbrot, like=np.zeros((side, side), np.int32))


@ti.kernel
def _matmul(a: Array, b: Array, out: Array):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0.0
        for k in range(a.shape[1]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] = out[i, j] + factor * b[k, j]


def matmul(a, b):
    return _into(_matmul, a, b, like=a)


@ti.kernel
def _transpose(a: Array, out: Array):
    for left, top in ti.ndrange((a.shape[1] + 31) // 32, (a.shape[0] + 31) // 32):
        for j in range(left * 32, min(left * 32 + 32, a.shape[1])):
            for i in range(top * 32, min(top * 32 + 32, a.shape[0])):
                out[j, i] = a[i, j]


def transpose(a):
    return _into(_transpose, a, like=a)


@ti.kernel
def _softmax(a: Array, out: Array):
    for i in range(a.shape[0]):
        highest, s = a[i, 0], 0.0
        for j in range(a.shape[1]):
            highest = max(highest, a[i, j])
        for j in range(a.shape[1]):
            e = ti.exp(a[i, j] - highest)
            out[i, j] = e
            s += e
        scale = 1 / s
        for j in range(a.shape[1]):
            out[i, j] = out[i, j] * scale


def softmax(a):
    return _into(_softmax, a, like=a)


@ti.kernel
def _nbody(x: Array, y: Array, z: Array, mass: Array, out: Array):
    for i in range(x.shape[0]):
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(x.shape[0]):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            near = ti.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
            strength = mass[j] * near * near * near
            ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
        out[0, i], out[1, i], out[2, i] = ax, ay, az


def nbody(x, y, z, mass):
    return _into(_nbody, x, y, z, mass, like=[x, y, z])


@ti.kernel
def _histogram(x: Array, counts: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        for value in range(256):
            counts[part, value] = 0
        first, end = _part(x.shape[0], part)
        for i in range(first, end):
            value = ti.i32(x[i])
            counts[part, value] = counts[part, value] + 1


def histogram(x):
    run = _into(_histogram, x, like=np.zeros((PARTS, 256), np.int32))
    return lambda: run().sum(0)


@ti.kernel
def _scan(x: Array, ends: Array, out: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        first, end = _part(x.shape[0], part)
        running = ends[part - 1] if part else 0
        for i in range(first, end):
            running += x[i]
            out[i] = running


def scan(x):
    sums, out = _into(_total, x, like=x[:PARTS]), np.zeros_like(x)
    return lambda: _scan(x, np.cumsum(sums(), dtype=np.int32), out) or out


@ti.kernel
def _count(x: Array, counts: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        first, end = _part(x.shape[0], part)
        count = 0
        for i in range(first, end):
            count += ti.select(x[i] > 0, 1, 0)
        counts[part] = count


@ti.kernel
def _keep(x: Array, ends: Array, out: Array):
    ti.loop_config(block_dim=1)
    for part in range(PARTS):
        i, at, end = _part(x.shape[0], part)[0], ends[part - 1] if part else 0, ends[part]
        while at < end:
            out[at] = x[i]
            at += ti.select(x[i] > 0, 1, 0)
            i += 1


def positives(x):
    counts, out = _into(_count, x, like=np.zeros(PARTS, np.int32)), np.zeros_like(x)

    def run():
        ends = np.cumsum(counts(), dtype=np.int32)
        _keep(x, ends, out)
        return out[: ends[-1]]

    return run
