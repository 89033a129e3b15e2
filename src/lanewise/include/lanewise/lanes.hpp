// The warp intrinsics that warp.hpp is built on, for CUDA, HIP and plain host compilers. Users include warp.hpp.
#ifndef LANEWISE_LANES_HPP
#define LANEWISE_LANES_HPP

#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define LANEWISE_ON_HIP
#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#elif defined(__CUDACC__)
#define LANEWISE_ON_CUDA
#endif

#if defined(LANEWISE_ON_HIP) || defined(LANEWISE_ON_CUDA)
#define LANEWISE_DEVICE __device__ inline
#else
#define LANEWISE_DEVICE inline
#endif

#ifndef LANEWISE_WARP_SIZE
#ifdef __GFX9__
#define LANEWISE_WARP_SIZE 64
#else
#define LANEWISE_WARP_SIZE 32
#endif
#endif

#if LANEWISE_WARP_SIZE != 32 && LANEWISE_WARP_SIZE != 64
#error "LANEWISE_WARP_SIZE must be 32 or 64"
#elif LANEWISE_WARP_SIZE == 64 && (defined(LANEWISE_ON_CUDA) || (defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)))
#error "this GPU's warps have 32 lanes, so LANEWISE_WARP_SIZE cannot be 64"
#endif

namespace lanewise {

inline constexpr int warp_size = LANEWISE_WARP_SIZE;

// One bit for each lane.
#if LANEWISE_WARP_SIZE == 64
using Mask = unsigned long long;
#else
using Mask = unsigned;
#endif

namespace detail {

enum class Shuffle { index, up, down, butterfly };

template <class T> LANEWISE_DEVICE T add(T a, T b) { return a + b; }

// `add` of floats must not be fused with a preceding product, or each lane of a reduction would round differently.
#if defined(LANEWISE_ON_CUDA)

LANEWISE_DEVICE float add(float a, float b) { return __fadd_rn(a, b); }
LANEWISE_DEVICE double add(double a, double b) { return __dadd_rn(a, b); }
LANEWISE_DEVICE void copy(void* to, const void* from, unsigned size) { memcpy(to, from, size); }
LANEWISE_DEVICE void trap() { __trap(); }
LANEWISE_DEVICE void sync(Mask mask) { __syncwarp(mask); }
LANEWISE_DEVICE Mask ballot(Mask mask, bool p) { return __ballot_sync(mask, p); }

LANEWISE_DEVICE int lane() {
    int lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

template <Shuffle mode> LANEWISE_DEVICE unsigned shuffle(Mask mask, unsigned word, int by, int width) {
    if constexpr (mode == Shuffle::index) return __shfl_sync(mask, word, by, width);
    else if constexpr (mode == Shuffle::up) return __shfl_up_sync(mask, word, by, width);
    else if constexpr (mode == Shuffle::down) return __shfl_down_sync(mask, word, by, width);
    else return __shfl_xor_sync(mask, word, by, width);
}

#elif defined(LANEWISE_ON_HIP)

LANEWISE_DEVICE float add(float a, float b) {
#pragma clang fp contract(off)
    return a + b;
}

LANEWISE_DEVICE double add(double a, double b) {
#pragma clang fp contract(off)
    return a + b;
}

LANEWISE_DEVICE void copy(void* to, const void* from, unsigned size) { __builtin_memcpy(to, from, size); }
LANEWISE_DEVICE void trap() { __builtin_trap(); }

// A wavefront runs in lockstep, so these functions ignore the mask. A 64-lane wavefront may hold two warps of 32.
LANEWISE_DEVICE void sync([[maybe_unused]] Mask mask) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

LANEWISE_DEVICE Mask ballot([[maybe_unused]] Mask mask, bool p) { return __ballot(p) >> (__lane_id() & -warp_size); }
LANEWISE_DEVICE int lane() { return __lane_id() % warp_size; }

template <Shuffle mode> LANEWISE_DEVICE unsigned shuffle([[maybe_unused]] Mask mask, unsigned word, int by, int width) {
    if constexpr (mode == Shuffle::index) return __shfl(word, by, width);
    else if constexpr (mode == Shuffle::up) return __shfl_up(word, by, width);
    else if constexpr (mode == Shuffle::down) return __shfl_down(word, by, width);
    else return __shfl_xor(word, by, width);
}

#else

// On the host, code runs as lane 0 of a warp whose lanes all hold the same values.
inline void copy(void* to, const void* from, unsigned size) { __builtin_memcpy(to, from, size); }
inline void trap() { __builtin_trap(); }
inline void sync(Mask) {}
inline Mask ballot(Mask mask, bool p) { return p ? mask : 0; }
inline int lane() { return 0; }
template <Shuffle> unsigned shuffle(Mask, unsigned word, int, int) { return word; }

#endif

template <Shuffle mode, class T> LANEWISE_DEVICE T shuffle_bytes(Mask mask, T value, int by, int width) {
    static_assert(__is_trivially_copyable(T), "a shuffle copies bytes, so its type must be trivially copyable");
    unsigned words[(sizeof(T) + 3) / 4] = {};
    copy(words, &value, sizeof(T));
    for (unsigned& word : words) word = shuffle<mode>(mask, word, by, width);
    copy(&value, words, sizeof(T));
    return value;
}

}  // namespace detail
}  // namespace lanewise

#endif
