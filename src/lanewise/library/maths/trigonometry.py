"""Trigonometric functions and their inverses.

An angle is reduced to `k * pi / 2 + r` with `abs(r) <= pi / 4`, and `k` modulo 4 is its quadrant. Beyond `ANGLE_LIMIT`,
the reduction would need hundreds of bits of pi, so those lanes call the intrinsic itself, which goes to libm.
"""

import math
from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.floats import low_bits, polynomial


@func
def _reduce(fp: Any, x: Any) -> Any:
    """Reduces the angle `x`. Returns the low bits of `k`, `sin(r)` and `cos(r)`."""
    k = lw.round(x * (2.0 / math.pi))
    r = x
    for part in fp.HALF_PI:
        r = lw.fma(k, -part, r)
    z = r * r
    return low_bits(fp, k), r + r * z * polynomial(z, fp.SIN), 1.0 + z * polynomial(z, fp.COS)


@func
def _sine_in_quadrant(quadrant: Any, sine: Any, cosine: Any) -> Any:
    """`sin(quadrant * pi / 2 + r)`, from `sin(r)` and `cos(r)`. It negates by subtracting from 0, to avoid -0."""
    value = cosine if quadrant & 1 else sine
    return 0.0 - value if quadrant & 2 else value


@func
def sin(fp: Any, x: Any) -> Any:
    quadrant, sine, cosine = _reduce(fp, x)
    result = _sine_in_quadrant(quadrant, sine, cosine)
    if abs(x) > fp.ANGLE_LIMIT:
        result = lw.sin(x)
    return x if x == 0.0 else result


@func
def cos(fp: Any, x: Any) -> Any:
    quadrant, sine, cosine = _reduce(fp, x)
    result = _sine_in_quadrant(quadrant + 1, sine, cosine)
    if abs(x) > fp.ANGLE_LIMIT:
        result = lw.cos(x)
    return result


@func
def tan(fp: Any, x: Any) -> Any:
    """This meets CUDA's bound of 4 ulp for f32, but not its bound of 2 ulp for f64."""
    quadrant, sine, cosine = _reduce(fp, x)
    result = (-cosine if quadrant & 1 else sine) / (sine if quadrant & 1 else cosine)
    if abs(x) > fp.ANGLE_LIMIT:
        result = lw.tan(x)
    return x if x == 0.0 else result


@func
def _reduce_pi(fp: Any, x: Any) -> Any:
    """As `_reduce`, but for the angle `pi * x`. This reduction is exact."""
    x -= 2.0 * lw.round(0.5 * x)
    k = lw.round(2.0 * x)
    t = 2.0 * x - k
    r = t * fp.HALF_PI[0]
    z = r * r
    error = lw.fma(t, fp.HALF_PI[0], -r) + t * fp.HALF_PI[1]
    sine = lw.fma(t, fp.HALF_PI[0], t * fp.HALF_PI[1] + r * z * polynomial(z, fp.SIN))
    return low_bits(fp, k), sine, 1.0 + (z * polynomial(z, fp.COS) - r * error)


@func
def sinpi(fp: Any, x: Any) -> Any:
    quadrant, sine, cosine = _reduce_pi(fp, x)
    result = _sine_in_quadrant(quadrant, sine, cosine)
    zero = lw.copysign(result, x)
    return zero if result == 0.0 else result


@func
def cospi(fp: Any, x: Any) -> Any:
    quadrant, sine, cosine = _reduce_pi(fp, x)
    return _sine_in_quadrant(quadrant + 1, sine, cosine)


@func
def _arc_sine_terms(fp: Any, x: Any) -> Any:
    """Returns two terms and `steep`.

    They sum to `asin(abs(x))`, or to `acos(abs(x)) / 2` if `steep` (`abs(x) > 1 / 2`).
    """
    magnitude = abs(x)
    steep = magnitude > 0.5
    z = 0.5 - 0.5 * magnitude if steep else magnitude * magnitude
    root = lw.sqrt(z)
    t = root if steep else magnitude
    return t, t * z * polynomial(z, fp.ASIN), steep


@func
def asin(fp: Any, x: Any) -> Any:
    t, rest, steep = _arc_sine_terms(fp, x)
    complement = (fp.HALF_PI[0] - 2.0 * t) + (fp.HALF_PI[1] - 2.0 * rest)
    return lw.copysign(complement if steep else t + rest, x)


@func
def acos(fp: Any, x: Any) -> Any:
    t, rest, steep = _arc_sine_terms(fp, x)
    quarters = 2.0 * fp.real(x < 0.0) if steep else 1.0
    factor = lw.copysign(fp.real(1.0), x) * (2.0 if steep else -1.0)
    return (quarters * fp.HALF_PI[0] + factor * t) + (quarters * fp.HALF_PI[1] + factor * rest)


@func
def _angle(fp: Any, t: Any, quarters: Any, backwards: Any) -> Any:
    """`quarters * pi / 2 + atan(t)` for `t` in [0, 1], or with `- atan(t)` if `backwards`."""
    t = -t if backwards else t
    z = t * t
    return (quarters * fp.HALF_PI[0] + t) + (quarters * fp.HALF_PI[1] + t * z * polynomial(z, fp.ATAN))


@func
def atan(fp: Any, x: Any) -> Any:
    magnitude = abs(x)
    steep = magnitude > 1.0
    inverse = 1.0 / magnitude
    return lw.copysign(_angle(fp, inverse if steep else magnitude, fp.real(steep), steep), x)


@func
def atan2(fp: Any, y: Any, x: Any) -> Any:
    rise, run = abs(y), abs(x)
    steep, leftwards = rise > run, lw.signbit(x)
    ratio = (run if steep else rise) / (rise if steep else run)
    ratio = fp.real(rise > 0.0) if rise == run else ratio
    quarters = 1.0 if steep else 2.0 * fp.real(leftwards)
    return lw.copysign(_angle(fp, ratio, quarters, steep != leftwards), y)
