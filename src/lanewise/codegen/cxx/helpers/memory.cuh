// Helpers for arrays of records, for atomics on every 32- and 64-bit type, and for reporting to the host.

// The strides of an array of records count units of its alignment.
template <class T> __device__ inline T* lw_advance(T* p, long long units) {
    return (T*)((const char*)p + units * (long long)alignof(T));
}

// What a wide access moves. It may stand for scalars of any type.
template <int N> struct __attribute__((may_alias, aligned(4 * N))) lw_words { unsigned at[N]; };

template <class T, int Byte, int N> __device__ inline T lw_unpack(const lw_words<N>& words) {
    using U = lw_unsigned<T>;
    if constexpr (sizeof(T) == 8) return lw_bits_as<T>((U)words.at[Byte / 4 + 1] << 32 | words.at[Byte / 4]);
    else return lw_bits_as<T>((U)(words.at[Byte / 4] >> Byte % 4 * 8));
}

template <class T, class... More> __device__ inline unsigned lw_pack(T a, More... more) {
    if constexpr (sizeof...(More) == 0) return lw_bits_as<lw_unsigned<T>>(a);
    else return lw_bits_as<lw_unsigned<T>>(a) | lw_pack(more...) << 8 * sizeof(T);
}

template <class T> __device__ inline unsigned lw_high_word(T a) { return lw_bits_as<unsigned long long>(a) >> 32; }

template <class T> __device__ inline void lw_clear(T& a) { a = T{}; }
template <class T, int N> __device__ inline void lw_clear(T (&a)[N]) {
    if constexpr (sizeof a <= 1024) {
#pragma unroll
        for (int i = 0; i < N; ++i) lw_clear(a[i]);
    } else {
        for (int i = 0; i < N; ++i) lw_clear(a[i]);
    }
}

template <class T> __device__ inline T lw_atomic_exchange(T* p, T v) {
    using U = lw_unsigned<T>;
    return lw_bits_as<T>(atomicExch((U*)p, lw_bits_as<U>(v)));
}

template <class T> __device__ inline T lw_atomic_cas(T* p, T expected, T v) {
    using U = lw_unsigned<T>;
    return lw_bits_as<T>(atomicCAS((U*)p, lw_bits_as<U>(expected), lw_bits_as<U>(v)));
}

// Not every GPU has one for 8 or 16 bits, so this swaps the aligned word that holds them.
template <class T> __device__ inline T lw_atomic_narrow_cas(T* p, T expected, T v) {
    using U = unsigned;
    const U offset = (unsigned long long)p & 3, shift = 8 * offset, mask = (lw_unsigned<T>)-1;
    U* word = (U*)((char*)p - offset);
    for (U others = 0;;) {
        const U guess = others | (expected & mask) << shift;
        const U old = atomicCAS(word, guess, others | (v & mask) << shift);
        if (old == guess || (T)(old >> shift) != expected) return (T)(old >> shift);
        others = old & ~(mask << shift);
    }
}

// A compare-and-swap loop, for updates that have no instruction. It does not write a value that is unchanged,
// so an atomic maximum causes little contention.
template <class T, class Change> __device__ inline T lw_atomic_update(T* p, Change change) {
    using U = lw_unsigned<T>;
    for (U old = *(volatile U*)p;;) {
        const U expected = old, changed = lw_bits_as<U>(change(lw_bits_as<T>(old)));
        if (changed == old || (old = atomicCAS((U*)p, expected, changed)) == expected) return lw_bits_as<T>(old);
    }
}

template <class T> __device__ inline T lw_atomic_add(T* p, T v) { return atomicAdd((lw_unsigned<T>*)p, (lw_unsigned<T>)v); }

template <class T> __device__ inline T lw_atomic_sub(T* p, T v) { return atomicAdd((lw_unsigned<T>*)p, -(lw_unsigned<T>)v); }

template <class T> __device__ inline T lw_atomic_min(T* p, T v) { return atomicMin(p, v); }

template <class T> __device__ inline T lw_atomic_max(T* p, T v) { return atomicMax(p, v); }

template <class T> __device__ inline T lw_atomic_and(T* p, T v) { return atomicAnd((lw_unsigned<T>*)p, (lw_unsigned<T>)v); }

template <class T> __device__ inline T lw_atomic_or(T* p, T v) { return atomicOr((lw_unsigned<T>*)p, (lw_unsigned<T>)v); }

template <class T> __device__ inline T lw_atomic_xor(T* p, T v) { return atomicXor((lw_unsigned<T>*)p, (lw_unsigned<T>)v); }

template <class T> __device__ inline T lw_atomic_inc(T* p, T v) {
    using U = lw_unsigned<T>;
    if constexpr (sizeof(T) == 4) return atomicInc((U*)p, (U)v);
    else return lw_atomic_update((U*)p, [v](U old) { return old >= (U)v ? 0 : old + 1; });
}

template <class T> __device__ inline T lw_atomic_dec(T* p, T v) {
    using U = lw_unsigned<T>;
    if constexpr (sizeof(T) == 4) return atomicDec((U*)p, (U)v);
    else return lw_atomic_update((U*)p, [v](U old) { return old == 0 || old > (U)v ? (U)v : old - 1; });
}

template <class F> __device__ inline F lw_atomic_float_add(F* p, F v) { return atomicAdd(p, v); }

template <class F> __device__ inline F lw_atomic_float_sub(F* p, F v) { return atomicAdd(p, -v); }

template <class F> __device__ inline F lw_atomic_float_min(F* p, F v) {
    return lw_atomic_update(p, [v](F old) { return lw_float_min(old, v); });
}

template <class F> __device__ inline F lw_atomic_float_max(F* p, F v) {
    return lw_atomic_update(p, [v](F old) { return lw_float_max(old, v); });
}

template <class T> __device__ inline unsigned long long lw_word(T a) { return lw_bits_as<lw_unsigned<T>>(a); }

__device__ inline bool lw_has_failed(const volatile unsigned* failed) { return *failed != 0; }

// Records a failed check. Only the first thread to fail writes the record. A call keeps this out of the kernel's loops.
template <class... T>
__device__ __attribute__((noinline)) void lw_fail(unsigned* failed, unsigned long long* record, unsigned site, T... values) {
    if (atomicExch(failed, 1u) != 0) return;
    *record = site + 1;
    record[1] = threadIdx.x, record[2] = threadIdx.y, record[3] = threadIdx.z;
    record[4] = blockIdx.x, record[5] = blockIdx.y, record[6] = blockIdx.z;
    record += 7;
    ((*record++ = lw_word(values)), ...);
}

// Appends to the print log. Word 0 counts the words that prints have asked for, and word 1 the prints that did not
// fit. The first of those leaves a zero, which ends the log.
template <unsigned long long Words, class... T>
__device__ inline void lw_print(unsigned long long* log, unsigned site, T... values) {
    unsigned long long at = 2 + atomicAdd(log, 1ull + sizeof...(T));
    if (at + sizeof...(T) < Words) {
        log[at] = site + 1;
        ((log[++at] = lw_word(values)), ...);
    } else {
        if (at < Words) log[at] = 0;
        atomicAdd(log + 1, 1ull);
    }
}
