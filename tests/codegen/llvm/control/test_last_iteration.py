"""Loops whose lanes are less than a step apart, so that only the last iteration has a mask."""

import numpy as np
from support.expect import same
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Out, i32, i64
from lanewise.codegen.llvm.machine import AVX2
from lanewise.codegen.llvm.source import generate

n, m, p = lw.sizes("n m p")


@lw.kernel(block=64, threads=32 * n)
def row_sums(starts: Array[i64, n + 1], at: Array[i32, m], x: Array[i32, p], out: Out[i32, n, 4]):
    row = lw.global_idx.x // 32
    if row < n:
        total = i32(0)
        for e in range(starts[row] + lw.lane_idx, starts[row + 1], 32):
            total += x[at[e]]
        total = lw.warp().tile(8).reduce_sum(total)
        if lw.lane_idx % 8 == 0:
            out[row, lw.lane_idx // 8] = total


def test_rows_of_every_length(machine):
    random, starts = np.random.default_rng(0), np.cumsum([0, 0, 1, 7, 8, 9, 31, 32, 33, 64, 100])
    at, x = random.integers(0, 50, starts[-1], np.int32), random.integers(-99, 99, 50, np.int32)
    rows = np.split(x[at], starts[1:-1])
    expected = [[row[np.arange(len(row)) % 32 // 8 == tile].sum() for tile in range(4)] for row in rows]
    same(row_sums.options()(starts, at, x), np.int32(expected))


def test_few_lanes_get_a_short_gather_and_no_scatter():
    source = generate(lowered_ir(row_sums, "cpu"), AVX2).source
    assert "<8 x i32> @llvm.masked.gather" in source and "llvm.masked.scatter" not in source
