"""What each intrinsic function means, on NumPy arrays. It shares no code with `library/`, which it is the oracle for.

A function that is not exact is computed in a wider type, by NumPy or the C library, and `evaluate` rounds it once.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Lanes: TypeAlias = NDArray[Any]
Function: TypeAlias = Callable[..., Lanes]

_PI = 4 * np.arctan(np.longdouble(1))
_ROOT_2 = np.sqrt(np.longdouble(2))
_NEWTON_STEPS = 7


class _LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of its own type to a Python float, but leaves a subclass whole."""


@cache
def _c_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.CDLL(None)))


def _each(function: Callable[..., float], *args: Lanes) -> Lanes:
    values: Lanes = np.frompyfunc(function, len(args), 1)(*args)
    return values.astype(np.float64)


def _libm(name: str, *parameters: Any) -> Function:
    return lambda *args: _each(_c_function(name, ctypes.c_double, *parameters), *args)


def _long_libm(name: str) -> Function:
    def apply(x: Lanes) -> Lanes:
        function = _c_function(name, _LongDouble, _LongDouble)
        given = (_LongDouble * x.size).from_buffer_copy(x.astype(np.longdouble).tobytes())
        return np.frombuffer(b"".join(bytes(function(each)) for each in given), np.longdouble).reshape(x.shape)

    return apply


_erf, _erfc = _long_libm("erfl"), _long_libm("erfcl")


def _widely(function: Function) -> Function:
    return lambda *args: function(*(arg.astype(np.float64 if args[0].itemsize == 4 else np.longdouble) for arg in args))


def _fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    name, real = ("fmaf", ctypes.c_float) if a.itemsize == 4 else ("fma", ctypes.c_double)
    return _each(_c_function(name, real, real, real, real), a, b, c)


def _half_turns(x: Lanes, quarters: int) -> Lanes:
    """sin(pi * x + quarters * pi / 2). The reduction is exact."""
    within = np.fmod(x, 2)
    nearest = np.rint(2 * within)
    angle, quadrant = (within - nearest / 2) * _PI, (nearest + quarters) % 4
    value = np.where(quadrant % 2 == 0, np.sin(angle), np.cos(angle)) * np.where(quadrant < 2, 1, -1)
    return np.where(value != 0, value, 0.0 if quarters else np.copysign(0, x))


def _central_inverse(y: Lanes) -> Lanes:
    """The inverse of erf on [0, 1/2]. erf is concave there, so Newton's method rises to the root."""
    x = np.zeros_like(y)
    for _ in range(_NEWTON_STEPS):
        x = x + (y - _erf(x)) * np.exp(x * x) * np.sqrt(_PI) / 2
    return x


def _tail_inverse(q: Lanes) -> Lanes:
    """The inverse of erfc on (0, 1/2]. Its logarithm is concave, so Newton's method falls to the root."""
    x: Lanes = np.sqrt(-np.log(q))
    for _ in range(_NEWTON_STEPS):
        tail = _erfc(x)
        x = x + np.log(tail / q) * tail * np.exp(x * x) * np.sqrt(_PI) / 2
    return x


def _inverse(y: Lanes, q: Lanes) -> Lanes:
    """The x with erf(x) = y, given also q = 1 - |y|. Whichever of the two is smaller must be exact."""
    x = np.where(q == 0, np.inf, np.full_like(y, np.nan))
    central, tail = q >= 0.5, (q > 0) & (q < 0.5)
    x[central], x[tail] = _central_inverse(np.abs(y[central])), _tail_inverse(q[tail])
    signed: Lanes = np.copysign(x, y)
    return signed


def _erfcinv(q: Lanes) -> Lanes:
    q = q.astype(np.longdouble)
    return _inverse(1 - q, np.minimum(q, 2 - q))


def _bessel_i(order: int, x: Lanes) -> Lanes:
    """By its power series, whose terms all have one sign. It overflows f64 before 720."""
    half = np.clip(x.astype(np.longdouble), -720, 720) / 2
    total = term = half if order else np.where(np.isnan(half), half, 1)
    k = 0
    while (np.abs(term) > np.abs(total) * 2.0**-70).any():
        k += 1
        term = term * half * half / (k * (k + order))
        total = total + term
    return total


def _of_any_order(name: str) -> Function:
    function = _libm(name, ctypes.c_int, ctypes.c_double)
    return lambda order, x: np.where(order < 0, np.nan, function(np.maximum(order, 0), x))


def _ilogb(x: Lanes) -> Lanes:
    return np.select([np.isinf(x), np.isnan(x) | (x == 0)], [2**31 - 1, -(2**31)], np.frexp(x)[1] - 1)


def _unsigned(a: Lanes) -> Lanes:
    return a.astype(f"u{a.itemsize}")


def _trailing_zeros(a: Lanes) -> Lanes:
    bits = _unsigned(a)
    count: Lanes = np.bitwise_count(~bits & (bits - 1))
    return count


def _reversed_bits(a: Lanes) -> Lanes:
    bits = np.unpackbits(a.byteswap().ravel().view(np.uint8), bitorder="little")
    return np.packbits(bits, bitorder="big").view(a.dtype).reshape(a.shape)


def _joined(low: Lanes, high: Lanes) -> Lanes:
    joined: Lanes = high.astype(np.uint64) << 32 | low
    return joined


def _byte_perm(a: Lanes, b: Lanes, selector: Lanes) -> Lanes:
    chosen = [(_joined(a, b) >> 8 * (selector >> 4 * k & 7) & 0xFF) << 8 * k for k in range(4)]
    word: Lanes = np.bitwise_or.reduce(chosen)
    return word


def philox(seed: Lanes, stream: Lanes, counter: Lanes) -> list[Lanes]:
    """The four words of Philox4x32-10, each in a u64."""
    word = 0xFFFFFFFF
    state = [counter & word, counter >> 32, stream & word, stream >> 32]
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & word, ((seed >> 32) + turn * 0xBB67AE85) & word
        first, second = state[0] * 0xD2511F53, state[2] * 0xCD9E8D57
        state = [second >> 32 ^ state[1] ^ keys[0], second & word, first >> 32 ^ state[3] ^ keys[1], first & word]
    return state


def _random_normal(seed: Lanes, stream: Lanes, counter: Lanes) -> Lanes:
    first, second = ((word >> 8) / 2.0**24 for word in philox(seed, stream, counter)[:2])
    normal: Lanes = np.sqrt(-2 * np.log(first + 2.0**-24)) * _half_turns(2 * second, 1)
    return normal


def _unit_doubles(seed: Lanes, stream: Lanes, counter: Lanes) -> list[Lanes]:
    words = philox(seed, stream, counter)
    return [(_joined(words[k + 2], words[k]) >> 11) / 2.0**53 for k in range(2)]


def _random_normal_f64(seed: Lanes, stream: Lanes, counter: Lanes) -> Lanes:
    first, second = _unit_doubles(seed, stream, counter)
    normal: Lanes = np.sqrt(-2 * np.log(first + 2.0**-53)) * _half_turns(2 * second, 1)
    return normal


_EXACT: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "fmin", "fmax", "fmod", "copysign")},
    **{name: getattr(np, name) for name in ("nextafter", "ldexp", "isnan", "isinf", "isfinite", "signbit")},
    "round": np.rint,
    "fma": _fma,
    "muladd": lambda a, b, c: a * b + c,
    "remainder": _libm("remainder", ctypes.c_double, ctypes.c_double),
    "fdim": lambda a, b: np.where(a <= b, 0, a - b),
    "scalbn": np.ldexp,
    "ilogb": _ilogb,
    "isnormal": lambda x: np.isfinite(x) & (np.abs(x) >= np.finfo(x.dtype).tiny),
    "rcp": np.reciprocal,
    "fast_div": np.divide,
    "saturate": lambda x: np.where(x > 0, np.minimum(x, 1), 0),
    "popc": lambda a: np.bitwise_count(_unsigned(a)),
    "ctz": _trailing_zeros,
    "clz": lambda a: _trailing_zeros(_reversed_bits(a)),
    "ffs": lambda a: np.where(a == 0, 0, _trailing_zeros(a) + 1),
    "brev": _reversed_bits,
    "byte_perm": _byte_perm,
    "funnel_shift_left": lambda a, b, shift: _joined(a, b) << (shift & 31) >> 32,
    "funnel_shift_right": lambda a, b, shift: _joined(a, b) >> (shift & 31),
    "random_bits": lambda *args: philox(*args)[0],
    "random_uniform": lambda *args: (philox(*args)[0] >> 8) / 2.0**24,
    "random_uniform_f64": lambda *args: _unit_doubles(*args)[0],
}
_ELEMENTARY: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "hypot", "pow")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sinpi": lambda x: _half_turns(x, 0),
    "cospi": lambda x: _half_turns(x, 1),
    "exp10": lambda x: np.power(10, x),
    "powi": np.power,
    "erfinv": lambda y: _inverse(y, 1 - np.abs(y)),
}
FUNCTIONS: dict[str, Function] = {
    **_EXACT,
    **{name: _widely(function) for name, function in _ELEMENTARY.items()},
    **{name: _libm(name, ctypes.c_double) for name in ("j0", "j1", "y0", "y1")},
    "jn": _of_any_order("jn"),
    "yn": _of_any_order("yn"),
    "erf": lambda x: _each(math.erf, x),
    "erfc": _erfc,
    "erfcinv": _erfcinv,
    "normcdf": lambda x: _erfc(-x.astype(np.longdouble) / _ROOT_2) / 2,
    "normcdfinv": lambda p: 0 - _ROOT_2 * _erfcinv(2 * p.astype(np.longdouble)),
    "lgamma": _long_libm("lgammal"),
    "tgamma": _long_libm("tgammal"),
    "cyl_bessel_i0": lambda x: _bessel_i(0, x),
    "cyl_bessel_i1": lambda x: _bessel_i(1, x),
    "random_normal": _random_normal,
    "random_normal_f64": _random_normal_f64,
}
