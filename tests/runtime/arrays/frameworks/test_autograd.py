"""PyTorch's autograd and tracers either see a call or fail. They never pass over it."""

import numpy as np
import pytest
from support.expect import fails
from support.frameworks import add_to, copy, rolled, tally

import lanewise as lw
from lanewise import Array, f32

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402

n = lw.size("n")
chain = lw.Sequence({"x": Array[f32, n]}, [lw.step(copy, x="x", y="y")], ["y"])


@lw.parallel
def copied_sum(x: Array[f32, n]) -> f32:
    return lw.sum(copy(x))


@lw.parallel
def unannotated(x: Array[f32, n]):
    return x


def given_out(x):
    copy(x, y := torch.zeros(4))
    return y


def view_of_a_mut(x):
    y = torch.zeros(3, 4)
    add_to(x[None], y[1:2])
    return y[1]


def overwritten(x):
    add_to(torch.zeros(1, 4), y := x[None] * 1)
    return y[0]


CALLS = {
    "kernel": copy,
    "given out": given_out,
    "view of a mut": view_of_a_mut,
    "overwritten": overwritten,
    "second out": lambda x: tally(x)[1] / 4,
    "stencil": lambda x: rolled(x.reshape(2, 2)).flatten(),
    "kernel in a function": lambda x: copied_sum(x=x) / 4 * torch.ones(4),
    "unannotated": unannotated,
    "sequence": lambda x: chain.run(x=x)["y"],
    "map": lambda x: next(chain.map(iter([{"x": x}])))["y"],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_gradient_is_never_dropped(call, target):
    x = torch.ones(4, requires_grad=True)
    for _ in range(3):
        total = (x + call(x)).sum()
        assert total.item() == 8
        with fails(lw.Error, "type-mismatch" if call is unannotated else "not-differentiable"):
            total.backward()
    with torch.no_grad():
        assert not call(x).requires_grad
    x.grad = None
    (x + call(x.detach())).sum().backward()
    assert_close(x.grad, torch.ones(4))


def test_an_integer_or_an_unused_result_does_not_stop_the_backward_pass():
    x = torch.ones(4, requires_grad=True)
    count, _ = tally(x)
    (x * (count >> 32)).sum().backward()
    assert_close(x.grad, torch.full((4,), 4.0))


def test_what_cannot_join_the_graph_is_refused_before_it_is_written():
    x, plain = torch.ones(2, 2, requires_grad=True), np.zeros((2, 2), np.float32)
    for call in (lambda: add_to(x, plain), lambda: add_to(torch.ones(1, 2), x[:1]), lambda: lw.step(copy, x=x[0])):
        with fails(lw.ArgumentError, "not-differentiable"):
            call()
    assert not plain.any() and x.sum() == 4
    with torch.no_grad():
        add_to(torch.ones(2, 2), x)
    assert x.sum() == 8


def test_a_tangent_is_never_dropped():
    with torch.autograd.forward_ad.dual_level(), fails(lw.Error, "not-differentiable"):
        copy(torch.autograd.forward_ad.make_dual(torch.ones(4), torch.ones(4)))
    for transform in (torch.func.grad, torch.func.jacfwd):
        with pytest.raises(lw.Error):
            transform(lambda x: copy(x).sum())(torch.ones(4))


@pytest.mark.filterwarnings("ignore:Dynamo")
@pytest.mark.parametrize("name", ["kernel", "given out", "kernel in a function", "sequence"])
def test_a_gradient_is_not_dropped_under_compile(name):
    torch.compiler.reset()
    x = torch.ones(4, requires_grad=True)
    total = torch.compile(lambda x: (x + CALLS[name](2 * x)).sum(), backend="aot_eager")(x)
    assert total.item() == 12
    with fails(lw.Error, "not-differentiable"):
        total.backward()


TRACERS = {
    "jit": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "make_fx": lambda f, x: make_fx(f)(x),
    "pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
}


@torch.library.custom_op("lanewise_tests::copy", mutates_args=())
def copy_operator(x: torch.Tensor) -> torch.Tensor:
    return copy(x)


copy_operator.register_fake(torch.empty_like)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)
def test_a_tracer_records_a_custom_op_and_refuses_what_has_no_operator(tracer):
    for call in (CALLS["map"], unannotated):
        with fails(lw.Error, "unsupported"):
            tracer(lambda x: call(x), torch.ones(4))  # noqa: B023
    assert_close(tracer(lambda x: copy_operator(x) + 1, torch.ones(4))(torch.arange(4.0)), torch.arange(4.0) + 1)


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_tensor_whose_memory_is_not_its_value_is_not_read():
    with pytest.raises(TypeError, match="MaskedTensor"):
        copy(torch.masked.masked_tensor(torch.ones(4), torch.arange(4) > 1))
    real = torch.ones(4)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert all(isinstance(copy(x), torch._subclasses.FakeTensor) for x in (torch.ones(4), real))


def test_a_reader_may_refill_a_tensor():
    buffer = torch.zeros(100)
    results = chain.map({"x": buffer.fill_(value)} for value in range(20))
    assert [result["y"].sum().item() for result in results] == [100 * value for value in range(20)]


@pytest.mark.parametrize("copy_of", [lw.to_device, lambda x: (y := lw.zeros(4, f32)).copy_from(x) or y])
def test_a_tracked_tensor_is_not_copied_into_a_device_array(copy_of):
    x = torch.ones(4, requires_grad=True)
    for tracked in (x, 2 * x):
        with fails(lw.ArgumentError, "not-differentiable", "detach"):
            copy_of(tracked)
    assert copy_of(x.detach()).numpy().tolist() == [1] * 4
    with torch.no_grad():
        assert copy_of(x).numpy().tolist() == [1] * 4


def test_tracked_tensors_in_a_list_are_not_copied_either():
    x = torch.ones(4, requires_grad=True)
    for rows in ([x, x], [x[0], x[1]]):
        with pytest.raises(RuntimeError, match="requires grad"):
            lw.to_device(rows)
