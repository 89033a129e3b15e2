"""What the race watch costs: kernels that get a `possible-race`, on inputs that do not race, with and without it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness import Rival, measure, progress, table, times
from lanewise import Array, Mut, f32, i32, i64, u8

n, m, k = lw.sizes("n m k")
SIDES = (64, 512, 2048)


@lw.kernel(threads=n)
def find(x: Array[i32, n], key: i32, at: Mut[i64, 1]) -> None:
    i = lw.global_idx.x
    if i < n and x[i] == key:
        at[0] = i


@lw.kernel(block=(32, 8), threads=(m, n))
def pitched(x: Array[f32, n, m], pitch: i64, y: Mut[f32, k]) -> None:
    i, j = lw.global_idx.y, lw.global_idx.x
    if i < n and j < m:
        y[i * pitch + j] = 2.0 * x[i, j]


@lw.kernel(threads=n)
def count(at: Array[i32, n], counts: Mut[i32, m]) -> None:
    i = lw.global_idx.x
    if i < n:
        counts[at[i]] += 1


@lw.kernel(threads=m // 2)
def fold(offset: i64, y: Mut[f32, m]) -> None:
    i = lw.global_idx.x
    if i < m // 2:
        y[i] = y[i + offset]


@lw.kernel(threads=m // 2)
def add_two(first: i64, second: i64, y: Mut[f32, m]) -> None:
    i = lw.global_idx.x
    if i < m // 2:
        y[i] = y[i + first] + y[i + second]


@lw.kernel(threads=n)
def rotate(shift: i64, y: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = y[(i + shift) % n]


@lw.kernel(threads=n // 2)
def rotate_pairs(shift: i64, y: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n // 2:
        y[2 * i], y[2 * i + 1] = y[(2 * i + shift) % n], y[(2 * i + 1 + shift) % n]


@lw.kernel(block=256, grid=m)
def mirror(x: Array[f32, m, n, 256], steps: i64, out: Mut[f32, m, 256]) -> None:
    me, block, staged = lw.thread_idx.x, lw.block_idx.x, lw.shared(f32, 256)
    for step in range(steps):
        staged[me] = x[block, step, me]
        lw.sync_threads()
        out[block, me] = staged[255 - me]


@lw.kernel(block=256, threads=n)
def decode(words: Array[f32, 256], codes: Array[u8, n], out: Mut[f32, n]) -> None:
    staged, i = lw.shared(f32, 256), lw.global_idx.x
    staged[lw.thread_idx.x] = words[lw.thread_idx.x]
    if i < n:
        out[i] = staged[codes[i]]


@lw.kernel(block=(16, 16), grid=(m // 16, n // 16), requires=[n % 16 == 0, m % 16 == 0, k % 16 == 0])
def matmul(a: Array[f32, n, k], b: Array[f32, k, m], syncs: i32, c: Mut[f32, n, m]) -> None:
    left, right, x, y = lw.shared(f32, 16, 16), lw.shared(f32, 16, 16), lw.thread_idx.x, lw.thread_idx.y
    total = f32(0)
    for start in range(0, k, 16):
        left[y, x], right[y, x] = a[lw.global_idx.y, start + x], b[start + y, lw.global_idx.x]
        lw.sync_threads()
        for j in range(16):
            total += left[y, j] * right[j, x]
        if syncs != 0:
            lw.sync_threads()
    c[lw.global_idx.y, lw.global_idx.x] = total


def cases(side: int) -> Iterator[tuple[str, Any, tuple[Any, ...], Any]]:
    """A title, a kernel, its arguments, and what the last of them holds after one call."""
    size, chance = side * side, np.random.default_rng(0)
    x, ramp = chance.random(size, np.float32), np.arange(size, dtype=np.int32)
    rows, codes, shuffled = x.reshape(-1, 256), ramp.astype(np.uint8), chance.permutation(ramp)
    a, b = x[: 64 * side].reshape(side, 64), x[: 64 * side].reshape(64, side)
    yield "a rare store", find, (ramp, 77, np.zeros(1, np.int64)), [77]
    yield "stores with a pitch", pitched, (x.reshape(side, side), side, x * 0), 2 * x
    yield "updates in order", count, (ramp, ramp * 0), np.ones_like(ramp)
    yield "scattered updates", count, (shuffled, ramp * 0), np.ones_like(ramp)
    yield "a copy within one array", fold, (size // 2, x.copy()), np.tile(x[size // 2 :], 2)
    half = x[size // 2 :]
    yield "two loads from the other half", add_two, (size // 2, size // 2, x.copy()), np.append(2 * half, half)
    yield "two loads of the stored element", add_two, (0, 0, x * 0), x * 0
    yield "a rotation by nothing", rotate, (0, x.copy()), x
    yield "the same, two elements a thread", rotate_pairs, (0, x.copy()), x
    yield "a shared exchange", mirror, (rows[:, None], 1, rows * 0), rows[:, ::-1]
    yield "a shared table", decode, (x[:256], codes, x * 0), x[codes]
    yield "tiled matmul", matmul, (a, b, 1, np.zeros((side, side), np.float32)), a @ b


def rival(kernel: Any, arguments: tuple[Any, ...]) -> Rival:
    own = (*arguments[:-1], arguments[-1].copy())

    def call() -> Any:
        kernel(*own)
        return own[-1]

    return call


def run() -> str:
    warnings.simplefilter("ignore", lw.CheckWarning)
    rows: dict[str, list[str]] = {}
    for side in SIDES:
        for title, kernel, arguments, expected in cases(side):
            progress(f"{title}, {side * side:,}")
            assert any(warning.code == "possible-race" for warning in lw.check(kernel).warnings)
            rivals = {"watched": kernel, "allowed": kernel.options(allow=["data-race"])}
            seconds = measure({name: rival(each, arguments) for name, each in rivals.items()}, expected, seconds=0.5)
            rows.setdefault(title, [title]).append(times(seconds["watched"] / seconds["allowed"]))
    header = ["Kernel", *(f"{side * side:,} elements" for side in SIDES)]
    return f'The time of a watched call, over that with `allow=["data-race"]`:\n\n{table(header, rows.values())}'
