"""`lw.Const` of an enum, a string, a type or a function, and the cases that `specialize` lists."""

import enum
import math
import pickle
import tomllib
from collections.abc import Callable
from typing import Literal, TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, refused, same

import lanewise as lw
from lanewise import Array, Mut, Out, f16, f32, f64, i32

n, d, k = lw.sizes("n d k")
T = TypeVar("T", f16, f32)


class Activation(enum.Enum):
    NONE = 0
    RELU = "relu"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 5


class Side(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Extra(enum.Flag):
    ADD = 1
    NEGATE = 2


@lw.func
def activated(v, how: lw.Const[Activation]):
    return max(v, 0.0) if how is Activation.RELU else v


@lw.func
def halved(v):
    return v / 2


@lw.kernel(threads=n)
def finish(
    x: Array[f32, n],
    out: Out[T, n],
    how: lw.Const[Activation] = Activation.NONE,
    sign: lw.Const[Literal["+", "-"]] = "+",
    then: lw.Const[Callable[[f32], f32]] = halved,
    dtype: lw.Const[type[T]] = f32,
) -> None:
    i = lw.global_idx.x
    if i < n:
        out[i] = dtype(then(activated(x[i] if sign == "+" else -x[i], how)))


def test_each_kind_of_constant(target):
    x = floats(40)
    same(finish(x), x / 2)
    same(finish(x, None, Activation.RELU, "-"), np.maximum(-x, 0) / 2)
    close(finish(x, then=math.sin), np.sin(x))
    narrow = finish(x, then=lambda v: v * 4, dtype=np.float16)
    same(narrow, np.float16(x * 4))
    assert narrow.dtype == np.float16


def test_enums_that_are_numbers_strings_or_flags(target, capsys):
    @lw.kernel(block=1, grid=1)
    def f(out: Out[i32, 4], level: lw.Const[Level], side: lw.Const[Side], extra: lw.Const[Extra], text: lw.Const[str]):
        out[0] = level * 10 + level.value + (level is Level.HIGH)
        out[1] = (side == "left") + 2 * (side is Side.LEFT) + 4 * (side.name in ("LEFT", "UP"))
        out[2] = (Extra.ADD in extra) + 2 * bool(extra & Extra.NEGATE)
        print(text, extra)

    assert f(None, Level.HIGH, Side.LEFT, Extra.ADD | Extra.NEGATE, '"*/\\%s{').tolist() == [56, 7, 3, 0]
    assert f(None, Level.LOW, Side.RIGHT, Extra.NEGATE, "").tolist() == [11, 0, 2, 0]
    assert capsys.readouterr().out == '"*/\\%s{ Extra.ADD|NEGATE\n Extra.NEGATE\n'


def test_a_loop_over_an_enum(target):
    @lw.kernel(block=1, grid=1)
    def f(out: Out[i32, 1]):
        for level in Level:
            out[0] = out[0] * 10 + level

    assert f()[0] == int("".join(str(level.value) for level in Level))


@pytest.mark.parametrize(
    "wrong", [{"how": 0}, {"how": Level.LOW}, {"sign": "*"}, {"then": 3}, {"dtype": f64}, {"dtype": "f32"}]
)
def test_a_value_of_another_kind_is_refused(wrong):
    with fails(lw.ArgumentError, "type-mismatch", next(iter(wrong))):
        finish(floats(3), **wrong)


def test_a_helper_takes_only_what_is_known():
    @lw.kernel(grid=1)
    def f(x: Mut[f32, 1], how: i32) -> None:
        x[0] = activated(x[0], how)  # refused

    with refused("type-mismatch"):
        lw.check(f)


def test_no_stale_code_runs_for_another_function():
    def scaling(factor):
        return lw.func(lambda v: v * factor)

    x, factor = floats(4), 0

    def closure(v):
        return v * factor

    for factor in (2, 3):
        for _ in range(5):
            same(finish(x, then=closure), x * factor)
        same(finish(x, then=scaling(factor)), x * factor)
    for _ in range(5):
        same(finish(x, then=lambda v: v + 1), x + 1)
    same(finish(x, then=lambda v: v + 2), x + 2)


def test_warm_calls_run_no_python(monkeypatch):
    @lw.kernel(block=1, grid=1)
    def f(out: Out[f32, 1], how: lw.Const[Activation], text: lw.Const[str], then: lw.Const[Callable]) -> None:
        out[0] = activated(then(1.0 if text == "up" else -1.0), how)

    def call(how, text):
        return f(None, how, text.lower(), lambda v: 3 * v)[0]

    cases = [(Activation.NONE, "UP", 3), (Activation.NONE, "DOWN", -3), (Activation.RELU, "DOWN", 0)]
    with lw.target("cpu"):
        for how, text, _ in cases * 3:
            call(how, text)
        monkeypatch.setattr(f, "call_in_python", None)
        assert [call(how, text) for how, text, _ in cases] == [expected for *_, expected in cases]


def test_every_member_is_checked():
    @lw.kernel(block=1, grid=1)
    def f(out: Out[i32, 4], level: lw.Const[Level] = Level.LOW) -> None:
        out[level] = 1  # refused

    assert not lw.check(finish).warnings
    with refused("out-of-bounds") as caught:
        lw.check(f)
    assert "(with level = HIGH)" in str(caught.value)


def test_array_functions_and_sequences(target):
    @lw.parallel
    def twice(x: Array[f32, n], how: lw.Const[Activation], sign: lw.Const[str] = "+") -> Array[f32, n]:
        return finish(lw.map(lambda v: activated(v, how), x), sign=sign, then=halved)

    x = floats(9)
    same(twice(x, Activation.RELU, "-"), -np.maximum(x, 0) / 2)
    steps = [lw.step(twice, x="x", how=Activation.NONE, sign="-").to("y"), lw.step(finish, x="y", out="z", sign="-")]
    sequence = lw.Sequence(inputs={"x": Array[f32, n]}, steps=steps, outputs=["z"])
    same(sequence.run(x=x)["z"], x / 4)
    changed = sequence.configure({"twice": {"how": "RELU"}, "finish": {"sign": "+", "dtype": "f16"}})
    written = tomllib.loads(changed.source("config"))
    assert (written["twice"], written["finish"]["dtype"]) == ({"how": "RELU", "sign": "-"}, "f16")
    same(pickle.loads(pickle.dumps(sequence.configure(written))).run(x=x)["z"], np.float16(-np.maximum(x, 0) / 4))
    with fails(lw.ArgumentError, "bad-config", "RELU"):
        sequence.configure({"twice": {"how": "relu"}})


@lw.kernel(block=d, grid=n, specialize={d: (32, 64)})
def row_sums(x: Array[f32, n, d], out: Out[f32, n]) -> None:
    total = lw.block().reduce_sum(x[lw.block_idx.x, lw.thread_idx.x])
    if lw.thread_idx.x == 0:
        out[lw.block_idx.x] = total


def test_listed_sizes_are_checked_and_shown(target):
    assert not lw.check(row_sums).warnings
    assert [f"__launch_bounds__({size})" in row_sums.source("cuda") for size in (32, 64, 96)] == [True, True, False]
    assert row_sums.source("ir").count("kernel row_sums") == 2
    close(row_sums(floats(3, 96)), floats(3, 96).sum(1))


def test_values_that_break_a_requirement_are_no_case():
    @lw.kernel(block=1, grid=1, specialize={d: (2, 4), k: (1, 3)}, requires=[k < d])
    def f(x: Mut[f32, d], at: lw.Size[k]) -> None:
        x[at] = 0

    assert lw.check(f).counts["proved"] == 3
    with fails(lw.ArgumentError, "bad-setting", "k < d"):
        lw.check(f.options(specialize={d: (2,), k: (3,)}))


def test_too_many_cases_are_left_to_calls():
    @lw.kernel(block=1, grid=1, specialize={d: range(100), k: range(100)})
    def f(x: Mut[f32, d, k]) -> None:
        pass

    assert "more than 256 cases" in str(lw.check(f).warnings[0])
    for values in (range(1 << 40), (-1,), "64", (1.5,)):
        with fails(lw.ArgumentError, "bad-setting"):
            lw.check(f.options(specialize={d: values}))


def test_a_warning_names_the_first_case_that_has_it():
    @lw.kernel(block=32, grid=1, specialize={d: (32, 48, 64)})
    def f(x: Out[f32, d]) -> None:
        if lw.global_idx.x < d:
            x[lw.global_idx.x] = 1.0

    (warning,) = lw.check(f).warnings
    assert warning.code == "short-grid" and warning.message.endswith("(with d = 48)")
