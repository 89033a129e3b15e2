"""What a handler can do with its block and its `ctx`."""

import time
from itertools import product

import numpy as np
from support.actors import Number, numbers
from support.expect import close, fails, same

import lanewise as lw
from lanewise import Array, Mut, f32, i64

n = lw.size("n")
FAR = 1 << 60


class Report(lw.Struct):
    total: i64
    taken: i64
    pending: i64
    processed: i64
    peeked: i64
    last_id: i64
    unread: i64


class Stamps(lw.Struct):
    cause: i64
    ticked: lw.boolean
    wall: i64
    logical: i64
    node: i64


@lw.actor(block=33, capacity=16)
def batcher(ctx: lw.ActorContext, msg: Number, ticks: Mut[i64, 33, 2]) -> Report:
    """Takes up to three more messages along with the first."""
    pending, processed, total, taken = ctx.pending, ctx.processed, msg.value, 1
    while taken < 4:
        found, more = ctx.try_recv()
        if not found:
            break
        total, taken = total + more.value, taken + 1
    found, upcoming = ctx.peek()
    if msg.what:
        first, second = ctx.hlc_now(), ctx.hlc_tick()
        wall, logical, node = ctx.hlc_update((FAR, 10, 99))
        ticked = ctx.header.hlc < first < second <= ctx.hlc_now()
        ctx.respond(Stamps(ctx.header.hlc_wall, ticked, wall, logical, node))
        if lw.thread_idx.x % 2 == 0:
            ticks[lw.thread_idx.x, 0], ticks[lw.thread_idx.x, 1], _ = ctx.hlc_tick()
    peeked = upcoming.value if found else -1
    return Report(total, taken, pending, processed, peeked, ctx.header.envelope_id, ctx.output_size)


def test_a_handler_takes_and_peeks(target):
    with batcher.start(np.zeros((33, 2), np.int64)) as actor:
        actor.pause()
        ids = actor.send_many(numbers([1, 2, 3, 4, 50, 60]))
    first, second = actor.recv(), actor.recv()
    assert (first.payload, first.correlation_id) == (Report(10, 4, 5, 0, 50, ids[3], 0), ids[0])
    assert (second.payload, second.correlation_id) == (Report(110, 2, 1, 4, -1, ids[5], 1), ids[4])
    assert actor.stats.processed == 6


def test_the_clock_follows_a_stamp_from_the_future(target):
    ticks = np.zeros((33, 2), np.int64)
    with batcher.start(ticks, node_id=3) as actor:
        actor.ask(Number(0, 1))
        extra = actor.recv()
        assert actor.ask(Number(0)).unread == 0
        later = actor.send(Number(0, 1))
    stamps = extra.payload
    assert abs(stamps.cause - time.time() * 1e6) < 60e6
    assert (stamps.ticked, stamps.wall, stamps.logical, stamps.node, extra.hlc) == (True, FAR, 11, 3, (FAR, 12, 3))
    # The host has received that stamp, and stamps its next request accordingly.
    second = actor.recv()
    assert (second.correlation_id, second.payload.cause) == (later, FAR)
    same(ticks[::2, 0], [FAR] * 17)
    same(np.sort(ticks[::2, 1]), second.hlc_logical + 1 + np.arange(17))


class Inner(lw.Struct):
    half: lw.f16
    brain: lw.bf16
    flag: lw.boolean


class Mixed(lw.Struct):
    small: lw.i8
    big: lw.u64
    inner: Inner
    single: f32


class Sums(lw.Struct):
    dot: f32
    voters: lw.i32
    corner: lw.i16
    sent: lw.boolean


@lw.actor(block=(6, 4, 2), capacity=4)
def weigh(ctx: lw.ActorContext, msg: Mixed, weights: Array[f32, n], to: lw.Address[Mixed]) -> Sums:
    rank = lw.thread_idx.x + 6 * (lw.thread_idx.y + 4 * lw.thread_idx.z)
    part = 0.0
    for i in range(rank, n, 48):
        part += weights[i] * msg.single
    corners = lw.shared(lw.i16, 48)
    corners[rank] = lw.i16(100 * lw.thread_idx.z + 10 * lw.thread_idx.y + lw.thread_idx.x + lw.block_idx.x)
    voters = lw.sync_threads_count(rank < msg.small)
    assert msg.small != 100 or rank != 41
    sent = ctx.try_send(to, Mixed(lw.i8(rank - 3), msg.big, msg.inner, msg.single), priority=2)
    return Sums(lw.block().reduce_sum(part), lw.i32(voters * lw.grid_dim.x), corners[47 - rank], sent)


@lw.actor(block=64, capacity=1)
def mirror(ctx: lw.ActorContext, msg: Mixed) -> Mixed:
    return Mixed(msg.small + lw.i8(lw.thread_idx.x), msg.big, msg.inner, msg.single)


def two_shapes(weights):
    return lw.ActorSystem(wide=mirror, narrow=weigh.bind(weights, to="wide"))


def test_blocks_of_two_shapes_pass_a_nested_record(target):
    weights = np.linspace(0, 1, 400, dtype=np.float32)[::2]
    message = Mixed(45, (1 << 64) - 2, Inner(1.5, -2.25, True), 0.5)
    with two_shapes(weights) as system:
        system["wide"].pause()
        first, second = system["narrow"].ask(message), system["narrow"].ask(message)
    close(first.dot, weights.sum() * 0.5)
    assert (first.voters, first.corner, first.sent, second.sent) == (45, 135, True, False)
    envelope = system["wide"].recv()
    assert (envelope.payload, envelope.priority) == (Mixed(-3, message.big, message.inner, 0.5), 2)
    assert lw.Envelope.from_bytes(envelope.to_bytes(), Mixed) == envelope


def test_a_failure_names_its_actor_and_thread(target):
    with two_shapes(np.ones(8, np.float32)[::2]) as system, fails(lw.KernelError, "assertion") as caught:
        system["narrow"].ask(Mixed(100, 0, Inner(0.0, 0.0, False), 0.0))
    assert (caught.value.thread, caught.value.block) == ((5, 2, 1), (0, 0, 0))
    assert caught.value.__notes__ == ["in the actor `narrow`"]


def test_shared_memory_lasts_and_prints_come_out(target, capsys):
    @lw.actor(block=2)
    def delay(ctx: lw.ActorContext, msg: Number) -> None:
        last = lw.shared(i64, 1)
        if lw.thread_idx.x == 1 and ctx.processed > 0:
            print("before", msg.value, "came", last[0])
        lw.sync_threads()
        if lw.thread_idx.x == 0:
            last[0] = msg.value

    with delay.start() as actor:
        actor.send_many(numbers([5, 6, 7]))
    assert capsys.readouterr().out == "before 6 came 5\nbefore 7 came 6\n"


def test_the_sanitizer_sees_a_race_in_a_handler():
    @lw.actor(block=32, allow=["data-race"])
    def racy(ctx: lw.ActorContext, msg: Number, cells: Mut[i64, 1]) -> Number:
        cells[0] = lw.thread_idx.x
        return msg

    with lw.target("debug"), racy.start(np.zeros(1, np.int64)) as actor, fails(lw.KernelError, "data-race"):
        actor.ask(Number(0))


def test_warps_of_64_lanes(host_target):
    @lw.actor(block=128)
    def lanes(ctx: lw.ActorContext, msg: Number) -> Number:
        return Number(lw.warp().reduce_sum(msg.value))

    with lw.target(warp_size=64), lanes.start() as actor:
        assert actor.ask(Number(3)).value == 192


def test_stamps_compare_as_python_does(target):
    @lw.kernel(block=64, grid=1)
    def compare(rows: Array[i64, 64, 6], results: lw.Out[lw.boolean, 64, 4]) -> None:
        i = lw.thread_idx.x
        a, b = (rows[i, 0], rows[i, 1], rows[i, 2]), (rows[i, 3], rows[i, 4], rows[i, 5])
        results[i, 0], results[i, 1], results[i, 2], results[i, 3] = a < b, a <= b, a > b, a >= b

    pairs = list(product(product((-1, 2), repeat=3), repeat=2))
    same(compare(np.reshape(pairs, (64, 6))), [(a < b, a <= b, a > b, a >= b) for a, b in pairs])


def test_a_handler_with_no_annotated_result_sends_none(host_target):
    @lw.actor(block=1)
    def keep(ctx: lw.ActorContext, msg: Number, total: Mut[i64, 1]):
        total[0] += msg.value

    @lw.actor(block=1)
    def unsaid(ctx: lw.ActorContext, msg: Number):
        return msg

    total = np.zeros(1, np.int64)
    with keep.start(total) as actor:
        actor.send(Number(7))
    assert (total[0], actor.stats.output_size) == (7, 0)
    with fails(lw.CompileError, "type-mismatch", "-> Response"):
        lw.check(unsaid)
