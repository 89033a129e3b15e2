"""Two stores of equal values are no race, also where the values pass through a local array or a loop."""

import numpy as np
import pytest
from support.verdicts import failure_on_debug, findings

LAUNCH = "block=64, grid=2, requires=[n >= 128]"
LOCAL = "a = lw.local(i32, 4)\n"
EQUAL = {
    "a constant": "a[0] = 7\ny[0] = a[0]",
    "the initial zero": "y[0] = a[2]",
    "data": "a[1] = x[0]\ny[0] = a[1] + 1",
    "beside a value that differs": "a[0], a[1] = v, x[0]\ny[0] = a[1]",
    "for groups of three": "a[0] = x[i // 3]\ny[i // 3] = a[0]",
    "filled in a loop": "for r in range(4):\n    a[r] = x[r]\nfor r in range(4):\n    y[r] = a[r]",
    "summed in a loop": "for j in range(n):\n    a[j % 4] += x[j] * x[i // 3]\ny[i // 3] = a[2]",
    "through two arrays": "b = lw.local(i32, 1)\na[0] = x[i // 5]\nb[0] = a[0] * 2\ny[i // 5] = b[0]",
    "then through a variable": "a[0], total = x[1], i32(0)\nfor j in range(n):\n    total += a[0] * x[j]\ny[0] = total",
    "only through a variable": "total = i32(0)\nfor j in range(n):\n    total += x[j] * x[i // 3]\ny[i // 3] = total",
}
UNKNOWN = {
    "overwritten": "a[0] = i32(t)\na[0] = 1\ny[0] = a[0]",
    "overwritten in a loop": "for r in range(n):\n    a[0] = i32(t * (n - 1 - r))\ny[0] = a[0]",
    "one element of a loop's": "for r in range(4):\n    a[r] = i32(t * r)\ny[0] = a[0]",
    "by two stores": "a[0] = 1\ny[0] = a[0]\ny[0] = 1",
}
DIFFERENT = {
    "a thread's index": ("a[0] = i32(t)\ny[0] = a[0]", "data-race"),
    "a block's index": ("a[0] = i32(lw.block_idx.x)\ny[0] = a[0]", "data-race"),
    "beside the array": ("a[0] = 1\ny[0] = a[0] + i32(t)", "data-race"),
    "summed in a loop": ("for j in range(n):\n    a[0] += x[j] * v\ny[0] = a[0]", "data-race"),
    "a variable": ("total = i32(0)\nfor j in range(n):\n    total += x[j] * v\ny[0] = total", "data-race"),
    "stored by some threads": ("if t < 3:\n    a[0] = 1\ny[0] = a[0]", "possible-race"),
    "stored at different places": ("a[t % 4] = 1\ny[0] = a[0]", "possible-race"),
    "loaded from different places": ("a[0] = 1\ny[0] = a[t % 4]", "possible-race"),
    "a loop that some leave early": (
        "for r in range(n):\n    a[0] += 1\n    if r == t:\n        break\ny[0] = a[0]",
        "possible-race",
    ),
    "from an earlier iteration": (
        "for r in range(n):\n    y[r] = a[r % 2]\n    a[(r + 1) % 2] = i32(t)",
        "possible-race",
    ),
}


@pytest.mark.parametrize("body", EQUAL.values(), ids=EQUAL)
def test_equal_values_are_proved(body):
    assert not findings(LOCAL + body, LAUNCH + ", strict=True")
    assert failure_on_debug(LOCAL + body, LAUNCH, np.arange(128)) is None


@pytest.mark.parametrize("body", UNKNOWN.values(), ids=UNKNOWN)
def test_equal_values_that_are_not_proved_are_never_refused(body):
    assert "data-race" not in {each.code for each in findings(LOCAL + body, LAUNCH)}
    assert failure_on_debug(LOCAL + body, LAUNCH, np.arange(128)) is None


@pytest.mark.parametrize(("body", "code"), DIFFERENT.values(), ids=DIFFERENT)
def test_different_values_race(body, code):
    assert {each.code for each in findings(LOCAL + body, LAUNCH)} == {code}
    assert failure_on_debug(LOCAL + body, LAUNCH, np.arange(128)) == "data-race"
