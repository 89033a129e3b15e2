#pragma once
#include <cuda_fp16.h>

#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__
__LW_NARROW_TYPES(__nv_bfloat16, __nv_bfloat162, __bf16)
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
__LW_NARROW_FUNCTIONS(__nv_bfloat16, __nv_bfloat162)
__LW_NARROW_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16)
#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
__LW_NARROW_OPERATORS(__nv_bfloat16, , __h, __hdiv)
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
__LW_NARROW_OPERATORS(__nv_bfloat162, 2, __hb, __h2div)
#endif

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
