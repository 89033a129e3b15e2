"""An array function's source is one file that compiles."""

import pytest
from support.cuda.cubins import cubin, sections_of
from support.hip.device import compile_everywhere
from support.toolkits import needs_rocm

import lanewise as lw
from lanewise import Array, f32, f64

n, k = lw.sizes("n k")


@lw.parallel
def positives(x: Array[f32, n]) -> tuple[Array[f32, lw.some(k)], f32]:
    return lw.sort(lw.filter(lambda v: v > 0, x)), lw.sum(x)


def test_cuda():
    source = positives.source("cuda")
    entries = [name for name in sections_of(cubin(source)) if name.startswith(".text.")]
    assert len(entries) == source.count("__global__") > 1


@needs_rocm
@pytest.mark.parametrize("lanes", [32, 64])
def test_hip(lanes):
    with lw.target(warp_size=lanes):
        assert len(compile_everywhere(positives.source("hip"), lanes)) == (3 if lanes == 32 else 2)


@lw.parallel
def in_the_band(x: Array[f32, n]) -> Array[f32, lw.some(k)]:
    return lw.filter(lambda v: (v * v + v) * v - 1 > 0 and (f64(v) * v + v) * v - 9 < 0, x)


@needs_rocm
def test_hip_has_arithmetic_that_is_never_fused():
    """A filter evaluates its predicate in two kernels, which must round alike."""
    source = in_the_band.source("hip")
    assert all(f"lw_unfused_{name}(" in source for name in ("add", "sub", "mul"))
    assert len(compile_everywhere(source, 32)) == 3
