// The functions that lanewise translates itself. The other headers are written in C++ over these.
//
// A half is a `_Float16` and a bfloat16 a `__bf16`, each wrapped in a struct. Casts convert them, rounding to nearest.
// `threadIdx`, `blockIdx`, `blockDim` and `gridDim` are known by name: declare them `extern const __device__`.
// `printf` is known by name too. Each `const char*` below must be a string literal, or a parameter that was given one.
#pragma once

#define __LW_BUILTIN __attribute__((host)) __attribute__((device))

// A function of `ir/intrinsics.py`, as in `__lw_prim<float>("exp", x)`. Arguments must have the types that it takes.
// "convert" and "bitcast" give an R.
template <class R, class... A> __LW_BUILTIN R __lw_prim(const char* name, A... arguments);

// "add", "sub", "min", "max", "exchange", "and", "or", "xor", "inc", "dec", "load" or "store". Gives the old value.
// "load" ignores `value`. T is a scalar.
template <class T> __LW_BUILTIN T __lw_atomic(const char* name, T* address, T value);
template <class T> __LW_BUILTIN T __lw_atomic_cas(T* address, T expected, T value);

// "block", "device" or "system".
__LW_BUILTIN void __lw_fence(const char* scope);
__LW_BUILTIN void __lw_barrier();
__LW_BUILTIN void __lw_grid_barrier();
// "count", "and" or "or".
__LW_BUILTIN int __lw_barrier_vote(const char* name, bool predicate);

// A warp's matrices. `held` is this lane's share of one, and the shapes are constants. The steps count elements.
template <class T>
__LW_BUILTIN void __lw_load_matrix(T* held, const T* first, int rows, int columns, unsigned down, unsigned across);
template <class T>
__LW_BUILTIN void __lw_store_matrix(const T* held, T* first, int rows, int columns, unsigned down, unsigned across);
// `d = c + a @ b`, for an `a` of `m` by `k` and a `b` of `k` by `n`.
template <class D, class T, class C> __LW_BUILTIN void __lw_mma(D* d, const T* a, const T* b, const C* c, int m, int n, int k);

// This thread's share of a copy that `threads` threads make together. It is asynchronous if `to` is in shared memory.
__LW_BUILTIN void __lw_copy_async(void* to, const void* from, unsigned long bytes, unsigned rank, unsigned threads);
// One `cp.async` of 4, 8 or 16 `bytes`. Those after the first `source_bytes` become zeros.
__LW_BUILTIN void __lw_copy_piece(void* to, const void* from, unsigned long bytes, unsigned long source_bytes);
__LW_BUILTIN void __lw_commit_copies();
// `pending` is a constant.
__LW_BUILTIN void __lw_wait_copies(unsigned long pending);
// The 32-bit address that PTX takes for shared memory.
__LW_BUILTIN unsigned __lw_shared_address(const void* pointer);

// A collective of `ir/nodes.py`, among the lanes in `mask`. `width` is a constant, and splits the warp for shuffles.
//   R = void:      "sync"
//   R = bool:      "any", "all", "match_all"
//   R = unsigned:  "ballot", "match_any"
//   R = T:         "shuffle", "shuffle_xor", "shuffle_up", "shuffle_down", which read `lane`
//                  "reduce_add", "reduce_min", "reduce_max", "reduce_and", "reduce_or", "reduce_xor"
// Shuffles take any struct. Pass 0 for what is not read.
template <class R, class T> __LW_BUILTIN R __lw_warp(const char* name, unsigned mask, int width, T value, int lane);

// The same among all of a tile of `width` lanes, or of the block if `width` is 0. Bits and lanes count from the tile's
// start. It also has "broadcast", "inclusive_scan_add" (or another operator) and "exclusive_scan_add".
// A block has only "sync", "any", "all", "broadcast", reductions and scans.
template <class R, class T> __LW_BUILTIN R __lw_group(const char* name, int width, T value, int lane);
// "reduce" or "inclusive_scan" of any T, with a functor or lambda that has no effects. Every member gets its result.
// Pass `[&](T a, T b) -> T { return op(a, b); }`: it must be a lambda whose parameters are not `auto`.
template <class T, class F> __LW_BUILTIN T __lw_combine(const char* name, int width, T value, F combine);

__LW_BUILTIN unsigned __lw_active_mask();
__LW_BUILTIN long long __lw_clock();
__LW_BUILTIN void __lw_sleep(unsigned nanoseconds);

// `text` is the condition as it was written.
__LW_BUILTIN void __lw_assert(bool holds, const char* text);
// Fails, and ends the thread.
__LW_BUILTIN void __lw_trap();

// Any value when checking, and a refusal when running. `what` is a noun phrase, such as "a texture".
// The value may differ between threads.
template <class R> __LW_BUILTIN R __lw_unknown(const char* what);
// Makes a kernel that reaches it `unchecked`. So does a call of any function that has no body.
__LW_BUILTIN void __lw_unsupported(const char* what);
