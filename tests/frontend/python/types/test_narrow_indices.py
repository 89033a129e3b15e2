"""`lw.Index[n, i32]`: an index of a narrower type, which proves as much as one of 64 bits."""

import numpy as np
import pytest
from support.calls import warmed
from support.expect import fails, floats, ints, refused, same

import lanewise as lw
from lanewise import Array, Out, f32, i8, i32, i64, u16

n, m = lw.sizes("n m")


@pytest.mark.parametrize("stored", [i32, u16, i8])
def test_a_gather_needs_no_check(target, stored):
    @lw.func
    def at(x: Array[f32, m], where: lw.Index[m]):
        return x[where]

    @lw.kernel(threads=n, strict=True)
    def gather(x: Array[f32, m], where: Array[lw.Index[m, stored], n], base: lw.Index[m, stored], out: Out[f32, n]):
        i = lw.global_idx.x
        if i < n:
            out[i] = at(x, where[i]) - x[base]

    x, where = floats(300), ints(50, low=0, dtype=stored.dtype)
    warmed(gather, x, where, 7)
    same(gather(x, where, 99), x[where] - x[99])
    with fails(lw.ArgumentError, "out-of-bounds" if stored is not i8 else "type-mismatch"):
        gather(x, where, 300)
    where[3] = -2 if stored.is_signed else 300
    with fails(lw.ArgumentError, "out-of-bounds", r"where\[3\]"):
        gather(x, where, 0)


def test_a_conversion_checks_the_bound_and_the_type(target):
    @lw.kernel(block=1, grid=1)
    def pick(x: Array[f32, m], v: i64, out: Out[f32, 1], kept: Out[i8, 1]) -> None:
        where = lw.Index[m, i8](v)
        out[0], kept[0] = x[where], where

    assert [part[0] for part in pick(floats(300), 127)] == [floats(300)[127], 127]
    for value, code in ((-1, "out-of-bounds"), (300, "out-of-bounds"), (128, "overflow")):
        with fails(lw.KernelError, code):
            pick(floats(300), value)
            lw.synchronize()


def test_array_functions_and_sequences(target):
    @lw.parallel
    def backwards(x: Array[f32, n]) -> Array[lw.Index[n, i32], n]:
        return lw.indices(x)[::-1]

    @lw.parallel(strict=True)
    def take(x: Array[f32, m], where: Array[lw.Index[m, i32], n], base: lw.Index[m, i32]) -> Array[f32, n]:
        return lw.map(lambda k: x[k] + x[base], where)

    steps = [lw.step(backwards, x="x").to("order"), lw.step(take, x="x", where="order", base=2).to("y")]
    x = floats(9)
    assert backwards(x).dtype == np.int32
    same(lw.Sequence(inputs={"x": Array[f32, n]}, steps=steps, outputs=["y"]).run(x=x)["y"], x[::-1] + x[2])


def test_only_integers_hold_an_index():
    @lw.kernel(grid=1)
    def f(x: Array[f32, m], where: lw.Index[m, f32]) -> None:  # refused
        pass

    with refused("type-mismatch"):
        lw.check(f)
