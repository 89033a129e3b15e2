"""Every collective on every kind of group, against the same thing done with lists."""

from itertools import accumulate

import numpy as np
import pytest
from support.expect import floats, ints, refused, same
from support.targets import TARGETS, with_device

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64, u32, u64

PRIME = 10007
COMMON, WITHIN_WARP = 18, 11
"""The columns that `common` and `within_warp` write."""


class Line(lw.Struct):
    slope: i32
    offset: i64


@lw.func
def compose(first, second):
    """Applies one line after the other, which is associative but does not commute."""
    return Line(slope=first.slope * second.slope % PRIME, offset=(first.offset * second.slope + second.offset) % PRIME)


@lw.func
def common(group, v, source, out):
    line = Line(slope=v + 200, offset=v * v + 1)
    total, prefix = group.reduce(compose, line), group.inclusive_scan(compose, line)
    out[0], out[1], out[2], out[3] = total.slope, total.offset, prefix.slope, prefix.offset
    out[4], out[5] = group.rank, group.size
    out[6], out[7] = group.reduce_sum(v), group.reduce_min(f32(v))
    out[8], out[9], out[10] = group.reduce_max(i64(v)), group.reduce_xor(v), group.reduce_or(v)
    out[11], out[12], out[13] = group.inclusive_sum(v), group.exclusive_sum(v), group.exclusive_sum(f64(v))
    out[14], out[15] = group.broadcast((v, v > 0), source)
    out[16], out[17] = group.any(v > 90), group.all(v > -90)


def expected_common(values, source):
    def after(first, second):
        return first[0] * second[0] % PRIME, (first[1] * second[0] + second[1]) % PRIME

    lines = list(accumulate(((v + 200, v * v + 1) for v in values), after))
    chosen = values[source % len(values)]
    reductions = [sum(values), min(values), max(values), np.bitwise_xor.reduce(values), np.bitwise_or.reduce(values)]
    shared = [chosen, chosen > 0, max(values) > 90, min(values) > -90]
    return [
        [*lines[-1], *lines[rank], rank, len(values), *reductions, total, total - v, total - v, *shared]
        for rank, (v, total) in enumerate(zip(values, accumulate(values), strict=True))
    ]


@lw.func
def within_warp(group, v, out):
    key = f32(v % 3) if v % 7 != 0 else f32(np.nan)
    out[0] = group.sort(v)
    out[1], out[2] = group.sort((key, v))
    out[3] = group.sort(f64(key))
    for column, mask in ((4, group.ballot(v > 0)), (6, group.match_any((key, v > 0)))):
        out[column], out[column + 1] = u32(mask.bits), u32(mask.bits >> 32)
    out[8], out[9] = group.match_all((f32(1.5), v < 95)), group.match_all(v)
    out[10] = group.match_any(v % 2 == 0).count_below()


def expected_within_warp(values, lanes):
    def halves(chosen):
        mask = sum(1 << lane for lane, taken in zip(lanes, chosen, strict=True) if taken)
        return mask % 2**32, mask >> 32

    keys = [v % 3 if v % 7 else np.inf for v in values]
    pairs = [(np.nan if key == np.inf else key, v) for key, v in sorted(zip(keys, values, strict=True))]
    kinds = [(key, v > 0) for key, v in zip(keys, values, strict=True)]
    alike = [len({v < 95 for v in values}) == 1, len(set(values)) == 1]
    return [
        [
            *(sorted(values)[rank], *pairs[rank], pairs[rank][0]),
            *halves([v > 0 for v in values]),
            *halves([kind == kinds[rank] for kind in kinds]),
            *alike,
            sum(v % 2 == values[rank] % 2 for v in values[:rank]),
        ]
        for rank in range(len(values))
    ]


@lw.func
def everything(group, v, source, out):
    common(group, v, source, out[:COMMON])
    within_warp(group, v, out[COMMON:])


@lw.func
def on_warp(v, source, out):
    everything(lw.warp(), v, source, out)


@lw.func
def on_tile(v, source, out):
    everything(lw.warp().tile(8), v, source, out)


@lw.func
def on_single_lanes(v, source, out):
    everything(lw.warp().tile(1), v, source, out)


@lw.func
def on_high_odd_lanes(v, source, out):
    low, high = lw.warp().diverge_halves()
    if high:
        evens, odds = high.diverge_even_odd()
        if odds:
            everything(odds, v, source, out)
        high = lw.merge(evens, odds)
    lw.merge(low, high)


@lw.func
def on_run_time_half(v, source, out):
    with lw.warp().diverged(v % 3 == 0) as (_, rest):
        if rest:
            everything(rest, v, source, out)


@lw.func
def on_part_of_tile(v, source, out):
    with lw.warp().tile(4).diverged(v > 0) as (positive, _):
        if positive:
            everything(positive, v, source, out)


@lw.func
def on_active_lanes(v, source, out):
    if v > -50:
        everything(lw.active_lanes(), v, source, out)


# The helper, the width of a tile if that is not the warp, and which lanes are members.
GROUPS = {
    "warp": (on_warp, None, lambda v, lane, width: True),
    "tile": (on_tile, 8, lambda v, lane, width: True),
    "single lanes": (on_single_lanes, 1, lambda v, lane, width: True),
    "high odd lanes": (on_high_odd_lanes, None, lambda v, lane, width: lane % 2 == 1 and lane >= width // 2),
    "run-time half": (on_run_time_half, None, lambda v, lane, width: v % 3 != 0),
    "part of a tile": (on_part_of_tile, 4, lambda v, lane, width: v > 0),
    "active lanes": (on_active_lanes, None, lambda v, lane, width: v > -50),
}


@pytest.fixture(params=[*((name, 32) for name in TARGETS), ("cpu", 64), ("debug", 64)], ids=str)
def warp_size(request):
    name, lanes = request.param
    if name == "cuda":
        request.getfixturevalue("gpu")
    with lw.target(with_device(name), warp_size=lanes):
        yield lanes


@pytest.mark.parametrize("kind", GROUPS)
def test_groups_within_a_warp(warp_size, kind):
    helper, width, is_member = GROUPS[kind]
    width = width or warp_size

    @lw.kernel(block=128, grid=2)
    def run(x: Array[i32, 256], source: i32, out: Out[f64, 256, COMMON + WITHIN_WARP]) -> None:
        helper(x[lw.global_idx.x], source, out[lw.global_idx.x])

    x = ints(256, seed=3)
    x[192:] = 5
    expected = np.zeros((256, COMMON + WITHIN_WARP))
    for start in range(0, 256, width):
        if lanes := [lane for lane in range(width) if is_member(x[start + lane], lane, width)]:
            rows = np.add(start, lanes)
            expected[rows, :COMMON] = expected_common(x[rows].tolist(), 37)
            expected[rows, COMMON:] = expected_within_warp(x[rows].tolist(), lanes)
    same(run(x, 37), expected)


@pytest.mark.parametrize("block", [(1, 1, 1), (8, 1, 1), (64, 1, 1), (5, 6, 6), (1024, 1, 1)], ids=str)
def test_blocks_of_any_shape_in_a_loop(warp_size, block):
    threads = int(np.prod(block))

    @lw.kernel(block=block, grid=2)
    def run(x: Array[i32, 2, 2, threads], turns: i64, out: Out[f64, 2, 2, threads, COMMON]) -> None:
        b, rank = lw.block_idx.x, lw.block().rank
        for turn in range(turns):
            common(lw.block(), x[b, turn, rank], 171 + turn, out[b, turn, rank])

    x = ints(2, 2, threads, seed=threads)
    same(run(x, 2), [[expected_common(row, 171 + turn) for turn, row in enumerate(rows)] for rows in x.tolist()])


def test_shuffles_move_whole_values_and_stop_at_the_ends(warp_size):
    @lw.kernel(block=64, grid=1)
    def run(x: Array[i32, 64], out: Out[f64, 64, 4, 3]) -> None:
        i, tile = lw.thread_idx.x, lw.warp().tile(16)
        value = (x[i], f64(x[i]) / 3, x[i] > 0)
        row = 0
        for moved in (tile.shuffle(value, x[i]), tile.shuffle_xor(value, 5), tile.shuffle_up(value, 3)):
            out[i, row, 0], out[i, row, 1], out[i, row, 2] = moved
            row += 1
        out[i, 3, 0], out[i, 3, 1], out[i, 3, 2] = tile.shuffle_down(value, i % 4)

    x, i = ints(64), np.arange(64)
    lane = i % 16
    sources = [x % 16, lane ^ 5, np.where(lane >= 3, lane - 3, lane), np.where(lane + i % 4 < 16, lane + i % 4, lane)]
    moved = x[i - lane + np.array(sources)].T
    same(run(x), np.stack([moved, moved / 3, moved > 0], axis=-1))


def test_raw_masks_reduce_each_set_of_lanes(warp_size):
    @lw.kernel(block=64, grid=1)
    def run(x: Array[i64, 64], out: Out[i64, 64, 3]) -> None:
        i = lw.thread_idx.x
        peers = lw.warp().match_any(x[i] % 5).bits
        out[i, 0] = lw.unsafe.warp_reduce_add(peers, x[i])
        out[i, 1] = lw.unsafe.warp_reduce_min(peers, i32(x[i]))
        out[i, 2] = lw.unsafe.warp_reduce_max(~u64(0) >> (64 - lw.warp_size), x[i])

    x, warp = ints(64, dtype=np.int64), np.arange(64) // warp_size
    peers = [x[(warp == warp[i]) & (x % 5 == x[i] % 5)] for i in range(64)]
    same(run(x), [[own.sum(), own.min(), x[warp == warp[i]].max()] for i, own in enumerate(peers)])


def test_every_member_gets_the_same_bits_from_a_float_sum(warp_size):
    @lw.kernel(block=192, grid=1)
    def run(x: Array[f32, 192], out: Out[f32, 4, 192]) -> None:
        i, warp = lw.thread_idx.x, lw.warp()
        out[0, i], out[1, i] = lw.block().reduce_sum(x[i]), warp.reduce_sum(x[i])
        out[2, i] = warp.reduce(lambda a, b: a + b, x[i])
        out[3, i] = lw.block().exclusive_sum(f32(np.inf) if i == 70 else f32(1))

    x = floats(192) * np.geomspace(1e-3, 1e3, 192, dtype=np.float32)
    out = run(x)
    for sums, size in zip(out, (192, warp_size, warp_size), strict=False):
        same(sums, np.repeat(sums[::size], size))
        np.testing.assert_allclose(sums[::size], x.reshape(-1, size).sum(axis=1, dtype=np.float64), atol=1e-2)
    same(out[3], np.where(np.arange(192) > 70, np.inf, np.arange(192)))


def test_an_operator_sees_only_the_values_of_members(warp_size):
    @lw.func
    def product(a, b):
        assert a > 0 and b > 0
        return a * b % PRIME

    @lw.kernel(block=70, grid=1)
    def run(x: Array[i32, 70], out: Out[i32, 2, 70]) -> None:
        i = lw.thread_idx.x
        v = x[i]
        out[0, i] = lw.block().inclusive_scan(product, abs(v) + 1)
        if v > 0:
            out[1, i] = lw.active_lanes().reduce(product, v)

    def running(values):
        return list(accumulate(values.tolist(), lambda a, b: a * b % PRIME))

    x, warp = ints(70), np.arange(70) // warp_size
    totals = [running(x[(warp == warp[i]) & (x > 0)])[-1] if x[i] > 0 else 0 for i in range(70)]
    same(run(x), [running(np.abs(x) + 1), totals])


def test_a_block_reduction_may_decide_a_loop_with_barriers(warp_size):
    @lw.kernel(block=100, grid=1)
    def run(x: Array[i32, 100], out: Out[i32, 100]) -> None:
        v = x[lw.thread_idx.x]
        while lw.block().reduce_max(v) > 3:
            v = v // 2 + lw.block().broadcast(v, 99) % 2
        out[lw.thread_idx.x] = v

    x = v = ints(100, low=0, high=10_000)
    while v.max() > 3:
        v = v // 2 + v[99] % 2
    same(run(x), v)


def test_scratch_counts_towards_the_limit_of_shared_memory(target):
    def filling(floats_left):
        length = 227 * 256 - floats_left

        @lw.kernel(block=256, grid=1)
        def run(out: Out[f32, 256]) -> None:
            i, tile = lw.thread_idx.x, lw.shared(f32, length)
            tile[i] = 1.0
            total = lw.block().reduce_sum(tile[i])  # refused
            out[i] = lw.block().reduce_max(total) + lw.block().broadcast(total, 0)

        return run

    same(filling(8)(), np.full(256, 512))
    with refused("too-much-memory"):
        filling(6)()


@pytest.mark.parametrize("block", [64, 70])
def test_exclusive_scans_with_any_operator(target, block):
    @lw.kernel(block=block, grid=1)
    def scans(slopes: Array[i32, 70], x: Array[f32, 70], lines: Out[Line, 3, 70], most: Out[f32, 70]) -> None:
        i = lw.thread_idx.x
        own = Line(slopes[i], i)
        lines[0, i] = lw.block().exclusive_scan(compose, Line(3, 5), own)
        most[i] = lw.block().exclusive_scan(max, -np.inf, x[i])
        if i < 64:
            lines[1, i] = lw.warp().tile(8).exclusive_scan(compose, Line(1, 0), own)
            with lw.warp().diverged(x[i] > 0) as (chosen, _):
                if chosen:
                    lines[2, i] = chosen.exclusive_scan(compose, Line(1, 0), own)

    def expected(members, start):
        own = [(int(slopes[i]), i) for i in members[:-1]]
        return list(accumulate(own, lambda a, b: (a[0] * b[0] % PRIME, (a[1] * b[0] + b[1]) % PRIME), initial=start))

    slopes, x = ints(70, low=1), floats(70) - np.float32(0.3)
    lines, most = scans(slopes, x)
    same(most[:block], [-np.inf, *np.maximum.accumulate(x[: block - 1])])
    assert lines[0, :block].tolist() == expected(range(block), (3, 5))
    assert lines[1, 40:48].tolist() == expected(range(40, 48), (1, 0))
    chosen = [i for i in range(32, 64) if x[i] > 0]
    assert lines[2, chosen].tolist() == expected(chosen, (1, 0))
