"""On the CPU a warm plan runs no Python, and behaves as it does in Python."""

import gc
import signal
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Out, f32, f64, i32, i64

n, m, k = lw.sizes("n m k")
GAIN = 2


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    # Long loops of small steps would become one kernel, and leave the interpreter's loops untested.
    monkeypatch.setattr("lanewise.lower.arrays.time_loops._MIN_STEPS", 1 << 62)
    with lw.target("cpu"):
        yield


def python_calls(function, /, *args, **kwargs):
    """The result of a call, and the names of the Python functions that ran during it."""
    names = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        return function(*args, **kwargs), names
    finally:
        sys.setprofile(None)


def warm(function, /, *args, **kwargs):
    for _ in range(5):
        function(*args, **kwargs)


@lw.parallel
def collatz(x: Array[i64, n], most: i32) -> tuple[Array[i64, lw.some(k)], i64, f64]:
    left, steps, weight = lw.filter(lambda v: v > 1, x), 0, f64(1)
    while len(left) > 0 and steps < most:
        left = lw.filter(lambda v: v > 1, lw.map(lambda v: 3 * v + 1 if v & 1 else v // 2, left))
        steps += 1
        if lw.sum(left) % 2 == 0:
            weight = lw.sqrt(weight + 1)
    return left, steps, weight


def assert_collatz(got, x, most):
    left, steps, weight = x[x > 1], 0, 1.0
    while len(left) and steps < most:
        left = np.where(left & 1, 3 * left + 1, left // 2)
        left, steps = left[left > 1], steps + 1
        weight = weight if left.sum() % 2 else (weight + 1) ** 0.5
    np.testing.assert_array_equal(got[0], left)
    assert got[1:] == (steps, pytest.approx(weight))
    assert list(map(type, got)) == [np.ndarray, np.int64, np.float64]


def test_loops_branches_and_sizes_from_the_data_run_no_python():
    x = np.arange(1, 400)
    warm(collatz, x, 1000)
    for most in (1000, 0, 3, 60):
        got, calls = python_calls(collatz, x, most)
        assert_collatz(got, x, most)
        assert calls == []
        assert got[0].base is None or got[0].base.nbytes <= 2 * got[0].nbytes + 1024


def test_sizes_and_strides_may_change_between_calls():
    rng, kept = np.random.default_rng(0), []
    for length in [*rng.integers(0, 40, 20), 5000, 3, 70_000, *rng.integers(0, 3000, 10)]:
        x = rng.integers(0, 1000, 2 * length)
        for each in (x[:length], x[::2], x[::-2], x[:length]):
            kept.append((collatz(each, 9), each))
    for got, each in kept:
        assert_collatz(got, each, 9)


@lw.parallel
def smooth(x: Array[f64, n], times: i64) -> Array[f64, n]:
    for _ in range(times):
        x = x * 0.5 + lw.sum(x) / (GAIN * n)
    return x


def test_python_does_not_run_for_each_iteration_of_a_call_with_a_new_size():
    warm(smooth, np.ones(10), 3)
    (_, few), (got, many) = python_calls(smooth, np.ones(100), 10), python_calls(smooth, np.ones(1000), 2000)
    np.testing.assert_array_equal(got, np.ones(1000))
    assert len(many) < len(few) + 500


def test_results_are_fresh_and_arguments_are_let_go():
    x = np.ones(8)
    for times in (0, 1, 2):
        results = [smooth(x, times) for _ in range(6)]
        assert not any(np.shares_memory(results[-1], other) for other in (x, *results[:-1]))
        assert python_calls(smooth, x, times)[1] == []
    references = [weakref.ref(each) for each in (x, *results)]
    del x, results
    assert not any(each() is not None for each in references)


def test_a_rebound_name_is_seen(monkeypatch):
    warm(smooth, x := np.ones(8), 1)
    monkeypatch.setitem(globals(), "GAIN", 4)
    np.testing.assert_array_equal(smooth(x, 1), x * 0.75)


def test_threads_do_not_disturb_each_other():
    def work(seed):
        x = np.random.default_rng(seed).integers(0, 1000, 300)
        with lw.target("cpu"):
            for _ in range(20):
                assert_collatz(collatz(x, 30), x, 30)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("length", [0, 8])
def test_ctrl_c_ends_a_loop(length):
    warm(smooth, x := np.ones(length), 6)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            smooth(x, 1 << 60)
    finally:
        signal.signal(signal.SIGALRM, previous)
    got, calls = python_calls(smooth, x, 2)
    np.testing.assert_array_equal(got, x)
    assert calls == []


@lw.parallel
def look_up(x: Array[f32, n], at: Array[i32, m], first: i32, loud: bool) -> Array[f32, m]:
    if loud:
        print("from", x[first])
    return lw.map(lambda i: x[i], at) + x[first]


def test_failures_and_prints_are_as_in_a_traced_run(capsys):
    x, at = np.arange(5, dtype=np.float32), np.int32([4, 1])
    warm(look_up, x, at, 1, False)
    for args in [(x, at, 5, False), (x, at + 1, 1, False)]:
        with pytest.raises(lw.KernelError) as traced:
            lw.plan(look_up, *args)
        with pytest.raises(lw.KernelError) as native:
            look_up(*args)
        assert (native.value.code, str(native.value)) == ("out-of-bounds", str(traced.value))
    np.testing.assert_array_equal(look_up(x, at, 2, True), [6, 3])
    assert capsys.readouterr().out == "from 2.0\n"
    assert python_calls(look_up, x, at, 2, False)[1] == []


@lw.parallel
def row_totals(a: Array[i32, n, m], f) -> Array[i32, n]:
    return lw.map(lambda row: lw.reduce(f, 0, row), a)


def test_versions_functions_and_layouts():
    whole = np.random.default_rng(0).integers(0, 100, (40, 40), np.int32)
    for a in (whole, whole.T, whole[:, :33], whole[:35, :1], np.broadcast_to(whole[0], (40, 40))):
        warm(row_totals, a, max)
        got, calls = python_calls(row_totals, a, max)
        np.testing.assert_array_equal(got, a.max(1))
        assert calls == []
    np.testing.assert_array_equal(row_totals(whole, lambda a, b: a + b), whole.sum(1))


@lw.kernel(threads=n)
def shifted(x: Array[f32, n], y: Out[f32, n], by: i32):
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[lw.global_idx.x ^ by]


@lw.parallel
def scaled_total(x: Array[f32, n], gain: f32) -> f32:
    return lw.sum(x) * gain


def test_a_sequence_runs_no_python_and_names_the_step_that_fails():
    steps = [
        lw.step(shifted, x="x", y="y", by=1).named("first"),
        lw.step(shifted, x="y", y="z", by="by").named("second"),
        lw.step(scaled_total, x="z", gain=0.5).to("total"),
    ]
    sequence = lw.Sequence({"x": Array[f32, n], "by": i32}, steps, ["z", "total"])
    warm(sequence.run, x=(x := np.arange(8, dtype=np.float32)), by=2)
    got, calls = python_calls(sequence.run, x=x, by=4)
    np.testing.assert_array_equal(got["z"], x[np.arange(8) ^ 5])
    assert (list(got), got["total"], calls) == (["z", "total"], 14, ["run"])
    with pytest.raises(lw.KernelError, match="step `second`"):
        sequence.run(x=x, by=8)
    assert python_calls(sequence.run, x=x, by=4)[1] == ["run"]


@lw.parallel
def positives(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
    return lw.filter(lambda v: v > 0.0, x)


def test_a_sequence_checks_sizes_from_the_data_without_python():
    steps = [
        lw.step(positives, x="x").to("y"),
        lw.step(shifted, x="y", y="z", by=1).options(requires=[n % 2 == 0]),
    ]
    sequence = lw.Sequence({"x": Array[f32, n]}, steps, ["z"])
    warm(sequence.run, x=np.float32([1, -2, 3, 4, 5]))
    got, calls = python_calls(sequence.run, x=np.float32([1, 2, 3, -4, 5]))
    assert (got["z"].tolist(), calls) == ([2, 1, 5, 3], ["run"])
    with pytest.raises(lw.ArgumentError, match="step `shifted`"):
        sequence.run(x=np.float32([1, 2, 3, 4, 5]))


def test_a_first_run_frees_dead_buffers():
    steps = [lw.step(shifted, x=f"b{i}", y=f"b{i + 1}", by=0) for i in range(20)]
    sequence, x = lw.Sequence({"b0": Array[f32, n]}, steps, ["b20"]), np.ones(1 << 20, np.float32)
    sequence.run(b0=x[:8])
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(sequence.run(b0=x)["b20"][::999], 1)
        assert tracemalloc.get_traced_memory()[1] < 6 * x.nbytes
    finally:
        tracemalloc.stop()
