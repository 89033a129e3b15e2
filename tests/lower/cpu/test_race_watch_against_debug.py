"""The race watch against `debug`, on kernels in which the data chooses who touches what.

Every access is watched here, whatever the checker makes of it, so the two must give the same verdict.
"""

import random
import textwrap
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.expect import fails, same
from support.ir import lowered_ir
from support.schedules import forced
from support.snippets import defined

import lanewise as lw
from lanewise import Mut, Out, i32, i64
from lanewise.definitions.driver import pipeline
from lanewise.ir import nodes
from lanewise.ir.walk import buffers_in, walk

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
n = lw.size("n")
CELLS, STEPS, RUNS = 3, 6, 60
HEAD = """\
import lanewise as lw
from lanewise import Array, Mut, Out, i32
@lw.kernel(block={block}, grid={grid})
def k(plan: Array[i32, {steps}, {threads}], cells: Mut[i32, {cells}], flags: Out[i32, 1], sums: Out[i32, {threads}]):
    t, i, warp, total = lw.thread_idx.x, lw.global_idx.x, lw.warp(), i32(0)
"""
IN_SHARED = f"""\
memory = lw.shared(i32, {CELLS})
if t < {CELLS}:
    memory[t] = cells[t]
lw.sync_threads()"""
ACCESSES = (
    "total += memory[at]",
    "total += memory[at]",
    "memory[at] = {step}",
    "memory[at] = {step} + 8 * i32(t & 1)",
    "memory[at] += 1000",
    "lw.atomic_add(memory, at, 1000)",
)
EXACT = ("pass", "lw.sync_threads()", "warp.sync()", "warp.tile(4).sync()", "warp.tile(16).sync()")
APPROXIMATE = (
    "lw.sync_threads()",
    "if t % 3 == 0:\n    lw.active_lanes().sync()",
    "lw.atomic_store(flags, 0, 1)\ntotal += 0 * lw.atomic_load(flags, 0)",
    "lw.thread_fence()\nlw.atomic_add(flags, 0, 1)\nlw.thread_fence()",
)


@pytest.fixture(autouse=True)
def watch_everything(monkeypatch):
    check = pipeline.check

    def check_and_watch(kernel):
        checked, report = check(kernel)
        accesses = [op for op in walk(checked.body) if isinstance(op, nodes.Load | nodes.Store | nodes.Atomic)]
        watched = {(op.span, op.place.buffer) for op in accesses if op.place.buffer.name in ("memory", "cells")}
        return replace(checked, watched=frozenset(watched)), report

    monkeypatch.setattr(pipeline, "check", check_and_watch)


def random_kernel(seed, separators, shapes):
    chance = random.Random(seed)
    block, grid = chance.choice(shapes)
    lines = [IN_SHARED if seed % 2 else "memory = cells"]
    for step in range(STEPS):
        access = chance.choice(ACCESSES).format(step=step + 1)
        guard = chance.choice(["if at >= 0:", "for _ in range(2 * min(at + 1, 1)):"])
        lines += [f"at = plan[{step}, i]\n{guard}\n    {access}", chance.choice(separators)]
    head = HEAD.format(block=block, grid=grid, steps=STEPS, threads=block * grid, cells=CELLS)
    source = head + textwrap.indent("\n".join([*lines, "sums[i] = total"]), "    ") + "\n"
    return defined(source)["k"], block * grid, source


def random_plan(chance, threads):
    """A few accesses, by threads that are near each other as often as not."""
    plan, first = np.full((STEPS, threads), -1, np.int32), chance.randrange(threads)
    for _ in range(chance.randint(2, 5)):
        thread = (first ^ chance.randrange(chance.choice([1, 2, 4, 16, 32, 256]))) % threads
        plan[chance.randrange(STEPS), thread] = chance.randrange(chance.choice([1, CELLS]))
    return plan


def outcome(kernel, plan, target):
    cells = np.zeros(CELLS, np.int32)
    try:
        with lw.target(target):
            return cells, kernel(plan, cells)[1]
    except lw.KernelError as error:
        assert error.code == "data-race", str(error)
        return None


def outcomes(seed, separators, shapes):
    (kernel, threads, source), chance = random_kernel(seed, separators, shapes), random.Random(seed)
    for _ in range(RUNS):
        plan = random_plan(chance, threads)
        accesses = [(*map(int, where), int(plan[*where])) for where in np.argwhere(plan >= 0)]
        yield outcome(kernel, plan, "cpu"), outcome(kernel, plan, "debug"), f"{source}(step, thread, cell): {accesses}"


@pytest.mark.parametrize("seed", range(4))
def test_with_barriers_and_tiles_the_watch_and_debug_agree(seed):
    assert_agreement(seed, EXACT)


@pytest.mark.parametrize("seed, width, serial_lanes", [(4, 8, 0), (5, 32, 32), (6, 1, None)])
def test_they_agree_however_the_lanes_are_scheduled(seed, width, serial_lanes):
    with forced(width, serial_lanes) as schedules:
        assert_agreement(seed, EXACT[:2])
    assert schedules[0].width == width
    assert not serial_lanes or any(loop.serial_lanes for loop in schedules[0].loops.values())


def assert_agreement(seed, separators):
    verdicts = set()
    for watched, debugged, case in outcomes(seed, separators, [(64, 1), (96, 2), (32, 3)]):
        assert (watched is None) == (debugged is None), case
        if watched is not None:
            np.testing.assert_equal(watched, debugged, case)
        verdicts.add(watched is None)
    assert verdicts == {True, False}


@pytest.mark.parametrize("seed", range(2))
def test_with_subsets_and_atomics_the_watch_invents_no_race(seed):
    """Blocks of one warp run in the same order on both targets, so their atomics order the same accesses."""
    verdicts = set()
    for watched, debugged, case in outcomes(seed, APPROXIMATE, [(32, 3)]):
        if debugged is not None:
            np.testing.assert_equal(watched, debugged, case)
        verdicts.add(watched is None)
    assert verdicts == {True, False}


@lw.kernel(block=64, grid=n)
def last_block_sums(omit: i32, cells: Out[i64, n], total: Out[i64, 1], arrived: Out[i64, 1]) -> None:
    if lw.thread_idx.x == 63:
        cells[lw.block_idx.x] = lw.block_idx.x
    if omit != 1:
        lw.sync_threads()
    is_last = False
    if lw.thread_idx.x == 0:
        if omit != 2:
            lw.thread_fence()
        is_last = lw.atomic_add(arrived, 0, 1) == n - 1
        if omit != 3:
            lw.thread_fence()
    if lw.sync_threads_or(is_last):
        for block in range(lw.thread_idx.x, n, 64):
            lw.atomic_add(total, 0, cells[block])


def test_data_that_fences_and_a_counter_pass_on(host_target):
    blocks = 3000 if host_target == "cpu" else 70
    same(last_block_sums(0, np.zeros(blocks, np.int64))[1], [sum(range(blocks))])
    for omit in (1, 2, 3):
        with fails(lw.KernelError, "data-race"):
            last_block_sums(omit, np.zeros(blocks, np.int64))


@lw.kernel(block=32, grid=n)
def under_a_lock(acquires: i32, order: Out[i32, n], cells: Out[i64, 1], lock: Out[i32, 1]) -> None:
    if lw.thread_idx.x == 0:
        while lw.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        if acquires != 0:
            lw.thread_fence()
        order[lw.block_idx.x] = i32(cells[0])
        cells[0] += 1
        lw.atomic_store(lock, 0, 0)


def test_data_under_a_lock(host_target):
    order = np.zeros(20000 if host_target == "cpu" else 20, np.int32)
    under_a_lock(1, order)
    same(np.sort(order), np.arange(len(order)))
    with fails(lw.KernelError, "data-race"):
        under_a_lock(0, order)


def test_the_last_block_may_reset_the_counter():
    @lw.kernel(block=32, grid=n)
    def elect(last: i64, blocks: Out[i32, n], cells: Out[i64, 1]) -> None:
        if lw.thread_idx.x == 0 and lw.atomic_add(cells, 0, 1) == last:
            cells[0] = 0

    same(elect(2999, np.zeros(3000, np.int32))[1], [0])
    with fails(lw.KernelError, "data-race"):
        elect(0, np.zeros(3, np.int32))


@pytest.mark.parametrize("loads", [True, False], ids=["atomic_load", "atomic_add"])
def test_a_thread_may_reset_the_flag_that_it_has_waited_for(host_target, loads):
    @lw.kernel(block=32, grid=3)
    def reset(polled: i64, has_onlooker: i32, cells: Mut[i64, 2]) -> None:
        i = lw.global_idx.x
        if i == 0:
            lw.atomic_exchange(cells, 0, 1)
            lw.atomic_exchange(cells, 1, 1)
        if i == 32 and has_onlooker != 0:
            lw.atomic_load(cells, 0)
        if i == 64:
            while (lw.atomic_load(cells, polled) if loads else lw.atomic_add(cells, polled, 0)) == 0:
                pass
            cells[0] = 0

    reset, cells = reset.options(allow=["deadlock"]), np.zeros(2, np.int64)
    reset(0, 0, cells)
    same(cells, [0, 1])
    for polled, has_onlooker in ((1, 0), (0, 1)):
        with fails(lw.KernelError, "data-race"):
            reset(polled, has_onlooker, np.zeros(2, np.int64))


FOOTPRINTS = """\
import lanewise as lw
from lanewise import Mut, i32, i64, u8
m = lw.size("m")
@lw.kernel(block=32, threads=m // 4)
def k(a: i64, b: i64, cells: Mut[i32, m]):
    i = lw.global_idx.x
    if i < m // 4:
        for j in range(b, b + 2):
            cells[{}] = cells[{}] + cells[{}] + 1
"""


@pytest.mark.parametrize(
    "indices",
    [
        ("i + a", "i + m // 2", "199 - j"),
        ("3 * i + b", "3 * i + a // 2", "3 * i + 2"),
        ("i + 50", "i * b + a", "(i >> 2) + 100 + b"),
        ("2 * i + 60", "i64(u8(i + a + 200)) % m", "min(i // 3, a) if i & 1 else max(j, a)"),
        ("i // (b + 1) + a", "(i & 7) + 100", "(i << 1) % (a + 1)"),
    ],
)
def test_accesses_that_some_arguments_keep_apart(indices):
    kernel, verdicts = defined(FOOTPRINTS.format(*indices))["k"].options(allow=["data-race"]), set()
    assert "watch.footprints" in [scratch.role for scratch in lowered_ir(kernel, "cpu").scratch]
    for a, b in product((0, 1, 2, 6, 48, 49, 50, 51, 59, 60, 99, 100, 101, 108, 149, 150), (0, 1)):
        verdicts.add(races_on_both(kernel, a, b, np.arange(200, dtype=np.int32)))
    assert verdicts == {True, False}


def races_on_both(kernel, *arguments):
    """Whether the call races. `cpu` and `debug` must agree on that, and on what the last argument then holds."""
    outcomes = []
    for target in ("cpu", "debug"):
        try:
            with lw.target(target):
                kernel(*arguments[:-1], cells := arguments[-1].copy())
            outcomes.append(cells.tolist())
        except lw.KernelError as error:
            outcomes.append(error.code)
    assert outcomes[0] == outcomes[1], arguments[:-1]
    return outcomes[0] == "data-race"


ONE_WRITER = """\
import lanewise as lw
from lanewise import Mut, i32, i64
m = lw.size("m")
@lw.kernel(block=(8, 2), threads=(m // 4, 3))
def k(a: i64, b: i64, cells: Mut[i32, 4, m]):
    i, row = lw.global_idx.x, lw.global_idx.y
    if i >= m // 4 or row >= 3:
        return
    seen = cells[(row + b) % 4, a] if i == 3 else 0
    if {condition}:
        cells[row, {written}] = seen + 1
"""


@pytest.mark.parametrize(
    "written, condition", [("i", "True"), ("3 * i + b", "i != 2"), ("m - 1 - 2 * i", "i % 2 == 1 or row == b")]
)
def test_an_array_whose_writers_are_known_needs_no_stamps(written, condition):
    kernel = defined(ONE_WRITER.format(written=written, condition=condition))["k"]
    kernel = kernel.options(allow=["data-race"])
    assert not lowered_ir(kernel, "cpu").scratch
    cells = np.arange(160, dtype=np.int32).reshape(4, 40)
    assert {races_on_both(kernel, a, b, cells) for a, b in product(range(40), (0, 1, 3))} == {True, False}


def test_the_writers_in_a_grid_stride_loop_are_known():
    @lw.kernel(block=4, grid=3, allow=["data-race"])
    def spread(a: i64, first: i64, cells: Mut[i32, n]) -> None:
        for i in range(lw.global_idx.x + first, n // 2, lw.grid_dim.x * 4):
            cells[2 * i] = cells[a if i == 5 else 2 * i] + 1
            if i != 7:
                cells[2 * i + 1] = i32(i)

    assert not lowered_ir(spread, "cpu").scratch
    cells = np.arange(64, dtype=np.int32)
    assert {races_on_both(spread, a, first, cells) for a, first in product(range(64), (0, 2))} == {True, False}


def test_a_store_that_data_decides_keeps_its_stamps():
    kernel = defined(ONE_WRITER.format(written="i", condition="cells[3, i] % 2 == 0"))["k"]
    kernel = kernel.options(allow=["data-race"])
    assert lowered_ir(kernel, "cpu").scratch
    cells = np.arange(160, dtype=np.int32).reshape(4, 40)
    assert [races_on_both(kernel, a, 0, cells) for a in (3, 4, 5)] == [False, True, False]


@pytest.mark.parametrize("reader, written", [(3, 40), (40, 3), (3, 4)])
def test_a_load_after_the_last_write_needs_no_stamp(host_target, reader, written):
    @lw.kernel(block=64, grid=2)
    def look_up(at: Mut[i64, 128]) -> None:
        memory, i = lw.shared(i64, 64), lw.global_idx.x
        memory[lw.thread_idx.x] = i
        at[i] = memory[at[i]]

    shadows = [buffer.name for buffer in buffers_in(lowered_ir(look_up, "cpu").body) if "watch.memory" in buffer.name]
    assert shadows == ["watch.memory.store.0"]
    look_up(at := np.arange(128) % 64)
    same(at, np.arange(128))
    at %= 64
    at[64 + reader] = written
    with pytest.raises(lw.KernelError, match=r"data-race|uninitialized-read"):
        look_up(at)
