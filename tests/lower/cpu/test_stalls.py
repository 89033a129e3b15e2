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


def test_a_long_critical_section_while_another_warp_wants_the_lock():
    @lw.kernel(block=64, grid=1)
    def locked(steps: i64, lock: Out[i32, 1], work: Out[i64, 1]) -> None:
        done = lw.lane_idx != 0
        while not done:
            if lw.atomic_cas(lock, 0, 0, 1) == 0:
                step = lw.warp_idx * steps
                while step < steps:
                    step += 1 + lw.atomic_load(work, 0) * 0
                    lw.nanosleep(1_000_000)
                lw.atomic_add(work, 0, 1)
                lw.atomic_store(lock, 0, 0)
                done = True

    assert detect_stalls(checked := checked_ir(locked)) is not checked
    same(locked(1500)[1], [2])


def test_a_look_back_and_a_lock_over_many_blocks():
    @lw.kernel(block=32, grid=n)
    def scan(x: Array[i64, n], status: Out[i64, n], ticket: Out[i64, 1], lock: Out[i32, 1], total: Out[i64, 1]) -> None:
        if lw.thread_idx.x == 0:
            own = lw.atomic_add(ticket, 0, 1)
            lw.atomic_store(status, own, x[own] << 2 | 1)
            other, prefix = own - 1, x[own]
            while other >= 0:
                word = lw.atomic_load(status, other)
                if word != 0:
                    prefix += word >> 2
                    other = -1 if word & 2 != 0 else other - 1
            lw.atomic_store(status, own, prefix << 2 | 2)
            while lw.atomic_cas(lock, 0, 0, 1) != 0:
                pass
            lw.thread_fence()
            total[0] += x[own]
            lw.atomic_store(lock, 0, 0)

    assert not lw.check(scan).warnings
    status, _, _, total = scan(x := np.arange(50_000))
    same(status >> 2, x.cumsum())
    same(total, [x.sum()])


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
