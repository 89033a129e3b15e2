"""A guard that no data can replace gets a warning, and `debug` confirms it. One that data may replace gets none."""

import numpy as np
import pytest
from support.verdicts import failure_on_debug, findings

import lanewise as lw
from lanewise import Array, Out, f32, i32

LAUNCH = "block=64, threads=n"
PARTS = "s = lw.shared(i32, 4)\nif t < 4:\n    s[t] = 1\nlw.sync_threads()\n"
MISSING = {
    "a tile from a table": "v = x[x[0] * 64 + t]",
    "a tile from a ticket": "v = x[block.broadcast(lw.atomic_add(y, 0, 1) if t == 0 else 0, 0) * 64 + t]",
    "a row of a shared array": PARTS + "v = s[x[0] * 64 + t]",
    "a block that data chooses": PARTS + "if x[0] == 0:\n    v = s[t]",
    "a block that an argument chooses": PARTS + "if flag == 0:\n    v = s[t]",
}
PLAUSIBLE = {
    "a gather": ("v = x[v]", LAUNCH),
    "an offset from data": ("v = x[v + t]", LAUNCH),
    "a guard": ("j = x[0] * 64 + t\nif j < n:\n    v = x[j]", LAUNCH),
    "a promise": ("v = x[x[0] * 64 + t]", LAUNCH + ", requires=[n % 64 == 0]"),
    "a length that the grid ignores": ("v = x[x[0] * 64 + t]", "block=64, threads=m"),
    "a count from data": (PARTS + "if t < x[0]:\n    v = s[t]", LAUNCH),
    "threads that data chooses": (PARTS + "if v > 0:\n    v = s[t]", LAUNCH),
    "an optional array": ("if flag:\n    v = x[t]", LAUNCH),
    "allowed": ("v = x[x[0] * 64 + t]", LAUNCH + ", allow=['out-of-bounds']"),
}


@pytest.mark.parametrize("body", MISSING.values(), ids=MISSING)
def test_it_is_warned_of_and_fails_on_debug(body):
    assert [each.code for each in findings(body, LAUNCH)] == ["possible-out-of-bounds"]
    assert failure_on_debug(body, LAUNCH, np.zeros(1)) == "out-of-bounds"


@pytest.mark.parametrize(("body", "settings"), PLAUSIBLE.values(), ids=PLAUSIBLE)
def test_it_gets_no_warning(body, settings):
    assert not findings(body, settings)


def test_a_column_past_the_end_of_a_row_that_data_picks():
    rows, width, count = lw.sizes("rows width count")

    @lw.kernel(block=32, grid=(lw.cdiv(width, 32), count))
    def embed(table: Array[f32, rows, width], tokens: Array[i32, count], out: Out[f32, count, width]) -> None:
        column, token, v = lw.global_idx.x, tokens[lw.block_idx.y], f32(0)
        if token >= 0:
            v = table[token, column]
        if column < width:
            out[lw.block_idx.y, column] = v

    with pytest.warns(lw.CheckWarning, match="possible-out-of-bounds"), lw.target("debug"):
        with pytest.raises(lw.KernelError, match="out-of-bounds"):
            embed(np.ones((2, 5), np.float32), np.ones(1, np.int32))


def neighbours(steps, guard):
    return f"home = x[0]\nfor step in range({steps}):\n    j = home + step\n    if {guard}:\n        v += x[j]"


@pytest.mark.parametrize("steps", ["-1, 2", "-100, 101"])
@pytest.mark.parametrize(("guard", "bare"), [("j < n", "lower"), ("j >= 0", "upper")])
def test_a_neighbourhood_that_is_guarded_at_one_end(steps, guard, bare):
    (found,) = findings(neighbours(steps, guard), LAUNCH)
    assert found.code == "possible-out-of-bounds" and f"away from the {bare} edge" in found.message
    assert failure_on_debug(neighbours(steps, guard), LAUNCH, np.zeros(1)) == "out-of-bounds"


@pytest.mark.parametrize(
    ("steps", "guard"),
    [
        ("-1, 2", "0 <= j < n"),
        ("-1, 2", "True"),
        ("0, 3", "j < n"),
        ("-2, 1", "j >= 0"),
        ("-1, 2", "home > 0 and j < n"),
    ],
)
def test_other_neighbourhoods_get_no_warning(steps, guard):
    assert not findings(neighbours(steps, guard), LAUNCH)
