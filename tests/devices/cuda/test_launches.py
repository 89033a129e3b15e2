"""What a launch hands to the driver, what it keeps alive, and how streams are ordered.

The stand-in does work only when the host waits for it, and fails a test that breaks one of the driver's rules.
"""

import gc
import threading
from unittest import mock

import numpy as np
import pytest
from support.cuda.handles import new_streams, settle
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Mut, Out, bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from lanewise.devices.cuda.device import CudaDevice, describe, device_of
from lanewise.devices.cuda.queue import MAX_IN_FLIGHT

n = lw.size("n")


@lw.kernel(block=32, threads=n)
def shift(x: Mut[f32, n], by: f32) -> None:
    i = lw.global_idx.x
    if i < n:
        x[i] += by


@lw.kernel(block=32, threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = 2 * x[i]


def test_each_scalar_is_packed_as_its_own_type(on_cuda):
    @lw.kernel(block=1, grid=1)
    def echo(
        a: i8, b: f64, c: boolean, d: f16, e: u8, f: f32, g: i16, h: i64, i: bf16, j: u32, k: u16, m: u64, o: i32,
        out: Out[f64, 13],
    ) -> None:  # fmt: skip
        at = 0
        for value in (a, b, c, d, e, f, g, h, i, j, k, m, o):
            out[at] = f64(value)
            at += 1

    values = [-128, 0.1, True, 1.5, 255, 2.0, -32768, -(2**62), -3.0, 2**32 - 1, 65535, 2**63, -(2**31)]
    same(echo(*values), np.array(values, np.float64))


def test_a_kernel_without_parameters(on_cuda):
    @lw.kernel(block=1, grid=1)
    def idle() -> None:
        pass

    assert idle() is None


def test_a_launch_on_gpu_arrays_does_not_wait(driver):
    x = lw.to_device(floats(40))
    shift(x, 1.0)
    driver.calls.clear()
    shift(x, 2.0)
    assert "cuLaunchKernel" in driver.calls
    assert not [name for name in driver.calls if "Synchronize" in name or "Memcpy" in name or "Alloc" in name]
    same(x.numpy(), floats(40) + np.float32(1) + np.float32(2))


def test_arrays_and_code_outlive_their_launch_and_no_longer(driver):
    settle()
    memory, modules = set(driver.memory), set(driver.modules)
    with new_streams(1) as (stream,), lw.stream(stream):
        y = double.options(block=32)(lw.to_device(floats(40)))
        gc.collect()
        with lw.stream(0):
            lw.zeros(1, f32).numpy()  # the default stream does the frees that it was given
        same(y.numpy(), 2 * floats(40))
    del y
    settle()
    assert set(driver.memory) <= memory and set(driver.modules) <= modules


def test_an_array_takes_its_order_from_stream_to_stream(on_cuda):
    x = lw.to_device(np.zeros(40, np.float32))
    with new_streams(2) as streams:
        for turn in range(5):
            with lw.stream(streams[turn % 2]):
                shift(x, 1.0)
                x = double(x)
        same(x.numpy(), np.full(40, 62))


def test_the_host_waits_rather_than_queue_without_bound(driver):
    x = lw.zeros(1, f32)
    with new_streams(1) as (stream,), lw.stream(stream):
        for _ in range(2 * MAX_IN_FLIGHT):
            shift(x, 1.0)
        assert len(CudaDevice(0).queue._streams[stream]) <= MAX_IN_FLIGHT
        same(x.numpy(), [2 * MAX_IN_FLIGHT])


def test_python_threads_launch_at_once(on_cuda):
    arrays = [lw.zeros(3, f32) for _ in range(4)]

    def work(by):
        for _ in range(20):
            shift(arrays[by], by)

    threads = [threading.Thread(target=work, args=(by,)) for by in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same([array.numpy()[0] for array in arrays], [0, 20, 40, 60])


def test_a_launch_goes_to_the_card_of_its_arguments(driver):
    allocation = CudaDevice(1).allocate(4 * 5, 0, zeroed=True)
    interface = {"version": 3, "data": (allocation.address, False), "shape": (5,), "typestr": "<f4"}
    foreign = mock.Mock(spec=["__cuda_array_interface__"], __cuda_array_interface__=interface)
    assert device_of(allocation.address) == 1
    shift(foreign, 2.0)
    y = double(foreign)
    assert "GPU 1" in repr(y)
    same(y.numpy(), np.full(5, 4))


def test_a_target_chooses_a_card_and_otherwise_it_is_the_current_one(driver):
    with lw.target("cuda:1"):
        second = lw.to_device(floats(4))
        for _ in range(3):
            same(double(second).numpy(), 2 * floats(4))
        same(double(floats(4)), 2 * floats(4))
        assert driver.last_card == 1
    first = lw.zeros(4, f32)
    with CudaDevice(1).queue.context:
        current = lw.zeros(4, f32)
        for _ in range(4):
            shift(first, 1.0)
        assert "GPU 1" in repr(lw.zeros(1, f32))
    assert ["GPU 1" in repr(each) for each in (first, second, current)] == [False, True, True]
    same(first.numpy(), [4] * 4)
    with lw.target("cuda:1"), fails(lw.ArgumentError, "device-mismatch", "GPU 1"):
        shift(first, 1.0)
    with lw.target("cuda:2"), fails(lw.TargetError, "missing-driver", "no GPU 2"):
        lw.zeros(1, f32)
    with fails(lw.ArgumentError, "bad-setting", "cuda:1"):
        lw.target("cuda:first")


def test_full_memory_is_an_error_once_dropped_arrays_are_freed(driver):
    settle()
    used = sum(memory.size for memory in driver.memory.values())
    with mock.patch.object(driver, "capacity", used + 6000):
        for _ in range(3):
            shift(lw.zeros(1000, f32), 1.0)
        with fails(lw.TargetError, "out-of-memory"):
            lw.zeros(2000, f32)
        same(lw.zeros(1000, f32).numpy(), np.zeros(1000))


@pytest.mark.parametrize("arch", [75, 89, 103])
def test_each_card_gets_code_for_its_generation(driver, arch):
    with mock.patch.object(CudaDevice(0).queue.context, "arch", arch), mock.patch.object(driver, "arch", arch):
        same(double.options(block=32)(floats(3)), 2 * floats(3))
        assert f"(sm_{arch})" in describe()


def test_no_array_is_left_on_a_stream_that_only_one_thread_can_name(on_cuda):
    with lw.stream(2):
        y = double(lw.to_device(floats(4)))
    assert y.__cuda_array_interface__["stream"] == 1
    same(y.numpy(), 2 * floats(4))


def test_a_producer_whose_interface_has_no_stream_is_waited_for_through_dlpack(on_cuda):
    class Old:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
            self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"version": 2}
            del self.__cuda_array_interface__["stream"]

    with new_streams(1) as (stream,):
        with lw.stream(stream):
            x = double(lw.to_device(floats(4)))
        same(double(Old(x)).numpy(), 4 * floats(4))


def test_an_out_that_the_kernel_fills_is_not_zeroed(driver):
    x = lw.to_device(floats(40))
    for launch, memsets in ((double, 0), (double[1, 32], 1)):
        driver.calls.clear()
        launch(x)
        assert driver.calls.count("cuMemsetD8Async") == memsets
