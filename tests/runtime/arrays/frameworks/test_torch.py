import gc
import weakref

import numpy as np
import pytest
from support.frameworks import ON_A_CARD, T, add_to, check_other_definitions, copy, n, run_example, tally

import lanewise as lw
from examples.frameworks.norms import rms_norm, softmax

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
from torch.testing import assert_close  # noqa: E402

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()
on_a_card = pytest.mark.skipif(not ON_A_CARD, reason="`make gpu-test` runs it")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_a_card)], autouse=True)
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


@pytest.mark.parametrize("name", TYPES)
def test_an_out_is_a_tensor_of_each_type(name):
    x = torch.arange(50).to(getattr(torch, name))
    y = copy(x[3::2])
    assert (type(y), y.dtype, y.device, y.tolist()) == (torch.Tensor, x.dtype, x.device, x[3::2].tolist())


def test_views_are_written_in_place_on_every_target(target, device):
    if device == "cuda" and target != "cuda":
        pytest.skip("the host's targets take the host's arrays")
    x, y = torch.randn(3), torch.randn(7, 9)
    expected = y.clone()
    for _ in range(5):
        add_to(x.expand(4, 3), y.T[1::2, 2:5])
        expected.T[1::2, 2:5] += x
    assert_close(y, expected)


def test_outs_start_as_zeros_each_time():
    for count in (0, 40, 40, 40):
        counted, total = tally(torch.ones(count))
        assert (counted.item(), total.item()) == (count << 32, count)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(5,), (3, 100), (2, 3, 4, 1025), (3, 0, 4)], ids=str)
def test_softmax_and_rms_norm_are_pytorchs(name, shape):
    x, weight = (torch.randn(each).to(getattr(torch, name)) for each in (shape, shape[-1:]))
    loose = {"rtol": 2 * torch.finfo(x.dtype).eps, "atol": 1e-6} if x.itemsize == 2 else {}
    assert_close(softmax(x), torch.softmax(x, -1), **loose)
    assert_close(rms_norm(x, weight), torch.nn.functional.rms_norm(x, shape[-1:], weight, 1e-6), **loose)


def test_array_functions_and_stencils():
    check_other_definitions(torch.tensor, torch.Tensor, lambda tensor: tensor.cpu().numpy())


def test_masked_and_broken_rows():
    x = torch.tensor([[1, -torch.inf, 2], [-torch.inf] * 3, [1, torch.nan, 2], [1e30, 0, -1e30]])
    assert_close(softmax(x), torch.softmax(x, -1), equal_nan=True)


def test_a_backward_pass_notices_an_overwritten_tensor():
    x = torch.nn.Parameter(torch.ones(2, 2))
    y = x.exp()
    with torch.no_grad():
        add_to(x, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_inference_mode():
    with torch.inference_mode():
        y = torch.ones(2, 2)
        add_to(torch.ones(2, 2), y)
        assert_close(copy(y[0]), torch.full((2,), 2.0))


def test_what_cannot_be_shared_is_refused():
    x = torch.ones(4)
    unshared = [x.to_sparse(), (1j * x).conj(), x.to(torch.float8_e5m2fnuz), torch._neg_view(x)]
    for tensor in unshared:
        with pytest.raises(lw.ArgumentError, match="cannot be shared"):
            copy(tensor)
    for code, call in [
        ("type-mismatch", lambda: tally(x.double())),
        ("aliased-arguments", lambda: copy(x[:3], x[1:])),
        ("aliased-arguments", lambda: copy(x, torch.ones(1).expand(4))),
    ]:
        with pytest.raises(lw.ArgumentError) as refusal:
            call()
        assert refusal.value.code == code


def test_no_tensor_is_kept():
    x = torch.ones(8)
    references = [weakref.ref(each) for each in (x, *[copy(x) for _ in range(5)])]
    del x
    lw.synchronize()
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_a_device_array_is_shared_with_pytorch(device):
    with lw.target(device):
        array = lw.zeros((2, 3), lw.bf16)
    tensor = torch.from_dlpack(array[1])
    tensor += 1.5
    np.testing.assert_array_equal(array.numpy().astype(np.float32), [[0] * 3, [1.5] * 3])


@on_a_card
def test_the_current_stream_orders_the_work():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(10**8)
        assert copy(x.add_(1)).sum().item() == 1 << 20


def test_the_example():
    assert "agree" in run_example("with_torch.py")


@torch.library.custom_op("lanewise_tests::softmax", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    return softmax(x.contiguous(), x.new_empty(x.shape))


def softmax_gradient(context, dy):
    (y,) = context.saved_tensors
    return y * (dy - (dy * y).sum(-1, keepdim=True))


operator.register_fake(lambda x: x.new_empty(x.shape))
operator.register_autograd(softmax_gradient, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output))


def test_a_custom_op_may_call_a_kernel():
    x = torch.randn(3, 5, 7).transpose(0, 1).requires_grad_()
    torch.library.opcheck(operator, (x,))
    compiled = torch.compile(lambda x: operator(2 * x), backend="aot_eager", fullgraph=True)
    assert_close(compiled(x), torch.softmax(2 * x, -1))


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_a_plain_call_under_compile():
    x = torch.randn(3, 5)
    for _ in range(3):
        assert_close(torch.compile(lambda x: softmax(2 * x) + 1, backend="eager")(x), torch.softmax(2 * x, -1) + 1)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_tensors(dtype):
    @lw.parallel
    def turn(z: lw.Array[T, n]) -> lw.Array[T, n]:
        return 1j * z.conj()

    z = torch.randn(18, dtype=getattr(torch, dtype))[::2]
    assert_close(copy(z), z)
    assert_close(turn(z), 1j * z.conj())
