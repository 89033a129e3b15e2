"""Writes the constants of the CPU's maths functions: src/lanewise/library/maths/single.py and double.py.

Run `python tools/coefficients.py`. Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is
close to minimax, of the lowest degree that meets its tolerance.
"""

import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mpmath
from mpmath import mpf

FOLDER = Path(__file__).resolve().parents[1] / "src" / "lanewise" / "library" / "maths"
NODES = 96
WORKING_BITS = 160


@dataclass(frozen=True)
class Format:
    """A floating-point format. `precision` counts the significand's bits, including the implicit one."""

    module: str
    bits: int
    precision: int
    bias: int

    def rounded(self, value, precision=None):
        with mpmath.workprec(precision or self.precision):
            return float(+mpf(value))

    def split(self, value, precision=None):
        """Splits `value` into a high part of `precision` bits and a low part for the remainder."""
        high = self.rounded(value, precision)
        return high, self.rounded(value - high)

    def word(self, value):
        return int.from_bytes(struct.pack("<f" if self.bits == 32 else "<d", value), "little")

    def choose(self, single, double):
        return single if self.bits == 32 else double


FORMATS = (Format("single", 32, 24, 127), Format("double", 64, 53, 1023))


def fit(function, low, high, tolerance, weight=None):
    """Fits a polynomial on `[low, high]` until `weight * error` is below `tolerance`.

    It returns the coefficients, highest power first. The default weight makes the error relative.
    """
    low, high = mpf(low), mpf(high)
    points = [(low + high) / 2 + (high - low) / 2 * mpmath.cospi(mpf(2 * k + 1) / (2 * NODES)) for k in range(NODES)]
    values = [function(x) for x in points]
    weights = [1 / y if weight is None else weight(x, y) for x, y in zip(points, values, strict=True)]
    residual = [w * y for w, y in zip(weights, values, strict=True)]
    # We build polynomials that are orthogonal on the points, and keep both the weighted values and the coefficients of
    # each.
    basis, terms, older, older_terms, older_norm = weights, [mpf(1)], [0] * NODES, [], 1
    total = []
    while max(map(abs, residual)) > tolerance:
        assert len(total) < NODES // 2, "too few nodes for this tolerance"
        norm = mpmath.fdot(basis, basis)
        share = mpmath.fdot(basis, residual) / norm
        residual = [r - share * b for r, b in zip(residual, basis, strict=True)]
        total = [t + share * c for t, c in zip([0, *total], terms, strict=True)]
        centre, ratio = mpmath.fdot(points, [b * b for b in basis]) / norm, norm / older_norm
        following = [(x - centre) * b - ratio * o for x, b, o in zip(points, basis, older, strict=True)]
        columns = zip([*terms, 0], [0, *terms], [0, 0, *older_terms], strict=True)
        following_terms = [a - centre * b - ratio * c for a, b, c in columns]
        basis, terms, older, older_terms, older_norm = following, following_terms, basis, terms, norm
    return total


def of_square(function):
    """`function` in terms of `z = x**2`, for a fit in even powers."""
    return lambda z: function(mpmath.sqrt(z))


def representation(fp):
    mantissa = fp.precision - 1
    yield "MANTISSA", mantissa, "The number of stored bits in a significand"
    yield "BIAS", fp.bias, "The bias of the stored exponent"
    yield "SMALLEST_NORMAL", 2.0 ** (1 - fp.bias), "Positive numbers below this are subnormal"
    yield "NORMALISER", 2.0**mantissa, "Multiplying by this makes any subnormal number normal"
    yield "NEGLIGIBLE", 2.0 ** -(fp.precision + 1), "Adding less than this to 1 changes nothing"
    yield "SHIFTER", 1.5 * 2.0**mantissa, "Adding this to a small number rounds it to an integer in the low bits"
    yield "SQRT_HALF_BITS", fp.word(0.5**0.5), "The bits of sqrt(1 / 2)"


def exponentials(fp, unit):
    short = fp.precision - fp.bias.bit_length() - 1
    ln2, ln10 = mpmath.log(2), mpmath.log(10)
    yield (
        "EXP_LIMIT",
        fp.choose(110.0, 760.0),
        "exp overflows well before this, and underflows well before its negative",
    )
    yield "LN2", fp.split(ln2, short), "log(2) in two parts; the first times any exponent is exact"
    yield "LOG10_2", fp.split(ln2 / ln10, short), "log10(2), split in the same way"
    yield "LOG2_E", fp.split(1 / ln2), "log2(e) as a high and a low part"
    yield "LOG10_E", fp.split(1 / ln10), "log10(e) as a high and a low part"
    yield "TWO_THIRDS", fp.split(mpf(2) / 3), "2 / 3 as a high and a low part"
    yield (
        "EXP",
        fit(lambda r: (mpmath.expm1(r) - r) / r**2, -0.35, 0.35, unit / 4, lambda r, _: r),
        "(exp(r) - 1 - r) / r**2",
    )
    top = mpf(0.1716) ** 2
    yield (
        "LOG",
        fit(of_square(lambda s: 2 * (mpmath.atanh(s) - s) / s**3), 0, top, unit / 8, lambda z, _: z / 2),
        "(2 atanh(s) - 2 s) / s**3, in s**2",
    )
    long_tail = of_square(lambda s: 2 * (mpmath.atanh(s) - s - s**3 / 3) / s**5)
    yield (
        "LOG_LONG",
        fit(long_tail, 0, top, unit / (8 * fp.bias), lambda z, _: z * z / 2),
        "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, in s**2, with the spare bits that pow needs",
    )


def trigonometry(fp, unit):
    first, second = fp.split(mpmath.pi / 2)
    yield "HALF_PI", (first, second, fp.rounded(mpmath.pi / 2 - first - second)), "pi / 2 in three parts"
    yield "ANGLE_LIMIT", fp.choose(2.0**17, 2.0**40), "HALF_PI reduces angles up to this accurately"
    yield (
        "SIN",
        fit(of_square(lambda r: (mpmath.sin(r) - r) / r**3), 0, 0.65, unit / 5, lambda z, _: z),
        "(sin(r) - r) / r**3, in r**2",
    )
    yield (
        "COS",
        fit(of_square(lambda r: (mpmath.cos(r) - 1) / r**2), 0, 0.65, unit / 8, lambda z, _: z),
        "(cos(r) - 1) / r**2, in r**2",
    )
    yield (
        "ATAN",
        fit(of_square(lambda t: (mpmath.atan(t) - t) / t**3), 0, 1, unit / 5, lambda z, _: z),
        "(atan(t) - t) / t**3, in t**2",
    )
    yield (
        "ASIN",
        fit(of_square(lambda t: (mpmath.asin(t) - t) / t**3), 0, 0.25, unit / 8, lambda z, _: z),
        "(asin(t) - t) / t**3, in t**2, up to 1 / 2",
    )


def error_functions(fp, unit):
    limit = fp.choose(4.0, 6.0)
    middle = (1 + limit) / 2
    yield "ERF_LIMIT", limit, "From here on, erf rounds to 1"
    yield (
        "ERF_NEAR",
        fit(of_square(lambda x: mpmath.erf(x) / x - 1), 0, 1, unit / 2, lambda *_: 1),
        "erf(x) / x - 1, in x**2, below 1",
    )
    yield (
        "ERF_FAR",
        fit(lambda t: mpmath.erfc(middle + t) ** 0.25, 1 - middle, limit - middle, unit / 3, lambda _, y: 4 * y**3),
        "erfc(x) ** (1 / 4), in x - (1 + ERF_LIMIT) / 2",
    )

    def scaled_erfc(t):
        x = 3 * (1 + t) / (1 - t)
        return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x) - 1

    reach = fp.choose(11, 28)
    yield "ERFC_LIMIT", float(reach), "From here on, erfc rounds to 0"
    yield (
        "ERFC",
        fit(scaled_erfc, -1, mpf(reach - 3) / (reach + 3), unit / 3, lambda *_: 1),
        "(1 + 2 x) exp(x**2) erfc(x) - 1, in (x - 3) / (x + 3)",
    )
    yield (
        "ERFINV_NEAR",
        fit(lambda t: of_square(lambda y: mpmath.erfinv(y) / y - 1)(t + 0.25), -0.25, 0.3125, unit / 4, lambda *_: 1),
        "erfinv(y) / y - 1, in y**2 - 1 / 4, up to 3 / 4",
    )
    yield (
        "ERFINV_GUESS",
        fit(inverse_tail, 1 / 28, 0.85, 2e-5),
        "Roughly erfcinv(exp(-t**2)) / t, in 1 / t",
    )
    yield "ERFINV_STEPS", fp.choose(1, 2), "The number of Newton steps that refine that guess"


@cache
def inverse_tail(u):
    return u * mpmath.findroot(lambda x: mpmath.log(mpmath.erfc(x)) + u**-2, 1 / u, tol=1e-24)


def bessel(unit):
    for order in (0, 1):
        yield (
            f"I{order}_NEAR",
            fit(of_square(lambda x, order=order: mpmath.besseli(order, x) / x**order), 0, 36, unit / 4),
            f"I{order}(x) / x**{order}, in x**2, up to 6",
        )

        def scaled(t, order=order):
            x = 12 / (t + 1)
            return mpmath.besseli(order, x) * mpmath.exp(-x) * mpmath.sqrt(x)

        yield f"I{order}_FAR", fit(scaled, -1, 1, unit / 2), f"I{order}(x) exp(-x) sqrt(x), in 12 / x - 1"


def module_text(fp):
    lines = [
        f'"""The constants of the maths functions in f{fp.bits}. Written by tools/coefficients.py: do not edit.',
        "",
        "A polynomial is a tuple of its coefficients, highest power first. The comment above it gives",
        "the function that it approximates, and its variable.",
        '"""',
        "",
        f"from lanewise.ir.types import f{fp.bits}, u{fp.bits}",
        "",
        f"real, word = f{fp.bits}, u{fp.bits}",
        "",
        "# fmt: off",
    ]
    with mpmath.workprec(WORKING_BITS):
        unit = mpf(2) ** -fp.precision
        parts = (representation(fp), exponentials(fp, unit), trigonometry(fp, unit), error_functions(fp, unit))
        for name, value, meaning in (entry for part in (*parts, bessel(unit)) for entry in part):
            lines.append(f"# {meaning}")
            if isinstance(value, list):
                texts = [f"{fp.rounded(coefficient)!r}," for coefficient in value]
                lines += [
                    f"{name} = (",
                    *("    " + " ".join(texts[at : at + 4]) for at in range(0, len(texts), 4)),
                    ")",
                ]
            else:
                lines.append(f"{name} = {value!r}")
    return "\n".join([*lines, "# fmt: on", ""])


if __name__ == "__main__":
    for each in FORMATS:
        (FOLDER / f"{each.module}.py").write_text(module_text(each))
