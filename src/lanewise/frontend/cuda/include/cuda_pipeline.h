// Asynchronous copies: the primitives, and `cuda::pipeline` for one thread or for a block whose threads all have both roles.
#pragma once
#include <lanewise/libcudacxx.h>

__LW_DEVICE void __pipeline_memcpy_async(void* to, const void* from, size_t bytes, size_t zeros = 0) {
    __lw_copy_piece(to, from, bytes, bytes - zeros);
}
__LW_DEVICE void __pipeline_commit() { __lw_commit_copies(); }
// The instruction takes a constant, so a number that is known only at run time chooses among a few.
__LW_DEVICE void __pipeline_wait_prior(size_t pending) {
    if (pending == 0) __lw_wait_copies(0);
    else if (pending == 1) __lw_wait_copies(1);
    else if (pending == 2) __lw_wait_copies(2);
    else if (pending == 3) __lw_wait_copies(3);
    else if (pending == 4) __lw_wait_copies(4);
    else if (pending == 5) __lw_wait_copies(5);
    else if (pending == 6) __lw_wait_copies(6);
    else if (pending == 7) __lw_wait_copies(7);
    else __lw_wait_copies(8);
}

namespace cuda {

template <size_t Alignment> struct aligned_size_t {
    size_t value;
    explicit constexpr aligned_size_t(size_t value) : value(value) {}
    constexpr operator size_t() const { return value; }
};

template <thread_scope Scope, unsigned char Stages> struct pipeline_shared_state {};

// For a block, a wait and a release are each a barrier. That orders more than CUDA does.
template <thread_scope Scope> struct pipeline {
    static_assert(Scope == thread_scope_thread || Scope == thread_scope_block);
    long __pending;

    __LW_DEVICE void producer_acquire() {}
    __LW_DEVICE void producer_commit() { __lw_commit_copies(), ++__pending; }
    __LW_DEVICE void consumer_wait() {
        __pending -= __pending > 0;
        __pipeline_wait_prior(__pending);
        if constexpr (Scope == thread_scope_block) __lw_barrier();
    }
    __LW_DEVICE void consumer_release() {
        if constexpr (Scope == thread_scope_block) __lw_barrier();
    }
};
__LW_DEVICE pipeline<thread_scope_thread> make_pipeline() { return {0}; }
template <class Group, unsigned char Stages>
__LW_DEVICE pipeline<thread_scope_block> make_pipeline(const Group& group, pipeline_shared_state<thread_scope_block, Stages>*) {
    if (group.size() != __lw_block_size()) __lw_unsupported("a pipeline of a part of a block");
    group.sync();
    return {0};
}
template <unsigned char Pending> __LW_DEVICE void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>& pipe) {
    __lw_wait_copies(Pending);
    pipe.__pending = Pending;
}
template <thread_scope Scope> __LW_DEVICE void memcpy_async(void* to, const void* from, size_t bytes, pipeline<Scope>&) {
    __lw_copy_async(to, from, bytes, 0, 1);
}
template <class Group, thread_scope Scope>
__LW_DEVICE void memcpy_async(const Group& group, void* to, const void* from, size_t bytes, pipeline<Scope>&) {
    __lw_copy_async(to, from, bytes, group.thread_rank(), group.size());
}

}  // namespace cuda
