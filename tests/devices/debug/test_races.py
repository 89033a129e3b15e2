"""Races within a block and between blocks, and each thing that orders two accesses."""

import numpy as np
import pytest
from support.expect import same
from support.sanitizer import reported

import lanewise as lw
from lanewise import Array, Mut, Out, i32, u8

n = lw.size("n")
unproved = lw.kernel(block=128, grid=1, allow=["data-race"])
THREADS = np.arange(128)


def test_two_stores_race_only_if_their_values_differ():
    @lw.kernel(block=64, threads=n)
    def scatter(where: Array[i32, n], what: Array[i32, n], out: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[where[i]] = what[i]  # here, # there

    where, what = np.arange(200, dtype=np.int32), np.arange(200, dtype=np.int32)
    same(scatter(where, what), what)
    for twin, name in ((9, "thread 9 of block 0"), (130, "thread 2 of block 2")):
        where[twin] = 5
        with reported("data-race", rf"{name} writes out\[5\] and thread 5 of block 0 writes another value"):
            scatter(where, what)
        what[twin] = 5
        assert scatter(where, what)[5] == 5


def test_a_barrier_orders_a_block():
    @unproved
    def reverse(before: bool, after: bool, out: Out[i32, 128]) -> None:
        t = lw.thread_idx.x
        tile = lw.shared(i32, 128)
        tile[t] = i32(t)
        if before:
            lw.sync_threads()
        out[t] = tile[127 - t]
        if after:
            lw.sync_threads()
        tile[t] = 0

    same(reverse(True, True), THREADS[::-1])
    for barriers, text in (((False, True), "reads tile.127. and thread 127"), ((True, False), "writes tile.0. and")):
        with pytest.raises(lw.KernelError, match=f"data-race.*thread 0 of block 0 {text}"):
            reverse(*barriers)


def test_a_barrier_does_not_order_blocks():
    @lw.kernel(block=32, grid=2, allow=["data-race"])
    def relay(out: Out[i32, 2]) -> None:
        if lw.global_idx.x == 3:
            out[0] = 1  # there
        lw.sync_threads()
        if lw.global_idx.x == 40:
            out[1] = out[0]  # here

    with reported("data-race", "thread 8 of block 1 reads out.0. and thread 3 of block 0 writes"):
        relay()


def test_a_sync_orders_only_its_own_group(lanes):
    @unproved
    def swap(bits: i32, whole: bool, out: Out[i32, 128]) -> None:
        t = lw.thread_idx.x
        tile = lw.shared(i32, 128)
        tile[t] = i32(t)  # there
        if whole:
            lw.warp().sync()
        else:
            lw.warp().tile(8).sync()
        out[t] = tile[t ^ bits]  # here

    for whole, width in ((True, lanes), (False, 8)):
        same(swap(width - 1, whole), THREADS ^ (width - 1))
        with reported("data-race", f"thread 0 of block 0 reads .* thread {width} of block 0"):
            swap(width, whole)


def test_syncs_of_different_groups_pass_order_on():
    @unproved
    def relay(second_leg: bool, out: Out[i32, 128]) -> None:
        t = lw.thread_idx.x
        out[t] = i32(t)  # there
        lw.warp().tile(2).sync()
        evens, odds = lw.warp().diverge_even_odd()
        if second_leg and evens:
            evens.sync()
        lw.merge(evens, odds)
        if t == 0:
            out[0] = out[7]  # here

    assert relay(True)[0] == 7
    with reported("data-race", "thread 7 of block 0"):
        relay(False)


def test_other_collectives_order_nothing():
    @unproved
    def hopeful(out: Out[i32, 128]) -> None:
        t = lw.thread_idx.x
        tile = lw.shared(i32, 128)
        tile[t] = i32(t)  # there
        total = lw.warp().reduce_sum(1) + lw.block().reduce_sum(1)
        out[t] = tile[t ^ 1] + i32(total)  # here

    with reported("data-race", "lanes do not run in lockstep"):
        hopeful()


def test_an_atomic_races_with_a_plain_access_but_not_with_an_atomic():
    @unproved
    def count(peek: bool, total: Out[i32, 1], seen: Out[i32, 1]) -> None:
        lw.atomic_add(total, 0, 1)  # there
        if peek and lw.thread_idx.x == 5:
            seen[0] = total[0]  # here

    assert count(False)[0] == [128]
    with reported("data-race", "thread 5 of block 0 reads total.0. and thread 0 of block 0 atomically writes"):
        count(True)


PLAIN, RELEASE, FENCE, BLOCK_FENCE = range(4)


@pytest.mark.parametrize("reader", [100, 128], ids=["same-block", "next-block"])
def test_a_message_needs_a_release_and_an_acquire(reader):
    @lw.kernel(block=128, grid=2, allow=["data-race"])
    def publish(reader: i32, sending: i32, receiving: i32, data: Out[i32, 2], flag: Out[i32, 1]) -> None:
        if lw.global_idx.x == 0:
            data[0] = 42  # there
            if sending == FENCE:
                lw.thread_fence()
            if sending == BLOCK_FENCE:
                lw.thread_fence_block()
            if sending == RELEASE:
                lw.atomic_store(flag, 0, 1)
            else:
                lw.atomic_exchange(flag, 0, 1)
        if lw.global_idx.x == reader:
            arrived = lw.atomic_load(flag, 0) if receiving == RELEASE else lw.atomic_add(flag, 0, 0)
            if receiving == FENCE:
                lw.thread_fence()
            if receiving == BLOCK_FENCE:
                lw.thread_fence_block()
            if arrived:
                data[1] = data[0]  # here

    enough = {RELEASE, FENCE, *([BLOCK_FENCE] if reader < 128 else [])}
    for sending, receiving in np.ndindex(4, 4):
        if {sending, receiving} <= enough:
            same(publish(reader, sending, receiving)[0], [42, 42])
        else:
            with reported("data-race"):
                publish(reader, sending, receiving)


def test_a_release_does_not_cover_what_follows_it():
    @lw.kernel(block=32, grid=2, allow=["data-race"])
    def late(data: Out[i32, 2], flag: Out[i32, 1]) -> None:
        if lw.global_idx.x == 0:
            lw.atomic_store(flag, 0, 1)
            data[0] = 42  # there
        if lw.global_idx.x == 32 and lw.atomic_load(flag, 0):
            data[1] = data[0]  # here

    with reported("data-race"):
        late()


def test_the_last_block_to_finish_may_read_what_all_have_written():
    @lw.kernel(block=64, grid=5)
    def finish(gather: bool, parts: Out[i32, 5, 64], done: Out[i32, 1], total: Out[i32, 64]) -> None:
        t = lw.thread_idx.x
        parts[lw.block_idx.x, t] = i32(t)  # there
        if gather:
            lw.sync_threads()
        ticket = i32(0)
        if t == 0:
            lw.thread_fence()
            ticket = lw.atomic_add(done, 0, 1)
            lw.thread_fence()
        if lw.sync_threads_or(ticket == 4):
            for part in parts:
                total[t] += part[t]  # here

    same(finish(True)[2], 5 * np.arange(64))
    with reported("data-race", "thread 1 of block 4 reads parts.0, 1. and thread 1 of block 0"):
        finish(False)


def test_neighbouring_bytes_and_fields_do_not_race():
    class Pair(lw.Struct):
        small: u8
        large: i32

    @unproved
    def fill(pairs: Mut[Pair, 64], flags: Out[u8, 128]) -> None:
        t = lw.thread_idx.x
        flags[t] = u8(t)
        if t < 64:
            pairs[t] = Pair(small=1, large=pairs[t].large + 1)

    pairs = np.zeros(128, Pair.dtype)
    same(fill(pairs[::-2]), THREADS)
    same(pairs["large"], THREADS % 2)


def test_a_race_through_two_names_for_one_array():
    @lw.kernel(block=32, grid=1, may_alias=[("x", "y")], allow=["data-race"])
    def shift(x: Array[i32, 32], y: Mut[i32, 32]) -> None:
        t = lw.thread_idx.x
        v = x[(t + 1) % 32]  # there
        y[t] = v  # here

    x, y = np.arange(32, dtype=np.int32), np.zeros(32, np.int32)
    shift(x, y)
    same(y, np.roll(x, -1))
    with reported("data-race", "through `x`"):
        shift(x, x)


def test_an_early_access_is_remembered_through_many_later_ones():
    @lw.kernel(block=32, grid=1, allow=["data-race"])
    def busy(turns: i32, out: Out[i32, 33]) -> None:
        t = lw.thread_idx.x
        if t == 7:
            out[32] = 1  # there
        for k in range(turns):
            out[t] += i32(k)
        if t == 8:
            out[t] = out[32]  # here

    with reported("data-race", "thread 8 .* thread 7"):
        busy(1100)


def test_random_accesses_agree_with_a_comparison_of_every_pair(lanes):
    """Each step is a load, a store or an atomic by a few threads, and then perhaps a barrier or a warp's sync."""

    @lw.kernel(block=128, grid=2)
    def replay(kinds: Array[i32, n, 256], cells: Array[i32, n, 256], orders: Array[i32, n], out: Out[i32, 6]) -> None:
        i = lw.global_idx.x
        for step in range(n):
            kind, cell = kinds[step, i], cells[step, i]
            if kind == 1:
                assert out[cell] >= 0
            if kind == 2 or kind == 3:
                out[cell] = kind
            if kind == 4:
                lw.atomic_add(out, cell, 1)
            if orders[step] == 1:
                lw.warp().sync()
            if orders[step] == 2:
                lw.sync_threads()

    def races(a, b):
        between = orders[min(a[0], b[0]) : max(a[0], b[0])]
        ordered = (2 in between and a[1] // 128 == b[1] // 128) or (1 in between and a[1] // lanes == b[1] // lanes)
        return a[1] != b[1] and cells[a] == cells[b] and kinds[a] != kinds[b] and not ordered

    random, verdicts = np.random.default_rng(lanes), []
    for _ in range(80):
        kinds, cells = np.zeros((5, 256), np.int32), random.integers(0, 6, (5, 256), np.int32)
        kinds[random.integers(0, 5, 7), random.choice([0, 0, 1, 1, 40, 70, 130], 7)] = random.integers(1, 5, 7)
        orders = random.integers(0, 3, 5, np.int32)
        accesses = list(map(tuple, np.argwhere(kinds)))
        verdicts.append(any(races(a, b) for a in accesses for b in accesses))
        if verdicts[-1]:
            with pytest.raises(lw.KernelError, match="data-race"):
                replay(kinds, cells, orders)
        else:
            replay(kinds, cells, orders)
    assert 15 < sum(verdicts) < 65


def test_the_block_that_draws_the_last_ticket_may_reset_the_counter():
    @lw.kernel(block=64, grid=3, allow=["data-race"])
    def count(last: i32, done: Mut[i32, 1]) -> None:
        t, is_last = lw.thread_idx.x, False
        if t == 0:
            is_last = lw.atomic_add(done, 0, 1) == last  # here
        if lw.sync_threads_or(is_last) and t == 40:
            done[0] = 0

    done = np.zeros(1, np.int32)
    count(2, done)
    same(done, [0])
    with reported("data-race", "thread 0 of block 2 atomically writes done.0. and thread 40 of block 1 writes it"):
        count(1, done)
