"""A file that is saved while the process runs never changes what a function that Python has read computes."""

import importlib
import sys
from collections.abc import Callable

import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, f32

n = lw.size("n")
X = np.float32([1, 2])
HEAD = "import lanewise as lw\nfrom lanewise import Array, f32, f64, i32\nn = lw.size('n')\n"
PLAIN = "def activation(v):\n    return v * 2.0\n"
FACTORY = """\
def make():
    @lw.parallel
    def scaled(x: Array[f32, n]):
        return x * 2.0
    return scaled
"""


@lw.parallel
def apply(f: Callable, x: Array[f32, n]):
    return lw.map(f, x)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports one text, and then saves another over it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def run(before, after):
        (tmp_path / "edited.py").write_text(HEAD + before)
        module = importlib.import_module("edited")
        (tmp_path / "edited.py").write_text(HEAD + after)
        return module

    yield run
    del sys.modules["edited"]


@pytest.mark.parametrize("after", [PLAIN.replace("2.0", "100.0"), PLAIN.replace("*", "+"), "", "def activation(:"])
def test_a_changed_function_is_refused(imported, after):
    with fails(lw.CompileError, "no-source"):
        apply(imported(PLAIN, after).activation, X)


def test_a_changed_factory_is_refused(imported):
    with fails(lw.CompileError, "no-source"):
        imported(FACTORY, FACTORY.replace("2.0", "100.0")).make()(X)


def test_a_changed_type_of_a_local_is_refused(imported):
    before = "def activation(v):\n    w: f64 = 2\n    return v * w\n"
    with fails(lw.CompileError, "no-source"):
        apply(imported(before, before.replace("f64", "lw.i32")).activation, X)


def test_an_edit_elsewhere_does_no_harm(imported, target):
    pair = "pair = (lambda v: v * 2.0, lambda v: v * 3.0)\n"
    module = imported(PLAIN + FACTORY + pair, "other = lambda v: v\n" + pair + FACTORY + PLAIN)
    same(apply(module.activation, X), 2 * X)
    same(module.make()(X), 2 * X)
    same([apply(each, X) for each in module.pair], [2 * X, 3 * X])


def test_the_text_that_was_read_at_import_serves_until_a_reload(imported, target):
    before = PLAIN + FACTORY + "first = make()\n"
    module = imported(before, before.replace("2.0", "100.0"))
    same(module.make()(X), 2 * X)
    same(apply(module.activation, X), 2 * X)
    importlib.reload(module)
    same(module.make()(X), 100 * X)
    same(apply(module.activation, X), 100 * X)
