#pragma once
#include <cuda_runtime.h>

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define __LW_COMPLEX(C, T, f)                                                                                          \
    __LW_INLINE C make_##C(T real, T imaginary) { return {real, imaginary}; }                                          \
    __LW_INLINE T cuCreal##f(C a) { return a.x; }                                                                      \
    __LW_INLINE T cuCimag##f(C a) { return a.y; }                                                                      \
    __LW_INLINE T cuCabs##f(C a) { return hypot(a.x, a.y); }                                                           \
    __LW_INLINE C cuConj##f(C a) { return {a.x, -a.y}; }                                                               \
    __LW_INLINE C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; }                                               \
    __LW_INLINE C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; }                                               \
    __LW_INLINE C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }                       \
    __LW_INLINE C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); }                                   \
    __LW_INLINE C cuCdiv##f(C a, C b) {                                                                                \
        T length = cuCabs##f(b);                                                                                       \
        return cuCmul##f({a.x / length, a.y / length}, {b.x / length, -b.y / length});                                 \
    }
__LW_COMPLEX(cuFloatComplex, float, f)
__LW_COMPLEX(cuDoubleComplex, double, )
__LW_INLINE cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
