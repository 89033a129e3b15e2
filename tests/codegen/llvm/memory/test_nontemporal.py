"""Non-temporal stores, with the thresholds lowered so that small arrays use them."""

import numpy as np
import pytest
from support.expect import same

import lanewise as lw
from lanewise import Array, Mut, f32, i64
from lanewise.codegen.llvm.memory import nontemporal

n, m = lw.sizes("n m")
pytestmark = pytest.mark.parametrize("machine", ["sse4a"], indirect=True)


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path))
    monkeypatch.setattr(nontemporal, "LEAST_BYTES_FOR_A_WORKER", 0)
    monkeypatch.setattr(nontemporal, "HIGH_SCORE", 2)


@pytest.mark.parametrize("scalar", [f32, i64])
def test_only_the_active_lanes_write(machine, scalar):
    @lw.kernel(block=64, threads=n)
    def copy_unless_zero(x: Array[scalar, n], out: Mut[scalar, n]):
        i = lw.global_idx.x
        if i < n and x[i] != 0:
            out[i] = x[i]

    x = np.arange(1, 3000, dtype=scalar.dtype)
    x[[500, 501, 502, 503, 777, 1023, 1024, 2001, 2007]] = 0
    for start in range(5):
        around = np.full(3020, -1, scalar.dtype)
        copy_unless_zero(x, around[start : start + len(x)])
        same(around, np.pad(np.where(x, x, -1), (start, 21 - start), constant_values=-1))
    assert "nontemporal" in copy_unless_zero.source("llvm", x, around[: len(x)])


def test_a_thread_may_write_several_elements(machine):
    @lw.kernel(block=64, threads=n)
    def count(out: Mut[f32, 4 * n]):
        i = lw.global_idx.x
        if i < n:
            for k in range(4):
                out[4 * i + k] = 4 * i + k

    around = np.full(4020, -1, np.float32)
    count(around[4:4004])
    same(around, np.pad(np.arange(4000, dtype=np.float32), (4, 16), constant_values=-1))
    assert "nontemporal" in count.source("llvm", around)


def test_a_stencil_leaves_its_border(machine):
    @lw.stencil(halo=1)
    def across(a: Array[f32, n, m], out: Mut[f32, n, m], pos: lw.GridPos):
        out[pos] = pos.west(a) + pos.east(a)

    a = np.arange(9 * 512, dtype=np.float32).reshape(9, 512)
    across(a, out := np.full_like(a, -1))
    same(out, np.pad(a[1:-1, :-2] + a[1:-1, 2:], 1, constant_values=-1))


def test_an_array_that_is_read_stays_in_the_cache(machine):
    @lw.kernel(block=64, threads=n)
    def double(x: Mut[f32, n]):
        if lw.global_idx.x < n:
            x[lw.global_idx.x] *= 2

    assert "nontemporal" not in double.source("llvm", np.ones(100, np.float32))
