"""Every spelling of the `applications` benchmarks against NumPy, at sizes that are no multiple of a block."""

import pytest

from benchmarks.workloads import TUNED
from benchmarks.workloads.held_out import HELD_OUT


@pytest.mark.parametrize("workload", TUNED + HELD_OUT, ids=lambda workload: workload.name)
def test_each_spelling_agrees_with_numpy(target, workload):
    inputs, expected = workload.make(small=True)
    for spelling in workload.spellings.values():
        workload.check(spelling, inputs, expected)
