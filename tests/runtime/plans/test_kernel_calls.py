"""A plan launches the user's kernels for new sizes with no Python, and still makes every check of a direct call."""

import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, Out, f32, i32, i64, u8
from lanewise.definitions.kernel import Kernel

n, m, k = lw.sizes("n m k")
GAIN = 2


@pytest.fixture(autouse=True)
def calls_in_python(monkeypatch):
    """The names of the kernels whose calls have gone through Python."""
    names, call = [], Kernel.call_in_python
    monkeypatch.setattr(Kernel, "call_in_python", lambda self, *given: names.append(self.name) or call(self, *given))
    with lw.target("cpu"):
        yield names


@lw.kernel(block=(8, 4), threads=(m, n), requires=[n % 5 != 0])
def differences(a: Array[i32, n + 1, m], out: Out[i32, n, m], by: i32, negates: lw.Const[bool]):
    i, j = lw.global_idx.y, lw.global_idx.x
    if i < n and j < m:
        out[i, j] = (a[i + 1, j] - a[i, j]) * (-GAIN if negates else GAIN) + by


@lw.stencil(boundary="wrap")
def sideways(a: Array[i32, n, m], out: Out[i32, n, m], pos: lw.GridPos):
    out[pos] = pos.east(a)


def chain(**options):
    first = lw.step(differences, a="a", out="b", by="by", negates=True).options(**options)
    return lw.Sequence({"a": Array[i32, k, m], "by": i32}, [first, lw.step(sideways, a="b", out="c")], ["c"])


def assert_runs(sequence, a, by=3, gain=2):
    same(sequence.run(a=a, by=by)["c"], np.roll(by - gain * np.diff(a, axis=0), -1, 1))


def table(rows, columns):
    return np.random.default_rng(rows).integers(0, 1000, (rows, columns), np.int32)


def test_new_sizes_of_the_same_magnitude_need_no_python(calls_in_python):
    sequence = chain()
    for _ in range(3):
        assert_runs(sequence, table(44, 44))
    calls_in_python.clear()
    for rows, columns in [(43, 45), (45, 42), (44, 46)]:
        assert_runs(sequence, table(rows, columns), by=2)
    assert calls_in_python == []


@pytest.mark.parametrize("options", [{}, {"specialize": [m]}])
def test_any_sizes_and_strides(options):
    sequence = chain(**options)
    for rows, columns in [(2, 1), (3, 0), (44, 44), (43, 300), (9, 44)][:: 2 if options else 1] * 2:
        a = table(rows, 2 * columns)
        for view in (a[:, :columns], a[::-1, ::2], a[:, :columns].copy(), a[:, columns:]):
            assert_runs(sequence, view)


def test_a_rebound_name_is_seen(monkeypatch):
    sequence = chain()
    for gain in (2, 2, 2, 7, 7, 7):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_runs(sequence, table(44, 44), gain=gain)


@lw.kernel(threads=n, requires=[n != 40])
def added(x: Array[f32, n], y: Out[f32, n], small: u8, at: lw.Index[n]):
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[lw.global_idx.x] + x[at] + f32(small)


@lw.parallel
def shrinking(x: Array[f32, n], steps: i64, at: i64) -> f32:
    left = lw.filter(lambda v: v > 0.0, x)
    for _ in range(steps):
        left = added(left, small=u8(1), at=at)[1:]
    return lw.sum(left)


def test_a_loop_with_sizes_from_the_data_keeps_its_checks(calls_in_python):
    x = np.ones(60, np.float32)
    for _ in range(3):
        shrinking(x, 2, 33)
    calls_in_python.clear()
    assert shrinking(x, 12, 33) == 48 * (2**13 - 1)
    assert calls_in_python == []
    with fails(lw.ArgumentError, "unmet-requirement"):
        shrinking(x, 25, 33)
    with fails(lw.KernelError, "out-of-bounds"):
        shrinking(x, 12, 55)
