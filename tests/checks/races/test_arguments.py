"""A witness may choose the integer arguments. The race is then a warning, which names them."""

import re

import numpy as np
import pytest
from support.verdicts import failure_on_debug, findings

LAUNCH = "block=64, threads=n"
RACES = {
    "an offset": ("if i < n and 0 <= i + flag < n:\n    y[i] = y[i + flag]", "n = 3, m = 1, flag = 1"),
    "a stride": ("if i < n:\n    y[i * flag] = i32(i)", "n = 2, m = 1, flag = 0"),
    "a modulus": ("if i < n and flag > 0:\n    y[i % flag] += 1", "n = 2, m = 1, flag = 1"),
    "a row's length": ("if flag > 0 and i < n:\n    y[i // 4 * flag + i % 4] = i32(i)", "n = 5, m = 1, flag = 1"),
    "a loop's step": ("for j in range(i, n, flag):\n    y[j] += 1", "n = 2, m = 1, flag = 1"),
    "a switch": ("if flag == 1000 and i < n:\n    y[0] += 1", "n = 2, m = 1, flag = 1000"),
    "a second iteration": (
        """
        s = lw.shared(i32, 64)
        for step in range(flag):
            s[t] = x[step]
            lw.sync_threads()
            v += s[63 - t]
        """,
        "n = 2, m = 1, flag = 2",
    ),
}


@pytest.mark.parametrize(("body", "call"), RACES.values(), ids=RACES)
def test_the_witness_names_the_argument_and_races_on_debug(body, call):
    first, *_ = found = findings(body, LAUNCH)
    assert {each.code for each in found} == {"possible-race"}
    assert first.message.startswith(f"with {call}, ") and "unless" not in first.message
    n, _, flag = map(int, re.findall(r"\d+", call))
    assert failure_on_debug(body, LAUNCH, np.arange(n), flag) == "data-race"


@pytest.mark.parametrize(
    "body",
    [
        "if i < flag:\n    y[i + flag] = v",
        "if i < n and flag > 0:\n    y[i * flag] = i32(i)",
        "if t < flag:\n    y[lw.block_idx.x * flag + t] = i32(i)",
        "if flag > 0 and i < 8:\n    y[i * flag * 2**40] = i32(i)",
    ],
    ids=["an offset", "a positive stride", "rows", "only by overflow"],
)
def test_arguments_that_cannot_make_a_race(body):
    assert not findings(body, LAUNCH)


def test_an_argument_and_a_condition_on_data():
    (found,) = findings("if i < n and v > 0:\n    y[i * flag] = i32(i)", LAUNCH)
    assert "flag = 0" in found.message and "it depends on" in found.message
