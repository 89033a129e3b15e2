// Enough of cuFFT for the host code around a launch to parse.
#pragma once
#include <cuComplex.h>

typedef int cufftHandle;
typedef float cufftReal;
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;
enum cufftResult { CUFFT_SUCCESS };
enum cufftType { CUFFT_C2C = 0x29, CUFFT_R2C, CUFFT_C2R = 0x2c, CUFFT_Z2Z = 0x69 };
enum { CUFFT_FORWARD = -1, CUFFT_INVERSE = 1 };

#define __LW_FFT(name) template <class... A> cufftResult cufft##name(const A&...);
__LW_FFT(Plan1d) __LW_FFT(Plan2d) __LW_FFT(Destroy) __LW_FFT(ExecC2C) __LW_FFT(ExecR2C) __LW_FFT(ExecC2R)
