// Collectives on a subset of a warp's lanes. A mask has one bit for each lane of the whole warp.
// A name after a dollar sign is filled in from the dialect's table of functions.

// Other groups of the warp may vote in the same instruction, so their bits are masked off.
template <class Mask> __device__ inline Mask lw_ballot(Mask mask, bool p) { return $warp_ballot(mask, p) & mask; }

template <class Mask> __device__ inline bool lw_any(Mask mask, bool p) { return lw_ballot(mask, p) != 0; }

template <class Mask> __device__ inline bool lw_all(Mask mask, bool p) { return lw_ballot(mask, !p) == 0; }

template <class Mask, class T> __device__ inline Mask lw_match_any(Mask mask, T v) { return $warp_match_any(mask, v) & mask; }

// The value of lane `source` of the tile, or the caller's own if there is no such lane.
template <class Mask, class T> __device__ inline T lw_shuffle_or_own(Mask mask, T v, unsigned long long source, int width) {
    const T other = $shuffle(mask, v, (int)source, width);
    return source < (unsigned)width ? other : v;
}

struct lw_combine_add {
    template <class T> __device__ static T of(T a, T b) { return lw_add(a, b); }
    // These cannot be fused with a preceding product. If they were, each lane would get a different sum.
    __device__ static float of(float a, float b) { return $strict_add_32(a, b); }
    __device__ static double of(double a, double b) { return $strict_add_64(a, b); }
};

struct lw_combine_min {
    template <class T> __device__ static T of(T a, T b) {
        if constexpr ((T)0.5 != 0) return lw_float_min(a, b);
        else return min(a, b);
    }
};

struct lw_combine_max {
    template <class T> __device__ static T of(T a, T b) {
        if constexpr ((T)0.5 != 0) return lw_float_max(a, b);
        else return max(a, b);
    }
};

struct lw_combine_and { template <class T> __device__ static T of(T a, T b) { return a & b; } };

struct lw_combine_or { template <class T> __device__ static T of(T a, T b) { return a | b; } };

struct lw_combine_xor { template <class T> __device__ static T of(T a, T b) { return a ^ b; } };

// Reduces over each tile of `Width` lanes, and gives every lane the result.
template <int Width, class Combine, class Mask, class T> __device__ inline T lw_butterfly(Mask mask, T v) {
#pragma unroll
    for (int bit = Width / 2; bit > 0; bit /= 2) v = Combine::of(v, $shuffle_xor(mask, v, bit));
    return v;
}

template <class Combine, class Mask, class T> __device__ inline T lw_reduce_by_shuffles(Mask mask, T v) {
    if (~mask == 0) return lw_butterfly<8 * sizeof mask, Combine>(mask, v);
    T total = $shuffle(mask, v, lw_ctz(mask));
    for (Mask rest = mask; (rest &= rest - 1) != 0;) total = Combine::of(total, $shuffle(mask, v, lw_ctz(rest)));
    return total;
}
