// What cooperative groups, CUB and the tensor core functions share.
#pragma once
#include <cuda_runtime.h>

__LW_DEVICE unsigned __lw_thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__LW_DEVICE unsigned __lw_block_size() { return blockDim.x * blockDim.y * blockDim.z; }

// A functor that derives from this adds. Sums of numbers have collectives of their own, which are quicker.
struct __lw_adds {};
template <class T, class F>
constexpr bool __lw_is_sum = std::is_base_of<__lw_adds, F>::value && std::is_arithmetic<T>::value && sizeof(T) >= 4;

// These two combine the values of a tile of `Width` lanes, in order.
template <int Width, class T, class F> __LW_DEVICE T __lw_reduce(T value, F op) {
    if constexpr (Width == 1) return value;
    else if constexpr (__lw_is_sum<T, F>) return __lw_group<T>("reduce_add", Width, value, 0);
    else return __lw_combine("reduce", Width, value, [&](T a, T b) -> T { return op(a, b); });
}
template <int Width, class T, class F> __LW_DEVICE T __lw_scan(T value, F op) {
    if constexpr (Width == 1) return value;
    else if constexpr (__lw_is_sum<T, F>) return __lw_group<T>("inclusive_scan_add", Width, value, 0);
    else return __lw_combine("inclusive_scan", Width, value, [&](T a, T b) -> T { return op(a, b); });
}
// The value of the lane before. The first lane keeps its own.
template <int Width, class T> __LW_DEVICE T __lw_previous(T value) {
    if constexpr (Width == 1) return value;
    else return __lw_group<T>("shuffle_up", Width, value, 1);
}
