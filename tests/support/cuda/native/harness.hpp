// CUDA's built-in names for a host compiler, so that a kernel's source runs unchanged, with a fibre for each thread.
//
// It includes no system header: their macros and functions would take names that a kernel is free to use.
// It is stricter than CUDA, as about converting arguments, and where CUDA leaves a choice it makes the least kind one.
#ifndef LANEWISE_HARNESS_HPP
#define LANEWISE_HARNESS_HPP

#include "scheduler.hpp"

namespace harness {

template <class To, class From> To bits_as(From a) {
    To b{};
    __builtin_memcpy(&b, &a, sizeof a < sizeof b ? sizeof a : sizeof b);
    return b;
}

template <class T> T shuffle(Word mask, T v, int source, int width) {
    static_assert(sizeof(T) >= 4);
    if (width < 1 || width > lanes || (width & (width - 1))) fault("a shuffle's width is no power of two");
    return bits_as<T>(run_collective(SHUFFLE, mask, bits_as<Word>(v), source));
}

// Any other thread may run before an atomic.
template <class T, class Change> T update(T* p, Change change) {
    pause();
    const T old = *p;
    *p = change(old);
    return old;
}

template <class T> T argument(const char* arguments, Word offset) {
    T value;
    __builtin_memcpy(&value, arguments + offset, sizeof value);
    return value;
}

// Calls an entry with arguments that are packed as the driver takes them.
template <class... T> void enter(void (*entry)(T...), const char* arguments) {
    Word end = 0;
    [[maybe_unused]] auto next = [&](Word size) { return (end = (end + size - 1) / size * size + size) - size; };
    struct Call { Call(void (*entry)(T...), T... values) { entry(values...); } };
    Call{entry, argument<T>(arguments, next(sizeof(T)))...};
}

// PTX instructions. build.py replaces each `asm` statement with a call of one of these.
inline void cvt_f32_f16(float& b, unsigned short a) { b = from_half(a); }
inline void cvt_rn_f16_f32(unsigned short& b, float a) { b = to_half(a); }
inline void cvt_rn_f16_f64(unsigned short& b, double a) { b = to_half(a); }
inline void cvt_rn_bf16_f32(unsigned short& b, float a) { b = to_bfloat(a); }
// A double holds the exact sum or product of two halves.
#define PAIR(name, op)                                                          \
    inline void name##_rn_f16x2(unsigned& c, unsigned a, unsigned b) {          \
        c = to_half((double)from_half(a) op from_half(b));                      \
        c |= (unsigned)to_half((double)from_half(a >> 16) op from_half(b >> 16)) << 16; \
    }
PAIR(add, +) PAIR(sub, -) PAIR(mul, *)
#undef PAIR
inline void mov_u32(int& b) { b = lane(); }  // from %laneid
inline void mov_u64(Word& globaltimer) { globaltimer = nanoseconds(); }
inline void barrier_sync(unsigned threads) { counted_barrier(threads); }
inline void prefetch_global_L1(Word) {}
inline void prefetch_global_L2(Word) {}
inline void cp_async_cg_shared_global(unsigned into, const void* source) { start_copy(into, source, 16); }
inline void cp_async_ca_shared_global(unsigned into, const void* source, int bytes) { start_copy(into, source, bytes); }
inline void atom_add_noftz_f16(unsigned short& old, void* p, unsigned short v) {
    old = update((unsigned short*)p, [v](unsigned short a) { return to_half((double)from_half(a) + from_half(v)); });
}
inline void atom_add_noftz_bf16(unsigned short& old, void* p, unsigned short v) {
    const auto wide = [](unsigned bits) -> double { return bits_as<float>(bits << 16); };
    old = update((unsigned short*)p, [=](unsigned short a) { return to_bfloat(wide(a) + wide(v)); });
}
inline void cp_async_commit_group() { commit_copies(); }
inline void cp_async_wait_group(int pending) { wait_copies(pending); }

}  // namespace harness

#define __device__
#define __global__
#define __launch_bounds__(threads)
// The scheduler saves and restores this section for each block.
#define __shared__ static __attribute__((section("harness_shared")))
#define threadIdx (::harness::here.thread)
#define blockIdx (::harness::here.block)
#define blockDim (::harness::here.block_dim)
#define gridDim (::harness::here.grid_dim)
#define memcpy __builtin_memcpy

inline void __syncthreads() { harness::barrier(harness::NO_VOTE, false, __builtin_return_address(0)); }
inline int __syncthreads_count(int p) { return harness::barrier(harness::COUNT_VOTE, p, __builtin_return_address(0)); }
inline int __syncthreads_and(int p) { return harness::barrier(harness::AND_VOTE, p, __builtin_return_address(0)); }
inline int __syncthreads_or(int p) { return harness::barrier(harness::OR_VOTE, p, __builtin_return_address(0)); }
inline void __threadfence_block() { harness::pause(); }
inline void __threadfence() { harness::pause(); }
inline void __threadfence_system() { harness::pause(); }
inline void __nanosleep(unsigned) { harness::pause(); }
inline void __trap() { harness::fault("traps"); }
inline harness::Word __cvta_generic_to_shared(const void* p) { return harness::shared_address(p); }
inline long long clock64() { return harness::ticks(); }

#define MASK harness::Word mask
inline void __syncwarp(MASK) { harness::run_collective(harness::SYNC_LANES, mask, 0); }
inline int __all_sync(MASK, int p) { return harness::run_collective(harness::ALL, mask, p != 0); }
inline int __any_sync(MASK, int p) { return harness::run_collective(harness::ANY, mask, p != 0); }
template <class Mask> Mask __ballot_sync(Mask mask, int p) { return harness::run_collective(harness::BALLOT, mask, p != 0); }
template <class Mask, class T> Mask __match_any_sync(Mask mask, T v) {
    return harness::run_collective(harness::MATCH, mask, harness::bits_as<harness::Word>(v));
}
template <class T> T __shfl_sync(MASK, T v, int source, int width = harness::lanes) {
    return harness::shuffle(mask, v, (harness::lane() & -width) | (source & (width - 1)), width);
}
template <class T> T __shfl_up_sync(MASK, T v, unsigned delta, int width = harness::lanes) {
    const int own = harness::lane(), source = own - delta % harness::lanes;
    return harness::shuffle(mask, v, source < (own & -width) ? own : source, width);
}
template <class T> T __shfl_down_sync(MASK, T v, unsigned delta, int width = harness::lanes) {
    const int own = harness::lane(), source = own + delta % harness::lanes;
    return harness::shuffle(mask, v, source > (own | (width - 1)) ? own : source, width);
}
template <class T> T __shfl_xor_sync(MASK, T v, int bits, int width = harness::lanes) {
    const int own = harness::lane(), source = own ^ (bits & (harness::lanes - 1));
    return harness::shuffle(mask, v, source > (own | (width - 1)) ? own : source, width);
}
#define REDUCE(name, T, collective) \
    inline T __reduce_##name##_sync(MASK, T v) { return harness::run_collective(harness::collective, mask, v); }
REDUCE(add, int, ADD) REDUCE(add, unsigned, ADD) REDUCE(min, int, MIN) REDUCE(min, unsigned, UMIN)
REDUCE(max, int, MAX) REDUCE(max, unsigned, UMAX) REDUCE(and, unsigned, AND) REDUCE(or, unsigned, OR)
REDUCE(xor, unsigned, XOR)
#undef REDUCE
#undef MASK

// Only the overloads that CUDA has, so that a call with any other type fails to compile.
#define ATOMIC(name, T, change) \
    inline T atomic##name(T* p, T v) { return harness::update(p, [v](T old) -> T { return change; }); }
#define ORDERED(T)                                                                                                 \
    ATOMIC(Min, T, v < old ? v : old) ATOMIC(Max, T, v > old ? v : old)                                            \
    inline T min(T a, T b) { return a < b ? a : b; }                                                               \
    inline T max(T a, T b) { return a > b ? a : b; }
#define BITS(T)                                                                                                    \
    ATOMIC(Add, T, old + v) ATOMIC(Exch, T, v) ATOMIC(And, T, old & v) ATOMIC(Or, T, old | v) ATOMIC(Xor, T, old ^ v) \
    inline T atomicCAS(T* p, T expected, T v) { return harness::update(p, [=](T old) { return old == expected ? v : old; }); }
ORDERED(int) ORDERED(unsigned) ORDERED(long long) ORDERED(unsigned long long)
BITS(unsigned) BITS(unsigned long long)
ATOMIC(Add, int, (unsigned)old + v) ATOMIC(Add, float, old + v) ATOMIC(Add, double, old + v)
ATOMIC(Inc, unsigned, old >= v ? 0 : old + 1) ATOMIC(Dec, unsigned, old == 0 || old > v ? v : old - 1)
#undef ATOMIC
#undef ORDERED
#undef BITS
enum { __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE, __NV_THREAD_SCOPE_SYSTEM };
template <class T> T __nv_atomic_load_n(T* p, int, int) { return harness::pause(), __atomic_load_n(p, __ATOMIC_ACQUIRE); }
template <class T> void __nv_atomic_store_n(T* p, T v, int, int) { harness::pause(), __atomic_store_n(p, v, __ATOMIC_RELEASE); }

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline unsigned long long __brevll(unsigned long long a) {
    unsigned long long b = 0;
    for (int bit = 0; bit < 64; ++bit) b = b << 1 | (a >> bit & 1);
    return b;
}
inline unsigned __brev(unsigned a) { return __brevll(a) >> 32; }
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned c) {
    unsigned result = 0;
    for (int k = 0; k < 4; ++k) result |= (((harness::Word)b << 32 | a) >> 8 * (c >> 4 * k & 7) & 255) << 8 * k;
    return result;
}
inline unsigned __funnelshift_l(unsigned a, unsigned b, unsigned c) { return ((harness::Word)b << 32 | a) << (c & 31) >> 32; }
inline unsigned __funnelshift_r(unsigned a, unsigned b, unsigned c) { return ((harness::Word)b << 32 | a) >> (c & 31); }

// The compiler cannot see into these, so it fuses nothing with them.
#define UNFUSED(name, op)                                                                  \
    __attribute__((noipa)) inline float __f##name##_rn(float a, float b) { return a op b; } \
    __attribute__((noipa)) inline double __d##name##_rn(double a, double b) { return a op b; }
UNFUSED(add, +) UNFUSED(sub, -) UNFUSED(mul, *)
#undef UNFUSED
inline float __fdividef(float a, float b) { return a / b; }
inline float __double2float_rz(double a) { return harness::towards_zero(a); }
inline float __ll2float_rz(long long a) { return harness::towards_zero(a); }
inline float __ull2float_rz(unsigned long long a) { return harness::towards_zero(a); }

// The host's C library stands in for CUDA's, so how accurate CUDA's functions are is not tested here.
#define ONE(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define TWO(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
#define SCALE(name) extern "C" double name(double, int) noexcept; extern "C" float name##f(float, int) noexcept;
#define OWN(name, value) inline double name(double a) { return value; } inline float name##f(float a) { return name(a); }
ONE(fabs) ONE(sqrt) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos)
ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh) ONE(exp) ONE(exp2) ONE(exp10) ONE(expm1)
ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(erf) ONE(erfc) ONE(lgamma) ONE(tgamma) ONE(j0) ONE(j1) ONE(y0) ONE(y1)
TWO(hypot) TWO(fmin) TWO(fmax) TWO(fmod) TWO(remainder) TWO(copysign) TWO(fdim) TWO(nextafter) TWO(atan2) TWO(pow)
SCALE(ldexp) SCALE(scalbn)
OWN(rsqrt, 1 / sqrt(a)) OWN(sinpi, harness::special(harness::SINPI, a)) OWN(cospi, harness::special(harness::COSPI, a))
OWN(erfinv, harness::special(harness::ERFINV, a)) OWN(erfcinv, harness::special(harness::ERFCINV, a))
OWN(cbrt, __builtin_cbrtl(a))
OWN(normcdf, __builtin_erfcl(-a * __builtin_sqrtl(0.5L)) / 2) OWN(normcdfinv, 0 - sqrt(2) * erfcinv(2 * a))
OWN(cyl_bessel_i0, harness::special(harness::BESSEL_I0, a)) OWN(cyl_bessel_i1, harness::special(harness::BESSEL_I1, a))
#undef ONE
#undef TWO
#undef SCALE
#undef OWN
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
inline int ilogb(double a) { return a == 0 || a != a ? -__INT_MAX__ - 1 : __builtin_ilogb(a); }
inline int ilogbf(float a) { return ilogb(a); }
inline double jn(int n, double a) { return n < 0 ? __builtin_nan("") : __builtin_jn(n, a); }
inline double yn(int n, double a) { return n < 0 ? __builtin_nan("") : __builtin_yn(n, a); }
inline float jnf(int n, float a) { return jn(n, a); }
inline float ynf(int n, float a) { return yn(n, a); }
inline float fabs(float a) { return fabsf(a); }
inline float floor(float a) { return floorf(a); }
inline float fmin(float a, float b) { return fminf(a, b); }
inline float fmax(float a, float b) { return fmaxf(a, b); }
inline float fmod(float a, float b) { return fmodf(a, b); }
inline float copysign(float a, float b) { return copysignf(a, b); }

#endif
