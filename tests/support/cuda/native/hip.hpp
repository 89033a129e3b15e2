// HIP's built-in names, on top of harness.hpp. HIP's warp functions take no mask, so these macros borrow the
// variable `mask` from the helper that calls them.
#define __HIPCC_RTC__
#define __lane_id() (unsigned)::harness::lane()
#define HARNESS_WAVE (::harness::Word)mask << (__lane_id() & -(8 * sizeof mask))
#define __ballot(p) __ballot_sync(HARNESS_WAVE, p)
#define __shfl(...) __shfl_sync(HARNESS_WAVE, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(HARNESS_WAVE, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(HARNESS_WAVE, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(HARNESS_WAVE, __VA_ARGS__)
#define __builtin_amdgcn_wave_barrier() __syncwarp(HARNESS_WAVE)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_sleep(steps) ::harness::pause()
#define __hip_atomic_load(p, order, scope) __nv_atomic_load_n(p, 0, 0)
#define __hip_atomic_store(p, v, order, scope) __nv_atomic_store_n(p, v, 0, 0)
#define __ockl_grid_sync() ::harness::grid_barrier()
#define __popc(a) (unsigned)__popc(a)
#define __popcll(a) (unsigned)__popcll(a)
#define __ffs(a) (unsigned)__ffs(a)
#define __ffsll(a) (unsigned)__ffsll(a)
#ifdef __aarch64__
#define _Float16 __fp16
#endif
