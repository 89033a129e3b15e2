"""A long loop of small steps runs as one kernel on the CPU."""

import signal

import numpy as np
import pytest
from support.expect import close, floats, ints, same

import lanewise as lw
from lanewise import Array, f32, f64, i32, i64

n, m = lw.sizes("n m")


@pytest.fixture(autouse=True)
def few_steps_suffice(monkeypatch):
    monkeypatch.setattr("lanewise.lower.arrays.time_loops._MIN_STEPS", 3)


def test_neighbours_totals_and_scalars(target):
    @lw.parallel
    def f(x: Array[i64, n], other: Array[i64, m], start: i64, stop: i64):
        y, seen = other, i64(0)
        for step in range(start, stop):
            x = (lw.rotate(1, x) + x[::-1] + lw.sum(y) + step) % 101
            y = (y + lw.sum(x)) % 7
            seen += lw.sum(x * x)
        return x, y, seen

    for length, start, stop in [(0, 0, 4), (37, 1, 6), (37, -1, 3), (5, 2, 0), (4100, 0, 3)]:
        inputs = x, y = ints(length).astype(np.int64), ints(3, seed=1).astype(np.int64)
        seen = 0
        for step in range(start, stop):
            x = (np.roll(x, -1) + x[::-1] + y.sum() + step) % 101
            y = (y + x.sum()) % 7
            seen += (x * x).sum()
        for pair in zip(f(*inputs, start, stop), (x, y, seen), strict=True):
            same(*pair)
    if target == "cpu":
        small, large = (lw.plan(f, np.ones(size, np.int64), inputs[1], 0, 50).launches for size in (37, 4100))
        assert small <= 3 and large >= 50


def test_the_first_state_and_a_stored_temporary_survive(target):
    @lw.parallel
    def f(x: Array[f64, n], forcing: Array[f32, m, n]):
        first = lw.exp(lw.sin(x)) * lw.cos(x)
        state = first
        for row in range(m):
            heavy = lw.exp(lw.sin(state)) * lw.cos(state) + lw.tanh(state) + lw.log1p(state * state)
            state = 0.1 * (heavy + heavy[::-1]) + lw.map(f64, forcing[row])
        return state, first + state

    x, forcing = floats(40).astype(np.float64), floats(5, 40, seed=1)
    state = first = np.exp(np.sin(x)) * np.cos(x)
    for row in forcing:
        heavy = np.exp(np.sin(state)) * np.cos(state) + np.tanh(state) + np.log1p(state * state)
        state = 0.1 * (heavy + heavy[::-1]) + row
    for pair in zip(f(x, forcing), (state, first + state), strict=True):
        close(*pair)
    assert target != "cpu" or lw.plan(f, x, forcing).launches < 5


def test_a_failed_check_ends_the_loop(target):
    @lw.parallel
    def f(x: Array[i32, n], table: Array[i32, m], steps: i64):
        for step in range(steps):
            x = table[x] + table[step]
        return x

    zeros = np.zeros(6, np.int32)
    same(f(zeros, zeros, 6), zeros)
    assert target != "cpu" or lw.plan(f, zeros, zeros, 6).launches < 5
    for table, steps in [(zeros, 7), (zeros + 4, 4)]:
        with pytest.raises(lw.KernelError, match="out-of-bounds"):
            f(zeros, table, steps)


def test_ctrl_c_ends_the_kernel():
    @lw.parallel
    def f(x: Array[i32, n], steps: i64):
        for _ in range(steps):
            x = lw.rotate(1, x)
        return x

    x, previous = ints(8), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with lw.target("cpu"):
            assert lw.plan(f, x, 50).launches < 5
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(KeyboardInterrupt):
                f(x, 1 << 60)
            same(f(x, 5), np.roll(x, -5))
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_arrays_that_change_places_or_length(target):
    @lw.parallel
    def swapping(x: Array[i32, n], y: Array[i32, n]):
        for _ in range(5):
            x, y = y, x + y
        return x

    @lw.parallel
    def resizing(x: Array[i32, n], y: Array[i32, m]):
        for _ in range(5):
            x = y + i32(lw.sum(x) % 5)
        return x

    x, y = ints(9), ints(9, seed=1)
    same(swapping(x, y), 3 * x + 5 * y)
    wanted = x
    for _ in range(5):
        wanted = y[:4] + np.int32(wanted.sum() % 5)
    same(resizing(x, y[:4]), wanted)


def test_a_total_of_the_state_is_computed_with_the_state(target):
    @lw.parallel
    def f(x: Array[i64, n], weights: Array[i64, n], steps: i64):
        y = weights
        for _ in range(steps):
            total = lw.sum(x * weights + y)
            x, y = (x + y + total) % 101, (x * 3 + total) % 17
        return x, y

    weights = ints(70, seed=1).astype(np.int64)
    for steps in (0, 4, 5):
        x, y = first, _ = ints(70).astype(np.int64), weights
        for _ in range(steps):
            total = (x * weights + y).sum()
            x, y = (x + y + total) % 101, (x * 3 + total) % 17
        for pair in zip(f(first, weights, steps), (x, y), strict=True):
            same(*pair)
    if target == "cpu":
        kernel = f.source("ir").split("kernel f_steps")[1].split("\nkernel ")[0]
        assert kernel.count("collective reduce") == 2
