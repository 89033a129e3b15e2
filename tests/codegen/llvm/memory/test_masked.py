"""Partly active warps, on processors that avoid masked accesses. The arrays lie next to unmapped pages."""

import numpy as np
import pytest
from support.expect import same
from support.guard_pages import between_guard_pages

import lanewise as lw
from lanewise import Array, Mut, i32

n, m = lw.sizes("n m")


@pytest.mark.parametrize("step", [1, 3, 4])
def test_no_other_page_is_touched(machine, step):
    @lw.kernel(block=32, threads=n + 40)
    def add_one(x: Array[i32, n], skipped: int, out: Mut[i32, n]):
        i = step * (lw.global_idx.x - skipped)
        if 0 <= i < n:
            out[i] = x[i] + 1

    for length in (1, 5, 31 * step + 1, 100, 63 * step + 1):
        for at_end, skipped in ((False, 0), (False, 7), (True, 0), (True, 7)):
            add_one(
                between_guard_pages(length, at_end=at_end), skipped, out := between_guard_pages(length, at_end=at_end)
            )
            same(out, np.arange(length) + (np.arange(length) % step == 0))


@pytest.mark.parametrize(("scalar", "width", "lanes"), [(i32, 4, 32), (lw.i64, 2, 32), (lw.f64, 8, 32), (i32, 64, 64)])
def test_rows_that_a_block_overhangs(machine, scalar, width, lanes):
    @lw.kernel(block=(width, 64 // width), threads=(m, n))
    def fill(out: Mut[scalar, n, m], every: Mut[scalar, n, m]):
        x, y = lw.global_idx.x, lw.global_idx.y
        if 0 < x and 2 * x < m and y < n:
            out[y, 2 * x] = 1
        if x < m - 1 and y < n:
            every[y, x] = 1

    wanted = np.zeros((5, 71))
    wanted[:, 2::2] = 1
    with lw.target(warp_size=lanes):
        fill(out := np.zeros((5, 71), scalar.dtype), every := np.zeros_like(out))
    same(out, wanted)
    same(every, np.pad(np.ones((5, 70)), ((0, 0), (0, 1))))


def test_inactive_lanes_of_a_gather_and_a_scatter(machine):
    @lw.kernel(block=32, threads=n, allow=["data-race"])
    def move(x: Array[i32, m], where: Array[i32, n], out: Mut[i32, m]):
        i = lw.global_idx.x
        if i < n and where[i] >= 0:
            out[where[i]] = -x[where[i]]

    where = np.random.default_rng(0).permutation(70).astype(np.int32)
    where[::3] = -100
    move(between_guard_pages(70, at_end=False), where, out := between_guard_pages(70, at_end=False))
    same(out, np.where(np.isin(np.arange(70), where), -np.arange(70), np.arange(70)))
