"""Workers start on their own parts of the grid, and steal from the others."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.devices.cpu import program

n = lw.size("n")


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_every_block_runs_once(monkeypatch, workers):
    monkeypatch.setattr(program, "thread_limit", lambda: workers)
    monkeypatch.setattr(program, "_WORK_FOR_AN_AWAKE_THREAD", 1)
    monkeypatch.setattr(program, "_WORK_IN_A_CHUNK", 1)

    @lw.kernel(block=32, threads=n)
    def count(step: Array[i32, 1], visits: Mut[i32, n]):
        if lw.global_idx.x < n:
            visits[lw.global_idx.x] += step[0]

    with lw.target("cpu"):
        for blocks in (1, 2, 5, 8, 9, 1000, 40_001):
            visits, one = np.zeros(32 * blocks - 3, np.int32), np.ones(1, np.int32)
            for _ in range(20):
                count(one, visits)
            assert (visits == 20).all()
