// Helpers for actors, whose kernel stays on the GPU and exchanges messages with the host.

// A read-modify-write of mapped host memory is not atomic on every system, but an aligned load or store is.
__device__ inline long long lw_mail_load(long long* p) {
    return __nv_atomic_load_n(p, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_SYSTEM);
}

__device__ inline void lw_mail_store(long long* p, long long v) {
    __nv_atomic_store_n(p, v, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_SYSTEM);
}

// The time in microseconds. Unlike `clock64`, this timer is the same on every multiprocessor, whatever its frequency.
__device__ inline long long lw_mail_now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds / 1000;
}

// Nothing can wake a block, so it polls. It spins for 64 polls, and then backs off to sleeps of 4 microseconds.
__device__ inline long long lw_mail_wait(long long polls) {
    if (polls >= 64) __nanosleep(polls);
    return polls < 4096 ? polls + 1 : polls;
}

// A barrier for an actor that uses only the first `Threads` threads of its block. The hardware counts whole warps.
template <int Threads> __device__ inline void lw_barrier() {
    asm volatile("barrier.sync 1, %0;" : : "n"((Threads + 31) / 32 * 32) : "memory");
}

template <int Threads> static __device__ int lw_barrier_count(bool holds) {
    __shared__ unsigned votes;
    lw_barrier<Threads>();
    if (threadIdx.x == 0) votes = 0;
    lw_barrier<Threads>();
    if (holds) atomicAdd(&votes, 1u);
    lw_barrier<Threads>();
    return votes;
}

// Converts to any pointer, so that the entry can pass arrays of records whose types only the actors declare.
struct lw_pointer {
    void* address;
    template <class T> __device__ operator T*() const { return (T*)address; }
};
