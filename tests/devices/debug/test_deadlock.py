"""Loops that can never end, and long ones that can."""

import numpy as np
import pytest
from support.expect import same
from support.sanitizer import reported

import lanewise as lw
from lanewise import Out, i32


@pytest.mark.parametrize("setter", [1, 100], ids=["same-warp", "another-warp"])
def test_waiting_for_a_thread_of_the_same_block(setter):
    @lw.kernel(block=128, grid=1)
    def wait(setter: i32, flag: Out[i32, 2]) -> None:
        if lw.thread_idx.x == 0:
            tries = i32(0)
            while lw.atomic_load(flag, 0) == 0:  # here
                tries += 1
                lw.nanosleep(10)
        if lw.thread_idx.x == setter:
            lw.atomic_store(flag, 0, 1)  # there

    with reported("deadlock", "thread 0 of block 0 waits for `flag`"):
        wait(setter)


def test_a_lock_that_a_whole_warp_wants():
    @lw.kernel(block=64, grid=1)
    def locked(lock: Out[i32, 1], total: Out[i32, 1]) -> None:
        while lw.atomic_cas(lock, 0, 0, 1) != 0:  # here
            pass
        lw.atomic_add(total, 0, 1)
        lw.atomic_store(lock, 0, 0)  # there

    with reported("deadlock", "thread 1 of block 0 waits, with 62 more.*thread 0 of block 0 cannot go on"):
        locked()


def test_a_block_may_wait_only_for_one_that_has_started():
    @lw.kernel(block=32, grid=4, allow=["deadlock"])
    def chain(step: i32, ready: Out[i32, 4]) -> None:
        other = lw.block_idx.x + step
        if lw.thread_idx.x == 0:
            found = i32(0)
            while 0 <= other < 4 and found == 0:
                found = lw.atomic_load(ready, other)  # here
            lw.atomic_store(ready, lw.block_idx.x, found + 1)  # there

    same(chain(-1), [1, 2, 3, 4])
    with reported("deadlock", "only if it has already started"):
        chain(1)


def test_a_loop_that_goes_round_in_a_circle():
    @lw.kernel(block=32, grid=1)
    def circle(goal: i32, out: Out[i32, 32]) -> None:
        at = i32(0)
        while at != goal:  # here
            at = (at + 2) % 10
        out[lw.thread_idx.x] = at

    same(circle(8), np.full(32, 8))
    with reported("deadlock", "never ends"):
        circle(7)


def test_long_loops_that_make_progress_only_in_memory_or_give_up():
    @lw.kernel(block=32, grid=1)
    def patient(counts: Out[i32, 32], flag: Out[i32, 1]) -> None:
        while counts[lw.thread_idx.x] < 600:
            counts[lw.thread_idx.x] += 1
        tries = 0
        while lw.atomic_load(flag, 0) == 0 and tries < 600:
            tries += 1

    same(patient()[0], np.full(32, 600))
