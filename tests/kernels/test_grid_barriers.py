"""`lw.grid().sync()` on every target: what lives across it, where it may stand, and the races that it leaves."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, refused, same
from support.verdicts import unchecked

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32

n, m = lw.sizes("n m")


@lw.kernel(block=32, grid=n, strict=True)
def centre(x: Mut[f32, n, 32], total: Out[f32, 1]) -> None:
    v = x[lw.block_idx.x, lw.lane_idx]
    lw.atomic_add(total, 0, v)
    lw.grid().sync()
    x[lw.block_idx.x, lw.lane_idx] = v - total[0] / (32 * n)


def test_a_total_is_read_after_the_barrier(target):
    for blocks in (1, 11):
        centre(x := floats(blocks, 32))
        close(x, floats(blocks, 32) - floats(blocks, 32).mean())


def test_the_host_takes_any_number_of_blocks(host_target):
    centre(x := floats(700, 32))
    close(x, floats(700, 32) - floats(700, 32).mean())


def test_a_grid_that_cannot_be_resident_is_refused_at_the_call(gpu):
    x = floats(9000, 32)
    with lw.target("cuda"), fails(lw.TargetError, "unsupported-device", "9,000 blocks must run at once"):
        centre(x)
    same(x, floats(9000, 32))


def rotations(syncs_twice=True):
    @lw.kernel(block=32, grid=n, strict=syncs_twice)
    def rotate(x: Mut[i32, n, 32], steps: i32) -> None:
        b, t, grid = lw.block_idx.x, lw.thread_idx.x, lw.grid()
        for step in range(steps):
            v = x[(b + 1) % n, t]  # refused
            grid.sync()
            x[b, t] = v + i32(step)
            if syncs_twice:
                grid.sync()

    return rotate


def test_barriers_in_a_loop_order_the_blocks(target):
    rotate = rotations()
    for steps in (0, 1, 4):
        rotate(x := ints(5, 32), steps)
        same(x, np.roll(ints(5, 32), -steps, 0) + sum(range(steps)))


def test_a_missing_barrier_is_found_before_the_run_and_in_it(host_target):
    with pytest.warns(lw.CheckWarning, match="grid..\\.sync"), fails(lw.KernelError, "data-race"):
        rotations(syncs_twice=False)(ints(5, 32), 3)


def test_a_race_within_one_phase_is_refused():
    @lw.kernel(block=1, grid=n)
    def f(x: Mut[i32, n]) -> None:
        lw.grid().sync()
        x[lw.block_idx.x] = x[0] + 1  # refused

    with refused("data-race"):
        lw.check(f)


def test_shared_and_local_arrays_and_variables_live_across_it(target):
    @lw.kernel(block=(8, 8), grid=(2, 2))
    def f(x: Array[i32, 2, 2, 8, 8], board: Out[i32, 2, 2], y: Out[i32, 2, 2, 8, 8], rounds: i32) -> None:
        (i, j), (p, q) = (lw.thread_idx.y, lw.thread_idx.x), (lw.block_idx.y, lw.block_idx.x)
        tile, own = lw.shared(i32, 8, 8), lw.local(i32, 4)
        v, seen, done = x[p, q, i, j], i32(0), 0
        tile[i, j], own[v & 3] = v, v
        total = lw.block().reduce_sum(v)
        while True:
            if done % 2 == 0:
                if i + j == 0:
                    board[p, q] = total + i32(done)
                lw.grid().sync()
                seen += board[1 - p, q]
            done += 1
            for k in range(2):
                lw.grid().sync()
                if k == 1 or done == 2:
                    break
                own[k] += 1
            if done >= rounds:
                break
        y[p, q, i, j] = tile[j, i] + seen + own[0] + own[1] + own[2] + own[3]

    x = ints(2, 2, 8, 8)
    others = x.sum(axis=(2, 3))[::-1, :, None, None]
    same(f(x, rounds=3)[1], x.transpose(0, 1, 3, 2) + 2 * others + 2 + x + 2)


def test_a_loop_may_end_on_a_flag_that_any_block_sets(target):
    @lw.kernel(block=32, grid=3, strict=True)
    def halve(x: Mut[i32, 96], busy: Out[i32, n], rounds: Out[i32, 1]) -> None:
        i = lw.global_idx.x
        for step in range(n):
            if x[i] > 0:
                x[i] >>= 1
                busy[step] = 1
            lw.grid().sync()
            if busy[step] == 0:
                if i == 0:
                    rounds[0] = i32(step)
                return

    x = ints(96, low=0, high=20)
    x[70] = 1000
    assert halve(x, np.zeros(32, np.int32))[1][0] == (1000).bit_length()


@pytest.mark.parametrize("how", ["branch", "return", "range", "ticket", "shared"])
def test_blocks_that_may_miss_it_are_refused(how):
    @lw.kernel(block=1, grid=4)
    def f(x: Mut[i32, 4]) -> None:
        b, s = lw.block_idx.x, lw.shared(i32, 1)
        s[0] = x[b]
        if how == "return" and b == 3:
            return
        trips = b if how == "range" else lw.atomic_add(x, b, 1) if how == "ticket" else s[0] if how == "shared" else 1
        for _ in range(trips):
            if how != "branch" or b > 0:
                lw.grid().sync()  # refused

    with refused("divergent-barrier"):
        lw.check(f)
    with unchecked(), lw.target("debug"), fails(lw.KernelError, "divergent-barrier"):
        f(np.arange(4, dtype=np.int32))


def test_a_failed_check_hangs_no_block(target):
    @lw.kernel(block=32, grid=2)
    def f(x: Array[i32, 64], where: Array[i32, 64], y: Out[i32, 64], steps: Array[i32, 1]) -> None:
        i = lw.global_idx.x
        for _ in range(steps[0]):
            y[i] += x[where[i]]
            lw.grid().sync()

    where = np.arange(64, dtype=np.int32)
    where[40] = 99
    with fails(lw.KernelError, "out-of-bounds"):
        f(ints(64), where, steps=np.array([1 << 30], np.int32))


def test_it_may_be_a_step_of_a_sequence(target):
    @lw.kernel(block=32, grid=n)
    def shares(x: Array[f32, n, 32], total: Out[f32, 1], y: Out[f32, n, 32]) -> None:
        v = x[lw.block_idx.x, lw.lane_idx]
        lw.atomic_add(total, 0, v)
        lw.grid().sync()
        y[lw.block_idx.x, lw.lane_idx] = v / total[0]

    steps = [lw.step(shares, x="x", total="total", y="y")]
    sequence = lw.Sequence(inputs={"x": Array[f32, n, 32]}, steps=steps, outputs=["y"])
    for blocks in (3, 3, 5):
        x = floats(blocks, 32, low=1, high=2)
        close(np.asarray(sequence.run(x=x)["y"]) * x.sum(), x)


def test_each_phase_is_printed():
    assert centre.source("schedule").count("Phase") == 2
