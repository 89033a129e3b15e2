import numpy as np
import pytest
from support.frameworks import add_to, check_other_definitions, copy, run_example, tally

import lanewise as lw
from examples.frameworks.norms import softmax

jax = pytest.importorskip("jax", reason="`make test-frameworks` runs it")
jnp = jax.numpy


@pytest.mark.parametrize("name", "bool int8 int16 int32 uint8 uint32 float16 bfloat16 float32 complex64".split())
def test_an_out_is_a_jax_array_of_each_type(name):
    x = jnp.arange(50).astype(name)
    y = copy(x)
    assert isinstance(y, jax.Array) and (y.dtype, y.device, y.tolist()) == (x.dtype, x.device, x.tolist())


def test_outs_are_new_memory_and_keep_64_bits():
    results = [tally(jnp.ones(count)) for count in (0, 40, 40, 7)]
    assert [(counted.item(), total.item()) for counted, total in results] == [(k << 32, k) for k in (0, 40, 40, 7)]
    assert not jnp.zeros(1).any()


def test_array_functions_and_stencils():
    check_other_definitions(jnp.array, jax.Array)


def test_arrays_are_read_only():
    x, y = jnp.ones((2, 2)), jnp.ones((2, 2))
    for call in (lambda: add_to(x, y), lambda: copy(x[0], y[0])):
        with pytest.raises(lw.ArgumentError, match="JAX") as refusal:
            call()
        assert refusal.value.code == "read-only-argument"
    assert (y == 1).all()


def test_a_kernel_waits_for_what_jax_is_still_computing():
    x = jnp.ones((1000, 1000))
    np.testing.assert_allclose(softmax((x @ x @ x * 0).reshape(10, 100, 1000)) + 1, np.full((10, 100, 1000), 1.001))


def test_what_has_no_memory_is_refused():
    deleted = jnp.ones(4)
    deleted.delete()
    with pytest.raises(lw.ArgumentError, match="deleted"):
        copy(deleted)


def test_a_device_array_is_offered_to_jax():
    np.testing.assert_array_equal(jnp.from_dlpack(lw.to_device(np.arange(5, dtype=np.int32))), np.arange(5))


def test_the_example():
    assert "agree" in run_example("with_jax.py")
