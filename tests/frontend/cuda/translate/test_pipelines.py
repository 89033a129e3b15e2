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
    "thread pipeline": (
        "auto pipe = cuda::make_pipeline();",
        "pipe.producer_acquire(); if (row < n) cuda::memcpy_async(to + 4 * t, from + 4 * t, "
        "cuda::aligned_size_t<16>(16), pipe); pipe.producer_commit();",
        "if (PENDING == 1) pipe.consumer_wait(); __syncthreads();",
    ),
    "block pipeline": (
        "auto pipe = cuda::make_pipeline(block, &state);",
        "pipe.producer_acquire(); if (row < n) cuda::memcpy_async(block, to, from, 512, pipe); pipe.producer_commit();",
        "if (PENDING == 1) pipe.consumer_wait(); else block.sync();",
    ),
}


def pipeline(spelling, pending):
    source = PIPELINE
    for name, text in zip(("SETUP", "FETCH", "WAIT", "PENDING"), (*SPELLINGS[spelling], str(pending)), strict=True):
        source = source.replace(name, text)
    return lw.load_cuda(source=HEAD + source).k


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_pipeline_is_proved_and_runs(spelling):
    kernel, x, y = pipeline(spelling, 1), ints(5, 128).astype(np.float32), np.zeros(32, np.float32)
    report = lw.check(kernel, block=32, grid=1)
    assert not report.warnings and not report.unproved
    with lw.target("debug"):
        kernel[1, 32](x, y, 5)
    same(y, x[:, ::-1].reshape(5, 32, 4).sum(axis=(0, 2)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_wait_that_leaves_too_much_is_found(spelling):
    kernel = pipeline(spelling, 2)
    assert "possible-race" in [found.code for found in lw.check(kernel, block=32, grid=1).warnings]
    with lw.target("debug"), pytest.raises(lw.Error, match="may still be running"):
        kernel[1, 32](np.zeros(640, np.float32), np.zeros(32, np.float32), 5)


def test_a_pipeline_runs_on_every_target(target):
    x, y = ints(5, 128).astype(np.float32), np.zeros(32, np.float32)
    pipeline("predicate", 1)[1, 32](x, y, 5)
    same(y, x[:, ::-1].reshape(5, 32, 4).sum(axis=(0, 2)))


def rotation(first="grid.sync();", guard=""):
    source = f"""
    __global__ void k(int* x, int steps) {{
        cg::grid_group grid = cg::this_grid();
        const int i = grid.thread_rank();
        {guard}
        for (int step = 0; step < steps; ++step) {{
            const int v = x[(i + 32) % 96];
            {first}
            x[i] = v;
            cg::sync(grid);
        }}
    }}"""
    return lw.load_cuda(source=HEAD + source).k


def test_a_grid_barrier_is_proved_and_runs(target):
    report = lw.check(kernel := rotation(), block=32, grid=3)
    assert not report.warnings and not report.unproved
    kernel[3, 32](x := ints(96), 4)
    same(x, np.roll(ints(96), -4 * 32))


def test_faults_around_a_grid_barrier_are_found():
    assert lw.check(rotation(first="__syncthreads();"), block=32, grid=3).warnings[0].code == "possible-race"
    with fails(lw.CompileError, "divergent-barrier"):
        lw.check(rotation(guard="if (blockIdx.x > 0) grid.sync();"), block=32, grid=3)


def test_a_thread_that_returns_before_a_grid_barrier_is_caught(host_target):
    with fails(lw.KernelError, "divergent-barrier", "has returned"):
        rotation(guard="if (threadIdx.x == 7) return;")[3, 32](ints(96), 1)
