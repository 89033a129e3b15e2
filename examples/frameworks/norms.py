"""Softmax and RMSNorm over the last axis of an array of any rank, each in one launch, with 32 lanes for each row.

Nothing here names a framework: they take and return NumPy's, PyTorch's, JAX's or CuPy's arrays. Each has a derivative,
which PyTorch's autograd and `jax.grad` use.
"""

import math
from typing import TypeVar

import lanewise as lw
from lanewise import Array, Out, bf16, f16, f32, f64

rows, n = lw.sizes("rows n")
T = TypeVar("T", f32, f16, bf16, f64)
LANES = 32
"""A whole warp on NVIDIA's GPUs, and half of one on AMD's largest."""


@lw.kernel(block=128, threads=LANES * rows)
def softmax_forward(x: Array[T, lw.batch(rows), n], y: Out[T, lw.batch(rows), n]) -> None:
    team, row = lw.warp().tile(LANES), lw.global_idx.x // LANES
    if row < rows:
        top = -math.inf
        for j in range(team.rank, n, LANES):
            top = max(top, x[row, j])
        top = team.reduce_max(top)
        total = 0.0
        for j in range(team.rank, n, LANES):
            e = lw.exp(x[row, j] - top)
            y[row, j] = e
            total += e
        scale = 1 / team.reduce_sum(total)
        for j in range(team.rank, n, LANES):
            y[row, j] *= scale


@lw.kernel(block=128, threads=LANES * rows)
def softmax_backward(
    x: Array[T, lw.batch(rows), n], dy: Array[T, lw.batch(rows), n], dx: Out[T, lw.batch(rows), n]
) -> None:
    team, row = lw.warp().tile(LANES), lw.global_idx.x // LANES
    if row < rows:
        top = -math.inf
        for j in range(team.rank, n, LANES):
            top = max(top, x[row, j])
        top = team.reduce_max(top)
        total, weighted = 0.0, 0.0
        for j in range(team.rank, n, LANES):
            e = lw.exp(x[row, j] - top)
            total += e
            weighted += e * dy[row, j]
        scale = 1 / team.reduce_sum(total)
        mean = team.reduce_sum(weighted) * scale
        for j in range(team.rank, n, LANES):
            dx[row, j] = lw.exp(x[row, j] - top) * scale * (dy[row, j] - mean)


@lw.kernel(block=128, threads=LANES * rows)
def rms_norm_forward(
    x: Array[T, lw.batch(rows), n], weight: Array[T, n], y: Out[T, lw.batch(rows), n], *, eps: f32 = 1e-6
) -> None:
    team, row = lw.warp().tile(LANES), lw.global_idx.x // LANES
    if row < rows:
        squares = 0.0
        for j in range(team.rank, n, LANES):
            squares += x[row, j] * x[row, j]
        scale = lw.rsqrt(team.reduce_sum(squares) / n + eps)
        for j in range(team.rank, n, LANES):
            y[row, j] = x[row, j] * scale * weight[j]


@lw.parallel
def rms_norm_backward(
    x: Array[T, lw.batch(rows), n], weight: Array[T, n], eps: f32, dy: Array[T, lw.batch(rows), n]
) -> tuple[Array[T, lw.batch(rows), n], Array[T, n]]:
    """A derivative may also be an array function."""
    scale = lw.rsqrt(lw.sum(x * x, axis=1, keepdims=True) / n + eps)
    unit, weighted = x * scale, dy * weight
    dx = scale * (weighted - unit * lw.sum(weighted * unit, axis=1, keepdims=True) / n)
    return dx.astype(x.dtype), lw.sum(dy * unit, axis=0).astype(x.dtype)


softmax = softmax_forward.with_vjp(softmax_backward)
rms_norm = rms_norm_forward.with_vjp(rms_norm_backward)
