"""Generated CUDA needs about as many registers and SASS instructions as handwritten CUDA, when NVRTC compiles both."""

import pytest
from support.cuda.cubins import ARCHITECTURES, cost

import lanewise as lw
from benchmarks.suite import by_hand
from benchmarks.suite import kernels as suite
from lanewise import Array, Mut, Out, f32, i32, i64

n = lw.size("n")


@lw.kernel(block=256, threads=n)
def saxpy(a: f32, x: Array[f32, n], y: Mut[f32, n]) -> None:
    i = lw.global_idx.x
    if i < n:
        y[i] = a * x[i] + y[i]


SAXPY = """
extern "C" __global__ void saxpy(int n, float a, const float* __restrict__ x, float* __restrict__ y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""


@lw.kernel(block=256, threads=n)
def total(x: Array[f32, n], out: Out[f32, 1]) -> None:
    i = lw.global_idx.x
    s = lw.warp().reduce_sum(x[i] if i < n else 0.0)
    if lw.lane_idx == 0:
        lw.atomic_add(out, 0, s)


TOTAL = """
extern "C" __global__ void total(int n, const float* __restrict__ x, float* out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    float s = i < n ? x[i] : 0.0f;
    for (int offset = 16; offset > 0; offset /= 2) s += __shfl_down_sync(0xffffffffu, s, offset);
    if ((threadIdx.x & 31) == 0) atomicAdd(out, s);
}
"""


@pytest.mark.parametrize(("kernel", "written"), [(saxpy, SAXPY), (total, TOTAL)], ids=["saxpy", "total"])
def test_costs_about_as_much_as_handwritten_cuda(kernel, written):
    ours, theirs = cost(kernel.source("cuda")), cost(written)
    assert ours.registers <= 1.25 * theirs.registers
    assert len(ours.instructions) <= 1.25 * len(theirs.instructions)
    assert ours.stack_bytes == 0


@lw.kernel(block=64, grid=1)
def with_handles(x: Mut[f32, 64]) -> None:
    v = x[lw.thread_idx.x]
    evens, odds = lw.warp().diverge_even_odd()
    if evens:
        v = lw.sqrt(v)
    warp = lw.merge(evens, odds)
    large, small = warp.diverge(v > 2.0)
    if small:
        v = lw.exp(v)
    x[lw.thread_idx.x] = lw.merge(large, small).reduce_sum(v)


@lw.kernel(block=64, grid=1)
def with_ifs(x: Mut[f32, 64]) -> None:
    v = x[lw.thread_idx.x]
    if lw.lane_idx % 2 == 0:
        v = lw.sqrt(v)
    if not v > 2.0:
        v = lw.exp(v)
    x[lw.thread_idx.x] = lw.warp().reduce_sum(v)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_handles_cost_nothing(arch):
    handles, ifs = (cost(kernel.source("cuda"), arch) for kernel in (with_handles, with_ifs))
    assert handles.registers <= ifs.registers
    assert len(handles.instructions) <= len(ifs.instructions)


def test_the_reduction_instruction_is_used_where_it_is_exact():
    @lw.kernel(block=32, grid=1)
    def sums(narrow: Mut[i32, 32], wide: Mut[i64, 32]) -> None:
        t = lw.thread_idx.x
        narrow[t], wide[t] = lw.warp().reduce_sum(narrow[t]), lw.warp().reduce_sum(wide[t])

    def count(arch, mnemonic):
        return sum(name.startswith(mnemonic) for name in cost(sums.source("cuda"), arch).instructions)

    assert (count(90, "REDUX"), count(90, "SHFL")) == (1, 10)
    assert (count(75, "REDUX"), count(75, "SHFL")) == (0, 15)


@pytest.mark.parametrize(
    "name", ["dot", "histogram", "five_point", "black_scholes", "matmul", "transpose", "softmax", "offsets"]
)
def test_the_benchmarks_cost_about_as_much_as_handwritten_cuda(name):
    ours, theirs = cost(getattr(suite, name).source("cuda")), cost(by_hand.sources()[name])
    assert ours.registers <= 1.25 * theirs.registers
    assert len(ours.instructions) <= 1.25 * len(theirs.instructions)
    assert ours.stack_bytes == 0


@lw.kernel(block=128, threads=n)
def six_by_six(a: Array[f32, n, 6, 6], rows: Array[i32, n], out: Out[f32, n, 6, 6]) -> None:
    i = lw.global_idx.x
    if i < n:
        p = a[i].copy()
        for _ in range(rows[i]):
            p = lw.inv(p @ p.T + lw.eye(6))
            p[rows[i] % 6] += lw.det(p) * lw.solve(lw.cholesky(p), p[0])
        p[:3, :3] = lw.svd(p[3:, 3:]).U
        out[i] = p


def test_small_arrays_need_no_stack():
    assert cost(six_by_six.source("cuda"), 90).stack_bytes == 0
