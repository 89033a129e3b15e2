"""Each combinator and each kind of control flow, in both modes."""

import math
from operator import add, mul

import numpy as np
import pytest
from support.derivatives import agrees, mix
from support.expect import close, floats

import lanewise as lw
from lanewise import Array, c128, f32, f64, i64

n, m = lw.sizes("n m")


class Particle(lw.Struct):
    position: Array[f64, 3]
    mass: f64
    kind: i64


@lw.func
def affine(p, q):
    return p[0] * q[0], p[1] * q[0] + q[1]


@lw.func
def log_add(p, q):
    top = max(p, q)
    return top + lw.log(lw.exp(p - top) + lw.exp(q - top))


@lw.func
def views(x, a, s, at):
    parts = lw.concat(x[::-1], x[1:-1], lw.rotate(2, x), lw.replicate(3, s), x[::2], [s, x[0], x[1] * s])
    return mix(parts) + mix(a.T[1:, ::2]) + mix(lw.unflatten(lw.flatten(a), a.shape[1], len(a))) + mix(a[:, 1])


@lw.func
def gathers(x, a, s, at):
    return mix(x[at] * x) + mix(a[at]) + a[at[0], 1] * x[at[1]] + mix(lw.map(lambda i: a[i, i % 3] * x[0], at))


@lw.func
def products(x, a, s, at):
    return mix(a @ a.T) + mix(x @ a) + mix(a.T @ (a * x[:, None] + s)) + lw.dot(x, x) + mix(lw.outer(x, a[0]))


@lw.func
def all_pairs(x, a, s, at):
    return mix(lw.map(lambda p: lw.sum(lw.map(lambda q: lw.rsqrt(lw.sum((p - q) ** 2) + s * s + 0.1), a)), a))


@lw.func
def windows(x, a, s, at):
    def response(i, j):
        return lw.max(a[i : i + 2, j : j + 3] * a[:2, :3]) + lw.sum(a[i, j : j + 3] * x[i : i + 3])

    pooled = lw.map(lambda i: lw.max(x[2 * i : 2 * i + 2]), lw.iota(len(x) // 2))
    return mix(lw.map(lambda i: lw.map(lambda j: response(i, j), lw.iota(a.shape[1] - 2)), lw.iota(len(a) - 2))) + mix(
        pooled
    )


@lw.func
def softmax(x, a, s, at):
    def row(v, label):
        e = lw.exp(v * s - lw.max(v))
        return lw.log((e / lw.sum(e))[label % len(v)])

    return lw.sum(lw.map(row, a, at)) + mix(lw.min(a, axis=0)) + mix(lw.sum(a, axis=0)) + x[lw.argmax(x)]


@lw.func
def reductions(x, a, s, at):
    slope, offset = lw.reduce(affine, (1.0, 0.0), lw.zip(x, a[:, 0]))
    with_free = lw.reduce(lambda p, q: p + q + s * p * q, 0.0, x)
    rows = lw.reduce(mul, lw.replicate(a.shape[1], 1.0), a)
    extreme = lw.reduce(max, s, x) + lw.reduce(min, s - 5.0, x)
    return slope + offset + with_free + lw.reduce(log_add, -math.inf, x) + lw.reduce(mul, 1.0, x) + mix(rows) + extreme


@lw.func
def scans(x, a, s, at):
    sums = mix(lw.scan(add, 0.0, x)) + mix(lw.exclusive_scan(add, 0.0, x * s)) + mix(lw.scan(max, -math.inf, x))
    pairs = lw.unzip(lw.scan(affine, (1.0, 0.0), lw.zip(x, a[:, 0])))[1]
    return sums + mix(pairs) + mix(lw.map(lambda row: lw.exclusive_scan(mul, 1.0, row), a))


@lw.func
def rows_that_mix(x, a, s, at):
    def compose(p, q):
        return [p[0] * q[0], p[1] * q[0] + q[1]]

    return mix(lw.scan(compose, [1.0, 0.0], a[:, :2]))


@lw.func
def segments(x, a, s, at):
    offsets = lw.sort(at)
    ragged = lw.map(lambda i: lw.sum(lw.tanh(x[: at[i]] * x[i]) * a[: at[i], 0]), lw.indices(at))
    return (
        mix(lw.segmented_scan(mul, 1.0, at > 3, x)) + mix(lw.segmented_reduce(add, 0.0, offsets, x * x)) + mix(ragged)
    )


@lw.func
def filters(x, a, s, at):
    low, high = lw.partition(lambda v: v < s, x)
    inner = lw.map(lambda row: lw.sum(lw.filter(lambda v: v > 0.0, row * s) ** 2), a)
    expanded = lw.expand(lambda p: p[1], lambda p, j: p[0] * f64(j), lw.zip(x, at))
    return mix(low) + mix(high * s) + mix(a[x > 0.0]) + mix(inner) + mix(expanded)


@lw.func
def sorts(x, a, s, at):
    return mix(lw.sort(x * s)) + mix(lw.sort(a, key=lambda row: row[0])) + mix(lw.map(lw.sort, a))


@lw.func
def scatters(x, a, s, at):
    unique = lw.sort(lw.indices(x), key=lambda i: at[i])
    moved = mix(lw.scatter(x, unique[:3], a[:3, 0])) + mix(lw.scatter(a, unique[:3] + 1, a[1:4] * s))
    return moved + mix(lw.scatter(x, at, a[:, 1]))


@lw.func
def histograms(x, a, s, at):
    tops = lw.tanh(lw.hist(max, -math.inf, 4, at, x))
    rows = lw.hist(add, lw.replicate(a.shape[1], 0.0), 4, at, a)
    return mix(lw.hist(add, 0.0, 5, at, x * s)) + mix(tops) + mix(lw.hist(mul, 1.0, 6, at, x)) + mix(rows)


@lw.func
def updates(x, a, s, at):
    y = x.at[2].set(s * x[2]).at[1:4].add(a[0, :3]).at[at].add(x)
    b = a.at[at[0]].set(a[1] * y[0]).at[:, 2].set(y).at[a > 0.5].set(s)
    return mix(y) + mix(b)


@lw.func
def piecewise(v, s):
    if v < -0.5:
        return v * s
    if v < 0.3:
        v = lw.exp(v)
        if v < s:
            return s * s
    return lw.sqrt(abs(v)) + s


@lw.func
def branches(x, a, s, at):
    total = mix(lw.map(lambda v: piecewise(v, s), x)) + piecewise(s, x[0])
    for sign in (1.0, -1.0):
        y = a @ a[0] if s * sign > 0 else x * s
        z = x[y > 0.0] if s * sign > 0 else y[1:]
        total += mix(y) + mix(z)
    return total + mix(lw.map(lambda row, v: row * v if v > 0 else lw.sin(row) * lw.sum(x), a, x))


@lw.func
def early_return(x, a, s, at):
    def pick(y, t):
        if t > 0:
            if y[0] > 0:
                return y * t
            y = y * y
        return lw.cos(y) + a[:, 0]

    return mix(pick(x, s)) + mix(pick(x, -s)) + mix(pick(-x, s)) + mix(pick(-x, -s))


@lw.func
def time_loop(x, a, s, at):
    u, energy = x, 0.0
    for step in range(len(x) + 1, 0, -2):
        u = lw.tanh(u + s * (lw.rotate(1, u) - u) + a @ (u @ a) * x[step % len(x)])
        energy += lw.sum(u * u)
    return mix(u) + energy


@lw.func
def loop_in_place(x, a, s, at):
    for i in range(1, len(a)):
        a = a.at[i].set(a[i - 1] * a[i] + x[i])
        for j in range(i):
            x = x.at[at[j]].add(x[i] * a[j, 0] * s)
    return mix(a) + mix(x)


@lw.func
def loops_in_a_map(x, a, s, at):
    def horner(row, count):
        total, plain = 1.0, 0.0
        for k in range(len(row)):
            total = total * s + row[k] * x[k]
            plain += x[k] * row[k]
        for _ in range(count):
            row = lw.sin(row * total + a[0])
        return total * plain + lw.sum(row)

    return mix(lw.map(horner, a, at))


@lw.func
def newton(x, a, s, at):
    def root(v):
        guess = 1.0 + v
        while abs(guess * guess - v) > 1e-13:
            guess = 0.5 * (guess + v / guess)
        return guess

    while lw.sum(x * x) > 0.1:
        x = lw.sin(x) * (0.6 + 0.1 * s)
    return mix(lw.map(root, x * x + s * s + 0.2))


@lw.func
def jumps(x, a, s, at):
    def search(limit):
        total = s
        for i in range(len(a)):
            if at[i] == 3:
                continue
            for j in range(a.shape[1]):
                total += a[i, j] * a[i, j] * x[i] ** 2
                if a[i, j] > 0.6:
                    break
                if total > limit:
                    return total * x[i]
            if total < -0.9:
                break
            total *= 1.1
        return lw.sin(total)

    return search(s + 0.3) + search(100.0) + mix(lw.map(search, x))


@lw.func
def records(x, a, s, at):
    particles = lw.map(lambda row, v, k: Particle(position=row[:3] * s, mass=v, kind=k), a, x, at)
    for _ in range(len(x) // 3):
        particles = lw.map(
            lambda p: Particle(position=p.position * p.mass, mass=p.position[p.kind % 3], kind=1), particles
        )
    kept = lw.filter(lambda p: p.mass > -0.1, particles.at[0].set(particles[1]))
    return mix(kept.mass) + mix(lw.map(lambda p: lw.norm(p.position), kept))


@lw.func
def complex_numbers(x, a, s, at):
    z = lw.map(c128, x, a[:, 0])
    w = lw.scan(mul, 1.0, z * z + s) / (z + 2j)
    return mix(w.real) + mix(abs(lw.exp(w))) + lw.sum(z * w).imag


@lw.func
def small_matrices(x, a, s, at):
    b = a[:3, :3] + s * lw.eye(3)
    return mix(lw.solve(b, x[:3])) + lw.det(b) + mix(lw.cholesky(b @ b.T + lw.eye(3))) + mix(lw.inv(b)[0] * 0.01)


@lw.func
def second_order(x, a, s, at):
    def inner(y):
        for _ in range(len(y) // 3):
            y = lw.tanh(a @ (y @ a) * s)
        return lw.reduce(mul, 1.0, y[at] + 2.0) + lw.max(y * x)

    return mix(lw.grad(inner)(x)) + lw.jvp(inner)(x, x * x)


PROGRAMS = [value for value in list(globals().values()) if getattr(value, "function", None) and value is not mix]
PROGRAMS = [program for program in PROGRAMS if program.function.__code__.co_argcount == 4]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_derivatives_agree(program):
    with lw.target("debug"):
        assert any(abs(gradient).sum() for gradient in agrees(program))


@lw.func
def with_each_kind_of_step(x, a, s, at):
    """Its gradient has a gather, a scatter, a scan, and a tape both around a map and within one."""

    def repeated(v, count):
        for k in range(count):
            v = lw.sin(v * x[k])
        return v

    for _ in range(len(x) // 3):
        x = lw.tanh(a @ a[0] * s + x[at])
    return lw.sum(lw.scan(mul, 1.0, lw.map(repeated, x, at)))


def test_on_every_target(target):
    assert all(abs(gradient).sum() for gradient in agrees(with_each_kind_of_step))


@lw.parallel
def product_loss(a: Array[f64, n, m], b: Array[f64, m, n]) -> f64:
    return lw.sum(lw.tanh(a @ b)[1:]) + lw.sum(lw.sin(lw.rotate(1, lw.flatten(a))))


def test_the_least_of_long_sums_finds_its_element(target):
    @lw.parallel
    def inertia(centres: Array[f32, 5, m], points: Array[f32, n, m]) -> f32:
        distances = lw.map(lambda p: lw.min(lw.map(lambda c: lw.sum((p - c) ** 2), centres)), points)
        return lw.sum(distances) / lw.max(distances) * lw.max(distances)

    centres, points = floats(5, 70), floats(40, 70, seed=1)
    nearest = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
    close(lw.grad(inertia)(centres, points), np.eye(5)[nearest].T @ (2 * (centres[nearest] - points)))


def test_products_and_views_need_no_atomics():
    assert "atomic" not in lw.grad(product_loss, ("a", "b")).source("ir")


@pytest.mark.parametrize("shift", [-7, -1, 2])
def test_a_rotation_either_way_needs_no_atomics(shift):
    @lw.parallel
    def f(x: Array[f64, n], w: Array[f64, n]) -> f64:
        return lw.sum(w * lw.rotate(shift, x))

    w = np.arange(5.0)
    close(lw.grad(f)(w, w), np.roll(w, shift))
    assert "atomic" not in lw.grad(f).source("ir")


def test_an_index_that_wraps_once_in_a_longer_array_is_no_rotation():
    @lw.parallel
    def f(x: Array[f64, m], w: Array[f64, n], k: i64) -> f64:
        def term(i):
            j, back = i + k, i + k - n
            return w[i] * x[j if j < n else j - n] + 10 * w[i] * x[back + n if back < 0 else back]

        return lw.sum(lw.map(term, lw.iota(n)))

    w, gradient = np.array([1.0, 2, 3]), lw.grad(f)
    for k in range(9):
        j, expected = np.arange(3) + k, np.zeros(8)
        np.add.at(expected, np.where(j < 3, j, j - 3), 11 * w)
        close(gradient(np.ones(8), w, k), expected)
    assert "atomic" not in gradient.source("ir")


def test_memory_grows_only_with_what_is_read():
    @lw.parallel
    def all_pairs(x: Array[f64, n]) -> f64:
        return lw.sum(lw.map(lambda p: lw.sum(lw.exp(p * x)), x))

    @lw.parallel
    def recurrence(x: Array[f64, n]) -> f64:
        for i in range(1, n):
            x = x.at[i].set(lw.sin(x[i - 1] * x[i]))
        return lw.sum(x)

    @lw.parallel
    def one_parameter(s: f64, x: Array[f64, n]) -> f64:
        for _ in range(n):
            x = lw.sin(x * s)
        return lw.sum(x)

    x = np.linspace(0, 1, 300)
    for f, *args in [(all_pairs, x), (recurrence, x), (one_parameter, 1.0, x)]:
        assert lw.plan(lw.grad(f), *args).peak_bytes < 10 * x.nbytes


@lw.func
def halving(x, a, s, at):
    while len(x) > 1:
        half = len(x) // 2
        x = lw.map(lambda i: lw.sin(x[2 * i]) * x[2 * i + 1] + s, lw.iota(half))  # noqa: B023
    return x[0]


@lw.func
def growing_and_filtering(x, a, s, at):
    for step in range(len(at) - 4):
        x = lw.filter(lambda v: v > -0.5, lw.concat(lw.sin(x) * s, a[0] + f64(step)))
        a = lw.cos(a[1:, 1:] + lw.sum(x))
    return mix(x) + mix(a)


@lw.func
def shrinking_in_a_map(x, a, s, at):
    def reduced(row):
        for _ in range(len(row) - 2):
            row = row[1:] * s + lw.sin(row[:-1])
        return lw.sum(row)

    return mix(lw.map(reduced, a))


@lw.func
def updating_by_extremes(x, a, s, at):
    return mix(x.at[at].max(a[:, 0]).at[at].multiply(a[:, 1]) + a.reshape(-1)[: len(x)] * s)


@pytest.mark.parametrize("f", [halving, growing_and_filtering, shrinking_in_a_map, updating_by_extremes])
def test_changing_sizes_and_updates(f):
    agrees(f)
