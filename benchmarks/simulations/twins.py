"""Kernels written twice: with small arrays, and one number at a time. Each pair does the same arithmetic."""

import numpy as np

import lanewise as lw
from lanewise import Array, Out, f32

n, m = lw.sizes("n m")
DT, SOFTENING = 0.01, 0.01


@lw.kernel(threads=n)
def turn(v: Array[f32, n, 3], field: Array[f32, 3], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        turned = v[i] + DT * lw.cross(v[i], field)
        out[i] = turned / lw.norm(turned)


@lw.kernel(threads=n)
def turn_scalars(v: Array[f32, n, 3], field: Array[f32, 3], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        x, y, z, a, b, c = v[i, 0], v[i, 1], v[i, 2], field[0], field[1], field[2]
        x, y, z = x + DT * (y * c - z * b), y + DT * (z * a - x * c), z + DT * (x * b - y * a)
        length = lw.sqrt(x * x + y * y + z * z)
        out[i, 0], out[i, 1], out[i, 2] = x / length, y / length, z / length


@lw.kernel(threads=n)
def attract(points: Array[f32, n, 3], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        force = [0.0, 0.0, 0.0]
        for j in range(n):
            gap = points[j] - points[i]
            force += gap * lw.rsqrt(gap @ gap + SOFTENING) ** 3
        out[i] = force


@lw.kernel(threads=n)
def attract_scalars(points: Array[f32, n, 3], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        x, y, z, fx, fy, fz = points[i, 0], points[i, 1], points[i, 2], 0.0, 0.0, 0.0
        for j in range(n):
            dx, dy, dz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            pull = lw.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING) ** 3
            fx, fy, fz = fx + dx * pull, fy + dy * pull, fz + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz


@lw.kernel(threads=n)
def multiply(a: Array[f32, n, 4, 4], b: Array[f32, n, 4, 4], out: Out[f32, n, 4, 4]) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = a[i] @ b[i]


@lw.kernel(threads=n)
def multiply_scalars(a: Array[f32, n, 4, 4], b: Array[f32, n, 4, 4], out: Out[f32, n, 4, 4]) -> None:
    i = lw.global_idx.x
    if i < n:
        for r in lw.unroll(range(4)):
            for c in lw.unroll(range(4)):
                total = a[i, r, 0] * b[i, 0, c]
                for k in lw.unroll(range(1, 4)):
                    total += a[i, r, k] * b[i, k, c]
                out[i, r, c] = total


@lw.kernel(threads=n)
def iterate(a: Array[f32, n, 3, 3], steps: lw.Size[m], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        v = lw.zeros(3, f32)
        for _ in range(steps):
            v = a[i] @ v + 1
        out[i] = v


@lw.kernel(threads=n)
def iterate_scalars(a: Array[f32, n, 3, 3], steps: lw.Size[m], out: Out[f32, n, 3]) -> None:
    i = lw.global_idx.x
    if i < n:
        (p, q, r), (s, t, u), (v, w, e) = a[i]
        x, y, z = 0.0, 0.0, 0.0
        for _ in range(steps):
            x, y, z = p * x + q * y + r * z + 1, s * x + t * y + u * z + 1, v * x + w * y + e * z + 1
        out[i, 0], out[i, 1], out[i, 2] = x, y, z


def pairs():
    """Each job's name, its two kernels, their inputs, and NumPy's result."""
    random = np.random.default_rng(0)
    v, field = random.random((1 << 17, 3), np.float32), random.random(3, np.float32)
    turned = v + DT * np.cross(v, field)
    yield "turning vectors", turn, turn_scalars, (v, field), turned / np.linalg.norm(turned, axis=1, keepdims=True)
    gaps = v[None, :1024] - v[:1024, None]
    forces = (gaps * ((gaps * gaps).sum(2, keepdims=True) + SOFTENING) ** -1.5).sum(1, np.float64)
    yield "all pairs of points", attract, attract_scalars, (v[:1024],), forces
    a, b = random.random((2, 1 << 15, 4, 4), np.float32)
    yield "4x4 products", multiply, multiply_scalars, (a, b), a @ b
    small = a[:, :3, :3] / 4
    sums = sum(np.linalg.matrix_power(small, k).sum(2) for k in range(32))
    yield "a 3x3 matrix applied 32 times", iterate, iterate_scalars, (small, 32), sums
