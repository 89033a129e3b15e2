"""Literals, widening, conversions and Python's operators, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64

n = lw.size("n")
each = lw.kernel(block=32, threads=n)
once = lw.kernel(block=1, grid=1)


def test_a_literal_takes_the_type_of_what_it_meets(target):
    @each
    def k(x: Array[f32, n], y: Array[f64, n], a: Out[f32, n], b: Out[f64, n, 5], c: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            tenth = 0.1
            a[i] = x[i] * 0.1
            b[i, 0] = y[i] * math.sqrt(2.0)
            b[i, 1] = i / 7 * y[i]
            b[i, 2] = (i + 0.1) * y[i]
            b[i, 3] = y[i] * tenth
            b[i, 4] = 0.1 if i % 2 else 0.3
            c[i] = (1 if x[i] > 0 else -1) * 3

    x, y, i = floats(9), floats(9, dtype=np.float64), np.arange(9)
    a, b, c = k(x, y)
    same(a, x * np.float32(0.1))
    same(b.T, [y * math.sqrt(2), i / 7 * y, (i + 0.1) * y, y * 0.1, np.where(i % 2, 0.1, 0.3)])
    same(c, np.where(x > 0, 3, -3))


def test_a_variable_has_the_widest_type_assigned_to_it(target):
    @once
    def k(x: Array[i32, n], y: Array[f64, n], whole: Out[i32, 1], wide: Out[i64, 2], real: Out[f64, 1]) -> None:
        acc = 0
        count = 2**31 - 1
        total = 0.1
        scale = 1_000_000
        for j in range(n):
            acc += x[j]
            count += 1
            total += y[j]
        whole[0], wide[0], wide[1], real[0] = acc, count, x[0] * scale, total

    x, y = np.full(3, 2**30, np.int32), np.array([1e-12, 0.0, 0.0])
    whole, wide, real = k(x, y)
    same(whole, [x.sum(dtype=np.int32)])
    same(wide, [2**31 + 2, 2**30 * 1_000_000])
    same(real, [0.1 + 1e-12])


def test_storage_types_compute_wider_and_convert_back(target):
    @each
    def k(
        a: Mut[u8, n], b: Mut[i8, n], c: Mut[u16, n], d: Mut[i16, n], h: Mut[f16, n], g: Mut[bf16, n], s: Out[i32, n]
    ) -> None:
        i = lw.global_idx.x
        if i < n:
            s[i] = a[i] * a[i] + b[i]
            a[i] += 200
            b[i] = b[i] * 3
            c[i], d[i] = c[i] * 300, -d[i]
            h[i] = h[i] * 3.1
            g[i] = g[i] + 0.01

    a, b, c, d = (ints(40, low=0, high=127, dtype=t) for t in (np.uint8, np.int8, np.uint16, np.int16))
    h, g = floats(40, dtype=np.float16), floats(40, dtype=ml_dtypes.bfloat16)
    expected = [
        a + np.uint8(200),
        b * np.int8(3),
        c * np.uint16(300),
        -d,
        (h.astype(np.float32) * np.float32(3.1)).astype(np.float16),
        (g.astype(np.float32) + np.float32(0.01)).astype(g.dtype),
    ]
    squares = a.astype(np.int32) ** 2 + b
    same(k(a, b, c, d, h, g), squares)
    for actual, wanted in zip((a, b, c, d, h, g), expected, strict=True):
        same(actual.astype(np.float64), wanted.astype(np.float64))


def test_written_conversions(target):
    @each
    def k(x: Array[f32, n], a: Out[i32, n], b: Out[u8, n], c: Out[u32, n], d: Out[boolean, n], e: Out[i64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            a[i], b[i], c[i], d[i], e[i] = i32(x[i]), lw.cast(x[i], u8), lw.bitcast(x[i], u32), bool(x[i]), round(x[i])

    x = np.array([2.5, -3.5, 1e20, -1e20, np.nan, 0.0, 300.7], np.float32)
    a, b, c, d, e = k(x)
    same(a, [2, -3, 2**31 - 1, -(2**31), 0, 0, 300])
    same(b, [2, 0, 255, 0, 0, 0, 255])
    same(c, x.view(np.uint32))
    same(d, x != 0)
    same(e, [2, -4, 2**63 - 1, -(2**63), 0, 0, 301])


def test_shifts_powers_and_booleans(target):
    @each
    def k(x: Array[i32, n], s: Array[i64, n], out: Out[i32, n, 7], wide: Out[u64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            v = x[i]
            out[i, 0], out[i, 1] = v << s[i], v >> s[i]
            out[i, 2], out[i, 3] = v**3, v ** i32(i)
            out[i, 4] = (v > 0) + (v > 5)
            out[i, 5] = v or 7
            out[i, 6] = lw.cdiv(v, 4)
            wide[i] = u64(1) << 63 | i

    x, s = np.array([5, -9, 77, -1, 0, 2**31 - 1], np.int32), np.array([3, 31, 32, 2**32 + 1, 0, 1])
    out, wide = k(x, s)
    same(out[:, 0], [40, -(2**31), 0, 0, 0, -2])
    same(out[:, 1], [0, -1, 0, -1, 0, 2**30 - 1])
    same(out[:, 2:4].T, [x**3, x ** np.arange(6, dtype=np.int32)])
    same(out[:, 4:].T, [(x > 0) * 1 + (x > 5), np.where(x, x, 7), -(-x.astype(np.int64) // 4)])
    same(wide, np.arange(6, dtype=np.uint64) | np.uint64(2**63))


def test_builtins_and_the_math_module(target):
    @each
    def k(x: Array[f32, n], out: Out[f32, n, 6], cell: Out[i64, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            v = x[i]
            out[i, 0], out[i, 1], out[i, 2] = min(v, 0.5, 2), max((v, -0.25)), abs(v) ** 1.5
            out[i, 3], out[i, 4] = math.hypot(v, 1, 2) * math.pi, math.log(abs(v), 3)
            out[i, 5] = v // 0.25 + v % -0.25
            cell[i] = math.floor(v * 10)

    x = floats(20)
    out, cell = k(x)
    expected = [np.minimum(x, 0.5), np.maximum(x, -0.25), abs(x) ** 1.5, np.sqrt(x * x + 5) * np.pi]
    close(out.T, [*expected, np.log(abs(x)) / np.log(3), x // 0.25 + x % -0.25])
    same(cell, np.floor(x * np.float32(10)))


def test_a_negative_power_of_an_integer_fails(target):
    @once
    def k(a: i32, b: i32, out: Out[i32, 1]) -> None:
        out[0] = a**b

    with fails(lw.KernelError, "assertion"):
        k(2, -1)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x, u, d, i: x + u,  # refused
        lambda x, u, d, i: x * 2**31,  # refused
        lambda x, u, d, i: x + i,  # refused
        lambda x, u, d, i: d,  # refused
        lambda x, u, d, i: x / 2,  # refused
        lambda x, u, d, i: d << 1,  # refused
        lambda x, u, d, i: (x, x) + (x, x),  # refused  # noqa: RUF005
        lambda x, u, d, i: lw.bitcast(d, i32),  # refused
        lambda x, u, d, i: x if x > 0 else (x, x),  # refused
        lambda x, u, d, i: 2**31 if x else 0,  # refused
    ],
)
def test_what_loses_values_is_refused(fault):
    helper = lw.func(fault)

    @once
    def k(x: i32, u: u32, d: f64, out: Out[i32, 1]) -> None:
        out[0] = helper(x, u, d, lw.global_idx.x + 1)  # refused

    with refused("type-mismatch"):
        lw.check(k)


def test_an_annotation_fixes_a_variable():
    @once
    def k(x: Array[f64, 1], out: Out[f32, 1]) -> None:
        acc: f32 = 0
        acc += x[0]  # refused
        out[0] = acc

    with refused("type-mismatch"):
        lw.check(k)
