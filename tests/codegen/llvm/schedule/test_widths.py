"""Kernels give the same results at every vector width, and keep a whole warp where its lanes are tied."""

import numpy as np
import pytest
from fuzz.kernels import random_kernel
from fuzz.trials import try_kernel
from support.expect import same
from support.ir import lowered_ir
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, Out, f64, i32
from lanewise.codegen.llvm.source import schedule_of

n = lw.size("n")
WIDTHS = (1, 2, 4, 8, 16, 32)


@pytest.mark.parametrize("width", WIDTHS)
def test_random_kernels_agree_with_debug(width):
    with forced(width=width, serial_lanes=width // 2) as schedules:
        # Every fifth seed gives a kernel without collectives.
        for seed in range(100 * width, 100 * width + 15, 5):
            outcome = try_kernel(random_kernel(seed)[0], ["cpu"])
            assert not outcome.is_fault, f"seed {seed}: {outcome.summary}\n{outcome.detail}"
    assert {schedule.width for schedule in schedules} == {width}


@lw.kernel(block=(10, 5), grid=lw.cdiv(n, 50))
def mirrored_sums(x: Array[i32, n], rounds: i32, out: Mut[i32, n], votes: Out[i32, 1]):
    t, held, mine = lw.thread_idx.y * 10 + lw.thread_idx.x, lw.shared(i32, 50), lw.local(i32, 3)
    i = lw.block_idx.x * 50 + t
    mine[t % 3] = x[i] if i < n else 0
    for _ in range(rounds):
        held[t] = mine[t % 3]
        lw.sync_threads()
        mine[t % 3] += held[49 - t]
        lw.sync_threads()
    odd = lw.sync_threads_count(mine[t % 3] > 20)
    if t == 49:
        lw.atomic_add(votes, 0, odd)
    if i < n:
        out[i] = mine[0] + mine[1] + mine[2]


@pytest.mark.parametrize("width", WIDTHS)
def test_barriers_votes_and_local_arrays(width):
    x, out = np.random.default_rng(0).integers(0, 20, 123, np.int32), np.zeros(123, np.int32)
    blocks = np.pad(x, (0, 27)).reshape(3, 50)
    expected = 2 * (blocks + blocks[:, ::-1])
    with forced(width=width) as schedules:
        same(mirrored_sums.options()(x, 2, out), [(expected > 20).sum()])
    same(out, expected.ravel()[:123])
    assert schedules[0].width == width


@pytest.mark.parametrize("width", [1, 8])
def test_a_failure_names_its_thread(width):
    @lw.kernel(block=64, threads=n)
    def follow(at: Array[i32, n], out: Out[i32, n]):
        i = lw.global_idx.x
        if i < n:
            out[i] = at[at[i]]

    at = np.zeros(200, np.int32)
    at[109] = 200
    with forced(width=width), pytest.raises(lw.KernelError, match=r"thread 45 of block 1 reads at\[200\]"):
        follow(at)


def test_doubles_that_would_spill_in_a_divergent_loop_get_half_a_warp(machine):
    @lw.kernel(threads=n)
    def escape(c: Array[f64, 2, n], out: Out[i32, n]):
        i = lw.global_idx.x
        if i < n:
            p, q, x, y, count = c[0, i], c[1, i], f64(0), f64(0), i32(0)
            while count < 9 and x + y < 100:
                x, y, count = x + p, y + q, count + 1
            out[i] = count

    c = np.random.default_rng(0).integers(1, 40, (2, 70)).astype(np.float64)
    same(escape(c), np.minimum(np.ceil(100 / c.sum(0)), 9))
    assert schedule_of(lowered_ir(escape, "cpu"), machine).width == {512: 32, 256: 16, 128: 8}[machine.vector_bits]


def test_a_collective_keeps_the_whole_warp():
    @lw.kernel(block=32, grid=1)
    def total(out: Out[i32, 32]):
        out[lw.lane_idx] = lw.warp().reduce_sum(i32(lw.lane_idx))

    with forced(width=4) as schedules:
        same(total(), [496] * 32)
    assert schedules[0].width == 32


@pytest.mark.parametrize("width", [1, 2, 4])
def test_tickets_in_very_narrow_vectors(width):
    @lw.kernel(block=32, threads=n)
    def keep_odd(x: Array[i32, n], count: Out[i32, 1], kept: Out[i32, n]):
        i = lw.global_idx.x
        if i < n and x[i] % 2 == 1:
            kept[lw.atomic_add(count, 0, 1)] = x[i]

    x = np.random.default_rng(0).integers(1, 50, 101, np.int32)
    with forced(width=width):
        count, kept = keep_odd(x)
    same(count, [(x % 2).sum()])
    same(np.sort(kept), np.sort(x * (x % 2)))
