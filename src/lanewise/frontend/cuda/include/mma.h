// Tensor core fragments, computed with shuffles.
//
// CUDA does not say which lane holds which element. Here a lane holds one row of A, one column of B, and a part of one
// row of the accumulator. Loads and stores sync the warp, so that no finding depends on that choice.
#pragma once
#include <cuda_bf16.h>
#include <lanewise/collectives.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    using element_type = std::conditional_t<std::is_same<T, precision::tf32>::value, float, T>;
    using storage_element_type = element_type;
    static constexpr int num_elements = std::is_same<Use, accumulator>::value ? M * N / 32 : K;
    static constexpr int num_storage_elements = num_elements;
    element_type x[num_elements];
};

// Rounds to ten bits after the point, with ties away from zero.
__LW_DEVICE float __float_to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

template <class Fragment, class T> __LW_DEVICE void fill_fragment(Fragment& into, const T& value) {
    for (int k = 0; k < Fragment::num_elements; ++k) into.x[k] = value;
}

template <class Use, int M, int N, int K, class T, class Layout, class Element>
__LW_DEVICE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& into, const Element* from, unsigned stride) {
    constexpr bool is_a = std::is_same<Use, matrix_a>::value;
    unsigned line = __lw_thread_rank() % 32 % (is_a ? M : N);
    __syncwarp();
    for (int k = 0; k < K; ++k)
        into.x[k] = from[is_a == std::is_same<Layout, row_major>::value ? line * stride + k : k * stride + line];
    __syncwarp();
}

template <int M, int N> __LW_DEVICE unsigned __column(int k) { return __lw_thread_rank() % 32 / M * (M * N / 32) + k; }
template <int M, int N> __LW_DEVICE unsigned __offset(int k, unsigned stride, layout_t layout) {
    unsigned row = __lw_thread_rank() % M, column = __column<M, N>(k);
    return layout == mem_row_major ? row * stride + column : column * stride + row;
}

template <int M, int N, int K, class T>
__LW_DEVICE void load_matrix_sync(fragment<accumulator, M, N, K, T>& into, const T* from, unsigned stride, layout_t layout) {
    __syncwarp();
    for (int k = 0; k < M * N / 32; ++k) into.x[k] = from[__offset<M, N>(k, stride, layout)];
    __syncwarp();
}

template <int M, int N, int K, class T>
__LW_DEVICE void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& from, unsigned stride, layout_t layout) {
    __syncwarp();
    for (int k = 0; k < M * N / 32; ++k) to[__offset<M, N>(k, stride, layout)] = from.x[k];
    __syncwarp();
}

template <int M, int N, int K, class D, class A, class B, class C>
__LW_DEVICE void mma_sync(fragment<accumulator, M, N, K, D>& d, const A& a, const B& b, const C& c) {
    using Sum = std::conditional_t<std::is_arithmetic<D>::value, D, float>;
    for (int e = 0; e < M * N / 32; ++e) {
        Sum sum = c.x[e];
        for (int k = 0; k < K; ++k) sum += (Sum)a.x[k] * __shfl_sync(~0u, (Sum)b.x[k], __column<M, N>(e));
        d.x[e] = sum;
    }
}

}  // namespace nvcuda::wmma
