"""A read of shared memory that no store can have preceded is refused, and its witness fails on `debug`."""

import re

import numpy as np
import pytest
from support.verdicts import failure_on_debug, findings

LAUNCH = "block=64, threads=n"
SHARED, SYNC = "s = lw.shared(i32, 128)\n", "\nlw.sync_threads()\n"
UNWRITTEN = {
    "no store": ("v = s[t]", "thread 0 reads s[0]"),
    "no store, and an index from data": ("v = s[v & 63]", "thread 0 reads s[...]"),
    "its own update": ("s[t] += 1", "thread 0 reads s[0]"),
    "an update in a loop": ("for j in range(n):\n    s[t] += x[j]\n    lw.sync_threads()", "thread 0 reads s[0]"),
    "counts that are never zeroed": ("lw.atomic_add(s, v & 63, 1)", "thread 0 uses the old value of s[...]"),
    "a store after the barrier": ("v = s[63 - t]" + SYNC + "s[t] = v", "thread 0 reads s[63]"),
    "idle threads": ("if i < n:\n    s[t] = v" + SYNC + "v = s[t]", "with n = 1, m = 1, thread 1 reads s[1]"),
    "a halo": ("s[t + 1] = v" + SYNC + "v = s[t + 1] + s[t + 2]", "thread 63 reads s[65]"),
    "every other element": ("s[2 * t] = v" + SYNC + "v = s[t]", "thread 1 reads s[1]"),
    "more warps than there are": ("if lane == 0:\n    s[lw.warp_idx] = v" + SYNC + "v = s[lane]", "reads s[2]"),
    "the last lanes' sums": ("if lane == 31:\n    s[lw.warp_idx] = v" + SYNC + "v = s[lane]", "reads s[2]"),
    "a loop that stops short": (
        "for j in range(t, 100, 64):\n    s[j] = v" + SYNC + "for j in range(128):\n    v += s[j]",
        "thread 0 reads s[100]",
    ),
    "a later block": ("if i < 64:\n    s[t] = v" + SYNC + "v = s[t]", "n = 65, m = 1, thread 0 of block 1 reads s[0]"),
    "the other half of a double buffer": (
        "for j in range(n):\n    s[j % 2 * 64 + t] = v\n    lw.sync_threads()\n    v = s[(j + 1) % 2 * 64 + t]",
        "thread 0 reads s[64]",
    ),
    "two axes": (
        "tile = lw.shared(i32, 8, 9)\ntile[t // 8, t % 8] = v" + SYNC + "v = tile[t % 8, t // 8 + 1]",
        "thread 56 reads tile[0, 8]",
    ),
}
WRITTEN = {
    "its own store": "s[t] = v\nv = s[t]",
    "in reverse": "s[63 - t] = v" + SYNC + "v = s[t]",
    "by a permutation": "s[t * 5 % 64] = v" + SYNC + "v = s[t]",
    "by one thread": "if t == 63:\n    for j in range(64):\n        s[j] = v" + SYNC + "v = s[t]",
    "under the same guard": "if i < n:\n    s[t] = v" + SYNC + "if i < n:\n    v = s[t // 2]",
    "for some data": "if v >= 0:\n    s[t] = v" + SYNC + "v = s[t]",
    "at an index from data": "s[(v + t - x[i % n]) & 63] = v" + SYNC + "v = s[t]",
    "read only for some data": "if v < 0:\n    v = s[t]",
    "in an earlier iteration": (
        "for j in range(4):\n    if j > 0:\n        v += s[63 - t]\n"
        "    lw.sync_threads()\n    s[t] = v\n    lw.sync_threads()"
    ),
    "by an atomic store": "lw.atomic_store(s, t, v)" + SYNC + "lw.atomic_add(s, 63 - t, 1)",
    "by an exchange": "lw.atomic_exchange(s, t, v)\nv = s[t]",
}


@pytest.mark.parametrize(("body", "words"), UNWRITTEN.values(), ids=UNWRITTEN)
def test_it_is_refused_with_a_witness(body, words):
    (found,) = findings(SHARED + body, LAUNCH)
    assert found.code == "uninitialized-read" and words in found.message
    n = int(re.match(r"with n = (\d+)", found.message)[1])
    assert failure_on_debug(SHARED + body, LAUNCH, np.arange(n)) == "uninitialized-read"


@pytest.mark.parametrize("body", WRITTEN.values(), ids=WRITTEN)
def test_a_read_that_a_store_may_precede_is_accepted(body):
    assert not findings(SHARED + body, LAUNCH)
    assert failure_on_debug(SHARED + body, LAUNCH, np.arange(70)) is None


def test_a_store_that_races_with_the_read_is_only_a_race():
    assert [each.code for each in findings(SHARED + "v = s[63 - t]\ns[t] = v", LAUNCH)] == ["data-race"]


@pytest.mark.parametrize(
    "body",
    [
        "if t < flag:\n    s[t] = v" + SYNC + "v = s[t]",
        "s[t + flag] = v\nif t < flag:\n    s[t] = 0" + SYNC + "v = s[t + 2 * flag]",
        "tile = lw.shared(i32, 8, 8)\nif t % 8 < flag:\n    tile[t // 8, t % 8] = v" + SYNC + "v = tile[t % 8, t // 8]",
    ],
    ids=["idle threads", "a halo", "a small tile"],
)
def test_a_read_that_some_arguments_leave_unwritten_is_a_warning(body):
    (found,) = findings(SHARED + body, LAUNCH)
    assert (found.code, found.severity) == ("uninitialized-read", "warning")
    flag = int(re.search(r"flag = (\d+)", found.message)[1])
    assert failure_on_debug(SHARED + body, LAUNCH, np.arange(64), flag) == "uninitialized-read"


@pytest.mark.parametrize(
    "body",
    [
        "if t < flag:\n    s[t] = v" + SYNC + "v = s[t % flag]",
        "if t < flag:\n    s[t] = v" + SYNC + "if t < v:\n    v = s[2 * t + 1]",
        "if t < 32:\n    for j in range(flag // 32):\n        s[j * 32 + t] = v" + SYNC + "if t < flag:\n    v = s[t]",
        "if lane == 0:\n    s[lw.warp_idx] = v" + SYNC + "for j in range(flag):\n    v += s[j]",
        "if t < flag:\n    s[t] = v" + SYNC + "for j in range(0, flag, 32):\n    v += s[j + lane]",
    ],
    ids=["the same argument", "data", "a multiple of 32", "a number of warps", "reads in steps"],
)
def test_a_read_that_fitting_arguments_keep_in_range_gets_no_warning(body):
    assert not findings(SHARED + body, LAUNCH)
