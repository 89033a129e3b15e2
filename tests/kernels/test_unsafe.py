"""`lw.unsafe`: collectives under masks that the user writes."""

import numpy as np
from support.expect import ints, refused, same

import lanewise as lw
from lanewise import Array, Out, f64, i32, i64, u32, u64
from lanewise import unsafe as raw


@lw.kernel(block=128, grid=1)
def under_a_branch(x: Array[i32, 128], out: Out[i64, 11, 128]) -> None:
    t = lw.thread_idx.x
    v = x[t]
    mask = raw.warp_ballot(-1, v % 3 != 0)
    if v % 3 != 0:
        out[0, t] = i64(raw.warp_active_mask())
        out[1, t] = raw.warp_reduce_add(mask, v)
        out[2, t] = raw.warp_reduce_min(mask, v)
        out[3, t] = raw.warp_reduce_max(mask, i64(v) << 32) >> 32
        out[4, t] = raw.warp_reduce_and(mask, v | 6)
        out[5, t] = raw.warp_reduce_or(mask, v & 65)
        out[6, t] = raw.warp_reduce_xor(mask, v)
        out[7, t] = raw.warp_any(mask, v % 3 == 0) + 2 * raw.warp_all(mask, v % 3 != 0)
        out[8, t] = i64(raw.warp_match_any(mask, v % 3))
        out[9, t] = raw.warp_match_all(mask, v % 3) + 2 * raw.warp_match_all(mask, v % 3 > 0)
        out[10, t] = raw.warp_shfl(mask, v, lw.ctz(mask))


def expected_under_a_branch(x, width):
    def bits(flags):
        return (flags.astype(np.uint64) << np.arange(width, dtype=np.uint64)).sum().astype(np.int64)

    out = np.zeros((11, 128), np.int64)
    for t in np.flatnonzero(x % 3):
        warp = x[t // width * width :][:width]
        v = warp[warp % 3 != 0]
        folds = np.bitwise_and.reduce(v | 6), np.bitwise_or.reduce(v & 65), np.bitwise_xor.reduce(v)
        out[:, t] = bits(warp % 3 != 0), v.sum(), v.min(), v.max(), *folds, 2, bits(warp % 3 == x[t] % 3), 2, v[0]
    return out


def test_collectives_of_the_lanes_that_took_a_branch(target):
    x = ints(128)
    same(under_a_branch(x), expected_under_a_branch(x, 32))


def test_masks_of_64_lanes(host_target):
    x = ints(128)
    with lw.target(host_target, warp_size=64):
        same(under_a_branch(x), expected_under_a_branch(x, 64))


def test_shuffles_and_two_masks_in_one_call(target):
    @lw.kernel(block=32, grid=1)
    def moves(out: Out[f64, 6, 32], votes: Out[u32, 32]) -> None:
        t = lw.thread_idx.x
        v = f64(t) + 0.1
        out[0, t] = raw.warp_shfl_up(0xFFFFFFFF, v, 3)
        out[1, t] = raw.warp_shfl_down(0xFFFFFFFF, v, 3)
        out[2, t] = raw.warp_shfl(0xFFFFFFFF, v, t + 33)
        half = u64(0xFFFF) << (t // 16 * 16)
        out[3, t] = raw.warp_shfl_xor(half, v, 5)
        out[4, t] = raw.warp_reduce_max(half, v)
        out[5, t] = raw.warp_reduce_add(half, i32(t))
        votes[t] = raw.warp_ballot(half, t % 2 == 0)

    t = np.arange(32)
    out, votes = moves()
    same(out[:5], np.array([np.where(t < 3, t, t - 3), np.where(t > 28, t, t + 3), (t + 1) % 32, t ^ 5, t | 15]) + 0.1)
    same(out[5], np.repeat([120, 376], 16))
    same(votes, np.repeat([0x5555, 0x55550000], 16))


def test_a_mask_that_is_not_worked_out_is_unproved():
    @lw.kernel(block=32, grid=1)
    def total(mask: u64, out: Out[i32, 32]) -> None:
        out[lw.thread_idx.x] = raw.warp_reduce_add(mask, i32(1))  # refused

    report = lw.check(total)
    assert not report.warnings and [each.code for each in report.unproved] == ["unproved"]
    with refused("unproved"):
        lw.check(total.options(strict=True))


def test_values_from_absent_lanes_that_are_dropped(target):
    n = lw.size("n")

    @lw.kernel(block=64, threads=n)
    def totals(x: Array[i32, n], out: Out[i32, 3, n]) -> None:
        i = lw.global_idx.x
        mask = raw.warp_ballot(0xFFFFFFFF, i < n)
        if i < n:
            here, a, b = lw.active_lanes(), x[i], x[i]
            for step in (1, 2, 4, 8, 16):
                below, beside = raw.warp_shfl_down(mask, a, step), here.shuffle_xor(b, step)
                a += below if i + step < n and lw.lane_idx + step < 32 else 0
                b = max(b, beside) if i ^ step < n else b
            out[0, i], out[1, i], out[2, i] = a, raw.warp_shfl(mask, b, 0), raw.warp_shfl_up(mask, x[i], 1)

    x = ints(107)
    warps = np.split(x, [32, 64, 96])
    rows = [(warp[::-1].cumsum()[::-1], np.full_like(warp, warp.max()), np.r_[warp[0], warp[:-1]]) for warp in warps]
    same(totals(x), np.concatenate(rows, axis=1))
