"""Exponential and hyperbolic functions.

Each reduces its argument to `2**k * exp(r)`, with an integer `k` and `abs(r) <= log(2) / 2`, and evaluates a polynomial
in `r`.
"""

import math
from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.floats import polynomial, power_of_two


@func
def _expm1_reduced(fp: Any, r: Any) -> Any:
    return r + r * r * polynomial(r, fp.EXP)


@func
def _ldexp(fp: Any, x: Any, k: Any) -> Any:
    """`x * 2**k`, in two multiplications since `2**k` may be out of range. A subnormal result is rounded only once."""
    return _ldexp_shifted(fp, x, k + (fp.SHIFTER + 2 * fp.BIAS))


@func
def _ldexp_shifted(fp: Any, x: Any, shifted: Any) -> Any:
    """`x * 2**k`, where the low bits of `shifted` are `k + 2 * BIAS`. Half of that is each factor's stored exponent."""
    both = lw.bitcast(shifted, fp.word)
    half = both >> 1
    return x * lw.bitcast(half << fp.MANTISSA, fp.real) * lw.bitcast((both - half) << fp.MANTISSA, fp.real)


@func
def _clamp(x: Any, limit: Any) -> Any:
    """Clamps `x` to `[-limit, limit]`. A NaN passes through."""
    below = limit if x > limit else x
    return -limit if below < -limit else below


@func
def exp(fp: Any, x: Any) -> Any:
    x = _clamp(x, fp.EXP_LIMIT)
    # The sum is too large to hold a fraction, so the addition rounds to an integer.
    shifted = x * fp.LOG2_E[0] + (fp.SHIFTER + 2 * fp.BIAS)
    k = shifted - (fp.SHIFTER + 2 * fp.BIAS)
    r = (x - k * fp.LN2[0]) - k * fp.LN2[1]
    return _ldexp_shifted(fp, (polynomial(r, fp.EXP) * r + 1.0) * r + 1.0, shifted)


@func
def exp_times(fp: Any, high: Any, low: Any, factor: Any) -> Any:
    """`exp(high + low) * factor`, which overflows or underflows only if the product does."""
    low = low if abs(high) < fp.EXP_LIMIT else 0.0
    high = _clamp(high, fp.EXP_LIMIT)
    k = lw.round(high * fp.LOG2_E[0])
    r = (high - k * fp.LN2[0]) + (low - k * fp.LN2[1])
    return _ldexp(fp, factor + factor * _expm1_reduced(fp, r), k)


@func
def exp2(fp: Any, x: Any) -> Any:
    x = _clamp(x, fp.EXP_LIMIT / math.log(2.0))
    k = lw.round(x)
    return _ldexp(fp, 1.0 + _expm1_reduced(fp, (x - k) * math.log(2.0)), k)


@func
def exp10(fp: Any, x: Any) -> Any:
    x = _clamp(x, fp.EXP_LIMIT / math.log(10.0))
    k = lw.round(x * math.log2(10.0))
    r = (x - k * fp.LOG10_2[0]) - k * fp.LOG10_2[1]
    return _ldexp(fp, 1.0 + _expm1_reduced(fp, r * math.log(10.0)), k)


@func
def _expm1_moderate(fp: Any, x: Any) -> Any:
    """`expm1(x)`, valid only where the reduction's `2**(k - 1)` is a normal number or infinite."""
    k = lw.round(x * fp.LOG2_E[0])
    high = x - k * fp.LN2[0]
    r = high - k * fp.LN2[1]
    rest = r * r * polynomial(r, fp.EXP) + ((high - r) - k * fp.LN2[1])
    half_scale = power_of_two(fp, k - 1.0)
    return 2.0 * (((half_scale - 0.5) + half_scale * r) + half_scale * rest)


@func
def expm1(fp: Any, x: Any) -> Any:
    result = _expm1_moderate(fp, -50.0 if x < -50.0 else x)
    result = math.inf if x > (fp.BIAS + 1.25) * math.log(2.0) else result
    return x if abs(x) < fp.NEGLIGIBLE else result


@func
def sinh(fp: Any, x: Any) -> Any:
    magnitude = abs(x)
    e = _expm1_moderate(fp, magnitude)
    ratio = e / (e + 1.0)
    result = e - 0.5 * e * ratio if magnitude < 1.0 else 0.5 * (e + ratio)
    if magnitude > 80.0:
        result = exp_times(fp, magnitude, fp.real(0.0), 0.5)
    return x if magnitude < fp.NEGLIGIBLE else lw.copysign(result, x)


@func
def cosh(fp: Any, x: Any) -> Any:
    half = exp_times(fp, abs(x), fp.real(0.0), 0.5)
    return half + 0.25 / half


@func
def tanh(fp: Any, x: Any) -> Any:
    magnitude = abs(x)
    e = _expm1_moderate(fp, 2.0 * (20.0 if magnitude > 20.0 else magnitude))
    result = lw.copysign(e / (e + 2.0), x)
    return x if magnitude < fp.NEGLIGIBLE else result
