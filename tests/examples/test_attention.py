"""The flash attention of `examples/`."""

import runpy

import ml_dtypes
import numpy as np
from support.cuda import cubins
from support.pages import ROOT

import lanewise as lw

example = runpy.run_path(str(ROOT / "examples" / "attention.py"))
attention, with_numpy = example["attention"], example["with_numpy"]


def compare(heads, length, width, causal, dtype=np.float16, atol=3e-3):
    q, k, v = np.random.default_rng(length).normal(size=(3, heads, length, width)).astype(dtype)
    found = attention(q, k, v, causal=causal)
    np.testing.assert_allclose(found.astype(np.float64), with_numpy(q, k, v, causal), atol=atol)


def test_causal_attention_of_any_length(target):
    compare(2, 131, 64, True)
    compare(1, 1, 64, True)


def test_a_wide_head_that_sees_every_key(target):
    compare(1, 70, 144, False, ml_dtypes.bfloat16, atol=2e-2)


def test_on_sm_90_it_is_tensor_cores_and_wide_copies_with_no_stack():
    x = lw.zeros((1, 128, 64), np.float16)
    cost = cubins.cost(attention.source("cuda", x, x, x, causal=True))
    assert cost.stack_bytes == 0
    assert {"HMMA.16816.F32", "LDSM.16.M88.4", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS.128"} <= set(cost.instructions)


def test_warps_of_64_lanes():
    with lw.target("debug", warp_size=64):
        compare(1, 70, 64, True)
