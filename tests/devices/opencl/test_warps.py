"""Each scheme for warps, the self-test of sub-groups, and random kernels."""

import os

import numpy as np
import pytest
from fuzz.kernels import random_kernel
from fuzz.trials import try_kernel
from support import warp_schemes
from support.expect import fails, ints, same
from support.targets import with_device

import lanewise as lw
from lanewise import Array, Mut, Out, i32
from lanewise.devices.opencl import sub_groups
from lanewise.lower.opencl import waits

n = lw.size("n")


@pytest.mark.parametrize("kernel", warp_schemes.EXPECTED, ids=lambda kernel: kernel.name)
def test_each_scheme(kernel):
    x = ints(128)
    same(kernel(x), warp_schemes.EXPECTED[kernel](x))


def test_sub_groups_are_trusted_only_if_they_give_the_right_answers(device, monkeypatch):
    assert device.has_sub_groups == device.queue.device.platform.name.startswith("Intel")
    monkeypatch.setattr(sub_groups, "PROBE", sub_groups.PROBE.replace("(t + 5) % 32", "(t + 5) % 16"))
    assert not sub_groups.sub_groups_work(device.queue)


def test_sub_groups_as_a_gpu_uses_them(device, monkeypatch):
    if not device.has_sub_groups:
        pytest.skip("it has no sub-groups")
    monkeypatch.setattr("lanewise.devices.opencl.device.is_gpu", lambda _: True)
    monkeypatch.setattr(device, "fingerprint", lambda: "as a GPU")
    same(warp_schemes.all_reach.options()(ints(128)), warp_schemes.EXPECTED[warp_schemes.all_reach](ints(128)))


def test_a_failure_names_the_thread_of_the_source():
    @lw.kernel(block=(8, 4, 2), grid=(3, 2))
    def reads(x: Array[i32, n], out: Mut[i32, 1]) -> None:
        if lw.warp().any(lw.thread_idx.z == 1):
            lanes = lw.warp().ballot(lw.thread_idx.y == 2).count()
            if (lw.global_idx.x, lw.global_idx.y) == (21, 6):
                lw.atomic_add(out, 0, x[lanes])

    with fails(lw.KernelError, "out-of-bounds") as caught:
        reads(ints(8), np.zeros(1, np.int32))
    assert (caught.value.thread, caught.value.block) == ((5, 2, 1), (2, 1, 0))


def test_cudas_threads_may_return_before_a_barrier():
    source = """
    __global__ void pairs(int count, const int* x, int* out) {
        __shared__ int staged[64];
        const int t = threadIdx.x;
        if (t >= count) return;
        staged[t] = x[t];
        const int present = __syncthreads_count(1);
        out[t] = staged[count - 1 - t] + present + __popc(__ballot_sync(0xffffffff, true));
    }"""
    x, out = ints(40), np.zeros(40, np.int32)
    lw.load_cuda(source=source).pairs[1, 64](40, x, out)
    same(out, x[::-1] + 40 + np.repeat([32, 8], [32, 8]))


def test_an_endless_wait_is_a_deadlock(monkeypatch):
    monkeypatch.setattr(waits, "MOST_POLLS", 1000)

    @lw.kernel(block=1, grid=1, allow=["deadlock"])
    def waits_for_ever(flag: Out[i32, 1]) -> None:
        while lw.atomic_load(flag, 0) == 0:
            pass
        lw.atomic_store(flag, 0, 2)

    with fails(lw.KernelError, "deadlock", "waited too long"):
        waits_for_ever()


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANEWISE_TEST_SEEDS", "8"))))
def test_random_kernels(seed):
    source, _ = random_kernel(seed)
    outcome = try_kernel(source, [with_device("opencl")])
    assert not outcome.is_fault, f"{outcome.summary}\n{outcome.detail}\n{source}"
