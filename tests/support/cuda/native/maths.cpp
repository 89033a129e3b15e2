// CUDA's functions and conversions that the host's C library lacks.
#include <cmath>

#include "scheduler.hpp"

namespace harness {
namespace {

constexpr long double PI = 3.141592653589793238462643383279502884L;

// Solves rises(x) == 0 for x in [0, 28], by bisection on the bits of x.
template <class Function> double root(Function rises) {
    Word low = 0, high = __builtin_bit_cast(Word, 28.0);
    while (low < high) {
        const Word middle = low + (high - low) / 2;
        if (rises(__builtin_bit_cast(double, middle)) < 0) low = middle + 1;
        else high = middle;
    }
    return __builtin_bit_cast(double, low);
}

double erfinv(double a) {
    const long double size = std::fabs(a);
    if (!(size < 1)) return size == 1 ? a * INFINITY : NAN;
    return std::copysign(root([=](long double x) { return size < 0.5 ? erfl(x) - size : 1 - size - erfcl(x); }), a);
}

double erfcinv(double a) {
    if (!(a > 0 && a < 0.5)) return erfinv(a < 0 ? NAN : 1 - a);
    return root([=](long double x) { return a - erfcl(x); });
}

double sin_of_pi_times(long double a) {
    const long double turn = remainderl(a, 2), size = fabsl(turn);
    return size == 0 || size == 1 ? copysignl(0, a) : sinl(PI * copysignl(size > 0.5 ? 1 - size : size, turn));
}

double bessel_i(int order, double a) {
    const long double half = std::fmin(std::fabs(a), 800) / 2;
    long double term = order ? half : 1, sum = 0;
    for (int k = 1; sum + term != sum; ++k) sum += term, term *= half * half / (k * (k + order));
    return a != a ? a : order ? copysignl(sum, a) : sum;
}

// Rounds to the nearest 16-bit float, with ties to even.
unsigned short narrowed(double a, int fraction_bits) {
    const int bias = (1 << (14 - fraction_bits)) - 1, infinity = (2 * bias + 1) << fraction_bits;
    if (a != a) return 0x7fff;
    const int exponent = std::fmin(std::fmax(std::logb(a), 1 - bias), bias + 1);
    const double bits = std::rint(std::ldexp(std::fabs(a), fraction_bits - exponent)) + ((exponent + bias - 1) << fraction_bits);
    return std::signbit(a) << 15 | (int)std::fmin(bits, infinity);
}

}  // namespace

double special(Special function, double a) {
    switch (function) {
        case ERFINV: return erfinv(a);
        case ERFCINV: return erfcinv(a);
        case SINPI: return sin_of_pi_times(a);
        case COSPI: return sin_of_pi_times(0.5L - fabsl(remainderl(a, 2)));
        default: return bessel_i(function == BESSEL_I1, a);
    }
}

float from_half(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? std::ldexp(fraction + 1024.0f, exponent - 25) : std::ldexp((float)fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

unsigned short to_half(double a) { return narrowed(a, 10); }

unsigned short to_bfloat(double a) { return narrowed(a, 7); }

float towards_zero(long double a) {
    const float near = a;
    return fabsl(near) > fabsl(a) ? std::nextafter(near, 0.0f) : near;
}

}  // namespace harness
