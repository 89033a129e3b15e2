"""`nvcuda::wmma`: each shape, type and layout runs, and its faults are found."""

import ml_dtypes
import numpy as np
import pytest
from support.expect import fails, same

import lanewise as lw

HEAD = "#include <mma.h>\nusing namespace nvcuda::wmma;\n"
ONE_PRODUCT = """
__global__ void k(const {stored}* a, const {stored}* b, {total}* c, int stride) {{
    fragment<matrix_a, {shape}, {factor}, {a}_major> left;
    fragment<matrix_b, {shape}, {factor}, {b}_major> right;
    fragment<accumulator, {shape}, {total}> sum;
    load_matrix_sync(left, a, stride);
    load_matrix_sync(right, b, stride);
    load_matrix_sync(sum, c, stride, mem_{a}_major);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, stride, mem_{a}_major);
}}"""
TILED = """
__global__ void k(const half* a, const half* b, float* c, int depth, float alpha) {
    __shared__ __align__(16) half s[64 * 32];
    const int t = threadIdx.x, top = t / 32 * 16;
    fragment<accumulator, 16, 16, 16, float> sums[2];
    for (int j = 0; j < 2; ++j) fill_fragment(sums[j], 0.0f);
    for (int at = 0; at < depth; at += 16) {
        for (int e = t; e < 16 * 32; e += 64) s[e] = b[at * 32 + e];
        FILLED
        fragment<matrix_a, 16, 16, 16, half, row_major> left;
        load_matrix_sync(left, a + top * depth + at, depth);
        for (int j = 0; j < 2; ++j) {
            fragment<matrix_b, 16, 16, 16, half, row_major> right;
            load_matrix_sync(right, s + 16 * j, 32);
            mma_sync(sums[j], left, right, sums[j]);
        }
        __syncthreads();
    }
    float* results = (float*)s;
    for (int j = 0; j < 2; ++j) {
        for (int i = 0; i < sums[j].num_elements; ++i) sums[j].x[i] = alpha * sums[j].x[i] + 1;
        store_matrix_sync(results + ROW * 32 + 16 * j, sums[j], 32, mem_row_major);
    }
    __syncthreads();
    for (int e = t; e < 32 * 32; e += 64) c[e] = results[e];
}
void launch(const half* a, const half* b, float* c, int depth) { k<<<1, 64>>>(a, b, c, depth, 2); }"""
DTYPES = {
    "half": np.float16,
    "__nv_bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "int": np.int32,
}


def tiled(filled="__syncthreads();", row="top"):
    return HEAD + TILED.replace("FILLED", filled).replace("ROW", row)


def numbers(seed, low, high, shape, dtype):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "factor", "total", "a", "b", "low", "high"),
    [
        ((16, 16, 16), "half", "half", "col", "row", -4, 5),
        ((8, 32, 16), "__nv_bfloat16", "float", "row", "col", -9, 9),
        ((32, 8, 16), "signed char", "int", "row", "row", -128, 128),
        ((16, 16, 16), "unsigned char", "int", "row", "col", 0, 256),
        ((16, 16, 8), "precision::tf32", "float", "col", "col", -9, 9),
        ((8, 8, 4), "double", "double", "row", "col", -9, 9),
    ],
    ids=["f16", "bf16", "i8", "u8", "tf32", "f64"],
)
def test_one_product(target, shape, factor, total, a, b, low, high):
    (m, n, k), stored = shape, "float" if "tf32" in factor else factor
    source = ONE_PRODUCT.format(stored=stored, total=total, factor=factor, a=a, b=b, shape=str(shape)[1:-1])
    left, right = (numbers(seed, low, high, (32, 48), DTYPES[stored]) for seed in (0, 1))
    c = numbers(2, -9, 9, (32, 48), DTYPES[total])
    expected = c.copy()
    views = [(x if layout == "row" else x.T) for x, layout in ((left, a), (right, b), (expected, a))]
    views[2][:m, :n] += (views[0][:m, :k].astype(np.float64) @ views[1][:k, :n].astype(np.float64)).astype(c.dtype)
    lw.load_cuda(source=HEAD + source).k[1, 32](left.ravel(), right.ravel(), c.ravel(), 48)
    same(c, expected)


def test_arrays_of_fragments_and_shared_memory_of_two_types(target):
    a, b = numbers(0, -9, 9, (32, 48), np.float16), numbers(1, -9, 9, (48, 32), np.float16)
    c, kernel = np.zeros(32 * 32, np.float32), lw.load_cuda(source=tiled()).k
    kernel[1, 64](a.ravel(), b.ravel(), c, 48, 2.0)
    same(c.reshape(32, 32), 2 * (a.astype(np.float32) @ b.astype(np.float32)) + 1)
    with fails(lw.KernelError, "out-of-bounds"):
        kernel[1, 64](a.ravel()[:-1], b.ravel(), c, 48, 2.0)
        lw.synchronize()


def test_it_is_proved():
    kernel = lw.load_cuda(source=tiled()).k
    report = lw.check(kernel, block=64, grid=1)
    assert not report.warnings and not report.unproved


@pytest.mark.parametrize("fault", [{"filled": ""}, {"row": "0"}], ids=["no barrier", "one tile for two warps"])
@pytest.mark.filterwarnings("ignore::lanewise.CheckWarning")
def test_a_race_is_found(fault):
    kernel, x = lw.load_cuda(source=tiled(**fault)).k, numbers(0, -9, 9, 32 * 16, np.float16)
    assert [found.code for found in lw.check(kernel, block=64, grid=1).warnings] == ["possible-race"]
    with lw.target("debug"), pytest.raises(lw.Error, match="data-race"):
        kernel[1, 64](x, x, np.zeros(32 * 32, np.float32), 16, 2.0)
