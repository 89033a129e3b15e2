"""The CUDA that lanewise emits gives the same results when it is read back in."""

import numpy as np
import pytest
from support.cuda.read_back import ReadBack, reading_back
from support.cuda.target import stand_in

import lanewise as lw
from benchmarks.suite import with_lanewise
from benchmarks.suite.problems import PROBLEMS
from lanewise import Array, Out, bf16, f16, f32

n = lw.size("n")


@pytest.fixture(autouse=True)
def read_back(gpu):
    if stand_in() is None:
        pytest.skip("needs the stand-in driver")
    before = ReadBack.launches
    with reading_back(), lw.target("cuda"):
        yield
    assert ReadBack.launches > before


@pytest.mark.parametrize("name", ["five_point", "matmul", "softmax", "histogram"])
def test_the_suite(name):
    problem = next(problem for problem in PROBLEMS if problem.name == name)
    inputs = problem.make(problem.small_size)
    problem.compare(getattr(with_lanewise, name)(*inputs)(), problem.expected(inputs))


def test_narrow_floats_and_a_failed_check():
    @lw.kernel(block=32, threads=n)
    def gather(x: Array[f16, n], at: Array[lw.i32, n], out: Out[bf16, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = bf16(f32(x[at[i]]) * 3)

    x, at = np.linspace(-5, 5, 40).astype(np.float16), np.arange(40, dtype=np.int32)[::-1].copy()
    np.testing.assert_array_equal(gather(x, at), (x[at].astype(np.float32) * 3).astype(bf16.dtype))
    with pytest.raises(lw.KernelError, match=r"reads x\[40\]"):
        gather(x, at + 1)
