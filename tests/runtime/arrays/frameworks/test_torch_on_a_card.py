"""What only PyTorch's own allocator and graph capture can show."""

import gc

import pytest
from support.frameworks import ON_A_CARD, copy

import lanewise as lw

torch = pytest.importorskip("torch", reason="`make gpu-test` runs it")
pytestmark = pytest.mark.skipif(not ON_A_CARD, reason="`make gpu-test` runs it")


def test_launches_in_flight_hold_no_tensors():
    x = copy(torch.ones(1 << 20, device="cuda"))
    lw.synchronize()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(10**9)
    for _ in range(40):
        x = copy(x)
    assert torch.cuda.memory_allocated() <= before + x.nbytes
    assert x.sum().item() == 1 << 20


def test_a_capture_survives_the_collection_of_arrays_and_kernels():
    kernel, x, graph = copy.options(block=64), torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    dropped = [kernel, kernel(lw.zeros(8, lw.f32)), lw.zeros(1 << 29, lw.f32)]
    del kernel
    x.add_(1)
    lw.synchronize()
    with torch.cuda.graph(graph):
        dropped.clear()
        gc.collect()
        x.add_(1)
    graph.replay()
    assert x.tolist() == [3] * 8
