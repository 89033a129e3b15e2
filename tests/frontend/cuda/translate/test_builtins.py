"""`printf`, `assert`, `asm`, and what is refused."""

import ctypes

import numpy as np
import pytest

import lanewise as lw


def kernel_of(body, before=""):
    return lw.load_cuda(source=f"#include <cassert>\n{before}\n__global__ void k(int* x) {{\n{body}\n}}").k


def test_printf_formats_as_the_c_library_does(target, capsys):
    template = r"%d|%5i|%-4d|%+04d|%u|%#x|%hhd|%lld|%c|%s|%-5.2s|%f|%8.3e|%g|100%%\n"
    given = 'x[0], x[0], 7, 7, x[0], 255, 200, 1ll << 40, 65, "ab", "xyz", 0.1f, x[0] / 7.0, 1e-7'
    kernel_of(f'printf("{template}", {given});')[1, 1](np.int32([-42]))
    floats = map(ctypes.c_double, (np.float32(0.1), -6, 1e-7))
    values = -42, -42, 7, 7, -42, 255, 200, ctypes.c_longlong(1 << 40), 65, b"ab", b"xyz", *floats
    expected = ctypes.create_string_buffer(200)
    ctypes.CDLL(None).sprintf(expected, template.replace(r"\n", "\n").encode(), *values)
    assert capsys.readouterr().out == expected.value.decode()


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("assert(x[threadIdx.x] < 3);", "assertion", r"thread 3 .* `x\[threadIdx.x\] < 3`"),
        ("if (threadIdx.x == 2) __trap();", "assertion", "thread 2 .* trap"),
        ("x[threadIdx.x] = 6 / (x[threadIdx.x] - 1);", "division-by-zero", "thread 1 .* divides 6"),
    ],
)
def test_a_failure_names_its_line(body, code, message, target):
    with pytest.raises(lw.KernelError, match=message) as caught:
        kernel_of(body)[1, 4](np.arange(4, dtype=np.int32))
    assert (caught.value.code, caught.value.diagnostic.span.line) == (code, 4)


def test_the_registers_of_a_lane(target):
    body = 'unsigned m, l; asm("mov.u32 %0, %%lanemask_le;" : "=r"(m)); asm("mov.u32 %0, %%laneid;" : "=r"(l));'
    kernel_of(f"{body} x[threadIdx.x] = __popc(m) + 100 * l;")[1, 40](x := np.zeros(40, np.int32))
    np.testing.assert_array_equal(x, np.arange(40) % 32 * 101 + 1)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ('asm("bfe.u32 %0, %1, 2, 3;" : "=r"(v) : "r"(x[0]));', "`asm`"),
        ("v = tex1Dfetch<int>(0, threadIdx.x);", "texture"),
    ],
)
def test_an_unknown_value_is_checked_but_does_not_run(value, named):
    body = f"__shared__ int s[32]; int v; {value} s[threadIdx.x] = v;"
    with pytest.raises(lw.CompileError, match="out-of-bounds"):
        lw.check(kernel_of(body), block=33)
    with pytest.raises(lw.CompileError, match=named):
        kernel_of(body)[1, 32](np.zeros(1, np.int32))


@pytest.mark.parametrize(
    ("before", "body", "named"),
    [
        ("__device__ int f(int n) { return n < 2 ? 1 : f(n - 1) + f(n - 2); }", "*x = f(*x);", "recursion"),
        ("__device__ int f(int);", "*x = f(1);", "no body"),
        ("struct A { __device__ virtual int f() { return 1; } };", "A a; *x = a.f();", "virtual"),
        ("struct A { int* p; __device__ ~A() { *p = 1; } };", "A a{x};", "destructor"),
        ("", "again: if (--*x) goto again;", "goto"),
        ("", "switch (*x) { case 0: do { case 1: ++*x; } while (*x < 5); }", "`case` inside"),
        ("", 'asm("st.global.u32 [%0], 1;" :: "l"(x));', "st.global"),
        ("", "int big[1 << 26]; *x = big[*x];", "larger than a GPU's local memory"),
        ("", "**(int**)x = 1;", "read from global memory"),
        ("", "*x = (__int128)*x * 3 >> 70;", "__int128"),
    ],
)
def test_what_is_not_built_is_refused_by_name(before, body, named):
    with pytest.raises(lw.CompileError, match=named) as caught:
        kernel_of(body, before)[1, 1](np.zeros(2, np.int32))
    assert caught.value.code == "unsupported"
