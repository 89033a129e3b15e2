"""Plain calls can be captured in a CUDA graph, which keeps alive what they need, and keeps their run-time checks."""

import gc

import numpy as np
import pytest
from support.cuda.handles import capturing, new_streams, settle
from support.expect import fails, floats, same

import lanewise as lw
from lanewise import Array, Mut, Out, f32, i64
from lanewise.devices.cuda.bindings import call
from lanewise.devices.cuda.device import CudaDevice
from lanewise.devices.cuda.releases import relaxed_capture_mode

n, m, k = lw.sizes("n m k")


@lw.kernel(block=32, threads=n)
def shift(x: Mut[f32, n], by: f32) -> None:
    if lw.global_idx.x < n:
        x[lw.global_idx.x] += by


@lw.kernel(block=32, threads=n)
def gather(x: Array[f32, m], at: Array[i64, n], y: Out[f32, n]) -> None:
    if lw.global_idx.x < n:
        y[lw.global_idx.x] = x[at[lw.global_idx.x]]


@lw.kernel(block=32, threads=n)
def total(x: Array[f32, n], out: Out[f32, 1]) -> None:
    if lw.global_idx.x < n:
        lw.atomic_add(out, 0, x[lw.global_idx.x])


@pytest.fixture(params=[False, True], ids=["non-blocking", "blocking"])
def stream(on_cuda, request):
    with new_streams(1, request.param) as (stream,), lw.stream(stream):
        yield stream


def counting(length):
    return np.arange(length, dtype=np.float32)


@pytest.mark.parametrize("calls_before", [0, 3])
def test_a_capture_runs_nothing_and_each_replay_runs_all(stream, calls_before):
    x, kernel = lw.to_device(counting(40)), shift.options()
    for _ in range(calls_before):
        kernel(x, 0.0)
    with capturing(stream) as graph:
        kernel(x, 1.0)
        out = total(x)
    same(x.numpy(), counting(40))
    for turn in (1, 2):
        graph.replay()
        same(out.numpy(), [780 + 40 * turn])
    graph.destroy()


def test_a_graph_keeps_its_code_and_memory_and_no_longer(driver):
    total(floats(1)), gather(floats(1), np.zeros(1, np.int64))
    settle()
    memory, modules = set(driver.memory), set(driver.modules)
    with new_streams(1) as (stream,):
        x, kernel = lw.to_device(counting(40)), shift.options()
        kernel(x, 1.0)
        with lw.stream(stream), capturing(stream) as graph:
            kernel(x, 1.0)
            out = total(x)
        del x, kernel
        settle()
        graph.replay()
        graph.destroy()
        gc.collect()
        lw.zeros(1, f32).numpy()
        same(out.numpy(), [860])
    del out
    settle(), settle()
    assert set(driver.memory) <= memory and set(driver.modules) <= modules


@pytest.mark.parametrize("calls_before", [0, 3])
def test_a_failure_in_a_replay_is_raised_once_and_the_next_replay_is_whole(stream, calls_before):
    x, at, y = lw.to_device(counting(5)), lw.to_device(np.array([4, 0, 2])), lw.zeros(3, f32)
    kernel = gather.options()
    for _ in range(calls_before):
        kernel(x, at, y)
    with capturing(stream) as graph:
        kernel(x, at, y)
    for bad, wait in ((7, lw.synchronize), (-1, y.numpy)):
        at.copy_from(np.array([1, bad, 1]))
        graph.replay()
        with fails(lw.KernelError, "out-of-bounds", rf"x\[{bad}\]"):
            wait()
        at.copy_from(np.array([3, 2, 1]))
        graph.replay()
        lw.synchronize()
        same(y.numpy(), [3, 2, 1])
    at.copy_from(np.array([9, 0, 0]))
    graph.replay()
    graph.destroy()
    with fails(lw.KernelError, "out-of-bounds", r"x\[9\]"):
        lw.synchronize()


def test_an_array_function_has_temporaries_of_its_own_in_each_graph(driver):
    @lw.parallel
    def centred_sums(x: Array[f32, n]) -> Array[f32, n]:
        sums = lw.scan(lambda a, b: a + b, 0.0, x)
        return sums - lw.sum(sums)

    def expected(values):
        return np.cumsum(values) - np.cumsum(values).sum()

    with new_streams(1) as (stream,), lw.stream(stream):
        x = lw.to_device(counting(40))
        centred_sums(x), centred_sums(x)
        before = set(driver.memory)
        with capturing(stream) as graph:
            y = centred_sums(x)
        assert len(set(driver.memory) - before) == 2
        x.copy_from(counting(40)[::-1])
        graph.replay()
        same(centred_sums(lw.to_device(counting(40))).numpy(), expected(counting(40)))
        same(y.numpy(), expected(counting(40)[::-1]))
        graph.destroy()


def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on(on_cuda):
    @lw.kernel(block=1, grid=1)
    def chatter(x: Array[f32, n]) -> None:
        print(n)

    @lw.kernel(block=1, grid=1)
    def trusting(at: Array[lw.Index[n], m], x: Mut[f32, n]) -> None:
        if m > 0:
            x[at[0]] = 1.0

    x, at = lw.to_device(counting(4)), lw.to_device(np.array([1]))
    refused = {
        "a kernel that prints": lambda: chatter(x),
        "a copy from the host": lambda: shift(counting(4), 1.0),
        "a copy to the host": x.numpy,
        "`lw.Index`": lambda: trusting(at, x),
    }
    with new_streams(1) as (stream,), lw.stream(stream):
        with capturing(stream) as graph:
            shift(x, 1.0)
            for words, action in refused.items():
                with fails(lw.TargetError, "unsupported", f"CUDA graph.*{words}"):
                    action()
            with lw.stream(0), fails(lw.TargetError, "unsupported", "another stream"):
                shift(x, 1.0)
        graph.replay()
        same(x.numpy(), counting(4) + 1)
        graph.destroy()


BROKEN_RULES = {
    "cuStreamSynchronize": lambda api, stream, other, event: api.cuStreamSynchronize(stream),
    "cuEventQuery": lambda api, stream, other, event: (api.cuEventRecord(event, stream), api.cuEventQuery(event)),
    "cuStreamWaitEvent": lambda api, stream, other, event: api.cuStreamWaitEvent(stream, event, 0),
    "cuCtxSynchronize": lambda api, stream, other, event: api.cuCtxSynchronize(),
}


@pytest.mark.parametrize("function", BROKEN_RULES)
def test_the_stand_in_enforces_the_rules_even_in_relaxed_mode(driver, function):
    with new_streams(2) as streams, CudaDevice(0).queue.context as api, relaxed_capture_mode(api):
        call(api.cuEventRecord, event := call(api.cuEventCreate, 2), streams[1])
        with pytest.raises(lw.TargetError, match="INVALIDATED"), capturing(streams[0]):
            BROKEN_RULES[function](api, *streams, event)
    assert driver.misuses.pop() == f"{function} invalidated a graph capture"


def test_the_stand_in_refuses_a_fork_that_is_not_joined(driver):
    x = lw.zeros(1, f32)
    with new_streams(2) as (stream, fork), CudaDevice(0).queue.context as api:
        with pytest.raises(lw.TargetError, match="UNJOINED"), capturing(stream):
            call(api.cuEventRecord, event := call(api.cuEventCreate, 2), stream)
            call(api.cuStreamWaitEvent, fork, event, 0)
            with lw.stream(fork):
                shift(x, 1.0)
