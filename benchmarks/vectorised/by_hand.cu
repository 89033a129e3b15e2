// The kernels of kernels.py as an expert would write them, for aligned arrays whose lengths are multiples of 16.
// They check no bounds. NVRTC has no headers here, so the 16-bit types are spelt in PTX, as cuda_fp16.h does.

__device__ inline float2 from_halves(unsigned a) {
    float2 b;
    asm("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}" : "=f"(b.x), "=f"(b.y) : "r"(a));
    return b;
}

__device__ inline unsigned to_halves(float low, float high) {
    unsigned b;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(b) : "f"(high), "f"(low));
    return b;
}

__device__ inline unsigned half_sum(unsigned a, unsigned b) {
    asm("add.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
}

__device__ inline unsigned to_bfloats(float low, float high) {
    unsigned b;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(b) : "f"(high), "f"(low));
    return b;
}

__device__ inline float warp_sum(float v) {
    for (int distance = 16; distance; distance /= 2) v += __shfl_xor_sync(~0u, v, distance);
    return v;
}

struct alignas(16) Words { unsigned at[4]; };

extern "C" __global__ void saxpy(int n, float a, const float4* __restrict__ x, float4* __restrict__ y) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (4 * i >= n) return;
    const float4 u = x[i], v = y[i];
    y[i] = {a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w};
}

extern "C" __global__ void add_halves(int n, const uint4* __restrict__ x, const uint4* __restrict__ y, uint4* __restrict__ out) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (8 * i >= n) return;
    const uint4 u = x[i], v = y[i];
    out[i] = {half_sum(u.x, v.x), half_sum(u.y, v.y), half_sum(u.z, v.z), half_sum(u.w, v.w)};
}

extern "C" __global__ void swiglu(int n, const Words* __restrict__ gate, const Words* __restrict__ up, Words* __restrict__ out) {
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n / 8; i += 1024 * 256) {
        const Words g = gate[i], u = up[i];
        Words result;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float low = __uint_as_float(g.at[j] << 16), high = __uint_as_float(g.at[j] & 0xffff0000u);
            result.at[j] = to_bfloats(low / (1 + expf(-low)) * __uint_as_float(u.at[j] << 16),
                                      high / (1 + expf(-high)) * __uint_as_float(u.at[j] & 0xffff0000u));
        }
        out[i] = result;
    }
}

extern "C" __global__ void brighten(int n, const uint4* __restrict__ x, uint4* __restrict__ out) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (16 * i >= n) return;
    union { uint4 whole; unsigned char at[16]; } v = {x[i]};
#pragma unroll
    for (int j = 0; j < 16; ++j) v.at[j] = min(v.at[j] + 40, 255);
    out[i] = v.whole;
}

extern "C" __global__ void complex_product(int n, const float2* __restrict__ x, const float2* __restrict__ y, float2* __restrict__ out) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    const float2 u = x[i], v = y[i];
    out[i] = {u.x * v.x - u.y * v.y, u.x * v.y + u.y * v.x};
}

extern "C" __global__ void rms_norm(int n, const Words* __restrict__ x, const Words* __restrict__ weight, Words* __restrict__ out) {
    __shared__ float sums[8];
    x += blockIdx.x * (n / 8), out += blockIdx.x * (n / 8);
    float squares = 0;
    for (int i = threadIdx.x; i < n / 8; i += 256) {
        const Words v = x[i];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 pair = from_halves(v.at[j]);
            squares += pair.x * pair.x, squares += pair.y * pair.y;
        }
    }
    squares = warp_sum(squares);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = squares;
    __syncthreads();
    const float scale = rsqrtf(warp_sum(threadIdx.x % 32 < 8 ? sums[threadIdx.x % 32] : 0) / n + 1e-6f);
    for (int i = threadIdx.x; i < n / 8; i += 256) {
        const Words v = x[i], w = weight[i];
        Words result;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const float2 a = from_halves(v.at[j]), b = from_halves(w.at[j]);
            result.at[j] = to_halves(a.x * scale * b.x, a.y * scale * b.y);
        }
        out[i] = result;
    }
}

extern "C" __global__ void embedding(int n, const float4* __restrict__ table, const int* __restrict__ ids, float4* __restrict__ out) {
    table += ids[blockIdx.x] * (n / 4), out += blockIdx.x * (n / 4);
    for (int i = threadIdx.x; i < n / 4; i += 256) out[i] = table[i];
}

extern "C" __global__ void sparse_rows(int m, const int* __restrict__ starts, const int* __restrict__ columns,
                                       const float* __restrict__ values, const float* __restrict__ x, float* __restrict__ y) {
    const int row = blockIdx.x * 256 + threadIdx.x;
    if (row >= m) return;
    float total = 0;
    for (int at = starts[row], stop = starts[row + 1]; at < stop; ++at) total += values[at] * x[columns[at]];
    y[row] = total;
}

extern "C" __global__ void __launch_bounds__(256) gemm(int n, int k, const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c) {
    __shared__ alignas(16) float left[8][128], right[8][128];
    const int t = threadIdx.x, top = 128 * blockIdx.y, first = 128 * blockIdx.x;
    float totals[8][8] = {};
    a += (top + t / 2) * k + t % 2 * 4, b += t / 32 * n + first + t % 32 * 4;
    for (int base = 0; base < k; base += 8, a += 8, b += 8 * n) {
        const float4 v = *(const float4*)a;
        left[t % 2 * 4][t / 2] = v.x, left[t % 2 * 4 + 1][t / 2] = v.y;
        left[t % 2 * 4 + 2][t / 2] = v.z, left[t % 2 * 4 + 3][t / 2] = v.w;
        *(float4*)&right[t / 32][t % 32 * 4] = *(const float4*)b;
        __syncthreads();
#pragma unroll
        for (int depth = 0; depth < 8; ++depth) {
            alignas(16) float column[8], row[8];
#pragma unroll
            for (int j = 0; j < 8; j += 4) {
                *(float4*)&column[j] = *(const float4*)&left[depth][t / 16 * 8 + j];
                *(float4*)&row[j] = *(const float4*)&right[depth][t % 16 * 8 + j];
            }
#pragma unroll
            for (int i = 0; i < 64; ++i) totals[i / 8][i % 8] += column[i / 8] * row[i % 8];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const float* own = &totals[i / 2][i % 2 * 4];
        *(float4*)&c[(top + t / 16 * 8 + i / 2) * n + first + t % 16 * 8 + i % 2 * 4] = {own[0], own[1], own[2], own[3]};
    }
}

extern "C" __global__ void matvec(int rows, int groups, const Words* __restrict__ weights, const unsigned short* __restrict__ scales,
                                  const Words* __restrict__ x, unsigned short* __restrict__ y) {
    const int row = (blockIdx.x * 128 + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    weights += row * 4 * groups, scales += row * groups;
    float total = 0;
    for (int piece = lane; piece < 4 * groups; piece += 32) {
        const Words bits = weights[piece];
        float unscaled = 0;
#pragma unroll
        for (int word = 0; word < 4; ++word) {
            const Words v = x[4 * piece + word];
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const float2 pair = from_halves(v.at[j]);
                unscaled += ((int)(bits.at[word] >> 8 * j & 15) - 8) * pair.x;
                unscaled += ((int)(bits.at[word] >> 8 * j + 4 & 15) - 8) * pair.y;
            }
        }
        total += unscaled * from_halves(scales[piece / 4]).x;
    }
    total = warp_sum(total);
    if (lane == 0) y[row] = to_halves(total, 0);
}
