#pragma once
#include <lanewise/narrow_floats.h>

#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__
__LW_NARROW_TYPES(__half, __half2, _Float16)
typedef __half half, nv_half, __nv_half;
typedef __half2 half2, nv_half2, __nv_half2;
__LW_NARROW_FUNCTIONS(__half, __half2)
__LW_NARROW_CONVERSIONS(__half, __half2, half)
#ifndef __CUDA_NO_HALF_OPERATORS__
__LW_NARROW_OPERATORS(__half, , __h, __hdiv)
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
__LW_NARROW_OPERATORS(__half2, 2, __hb, __h2div)
#endif

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
