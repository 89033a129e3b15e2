"""Races that show only once the arguments or the grid are numbers. The call that the warning names races on `debug`."""

import re

import numpy as np
import pytest
from support.snippets import snippet
from support.verdicts import failure_on_debug, findings

import lanewise as lw

LAUNCH, ONE_BLOCK = "block=64, threads=n", "block=64, grid=1"
TREE = "step = {} // 2\nwhile step > 0:\n    if t < step:\n        y[t] += y[t + step]\n    {}\n    step //= 2"
RACES = {
    "pooling": (
        "if i < count * flag:\n    y[i // flag // 2 * (flag // 2) + i % flag // 2] += x[i]",
        LAUNCH,
    ),
    "a tree from an argument": (TREE.format("flag", "pass"), ONE_BLOCK),
    "a tree from a size": (TREE.format("n", "pass"), ONE_BLOCK),
    "a tree with only a warp's sync": (TREE.format("count", "warp.sync()"), "block=128, grid=1"),
    "a shift": ("if i < n:\n    y[i >> count] += 1", LAUNCH),
}


@pytest.mark.parametrize(("body", "launch"), RACES.values(), ids=RACES)
def test_the_named_call_races_on_debug(body, launch):
    first, *_ = found = findings(body, launch)
    assert {each.code for each in found} == {"possible-race"}
    call = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", first.message)}
    x = np.arange(1, call["n"] + 1)
    assert failure_on_debug(body, launch, x, call.get("flag", 0), call["m"]) == "data-race"


@pytest.mark.parametrize(
    ("body", "launch"),
    [
        (TREE.format("flag", "lw.sync_threads()"), ONE_BLOCK),
        ("if i < count * flag:\n    y[i % flag * count + i // flag] = v", LAUNCH),
        ("other = i ^ count\nif i < other < n:\n    y[i], y[other] = y[other], y[i]", LAUNCH),
        ("if i < n:\n    y[i] += v", "block=64"),
        ("for j in range(i, n, lw.grid_dim.x * 64):\n    y[j] += 1", "block=64"),
    ],
    ids=["a tree", "a transpose", "a bitonic step", "any grid", "a grid-stride loop"],
)
def test_a_correct_kernel_gets_no_warning(body, launch):
    assert not findings(body, launch)


@pytest.mark.parametrize("body", ["if i % 64 == 0:\n    y[0] += 1", "for j in range(i, n, 64):\n    y[j] += 1"])
@pytest.mark.parametrize("target", ["cpu", "debug"])
def test_blocks_of_a_grid_that_the_call_gives(body, target):
    kernel, x = snippet(body, "block=64")[0], np.zeros(128, np.int32)
    with lw.target(target), pytest.warns(lw.CheckWarning, match="of block 1"), pytest.raises(lw.KernelError) as caught:
        kernel[2, 64](x, x.copy(), 0, 1)
    assert caught.value.code == "data-race"


@pytest.mark.parametrize(("grid", "axis"), [((2, 2), "y"), ((1, 1, 3), "z")])
@pytest.mark.parametrize("target", ["cpu", "debug"])
def test_a_grid_with_an_axis_that_the_kernel_does_not_read(grid, axis, target):
    kernel, x = snippet("if i < n:\n    y[i] += v", "block=64")[0], np.ones(128, np.int32)
    with lw.target(target):
        kernel[2, 64](x, x.copy(), 0, 1)
        with pytest.warns(lw.CheckWarning, match=f"only one along {axis}"), pytest.raises(lw.KernelError) as caught:
            kernel[grid, 64](x, x.copy(), 0, 1)
    assert caught.value.code == "data-race"


@pytest.mark.filterwarnings("error")
def test_blocks_that_repeat_a_store_do_not_race(target):
    x, y = np.arange(128, dtype=np.int32), np.zeros(128, np.int32)
    snippet("if i < n:\n    y[i] = v", "block=64")[0][(2, 2), 64](x, y, 0, 1)
    assert (y == x).all()
