"""The examples' kernels and `lw.batch`, with no framework."""

import numpy as np
import pytest
import scipy.special

import lanewise as lw
from examples.frameworks.norms import rms_norm, softmax

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(70,), (2, 3, 33), (2, 0, 5)], ids=str)
def test_any_rank(target, shape):
    x, weight = RANDOM.normal(0, 30, shape).astype(np.float32), RANDOM.random(shape[-1], np.float32)
    np.testing.assert_allclose(softmax(x), scipy.special.softmax(x, -1), 1e-5, 1e-30, strict=True)
    np.testing.assert_allclose(rms_norm(x, weight), x / np.sqrt(np.mean(x * x, -1, keepdims=True)) * weight, 1e-5)


def test_leading_axes_are_taken_as_one_only_where_no_copy_is_needed():
    x, y = RANDOM.random((4, 6, 8), np.float32), np.zeros((4, 6, 8), np.float32)
    assert softmax(x[:, ::2, :5], y[:, 1::2, 3:]).base is y
    np.testing.assert_allclose(y[:, 1::2, 3:], scipy.special.softmax(x[:, ::2, :5], -1), 1e-5)
    assert not y[:, ::2].any()
    with pytest.raises(lw.ArgumentError, match="make it contiguous"):
        softmax(x[:, :5])
