"""A plain call under `torch.compile`, `torch.export` and the tracers, and on tensors with no memory."""

import sys

import numpy as np
import pytest
from support import operators as ops
from support.expect import fails
from support.frameworks import add_to, copy, operators_in, tally
from support.toolkits import run

import lanewise as lw
from lanewise import Array, f32, f64

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402

n = ops.n
chain = lw.Sequence({"x": Array[f32, n]}, [lw.step(copy, x="x", y="y")], ["y"])


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def one_more(v):
    return v + 1.0


def aliased(x):
    y = x.repeat(2, 1)
    ops.add_twice(y[1], y[1])
    return y[1]


def in_place(x):
    y = torch.ones(2, x.shape[0])
    add_to(x[None], y[1:])
    copy(y[1], y[0])
    return y


def of_a_record(x):
    found = ops.moments(ops.Line(x.double(), 0.5), x.double())
    return found.first + found.second


CALLS = {
    "out": (lambda x: ops.cube(x, scale=2.0), lambda x: 2 * x**3),
    "in place": (in_place, lambda x: (x + 1).expand(2, -1)),
    "aliased": (aliased, lambda x: 2 * x + 2),
    "plain record": (lambda x: ops.shifted(ops.Shift(2.0, x.shape[0]), x), lambda x: 2 * x + len(x)),
    "zeroed outs": (lambda x: tally(x)[1] + (tally(x)[0] >> 32), lambda x: x.sum()[None] + len(x)),
    "launch": (lambda x: ops.applied[lw.cdiv(x.shape[0], 32), 32](ops.doubled, x), lambda x: 2 * x),
    "batch": (lambda x: ops.affine(x.expand(2, 3, -1), 2.0, bias=x), lambda x: (2 * x * x + x).expand(2, 3, -1)),
    "tuple": (lambda x: ops.summary(x)[2] + ops.summary(x)[1], lambda x: x[1:] * x[:-1] + (x > 0).sum()),
    "constants": (lambda x: ops.repeat(x, 2 * x.shape[0], ops.Sign.MINUS, f64), lambda x: -x.repeat(2).double()),
    "function": (lambda x: ops.mapped(one_more, x), lambda x: x + 1),
    "record": (of_a_record, lambda x: ((y := x.double() ** 2 + 0.5) + y * y).sum()),
    "sequence": (lambda x: chain.run(x=x)["y"], lambda x: x),
    "derivative": (lambda x: lw.vjp(ops.affine, "x")(x, 2.0, None, x), lambda x: 4 * x * x),
    "options": (lambda x: copy.options(block=64)(x), lambda x: x),
}


@pytest.mark.parametrize(("ours", "theirs"), CALLS.values(), ids=CALLS)
def test_one_graph_serves_every_size(ours, theirs):
    function = compiled(ours, counter := CompileCounterWithBackend("aot_eager"), dynamic=True)
    function(torch.randn(6))
    count = counter.frame_count
    for x in (torch.randn(5), torch.randn(70)):
        assert_close(function(x), theirs(x))
    assert counter.frame_count == count


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, x, **options):
    program = torch.export.export(Calling(function), (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},), **options)
    return program.run_decompositions({}).module()


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "jit": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "export": exported,
    "strict export": lambda f, x: exported(f, x, strict=True),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)
def test_a_tracer_records_the_call(tracer):
    names = ["out", "in place", "launch", "batch", "tuple", "sequence"]
    graph, x = tracer(lambda x: tuple([CALLS[name][0](x) for name in names]), torch.ones(5)), torch.randn(5)
    assert_close(tuple(graph(x)), tuple(CALLS[name][1](x) for name in names))


def test_a_graph_that_was_recorded_without_gradients_has_them():
    def function(x):
        ops.multiply(x, y := ops.cube(x) + 1)
        return y

    graph, x = make_fx(function)(torch.ones(4, dtype=torch.float64)), torch.randn(4, dtype=torch.float64)
    assert torch.autograd.gradcheck(graph, [x.requires_grad_()])


@pytest.mark.parametrize("name", ["out", "in place", "batch", "tuple", "record"])
def test_opcheck(name):
    found = operators_in(CALLS[name][0], torch.randn(5, requires_grad=name != "in place"))
    assert found
    for operator, args in found:
        torch.library.opcheck(operator, args)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_gradients_and_writes_in_a_graph(backend):
    def function(x, state, cube, multiply):
        multiply(x, y := cube(x) + 1)
        multiply(x.detach(), state[1])
        return y.sum()

    x, states = torch.randn(5, dtype=torch.float64, requires_grad=True), torch.ones(2, 2, 5, dtype=torch.float64)
    ours = compiled(function, backend, dynamic=True)(x, states[0], ops.cube, ops.multiply)
    theirs = function(x, states[1], lambda x: x**3, lambda x, y: y.mul_(x))
    assert_close((ours, torch.autograd.grad(ours, x), states[0]), (theirs, torch.autograd.grad(theirs, x), states[1]))


def test_only_the_backward_pass_of_a_graph_lacks_a_derivative():
    x = torch.ones(4, requires_grad=True)
    total = compiled(lambda x: (x + copy(x)).sum())(x)
    assert total.item() == 8
    with fails(lw.Error, "not-differentiable", "copy.with_vjp"):
        total.backward()


def test_a_result_that_the_loss_does_not_use_needs_no_derivative():
    x = torch.ones(4, requires_grad=True)
    loss, _ = compiled(lambda x: ((2 * x).sum(), copy(x)))(x)
    loss.backward()
    assert x.grad.tolist() == [2] * 4


def test_a_size_that_only_the_data_tell():
    function = compiled(lambda x: ops.positive_squares(x).sum())
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for x in torch.randn(2, 9, dtype=torch.float64):
            total = function(x.requires_grad_())
            assert_close((total, *torch.autograd.grad(total, x)), (x.relu().square().sum(), 2 * x.relu()))


def test_another_definition_is_noticed():
    x, function = torch.randn(4), compiled(lambda kernel, x: kernel(x))
    assert_close(function(ops.cube, x), x**3)
    assert_close(function(copy, x), x)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the graph breaks there")
def test_attributes_and_lambdas():
    class Holder(Calling):
        shared = copy

        def forward(self, x):
            return ops.mapped(lambda v: v + 1.0, self.shared(self.function(x)))

    x, function = torch.randn(4), compiled(module := Holder(ops.cube))
    assert_close(function(x), x**3 + 1)
    module.function = copy
    assert_close(function(x), x + 1)


def test_a_closure_is_never_stale():
    def adding(step):
        return lambda v: v + step

    x = torch.randn(4)
    function = torch.compile(lambda f, step, x: ops.mapped(f, ops.mapped(lambda v: v * step, x)), backend="aot_eager")
    for step in (1.0, 2.0, 3.0):
        assert_close(function(adding(step), step, x), x * step + step)


def test_a_lambda_with_defaults():
    x = torch.randn(4)
    function = torch.compile(lambda step, x: ops.mapped(lambda v, by=step: v * by, x + 1), backend="eager")
    for step in (2.0, 3.0, 4.0):
        assert_close(function(step, x), (x + 1) * step)


def test_aliases_under_autograd():
    x = torch.randn(4, requires_grad=True)
    assert_close((aliased(x), compiled(aliased)(x)), (2 * x + 2,) * 2)


def test_numbers_may_change():
    x, function = torch.randn(4), compiled(lambda x, first: ops.repeat(x, 4, ops.Sign.PLUS, f32, first=first))
    for first in range(12):
        assert_close(function(x, first), x.roll(-first))
    function = compiled(lambda x, scale: ops.cube(x, scale=scale))
    for scale in (*np.arange(0.5, 12).tolist(), torch.tensor(3.0)):
        assert_close(function(x, scale), scale * x**3)


@pytest.mark.filterwarnings("error:Dynamo")
def test_what_no_graph_can_hold_breaks_it():
    x = torch.randn(2, 2)
    with lw.target("cpu"):
        total = lw.zeros((2, 2), f32)
    torch.compile(lambda x: add_to(2 * x, total), backend="aot_eager")(x)
    np.testing.assert_array_equal(total.numpy(), 2 * x.numpy())
    with fails(lw.ArgumentError, "unsupported", "PyTorch"):
        make_fx(lambda x: add_to(x, total))(x)


def test_a_warm_call_is_still_seen():
    kernel, function, x = ops.cube.options(), ops.affine.options(), torch.randn(4)
    for ours, theirs in ((kernel, lambda x: x**3), (lambda x: function(x, 2.0), lambda x: 2 * x * x)):
        for _ in range(5):
            ours(x)
            ours(x.clone().requires_grad_())
        assert ours(x.clone().requires_grad_()).requires_grad
        for name in ("make_fx", "pre-dispatch"):
            assert_close(TRACERS[name](lambda x: ours(x), x)(x + 1), theirs(x + 1))  # noqa: B023


def test_tensors_with_no_memory():
    with torch._subclasses.FakeTensorMode():
        fake = ops.affine(torch.empty(2, 3, 4), 2.0)
    meta = ops.summary(torch.empty(5, device="meta"))
    found = [(each.shape, each.dtype) for each in (fake, *meta)]
    assert found == [((2, 3, 4), torch.float32), ((), torch.float32), ((), torch.int64), ((4,), torch.float32)]
    with fails(lw.ArgumentError, "size-mismatch"):
        copy(torch.empty(5, device="meta"), torch.empty(4, device="meta"))
    with fails(lw.ArgumentError, "type-mismatch"):
        tally(torch.empty(5, dtype=torch.int8, device="meta"))


def test_meta_tensors_mix_only_with_numbers():
    meta, real = torch.empty(5, device="meta"), torch.ones(5)
    for x, y in ((meta, real), (real, meta), (real.clone().requires_grad_(), meta)):
        for function in (copy, ops.product):
            with fails(lw.ArgumentError, "device-mismatch", "on meta"):
                function(x, y)
    with fails(lw.ArgumentError, "device-mismatch"):
        ops.cube(real, scale=meta[0])
    assert ops.cube(meta, scale=real[0]).is_meta


def test_meta_tensors_register_the_names_that_an_export_holds():
    def names(device):
        return [operator.name() for operator, _ in operators_in(CALLS["out"][0], torch.ones(5, device=device))]

    program = torch.export.export(Calling(CALLS["out"][0]), (torch.ones(5),))
    assert names("meta") == [node.target.name() for node in program.graph.nodes if node.op == "call_function"]


def test_a_cxx_kernel():
    pytest.importorskip("clang")
    module = lw.load_cuda(source=ops.SAXPY)

    def function(x):
        y = torch.ones_like(x)
        module.saxpy[(x.shape[0] + 31) // 32, 32](2.0, x, y, x.shape[0])
        return y

    graph = compiled(function, dynamic=True)
    for x in (torch.randn(5), torch.randn(70)):
        assert_close(graph(x), 2 * x + 1)
    with fails(lw.Error, "not-differentiable"):
        function(x.requires_grad_()).sum().backward()


IMPORTED_FIRST = """
import sys

from support.frameworks import copy

assert "torch" not in sys.modules
import torch

assert torch.compile(lambda x: copy(x) + 1, fullgraph=True, backend="eager")(torch.ones(3)).tolist() == [2] * 3
assert "jax" not in sys.modules
"""


def test_lanewise_may_be_imported_first(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, (request.config.rootpath / "tests", *sys.path))))
    run(sys.executable, "-c", IMPORTED_FIRST)
