"""warp.hpp gives NumPy's answers on the harness, costs nothing, and builds with each compiler."""

import struct
from pathlib import Path

import numpy as np
import pytest
from support.cuda.cubins import ARCHITECTURES
from support.cuda.harness import HarnessFault, HostKernel
from support.cuda.headers import with_headers
from support.hip.device import compile_everywhere
from support.toolkits import NVCC, needs_nvcc, needs_rocm, run

from benchmarks.sass import cost_of
from lanewise.cli.info import INCLUDE_DIR
from lanewise.cli.main import main

KERNELS = Path(__file__).with_name("kernels.cu")
EXAMPLE = Path(__file__).parents[2] / "examples/typed_warps/rows.cu"
THREADS = 128
VALUES = np.random.default_rng(0).integers(-100, 100, THREADS, np.int32)
THREAD = np.arange(THREADS)
MACHINES = {
    "cuda": ("#define __CUDACC__", 32, 32),
    "hip": ("#define __GFX9__", 64, 64),
    "two warps in a wave": ("#define __GFX9__\n#define LANEWISE_WARP_SIZE 32", 32, 64),
}
"""For each machine: its compiler's macros, the warp size, and the hardware's number of lanes."""


@pytest.fixture(params=MACHINES)
def machine(request):
    return MACHINES[request.param]


def on_harness(defines, path, name):
    return HostKernel(f"{defines}\n{with_headers(path.read_text())}", f"::{name}", hip="GFX9" in defines)


def rows_of(machine, name):
    out = np.zeros((16, THREADS), np.int64)
    arguments = struct.pack("PP", VALUES.ctypes.data, out.ctypes.data)
    on_harness(machine[0], KERNELS, name).run((1, 1, 1), (THREADS, 1, 1), arguments, machine[2])
    return out


def masks(members, width):
    """For each thread, the mask of the lanes in its group."""
    bits = members.reshape(-1, width).astype(np.uint64) << np.arange(width, dtype=np.uint64)
    return np.repeat(bits.sum(1), width).view(np.int64)


def collected(width):
    rank = THREAD % width
    sums = np.repeat(VALUES.reshape(-1, width).sum(1), width)
    swapped = VALUES[THREAD ^ 1]
    return np.array(
        [
            rank,
            VALUES[THREAD - rank + VALUES % width],
            swapped,
            VALUES,
            VALUES[THREAD - 3 * (rank >= 3)],
            VALUES[THREAD + 3 * (rank + 3 < width)],
            VALUES,
            masks(VALUES > 0, width),
            sums,
            sums,
            (VALUES * VALUES - VALUES + 1).reshape(-1, width).cumsum(1).ravel(),
            swapped & 63,
            swapped,
        ]
    )


def test_a_whole_warp(machine):
    np.testing.assert_array_equal(rows_of(machine, "whole")[:13], collected(machine[1]))


def test_tiles_that_take_different_branches(machine):
    np.testing.assert_array_equal(rows_of(machine, "tiles")[:13], collected(8) * (THREAD // 8 % 2))


def test_nested_splits(machine):
    lanes = machine[1]
    lane, yes = THREAD % lanes, VALUES > 0
    which = np.select([yes & (lane % 2 == 0), yes & (lane < lanes // 2), yes, lane < 4], [1, 2, 3, 4], 5)
    expected = [
        which,
        masks(which == 3, lanes),
        np.where(yes, masks(yes, lanes), masks(~yes, lanes)),
        VALUES * yes,
        np.where(lane % 8 >= 4, 0xF0 << (lane & ~7), 0),
        np.repeat(VALUES.reshape(-1, 8).sum(1), 8),
    ]
    np.testing.assert_array_equal(rows_of(machine, "splits")[:6], expected)


@pytest.mark.parametrize("name", ["uses_a_taken_handle", "merges_two_splits"])
def test_what_the_types_let_through_traps(name):
    with pytest.raises(HarnessFault, match="traps"):
        rows_of(MACHINES["cuda"], name)


def test_the_example():
    table, sums = np.random.default_rng(1).integers(0, 9, (5, 77)).astype(np.float32), np.zeros(5, np.float32)
    arguments = struct.pack("iPP", 77, table.ctypes.data, sums.ctypes.data)
    on_harness(MACHINES["cuda"][0], EXAMPLE, "alternating_sums").run((5, 1, 1), (32, 1, 1), arguments)
    np.testing.assert_array_equal(sums, table[:, ::2].sum(1) - table[:, 1::2].sum(1))


HOST = """
#include <lanewise/warp.hpp>
using namespace lanewise;
int main() {
    auto [evens, odds] = Warp<All>::kernel_entry().diverge_even_odd();
    if (!evens || odds || odds.mask() != Mask(0xaaaaaaaaaaaaaaaa)) return 1;
    const Warp<All> warp = merge(std::move(odds), std::move(evens));
    return warp.reduce_sum(PerLane(2)).get() != 2 * LANEWISE_WARP_SIZE;
}
"""


@pytest.mark.parametrize("lanes", [32, 64])
def test_a_host_compiler_alone_finds_it_in_the_include_dir(lanes, tmp_path, capsys):
    assert main(["info", "--include-dir"]) == 0
    flags = "-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", f"-DLANEWISE_WARP_SIZE={lanes}"
    folder = capsys.readouterr().out.rstrip("\n")
    assert not run("g++", *flags, "-I", folder, "-x", "c++", "-", "-o", tmp_path / "host", source=HOST)
    run(tmp_path / "host")


LANE = 'int lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane));'
SAME_WORK = {
    "sum": (
        "v = warp.reduce_sum(PerLane(v)).get();",
        "for (int bit = 16; bit; bit /= 2) v += __shfl_xor_sync(~0u, v, bit);",
    ),
    "scan": (
        "v = warp.inclusive_sum(PerLane(v)).get();",
        LANE + "for (int d = 1; d < 32; d *= 2) { float u = __shfl_up_sync(~0u, v, d); if (lane >= d) v = u + v; }",
    ),
    "tile": (
        "v = warp.tile<16>().shuffle_down(PerLane(v), 2).get();",
        LANE + "v = __shfl_down_sync(0xffffu << (lane & -16), v, 2, 16);",
    ),
    "split": (
        "auto [evens, odds] = std::move(warp).diverge_even_odd(); if (evens) v = sqrtf(v);"
        "v = merge(std::move(evens), std::move(odds)).shuffle_xor(PerLane(v), 1).get();",
        LANE + "if (lane % 2 == 0) v = sqrtf(v); v = __shfl_xor_sync(~0u, v, 1);",
    ),
    "run-time split in a loop": (
        "while (Mask large = warp.ballot(v > 1).get()) { auto [yes, no] = std::move(warp).diverge_dynamic(large);"
        "if (yes) v *= 0.5f; warp = merge(std::move(yes), std::move(no)); }",
        "while (unsigned large = __ballot_sync(~0u, v > 1)) {" + LANE + "if (large >> lane & 1) v *= 0.5f; }",
    ),
}
AROUND = """
#include <lanewise/warp.hpp>
using namespace lanewise;
extern "C" __global__ void k(float* x) { %s float v = x[threadIdx.x]; %s x[threadIdx.x] = v; }
"""


@needs_nvcc
@pytest.mark.parametrize("work", SAME_WORK)
def test_nvcc_gives_the_sass_of_raw_intrinsics(work, tmp_path):
    def cost(*parts):
        (tmp_path / "k.cu").write_text(AROUND % parts)
        run(NVCC, "-std=c++20", "-arch=sm_90", "-I", INCLUDE_DIR, "-cubin", tmp_path / "k.cu", "-o", tmp_path / "k")
        return cost_of((tmp_path / "k").read_bytes())

    typed, raw = SAME_WORK[work]
    assert cost("auto warp = Warp<All>::kernel_entry();", typed) == cost("", raw)


@needs_nvcc
@pytest.mark.parametrize("path", [KERNELS, EXAMPLE], ids=lambda path: path.name)
def test_nvcc_has_no_warning(path, tmp_path):
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ARCHITECTURES]
    assert not run(NVCC, "-std=c++20", *targets, "-I", INCLUDE_DIR, "-c", path, "-o", tmp_path / "k.o")


@needs_rocm
def test_hip_builds_it():
    for code in compile_everywhere(with_headers(KERNELS.read_text()), 32):
        assert b"splits.kd" in code.read_bytes()
