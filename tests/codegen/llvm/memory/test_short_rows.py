"""Short rows that the data picks: each run of lanes loads or updates its row as one vector."""

import numpy as np
import pytest
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, Mut, Out, i32

n, m, p = lw.sizes("n m p")


@lw.kernel(threads=n * m, specialize=[m])
def gathered(rows: Array[i32, n], table: Array[i32, p, m], out: Out[i32, n, m]):
    e, j = divmod(lw.global_idx.x, m)
    if e < n and rows[e] >= 0:
        out[e, j] = table[rows[e], j]


@lw.kernel(threads=n * m, specialize=[m])
def by_element(rows: Array[i32, n], x: Array[i32, n, m], table: Mut[i32, p, m]):
    e, j = divmod(lw.global_idx.x, m)
    if e < n:
        lw.atomic_add(table, (rows[e], j), x[e, j])


@lw.kernel(threads=n, specialize=[m])
def by_thread(rows: Array[i32, n], x: Array[i32, n, m], table: Mut[i32, p, m]):
    e = lw.global_idx.x
    if e < n:
        for j in range(m):
            lw.atomic_add(table, (rows[e], j), x[e, j])


def check_updates(kernel, count, length, height):
    # Neighbours often have the same row.
    rows, x = ints(count, low=0, high=height), ints(count, length)
    rows[1::3] = rows[::3][: len(rows[1::3])]
    table, expected = np.ones((2, height, length), np.int32).copy()
    np.add.at(expected, rows, x)
    kernel.call_in_python((rows, x, table := table.copy()), {})
    same(table, expected)
    return kernel.source("schedule", rows, x, table) if height > 100 else ""


def check_loads(kernel, length):
    rows, table = ints(90, low=0, high=7), ints(7, length)
    rows[[3, 70]] = -1
    same(kernel(rows, table), table[rows] * (rows >= 0)[:, None])


def test_each_target(target):
    check_loads(gathered, 4)
    check_updates(by_element, 50, 8, 5)
    check_updates(by_thread, 50, 3, 5)


def test_each_machine(machine):
    check_loads(gathered.options(), 8)
    check_updates(by_element.options(), 3001, 4, 9000)
    check_updates(by_thread.options(), 3001, 5, 9000)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(("kernel", "length"), [(by_element, 4), (by_element, 16), (by_thread, 3), (by_thread, 8)])
def test_locks_give_way_to_copies_without_losing_an_update(kernel, length, threads, monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", threads)
    monkeypatch.setattr("lanewise.devices.cpu.program._WORK_FOR_A_THREAD", 1)
    with lw.target("cpu"):
        for count in (2001, 60_001):
            assert "striped locks: table" in check_updates(kernel, count, length, 40_003 // length)
