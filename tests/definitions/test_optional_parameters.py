"""`X | None`: a definition compiles once for each case, and `is None` is a constant."""

from collections.abc import Callable
from typing import Optional, TypeVar

import numpy as np
import pytest
from support.calls import warmed
from support.expect import close, fails, floats, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64

n, m, h, w = lw.sizes("n m h w")
T = TypeVar("T", f32, f64)


@lw.func(requires=[m >= 1])
def periodic(i, table: Array[f32, m] | None = None) -> f32 | None:
    return None if table is None else table[i % m]


@lw.kernel(threads=n, requires=[m >= 1], strict=True, may_alias=[("x", "total")])
def affine(
    x: Array[f32, n],
    out: Out[f32, n],
    bias: Array[f32, m] | None = None,
    scale: Optional[f32] = None,  # noqa: UP045
    *,
    total: Mut[f32, n] | None = None,
    before: Out[f32, n] | None = None,
) -> None:
    i = lw.global_idx.x
    if scale is None:
        scale = 1.0
    if i < n:
        v = x[i]
        out[i] = v * scale + (periodic(i, bias) or 0.0)
        if total is not None:
            total[i] += out[i]
        if before is not None:
            before[i] = v


def test_each_case_of_a_kernel(target):
    x, bias, total, before = floats(40), floats(3, seed=1), np.ones(40, np.float32), np.zeros(40, np.float32)
    same(affine(x), x)
    close(affine(x, None, bias, 2), 2 * x + np.resize(bias, 40))
    close(affine(x, scale=3.0, total=total), 3 * x)
    close(total, 3 * x + 1)
    assert affine(x, before=before)[1] is before
    same(before, x)


def test_a_given_argument_is_checked_as_ever():
    with fails(lw.ArgumentError, "unmet-requirement"):
        affine(floats(4), bias=floats(0))
    with fails(lw.ArgumentError, "size-mismatch"):
        affine(floats(4), total=floats(5))
    with fails(lw.ArgumentError, "type-mismatch", "to make it optional"):
        affine(None)


def test_warm_calls_run_no_python(monkeypatch):
    x, bias = floats(40), floats(40, seed=1)
    with lw.target("cpu"):
        for args in ((), (None, None), (None, bias), (None, None, 2.0)):
            warmed(kernel := affine.options(), x, *args)
        calls = [((), x), ((None, None), x), ((None, bias), x + bias), ((None, None, 2.0), 2 * x)]
        for args, _ in calls:
            for _ in range(9):
                kernel(x, *args)
        monkeypatch.setattr(kernel, "call_in_python", None)
        for args, expected in calls:
            same(kernel(x, *args), expected)


def test_every_case_is_checked():
    @lw.kernel(threads=n)
    def careless(out: Out[f32, n], bias: Array[f32, n] | None = None) -> None:
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = bias[lw.global_idx.x]  # refused

    @lw.kernel(threads=n)
    def late(out: Out[f32, n], bias: Array[f32, n] | None = None) -> None:
        if lw.global_idx.x < n and bias is not None:
            out[lw.global_idx.x] = bias[lw.global_idx.x + 1]  # refused

    assert not lw.check(affine).warnings
    with refused("type-mismatch") as caught:
        lw.check(careless)
    assert "(with bias = None)" in str(caught.value)
    with refused("out-of-bounds") as caught:
        lw.check(late)
    assert "(with bias given)" in str(caught.value)


def test_one_of_two_arguments_must_tell_the_size():
    @lw.kernel(threads=n)
    def clear(a: Mut[T, n] | None = None, b: Mut[f32, n] | None = None) -> None:
        for each in (a, b):
            if each is not None and lw.global_idx.x < n:
                each[lw.global_idx.x] = 0

    assert not lw.check(clear).warnings
    clear(b=(b := floats(5)))
    same(b, np.zeros(5))
    with fails(lw.ArgumentError, "unbound-size", "an argument that tells n"):
        clear()


def test_a_stencil(target):
    @lw.stencil(boundary="wrap")
    def shift(a: Array[f32, h, w], out: Out[f32, h, w], pos: lw.GridPos, mask: Array[bool, h, w] | None = None) -> None:
        def kept(flags: Array[bool, h, w] | None):
            return flags is None or flags[pos]

        if kept(mask):
            out[pos] = pos.east(a)

    a = floats(5, 7)
    same(shift(a), np.roll(a, -1, 1))
    same(shift(a, mask=a > 0), np.roll(a, -1, 1) * (a > 0))


@lw.parallel
def layer(
    x: Array[f32, n],
    bias: Array[f32, m] | None = None,
    limits: tuple[Array[f32, n], f32] | None = None,
    then: Callable[[f32], f32] | None = None,
) -> Array[f32, n]:
    y = affine(x) if bias is None else affine(x, bias=bias, scale=2.0)
    if limits is not None:
        y = lw.map(lambda v, low: min(max(v, low), limits[1]), y, limits[0])
    return y if then is None else lw.map(then, y)


def test_an_array_function(target):
    x, bias, low = floats(40), floats(40, seed=1), floats(40, high=0)
    same(layer(x), x)
    close(layer(x, bias, then=lambda v: -v), -2 * x - bias)
    same(layer(x, limits=(low, 0.5)), np.clip(x, low, 0.5))
    with fails(lw.ArgumentError, "type-mismatch", "since `limits` is given"):
        layer(x, limits=(None, 0.5))


def test_steps_of_a_sequence(target):
    @lw.algorithm
    def plain(x: Array[f32, n], out: Out[f32, n], bias: Array[f32, n] | None = None, note: str | None = None) -> None:
        out[:] = x if bias is None else x + bias

    steps = [
        lw.step(affine, x="x", out="a"),
        lw.step(affine, x="a", bias="x", out="b", before="c").named("second"),
        lw.step(layer, x="b").to("d"),
        lw.step(layer, x="d", bias="c").to("e"),
        lw.step(plain, x="e", out="f"),
        lw.step(plain, x="f", bias="x", out="g"),
    ]
    sequence, x = lw.Sequence(inputs={"x": Array[f32, n]}, steps=steps, outputs=["g"]), floats(9)
    close(sequence.run(x=x)["g"], 6 * x)
    close(sequence.configure({"second": {"scale": 2.0}, "affine": {"scale": None}}).run(x=x)["g"], 8 * x)


@pytest.mark.parametrize("written", [f32 | f64, tuple[f32 | None, f32]], ids=["union", "part"])
def test_no_other_union_is_a_type(written):
    @lw.kernel(grid=1)
    def f(x: written) -> None:  # refused
        pass

    with refused("type-mismatch"):
        lw.check(f)


def test_an_actors_state(target):
    class Reading(lw.Struct):
        value: f32

    @lw.actor(block=32)
    def offset(ctx, msg: Reading, by: Array[f32, 1] | None = None, then: lw.Const[Callable] = abs) -> Reading:
        return Reading(then(msg.value) if by is None else msg.value + by[0])

    for state, expected in (({}, 2), ({"by": np.float32([5])}, 3)):
        with offset.start(**state) as actor:
            assert actor.ask(Reading(-2.0)).value == expected
