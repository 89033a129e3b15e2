"""The GPU benchmark times the card, and not the way to the host."""

import math

import pytest

from benchmarks import attention, gpu, gpu_launches, gpu_timing
from benchmarks.suite import by_hand
from benchmarks.suite.problems import PROBLEMS
from benchmarks.vectorised import on_a_card

ACCUMULATING = [gpu.sized(each, small=True) for each in PROBLEMS if each.name in ("total", "dot", "histogram")]


def test_nothing_that_is_timed_goes_through_the_host(driver, monkeypatch):
    def watched(rival, calls):
        driver.calls.clear()
        seconds = timed(rival, calls)
        seen.append(set(driver.calls))
        return seconds

    timed, seen = gpu_timing.timed, []
    monkeypatch.setattr(gpu_timing, "timed", watched)
    _, faults = gpu.compare(ACCUMULATING, copied=64, seconds=0, deadline=math.inf)
    assert not faults and len(seen) == 1 + 2 * len(ACCUMULATING)
    for calls in seen:
        assert "cuEventElapsedTime" in calls
        assert not calls & {"cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuStreamSynchronize"}


def test_launches_are_timed(on_cuda):
    assert "lanewise, on `lw.DeviceArray`s" in gpu_launches.compare(small=True)


def test_a_wrong_rival_and_a_missed_deadline_are_reported(driver, monkeypatch):
    monkeypatch.setattr(by_hand, "total", lambda x: lambda: x[:1])
    text, faults = gpu.compare(ACCUMULATING[:1], copied=64, seconds=0, deadline=math.inf)
    assert "by hand" not in text and ["by hand failed" in fault for fault in faults] == [True]
    _, faults = gpu.compare(ACCUMULATING, copied=64, seconds=0, deadline=0)
    assert ["time ran out" in fault for fault in faults] == [True] * 3


def test_the_problems_for_wide_accesses_and_attention_agree_with_numpy(driver):
    problems = [gpu.sized(each, small=True) for each in (*on_a_card.PROBLEMS, attention.PROBLEMS[1])]
    text, faults = gpu.compare(problems, copied=64, seconds=0, deadline=math.inf)
    assert not faults and all(each.title in text for each in problems)


@pytest.mark.parametrize(
    "problem", [each for each in (*PROBLEMS, *on_a_card.PROBLEMS) if each.bytes_moved], ids=lambda each: each.name
)
def test_what_memory_bounds_is_ten_times_an_h100s_cache(problem):
    assert problem.bytes_moved(gpu.sized(problem, small=False).size) >= 10 * 50 * 2**20
