"""What only PyTorch's own allocator and graph capture can show."""

import gc

import pytest
from support.frameworks import ON_A_CARD, add_to, copy, tally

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


@pytest.mark.parametrize("calls_before", [1, 4])
def test_plain_calls_are_captured_and_replayed(calls_before):
    x, y, graph = torch.ones(8, 5, device="cuda"), torch.zeros(8, 5, device="cuda"), torch.cuda.CUDAGraph()
    add, count = add_to.options(), tally.options()
    for _ in range(calls_before):
        add(x, y), count(y.view(-1))
    with torch.cuda.graph(graph):
        add(x, y)
        _, total = count(y.view(-1))
    del add, count
    gc.collect()
    for turn in (1, 2):
        graph.replay()
        lw.synchronize()
        assert total.item() == 40 * (calls_before + turn)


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
