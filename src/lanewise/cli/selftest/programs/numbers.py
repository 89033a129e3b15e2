"""Arithmetic, conversions, maths and control flow within one thread."""

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import Array, Out, bf16, f16, f32, f64, i32, i64, u32
from lanewise.cli.selftest.expect import floats, integers, same

n = lw.size("n")


def check_saxpy() -> None:
    @lw.kernel(threads=n)
    def saxpy(a: f32, x: Array[f32, n], y: Array[f32, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = a * x[i] + y[i]

    # Later calls of one form take a shorter path than the first.
    for a, length in ((2.5, 1000), (-1.5, 1000), (0.5, 1000), (2.5, 1), (2.5, 0), (2.5, 20_001)):
        x, y = floats(2, length)
        same(f"{length} elements", saxpy(a, x, y), a * x + y, 1e-6)


def check_integers() -> None:
    @lw.kernel(threads=n)
    def operators(a: Array[i32, n], b: Array[i32, n], out: Out[i32, 5, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[0, i] = a[i] // b[i]
            out[1, i] = a[i] % b[i]
            out[2, i] = a[i] * a[i]
            out[3, i] = a[i] >> (b[i] & 31)
            out[4, i] = lw.popc(a[i])

    a, b = integers(-(2**31) + 1, 2**31, 300), integers(-50, 50, 300) | 1
    same("// % * >> popc", operators(a, b), [a // b, a % b, a * a, a >> (b & 31), np.bitwise_count(a.view(np.uint32))])


def check_conversions() -> None:
    @lw.kernel(threads=n)
    def convert(x: Array[f32, n], out: Out[i64, 3, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[0, i] = i32(x[i])
            out[1, i] = i32(lw.round(x[i]))
            out[2, i] = lw.bitcast(x[i], u32)

    x = np.array([0.5, 1.5, 2.5, -0.5, -1.75, 1e6, 3e10, -3e10, np.inf, np.nan], np.float32)
    saturated = np.clip(np.nan_to_num(x).astype(np.float64), -(2**31), 2**31 - 1)
    same("truncated, rounded, bits", convert(x), [np.trunc(saturated), np.rint(saturated), x.view(np.uint32)])


def check_halves() -> None:
    @lw.kernel(threads=n)
    def squares(x: Array[f16, n], y: Array[bf16, n], x2: Out[f16, n], y2: Out[bf16, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            x2[i] = x[i] * x[i]
            y2[i] = y[i] * y[i]

    x, y = floats(301, dtype=np.float16), floats(301, dtype=bf16.dtype)
    x2, y2 = squares(x, y)
    same("f16", x2, x * x)
    same("bf16", y2, y * y)


def _maths(element: Any, tolerance: float) -> None:
    @lw.kernel(threads=n)
    def functions(x: Array[element, n], out: Out[element, 6, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            v = x[i]
            out[0, i] = math.exp(v)
            out[1, i] = math.log(abs(v))
            out[2, i] = math.sin(v)
            out[3, i] = math.tanh(v)
            out[4, i] = math.sqrt(v)
            out[5, i] = 1.0 / v

    x = np.concatenate([10 * floats(200), [0.0, np.inf, -np.inf, np.nan]]).astype(element.dtype)
    v = x.astype(np.float64)
    with np.errstate(all="ignore"):
        expected = [np.exp(v), np.log(abs(v)), np.sin(v), np.tanh(v), np.sqrt(v), 1 / v]
    same("exp log sin tanh sqrt 1/x", functions(x), expected, tolerance)


def check_f32_maths() -> None:
    _maths(f32, 1e-6)


def check_f64_maths() -> None:
    _maths(f64, 1e-14)


def check_divergent_loops() -> None:
    @lw.func
    def steps_to_one(value: i64) -> Any:
        for step in range(50):
            if value == 1:
                return step
            value = value // 2 if value % 2 == 0 else 3 * value + 1
        return -1

    @lw.kernel(threads=n)
    def collatz(x: Array[i64, n], out: Out[i64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = steps_to_one(x[i])

    x = np.arange(1, 200)
    value, expected = x, np.full(len(x), -1)
    for step in range(50):
        expected[(value == 1) & (expected < 0)] = step
        value = np.where(value % 2, 3 * value + 1, value // 2)
    same("steps", collatz(x), expected)
