"""The table of pure scalar functions: the operations that a `Prim` can name.

Every one is total. Each target owns its spellings, and `ir.evaluate` is the reference for their meaning.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from lanewise.ir.types import SCALARS, Scalar, boolean, f32, f64, i32, i64, u32, u64

FLOATS = (f32, f64)
INTEGERS = (i32, u32, i64, u64)
NUMBERS = (*INTEGERS, *FLOATS)
STRICT = ("add", "sub", "mul", "div")
"""Each has a `strict_` form, which `ir.rounding` explains."""
Slot: TypeAlias = Scalar | Literal["T"]


class Intrinsic(NamedTuple):
    name: str
    family: str
    """`operator` and `random` are reached through syntax and `lw.random`. Every other one is `lw.<name>`."""
    params: tuple[Slot, ...]
    result: Slot | None
    """None where the operation's result chooses it."""
    types: tuple[Scalar, ...]
    """What `T` may be."""
    summary: str

    def generic_type(self, arguments: list[Scalar]) -> Scalar | None:
        return next((given for slot, given in zip(self.params, arguments, strict=True) if slot == "T"), None)


INTRINSICS: dict[str, Intrinsic] = {}
T: Literal["T"] = "T"


def _add(
    family: str, params: tuple[Slot, ...], result: Slot | None, types: tuple[Scalar, ...], **summaries: str
) -> None:
    for name, summary in summaries.items():
        name = name.rstrip("_")
        INTRINSICS[name] = Intrinsic(name, family, params, result, types, summary)


_ALL = tuple(SCALARS.values())
_add("operator", (T, T), T, NUMBERS, add="a + b; integers wrap", sub="a - b", mul="a * b")
_add("operator", (T, T), T, NUMBERS, min="the smaller; NaN wins", max="the larger; NaN wins")
_add("operator", (T, T), T, NUMBERS, floordiv="Python's a // b; integers give 0 if b is 0, and wrap")
_add("operator", (T, T), T, NUMBERS, mod="Python's a % b, with the sign of b; integers give 0 if b is 0")
_add("operator", (T, T), T, FLOATS, div="a / b")
_add("operator", (T, T), T, FLOATS, **{f"strict_{name}": f"`{name}`, which no compiler may fuse" for name in STRICT})
_add("operator", (T, T, T), T, FLOATS, muladd="a * b + c, fused everywhere on a machine that can, and else nowhere")
_add("operator", (T, T), T, INTEGERS, ipow="a ** b, wrapping; b is read as unsigned")
_add("operator", (T,), T, NUMBERS, neg="-a")
_add("operator", (T, T), T, (boolean, *INTEGERS), and_="a & b", or_="a | b", xor="a ^ b")
_add("operator", (T,), T, (boolean, *INTEGERS), not_="~a, which on booleans is `not a`")
_add("operator", (T, T), T, INTEGERS, shl="a << b; 0 if b, read as unsigned, is the width or more")
_add("operator", (T, T), T, INTEGERS, shr="a >> b; 0 or the sign if b, read as unsigned, is the width or more")
_add("operator", (T, T), boolean, (boolean, *NUMBERS), eq="a == b", ne="a != b; true of NaN")
_add("operator", (T, T), boolean, NUMBERS, lt="a < b", le="a <= b", gt="a > b", ge="a >= b")
_add("operator", (T, T), boolean, (i32, i64), in_range="0 <= a < b, where b is never negative")
_add("operator", (boolean, T, T), T, _ALL, select="b if a else c")
_TO_INTEGER = "to an integer, wraps an integer, and truncates and saturates a float, with 0 for NaN"
_add("operator", (T,), None, _ALL, convert=f"to a float, rounds once to nearest; {_TO_INTEGER}; to a boolean, a != 0")
_add("operator", (T,), None, _ALL, bitcast="the same bits as another type of the same size; never a boolean")

_add("basic", (T,), T, NUMBERS, abs="the magnitude; the lowest signed integer stays as it is")
_add("basic", (T,), T, FLOATS, sqrt="the square root", rsqrt="1 / sqrt(a)", cbrt="the cube root")
_add("basic", (T,), T, FLOATS, floor="rounds down", ceil="rounds up", trunc="rounds towards zero")
_add("basic", (T,), T, FLOATS, round="rounds to the nearest whole number, ties to even")
_add("basic", (T, T), T, FLOATS, hypot="sqrt(a * a + b * b), without overflow on the way")
_add("basic", (T, T, T), T, FLOATS, fma="a * b + c, rounded once")
_add("basic", (T, T), T, FLOATS, fmin="the smaller, ignoring a NaN", fmax="the larger, ignoring a NaN")
_add("basic", (T, T), T, FLOATS, fmod="the remainder with the sign of a", remainder="the IEEE 754 remainder")
_add("basic", (T, T), T, FLOATS, copysign="a with the sign of b", fdim="a - b if that is positive, else 0")
_add("basic", (T, T), T, FLOATS, nextafter="the next float after a towards b")

_add("trigonometric", (T,), T, FLOATS, sin="the sine", cos="the cosine", tan="the tangent")
_add("trigonometric", (T,), T, FLOATS, asin="the arc sine", acos="the arc cosine", atan="the arc tangent")
_add("trigonometric", (T, T), T, FLOATS, atan2="the angle of the point (b, a)")
_add("trigonometric", (T,), T, FLOATS, sinpi="sin(pi * a)", cospi="cos(pi * a)")
_add("trigonometric", (T,), T, FLOATS, sinh="the hyperbolic sine", cosh="the hyperbolic cosine")
_add("trigonometric", (T,), T, FLOATS, tanh="the hyperbolic tangent", asinh="the inverse of sinh")
_add("trigonometric", (T,), T, FLOATS, acosh="the inverse of cosh", atanh="the inverse of tanh")

_add("exponential", (T,), T, FLOATS, exp="e ** a", exp2="2 ** a", exp10="10 ** a", expm1="exp(a) - 1")
_add("exponential", (T,), T, FLOATS, log="the natural logarithm", log2="the logarithm to base 2")
_add("exponential", (T,), T, FLOATS, log10="the logarithm to base 10", log1p="log(1 + a)")
_add("exponential", (T, T), T, FLOATS, pow="a ** b")
_add("exponential", (T, i32), T, FLOATS, powi="a ** b for a whole b", ldexp="a * 2 ** b", scalbn="a * 2 ** b")
_add("exponential", (T,), i32, FLOATS, ilogb="the exponent; the lowest i32 for 0 and NaN, the highest for infinity")
_add("exponential", (T,), T, FLOATS, erf="the error function", erfc="1 - erf(a)")
_add("exponential", (T,), T, FLOATS, erfinv="the inverse of erf", erfcinv="the inverse of erfc")
_add("exponential", (T,), T, FLOATS, lgamma="log(abs(tgamma(a)))", tgamma="the gamma function")

_add("classification", (T,), boolean, FLOATS, isnan="is NaN", isinf="is infinite", isfinite="is neither of those")
_add("classification", (T,), boolean, FLOATS, isnormal="is finite, and neither zero nor subnormal")
_add("classification", (T,), boolean, FLOATS, signbit="the sign bit is set, as it is in -0.0")

_add("bits", (T,), i32, INTEGERS, popc="the number of set bits", ffs="1 + the lowest set bit's position; 0 for 0")
_add("bits", (T,), i32, INTEGERS, clz="leading zeros; the width for 0", ctz="trailing zeros; the width for 0")
_add("bits", (T,), T, INTEGERS, brev="the bits in reverse order")
_add("bits", (u32, u32, u32), u32, (), byte_perm="byte k is byte (c >> 4 * k) & 7 of the 64 bits b:a")
_add("bits", (u32, u32, u32), u32, (), funnel_shift_left="the high word of b:a << (c & 31)")
_add("bits", (u32, u32, u32), u32, (), funnel_shift_right="the low word of b:a >> (c & 31)")

_add("special", (T,), T, FLOATS, rcp="1 / a", saturate="a clamped to [0, 1]; 0 for NaN")
_add("special", (T, T), T, FLOATS, fast_div="a / b; on a GPU, an f32 is within 2 ulp while abs(b) <= 2 ** 126")
_add("special", (T,), T, FLOATS, j0="Bessel J of order 0", j1="Bessel J of order 1")
_add("special", (T,), T, FLOATS, y0="Bessel Y of order 0", y1="Bessel Y of order 1")
_add("special", (i32, T), T, FLOATS, jn="Bessel J of order a; NaN if a < 0", yn="Bessel Y of order a; NaN if a < 0")
_add("special", (T,), T, FLOATS, normcdf="the standard normal distribution function", normcdfinv="its inverse")
_add("special", (T,), T, FLOATS, cyl_bessel_i0="Bessel I of order 0", cyl_bessel_i1="Bessel I of order 1")

_PHILOX = "Philox4x32-10, whose key is the seed and whose counter is stream:counter, low words first"
_add("random", (u64, u64, u64), u32, (), random_bits=f"word 0 of {_PHILOX}")
_add("random", (u64, u64, u64), f32, (), random_uniform="in [0, 1): the high 24 bits of word 0, over 2 ** 24")
_add("random", (u64, u64, u64), f32, (), random_normal="a standard normal value, by Box-Muller from words 0 and 1")
_add(
    "random",
    (u64, u64, u64),
    f64,
    (),
    random_uniform_f64="in [0, 1): the high 53 bits of word 0 followed by word 2, over 2 ** 53",
    random_normal_f64="a standard normal value, by Box-Muller from words 0 and 2, and words 1 and 3",
)
