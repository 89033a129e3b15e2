"""What the constructor refuses, and that it points at the step."""

import numpy as np
import pytest
from support.expect import fails
from support.steps import positives, scale, summarise

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64

n, m, k = lw.sizes("n m k")


@lw.kernel(threads=n)
def plus(a: Array[f32, n], b: Array[f32, n], y: Out[f32, n]) -> None:
    pass


@lw.kernel(threads=n)
def in_place(x: Mut[f32, n]) -> None:
    pass


@lw.kernel
def sized(count: lw.Size[k], turns: lw.Const[i64], y: Out[f32, k]) -> None:
    pass


@lw.algorithm
def untyped(x: Array[f32, n]):
    return x


FIRST = [lw.step(positives, x="raw").to("hits"), lw.step(summarise, hits="hits").to("total", "count")]
ONE = sized.options(grid=1)
FAULTS = [
    ("use-before-produce", "did you mean `hits`", lw.step(scale, x="Hit", y="y")),
    ("use-before-produce", "`y`", lw.step(scale, x="y", y="y")),
    ("multiple-producers", "so does `positives`", lw.step(scale, x="raw", y="hits")),
    ("multiple-producers", "`a`", lw.step(summarise, hits="raw").to("a", "a")),
    ("write-to-input", "an input", lw.step(scale, x="hits", y="raw")),
    ("write-to-input", "written once", lw.step(in_place, x="hits")),
    ("write-to-input", "constants", lw.step(scale, x="raw", y=np.zeros(3, np.float32))),
    ("unknown-parameter", "did you mean `gain`", lw.step(scale, x="raw", y="y", gian=2.0)),
    ("unwired-parameter", "no `x`", lw.step(scale, y="y")),
    ("unwired-parameter", "no `y`", lw.step(scale, x="raw")),
    ("type-mismatch", r"`whole` is `Array\[i32, m\]`", lw.step(scale, x="whole", y="y")),
    ("type-mismatch", "`total` is `f32`", lw.step(scale, x="total", y="y")),
    ("type-mismatch", "`gain`", lw.step(scale, x="raw", y="y", gain="raw")),
    ("type-mismatch", "`gain`", lw.step(scale, x="raw", y="y", gain=None)),
    ("type-mismatch", r"f64\[3\]", lw.step(scale, x=np.zeros(3), y="y")),
    ("type-mismatch", "an integer", lw.step(ONE, count="total", turns=1, y="y")),
    ("type-mismatch", "lw.Const", lw.step(ONE, count=1, turns="count", y="y")),
    ("type-mismatch", "returns 2 values, but `.to` names 1", lw.step(summarise, hits="raw").to("y")),
    ("type-mismatch", "returns no values", lw.step(scale, x="raw", y="y").to("z")),
    ("type-mismatch", "annotate its result", lw.step(untyped, x="raw").to("y")),
    ("size-mismatch", "`positives.k`", lw.step(plus, a="raw", b="hits", y="y")),
    ("size-mismatch", "not negative", lw.step(ONE, count=-1, turns=1, y="y")),
    ("bad-launch", "threads", lw.step(sized, count=1, turns=1, y="y")),
    ("bad-setting", "two steps", lw.step(scale, x="raw", y="y").named("again")),
]


@pytest.mark.parametrize(("code", "text", "step"), FAULTS)
def test_a_fault_is_reported_once_at_its_step(code, text, step):
    user = lw.step(scale, x="y" if "y" in (*step.wires.values(), *step.results) else "raw", y="last")
    with fails(lw.CompileError, code, text) as caught:
        lw.Sequence(
            {"raw": Array[f32, n], "whole": Array[i32, m]}, [FIRST[0], FIRST[1].named("again"), step, user], ["last"]
        )
    (found,) = caught.value.diagnostics
    assert found.file == __file__ and found.line == step.span.line and found.span.text.startswith("lw.step(")


def test_every_step_is_reported():
    with pytest.raises(lw.CompileError) as caught:
        lw.Sequence({"raw": Array[f32, n]}, [lw.step(scale, x="a", y="b"), lw.step(scale, x="raw", z="c")], ["b"])
    assert [found.code for found in caught.value.diagnostics] == ["use-before-produce", "unknown-parameter"]


def test_the_kernels_are_checked_too():
    @lw.kernel(threads=n)
    def unguarded(x: Array[f32, n], y: Out[f32, n]) -> None:
        y[lw.global_idx.x] = 1.0

    with fails(lw.CompileError, "out-of-bounds"):
        lw.Sequence({"raw": Array[f32, n]}, [lw.step(unguarded, x="raw", y="y")], ["y"])


def test_inputs_and_outputs():
    for inputs, code in [
        ({"x": Mut[f32, n]}, "write-to-input"),
        ({"x": str}, "type-mismatch"),
        ({}, "use-before-produce"),
    ]:
        with fails(lw.CompileError, code):
            lw.Sequence(inputs, [], ["x"])
    with fails(lw.CompileError, "unbound-size"):
        lw.Sequence({"x": Array[f32, n * m]}, [], ["x"])
    for arguments in [([], [], []), ({}, [scale], []), ({}, [], "x"), ({}, FIRST[0], []), ({}, [], [3])]:
        with fails(lw.ArgumentError, "type-mismatch"):
            lw.Sequence(*arguments)
    with fails(lw.ArgumentError, "type-mismatch", "lw.algorithm"):
        lw.step(len)


@pytest.mark.parametrize("written", [list[Array[f32, n]], dict[str, list[lw.OnDevice[Out[f32, n]]]]])
def test_an_array_within_a_python_type_is_no_property(written):
    def nested(x: written) -> None:
        pass

    with fails(lw.CompileError, "type-mismatch", "not a lanewise type"):
        lw.algorithm(nested)([])


def test_a_python_type_that_only_prints_like_an_array_is_a_property():
    class RaggedArray(list):
        pass

    @lw.algorithm
    def count(rows: RaggedArray[int]) -> i64:
        return len(rows)

    assert count(RaggedArray([1, 2])) == 2
