// The two floats of eight bits. They are stored as bytes, and converted with integer and float arithmetic.
#pragma once
#include <cuda_bf16.h>

typedef unsigned char __nv_fp8_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

// E5M2 is the high byte of a half. E4M3 has no infinity, and one NaN of each sign.
__LW_INLINE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t kind) {
    if (kind == __NV_E5M2) return {(unsigned short)(x << 8)};
    if ((x & 0x7f) == 0x7f) return {0x7fff};
    return __half(256 * (float)__ushort_as_half((x & 0x80) << 8 | (x & 0x7f) << 7));
}

__LW_INLINE __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t limit, __nv_fp8_interpretation_t kind) {
    if (isnan(x)) return 0x7f;
    int digits = kind == __NV_E4M3 ? 3 : 2, lowest = kind == __NV_E4M3 ? -6 : -14;
    int largest = kind == __NV_E4M3 ? 0x7e : 0x7b;
    double size = fmin(fabs(x), 1e6);
    int exponent = max(ilogb(size), lowest);
    // A significand that rounds up to 2 carries into the exponent.
    int code = ((exponent - lowest) << digits) + (int)rint(ldexp(size, digits - exponent));
    return signbit(x) << 7 | min(code, largest + (limit == __NV_NOSAT));
}
__LW_INLINE __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t limit, __nv_fp8_interpretation_t kind) {
    return __nv_cvt_double_to_fp8(x, limit, kind);
}

#define __LW_FP8(name, kind)                                                                                           \
    struct name {                                                                                                      \
        __nv_fp8_storage_t __x;                                                                                        \
        name() = default;                                                                                              \
        explicit __LW_INLINE name(double x) : __x(__nv_cvt_double_to_fp8(x, __NV_SATFINITE, kind)) {}                  \
        explicit __LW_INLINE operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, kind); }                    \
        explicit __LW_INLINE operator float() const { return __half(__nv_cvt_fp8_to_halfraw(__x, kind)); }             \
    };
__LW_FP8(__nv_fp8_e4m3, __NV_E4M3)
__LW_FP8(__nv_fp8_e5m2, __NV_E5M2)
