"""The Bessel functions. J and Y are always computed in f64, and `jn` and `yn` use recurrences from orders 0 and 1."""

import math
from typing import Any

from lanewise.ir.types import f64, i64
from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.exponentials import exp_times
from lanewise.library.maths.floats import polynomial

_HANKEL_FROM, _HANKEL_TERMS, _RATIOS = 25.0, 22, 70
"""At this argument, the expansion's last term and the last order's J are both below 1e-17."""
_GAMMA_LESS_LOG_2 = -0.11593151565841244881
"""Euler's constant minus log(2)."""


@func
def _asymptotic(fp: Any, magnitude: Any, coefficients: Any) -> Any:
    """I0 or I1 of an argument above 6, as `exp(x) / sqrt(x)` times a polynomial in `1 / x`."""
    magnitude = fp.EXP_LIMIT if magnitude > fp.EXP_LIMIT else magnitude
    return exp_times(fp, magnitude, fp.real(0.0), polynomial(12.0 / magnitude - 1.0, coefficients) / lw.sqrt(magnitude))


@func
def cyl_bessel_i0(fp: Any, x: Any) -> Any:
    result = polynomial(x * x, fp.I0_NEAR)
    if abs(x) > 6.0:
        result = _asymptotic(fp, abs(x), fp.I0_FAR)
    return result


@func
def cyl_bessel_i1(fp: Any, x: Any) -> Any:
    result = x * polynomial(x * x, fp.I1_NEAR)
    if abs(x) > 6.0:
        result = lw.copysign(_asymptotic(fp, abs(x), fp.I1_FAR), x)
    return result


@func
def _by_ratios(x: Any) -> Any:
    """J0, J1, Y0 and Y1 of a small argument, from the ratios `J(k) / J(k - 1)` and Neumann's series.

    Each sum is over `J(k) / J(0)`, by Horner's rule. The first is 1 / J0, since `J0 + 2 J2 + 2 J4 + ... = 1`.
    """
    ratio, total, even, odd = f64(0.0), f64(0.0), f64(0.0), f64(0.0)
    for k in range(_RATIOS, 0, -1):
        divisor = f64(2 * k) - x * ratio
        ratio = x / (1e-100 if divisor == 0.0 else divisor)
        half = k // 2
        sign = f64(1 - 2 * (half & 1))
        if k & 1 == 0:
            total, even = total + 2.0, even + sign / f64(half)
        else:
            odd -= sign / f64(half + 1) + (sign / f64(half) if half > 0 else 0.0)
        total, even, odd = total * ratio, even * ratio, odd * ratio
    zeroth = 1.0 / (1.0 + total)
    first, logarithm = zeroth * ratio, lw.log(x) + _GAMMA_LESS_LOG_2
    y_first = 2.0 / math.pi * (logarithm * first + odd * zeroth) - 2.0 / math.pi * zeroth / x
    return zeroth, first, 2.0 / math.pi * (logarithm - 2.0 * even) * zeroth, -math.inf if x == 0.0 else y_first


@func
def _by_hankel(x: Any, order: Any) -> Any:
    """J and Y of order 0 or 1 and a large argument, from Hankel's expansion."""
    p, q, term = f64(1.0), f64(0.0), f64(1.0)
    for k in range(1, _HANKEL_TERMS, 2):
        term *= f64(4 * order - (2 * k - 1) * (2 * k - 1)) / f64(8 * k) / x
        q += term
        term *= f64((2 * k + 1) * (2 * k + 1) - 4 * order) / f64(8 * k + 8) / x
        p += term
    # The phase is x - pi / 4 for order 0, and a right angle less for order 1. Both lack a factor of sqrt(1 / 2).
    sine, cosine = lw.sin(x) - lw.cos(x), lw.sin(x) + lw.cos(x)
    sine, cosine = (-cosine, sine) if order == 1 else (sine, cosine)
    scale = math.pi**-0.5 / lw.sqrt(x)
    if lw.isinf(x):
        return f64(0.0), f64(0.0)
    return scale * (p * cosine - q * sine), scale * (p * sine + q * cosine)


@func
def _j_and_y(x: Any, order: Any) -> Any:
    if x >= _HANKEL_FROM:
        return _by_hankel(x, order)
    j_zeroth, j_first, y_zeroth, y_first = _by_ratios(x)
    return (j_first, y_first) if order == 1 else (j_zeroth, y_zeroth)


@func
def j0(fp: Any, x: Any) -> Any:
    return fp.real(_j_and_y(abs(f64(x)), 0)[0])


@func
def j1(fp: Any, x: Any) -> Any:
    result = _j_and_y(abs(f64(x)), 1)[0]
    return fp.real(-result if lw.signbit(x) else result)


@func
def y0(fp: Any, x: Any) -> Any:
    return fp.real(_j_and_y(f64(x), 0)[1])


@func
def y1(fp: Any, x: Any) -> Any:
    return fp.real(_j_and_y(f64(x), 1)[1])


@func
def _forward_recurrence(order: Any, x: Any, zeroth: Any, first: Any) -> Any:
    """The recurrence from orders 0 and 1 up to `order`. It is stable for Y, and for J while `order` is below `x`."""
    previous, current = zeroth, first
    for k in range(1, order):
        if lw.isinf(current):
            break
        previous, current = current, f64(2 * k) / x * current - previous
    return zeroth if order == 0 else current


@func
def _backward_recurrence(order: Any, x: Any, zeroth: Any, first: Any) -> Any:
    """Computes J from the ratios `J(k) / J(k - 1)`, by a continued fraction that starts well above `order`."""
    ratio = f64(0.0)
    product = f64(1.0)
    for k in range(i64(order) + 20 + i64(lw.sqrt(f64(order)) * 6.0), 1, -1):
        divisor = f64(2 * k) - x * ratio
        ratio = x / (1e-100 if divisor == 0.0 else divisor)
        product = product * ratio if k <= order else product
        if product == 0.0:
            break
    # Scale by the larger of J0 and J1. The smaller may be near a zero, where it has few correct digits.
    return product * (first if abs(first) > abs(zeroth) else zeroth * x / (2.0 - x * ratio))


@func
def jn(fp: Any, order: Any, x: Any) -> Any:
    magnitude = abs(f64(x))
    zeroth, first = lw.j0(magnitude), lw.j1(magnitude)
    if order > 1 and magnitude < order:
        result = _backward_recurrence(order, magnitude, zeroth, first)
    else:
        result = _forward_recurrence(order, magnitude, zeroth, first)
    result = -result if lw.signbit(x) & (order & 1 == 1) else result
    return fp.real(math.nan if order < 0 else result)


@func
def yn(fp: Any, order: Any, x: Any) -> Any:
    wide = f64(x)
    result = _forward_recurrence(order, wide, lw.y0(wide), lw.y1(wide))
    return fp.real(math.nan if order < 0 else result)
