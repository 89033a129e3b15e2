// Asynchronous copies from global to shared memory. Only NVIDIA's sm_80 and later have them: other GPUs copy at once.

template <int Bytes> __device__ inline void lw_copy_aligned(char* into, const char* source) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    // A whole 16 bytes may bypass the L1 cache.
    if constexpr (Bytes == 16) {
        const unsigned address = (unsigned)__cvta_generic_to_shared(into);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(address), "l"(source) : "memory");
        return;
    } else if constexpr (Bytes >= 4) {
        const unsigned address = (unsigned)__cvta_generic_to_shared(into);
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" : : "r"(address), "l"(source), "n"(Bytes) : "memory");
        return;
    }
#endif
    memcpy(__builtin_assume_aligned(into, Bytes), __builtin_assume_aligned(source, Bytes), Bytes);
}

template <int Bytes, int Piece> __device__ inline void lw_copy_pieces(char* into, const char* source) {
#pragma unroll 1
    for (int at = 0; at < Bytes; at += Piece) lw_copy_aligned<Piece>(into + at, source + at);
}

// Both addresses are multiples of `Alignment`. If that is less than `Bytes`, they are tested for more.
template <int Bytes, int Alignment> __device__ inline void lw_copy_async(void* to, const void* from) {
    char* into = (char*)to;
    const char* source = (const char*)from;
    const unsigned bits = (unsigned)(unsigned long long)to | (unsigned)(unsigned long long)from;
    if (Alignment >= Bytes || __builtin_expect(bits % Bytes == 0, 1)) lw_copy_aligned<Bytes>(into, source);
    else if (Bytes > 8 && (Alignment >= 8 || bits % 8 == 0)) lw_copy_pieces<Bytes, 8>(into, source);
    else if (Bytes > 4 && (Alignment >= 4 || bits % 4 == 0)) lw_copy_pieces<Bytes, 4>(into, source);
    else lw_copy_pieces<Bytes, Alignment>(into, source);
}

__device__ inline void lw_commit_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group ;" : : : "memory");
#endif
}

template <int Pending> __device__ inline void lw_wait_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
#endif
}
