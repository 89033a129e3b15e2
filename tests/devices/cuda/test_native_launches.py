"""The native launcher enqueues GPU launches with few calls of the driver, and loses no failure."""

import gc
import threading
from unittest import mock

import numpy as np
import pytest
from support.cuda.handles import new_streams
from support.expect import fails, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i8, i64
from lanewise.definitions.kernel import Kernel
from lanewise.devices.cuda import native

n, m = lw.sizes("n m")


@lw.kernel(block=32, threads=n)
def shift(x: Mut[f32, n], by: f32, times: i8 = 1) -> None:
    if lw.global_idx.x < n:
        x[lw.global_idx.x] += by * f32(times)


@lw.kernel(block=32, threads=n)
def gather(x: Array[f32, m], at: Array[i64, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[at[lw.global_idx.x]]


def natively():
    return mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call"))


def warmed(kernel, *args):
    kernel = kernel.options()
    for _ in range(3):
        kernel(*args)
    gc.collect()
    lw.synchronize()
    return kernel


def gather_arguments(index=1):
    return lw.to_device(np.arange(3, dtype=np.float32)), lw.to_device(np.array([2, index])), lw.zeros(2, f32)


def test_a_proved_launch_is_two_calls_of_the_driver(driver):
    x = lw.zeros(40, f32)
    kernel = warmed(shift, x, 0.0, 1)
    driver.calls.clear()
    with natively():
        kernel(x, 1.5, -2)
    assert driver.calls == ["cuCtxGetCurrent", "cuLaunchKernel"]
    same(x.numpy(), np.full(40, -3))


def test_a_proved_launch_from_python_needs_no_event(driver):
    x = lw.zeros(40, f32)
    driver.calls.clear()
    shift.options()(x, 1.0)
    assert "cuEventRecord" not in driver.calls


def test_a_checked_launch_adds_an_event_and_python_polls_seldom(driver):
    arguments = gather_arguments()
    kernel = warmed(gather, *arguments)
    driver.calls.clear()
    with natively():
        for _ in range(2 * native.BATCH_SLOTS):
            kernel(*arguments)
    assert driver.calls.count("cuEventRecord") == driver.calls.count("cuLaunchKernel") == 2 * native.BATCH_SLOTS
    assert driver.calls.count("cuEventQuery") <= 4
    same(arguments[2].numpy(), [2, 1])


@pytest.mark.parametrize("later", [0, 3, 70])
def test_the_first_failure_is_raised_and_the_other_launches_are_whole(driver, later):
    good, first, second = gather_arguments(), gather_arguments(5), gather_arguments(6)
    kernel = warmed(gather, *good)
    with fails(lw.KernelError, "out-of-bounds", r"x\[5\]"), natively():
        for arguments in (first, second, *[good] * later):
            kernel(*arguments)
        lw.synchronize()
    good[2].copy_from(np.zeros(2, np.float32))
    for _ in range(native.BATCH_SLOTS):
        kernel(*good)
    same(good[2].numpy(), [2, 1])


@pytest.mark.parametrize("between", [0, 20])
def test_a_later_proved_launch_raises_a_failure_that_can_be_seen(driver, between):
    x, good, bad = lw.zeros(1, f32), gather_arguments(), gather_arguments(5)
    proved, checked = warmed(shift, x, 0.0), warmed(gather, *good)
    for arguments in (bad, *[good] * between):
        checked(*arguments)
    driver.finish()
    with fails(lw.KernelError, "out-of-bounds"):
        for _ in range(native.POLL_PERIOD + 1 if between else 1):
            proved(x, 1.0)


def test_a_failure_goes_to_the_thread_that_launched(driver):
    good, bad, launched, finished, seen = (
        gather_arguments(),
        gather_arguments(5),
        *(threading.Event() for _ in "ab"),
        [],
    )
    kernel = warmed(gather, *good)

    def work():
        with lw.target("cuda"):
            kernel(*bad)
            launched.set()
            finished.wait(30)
            with pytest.raises(lw.KernelError):
                bad[2].numpy()
            seen.append(True)

    (worker := threading.Thread(target=work)).start()
    assert launched.wait(30)
    same(kernel(*good).numpy(), [2, 1])
    kernel(*good)
    finished.set()
    worker.join()
    assert seen


def test_sizes_may_change_and_results_are_new(on_cuda):
    kernel, x = gather.options(), lw.to_device(np.arange(50, dtype=np.float32))
    indices = {size: lw.to_device(np.arange(size)[::-1]) for size in (3, 4, 5, 41)}
    for size in (3, 4, 5):
        kernel(x[: size + 1], indices[size])
    with natively():
        y = kernel(x[2:], indices[41])
    same(y.numpy(), np.arange(42, 1, -1))


def test_wide_accesses_are_used_only_where_the_arrays_are_aligned(on_cuda):
    @lw.kernel(block=32, threads=n)
    def add_rows(x: Array[f32, n, 4], y: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            y[i] = x[i, 0] + x[i, 1] + x[i, 2] + x[i, 3]

    values = np.arange(80, dtype=np.float32).reshape(10, 8)
    x, y = lw.to_device(values), lw.zeros(10, f32)
    kernel = warmed(add_rows, x[:, :4], y)
    for start in (4, 1, 1, 1, 0, 2):
        same(kernel(x[:, start : start + 4], y).numpy(), values[:, start : start + 4].sum(1))
    assert len(kernel._fast_paths) == 2


def test_memory_of_another_stream_is_not_freed_under_a_native_launch(driver):
    with new_streams(1) as (stream,):
        with lw.stream(stream):
            x = lw.zeros(3, f32)
            kernel = warmed(shift, x, 0.0)
            with natively():
                kernel(x, 1.0)
        address = x._view.address
        del x
        lw.zeros(3, f32).numpy()
        assert address in driver.memory


def test_an_array_from_another_stream_goes_to_python(on_cuda):
    x = lw.zeros(3, f32)
    kernel = warmed(shift, x, 0.0)
    with new_streams(1) as (stream,):
        for turn in range(6):
            with lw.stream(stream * (turn % 2)):
                kernel(x, 1.0)
        same(x.numpy(), [6, 6, 6])
