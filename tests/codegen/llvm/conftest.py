import pytest

import lanewise as lw
from lanewise.codegen.llvm.machine import AVX2, CpuModel, host
from lanewise.devices.registry import CPU

EARLY_ZEN = CpuModel(AVX2.triple, AVX2.cpu, f"{AVX2.features},+sse4a")
SUBSETS = {"avx2": AVX2, "sse4a": EARLY_ZEN, "sse2": CpuModel(AVX2.triple, "x86-64", "+sse2")}
"""Subsets of x86. SSE2 has no masked, gather or compress instructions, so it runs the same paths as AArch64."""


@pytest.fixture(params=["host", *SUBSETS])
def machine(request, monkeypatch):
    """Runs `cpu` with a subset of the processor's instructions. A kernel must not be compiled yet: use `.options()`.

    On AVX2 every array counts as huge, because the code for huge arrays has the most paths.
    """
    if request.param in SUBSETS:
        if not host().has(request.param):
            pytest.skip(f"this processor has no {request.param}")
        monkeypatch.setattr(CPU.device(), "machine", SUBSETS[request.param])
    if request.param in ("avx2", "sse4a"):
        monkeypatch.setattr("lanewise.runtime.placement.HUGE_BYTES", 0)
    with lw.target("cpu"):
        yield CPU.device().machine
