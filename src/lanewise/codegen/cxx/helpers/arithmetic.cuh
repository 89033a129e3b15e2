// Arithmetic that gives Python's and NumPy's results. A generated file includes only the paragraphs that it uses.

struct lw_f16 { unsigned short bits; };

struct lw_bf16 { unsigned short bits; };

template <int Bytes> struct lw_sized;
template <> struct lw_sized<1> { using type = unsigned char; };
template <> struct lw_sized<2> { using type = unsigned short; };
template <> struct lw_sized<4> { using type = unsigned; };
template <> struct lw_sized<8> { using type = unsigned long long; };

template <class T> using lw_unsigned = typename lw_sized<sizeof(T)>::type;

template <class To, class From> __device__ inline To lw_bits_as(From a) {
    To b;
    memcpy(&b, &a, sizeof b);
    return b;
}

template <class T> __device__ inline T lw_add(T a, T b) { return (lw_unsigned<T>)a + b; }  // wraps

template <class T> __device__ inline T lw_sub(T a, T b) { return (lw_unsigned<T>)a - b; }  // wraps

template <class T> __device__ inline T lw_mul(T a, T b) { return (lw_unsigned<T>)a * b; }  // wraps

template <class T> __device__ inline T lw_abs(T a) { return a < 0 ? lw_sub((T)0, a) : a; }

template <class T> __device__ inline bool lw_in_range(T a, T b) { return (lw_unsigned<T>)a < (lw_unsigned<T>)b; }

template <class T> __device__ inline T lw_floordiv(T a, T b) {
    if (b == 0) return 0;
    if constexpr ((T)-1 < 0) {
        if (b == -1) return lw_sub((T)0, a);
        if (b > 0) return a < 0 ? ~((lw_unsigned<T>)~a / b) : (lw_unsigned<T>)a / b;
        return a / b - (a % b > 0);
    } else {
        return a / b;
    }
}

template <class T> __device__ inline T lw_mod(T a, T b) { return b == 0 ? 0 : lw_sub(a, lw_mul(lw_floordiv(a, b), b)); }

template <class T> __device__ inline T lw_shl(T a, T b) {
    return (lw_unsigned<T>)b < 8 * sizeof(T) ? (lw_unsigned<T>)a << b : 0;
}

template <class T> __device__ inline T lw_shr(T a, T b) {
    return (lw_unsigned<T>)b < 8 * sizeof(T) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1;
}

template <class T> __device__ inline int lw_ctz(T a) {
    if constexpr (sizeof(T) == 8) return __clzll(__brevll(a));
    else return __clz(__brev(a));
}

__device__ inline unsigned lw_byte_perm(unsigned a, unsigned b, unsigned c) { return __byte_perm(a, b, c & 0x7777); }

// Whether `i` is still inside a range that ends at `stop`. A range with a step of 0 is empty.
template <class T> __device__ inline bool lw_before(T i, T stop, T step) { return step > 0 ? i < stop : step < 0 && i > stop; }

// The next index of a range, or `stop` itself after the last, so that it cannot overflow.
template <class T> __device__ inline T lw_next(T i, T stop, T step) {
    using U = lw_unsigned<T>;
    return (step > 0 ? (U)stop - i > (U)step : (U)i - stop > -(U)step) ? i + step : stop;
}

template <class T> __device__ inline T lw_trip_count(T start, T stop, T step) {
    using U = lw_unsigned<T>;
    if (step > 0) return start < stop ? ((U)stop - start - 1) / step + 1 : 0;
    return start > stop ? ((U)start - stop - 1) / -(U)step + 1 : 0;
}

template <class F> __device__ inline F lw_infinity() { return lw_bits_as<float>(0x7f800000u); }

template <class F> __device__ inline bool lw_isnan(F a) { return a != a; }

template <class F> __device__ inline bool lw_isinf(F a) { return fabs(a) == lw_infinity<F>(); }

template <class F> __device__ inline bool lw_isfinite(F a) { return fabs(a) < lw_infinity<F>(); }

template <class F> __device__ inline bool lw_isnormal(F a) {
    return lw_isfinite(a) && fabs(a) >= (F)(sizeof(F) == 4 ? 0x1p-126 : 0x1p-1022);
}

template <class F> __device__ inline bool lw_signbit(F a) { return lw_bits_as<lw_unsigned<F>>(a) >> (8 * sizeof(F) - 1); }

template <class F> __device__ inline F lw_saturate(F a) { return a > 0 ? fmin(a, (F)1) : 0; }

template <class F> __device__ inline F lw_float_min(F a, F b) {
    return a != a || b != b ? lw_bits_as<float>(0x7fc00000u) : fmin(a, b);
}

template <class F> __device__ inline F lw_float_max(F a, F b) {
    return a != a || b != b ? lw_bits_as<float>(0x7fc00000u) : fmax(a, b);
}

template <class F> __device__ inline F lw_float_mod(F a, F b) {
    const F rest = fmod(a, b);
    if (rest == 0) return copysign((F)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) would be one too high where the quotient rounds up to a whole number.
template <class F> __device__ inline F lw_float_floordiv(F a, F b) {
    if (b == 0) return a / b;
    const F rest = fmod(a, b);
    const F quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign((F)0, a / b);
    const F whole = floor(quotient);
    return whole + (quotient - whole > (F)0.5);
}

template <class F> __device__ inline F lw_powi(F a, int b) {
    if constexpr (sizeof(F) == 8) {
        return pow(a, (double)b);
    } else {
        double power = 1, square = a;
        for (unsigned rest = lw_abs(b); rest != 0; rest >>= 1, square *= square)
            if (rest & 1) power *= square;
        return b < 0 ? 1 / power : power;
    }
}

// Converts a float to an integer type: it rounds towards zero, saturates, and gives 0 for NaN.
template <class T, class F> __device__ inline T lw_truncate(F a) {
    constexpr unsigned long long highest = ~0ull >> (64 - 8 * sizeof(T) + ((T)-1 < 0));
    constexpr T lowest = (T)~highest;
    if (a >= (F)(highest / 2 + 1) * 2) return highest;
    return a > (F)lowest ? (T)a : a == a ? lowest : 0;
}

// Truncates to a float, and sets the last bit if that was inexact. Rounding the result to a narrower type then
// gives the same as rounding `a` directly.
template <class T> __device__ inline float lw_round_to_odd(T a) {
    float f;
    if constexpr ((T)0.5 != 0) f = __double2float_rz(a);
    else if constexpr ((T)-1 < 0) f = __ll2float_rz(a);
    else f = __ull2float_rz(a);
    return lw_bits_as<float>(lw_bits_as<unsigned>(f) | ((T)f != a));
}

__device__ inline float lw_bf16_to_f32(lw_bf16 a) { return lw_bits_as<float>((unsigned)a.bits << 16); }
