"""Objects become buffers or SSA values, and each access that may fail is checked."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontend.cuda.launches import read_launches
from lanewise.frontend.cuda.parsing import Options
from lanewise.frontend.cuda.translate import Launch, translate_kernel
from lanewise.ir import nodes as n
from lanewise.ir.verify import verify
from lanewise.ir.walk import walk
from lanewise.runtime import cache


def operations(text, kind, **launch):
    source, (definition,) = read_launches("k.cu", Options(), text=text, cache=cache.folder())
    kernel = translate_kernel(definition.cursor, Launch((64, 1, 1), **launch), source.span).kernel
    verify(kernel)
    return [op for op in walk(kernel.body) if isinstance(op, kind)]


def test_bytes_that_are_used_as_floats_are_a_buffer_of_floats():
    text = """__global__ void k(const char* x, int row) {
        extern __shared__ unsigned char bytes[];
        ((float*)bytes)[threadIdx.x] = ((const float*)(x + row * sizeof(float)))[threadIdx.x];
    }"""
    assert [op.place.buffer.element for op in operations(text, n.Load | n.Store)] == [lw.f32, lw.f32]
    assert not {"floordiv", "shr", "bitcast"} & {op.op for op in operations(text, n.Prim)}


@pytest.mark.parametrize(("index", "buffers"), [("1", 0), ("threadIdx.x & 1", 1)])
def test_only_a_computed_index_puts_a_local_in_memory(index, buffers):
    text = f"__global__ void k(int* x) {{ int a[2] = {{x[0], 2}}, *p = a; int& r = p[{index}]; x[1] = ++r; }}"
    assert len(operations(text, n.Clear)) == buffers


def test_loops_count_or_unroll():
    text = """__global__ void k(float* x, int n) {
        float s = 0;
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) s += x[i];
        for (int d = 16; d; d /= 2) s += __shfl_xor_sync(~0u, s, d);
        x[0] = s;
    }"""
    assert [type(op) for op in operations(text, n.For | n.Loop, running=True)] == [n.For]
    assert [op.lane.value for op in operations(text, n.Collective)] == [16, 8, 4, 2, 1]


def test_a_vector_has_one_check():
    text = "__global__ void k(float4* x) { x[threadIdx.x] = {1, 2, 3, 4}; }"
    assert len(operations(text, n.Check, running=True)) == 1
    assert not operations(text, n.Check)


SOURCE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
struct Block { __half scale; signed char values[6]; };
__global__ void unpack(const Block* blocks, __nv_bfloat16* out) {
    const Block& own = blocks[threadIdx.x / 6];
    out[threadIdx.x] = __float2bfloat16(__half2float(own.scale) * own.values[threadIdx.x % 6]);
}
__global__ void swap_halves(__half* x) {
    __half2* pairs = reinterpret_cast<__half2*>(x);
    __half2 pair = pairs[threadIdx.x];
    ((unsigned*)x)[threadIdx.x] = __byte_perm(*(unsigned*)&pair, 0, 0x1032);
}
__global__ void read_at(const float* x, int bytes, float* out) { *out = *(const float*)((const char*)x + bytes); }
__global__ void quad_at(float* x, int at) { *(float4*)(x + at) = {1, 2, 3, 4}; }
__global__ void either(float* a, float* b, bool second) { (second ? b : a)[threadIdx.x] = 1; }
__global__ void rows(float* a, float* b, int at) { float* both[2] = {a, b}; *both[at] = 1; }
__global__ void mixed_atomics(float* x) {
    atomicAdd(x, 0.5f);
    atomicMax((int*)x + 1, __float_as_int(threadIdx.x));
}
__global__ void hand_over(volatile int* flag, int* out) {
    if (threadIdx.x == 32) { out[0] = 7; __threadfence(); *flag = 1; }
    if (threadIdx.x == 0) { while (!*flag); __threadfence(); out[1] = out[0]; }
}
"""


@pytest.fixture(scope="module")
def module():
    return lw.load_cuda(source=SOURCE)


def test_records_of_mixed_types_and_narrow_floats(module, target):
    blocks = np.zeros(4, [("scale", np.float16), ("values", np.int8, 6)])
    blocks["scale"], blocks["values"] = [0.1, -2, 3.3, 400], np.arange(-12, 12).reshape(4, 6) * 9
    module.unpack[1, 24](blocks, out := np.zeros(24, lw.bf16.dtype))
    expected = blocks["scale"].astype(np.float32)[:, None] * blocks["values"]
    np.testing.assert_array_equal(out, expected.ravel().astype(out.dtype))

    module.swap_halves[1, 4](x := np.arange(8, dtype=np.float16))
    np.testing.assert_array_equal(x, [1, 0, 3, 2, 5, 4, 7, 6])


def test_an_address_must_be_aligned_and_inside(module, target):
    x, out = np.float32([1, 2, 3]), np.zeros(1, np.float32)
    module.read_at[1, 1](x, 8, out)
    assert out[0] == 3
    for offset, message in ((6, "not a multiple of 4"), (12, r"x\[3\]"), (-4, r"x\[-1\]")):
        with pytest.raises(lw.KernelError, match=message):
            module.read_at[1, 1](x, offset, out)


def test_a_vector_must_be_aligned(module, target):
    module.quad_at[1, 1](x := np.zeros(8, np.float32), 4)
    np.testing.assert_array_equal(x, [0, 0, 0, 0, 1, 2, 3, 4])
    with pytest.raises(lw.KernelError, match="not a multiple of 16"):
        module.quad_at[1, 1](x, 2)


def test_a_pointer_is_chosen_at_run_time(module, target):
    a, b = np.zeros((2, 4), np.float32)
    module.either[1, 4](a, None, False)
    module.rows[1, 1](a, b, 1)
    np.testing.assert_array_equal([a, b], [[1, 1, 1, 1], [1, 0, 0, 0]])
    with pytest.raises(lw.KernelError, match="null pointer"):
        module.either[1, 4](a, None, True)
    with pytest.raises(lw.KernelError, match="outside both"):
        module.rows[1, 1](a, b, 2)


def test_atomics_of_two_types_on_one_array(module, target):
    module.mixed_atomics[2, 40](x := np.zeros(2, np.float32))
    np.testing.assert_array_equal(x, [40, 39])


def test_a_volatile_flag_is_waited_for(module, target):
    module.hand_over[1, 64](np.zeros(1, np.int32), out := np.zeros(2, np.int32))
    np.testing.assert_array_equal(out, [7, 7])
