"""A graph keeps the values that its calls captured, and `torch.compile` notices new ones."""

import pytest
from support import operators as ops
from support.expect import fails

from lanewise import Array, Error, Struct, f32, parallel

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

WAYS = ops.ways_to_capture()
STEP = 1.0
n = ops.n


@parallel
def stepped(x: Array[f32, n]) -> Array[f32, n]:
    return STEP * x


def set_step(value):
    global STEP
    STEP = value


WAYS["own global"] = stepped, set_step


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def value_and_slope(y, x):
    return y.item(), torch.autograd.grad(y, x)[0].item()


@pytest.mark.parametrize(("way", "backend"), [*((way, "aot_eager") for way in WAYS), ("global", "inductor")])
def test_a_backward_pass_uses_the_values_of_its_forward_pass(way, backend):
    (scaled, rebind), counter = WAYS[way], CompileCounterWithBackend(backend)
    function = torch.compile(lambda x: scaled(x), backend=counter, fullgraph=True)
    x, results = torch.ones(1, requires_grad=True), []
    for factor in (2.0, 3.0, 2.0):
        rebind(factor)
        results.append(function(x))
    rebind(5.0)
    assert [value_and_slope(y, x) for y in results] == [(2, 2), (3, 3), (2, 2)]
    assert counter.frame_count == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_compiled_function_may_rebind_a_name(way):
    scaled, rebind = WAYS[way]

    def function(x):
        rebind(2.0)
        y = scaled(x)
        rebind(3.0)
        return scaled(y)

    x = torch.ones(1, requires_grad=True)
    rebind(5.0)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="rebinds a name"):
        torch.compile(function, backend="aot_eager", fullgraph=True)(x)
    assert value_and_slope(torch.compile(function, backend="aot_eager")(x), x) == (6, 6)


def test_a_recorded_graph_keeps_its_values():
    (scaled, rebind), x = WAYS["attribute"], torch.ones(1, requires_grad=True)
    rebind(2.0)
    graph = make_fx(lambda x: scaled(x))(x.detach())
    rebind(3.0)
    assert (graph(x.detach()).item(), value_and_slope(graph(x), x)) == (2, (2, 2))


class Ramp(Struct):
    slope: f32

    def at(self, v):
        return STEP * self.slope * v


@parallel
def ramped(ramp: Ramp, x: Array[f32, n]) -> Array[f32, n]:
    return ramp.at(f32(1)) * x


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_backward_pass_refuses_a_method_whose_names_were_rebound(is_compiled):
    x, ramp = torch.ones(1, requires_grad=True), Ramp(1.0)
    function = torch.compile(lambda x: ramped(ramp, x), backend="aot_eager", fullgraph=True, disable=not is_compiled)
    set_step(2.0)
    early = function(x)
    set_step(3.0)
    assert (early.item(), value_and_slope(function(x), x)) == (2, (3, 3))
    with fails(Error, "unsupported", "method"):
        early.backward()


def test_a_sequence_is_traced_again(monkeypatch):
    sequence = ops.amplifying_sequence()
    function = torch.compile(lambda x: sequence.run(x=x)["y"], backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(ops.SETTINGS, "gain", 5.0)
    for factor in (2.0, 3.0):
        monkeypatch.setattr(ops, "GAIN", factor)
        assert function(torch.ones(1)).item() == 5 * factor**2
