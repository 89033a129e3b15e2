"""Loops that are strip-mined, and loops that lanes leave at different iterations."""

import numpy as np
from support.expect import same

import lanewise as lw
from lanewise import Out, i32

n = lw.size("n")


def test_a_loop_of_several_strips(machine):
    @lw.kernel(block=32, grid=1)
    def add_up(start: int, stop: int, last: int, out: Out[lw.i64, 32]):
        total = 0
        for k in range(start, stop):
            total += (k - start) * lw.lane_idx
        for k in range(start, stop):
            if k == last:
                break
            total += 1
        out[lw.lane_idx] = total

    for start in (-5, -(2**63), 2**63 - 9001):
        for iterations in (0, 1, 4095, 4096, 4097, 9000):
            same(
                add_up(start, start + iterations, start + 5000),
                sum(range(iterations)) * np.arange(32) + min(iterations, 5000),
            )


def test_lanes_that_leave_a_loop_one_by_one(machine):
    @lw.kernel(block=48, threads=n)
    def collatz(steps: Out[i32, n], odd: Out[lw.boolean, n]):
        i = lw.global_idx.x
        if i < n:
            value, count, flips = i + 1, i32(0), False
            while value != 1 and count < 60:
                count += 1
                if value % 2 == 0:
                    value //= 2
                    continue
                value, flips = 3 * value + 1, not flips
            steps[i], odd[i] = count, flips

    value, count, flips = np.arange(1, 101), np.zeros(100, int), np.zeros(100, bool)
    for _ in range(60):
        running = value != 1
        count, flips = count + running, flips ^ (running & (value % 2 == 1))
        value = np.where(running, np.where(value % 2, 3 * value + 1, value // 2), 1)
    collatz(steps := np.zeros(100, np.int32), odd := np.zeros(100, bool))
    same(steps, count)
    same(odd, flips)
