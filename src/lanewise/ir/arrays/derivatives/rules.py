"""The derivative of each intrinsic. It is made of intrinsics, so it has a derivative too."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.values import Constant, Operand, constant

STEPS = frozenset("floor ceil trunc round floordiv ilogb".split())
"""These are constant between their jumps."""


@dataclass(frozen=True, eq=False)
class _Number:
    """An operand with Python's operators. Any other attribute is the intrinsic of that name."""

    code: Builder
    operand: Operand

    def apply(self, name: str, *others: Any, reflected: bool = False) -> _Number:
        args = [each.operand if isinstance(each, _Number) else each for each in (self, *others)]
        return _Number(self.code, self.code.prim(name, *(args[::-1] if reflected else args)))

    def __getattr__(self, name: str) -> Callable[..., _Number]:
        return lambda *others: self.apply(name, *others)

    def same(self, other: _Number) -> _Number:
        return _Number(self.code, self.code.convert(other.operand, self.operand.type))

    def constant(self, value: float) -> _Number:
        return _Number(self.code, constant(self.operand.type, value))

    __add__ = __radd__ = partialmethod(apply, "add")
    __mul__ = __rmul__ = partialmethod(apply, "mul")
    __sub__, __rsub__ = partialmethod(apply, "sub"), partialmethod(apply, "sub", reflected=True)
    __truediv__, __rtruediv__ = partialmethod(apply, "div"), partialmethod(apply, "div", reflected=True)
    __and__, __or__, __neg__ = partialmethod(apply, "and"), partialmethod(apply, "or"), partialmethod(apply, "neg")


def _digamma(x: Any) -> Any:
    """Reflects a negative argument, steps it up past 10, and sums the asymptotic series there."""
    is_low = x.lt(0.5)
    y, total = is_low.select(1 - x, x), x.constant(0)
    for _ in range(10):
        total, y = total - 1 / y, y + 1
    square, series = 1 / (y * y), x.constant(0)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    low = is_low.select(x, 0.5)
    return total + y.log() - 0.5 / y - series - math.pi * low.cospi() / low.sinpi()


def _bessel(kind: str) -> Callable[..., Any]:
    def slope(order: Any, x: Any, _: Any) -> Any:
        above, below = (order + 1).apply(kind + "n", x), (order - 1).abs().apply(kind + "n", x)
        return order.eq(0).select(-above, 0.5 * (below - above))

    return slope


def _inverse_erf(_: Any, r: Any) -> Any:
    return math.sqrt(math.pi) / 2 * (r * r).exp()


def _over_radius(top: Any, x: Any, y: Any) -> Any:
    radius = x.hypot(y)
    return top / radius / radius


def _first_if(holds: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return lambda d, x, y, r: holds(x, y).select(d, 0.0), lambda d, x, y, r: holds(x, y).select(0.0, d)


_Rules = dict[str, tuple[Callable[..., Any] | None, ...]]

_SLOPES: _Rules = {
    "mul": (lambda x, y, r: y, lambda x, y, r: x),
    "fma": (lambda x, y, z, r: y, lambda x, y, z, r: x, None),
    "div": (lambda x, y, r: 1 / y, lambda x, y, r: -(r / y)),
    "rcp": (lambda x, r: -(r * r),),
    "mod": (None, lambda x, y, r: ((r - x) / y).round()),
    "sqrt": (lambda x, r: 0.5 / r,),
    "rsqrt": (lambda x, r: -0.5 * r * r * r,),
    "cbrt": (lambda x, r: 1 / (3 * r * r),),
    "hypot": (lambda x, y, r: x / r.eq(0).select(1.0, r), lambda x, y, r: y / r.eq(0).select(1.0, r)),
    "sin": (lambda x, r: x.cos(),),
    "cos": (lambda x, r: -x.sin(),),
    "tan": (lambda x, r: 1 + r * r,),
    "asin": (lambda x, r: 1 / ((1 - x) * (1 + x)).sqrt(),),
    "acos": (lambda x, r: -1 / ((1 - x) * (1 + x)).sqrt(),),
    "atan": (lambda x, r: 1 / (1 + x * x),),
    "atan2": (lambda y, x, r: _over_radius(x, x, y), lambda y, x, r: _over_radius(-y, x, y)),
    "sinpi": (lambda x, r: math.pi * x.cospi(),),
    "cospi": (lambda x, r: -math.pi * x.sinpi(),),
    "sinh": (lambda x, r: x.cosh(),),
    "cosh": (lambda x, r: x.sinh(),),
    "tanh": (lambda x, r: (1 - r) * (1 + r),),
    "asinh": (lambda x, r: 1 / x.hypot(1.0),),
    "acosh": (lambda x, r: 1 / ((x - 1).sqrt() * (x + 1).sqrt()),),
    "atanh": (lambda x, r: 1 / ((1 - x) * (1 + x)),),
    "exp": (lambda x, r: r,),
    "exp2": (lambda x, r: r * math.log(2),),
    "exp10": (lambda x, r: r * math.log(10),),
    "expm1": (lambda x, r: x.exp(),),
    "log": (lambda x, r: 1 / x,),
    "log2": (lambda x, r: 1 / math.log(2) / x,),
    "log10": (lambda x, r: 1 / math.log(10) / x,),
    "log1p": (lambda x, r: 1 / (1 + x),),
    "pow": (
        lambda x, y, r: y * x.pow((y.eq(0) & x.eq(0)).select(1.0, y - 1)),
        lambda x, y, r: r * x.eq(0).select(1.0, x).log(),
    ),
    "powi": (lambda x, k, r: x.same(k) * x.powi(k.eq(0).select(0, k - 1)), None),
    "erf": (lambda x, r: 2 / math.sqrt(math.pi) * (-(x * x)).exp(),),
    "erfc": (lambda x, r: -2 / math.sqrt(math.pi) * (-(x * x)).exp(),),
    "erfinv": (_inverse_erf,),
    "erfcinv": (lambda x, r: -_inverse_erf(x, r),),
    "normcdf": (lambda x, r: (-0.5 * x * x).exp() * (1 / math.sqrt(2 * math.pi)),),
    "normcdfinv": (lambda x, r: (0.5 * r * r).exp() * math.sqrt(2 * math.pi),),
    "lgamma": (lambda x, r: _digamma(x),),
    "tgamma": (lambda x, r: r * _digamma(x),),
    "j0": (lambda x, r: -x.j1(),),
    "y0": (lambda x, r: -x.y1(),),
    "j1": (lambda x, r: 0.5 * (x.j0() - x.apply("jn", 2, reflected=True)),),
    "y1": (lambda x, r: x.y0() - r / x,),
    "jn": (None, _bessel("j")),
    "yn": (None, _bessel("y")),
    "cyl_bessel_i0": (lambda x, r: x.cyl_bessel_i1(),),
    "cyl_bessel_i1": (lambda x, r: x.cyl_bessel_i0() - x.eq(0).select(0.5, r / x.eq(0).select(1.0, x)),),
}
"""For each argument, the partial derivative from the arguments and the result. None stands for 1."""

_CHOICES: _Rules = {
    "add": (None, None),
    "sub": (None, lambda d, x, y, r: -d),
    "neg": (lambda d, x, r: -d,),
    "nextafter": (None, None),
    "ldexp": (lambda d, x, k, r: d.ldexp(k), None),
    "select": (None, lambda d, c, x, y, r: c.select(d, 0.0), lambda d, c, x, y, r: c.select(0.0, d)),
    "max": _first_if(lambda x, y: x.ge(y)),
    "min": _first_if(lambda x, y: x.le(y)),
    "fmax": _first_if(lambda x, y: x.ge(y) | y.ne(y)),
    "fmin": _first_if(lambda x, y: x.le(y) | y.ne(y)),
    "abs": (lambda d, x, r: x.eq(0).select(0.0, x.lt(0).select(-d, d)),),
    "copysign": (lambda d, x, y, r: x.signbit().eq(y.signbit()).select(d, -d), None),
    "fdim": (lambda d, x, y, r: x.gt(y).select(d, 0.0), lambda d, x, y, r: x.gt(y).select(-d, 0.0)),
    "saturate": (lambda d, x, r: (x.ge(0) & x.le(1)).select(d, 0.0),),
}
"""The same for what needs no product. A rule takes the derivative first, and gives it scaled."""

_ALIASES = {"muladd": "fma", "fast_div": "div", "fmod": "mod", "remainder": "mod", "scalbn": "ldexp"}
MASKS = frozenset("select min max fmin fmax fdim saturate".split())
"""These may pass a derivative of zero to an argument that they did not choose."""
_BOUNDED = frozenset("mul fma sin cos sinpi cospi tanh atan erf erfc normcdf".split())
"""These have a finite slope wherever their arguments are finite."""


def scaled(code: Builder, op: n.Prim, position: int, derivative: Operand, *, is_masked: bool = False) -> Operand | None:
    """`derivative` times the slope of `op` in one argument, or None if that is zero. `op` is no conversion.

    Zero times an infinite slope is zero, so that a side which was computed but not chosen spoils nothing.
    `is_masked` says that `derivative` may be such a zero.
    """
    name = op.op.removeprefix("strict_")
    name = _ALIASES.get(name, name)
    if name in ("copysign", "nextafter") and position:
        return None
    d, values = _Number(code, derivative), [_Number(code, operand) for operand in (*op.args, op.result)]
    if (rule := (_CHOICES.get(name) or _SLOPES[name])[position]) is None:
        return derivative
    if name in _CHOICES:
        chosen: Operand = rule(d, *values).operand
        return chosen
    slope: Operand = rule(*values).operand
    is_safe = (name in _BOUNDED and not is_masked) or any(
        isinstance(it, Constant) and math.isfinite(it.value) and it.value for it in (derivative, slope)
    )
    return code.prim("mul", derivative, slope) if is_safe else absorbing_product(code, derivative, slope)


def absorbing_product(code: Builder, derivative: Operand, slope: Operand) -> Operand:
    """Their product, which is zero if `derivative` is, whatever the slope."""
    product = code.prim("mul", derivative, slope)
    # To test only for the zero would lose the second derivative there.
    is_spoilt = code.prim("and", code.prim("eq", derivative, 0), code.prim("ne", product, product))
    return code.prim("select", is_spoilt, 0.0, product)
