"""Actors against two Python threads with a `queue.Queue` each way. Every message is answered by a handler."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import lanewise as lw
from benchmarks.harness import measure, table, times
from lanewise import Mut, Out, i64

ROUND_TRIPS, BATCH, IDLE_SECONDS = 2000, 50_000, 2.0


class Number(lw.Struct):
    value: i64


@lw.actor(block=32)
def double(ctx: lw.ActorContext, msg: Number, seen: Mut[i64, 1]) -> Number:
    if lw.thread_idx.x == 0:
        seen[0] += 1
    return Number(value=2 * msg.value)


@lw.kernel(block=32, grid=1)
def double_once(value: i64, seen: Mut[i64, 1], answer: Out[i64, 1]) -> None:
    if lw.thread_idx.x == 0:
        seen[0] += 1
        answer[0] = 2 * value


@contextmanager
def python_thread() -> Iterator[tuple[queue.Queue, queue.Queue]]:
    requests, responses = queue.Queue(), queue.Queue()

    def serve() -> None:
        while (value := requests.get()) is not None:
            responses.put(2 * value)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    yield requests, responses
    requests.put(None)
    thread.join()


def asking(actor, trips=ROUND_TRIPS):
    """The actor's side builds each message, which the queue's side is spared."""
    return lambda: [actor.ask(Number(value=value)).value for value in range(trips)]


def run() -> str:
    messages = np.zeros(BATCH, Number.dtype)
    messages["value"] = np.arange(BATCH)
    with lw.target("cpu"), double.start(seen=np.zeros(1, np.int64)) as actor, python_thread() as (requests, responses):

        def one_by_one() -> list[int]:
            return [requests.put(value) or responses.get() for value in range(ROUND_TRIPS)]

        def all_then_all() -> list[int]:
            for value in range(BATCH):
                requests.put(value)
            return [responses.get() for _ in range(BATCH)]

        def batches() -> np.ndarray:
            actor.send_many(messages)
            return actor.recv_many(BATCH)["value"]

        trips = measure({"actor": asking(actor), "queue": one_by_one}, 2 * np.arange(ROUND_TRIPS))
        bulk = measure({"actor": batches, "queue": all_then_all}, 2 * np.arange(BATCH))
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        idle = (time.process_time() - start) / IDLE_SECONDS
    rows = [
        ["`ask`, µs a round trip", *(f"{1e6 * trips[who] / ROUND_TRIPS:.1f}" for who in trips)],
        [
            "`send_many` and `recv_many`, million round trips a second",
            *(f"{BATCH / bulk[who] / 1e6:.2f}" for who in bulk),
        ],
    ]
    for row, seconds in zip(rows, (trips, bulk), strict=True):
        row.append(times(seconds["queue"] / seconds["actor"]))
    header = ["", "actor", "`queue.Queue`", "advantage"]
    return f"{table(header, rows)}\n\nAn idle actor uses {idle:.3%} of a core."


def on_gpu(trips: int) -> str:
    """For `make gpu-bench`. The two are timed one after the other, since a resident grid would slow the launches."""
    with lw.target("cuda"):
        seen, answer = lw.zeros(1, np.int64), lw.zeros(1, np.int64)

        def launching() -> np.ndarray:
            for value in range(trips):
                double_once(value, seen, answer)
                lw.synchronize()
            return answer.numpy()

        seconds = measure({"launch and synchronise": launching}, [2 * (trips - 1)])
        with double.start(seen=seen) as actor:
            seconds |= measure({"`ask`": asking(actor, trips)}, 2 * np.arange(trips))
    return table(["", "µs"], [[name, f"{1e6 * each / trips:.1f}"] for name, each in seconds.items()])
