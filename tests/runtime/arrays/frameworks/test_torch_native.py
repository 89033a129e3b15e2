"""The native launcher serves plain tensors in eager mode, and leaves to Python all that PyTorch must know of."""

import sys
from contextlib import nullcontext
from unittest import mock

import pytest
from support.frameworks import add_to, copy, tally

from lanewise.definitions.kernel import Kernel
from lanewise.runtime.native.callable import NativeCallable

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
