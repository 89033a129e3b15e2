"""Once a kernel has been called with a few sizes, the native launcher serves the others, and keeps every check."""

import random
from unittest import mock

import numpy as np
import pytest
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i64
from lanewise.definitions.kernel import Kernel
from lanewise.ir.kernel import Layout

n, m, k = lw.sizes("n m k")


@lw.kernel(block=(8, 4), threads=(m, n), requires=[m % 2 == 0, n <= 50], may_alias=[("x", "y")])
def mix(x: Array[f32, n, m], y: Mut[f32, n, m], z: Array[f32, 2 * k + 1], at: lw.Index[m], out: Out[f32, m, n]):
    j, i = lw.global_idx.x, lw.global_idx.y
    if i < n and j < m:
        out[j, i] = x[i, j] + z[k] + f32(at)
        y[i, j] += 1.0


def grid(rows, columns):
    return floats(rows * columns).reshape(rows, columns)


def usual(rows=5, columns=6, half=2):
    return {"x": grid(rows, columns), "y": grid(rows, columns), "z": floats(2 * half + 1), "at": 1}


def generalised(kernel, call):
    kernel = kernel.options()
    for size in (3, 4, 5):
        call(kernel, size)
    return kernel


def test_new_sizes_need_no_python():
    kernel = generalised(mix, lambda kernel, size: kernel(**usual(size, 2 * size, size)))
    with mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call")):
        for rows, columns, half in ((2, 4, 1), (50, 18, 7), (9, 40, 3)):
            given = usual(rows, columns, half)
            same(kernel(**given), (given["x"] + given["z"][half] + np.float32(1)).T)
            same(given["y"], grid(rows, columns) + 1)


def random_view(rng, memory, shape):
    strides = rng.choice([(shape[1], 1)] * 4 + [(1, shape[0]), (shape[1] + 2, 1), (-shape[1], 1), (0, 1), (2, 1)])
    start = rng.choice([3000, 3000, 3001, 3000 + shape[0] * shape[1], 7000, 11000])
    return np.lib.stride_tricks.as_strided(memory[start:], shape, [4 * stride for stride in strides])


def random_call(seed):
    rng, memory = random.Random(seed), floats(15000)
    shape = rng.choice([0, 1, 2, 3, 7, 7, 50, 51]), rng.choice([0, 2, 2, 4, 4, 10, 10, 5])
    other = shape if rng.random() < 0.9 else (shape[0] + 1, shape[1])
    x, y = random_view(rng, memory, shape), random_view(rng, memory, other)
    return memory, (x, y, floats(rng.choice([1, 3, 3, 5, 9, 4])), rng.choice([0, 1, 1, 3, 4]))


def outcome(call, seed):
    memory, arguments = random_call(seed)
    try:
        return call(*arguments), memory
    except lw.ArgumentError as error:
        return str(error), memory


def test_any_sizes_and_strides_end_as_in_python():
    kernel, reference, served = mix.options(), mix.options(), 0
    # One program serves every layout here, to spare the compilations.
    with (
        mock.patch("lanewise.definitions.kernel.layout_of", lambda *_: Layout()),
        mock.patch.object(reference, "add_fast_path"),
    ):
        for seed in range(1500):
            with mock.patch.object(kernel, "_call", wraps=kernel._call) as in_python:
                got = outcome(kernel, seed)
            served += not in_python.called
            expected = outcome(reference, seed)
            assert np.array_equal(got[0], expected[0]) and np.array_equal(got[1], expected[1]), seed
    assert served > 15


def test_a_layout_that_needs_another_program_gets_it():
    kernel = generalised(mix, lambda kernel, size: kernel(**usual(size, 2 * size)))
    given = usual(4, 6) | {"x": grid(4, 12)[:, ::2]}
    same(kernel(**given), (given["x"] + given["z"][2] + np.float32(1)).T)


def test_a_batch_a_size_and_a_specialised_size():
    @lw.kernel(block=32, threads=n, specialize=[m])
    def sums(x: Array[f32, lw.batch(n), m], count: lw.Size[k], out: Out[f32, lw.batch(n), k]):
        if lw.global_idx.x < n:
            for j in range(k):
                out[lw.global_idx.x, j] = x[lw.global_idx.x, m - 1] + f32(j)

    def check(kernel, size, width=3):
        x = floats(size * 4 * width).reshape(size, 4, width)
        same(kernel(x, size - 1), x[..., -1:] + np.arange(size - 1, dtype=np.float32))

    kernel = generalised(sums, check)
    with mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call")):
        check(kernel, 21)
    check(kernel, 6, width=5)
    with fails(lw.ArgumentError, "size-mismatch"):
        kernel(grid(8, 3).reshape(2, 4, 3), -1)


def test_an_out_is_zeroed_where_the_grid_no_longer_fills_it():
    @lw.kernel(block=32, grid=1, allow=["short-grid"])
    def ones(count: lw.Size[n], out: Out[i64, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = 1

    kernel = generalised(ones, lambda kernel, size: kernel(size))
    for size in (32, 33, 40, 41, 42, 43, 44):
        np.full(size, -1)
        assert kernel(size).tolist() == [1] * 32 + [0] * (size - 32)


def test_a_grid_that_the_call_gives_may_change_too():
    @lw.kernel(allow=["short-grid"])
    def double(x: Array[f32, n], out: Out[f32, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = 2.0 * x[lw.global_idx.x]

    kernel = generalised(double, lambda kernel, size: kernel[size, 4](floats(4 * size)))
    with mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call")):
        same(kernel[9, 4](floats(35)), 2 * floats(35))
    same(kernel[2, 4](floats(35)), np.where(np.arange(35) < 8, 2 * floats(35), 0))
    same(kernel[2, 32](floats(35)), 2 * floats(35))
    # Blocks that the kernel cannot tell apart are checked anew.
    with mock.patch.object(Kernel, "_call", return_value="Python"):
        assert kernel[(9, 2), 4](floats(35)) == "Python"


def test_a_default_index_is_checked_against_each_size():
    @lw.kernel(block=1, grid=1)
    def pick(x: Array[f32, n], out: Out[f32, 1], at: lw.Index[n] = 2):
        out[0] = x[at]

    kernel = generalised(pick, lambda kernel, size: kernel(floats(size)))
    with fails(lw.ArgumentError, "out-of-bounds"):
        kernel(floats(2))


@pytest.mark.parametrize("columns", [9, 300])
def test_a_stencil(columns):
    @lw.stencil(boundary="wrap")
    def rolled(pos: lw.GridPos, x: Array[f32, n, m], y: Out[f32, n, m]) -> None:
        y[pos] = pos.west(x)

    kernel = generalised(rolled, lambda kernel, size: kernel(grid(size, columns + size)))
    with mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call")):
        same(kernel(grid(7, columns)), np.roll(grid(7, columns), 1, 1))
    same(kernel(grid(7, 309 - columns)), np.roll(grid(7, 309 - columns), 1, 1))
