// Barriers, and the functions by which the lanes of a warp exchange values.
#pragma once

// Clang has a builtin of this name, which cannot be defined.
#define __syncthreads __lw_barrier
__LW_DEVICE int __syncthreads_count(int predicate) { return __lw_barrier_vote("count", predicate != 0); }
__LW_DEVICE int __syncthreads_and(int predicate) { return __lw_barrier_vote("and", predicate != 0); }
__LW_DEVICE int __syncthreads_or(int predicate) { return __lw_barrier_vote("or", predicate != 0); }

__LW_DEVICE unsigned __activemask() { return __lw_active_mask(); }
__LW_DEVICE void __syncwarp(unsigned mask = 0xffffffff) { __lw_warp<void>("sync", mask, 32, 0, 0); }
__LW_DEVICE int __all_sync(unsigned mask, int holds) { return __lw_warp<bool>("all", mask, 32, holds != 0, 0); }
__LW_DEVICE int __any_sync(unsigned mask, int holds) { return __lw_warp<bool>("any", mask, 32, holds != 0, 0); }
__LW_DEVICE int __uni_sync(unsigned mask, int holds) { return __lw_warp<bool>("match_all", mask, 32, +!holds, 0); }
__LW_DEVICE unsigned __ballot_sync(unsigned mask, int holds) {
    return __lw_warp<unsigned>("ballot", mask, 32, holds != 0, 0);
}
// The forms with no mask, from before CUDA 9, take whichever lanes are there.
__LW_DEVICE int __all(int holds) { return __all_sync(__activemask(), holds); }
__LW_DEVICE int __any(int holds) { return __any_sync(__activemask(), holds); }
__LW_DEVICE unsigned __ballot(int holds) { return __ballot_sync(__activemask(), holds); }

#define __LW_SHUFFLE(name, operation, T, Lane)                                                                         \
    __LW_DEVICE T name##_sync(unsigned mask, T value, Lane lane, int width = 32) {                                     \
        return __lw_warp<T>(operation, mask, width, value, lane);                                                      \
    }                                                                                                                  \
    __LW_DEVICE T name(T value, Lane lane, int width = 32) { return name##_sync(__activemask(), value, lane, width); }
#define __LW_SHUFFLES(T)                                                                                               \
    __LW_SHUFFLE(__shfl, "shuffle", T, int)                                                                            \
    __LW_SHUFFLE(__shfl_xor, "shuffle_xor", T, int)                                                                    \
    __LW_SHUFFLE(__shfl_up, "shuffle_up", T, unsigned)                                                                 \
    __LW_SHUFFLE(__shfl_down, "shuffle_down", T, unsigned)
#define __LW_EXCHANGES(T, Bits)                                                                                        \
    __LW_SHUFFLES(T)                                                                                                   \
    __LW_DEVICE unsigned __match_any_sync(unsigned mask, T value) {                                                    \
        return __lw_warp<unsigned>("match_any", mask, 32, __lw_prim<Bits>("bitcast", value), 0);                       \
    }                                                                                                                  \
    __LW_DEVICE unsigned __match_all_sync(unsigned mask, T value, int* same) {                                         \
        bool all = __lw_warp<bool>("match_all", mask, 32, __lw_prim<Bits>("bitcast", value), 0);                       \
        return *same = all, all ? mask : 0;                                                                            \
    }
__LW_EXCHANGES(int, unsigned)
__LW_EXCHANGES(unsigned, int)
__LW_EXCHANGES(float, unsigned)
__LW_EXCHANGES(long, unsigned long)
__LW_EXCHANGES(unsigned long, long)
__LW_EXCHANGES(long long, unsigned long)
__LW_EXCHANGES(unsigned long long, long)
__LW_EXCHANGES(double, unsigned long)

#define __LW_REDUCE(name, T)                                                                                           \
    __LW_DEVICE T __reduce_##name##_sync(unsigned mask, T x) { return __lw_warp<T>("reduce_" #name, mask, 32, x, 0); }
__LW_REDUCE(add, int) __LW_REDUCE(min, int) __LW_REDUCE(max, int)
__LW_REDUCE(add, unsigned) __LW_REDUCE(min, unsigned) __LW_REDUCE(max, unsigned)
__LW_REDUCE(and, unsigned) __LW_REDUCE(or, unsigned) __LW_REDUCE(xor, unsigned)
