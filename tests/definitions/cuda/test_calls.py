"""Repeated calls of a C++ kernel: the checks that a call's numbers prove, and the native launcher's guards."""

import functools
import random
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.definitions.cuda import versions
from lanewise.definitions.cuda.calls import KernelWithShape
from lanewise.definitions.driver.compilation import Compilation
from lanewise.devices.cpu.device import CpuDevice
from lanewise.ir import nodes as n
from lanewise.ir.walk import contains, walk
from lanewise.runtime import cache

SOURCE = """
__global__ void shift(const int* x, const int* bias, int* __restrict__ spare, int* y, int n, int by, int step) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i + by] + (bias ? bias[0] : 0) + step;
}
__global__ void hashed(unsigned* y, unsigned scale, unsigned long long wide) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = (i * scale) / 3 + (wide > i);
}
"""
N = versions.MIN_WORK


@functools.cache
def module():
    return lw.load_cuda(source=SOURCE)


def arrays(length):
    return np.arange(length, dtype=np.int32), np.zeros(length, np.int32)


@pytest.fixture
def compiled():
    with mock.patch.object(Compilation, "program", autospec=True, side_effect=Compilation.program) as program:
        yield lambda: [call.args[0] for call in program.call_args_list]


def test_calls_of_many_sizes_share_a_version_with_no_checks(compiled):
    kernel = lw.load_cuda(source=SOURCE).shift
    for length in (N, N + 77, 3 * N):
        x, y = arrays(length)
        with lw.target("cpu"):
            kernel[-(-length // 64), 64](x, None, None, y, length - 2, 2, 0)
        np.testing.assert_array_equal(y[:-2], x[2:])
    (version,) = set(compiled())
    assert not contains(version.checked().body, n.Check)


@pytest.mark.parametrize(("count", "by"), [(N + 1, 0), (N, 1), (N, -1), (5, 2**30)])
def test_other_numbers_are_still_checked(target, count, by):
    launch, (x, y) = module().shift[N // 64 + 1, 64], arrays(N)
    for step in range(4):
        launch(x, None, None, y, N, 0, step // 2)
    with pytest.raises(lw.KernelError, match="out-of-bounds"):
        launch(x, None, None, y, count, by, 1)


def test_arithmetic_wraps_again_for_larger_numbers(target):
    y, i = np.zeros(N, np.uint32), np.arange(N, dtype=np.uint32)
    for scale, wide in [(3, 7)] * 3 + [(2**29, 7), (2**32 - 1, 2**64 - 1), (2**32 - 1, 2**64 - 1), (3, 7)]:
        module().hashed[N // 64, 64](y, scale, wide)
        np.testing.assert_array_equal(y, i * np.uint32(scale) // 3 + (wide > i.astype(object)))


@pytest.mark.parametrize("length", [64, N])
def test_warm_calls_run_no_python(length):
    kernel, (x, y) = lw.load_cuda(source=SOURCE).shift, arrays(length)
    with lw.target("cpu"):
        for step in range(4):
            kernel[length // 64, 64](x, None, None, y, length, step=step, by=0)
        with mock.patch.object(KernelWithShape, "call_in_python", side_effect=AssertionError):
            kernel[length // 64, 64](x + 1, None, None, y, length, step=9, by=0)
    np.testing.assert_array_equal(y, x + 10)


def test_warm_calls_still_tell_which_arrays_are_one():
    launch, (x, y), both = module().shift[1, 64], arrays(64), np.arange(96, dtype=np.int32)
    with lw.target("cpu"):
        for _ in range(2):
            launch(x, None, x.copy(), y, 64, 0, 1)
            launch(y, None, x, y, 64, 0, 1)
        launch(x, None, x.copy(), y, 64, 0, 5)
        np.testing.assert_array_equal(y, x + 5)
        for arguments in ((x, None, y, y), (both[:64], None, x, both[32:])):
            with pytest.raises(lw.ArgumentError, match="aliased-arguments"):
                launch(*arguments, 64, 0, 1)
        y.flags.writeable = False
        with pytest.raises(lw.ArgumentError, match="read-only"):
            launch(x, None, x.copy(), y, 64, 0, 1)


def lowered_ops(source, *arguments):
    kernel = lw.load_cuda(source=source).k
    with mock.patch.object(CpuDevice, "compile", autospec=True, side_effect=CpuDevice.compile) as compile:
        with lw.target("cpu"), mock.patch.object(cache, "load_or_make", lambda _, make: make()):
            kernel[N // 64, 64](*arguments)
    return list(walk(compile.call_args.args[1].body))


def test_indices_become_those_of_a_python_kernel():
    source = """__global__ void k(const int* x, int* y, int m, size_t n) {
        size_t i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[(int)i / m + (int)i % m];
    }"""
    x, y = arrays(N)
    ops = lowered_ops(source, x, y, 7, N)
    np.testing.assert_array_equal(y, x // 7 + x % 7)
    assert not any(isinstance(op, n.Check) for op in ops)
    steps = {(op.op, op.result.type.name) for op in ops if isinstance(op, n.Prim) and op.op != "convert"}
    assert steps == {("mul", "i32"), ("add", "i32"), ("lt", "boolean"), ("floordiv", "u32"), ("mod", "u32")}


@pytest.mark.parametrize(("change", "total"), [("", 5), ("if (j == 1) ends[i] = 2;", 2)])
def test_a_loop_counts_to_a_bound_in_memory_unless_that_is_written(change, total):
    source = f"""__global__ void k(int* ends, int* y) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        for (int j = 0; j < ends[i]; j++) {{ y[i]++; {change} }}
    }}"""
    ops = lowered_ops(source, np.full(N, 5, np.int32), y := np.zeros(N, np.int32))
    np.testing.assert_array_equal(y, total)
    assert any(isinstance(op, n.For) for op in ops) == (not change)


def random_index(draw, depth):
    if not depth or draw.random() < 0.15:
        return draw.choice(["i", "i", "u", "j", "a", "b", "c", "threadIdx.x", "3", "-2", "64u", "x[i & 7]"])
    left, right = random_index(draw, depth - 1), random_index(draw, depth - 1)
    if draw.random() < 0.2:
        return f"({draw.choice(['int', 'unsigned', 'size_t', 'long long'])}){left}"
    return f"({left} {draw.choice('+ + - * / / % % & < >>'.split())} {right})".replace(f">> {right})", ">> 2)")


@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_indices_agree_with_debug_which_keeps_every_check(seed, monkeypatch):
    monkeypatch.setattr(versions, "MIN_WORK", 0)
    draw = random.Random(seed)
    index, test, value = (random_index(draw, depth) for depth in (3, 2, 3))
    source = f"""__global__ void k(const int* x, long long* y, int a, unsigned b, long long c) {{
        unsigned u = blockIdx.x * blockDim.x + threadIdx.x;
        int i = u;
        for (int j = -1; j < a % 3 + 1; j++) if ({test}) y[i] += x[{index}] + {value};
    }}"""
    launch, x = lw.load_cuda(source=source).k[2, 32], np.arange(1, 300, dtype=np.int32)

    def outcome(target, numbers):
        try:
            with lw.target(target):
                launch(x, y := np.zeros(64, np.int64), *numbers)
        except (lw.KernelError, lw.CompileError):
            return None
        return y.tolist()

    choices = (1, 2, 4, 4, 7, 64, 2**31 - 1, -5), (1, 3, 3, 50, 2**32 - 1), (1, 5, 5, 2**32 + 1, -3)
    for numbers in [[draw.choice(each) for each in choices] for _ in range(5)]:
        expected = outcome("debug", numbers)
        assert [outcome("cpu", numbers) for _ in range(3)] == [expected] * 3, (source, numbers)


def test_a_pointer_that_a_loop_moves_needs_no_check():
    source = """__global__ void k(const int* x, int* y, int steps) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        for (int j = 0; j < steps; j++, x += gridDim.x * blockDim.x) y[i] += x[i];
    }"""
    x, y = np.arange(3 * N, dtype=np.int32), np.zeros(N, np.int32)
    assert not any(isinstance(op, n.Check) for op in lowered_ops(source, x, y, 3))
    np.testing.assert_array_equal(y, x.reshape(3, N).sum(0))
