// A PyTorch extension, as `torch.utils.cpp_extension` would build it. lanewise reads it with no PyTorch and no toolkit.
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

constexpr int THREADS = 128;

struct Larger {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

// Every thread of the block gets the result.
template <typename Op>
__device__ float block_reduce(float value, Op op) {
    __shared__ float of_warp[THREADS / 32];
    for (int distance = 16; distance > 0; distance >>= 1) value = op(value, __shfl_xor_sync(~0u, value, distance));
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / 32; ++warp) value = op(value, of_warp[warp]);
    return value;
}

// One block for each row.
template <typename scalar_t>
__global__ void softmax_kernel(const scalar_t* __restrict__ x, scalar_t* __restrict__ y, int columns) {
    x += (int64_t)blockIdx.x * columns;
    y += (int64_t)blockIdx.x * columns;
    float largest = -INFINITY, total = 0;
    for (int j = threadIdx.x; j < columns; j += THREADS) largest = fmaxf(largest, static_cast<float>(x[j]));
    largest = block_reduce(largest, Larger());
    for (int j = threadIdx.x; j < columns; j += THREADS) total += expf(static_cast<float>(x[j]) - largest);
    total = block_reduce(total, Sum());
    for (int j = threadIdx.x; j < columns; j += THREADS)
        y[j] = static_cast<scalar_t>(expf(static_cast<float>(x[j]) - largest) / total);
}

torch::Tensor softmax(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.is_contiguous() && x.dim() == 2, "expected a contiguous matrix on a GPU");
    auto y = torch::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "softmax", [&] {
        softmax_kernel<scalar_t><<<x.size(0), THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.size(1));
    });
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("softmax", &softmax); }
