"""Gradients against their own functions, and against `jax.jit(jax.grad(...))` on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import lanewise as lw
from benchmarks.harness import geometric_mean, interleave, milliseconds, progress, table, times
from lanewise import Array, f32, i32

n, m, p, q = lw.sizes("n m p q")
STEPS = 100


@lw.parallel
def rosenbrock(x: Array[f32, n + 1]) -> f32:
    return lw.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


@lw.parallel
def logistic(w: Array[f32, m], x: Array[f32, n, m], y: Array[f32, n]) -> f32:
    return lw.sum(lw.log1p(lw.exp(-y * (x @ w))))


@lw.parallel
def product(a: Array[f32, n, m], b: Array[f32, m, p]) -> f32:
    return lw.sum(lw.tanh(a @ b))


@lw.parallel
def perceptron(w: Array[f32, m, p], v: Array[f32, p, q], x: Array[f32, n, m], labels: Array[i32, n]) -> f32:
    def surprise(scores, label):
        top = lw.max(scores)
        return top + lw.log(lw.sum(lw.exp(scores - top))) - scores[label]

    return lw.sum(lw.map(surprise, lw.tanh(x @ w) @ v, labels))


@lw.parallel
def embedding(rows: Array[f32, m, p], at: Array[i32, n], y: Array[f32, n, p]) -> f32:
    return lw.sum((rows[at] - y) ** 2)


@lw.parallel
def gather(x: Array[f32, m], at: Array[i32, n]) -> f32:
    return lw.sum(lw.sin(x[at]))


@lw.parallel
def potential(x: Array[f32, n], y: Array[f32, n]) -> f32:
    return lw.sum(lw.map(lambda a, b: lw.sum(lw.rsqrt((x - a) ** 2 + (y - b) ** 2 + 0.1)), x, y))


@lw.parallel
def options(spot: Array[f32, n], volatility: Array[f32, n], years: Array[f32, n]) -> f32:
    spread = volatility * lw.sqrt(years)
    d = (lw.log(spot) + 0.02 * years) / spread + 0.5 * spread
    return lw.sum(spot * lw.erfc(-0.7071 * d) - lw.exp(-0.02 * years) * lw.erfc(0.7071 * (spread - d)))


@lw.parallel
def running(x: Array[f32, n]) -> f32:
    return lw.sum(lw.sin(lw.scan(add, 0.0, x * x)))


@lw.parallel
def heat(u: Array[f32, n], rate: Array[f32, n]) -> f32:
    for _ in range(STEPS):
        u = u + rate * (lw.rotate(1, u) + lw.rotate(-1, u) - 2.0 * u)
    return lw.sum(u * u)


@lw.parallel
def convolution(filters: Array[f32, 8, 3, 3], images: Array[f32, p, n + 2, m + 2]) -> f32:
    def plane(image, weights):
        return lw.map(lambda y: lw.map(lambda x: lw.sum(weights * image[y : y + 3, x : x + 3]), lw.iota(m)), lw.iota(n))

    return lw.sum(lw.tanh(lw.map(lambda image: lw.map(lambda weights: plane(image, weights), filters), images)))


def jax_perceptron(w: Any, v: Any, x: Any, labels: Any) -> Any:
    scores = jnp.tanh(x @ w) @ v
    return jnp.sum(jax.nn.logsumexp(scores, 1) - jnp.take_along_axis(scores, labels[:, None], 1)[:, 0])


def jax_options(spot: Any, volatility: Any, years: Any) -> Any:
    spread = volatility * jnp.sqrt(years)
    d = (jnp.log(spot) + 0.02 * years) / spread + 0.5 * spread
    return jnp.sum(spot * jax.lax.erfc(-0.7071 * d) - jnp.exp(-0.02 * years) * jax.lax.erfc(0.7071 * (spread - d)))


def jax_heat(u: Any, rate: Any) -> Any:
    u = jax.lax.fori_loop(0, STEPS, lambda _, u: u + rate * (jnp.roll(u, -1) + jnp.roll(u, 1) - 2 * u), u)
    return jnp.sum(u * u)


class Job(NamedTuple):
    name: str
    ours: Any
    theirs: Callable[..., Any]
    args: tuple[Any, ...]
    wrt: int
    """How many of the first arguments have a gradient."""


def jobs() -> Iterator[Job]:
    random = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1) -> Any:
        return random.standard_normal(shape, np.float32) * np.float32(scale)

    def uniform(length: int, low: float, high: float) -> Any:
        return random.uniform(low, high, length).astype(np.float32)

    def indices(length: int, bound: int) -> Any:
        return random.integers(0, bound, length, np.int32)

    yield Job(
        "Rosenbrock's function, 4M",
        rosenbrock,
        lambda x: jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
        (normal(1 << 22),),
        1,
    )
    yield Job(
        "logistic regression, 50,000 by 128",
        logistic,
        lambda w, x, y: jnp.sum(jnp.log1p(jnp.exp(-y * (x @ w)))),
        (normal(128, scale=0.1), normal(50_000, 128), normal(50_000)),
        1,
    )
    args = normal(512, 512, scale=0.2), normal(512, 512, scale=0.2)
    yield Job("matrix product, 512", product, lambda a, b: jnp.sum(jnp.tanh(a @ b)), args, 2)
    args = normal(256, 128, scale=0.1), normal(128, 32, scale=0.1), normal(2048, 256), indices(2048, 32)
    yield Job("two-layer perceptron, 2,048 samples", perceptron, jax_perceptron, args, 2)
    args = normal(10_000, 64), indices(50_000, 10_000), normal(50_000, 64)
    yield Job("embedding, 50,000 rows of 64", embedding, lambda rows, at, y: jnp.sum((rows[at] - y) ** 2), args, 1)
    yield Job(
        "gather, 2M of 100,000",
        gather,
        lambda x, at: jnp.sum(jnp.sin(x[at])),
        (normal(10**5), indices(1 << 21, 10**5)),
        1,
    )
    yield Job(
        "potential of all pairs, 3,000",
        potential,
        lambda x, y: jnp.sum(jax.lax.rsqrt((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + 0.1)),
        (normal(3000), normal(3000)),
        2,
    )
    args = uniform(1 << 20, 0.5, 2), uniform(1 << 20, 0.1, 0.5), uniform(1 << 20, 0.5, 3)
    yield Job("option prices, 1M", options, jax_options, args, 3)
    yield Job(
        "running sum, 2M", running, lambda x: jnp.sum(jnp.sin(jnp.cumsum(x * x))), (normal(1 << 21, scale=1e-3),), 1
    )
    yield Job(f"heat equation, {STEPS} steps of 50,000", heat, jax_heat, (normal(50_000), uniform(50_000, 0.1, 0.4)), 2)
    yield Job(
        "convolution, 8 filters on 32 images of 64 by 64",
        convolution,
        lambda filters, images: jnp.sum(jnp.tanh(jax.lax.conv(images[:, None], filters[:, None], (1, 1), "VALID"))),
        (normal(8, 3, 3, scale=0.3), normal(32, 66, 66)),
        2,
    )


def rivals_of(job: Job) -> dict[str, Callable[[], Any]]:
    """The three calls, compiled, with the two gradients compared."""
    ours = lw.grad(job.ours, job.ours.function.__code__.co_varnames[: job.wrt])
    theirs, on_device = jax.jit(jax.grad(job.theirs, range(job.wrt))), jax.device_put(job.args)
    for got, expected in zip(ours(*job.args), theirs(*on_device), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3 * float(abs(expected).max()), err_msg=job.name)
    job.ours(*job.args)
    return {
        "function": lambda: job.ours(*job.args),
        "gradient": lambda: ours(*job.args),
        "JAX": lambda: jax.block_until_ready(theirs(*on_device)),
    }


def run() -> str:
    lines, speeds = [], []
    for job in jobs():
        progress(job.name)
        function, gradient, theirs = interleave(rivals_of(job), 0.5).values()
        speeds.append(theirs / gradient)
        cells = milliseconds(function), milliseconds(gradient), times(gradient / function), milliseconds(theirs)
        lines.append([job.name, *cells, times(speeds[-1])])
    return (
        f"`lw.grad` against its own function, and against `jax.jit(jax.grad(...))` of JAX {jax.__version__}, on the "
        "CPU in `float32`. Times are in milliseconds. The geometric mean of the speeds is "
        f"{times(geometric_mean(speeds))}.\n\n"
        + table(["", "function", "gradient", "cost of the gradient", "JAX's gradient", "speed against JAX"], lines)
    )
