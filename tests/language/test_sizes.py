"""`lw.min` and `lw.max` of sizes, in launches and in shapes."""

import numpy as np
import pytest
from support.expect import fails, floats, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32

n, m = lw.sizes("n m")


def test_a_capped_grid(target):
    @lw.kernel(block=32, grid=lw.max(lw.min(lw.cdiv(n, 32), 3), 1), strict=True)
    def double(x: Mut[f32, n], blocks: Out[lw.i64, 1]) -> None:
        for i in range(lw.global_idx.x, n, lw.grid_dim.x * 32):
            x[i] *= 2
        if lw.global_idx.x == 0:
            blocks[0] = lw.grid_dim.x

    for length, blocks in ((0, 1), (33, 2), (500, 3)):
        x = floats(length)
        assert double(x)[0] == blocks
        same(x, floats(length) * 2)


def test_the_prover_knows_a_minimum(target):
    @lw.kernel(block=1, grid=lw.min(n, m), strict=True)
    def add(x: Array[f32, n], y: Array[f32, m], out: Out[f32, lw.min(m, n)]) -> None:
        i = lw.block_idx.x
        out[i] = x[i] + y[i]  # refused

    same(add(floats(5), floats(9)), floats(5) * 2)
    same(add(floats(9), floats(4)), floats(4) * 2)
    with refused("out-of-bounds"):
        lw.check(add.options(grid=lw.max(n, m)))


def test_a_cap_without_a_loop_is_a_short_grid():
    @lw.kernel(block=64, grid=lw.min(lw.cdiv(n, 64), 1024))
    def fill(out: Mut[f32, n]) -> None:
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = 1.0

    (warning,) = lw.check(fill).warnings
    assert warning.code == "short-grid" and "65537" in str(warning).replace(",", "")


def test_an_array_function_gives_a_minimum(target):
    @lw.parallel(strict=True)
    def head(x: Array[f32, n]) -> Array[f32, lw.min(n, 4)]:
        return x[: lw.min(n, 4)] * 2

    for length in (2, 9):
        same(head(floats(length)), floats(length)[:4] * 2)


def test_plain_numbers_and_bad_arguments():
    assert (lw.min(3, 7), lw.max(3, np.int32(7), 5)) == (3, 7)
    with fails(lw.Error, "unsupported", "two or more sizes"):
        lw.min(n, 0.5)


@pytest.mark.parametrize("extreme", [min, max])
def test_pythons_own_are_told_what_to_write(extreme):
    with fails(lw.ArgumentError, "bad-setting", r"lw\.min\(a, b\)") as caught:
        extreme(n, 1024)
    assert "`and`" not in str(caught.value)


def test_a_true_quotient_is_told_how_to_round():
    with fails(lw.ArgumentError, "bad-setting", "lw.cdiv"):
        n / 256
