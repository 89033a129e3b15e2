"""Python's `math` module in compiled code. Given literals, each function gives exactly what Python gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from lanewise.frontend.python.builtins.maths import LW_MATHS, call_intrinsic, to_whole
from lanewise.frontend.python.core.builtin import Builtin, Implementation
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Static, Tuple
from lanewise.frontend.python.numbers.arithmetic import apply
from lanewise.frontend.python.numbers.conversions import integer, with_default_type
from lanewise.frontend.python.types.names import lift
from lanewise.ir.types import f64, i32, u64
from lanewise.ir.values import Constant
from lanewise.language import names as lw
from lanewise.language.definition import func

_COUNTING = (math.factorial, math.comb, math.perm)
_MAX_COUNTED = 1000
_OF_SIZES = ("log", "log2", "log10", "sqrt", "pow", "factorial", "comb", "perm")
"""Their results do not take the type of an integer argument."""


@func
def gcd(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


@func
def lcm(a: Any, b: Any) -> Any:
    return abs(a // gcd(a, b) * b) if b != 0 else b


@func
def isqrt(n: Any, integer_type: Any) -> Any:
    assert n >= 0
    # Rounding to f64 can only carry the root up to the next whole number.
    root = min(u64(lw.sqrt(f64(n))), 0xFFFFFFFF)
    return lw.cast(root - (root * root > u64(n)), integer_type)


@func
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    apart = abs(a * 1.0 - b)
    return a == b or (lw.isfinite(apart) and apart <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@func
def modf(x: Any) -> Any:
    whole = lw.trunc(x)
    return lw.copysign(0.0 if lw.isinf(x) else x - whole, x), whole


@func
def frexp(x: Any) -> Any:
    exponent = lw.ilogb(x) + 1 if lw.isfinite(x) and x != 0 else i32(0)
    return lw.ldexp(x, -exponent), exponent


def _written(helper: Any) -> Implementation:
    return lambda cx, *args, **keywords: cx.call(Static(helper), args, keywords)


def _of_integers(helper: Any, identity: int, cx: TypingContext, *numbers: FrontValue) -> FrontValue:
    found: FrontValue = Literal(identity)
    for number in numbers:
        found = cx.call(Static(helper), [found, integer(cx, number, f"an argument of `math.{helper.name}`")])
    return found


def _isqrt(cx: TypingContext, n: FrontValue) -> FrontValue:
    number = with_default_type(cx, integer(cx, n, "the argument of `math.isqrt`"))
    return cx.call(Static(isqrt), [number, Static(number.type)])


def _items(cx: TypingContext, value: FrontValue, function: str) -> Sequence[FrontValue]:
    if not isinstance(value, Tuple):
        raise cx.refuse("unsupported", f"`math.{function}` works on tuples, not on {value.describe()}", "write a loop")
    return value.items


def _log(cx: TypingContext, x: FrontValue, base: FrontValue | None = None) -> FrontValue:
    natural = call_intrinsic("log", cx, x)
    return natural if base is None else apply(cx, "div", natural, call_intrinsic("log", cx, base))


def _fabs(cx: TypingContext, x: FrontValue) -> FrontValue:
    return apply(cx, "abs", apply(cx, "mul", x, Literal(1.0)))


def _hypot(cx: TypingContext, first: FrontValue, *others: FrontValue) -> FrontValue:
    return reduce(partial(call_intrinsic, "hypot", cx), others, first) if others else _fabs(cx, first)


def _dist(cx: TypingContext, p: FrontValue, q: FrontValue) -> FrontValue:
    ends = _items(cx, p, "dist"), _items(cx, q, "dist")
    if not len(ends[0]) == len(ends[1]) > 0:
        raise cx.refuse("type-mismatch", f"`math.dist` is given {p.describe()} and {q.describe()}")
    return _hypot(cx, *map(partial(apply, cx, "sub"), *ends))


def _prod(cx: TypingContext, iterable: FrontValue) -> FrontValue:
    return reduce(partial(apply, cx, "mul"), (Literal(1), *_items(cx, iterable, "prod")))


_AT_RUN_TIME: dict[str, Implementation] = {
    **{name: handler for name, handler in LW_MATHS.items() if hasattr(math, name)},
    **{name: partial(to_whole, name) for name in ("floor", "ceil", "trunc")},
    **{helper.name: _written(helper) for helper in (isclose, modf, frexp)},
    "gcd": partial(_of_integers, gcd, 0),
    "lcm": partial(_of_integers, lcm, 1),
    "isqrt": _isqrt,
    "fabs": _fabs,
    "gamma": LW_MATHS["tgamma"],
    "log": _log,
    "hypot": _hypot,
    "dist": _dist,
    "prod": _prod,
    "degrees": lambda cx, x: apply(cx, "mul", x, Literal(180 / math.pi)),
    "radians": lambda cx, x: apply(cx, "mul", x, Literal(math.pi / 180)),
}


def _known(value: FrontValue) -> Any:
    """The Python value of a literal, or of a tuple of them. Otherwise None, which `math` rejects."""
    if isinstance(value, Tuple):
        return tuple(map(_known, value.items))
    return value.value if isinstance(value, Literal) else None


def _as_python_int(value: FrontValue) -> FrontValue:
    """So that `math.log2(d)` is a constant where the size `d` is."""
    if isinstance(value, Number) and isinstance(value.operand, Constant) and value.type.is_integer:
        return Literal(value.operand.value)
    return value


def _call(function: Callable[..., Any], cx: TypingContext, *args: FrontValue, **keywords: FrontValue) -> FrontValue:
    name = function.__name__
    known = [_known(_as_python_int(arg) if name in _OF_SIZES else arg) for arg in args]
    try:
        if not keywords and None not in known and not (function in _COUNTING and max(known) > _MAX_COUNTED):
            return lift(cx, function(*known))
    except (ArithmeticError, ValueError, TypeError):
        pass
    if name not in _AT_RUN_TIME:
        limits = f" from 0 to {_MAX_COUNTED}" if function in _COUNTING else ""
        message = f"`math.{name}` is compiled only for literals{limits}"
        raise cx.refuse("unsupported", message, "compute it in Python, and pass the result")
    return Builtin(f"math.{name}", _AT_RUN_TIME[name]).call(cx, args, keywords)


MATH_MODULE: dict[object, Implementation] = {
    function: partial(_call, function) for name, function in vars(math).items() if callable(function) and name[0] != "_"
}
