// Fences, atomics and reports to the host, in OpenCL C.

// OpenCL 1.2 has only a fence for the work-group, and NVIDIA's driver takes that literally.
void lw_device_fence(void) {
#if defined(__NV_CL_C_VERSION)
    asm volatile("membar.gl;" ::: "memory");
#elif __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_atomic_scope_device) && defined(__opencl_c_atomic_order_seq_cst)
    atomic_work_item_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst, memory_scope_device);
#else
    mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
}

$T lw_atomic_add_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_add(p, v); }

$T lw_atomic_sub_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_sub(p, v); }

$T lw_atomic_min_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_min(p, v); }

$T lw_atomic_max_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_max(p, v); }

$T lw_atomic_and_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_and(p, v); }

$T lw_atomic_or_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_or(p, v); }

$T lw_atomic_xor_${space}_${scalar}(volatile $qualifier $T* p, $T v) { return ${atomic}_xor(p, v); }

$T lw_atomic_exchange_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    return as_$T(${atomic}_xchg((volatile $qualifier $U*)p, as_$U(v)));
}

$T lw_atomic_cas_${space}_${scalar}(volatile $qualifier $T* p, $T expected, $T v) {
    return as_$T(${atomic}_cmpxchg((volatile $qualifier $U*)p, as_$U(expected), as_$U(v)));
}

$T lw_atomic_load_${space}_${scalar}(const volatile $qualifier $T* p) {
    const $U bits = ${atomic}_add((volatile $qualifier $U*)p, ($U)0);
    lw_device_fence();
    return as_$T(bits);
}

void lw_atomic_store_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    lw_device_fence();
    ${atomic}_xchg((volatile $qualifier $U*)p, as_$U(v));
}

// OpenCL has none for 8 or 16 bits, so this swaps the aligned word that holds them.
$T lw_atomic_narrow_cas_${space}_${scalar}(volatile $qualifier $T* p, $T expected, $T v) {
    const uint offset = (size_t)p & 3, shift = 8 * offset, mask = ($U)-1;
    volatile $qualifier uint* word = (volatile $qualifier uint*)((volatile $qualifier uchar*)p - offset);
    for (uint others = 0;;) {
        const uint guess = others | (expected & mask) << shift;
        const uint old = atomic_cmpxchg(word, guess, others | (v & mask) << shift);
        if (old == guess || ($T)(old >> shift) != expected) return ($T)(old >> shift);
        others = old & ~(mask << shift);
    }
}

ushort lw_atomic_add_${half}_${space}_u16(volatile $qualifier ushort* p, ushort v) {
    for (ushort guess = 0;;) {
        const ushort sum = lw_f32_to_${half}(lw_${half}_to_f32(guess) + lw_${half}_to_f32(v));
        const ushort old = lw_atomic_narrow_cas_${space}_u16(p, guess, sum);
        if (old == guess) return old;
        guess = old;
    }
}

// Reads what other threads update, where an old value does no harm. A race checker cannot know that.
$U lw_peek_${space}_${scalar}(volatile $qualifier $U* p) {
#ifdef LANEWISE_RACE_CHECKER
    return ${atomic}_add(p, ($U)0);
#else
    return *p;
#endif
}

// Sets `*p` to `changed`, an expression of `old`, and returns `old`. It is for the updates that have no function.
#define lw_update_${space}_${scalar}(changed) \
    for ($U seen = lw_peek_${space}_${scalar}((volatile $qualifier $U*)p);;) { \
        const $T old = as_$T(seen); \
        const $U guess = seen, bits = as_$U(($T)(changed)); \
        seen = ${atomic}_cmpxchg((volatile $qualifier $U*)p, guess, bits); \
        if (seen == guess) return old; \
    }

$T lw_atomic_inc_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    lw_update_${space}_${scalar}(($U)old >= ($U)v ? 0 : ($U)old + 1)
}

$T lw_atomic_dec_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    lw_update_${space}_${scalar}(old == 0 || ($U)old > ($U)v ? ($U)v : ($U)old - 1)
}

$T lw_atomic_float_add_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    lw_update_${space}_${scalar}(old + v)
}

$T lw_atomic_float_sub_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    lw_update_${space}_${scalar}(old - v)
}

// These two do not write a value that is unchanged, so they cause little contention.
$T lw_atomic_float_min_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    const $T first = as_$T(lw_peek_${space}_${scalar}((volatile $qualifier $U*)p));
    if (first < v) return first;
    lw_update_${space}_${scalar}(lw_float_min_${scalar}(old, v))
}

$T lw_atomic_float_max_${space}_${scalar}(volatile $qualifier $T* p, $T v) {
    const $T first = as_$T(lw_peek_${space}_${scalar}((volatile $qualifier $U*)p));
    if (first > v) return first;
    lw_update_${space}_${scalar}(lw_float_max_${scalar}(old, v))
}

// Without the hint, a vectorising compiler steps through the report of a failure for each lane.
#define lw_unlikely(condition) __builtin_expect(condition, 0)

bool lw_has_failed(volatile __global uint* failed) { return lw_peek_global_u32(failed) != 0; }

// Starts the record of a failed check, and tells the first thread to fail that it must add the message's values.
bool lw_fail(volatile __global uint* failed, __global ulong* record, uint site) {
    if (atomic_xchg(failed, 1u) != 0) return false;
    record[0] = site + 1;
    record[1] = get_local_id(0), record[2] = get_local_id(1), record[3] = get_local_id(2);
    record[4] = get_group_id(0), record[5] = get_group_id(1), record[6] = get_group_id(2);
    return true;
}

// Makes room in the print log for `count` values, and gives its address, or 0 if they do not fit. Word 0 counts the
// words that prints have asked for, and word 1 the prints that did not fit. The first of those leaves a zero, which
// ends the log. Not every device has 64-bit atomics, so a full log's count is kept from growing until it wraps.
__global ulong* lw_print(__global ulong* entries, uint site, uint count, uint words) {
    volatile __global uint* header = (volatile __global uint*)entries;
    const uint at = 2 + atomic_add(header, count + 1);
    if (at < words) entries[at] = at + count < words ? site + 1 : 0;
    if (at + count < words) return entries + at + 1;
    atomic_min(header, words);
    atomic_inc(header + 2);
    return 0;
}
