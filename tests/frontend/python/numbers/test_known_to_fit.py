"""An integer that is known to fit goes into a narrower type with no conversion, and no other does."""

import numpy as np
import pytest
from support.expect import fails, ints, same
from support.snippets import snippet

import lanewise as lw
from lanewise import Array, Out, i16, i32, i64, u8

T = np.arange(128)
FITTING = {
    "t": T,
    "lane": T % 32,
    "lw.warp_idx": T // 32,
    "i % 256": T,
    "t * 2 + 1": T * 2 + 1,
    "255 - t": 255 - T,
    "(t << 1) | 1": T * 2 + 1,
    "min(i, 100)": np.minimum(T, 100),
    "max(min(i64(v), 255), 0)": np.clip(ints(128), 0, 255),
    "i64(v) & 0xFF": ints(128) & 0xFF,
    "t if v > 0 else 200": np.where(ints(128) > 0, T, 200),
}


@pytest.mark.parametrize("expression", FITTING)
def test_an_expression_that_fits_a_byte(expression, target):
    kernel, _ = snippet(f"byte: u8 = {expression}\nif i < n:\n    y[i] = byte")
    y = np.zeros(128, np.int32)
    kernel(ints(128), y, 0, 1)
    same(y, FITTING[expression])


@pytest.mark.parametrize(
    "body",
    [
        "byte: u8 = t * 2 + 2",
        "byte: u8 = t - 1",
        "byte: u8 = i % 257",
        "byte: u8 = i % -2",
        "byte: u8 = lw.block_idx.x",
        "byte: u8 = min(i64(v), 255)",
        "byte: u8 = min(i * i * i, 255)",
        "byte: u8 = t if v > 0 else 256",
        "y[0] = i",
        "if i < n:\n    y[i] = i",
        "if i < 257:\n    byte: u8 = i",
        "if i <= 256:\n    byte: u8 = i",
        "if i < 256:\n    byte: u8 = i + 1",
        "if v < 256:\n    byte: u8 = i64(v)",
        "if i < flag or v > 0:\n    y[0] = i",
        "if i < flag or x[0] > 0:\n    y[0] = i",
        "if i >= flag and x[0] > 0:\n    return\ny[0] = i",
        "if i < flag:\n    pass\nelse:\n    y[0] = i",
        "if i < flag:\n    y[0] = 1\ny[0] = i",
        "if i < flag:\n    i += n\n    y[0] = i",
        "if i32(i) < flag:\n    y[0] = i",
        "if i != flag:\n    y[0] = i",
        "if lw.block_idx.y < 9:\n    byte: u8 = lw.block_idx.x",
        "assert i < flag\ny[0] = i",
        "y[0] = 0 if i < flag else i",
        "while i < flag:\n    i += 1\ny[0] = i",
        "if i < flag:\n    for _ in range(n):\n        y[0] = i\n        i += 1",
        "for _ in range(n):\n    if i >= flag:\n        break\ny[0] = i",
        "for j in range(257):\n    byte: u8 = j",
        "for j in range(3, -2, -1):\n    byte: u8 = j",
        "for j in range(n):\n    y[j] = j",
        "j = t\nfor _ in range(n):\n    byte: u8 = j\n    j += 1",
        "j = t\nwhile j < n:\n    j += 1\nbyte: u8 = j",
        "j = t\nif v > 0:\n    j = n\nbyte: u8 = j",
    ],
)
def test_what_may_not_fit_is_refused(body):
    with fails(lw.CompileError, "type-mismatch", "write the conversion"):
        lw.check(snippet(body)[0])


@pytest.mark.parametrize(
    "body",
    [
        "if i < flag:\n    y[i] = i",
        "if flag > lw.global_idx.x:\n    y[i] = lw.global_idx.x",
        "if i >= flag:\n    return\ny[i] = i",
        "if not i < flag or x[0] < 0:\n    return\ny[i] = i",
        "if i < n and i < flag and x[i] == 0:\n    y[i] = i",
        "if 0 <= i64(v) + i < 100:\n    byte: u8 = i64(v) + i\n    y[i] = byte",
        "if i < n:\n    y[i] = i if i < flag else 0",
        "j = 0\nif i < flag:\n    j = i + 1\nif i < n:\n    y[i] = max(j - 1, 0)",
        "while i < flag:\n    y[i] = i\n    i += lw.grid_dim.x * 128",
        "for j in range(i, n, lw.grid_dim.x * 128):\n    if j >= flag:\n        continue\n    y[j] = j",
    ],
)
def test_an_index_that_a_guard_bounds(body, target):
    kernel, _ = snippet(body, "block=128, threads=n, requires=[n >= 100]")
    y = np.zeros(128, np.int32)
    kernel(np.zeros_like(y), y, 100, 1)
    same(y, np.where(T < 100, T, 0))


def test_an_index_in_a_constant_grid(target):
    @lw.kernel(block=32, grid=8)
    def ramp(y: Out[u8, 256]) -> None:
        y[lw.global_idx.x] = lw.block_idx.x * lw.block_dim.x + lw.thread_idx.x

    same(ramp(), np.arange(256))
    for larger in (ramp.options(grid=9), ramp[9, 32]):
        with fails(lw.CompileError, "type-mismatch", "write the conversion"):
            larger()


def test_loop_variables_branches_helpers_and_atomics(target):
    @lw.func
    def twice(value: i16) -> i32:
        return value * 2

    @lw.kernel(block=4, grid=2)
    def f(x: Array[i64, 4], ramp: Out[u8, 256], picked: Out[i32, 2, 4], total: Out[i32, 1]) -> None:
        t, block = lw.thread_idx.x, lw.block_idx.x
        for j in range(t, 256 if block == 0 else 0, 4):
            ramp[j] = j
        choice = block
        if x[t] > 0:
            choice = twice(t)
        picked[block, t] = choice
        lw.atomic_add(total, 0, t)

    ramp, picked, total = f(np.array([0, 1, 0, 1]))
    same(ramp, np.arange(256))
    same(picked, [[0, 2, 0, 6], [1, 2, 1, 6]])
    same(total, [12])


def test_a_sum_of_small_numbers_is_not_small():
    n = lw.size("n")

    @lw.parallel
    def f(x: Array[i64, n]) -> u8:
        return lw.reduce(lambda a, b: a + b, 0, lw.map(lambda v: v % 256, x))

    with fails(lw.CompileError, "type-mismatch"):
        lw.check(f)
