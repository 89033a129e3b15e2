// Atomic sums of 16-bit floats. A GPU that has no instruction for one swaps the bits until it succeeds.

template <class H, class Add> __device__ inline H lw_atomic_half_update(H* p, Add add) {
    for (unsigned short guess = 0;;) {
        const unsigned short old = lw_atomic_narrow_cas((unsigned short*)p, guess, add(H{guess}).bits);
        if (old == guess) return H{old};
        guess = old;
    }
}

__device__ inline lw_f16 lw_atomic_add_f16(lw_f16* p, lw_f16 v) {
#if defined(__CUDA_ARCH__)
    lw_f16 old;
    asm volatile("atom.add.noftz.f16 %0, [%1], %2;" : "=h"(old.bits) : "l"(p), "h"(v.bits) : "memory");
    return old;
#else
    return lw_atomic_half_update(p, [v](lw_f16 old) { return lw_f32_to_f16(lw_f16_to_f32(old) + lw_f16_to_f32(v)); });
#endif
}

__device__ inline lw_bf16 lw_atomic_add_bf16(lw_bf16* p, lw_bf16 v) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    lw_bf16 old;
    asm volatile("atom.add.noftz.bf16 %0, [%1], %2;" : "=h"(old.bits) : "l"(p), "h"(v.bits) : "memory");
    return old;
#else
    return lw_atomic_half_update(p, [v](lw_bf16 old) { return lw_f32_to_bf16(lw_bf16_to_f32(old) + lw_bf16_to_f32(v)); });
#endif
}
