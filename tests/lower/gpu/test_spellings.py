"""However a thread's adjacent accesses are spelt, they merge, and only where that changes no result."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, f64, i16, i32, i64, u8

n, m = lw.sizes("n m")
quads = lw.kernel(block=32, threads=lw.cdiv(n, 4))


def wide(source):
    """The bytes of each wide load, and of each wide store."""
    patterns = r"\*\(const lw_words<(\d)>\*\)", r"\*\(lw_words<(\d)>\*\)"
    return tuple([4 * int(words) for words in re.findall(pattern, source)] for pattern in patterns)


@quads
def guarded(x: Array[f32, n], y: Mut[f32, n]) -> None:
    for j in range(4):
        i = 4 * lw.global_idx.x + j
        if i < n:
            y[i] += x[i]


@quads
def clamped(x: Array[f32, n], y: Mut[f32, n]) -> None:
    for i in range(4 * lw.global_idx.x, min(n, 4 * lw.global_idx.x + 4)):
        y[i] += x[i]


@quads
def with_exits(x: Array[f32, n], y: Mut[f32, n]) -> None:
    own = lw.local(f32, 4)
    for j in range(4):
        if 4 * lw.global_idx.x + j >= n:
            break
        own[j] = x[4 * lw.global_idx.x + j]
    for j in range(4):
        if 4 * lw.global_idx.x + j >= n:
            return
        y[4 * lw.global_idx.x + j] += own[j]


@quads
def backwards(x: Array[f32, n], y: Mut[f32, n]) -> None:
    for j in range(3, -1, -1):
        i = (lw.global_idx.x << 2) + j
        if i >= n:
            continue
        y[i] += x[i]


@quads
def statements(x: Array[f32, n], y: Mut[f32, n]) -> None:
    i = 4 * lw.global_idx.x
    if i < n:
        a = x[i]
        b = x[i + 1] if i + 1 < n else 0.0
        c = x[i + 2] if i + 2 < n else 0.0
        d = x[i + 3] if i + 3 < n else 0.0
        y[i] += a
        if i + 1 < n:
            y[i + 1] += b
        if i + 2 < n:
            y[i + 2] += c
        if i + 3 < n:
            y[i + 3] += d


@pytest.mark.parametrize("kernel", [guarded, clamped, with_exits, backwards, statements], ids=lambda it: it.name)
def test_a_guarded_quad(kernel, target):
    x = np.arange(135, dtype=np.float32)
    y = 1000 * x
    assert wide(kernel.source("cuda", x, y)) == ([16, 16], [16])
    kernel(x, y)
    np.testing.assert_array_equal(y, 1001 * x)


def test_a_length_that_is_a_multiple_needs_no_tail(target):
    x = np.arange(132, dtype=np.float32)
    y = 1000 * x
    source = guarded.source("cuda", x, y)
    assert source.count("if (") == 1 and source.count("x[") == 1
    guarded(x, y)
    np.testing.assert_array_equal(y, 1001 * x)


class Mixed(lw.Struct):
    weight: f64
    count: i32
    small: i16
    half: f16


def test_a_record_of_several_types_and_rows_of_three(target):
    @lw.kernel(block=32, threads=n)
    def kernel(items: Mut[Mixed, n], points: Array[f32, 4 * n, 3], sums: Out[f32, n, 3]) -> None:
        i = lw.global_idx.x
        if i < n:
            item = items[i]
            items[i] = Mixed(-item.weight, item.count + 1, i16(item.small - 1), f16(item.half * 2))
            total = lw.zeros(3, f32)
            for j in range(4):
                total += points[4 * i + j]
            sums[i] = total

    items = np.array([(k / 3, -k, -k, k - 2.5) for k in range(5)], Mixed.dtype)
    points = np.arange(60, dtype=np.float32).reshape(20, 3)
    assert wide(kernel.source("cuda")) == ([16] * 4, [16])
    np.testing.assert_array_equal(kernel(items, points), points.reshape(5, 4, 3).sum(1))
    assert items.tolist() == [(-k / 3, 1 - k, -k - 1, 2 * k - 5) for k in range(5)]


def test_packed_numbers_and_a_long_loop(target):
    @lw.kernel(block=32, threads=m)
    def kernel(packed: Array[u8, m, 16], x: Array[i32, m, n], out: Out[i64, m]) -> None:
        row, total = lw.global_idx.x, 0
        if row < m:
            for j in range(32):
                total += packed[row, j // 2] >> 4 * (j % 2) & 15
            for j in range(n):
                total += j * x[row, j]
            out[row] = total

    rng = np.random.default_rng(0)
    packed, x = rng.integers(0, 256, (3, 16), np.uint8), rng.integers(-9, 9, (3, 12), np.int32)
    assert wide(kernel.source("cuda", packed, x))[0] == [16, 16]
    result = kernel(lw.to_device(packed), lw.to_device(x)[:, :11])
    np.testing.assert_array_equal(result, (packed // 16 + packed % 16).sum(1) + x[:, :11] @ np.arange(11))


def test_a_flat_index_that_is_split_and_one_of_32_bits_from_data(target):
    @lw.kernel(block=32, threads=lw.cdiv(m * n, 4))
    def kernel(x: Array[f32, m, n], table: Array[f32, 40], at: Array[i32, m], y: Out[f32, m, n]) -> None:
        first = 4 * at[lw.global_idx.x % m]
        for j in range(4):
            i = 4 * lw.global_idx.x + j
            if i < m * n:
                y[i // n, i % n] = x[i // n, i % n] + table[first + i32(j)]

    table, at = np.arange(40, dtype=np.float32), np.array([9, 0, 3], np.int32)
    for width in (12, 6):
        x = np.arange(3 * width, dtype=np.float32).reshape(3, width)
        assert wide(kernel.source("cuda", x, table, at)) == (([16, 16], [16]) if width == 12 else ([16], []))
        np.testing.assert_array_equal(
            kernel(x, table, at), x + table[4 * at[x.astype(int) // 4 % 3] + x.astype(int) % 4]
        )


def test_a_while_loop_with_booleans_guarded_loads_and_a_store_on_each_side(target):
    @lw.kernel(block=32, grid=1)
    def kernel(x: Array[f32, n, 4], keep: Mut[lw.boolean, 32, 4], y: Out[f32, 32, 4]) -> None:
        t, j = lw.thread_idx.x, 0
        while j < 4:
            value = x[t, j] if t < n else -1.0
            if keep[t, j]:
                y[t, j] = lw.sqrt(value * value)
            else:
                y[t, j] = value
            keep[t, j] = value > 0
            j += 1

    x, keep = np.arange(-40, 40, dtype=np.float32).reshape(20, 4), np.arange(128).reshape(32, 4) % 3 == 0
    padded = np.pad(x, ((0, 12), (0, 0)), constant_values=-1)
    expected, source = np.where(keep, abs(padded), padded), kernel.source("cuda")
    assert wide(source) == ([16, 4], [16, 4]) and source.count("x[") == 1
    np.testing.assert_array_equal(kernel(x, keep), expected)
    np.testing.assert_array_equal(keep, padded > 0)


def test_one_operation_on_halves_is_done_in_pairs_and_rounds_as_numpy_does(target):
    @lw.kernel(block=32, grid=n)
    def kernel(x: Array[f16, n, 32, 8], y: Array[f16, n, 32, 8], out: Out[f16, 4, n, 32, 8]) -> None:
        b, t = lw.block_idx.x, lw.thread_idx.x
        for j in range(8):
            out[0, b, t, j], out[1, b, t, j] = x[b, t, j] + y[b, t, j], x[b, t, j] * y[b, t, j]
            out[2, b, t, j], out[3, b, t, j] = 0.5 - x[b, t, j], f16(f32(x[b, t, j]) * f32(0.1))

    x, y = np.random.default_rng(0).integers(0, 1 << 16, (2, 8, 32, 8), np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        expected = [x + y, x * y, 0.5 - x, (x * np.float32(0.1)).astype(np.float16)]
    np.testing.assert_array_equal(kernel(x, y), expected)
    source = kernel.source("cuda")
    assert source.partition("extern")[2].count("f16x2(") == 12 and "f16x2" not in kernel.source("hip")
    if target == "cpu":
        out, strides = np.zeros((4, *x.shape), np.float16), (256, 8)
        halves = [each.view([("bits", np.uint16)]) for each in (x, y, out)]
        read_back = lw.load_cuda(source=source)["kernel"][8, 32]
        read_back(8, halves[0], *strides, halves[1], *strides, halves[2], 2048, *strides)
        np.testing.assert_array_equal(out, expected)


def test_nothing_passes_an_access_that_may_overlap_it_or_a_barrier(target):
    @lw.kernel(block=32, grid=1, may_alias=[("x", "y")])
    def kernel(x: Mut[i32, 32, 4], y: Mut[i32, 32, 4], at: lw.Index[4], out: Out[i32, 32, 4]) -> None:
        t, s = lw.thread_idx.x, lw.shared(i32, 32, 4)
        for j in range(1, 4):
            y[t, j] = x[t, j - 1] + x[t, j]
        s[t, 0], s[t, 1] = x[t, 0], x[t, 1]
        s[t, at] = -1
        s[t, 2], s[t, 3] = x[t, 2], s[t, 0]
        lw.sync_threads()
        a, b = s[31 - t, 0], s[31 - t, 1]
        lw.sync_threads()
        s[t, 2] += 1
        lw.sync_threads()
        out[t, 0], out[t, 1], out[t, 2], out[t, 3] = a, b, s[31 - t, 2], s[31 - t, 3]

    x = np.arange(128, dtype=np.int32).reshape(32, 4)
    expected = x.cumsum(1)[::-1]
    expected[:, 0] = expected[:, 3] = -1
    expected[:, 2] += 1
    assert 16 in wide(kernel.source("cuda"))[1]
    np.testing.assert_array_equal(kernel(x, x, 0), expected)


@lw.parallel
def scaled(x: Array[f16, n], y: Array[f32, n]) -> Array[f32, n]:
    return lw.map(lambda a, b: f32(a) * 2 + b, x, y)


@lw.parallel
def total(x: Array[f32, n]) -> f32:
    return lw.sum(x)


@lw.parallel
def centred(x: Array[f32, m, n]) -> Array[f32, m, n]:
    return lw.map(lambda row: row - lw.sum(row), x)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (scaled, (2051,), lambda x, y: 2 * x + y),
        (total, (4099,), np.sum),
        (centred, (5, 132), lambda x: x - x.sum(1, keepdims=True)),
    ],
    ids=["map", "sum", "rows"],
)
def test_array_functions(function, shape, expected, target):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    args = (x.astype(np.float16), x) if function is scaled else (x,)
    np.testing.assert_array_equal(function(*args), expected(*args))
    if target == "cuda":
        loads, stores = wide(function.source("cuda"))
        assert 16 in loads and (function is total or 16 in stores)
