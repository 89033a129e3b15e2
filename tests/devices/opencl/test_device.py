"""Choosing a device, what a device lacks, PyOpenCL's arrays, reports and the disk cache."""

import gc
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support.expect import close, fails, floats, ints, same
from support.targets import with_device

import lanewise as lw
from lanewise import Array, Mut, Out, f32, f64, i32, i64
from lanewise.cli.main import main
from lanewise.devices.opencl import building, drivers
from lanewise.devices.registry import Limits

n, m = lw.sizes("n m")


@lw.kernel(threads=n)
def double(x: Array[f32, n], y: Out[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = 2.0 * x[i]


@lw.parallel
def running_sums(x: Array[f32, n]) -> Array[f32, n]:
    return lw.scan(lambda a, b: a + b, 0.0, x)


@pytest.fixture
def queue(device):
    """One of the user's, in a context of their own."""
    context = cl.Context([device.queue.device])
    yield cl.CommandQueue(context)


def test_a_device_is_chosen_by_a_part_of_its_name(device, capsys):
    name = drivers.name_of(device.queue.device)
    with lw.target(f"opencl:{name.swapcase()}"):
        assert repr(lw.zeros(3, f32)) == f"<DeviceArray f32[3] on opencl:{device.ordinal}>"
    with fails(lw.TargetError, "missing-driver", "no OpenCL device has 'abacus'"):
        lw.target("opencl:abacus")
    assert main(["info"]) == 0 and name in capsys.readouterr().out


def test_what_a_device_lacks_is_named(device, monkeypatch):
    @lw.kernel(block=1, grid=1)
    def wide(x: Mut[f64, 1]) -> None:
        x[0] += 1.0

    @lw.kernel(block=512, grid=1)
    def counts(x: Mut[i64, 1]) -> None:
        lw.atomic_add(x, 0, 1)

    class Message(lw.Struct):
        value: f32

    @lw.actor
    def echo(ctx: lw.ActorContext, message: Message) -> Message:
        return message

    monkeypatch.setattr(building, "has", lambda *_: False)
    with fails(lw.TargetError, "unsupported-device", "uses f64 at .*test_device.py.*cl_khr_fp64"):
        wide(np.zeros(1))
    with fails(lw.TargetError, "unsupported-device", "a 64-bit atomic.*cl_khr_int64_base_atomics"):
        counts(np.zeros(1, np.int64))
    monkeypatch.setattr(device, "_target", SimpleNamespace(**vars(device._target) | {"limits": Limits(256)}))
    with fails(lw.TargetError, "unsupported-device", "512 threads.*256"):
        counts(np.zeros(1, np.int64))
    with fails(lw.TargetError, "unsupported-device", "actors do not run on `opencl`"):
        echo.start()
    with fails(lw.TargetError, "out-of-memory"):
        lw.empty(1 << 40, f32)


def test_large_local_arrays_run_or_are_refused():
    def reversing(length, waits):
        @lw.kernel(block=256, grid=2)
        def run(at: lw.Index[length], out: Out[i32, 512]) -> None:
            mine = lw.local(i32, length)
            mine[at] = lw.thread_idx.x
            if waits:
                lw.sync_threads()
            out[lw.global_idx.x] = mine[length - 1 - at]

        return run

    same(reversing(4001, waits=True)(2000), np.arange(512) % 256)
    same(reversing(16001, waits=False)(8000), np.arange(512) % 256)
    with fails(lw.TargetError, "unsupported-device", "local arrays"):
        reversing(16001, waits=True)(8000)


def test_names_that_opencl_reserves():
    class image2d_t(lw.Struct):
        local: f32
        float4: i32

    @lw.kernel(threads=n)
    def dot(kernel: Array[image2d_t, n], half: lw.boolean, constant: Out[f32, n]) -> None:
        uint = lw.global_idx.x
        if uint < n:
            barrier, cl_khr_fp64, length = kernel[uint].local, min(kernel[uint].float4, 3), 2
            constant[uint] = barrier + f32(cl_khr_fp64 * length) if half else 0.0

    x = np.zeros(5, image2d_t.dtype)
    x["local"], x["float4"] = floats(5), range(5)
    close(dot(x, True), floats(5) + 2 * np.minimum(range(5), 3))


def test_pyopencls_arrays_stay_on_the_device(queue):
    x = cl_array.to_device(queue, floats(100))
    y = running_sums(double((x + 1)[90:10:-2]))
    assert isinstance(y, cl_array.Array) and y.context == queue.context
    close((y + 1).get(), np.cumsum(2 * (floats(100) + 1)[90:10:-2]) + 1)
    assert double(x[:0]).shape == (0,)
    same(lw.to_device(x[::3]).numpy(), floats(100)[::3])
    with fails(lw.ArgumentError, "device-mismatch"):
        double(x, lw.zeros(100, f32))


def test_overlaps_of_pyopencls_arrays_are_found(queue):
    x = cl_array.to_device(queue, floats(2048))
    part = cl_array.Array(queue, 1024, np.float32, data=x.base_data.get_sub_region(4096, 4096))
    for overlapping in (x[1:1025], part):
        with fails(lw.ArgumentError, "aliased-arguments"):
            double(x[512:1536], overlapping)
    double(x[:1024], x[1024:])
    same(x.get()[1024:], 2 * floats(2048)[:1024])


def test_work_is_ordered_with_the_users_queue(queue):
    if queue.device.platform.name == "Oclgrind":
        pytest.skip("it runs a queue only when that is waited for")
    x, gate = cl_array.zeros(queue, 1000, np.float32), cl.UserEvent(queue.context)
    double(x).get()
    # Neither fill is among the array's events, so only the queue orders them.
    cl.enqueue_fill_buffer(queue, x.data, np.float32(3), 0, x.nbytes, wait_for=[gate])
    y = double(x)
    cl.enqueue_fill_buffer(queue, x.data, np.float32(5), 0, x.nbytes)
    gate.set_status(cl.command_execution_status.COMPLETE)
    same(y.get(), np.full(1000, 6))


def test_a_failure_on_the_device_is_raised_once_by_a_later_call():
    @lw.kernel(block=1, grid=1)
    def pick(x: Array[i32, n], at: i32, out: Out[i32, 1]) -> None:
        out[0] = x[at]

    x = lw.to_device(ints(4))
    pick(x, 9)
    with fails(lw.KernelError, "out-of-bounds", r"x\[9\]"):
        lw.synchronize()
    same(pick(x, 2).numpy(), ints(4)[2:3])


def test_prints_of_every_type_and_too_many(capfd):
    @lw.kernel(block=1, grid=1)
    def show(a: lw.f16, b: lw.bf16, c: f32, d: f64, e: lw.i8, flag: lw.boolean) -> None:
        print(a, b, c, d, e, flag)
        print("100% done")

    @lw.kernel(block=64, grid=1)
    def chatter() -> None:
        for k in range(1000):
            print(k, k, k, k, k, k, k, k, k, k, k, k, k, k, k, k)

    show(1.5, -2.0, 0.1, 1e300, -7, True)
    assert capfd.readouterr().out == "1.5 -2 0.1 1e+300 -7 True\n100% done\n"
    with pytest.warns(RuntimeWarning, match=f"{64_000 - (2**20 - 2) // 17} prints were lost"):
        chatter()


def test_dropped_memory_is_reused_and_comes_zeroed(device):
    def buffer_of(array):
        return device.queue.memory.locate(array._view.address)[0].int_ptr

    x = lw.to_device(floats(12345))
    first = buffer_of(x)
    del x
    gc.collect()
    assert buffer_of(y := lw.zeros(12345, f32)) == first and not y.numpy().any()


PROGRAM = """
import os, sys, numpy as np, lanewise as lw
@lw.kernel(block=32, grid=1)
def total(x: lw.Array[lw.i32, 32], out: lw.Out[lw.i32, 32]) -> None:
    out[lw.thread_idx.x] = lw.warp().reduce_sum(x[lw.thread_idx.x])
print(total(np.arange(32, dtype=np.int32))[0], "lanewise.lower.opencl" in sys.modules, flush=True)
if os.fork() == 0:
    try:
        lw.zeros(1, lw.i32)
    except lw.TargetError as error:
        print(error.code, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_second_process_uses_the_disk_cache_and_a_child_of_fork_is_refused(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"LANEWISE_TARGET": with_device("opencl"), "LANEWISE_CACHE": str(tmp_path / "cache")}
    runs = [subprocess.check_output([sys.executable, script], env=environment, text=True) for _ in range(2)]
    assert runs == ["496 True\ndriver-failure\n", "496 False\ndriver-failure\n"]
