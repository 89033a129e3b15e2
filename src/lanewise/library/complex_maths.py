"""Arithmetic and functions of complex numbers. The front end calls these, with all floats in the result's type.

Either operand of an operator may be real. It then has no imaginary part, as in C, so `2 * complex(inf, 1)` has no NaN.
Infinities, NaNs and the signs of zeros at branch cuts follow annex G of the C standard, as NumPy's do.
"""

from __future__ import annotations

import math
from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func

_LARGE = 1e30
"""Beyond this or its reciprocal, a number is scaled before it is squared. One limit serves both float types."""


@func
def add(a: Any, b: Any) -> Any:
    if not isinstance(a, complex):
        return complex(a + b.real, b.imag)
    return complex(a.real + b.real, a.imag + b.imag if isinstance(b, complex) else a.imag)


@func
def subtract(a: Any, b: Any) -> Any:
    return complex(a.real - b.real, a.imag - b.imag if isinstance(b, complex) else a.imag)


@func
def multiply(a: Any, b: Any) -> Any:
    if not isinstance(a, complex):
        return complex(a * b.real, a * b.imag)
    if not isinstance(b, complex):
        return complex(a.real * b, a.imag * b)
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@func
def divide(a: Any, b: Any) -> Any:
    """Smith's method, which never squares a part of `b`, and so does not overflow or underflow early."""
    if not isinstance(b, complex):
        return complex(a.real / b, a.imag / b)
    is_wide = abs(b.real) >= abs(b.imag)
    large, small = (b.real, b.imag) if is_wide else (b.imag, b.real)
    ratio = small / large
    quotient = 0.0 if large == 0.0 and is_wide else ratio
    scale = 1.0 / (0.0 if b == 0.0 else large + small * quotient)
    real = a.real + a.imag * quotient if is_wide else a.real * quotient + a.imag
    imag = a.imag - a.real * quotient if is_wide else a.imag * quotient - a.real
    return complex(real * scale, imag * scale)


@func
def power(a: Any, b: Any) -> Any:
    if b == 0.0:
        return 1.0
    if a == 0.0:
        return 0.0 if b.real > 0.0 else complex(math.nan, math.nan)
    return exp(b * log(complex(a)))


@func
def negative(z: Any) -> Any:
    return complex(-z.real, -z.imag)


@func
def conjugate(z: Any) -> Any:
    return complex(z.real, -z.imag) if isinstance(z, complex) else z


@func
def absolute(z: Any) -> Any:
    square = lw.fma(z.real, z.real, z.imag * z.imag)
    if (square > 1.0 / _LARGE) & (square < _LARGE) | (z.real == 0.0) & (z.imag == 0.0):
        return lw.sqrt(square)
    return lw.hypot(z.real, z.imag)


@func
def equal(a: Any, b: Any) -> Any:
    return a.real == b.real and a.imag == b.imag


@func
def not_equal(a: Any, b: Any) -> Any:
    return a.real != b.real or a.imag != b.imag


@func
def isnan(z: Any) -> Any:
    return lw.isnan(z.real) | lw.isnan(z.imag)


@func
def isinf(z: Any) -> Any:
    return lw.isinf(z.real) | lw.isinf(z.imag)


@func
def isfinite(z: Any) -> Any:
    return lw.isfinite(z.real) & lw.isfinite(z.imag)


@func
def phase(z: Any) -> Any:
    return lw.atan2(z.imag, z.real)


@func
def polar(z: Any) -> Any:
    return absolute(z), phase(z)


@func
def rect(r: Any, phi: Any) -> Any:
    return complex(r * lw.cos(phi), r * lw.sin(phi))


@func
def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    # A large exponential is applied in two halves, since the result may fit where it does not.
    is_large = x > 80.0
    factor = lw.exp(0.5 * x if is_large else x)
    again = factor if is_large else 1.0
    cosine, sine = lw.cos(y), lw.sin(y)
    is_unbounded = lw.isinf(x) & ~lw.isfinite(y)
    real, imag = factor * cosine * again, factor * sine * again
    return complex(factor if is_unbounded else real, y if y == 0.0 else 0.0 if is_unbounded and x < 0.0 else imag)


@func
def log(z: Any) -> Any:
    large, small = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
    if 0.5 < large < 2.0:
        # Near the unit circle, the modulus would have lost the digits that its logarithm needs.
        return complex(0.5 * lw.log1p(_square_less_one(large, small)), phase(z))
    is_huge, is_tiny = large > _LARGE, large < 1.0 / _LARGE
    scaled = lw.log(absolute(z * 0.5 if is_huge else z * 2.0**60 if is_tiny else z))
    return complex(scaled + math.log(2.0) if is_huge else scaled - math.log(2.0**60) if is_tiny else scaled, phase(z))


@func
def _square_less_one(large: Any, small: Any) -> Any:
    return lw.fma(small, small, lw.fma(large, large, -1.0))


@func
def log10(z: Any) -> Any:
    return log(z) * math.log10(math.e)


@func
def sqrt(z: Any) -> Any:
    x, y = abs(z.real), abs(z.imag)
    is_huge, is_tiny = max(x, y) > _LARGE, max(x, y) < 1.0 / _LARGE
    scaled = z * 0.25 if is_huge else z * 2.0**60 if is_tiny else z
    root = lw.sqrt(0.5 * (abs(scaled.real) + absolute(scaled)))
    root = root * 2.0 if is_huge else root * 2.0**-30 if is_tiny else root
    other = y / (2.0 * root)
    if lw.isinf(y):
        return complex(y, z.imag)
    other = 0.0 if root == 0.0 else other
    real, imag = (other, root) if z.real < 0.0 else (root, other)
    return complex(real, lw.copysign(imag, z.imag))


@func
def sinh(z: Any) -> Any:
    return complex(_times(lw.sinh(z.real), lw.cos(z.imag)), _times(lw.cosh(z.real), lw.sin(z.imag)))


@func
def cosh(z: Any) -> Any:
    return complex(lw.cosh(z.real) * lw.cos(z.imag), _times(lw.sinh(z.real), lw.sin(z.imag)))


@func
def _times(large: Any, factor: Any) -> Any:
    """A product that stays zero where `large` has overflowed."""
    return lw.copysign(1.0, large) * factor if factor == 0.0 else large * factor


@func
def tanh(z: Any) -> Any:
    t, slope, secant = lw.tanh(z.real), lw.tan(z.imag), 1.0 / lw.cosh(z.real)
    denominator = 1.0 + (t * slope) ** 2
    return complex(t * (1.0 + slope * slope) / denominator, slope / denominator * secant * secant)


@func
def sin(z: Any) -> Any:
    turned = sinh(complex(-z.imag, z.real))
    return complex(turned.imag, -turned.real)


@func
def cos(z: Any) -> Any:
    return cosh(complex(-z.imag, z.real))


@func
def tan(z: Any) -> Any:
    turned = tanh(complex(-z.imag, z.real))
    return complex(turned.imag, -turned.real)
