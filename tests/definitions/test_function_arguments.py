"""A function that is written in a call is compiled once for each set of captured values, and its code is freed."""

import gc
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, Out, f32, i64
from lanewise.definitions.arrays import typed
from lanewise.definitions.driver import variants
from lanewise.devices.cpu import loader
from lanewise.runtime.bounded import remember

n = lw.size("n")
X = np.float32([-1, 2])


@pytest.fixture
def apply():
    @lw.parallel
    def apply(f: Callable, x: Array[f32, n]) -> Array[f32, n]:
        return lw.map(f, x)

    return apply


def times(factor):
    return lambda v: v * factor


def test_it_is_compiled_once(apply, target):
    for _ in range(5):
        same(apply(lambda v: max(v, 0.0), X), [0, 2])
        same(apply(times(float("1.5")), X), 1.5 * X)

        def shifted(v: f32, by=1.0) -> f32:
            return v + by

        same(apply(shifted, X), X + 1)
    assert len(apply.variants()._functions) == 3


def test_each_call_sees_its_own_captured_values(apply, target):
    for factor in (2, 3.5, 2, 0.0, -0.0):
        same(np.signbit(apply(times(factor), X)), np.signbit(X * factor))
        same(apply(lambda v: v * factor, X), X * factor)  # noqa: B023
        same(apply(lambda v, factor=factor: v * factor, X), X * factor)
    settings = SimpleNamespace()
    for settings.gain in (2.0, 3.0):
        same(apply(lambda v: v * settings.gain, X), X * settings.gain)


def test_a_rebound_variable_changes_only_its_own_function(apply):
    def scaler(factor):
        def change(new):
            nonlocal factor
            factor = new

        return lambda v: v * factor, change

    (first, change), (second, _) = scaler(2.0), scaler(2.0)
    same(apply(first, X), 2 * X)
    change(5.0)
    same([apply(second, X), apply(first, X)], [2 * X, 5 * X])


def live_libraries():
    gc.collect()
    return len(loader._live)


def test_code_for_changing_values_is_freed(apply, monkeypatch):
    @lw.kernel(block=1, grid=1)
    def put(value: lw.Const[int], out: Out[i64, 1]) -> None:
        out[0] = value

    for module in (typed, variants, lw.definitions.parallel, lw.definitions.kernel):
        monkeypatch.setattr(module, "remember", lambda table, key, value, *_: remember(table, key, value, 2))
    before = live_libraries()
    with lw.target("cpu"):
        for value in range(12):
            same(apply(times(value), X), value * X)
            same(put(value), [value])
    assert 0 < live_libraries() - before <= 6


def test_too_much_code_is_an_error_and_not_an_abort(apply, monkeypatch):
    monkeypatch.setattr(loader, "MOST_LIBRARIES", live_libraries())
    with lw.target("cpu"), fails(lw.TargetError, "out-of-memory"):
        apply(times(2.0), X)
