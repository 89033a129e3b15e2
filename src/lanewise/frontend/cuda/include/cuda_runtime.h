// What nvcc declares in every file. These headers follow the vendors' documentation, and hold none of their code.
#pragma once

#define __CUDACC__ 1
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 4
#define __CUDACC_VER_BUILD__ 0
#define __CUDA_ARCH_LIST__ 800
#define CUDART_VERSION 12040
// Helper headers test these to learn whether the runtime is there.
#define __CUDA_RUNTIME_H__
#define __DRIVER_TYPES_H__

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__
#define __forceinline__ inline
#define __inline_hint__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __maxnreg__(n)
#define __cluster_dims__(...)
#define CUDARTAPI
#define CUDART_CB
#define __LW_DEVICE __device__ inline

#include <lanewise_builtins.h>

#include <assert.h>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <ctype.h>
#include <limits.h>
#include <new>
#include <utility>

__LW_DEVICE void* operator new(size_t, void* place) noexcept { return place; }
__LW_DEVICE void operator delete(void*, void*) noexcept {}

#include <lanewise/vector_types.h>

#include <lanewise/atomics.h>
#include <lanewise/intrinsics.h>
#include <lanewise/runtime_api.h>
#include <lanewise/textures.h>
#include <lanewise/warps.h>
