"""C++ means what it does to g++."""

import re
import struct
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fuzz import cuda_sources
from support.cuda.harness import HostKernel

import lanewise as lw
from lanewise.frontend.cuda.translate.arithmetic import Arithmetic

PATH = Path(__file__).with_name("language.cu")
CASES = re.findall(r"^CASE\((\w+)", PATH.read_text(), re.MULTILINE)
X = np.concatenate([[0, 1, 2], np.random.default_rng(0).integers(-100, 100, 61)]).astype(np.int32)


@cache
def expected():
    calls = "".join(f"{name}(x, out + {32 * at});" for at, name in enumerate(CASES))
    source = f'{PATH.read_text()}extern "C" __global__ void every(const int* x, long long* out) {{ {calls} }}'
    out = np.zeros((len(CASES), 32), np.int64)
    HostKernel(source, "::every").run((1, 1, 1), (32, 1, 1), struct.pack("PP", X.ctypes.data, out.ctypes.data))
    return dict(zip(CASES, out, strict=True))


@cache
def module():
    return lw.load_cuda(PATH)


@pytest.mark.parametrize("name", CASES)
def test_a_construct_gives_what_gxx_gives(name, target):
    module()[name][1, 32](X, out := np.zeros(32, np.int64))
    np.testing.assert_array_equal(out, expected()[name])


@pytest.mark.parametrize(("seed", "targets"), [(0, ("debug", "cpu", "cuda")), *((s, ("debug",)) for s in range(1, 5))])
def test_random_kernels_agree_with_gxx(seed, targets):
    source = cuda_sources.random_kernel(seed)
    outcome = cuda_sources.try_kernel(source, targets)
    assert outcome.summary == "agreed", f"{outcome.summary}\n{outcome.detail}\n{source}"


def test_pythons_division_is_found_out():
    with mock.patch.object(Arithmetic, "is_natural", return_value=True):
        outcome = cuda_sources.try_kernel(cuda_sources.random_kernel(1), ("debug",))
    assert outcome.summary == "debug disagrees with g++"
