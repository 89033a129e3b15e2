"""The raw masks of `lw.unsafe`, where they depend on data and only `debug` can check them."""

import numpy as np
from support.expect import same
from support.sanitizer import reported

import lanewise as lw
from lanewise import Array, Out, i32, u64


def test_each_way_for_a_mask_to_be_wrong(lanes):
    @lw.kernel(block=64, grid=1)
    def fetch(masks: Array[u64, 4], callers: i32, source: i32, out: Out[i32, 4]) -> None:
        t = lw.thread_idx.x
        if t < callers:
            out[t] = lw.unsafe.warp_shfl(masks[t], i32(t) + 10, source)  # here

    def masks(*bits):
        return np.array(bits, np.uint64)

    same(fetch(masks(15, 15, 15, 15), 4, 2), [12] * 4)
    with reported("inactive-lane", "thread 0 of block 0 waits at `.*warp_shfl` for thread 3 of block 0") as caught:
        fetch(masks(15, 15, 15, 15), 3, 2)
    assert [note.span.text for note in caught.value.diagnostic.notes] == ["t < callers"]
    with reported("inactive-lane", "thread 3 of block 0 calls .* not in the mask 0x7"):
        fetch(masks(7, 7, 7, 7), 4, 2)
    with reported("inactive-lane", f"uses a value that `warp_shfl` read from lane {lanes - 1}, which took no part"):
        fetch(masks(15, 15, 15, 15), 4, -1)
    with reported("inactive-lane", "the mask 0xf, but thread 2 of block 0, which is in it, calls with the mask 0xc"):
        fetch(masks(15, 15, 12, 12), 4, 2)


def test_a_full_mask_in_a_block_that_ends_within_a_warp():
    @lw.kernel(block=20, grid=1)
    def total(mask: u64, out: Out[i32, 20]) -> None:
        out[lw.thread_idx.x] = lw.unsafe.warp_reduce_add(mask, i32(1))  # here

    with reported("inactive-lane", "for lane 20, but the block ends before it"):
        total(0xFFFFFFFF)


def test_a_mask_of_32_bits_leaves_out_half_of_a_wide_warp(lanes):
    @lw.kernel(block=64, grid=1)
    def total(mask: u64, out: Out[i32, 64]) -> None:
        out[lw.thread_idx.x] = lw.unsafe.warp_reduce_add(mask, i32(1))  # here

    if lanes == 32:
        same(total(0xFFFFFFFF), np.full(64, 32))
    else:
        with reported("inactive-lane", "thread 32 of block 0 calls"):
            total(0xFFFFFFFF)


def test_a_value_from_an_absent_lane_is_followed_to_its_use():
    @lw.kernel(block=8, grid=1)
    def total(mask: u64, writers: i32, out: Out[i32, 8]) -> None:
        t = lw.thread_idx.x
        v, step = i32(t), 4
        while step > 0:
            v += lw.unsafe.warp_shfl_down(mask, v, step)  # here
            step //= 2
        out[t] = v if (v >= 0) & (t < writers) else 0

    same(total(0xFF, 1), [28] + [0] * 7)
    with reported("inactive-lane", "thread 1 of block 0 uses a value that `warp_shfl_down` read from lane 8") as caught:
        total(0xFF, 2)
    assert [note.message for note in caught.value.diagnostic.notes] == ["the undefined value is used here"]
