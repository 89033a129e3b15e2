// The intrinsics of one thread: integer, bit and fast float operations, conversions, and loads with cache hints.
#pragma once

// Of a signed and an unsigned integer, the result is unsigned.
#define __LW_MIN_MAX(R, A, B, smaller, larger)                                                                         \
    __LW_INLINE R min(A a, B b) { return __lw_prim<R>(smaller, (R)a, (R)b); }                                          \
    __LW_INLINE R max(A a, B b) { return __lw_prim<R>(larger, (R)a, (R)b); }
#define __LW_MIN_MAX_OF(Wide, Narrow, smaller, larger)                                                                 \
    __LW_MIN_MAX(Narrow, Narrow, Narrow, smaller, larger)                                                              \
    __LW_MIN_MAX(Wide, Wide, Wide, smaller, larger)                                                                    \
    __LW_MIN_MAX(Wide, Narrow, Wide, smaller, larger)                                                                  \
    __LW_MIN_MAX(Wide, Wide, Narrow, smaller, larger)
__LW_MIN_MAX_OF(unsigned, int, "min", "max")
__LW_MIN_MAX_OF(unsigned long, long, "min", "max")
__LW_MIN_MAX_OF(unsigned long long, long long, "min", "max")
__LW_MIN_MAX_OF(double, float, "fmin", "fmax")
__LW_INLINE unsigned umin(unsigned a, unsigned b) { return min(a, b); }
__LW_INLINE unsigned umax(unsigned a, unsigned b) { return max(a, b); }
__LW_INLINE long long llmin(long long a, long long b) { return min(a, b); }
__LW_INLINE long long llmax(long long a, long long b) { return max(a, b); }
__LW_INLINE unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
__LW_INLINE unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

__LW_DEVICE int __popc(unsigned x) { return __lw_prim<int>("popc", x); }
__LW_DEVICE int __popcll(unsigned long long x) { return __lw_prim<int>("popc", x); }
__LW_DEVICE int __clz(int x) { return __lw_prim<int>("clz", x); }
__LW_DEVICE int __clzll(long long x) { return __lw_prim<int>("clz", x); }
__LW_DEVICE int __ffs(int x) { return __lw_prim<int>("ffs", x); }
__LW_DEVICE int __ffsll(long long x) { return __lw_prim<int>("ffs", x); }
__LW_DEVICE unsigned __brev(unsigned x) { return __lw_prim<unsigned>("brev", x); }
__LW_DEVICE unsigned long long __brevll(unsigned long long x) { return __lw_prim<unsigned long long>("brev", x); }
__LW_DEVICE unsigned __byte_perm(unsigned x, unsigned y, unsigned s) {
    return __lw_prim<unsigned>("byte_perm", x, y, s);
}
__LW_DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
    return __lw_prim<unsigned>("funnel_shift_left", low, high, n);
}
__LW_DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) {
    return __lw_prim<unsigned>("funnel_shift_right", low, high, n);
}
__LW_DEVICE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) {
    return n >= 32 ? low : __funnelshift_l(low, high, n);
}
__LW_DEVICE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) {
    return n >= 32 ? high : __funnelshift_r(low, high, n);
}

// Written as tests, so that the prover sees a plain product wherever the operands fit in 24 bits.
__LW_DEVICE int __lw_low24(int x) { return x >= -0x800000 && x < 0x800000 ? x : (int)((unsigned)x << 8) >> 8; }
__LW_DEVICE unsigned __lw_low24(unsigned x) { return x < 0x1000000 ? x : x & 0xffffff; }
__LW_DEVICE int __mul24(int a, int b) { return __lw_low24(a) * __lw_low24(b); }
__LW_DEVICE unsigned __umul24(unsigned a, unsigned b) { return __lw_low24(a) * __lw_low24(b); }
__LW_DEVICE int __mulhi(int a, int b) { return (long long)a * b >> 32; }
__LW_DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
__LW_DEVICE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    unsigned long long a0 = (unsigned)a, a1 = a >> 32, b0 = (unsigned)b, b1 = b >> 32;
    unsigned long long first = a1 * b0 + (a0 * b0 >> 32), second = a0 * b1 + (unsigned)first;
    return a1 * b1 + (first >> 32) + (second >> 32);
}
__LW_DEVICE long long __mul64hi(long long a, long long b) {
    return __umul64hi(a, b) - (a < 0 ? b : 0) - (b < 0 ? a : 0);
}
__LW_DEVICE int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
__LW_DEVICE int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
__LW_DEVICE unsigned __uhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b) >> 1; }
__LW_DEVICE unsigned __urhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b + 1) >> 1; }
__LW_DEVICE unsigned __sad(int a, int b, unsigned c) { return (unsigned)max(a, b) - min(a, b) + c; }
__LW_DEVICE unsigned __usad(unsigned a, unsigned b, unsigned c) { return max(a, b) - min(a, b) + c; }

// Bytes and halves of a word, as SIMD lanes. `a` and `b` are the lanes, as ints.
template <class Lane> __LW_DEVICE int __lw_part(unsigned word, int k) { return (Lane)(word >> 8 * sizeof(Lane) * k); }
#define __LW_PART(Lane, k, expression)                                                                                 \
    { int a = __lw_part<Lane>(x, k), b = __lw_part<Lane>(y, k);                                                        \
      word |= (unsigned)(std::make_unsigned_t<Lane>)(expression) << 8 * sizeof(Lane) * k; }
#define __LW_SIMD(name, Sign, expression)                                                                              \
    __LW_DEVICE unsigned name##2(unsigned x, unsigned y) {                                                             \
        constexpr int low = (Sign short)-1 < 0 ? -32768 : 0, high = low + 65535;                                       \
        unsigned word = 0;                                                                                             \
        __LW_PART(Sign short, 0, expression) __LW_PART(Sign short, 1, expression)                                      \
        return word;                                                                                                   \
    }                                                                                                                  \
    __LW_DEVICE unsigned name##4(unsigned x, unsigned y) {                                                             \
        constexpr int low = (Sign char)-1 < 0 ? -128 : 0, high = low + 255;                                            \
        unsigned word = 0;                                                                                             \
        __LW_PART(Sign char, 0, expression) __LW_PART(Sign char, 1, expression)                                        \
        __LW_PART(Sign char, 2, expression) __LW_PART(Sign char, 3, expression)                                        \
        return word;                                                                                                   \
    }
#define __LW_SIMD_BOTH(name, expression) __LW_SIMD(name##s, signed, expression) __LW_SIMD(name##u, unsigned, expression)
__LW_SIMD(__vadd, unsigned, a + b)
__LW_SIMD(__vsub, unsigned, a - b)
__LW_SIMD(__vaddss, signed, min(max(a + b, low), high))
__LW_SIMD(__vsubss, signed, min(max(a - b, low), high))
__LW_SIMD(__vaddus, unsigned, min(a + b, high))
__LW_SIMD(__vsubus, unsigned, max(a - b, low))
__LW_SIMD(__vavgu, unsigned, (a + b + 1) >> 1)
__LW_SIMD(__vcmpeq, unsigned, -(a == b))
__LW_SIMD(__vcmpne, unsigned, -(a != b))
__LW_SIMD_BOTH(__vcmplt, -(a < b))
__LW_SIMD_BOTH(__vcmple, -(a <= b))
__LW_SIMD_BOTH(__vcmpgt, -(a > b))
__LW_SIMD_BOTH(__vcmpge, -(a >= b))
__LW_SIMD_BOTH(__vmin, min(a, b))
__LW_SIMD_BOTH(__vmax, max(a, b))
__LW_SIMD_BOTH(__vabsdiff, abs(a - b))

template <class Lane> __LW_DEVICE int __lw_dot4(unsigned a, unsigned b) {
    return __lw_part<Lane>(a, 0) * __lw_part<Lane>(b, 0) + __lw_part<Lane>(a, 1) * __lw_part<Lane>(b, 1) +
           __lw_part<Lane>(a, 2) * __lw_part<Lane>(b, 2) + __lw_part<Lane>(a, 3) * __lw_part<Lane>(b, 3);
}
__LW_DEVICE int __dp4a(int a, int b, int c) { return __lw_dot4<signed char>(a, b) + c; }
__LW_DEVICE unsigned __dp4a(unsigned a, unsigned b, unsigned c) { return __lw_dot4<unsigned char>(a, b) + c; }
__LW_DEVICE int __dp4a(char4 a, char4 b, int c) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w + c; }
__LW_DEVICE unsigned __dp4a(uchar4 a, uchar4 b, unsigned c) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w + c; }

// The fast forms give the accurate result, which lies within their documented error.
#define __LW_FAST(name) __LW_DEVICE float __##name##f(float x) { return name##f(x); }
__LW_FAST(exp) __LW_FAST(exp10) __LW_FAST(log) __LW_FAST(log2) __LW_FAST(log10)
__LW_FAST(sin) __LW_FAST(cos) __LW_FAST(tan) __LW_FAST(tanh)
__LW_DEVICE float __powf(float x, float y) { return powf(x, y); }
__LW_DEVICE float __fdividef(float x, float y) { return __lw_prim<float>("fast_div", x, y); }
__LW_DEVICE float __saturatef(float x) { return __lw_prim<float>("saturate", x); }
__LW_DEVICE float __frsqrt_rn(float x) { return 1 / sqrt((double)x); }
__LW_DEVICE void __sincosf(float x, float* s, float* c) { sincosf(x, s, c); }
__LW_DEVICE int __isnanf(float x) { return isnan(x); }
__LW_DEVICE int __isinff(float x) { return isinf(x); }
__LW_DEVICE int __finitef(float x) { return isfinite(x); }
__LW_DEVICE int __isnan(double x) { return isnan(x); }
__LW_DEVICE int __isinf(double x) { return isinf(x); }

#define __LW_ROUNDED(T, name, parameters, nearest)                                                                     \
    __LW_DEVICE T name##_rn parameters { return nearest; }                                                             \
    __LW_DEVICE T name##_rz parameters { return __lw_unknown<T>("arithmetic that rounds towards zero"); }              \
    __LW_DEVICE T name##_ru parameters { return __lw_unknown<T>("arithmetic that rounds up"); }                        \
    __LW_DEVICE T name##_rd parameters { return __lw_unknown<T>("arithmetic that rounds down"); }
#define __LW_ARITHMETIC(T, prefix)                                                                                     \
    __LW_ROUNDED(T, prefix##add, (T x, T y), __lw_prim<T>("strict_add", x, y))                                         \
    __LW_ROUNDED(T, prefix##sub, (T x, T y), __lw_prim<T>("strict_sub", x, y))                                         \
    __LW_ROUNDED(T, prefix##mul, (T x, T y), __lw_prim<T>("strict_mul", x, y))                                         \
    __LW_ROUNDED(T, prefix##div, (T x, T y), __lw_prim<T>("strict_div", x, y))                                         \
    __LW_ROUNDED(T, prefix##rcp, (T x), __lw_prim<T>("strict_div", T(1), x))                                           \
    __LW_ROUNDED(T, prefix##sqrt, (T x), sqrt(x))
__LW_ARITHMETIC(float, __f)
__LW_ARITHMETIC(double, __d)
__LW_ROUNDED(float, __fmaf, (float x, float y, float z), fma(x, y, z))
__LW_ROUNDED(double, __fma, (double x, double y, double z), fma(x, y, z))
__LW_ROUNDED(float, __double2float, (double x), (float)x)
__LW_ROUNDED(float, __int2float, (int x), (float)x)
__LW_ROUNDED(float, __uint2float, (unsigned x), (float)x)
__LW_ROUNDED(float, __ll2float, (long long x), (float)x)
__LW_ROUNDED(float, __ull2float, (unsigned long long x), (float)x)
__LW_ROUNDED(double, __ll2double, (long long x), (double)x)
__LW_ROUNDED(double, __ull2double, (unsigned long long x), (double)x)
__LW_DEVICE double __int2double_rn(int x) { return x; }
__LW_DEVICE double __uint2double_rn(unsigned x) { return x; }

// These saturate. `Wide` is the float type in which `From` is rounded.
#define __LW_TO_INTEGER(name, From, Wide, To)                                                                          \
    __LW_INLINE To name##_rn(From x) { return __lw_prim<To>("convert", rint((Wide)x)); }                               \
    __LW_INLINE To name##_rz(From x) { return __lw_prim<To>("convert", (Wide)x); }                                     \
    __LW_INLINE To name##_ru(From x) { return __lw_prim<To>("convert", ceil((Wide)x)); }                               \
    __LW_INLINE To name##_rd(From x) { return __lw_prim<To>("convert", floor((Wide)x)); }
#define __LW_TO_INTEGERS(name, From, Wide)                                                                             \
    __LW_TO_INTEGER(name##2int, From, Wide, int)                                                                       \
    __LW_TO_INTEGER(name##2uint, From, Wide, unsigned)                                                                 \
    __LW_TO_INTEGER(name##2ll, From, Wide, long long)                                                                  \
    __LW_TO_INTEGER(name##2ull, From, Wide, unsigned long long)
__LW_TO_INTEGERS(__float, float, float)
__LW_TO_INTEGERS(__double, double, double)

__LW_DEVICE int __float_as_int(float x) { return __lw_prim<int>("bitcast", x); }
__LW_DEVICE unsigned __float_as_uint(float x) { return __lw_prim<unsigned>("bitcast", x); }
__LW_DEVICE float __int_as_float(int x) { return __lw_prim<float>("bitcast", x); }
__LW_DEVICE float __uint_as_float(unsigned x) { return __lw_prim<float>("bitcast", x); }
__LW_DEVICE long long __double_as_longlong(double x) { return __lw_prim<long long>("bitcast", x); }
__LW_DEVICE double __longlong_as_double(long long x) { return __lw_prim<double>("bitcast", x); }
__LW_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__LW_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__LW_DEVICE double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low);
}

#define __LW_LOAD(name) template <class T> __LW_DEVICE T name(const T* address) { return *address; }
#define __LW_STORE(name)                                                                                               \
    template <class T> __LW_DEVICE void name(T* address, std::remove_cv_t<T> value) { *address = value; }
__LW_LOAD(__ldg) __LW_LOAD(__ldca) __LW_LOAD(__ldcg) __LW_LOAD(__ldcs) __LW_LOAD(__ldlu) __LW_LOAD(__ldcv)
__LW_STORE(__stwb) __LW_STORE(__stcg) __LW_STORE(__stcs) __LW_STORE(__stwt)

__LW_DEVICE long long clock64() { return __lw_clock(); }
__LW_DEVICE void __nanosleep(unsigned nanoseconds) { __lw_sleep(nanoseconds); }
__LW_DEVICE void __trap() { __lw_trap(); }
__LW_DEVICE void __brkpt() { __lw_trap(); }
__LW_DEVICE void __prof_trigger(int) {}
__LW_DEVICE size_t __cvta_generic_to_shared(const void* pointer) { return __lw_shared_address(pointer); }
__device__ size_t __cvta_generic_to_global(const void*);
__device__ unsigned __isShared(const void*), __isGlobal(const void*), __fns(unsigned, unsigned, int);
