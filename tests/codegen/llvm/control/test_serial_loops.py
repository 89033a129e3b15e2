"""Loops that some or all lanes finish one thread at a time."""

import numpy as np
import pytest
from support.expect import same
from support.schedules import forced

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, u8

n, m = lw.sizes("n m")


@pytest.fixture(params=[(32, 32), (32, 9), (8, 8), (8, 3), (2, 1)], ids=str)
def serial(request):
    width, lanes = request.param
    with forced(width=width, serial_lanes=lanes) as schedules:
        yield
    assert all(any(loop.serial_lanes == lanes for loop in schedule.loops.values()) for schedule in schedules)
    assert schedules


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    offsets = np.r_[0, np.minimum(3 * random.pareto(1.0, count), 90).astype(int).cumsum()].astype(np.int32)
    return offsets, random.integers(0, max(count, 1), offsets[-1], np.int32)


@lw.kernel(block=48, threads=n)
def pull(offsets: Array[i32, n + 1], sources: Array[i32, m], x: Array[f32, n], out: Mut[f32, n], seen: Mut[i32, n]):
    v = lw.global_idx.x
    if v < n and v % 7 != 3:
        total, bins = 0.0, lw.local(f32, 3)
        for e in range(offsets[v + 1] - 1, offsets[v] - 1, -1):
            total += x[sources[e]]
            bins[e % 3] += 1.0
            lw.atomic_add(seen, sources[e], 1)
        out[v] = total + 1000.0 * bins[v % 3]


def test_sparse_rows_with_masks_strides_atomics_and_local_arrays(serial):
    kernel = pull.options()
    for count in (0, 1, 150):
        (offsets, sources), x = rows(count), np.arange(2 * count, dtype=np.float32)[::2]
        out, seen, wanted, counts = (np.zeros(count, kind) for kind in (np.float32, np.int32) * 2)
        for v in (v for v in range(count) if v % 7 != 3):
            edges = np.arange(offsets[v], offsets[v + 1])
            wanted[v] = x[sources[edges]].sum() + 1000 * (edges % 3 == v % 3).sum()
            np.add.at(counts, sources[edges], 1)
        kernel(offsets, sources, x, out, seen)
        same(out, wanted)
        same(seen, counts)


def test_a_failed_check_names_its_thread(serial):
    offsets, sources = np.int32([0] * 68 + [40] * 33), np.zeros(40, np.int32)
    sources[2] = 100
    with pytest.raises(lw.KernelError, match=r"thread 19 of block 1 reads x\[100\]"):
        pull.options()(offsets, sources, *(np.zeros(100, kind) for kind in (np.float32, np.float32, np.int32)))


def search(offsets, sources, v, out):
    """Leaves its inner loop in every way: to its end, to the outer loop, and out of the function."""
    odd, last = False, 0
    for attempt in range(3):
        e = offsets[v] + attempt
        while e < offsets[v + 1]:
            source = sources[e]
            e += 1
            if source % 5 == attempt:
                continue
            odd, last = not odd, source
            if source % 11 == 0:
                break
            if source % 13 == attempt:
                return odd, source + 1000
            if source % 17 == 0:
                return True, -1
        out[v] += i32(e)
    return odd, last


def test_every_way_out(serial):
    inlined = lw.func(search)

    @lw.kernel(block=64, threads=n)
    def kernel(offsets: Array[i32, n + 1], sources: Array[i32, m], ends: Mut[i32, n], out: Out[i32, n, 2]):
        v = lw.global_idx.x
        if v >= n:
            return
        odd, found = inlined(offsets, sources, v, ends)
        out[v, 0] = i32(odd)
        small = u8(0)
        for e in range(offsets[v], offsets[v + 1], 2):
            if sources[e] % 19 == 0:
                return
            small = u8(sources[e])
        out[v, 1] = i32(found) + i32(small)

    offsets, sources = rows(200)
    ends, wanted_ends, wanted = np.zeros(200, np.int32), np.zeros(200, np.int32), np.zeros((200, 2), np.int32)
    for v in range(200):
        odd, found = search(offsets, sources, v, wanted_ends)
        visited = sources[offsets[v] : offsets[v + 1] : 2]
        wanted[v] = odd, found + visited[-1:].sum() if all(visited % 19) else 0
    same(kernel(offsets, sources, ends), wanted)
    same(ends, wanted_ends)


def test_between_collectives_and_barriers():
    @lw.kernel(block=64, grid=lw.cdiv(n, 64))
    def totals(offsets: Array[i32, n + 1], sources: Array[i32, m], out: Out[i32, 1]):
        v, weights = lw.global_idx.x, lw.shared(i32, 64)
        weights[lw.thread_idx.x] = i32(lw.thread_idx.x)
        total = lw.block().reduce_sum(i32(1))
        lw.sync_threads()
        if v < n:
            for e in range(offsets[v], offsets[v + 1]):
                total += weights[sources[e] % 64]
        total = lw.block().reduce_sum(total)
        if lw.thread_idx.x == 0:
            lw.atomic_add(out, 0, total)

    offsets, sources = rows(150)
    with forced() as schedules:
        same(totals(offsets, sources), [192 * 64 + (sources % 64).sum()])
    assert any(loop.serial_lanes for loop in schedules[0].loops.values())
