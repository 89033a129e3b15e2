"""Gradients under eager autograd and `torch.func`, against finite differences and PyTorch's own."""

import pytest
from support import operators as ops
from support.expect import fails

import lanewise as lw

torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
from torch.autograd import gradcheck, gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402


def tracked(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def multiplied(x, y):
    ops.multiply(x, (z := y.repeat(2))[1:5])
    return z


def one_row_by_another(x):
    rows = x.clone()
    ops.multiply(rows[0], rows[1])
    return rows


def into_a_given_out(x):
    return ops.cube(x, torch.empty_like(x))


def floats_of_summary(x):
    total, count, products = ops.summary(x)
    assert count == (x > 0).sum()
    return total, products


def of_a_record(weights, x):
    found = ops.moments(ops.Line(weights, 0.5), x)
    return found.first, found.second


FUNCTIONS = {
    "batch, number and optional": (ops.affine, [(2, 2, 3), (), (3,)]),
    "absent": (lambda x: ops.affine(x, 2.0), [(2, 3)]),
    "tuple": (floats_of_summary, [(5,)]),
    "filter": (ops.positive_squares, [(6,)]),
    "record": (of_a_record, [(4,), (4,)]),
}
KERNELS = {
    "array function": (lambda x: ops.cube(x, scale=2.0), [(4,)]),
    "kernel": (ops.bare_cube.with_vjp(ops.cube_backward_kernel), [(4,)]),
    "helper": (ops.bare_cube.with_vjp(ops.cube_backward_helper), [(4,)]),
    "launch": (ops.cube[1, 64], [(4,)]),
    "given out": (into_a_given_out, [(4,)]),
    "view of a mut": (multiplied, [(4,), (3,)]),
    "two views of one tensor": (one_row_by_another, [(2, 4)]),
    "stencil": (ops.difference, [(6,)]),
}


@pytest.mark.parametrize(("function", "shapes"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_an_array_function_in_both_modes(function, shapes):
    assert gradcheck(function, [tracked(*shape) for shape in shapes], check_forward_ad=True)


@pytest.mark.parametrize(("function", "shapes"), KERNELS.values(), ids=KERNELS)
def test_a_kernel_with_a_backward(function, shapes):
    assert gradcheck(function, [tracked(*shape) for shape in shapes])


def test_an_array_functions_own_backward_is_used():
    @lw.parallel
    def rounded(x: lw.Array[lw.f64, ops.n]) -> lw.Array[lw.f64, ops.n]:
        return lw.floor(x)

    @lw.parallel
    def straight_through(x: lw.Array[lw.f64, ops.n], dy: lw.Array[lw.f64, ops.n]) -> lw.Array[lw.f64, ops.n]:
        return dy

    (3 * rounded.with_vjp(straight_through)(x := tracked(4))).sum().backward()
    assert x.grad.tolist() == [3] * 4


def test_a_default_from_the_settings_is_used():
    @lw.kernel(threads=ops.n)
    def scaled(x: lw.Array[lw.f64, ops.n], y: lw.Out[lw.f64, ops.n], by: lw.Const[int] = 1) -> None:
        if lw.global_idx.x < ops.n:
            y[lw.global_idx.x] = by * x[lw.global_idx.x]

    assert_close(scaled.options(defaults={"by": 3})(x := tracked(4)), 3 * x)


def test_complex_numbers():
    assert gradcheck(ops.spin, [tracked(3, dtype=torch.complex128)], check_forward_ad=True)


def test_second_derivatives():
    assert gradgradcheck(ops.cube, [tracked(4)])
    assert gradgradcheck(multiplied, [tracked(4), tracked(3)])


def test_a_second_derivative_is_never_dropped():
    x = tracked(4)
    (first,) = torch.autograd.grad(KERNELS["kernel"][0](x).sum(), x, create_graph=True)
    with fails(lw.Error, "not-differentiable", "cube_backward_kernel"):
        (first + x).sum().backward()


def test_what_a_backward_does_not_cover_is_never_dropped():
    x = tracked(4)
    for total, name in ((ops.cube(x, scale=tracked()).sum(), "scale"), (ops.cube(x, 2 * x).sum(), "held before")):
        with fails(lw.Error, "not-differentiable", name):
            total.backward()


def test_a_backward_that_does_not_fit_is_refused():
    @lw.parallel
    def short(x: lw.Array[lw.f64, ops.n], scale: lw.f64, dy: lw.Array[lw.f64, ops.n]) -> lw.Array[lw.f64, 1]:
        return lw.map(lambda _: lw.sum(dy), lw.iota(1))

    for backward, code in ((short, "size-mismatch"), (ops.difference_backward, "type-mismatch")):
        with fails(lw.Error, code):
            ops.bare_cube.with_vjp(backward)(tracked(4)).sum().backward()


def test_a_changed_input_is_noticed():
    x = tracked(4) * 1
    y = ops.cube(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_gradient_belongs_to_what_the_call_captured():
    x = tracked(3, dtype=torch.float32)
    slopes = [torch.autograd.grad(y.sum(), x)[0].tolist() for y in list(ops.changing_factors(x))]
    assert slopes == [[2] * 3] * 6 + [[3] * 3] * 6


def test_a_tensor_with_no_axes_is_a_number():
    x = tracked(3).detach()
    assert_close(ops.cube(x, scale=torch.tensor(2.0)), 2 * x**3)
    assert_close(ops.affine(x, torch.tensor(2.0, dtype=x.dtype)), 2 * x**2)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func():
    x = tracked(3, 4).detach()
    assert_close(torch.vmap(ops.cube, 1)(x), x.T**3)
    assert torch.vmap(ops.cube)(x[:0]).shape == (0, 4)
    assert_close(torch.vmap(torch.func.grad(lambda row: ops.cube(row).sum()))(x), 3 * x**2)
    assert_close(torch.vmap(multiplied)(x, x[:, :3])[:, 1], x[:, 0] * x[:, 1])
    assert_close(torch.func.jacrev(ops.cube)(x[0]), torch.diag(3 * x[0] ** 2))
    assert_close(torch.func.hessian(lambda row: ops.affine(row, 3.0).sum())(x[0]), 6 * torch.eye(4, dtype=x.dtype))
    with fails(lw.Error, "not-differentiable", "forward mode"):
        torch.func.jacfwd(ops.cube)(x[0])


def test_checkpointing():
    from torch.utils.checkpoint import checkpoint

    x = tracked(4)
    checkpoint(lambda x: ops.cube(2 * x), x, use_reentrant=False).sum().backward()
    assert_close(x.grad, 24 * x.detach() ** 2)
