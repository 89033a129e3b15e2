// Asynchronous copies of one thread. Each is made at once, so a use that does not wait for it is not found.
#pragma once
#include <lanewise/libcudacxx.h>

__LW_DEVICE void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }
__LW_DEVICE void __pipeline_commit() {}
__LW_DEVICE void __pipeline_wait_prior(size_t) {}

namespace cuda {

template <size_t Alignment> struct aligned_size_t {
    size_t value;
    explicit constexpr aligned_size_t(size_t value) : value(value) {}
    constexpr operator size_t() const { return value; }
};

template <thread_scope Scope> struct pipeline;
template <> struct pipeline<thread_scope_thread> {
    __LW_DEVICE void producer_acquire() {}
    __LW_DEVICE void producer_commit() {}
    __LW_DEVICE void consumer_wait() {}
    __LW_DEVICE void consumer_release() {}
};
__LW_DEVICE pipeline<thread_scope_thread> make_pipeline() { return {}; }
template <int Pending> __LW_DEVICE void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>&) {}
__LW_DEVICE void memcpy_async(void* to, const void* from, size_t bytes, pipeline<thread_scope_thread>&) {
    memcpy(to, from, bytes);
}

}  // namespace cuda
