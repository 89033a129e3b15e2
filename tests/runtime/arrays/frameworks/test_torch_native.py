"""The native launcher serves plain tensors in eager mode, and leaves to Python all that PyTorch must know of."""

import gc
import sys
from contextlib import nullcontext
from unittest import mock

import pytest
from support.cuda.handles import capturing, new_streams
from support.cuda.target import cuda_target
from support.frameworks import ON_A_CARD, add_to, copy, positives, tally

import lanewise as lw
from lanewise.definitions.kernel import Kernel
from lanewise.devices.cuda.device import CudaDevice
from lanewise.runtime.native.callable import NativeCallable
from lanewise.runtime.targets import on_stream

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")


def natively():
    return mock.patch.object(Kernel, "_call", side_effect=AssertionError("Python served the call"))


def warmed(kernel, *args):
    kernel = kernel.options()
    kernel(*args), kernel(*args)
    return kernel


def test_results_are_new_tensors_and_are_zeroed_where_they_must_be():
    x = torch.arange(40.0)
    kernel = warmed(tally, x)
    counts = sys.getrefcount(x)
    with natively():
        for _ in range(3):
            count, total = kernel(x)
            assert (count.tolist(), total.tolist(), count.dtype) == ([40 << 32], [780.0], torch.int64)
    assert sys.getrefcount(x) == counts


def test_sizes_and_strides_may_change():
    kernel = add_to.options()
    for size in (3, 4, 5):
        kernel(torch.ones(size, size), torch.ones(size, size))
    x, y = torch.arange(70.0).reshape(7, 10)[1:, 2:], torch.ones(6, 8)
    with natively():
        kernel(x, y)
    assert torch.equal(y, x + 1)


def test_only_what_is_written_gets_a_new_version():
    x, y = torch.ones(2, 3), torch.ones(2, 3)
    kernel = warmed(add_to, x, y)
    before = x._version, y._version
    with natively():
        kernel(x, y)
        with torch.inference_mode():
            kernel(x, made := torch.ones(2, 3))
    assert (x._version, y._version) == (before[0], before[1] + 1) and made.sum() == 12


def test_a_parameter_is_served_only_without_gradients():
    weight = torch.nn.Parameter(torch.arange(4.0))
    with torch.no_grad():
        kernel = warmed(copy, weight)
        with natively():
            assert torch.equal(kernel(weight), weight)
    assert kernel(weight).requires_grad


def test_an_array_function_gives_tensors_that_own_their_memory():
    x = torch.arange(-5.0, 15.0)[::2]
    function = positives.options()
    for _ in range(5):
        function(x)
    with mock.patch.object(type(function), "run", side_effect=AssertionError("Python served the call")):
        kept, same, total = function(x)
    assert torch.equal(kept, x[x > 0]) and torch.equal(same, x) and total == 40
    assert same.data_ptr() != x.data_ptr() and all(each.untyped_storage().resizable() for each in (x, kept, same))
    assert function(x.requires_grad_())[1].requires_grad


@pytest.mark.skipif(ON_A_CARD, reason="it dresses a CPU tensor as one on the stand-in driver")
def test_a_cuda_tensor_is_launched_on_its_current_stream_with_one_look_up():
    with cuda_target() as driver, new_streams(1) as (stream,), lw.stream(stream), lw.target("cuda"):
        x, y = torch.ones(2, 3), torch.ones(2, 3)
        memory = {id(tensor): lw.to_device(tensor) for tensor in (x, y)}
        as_on_a_card = {
            "is_cuda": True,
            "get_device": lambda tensor: 0,
            "__dlpack__": None,
            "data_ptr": lambda tensor: memory[id(tensor)]._view.address,
        }
        with (
            mock.patch.multiple(torch.Tensor, create=True, **as_on_a_card),
            mock.patch.object(torch._C, "_cuda_getCurrentRawStream", return_value=stream, create=True) as look_up,
            on_stream(None),
        ):
            kernel = warmed(add_to, x, y)
            gc.collect(), lw.synchronize(), look_up.reset_mock(), driver.calls.clear()
            with CudaDevice(0).queue.context, natively():
                kernel(x, y)
            assert driver.calls[1:-1] == ["cuStreamIsCapturing", "cuLaunchKernel"] and look_up.call_count == 1
            with capturing(stream) as graph:
                kernel(x, y)
            graph.replay(), graph.replay(), graph.destroy()
        assert memory[id(y)].numpy().tolist() == [[6] * 3] * 2


class Subclass(torch.Tensor):
    pass


class Passive(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


ODD = {
    "gradient": (lambda x: x.requires_grad_(), nullcontext),
    "subclass": (lambda x: x.as_subclass(Subclass), nullcontext),
    "negated": (lambda x: x._neg_view(), nullcontext),
    "conjugated": (lambda x: x.conj(), nullcontext),
    "functional": (torch._to_functional_tensor, nullcontext),
    "meta": (lambda x: x.to("meta"), nullcontext),
    "sparse": (lambda x: x.to_sparse(), nullcontext),
    "another type": (lambda x: x.view(torch.float64), nullcontext),
    "dual": (lambda x: torch.autograd.forward_ad.make_dual(x, x.clone()), torch.autograd.forward_ad.dual_level),
    "dispatch mode": (lambda x: x, Passive),
    "function mode": (lambda x: x, torch.overrides.BaseTorchFunctionMode),
}


@pytest.mark.parametrize("name", ODD)
def test_any_other_tensor_or_mode_goes_to_python(name):
    (change, mode), x = ODD[name], torch.ones(4, dtype=torch.complex64)
    kernel = warmed(copy, x)
    with natively():
        kernel(x)
    with mode():
        assert served_by_python(kernel, change(x))


def served_by_python(kernel, x):
    with mock.patch.object(NativeCallable, "_entry", lambda *_: "Python"):
        kernel.add_fast_path(kernel._fast_paths[0])
        return isinstance(kernel._entry(x), str)


@pytest.mark.parametrize("transform", ["vmap", "grad", "jit"])
def test_a_transform_goes_to_python(transform):
    x, seen = torch.ones(4), []
    kernel = warmed(copy, x)

    def function(other):
        seen.append(served_by_python(kernel, x))
        return other.sum()

    {"vmap": torch.vmap(function), "grad": torch.func.grad(function)}.get(
        transform, lambda x: torch.jit.trace(function, x, check_trace=False)
    )(x)
    assert seen == [True]


@pytest.mark.parametrize("calls_before", [0, 3])
def test_the_profiler_shows_each_call_under_its_name(calls_before):
    kernel, x = copy.options(), torch.ones(4)
    for _ in range(calls_before):
        kernel(x), kernel(x.numpy())
    with torch.profiler.profile() as profile, natively() if calls_before else nullcontext():
        for _ in range(3):
            kernel(x), kernel(x.numpy())
    assert [event.name for event in profile.events()].count("copy") == 6
