"""The pipelined matrix product of `examples/`."""

import runpy

import numpy as np
import pytest
from support.cuda import cubins
from support.expect import close, floats
from support.pages import ROOT

import lanewise as lw

gemm = runpy.run_path(str(ROOT / "examples" / "gemm.py"))["gemm"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_product(target, dtype):
    a, b = floats(128, 128, dtype=dtype), floats(128, 256, seed=1, dtype=dtype)
    close(gemm(a, b), a.astype(np.float64) @ b.astype(np.float64))


def test_on_sm_90_it_is_tensor_cores_and_wide_copies_with_no_stack():
    a = lw.zeros((128, 128), np.float16)
    cost = cubins.cost(gemm.source("cuda", a, a))
    assert cost.stack_bytes == 0
    assert {"HMMA.16816.F32", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS.128"} <= set(cost.instructions)
