// What `__half` and `__nv_bfloat16` share, which is all but their names.
//
// An operation computes in a wider type and rounds once more. For + - * / and sqrt that gives the correctly rounded
// result, because a float has more than twice the digits of either type.
#pragma once
#include <cuda_runtime.h>

// `H` is the type, `H2` its pair, and `Bits` the scalar that it wraps.
#define __LW_NARROW_TYPES(H, H2, Bits)                                                                                 \
    struct H##_raw { unsigned short x; };                                                                              \
    struct __align__(4) H2##_raw { unsigned short x, y; };                                                             \
    struct H {                                                                                                         \
        Bits __x;                                                                                                      \
        H() = default;                                                                                                 \
        __LW_INLINE constexpr H(float x) : __x((Bits)x) {}                                                             \
        template <class T, class = __lw_promoted<T>> __LW_INLINE constexpr H(T x) : __x((Bits)x) {}                    \
        __LW_INLINE H(H##_raw raw) : __x(__lw_prim<Bits>("bitcast", raw.x)) {}                                         \
        __LW_INLINE constexpr operator float() const { return (float)__x; }                                            \
        __LW_INLINE operator float() const volatile { return (float)__x; }                                             \
        __LW_INLINE operator H##_raw() const { return {__lw_prim<unsigned short>("bitcast", __x)}; }                   \
        template <class = void> __LW_INLINE void operator=(H other) volatile { __x = other.__x; }                      \
    };                                                                                                                 \
    struct __align__(4) H2 {                                                                                           \
        H x, y;                                                                                                        \
        H2() = default;                                                                                                \
        __LW_INLINE constexpr H2(H x, H y) : x(x), y(y) {}                                                             \
        __LW_INLINE H2(H2##_raw raw) : x(H##_raw{raw.x}), y(H##_raw{raw.y}) {}                                         \
        __LW_INLINE operator H2##_raw() const { return {H##_raw(x).x, H##_raw(y).x}; }                                 \
    };

#define __LW_NARROW_BINARY(H, H2, name, suffix, expression)                                                            \
    __LW_INLINE H name##suffix(H x, H y) { float a = x, b = y; return H(expression); }                                 \
    __LW_INLINE H2 name##2##suffix(H2 a, H2 b) { return {name##suffix(a.x, b.x), name##suffix(a.y, b.y)}; }
#define __LW_NARROW_ARITHMETIC(H, H2, name, op)                                                                        \
    __LW_NARROW_BINARY(H, H2, name, , a op b)                                                                          \
    __LW_NARROW_BINARY(H, H2, name, _rn, a op b)                                                                       \
    __LW_NARROW_BINARY(H, H2, name, _sat, __lw_prim<float>("saturate", a op b))
#define __LW_NARROW_FMA(H, H2, suffix, expression)                                                                     \
    __LW_INLINE H __hfma##suffix(H a, H b, H c) {                                                                      \
        double x = (double)(float)a * (float)b + (float)c;                                                             \
        return H(expression);                                                                                          \
    }                                                                                                                  \
    __LW_INLINE H2 __hfma2##suffix(H2 a, H2 b, H2 c) {                                                                 \
        return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)};                                         \
    }
#define __LW_NARROW_TEST(H, H2, name, expression)                                                                      \
    __LW_INLINE bool __h##name(H x, H y) { float a = x, b = y; return expression; }                                    \
    __LW_INLINE H2 __h##name##2(H2 a, H2 b) { return {H(+__h##name(a.x, b.x)), H(+__h##name(a.y, b.y))}; }             \
    __LW_INLINE bool __hb##name##2(H2 a, H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }                  \
    __LW_INLINE unsigned __h##name##2_mask(H2 a, H2 b) {                                                               \
        return (__h##name(a.x, b.x) ? 0xffffu : 0) | (__h##name(a.y, b.y) ? 0xffff0000u : 0);                          \
    }
#define __LW_NARROW_UNARY(H, H2, name, pair, function)                                                                 \
    __LW_INLINE H name(H a) { return H(function((float)a)); }                                                          \
    __LW_INLINE H2 pair(H2 a) { return {name(a.x), name(a.y)}; }
#define __LW_NARROW_MATHS(H, H2, name) __LW_NARROW_UNARY(H, H2, h##name, h2##name, name##f)
#define __LW_NARROW_FROM(H, name, T)                                                                                   \
    __LW_INLINE H name##_rn(T x) { return H(x); }                                                                      \
    __LW_INLINE H name##_rz(T x) { return __lw_directed<H>(x, x < 0); }                                                \
    __LW_INLINE H name##_ru(T x) { return __lw_directed<H>(x, true); }                                                 \
    __LW_INLINE H name##_rd(T x) { return __lw_directed<H>(x, false); }

// The nearest value, or its neighbour if that lies on the wrong side of `x`.
template <class H> __LW_INLINE H __lw_directed(double x, bool up) {
    H nearest(x);
    if (up ? (float)nearest < x : (float)nearest > x) {
        unsigned short bits = __lw_prim<unsigned short>("bitcast", nearest.__x);
        bits += up == (bits < 0x8000) ? 1 : -1;
        nearest.__x = __lw_prim<decltype(nearest.__x)>("bitcast", bits);
    }
    return nearest;
}

#define __LW_NARROW_FUNCTIONS(H, H2)                                                                                   \
    __LW_NARROW_ARITHMETIC(H, H2, __hadd, +) __LW_NARROW_ARITHMETIC(H, H2, __hsub, -)                                  \
    __LW_NARROW_ARITHMETIC(H, H2, __hmul, *)                                                                           \
    __LW_INLINE H __hdiv(H a, H b) { return H((float)a / (float)b); }                                                  \
    __LW_INLINE H2 __h2div(H2 a, H2 b) { return {__hdiv(a.x, b.x), __hdiv(a.y, b.y)}; }                                \
    __LW_NARROW_BINARY(H, H2, __hmax, , fmaxf(a, b)) __LW_NARROW_BINARY(H, H2, __hmin, , fminf(a, b))                  \
    __LW_NARROW_BINARY(H, H2, __hmax, _nan, __lw_prim<float>("max", a, b))                                             \
    __LW_NARROW_BINARY(H, H2, __hmin, _nan, __lw_prim<float>("min", a, b))                                             \
    __LW_NARROW_FMA(H, H2, , x) __LW_NARROW_FMA(H, H2, _relu, x < 0 ? 0.0 : x)                                         \
    __LW_NARROW_FMA(H, H2, _sat, __lw_prim<double>("saturate", x))                                                     \
    __LW_NARROW_TEST(H, H2, eq, a == b) __LW_NARROW_TEST(H, H2, ne, a < b || a > b)                                    \
    __LW_NARROW_TEST(H, H2, lt, a < b) __LW_NARROW_TEST(H, H2, le, a <= b)                                             \
    __LW_NARROW_TEST(H, H2, gt, a > b) __LW_NARROW_TEST(H, H2, ge, a >= b)                                             \
    __LW_NARROW_TEST(H, H2, equ, !(a < b || a > b)) __LW_NARROW_TEST(H, H2, neu, a != b)                               \
    __LW_NARROW_TEST(H, H2, ltu, !(a >= b)) __LW_NARROW_TEST(H, H2, leu, !(a > b))                                     \
    __LW_NARROW_TEST(H, H2, gtu, !(a <= b)) __LW_NARROW_TEST(H, H2, geu, !(a < b))                                     \
    __LW_INLINE bool __hisnan(H a) { return isnan((float)a); }                                                         \
    __LW_INLINE H2 __hisnan2(H2 a) { return {H(+__hisnan(a.x)), H(+__hisnan(a.y))}; }                                  \
    __LW_INLINE int __hisinf(H a) { return isinf((float)a) ? ((float)a < 0 ? -1 : 1) : 0; }                            \
    __LW_NARROW_UNARY(H, H2, __hneg, __hneg2, -) __LW_NARROW_UNARY(H, H2, __habs, __habs2, fabsf)                      \
    __LW_NARROW_UNARY(H, H2, hrcp, h2rcp, 1 /)                                                                         \
    __LW_NARROW_MATHS(H, H2, sqrt) __LW_NARROW_MATHS(H, H2, rsqrt) __LW_NARROW_MATHS(H, H2, sin)                       \
    __LW_NARROW_MATHS(H, H2, cos) __LW_NARROW_MATHS(H, H2, exp) __LW_NARROW_MATHS(H, H2, exp2)                         \
    __LW_NARROW_MATHS(H, H2, exp10) __LW_NARROW_MATHS(H, H2, log) __LW_NARROW_MATHS(H, H2, log2)                       \
    __LW_NARROW_MATHS(H, H2, log10) __LW_NARROW_MATHS(H, H2, floor) __LW_NARROW_MATHS(H, H2, ceil)                     \
    __LW_NARROW_MATHS(H, H2, trunc) __LW_NARROW_MATHS(H, H2, rint) __LW_NARROW_MATHS(H, H2, tanh)                      \
    __LW_SHUFFLES(H) __LW_SHUFFLES(H2)                                                                                 \
    __LW_DEVICE H atomicAdd(H* address, H value) {                                                                     \
        H old;                                                                                                         \
        old.__x = __lw_atomic("add", &address->__x, value.__x);                                                        \
        return old;                                                                                                    \
    }                                                                                                                  \
    __LW_DEVICE H2 atomicAdd(H2* address, H2 value) {                                                                  \
        return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};                                     \
    }                                                                                                                  \
    __LW_INLINE float __low2float(H2 a) { return a.x; }                                                                \
    __LW_INLINE float __high2float(H2 a) { return a.y; }                                                               \
    __LW_INLINE H2 __lowhigh2highlow(H2 a) { return {a.y, a.x}; }

// `h` is the word for the type in the names of functions: `half` or `bfloat16`.
#define __LW_NARROW_CONVERSIONS(H, H2, h)                                                                              \
    __LW_INLINE H __float2##h(float x) { return H(x); }                                                                \
    __LW_INLINE H __double2##h(double x) { return H(x); }                                                              \
    __LW_INLINE float __##h##2float(H x) { return x; }                                                                 \
    __LW_NARROW_FROM(H, __float2##h, float) __LW_NARROW_FROM(H, __int2##h, int)                                        \
    __LW_NARROW_FROM(H, __uint2##h, unsigned) __LW_NARROW_FROM(H, __short2##h, short)                                  \
    __LW_NARROW_FROM(H, __ushort2##h, unsigned short)                                                                  \
    __LW_INLINE H __ll2##h##_rn(long long x) { return H(x); }                                                          \
    __LW_INLINE H __ull2##h##_rn(unsigned long long x) { return H(x); }                                                \
    __LW_TO_INTEGERS(__##h, H, float)                                                                                  \
    __LW_TO_INTEGER(__##h##2short, H, float, short) __LW_TO_INTEGER(__##h##2ushort, H, float, unsigned short)          \
    __LW_INLINE unsigned short __##h##_as_ushort(H x) { return __lw_prim<unsigned short>("bitcast", x.__x); }          \
    __LW_INLINE short __##h##_as_short(H x) { return __lw_prim<short>("bitcast", x.__x); }                             \
    __LW_INLINE H __ushort_as_##h(unsigned short x) { return H##_raw{x}; }                                             \
    __LW_INLINE H __short_as_##h(short x) { return H##_raw{(unsigned short)x}; }                                       \
    __LW_INLINE H2 make_##h##2(H x, H y) { return {x, y}; }                                                            \
    __LW_INLINE H2 __halves2##h##2(H x, H y) { return {x, y}; }                                                        \
    __LW_INLINE H2 __##h##2##h##2(H x) { return {x, x}; }                                                              \
    __LW_INLINE H2 __float2##h##2_rn(float x) { return {H(x), H(x)}; }                                                 \
    __LW_INLINE H2 __floats2##h##2_rn(float x, float y) { return {H(x), H(y)}; }                                       \
    __LW_INLINE H2 __float22##h##2_rn(float2 a) { return {H(a.x), H(a.y)}; }                                           \
    __LW_INLINE float2 __##h##22float2(H2 a) { return {(float)a.x, (float)a.y}; }                                      \
    __LW_INLINE H __low2##h(H2 a) { return a.x; }                                                                      \
    __LW_INLINE H __high2##h(H2 a) { return a.y; }                                                                     \
    __LW_INLINE H2 __low2##h##2(H2 a) { return {a.x, a.x}; }                                                           \
    __LW_INLINE H2 __high2##h##2(H2 a) { return {a.y, a.y}; }                                                          \
    __LW_INLINE H2 __lows2##h##2(H2 a, H2 b) { return {a.x, b.x}; }                                                    \
    __LW_INLINE H2 __highs2##h##2(H2 a, H2 b) { return {a.y, b.y}; }

#define __LW_NARROW_OPERATOR(T, op, function)                                                                          \
    __LW_INLINE T operator op(const T& a, const T& b) { return function(a, b); }                                       \
    __LW_INLINE T& operator op##=(T& a, const T& b) { return a = function(a, b); }
#define __LW_NARROW_COMPARISON(T, op, function)                                                                        \
    __LW_INLINE bool operator op(const T& a, const T& b) { return function(a, b); }
// `two` is empty for one value, and 2 for a pair.
#define __LW_NARROW_OPERATORS(T, two, test, divide)                                                                    \
    __LW_NARROW_OPERATOR(T, +, __hadd##two) __LW_NARROW_OPERATOR(T, -, __hsub##two)                                    \
    __LW_NARROW_OPERATOR(T, *, __hmul##two) __LW_NARROW_OPERATOR(T, /, divide)                                         \
    __LW_NARROW_COMPARISON(T, ==, test##eq##two) __LW_NARROW_COMPARISON(T, !=, test##neu##two)                         \
    __LW_NARROW_COMPARISON(T, <, test##lt##two) __LW_NARROW_COMPARISON(T, <=, test##le##two)                           \
    __LW_NARROW_COMPARISON(T, >, test##gt##two) __LW_NARROW_COMPARISON(T, >=, test##ge##two)                           \
    __LW_INLINE T operator+(const T& a) { return a; }                                                                  \
    __LW_INLINE T operator-(const T& a) { return __hneg##two(a); }
