"""A batch is computed from its arrays and the captured constants as they were when `map` took it."""

import importlib
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, Out, f32

n = lw.size("n")


class Event(lw.Struct, sizes=(n,)):
    energy: Array[f32, n]


class Pair(NamedTuple):
    event: Event
    weights: object


class Foreign:
    """Any other library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("kind", ["numpy", "lanewise", "foreign"])
def test_a_reader_may_refill_arrays_within_any_value(kind, target):
    all_read = threading.Event()

    @lw.algorithm
    def wait() -> None:
        assert all_read.wait(30)

    @lw.parallel
    def total(pair: tuple[Event[n], Array[f32, n]]) -> f32:
        return lw.sum(pair[0].energy * pair[1])

    def reader():
        host = np.zeros(10, np.float32)
        array = lw.to_device(host) if kind == "lanewise" else Foreign(host) if kind == "foreign" else host
        for value in (1, 2, 3):
            host[:] = value
            if kind == "lanewise":
                array.copy_from(host)
            yield {"pair": Pair(Event(array), array)}
        all_read.set()

    steps = [lw.step(wait), lw.step(total, pair="pair").to("t")]
    sequence = lw.Sequence({"pair": tuple[Event[n], Array[f32, n]]}, steps, ["t"])
    assert [result["t"] for result in sequence.map(reader(), streams=3)] == [10, 40, 90]


MODULE = """
import threading
from collections.abc import Callable
import lanewise as lw
import knobs
from lanewise import Array, Out, f32
n = lw.size("n")
GAIN = SHIFT = 1.0

class Settings:
    scale = 1.0
    x = threading.Lock()

settings = Settings()

@lw.func
def scaled(v, by):
    return v * by.scale * knobs.FACTOR

@lw.kernel(threads=n)
def first(x: Array[f32, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = scaled(x[lw.global_idx.x], settings) * GAIN

def shifted(v):
    return v + SHIFT

@lw.parallel
def second(f: Callable, y: Array[f32, n]) -> Array[f32, n]:
    return lw.map(f, first(y))

steps = [lw.step(first, x="x", y="y"), lw.step(second, f=shifted, y="y").to("z")]
chain = lw.Sequence({"x": Array[f32, n]}, steps, ["z"])
"""


def test_workers_use_the_present_value_of_a_constant(tmp_path, monkeypatch, request):
    (tmp_path / "tunable.py").write_text(MODULE)
    (tmp_path / "knobs.py").write_text("FACTOR = 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    module, x = importlib.import_module("tunable"), np.float32([1, 2])
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in ("tunable", "knobs")])
    module.GAIN, module.Settings.scale, module.knobs.FACTOR = 2.0, 3.0, 5.0

    def batches():
        for shift in (7.0, 7.0, 8.0):
            module.SHIFT = shift
            yield {"x": x}

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        same([each["z"] for each in module.chain.map(batches(), executor=pool)], [900 * x + it for it in (7, 7, 8)])
    same(module.chain.run(x=x)["z"], 900 * x + 8)


def doubling(function):
    return lw.Sequence({"x": Array[f32, n]}, [lw.step(lw.algorithm(function), x="x").to("y")], ["y"])


def test_an_algorithm_may_not_return_what_it_does_not_declare(target):
    def unannotated(x: Array[f32, n], y: Out[f32, n]):
        return x * 2

    def declares_none(x: Array[f32, n], y: Out[f32, n]) -> None:
        return x * 2

    def fills(x: Array[f32, n], y: Out[f32, n]):
        return np.multiply(x, 2, out=y)

    x = np.float32([1, 2])
    for function in (unannotated, declares_none):
        with fails(lw.ArgumentError, "type-mismatch"):
            doubling(function).run(x=x)
        with fails(lw.ArgumentError, "type-mismatch"):
            lw.algorithm(function)(x)
    same(doubling(fills).run(x=x)["y"], 2 * x)
