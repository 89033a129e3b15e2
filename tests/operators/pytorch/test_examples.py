import pytest
from support.frameworks import operators_in

from examples.frameworks import layers, norms

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")

LAYERS = {
    "softmax": (norms.softmax, [(2, 2, 5)]),
    "rms_norm": (norms.rms_norm, [(2, 2, 5), (5,)]),
    "swiglu": (layers.swiglu, [(2, 2, 6)]),
    "rotary": (layers.rotary, [(2, 3, 4), (3, 2)]),
    "cross_entropy": (lambda logits: layers.cross_entropy(logits, torch.tensor([[0, 4], [2, 2]])), [(2, 2, 5)]),
}


@pytest.mark.parametrize(("layer", "shapes"), LAYERS.values(), ids=LAYERS)
def test_gradcheck_and_opcheck(layer, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(layer, inputs)
    ((operator, args),) = operators_in(layer, *inputs)
    torch.library.opcheck(operator, args)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradients_of_narrow_floats(dtype):
    torch.manual_seed(0)
    x, weight, dy = (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((3, 40), (40,), (3, 40)))
    pairs = [
        (norms.softmax, lambda x: x.softmax(-1), [x]),
        (norms.rms_norm, lambda x, weight: torch.nn.functional.rms_norm(x, (40,), weight, 1e-6), [x, weight]),
    ]
    for ours, theirs, inputs in pairs:
        exact = torch.func.vjp(theirs, *(each.double() for each in inputs))[1](dy.double())
        found = torch.func.vjp(ours, *inputs)[1](dy)
        torch.testing.assert_close(found, tuple(each.to(x.dtype) for each in exact), rtol=0.01, atol=1e-3)


def test_the_transformer_trains_as_pytorchs_does(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples/frameworks")
    from transformer import LANEWISE, PYTORCH, train

    ours = train(LANEWISE, lambda model: torch.compile(model, fullgraph=True, backend="aot_eager"), "cpu")
    torch.testing.assert_close(ours, train(PYTORCH, lambda model: model, "cpu"), rtol=1e-3, atol=1e-4)
    assert ours[-1] < ours[0] / 2
