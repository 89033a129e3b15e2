// cuRAND's device functions. What they draw is unknown, but they write their state, so a shared one is a race.
#pragma once
#include <cuda_runtime.h>

template <int Bytes> struct alignas(8) __lw_random_state { unsigned words[Bytes / 4]; };
typedef __lw_random_state<48> curandState, curandState_t, curandStateXORWOW, curandStateXORWOW_t;
typedef __lw_random_state<64> curandStatePhilox4_32_10, curandStatePhilox4_32_10_t;
typedef __lw_random_state<140> curandStateSobol32, curandStateSobol32_t;
typedef __lw_random_state<272> curandStateSobol64, curandStateSobol64_t;
typedef unsigned curandDirectionVectors32_t[32];
typedef unsigned long long curandDirectionVectors64_t[64];

template <class R, int Bytes> __LW_DEVICE R __lw_draw(__lw_random_state<Bytes>* state) {
    state->words[0] = __lw_unknown<unsigned>("cuRAND");
    return __lw_unknown<R>("cuRAND");
}
template <class A, class B, class State> __LW_DEVICE void curand_init(A, B, unsigned long long, State* state) {
    __lw_draw<int>(state);
}
template <class A, class State> __LW_DEVICE void curand_init(A, unsigned long long, State* state) { __lw_draw<int>(state); }
#define __LW_DRAW(R, name) template <class State> __LW_DEVICE R name(State* state) { return __lw_draw<R>(state); }
__LW_DRAW(unsigned, curand) __LW_DRAW(float, curand_uniform) __LW_DRAW(float, curand_normal)
__LW_DRAW(double, curand_uniform_double) __LW_DRAW(double, curand_normal_double) __LW_DRAW(float2, curand_normal2)
__LW_DRAW(uint4, curand4) __LW_DRAW(float4, curand_uniform4) __LW_DRAW(float4, curand_normal4)
