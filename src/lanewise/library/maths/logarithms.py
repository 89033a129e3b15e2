"""Logarithms and powers. With `x = 2**e * m` and `m` near 1, `log(m)` is `2 atanh(s)` for `s = (m - 1) / (m + 1)`."""

import math
from typing import Any

from lanewise.ir.types import f32, f64, i32, i64
from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.exponentials import exp_times
from lanewise.library.maths.floats import polynomial, power_of_two


@func
def _split_exponent(fp: Any, x: Any) -> Any:
    """Splits a positive, finite `x` into `e` and `m`, where `x = 2**e * m` and `sqrt(1 / 2) <= m < sqrt(2)`."""
    subnormal = x < fp.SMALLEST_NORMAL
    bits = lw.bitcast(x * fp.NORMALISER if subnormal else x, fp.word)
    bits += (fp.BIAS << fp.MANTISSA) - fp.SQRT_HALF_BITS
    biased = fp.real(i32(bits >> fp.MANTISSA))
    m = lw.bitcast((bits & ((1 << fp.MANTISSA) - 1)) + fp.SQRT_HALF_BITS, fp.real)
    return biased - (fp.real(fp.BIAS + fp.MANTISSA) if subnormal else fp.real(fp.BIAS)), m


@func
def _log_terms(fp: Any, x: Any) -> Any:
    """Returns `e`, `f` and `rest`: `log(x) = e * log(2) + f + rest`, with `e` and `f` exact and `rest` small."""
    e, m = _split_exponent(fp, x)
    f = m - 1.0
    s = f / (m + 1.0)
    z = s * s
    half_square = 0.5 * f * f
    return e, f, s * (half_square + z * polynomial(z, fp.LOG)) - half_square


@func
def _or_special(x: Any, logarithm: Any) -> Any:
    """`logarithm` if `x` is positive and finite, and otherwise the special value that IEEE 754 gives `log(x)`."""
    special = -math.inf if x == 0.0 else x if x > 0.0 else math.nan
    return logarithm if 0.0 < x < math.inf else special


@func
def log(fp: Any, x: Any) -> Any:
    e, f, rest = _log_terms(fp, x)
    return _or_special(x, e * fp.LN2[0] + (f + (rest + e * fp.LN2[1])))


@func
def log2(fp: Any, x: Any) -> Any:
    e, f, rest = _log_terms(fp, x)
    return _or_special(x, e + lw.fma(f, fp.LOG2_E[0], rest * fp.LOG2_E[0] + f * fp.LOG2_E[1]))


@func
def log10(fp: Any, x: Any) -> Any:
    e, f, rest = _log_terms(fp, x)
    small = rest * fp.LOG10_E[0] + (f * fp.LOG10_E[1] + e * fp.LOG10_2[1])
    return _or_special(x, e * fp.LOG10_2[0] + lw.fma(f, fp.LOG10_E[0], small))


@func
def log1p(fp: Any, x: Any) -> Any:
    whole = 1.0 + x
    error = x - (whole - 1.0) if x < 1.0 else 1.0 - (whole - x)
    e, f, rest = _log_terms(fp, whole)
    result = _or_special(whole, e * fp.LN2[0] + (f + (rest + (e * fp.LN2[1] + error / whole))))
    return x if abs(x) < fp.NEGLIGIBLE else result


@func
def _extended_log(fp: Any, x: Any) -> Any:
    """`log(x)` as a high and a low part. `pow` needs the extra bits: it magnifies the error up to `EXP_LIMIT` times."""
    e, m = _split_exponent(fp, x)
    f = m - 1.0
    divisor = m + 1.0
    inverse = 1.0 / divisor
    s = f * inverse
    s_low = (lw.fma(-s, divisor, f) - s * (m - (divisor - 1.0))) * inverse
    z = s * s
    cube = z * s
    cube_low = lw.fma(z, s, -cube) + lw.fma(s, s, -z) * s

    e_ln2 = e * fp.LN2[0]
    linear = e_ln2 + 2.0 * s
    cubic = lw.fma(cube, fp.TWO_THIRDS[0], linear)
    low = ((e_ln2 - linear) + 2.0 * s) + lw.fma(cube, fp.TWO_THIRDS[0], linear - cubic)
    low += cube * fp.TWO_THIRDS[1] + cube_low * fp.TWO_THIRDS[0] + 2.0 * s_low * (1.0 + z + z * z)
    low += e * fp.LN2[1] + cube * z * polynomial(z, fp.LOG_LONG)
    high = cubic + low
    return high, (cubic - high) + low


@func
def pow(fp: Any, x: Any, y: Any) -> Any:
    base = abs(x)
    high, low = _extended_log(fp, base)
    high = _or_special(base, high)
    product = y * high
    result = exp_times(fp, product, lw.fma(y, high, -product) + y * low, 1.0)
    result = 1.0 if (base == 1.0) & (abs(y) == math.inf) else result

    whole = lw.floor(y) == y
    odd = whole & (lw.floor(0.5 * y) != 0.5 * y)
    signed = lw.copysign(result, x)
    result = signed if odd else result
    result = math.nan if (x < 0.0) & (base < math.inf) & (not whole) else result
    return 1.0 if (x == 1.0) | (y == 0.0) else result


@func
def powi(fp: Any, x: Any, n: Any) -> Any:
    if fp.MANTISSA > 23:
        return lw.pow(x, f64(n))
    # An f32 cannot hold every `n`. Repeated squaring is also faster, and its error in f64 is too small to show in f32.
    square = f64(x)
    result = f64(1.0)
    left = abs(i64(n))
    while left != 0:
        result = result * square if left & 1 else result
        square *= square
        left >>= 1
    return f32(1.0 / result if n < 0 else result)


@func
def cbrt(fp: Any, x: Any) -> Any:
    e, f, rest = _log_terms(fp, abs(x))
    k = lw.round(e * (1.0 / 3.0))
    cube = (1.0 + f) * power_of_two(fp, e - 3.0 * k)
    root = lw.exp(((e - 3.0 * k) * math.log(2.0) + f + rest) * (1.0 / 3.0))
    square = root * root
    excess = lw.fma(square, root, -cube) + lw.fma(root, root, -square) * root
    result = lw.copysign((root - excess / (3.0 * square)) * power_of_two(fp, k), x)
    return result if 0.0 < abs(x) < math.inf else x
