"""Loops over a large register tile, which the CPU splits into loops over parts of it."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32
from lanewise.codegen.llvm.machine import AVX2
from lanewise.codegen.llvm.schedule.planner import plan
from lanewise.codegen.llvm.source import generate
from lanewise.ir import nodes
from lanewise.ir.verify import verify
from lanewise.ir.walk import walk
from lanewise.lower.cpu.register_tiles import distribute_tile_loops

n, m = lw.sizes("n m")


def parts_of(kernel):
    """The number of loops that carry six accumulators each."""
    distributed = distribute_tile_loops(lowered_ir(kernel, "cpu"), 6 * 4 * 32)
    verify(distributed, "distribution")
    return sum(isinstance(op, nodes.For) and len(op.params) == 7 for op in walk(distributed.body))


@lw.kernel(block=40, threads=n)
def outer_products(a: Array[i32, m, n, 4], b: Array[i32, m, 6], rows: Array[i32, m], out: Mut[i32, n, 4, 6]):
    t = lw.global_idx.x
    if t < n:
        acc, own = lw.local(i32, 4, 6), lw.local(i32, 4)
        for k in range(1, m, 2):
            for i in range(4):
                own[i] = a[rows[k], t, i] if t != k else 0
            for j in range(6):
                for i in range(4):
                    acc[i, j] = acc[i, j] * 3 + own[i] * b[k, j]
        for i in range(4):
            for j in range(6):
                out[t, i, j] = acc[i, j]


def operands(depth):
    random = np.random.default_rng(0)
    a, b = random.integers(-9, 9, (depth, 45, 4), np.int32), random.integers(-9, 9, (depth, 6), np.int32)
    return a, b, random.permutation(depth).astype(np.int32), np.ones((45, 4, 6), np.int32)


def test_the_loop_is_distributed():
    assert parts_of(outer_products) == 4
    scheduled = plan(lowered_ir(outer_products, "cpu"), AVX2).structure.ops
    assert sum(isinstance(op, nodes.For) and len(op.params) == 1 + 3 for op in scheduled) == 24 // 3


@pytest.mark.parametrize("depth", [0, 7, 135])
def test_each_accumulator_gets_its_updates_in_order(target, depth):
    outer_products(*(arguments := operands(depth)))
    a, b, rows, out = arguments
    expected = np.zeros_like(out)
    for k in range(1, depth, 2):
        expected = expected * 3 + (a[rows[k]] * (np.arange(45) != k)[:, None])[:, :, None] * b[k]
    np.testing.assert_array_equal(out, expected)


def test_the_first_failed_check_is_reported():
    a, b, rows, out = operands(135)
    rows[101], rows[103] = 777, 888
    with lw.target("cpu"), pytest.raises(lw.KernelError, match="777"):
        outer_products(a, b, rows, out)


def test_a_check_after_the_loop_keeps_its_message():
    @lw.kernel(threads=n, requires=[m > 0], allow=["possible-race"])
    def sums(x: Array[i32, m], rows: Array[i32, m], out: Mut[i32, n]):
        t, acc = lw.global_idx.x, lw.local(i32, 24)
        for k in range(m):
            for i in range(24):
                acc[i] += x[rows[k] + i // 12]
        out[t + rows[0]] = acc[t % 24]

    with lw.target("cpu"), pytest.raises(lw.KernelError, match=r"out\[5\]"):
        sums(np.ones(4, np.int32), np.zeros(4, np.int32), np.zeros(5, np.int32))
    assert parts_of(sums) == 4


@pytest.mark.parametrize("variant", ["plain", "coupled", "temporary is read later"])
def test_dependences_are_kept(target, variant):
    shift, reads_later = int(variant == "coupled"), variant == "temporary is read later"

    @lw.kernel(threads=n)
    def recur(x: Array[i32, m, n], out: Mut[i32, 24, n]):
        t = lw.global_idx.x
        if t < n:
            acc, last = lw.local(i32, 24), lw.local(i32, 1)
            for k in range(m):
                last[0] = x[k, t]
                for i in range(24):
                    acc[i] = acc[(i + shift) % 24] + last[0] * i32(i + 1)
            for i in range(24):
                out[i, t] = acc[i] + (last[0] if reads_later else 0)

    x, expected = np.random.default_rng(0).integers(0, 9, (5, 35), np.int32), np.zeros((24, 35), np.int32)
    recur(x, out := np.zeros_like(expected))
    for row in x:
        for i in range(24):
            expected[i] = expected[(i + shift) % 24] + row * (i + 1)
    np.testing.assert_array_equal(out, expected + reads_later * x[-1])
    assert parts_of(recur) == (4 if variant == "plain" else 0)


@pytest.mark.parametrize("idle", [-1, 3])
def test_a_row_that_both_halves_of_a_warp_read(target, idle):
    @lw.kernel(block=(16, 2), grid=1)
    def product(a: Array[i32, 6, 8], b: Array[i32, 6, 96], out: Mut[i32, 8, 96]):
        x, y, acc = lw.thread_idx.x, lw.thread_idx.y, lw.local(i32, 4, 6)
        if idle >= 0 and x + 16 * y == idle:
            return
        for k in range(6):
            for i in range(4):
                for j in range(6):
                    acc[i, j] += a[k, 4 * y + i] * b[k, 6 * x + j]
        for i in range(4):
            for j in range(6):
                out[4 * y + i, 6 * x + j] = acc[i, j]

    a, b = (np.random.default_rng(0).integers(1, 9, (6, width), np.int32) for width in (8, 96))
    product(a, b, out := np.zeros((8, 96), np.int32))
    expected = a.T @ b
    expected[:4, 18:24] *= idle < 0
    np.testing.assert_array_equal(out, expected)
    source = generate(lowered_ir(product, "cpu"), AVX2).source
    assert ("load <16 x i32>" in source) == (idle < 0)
