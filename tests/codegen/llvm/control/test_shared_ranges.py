"""Loops whose range the data picks, so that several lanes may have the same."""

import numpy as np
import pytest
from support.expect import fails, ints, same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Out, i32

n, m, p = lw.sizes("n m p")


@lw.kernel(threads=n)
def nearby(cells: Array[i32, n], ranges: Array[i32, m, 2], points: Array[i32, p, 2], out: Out[i32, n]):
    i = lw.global_idx.x
    if i < n and cells[i] >= 0:
        first, total = ranges[cells[i], 0], i32(i)
        for j in range(first, ranges[cells[i], 1]):
            gap = points[j, 0] - i32(i)
            if gap == 7:
                break
            if gap < 50:
                total += gap * points[j, 1] + first
        out[i] = total


def check(kernel, cells):
    # Some ranges are empty, and some start together but end apart.
    ranges, points = ints(40, 2, low=0, high=30) // [3, 1], ints(30, 2, low=0, high=150)
    expected = np.where(cells >= 0, np.arange(len(cells)), 0)
    for i in np.flatnonzero(cells >= 0):
        first, stop = ranges[cells[i]]
        gaps, weights = points[first:stop, 0] - i, points[first:stop, 1]
        expected[i] += (gaps * weights + first)[(gaps < 50) & ((gaps == 7).cumsum() == 0)].sum()
    same(kernel(np.int32(cells), np.int32(ranges), points), np.int32(expected))


def check_each_order(kernel):
    cells = ints(150, low=0, high=40)
    for order in (cells, np.sort(cells), np.sort(cells) // 4, np.where(cells % 5, np.sort(cells) // 8, -1)):
        check(kernel, order)


def test_each_target(target):
    check_each_order(nearby)


def test_each_machine(machine):
    check_each_order(nearby.options())


@pytest.mark.parametrize("width", [None, 32])
def test_the_lanes_of_a_cell_run_together(width):
    with forced(width=width, serial_lanes=width and 2) as schedules:
        check_each_order(nearby.options())
    assert "shared ranges" in str(schedules[0])


def test_a_failed_check_names_a_thread_of_that_range():
    cells, ranges = np.int32(np.arange(32) // 12), np.int32([[0, 3], [2, 6], [1, 2]])
    with lw.target("cpu"), fails(lw.KernelError, "out-of-bounds", r"points\[5, 0\]") as caught:
        nearby(cells, ranges, np.zeros((5, 2), np.int32))
    assert caught.value.thread == (12, 0, 0)
