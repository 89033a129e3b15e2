"""Another library's graph capture survives whatever lanewise releases meanwhile."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cuda.handles import capturing, new_streams, settle
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Out, f32
from lanewise.devices.cuda import releases
from lanewise.devices.cuda.device import CudaDevice

n = lw.size("n")


@lw.kernel(block=32, threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = 2 * x[lw.global_idx.x]


def things_to_drop(stream):
    """Memory on two streams, a module and a stream."""
    kernel = double.options(block=64)
    things = [kernel, kernel(lw.to_device(floats(40))), CudaDevice(0).new_stream()]
    with lw.stream(stream):
        things.append(lw.zeros(40, f32))
    lw.synchronize()
    return things


@pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])
@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_collecting_during_a_capture_leaves_it_valid(on_cuda, monkeypatch, blocking, is_large):
    if is_large:
        monkeypatch.setattr(releases, "_MAX_WAITING_BYTES", 0)
    double(floats(1))
    settle()
    before = on_cuda and (set(on_cuda.memory), set(on_cuda.modules))
    with new_streams(1, blocking) as (stream,), ThreadPoolExecutor(1) as pool:
        mine, theirs = things_to_drop(stream), things_to_drop(stream)
        with capturing(stream):
            mine.clear()
            gc.collect()
            pool.submit(lambda: theirs.clear() or gc.collect()).result()
    settle()
    if on_cuda:
        assert set(on_cuda.memory) <= before[0] and set(on_cuda.modules) <= before[1]


def test_a_free_in_the_default_mode_does_invalidate_one(driver):
    address = CudaDevice(0).allocate(4, 0, zeroed=False)
    with (
        new_streams(1) as (stream,),
        pytest.raises(lw.TargetError),
        capturing(stream),
        CudaDevice(0).queue.context as api,
    ):
        api.cuMemFreeAsync(address.address, 0)
    assert driver.misuses.pop() == "cuMemFreeAsync invalidated a graph capture"


def test_much_memory_is_freed_without_another_call(driver, monkeypatch):
    monkeypatch.setattr(releases, "_MAX_WAITING_BYTES", 1000)
    small, large = lw.zeros(10, f32), lw.zeros(1000, f32)
    driver.calls.clear()
    del small
    assert not driver.calls
    del large
    assert driver.calls.count("cuMemFreeAsync") == 2


def test_a_launch_on_another_stream_leaves_a_capture_valid(on_cuda):
    x, y = lw.to_device(floats(4)), lw.zeros(4, f32)
    with new_streams(1) as (stream,):
        double(x)
        with capturing(stream):
            double(x, y)
    same(y.numpy(), 2 * floats(4))


def test_the_default_stream_is_refused_while_it_would_wait_for_a_capture(on_cuda):
    x = lw.to_device(floats(4))
    with new_streams(1, blocking=True) as (stream,), capturing(stream), fails(lw.TargetError, "unsupported", "graph"):
        double(x)
