"""Handles are linear on every path, and pass through helpers and loops."""

import numpy as np
from support.expect import ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, i32

one_warp = lw.kernel(block=32, grid=1)
LANES = np.arange(32)


@lw.func
def split(warp: lw.Warp[lw.All]) -> tuple[lw.Warp[lw.Even], lw.Warp[lw.Odd]]:
    return warp.diverge_even_odd()


@lw.func
def total(group, v):
    return group.reduce_sum(v)


def test_helpers_borrow_split_and_return_handles(target):
    @lw.func
    def quarter_rank(lanes: lw.Warp[lw.Even & lw.HighHalf]):
        return lanes.rank + 100 * lanes.size

    @one_warp
    def k(x: Array[i32, 32], out: Out[i32, 32], ranks: Out[i32, 32]) -> None:
        t = lw.thread_idx.x
        evens, odds = split(lw.warp())
        if evens:
            low, high = evens.diverge_halves()
            if high:
                out[t], ranks[t] = total(high, x[t]), i32(quarter_rank(high))
            evens = lw.merge(high, low)
            out[t] += total(evens, 1 + 0 * x[t])
        out[t] += total(lw.merge(evens, odds), x[t])

    x, chosen = ints(32), (LANES % 2 == 0) & (LANES >= 16)
    out, ranks = k(x)
    same(out, chosen * x[chosen].sum() + 16 * (LANES % 2 == 0) + x.sum())
    same(ranks, chosen * (800 + (LANES - 16) // 2))


def test_a_split_in_every_turn(target):
    @one_warp
    def k(x: Mut[i32, 32], turns: i32) -> None:
        t, warp = lw.thread_idx.x, lw.warp()
        v = x[t]
        for _ in range(turns):
            positive, rest = warp.diverge(v > 0)
            if positive:
                v -= positive.reduce_min(v)
            warp = lw.merge(positive, rest)
        x[t] = v + lw.with_diverged(warp, v > 0, lambda g: i32(g.size), lambda g: g.reduce_max(v)) + warp.reduce_sum(v)

    x = ints(32)
    v = x.copy()
    for _ in range(3):
        v[v > 0] -= v[v > 0].min()
    k(x, 3)
    same(x, v + np.where(v > 0, (v > 0).sum(), 0) + v.sum())


def test_lane_masks(target):
    @one_warp
    def k(x: Array[i32, 32], out: Out[i32, 32, 5], bits: Out[lw.u64, 32]) -> None:
        t, tile = lw.thread_idx.x, lw.warp().tile(16)
        mask = tile.ballot(x[t] > 0)
        odd = tile.ballot(t % 2)
        out[t, 0], out[t, 1], out[t, 2] = (~mask).count(), (mask & odd).first(), mask.count_below()
        out[t, 3], out[t, 4] = mask.has(3), (mask ^ mask).first() if mask | odd else 9
        bits[t] = mask.bits

    x = ints(32)
    votes = (x > 0).reshape(2, 16)
    out, bits = k(x)
    each_tile = np.array([(~votes).sum(1), (votes & (LANES[:16] % 2 == 1)).argmax(1), votes[:, 3], [-1, -1]])
    same(out[:, [0, 1, 3, 4]].T, each_tile.repeat(16, axis=1))
    same(out[:, 2], (votes.cumsum(1) - votes).ravel())
    same(bits, (votes << LANES[:16]).sum(1).repeat(16))


def test_a_loop_that_consumes_its_handle():
    @one_warp
    def k(turns: i32) -> None:
        warp = lw.warp()
        for _ in range(turns):
            a, b = warp.diverge_halves()  # refused
            lw.merge(a, b)

    with refused("consumed-handle"):
        lw.check(k)


def test_a_handle_consumed_on_one_path():
    @one_warp
    def k(flag: bool) -> None:
        warp = lw.warp()
        if flag:
            lw.merge(*warp.diverge_halves())
        warp.sync()  # refused

    with refused("consumed-handle"):
        lw.check(k)


def test_a_helper_takes_the_handle_that_it_splits():
    @one_warp
    def k() -> None:
        warp = lw.warp()
        lw.merge(*split(warp))
        warp.sync()  # refused

    with refused("consumed-handle"):
        lw.check(k)


def test_tiles_rest_while_the_warp_is_split():
    @one_warp
    def k() -> None:
        tile = lw.warp().tile(4)
        with lw.warp().diverged(lw.lane_idx < 3):
            tile.sync()  # refused
        tile.sync()

    with refused("consumed-handle") as caught:
        lw.check(k)
    assert len(caught.value.diagnostics) == 1


def test_a_half_after_its_with():
    @one_warp
    def k() -> None:
        with lw.warp().diverged(lw.lane_idx < 3) as (few, _):
            pass
        if few:  # refused
            few.sync()

    with refused("consumed-handle"):
        lw.check(k)


def test_every_way_out_of_a_split_merges():
    @one_warp
    def returns(flag: bool) -> None:
        a, b = lw.warp().diverge_halves()
        if flag:
            return  # refused
        lw.merge(a, b)

    @one_warp
    def continues(turns: i32) -> None:
        for j in range(turns):
            a, b = lw.warp().diverge_halves()
            if j == 1:
                continue  # refused
            lw.merge(a, b)

    @one_warp
    def breaks(turns: i32) -> None:
        while turns:
            with lw.warp().diverged(lw.lane_idx < 3):
                break  # refused

    @one_warp
    def merges_on_one_side(flag: bool) -> None:
        a, b = lw.warp().diverge_halves()  # refused
        if flag:
            lw.merge(a, b)

    for kernel in (returns, continues, breaks, merges_on_one_side):
        with refused("unmerged-warp"):
            lw.check(kernel)


def test_a_half_is_not_merged_with_itself():
    @one_warp
    def k() -> None:
        a, _ = lw.warp().diverge_halves()
        lw.merge(a, a)  # refused

    with refused("merge-mismatch"):
        lw.check(k)


def test_a_half_is_not_a_whole_warp():
    @one_warp
    def k() -> None:
        a, b = lw.warp().diverge_halves()
        split(a)  # refused
        lw.merge(a, b)

    with refused("type-mismatch"):
        lw.check(k)
