"""Asynchronous copies: their results on every target, and what the prover and the sanitizer say of their order."""

import re
from unittest import mock

import numpy as np
import pytest
from support.cuda.target import stand_in
from support.expect import fails, floats, ints, refused, same
from support.verdicts import unchecked

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, i32
from lanewise.devices.cuda.device import CudaDevice

n, m = lw.sizes("n m")


def pipeline(stages, pending=None, *, commits_always=True, syncs=True, **settings):
    """Sums the rows of `x`, each reversed. A row is copied `stages - 1` iterations before it is used."""
    pending = stages - 2 if pending is None else pending

    @lw.kernel(block=32, grid=1, **settings)
    def total(x: Array[f32, n, 128], y: Out[f32, 32]) -> None:
        s, t = lw.shared(f32, stages, 128), lw.thread_idx.x
        for row in range(stages - 1):
            if row < n:
                lw.copy_async(s[row, 4 * t : 4 * t + 4], x[row, 4 * t : 4 * t + 4])
            lw.commit_copies()
        acc = f32(0)
        for it in range(n):
            lw.wait_copies(pending)
            if syncs:
                lw.sync_threads()
            ahead = it + stages - 1
            if ahead < n:
                lw.copy_async(s[ahead % stages, 4 * t : 4 * t + 4], x[ahead, 4 * t : 4 * t + 4])
            if commits_always or ahead < n:
                lw.commit_copies()
            for j in range(4):
                acc += s[it % stages, 127 - 4 * t - j]
        y[t] = acc

    return total


def sums(x):
    return x[:, ::-1].reshape(len(x), 32, 4).sum(axis=(0, 2))


@pytest.mark.parametrize("stages", [2, 3, 4])
def test_a_pipeline_of_any_length_is_proved(target, stages):
    total = pipeline(stages, strict=True)
    for rows in (1, 2, 9):
        x = ints(rows, 128).astype(np.float32)
        same(total(x), sums(x))


@pytest.mark.parametrize("fault", [{"pending": 2}, {"commits_always": False}, {"syncs": False}])
def test_a_faulty_pipeline_is_refused_and_caught(fault):
    with fails(lw.CompileError, "data-race"):
        lw.check(pipeline(3, **fault))
    with unchecked(), lw.target("debug"), pytest.raises(lw.KernelError) as caught:
        pipeline(3, **fault)(floats(5, 128))
    assert caught.value.code == "data-race"


@pytest.fixture
def driver(gpu):
    if stand_in() is None:
        pytest.skip("needs the stand-in driver")
    return stand_in()


def test_a_card_without_the_instruction_copies_at_once(driver):
    x = ints(4, 128).astype(np.float32)
    with mock.patch.object(CudaDevice(0).queue.context, "arch", 75), mock.patch.object(driver, "arch", 75):
        with lw.target("cuda"):
            same(pipeline(2)(x), sums(x))


def test_the_stand_in_delays_copies(driver, monkeypatch):
    monkeypatch.setattr("lanewise.checks.races.copies.find_copy_races", lambda *_: [])
    x = ints(6, 128).astype(np.float32)
    with lw.target("cuda"):
        assert not np.array_equal(pipeline(3, pending=2, allow=["data-race"])(x), sums(x))


def test_a_double_buffer_that_waits_in_a_branch(target):
    @lw.kernel(block=32, grid=m, strict=True)
    def total(x: Array[f16, m, n, 256], y: Out[f32, m, 32]) -> None:
        s, t, b = lw.shared(f16, 2, 256), lw.thread_idx.x, lw.block_idx.x
        acc, stage = f32(0), 0
        if n > 0:
            lw.copy_async(s[0, 8 * t : 8 * t + 8], x[b, 0, 8 * t : 8 * t + 8])
            lw.commit_copies()
        for it in range(n):
            if it + 1 < n:
                lw.copy_async(s[stage ^ 1, 8 * t : 8 * t + 8], x[b, it + 1, 8 * t : 8 * t + 8])
                lw.commit_copies()
                lw.wait_copies(1)
            else:
                lw.wait_copies()
            lw.warp().sync()
            for j in range(8):
                acc += s[stage, 32 * j + t]
            lw.warp().sync()
            stage ^= 1
        y[b, t] = acc

    wide = ints(2, 5, 264, low=-9, high=9).astype(np.float16)
    for shift in (0, 4, 2, 1):
        x = wide[:, :, shift : shift + 256]
        same(total(x), x.astype(np.float32).reshape(2, -1, 32).sum(axis=1))


def test_a_pipeline_inside_another_loop_is_proved():
    @lw.kernel(block=32, grid=1, strict=True)
    def totals(x: Array[f32, m, n, 32], y: Out[f32, m, 32]) -> None:
        s, t = lw.shared(f32, 3, 32), lw.thread_idx.x
        for row in range(m):
            for first in range(2):
                if first < n:
                    lw.copy_async(s[first, t : t + 1], x[row, first, t : t + 1])
                lw.commit_copies()
            acc = f32(0)
            for it in range(n):
                lw.wait_copies(1)
                lw.sync_threads()
                if it + 2 < n:
                    lw.copy_async(s[(it + 2) % 3, t : t + 1], x[row, it + 2, t : t + 1])
                lw.commit_copies()
                acc += s[it % 3, 31 - t]
            lw.sync_threads()
            y[row, t] = acc

    lw.check(totals)


def test_views_of_any_shape(target):
    @lw.kernel(block=4, grid=1, requires=[n <= 50])
    def through(x: Array[i32, 4, 3, n], y: Out[i32, 4, 3, n]) -> None:
        s, t = lw.shared(i32, 4, 3, 50), lw.thread_idx.x
        lw.copy_async(s[t, :, :n], x[t])
        lw.commit_copies()
        lw.wait_copies()
        for i in range(3):
            for j in range(n):
                y[t, i, j] = s[t, i, j]

    same(through(x := ints(4, 3, 11)), x)
    same(through(x[:, :, ::-2]), x[:, :, ::-2])


@pytest.mark.parametrize(("commits", "waits", "changes_source"), [(1, 0, 0), (0, 1, 0), (1, 1, 1)])
def test_a_thread_races_with_its_own_copy(commits, waits, changes_source):
    @lw.kernel(block=32, grid=1)
    def f(x: Mut[f32, 32]) -> None:
        s, t = lw.shared(f32, 32), lw.thread_idx.x
        lw.copy_async(s[t : t + 1], x[t : t + 1])  # refused
        if changes_source:
            x[t] = 0.0
        if commits:
            lw.commit_copies()
        if waits:
            lw.wait_copies()
        x[t] = s[t] + 1.0

    with refused("data-race") as caught:
        lw.check(f)
    assert "its own copy" in str(caught.value)
    with unchecked(), lw.target("debug"), fails(lw.KernelError, "data-race", "its own copy"):
        f(floats(32))


def test_a_barrier_must_follow_the_wait():
    @lw.kernel(block=64, grid=1)
    def f(x: Array[f32, 64], y: Out[f32, 64]) -> None:
        s, t = lw.shared(f32, 64), lw.thread_idx.x
        lw.copy_async(s[t : t + 1], x[t : t + 1])
        lw.commit_copies()
        lw.sync_threads()
        lw.wait_copies()
        y[t] = s[63 - t]  # refused

    with refused("data-race"):
        lw.check(f)
    with unchecked(), lw.target("debug"), fails(lw.KernelError, "data-race"):
        f(floats(64))


def test_copies_of_each_width_reach_the_ptx(gpu):
    @lw.kernel(block=32, grid=1)
    def f(x: Array[f16, 32, 16], y: Out[f16, 32]) -> None:
        s, t = lw.shared(f16, 32, 16), lw.thread_idx.x
        lw.copy_async(s[t, :15], x[t, :15])
        lw.commit_copies()
        lw.wait_copies()
        y[t] = s[t, t % 15]

    x = np.zeros((32, 16), np.float16)
    assert re.findall(r"lw_copy_async<(\d+, \d+)", f.source("cuda", lw.to_device(x))) == ["16, 16", "8, 8", "4, 4"]
    assert "cp.async.cg.shared.global" in f.source("ptx", x)


def test_wrong_arguments_are_refused():
    def check(mistake):
        @lw.kernel(block=32, grid=1)
        def f(x: Mut[f32, 32], k: i32) -> None:
            s, h = lw.shared(f32, 32), lw.shared(f16, 32)
            if mistake == "scalar":
                lw.copy_async(s[0], x[0])
            elif mistake == "direction":
                lw.copy_async(x, s)
            elif mistake == "type":
                lw.copy_async(h, x)
            elif mistake == "shape":
                lw.copy_async(s[:4], x[:5])
            else:
                lw.wait_copies(k if mistake == "variable" else -1)

        with pytest.raises(lw.CompileError) as caught:
            lw.check(f)
        return caught.value.code

    assert {check(mistake) for mistake in ("scalar", "direction", "type", "negative")} == {"type-mismatch"}
    assert (check("shape"), check("variable")) == ("size-mismatch", "unsupported")
