// The maths of C, of C++ and of CUDA, for host and device alike. It replaces libc++'s math.h, whose overloads are for
// the host only.
#pragma once
#define _LIBCPP_MATH_H
#include <lanewise_builtins.h>
#include <__config>
#include <__math/abs.h>
#include <__math/copysign.h>
#include <__math/exponential_functions.h>
#include <__math/logarithms.h>
#include <__math/min_max.h>
#include <__math/traits.h>
#include <limits>
#include <type_traits>

#define __LW_INLINE __attribute__((host)) __attribute__((device)) inline

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.707106781186547524401
#define HUGE_VAL (__builtin_huge_val())
#define HUGE_VALF (__builtin_huge_valf())
#define MAXFLOAT __FLT_MAX__
#undef INFINITY
#undef NAN
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#define FP_ILOGB0 (-__INT_MAX__ - 1)
#define FP_ILOGBNAN (-__INT_MAX__ - 1)
typedef float float_t;
typedef double double_t;

// Mixed arguments compute in double, as in C++.
template <class... A> using __lw_promoted = std::enable_if_t<(std::is_arithmetic<A>::value && ...), double>;

// Each of these defines `namef`, and `name` for floats, doubles and any mix. `T` is the type in the body.
#define __LW_UNARY_AS(Rf, Rd, name, ...)                                                                               \
    __LW_INLINE Rf name##f(float x) { using T = float; return __VA_ARGS__; }                                           \
    __LW_INLINE Rf name(float x) { using T = float; return __VA_ARGS__; }                                              \
    __LW_INLINE Rd name(double x) { using T = double; return __VA_ARGS__; }                                            \
    template <class A, class = __lw_promoted<A>> __LW_INLINE Rd name(A x) { return ::name((double)x); }
#define __LW_BINARY_AS(name, ...)                                                                                      \
    __LW_INLINE float name##f(float x, float y) { using T = float; return __VA_ARGS__; }                               \
    __LW_INLINE float name(float x, float y) { using T = float; return __VA_ARGS__; }                                  \
    __LW_INLINE double name(double x, double y) { using T = double; return __VA_ARGS__; }                              \
    template <class A, class B> __LW_INLINE __lw_promoted<A, B> name(A x, B y) { return ::name((double)x, (double)y); }
#define __LW_UNARY(name) __LW_UNARY_AS(float, double, name, __lw_prim<T>(#name, x))
#define __LW_BINARY(name) __LW_BINARY_AS(name, __lw_prim<T>(#name, x, y))
#define __LW_TEST(name) __LW_UNARY_AS(bool, bool, name, __lw_prim<bool>(#name, x))

__LW_UNARY(sqrt) __LW_UNARY(rsqrt) __LW_UNARY(cbrt) __LW_UNARY(floor) __LW_UNARY(ceil) __LW_UNARY(trunc)
__LW_UNARY(sin) __LW_UNARY(cos) __LW_UNARY(tan) __LW_UNARY(asin) __LW_UNARY(acos) __LW_UNARY(atan)
__LW_UNARY(sinh) __LW_UNARY(cosh) __LW_UNARY(tanh) __LW_UNARY(asinh) __LW_UNARY(acosh) __LW_UNARY(atanh)
__LW_UNARY(exp) __LW_UNARY(exp2) __LW_UNARY(exp10) __LW_UNARY(expm1) __LW_UNARY(sinpi) __LW_UNARY(cospi)
__LW_UNARY(log) __LW_UNARY(log2) __LW_UNARY(log10) __LW_UNARY(log1p) __LW_UNARY(lgamma) __LW_UNARY(tgamma)
__LW_UNARY(erf) __LW_UNARY(erfc) __LW_UNARY(erfinv) __LW_UNARY(erfcinv) __LW_UNARY(normcdf) __LW_UNARY(normcdfinv)
__LW_UNARY(j0) __LW_UNARY(j1) __LW_UNARY(y0) __LW_UNARY(y1) __LW_UNARY(cyl_bessel_i0) __LW_UNARY(cyl_bessel_i1)
__LW_BINARY(atan2) __LW_BINARY(pow) __LW_BINARY(hypot) __LW_BINARY(fmin) __LW_BINARY(fmax) __LW_BINARY(fmod)
__LW_BINARY(remainder) __LW_BINARY(copysign) __LW_BINARY(fdim) __LW_BINARY(nextafter)
__LW_TEST(isnan) __LW_TEST(isinf) __LW_TEST(isfinite) __LW_TEST(isnormal) __LW_TEST(signbit)

__LW_UNARY_AS(float, double, fabs, __lw_prim<T>("abs", x))
__LW_UNARY_AS(float, double, rint, __lw_prim<T>("round", x))
__LW_UNARY_AS(float, double, nearbyint, __lw_prim<T>("round", x))
// Ties go away from zero. Adding a half first would round twice.
__LW_UNARY_AS(float, double, round, fabs(x - trunc(x)) >= T(0.5) ? trunc(x) + copysign(T(1), x) : trunc(x))
__LW_UNARY_AS(long, long, lrint, (long)rint(x))
__LW_UNARY_AS(long, long, lround, (long)round(x))
__LW_UNARY_AS(long long, long long, llrint, (long long)rint(x))
__LW_UNARY_AS(long long, long long, llround, (long long)round(x))
__LW_UNARY_AS(int, int, ilogb, __lw_prim<int>("ilogb", x))
__LW_UNARY_AS(float, double, logb, x == 0 ? T(-INFINITY) : isfinite(x) ? T(ilogb(x)) : fabs(x))
__LW_UNARY_AS(float, double, rcbrt, 1 / cbrt(x))
__LW_UNARY_AS(float, double, erfcx, __lw_unknown<T>("the function `erfcx`"))
__LW_UNARY_AS(int, int, fpclassify,
              isnan(x) ? FP_NAN : isinf(x) ? FP_INFINITE : x == 0 ? FP_ZERO : isnormal(x) ? FP_NORMAL : FP_SUBNORMAL)
__LW_BINARY_AS(rhypot, 1 / hypot(x, y))

#define __LW_OTHER_MATHS(T, f)                                                                                         \
    __LW_INLINE T fma##f(T x, T y, T z) { return __lw_prim<T>("fma", x, y, z); }                                       \
    __LW_INLINE T ldexp##f(T x, int n) { return __lw_prim<T>("ldexp", x, n); }                                         \
    __LW_INLINE T scalbn##f(T x, int n) { return __lw_prim<T>("ldexp", x, n); }                                        \
    __LW_INLINE T jn##f(int n, T x) { return __lw_prim<T>("jn", n, x); }                                               \
    __LW_INLINE T yn##f(int n, T x) { return __lw_prim<T>("yn", n, x); }                                               \
    __LW_INLINE T nan##f(const char*) { return NAN; }                                                                  \
    __LW_INLINE T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                                           \
    __LW_INLINE T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }                            \
    __LW_INLINE T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                                         \
    __LW_INLINE T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }                                 \
    __LW_INLINE T fdivide##f(T x, T y) { return x / y; }                                                               \
    __LW_INLINE void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }                                          \
    __LW_INLINE void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }                                    \
    __LW_INLINE T modf##f(T x, T* whole) { return *whole = trunc(x), copysign(isinf(x) ? T(0) : x - trunc(x), x); }    \
    __LW_INLINE T frexp##f(T x, int* exponent) {                                                                       \
        int n = x != 0 && isfinite(x) ? ilogb(x) + 1 : 0;                                                              \
        return *exponent = n, ldexp##f(x, -n);                                                                         \
    }
__LW_OTHER_MATHS(float, f)
__LW_OTHER_MATHS(double, )

__LW_INLINE float fma(float x, float y, float z) { return fmaf(x, y, z); }
__LW_INLINE float ldexp(float x, int n) { return ldexpf(x, n); }
__LW_INLINE float scalbn(float x, int n) { return ldexpf(x, n); }
__LW_INLINE float modf(float x, float* whole) { return modff(x, whole); }
__LW_INLINE float frexp(float x, int* exponent) { return frexpf(x, exponent); }
__LW_INLINE void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
__LW_INLINE void sincospi(float x, float* s, float* c) { sincospif(x, s, c); }
// CUDA keeps a float's type here, where C++ would promote it.
__LW_INLINE float pow(float x, int n) { return powf(x, (float)n); }
template <class A, class B, class C> __LW_INLINE __lw_promoted<A, B, C> fma(A x, B y, C z) {
    return ::fma((double)x, (double)y, (double)z);
}
template <class A> __LW_INLINE __lw_promoted<A> ldexp(A x, int n) { return ::ldexp((double)x, n); }
template <class A> __LW_INLINE __lw_promoted<A> scalbn(A x, int n) { return ::ldexp((double)x, n); }

__LW_INLINE int abs(int x) { return __lw_prim<int>("abs", x); }
__LW_INLINE long abs(long x) { return __lw_prim<long>("abs", x); }
__LW_INLINE long long abs(long long x) { return __lw_prim<long long>("abs", x); }
__LW_INLINE float abs(float x) { return __lw_prim<float>("abs", x); }
__LW_INLINE double abs(double x) { return __lw_prim<double>("abs", x); }
long double abs(long double);
__LW_INLINE long labs(long x) { return abs(x); }
__LW_INLINE long long llabs(long long x) { return abs(x); }
long double fabsl(long double), hypotl(long double, long double), atan2l(long double, long double);
