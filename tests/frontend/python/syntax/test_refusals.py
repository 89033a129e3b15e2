"""Python outside the subset gets a located error, and one run reports many."""

import importlib.util
import textwrap

import pytest
from support.expect import fails

import lanewise as lw

HEAD = """\
import math
import numpy as np
import lanewise as lw
from lanewise import Array, Mut, f32, i32
n, m = lw.sizes("n m")
TABLE = np.zeros(3)
def plain(v): return v
@lw.func
def again(v): return again(v)
@lw.kernel(block=32, grid=1)
def k(x: Mut[f32, n], y: Array[f32, n, 2], c: i32) -> None:
"""
FIRST_LINE = HEAD.count("\n") + 1


def diagnostics(tmp_path, body):
    path = tmp_path / "program.py"
    path.write_text(HEAD + textwrap.indent(body, "    ") + "\n")
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(lw.CompileError) as caught:
        lw.check(module.k)
    return caught.value.diagnostics


FAULTS = {
    "unsupported": [
        "v = {1, 2}",
        "v = {1: 2}",
        "v = [j for j in range(n)]",
        "v = (w := 1)",
        "v = x @ x",
        "v = TABLE[0]",
        "v = plain(1)",
        "v = again(1)",
        "v = np.sum(x)",
        "v = sorted(x)",
        "v = x.sum()",
        "v = c is c",
        "v = lw.shared(f32, n)",
        "v = lw.block().shuffle(c, 0)",
        "v = lw.warp().reduce(lambda a, b: lw.atomic_add(x, 0, a), x[0])",
        "x[0:] = 1.0",
        "v = x + 1",
        "x[0].field = 1.0",
        "print(x)",
        "raise ValueError",
        "import os",
        "del c",
        "global n",
        "yield 1",
        "a, *b = 1, 2, 3",
        "class C: pass",
        "with open('f'): pass",
        "for j in c: pass",
        "try: pass\nfinally: pass",
        "while c: pass\nelse: pass",
        "v = lw.sin if c else lw.cos",
    ],
    "undefined-name": [
        "v = missing",
        "v = lw.sqr(1.0)",
        "v = lw.thread_idx.w",
        "v = lw.warp().reduce_add(c)",
        "v = v + 1",
    ],
    "type-mismatch": [
        "v = x[0.5]",
        "v = x[c > 0]",
        "v = y[0, 0, 0]",
        "v = c[0]",
        "v = c()",
        "v = lw.thread_idx + 1",
        "v = lw.sqrt()",
        "v = range(0, 5, 0)",
        "v = lw.warp().shuffle(c)",
        "v = lw.warp().tile(3)",
        "v = lw.atomic_and(x, 0, 1)",
        "v = 10**10**10",
        "v = f'{c:q}'",
        "v: list = 1",
        "a, b = 1, 2, 3",
        "if x: pass",
        "return 1",
    ],
    "write-to-input": ["y[0][1] = 1.0", "y[0, 1] += 1.0", "lw.atomic_add(y, (0, 0), 1.0)"],
    "unbound-size": ["v = m"],
    "out-of-bounds": ["v = (1, 2)[2]"],
    "too-much-memory": ["v = lw.shared(f32, 227 * 256 + 1)", "v = lw.local(f32, 1 << 20)"],
}


@pytest.mark.parametrize(("code", "body"), [(code, body) for code, bodies in FAULTS.items() for body in bodies])
def test_one_fault_gives_one_located_error(tmp_path, code, body):
    (found,) = diagnostics(tmp_path, body)
    assert found.code == code
    assert FIRST_LINE in {found.line, *(note.line for note in found.notes)}


@pytest.mark.parametrize(
    "body",
    [
        "if c:\n    v = 1.0\nx[0] = v",
        "for j in range(c):\n    v = 1.0\nx[0] = v",
        "for j in range(c):\n    pass\nx[0] = j",
        "while c:\n    v = 1.0\n    c -= 1\nx[0] = v",
    ],
)
def test_a_variable_that_some_path_does_not_assign(tmp_path, body):
    (found,) = diagnostics(tmp_path, body)
    assert (found.code, found.line) == ("undefined-name", FIRST_LINE + body.count("\n"))


def test_several_errors_in_one_run_and_none_that_follows_from_another(tmp_path):
    body = "v = missing\nx[0] = v\nif v > 0:\n    y[0, 0] = 1.0\nif lw.lane_idx < 3:\n    lw.sync_threads()"
    found = [(each.code, each.line - FIRST_LINE) for each in diagnostics(tmp_path, body)]
    assert found == [("undefined-name", 0), ("write-to-input", 3), ("divergent-barrier", 5)]


def test_unbounded_expansion_is_refused(tmp_path):
    loops = "".join(f"{'    ' * depth}for j{depth} in {tuple(range(10))}:\n" for depth in range(9))
    (found,) = diagnostics(tmp_path, loops + "    " * 9 + "pass")
    assert found.code == "unsupported"


def test_a_chained_comparison_of_sizes_is_not_half_read():
    n = lw.size("n")
    with fails(lw.ArgumentError, "bad-setting"):
        _ = 0 < n < 5


def test_the_help_for_a_function_of_numpy_names_ours_only_if_it_means_the_same(tmp_path):
    assert "`lw.sqrt`" in diagnostics(tmp_path, "v = np.sqrt(x[0])")[0].help
    assert "lw.remainder" not in diagnostics(tmp_path, "v = np.remainder(x[0], 2.0)")[0].help
