// Helpers for HIP alone: those that need AMD's built-ins, and replacements for CUDA functions that HIP lacks.

__device__ inline float lw_f16_to_f32(lw_f16 a) { return lw_bits_as<_Float16>(a); }

__device__ inline lw_f16 lw_f32_to_f16(float a) { return lw_bits_as<lw_f16>((_Float16)a); }

__device__ inline lw_f16 lw_f64_to_f16(double a) { return lw_f32_to_f16(lw_round_to_odd(a)); }

__device__ inline lw_bf16 lw_f32_to_bf16(float a) {
    const unsigned bits = lw_bits_as<unsigned>(a);
    return {(unsigned short)(a != a ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// These three round their result: the compiler may not fuse them into a multiply-add.
template <class F> __device__ inline F lw_unfused_add(F a, F b) {
#pragma clang fp contract(off)
    return a + b;
}

template <class F> __device__ inline F lw_unfused_sub(F a, F b) {
#pragma clang fp contract(off)
    return a - b;
}

template <class F> __device__ inline F lw_unfused_mul(F a, F b) {
#pragma clang fp contract(off)
    return a * b;
}

template <class F> __device__ inline int lw_ilogb(F a) { return a == 0 || a != a ? -0x7fffffff - 1 : ilogb((double)a); }

template <class F> __device__ inline F lw_jn(int n, F a) { return n < 0 ? __builtin_nan("") : jn(n, (double)a); }

template <class F> __device__ inline F lw_yn(int n, F a) { return n < 0 ? __builtin_nan("") : yn(n, (double)a); }

__device__ inline void lw_prefetch_l1(unsigned long long) {}

__device__ inline void lw_prefetch_l2(unsigned long long) {}

// Each `s_sleep(1)` lasts at most 64 cycles. As on CUDA, a request for more than a millisecond is cut to that.
__device__ inline void lw_sleep(unsigned nanoseconds) {
    for (unsigned slept = 0; slept < nanoseconds && slept < 1000000; slept += 32) __builtin_amdgcn_s_sleep(1);
}

template <class T> __device__ inline T lw_atomic_load(const T* p) {
    return lw_bits_as<T>(__hip_atomic_load((lw_unsigned<T>*)p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT));
}

template <class T> __device__ inline void lw_atomic_store(T* p, T v) {
    using U = lw_unsigned<T>;
    __hip_atomic_store((U*)p, lw_bits_as<U>(v), __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

// The lane at which this thread's warp starts in the wavefront, which may hold two warps of 32 lanes.
template <class Mask> __device__ inline int lw_wave_offset(Mask) { return __lane_id() & -(8 * sizeof(Mask)); }

// A wavefront runs in lockstep, so there is nothing to wait for: this only orders memory, and ignores the mask.
template <class Mask> __device__ inline void lw_wave_sync(Mask mask) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <class Mask> __device__ inline Mask lw_wave_ballot(Mask mask, bool p) { return __ballot(p) >> lw_wave_offset(mask); }

template <class Mask, class T> __device__ inline T lw_wave_shfl(Mask mask, T v, int source, int width = 8 * sizeof(Mask)) {
    return __shfl(v, source, width);
}

template <class Mask, class T> __device__ inline T lw_wave_shfl_up(Mask mask, T v, int delta, int width = 8 * sizeof(Mask)) {
    return __shfl_up(v, delta, width);
}

template <class Mask, class T> __device__ inline T lw_wave_shfl_down(Mask mask, T v, int delta, int width = 8 * sizeof(Mask)) {
    return __shfl_down(v, delta, width);
}

template <class Mask, class T> __device__ inline T lw_wave_shfl_xor(Mask mask, T v, int bits, int width = 8 * sizeof(Mask)) {
    return __shfl_xor(v, bits, width);
}

// Each iteration finds all the lanes that have one of the distinct values.
template <class Mask, class T> __device__ inline Mask lw_wave_match_any(Mask mask, T v) {
    const auto own = lw_bits_as<lw_unsigned<T>>(v) + 0u;
    Mask found = 0;
    for (Mask rest = mask; rest != 0;) {
        const bool same = own == lw_wave_shfl(mask, own, lw_ctz(rest));
        const Mask lanes = lw_wave_ballot(mask, same);
        if (same) found = lanes;
        rest &= ~lanes;
    }
    return found;
}
