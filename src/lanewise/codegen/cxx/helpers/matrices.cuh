// Tensor cores. The operands are those of the PTX instructions. Turing has smaller shapes, and no bf16.

__device__ inline void lw_mma_f16_k16(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};" : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3) : "r"(a0), "r"(a1), "r"(b0), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};" : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3) : "r"(a2), "r"(a3), "r"(b1), "f"(d0), "f"(d1), "f"(d2), "f"(d3));
#endif
}

// Adds the two products of the bf16s in one word with those in another.
__device__ inline float lw_dot_bf16(unsigned a, unsigned b, float c) {
    c += lw_bits_as<float>(a << 16) * lw_bits_as<float>(b << 16);
    return c + lw_bits_as<float>(a & 0xffff0000u) * lw_bits_as<float>(b & 0xffff0000u);
}

__device__ inline void lw_mma_bf16_k16(float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
#else
    int lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    d0 = c0, d1 = c1, d2 = c2, d3 = c3;
#pragma unroll 1
    for (int word = 0; word < 8; ++word) {
        const unsigned upper = __shfl_sync(0xffffffffu, word < 4 ? a0 : a2, word, 4);
        const unsigned lower = __shfl_sync(0xffffffffu, word < 4 ? a1 : a3, word, 4);
        const unsigned even = __shfl_sync(0xffffffffu, word < 4 ? b0 : b1, lane % 4 * 8 + word % 4);
        const unsigned odd = __shfl_sync(0xffffffffu, word < 4 ? b0 : b1, lane % 4 * 8 + word % 4 + 4);
        d0 = lw_dot_bf16(upper, even, d0), d1 = lw_dot_bf16(upper, odd, d1);
        d2 = lw_dot_bf16(lower, even, d2), d3 = lw_dot_bf16(lower, odd, d3);
    }
#endif
}

__device__ inline void lw_mma_i8_k16(int& d0, int& d1, int& d2, int& d3, unsigned a0, unsigned a1, unsigned b0, int c0, int c1, int c2, int c3) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};" : "=r"(d0), "=r"(d1), "=r"(d2), "=r"(d3) : "r"(a0), "r"(a1), "r"(b0), "r"(c0), "r"(c1), "r"(c2), "r"(c3));
#else
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};" : "=r"(d0), "=r"(d1) : "r"(a0), "r"(b0), "r"(c0), "r"(c1));
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%4, %5};" : "=r"(d2), "=r"(d3) : "r"(a1), "r"(b0), "r"(c2), "r"(c3));
#endif
}

__device__ inline void lw_mma_i8_k32(int& d0, int& d1, int& d2, int& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, int c0, int c1, int c2, int c3) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" : "=r"(d0), "=r"(d1), "=r"(d2), "=r"(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "r"(c0), "r"(c1), "r"(c2), "r"(c3));
#else
    lw_mma_i8_k16(d0, d1, d2, d3, a0, a1, b0, c0, c1, c2, c3);
    lw_mma_i8_k16(d0, d1, d2, d3, a2, a3, b1, d0, d1, d2, d3);
#endif
}

__device__ inline void lw_ldmatrix_x1(unsigned& r0, const void* row) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r0) : "r"(address) : "memory");
}

__device__ inline void lw_ldmatrix_x2(unsigned& r0, unsigned& r1, const void* row) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(r0), "=r"(r1) : "r"(address) : "memory");
}

__device__ inline void lw_ldmatrix_x4(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3, const void* row) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(address) : "memory");
}

__device__ inline void lw_ldmatrix_trans_x2(unsigned& r0, unsigned& r1, const void* row) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(r0), "=r"(r1) : "r"(address) : "memory");
}

__device__ inline void lw_ldmatrix_trans_x4(unsigned& r0, unsigned& r1, unsigned& r2, unsigned& r3, const void* row) {
    const unsigned address = (unsigned)__cvta_generic_to_shared(row);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(address) : "memory");
}
