"""The race watch: a race that happens on `cpu` is an error, and a run without one is right. `debug` must agree."""

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same
from support.ir import checked_ir, lowered_ir

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32, i64, u8
from lanewise.ir import nodes
from lanewise.ir.walk import buffers_in, walk

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
n, m = lw.sizes("n m")


def races(match=None):
    return fails(lw.KernelError, "data-race", match)


@lw.kernel(block=64, grid=1)
def mirror(x: Array[f32, n, 64], steps: i64, out: Out[f32, 64]) -> None:
    me, staged = lw.thread_idx.x, lw.shared(f32, 64)
    for step in range(steps):
        staged[me] = x[step, me]
        lw.sync_threads()
        out[me] += staged[63 - me]


@lw.kernel(threads=n)
def count(at: Array[i32, n], counts: Mut[i64, m]) -> None:
    i = lw.global_idx.x
    if i < n:
        counts[at[i]] += 1


def test_a_barrier_that_only_a_second_iteration_needs(host_target):
    x = floats(2, 64)
    close(mirror(x, 1), x[0, ::-1])
    with races(r"staged\[\d+\] and thread \d+ of block 0 (reads|writes) it"):
        mirror(x, 2)


@pytest.mark.parametrize("other", [6, 100, 900], ids=["same-warp", "same-block", "another-block"])
def test_one_collision_among_many_updates(host_target, other):
    at, counts = np.random.default_rng(0).permutation(1000).astype(np.int32), np.zeros(1000, np.int64)
    count(at, counts)
    count(at, counts[::-1])
    same(counts, np.full(1000, 2))
    at[other] = at[5]
    with races(rf"counts\[{at[5]}\] and thread") as caught:
        count(at, counts)
    assert "thread 5 of block 0 " in str(caught.value)
    assert f"thread {other % 256} of block {other // 256} " in str(caught.value)


def test_repeated_calls_start_afresh_and_still_report():
    """After the first, these calls do not go through Python."""
    at, counts = np.arange(100, dtype=np.int32), np.zeros(100, np.int64)
    for turn in range(8):
        count(np.roll(at, turn), counts)
    same(counts, np.full(100, 8))
    with races(r"counts\[0\]"):
        count(at % 99, counts)


def test_workers_that_run_at_once_miss_no_collision_and_invent_none():
    size = 1 << 18
    at, counts = np.random.default_rng(1).permutation(size).astype(np.int32), np.zeros(size, np.int64)
    count(at, counts)
    same(counts, np.ones(size))
    for other in (size // 8, size // 2, size - 1):
        colliding = at.copy()
        colliding[other] = at[0]
        with races():
            count(colliding, counts)


@pytest.mark.parametrize("code", ["data-race", "possible-race"])
def test_allow_drops_the_watch(code):
    allowed, counts = count.options(allow=[code]), np.zeros(1, np.int64)
    allowed(np.zeros(64, np.int32), counts)
    assert 1 <= counts[0] <= 64
    assert not lowered_ir(allowed, "cpu").scratch


def test_only_the_accesses_that_a_warning_names_pay():
    @lw.kernel(threads=n)
    def partly(at: Array[i32, n], counts: Mut[i64, m], copy: Out[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            copy[i] = at[i]
            counts[at[i]] += 1

    @lw.kernel(threads=n)
    def proved(at: Array[i32, n], counts: Mut[i64, m]) -> None:
        i = lw.global_idx.x
        if i < n:
            lw.atomic_add(counts, at[i], 1)

    lowered = lowered_ir(partly, "cpu")
    assert [lowered.arrays[scratch.like].name for scratch in lowered.scratch] == ["counts"]
    assert not any(isinstance(op, nodes.Barrier) for op in walk(lowered.body))
    assert len(buffers_in(lowered_ir(partly, "cuda").body)) == 3
    assert not checked_ir(proved).watched
    assert not lowered_ir(proved, "cpu").scratch


@pytest.mark.parametrize("block", [0, 2])
def test_a_tile_that_is_overwritten_while_a_loop_reads_it(host_target, block):
    @lw.kernel(block=64, grid=3)
    def sums(x: Array[i32, 2, 64], hurries: Array[i32, 3], out: Out[i32, 192]) -> None:
        me, tile = lw.thread_idx.x, lw.shared(i32, 64)
        for step in range(2):
            tile[me] = x[step, me]
            lw.sync_threads()
            total = i32(0)
            for j in range(64):
                total += tile[j]
            out[lw.global_idx.x] += total
            if hurries[lw.block_idx.x] == 0:
                lw.sync_threads()

    x, hurries = ints(2, 64), np.zeros(3, np.int32)
    same(sums(x, hurries), np.full(192, x.sum()))
    loads = [op for op in walk(lowered_ir(sums, "cpu").body) if isinstance(op, nodes.Load)]
    assert any(op.place.buffer.name == "watch.last_write" for op in loads)
    hurries[block] = 1
    with races():
        sums(x, hurries)


@pytest.mark.parametrize("width", [3, 50, 1000])
def test_rows_that_overlap_by_one_element(width):
    @lw.kernel(threads=20 * n)
    def add(x: Array[f32, 20, n], pitch: i64, y: Mut[f32, m]) -> None:
        if lw.global_idx.x < 20 * n:
            row, column = divmod(lw.global_idx.x, n)
            y[row * pitch + column] += x[row, column]

    x, y = floats(20, width), np.zeros(20 * width, np.float32)
    add(x, width, y)
    same(y, x.ravel())
    with races():
        add(x, width - 1, y)


def test_stores_of_the_same_bits_do_not_race():
    @lw.kernel(threads=n)
    def put(x: Array[f32, n], stride: i64, y: Mut[f32, m]) -> None:
        if lw.global_idx.x < n:
            y[lw.global_idx.x * stride] = x[lw.global_idx.x]

    x, y = np.full(1 << 18, np.nan, np.float32), np.zeros(1, np.float32)
    put(x, 0, y)
    assert np.isnan(y[0])
    for odd in (5, 31, 40):
        with races():
            put(np.where(np.arange(len(x)) == odd, np.float32(1), x), 0, y)


class Step(lw.Struct):
    by: i32


def test_an_actor_races_only_within_one_message():
    @lw.actor(block=64)
    def visit(ctx: lw.ActorContext, msg: Step, seen: Mut[i64, 64]) -> Step:
        seen[lw.thread_idx.x * msg.by % 64] += 1
        return msg

    seen = np.zeros(64, np.int64)
    with visit.start(seen=seen) as actor:
        for by in range(1, 20, 2):
            actor.ask(Step(by=by))
    same(seen, np.full(64, 10))
    with pytest.raises(lw.Error, match="data-race"), visit.start(seen=seen) as actor:
        actor.ask(Step(by=2))


class Pair(lw.Struct):
    weight: f32
    hits: u8


def test_records_and_coordinates(host_target):
    @lw.kernel(block=(4, 4), grid=(2, 2))
    def tally(at: Array[i32, 8, 8], pairs: Mut[Pair, 2, 64]) -> None:
        slot = at[lw.global_idx.y, lw.global_idx.x]
        old = pairs[1, slot]
        pairs[1, slot] = Pair(weight=old.weight + 0.5, hits=u8(old.hits + 1))

    at = np.arange(64, dtype=np.int32).reshape(8, 8)
    pairs = np.zeros((2, 64), np.dtype([("weight", np.float32), ("hits", np.uint8)], align=True))
    tally(at, pairs)
    same([pairs["weight"][1], pairs["hits"][1]], [np.full(64, 0.5), np.ones(64)])
    at[7, 7] = at[5, 1]
    with races(r"pairs\[1, 41\].weight and thread \(1, 1\) of block \(0, 1\)"):
        tally(at, pairs)


def test_arrays_that_may_alias_race_only_when_they_do(host_target):
    @lw.kernel(threads=n, may_alias=[("x", "y")])
    def rotate(x: Array[i32, n], shift: i64, y: Mut[i32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            y[i] = x[(i + shift) % n]

    x, y = ints(500), np.zeros(500, np.int32)
    rotate(x, 7, y)
    same(y, np.roll(x, -7))
    rotate(y, 0, y)
    same(y, np.roll(x, -7))
    with races():
        rotate(y, 7, y)


def test_a_race_is_reported_by_a_kernel_that_prints(capsys):
    @lw.kernel(block=32, grid=2)
    def noisy(at: Array[i32, 64], counts: Mut[i64, 64]) -> None:
        counts[at[lw.global_idx.x]] += 1
        if lw.global_idx.x == 0:
            print("begun")

    with races():
        noisy(np.arange(64, dtype=np.int32) % 63, np.zeros(64, np.int64))
    assert capsys.readouterr().out == "begun\n"


@lw.kernel(block=64, grid=1)
def overwritten(x: Array[f32, 64], waits: Array[i32, 64], out: Out[f32, 64]) -> None:
    me, staged = lw.thread_idx.x, lw.shared(f32, 64)
    lw.copy_async(staged[me : me + 1], x[me : me + 1])
    lw.commit_copies()
    if waits[me]:
        lw.wait_copies()
    staged[me] = 7.0
    lw.wait_copies()
    out[me] = staged[me]


def test_a_write_to_the_destination_of_a_pending_copy(host_target):
    x, waits = floats(64), np.ones(64, np.int32)
    same(overwritten(x, waits), np.full(64, 7, np.float32))
    waits[40] = 0
    with races(r"writes staged\[40\] while .* may still be running"):
        overwritten(x, waits)


@lw.kernel(block=64, grid=2)
def shifted_rows(x: Array[f32, 4, 64], commits: Array[i32, 4, 64], out: Out[f32, 2, 64]) -> None:
    me, staged = lw.thread_idx.x, lw.shared(f32, 2, 64)
    for row in range(4):
        lw.copy_async(staged[row % 2, me : me + 1], x[row, me : me + 1])
        if commits[row, me]:
            lw.commit_copies()
        lw.wait_copies(1)
        lw.sync_threads()
        if row > 0:
            out[lw.block_idx.x, me] += staged[(row - 1) % 2, 63 - me]
        lw.sync_threads()


def test_a_read_of_another_threads_pending_copy(host_target):
    x, commits = floats(4, 64), np.ones((4, 64), np.int32)
    close(shifted_rows(x, commits), np.tile(x[:3, ::-1].sum(0), (2, 1)))
    commits[3, 5] = 0
    with races(r"reads staged\[0, 5\] while .* may still be running"):
        shifted_rows(x, commits)
