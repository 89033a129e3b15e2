"""A program near each limit of docs/targets.md runs, and one past it is refused by name."""

import re

import numpy as np
import pytest
from support.snippets import snippet

import lanewise as lw


def calls(depth):
    return "def f0(a): return a + 1\n" + "".join(f"def f{k + 1}(a): return f{k}(a)\n" for k in range(depth))


def elifs(count):
    return "if v < 0: v = 0\n" + "".join(f"elif v == {k}: v = {k + 1}\n" for k in range(count))


def doubling(depth):
    return "def f0(a): return a * v\n" + "".join(f"def f{k + 1}(a): return f{k}(f{k}(a))\n" for k in range(depth))


LARGE = {
    "lines": "v += 1\n" + "pass\n" * 9_900,
    "calls": calls(29) + "v = f29(v)",
    "nesting": elifs(120),
    "expression": "v = v + 1" + " + flag" * 900,
    "tuple": f"v = {tuple(range(1, 501))}[v]",
    "shared": "s = lw.shared(i32, 227 * 256)\ns[t] = v + 1\nv = s[t]",
    "local": "s = lw.local(i32, 16 * 1024)\ns[v] = v + 1\nv = s[v]",
}
TOO_LARGE = {
    "lines, and may have 10,000": "pass\n" * 10_000,
    "32": calls(33) + "v = f33(v)",
    "128 deep": elifs(130),
    "1,?000": "v = v" + " + flag" * 1100,
    "100,000 operations": doubling(25) + "v = f25(v)",
    "10,000 values": "a = v\n" + "a = a, a\n" * 30,
    "232,448": "s = lw.shared(i32, 227 * 256 + 1)\ns[t] = v",
    "64 KiB|65,?536": "s = lw.local(i32, 16 * 1024 + 1)\ns[0] = v",
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_program_runs(name):
    kernel, _ = snippet(LARGE[name] + "\nif i < n:\n    y[i] = v", "block=32, threads=n")
    x, y = np.arange(100, dtype=np.int32), np.zeros(100, np.int32)
    kernel(x, y, 0, 0)
    np.testing.assert_array_equal(y, x + 1)


@pytest.mark.parametrize("limit", TOO_LARGE)
def test_a_larger_one_is_refused(limit):
    with pytest.raises(lw.CompileError) as caught:
        lw.check(snippet(TOO_LARGE[limit])[0])
    assert re.search(limit, caught.value.diagnostics[0].message)
