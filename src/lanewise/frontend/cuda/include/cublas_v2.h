// Enough of cuBLAS for the host code around a launch to parse.
#pragma once
#include <cuda_bf16.h>

typedef struct cublasContext* cublasHandle_t;
typedef struct cublasLtContext* cublasLtHandle_t;
enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_TF32_TENSOR_OP_MATH = 3 };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum cublasComputeType_t {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_FAST_16F = 74, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
};
typedef enum cudaDataType_t { CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_8I, CUDA_R_32I = 10, CUDA_R_16BF = 14 } cudaDataType;

const char* cublasGetStatusString(cublasStatus_t);
#define __LW_BLAS(name) template <class... A> cublasStatus_t cublas##name(const A&...);
__LW_BLAS(Create) __LW_BLAS(Destroy) __LW_BLAS(SetStream) __LW_BLAS(SetMathMode) __LW_BLAS(LtCreate) __LW_BLAS(LtDestroy)
__LW_BLAS(Sgemm) __LW_BLAS(Dgemm) __LW_BLAS(Hgemm) __LW_BLAS(Sgemv) __LW_BLAS(Saxpy) __LW_BLAS(Sdot) __LW_BLAS(GemmEx)
__LW_BLAS(SgemmStridedBatched) __LW_BLAS(GemmStridedBatchedEx) __LW_BLAS(GemmBatchedEx)
