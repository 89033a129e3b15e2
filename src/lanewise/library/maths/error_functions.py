"""The error function, the normal distribution, and their inverses."""

import math
from typing import Any

from lanewise.language import names as lw
from lanewise.language.definition import func
from lanewise.library.maths.exponentials import exp_times
from lanewise.library.maths.floats import polynomial


@func
def erf(fp: Any, x: Any) -> Any:
    """Uses two polynomials and no exponential, because from 1 upwards `erfc` is needed only to absolute accuracy."""
    magnitude = abs(x)
    magnitude = fp.ERF_LIMIT if magnitude > fp.ERF_LIMIT else magnitude
    near = magnitude + magnitude * polynomial(magnitude * magnitude, fp.ERF_NEAR)
    root = polynomial(magnitude - (1.0 + fp.ERF_LIMIT) / 2.0, fp.ERF_FAR)
    square = root * root
    return lw.copysign(near if magnitude < 1.0 else 1.0 - square * square, x)


@func
def _scaled_erfc(fp: Any, x: Any) -> Any:
    """`exp(x * x) * erfc(x)`, for `x` from 0 to `ERFC_LIMIT`."""
    rest = polynomial((x - 3.0) / (x + 3.0), fp.ERFC)
    inverse = 0.5 / (x + 0.5)
    estimate = inverse + rest * inverse
    # The residual `1 + rest - estimate * (1 + 2 x)` corrects the rounding of the sum and of the division.
    return estimate + inverse * ((lw.fma(-2.0 * estimate, x, 1.0) - estimate) + rest)


@func
def _tail(fp: Any, magnitude: Any, squared_scale: Any, factor: Any) -> Any:
    """`factor * erfc(magnitude * sqrt(squared_scale))`.

    `squared_scale` is a power of two, so multiplying by it is exact.
    """
    limit = fp.ERFC_LIMIT / math.sqrt(squared_scale)
    magnitude = limit if magnitude > limit else magnitude
    negated = magnitude * -squared_scale
    exponent = negated * magnitude
    scaled = factor * _scaled_erfc(fp, magnitude * math.sqrt(squared_scale))
    return exp_times(fp, exponent, lw.fma(negated, magnitude, -exponent), scaled)


@func
def erfc(fp: Any, x: Any) -> Any:
    tail = _tail(fp, abs(x), 1.0, 1.0)
    return 2.0 - tail if x < 0.0 else tail


@func
def normcdf(fp: Any, x: Any) -> Any:
    tail = _tail(fp, abs(x), 0.5, 0.5)
    return 1.0 - tail if x > 0.0 else tail


@func
def _inverse(fp: Any, y: Any, tail: Any) -> Any:
    """`erfinv(y)`. The caller gives `tail`, which is `1 - abs(y)` computed without cancellation."""
    result = y + y * polynomial(y * y - 0.25, fp.ERFINV_NEAR)
    if tail < 0.25:
        logarithm = lw.log(tail)
        t = lw.sqrt(-logarithm)
        x = t * polynomial(1.0 / t, fp.ERFINV_GUESS)
        for _ in range(fp.ERFINV_STEPS):
            scaled = _scaled_erfc(fp, x)
            x += (lw.log(scaled) - lw.fma(x, x, logarithm)) * scaled * (math.sqrt(math.pi) / 2.0)
        result = lw.copysign(math.inf if tail == 0.0 else x, y)
    return result


@func
def erfinv(fp: Any, y: Any) -> Any:
    result = _inverse(fp, y, 1.0 - abs(y))
    return y if y == 0.0 else result


@func
def erfcinv(fp: Any, q: Any) -> Any:
    return _inverse(fp, 1.0 - q, q if q < 1.0 else 2.0 - q)


@func
def normcdfinv(fp: Any, p: Any) -> Any:
    return math.sqrt(2.0) * _inverse(fp, 2.0 * p - 1.0, 2.0 * (p if p < 0.5 else 1.0 - p))
