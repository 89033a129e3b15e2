// Atomic functions and fences. An atomic of a narrower or wider scope is taken as one of the device.
#pragma once

#define __LW_ATOMIC(name, operation, T)                                                                                \
    __LW_DEVICE T name(T* address, T value) { return __lw_atomic<T>(operation, address, value); }                      \
    __LW_DEVICE T name##_block(T* address, T value) { return __lw_atomic<T>(operation, address, value); }              \
    __LW_DEVICE T name##_system(T* address, T value) { return __lw_atomic<T>(operation, address, value); }
#define __LW_INTEGER_ATOMIC(name, operation)                                                                           \
    __LW_ATOMIC(name, operation, int)                                                                                  \
    __LW_ATOMIC(name, operation, unsigned)                                                                             \
    __LW_ATOMIC(name, operation, long long)                                                                            \
    __LW_ATOMIC(name, operation, unsigned long long)
#define __LW_CAS(T)                                                                                                    \
    __LW_DEVICE T atomicCAS(T* address, T old, T value) { return __lw_atomic_cas<T>(address, old, value); }            \
    __LW_DEVICE T atomicCAS_block(T* address, T old, T value) { return __lw_atomic_cas<T>(address, old, value); }      \
    __LW_DEVICE T atomicCAS_system(T* address, T old, T value) { return __lw_atomic_cas<T>(address, old, value); }

// Only what CUDA has, since programs define the missing overloads themselves.
__LW_ATOMIC(atomicAdd, "add", int)
__LW_ATOMIC(atomicAdd, "add", unsigned)
__LW_ATOMIC(atomicAdd, "add", unsigned long long)
__LW_ATOMIC(atomicAdd, "add", float)
__LW_ATOMIC(atomicAdd, "add", double)
__LW_ATOMIC(atomicSub, "sub", int)
__LW_ATOMIC(atomicSub, "sub", unsigned)
__LW_ATOMIC(atomicExch, "exchange", int)
__LW_ATOMIC(atomicExch, "exchange", unsigned)
__LW_ATOMIC(atomicExch, "exchange", unsigned long long)
__LW_ATOMIC(atomicExch, "exchange", float)
__LW_ATOMIC(atomicInc, "inc", unsigned)
__LW_ATOMIC(atomicDec, "dec", unsigned)
__LW_INTEGER_ATOMIC(atomicMin, "min")
__LW_INTEGER_ATOMIC(atomicMax, "max")
__LW_INTEGER_ATOMIC(atomicAnd, "and")
__LW_INTEGER_ATOMIC(atomicOr, "or")
__LW_INTEGER_ATOMIC(atomicXor, "xor")
__LW_CAS(int)
__LW_CAS(unsigned)
__LW_CAS(unsigned long long)
__LW_CAS(unsigned short)

// A load acquires and a store releases, whatever order is asked for.
enum { __NV_ATOMIC_RELAXED, __NV_ATOMIC_CONSUME, __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQ_REL, __NV_ATOMIC_SEQ_CST };
enum { __NV_THREAD_SCOPE_THREAD, __NV_THREAD_SCOPE_BLOCK, __NV_THREAD_SCOPE_CLUSTER, __NV_THREAD_SCOPE_DEVICE, __NV_THREAD_SCOPE_SYSTEM };
template <class T> __LW_DEVICE T __nv_atomic_load_n(T* address, int, int = 0) { return __lw_atomic<T>("load", address, T()); }
template <class T> __LW_DEVICE void __nv_atomic_store_n(T* address, T value, int, int = 0) { __lw_atomic<T>("store", address, value); }

__LW_DEVICE void __threadfence_block() { __lw_fence("block"); }
__LW_DEVICE void __threadfence() { __lw_fence("device"); }
__LW_DEVICE void __threadfence_system() { __lw_fence("system"); }
