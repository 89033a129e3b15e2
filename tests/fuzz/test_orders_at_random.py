"""Random control flow around grid barriers and asynchronous copies."""

import random
from textwrap import indent

import numpy as np
import pytest
from support.expect import same
from support.snippets import snippet
from support.verdicts import failure_on_debug, findings

import lanewise as lw


def statements(rng, simple, depth=0, in_loop=False):
    """Lines whose branches and loops are the same in every thread of the grid."""
    lines, index = [], f"k{depth - 1}" if in_loop else "count"
    for _ in range(rng.randint(2, 4)):
        kind = rng.choice(["simple"] * (3 + 3 * depth) + ["if", "for", "while"] * (depth < 2) + ["exit"] * in_loop)
        test = rng.choice([f"{index} % 2 == 0", f"{index} + 1 < count", "flag > 0"])
        if kind == "simple":
            lines.append(rng.choice(simple).replace("INDEX", index))
        elif kind == "exit":
            lines.append(f"if {test}:\n    {rng.choice(['break', 'continue'])}")
        elif kind == "if":
            sides = (indent(statements(rng, simple, depth + 1, False), "    ") for _ in range(2))
            lines.append(f"if {test}:\n{next(sides)}\nelse:\n{next(sides)}")
        else:
            head = f"for k{depth} in range({rng.choice(['count', '2', 'count, 0, -1'])}):\n"
            head = head if kind == "for" else f"k{depth} = 0\nwhile k{depth} < count:\n    k{depth} += 1\n"
            lines.append(head + indent(statements(rng, simple, depth + 1, True), "    "))
    return "\n".join(lines)


AROUND_BARRIERS = [
    "lw.grid().sync()",
    "lw.grid().sync()\ny[i] = v\nlw.grid().sync()\nv += y[(i + 32) % 64]",
    "v = v * 3 + i32(INDEX)",
    "u = u * 5 + INDEX\nv ^= i32(u)",
    "lw.sync_threads()\ns[t] += v\nlw.sync_threads()\nv += s[31 - t]",
    "own[v & 1] += v",
]


@pytest.mark.parametrize("seed", range(4))
def test_the_phases_compute_what_the_interpreter_does(seed):
    start = "s, own, u = lw.shared(i32, 32), lw.local(i32, 2), 1\ns[t] = v\nlw.grid().sync()\n"
    end = "\nlw.grid().sync()\ny[i] = v + s[t] + own[1]"
    kernel, _ = snippet(
        start + statements(random.Random(seed), AROUND_BARRIERS) + end, "block=32, grid=2, requires=[n == 64]"
    )
    for flag, count in ((0, 3), (1, 0), (1, 2)):
        results = {target: np.zeros(64, np.int32) for target in ("cpu", "debug")}
        for target, y in results.items():
            with lw.target(target):
                kernel(np.arange(64, dtype=np.int32), y, flag, count)
        same(results["cpu"], results["debug"])


AROUND_COPIES = [
    "lw.copy_async(s[INDEX % 3, t : t + 1], x[t : t + 1])\nlw.commit_copies()",
    "lw.commit_copies()",
    "lw.wait_copies()\nlw.sync_threads()",
    "lw.wait_copies(1)\nlw.sync_threads()",
    "lw.wait_copies()",
    "v += s[(INDEX + 1) % 3, 31 - t]\nlw.sync_threads()",
    "v += s[(INDEX + 2) % 3, t]",
]


@pytest.mark.parametrize("seed", range(8))
def test_the_prover_reports_the_pending_copies_that_the_sanitizer_meets(seed):
    start = "s = lw.shared(i32, 3, 32)\nfor row in range(3):\n    s[row, t] = 0\nlw.sync_threads()\n"
    body, settings = start + statements(random.Random(seed), AROUND_COPIES), "block=32, grid=1, requires=[n == 32]"
    calls = ((flag, count) for flag in (0, 1) for count in range(7))
    races = any(failure_on_debug(body, settings, range(32), *call) == "data-race" for call in calls)
    is_proved = not findings(body, f"{settings}, strict=True")
    assert not (races and is_proved), body
    assert races or not findings(body, settings), body
