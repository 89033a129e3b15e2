// Tensor core fragments, as the operations that `warp.mma` has.
//
// CUDA does not say which lane holds which element, and here that depends on the target. Loads and stores sync the warp,
// so that no finding depends on it.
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
    static constexpr int __rows = std::is_same<Use, matrix_b>::value ? K : M;
    static constexpr int __columns = std::is_same<Use, matrix_a>::value ? K : N;
    static constexpr int num_elements = __rows * __columns / 32;
    static constexpr int num_storage_elements = num_elements;
    element_type x[num_elements];
};

// Rounds to ten bits after the point, with ties away from zero.
__LW_DEVICE float __float_to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

// A loop would put the fragment in memory.
template <int Count, class T> __LW_DEVICE void __fill(T* x, T value) {
    x[Count - 1] = value;
    if constexpr (Count > 1) __fill<Count - 1>(x, value);
}

template <class Fragment, class T> __LW_DEVICE void fill_fragment(Fragment& into, const T& value) {
    __fill<Fragment::num_elements, typename Fragment::element_type>(into.x, value);
}

// A product needs 16 rows, so all three fragments of 8 by 32 are held transposed. The 8 by 8 by 4 of `double` is too small
// either way: its lanes hold the elements in row-major order, and multiply with shuffles.
template <int M, int K, int Rows, int Columns, class T>
__LW_DEVICE void __load(T* x, const T* from, unsigned stride, bool by_rows) {
    unsigned down = by_rows ? stride : 1, across = by_rows ? 1 : stride;
    __syncwarp();
    if constexpr (K == 4)
        for (unsigned e = 0, at = __lw_thread_rank() % 32; e < Rows * Columns / 32; ++e)
            x[e] = from[(at + 32 * e) / Columns * down + at % Columns * across];
    else if constexpr (M == 8) __lw_load_matrix(x, from, Columns, Rows, across, down);
    else __lw_load_matrix(x, from, Rows, Columns, down, across);
    __syncwarp();
}

template <class Use, int M, int N, int K, class T, class Layout>
__LW_DEVICE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& into,
                                  const typename fragment<Use, M, N, K, T, Layout>::element_type* from, unsigned stride) {
    using F = fragment<Use, M, N, K, T, Layout>;
    __load<M, K, F::__rows, F::__columns>(into.x, from, stride, std::is_same<Layout, row_major>::value);
}

template <int M, int N, int K, class T>
__LW_DEVICE void load_matrix_sync(fragment<accumulator, M, N, K, T>& into, const T* from, unsigned stride, layout_t layout) {
    __load<M, K, M, N>(into.x, from, stride, layout == mem_row_major);
}

template <int M, int N, int K, class T>
__LW_DEVICE void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& from, unsigned stride, layout_t layout) {
    unsigned down = layout == mem_row_major ? stride : 1, across = layout == mem_row_major ? 1 : stride;
    __syncwarp();
    if constexpr (K == 4)
        for (unsigned e = 0, at = __lw_thread_rank() % 32; e < 2; ++e) to[(at / 8 + 4 * e) * down + at % 8 * across] = from.x[e];
    else if constexpr (M == 8) __lw_store_matrix(from.x, to, N, M, across, down);
    else __lw_store_matrix(from.x, to, M, N, down, across);
    __syncwarp();
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
__LW_DEVICE void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                          const fragment<matrix_b, M, N, K, T, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c) {
    if constexpr (K == 4) {
        for (unsigned e = 0, at = __lw_thread_rank() % 32; e < 2; ++e) {
            double sum = c.x[e];
            for (int k = 0; k < 4; ++k)
                sum += __shfl_sync(~0u, a.x[0], (at / 8 + 4 * e) * 4 + k) * __shfl_sync(~0u, b.x[0], k * 8 + at % 8);
            d.x[e] = sum;
        }
    } else if constexpr (M == 8) __lw_mma(d.x, b.x, a.x, c.x, N, M, K);
    else __lw_mma(d.x, a.x, b.x, c.x, M, N, K);
}

}  // namespace nvcuda::wmma
