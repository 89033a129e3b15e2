"""Checks that follow from the loops' ranges are left out of a plan, and no others."""

import numpy as np
import pytest
from support.expect import ints, same

import lanewise as lw
from lanewise import Array, i32, i64

n, m = lw.sizes("n m")


def test_windows_and_guarded_neighbours_need_no_checks(target):
    @lw.parallel
    def f(x: Array[i32, n + 2], y: Array[i32, n]):
        def cell(i):
            if i == 0 or i == n - 1:
                return lw.sum(x[i : i + 3])
            return i64(y[i - 1] + y[i + 1])

        return lw.map(cell, lw.iota(n))

    x, y = ints(42), ints(40, seed=1)
    same(f(x, y), np.r_[x[:3].sum(), y[:-2] + y[2:], x[-3:].sum()])
    assert "check code" not in f.source("ir")


FAULTY = {
    "past the end": lambda x, i, k: x[i + 3],
    "before the start": lambda x, i, k: x[i - 1] if i != 1 else 0,
    "one end guarded": lambda x, i, k: x[i - k] if i - k < len(x) else 0,
    "either guard": lambda x, i, k: x[i - 1] if i > 0 or k > 0 else 0,
    "a sum that wraps": lambda x, i, k: x[i + k * 2**62 - k * 2**62 + 3 * k],
    "a guard that wraps": lambda x, i, k: x[i + 3] if i + 3 + (2**63 - 5) < 2**63 - 1 else 0,
    "a clamp too wide": lambda x, i, k: x[min(i + 3, len(x))],
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_still_found(name):
    element = lw.func(FAULTY[name])

    @lw.parallel
    def f(x: Array[i64, n + 2], k: i64):
        return lw.map(lambda i: element(x, i, k), lw.iota(n))

    with pytest.raises(lw.KernelError) as caught:
        f(np.arange(12), 1)
    assert caught.value.code == "out-of-bounds"
