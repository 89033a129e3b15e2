"""Which target, warp size and stream a call gets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from support.calls import warmed
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Out, f32, i64
from lanewise.devices.cuda.bindings import call, driver
from lanewise.devices.cuda.device import CudaDevice

n = lw.size("n")


@lw.kernel(block=1, grid=1)
def lanes(out: Out[i64, 1]) -> None:
    out[0] = lw.warp_size


@lw.kernel(block=1, grid=1)
def unwritten(out: Out[f32, 1]) -> None:
    """Only `debug` sees what is wrong with this."""
    staged = lw.shared(f32, 1)
    if out[0] > 0:
        staged[0] = 1.0
    out[0] = staged[0]


@lw.kernel(block=32, threads=n)
def shifted(x: Array[f32, n], shift: i64, y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[lw.global_idx.x + shift] + 1.0


@contextmanager
def new_stream():
    api = driver()
    with CudaDevice(0).queue.context:
        handle = call(api.cuStreamCreate, int(api.CUstream_flags.CU_STREAM_NON_BLOCKING))
    yield handle
    lw.synchronize()


def test_with_outranks_the_environment(monkeypatch):
    warmed(unwritten)
    monkeypatch.setenv("LANEWISE_TARGET", "debug")
    with fails(lw.KernelError, "uninitialized-read"):
        unwritten()
    with lw.target("cpu"):
        warmed(unwritten)
        with lw.target("debug"), fails(lw.KernelError, "uninitialized-read"):
            unwritten()


def test_the_warp_size_is_chosen_in_the_same_way(host_target, monkeypatch):
    warmed(lanes)
    with lw.target(warp_size=64):
        same(lanes(), [64])
    monkeypatch.setenv("LANEWISE_WARP_SIZE", "64")
    same(lanes(), [64])
    with lw.target(host_target, warp_size=32):
        same(lanes(), [32])


def test_a_choice_belongs_to_its_thread():
    with lw.target(warp_size=64), ThreadPoolExecutor(1) as pool:
        warmed(lanes)
        same(pool.submit(lanes).result(), [32])


@pytest.mark.parametrize(("name", "warp_size"), [("gpu", None), (0, None), ("cpu", 16), ("cpu", "32"), ("cuda", 64)])
def test_a_bad_choice_is_refused(name, warp_size):
    with fails(lw.ArgumentError, "bad-setting"), lw.target(name, warp_size=warp_size):
        pass


@pytest.mark.parametrize("variable", ["LANEWISE_TARGET", "LANEWISE_WARP_SIZE"])
def test_a_bad_variable_is_named(variable, monkeypatch):
    warmed(lanes)
    monkeypatch.setenv(variable, "nonsense")
    with fails(lw.ArgumentError, "bad-setting", variable):
        lanes()


def test_the_target_follows_the_arguments(gpu):
    x = lw.to_device(floats(8))
    assert "GPU 0" in repr(shifted(x, 0))
    with fails(lw.ArgumentError, "device-mismatch", "`y`"):
        shifted(x, 0, floats(8))
    with lw.target("cpu"), fails(lw.ArgumentError, "device-mismatch", "`x`"):
        shifted(x, 0)
    with lw.target("cuda"):
        same(shifted(x, 0, np.zeros(8, np.float32)), floats(8) + 1)


def test_a_failure_on_the_gpu_is_raised_by_synchronize_at_the_latest(gpu):
    shifted(lw.to_device(floats(8)), 1)
    with fails(lw.KernelError, "out-of-bounds"):
        lw.synchronize()
    lw.synchronize()


def test_work_stays_in_order_across_streams(gpu):
    with new_stream() as first, new_stream() as second:
        with lw.stream(first):
            y = shifted(lw.to_device(np.zeros(8, np.float32)), 0)
            assert y.__cuda_array_interface__["stream"] == int(first)
        with lw.stream(SimpleNamespace(cuda_stream=int(second))):
            y = shifted(y, 0)
            assert y.__cuda_array_interface__["stream"] == int(second)
        same(shifted(y, 0).numpy(), [3] * 8)


@pytest.mark.parametrize("stream", ["default", 1.5, -1, None])
def test_a_bad_stream_is_refused(stream):
    with fails(lw.ArgumentError, "bad-setting"), lw.stream(stream):
        pass


def test_a_choice_with_no_with_is_a_warning():
    with pytest.warns(RuntimeWarning, match="outside a `with`") as caught:
        lw.target("debug")
    assert caught[0].filename == __file__
