"""A call to a warm kernel ends just as a first call would: the native launcher keeps every check."""

import gc
import pickle
import sys
import weakref
from typing import TypeVar
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, Out, boolean, f32, f64, i8, i32, u32

n, m, k = lw.sizes("n m k")
T = TypeVar("T")
OFFSET = 1.0


@lw.kernel(block=32, threads=n, requires=[n % 2 == 0])
def mix(
    a: f32,
    x: Array[f32, n],
    y: Mut[f32, n],
    at: lw.Index[n],
    small: i8,
    count: lw.Size[k],
    out: Out[f64, n],
    power: lw.Const[i32] = 1,
    negate: boolean = False,
    wide: u32 = 7,
):
    i = lw.global_idx.x
    if i < n:
        y[i] += a * x[i] + x[at] + OFFSET
        out[i] = f64(small * (-1 if negate else 1) + k * power) + f64(wide)


def floats(length=8):
    return np.arange(length, dtype=np.float32)


def usual():
    return {"a": 2.0, "x": floats(), "y": floats(), "at": 3, "small": 5, "count": 4, "out": None}


def warmed(kernel, call):
    kernel = kernel.options()
    for _ in range(2):
        call(kernel)
    with mock.patch.object(type(kernel), "_call", side_effect=AssertionError("Python served the call")):
        call(kernel)
    return kernel


def read_only():
    array = floats()
    array.flags.writeable = False
    return array


def overlapping(shift, step=1):
    memory = floats(40)
    return {"x": memory[10::step][:8], "y": memory[10 + shift :: step][:8]}


CHANGES = {
    "nothing": dict,
    **{
        f"a = {a!r}": lambda a=a: {"a": a}
        for a in (-0.5, 3, 1e39, np.inf, np.nan, np.float32(3), "2", None, 2j, 10**400)
    },
    **{f"at = {at!r}": lambda at=at: {"at": at} for at in (0, 7, 8, -1, 2**64, 2**64 + 3, 3.0, True, np.int64(8))},
    **{f"small = {small!r}": lambda small=small: {"small": small} for small in (-128, 127, 128, -129, 5.0)},
    **{f"count = {count!r}": lambda count=count: {"count": count} for count in (5, -4, 4.0)},
    "a longer input": lambda: {"x": floats(10)},
    "other sizes": lambda: {"x": floats(10), "y": floats(10)},
    "an unmet requirement": lambda: {"x": floats(7), "y": floats(7)},
    "another type": lambda: {"x": floats().view(np.int32)},
    "the other byte order": lambda: {"x": floats().astype(">f4")},
    "an unpickled type": lambda: {"x": pickle.loads(pickle.dumps(floats()))},
    "another rank": lambda: {"x": floats().reshape(8, 1)},
    "a list": lambda: {"x": floats().tolist()},
    "a masked array": lambda: {"x": np.ma.masked_less(floats(), 3)},
    "no array": lambda: {"y": None},
    "gaps": lambda: {"x": floats(16)[::2]},
    "backwards": lambda: {"y": floats()[::-1]},
    "misaligned": lambda: {"x": np.zeros(33, np.uint8)[1:].view(np.float32)},
    "a read-only input": lambda: {"x": read_only()},
    "a read-only output": lambda: {"y": read_only()},
    "a broadcast output": lambda: {"y": np.lib.stride_tricks.as_strided(floats(), (8,), (0,))},
    **{f"{shift} apart": lambda shift=shift: overlapping(shift) for shift in (-8, -7, 0, 1, 7, 8)},
    "a given output": lambda: {"out": np.ones(8)},
    "a given output of the wrong size": lambda: {"out": np.ones(9)},
    "a constant": lambda: {"power": 2},
    "defaults replaced": lambda: {"negate": True, "wide": 2**32 - 1},
    "a negative unsigned number": lambda: {"wide": -1},
    "an unknown keyword": lambda: {"other": 1},
}


def outcome(kernel, arguments, by_name):
    try:
        result = (
            kernel(**arguments)
            if by_name
            else kernel(*list(arguments.values())[:7], **dict(list(arguments.items())[7:]))
        )
    except (lw.Error, TypeError) as error:
        result = type(error), str(error)
    return result, arguments["y"]


@pytest.mark.parametrize("by_name", [False, True], ids=["positional", "keywords"])
def test_every_change_ends_as_in_python(by_name):
    kernel, refused = warmed(mix, lambda kernel: outcome(kernel, usual(), by_name)), 0
    for name, change in CHANGES.items():
        expected = outcome(mix.options(), usual() | change(), by_name)
        refused += isinstance(expected[0], tuple)
        for warm in (kernel, warmed(mix, lambda kernel: outcome(kernel, usual(), by_name))):
            np.testing.assert_equal(outcome(warm, usual() | change(), by_name), expected, name)
    assert 25 < refused < len(CHANGES) - 15


def test_the_results_are_right_and_new_each_time():
    kernel, arguments = warmed(mix, lambda kernel: kernel(**usual())), usual() | {"a": 0.5, "at": 6, "small": -9}
    first, second = kernel(**arguments), kernel(**usual())
    np.testing.assert_array_equal(arguments["y"], 1.5 * floats() + 7)
    assert (first.tolist(), second.tolist()) == ([2] * 8, [16] * 8)


def test_interleaved_views_are_allowed_only_while_they_interleave():
    kernel = warmed(mix, lambda kernel: kernel(**usual() | overlapping(1, 2)))
    with pytest.raises(lw.ArgumentError, match="aliased-arguments"):
        kernel(**usual() | overlapping(2, 2))


def test_a_rebound_name_and_another_target_are_seen(monkeypatch):
    kernel, arguments = warmed(mix, lambda kernel: kernel(**usual())), usual()
    with mock.patch.dict(globals(), OFFSET=100.0):
        kernel(**arguments)
    assert arguments["y"][0] == 103
    with mock.patch.object(type(kernel), "_call", return_value="Python"):
        with lw.target("debug"):
            assert kernel(**usual()) == "Python"
        monkeypatch.setenv("LANEWISE_THREADS", "1")
        assert kernel(**usual()) == "Python"


@pytest.mark.parametrize("name, first, second", [("TARGET", "cpu", "debug"), ("WARP_SIZE", "32", "64")])
def test_a_warm_call_follows_the_environment(monkeypatch, name, first, second):
    monkeypatch.setenv(f"LANEWISE_{name}", first)
    kernel = warmed(mix, lambda kernel: kernel(**usual()))
    with mock.patch.object(type(kernel), "_call", return_value="Python"):
        assert isinstance(kernel(**usual()), np.ndarray)
        monkeypatch.setenv(f"LANEWISE_{name}", second)
        assert kernel(**usual()) == "Python"
        monkeypatch.delenv(f"LANEWISE_{name}")
        assert kernel(**usual()) == "Python"


def test_a_failed_check_raises_and_nothing_leaks():
    @lw.kernel(block=32, threads=n)
    def lookup(x: Array[T, m], at: Array[i32, n], out: Out[T, n], again: Out[T, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = again[lw.global_idx.x] = x[at[lw.global_idx.x]]

    x, at, out = floats(), np.int32([1, 2]), floats(2)
    kernel = warmed(lookup, lambda kernel: kernel(x, at, out))
    counts = [sys.getrefcount(each) for each in (x, at, out)]
    for _ in range(20):
        given, fresh = kernel(x, at, out)
        assert given is out and fresh.tolist() == [1, 2]
        with pytest.raises(lw.KernelError, match=r"x\[8\]"):
            kernel(x, np.int32([1, 8]), out)
    gone = weakref.ref(fresh)
    del given, fresh
    gc.collect()
    assert gone() is None
    assert [sys.getrefcount(each) for each in (x, at, out)] == counts


def test_device_arrays_and_a_given_grid():
    @lw.kernel
    def double(x: Array[f32, n], out: Out[f32, n]):
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = 2.0 * x[lw.global_idx.x]

    with lw.target("cpu"):
        kernel = warmed(double, lambda kernel: kernel[1, 4](lw.to_device(floats())))
        assert kernel[1, 4](lw.to_device(floats() + 1)).numpy().tolist() == [2, 4, 6, 8, 0, 0, 0, 0]
        assert kernel[2, 4](lw.to_device(floats())).numpy().tolist() == (2 * floats()).tolist()
        assert kernel[1, 4](lw.to_device(floats(16))[::2]).numpy().tolist() == [0, 4, 8, 12, 0, 0, 0, 0]
