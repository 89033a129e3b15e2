"""The softmax of norms.py on JAX's arrays: called directly, and under `jax.jit` and `jax.grad`."""

import jax
import norms
import numpy as np


def attention(softmax, x: jax.Array) -> jax.Array:
    return (softmax(x @ x.T / 4) @ x).sum()


if __name__ == "__main__":
    x = jax.random.normal(jax.random.key(0), (8, 16))
    np.testing.assert_allclose(norms.softmax(x), jax.nn.softmax(x), rtol=1e-5)
    gradient = jax.jit(jax.grad(attention, argnums=1), static_argnums=0)
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(gradient(norms.softmax, x), gradient(jax.nn.softmax, x), rtol=1e-4, atol=1e-5)
    print(f"softmax and its gradient agree with JAX's on {x.device}")
