"""The benchmarks' kernels, at sizes that are no multiple of a block."""

import math

import pytest

from benchmarks.suite import with_lanewise
from benchmarks.suite.problems import PROBLEMS


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_agrees_with_numpy(host_target, problem):
    inputs = problem.make(problem.small_size)
    problem.compare(getattr(with_lanewise, problem.name)(*inputs)(), problem.expected(inputs))


def test_the_comparison_on_a_card_runs(gpu):
    """It checks the answers on `cuda`, and those of the hand-written CUDA too."""
    from benchmarks.gpu import compare, sized

    problems = [sized(problem, small=True) for problem in PROBLEMS]
    text, faults = compare(problems, copied=64, seconds=0, deadline=math.inf)
    assert not faults and "by hand" in text and all(problem.title in text for problem in problems)
