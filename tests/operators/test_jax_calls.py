"""A plain call under JAX's transformations, against JAX's own functions."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import operators as ops
from support.expect import fails
from support.frameworks import add_to, copy, tally

import lanewise as lw
from lanewise import Array, f32

jax = pytest.importorskip("jax", reason="`make test-frameworks` runs it")
jnp = jax.numpy
chain = lw.Sequence({"x": Array[f32, ops.n]}, [lw.step(copy, x="x", y="y")], ["y"])


def numbers(*shape, dtype=np.float32):
    return jnp.asarray(np.random.default_rng(0).normal(size=shape).astype(dtype))


def close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6, strict=True), ours, theirs)


def of_a_record(x):
    found = ops.moments(ops.Line(x, 0.5), x)
    return found.first + found.second


DIFFERENTIABLE = {
    "kernel": (lambda x: ops.cube(x, scale=2.0), lambda x: 2 * x**3),
    "launch": (ops.cube[1, 64], lambda x: x**3),
    "stencil": (ops.difference, lambda x: jnp.pad(x[2:] - x[:-2], 1)),
    "batch": (lambda x: ops.affine(jnp.tile(x, (2, 3, 1)), x[0], x), lambda x: jnp.tile(x[0] * x * x + x, (2, 3, 1))),
    "tuple": (lambda x: (y := ops.summary(x))[0] * y[1] + y[2], lambda x: x @ x * (x > 0).sum() + x[1:] * x[:-1]),
    "record": (of_a_record, lambda x: ((y := x**2 + 0.5) + y * y).sum()),
    "complex": (
        lambda x: ops.spin(x + 1j * x[::-1]).imag,
        lambda x: (1j * (z := x + 1j * x[::-1]) * z + z.conj()).imag,
    ),
}


@pytest.mark.parametrize(("ours", "theirs"), DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_values_and_gradients(ours, theirs):
    def both(function):
        return jax.value_and_grad(lambda x: jnp.sin(function(x)).sum())

    with jax.enable_x64(True):
        x = numbers(5, dtype=np.float64)
        close(jax.jit(ours)(x), theirs(x))
        close(both(ours)(x), expected := both(theirs)(x))
        close(jax.jit(both(ours))(x), expected)


def test_the_callback_gets_buffers():
    text = jax.jit(copy).lower(numbers(4)).as_text()
    assert "xla_buffer_python_cpu_callback" in text


def test_on_a_gpu_the_callback_uses_xlas_buffers_and_stream(gpu, monkeypatch):
    """JAX has no GPU here, so `lw.DeviceArray`s stand for its buffers."""
    from support.cuda.handles import new_streams

    from lanewise.operators import jax_calls

    callbacks, real = [], jax_calls.buffer_callback
    monkeypatch.setattr(
        jax_calls, "buffer_callback", lambda f, *args, **rest: callbacks.append(f) or real(f, *args, **rest)
    )
    x = np.arange(5, dtype=np.float32)
    jax.eval_shape(lambda x, a: (tally.options()(x), ops.summary.options()(x), ops.cube.options()(x, scale=a)), x, x[0])
    expected = [[[5 << 32], [10]], [30, 4, [0, 2, 6, 12]], [2 * x**3]]
    types = [["int64", "float32"], ["float32", "int64", "float32"], ["float32"]]
    for callback, wanted, dtypes, numbers in zip(callbacks, expected, types, [[], [], [2]], strict=True):
        with lw.target("cuda"):
            inputs = [lw.to_device(np.asarray(each, np.float32)) for each in (x, *numbers)]
            outputs = [lw.to_device(np.full(np.shape(it), 7, dtype)) for it, dtype in zip(wanted, dtypes, strict=True)]
        with new_streams(1) as (stream,):
            callback(SimpleNamespace(stream=int(stream)), outputs, *inputs)
            with lw.stream(stream):
                assert [each.numpy().tolist() for each in outputs] == [np.asarray(it).tolist() for it in wanted]


def test_vmap_scan_and_second_derivatives():
    x = numbers(3, 4)
    close(jax.jit(jax.vmap(jax.grad(lambda row: ops.cube(row).sum())))(x), 3 * x**2)
    close(jax.vmap(lambda a: ops.affine(x, a))(x[0]), x[0, :, None, None] * x * x)
    close(jax.jacrev(jax.jacrev(lambda row: ops.cube(row).sum()))(x[0]), jnp.diag(6 * x[0]))

    def scanned(cube):
        return jax.grad(lambda x: jax.lax.scan(lambda total, row: (cube(row + total / 9), 0), x[0], x)[0].sum())(x)

    close(scanned(jax.checkpoint(ops.cube)), scanned(lambda x: x**3))


def test_outs_start_as_zeros_and_keep_64_bits():
    function = jax.jit(tally)
    for _ in range(4):
        count, total = function(jnp.ones(40))
        assert (count.item(), total.item()) == (40 << 32, 40)


def test_other_arguments():
    x, table = numbers(4), np.arange(4, dtype=np.float32)
    close(jax.jit(lambda x: chain.run(x=x))(x), {"y": x})
    close(jax.jit(lambda x: ops.mapped(ops.doubled, x))(x), 2 * x)
    close(jax.jit(lambda a: ops.affine(x, a, table))(2.0), 2 * x * x + table)
    close(jax.jit(lambda a: a * copy(x))(2.0), 2 * x)
    close(jax.jit(lambda x, k: ops.repeat(x, 4, ops.Sign.PLUS, f32, first=k))(x, 1), jnp.roll(x, -1))
    close(jax.grad(lambda a: ops.affine(table, a).sum())(2.0), (table**2).sum())
    close(ops.affine(x, x[0]), x[0] * x * x)
    close(jax.jit(copy)(x[:0]), x[:0])
    assert jax.jit(copy)(x.astype("bfloat16")).tolist() == x.astype("bfloat16").tolist()


def test_a_traced_call_keeps_what_it_captured():
    x, factors = numbers(3), jnp.repeat(jnp.array([2.0, 3.0]), 6)

    def function(x):
        return jnp.stack([y[0] for y in ops.changing_factors(x)])

    close(jax.jit(function)(x), factors * x[0])
    close(jax.vjp(function, x)[1](jnp.arange(12.0))[0][0], factors @ jnp.arange(12.0))


def test_a_traced_sequence_keeps_what_its_steps_captured(monkeypatch):
    x, sequence = numbers(3), ops.amplifying_sequence()

    def function(x):
        found = []
        for factor in (2.0, 3.0):
            monkeypatch.setattr(ops, "GAIN", factor)
            monkeypatch.setattr(ops.SETTINGS, "gain", 5.0)
            found.append(sequence.run(x=x)["y"])
        return found

    traced = jax.jit(function)
    close(traced(x), [20 * x, 45 * x])
    ops.SETTINGS.gain = 7.0
    close(traced(x), [20 * x, 45 * x])
    close(sequence.run(x=x)["y"], 63 * x)


def test_shard_map_sums_the_gradient_of_what_devices_share():
    def total(function):
        mesh, split, whole = jax.make_mesh((1,), ("d",), axis_types=(jax.sharding.AxisType.Auto,)), jax.P("d"), jax.P()
        summed = jax.shard_map(
            lambda x, a: jax.lax.psum(function(x, a).sum(), "d"), mesh=mesh, in_specs=(split, whole), out_specs=whole
        )
        return jax.jit(jax.grad(summed, (0, 1)))

    x = numbers(4)
    close(total(ops.affine)(x, x[0]), total(lambda x, a: a * x * x)(x, x[0]))


def test_every_target(target):
    close(jax.jit(jax.grad(lambda x: ops.cube(x).sum()))(x := numbers(4)), 3 * x * x)


def test_a_gradient_is_never_dropped():
    x = numbers(4)
    for function in (copy, lambda x: ops.cube(x, scale=x[0]), lambda x: chain.run(x=x)["y"]):
        with fails(lw.Error, "not-differentiable"):
            jax.grad(lambda x: (x + function(x)).sum())(x)  # noqa: B023
    close(jax.grad(lambda x: (x + copy(jax.lax.stop_gradient(x))).sum())(x), jnp.ones(4))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(ops.cube)(x)


def test_what_jax_cannot_hold_is_refused():
    x = numbers(2, 2)
    with fails(lw.ArgumentError, "read-only-argument"):
        jax.jit(add_to)(x, x + 1)
    with fails(lw.ArgumentError, "unsupported", "JAX"):
        jax.jit(lambda x: add_to(x, np.zeros((2, 2), np.float32)))(x)
    with fails(lw.ArgumentError, "unsupported", "static_argnames"):
        jax.jit(lambda count: ops.repeat(x[0], count, ops.Sign.PLUS, f32))(3)
    with fails(lw.ArgumentError, "size-mismatch"):
        jax.jit(lambda x: ops.affine(x, 1.0, jnp.ones(3)))(x)
    with jax.enable_x64(True), fails(lw.Error, "unsupported", "only the data tell"):
        jax.jit(ops.positive_squares)(numbers(4, dtype=np.float64))


def test_a_failed_check_is_raised():
    @lw.parallel
    def first(x: Array[f32, ops.n]) -> f32:
        return x[0]

    with pytest.raises(jax.errors.JaxRuntimeError, match="out-of-bounds"):
        jax.jit(first)(numbers(0)).block_until_ready()


def test_a_pure_callback_still_works():
    x = numbers(4)
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    close(jax.jit(lambda x: jax.pure_callback(lambda x: copy(np.asarray(x)), shape, x))(x), x)
