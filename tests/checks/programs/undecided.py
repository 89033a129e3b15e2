"""Kernels that are accepted but not proved. Each comment gives the code, and words of the message."""

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64

n, m, k = lw.sizes("n m k")


@lw.kernel(threads=n)
def gather(x: Array[f32, m], at: Array[i64, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = x[at[i]]  # unproved: it depends on the contents of `at`


@lw.kernel(threads=n)
def scatter(x: Array[f32, n], at: Array[lw.Index[m], n], y: Mut[f32, m]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[at[i]] = x[i]  # unproved: race on `y`: it depends on the contents of `at`


@lw.kernel(threads=n)
def a_count_of_its_own(y: Mut[f32, n], count: i32) -> None:
    i = lw.global_idx.x
    if i < count:
        y[i] = 1.0  # unproved: it depends on the argument `count`


@lw.kernel(threads=n)
def an_offset_that_may_wrap(x: Array[f32, n], offset: i64, y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n and offset >= 0 and i + offset < n:
        y[i] = x[i + offset]  # unproved: it depends on the argument `offset`


@lw.kernel(threads=n)
def an_assertion_is_not_assumed(x: Array[f32, m], at: Array[i64, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        assert 0 <= at[i] < m
        y[i] = x[at[i]]  # unproved: it depends on the contents of `at`


@lw.kernel(block=1, grid=1)
def an_empty_array(x: Array[f32, n], y: Out[f32, 1]) -> None:
    y[0] = x[0]  # unproved: it fails where `n` is 0


@lw.kernel
def the_grid_comes_with_the_call(y: Mut[f32, n]) -> None:
    y[lw.global_idx.x] = 1.0  # unproved: the grid given at the call


@lw.kernel(threads=n)
def the_last_match(x: Array[f32, n], at: Out[i64, 1]) -> None:
    i = lw.global_idx.x
    if i < n and x[i] == 0.0:
        at[0] = i  # possible-race: with n = 2, threads 0 and 1 both write at[0]


@lw.kernel(threads=n)
def append(x: Array[f32, n], count: Out[i32, 1], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n and x[i] > 0.0:
        y[lw.atomic_add(count, 0, 1)] = x[i]  # unproved: it depends on the result of an atomic on `count`


@lw.kernel(block=32, grid=k)
def the_last_block_adds_up(parts: Mut[f32, k], done: Mut[i32, 1], y: Out[f32, 1]) -> None:
    if lw.thread_idx.x == 0:
        parts[lw.block_idx.x] = 1.0
        lw.thread_fence()
        if lw.atomic_add(done, 0, 1) == k - 1:
            lw.thread_fence()
            for j in range(k):
                y[0] += parts[j]  # unproved: it may be ordered by atomics and fences


@lw.kernel(block=32, grid=2, allow=["deadlock"])
def a_flag_publishes(data: Mut[f32, 1], flag: Mut[i32, 1], y: Out[f32, 1]) -> None:
    if lw.global_idx.x == 0:
        data[0] = 1.0
        lw.atomic_store(flag, 0, 1)
    if lw.global_idx.x == 32:
        while lw.atomic_load(flag, 0) == 0:
            pass
        y[0] = data[0]  # unproved: it may be ordered by atomics and fences


@lw.kernel(threads=n, allow=["data-race"])
def allowed_to_race(x: Array[f32, n], y: Out[f32, 1]) -> None:
    if lw.global_idx.x < n:
        y[0] = x[lw.global_idx.x]  # unproved: `data-race` is allowed


@lw.kernel(threads=n, allow=["out-of-bounds"])
def allowed_to_overrun(y: Out[f32, n]) -> None:
    y[lw.global_idx.x] = 1.0  # unproved: `out-of-bounds` is allowed


@lw.kernel(threads=n)
def sparse_rows(starts: Array[i64, n + 1], values: Array[f32, k], y: Out[f32, n]) -> None:
    row = lw.global_idx.x
    if row < n:
        for j in range(starts[row], starts[row + 1]):
            y[row] += values[j]  # unproved: it depends on the contents of `starts`


@lw.kernel(block=64, grid=1)
def a_barrier_that_an_argument_chooses(x: Mut[f32, 64], wait: bool) -> None:
    s, t = lw.shared(f32, 64), lw.thread_idx.x
    s[t] = x[t]
    if wait:
        lw.sync_threads()
    x[t] = s[63 - t]  # possible-race: threads 0 and 63 both touch s[0]


@lw.kernel(block=32, grid=2)
def a_high_power(x: Array[i32, 1], y: Out[i64, 64]) -> None:
    for at in range(i64(x[0]) ** 60):
        y[lw.global_idx.x] += x[at]  # unproved: cannot prove that `x[at]` is in bounds
