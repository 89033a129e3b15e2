"""The functions of our CUDA headers, run and compared with NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

N = 64


def compare(head, cases, a, b, *, ctype, result="double", setup="", rtol=0.0):
    """Each case is an expression of `a`, `b` and the thread `t`, with what it should give in every thread."""
    stores = "\n".join(f"out[{row * len(a)} + t] = ({result})({text});" for row, text in enumerate(cases))
    source = f"""{head}
        __global__ void k(const {ctype}* as, const {ctype}* bs, {result}* out) {{
            int t = threadIdx.x;
            {ctype} a = as[t], b = bs[t];
            {setup}
            {stores}
        }}"""
    out = np.zeros((len(cases), len(a)), {"double": np.float64, "float": np.float32, "long long": np.int64}[result])
    lw.load_cuda(source=source).k[1, len(a)](a, b, out.ravel())
    for got, (text, expected) in zip(out, cases.items(), strict=True):
        expected = np.broadcast_to(np.asarray(expected).astype(out.dtype), got.shape)
        if rtol:
            assert_allclose(got, expected, rtol, err_msg=text)
        else:
            assert_array_equal(got, expected, err_msg=text)


def floats(seed):
    return np.random.default_rng(seed).uniform(-9, 9, N).astype(np.float32)


def ints(seed, limit=2**31, size=N):
    return np.random.default_rng(seed).integers(-limit, limit, size).astype(np.int32)


def test_maths(target):
    a, b = floats(0), floats(1)
    a[:6] = [0.5, -0.5, 2.5, -3.5, np.nextafter(np.float32(0.5), np.float32(0)), 0]
    wide = a.astype(np.float64)
    cases = {
        "roundf(a)": np.trunc(wide + np.copysign(0.5, wide)),
        "rintf(a)": np.rint(a),
        "std::abs(a)": abs(a),
        "sqrt(t)": np.sqrt(np.arange(N)),
        "pow(a, 2)": a**2,
        "__expf(a)": np.exp(a),
        "max(a, 0.25)": np.maximum(a, 0.25),
        "fmodf(a, b)": np.fmod(a, b),
        "frexpf(a, &e)": np.frexp(a)[0],
        "e": np.frexp(a)[1],
        "modff(a, &f)": np.modf(a)[0],
        "f": np.modf(a)[1],
        "norm3df(a, b, 1)": np.sqrt(a * a + b * b + 1),
        "__saturatef(a)": np.clip(a, 0, 1),
        "__float2int_rd(a)": np.floor(a),
        "__float2uint_rn(a)": np.maximum(np.rint(a), 0),
        "__float_as_int(a)": a.view(np.int32),
        "cuCdivf({a, b}, {b, 2}).y": ((wide + 1j * b) / (b + 2j)).imag,
    }
    compare("#include <cuComplex.h>", cases, a, b, ctype="float", setup="int e; float f;", rtol=1e-5)


def test_integer_intrinsics(target):
    a, b = ints(0), ints(1)
    x, y = a.astype(np.int64), b.astype(np.int64)
    a8, b8 = (each.view(np.int8).astype(int) for each in (a, b))

    def packed(lanes):
        return lanes.astype(np.uint8).view(np.uint32)

    cases = {
        "__mulhi(a, b)": x * y >> 32,
        "__umulhi(a, b)": a.view(np.uint32).astype(np.uint64) * b.view(np.uint32) >> 32,
        "__mul64hi(a * 4000000001LL, b * 3999999999LL)": [
            int(p) * 4000000001 * int(q) * 3999999999 >> 64 for p, q in zip(a, b, strict=True)
        ],
        "__mul24(a, b)": (a << 8 >> 8) * (b << 8 >> 8),
        "__umul24(a, b)": ((a & 0xFFFFFF) * (b & 0xFFFFFF)).view(np.uint32),
        "__sad(a, b, 0)": abs(x - y),
        "__rhadd(a, b)": (x + y + 1) >> 1,
        "min(a, 7u)": np.minimum(a.view(np.uint32), 7),
        "__popc(a)": np.bitwise_count(a.view(np.uint32)),
        "__funnelshift_rc(a, b, t)": (y << 32 | a.view(np.uint32)) >> np.minimum(np.arange(N), 32) & 0xFFFFFFFF,
        "__dp4a(a, b, 5)": (a8 * b8).reshape(N, 4).sum(1) + 5,
        "__vsubss4(a, b)": packed(np.clip(a8 - b8, -128, 127)),
        "__vcmpgtu4(a, b)": packed(255 * (a8 % 256 > b8 % 256)),
        "__vadd2(a, b)": (a.view(np.int16) + b.view(np.int16)).view(np.uint32),
    }
    compare("", cases, a, b, ctype="int", result="long long")


@pytest.mark.parametrize(
    ("ctype", "word", "dtype"), [("half", "half", np.float16), ("nv_bfloat16", "bfloat16", ml_dtypes.bfloat16)]
)
def test_narrow_floats(target, ctype, word, dtype):
    a, b = floats(0).astype(dtype), floats(1).astype(dtype)
    exact = a.astype(np.float32) * b.astype(np.float32)
    every = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    every = np.sort(every[np.isfinite(every)])
    cases = {
        "a + b": a + b,
        "a / b": a / b,
        "-a * b": -a * b,
        "a < b": a < b,
        "__hfma(a, b, a)": (exact.astype(np.float64) + a.astype(np.float64)).astype(dtype),
        "__hmax(a, b)": np.maximum(a, b),
        "hsqrt(__habs(a))": np.sqrt(abs(a)),
        "(pair * __lowhigh2highlow(pair) - pair).y": a * b - b,
        "__hgt2(pair, __high2" + word + "2(pair)).x": a > b,
        f"__float2{word}_ru((float)a * (float)b)": every[np.searchsorted(every, exact)],
        f"__float2{word}_rz((float)a * (float)b)": np.copysign(
            every[np.searchsorted(every, abs(exact), "right") - 1], exact
        ),
        f"__{word}2int_rz(a)": np.trunc(a),
        f"__{word}_as_ushort(a)": a.view(np.uint16),
        "__shfl_xor_sync(~0u, pair, 1).y": b[np.arange(N) ^ 1],
        "__nv_fp8_e4m3((float)a * (float)b)": exact.astype(ml_dtypes.float8_e4m3fn),
        "__nv_fp8_e5m2((float)a / 65536)": (a.astype(np.float32) / 65536).astype(ml_dtypes.float8_e5m2),
    }
    compare("#include <cuda_fp8.h>", cases, a, b, ctype=ctype, result="float", setup=f"{ctype}2 pair(a, b);")


def test_warps_and_cooperative_groups(target):
    a, t = ints(0, 100), np.arange(N)
    tiles, warps = a.reshape(-1, 8), a.reshape(-1, 32)
    alike = (a[:, None] > 0) == (a > 0)
    alike &= t[:, None] // 32 == t // 32
    cases = {
        "__shfl_sync(~0u, a, 3, 8)": tiles[:, 3].repeat(8),
        "__shfl_down_sync(~0u, a, 2, 16)": a[np.where(t % 16 < 14, t + 2, t)],
        "__ballot_sync(~0u, a > 0)": ((warps > 0) << np.arange(32)).sum(1).repeat(32),
        "__reduce_max_sync(~0u, a)": warps.max(1).repeat(32),
        "__syncthreads_count(a > 0)": (a > 0).sum(),
        "tile.meta_group_rank() * 100 + tile.thread_rank()": t // 8 * 100 + t % 8,
        "tile.ballot(a > 0)": ((tiles > 0) << np.arange(8)).sum(1).repeat(8),
        "cg::reduce(tile, a, cg::plus<int>())": tiles.sum(1).repeat(8),
        "cg::reduce(tile, a, cg::less<int>())": tiles.min(1).repeat(8),
        "cg::exclusive_scan(tile, a)": tiles.cumsum(1).ravel() - a,
        "cg::tiled_partition(block, 4).thread_rank()": t % 4,
        "part.thread_rank()": (alike & (t < t[:, None])).sum(1),
        "cg::reduce(part, a, cg::plus<int>())": alike @ a,
        "cg::inclusive_scan(part, a)": (alike & (t <= t[:, None])) @ a,
    }
    setup = """
        namespace cg = cooperative_groups;
        auto block = cg::this_thread_block();
        cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
        auto part = cg::binary_partition(cg::tiled_partition<32>(block), a > 0);"""
    compare("#include <cooperative_groups.h>", cases, a, a, ctype="int", result="long long", setup=setup)


@pytest.mark.parametrize("threads", [64, 20])
def test_cub(target, threads):
    a, b, t = ints(0, 100, threads), ints(1, 100, threads), np.arange(threads)
    items = np.stack([a, b], 1).ravel()
    cases = {
        "sum * !t": a.sum() * (t == 0),
        "best.key * !t": a[:17].argmax() * (t == 0),
        "sums[1]": (items.cumsum() - items)[1::2],
        "total": items.sum(),
        "highest": np.maximum.accumulate(np.r_[-7, a[:-1]]),
        "carried": a.cumsum() + 1000,
        "keys[0]": np.sort(items)[::2],
        "places[1]": np.argsort(items, kind="stable")[1::2],
        "items[1]": items[threads:],
    }
    setup = f"""
        constexpr int B = {threads};
        using Pair = cub::KeyValuePair<int, int>;
        using Scan = cub::BlockScan<int, B>;
        __shared__ union {{ Scan::TempStorage scan; cub::BlockReduce<int, B>::TempStorage reduce; }} storage;
        int items[2] = {{a, b}}, keys[2] = {{a, b}}, places[2] = {{2 * t, 2 * t + 1}}, sums[2], total, highest, carried;
        int sum = cub::BlockReduce<int, B>(storage.reduce).Sum(a);
        Pair best = cub::BlockReduce<Pair, B>().Reduce(Pair(t, a), cub::ArgMax(), 17);
        __syncthreads();
        Scan(storage.scan).ExclusiveSum(items, sums, total);
        __syncthreads();
        Scan(storage.scan).ExclusiveScan(a, highest, -7, cub::Max());
        __syncthreads();
        auto earlier = [](int) {{ return 1000; }};
        Scan(storage.scan).InclusiveSum(a, carried, earlier);
        cub::BlockRadixSort<int, B, 2, int>().Sort(keys, places);
        cub::BlockExchange<int, B, 2>().BlockedToStriped(items);"""
    compare("#include <cub/cub.cuh>", cases, a, b, ctype="int", result="long long", setup=setup)


def test_tensor_core_fragments(target):
    module = lw.load_cuda(
        source="""
        #include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(const half* a, const half* b, float* c) {
            fragment<matrix_a, 32, 8, 16, half, row_major> left;
            fragment<matrix_b, 32, 8, 16, half, col_major> right;
            fragment<accumulator, 32, 8, 16, float> sum;
            load_matrix_sync(left, a, 16);
            load_matrix_sync(right, b, 16);
            load_matrix_sync(sum, c, 8, mem_row_major);
            mma_sync(sum, left, right, sum);
            store_matrix_sync(c, sum, 8, mem_row_major);
        }"""
    )
    a, b = ints(0, 9, (32, 16)).astype(np.float16), ints(1, 9, (8, 16)).astype(np.float16)
    c = ints(2, 9, (32, 8)).astype(np.float32)
    expected = c + a @ b.T
    module.k[1, 32](a.ravel(), b.ravel(), c.ravel())
    assert_array_equal(c, expected)


def test_pytorch_halves_and_accessors(target):
    a, b = floats(0).astype(np.float16), floats(1).astype(np.float16)
    cases = {
        "a * b + 3": a * b + np.float16(3),
        "a * 0.1f": a.astype(np.float32) * np.float32(0.1),
        "__half2float(a)": a,
        "cube[t % 2][t / 2 % 4][t / 8]": a,
        "cube[1].size(1)": 8,
    }
    setup = "torch::PackedTensorAccessor32<const at::Half, 3> cube{as, {2, 4, 8}, {1, 2, 8}};"
    compare("#include <torch/extension.h>", cases, a, b, ctype="at::Half", result="float", setup=setup)


def test_atomics(target):
    module = lw.load_cuda(
        source="""
        #include <cuda/atomic>
        __global__ void k(const int* x, int* out, unsigned* ring) {
            int a = x[threadIdx.x];
            atomicSub(out, a), atomicMax_block(out + 1, a), atomicXor(out + 2, a), atomicInc(ring, 9);
            cuda::atomic_ref<int, cuda::thread_scope_device> sum(out[3]), lowest(out[4]);
            sum += a;
            for (int old = lowest.load(); a < old && !lowest.compare_exchange_weak(old, a);) {}
        }"""
    )
    x, out, ring = ints(0, 100), np.zeros(5, np.int32), np.zeros(1, np.uint32)
    module.k[1, N](x, out, ring)
    assert_array_equal(out, [-x.sum(), x.max(), np.bitwise_xor.reduce(x), x.sum(), x.min()])
    assert ring[0] == N % 10
