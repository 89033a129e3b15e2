"""Measures the float intrinsics against NumPy, SciPy and mpmath, for the tests and for the reference page.

An error is the number of floats between a result and the correctly rounded one, which is how CUDA counts ulps.
A NaN, an infinity or the sign of a zero that is wrong counts as an infinite error.
"""

import itertools
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import mpmath as mp
import numpy as np
from scipy import special

import lanewise as lw
from lanewise import Array, Out
from lanewise.ir.intrinsics import INTRINSICS

n = lw.size("n")


@dataclass(frozen=True)
class Reference:
    """The correct results of one intrinsic, and how far a target may be from them."""

    bounds: tuple[int, int]
    """The most ulps for f32 and f64: 4 for exp, log, sin, cos, tanh and erf, and otherwise what CUDA documents."""
    double: Callable
    """The reference in double precision, which serves for f32 and for special values."""
    exact: Callable | None = None
    """The mpmath reference for f64, or None if `double` is already correctly rounded."""
    ranges: tuple[tuple[float, float], ...] = ((-1, 1), (-10, 10))
    """The intervals to sample densely, in addition to the samples from the type's whole range."""
    absolute_bounds: tuple[float, float] = (0.0, 0.0)
    """The absolute error that CUDA allows instead, for functions whose zeros make a relative bound impossible."""


def _exact_fma(a, b, c):
    return mp.fadd(mp.fmul(a, b, exact=True), c, exact=True)


def _fma(a, b, c):
    """`a * b + c` in f64, rounded to odd, so that a second rounding to f32 gives the correctly rounded result."""
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = _exact_fma(a, b, c)
    nearest = float(exact)
    if nearest and math.isfinite(nearest) and nearest != exact and nearest / math.ulp(nearest) % 2 == 0:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest or (a * b + c) * 0


def _remainder(a, b):
    return math.nan if math.isinf(a) or b == 0 else math.remainder(a, b)


def _of_pi(function, zero):
    return np.vectorize(lambda x: (float(function(x)) or zero(x)) if math.isfinite(x) else math.nan, [float])


def _erfcinv(q):
    if 0.01 < q < 1.99:
        return mp.erfinv(1 - q)
    tail = min(q, 2 - q)
    guess = -special.ndtri_exp(float(mp.log(tail / 2))) / math.sqrt(2)
    return mp.sign(1 - q) * mp.findroot(lambda x: mp.log(mp.erfc(x) / tail), (guess, guess + 1e-9), tol=1e-40)


def _erfc(x):
    return mp.erfc(max(-30, min(x, 30)))


def _at_infinity(function, value):
    return lambda *args: np.where(np.isinf(args[-1]), value(args[-1]), function(*args))


def _bessel_j(order, x):
    """J of any order. Huge arguments go to mpmath, because SciPy loses their phase."""
    size = np.abs(x)
    values = np.array(special.jv(order, x))
    for at in np.flatnonzero((size > 1e6) & np.isfinite(x)):
        values[at] = mp.besselj(np.broadcast_to(order, x.shape)[at].item(), x[at])
    odd_zero = np.where(order % 2 == 1, x, 1.0)
    return np.where(order < 0, np.nan, np.where(np.isinf(x) | (values == 0), np.copysign(0, odd_zero), values))


def _bessel_y(order, x):
    values = np.array(special.yn(order, x))
    for at in np.flatnonzero((x > 1e6) & np.isfinite(x)):
        values[at] = mp.bessely(np.broadcast_to(order, x.shape)[at].item(), x[at])
    values = np.where(x == np.inf, 0.0, np.where(np.isnan(values) & (x >= 0), -np.inf, values))
    return np.where(order < 0, np.nan, values)


def _odd(function):
    """Gives an odd function the sign of its argument, because SciPy drops the sign of a zero."""
    return lambda x: np.copysign(function(x), x)


def _log_gamma(x):
    """`lgamma`, corrected for tiny arguments, on which SciPy overflows."""
    return np.where(np.isinf(x), np.inf, np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), special.gammaln(x)))


def _gamma(x):
    """`tgamma`, corrected at the poles and where SciPy loses the sign in an underflow."""
    signed = np.copysign(special.gamma(x), np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1))
    return np.where(x == 0, 1 / x, np.where((x < 0) & (x == np.floor(x)), np.nan, signed))


_UNIT = ((-1, 1), (0.99, 1), (-0.01, 0.01))
_EXPONENTIAL = ((-1, 1), (-10, 10), (-110, 110), (-760, 760))
_POSITIVE = ((0.5, 2), (0.99, 1.01), (0, 100))
_ANGLES = ((-1, 1), (-10, 10), (-2e5, 2e5), (-2e12, 2e12))
_SIGMOID = ((-1, 1), (-7, 7), (-15, 15), (-40, 40))
_OSCILLATING = ((-8, 8), (0, 60))
_BESSEL = (2.2e-6, 5e-12)

FUNCTIONS = {
    "abs": Reference((0, 0), np.abs),
    "sqrt": Reference((0, 0), np.sqrt),
    "rsqrt": Reference((2, 1), lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), _POSITIVE),
    "cbrt": Reference((1, 1), np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "floor": Reference((0, 0), np.floor),
    "ceil": Reference((0, 0), np.ceil),
    "trunc": Reference((0, 0), np.trunc),
    "round": Reference((0, 0), np.rint),
    "hypot": Reference((3, 2), np.hypot, mp.hypot),
    "fma": Reference((0, 0), np.vectorize(_fma, [float]), _exact_fma),
    "fmin": Reference((0, 0), np.fmin),
    "fmax": Reference((0, 0), np.fmax),
    "fmod": Reference((0, 0), np.fmod),
    "remainder": Reference((0, 0), np.vectorize(_remainder, [float])),
    "copysign": Reference((0, 0), np.copysign),
    "fdim": Reference((0, 0), lambda a, b: np.where(a <= b, 0.0, a - b)),
    "sin": Reference((4, 4), np.sin, mp.sin, _ANGLES),
    "cos": Reference((4, 4), np.cos, mp.cos, _ANGLES),
    "tan": Reference((4, 2), np.tan, mp.tan, _ANGLES),
    "asin": Reference((2, 2), np.arcsin, mp.asin, _UNIT),
    "acos": Reference((2, 2), np.arccos, mp.acos, _UNIT),
    "atan": Reference((2, 2), np.arctan, mp.atan),
    "atan2": Reference((3, 2), np.arctan2, mp.atan2),
    "sinpi": Reference((1, 2), _of_pi(mp.sinpi, lambda x: math.copysign(0, x)), mp.sinpi),
    "cospi": Reference((1, 2), _of_pi(mp.cospi, lambda x: 0.0), mp.cospi),
    "sinh": Reference((3, 2), np.sinh, mp.sinh, _EXPONENTIAL),
    "cosh": Reference((2, 1), np.cosh, mp.cosh, _EXPONENTIAL),
    "tanh": Reference((4, 4), np.tanh, mp.tanh, _SIGMOID),
    "asinh": Reference((3, 3), np.arcsinh, mp.asinh),
    "acosh": Reference((4, 3), np.arccosh, mp.acosh, _POSITIVE),
    "atanh": Reference((3, 2), np.arctanh, mp.atanh, _UNIT),
    "exp": Reference((4, 4), np.exp, mp.exp, _EXPONENTIAL),
    "exp2": Reference((2, 1), np.exp2, lambda x: mp.exp(x * mp.ln2), (*_EXPONENTIAL, (-1100, 1100))),
    "exp10": Reference((2, 1), lambda x: 10.0**x, lambda x: mp.exp(x * mp.ln10), _EXPONENTIAL),
    "expm1": Reference((1, 1), np.expm1, mp.expm1, _EXPONENTIAL),
    "log": Reference((4, 4), np.log, mp.log, _POSITIVE),
    "log2": Reference((1, 1), np.log2, lambda x: mp.log(x, 2), _POSITIVE),
    "log10": Reference((2, 1), np.log10, mp.log10, _POSITIVE),
    "log1p": Reference((1, 1), np.log1p, mp.log1p, (*_UNIT, (0, 10))),
    "pow": Reference((4, 2), np.power, mp.power, ((0, 2), (0, 30), (0, 150))),
    "ldexp": Reference((0, 0), lambda x, k: np.ldexp(x, k.astype(np.int32))),
    "scalbn": Reference((0, 0), lambda x, k: np.ldexp(x, k.astype(np.int32))),
    "powi": Reference((4, 2), np.power, mp.power, ((-2, 2), (0.9, 1.1))),
    "erf": Reference((4, 4), special.erf, mp.erf, _SIGMOID),
    "erfc": Reference((4, 5), special.erfc, _erfc, _SIGMOID),
    "erfinv": Reference(
        (2, 5), _odd(special.erfinv), lambda y: mp.erfinv(y) if abs(y) < 0.9 else _erfcinv(1 - y), _UNIT
    ),
    "erfcinv": Reference((4, 6), lambda q: special.erfcinv(q) + 0.0, _erfcinv, ((0, 2), (0, 0.3), (0, 1e-4))),
    "lgamma": Reference((6, 4), _log_gamma, lambda x: mp.re(mp.loggamma(x)), ((-2, 4), (0, 200))),
    "tgamma": Reference((5, 10), _gamma, mp.gamma, ((-10, 10), (-180, 180))),
    "rcp": Reference((0, 0), lambda x: 1 / x),
    "saturate": Reference((0, 0), lambda x: np.where(x > 0, np.minimum(x, 1), 0.0)),
    "fast_div": Reference((2, 0), np.divide),
    "j0": Reference((9, 7), lambda x: _bessel_j(0, x), mp.j0, _OSCILLATING, _BESSEL),
    "j1": Reference((9, 7), lambda x: _bessel_j(1, x), mp.j1, _OSCILLATING, _BESSEL),
    "y0": Reference((9, 7), lambda x: _bessel_y(0, x), lambda x: mp.bessely(0, x), _OSCILLATING, _BESSEL),
    "y1": Reference((9, 7), lambda x: _bessel_y(1, x), lambda x: mp.bessely(1, x), _OSCILLATING, _BESSEL),
    "jn": Reference((9, 7), _bessel_j, mp.besselj, _OSCILLATING, _BESSEL),
    "yn": Reference((64, 64), _bessel_y, mp.bessely, _OSCILLATING, _BESSEL),
    "normcdf": Reference((5, 5), special.ndtr, lambda x: _erfc(-x / mp.sqrt(2)) / 2, _SIGMOID),
    "normcdfinv": Reference((5, 8), special.ndtri, lambda p: -mp.sqrt(2) * _erfcinv(2 * p), ((0, 1), (0, 1e-4))),
    "cyl_bessel_i0": Reference((6, 6), _at_infinity(special.i0, np.abs), lambda x: mp.besseli(0, x), _EXPONENTIAL),
    "cyl_bessel_i1": Reference(
        (6, 6), _odd(_at_infinity(special.i1, np.abs)), lambda x: mp.besseli(1, x), _EXPONENTIAL
    ),
}
_SLOW_REFERENCES = ("j0", "j1", "y0", "y1", "jn", "yn", "fma", "sinpi", "cospi")


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, np.inf, 1, 2, 0.5, 3, 2.5, info.max, info.tiny, info.smallest_subnormal, info.tiny / 3, 1 + info.eps]
    sizes += [1 - info.epsneg, 1e10, 1e30, math.pi / 2, math.pi, 1e4 * math.pi, np.log(info.max), 2.0**info.nmant + 1]
    return np.array([np.nan, *sizes, *np.negative(sizes)], dtype)


def arguments(name, dtype, count):
    """Returns a row for each parameter: special values, then `count` from the whole range and from each dense one."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    params, info = INTRINSICS[name].params, np.finfo(dtype)
    specials = special_values(dtype)
    if len(params) > 2:
        specials = specials[np.isin(np.abs(specials), (0, 1, np.inf)) | np.isnan(specials)]
    orders = (
        [-1, 0, 1, 2, 3, 7, 40] if name in ("jn", "yn") else [0, 1, -1, 2, -3, 127, -150, 1030, 2**31 - 1, -(2**31)]
    )
    rows = []
    for position, slot in enumerate(params):
        corners = [
            row[position] for row in itertools.product(*(specials if each == "T" else orders for each in params))
        ]
        anywhere = np.exp2(random.uniform(info.minexp - info.nmant, info.maxexp - 1, count)) * random.choice(
            [-1, 1], count
        )
        row = np.concatenate([anywhere, *(random.uniform(low, high, count) for low, high in FUNCTIONS[name].ranges)])
        if slot != "T":
            row = random.integers(*((0, 30) if name in ("jn", "yn") else (-60, 60)), row.size)
        rows.append(np.concatenate([corners, row]).astype(dtype if slot == "T" else np.int32))
    if name == "pow":
        # Powers near overflow and underflow, where the logarithm's error is magnified most.
        bases = rows[0][-count:] = random.uniform(0.6, 1.5, count)
        rows[1][-count:] = random.uniform(-1.05, 1.05, count) * np.log(info.max) / np.log(bases)
    elif name == "fast_div":
        rows[1][np.abs(rows[1]) > 2.0**126] = 3
    elif name == "lgamma":
        # CUDA gives no bound for lgamma in the interval that holds its negative zeros.
        rows[0][(rows[0] > -23.001) & (rows[0] < -2.26)] *= -1
    return rows


@cache
def cases(name, dtype, count):
    """Returns the arguments to try, and their correctly rounded results."""
    function = FUNCTIONS[name]
    quick = name not in _SLOW_REFERENCES and (dtype is np.float32 or function.exact is None)
    args = arguments(name, dtype, count * (20 if quick else 1))
    with np.errstate(all="ignore"), mp.workprec(120):
        expected = np.array(function.double(*(arg.astype(np.float64) for arg in args)))
        if dtype is np.float64 and function.exact is not None:
            ordinary = np.all([np.isfinite(arg) & (arg != 0) for arg in args], axis=0) & ~np.isnan(expected)
            # SciPy underflows and overflows these a little early, so mpmath decides. Its other zeros and infinities are
            # true limits and poles.
            early = (
                name.startswith(("erfc", "normcdf", "cyl", "tgamma")) & (np.abs(args[-1]) < 800) & (args[-1] % 1 != 0)
            )
            for at in np.flatnonzero(ordinary & (early | (np.isfinite(expected) & (expected != 0)))):
                expected[at] = float(function.exact(*(mp.mpf(arg[at].item()) for arg in args)))
        return args, expected.astype(dtype)


def ulps(actual, expected):
    words = [np.abs(array).view(f"i{array.itemsize}").astype(np.int64) for array in (actual, expected)]
    apart = np.abs(words[0] - words[1]).astype(np.float64)
    apart[(np.signbit(actual) != np.signbit(expected)) | (np.isinf(actual) != np.isinf(expected)) & (apart > 1)] = (
        np.inf
    )
    return np.where(
        np.isnan(actual) | np.isnan(expected), np.where(np.isnan(actual) & np.isnan(expected), 0, np.inf), apart
    )


def _kernel(names, real, slots):
    """A kernel that applies each function to its own row of `floats`, and of `integers` if it takes an integer."""
    functions, rows = tuple(getattr(lw, name) for name in names), len(names)
    arity, integer_first, integer_last = len(slots), slots[0] != "T", slots[-1] != "T"

    @lw.kernel(block=64, threads=n)
    def apply(floats: Array[real, rows, 3, n], integers: Array[lw.i32, rows, n], out: Out[real, rows, n]) -> None:
        i = lw.global_idx.x
        if i >= n:
            return
        row = 0
        for function in functions:
            if arity == 1:
                out[row, i] = function(floats[row, 0, i])
            elif arity == 3:
                out[row, i] = function(floats[row, 0, i], floats[row, 1, i], floats[row, 2, i])
            elif integer_first:
                out[row, i] = function(integers[row, i], floats[row, 1, i])
            elif integer_last:
                out[row, i] = function(floats[row, 0, i], integers[row, i])
            else:
                out[row, i] = function(floats[row, 0, i], floats[row, 1, i])
            row += 1

    return apply


def measure(names, dtype, count):
    """Measures each function on the current target. Returns its worst error, and a description of that case."""
    worst, column = {}, int(dtype is np.float64)
    for slots in dict.fromkeys(INTRINSICS[name].params for name in names):
        alike = [name for name in names if INTRINSICS[name].params == slots]
        tables = [cases(name, dtype, count) for name in alike]
        longest = max(expected.size for _, expected in tables)
        floats, integers = np.ones((len(alike), 3, longest), dtype), np.ones((len(alike), longest), np.int32)
        for row, (args, _) in enumerate(tables):
            for position, arg in enumerate(args):
                (integers[row] if arg.dtype == np.int32 else floats[row, position])[: arg.size] = arg
        results = _kernel(alike, (lw.f32, lw.f64)[column], slots)(floats, integers)
        for name, result, (args, expected) in zip(alike, results, tables, strict=True):
            actual = result[: expected.size]
            errors = ulps(actual, expected)
            with np.errstate(all="ignore"):
                if absolute_bounds := FUNCTIONS[name].absolute_bounds[column]:
                    errors[np.abs(actual - expected) <= absolute_bounds] = 0
            if name in ("fmin", "fmax", "saturate"):
                errors[actual == expected] = 0  # C leaves the sign of a zero open.
            at = errors.argmax()
            shown = ", ".join(repr(arg[at].item()) for arg in args)
            worst[name] = (errors[at], f"{name}({shown}) gave {actual[at]!r}, not {expected[at]!r}")
    return worst
