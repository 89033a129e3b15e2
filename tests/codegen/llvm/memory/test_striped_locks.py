"""Atomics on the rows of a large table, which are plain vector updates under striped locks on the CPU."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.codegen.llvm import abi
from lanewise.devices.cpu.pool import Pool, _pools

n, m, p = lw.sizes("n m p")


@lw.kernel(threads=n * m)
def by_element(rows: Array[i32, n], x: Array[i32, n, m], table: Mut[i32, p, m], twin: Mut[i32, p, m]):
    e, j = divmod(lw.global_idx.x, m)
    if e < n:
        lw.atomic_add(table, (rows[e], j), x[e, j])
        lw.atomic_sub(twin, (rows[e], j), x[e, j])


@lw.kernel(threads=n)
def by_thread(rows: Array[i32, n], x: Array[i32, n, m], table: Mut[i32, p, m], twin: Mut[i32, p, m]):
    e = lw.global_idx.x
    if e < n:
        for j in range(m):
            lw.atomic_add(table, (rows[e], j), x[e, j])
            lw.atomic_sub(twin, (rows[e], j), x[e, j])


@lw.kernel(block=32, grid=n)
def after_other_work(rows: Array[i32, n], x: Array[i32, n, m], table: Mut[i32, p, m], twin: Mut[i32, p, m]):
    e = lw.block_idx.x
    for j in range(lw.thread_idx.x, m, 32):
        value = x[e, j]
        while value > 100:
            value -= 100
        lw.atomic_add(table, (rows[e], j), value)
        lw.atomic_sub(twin, (rows[e], j), value)


@lw.kernel(threads=n)
def at_random(rows: Array[i32, n], table: Mut[i32, p, m]):
    i = lw.global_idx.x
    if i < n:
        lw.atomic_add(table, (rows[i], i * 7 % m), 1)


def problem(count, width, height, used):
    random = np.random.default_rng(0)
    rows, x = random.integers(0, used, count, np.int32), random.integers(0, 9, (count, width), np.int32)
    sums = np.zeros((height, width), np.int32)
    np.add.at(sums, rows, x)
    return rows, x, sums


def check(kernel, *shape):
    rows, x, sums = problem(*shape)
    table, twin = np.ones_like(sums), np.ones_like(sums)
    kernel.call_in_python((rows, x, table, twin), {})
    np.testing.assert_array_equal([table, twin], [1 + sums, 1 - sums])
    return kernel.source("schedule", rows, x, table, twin)


@pytest.fixture
def offers(monkeypatch):
    """The `LOCKED` word at the end of each launch on `cpu` that went through Python."""
    with lw.target("cpu"):
        check(by_element, 1, 40, 1, 1)
        pool: Pool = _pools[0]
        seen, run = [], pool.run
        monkeypatch.setattr(pool, "run", lambda buffer: (run(buffer), seen.append(buffer[abi.LOCKED]))[0])
        yield seen


@pytest.mark.parametrize("kernel", [by_element, by_thread, after_other_work])
def test_each_spelling(kernel, target):
    assert "striped locks: table, twin" in check(kernel, 50, 41, 9, 9)


@pytest.mark.parametrize("kernel", [by_element, by_thread, after_other_work])
def test_large_tables(kernel, offers, monkeypatch):
    # The length of the rows is to stay unknown until run time.
    monkeypatch.setattr("lanewise.runtime.placement.SHORT", 0)
    # Rows that cross pages, a few contended rows, enough updates for private copies, and rows too short for a vector.
    for shape in ((4000, 301, 900, 900), (4000, 301, 900, 2), (9000, 100, 400, 400), (90_000, 3, 20_000, 50)):
        check(kernel, *shape)
        assert offers[-1] == 3


def test_each_machine(machine):
    check(by_element.options(), 4000, 301, 900, 900)


def test_a_failed_check_leaves_no_lock_held(offers):
    rows, x, sums = problem(4000, 301, 900, 2)
    rows[3000] = 900
    with pytest.raises(lw.KernelError, match="out-of-bounds"):
        by_element(rows, x, sums, sums.copy())
    check(by_element, 4000, 301, 900, 2)
    assert offers[-1] == 3


def test_repeated_calls_are_native_only_for_numpys_own_memory(offers):
    rows, x, sums = problem(4000, 64, 900, 2)
    kernel, table, twin = by_element.options(), np.zeros_like(sums), np.zeros_like(sums)[:]
    for _ in range(5):
        kernel(rows, x, table, twin)
    np.testing.assert_array_equal(table, 5 * sums)
    assert len(offers) < 5
    mapped = np.frombuffer(mmap.mmap(-1, sums.nbytes), np.int32).reshape(sums.shape)
    kernel(rows, x, mapped, twin)
    kernel(rows, x, table, mapped)
    assert offers[-2:] == [2, 1]


def test_launches_from_several_threads_lose_no_update(offers):
    rows, x, sums = problem(4000, 64, 900, 2)
    table, repeats = np.zeros_like(sums), 150

    def add(which):
        with lw.target("cpu"):
            for _ in range(repeats):
                at_random(rows, table) if which else by_element(rows, x, table, np.zeros_like(sums))

    add(0), add(1)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(add, (0, 1, 0)))
    np.add.at(counts := np.zeros_like(sums), (rows, np.arange(4000) * 7 % 64), 1)
    np.testing.assert_array_equal(table, repeats * (3 * sums + 2 * counts))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_memory_that_two_processes_share_is_not_locked(offers):
    rows, x, sums = problem(4000, 64, 900, 2)
    table, twin = np.frombuffer(mmap.mmap(-1, sums.nbytes), np.int32).reshape(sums.shape), np.zeros_like(sums)
    by_element(rows, x, table, twin)
    child = os.fork()
    try:
        for _ in range(20):
            by_element(rows, x, table, twin)
    finally:
        if not child:
            os._exit(0)
    os.waitpid(child, 0)
    np.testing.assert_array_equal(table, 41 * sums)
    assert set(offers) == {2}
