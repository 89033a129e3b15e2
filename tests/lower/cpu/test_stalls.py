"""A wait that can never end is an error on `cpu`, as on `debug`, and one that can is left alone."""

import threading

import numpy as np
import pytest
from support.expect import fails, same
from support.ir import checked_ir

import lanewise as lw
from lanewise import Array, Mut, Out, i32, i64
from lanewise.lower.cpu.stalls import detect_stalls

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
n = lw.size("n")
MORE_THAN_ANY_POOL = 4096


@lw.kernel(block=64, grid=n)
def grid_barrier(out: Out[i32, n], arrived: Out[i64, 1]) -> None:
    if lw.thread_idx.x == 0:
        lw.atomic_add(arrived, 0, 1)
        while lw.atomic_load(arrived, 0) < n:
            pass
        out[lw.block_idx.x] = 1
    lw.sync_threads()


def test_a_barrier_across_more_blocks_than_can_run(host_target):
    with fails(lw.KernelError, "deadlock", "thread 0 of block .* waits for `arrived`") as caught:
        grid_barrier(np.zeros(MORE_THAN_ANY_POOL, np.int32))
    assert "atomic_load" in caught.value.diagnostic.span.text
    grid_barrier(out := np.zeros(1, np.int32))
    same(out, [1])


def test_one_block_waits_for_a_flag_that_the_others_never_set(host_target):
    @lw.kernel(block=96, grid=n)
    def forgotten(ready: Mut[i32, n]) -> None:
        seen = lw.shared(i32, 1)
        if lw.block_idx.x == 0:
            while True:
                if lw.thread_idx.x == 0:
                    seen[0] = lw.atomic_add(ready, 0, 0)
                lw.sync_threads()
                if seen[0] != 0:
                    break
                lw.sync_threads()
        elif lw.thread_idx.x == 0:
            lw.atomic_store(ready, lw.block_idx.x, 1)

    with fails(lw.KernelError, "deadlock"):
        forgotten(np.zeros(MORE_THAN_ANY_POOL, np.int32))


def test_a_lock_that_lanes_of_one_warp_contend_for(host_target):
    @lw.kernel(block=32, grid=1)
    def locked(lock: Out[i32, 1], total: Out[i32, 1]) -> None:
        while lw.atomic_exchange(lock, 0, 1) != 0:
            lw.nanosleep(10)
        lw.atomic_add(total, 0, 1)
        lw.atomic_store(lock, 0, 0)

    with fails(lw.KernelError, "deadlock"):
        locked()


def test_a_long_wait_for_a_block_that_is_running():
    """The first block runs for longer than the pool's second of grace."""

    @lw.kernel(block=32, grid=n)
    def slow_first(ticks: i64, order: Out[i64, n], ticket: Out[i64, 1], serving: Out[i64, 1]) -> None:
        if lw.thread_idx.x == 0:
            own, start = lw.atomic_add(ticket, 0, 1), lw.clock()
            while own == 0 and lw.clock() - start < ticks:
                lw.nanosleep(1_000_000)
            while lw.atomic_load(serving, 0) != own:
                pass
            order[own] = own
            lw.atomic_store(serving, 0, own + 1)

    slow_first(1_300_000_000, order := np.zeros(64, np.int64))
    same(order, np.arange(64))


def test_a_wait_for_the_host_is_left_alone():
    @lw.kernel(block=1, grid=1)
    def listen(flag: Mut[i32, 1], heard: Out[i32, 1]) -> None:
        while lw.atomic_load(flag, 0) == 0:
            pass
        heard[0] = 1

    checked, flag = checked_ir(listen), np.zeros(1, np.int32)
    assert detect_stalls(checked) is checked
    threading.Timer(0.05, flag.fill, [1]).start()
    same(listen(flag), [1])


def test_loops_that_always_advance_pay_nothing():
    @lw.kernel(threads=n)
    def insert(keys: Array[i32, n], table: Mut[i32, 1024], top: Mut[i32, 1]) -> None:
        i = lw.global_idx.x
        if i < n:
            slot = keys[i] % 1024
            while lw.atomic_cas(table, slot, 0, keys[i]) != 0:
                slot = (slot + 1) % 1024
            old = lw.atomic_load(top, 0)
            while True:
                found = lw.atomic_cas(top, 0, old, old * 3 + 1)
                if found == old:
                    break
                old = found

    checked = checked_ir(insert)
    assert detect_stalls(checked) is checked
