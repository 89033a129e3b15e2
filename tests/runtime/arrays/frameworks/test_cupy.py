"""CuPy needs a card. Without one, a small double of it follows the CUDA array interface on the stand-in driver."""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from support.cuda.hosts import current_context
from support.cuda.target import stand_in
from support.frameworks import add_to, check_other_definitions, copy, tally

import lanewise as lw
from lanewise.devices.cuda.bindings import call


class _Card(nullcontext):
    id = 0


def _double():
    current = SimpleNamespace(stream=1)

    class ndarray:
        device = _Card()

        def __init__(self, array):
            self._array, self.dtype = array, array.dtype

        def __getitem__(self, index):
            return ndarray(self._array[index])

        def __dlpack_device__(self):
            return 2, 0

        @property
        def __cuda_array_interface__(self):
            return self._array.__cuda_array_interface__ | {"stream": current.stream}

        def get(self):
            """It waits for the current stream alone."""
            with lw.stream(current.stream):
                return self._array.numpy()

    def asarray(values):
        with lw.stream(current.stream):
            return ndarray(lw.to_device(values))

    @contextmanager
    def stream(non_blocking):
        with current_context() as api:
            current.stream = int(call(api.cuStreamCreate, non_blocking))
        yield
        current.stream = 1

    zeros = lambda shape, dtype: asarray(np.zeros(shape, dtype))  # noqa: E731
    cuda = SimpleNamespace(Stream=stream)
    return SimpleNamespace(ndarray=ndarray, asarray=asarray, zeros=zeros, empty=zeros, cuda=cuda)


@pytest.fixture
def cupy(gpu, monkeypatch):
    if stand_in():
        monkeypatch.setitem(sys.modules, "cupy", _double())
    return pytest.importorskip("cupy")


def test_outs_are_cupys(cupy):
    results = tally(cupy.asarray(np.ones(80, np.float32))[::2])
    assert [(type(each), each.get().item()) for each in results] == [(cupy.ndarray, 40 << 32), (cupy.ndarray, 40)]
    assert copy(cupy.asarray(np.ones(0, np.float32))).get().shape == (0,)


def test_array_functions_and_stencils(cupy):
    check_other_definitions(cupy.asarray, cupy.ndarray, cupy.ndarray.get)


def test_work_goes_on_the_current_stream(cupy):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.asarray(x)
        add_to(cupy.asarray(x)[::-1], y)
        np.testing.assert_array_equal(y.get(), x + x[::-1])


def test_a_host_array_beside_one_on_the_gpu_is_refused(cupy):
    with pytest.raises(lw.ArgumentError) as refusal:
        copy(cupy.asarray(np.ones(3, np.float32)), np.ones(3, np.float32))
    assert refusal.value.code == "device-mismatch"
