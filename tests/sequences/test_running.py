"""What a sequence computes, with every kind of step, buffer and property."""

import pickle
from collections.abc import Callable
from operator import add
from typing import TypeVar

import numpy as np
import pytest
from support.expect import close, fails, floats, ints, same
from support.steps import positives, reconstruction, scale, summarise

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64

n, m, k, h, w = lw.sizes("n m k h w")
T = TypeVar("T")
pytestmark = pytest.mark.usefixtures("target")


def test_batches_of_any_size_and_outputs_that_stay():
    sequence, inputs = reconstruction(), [floats(count, seed=count) for count in (300, 0, 1, 3000, 300, 300)]
    for x, result in zip(inputs, [sequence.run(raw=x) for x in inputs], strict=True):
        assert list(result) == ["hits", "total", "count"] and result["count"] == (x > 0).sum()
        same(result["hits"], 2 * x[x > 0])
        close(result["total"], 2 * x[x > 0].sum())
    same(pickle.loads(pickle.dumps(sequence)).run(raw=x)["hits"], 2 * x[x > 0])


def test_count_prefix_sum_fill():
    @lw.parallel
    def offsets_of(counts: Array[i32, n]) -> tuple[Array[i32, n], i32]:
        return lw.exclusive_scan(add, 0, counts), lw.sum(counts)

    @lw.kernel(threads=n)
    def fill(counts: Array[i32, n], offsets: Array[i32, n], total: lw.Size[k], owners: Out[i64, k]) -> None:
        i = lw.global_idx.x
        if i < n:
            for j in range(counts[i]):
                owners[offsets[i] + j] = i

    @lw.parallel
    def numbered(owners: Array[i64, m], total: lw.Size[m]) -> Array[i64, m]:
        return owners + lw.iota(m)

    steps = [
        lw.step(offsets_of, counts="counts").to("offsets", "total"),
        lw.step(fill, counts="counts", offsets="offsets", total="total").to("owners"),
        lw.step(numbered, owners="owners", total="total").to("numbered"),
    ]
    sequence = lw.Sequence({"counts": Array[i32, n]}, steps, ["numbered"])
    for count in (0, 70, 9):
        counts = ints(count, low=0, high=5)
        same(sequence.run(counts=counts)["numbered"], np.repeat(np.arange(count), counts) + np.arange(counts.sum()))
    with fails(lw.ArgumentError, "size-mismatch", "step `fill`"):
        sequence.run(counts=np.int32([-3]))


def test_a_kernels_one_element_sets_a_size():
    @lw.kernel(threads=n)
    def count(x: Array[f32, n], total: Out[i32, 1]) -> None:
        if lw.global_idx.x < n and x[lw.global_idx.x] > 0.0:
            lw.atomic_add(total, 0, 1)

    @lw.algorithm
    def keep(x: Array[f32, n], total: lw.Size[k], y: Out[f32, k]) -> None:
        y[:] = x[x > 0]

    steps = [
        lw.step(count, x="raw", total="total"),
        lw.step(keep, x="raw", total="total", y="y"),
        lw.step(scale, x="y", y="z", gain="total"),
    ]
    x = floats(300)
    close(lw.Sequence({"raw": Array[f32, n]}, steps, ["z"]).run(raw=x)["z"], x[x > 0] * (x > 0).sum())


def test_old_contents_never_show_through_an_out():
    @lw.kernel(threads=n)
    def evens(x: Array[f32, n], y: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n and i % 2 == 0:
            y[i] = x[i]

    @lw.algorithm
    def first(x: Array[f32, n], y: Out[f32, n]) -> None:
        y[0] += x[0]

    kinds = [scale, scale, evens, scale, first, scale]
    steps = [lw.step(kind, x=f"b{i}", y=f"b{i + 1}") for i, kind in enumerate(kinds)]
    sequence, x = lw.Sequence({"b0": Array[f32, n]}, steps, ["b4", "b6"]), floats(64)
    for _ in range(4):
        result = sequence.run(b0=x)
        same(result["b4"], x * (np.arange(64) % 2 == 0))
        same(result["b6"], x * (np.arange(64) == 0))


def test_algorithms_get_numpy_or_the_targets_arrays(target):
    seen = []

    @lw.algorithm
    def on_the_host(x: Array[f32, n], label: str = "plain", *, power: int = 1) -> Array[f32, lw.some(k)]:
        seen.append((type(x), x.flags.writeable, label))
        return x[:: power + 1]

    @lw.algorithm
    def on_the_device(x: lw.OnDevice[Array[f32, n]], y: lw.OnDevice[Out[f32, n]]) -> None:
        seen.append(type(x))
        between = lw.zeros(len(x), f32)
        scale(x, between, 3.0)
        scale(between, y)

    steps = [
        lw.step(scale, x="raw", y="a"),
        lw.step(on_the_host, x="a", power=2).to("b"),
        lw.step(scale, x="raw", y="overwrites a", gain=0.0),
        lw.step(on_the_device, x="b", y="c"),
    ]
    sequence, x = lw.Sequence({"raw": Array[f32, n]}, steps, ["c", "raw"]), floats(30)
    for _ in range(3):
        result = sequence.run(raw=x)
        same(result["c"], 3 * x[::3])
    same(result["raw"], x)
    assert not np.shares_memory(result["raw"], x)
    assert seen[:2] == [(np.ndarray, False, "plain"), lw.DeviceArray]
    assert lw.plan(sequence, raw=x).copies == (4 if target in ("cuda", "opencl") else 0)
    assert ("copy a to a" in sequence.source("plan")) == (target in ("cuda", "opencl"))


def test_an_algorithm_is_held_to_its_result():
    @lw.algorithm
    def returns(x: Array[f32, n], value=None) -> tuple[Array[f32, n], i32]:
        return value

    def run(value):
        step = lw.step(returns, x="raw", value=value).to("y", "z")
        return lw.Sequence({"raw": Array[f32, n]}, [step], ["y"]).run(raw=floats(3))

    same(run((floats(3), 1))["y"], floats(3))
    for value in (None, (None, 1), (floats(3), 0.5), (np.zeros(3), 1), (floats(3), 2**40)):
        with fails(lw.ArgumentError, "type-mismatch", "step `returns`.*the result"):
            run(value)
    with fails(lw.ArgumentError, "size-mismatch"):
        run((floats(4), 1))


def test_an_algorithm_can_be_called_by_itself():
    @lw.algorithm
    def reverse(x: Array[T, n], y: Out[T, n]) -> None:
        y[:] = x[::-1]

    same(reverse(ints(5)), ints(5)[::-1])
    assert summarise(floats(5))[1] == 5
    with fails(lw.ArgumentError, "type-mismatch"):
        summarise(ints(5))


class Window(lw.Struct):
    low: f32
    high: f32


def test_constants_and_properties_of_every_kind():
    @lw.kernel(threads=n)
    def calibrate(x: Array[T, n], table: Array[T, n], times: lw.Const[i32], window: Window, y: Out[T, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            y[i] = min(max(x[i] * table[i] * times, window.low), window.high)

    @lw.parallel
    def pick(x: Array[T, n], at: Array[lw.Index[n], m], f: Callable, shift: f64) -> Array[f64, m]:
        return lw.map(f, x[at]) + shift

    table, window = floats(6, seed=1), Window(low=-0.5, high=0.5)

    def sequence_with(at):
        steps = [
            lw.step(calibrate, x="raw", table=table, times=2, window=window, y="y"),
            lw.step(pick, x="y", at=np.array(at), f=abs, shift="shift").to("picked"),
        ]
        return lw.Sequence({"raw": Array[f32, n], "shift": i32}, steps, ["picked"])

    sequence, x = sequence_with([5, 0]), floats(6)
    wanted = abs(np.clip(x * table * 2, -0.5, 0.5)[[5, 0]]) + 3
    with fails(lw.ArgumentError, "out-of-bounds", "step `pick`"):
        sequence_with([6]).run(raw=x, shift=3)
    table[:] = 0
    close(sequence.run(raw=x, shift=3)["picked"], wanted)
    with fails(lw.ArgumentError, "size-mismatch", "step `calibrate`.*`table`"):
        sequence.run(raw=floats(7), shift=3)


def test_stencils_records_and_arrays_of_tuples():
    @lw.stencil(halo=1, boundary="wrap")
    def shifted(x: Array[f32, h, w], pos: lw.GridPos, y: Out[f32, h, w]) -> None:
        y[pos] = pos.north(x)

    @lw.parallel
    def ends(a: Array[f32, n, m]) -> tuple[Array[tuple[f32, f32], n], Window]:
        return lw.zip(lw.min(a, axis=1), lw.max(a, axis=1)), Window(low=a[0, 0], high=a[-1, -1])

    @lw.algorithm
    def widths(pairs: Array[tuple[f32, f32], n], window: Window, y: Out[f32, n]) -> None:
        y[:] = pairs[1] - pairs[0] + window.low

    steps = [
        lw.step(shifted, x="grid", y="moved"),
        lw.step(ends, a="moved").to("pairs", "window"),
        lw.step(widths, pairs="pairs", window="window", y="widths"),
    ]
    grid = floats(5, 7)
    result = lw.Sequence({"grid": Array[f32, h, w]}, steps, ["pairs", "window", "widths"]).run(grid=grid)
    moved = np.roll(grid, 1, 0)
    same(result["pairs"], (moved.min(1), moved.max(1)))
    assert result["window"] == Window(low=moved[0, 0], high=moved[-1, -1])
    close(result["widths"], np.ptp(moved, axis=1) + moved[0, 0])


def test_device_arrays_in_and_out():
    x = floats(50)
    hits = reconstruction().run(raw=lw.to_device(x))["hits"]
    assert isinstance(hits, lw.DeviceArray)
    same(hits.numpy(), 2 * x[x > 0])


def test_one_array_function_twice_and_a_rebound_constant():
    least = 0.0

    @lw.parallel(requires=[n >= 2])
    def above(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
        return lw.filter(lambda v: v > least, x) - 0.5

    steps = [lw.step(above, x="a").to("b"), lw.step(above, x="b").to("c"), lw.step(positives, x="c")]
    sequence, x = lw.Sequence({"a": Array[f32, n]}, steps, ["c"]), floats(99)
    close(sequence.run(a=x)["c"], x[x > 0.5] - 1)
    least = 0.25
    close(sequence.run(a=x)["c"], x[x > 0.75] - 1)
    with fails(lw.ArgumentError, "unmet-requirement", "step `above_2`"):
        sequence.run(a=-abs(x))


def test_bad_inputs():
    sequence = reconstruction()
    for inputs, text in [({}, "`raw`"), ({"rwa": floats(3)}, "did you mean `raw`"), ({"raw": ints(3)}, "f32")]:
        with fails(lw.ArgumentError, "type-mismatch", text):
            sequence.run(**inputs)
