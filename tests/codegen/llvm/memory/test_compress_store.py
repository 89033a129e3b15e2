"""Stores at `base + count_below()`, for which the CPU uses a compress store instead of a scatter."""

from typing import TypeVar

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, Out, boolean, i32, i64

n, m, w = lw.sizes("n m w")
T = TypeVar("T")


@lw.kernel(block=w, grid=1, specialize=[w], allow=["data-race"])
def by_ballot(x: Array[T, n], voters: Array[boolean, n], writers: Array[boolean, n], out: Mut[T, m], width: lw.Size[w]):
    base = 0
    for first in range(0, n, lw.warp_size):
        i = first + lw.lane_idx
        votes = lw.warp().ballot(i < n and voters[i])
        if i < n and writers[i]:
            out[base + votes.count_below()] = x[i]
        base += votes.count()


def packed(dtype, width=32, dropped=0.0, step=1):
    random = np.random.default_rng(0)
    x, voters = random.integers(1, 100, 500).astype(dtype), random.random(500) < 0.6
    voters[:64], voters[64:128], voters[128:192] = True, False, np.arange(64) % 9 == 0
    writers = voters & (random.random(500) >= dropped)
    memory = np.zeros((voters.sum() + 40) * step, dtype)
    by_ballot.options()(x, voters, writers, memory[::step][: voters.sum()], width)
    expected = np.zeros_like(memory)
    expected[::step][: voters.sum()] = (x * writers)[voters]
    np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_every_size_of_element(machine, dtype):
    packed(dtype)


def test_wide_warps():
    with lw.target("cpu", warp_size=64):
        packed(np.uint8, 64)
        packed(np.float32, 64)


def test_only_some_voters_store(target):
    packed(np.float32, dropped=0.1)


def test_an_array_with_gaps(target):
    packed(np.float32, step=2)


def test_one_element_too_many_is_refused(target):
    flags, memory = np.ones(64, bool), np.zeros(70, np.float32)
    with pytest.raises(lw.KernelError, match=r"out\[63\]"):
        by_ballot(np.ones(64, np.float32), flags, flags, memory[:63], 32)
    assert not memory[63:].any()


def test_slots_from_a_counter(target):
    @lw.kernel(block=64, threads=n)
    def append(x: Array[i32, n], out: Out[i32, n], count: Out[i32, 1]):
        i = lw.global_idx.x
        if i < n and x[i] % 3 == 0:
            out[lw.atomic_add(count, 0, 1)] = x[i]

    x = np.random.default_rng(0).integers(0, 1000, 700, np.int32)
    out, (count,) = append(x)
    np.testing.assert_array_equal(np.sort(out[:count]), np.sort(x[x % 3 == 0]))
    assert "compress stores: out" in append.source("schedule", x)


def test_sums_of_flags(target):
    @lw.kernel(block=64, grid=1)
    def sums(x: Array[i32, 64], out: Out[i64, 4, 64]):
        t = lw.thread_idx.x
        out[0, t] = lw.warp().exclusive_sum(i32(x[t] > 0))
        out[1, t] = lw.warp().tile(8).inclusive_sum(1 if x[t] > 0 else 0)
        out[2, t] = lw.block().exclusive_sum(i32(x[t] > 0))
        if t % 3 == 0:
            out[3, t] = lw.active_lanes().inclusive_sum(i64(x[t] > 0))

    x = np.random.default_rng(0).integers(-5, 5, 64, np.int32)
    flags, thirds = x > 0, np.arange(64) % 3 == 0

    def within(width, flags):
        return flags.reshape(-1, width).cumsum(1).ravel()

    expected = [
        within(32, flags) - flags,
        within(8, flags),
        flags.cumsum() - flags,
        within(32, flags & thirds) * thirds,
    ]
    np.testing.assert_array_equal(sums(x), expected)
