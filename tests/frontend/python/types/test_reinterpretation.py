"""`x.view(dtype)`, against NumPy's."""

import numpy as np
import pytest
from support.expect import fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, boolean, f16, f32, f64, i8, i16, i32, u8, u16, u32, u64

n, m, k = lw.sizes("n m k")


class Block(lw.Struct):
    scale: f16
    packed: Array[u8, 8]


class Triple(lw.Struct):
    flag: u8
    counts: Array[u16, 2]


def filled(dtype, *shape, seed=0):
    return ints(*shape[:-1], shape[-1] * dtype.size, low=0, high=120, seed=seed, dtype=np.uint8).view(dtype.dtype)


PAIRS = [(f32, u32), (u8, f32), (f64, i16), (u32, i8), (f16, u64), (lw.c64, f32), (f32, lw.c64), (Block, u32)]


@pytest.mark.parametrize(("stored", "seen"), PAIRS, ids=lambda each: getattr(each, "__name__", str(each)))
def test_reading_and_writing(target, stored, seen):
    @lw.kernel(block=32, grid=(lw.cdiv(m, 32), 2), strict=True)
    def swap(x: Mut[stored, 2, 40], y: Mut[seen, 2, m], constant: Array[stored, 40], copy: Out[seen, m]) -> None:
        i, row = lw.global_idx.x, lw.block_idx.y
        words = x.view(seen)[row]
        if i < m and i < len(words):
            words[i], y[row, i] = y[row, i], words[i]
            if row == 0:
                copy[i] = constant.view(seen)[i]

    size = np.dtype(stored.dtype).itemsize
    x = filled(u8, 2, 40 * size).view(stored.dtype)
    y = filled(seen, 2, 40 * size // seen.size, seed=1)
    was_x, was_y = x.copy(), y.copy()
    copy = swap(x, y, was_x[1])
    assert (x.tobytes(), y.tobytes(), copy.tobytes()) == (was_y.tobytes(), was_x.tobytes(), was_x[1].tobytes())


def test_slices_strides_and_views_of_views(target):
    @lw.kernel(block=1, grid=1)
    def f(x: Mut[u32, 3, 4], at: i32, out: Out[u32, 4], flags: Array[boolean, 4]) -> None:
        out[0] = u32(x.T.view(i32)[::-1][0, 1])
        out[1] = x[2].view(u8)[at : at + 4].view(u32)[0]
        out[2] = flags.view(u32)[0]
        out[3] = x[0].view(u8)[2:14].view(Triple)[1].counts[at - 2]
        x[1, 1:].view(u16)[1:3].view(f32)[0] = 1.5

    whole, flags = filled(u32, 3, 8), np.uint8([0, 1, 7, 0]).view(bool)
    x, dense = whole[:, ::2], whole[:, ::2].copy()
    triple = dense[0].view(np.uint8)[2:14].view(Triple.dtype)[1]
    expected = [dense[1, 3], dense[2].view(np.uint8)[3:7].view(np.uint32)[0], 0x70100, triple["counts"][1]]
    same(f(x, 3, None, flags), expected)
    dense[1, 1:].view(np.uint16)[1:3].view(np.float32)[0] = 1.5
    same(x, dense)


def test_a_field_of_records_and_an_array_in_registers(target):
    @lw.kernel(threads=n)
    def f(blocks: Array[Block, n], out: Out[u32, n, 3]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i, :2] = blocks[i].packed.view(u32)
            pair = [blocks[i].scale, f16(1.0)]
            out[i, 2] = pair.view(u32)[0]

    blocks = filled(u8, 50).view(Block.dtype)
    pairs = np.stack([blocks["scale"], np.ones(5, np.float16)], 1)
    same(f(blocks), np.hstack([blocks["packed"].copy().view(np.uint32), pairs.view(np.uint32)]))


def test_shared_and_local_arrays(target):
    @lw.kernel(block=32, grid=1, strict=True)
    def f(x: Array[u8, 32], out: Out[u32, 32]) -> None:
        t, words, own = lw.thread_idx.x, lw.shared(u32, 8), lw.local(u64, 1)
        words.view(u8)[t] = x[t]
        lw.sync_threads()
        own.view(u32)[1] = words[t % 8]
        out[t] = u32(own[0] >> 32) + own.view(u8)[0]

    same(f(filled(u8, 32)), np.tile(filled(u8, 32).view(np.uint32), 4))


def test_atomics_on_the_bits_of_floats(target):
    @lw.kernel(threads=n)
    def f(x: Array[f32, n], most: Out[f32, 2]) -> None:
        i = lw.global_idx.x
        if i < n:
            lw.atomic_max(most.view(i32), 0, x.view(i32)[i])
            lw.atomic_or(most.view(u32), 1, x.view(u32)[i])

    x = floats(100, low=0)
    same(f(x), [x.max(), np.bitwise_or.reduce(x.view(np.uint32)).view(np.float32)])


def test_a_stencil(target):
    @lw.stencil(boundary="wrap")
    def f(a: Array[f32, n, m], out: Out[f32, n, m], pos: lw.GridPos) -> None:
        out.view(u32)[pos] = pos.north(a.view(u32)) ^ 0x80000000

    same(f(floats(5, 9)), -np.roll(floats(5, 9), 1, 0))


def test_an_array_function(target):
    @lw.parallel
    def f(x: Array[f32, n, m]) -> tuple[Array[u8, n, 4 * m], Array[lw.c64, n, m // 2], Array[i32, n, m]]:
        return x.view(u8), (x * 2).view(lw.c64), x.view(i32)

    x = floats(3, 6)
    for found, expected in zip(f(x), (x.view(np.uint8), (x * 2).view(np.complex64), x.view(np.int32)), strict=True):
        same(found, expected)
    with fails(lw.KernelError, "size-mismatch"):
        f(floats(3, 5))


def test_races_are_found_byte_by_byte():
    @lw.kernel(block=32, grid=1)
    def bytes_of_a_word(x: Mut[u32, 9], out: Out[u32, 1]) -> None:
        x.view(u8)[lw.thread_idx.x] = 1
        if lw.thread_idx.x == 0:
            out[0] = x[7]  # refused

    @lw.kernel(block=8, grid=1)
    def overlapping(x: Mut[u8, 32]) -> None:
        x[lw.thread_idx.x * 2 : lw.thread_idx.x * 2 + 4].view(u32)[0] = 1  # refused

    @lw.kernel(block=32, grid=1, may_alias=[("x", "y")])
    def aliases(x: Mut[u32, 32], y: Array[u32, 32], out: Out[u32, 32]) -> None:
        x.view(u8)[lw.thread_idx.x] = 1  # refused
        out[lw.thread_idx.x] = y[lw.thread_idx.x]

    for kernel in (bytes_of_a_word, overlapping, aliases):
        with refused("data-race"):
            lw.check(kernel)


def test_a_race_at_indices_from_data_is_caught_as_it_runs():
    @lw.kernel(block=2, grid=1)
    def f(x: Mut[u32, 2], at: Array[i32, 2]) -> None:
        x.view(u8)[at[lw.thread_idx.x]] = 1 + lw.thread_idx.x

    with lw.target("debug"):
        f(x := np.zeros(2, np.uint32), np.int32([4, 5]))
        same(x, [0, 0x201])
        with fails(lw.KernelError, "data-race"):
            f(x, np.int32([5, 5]))


def test_bounds_and_lengths(target):
    @lw.kernel(block=1, grid=1)
    def f(x: Array[u8, n], at: i32, out: Out[u32, 1]) -> None:
        out[0] = x.view(u32)[at]

    for length, at, code in ((8, 2, "out-of-bounds"), (7, 0, "size-mismatch")):
        with fails(lw.KernelError, code):
            f(np.zeros(length, np.uint8), at)
            lw.synchronize()


def test_what_cannot_be_viewed():
    @lw.kernel(block=1, grid=1)
    def odd(x: Mut[u8, 6]) -> None:
        x.view(u32)[0] = 0  # refused

    @lw.kernel(block=1, grid=1)
    def column(x: Mut[u8, 4, 4]) -> None:
        x[:, 0].view(u32)[0] = 0  # refused

    @lw.kernel(block=1, grid=1)
    def wide_atomic(x: Mut[u8, 4]) -> None:
        lw.atomic_add(x.view(u32), 0, 1)  # refused

    @lw.kernel(block=1, grid=1)
    def two_sums(x: Mut[f32, 2]) -> None:
        lw.atomic_add(x, 0, 1.0)
        lw.atomic_add(x.view(u32), 1, 1)  # refused

    @lw.kernel(block=1, grid=1)
    def read_only(x: Array[f32, 2]) -> None:
        x.view(u32)[0] = 1  # refused

    codes = {odd: "size-mismatch", read_only: "write-to-input"}
    for kernel in (odd, column, wide_atomic, two_sums, read_only):
        with refused(codes.get(kernel, "unsupported")):
            lw.check(kernel)


def test_a_field_of_records_that_are_a_view_of_bytes(target):
    @lw.kernel(threads=n, strict=True)
    def f(raw: Mut[u8, 10 * n], scales: Out[f16, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            blocks = raw.view(Block)
            scales[i] = blocks[i].scale
            blocks[i].packed.view(i8)[3] = -1

    raw = filled(u8, 50)
    expected = raw.copy().view(Block.dtype)
    expected["packed"][:, 3] = 255
    same(f(raw), expected["scale"])
    assert raw.tobytes() == expected.tobytes()


def test_shared_bytes_are_cut_into_whole_words(target):
    @lw.kernel(block=32, grid=1, strict=True)
    def f(x: Array[f32, 32], out: Out[f32, 32], negatives: Out[i32, 1]) -> None:
        t, space = lw.thread_idx.x, lw.shared(u8, 136)
        values, count = space[8:].view(f32), space[:4].view(i32)
        values[t] = x[t]
        if t == 0:
            count[0] = 0
        lw.sync_threads()
        lw.atomic_add(count, 0, space[8 + 4 * t + 3] >> 7)
        lw.sync_threads()
        out[t] = values[31 - t]
        if t == 0:
            negatives[0] = count[0]

    out, negatives = f(x := floats(32))
    same(out, x[::-1])
    same(negatives, [(x < 0).sum()])
    assert "i32(34)" in f.source("ir")


def test_a_record_that_was_read_keeps_its_value(target):
    @lw.kernel(threads=n)
    def f(blocks: Mut[Block, n], out: Out[u16, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            before = blocks[i]
            blocks.view(u16)[5 * i + 1] = 0
            out[i] = before.packed.view(u16)[0]

    raw = filled(u8, 50)
    expected = raw.view(np.uint16)[1::5].copy()
    same(f(raw.view(Block.dtype)), expected)
