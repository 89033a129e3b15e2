"""`lw.tune` of a kernel, `kernel.resources`, and the notes about the stack."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i32
from lanewise.definitions import tuning
from lanewise.definitions.notes.stack import stack_uses

n = lw.size("n")


@lw.kernel(threads=n, may_alias=[("x", "y")])
def bump(x: Mut[i32, n], y: Array[i32, n], by: lw.Const[i32]) -> None:
    i = lw.global_idx.x
    if i < n:
        assert x[i] == 0, "each trial starts from the caller's values"
        x[i] = y[i] + by


@lw.kernel(block=64, grid=1)
def reverse(x: Array[f32, 64], tile: lw.Const[i32], out: Out[f32, 64]) -> None:
    s = lw.shared(f32, tile)
    s[lw.thread_idx.x] = x[lw.thread_idx.x]
    lw.sync_threads()
    out[lw.thread_idx.x] = s[63 - lw.thread_idx.x]


@pytest.fixture
def trials(monkeypatch):
    """The settings of each timed call. The calls are real, but a larger block or `by` is said to be faster."""
    seen, seconds = [], tuning._Copies.seconds

    def pretend(self, kernel):
        seconds(self, kernel)
        seen.append(kernel.settings)
        return 1 / kernel.settings.get("block", 1) / kernel.settings.get("defaults", {}).get("by", 1)

    monkeypatch.setattr(tuning._Copies, "seconds", pretend)
    monkeypatch.setattr(tuning, "_ROUNDS", 2)
    return seen


def test_it_gives_the_fastest_copy_once_and_leaves_the_arguments_alone(target, trials):
    x, over = np.zeros(80, np.int32)[::-2], {"block": [64, 4096], "by": [3, 2]}
    tuned = lw.tune(bump, x, x, over=over)
    assert not x.any() and (tuned.settings["block"], tuned.settings["defaults"]) == (64, {"by": 3})
    trials.clear()
    assert lw.tune(bump, x[1:], x[1:], over=over).settings == tuned.settings and not trials
    pickle.loads(pickle.dumps(tuned))(x, x)
    np.testing.assert_array_equal(x, 3)


def test_it_skips_what_the_checker_refuses(trials):
    x = np.arange(64, dtype=np.float32)
    np.testing.assert_array_equal(lw.tune(reverse, x, over={"tile": [32, 64, 1 << 20]})(x), x[::-1])
    assert {each["defaults"]["tile"] for each in trials} == {64}
    with pytest.raises(lw.CompileError, match="out-of-bounds"):
        lw.tune(reverse, x, over={"tile": [16, 32]})


def test_a_choice_with_a_warning_loses_to_one_without(trials):
    @lw.kernel(threads=n)
    def double(x: Array[f32, n], out: Out[f32, n]) -> None:
        if lw.global_idx.x < n:
            out[lw.global_idx.x] = 2 * x[lw.global_idx.x]

    x = np.ones(100, np.float32)
    np.testing.assert_array_equal(lw.tune(double, x, over={"grid": [n // 256, lw.cdiv(n, 256)]})(x), 2)
    assert len({str(each["grid"]) for each in trials}) == 1


@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
def test_a_choice_that_is_refused_loses_to_one_with_a_warning(trials):
    @lw.kernel(threads=n // 2)
    def double(x: Mut[f32, n]) -> None:
        if lw.global_idx.x < n:
            x[lw.global_idx.x] *= 2

    assert lw.tune(double, np.ones(8, np.float32), over={"block": [(8, 4), 32]}).settings["block"] == 32


@pytest.mark.parametrize(
    ("over", "message"),
    [
        (None, "the values to try"),
        ({"blok": [32]}, "block"),
        ({"block": 32}, "a list of values"),
        ({"block": []}, "a list of values"),
        ({"block": range(10**30)}, "at most 256"),
        ({"by": [1]}, "leave it out of the call"),
    ],
)
def test_bad_choices(over, message):
    x = np.zeros(4, np.int32)
    with pytest.raises(lw.ArgumentError, match=message):
        lw.tune(bump, x, x, 1, over=over)


def summing(length, block, index):
    @lw.kernel(block=block, grid=1)
    def kernel(x: Array[f32, n, length], at: lw.Index[length], out: Out[f32, length, block]) -> None:
        own = lw.local(f32, length)
        for row in range(n):
            for k in range(length):
                own[k] = own[k] * x[row, k] + lw.thread_idx.x
            if index == "data":
                own[(at + row + lw.thread_idx.x) % length] += 1
        for k in range(length):
            out[k, lw.thread_idx.x] = own[k]

    return kernel


@pytest.mark.parametrize(
    ("length", "block", "index", "note"),
    [
        (70, 32, "loop", ""),
        (40, 32, "data", "this access puts `own`"),
        (70, 1024, "loop", "spills"),
        (2000, 32, "loop", "`own` is on"),
    ],
)
def test_nothing_lands_on_the_stack_in_silence(length, block, index, note):
    kernel = summing(length, block, index)
    used, notes = kernel.resources("sm_90"), list(stack_uses(kernel))
    assert [note in each.message for each in notes] == [True] * bool(note)
    assert index == "data" or (bool(used.stack_bytes), bool(used.spill_bytes)) == (bool(note), note == "spills")
    assert note or length < used.registers <= 255


def test_resources_count_shared_memory_for_the_arguments():
    x = np.zeros(64, np.float32)
    assert [reverse.resources("sm_80", x, tile).shared_bytes for tile in (64, 20000)] == [256, 80000]
    with pytest.raises(lw.ArgumentError, match="sm_90"):
        bump.resources(90, x.view(np.int32), x.view(np.int32), 1)
