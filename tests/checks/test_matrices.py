"""What the front end, the prover and the sanitizer say of a warp's matrices."""

import linecache
import textwrap

import numpy as np
import pytest
from support.expect import fails
from support.verdicts import unchecked

import lanewise as lw

TEMPLATE = """\
@lw.kernel(block=64, grid=1)
def kernel(a: Array[f16, 32, 32], v: Array[f32, n], c: Mut[f32, 32, 32]) -> None:
    warp, t, i, s, acc = lw.warp(), lw.thread_idx.x, lw.warp_idx * 16, lw.shared(f16, 32, 32), lw.fragment(f32, 16, 32)
"""
FILL = "s[t // 2, t % 2 * 16 : t % 2 * 16 + 16] = a[t // 2, :16]"
MULTIPLY = "warp.store(c[i : i + 16], warp.mma(s[i : i + 16], a, acc))"
ADD_UP = "def add(x, row, column):\n    own[0] += x\n    return own[0]\nacc.map(add)"
LOOK_UP = "warp.store(c[i : i + 16], acc.map(lambda x, row, column: own[column]))"


def kernel_of(*lines):
    source = TEMPLATE + textwrap.indent("\n".join(lines), "    ") + "\n"
    name, names = f"<matrices {hash(source)}>", {"lw": lw, "n": lw.size("n")}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec("from lanewise import *", names)
    exec(compile(source, name, "exec"), names)
    return names["kernel"]


def run(kernel):
    kernel(np.ones((32, 32), np.float16), np.ones(4, np.float32), c := np.zeros((32, 32), np.float32))
    return c


def test_a_sync_of_the_warp_orders_its_own_rows():
    with lw.target("debug"):
        assert (run(kernel_of(FILL, "warp.sync()", MULTIPLY)) == 32).all()


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("data-race", [FILL, MULTIPLY]),
        ("data-race", [FILL, "warp.sync()", "warp.store(c[i : i + 16], warp.mma(a[:16], s, acc))"]),
        ("data-race", [FILL, "warp.sync()", MULTIPLY, "s[t // 2, t % 2] = 2.0"]),
        ("data-race", ["warp.store(c[:16], acc + i)"]),
        ("data-race", ["warp.store(c[i : i + 16], acc)", "c[i, lw.lane_idx] += 1.0"]),
        ("uninitialized-read", [MULTIPLY]),
        ("out-of-bounds", ["warp.store(c[i + 8 : i + 24], acc)"]),
    ],
)
def test_the_prover_and_the_sanitizer_agree(code, lines):
    with fails(lw.CompileError, code):
        lw.check(kernel_of(*lines))
    with unchecked(), lw.target("debug"), fails(lw.KernelError, code):
        run(kernel_of(*lines))


@pytest.mark.parametrize(
    ("code", "words", "line"),
    [
        ("divergent-collective", "`store`", "if t % 32 < 16: warp.store(c[i : i + 16], acc)"),
        ("divergent-collective", "fragment", "x = acc if t % 2 else acc + 1"),
        ("divergent-collective", "fragment", "x = (acc, acc + 1)[t % 2]"),
        ("divergent-collective", "fragment", "for _ in range(t): acc += 1"),
        ("divergent-collective", "this view of `a`", "warp.mma(a[t % 2 : t % 2 + 16], a, acc)"),
        ("divergent-collective", "a number that meets", "acc + t"),
        ("divergent-collective", "function of `map` reads", "acc.map(lambda x, row, column: x + t)"),
        ("divergent-collective", "function of `map` reads", "acc.map(lambda x, row, column: x + lw.lane_idx)"),
        ("type-mismatch", "store", "c[:16] = acc"),
        ("divergent-collective", "whole warp", "warp.tile(16).mma(a[:16], a, acc)"),
        ("out-of-bounds", "c", "warp.store(c[20:36], acc)"),
        ("size-mismatch", "cannot add the product", "warp.mma(a, a, acc)"),
        ("size-mismatch", "multiple of 16 rows", "lw.fragment(f32, 8, 8)"),
        ("size-mismatch", "multiple of 16 rows", "warp.mma(a[:16, :8], a[:8], acc)"),
        ("size-mismatch", "broadcast", "acc + lw.fragment(f32, 16, 8)"),
        ("size-mismatch", "cannot be given", "warp.store(c, acc)"),
        ("type-mismatch", "of one type", "warp.mma(acc, a, acc)"),
        ("type-mismatch", "accumulate in f32", "warp.mma(a[:16], a, acc.astype(f16))"),
        ("type-mismatch", "must be a fragment", "warp.mma(a, a, c)"),
        ("type-mismatch", "one thread", "warp.load(lw.local(f32, 16, 8))"),
        ("type-mismatch", "cannot be indexed", "acc[0, 0]"),
        ("type-mismatch", "warp.load", "acc + c[:16]"),
        ("type-mismatch", "on one path", "acc if n > 1 else acc.astype(f16)"),
        ("type-mismatch", "not a 16 by 32 fragment", "warp.shuffle(acc, 0)"),
        ("type-mismatch", "neither true nor false", "1 if acc > 0 else 0"),
        ("unsupported", "constant shape", "warp.load(v)"),
        ("unsupported", "8,192 elements", "lw.fragment(f32, 1 << 30, 8)"),
        ("unsupported", "other threads", "acc.map(lambda x, row, column: warp.reduce_sum(x))"),
        ("unsupported", "cannot write", "acc.row_sum().map(lambda x, row, column: lw.atomic_add(c, (row, 0), x))"),
        ("unsupported", "thread's array", "own = lw.local(f32, 2)\n" + ADD_UP),
        ("unsupported", "thread's array", "own = [v[0], v[0]]\n" + ADD_UP),
        ("divergent-collective", "`map` reads", "own = lw.local(f32, 32); own[t % 32] = 1.0\n" + LOOK_UP),
        ("divergent-collective", "`map` reads", "own = lw.local(f32, 32); own[9] = f32(t)\n" + LOOK_UP),
        ("unsupported", "plain numbers", "warp.load(c.view(i32))"),
        ("write-to-input", "only read", "warp.store(a[:16], acc)"),
    ],
)
def test_refusals(code, words, line):
    with fails(lw.CompileError, code, words):
        lw.check(kernel_of(line))


def test_a_map_reads_arrays_that_all_lanes_agree_on_and_changes_its_own(target):
    @lw.kernel(block=32, grid=1, strict=True)
    def kernel(v: lw.Array[lw.f32, 8], c: lw.Out[lw.f32, 16, 8]) -> None:
        table, pair = lw.local(lw.f32, 8), [v[0], v[1]]
        pair[1] += 1.0
        for j in range(8):
            table[j] = v[7 - j]

        def element(x, row, column):
            own, more = lw.local(lw.f32, 2), [x, x]
            for j in range(row):
                own[j % 2] += pair[j % 2]
                more[0] += 1.0
            return table[column] + own[1] + more[0]

        lw.warp().store(c, lw.fragment(lw.f32, 16, 8).map(element))

    v, rows = np.arange(8, dtype=np.float32), np.arange(16)[:, None]
    np.testing.assert_array_equal(kernel(v), v[::-1] + rows // 2 * 2 + rows)
