"""Helpers that the other maths functions share, and the intrinsics that are a single expression."""

import math
from typing import Any

from lanewise.ir.types import f32, f64
from lanewise.language.definition import func
from lanewise.language.names import bitcast, sqrt


@func
def polynomial(x: Any, coefficients: Any) -> Any:
    """Horner's rule. The coefficient of the highest power comes first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@func
def low_bits(fp: Any, integer: Any) -> Any:
    """An unsigned word whose low bits are those of a small integer held in a float. It is cheaper than a conversion."""
    return bitcast(integer + fp.SHIFTER, fp.word)


@func
def power_of_two(fp: Any, integer: Any) -> Any:
    """`2**integer`, built from its bits. The result must be a normal number."""
    return bitcast(bitcast(integer + (fp.SHIFTER + fp.BIAS), fp.word) << fp.MANTISSA, fp.real)


@func
def rcp(fp: Any, x: Any) -> Any:
    return 1.0 / x


@func
def fast_div(fp: Any, x: Any, y: Any) -> Any:
    return x / y


@func
def saturate(fp: Any, x: Any) -> Any:
    return (x if x < 1.0 else 1.0) if x > 0.0 else 0.0


@func
def fdim(fp: Any, x: Any, y: Any) -> Any:
    return 0.0 if x <= y else x - y


@func
def isnormal(fp: Any, x: Any) -> Any:
    return fp.SMALLEST_NORMAL <= abs(x) < math.inf


@func
def hypot(fp: Any, x: Any, y: Any) -> Any:
    """Only for f32, whose squares cannot overflow or underflow in f64."""
    length = f32(sqrt(f64(x) * f64(x) + f64(y) * f64(y)))
    return math.inf if (abs(x) == math.inf) | (abs(y) == math.inf) else length
