"""`lw.load_cuda`: arguments, variables, threads that return, and errors at C++ lines."""

import functools
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.definitions.cuda import trial

SOURCE = """
#include <torch/extension.h>
__constant__ float weights[2][2] = {{1, 2}, {3, 4}};
__device__ int calls;
struct Scale { float by; int offset[2]; };
namespace ops {
__global__ void add(const float* a, const float* b, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a[i] + (b ? b[i] : BIAS);
}
}
__global__ void strict(const float* __restrict__ a, float* out) { out[threadIdx.x] = a[threadIdx.x]; }
template <typename T, int N> __global__ void reverse(T* x) {
    extern __shared__ unsigned char bytes[];
    T* s = reinterpret_cast<T*>(bytes);
    s[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = s[N - 1 - threadIdx.x];
}
__global__ void weigh(float* x, Scale s) {
    x[threadIdx.x] = weights[threadIdx.x / 2][threadIdx.x % 2] * s.by + s.offset[1];
    atomicAdd(&calls, 1);
}
__global__ void early(int* x, int n) {
    __shared__ int s[80];
    int t = threadIdx.x;
    if (t >= n) return;
    s[t] = x[t];
    int left = __syncthreads_count(1), lanes = __popc(__ballot_sync(~0u, 1));
    x[t] = s[n - 1 - t] + 100 * left + 10000 * lanes + 1000000 * __reduce_add_sync(~0u, 1);
}
__global__ void peel(int* x, int n) {
    __shared__ int s[96];
    int t = threadIdx.x;
    s[t] = x[t];
    for (int d = n; d > 0; d /= 2) {
        __syncthreads();
        if (t < d) s[t] += s[t + d];
        else return;
        x[t] = s[t];
    }
}
__global__ void scatter(const int* to, int* out) {
    out[to[threadIdx.x]] = threadIdx.x;  // races
}
__global__ void uneven(int* x, int n) {
    if (threadIdx.x < n) __syncthreads();  // diverges
    x[threadIdx.x] = 1;
}
__global__ void corner(torch::PackedTensorAccessor32<float, 2> a) { a[a.size(0) - 1][1] = a.size(1); }
__constant__ float3 corners[2];
__constant__ half tiny;
__constant__ Scale scale;
__global__ void typed(float* x, half h) { *x = corners[1].z + float(tiny + h) + scale.by + scale.offset[1]; }
struct Outer { Scale inner; float* x; };
__global__ void nested(Outer o) { *o.x = o.inner.by + o.inner.offset[1]; }
__global__ void either(float* x) { *x = 1; }
__global__ void either(unsigned int* x, int n) { *x = n; }
__global__ void far(float* x, size_t step) { x[threadIdx.x * step] = 1; }
__global__ void far32(float* x, int step) { ((float4*)x)[threadIdx.x * step].x = 1; }
__global__ void narrow(half* sums, unsigned short* counts) {
    atomicAdd(sums + threadIdx.x % 3, __float2half(0.5f));
    unsigned short seen = counts[1], old;
    do { old = seen; seen = atomicCAS(counts + 1, old, old + 700); } while (seen != old);
}
__global__ void pairs(half2* sums) {
    half2 seen = sums[1], old;
    do {
        const half2 sum = __hadd2(old = seen, __floats2half2_rn(1, 2));
        *(unsigned*)&seen = atomicCAS((unsigned*)(sums + 1), *(unsigned*)&old, *(const unsigned*)&sum);
    } while (*(unsigned*)&seen != *(unsigned*)&old);
    if (threadIdx.x == 0) sums[2] = __floats2half2_rn(5, 6);
}
struct Bits { unsigned low : 3; int high : 9; };
__global__ void bits(int* x) {
    __shared__ Bits s[32];
    s[threadIdx.x].low = threadIdx.x, s[threadIdx.x].high = -threadIdx.x;
    __syncthreads();
    x[threadIdx.x] = s[31 - threadIdx.x].low + 10 * s[31 - threadIdx.x].high;
}
__global__ void broken(int* x) { vendor::barrier(); }
"""


@functools.cache
def module():
    return lw.load_cuda(source=SOURCE, define={"BIAS": 0.5})


def line_of(text):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if text in line)


def test_pointers_take_arrays_none_and_one_array_twice(target):
    a, out = np.arange(100, dtype=np.float32).reshape(10, 10), np.zeros(100, np.float32)
    module().add[2, 64](a, None, out, n=100)
    np.testing.assert_array_equal(out, a.ravel() + 0.5)
    module()["ops::add"][2, 64](out, out, out, 100)
    np.testing.assert_array_equal(out, 2 * a.ravel() + 1)


def test_an_instance_with_dynamic_shared_memory(target):
    x = lw.to_device(np.arange(48.0))
    module()["reverse<double, 48>"][1, 48, 48 * 8](x)
    np.testing.assert_array_equal(x.numpy(), np.arange(48.0)[::-1])


def test_structs_and_variables(target):
    own, x = pickle.loads(pickle.dumps(module())), np.zeros(4, np.float32)
    own.weigh[1, 4](x, (2.0, (0, 1)))
    np.testing.assert_array_equal(x, [3, 5, 7, 9])
    own.weights[1] = 0
    own.weigh[1, 4](x, {"by": 1.0, "offset": [0, 0]})
    np.testing.assert_array_equal(x, [1, 2, 0, 0])
    assert own.calls == 8


def test_assigning_to_a_variable_copies_into_it():
    own, x = pickle.loads(pickle.dumps(module())), np.zeros(4, np.float32)
    own.weights = [[5, 6], [7, 8]]
    own.weigh[1, 4](x, (1.0, (0, 0)))
    np.testing.assert_array_equal(x, [5, 6, 7, 8])


def test_tuples_and_mappings_nest(target):
    x = np.zeros(1, np.float32)
    for by, outer in enumerate([{"inner": (0, (9, 2)), "x": x}, ({"by": 1, "offset": (9, 2)}, x)]):
        module().nested[1, 1](outer)
        assert x == by + 2


def test_an_overload_is_named_by_its_parameters(target):
    module()["either(unsigned int *, int)"][1, 1](x := np.zeros(1, np.uint32), 7)
    assert x == 7


@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
@pytest.mark.parametrize(("name", "threads", "step"), [("far", 2, 2**32 + 1), ("far32", 2, 2**30)])
def test_an_index_is_checked_at_its_true_value(target, name, threads, step):
    with pytest.raises(lw.KernelError, match=r"x\[429496729"):
        module()[name][1, threads](np.zeros(4, np.float32), step)


def test_atomics_of_16_bits(target):
    sums, counts = np.ones(3, np.float16), np.uint16([1, 2, 3])
    module().narrow[2, 48](sums, counts)
    np.testing.assert_array_equal(sums, 1 + 32 * 0.5)
    np.testing.assert_array_equal(counts, [1, (2 + 96 * 700) % 2**16, 3])


def test_a_pair_of_halves_is_swapped_as_one_word(target):
    module().pairs[1, 48](sums := np.ones(6, np.float16))
    np.testing.assert_array_equal(sums, [1, 1, 49, 97, 5, 6])


def test_a_bit_field_may_be_the_first_store_to_its_word(target):
    module().bits[1, 32](x := np.zeros(32, np.int32))
    np.testing.assert_array_equal(x[::-1], np.arange(32) % 8 - 10 * np.arange(32))


def test_a_file_that_would_hang_clang_is_refused(monkeypatch):
    module()
    monkeypatch.setattr(trial, "PARSE_SECONDS", 0.3)
    doublings = "".join(f"#define A{at + 1} A{at} A{at}\n" for at in range(50))
    with pytest.raises(lw.CompileError, match="seconds to parse"):
        lw.load_cuda(source=f"#define A0 ;\n{doublings}__global__ void k() {{ A50 }}")


def test_an_accessor_takes_an_array(target):
    a = np.zeros((2, 3), np.float32)
    module().corner[1, 1](a)
    np.testing.assert_array_equal(a, [[0, 0, 0], [0, 3, 0]])
    module().corner[1, 1](a.T[::2])
    np.testing.assert_array_equal(a, [[0, 0, 0], [0, 3, 2]])


def test_variables_and_arguments_have_their_own_types(target):
    own, x = pickle.loads(pickle.dumps(module())), np.zeros(1, np.float32)
    own.corners[1, 2], own.tiny, own.scale = 4, 0.5, (100.0, (0, 1000))
    own.typed[1, 1](x, 0.25)
    assert x == 1104.75


@pytest.mark.parametrize("n", [5, 40, 80])
def test_a_returned_thread_leaves_barriers_and_masks(target, n):
    x = np.arange(n, dtype=np.int32)
    lanes = np.minimum(32, n - x // 32 * 32)
    expected = x[::-1] + 100 * n + 1010000 * lanes
    module().early[1, 80](x, n)
    np.testing.assert_array_equal(x, expected)


def test_threads_return_from_a_loop_with_a_barrier(target):
    x, expected = np.arange(96, dtype=np.int32), np.arange(96)
    for d in (45, 22, 11, 5, 2, 1):
        expected[:d] += expected[d : 2 * d]
    module().peel[1, 96](x, 45)
    np.testing.assert_array_equal(x, expected)


def test_an_access_past_an_array_is_an_error_at_its_line(target):
    x = np.zeros(100, np.float32)
    with pytest.raises(lw.KernelError) as caught:
        module().add[2, 64](x, None, x.copy(), 101)
    assert (caught.value.code, caught.value.line) == ("out-of-bounds", line_of("out[i] = a[i]"))


def test_debug_finds_faults_at_their_lines():
    with lw.target("debug"):
        with pytest.raises(lw.KernelError) as caught:
            module().scatter[1, 2](np.int32([0, 0]), np.zeros(2, np.int32))
        assert (caught.value.code, caught.value.line) == ("data-race", line_of("// races"))
        assert "atomicAdd" in str(caught.value) and "lw." not in str(caught.value)
        with pytest.warns(lw.CheckWarning), pytest.raises(lw.KernelError) as caught:
            module().uneven[1, 64](np.zeros(64, np.int32), 10)
        assert (caught.value.code, caught.value.line) == ("divergent-barrier", line_of("// diverges"))


X = np.zeros(64, np.float32)
BAD_CALLS = [
    ("type-mismatch", lambda m: m.strict[1, 8](X.astype(np.float64), X)),
    ("type-mismatch", lambda m: m.strict[1, 8](X.copy()[::2], X)),
    ("type-mismatch", lambda m: m.strict[1, 8](X)),
    ("type-mismatch", lambda m: m.strict[1, 8](1.0, X)),
    ("type-mismatch", lambda m: m.weigh[1, 4](X, 2.0)),
    ("aliased-arguments", lambda m: m.strict[1, 8](X, X)),
    ("aliased-arguments", lambda m: m.add[1, 8](X[1:], None, X, 8)),
    ("read-only-argument", lambda m: m.strict[1, 8](X, np.frombuffer(bytes(32), np.float32))),
    ("bad-launch", lambda m: m.strict(X, X)),
    ("bad-launch", lambda m: m.strict[1, 2048]),
    ("bad-launch", lambda m: m.strict[1, 8, -4]),
    ("bad-launch", lambda m: m.reverse),
    ("bad-launch", lambda m: m.either),
    ("type-mismatch", lambda m: setattr(m, "weights", [1, 2, 3])),
    ("bad-launch", lambda m: m["reverse<nothing>"]),
    ("undefined-name", lambda m: m.strikt),
    ("unsupported", lambda m: m.broken[1, 1](None)),
    ("out-of-bounds", lambda m: m["reverse<double, 48>"][1, 48, 8](np.zeros(48))),
    ("bad-setting", lambda m: lw.load_cuda("no such file.cu")),
    ("bad-setting", lambda m: lw.load_cuda(SOURCE)),
]


@pytest.mark.parametrize(("code", "call"), BAD_CALLS)
def test_a_bad_call_is_refused(code, call):
    with pytest.raises(lw.Error) as caught:
        call(module())
    assert caught.value.code == code
