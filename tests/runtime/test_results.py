"""The shapes and the memory of results, and the state that a failed call leaves behind."""

from operator import add

import numpy as np
import pytest
from support.actors import Number, server, tally
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Out, f32, i64
from lanewise.runtime.arrays import transfer

n, m, k = lw.sizes("n m k")
Rows = Array[f32, lw.batch(m), 1]


@lw.kernel(threads=m)
def plus(x: Rows, y: Rows, out: Out[f32, lw.batch(m), 1]) -> None:
    i = lw.global_idx.x
    if i < m:
        out[i, 0] = x[i, 0] + y[i, 0]


@lw.parallel
def added(x: Rows, y: Rows) -> Rows:
    return x + y


@pytest.mark.parametrize("other", [(3, 2, 1), (6, 1), (1, 2, 3, 1)], ids=str)
def test_batch_axes_must_agree(other, target):
    x, y = floats(2, 3, 1), floats(*other)
    chain = lw.Sequence({"x": Rows, "y": Rows}, [lw.step(plus, x="x", y="y", out="z")], ["z"])
    for call in (lambda: plus(x, y), lambda: plus(x, x, y), lambda: added(x, y), lambda: chain.run(x=x, y=y)):
        with fails(lw.ArgumentError, "size-mismatch"):
            call()
    same([plus(x, x), added(x, x), chain.run(x=x, y=x)["z"]], [2 * x] * 3)


@lw.parallel
def triangle(counts: Array[i64, n]) -> i64:
    return lw.sum(lw.scan(add, 0, lw.expand(lambda c: c, lambda c, j: j, counts))[::-1])


def test_a_call_after_one_that_ran_out_of_memory(target, monkeypatch):
    most, allocate = 1 << 20, transfer.allocate

    def scarce(form, *args, **kwargs):
        if form.count * form.dtype.itemsize > most:
            raise MemoryError
        return allocate(form, *args, **kwargs)

    monkeypatch.setattr(transfer, "allocate", scarce)
    for _ in range(2):
        with fails(lw.TargetError, "out-of-memory"):
            triangle(np.int64([2**40]))
        assert [triangle(np.int64([5])) for _ in range(2)] == [20, 20]
    # The arena is laid out for a call that had its memory, and then there is less.
    assert triangle(np.int64([3000])) == np.arange(3000).cumsum().sum()
    most = 20_000
    assert [triangle(np.int64([5])) for _ in range(2)] == [20, 20]


@lw.parallel
def rare(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
    return lw.filter(lambda v: v > 0.5, x)


@pytest.mark.parametrize("kept", [0, 1, 700])
def test_a_small_result_holds_little_memory(kept, target):
    x = np.float32(np.arange(4000) < kept)
    chain = lw.Sequence({"x": Array[f32, n]}, [lw.step(rare, x="x").to("y")], ["y"])
    on_device = rare(lw.to_device(x))
    same(on_device.numpy(), np.ones(kept))
    for result in (rare(x), chain.run(x=x)["y"], *[on_device._owner] * (target != "cuda")):
        same(result, np.ones(kept))
        assert (result if result.base is None else result.base).nbytes == 4 * kept


def test_a_masked_array_is_refused_at_every_way_in():
    x, messages = np.ma.masked_less(floats(4), 0), np.ma.masked_all(3, Number.dtype)
    chain = lw.Sequence({"x": Array[f32, n]}, [lw.step(rare, x="x").to("y")], ["y"])

    @lw.algorithm
    def masking(x: Array[f32, n]) -> Array[f32, n]:
        return np.ma.masked_less(x, 0)

    with server.start(tally()) as actor:
        for call in (
            lambda: actor.send_many(messages),
            lambda: actor.send_many(list(messages)),
            lambda: actor.send(messages[0]),
            lambda: Number(np.ma.masked),
            lambda: server.start(np.ma.array(tally())),
            lambda: rare(x),
            lambda: chain.run(x=x),
            lambda: list(chain.map(iter([{"x": x}]))),
            lambda: lw.step(rare, x=x),
            lambda: lw.to_device(x),
            lambda: lw.zeros(4, f32).copy_from(x),
            lambda: masking(x),
            lambda: lw.Sequence({"x": Array[f32, n]}, [lw.step(masking, x="x").to("y")], ["y"]).run(x=x.data),
        ):
            with fails(lw.ArgumentError, "type-mismatch"):
                call()
