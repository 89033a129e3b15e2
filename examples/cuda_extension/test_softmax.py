"""Tests a PyTorch extension's CUDA kernel with no GPU. Run it with `pytest examples/cuda_extension`."""

from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

SOURCE = Path(__file__).with_name("softmax.cu")
module = lw.load_cuda(SOURCE)


def test_the_checks_find_nothing():
    """The block comes from the launch in the source."""
    assert lw.check(module["softmax_kernel<float>"]).warnings == []


@pytest.mark.parametrize("target", ["cpu", "debug"])
@pytest.mark.parametrize(("scalar", "dtype"), [("float", np.float32), ("at::Half", np.float16)])
def test_it_agrees_with_numpy(target, scalar, dtype):
    x = np.random.default_rng(0).normal(size=(3, 300)).astype(dtype)
    y = np.empty_like(x)
    with lw.target(target):
        module[f"softmax_kernel<{scalar}>"][len(x), 128](x, y, x.shape[1])
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(axis=1, keepdims=True), rtol=8 * np.finfo(dtype).eps)


def test_a_wrong_length_is_an_error_in_the_source():
    x = np.zeros((3, 300), np.float32)
    with pytest.raises(lw.KernelError, match="out-of-bounds") as caught:
        module["softmax_kernel<float>"][3, 128](x, np.empty_like(x), 301)
    assert Path(caught.value.file).name == "softmax.cu"


def test_the_barrier_is_needed():
    broken = lw.load_cuda(source=SOURCE.read_text().replace("__syncthreads();", ""))
    with pytest.raises(lw.CompileError, match="data-race"):
        lw.check(broken["softmax_kernel<float>"])
