"""A sequence over several batches, and an actor."""

import numpy as np

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i64
from lanewise.cli.selftest.expect import floats, same

n = lw.size("n")


class Count(lw.Struct):
    value: i64


def check_sequence() -> None:
    @lw.kernel(threads=n)
    def scale(x: Array[f32, n], y: Out[f32, n], gain: f32) -> None:
        i = lw.global_idx.x
        if i < n:
            y[i] = gain * x[i]

    @lw.parallel
    def magnitudes(x: Array[f32, n]) -> Array[f32, n]:
        return abs(x)

    @lw.algorithm
    def median(x: Array[f32, n]) -> f32:
        return np.median(x)

    sequence = lw.Sequence(
        inputs={"raw": Array[f32, n]},
        steps=[
            lw.step(scale, x="raw", y="scaled", gain=2.0),
            lw.step(magnitudes, x="scaled").to("sizes"),
            lw.step(median, x="sizes").to("median"),
        ],
        outputs=["sizes", "median"],
    )
    batches = [floats(length) for length in (101, 1001, 5, 301)]
    for x, result in zip(batches, sequence.map([{"raw": x} for x in batches], streams=2), strict=True):
        same(f"the array for {len(x)} elements", result["sizes"], abs(2 * x))
        same(f"the median of {len(x)} elements", result["median"], np.median(abs(2 * x)))


def check_actor() -> None:
    @lw.actor(block=32)
    def accumulate(ctx: lw.ActorContext, msg: Count, total: Mut[i64, 1]) -> Count:
        added, so_far = lw.warp().reduce_sum(msg.value), 0
        if lw.thread_idx.x == 0:
            total[0] += added
            so_far = total[0]
        return Count(value=so_far)

    total, values = np.zeros(1, np.int64), np.arange(10)
    with accumulate.start(total=total) as actor:
        answers = [actor.ask(Count(value=int(value))).value for value in values]
    same("answers", answers, 32 * values.cumsum())
    same("state", total, [32 * values.sum()])
