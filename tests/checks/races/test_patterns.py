"""Common mistakes get a warning without a witness, and `debug` confirms each. Their correct relatives get none."""

import numpy as np
import pytest
from support.expect import fails
from support.snippets import snippet
from support.verdicts import failure_on_debug, findings

import lanewise as lw

LAUNCH = "block=64, threads=n"
SHARED = "s = lw.shared(i32, 64)\ns[t] = 0\n"
REWRITE = "for j in range(t, flag, 64):\n    y[row + j] = v"
READY = SHARED + "lw.sync_threads()\n"


def last_block(release="lw.thread_fence()", acquire="lw.thread_fence()", work="y[1] = y[2] + y[3]", via="ticket"):
    """Two blocks each store a part, and the last to take a ticket works on both."""
    elect = {
        "ticket": "if t == 0 and ticket == 1:",
        "shared": "if t == 0:\n    s[0] = i32(ticket == 1)\nlw.sync_threads()\nif s[0] != 0 and t == 5:",
        "vote": "if lw.sync_threads_or(ticket == 1) and t == 5:",
    }[via]
    return f"""\
s, ticket = lw.shared(i32, 1), i32(0)
if t == 0:
    y[2 + lw.block_idx.x] = 1
    {release}
    ticket = lw.atomic_add(y, 0, 1)
{elect}
    {acquire}
    {work}
"""


def every_thread_writes(wait):
    return last_block(release=f"pass\n{wait}\nif t == 0:\n    lw.thread_fence()", work="y[1] = y[3] + y[5]").replace(
        "if t == 0:\n    y[2 + lw.block_idx.x]", "if t < 2:\n    y[2 + 2 * lw.block_idx.x + t]"
    )


def handover(release, wait, acquire):
    return f"""\
if i == 0:
    y[1] = 5
    {release}
    lw.atomic_exchange(y, 0, 1)
if i == 64:
    while {wait} == 0:
        pass
    {acquire}
    y[2] = y[1]
"""


def chain(store="lw.atomic_store(y, slot + 1, 1)", look="lw.atomic_load(y, slot)"):
    """Each block takes a slot, and waits for the flag of the slot before."""
    return f"""\
if t == 0:
    slot = lw.atomic_add(y, 0, 1)
    {store}
    if slot > 0:
        seen = {look}
        while seen == 0:
            seen = lw.atomic_load(y, slot)
"""


FENCE, RELAXED, TWO_BLOCKS = "lw.thread_fence()", "lw.atomic_add(y, 0, 0)", "block=64, grid=2, requires=[n >= 8]"
ELECTIONS = ("ticket", "shared", "vote")
MISTAKES = {
    "a table": (SHARED + "v = s[v & 63]", "no sync"),
    "a table that is filled again": (
        "s = lw.shared(i32, 64)\nfor _ in range(2):\n    s[t] = v\n    lw.sync_threads()\n    v = s[v & 63]",
        "no sync",
    ),
    "a scatter that is read": (READY + "s[x[i % n] & 63] = 1\nv = s[t]", "no sync"),
    "counts that are zeroed": (SHARED + "lw.atomic_add(s, v & 63, 1)", "no sync"),
    "counts that are read": (READY + "lw.atomic_add(s, v & 63, 1)\nv = s[t]", "no sync"),
    "a list that is read": (
        READY
        + "size = lw.shared(i32, 1)\nsize[0] = 0\nlw.sync_threads()\ns[63 - lw.atomic_add(size, 0, 1)] = v\nv = s[t]",
        "no sync",
    ),
    "a tree of any size": (
        READY + "step = count\nwhile step > 0:\n"
        "    if t < step and t + step < 64:\n        s[t] += s[t + step]\n    step //= 2",
        "no sync",
    ),
    "a histogram": ("y[v] += 1", "lose an update"),
    "in two statements": ("old = y[v]\ny[v] = old + 1", "lose an update"),
    "in shared memory": (READY + "s[v & 63] += 1", "lose an update"),
    "a bin from a float": ("y[i32(f32(v) * 0.5)] += 1", "lose an update"),
    "a maximum": ("if i > y[v]:\n    y[v] = i32(i)", "lose an update"),
    "one thread of each block": ("if t == 0:\n    y[v] += 1", "lose an update"),
    "an index from shared memory": (SHARED + "s[t] = v\nlw.sync_threads()\ny[s[63 - t]] += 1", "lose an update"),
    "an index from a local array": ("a = lw.local(i32, 2)\na[1] = v\ny[a[1]] += 1", "lose an update"),
    "an index from a shuffle": ("y[warp.shuffle_xor(v, 1)] += 1", "lose an update"),
    "an index from a search": ("j = 0\nwhile j < n - 1 and x[j] < v:\n    j += 1\ny[j] += 1", "lose an update"),
    "the end of a loop on a vote": (
        READY + "s[t] = v & 63\nlw.sync_threads()\nwhile lw.sync_threads_or(s[s[t] & 63] != 5):\n    s[t] = 5",
        "no sync",
    ),
    "a leader of the active lanes": ("if v > 0 and lw.active_lanes().rank == 0:\n    y[0] += 1", "both touch y[0]"),
    "a block that votes": ("if block.any(v == 3) and t == 0:\n    y[0] = i32(i)", "both write y[0]"),
    "every lane after shifts": ("if i < n:\n    y[i // 32] = v + warp.shuffle_down(i32(i), 1)", "both write y[0]"),
    "a scaled index": ("if i < n:\n    y[i32(f32(i) * (f32(count) / 16.0))] += 1", "lose an update"),
    "a gather in place": ("if i < n:\n    y[i] = y[v] + 1", "overwriting"),
    "a label in a row that is rewritten": (
        "row = lw.block_idx.x * flag\nif t == 0:\n    v = y[row + v]\n" + REWRITE,
        "overwriting",
    ),
    "a table after a warp's sync": (SHARED + "warp.sync()\nv = s[v & 63]", "two warps"),
    "the same, by a shuffled code": (SHARED + "warp.sync()\nv = s[warp.shuffle_xor(v, 1) * 7]", "two warps"),
    "a table that one warp fills": (
        "s = lw.shared(i32, 32)\nif t < 32:\n    s[t] = v\nwarp.sync()\nv = s[v]",
        "two warps",
    ),
    "counts that are read after a warp's sync": (READY + "lw.atomic_add(s, v, 1)\nwarp.sync()\nv = s[t]", "two warps"),
    "work from a queue": ("job = lw.atomic_add(y, 0, 1)\nif job < n:\n    y[x[job]] += 1", "lose an update"),
}
ORDERINGS = {
    **{f"no acquire, by {via}": (last_block(acquire="pass", via=via), "no fence or acquire") for via in ELECTIONS},
    **{f"no release, by {via}": (last_block(release="pass", via=via), "no fence or release") for via in ELECTIONS},
    "no fence at all": (last_block("pass", "pass"), "no fence or acquire"),
    "a fence of the block": (last_block(acquire="lw.thread_fence_block()"), "no fence or acquire"),
    "no release but the result's": (last_block("pass", work="lw.atomic_store(y, 1, y[2] + y[3])"), "or release"),
    "fences, but no wait": (last_block().replace(" and ticket == 1", " and i == 0"), "nothing orders two blocks"),
    "a plain store of a flag": (chain(store="y[slot + 1] = 1"), "a loop waits for `y`"),
    "a plain first look at a flag": (chain(look="y[slot]"), "a loop waits for `y`"),
    "a ticket that does not wait for the block": (every_thread_writes("pass"), "does not wait for the writer"),
    "a relaxed wait": (handover(FENCE, RELAXED, "pass"), "no fence or acquire"),
}
CORRECT = {
    "a scatter": "y[v] = i32(i)",
    "a scatter in shared memory": READY + "s[v & 63] = i32(t)",
    "a table after a barrier": READY + "v = s[v & 63]",
    "a warp's own part of a table": SHARED + "warp.sync()\nv = s[t // 32 * 32 + v]",
    "a table that one warp fills and reads": (
        "s = lw.shared(i32, 32)\nif t < 32:\n    s[t] = v\n    warp.sync()\n    v = s[v]"
    ),
    "a warp's best thread": SHARED + "warp.sync()\nv = s[warp.shuffle_xor(t if v > 0 else t ^ 1, 1)]",
    "a warp's own list": (
        "at = lw.shared(i64, 64)\n" + SHARED + "at[t] = t // 32 * 32 + v\nwarp.sync()\nv = s[at[t ^ 1]]"
    ),
    "a thread's own row": "s = lw.shared(i32, 64, 2)\ns[t, 0], s[t, 1] = 0, 0\ns[t, v & 1] += 1",
    "a warp chosen by a shuffle": "if warp.broadcast(i // 32, 0) == 0 and lane == 0:\n    y[0] = i32(i)",
    "every lane after a butterfly": (
        "for bit in (16, 8, 4, 2, 1):\n    v += warp.shuffle_xor(v, bit)\nif i < n:\n    y[i // 32] = v"
    ),
    "a flag": "if y[v] == 0:\n    y[v] = 1",
    "atomics": "lw.atomic_add(y, v, 1)",
    "an element from a ticket": "y[lw.atomic_add(y, 0, 1) + 1] += v",
    "an element from a scan": "y[lw.block_idx.x * 64 + block.exclusive_sum(i32(v > 0) + 1)] += v",
    "indices in a local array": "a = lw.local(i64, 1)\na[0] = i\nif v > 0:\n    y[a[0]] += 1",
    "segments": "if i < n - 1:\n    for j in range(x[i], x[i + 1]):\n        y[j] *= 2",
    "segments by their lengths": (
        "if i < n - 1:\n    start = x[i]\n    for j in range(x[i + 1] - start):\n        y[start + j] *= 2"
    ),
    "a scan of any length": (
        READY + "stride, left = 1, count // 2\nwhile left > 0:\n    lw.sync_threads()\n    if t < left:\n"
        "        s[stride * (2 * t + 2) - 1] += s[stride * (2 * t + 1) - 1]\n    stride, left = stride * 2, left // 2"
    ),
    "an FFT of any length": (
        READY + "half = 1\nwhile half < flag:\n    lw.sync_threads()\n    j = t // half * 2 * half + t % half\n"
        "    if j + half < 64:\n        s[j], s[j + half] = s[j] + s[j + half], s[j] - s[j + half]\n    half *= 2"
    ),
    "a triangle's row from a root": (
        "row = i64((lw.sqrt(f32(8 * i + 1)) - 1.0) * 0.5)\ny[row * count + i - row * (row + 1) // 2] += 1"
    ),
    "a label that is read before a barrier": (
        "row = lw.block_idx.x * flag\nv = y[row + v]\nlw.sync_threads()\n" + REWRITE
    ),
    "a label in a thread's own row": "v = y[i * flag + v]\nfor j in range(flag):\n    y[i * flag + j] -= v",
    "a level that reads earlier levels": "if flag + i < n:\n    y[flag + i] = y[v] + 1",
    "a half that reads by a table": "if i < n // 2:\n    y[i] = y[v] + 1",
    "a colour that reads its neighbours": "if i < n and i % 2 == flag:\n    y[i] = y[v] + 1",
    "a copy between places from data": "y[v] = y[x[(i + 1) % n]]",
    "a segment for each warp": (
        "row = i // 32\nif row < n - 1:\n    for j in range(x[row] + lane, x[row + 1], 32):\n        y[j] *= 2"
    ),
}
ORDERED = {
    **{f"fences, by {via}": last_block(via=via) for via in ELECTIONS},
    **{f"an elected store, by {via}": last_block("pass", "pass", "y[1] = i32(i)", via) for via in ELECTIONS},
    **{f"an elected update, by {via}": last_block("pass", "pass", "y[1] += 1", via) for via in ELECTIONS},
    "a ticket after a barrier": every_thread_writes("lw.sync_threads()"),
    "a ticket after a warp's sync": every_thread_writes("warp.sync()"),
    "a chain of flags": chain(),
    "a flag that its reader resets": handover("pass", RELAXED, "y[0] = 0").replace("y[2] = y[1]", "pass"),
    "the same, after atomic loads": handover("pass", "lw.atomic_load(y, 0)", "y[0] = 0").replace("y[2] = y[1]", "pass"),
    "a relaxed wait and a fence": handover(FENCE, RELAXED, FENCE),
    "an acquiring wait": handover(FENCE, "lw.atomic_load(y, 0)", "pass"),
}


@pytest.mark.parametrize(("body", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_warned_of_and_races_on_debug(body, words):
    found = findings(body, LAUNCH)
    assert [each.code for each in found] == ["possible-race"] and words in found[0].message
    assert failure_on_debug(body, LAUNCH, np.full(128, 3), flag=4, count=4) == "data-race"


@pytest.mark.parametrize(("body", "words"), ORDERINGS.values(), ids=ORDERINGS)
def test_a_missing_fence_is_warned_of_and_races_on_debug(body, words):
    found = findings(body, TWO_BLOCKS)
    assert found and all(each.code == "possible-race" and words in each.message for each in found)
    assert failure_on_debug(body, TWO_BLOCKS, np.zeros(8)) == "data-race"


@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
@pytest.mark.parametrize("name", ["a plain store of a flag", "a plain first look at a flag"])
def test_the_watch_finds_a_plain_access_to_a_polled_flag(name):
    kernel, _ = snippet(ORDERINGS[name][0], TWO_BLOCKS)
    with lw.target("cpu"), fails(lw.KernelError, "data-race", r"y\[1\]"):
        kernel(np.zeros(8, np.int32), np.zeros(8, np.int32), 0, 1)


@pytest.mark.parametrize("body", CORRECT.values(), ids=CORRECT)
def test_what_is_usually_right_gets_no_warning(body):
    assert not findings(body, LAUNCH)


@pytest.mark.parametrize("name", ORDERED)
def test_what_atomics_order_gets_no_warning(name):
    assert not findings(ORDERED[name], TWO_BLOCKS)
    assert failure_on_debug(ORDERED[name], TWO_BLOCKS, np.zeros(8)) is None


@pytest.mark.parametrize("via", ELECTIONS)
def test_the_elected_block_may_reset_the_counter(via):
    assert not findings(last_block(work="y[0] = 0", via=via), TWO_BLOCKS)


def test_the_threads_of_an_elected_block_may_still_race_with_each_other():
    body = last_block(work="y[1] = i32(t)", via="shared").replace("t == 5", "t < 2")
    assert [each.code for each in findings(body, TWO_BLOCKS)] == ["possible-race"]
    assert failure_on_debug(body, TWO_BLOCKS, np.zeros(8)) == "data-race"


def test_a_lock_is_no_election():
    body = """
    waiting = t == 0
    while waiting:
        if lw.atomic_cas(y, 0, 0, 1) == 0:
            y[1] += 1
            lw.thread_fence()
            lw.atomic_exchange(y, 0, 0)
            waiting = False
    """
    (found,) = findings(body, TWO_BLOCKS)
    assert "the lock lacks a fence" in found.message
    assert failure_on_debug(body, TWO_BLOCKS, np.zeros(8)) == "data-race"


COUNTER = "c = lw.shared(i32, 64)\nc[t] = 0\nlw.sync_threads()\n"


@pytest.mark.parametrize(
    "body",
    [
        "lw.atomic_add(c, 0, 1)\ny[lw.atomic_load(c, 0) - 1] = i32(t)",
        "slot = lw.atomic_load(c, 0)\nif slot < n:\n    y[slot] = i32(t)\nlw.atomic_add(c, 0, 1)",
        "slot = lw.atomic_load(c, 0)\ny[slot] = i32(t)\nlw.atomic_store(c, 0, slot + 1)",
        "y[v * 8 + lw.atomic_load(c, v)] = i32(t)\nlw.atomic_add(c, v, 1)",
    ],
)
@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
def test_a_slot_from_a_separate_load(body):
    (found,) = findings(COUNTER + body, "block=64, grid=1")
    assert "load the same count" in found.message and "slot = lw.atomic_add(c, " in found.help
    assert failure_on_debug(COUNTER + body, "block=64, grid=1", np.zeros(64)) == "data-race"
    with lw.target("cpu"), fails(lw.KernelError, "data-race"):
        snippet(COUNTER + body, "block=64, grid=1")[0](np.zeros(64, np.int32), np.zeros(64, np.int32), 0, 1)


@pytest.mark.parametrize(
    "body",
    [
        "y[lw.atomic_add(c, 0, 1)] = v",
        "y[t * 4 + lw.atomic_load(c, t)] = v\nlw.atomic_add(c, t, 1)",
        "y[lw.atomic_load(c, 0) * 64 + t] = v\nlw.sync_threads()\nlw.atomic_add(c, 0, 1)",
        "y[lw.atomic_load(c, 0) * 64 + v] = i32(t)\nlw.sync_threads()\nlw.atomic_add(c, 0, 1)",
        "if t == 0:\n    y[lw.atomic_load(c, 0)] = v\n    lw.atomic_add(c, 0, 1)",
        "slot = lw.atomic_load(c, 0)\nif lw.atomic_cas(c, 0, slot, slot + 1) == slot:\n    y[slot] = v",
        "slot = lw.atomic_load(c, 0)\nwhile lw.atomic_cas(c, 0, slot, slot + 1) != slot:\n"
        "    slot = lw.atomic_load(c, 0)\ny[slot] = v",
        "while lw.atomic_load(c, 1) != t:\n    pass\ny[lw.atomic_load(c, 0)] = v\n"
        "lw.atomic_add(c, 0, 1)\nlw.atomic_store(c, 1, t + 1)",
    ],
)
def test_a_slot_that_is_a_threads_own(body):
    assert not findings(COUNTER + body, "block=64, grid=1")


@pytest.mark.parametrize(("taken", "released"), [("pass", "pass"), (FENCE, "pass"), ("pass", FENCE), (FENCE, FENCE)])
def test_the_help_for_a_lock_names_its_fences(taken, released):
    lines = ["while lw.atomic_cas(y, 0, 0, 1) != 0:", "    pass", taken, "y[1] += 1", released]
    body = "\n    ".join(["if t == 0:", *lines, "lw.atomic_exchange(y, 0, 0)"])
    found = findings(body, TWO_BLOCKS)
    assert all("`lw.thread_fence()` after taking the lock, and again before" in each.help for each in found)
    assert bool(found) == ("pass" in (taken, released)) == bool(failure_on_debug(body, TWO_BLOCKS, np.zeros(8)))


def test_blocks_of_a_grid_that_the_call_gives():
    (found,) = findings("if t == 0:\n    y[v] += 1", "block=64")
    assert "lose an update" in found.message
