"""Rows are split into an interior, which has no tests for the borders, and the threads at their ends."""

import random

import numpy as np
import pytest
from fuzz.trials import imported, saved
from support.ir import lowered_ir

import lanewise as lw
from lanewise import Array, Mut, i32, u8
from lanewise.codegen.llvm.schedule.row_costs import count_gathers
from lanewise.codegen.llvm.source import schedule_of
from lanewise.ir import nodes as n
from lanewise.ir.walk import walk

H, W, K = lw.sizes("H W K")
WIDTHS = [3, 4, 20, 35, 36, 37, 70, 131]


@lw.func
def constant(row, at):
    return i32(row[at]) if 0 <= at < len(row) else i32(0)


@lw.func
def edge(row, at):
    return i32(row[min(max(at, 0), len(row) - 1)])


@lw.func
def reflect(row, at):
    at = abs(at)
    return i32(row[at if at < len(row) else 2 * len(row) - 2 - at])


@lw.func
def wrap(row, at):
    return i32(row[(at + len(row)) % len(row)])


@pytest.mark.parametrize(("mode", "is_flat"), [("constant", True), ("edge", False), ("reflect", True), ("wrap", False)])
def test_each_kind_of_border(machine, mode, is_flat):
    tap, launch = globals()[mode], {"threads": H * W} if is_flat else {"block": (16, 4), "threads": (W, H)}

    @lw.kernel(**launch, requires=[W >= 3])
    def filtered(image: Array[u8, H, W], out: Mut[i32, H, W]):
        y, x = divmod(lw.global_idx.x, W) if is_flat else (lw.global_idx.y, lw.global_idx.x)
        if y < H and x < W:
            out[y, x] += tap(image[y], x - 2) + 3 * tap(image[y], x + 1)

    for width in WIDTHS:
        image = np.random.default_rng(0).integers(0, 256, (5, width), np.uint8)
        filtered(image, out := np.zeros(image.shape, np.int32))
        padded = np.pad(image, ((0, 0), (2, 1)), mode).astype(np.int32)
        np.testing.assert_array_equal(out, padded[:, :-3] + 3 * padded[:, 3:])
    plan = schedule_of(lowered_ir(filtered, "cpu", image, out)).rows
    assert plan.interior and plan.has_scalar_borders == (mode != "constant")
    assert not count_gathers(plan.versions.then, plan.lockstep)


def test_a_window_whose_length_is_a_size(target):
    @lw.kernel(threads=W)
    def strided(x: Array[i32, 2 * W], weights: Array[i32, K], out: Mut[i32, W]):
        i, total = lw.global_idx.x, i32(0)
        if i < W:
            for k in range(K):
                at = 2 * i + k - K // 2
                if at >= 0 and at < 2 * W:
                    total += x[at] * weights[k]
            out[i] = total

    for width, taps in [(1, 1), (50, 5), (99, 8), (40, 79), (300, 3)]:
        x, weights = np.arange(2 * width, dtype=np.int32), np.arange(1, taps + 1, dtype=np.int32)
        strided(x, weights, out := np.zeros(width, np.int32))
        np.testing.assert_array_equal(out, np.correlate(np.pad(x, (taps // 2, taps)), weights)[: 2 * width : 2])
    interior = schedule_of(lowered_ir(strided, "cpu", x, weights, out)).rows.versions.then
    assert not any(isinstance(op, n.If) for op in walk(interior))


def random_index(chance, depth):
    """An expression that means the same in lanewise and in Python."""
    if not depth:
        column = chance.choice(["x", "x", "x + k", "2 * x", "x - k", "W - x", "k - 3 * x"])
        return f"({column} + {chance.choice(['0', '1', '-2', '5', 'q', 'W', '-40'])})"
    a, b, c = (random_index(chance, depth - 1) for _ in range(3))
    bound, order = chance.choice(["0", "3", "50", "W", "(W - 1)", "q", "y"]), chance.choice("< <= > >= == !=".split())
    forms = f"min({a}, {bound})", f"max({bound}, {a})", f"abs({a})", f"({a} % W)", f"({a} // 2)", f"({a} + {b})"
    branches = f"{a} {order} {bound}", f"{bound} {order} {a}", f"0 <= {a} < W", f"{a} > 1 and {b} {order} {bound}"
    return chance.choice([*forms, *(f"({b} if {condition} else {c})" for condition in branches)])


@pytest.mark.parametrize("seed", range(8))
def test_random_indices_agree_with_python(seed):
    chance = random.Random(seed)
    index, guard = random_index(chance, 2), f"{random_index(chance, 0).replace('k', '1')} {chance.choice('<>')} q"
    launch, place = chance.choice(
        [
            ("threads=H * W", "divmod(lw.global_idx.x, W)"),
            ("block=(16, 2), threads=(W, H)", "lw.global_idx.y, lw.global_idx.x"),
            ("block=(4, 8), threads=(H, W)", "lw.global_idx.x, lw.global_idx.y"),
        ]
    )
    guard = chance.choice([guard, "True"])
    source = f"""
import lanewise as lw
H, W = lw.sizes("H W")
@lw.kernel({launch})
def kernel(q: lw.i32, out: lw.Mut[lw.i64, H, W]):
    y, x = {place}
    if y < H and x < W and {guard}:
        for k in range(H):
            out[y, x] += {index}
"""
    code = compile(f"sum({index} for k in range(3)) if {guard} else 0", "index", "eval")
    with saved(source) as path, imported(path) as module, lw.target("cpu"):
        for width, q in [(1, 0), (33, 2), (70, -5), (150, 60)]:
            module.kernel(q, out := np.zeros((3, width), np.int64))
            expected = [[eval(code, {"x": x, "y": y, "W": width, "q": q}) for x in range(width)] for y in range(3)]
            np.testing.assert_array_equal(out, expected, f"{index} where {guard}")


def test_long_rows_at_any_alignment(machine):
    @lw.kernel(threads=H * W)
    def summed(image: Array[i32, H, W], out: Mut[i32, H, W]):
        y, x = divmod(lw.global_idx.x, W)
        if y < H:
            out[y, x] += constant(image[y], x - 20) + constant(image[y], x + 1)

    image = np.random.default_rng(0).integers(0, 256, (120, 301), np.int32)
    padded = np.pad(image, ((0, 0), (20, 1)))
    for skipped in (0, 5):
        summed(image, out := np.zeros(image.size + skipped, np.int32)[skipped:].reshape(image.shape))
        np.testing.assert_array_equal(out, padded[:, :-21] + padded[:, 21:])
    assert schedule_of(lowered_ir(summed, "cpu", image, out)).rows.interior
