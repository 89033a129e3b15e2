// The common parts of NVIDIA's standard library: `cuda::std` as libc++, its functors, and atomics.
#pragma once
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <limits>
#include <tuple>

namespace cuda {

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };
using ::std::memory_order, ::std::memory_order_relaxed, ::std::memory_order_acquire, ::std::memory_order_release;
using ::std::memory_order_acq_rel, ::std::memory_order_seq_cst;

template <class T = void> struct maximum { template <class U> constexpr U operator()(U a, U b) const { return a < b ? b : a; } };
template <class T = void> struct minimum { template <class U> constexpr U operator()(U a, U b) const { return b < a ? b : a; } };
template <class A, class B> constexpr auto ceil_div(A a, B b) { return a / b + (a % b != 0); }

__LW_DEVICE void atomic_thread_fence(memory_order order, thread_scope scope = thread_scope_system) {
    if (order == memory_order_relaxed) return;
    if (scope == thread_scope_block) __lw_fence("block");
    else __lw_fence("device");
}

// An ordered atomic is a relaxed one between fences. `Place` is T, or a reference to one.
template <class T, class Place, thread_scope Scope> struct __atomic {
    Place __value;

    __LW_DEVICE T __apply(const char* name, T operand, memory_order order) const {
        if (order != memory_order_acquire) atomic_thread_fence(order, Scope);
        T old = __lw_atomic<T>(name, const_cast<T*>(&__value), operand);
        if (order != memory_order_release) atomic_thread_fence(order, Scope);
        return old;
    }
    __LW_DEVICE T load(memory_order order = memory_order_seq_cst) const { return __apply("load", T(), order); }
    __LW_DEVICE void store(T x, memory_order order = memory_order_seq_cst) const { __apply("store", x, order); }
    __LW_DEVICE T exchange(T x, memory_order order = memory_order_seq_cst) const { return __apply("exchange", x, order); }
#define __LW_FETCH(name)                                                                                               \
    __LW_DEVICE T fetch_##name(T x, memory_order order = memory_order_seq_cst) const { return __apply(#name, x, order); }
    __LW_FETCH(add) __LW_FETCH(sub) __LW_FETCH(min) __LW_FETCH(max) __LW_FETCH(and) __LW_FETCH(or) __LW_FETCH(xor)
    template <class... Order> __LW_DEVICE bool compare_exchange_strong(T& expected, T x, Order...) const {
        using Bits = ::std::conditional_t<sizeof(T) == 8, unsigned long, unsigned>;
        atomic_thread_fence(memory_order_seq_cst, Scope);
        T old = __lw_atomic_cas<T>(const_cast<T*>(&__value), expected, x);
        atomic_thread_fence(memory_order_seq_cst, Scope);
        bool is_same = old == expected;
        if constexpr (::std::is_floating_point<T>::value)
            is_same = __lw_prim<Bits>("bitcast", old) == __lw_prim<Bits>("bitcast", expected);
        return expected = old, is_same;
    }
    template <class... Order> __LW_DEVICE bool compare_exchange_weak(T& expected, T x, Order...) const {
        return compare_exchange_strong(expected, x);
    }
    __LW_DEVICE operator T() const { return load(); }
    __LW_DEVICE T operator++(int) const { return fetch_add(1); }
    __LW_DEVICE T operator++() const { return fetch_add(1) + 1; }
    __LW_DEVICE T operator+=(T x) const { return fetch_add(x) + x; }
    __LW_DEVICE T operator-=(T x) const { return fetch_sub(x) - x; }
};
template <class T, thread_scope Scope = thread_scope_system> struct atomic : __atomic<T, T, Scope> {
    atomic() = default;
    constexpr atomic(T x) : __atomic<T, T, Scope>{x} {}
    __LW_DEVICE T operator=(T x) { return this->store(x), x; }
};
template <class T, thread_scope Scope = thread_scope_system> struct atomic_ref : __atomic<T, T&, Scope> {
    explicit __LW_DEVICE atomic_ref(T& place) : __atomic<T, T&, Scope>{place} {}
    __LW_DEVICE T operator=(T x) const { return this->store(x), x; }
};

namespace std {
using namespace ::std;
using cuda::atomic, cuda::atomic_ref;
}  // namespace std

}  // namespace cuda
