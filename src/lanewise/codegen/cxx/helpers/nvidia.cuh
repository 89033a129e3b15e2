// Helpers for CUDA alone, which use PTX or NVIDIA's built-ins.

__device__ inline float lw_f16_to_f32(lw_f16 a) {
    float b;
    asm("cvt.f32.f16 %0, %1;" : "=f"(b) : "h"(a.bits));
    return b;
}

__device__ inline lw_f16 lw_f32_to_f16(float a) {
    lw_f16 b;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(b.bits) : "f"(a));
    return b;
}

__device__ inline lw_f16 lw_f64_to_f16(double a) {
    lw_f16 b;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(b.bits) : "d"(a));
    return b;
}

__device__ inline unsigned lw_add_f16x2(unsigned a, unsigned b) {
    unsigned c;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));
    return c;
}

__device__ inline unsigned lw_sub_f16x2(unsigned a, unsigned b) {
    unsigned c;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));
    return c;
}

__device__ inline unsigned lw_mul_f16x2(unsigned a, unsigned b) {
    unsigned c;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));
    return c;
}

__device__ inline lw_bf16 lw_f32_to_bf16(float a) {
    lw_bf16 b;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(b.bits) : "f"(a));
#else
    const unsigned bits = lw_bits_as<unsigned>(a);
    b.bits = a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return b;
}

__device__ inline void lw_prefetch_l1(unsigned long long address) { asm volatile("prefetch.global.L1 [%0];" : : "l"(address)); }

__device__ inline void lw_prefetch_l2(unsigned long long address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }

template <class T> __device__ inline T lw_atomic_load(const T* p) {
    return lw_bits_as<T>(__nv_atomic_load_n((lw_unsigned<T>*)p, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE));
}

template <class T> __device__ inline void lw_atomic_store(T* p, T v) {
    using U = lw_unsigned<T>;
    __nv_atomic_store_n((U*)p, lw_bits_as<U>(v), __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
}

// In a cooperative launch, two special registers hold the address of the driver's workspace, whose second word is for
// this barrier. The blocks together add 2^31 to it, so its top bit changes when the last one arrives.
__device__ inline void lw_grid_sync() {
    __syncthreads();
    if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
        unsigned high, low;
        asm("mov.u32 %0, %%envreg1;" : "=r"(high));
        asm("mov.u32 %0, %%envreg2;" : "=r"(low));
        unsigned* word = (unsigned*)((unsigned long long)high << 32 | low) + 1;
        const unsigned others = gridDim.x * gridDim.y * gridDim.z - 1;
        __threadfence();
        const unsigned before = atomicAdd(word, (blockIdx.x | blockIdx.y | blockIdx.z) ? 1u : 0x80000000u - others);
        while (((lw_atomic_load(word) ^ before) & 0x80000000u) == 0) {}
    }
    __syncthreads();
}

template <class T> __device__ inline T lw_reduce_add(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(mask, (unsigned)v);
#else
    return lw_reduce_by_shuffles<lw_combine_add>(mask, v);
#endif
}

template <class T> __device__ inline T lw_reduce_min(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(mask, v);
#else
    return lw_reduce_by_shuffles<lw_combine_min>(mask, v);
#endif
}

template <class T> __device__ inline T lw_reduce_max(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(mask, v);
#else
    return lw_reduce_by_shuffles<lw_combine_max>(mask, v);
#endif
}

template <class T> __device__ inline T lw_reduce_and(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_and_sync(mask, (unsigned)v);
#else
    return lw_reduce_by_shuffles<lw_combine_and>(mask, v);
#endif
}

template <class T> __device__ inline T lw_reduce_or(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(mask, (unsigned)v);
#else
    return lw_reduce_by_shuffles<lw_combine_or>(mask, v);
#endif
}

template <class T> __device__ inline T lw_reduce_xor(unsigned mask, T v) {
#if __CUDA_ARCH__ >= 800
    return __reduce_xor_sync(mask, (unsigned)v);
#else
    return lw_reduce_by_shuffles<lw_combine_xor>(mask, v);
#endif
}
