"""Asynchronous copies and grid barriers in CUDA C++: each spelling runs, and its faults are found."""

import numpy as np
import pytest
from support.expect import fails, ints, same

import lanewise as lw

HEAD = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

__device__ void cp16(void* to, const void* from, bool wanted) {
    unsigned address = __cvta_generic_to_shared(to);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global.L2::128B [%1], [%2], %3; }"
                 :: "r"((int)wanted), "r"(address), "l"(from), "n"(16));
}
__device__ void cp16_or_zeros(void* to, const void* from, bool wanted) {
    unsigned address;
    asm("{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }" : "=r"(address) : "l"(to));
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;\n" :: "r"(address), "l"(from), "r"(wanted ? 16 : 0));
}
template <int N> __device__ void wait_group() { asm volatile("cp.async.wait_group %0;\n" :: "n"(N)); }
"""
PIPELINE = """
__global__ void k(const float* x, float* y, int n) {
    __shared__ __align__(16) float s[3][128];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 3> state;
    const int t = threadIdx.x;
    auto block = cg::this_thread_block();
    SETUP
    auto fetch = [&](int row) { float* to = s[row % 3]; const float* from = x + row * 128; FETCH };
    fetch(0), fetch(1);
    float sum = 0;
    for (int row = 0; row < n; ++row) {
        WAIT
        fetch(row + 2);
        for (int j = 0; j < 4; ++j) sum += s[row % 3][127 - 4 * t - j];
    }
    y[t] = sum;
}
"""
COMMIT = 'asm volatile("cp.async.commit_group;\\n" ::);'
SPELLINGS = {
    "primitives": (
        "",
        "if (row < n) __pipeline_memcpy_async(to + 4 * t, from + 4 * t, 16); __pipeline_commit();",
        "__pipeline_wait_prior(PENDING); __syncthreads();",
    ),
    "predicate": ("", f"cp16(to + 4 * t, from + 4 * t, row < n); {COMMIT}", "wait_group<PENDING>(); __syncthreads();"),
    "zeros": (
        "",
        f"cp16_or_zeros(to + 4 * t, from + 4 * t, row < n); {COMMIT}",
        "wait_group<PENDING>(); __syncthreads();",
    ),
    "group": ("", "cg::memcpy_async(block, to, from, row < n ? 512 : 0);", "cg::wait_prior<PENDING>(block);"),
    "thread_pipeline": (
        "auto pipe = cuda::make_pipeline();",
        "pipe.producer_acquire(); if (row < n) cuda::memcpy_async(to + 4 * t, from + 4 * t, "
        "cuda::aligned_size_t<16>(16), pipe); pipe.producer_commit();",
        "if (PENDING == 1) pipe.consumer_wait(); __syncthreads();",
    ),
    "block_pipeline": (
        "auto pipe = cuda::make_pipeline(block, &state);",
        "pipe.producer_acquire(); if (row < n) cuda::memcpy_async(block, to, from, 512, pipe); pipe.producer_commit();",
        "if (PENDING == 1) pipe.consumer_wait(); else block.sync();",
    ),
}


ROTATION = """
__global__ void k(int* x, int steps) {
    cg::grid_group grid = cg::this_grid();
    const int i = grid.thread_rank();
    GUARD
    for (int step = 0; step < steps; ++step) {
        const int v = x[(i + 32) % 96];
        FIRST
        x[i] = v;
        cg::sync(grid);
    }
}
"""
ROTATIONS = {
    "right": ("", "grid.sync();"),
    "racing": ("", "__syncthreads();"),
    "divergent": ("if (blockIdx.x > 0) grid.sync();", "grid.sync();"),
    "returning": ("if (threadIdx.x == 7) return;", "grid.sync();"),
}


def filled(source, name, **parts):
    for hole, text in parts.items():
        source = source.replace(hole, text)
    return source.replace("void k(", f"void {name}(")


@pytest.fixture(scope="module")
def kernels():
    """One file holds them all, since parsing takes longer than checking."""
    sources = [filled(ROTATION, name, GUARD=guard, FIRST=first) for name, (guard, first) in ROTATIONS.items()]
    for name, (setup, fetch, wait) in SPELLINGS.items():
        sources += [filled(PIPELINE, name + n, SETUP=setup, FETCH=fetch, WAIT=wait, PENDING=n) for n in "12"]
    return lw.load_cuda(source=HEAD + "".join(sources))


def assert_proved(kernel, grid):
    report = lw.check(kernel, block=32, grid=grid)
    assert not report.warnings and not report.unproved


def assert_sums(kernel):
    x, y = ints(5, 128).astype(np.float32), np.zeros(32, np.float32)
    kernel[1, 32](x, y, 5)
    same(y, x[:, ::-1].reshape(5, 32, 4).sum(axis=(0, 2)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_pipeline_is_proved_and_runs(kernels, spelling):
    assert_proved(kernels[f"{spelling}1"], 1)
    with lw.target("debug"):
        assert_sums(kernels[f"{spelling}1"])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_wait_that_leaves_too_much_is_found(kernels, spelling):
    with lw.target("debug"), pytest.warns(lw.CheckWarning, match="may still be running"):
        with fails(lw.KernelError, "data-race", "may still be running"):
            assert_sums(kernels[f"{spelling}2"])


def test_a_pipeline_runs_on_every_target(kernels, target):
    assert_sums(kernels.predicate1)


def test_a_grid_barrier_is_proved_and_runs(kernels, target):
    assert_proved(kernels.right, 3)
    kernels.right[3, 32](x := ints(96), 4)
    same(x, np.roll(ints(96), -4 * 32))


def test_faults_around_a_grid_barrier_are_found(kernels):
    assert lw.check(kernels.racing, block=32, grid=3).warnings[0].code == "possible-race"
    with fails(lw.CompileError, "divergent-barrier"):
        lw.check(kernels.divergent, block=32, grid=3)


def test_a_thread_that_returns_before_a_grid_barrier_is_caught(kernels, host_target):
    with fails(lw.KernelError, "divergent-barrier", "has returned"):
        kernels.returning[3, 32](ints(96), 1)
