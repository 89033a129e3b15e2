"""The OpenCL C that is emitted. `make test-opencl` runs it."""

import re
from dataclasses import replace

import pytest
from support import warp_schemes as schemes
from support.expect import fails

import lanewise as lw
from benchmarks.suite import kernels
from lanewise import Array, Out, f32, i32
from lanewise.codegen.cxx.source import kernel_source
from lanewise.definitions.sources import compilation_for
from lanewise.devices.registry import OPENCL
from lanewise.lower.opencl import passes_for
from lanewise.lower.opencl.features import Features

n = lw.size("n")


def source_with(kernel, **features):
    compilation, layout = compilation_for(kernel, 32, (), {})
    target = replace(OPENCL, passes=lambda: passes_for(Features(**features)))
    return kernel_source(compilation.lowered(target, layout), OPENCL.dialect())


@pytest.mark.parametrize(
    ("kernel", "block", "is_predicated"),
    [
        (schemes.all_reach, "(16, 4, 1)", False),
        (schemes.independent, "(32, 1, 1)", False),
        (schemes.tied, "(64, 1, 1)", True),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_the_cheapest_scheme_is_chosen(kernel, block, is_predicated):
    source = kernel.source("opencl")
    assert f"reqd_work_group_size{block}" in source and "sub_group" not in source
    assert ("parked" in source) == is_predicated


def test_sub_groups_need_no_barrier():
    for kernel in (schemes.all_reach, schemes.independent):
        source = source_with(kernel, has_sub_groups=lambda: True)
        assert "intel_reqd_sub_group_size(32)" in source and not re.search("barrier|parked", source)
    on_a_cpu = source_with(schemes.all_reach, has_sub_groups=lambda: True, is_gpu=False)
    assert "sub_group_barrier" in on_a_cpu and "sub_group_shuffle" not in on_a_cpu


def test_a_sub_groups_own_lane_number_is_used():
    assert "(int)get_sub_group_local_id() == 0" in source_with(kernels.total, has_sub_groups=lambda: True)


def test_barriers_become_unconditional_only_for_a_compiler_that_needs_it():
    def nested(source):
        return len(re.findall(r"(?m)^ {8,}barrier", source))

    assert nested(source_with(schemes.skips_barriers)) == 20
    assert nested(source_with(schemes.skips_barriers, may_skip_barriers=False)) == 0


def test_the_drivers_function_is_used_only_if_it_is_accurate_enough():
    @lw.kernel(threads=n)
    def maths(x: Array[f32, n], out: Out[f32, n]) -> None:
        i = lw.global_idx.x
        if i < n:
            out[i] = lw.sin(x[i]) + lw.erf(x[i]) + lw.hypot(x[i], 2.0) + lw.asinh(x[i])

    exact, fast = maths.source("opencl"), maths.options(fast_math=True).source("opencl")
    assert "sin(" in exact and "erf(" not in exact and "(float)asinh(" in exact and "erf(" in fast
    assert "double" not in fast and "double" not in source_with(maths, has_f64=False)


def test_a_wait_within_the_block_is_refused():
    @lw.kernel(block=64, grid=1)
    def waits(out: Out[i32, 64]) -> None:
        flag = lw.shared(i32, 1)
        lw.atomic_store(flag, 0, 0)
        lw.sync_threads()
        if lw.warp_idx == 1:
            lw.atomic_store(flag, 0, 1)
        while lw.atomic_load(flag, 0) == 0:
            pass
        out[lw.thread_idx.x] = 1

    with fails(lw.TargetError, "unsupported-device", "independent progress"):
        waits.source("opencl")


def test_no_kernel_of_an_array_function_waits_for_another_block():
    @lw.parallel
    def ordered_sums(x: Array[i32, n]) -> Array[i32, n]:
        return lw.scan(lambda a, b: a + b, 0, lw.sort(x))

    assert "lw_atomic_load" in ordered_sums.source("cuda") and "lw_atomic_load" not in ordered_sums.source("opencl")
