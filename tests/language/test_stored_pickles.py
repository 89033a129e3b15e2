"""Pickles that lanewise 0.1.0 wrote still open, so the classes that they name must keep their modules and fields."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.actors import Number
from support.steps import scale

import lanewise as lw
from lanewise import Array, Out, f32, i32
from lanewise.language.pickling import _fill
from lanewise.language.signature.reading import read_type

n, k = lw.sizes("n k")


@pytest.fixture
def stored():
    return pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())


def test_a_sequence(stored, target):
    assert np.array_equal(stored["sequence"].run(x=np.float32([1, 2]))["y"], [3, 6])


def test_an_actor_and_what_it_gave(stored):
    assert stored["bound"].actor.name == "server" and list(stored["bound"].kwargs) == ["seen"]
    assert stored["envelope"].payload == Number(value=42) and stored["stats"].processed == 1


def test_errors(stored):
    argument, refusal = stored["errors"]
    assert argument.parameter == "z" and str(argument).startswith("error[type-mismatch]")
    assert "no step produces the output `y`" in str(refusal) and refusal.diagnostics[0].line > 0


def test_annotations(stored):
    *types, requirement, stub = stored["annotations"]
    arrays = [Array[f32, lw.batch(n)], Out[i32, lw.some(k)]]
    written = [*arrays, lw.Size[k], lw.Index[n], lw.Const[i32], lw.Warp[lw.Even], lw.Address[Number]]
    assert list(map(read_type, types)) == list(map(read_type, written))
    assert requirement == (n > 0) and stub == lw.sqrt


def test_a_definition_pickled_by_value_holds_plain_lines(target):
    """Such a pickle has bytecode, which only one version of Python can read, so the test rebuilds its state."""
    kernel = object.__new__(type(scale))
    _fill(kernel, (scale.function, scale.settings, list(scale.text.lines), {}, {}))
    assert np.array_equal(kernel(np.float32([1, 2]), gain=3.0), [3, 6])
