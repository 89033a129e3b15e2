"""An `Out` goes without its zeros only if they could never show. Each claim is tried on an array full of NaN."""

import itertools
import linecache
import random

import numpy as np
import pytest
from support.expect import same

import lanewise as lw
from lanewise import Array, Out, f32  # noqa: F401 (the kernels name them)

m, n = lw.sizes("m n")
_HEAD = """def kernel(x: Array[f32, m, n], y: Out[f32, m, n]) -> None:
    g, gy, t, b = lw.global_idx.x, lw.global_idx.y, lw.thread_idx.x, lw.block_idx.x
"""
_numbers = itertools.count()


def kernel_of(body, **settings):
    source, file = _HEAD + "".join(f"    {line}\n" for line in body.split(";")), f"<filling {next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    scope = dict(globals())
    exec(compile(source, file, "exec"), scope)
    return lw.kernel(scope["kernel"], allow=("data-race", "out-of-bounds"), **settings)


def is_claimed(kernel, shape, grid):
    variants = kernel.variants()
    compilation, _ = variants.typed(kernel, variants.specialisation(32, {}, {}, {}))
    return compilation.full_writes().fills("y", shape, (*grid, 1))


ROWS = "if g // 4 < m:; for j in range(t % 4, n, 4):;  "


@pytest.mark.parametrize(
    ("fills", "body"),
    [
        (True, "if gy < m and g < n:; y[gy, g] = 1"),
        (True, "if gy >= m or g >= n:; return;y[gy, g] = 1;y[gy, g] += 1"),
        (True, "if m > g:; for j in range(n):;  y[g, j] = 1"),
        (True, ROWS + "y[g // 4, j] = 1; for k in range(g % 4, n, 4):;  y[g // 4, k] *= 2"),
        (False, ROWS + "y[g // 4, j] += 1"),
        (False, ROWS + "y[g // 4, j] = 1;  break"),
        (False, ROWS + "y[g // 4, j] = 1;  if j == 1:;   return"),
        (False, ROWS + "if j == 1:;   continue;  y[g // 4, j] = 1"),
        (False, ROWS + "y[g // 4, j] = 1;  for k in range(t % 4, n, 4):;   y[g // 4, j] += y[g // 4, k]"),
        (False, "if g < m:; for j in range(t % 4, n, 4):;  y[g, j] = 1"),
        (False, "if g < m and g < n:; y[g, g] = 1"),
        (False, "if gy < m and g < n and x[gy, g] > 0:; y[gy, g] = 1"),
        (False, "if gy < m and t < n:; y[gy, t] = 1"),
        (False, "if gy < m and g < m:; y[gy, g] = 1"),
    ],
)
def test_what_fills(fills, body):
    assert is_claimed(kernel_of(body, block=8), (3, 10), (2, 3)) == fills


def test_zeros_show_where_the_grid_falls_short(target):
    kernel = kernel_of("if gy < m and g < n:; y[gy, g] = 1", block=8)
    for grid, _ in itertools.product([(2, 3), (1, 3), (2, 2)], range(4)):
        expected, _ = np.zeros((3, 10)), np.full((3, 10), np.nan, np.float32)
        expected[: grid[1], : 8 * grid[0]] = 1
        del _
        same(kernel[grid, 8](np.zeros((3, 10), np.float32)), expected)


def test_every_claim_about_random_kernels_is_true():
    chance, claims = random.Random(0), 0
    numbers = ["g", "gy", "t", "b", "g // 4", "g % 4", "t % 4", "t // 4", "t % 3", "g // 3", "g % 3", "b * 2 + t // 4"]
    for _ in range(150):
        lines, indices = [], []
        for name, size in ("im", "jn"):
            start, limit = chance.choice(numbers), chance.choice([size] * 5 + ["m", "3"])
            if chance.random() < 0.5:
                start, step = chance.choice([(start, 4), ("t % 4", 4), ("g % 3", 3), ("t", 8), ("0", 1)])
                lines.append(f"for {name} in range({start}, {limit}, {step}):")
                indices.append(name)
            else:
                lines.append(f"if {start} < {limit}:")
                indices.append(start)
        body = f"{lines[0]}; {lines[1]};  y[{indices[0]}, {indices[1]}] = 1"
        kernel = kernel_of(body, block=8)
        for shape, grid in itertools.product([(2, 3), (5, 9), (9, 4)], [(1, 1), (2, 9), (5, 5)]):
            if is_claimed(kernel, shape, grid):
                y, claims = np.full(shape, np.nan), claims + 1
                for g, gy in itertools.product(range(8 * grid[0]), range(grid[1])):
                    known = {"g": g, "gy": gy, "t": g % 8, "b": g // 8, "m": shape[0], "n": shape[1], "y": y}
                    exec(body.replace(";", "\n"), known)
                assert (y == 1).all(), (body, shape, grid)
    assert claims > 100
