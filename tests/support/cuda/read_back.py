"""Makes the stand-in driver run emitted CUDA through `lw.load_cuda` on the CPU, in place of g++ and the harness.

As a plugin, it does that for any tests: `PYTHONPATH=tests pytest -p support.cuda.read_back -k cuda PATH`.
"""

import ctypes
import warnings
from contextlib import contextmanager
from functools import lru_cache
from unittest import mock

import numpy as np
import pytest
from support.cuda import driver
from support.cuda.target import stand_in

import lanewise as lw
from lanewise.codegen.cxx.parameters import FAILURE_WORDS
from lanewise.frontend.cuda.translate import Launch, translate_kernel


class ReadBack:
    launches = 0

    def __init__(self, source, entry, arch):
        self.kernel = kernel = lw.load_cuda(source=source)[entry]
        self.parameters = translate_kernel(kernel._definition.cursor, Launch(None), kernel._source.span).parameters

    def run(self, grid, block, arguments):
        values, end = [], 0
        for parameter in self.parameters:
            size = 8 if parameter.is_pointer else parameter.scalar.size
            end = -(-end // size) * size + size
            data = arguments[end - size : end]
            if parameter.is_pointer:
                values.append(_array_at(int.from_bytes(data, "little"), parameter.scalar or lw.u8))
            else:
                values.append(np.frombuffer(data, parameter.scalar.dtype)[0])
        with lw.target("cpu"), warnings.catch_warnings(action="ignore", category=lw.CheckWarning):
            self.kernel[grid, block](*values)
        ReadBack.launches += 1


def _array_at(address, scalar):
    """From there to the end of its allocation. Only the record of a failure is in the memory of the host."""
    ends = (each.address + each.size for each in stand_in().memory.values() if each.holds(address))
    size = max(ends, default=address + 8 * FAILURE_WORDS) - address
    return np.frombuffer((ctypes.c_char * size).from_address(address), scalar.dtype, size // scalar.size)


@contextmanager
def reading_back():
    with mock.patch.object(driver, "_host_kernel", lru_cache(ReadBack)):
        yield


@pytest.fixture(autouse=True)
def _read_back():
    with reading_back():
        yield
