"""Matching operations on a thread's adjacent elements, which the CPU does in memory order."""

import numpy as np
import pytest
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, f16, f32, i8, i32, u8, u32
from lanewise.codegen.llvm.machine import host
from lanewise.codegen.llvm.memory.interleaved.packs import PackWriter
from lanewise.codegen.llvm.source import generate

n = lw.size("n")
LENGTH = 75


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 100, (LENGTH, *shape)).astype(dtype)


def is_packed(kernel):
    packs, vectors = [], PackWriter.vectors
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PackWriter, "vectors", lambda self, pack: packs.append(pack) or vectors(self, pack))
        generate(lowered_ir(kernel, "cpu"), host())
    return bool(packs)


def scaling(source, sink, count):
    @lw.kernel(block=48, threads=n)
    def scale(x: Array[source, n, count], by: Array[f32, n], bias: Array[f32, count], out: Mut[sink, n, count]):
        i, held = lw.global_idx.x, lw.local(sink, count)
        if i < n and by[i] > 0.0:
            for k in range(count):
                held[k] = sink(f32(x[i, k]) * by[i] + bias[k])
            for k in range(count):
                out[i, k] = held[k]

    return scale


def check_scaling(source, sink, count):
    kernel = scaling(source, sink, count)
    x, by, bias = integers(source.dtype, count), integers("f4") % 2 + (np.arange(LENGTH) < 50), np.arange(count)
    kernel(x, by, bias.astype("f4"), out := np.zeros((LENGTH, count), sink.dtype))
    np.testing.assert_array_equal(out, (x * by[:, None] + bias) * (by > 0)[:, None])
    assert is_packed(kernel)


def test_eight_halves(target):
    check_scaling(f16, f16, 8)


@pytest.mark.parametrize("types", [(f32, f16, 8), (f16, f32, 8), (u8, f32, 3), (f32, u8, 16), (f32, f32, 2)])
def test_groups_of_different_sizes(types):
    with lw.target("cpu"):
        check_scaling(*types)


def test_fields_of_a_word_and_a_permutation(machine):
    @lw.kernel(threads=n)
    def unpack(words: Array[u32, n], x: Array[i32, n, 4], rows: Array[lw.Index[n], n], out: Mut[i32, n, 4]):
        i = lw.global_idx.x
        if i < n:
            word, row = words[i], rows[i]
            for k in range(4):
                out[i, k] = i32(word >> u32(4 * k) & 15) - x[row, k ^ 1]

    words, x, rows = integers("u4") * 613, integers("i4", 4), integers("i8") % LENGTH
    unpack(words, x, rows, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, (words[:, None] >> 4 * np.arange(4) & 15) - x[rows][:, [1, 0, 3, 2]])
    assert is_packed(unpack)


def test_a_local_array_that_is_overwritten_at_a_variable_index(target):
    @lw.kernel(threads=n)
    def blank(x: Array[i32, n, 4], out: Mut[i32, n, 4]):
        i, held = lw.global_idx.x, lw.local(i32, 4)
        if i < n:
            for k in range(4):
                held[k] = x[i, k]
            held[i & 3] = 0
            for k in range(4):
                out[i, k] = held[k]

    blank(x := integers("i4", 4), out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x * (np.arange(LENGTH)[:, None] % 4 != np.arange(4)))


def test_reductions(target):
    @lw.kernel(threads=n)
    def reduce(a: Array[i8, n, 16], b: Array[u8, n, 16], x: Array[f32, n, 4], dots: Mut[i32, n], tops: Mut[f32, n]):
        i = lw.global_idx.x
        if i < n:
            dot, top = dots[i], tops[i]
            for k in range(16):
                dot += i32(a[i, k]) * i32(b[i, k])
            for k in range(4):
                top = max(top, abs(x[i, k]))
            dots[i], tops[i] = dot, top

    a, b, x = integers("i1", 16) * 5, integers("u1", 16) * 7, integers("f4", 4) - 50
    x[3, 2] = np.nan
    reduce(a, b, x, dots := np.full(LENGTH, 5, "i4"), tops := np.full(LENGTH, 30, "f4"))
    np.testing.assert_array_equal(dots, (a.astype(int) * b).sum(1) + 5)
    np.testing.assert_array_equal(tops, abs(x).max(1, initial=30))
    assert is_packed(reduce)


@pytest.mark.parametrize(("sink", "count"), [(f16, 8), (f16, 5), (u8, 16), (f32, 4)])
def test_an_operand_that_is_not_in_memory_order(sink, count):
    @lw.kernel(threads=n)
    def add(x: Array[sink, n, count], columns: Array[f32, count, n], out: Mut[sink, n, count]):
        i = lw.global_idx.x
        if i < n:
            for k in range(count):
                out[i, k] = sink(f32(x[i, k]) + columns[k, i])

    x, y = integers(sink.dtype, count), integers("f4", count)[::-1]
    with lw.target("cpu"):
        add(x, y.T.copy(), out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x + y)
    assert is_packed(add)
