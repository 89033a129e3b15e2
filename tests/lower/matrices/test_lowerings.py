"""Each target's way to multiply a warp's matrices."""

import re
from unittest import mock

import pytest
from support.cuda.target import cuda_target
from support.hip.device import hip_as_cpu
from support.matrices import check_attention, check_every_operand, every_operand

import lanewise as lw
from lanewise import bf16, f16, f32, i8
from lanewise.devices.cuda.device import CudaDevice
from lanewise.lower.matrices.layouts import Layout


def calls(kernel):
    return set(re.findall(r"lw_((?:mma|ldmatrix)\w+)\(", kernel.source("cuda").partition("__global__")[2]))


def test_shared_factors_are_loaded_by_ldmatrix():
    loads = {f"ldmatrix{way}_x{count}" for way in ("", "_trans") for count in (2, 4)}
    assert calls(every_operand(f16)) == {"mma_f16_k16", *loads}
    assert calls(every_operand(i8)) == {"mma_i8_k16", "mma_i8_k32", "ldmatrix_x1", "ldmatrix_x2", "ldmatrix_x4"}
    assert calls(every_operand(f32)) == set()


def test_cuda_notices_a_wrong_layout(gpu, monkeypatch):
    monkeypatch.setattr(Layout, "column", lambda _, lane, j: lane % 4 + 4 * j)
    monkeypatch.setattr("lanewise.runtime.cache.load_or_make", lambda _, make: make())
    with lw.target("cuda"), pytest.raises(AssertionError, match="Mismatched"):
        check_attention()


@pytest.mark.parametrize("T", [f16, bf16, i8], ids=str)
def test_sm_75(T):
    with cuda_target() as driver, lw.target("cuda"):
        if driver is None:
            pytest.skip("a real card cannot pass for an older one")
        with mock.patch.object(CudaDevice(0).queue.context, "arch", 75), mock.patch.object(driver, "arch", 75):
            check_every_operand(T)


@pytest.mark.parametrize("lanes", [32, 64])
def test_a_gpu_without_tensor_cores(lanes):
    with hip_as_cpu(), lw.target("cpu", warp_size=lanes):
        check_every_operand(i8 if lanes == 32 else bf16, lanes)
        check_attention(lanes)
