"""Branches whose two sides store to the same element."""

import numpy as np
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, i32
from lanewise.ir import nodes
from lanewise.ir.walk import walk

n = lw.size("n")


def test_a_chain_of_branches_has_one_store_and_other_elements_keep_theirs(target):
    @lw.kernel(threads=n)
    def classify(x: Array[i32, n], kind: Out[i32, n], sides: Out[i32, n, 2]):
        i = lw.global_idx.x
        if i < n:
            if x[i] < 0:
                kind[i] = -1
            elif x[i] > 5:
                kind[i] = x[n - 1 - i]
            else:
                kind[i] = 7
            if x[i] < 0:
                sides[i, 0] = 1
            else:
                sides[i, 1] = 2

    kind, sides = classify(np.int32([-3, 2, 9]))
    np.testing.assert_array_equal(kind, [-1, 7, -3])
    np.testing.assert_array_equal(sides, [[1, 0], [0, 2], [0, 2]])
    assert sum(isinstance(op, nodes.Store) for op in walk(lowered_ir(classify, "cpu").body)) == 3
