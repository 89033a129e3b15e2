"""A launch keeps an array alive only if its allocator could reuse it too soon, and then only a few large ones.

The stand-in does work only when the host waits for it, so the host is always as far ahead as it can be.
"""

import weakref

import numpy as np
import pytest
from support.cuda.handles import new_streams, settle
from support.expect import floats, same

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.devices.cuda import queue

n = lw.size("n")


@lw.kernel(block=32, threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = 2 * x[lw.global_idx.x]


class Foreign:
    """An array of a library whose allocator lanewise knows nothing about."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("on_default", [True, False], ids=["default", "side"])
def test_a_chain_of_calls_needs_only_two_arrays(driver, on_default):
    with new_streams(1) as (side,), lw.stream(0 if on_default else side):
        x = lw.to_device(floats(50))
        double(x)
        settle()
        before = set(driver.memory)
        driver.calls.clear()
        for _ in range(20):
            x = double(x)
            assert sum(not driver.memory[address].released for address in driver.memory.keys() - before) <= 2
        assert not [name for name in driver.calls if "Synchronize" in name]
        same(x.numpy(), 2**20 * floats(50))


def test_memory_is_not_freed_under_a_launch_on_another_stream(on_cuda):
    with new_streams(2) as streams:
        for home, other in ((0, streams[0]), (streams[0], 0), streams, (streams[0], streams[0])):
            with lw.stream(home):
                x = lw.to_device(floats(50))
            with lw.stream(other):
                y = double(x)
            del x
            for stream in {0, home} - {other}:
                with lw.stream(stream):
                    lw.zeros(50, f32).numpy()
            same(y.numpy(), 2 * floats(50))


def test_exported_memory_outlasts_its_consumers_work_on_the_default_stream(driver):
    with new_streams(1) as (stream,):
        with lw.stream(stream):
            x = lw.to_device(floats(50))
        unheld = Foreign(x)
        unheld.array = None
        with lw.stream(0):
            y = double(unheld)
        del x
        with lw.stream(stream):
            lw.zeros(50, f32).numpy()
        same(y.numpy(), 2 * floats(50))


def test_few_large_arrays_of_an_unknown_allocator_are_held(on_cuda, monkeypatch):
    monkeypatch.setattr(queue, "MAX_HELD_ELEMENTS", 120)
    arrays, y, references = [lw.to_device(np.full(50, k, np.float32)) for k in range(20)], lw.zeros(50, f32), []
    for array in arrays:
        x = Foreign(array)
        references.append(weakref.ref(x))
        double(x, y)
        assert sum(reference() is not None for reference in references) <= 4
    same(y.numpy(), np.full(50, 38))


def test_the_same_large_arrays_again_make_the_host_wait_for_nothing(driver, monkeypatch):
    monkeypatch.setattr(queue, "MAX_HELD_ELEMENTS", 10)
    x, y = Foreign(lw.to_device(floats(50))), Foreign(lw.zeros(50, f32))
    driver.calls.clear()
    for _ in range(20):
        double(x, y)
    assert "cuEventSynchronize" not in driver.calls
