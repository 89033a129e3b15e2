"""The Bessel functions that libm lacks. `jn` and `yn` use recurrences from orders 0 and 1, always in f64."""

import math
from typing import Any

from lanewise.ir.types import f64, i64
from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.exponentials import exp_times
from lanewise.library.maths.floats import polynomial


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
