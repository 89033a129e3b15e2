"""A thread that reads back what it has just stored."""

import numpy as np
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

n = lw.size("n")


def test_only_the_latest_store_to_an_array_is_forwarded(target):
    @lw.kernel(threads=n)
    def step(at: Array[i32, n], v: Mut[i32, n, 2], x: Mut[i32, n]):
        i = lw.global_idx.x
        if i < n:
            other = at[i] & 1
            v[i, 0] += 1
            x[i] += v[i, 0]
            v[i, other] = 10
            x[i] += v[i, 0]

    step(np.int32([0, 1]), np.ones((2, 2), np.int32), x := np.zeros(2, np.int32))
    np.testing.assert_array_equal(x, [12, 4])
    loads = [op.place.buffer.name for op in walk(lowered_ir(step, "cpu").body) if isinstance(op, nodes.Load)]
    assert (loads.count("v"), loads.count("x")) == (2, 1)
