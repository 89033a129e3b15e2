// Arithmetic that gives Python's and NumPy's results, in OpenCL C. Names after a dollar sign come from the dialect's
// `generics`, and a generated file includes only the instances that it uses.

$T lw_add_${scalar}($T a, $T b) { return ($U)a + ($U)b; }  // wraps

$T lw_sub_${scalar}($T a, $T b) { return ($U)a - ($U)b; }  // wraps

$T lw_mul_${scalar}($T a, $T b) { return ($U)a * ($U)b; }  // wraps

$T lw_abs_${scalar}($T a) { return a < 0 ? -($U)a : ($U)a; }

bool lw_in_range_${scalar}($T a, $T b) { return ($U)a < ($U)b; }

$T lw_floordiv_${scalar}($T a, $T b) {
    if (b == 0) return 0;
    if (b > 0) return a < 0 ? ~(($U)~a / ($U)b) : ($U)a / ($U)b;
    if (b == ($T)-1) return -($U)a;
    return a / b - (a % b > 0);
}

$T lw_mod_${scalar}($T a, $T b) { return b == 0 ? 0 : ($U)a - ($U)lw_floordiv_${scalar}(a, b) * ($U)b; }

$T lw_shl_${scalar}($T a, $T b) { return ($U)b < $bits ? ($U)a << b : 0; }

$T lw_shr_${scalar}($T a, $T b) { return ($U)b < $bits ? a >> b : a >> ($bits - 1) >> 1; }

int lw_ctz_${scalar}($T a) { return popcount(~($U)a & (($U)a - 1)); }

$U lw_brev_${scalar}($U a) {
    for ($U shift = $bits / 2, low = ~($U)0 >> shift; shift > 0; shift /= 2, low ^= low << shift)
        a = (a >> shift & low) | (a & low) << shift;
    return a;
}

// Whether `i` is still inside a range that ends at `stop`. A range with a step of 0 is empty.
bool lw_before_${scalar}($T i, $T stop, $T by) { return by > 0 ? i < stop : by < 0 && i > stop; }

// The next index of a range, or `stop` itself after the last, so that it cannot overflow.
$T lw_next_${scalar}($T i, $T stop, $T by) {
    return (by > 0 ? ($U)stop - i > ($U)by : ($U)i - stop > -($U)by) ? i + by : stop;
}

$T lw_trip_count_${scalar}($T start, $T stop, $T by) {
    if (by > 0) return start < stop ? (($U)stop - start - 1) / by + 1 : 0;
    return start > stop ? (($U)start - stop - 1) / -($U)by + 1 : 0;
}

$F lw_strict_add_${source}($F a, $F b) {
#pragma OPENCL FP_CONTRACT OFF
    return a + b;
}

$F lw_strict_sub_${source}($F a, $F b) {
#pragma OPENCL FP_CONTRACT OFF
    return a - b;
}

$F lw_strict_mul_${source}($F a, $F b) {
#pragma OPENCL FP_CONTRACT OFF
    return a * b;
}

bool lw_isnan_${source}($F a) { return a != a; }

bool lw_isinf_${source}($F a) { return fabs(a) == INFINITY; }

bool lw_isfinite_${source}($F a) { return fabs(a) < INFINITY; }

bool lw_signbit_${scalar}($T a) { return as_$U(a) >> ($bits - 1); }

int lw_ilogb_${source}($F a) { return a == 0 || a != a ? INT_MIN : fabs(a) == INFINITY ? INT_MAX : ilogb(a); }

$F lw_float_min_${source}($F a, $F b) { return a != a || b != b ? NAN : fmin(a, b); }

$F lw_float_max_${source}($F a, $F b) { return a != a || b != b ? NAN : fmax(a, b); }

// PoCL's overflows a little early.
double lw_exp_f64(double a) { return exp(a - (a > 709)) * (a > 709 ? M_E : 1); }

// PoCL's loses the sign where it underflows.
$F lw_tgamma_${source}($F a) {
    const $F gamma = tgamma(a), whole = floor(a);
    return gamma == 0 && whole != 2 * floor(whole / 2) ? -0.0f : gamma;
}

// For two equal subnormals, Intel's runtime gives that number.
$F lw_fmod_${source}($F a, $F b) {
    const $F rest = fmod(a, b);
    return fabs(rest) == fabs(b) ? copysign(($F)0, a) : rest;
}

$F lw_float_mod_${source}($F a, $F b) {
    const $F rest = lw_fmod_${source}(a, b);
    if (rest == 0) return copysign(($F)0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) would be one too high where the quotient rounds up to a whole number.
$F lw_float_floordiv_${source}($F a, $F b) {
    if (b == 0) return a / b;
    const $F rest = lw_fmod_${source}(a, b);
    const $F quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign(($F)0, a / b);
    const $F whole = floor(quotient);
    return whole + (quotient - whole > 0.5f);
}

// Rounds towards zero, saturates, and gives 0 for NaN.
$T lw_truncate_${source}_to_${scalar}($F a) {
    const ulong highest = ~0ul >> (64 - $bits + $is_signed);
    const $T lowest = ($T)~highest;
    if (a >= ($F)(highest / 2 + 1) * 2) return highest;
    return a > ($F)lowest ? ($T)a : a == a ? lowest : 0;
}

// Truncates to a float, and sets the last bit if that was inexact. Rounding the result to a narrower type then
// gives the same as rounding `a` directly.
float lw_round_to_odd_f64(double a) {
    const float nearest = a;
    return as_float((as_uint(nearest) - (fabs((double)nearest) > fabs(a))) | (nearest != a && a == a));
}

float lw_round_to_odd_u64(ulong a) {
    const ulong dropped = (1ul << max(40 - (int)clz(a), 0)) - 1;
    return as_float(as_uint((float)(a & ~dropped)) | ((a & dropped) != 0));
}

float lw_round_to_odd_i64(long a) { return a < 0 ? -lw_round_to_odd_u64(-(ulong)a) : lw_round_to_odd_u64(a); }

float lw_f16_to_f32(ushort a) { return vload_half(0, (const half*)&a); }

ushort lw_f32_to_f16(float a) {
    ushort b;
    vstore_half_rte(a, 0, (half*)&b);
    return b;
}

ushort lw_f64_to_f16(double a) { return lw_f32_to_f16(lw_round_to_odd_f64(a)); }

float lw_bf16_to_f32(ushort a) { return as_float((uint)a << 16); }

ushort lw_f32_to_bf16(float a) { return a != a ? 0x7fff : (as_uint(a) + 0x7fff + (as_uint(a) >> 16 & 1)) >> 16; }
