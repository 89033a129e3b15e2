"""A thread's accesses to adjacent elements, which the CPU merges into wide ones."""

import linecache
import random

import numpy as np
import pytest
from support.guard_pages import between_guard_pages
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, f16, f32, f64, i16, i32, u8
from lanewise.codegen.llvm.machine import AARCH64, host
from lanewise.codegen.llvm.memory.interleaved import InterleavedAccesses
from lanewise.codegen.llvm.source import generate

n, m = lw.sizes("n m")
SHAPES = [(u8, 2), (u8, 3), (u8, 4), (u8, 16), (i16, 2), (i16, 3), (i16, 4), (f16, 8), (f32, 2), (f32, 7), (f64, 3)]


def reversing(scalar, count):
    @lw.kernel(block=48, threads=n, allow=["possible-race"])
    def reverse(
        x: Array[scalar, n, count], rows: Array[i32, n], out: Mut[scalar, n, count], by_row: Mut[scalar, n, count]
    ):
        i = lw.global_idx.x
        if i < n and rows[i] >= 0:
            row = rows[i]
            for k in range(count):
                out[i, k] = x[row, count - 1 - k]
            for k in range(count):
                by_row[row, k] = x[i, count - 1 - k]

    return reverse


def check_reversing(kernel, scalar, count):
    rng = np.random.default_rng(0)
    for length, gap in ((0, 0), (1, 0), (131, 0), *[(131, 1)] * (scalar is f32)):
        x = rng.integers(1, 200, (length, count + gap)).astype(scalar.dtype)[:, :count]
        rows = rng.permutation(length).astype(np.int32)
        rows[50::7] = -1
        memory = np.zeros((2, length, count + gap), scalar.dtype)
        expected, active = memory.copy(), rows >= 0
        expected[0, active, :count], expected[1, rows[active], :count] = x[rows[active], ::-1], x[active, ::-1]
        kernel(x, rows, *memory[:, :, :count])
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize(("scalar", "count"), SHAPES)
def test_each_size_of_element_and_group(scalar, count):
    with lw.target("cpu"):
        check_reversing(reversing(scalar, count), scalar, count)


def test_four_floats(target):
    check_reversing(reversing(f32, 4), f32, 4)


@pytest.mark.parametrize(("scalar", "count"), [(u8, 4), (f16, 8), (f32, 3)])
def test_rows_chosen_by_data_need_no_gather(scalar, count):
    kernel = lowered_ir(reversing(scalar, count), "cpu")
    assert generate(kernel, host()).gathers == generate(kernel, AARCH64).gathers == ()


def test_no_other_page_is_touched(machine):
    @lw.kernel(block=64, threads=n)
    def rotate(x: Array[i32, 3 * n], out: Mut[i32, 3 * n]):
        i = lw.global_idx.x
        if i < n:
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = x[3 * i + 1], x[3 * i + 2], x[3 * i]

    for length in (3, 96, 111):
        for at_end in (False, True):
            x = between_guard_pages(length, at_end=at_end)
            rotate(x, out := between_guard_pages(length, at_end=at_end))
            np.testing.assert_array_equal(out.reshape(-1, 3), np.roll(x.reshape(-1, 3), -1, 1))


def test_fields_of_a_record(target):
    class Point(lw.Struct):
        x: f32
        y: f32
        tag: i32
        count: i32

    @lw.kernel(threads=n)
    def swap(points: Mut[Point, n]):
        i = lw.global_idx.x
        if i < n:
            old = points[i]
            points[i] = Point(old.y, old.x, old.count, old.tag)

    points = np.zeros(70, [("x", "f4"), ("y", "f4"), ("tag", "i4"), ("count", "i4")])
    points["x"], points["y"], points["tag"], points["count"] = before = np.arange(280).reshape(4, 70)
    swap(points)
    np.testing.assert_array_equal([points[name] for name in ("y", "x", "count", "tag")], before)


def random_kernel(rng):
    """Each thread reads and writes its own eight elements in a random order. `a` and `b` may be one array."""
    scalar, is_flat = rng.choice(["u8", "i16", "i32", "i64"]), rng.random() < 0.5
    shape, lines = "8 * n" if is_flat else "n, 8", []
    for _ in range(5):
        first, reads, writes = rng.randrange(6), rng.choice("aab"), rng.choice("aab")
        for k in rng.sample(range(first, first + 3), 3):
            columns = [rng.choice([k] * 6 + [first, "v % 8"]) for _ in range(2)]
            source, sink = (f"[8 * i + {column}]" if is_flat else f"[i, {column}]" for column in columns)
            lines += [f"v = v * 3 + i64({reads}{source})", f"{writes}{sink} = {scalar}(v & 127)"][
                : rng.choice([1, 2, 2])
            ]
        lines += rng.choice([[], [], [], ["if v % 11 == 0: return"], ["v += v // (i + 1)"]])
    source = (
        f"@lw.kernel(block={rng.choice([32, 40])}, threads=n, may_alias=[('a', 'b')])\n"
        f"def k(a: Mut[lw.{scalar}, {shape}], b: Mut[lw.{scalar}, {shape}], out: Mut[i64, n]):\n"
        "    i = v = lw.global_idx.x\n"
        "    if i >= n: return\n" + "".join(f"    {line}\n" for line in [*lines, "out[i] = v"])
    )
    file, names = f"interleaved_{rng.random()}.py", {**vars(lw), "__name__": "snippet", "lw": lw, "n": n}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["k"], getattr(lw, scalar).dtype, (-1,) if is_flat else (-1, 8)


@pytest.mark.parametrize("seed", range(6))
def test_dependences_within_a_thread_are_kept(seed, monkeypatch):
    kernel, dtype, shape = random_kernel(random.Random(seed))
    for second in (0, 1):
        results = []
        for name in ("debug", "cpu"):
            memory, out = (
                np.random.default_rng(seed).integers(0, 100, (2, 70 * 8)).astype(dtype),
                np.zeros(70, np.int64),
            )
            with lw.target(name):
                kernel(memory[0].reshape(shape), memory[second].reshape(shape), out)
            results.append((memory, out))
        np.testing.assert_equal(*results)
    merged, load = [], InterleavedAccesses.load
    monkeypatch.setattr(InterleavedAccesses, "load", lambda *args: merged.append(load(*args)) or merged[-1])
    generate(lowered_ir(kernel, "cpu"), host())
    assert any(merged)


def test_a_load_sees_a_store_that_was_delayed(target):
    @lw.kernel(threads=n)
    def shuffle(a: Mut[i32, n, 4], out: Mut[i32, n]):
        i = lw.global_idx.x
        if i < n:
            a[i, 0] = i32(i)
            second = a[i, 1]
            a[i, 1] = 7
            out[i] = a[i, 0] + second

    a, out = np.full((70, 4), 1000, np.int32), np.zeros(70, np.int32)
    shuffle(a, out)
    np.testing.assert_array_equal(out, np.arange(70) + 1000)
