"""The warning about a wait for a block that may not have started."""

import textwrap

import pytest
from support.snippets import defined

import lanewise as lw

HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, i64
n = lw.size("n")
@lw.kernel(block=32, {settings})
def k(at: Array[i64, n], flags: Mut[i64, n], counters: Mut[i64, 2], lock: Mut[i64, 1]) -> None:
    b, blocks = lw.block_idx.x, lw.grid_dim.x
    if lw.thread_idx.x == 0:
"""
UNSAFE = {
    "a barrier across the grid": """
        lw.atomic_add(counters, 0, 1)
        while lw.atomic_load(counters, 0) < blocks:  # here
            pass""",
    "one that polls by adding nothing": """
        lw.atomic_add(counters, 0, 1)
        while lw.atomic_add(counters, 0, 0) < blocks:  # here
            lw.nanosleep(100)""",
    "one that counts on from its ticket": """
        goal = (lw.atomic_add(counters, 0, 1) // blocks + 1) * blocks
        while lw.atomic_load(counters, 0) < goal:  # here
            pass""",
    "one that the last arrival opens": """
        generation = lw.atomic_load(counters, 1)
        if lw.atomic_add(counters, 0, 1) == blocks - 1:
            lw.atomic_store(counters, 1, generation + 1)
        else:
            while lw.atomic_load(counters, 1) == generation:  # here
                pass""",
    "the next block": """
        while b + 1 < n and lw.atomic_load(flags, b + 1) == 0:  # here
            pass
        lw.atomic_store(flags, b, 1)""",
    "the block before, by its index": """
        seen, pause = i64(b == 0), 1
        while seen == 0:
            seen = lw.atomic_load(flags, max(b - 1, 0))  # here
            pause = min(2 * pause, 256)
            lw.nanosleep(pause)
        lw.atomic_store(flags, b, 1)""",
    "a look-back with no ticket": """
        j = b - 1
        while j >= 0:
            if lw.atomic_load(flags, j) != 0:  # here
                j -= 1
        lw.atomic_store(flags, b, 1)""",
    "turns in the order of the indices": """
        while lw.atomic_cas(lock, 0, b, -1) != b:  # here
            pass
        lw.atomic_store(lock, 0, b + 1)""",
    "a block that the data names": """
        while lw.atomic_load(flags, at[b]) == 0:  # here
            pass
        lw.atomic_store(flags, b, 1)""",
}
SAFE = {
    "the ticket before": """
        own = lw.atomic_add(counters, 0, 1)
        while own > 0 and lw.atomic_load(flags, own - 1) == 0:
            pass
        lw.atomic_store(flags, own, 1)""",
    "a ticket lock": """
        own = lw.atomic_add(counters, 0, 1)
        while lw.atomic_load(counters, 1) != own:
            pass
        lw.atomic_store(counters, 1, own + 1)""",
    "a spin lock": """
        while lw.atomic_cas(lock, 0, 0, b + 1) != 0:
            pass
        lw.atomic_store(lock, 0, 0)""",
    "one that looks before it tries": """
        while lw.atomic_exchange(lock, 0, 1) != 0:
            while lw.atomic_load(lock, 0) != 0:
                pass
        lw.atomic_store(lock, 0, 0)""",
    "the winner of a claim": """
        if lw.atomic_cas(lock, 0, 0, 1) == 0:
            lw.atomic_store(counters, 0, 1)
        while lw.atomic_load(counters, 0) == 0:
            pass""",
    "the first arrival": """
        if lw.atomic_add(counters, 0, 1) == 0:
            lw.atomic_store(lock, 0, 1)
        else:
            while lw.atomic_load(lock, 0) == 0:
                pass""",
    "the first arrival, which waits too": """
        if lw.atomic_add(counters, 0, 1) == 0:
            lw.atomic_store(lock, 0, 1)
        while lw.atomic_load(lock, 0) == 0:
            pass""",
    "the last arrival, for all the others": """
        own = lw.atomic_add(counters, 0, 1)
        lw.atomic_store(flags, b, 1)
        if own == blocks - 1:
            for j in range(n):
                while lw.atomic_load(flags, j) == 0:
                    pass""",
    "a wait that gives up": """
        tries = 0
        while lw.atomic_load(flags, n - 1) == 0 and tries < 100:
            tries += 1
        lw.atomic_store(flags, b, 1)""",
    "a search that another block may end early": """
        low, high = i64(0), n
        while low < high and lw.atomic_load(lock, 0) == 0:
            if at[(low + high) // 2] < b:
                low = (low + high) // 2 + 1
            else:
                high = (low + high) // 2
        lw.atomic_store(lock, 0, 1)""",
    "a loop that does the work that is pending": """
        while lw.atomic_load(counters, 1) < n:
            if lw.atomic_add(counters, 0, 1) < n:
                lw.atomic_add(counters, 1, 1)""",
    "a wait for the host": """
        while lw.atomic_load(lock, 0) == 0:
            pass""",
}


def warned_lines(body, settings="grid=n"):
    source = HEAD.format(settings=settings) + textwrap.dedent(body).replace("\n", "\n        ") + "\n"
    warnings = lw.check(defined(source)["k"]).warnings
    return [source.splitlines()[found.line - 1] for found in warnings if found.code == "deadlock"]


@pytest.mark.parametrize("name", UNSAFE)
def test_a_wait_for_a_block_that_may_not_have_started(name):
    (line,) = warned_lines(UNSAFE[name])
    assert line.endswith("# here")


@pytest.mark.parametrize("name", SAFE)
def test_a_wait_that_must_end(name):
    assert warned_lines(SAFE[name]) == []


@pytest.mark.parametrize("settings", ["grid=1", "grid=n, allow=['deadlock']"])
def test_no_warning_for_one_block_or_where_it_is_allowed(settings):
    assert warned_lines(UNSAFE["a barrier across the grid"], settings) == []
