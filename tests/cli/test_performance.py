"""The `f64-arithmetic` notes of `lanewise check --performance`."""

import textwrap

import pytest

from lanewise.cli.findings import check_file
from lanewise.cli.main import main

HEAD = """import math
from typing import TypeVar

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64, i32

n, m = lw.sizes("n m")

class Narrow(lw.Struct):
    value: f32

class Wide(lw.Struct):
    value: f64

@lw.func
def widened(v):
    return f64(v) + 0.1
"""


@pytest.fixture
def notes(tmp_path):
    def run(text):
        (path := tmp_path / "kernels.py").write_text(HEAD + textwrap.dedent(text))
        found = check_file(path, performance=["f64-arithmetic"]).diagnostics
        assert all((each.code, each.severity) == ("f64-arithmetic", "note") for each in found), found
        return found

    return run


def texts(found):
    return [note.span.text for note in found]


def kernel(body, parameters="", name="k"):
    return (
        f"@lw.kernel(block=64, threads=n, requires=[n % 64 == 0])\n"
        f"def {name}(x: Array[f32, n], out: Out[f32, n]{parameters}) -> None:\n"
        f"    i = lw.global_idx.x\n{textwrap.indent(body, '    ')}\n"
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[i] = f32(math.sqrt(f64(x[i]) + 1.0) * 3.0) + x[i]", ["math.sqrt(f64(x[i]) + 1.0) * 3.0"]),
        ("a = f64(x[i]) + 0.1\nout[i] = f32(a * a)", ["f64(x[i]) + 0.1", "a * a"]),
        ("out[i] = 1.0 if f64(x[i]) > 0.1 else x[i]", ["f64(x[i]) > 0.1"]),
        ("out[i] = f32(lw.block().reduce_sum(f64(x[i])))", ["lw.block().reduce_sum(f64(x[i]))"]),
        ("out[i] = f32(lw.warp().reduce(lambda a, b: a * b, f64(x[i])))", ["a * b"]),
        ("out[i] = f32(lw.saturate(f64(x[i])))", ["lw.saturate(f64(x[i]))"]),
        ("out[i] = f32(widened(x[i])) + f32(widened(-x[i]))", ["f64(v) + 0.1"]),
        ("for c in (1.5, 2.5):\n    out[i] += f32(f64(x[i]) + c)", ["f64(x[i]) + c"]),
        ("unused = f64(x[i]) + 0.1\nout[i] = x[i]", []),
        ("t = f64(0.5)\nout[i] = x[i] * f32(math.sqrt(t + 0.1))", []),
        ("out[i] = x[i] * (1.0 / n) + x[i] / n + math.sqrt(2.0) + x[i] * math.sqrt(i)", []),
        ("out[i] = lw.erfinv(x[i]) + x[i] ** 2.5 + lw.cbrt(x[i]) + lw.random.normal(1, 2, lw.u64(i))", []),
    ],
)
def test_each_expression_that_reaches_the_code_is_named_once(notes, body, expected):
    assert texts(notes(kernel(body))) == expected


@pytest.mark.parametrize("declared", ["f64", "float", "Array[Wide, m]", "tuple[i32, Wide]", "lw.Const[f64] = 1.0"])
def test_an_f64_in_the_signature_shows_that_it_is_meant(notes, declared):
    assert notes(kernel("out[i] = f32(widened(x[i]))", f", extra: {declared}")) == []


def test_each_choice_of_a_type_variable_counts_by_itself(notes):
    generic = 'T = TypeVar("T", f64, f32)\n' + kernel("a = v * v\nout[i] = f32(widened(a))", ", v: T")
    assert texts(notes(generic)) == ["f64(v) + 0.1"]


def test_a_helper_of_two_kernels_is_named_once(notes):
    (note,) = notes(kernel("out[i] = f32(widened(x[i]))") + kernel("out[i] = f32(widened(-x[i]))", name="other"))
    assert [each.span.text for each in note.notes] == ["widened(x[i])"]


def test_stencils_actors_and_array_functions(notes):
    found = notes("""
        @lw.stencil(halo=1, boundary="wrap")
        def smooth(a: Array[f32, n, m], out: Out[f32, n, m], pos: lw.GridPos) -> None:
            out[pos] = f32(f64(pos.east(a)) + pos.west(a))

        @lw.actor(block=32)
        def narrow(ctx: lw.ActorContext, msg: Narrow) -> Narrow | None:
            return Narrow(value=f32(f64(msg.value) + 0.3))

        @lw.actor(block=32)
        def wide(ctx: lw.ActorContext, msg: Narrow, to: lw.Address[Wide]) -> None:
            ctx.send(to, Wide(value=f64(msg.value) + 0.4))

        @lw.parallel
        def roots(x: Array[f32, n]) -> Array[f32, n]:
            on_the_host = f32(math.sqrt(f64(n)))
            return lw.map(lambda v: f32(f64(v) + 0.5) * on_the_host, x)

        @lw.parallel
        def wide_result(x: Array[f32, n]) -> f64:
            return lw.sum(f64(x))

        @lw.parallel
        def wide_sum(x: Array[f32, n]) -> f32:
            return f32(lw.sum(f64(x)))
    """)
    assert texts(found) == ["f64(pos.east(a)) + pos.west(a)", "f64(msg.value) + 0.3", "f64(v) + 0.5", "lw.sum(f64(x))"]


def test_how_lanewise_sums_is_not_the_users_arithmetic(notes):
    program = """
        from operator import add

        @lw.parallel
        def sums(x: Array[f32, n], at: Array[lw.i64, m + 1], bins: Array[i32, n]) -> f32:
            return lw.sum(x) + lw.segmented_reduce(add, 0.0, at, x)[0] + lw.hist(add, 0.0, 4, bins, x)[0]
    """
    assert notes(program) == []


@pytest.mark.parametrize(
    ("body", "advice", "repaired"),
    [
        ("out[i] = math.sin(0.1 * i)", "convert the integer", "out[i] = math.sin(0.1 * lw.f32(i))"),
        (
            "out[i] = x[i] if i / n < 0.3 else 0.0",
            "convert the integer",
            "out[i] = x[i] if lw.f32(i) / n < 0.3 else 0.0",
        ),
        ("out[i] = f32(f64(x[i]) + 0.1)", "leave out the conversion", "out[i] = f32(x[i] + 0.1)"),
        (
            "t = 0.0\nfor _ in range(i):\n    t += 0.1\nout[i] = t",
            "`t = lw.f32(...)`",
            "t = lw.f32(0.0)\nfor _ in range(i):\n    t += 0.1\nout[i] = t",
        ),
    ],
)
def test_the_help_gives_a_repair_that_works(notes, body, advice, repaired):
    (note,) = notes(kernel(body))
    assert advice in note.help
    assert notes(kernel(repaired)) == []


def test_the_help_for_a_fold_names_no_variable_of_ours(notes):
    program = """
        @lw.parallel
        def harmonic(x: Array[f32, n]) -> f32:
            return lw.sum(lw.map(lambda i: 1.0 / (i + 1), lw.iota(n)))
    """
    (note,) = notes(program)
    assert "convert the integer" in note.help
    assert notes(program.replace("(i + 1)", "lw.f32(i + 1)")) == []


def test_fast_math_leaves_no_python_float_in_f64(notes):
    assert notes(kernel("out[i] = math.sin(0.1 * i)").replace("block=64", "block=64, fast_math=True")) == []


def test_only_the_flag_lists_them(tmp_path, capsys):
    (path := tmp_path / "kernels.py").write_text(HEAD + kernel("out[i] = f32(widened(x[i]))"))
    for flags in ([], ["--gathers"], ["--performance"]):
        assert main(["check", str(path), *flags]) == 0
        assert ("note[f64-arithmetic]" in capsys.readouterr().out) == (flags == ["--performance"])
