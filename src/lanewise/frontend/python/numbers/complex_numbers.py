"""The types of complex numbers. Their arithmetic is in `library/complex_maths.py`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import ComplexValue, FrontValue, Literal, Number, Numeric, Static
from lanewise.frontend.python.numbers.conversions import (
    REAL_PART_HELP,
    converted,
    emit_as,
    implicitly,
    meeting_type,
    numeric,
    python_float,
)
from lanewise.ir.types import Complex, Scalar
from lanewise.ir.values import Operand
from lanewise.language.library import library_helper

_ZERO = Literal(0.0)
_HELPERS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "neg": "negative",
    "abs": "absolute", "eq": "equal", "ne": "not_equal",
    **{name: name for name in "exp log log10 sqrt sin cos tan sinh cosh tanh isnan isinf isfinite".split()},
}  # fmt: skip
_MAX_MULTIPLIED_POWER = 100


def parts_of(value: FrontValue) -> list[Numeric]:
    """The real and the imaginary part of any number."""
    parts = value.parts if isinstance(value, ComplexValue) else (value, _ZERO)
    return [part for part in parts if isinstance(part, Numeric)]


def _float_type(cx: TypingContext, parts: Sequence[Numeric]) -> Scalar | None:
    met = meeting_type(cx, [part for part in parts if part.is_float])
    return met and met.computed


def _as_float(cx: TypingContext, part: Numeric, scalar: Scalar | None) -> Numeric:
    if scalar is not None:
        return Number(emit_as(cx, part, scalar))
    operand = emit_as(cx, part, cx.python_float)
    return Literal(float(part.value)) if isinstance(part, Literal) else python_float(operand)


def make_complex(cx: TypingContext, real: Numeric, imag: Numeric = _ZERO) -> ComplexValue:
    scalar = _float_type(cx, [real, imag])
    return ComplexValue.of(_as_float(cx, real, scalar), _as_float(cx, imag, scalar))


def as_complex(cx: TypingContext, value: FrontValue) -> FrontValue:
    """A real number as a complex one, and anything else as it is."""
    return make_complex(cx, value) if isinstance(value, Numeric) else value


def construct(
    to: Complex | None, cx: TypingContext, real: FrontValue = _ZERO, imag: FrontValue | None = None
) -> FrontValue:
    """`c64(...)` or `c128(...)`. With no type, it is `complex(...)`, which keeps that of its arguments."""
    role = f"`{to or 'complex'}(...)`"
    if isinstance(real, ComplexValue) and imag is None:
        parts = parts_of(real)
    else:
        parts = [numeric(cx, part, role) for part in (real, imag or _ZERO)]
    return make_complex(cx, *(parts if to is None else (converted(cx, part, to.part) for part in parts)))


def complex_scalars(cx: TypingContext, value: FrontValue, to: Complex, destination: str) -> list[Operand]:
    """The parts of a real or complex number, for a `destination` of type `to`."""
    parts = parts_of(value)
    if any(isinstance(p, Number) and p.is_typed and p.is_float and p.type.bits > to.part.bits for p in parts):
        message = f"{destination} is {to}, which cannot hold every value of {value.describe()}"
        raise cx.refuse("type-mismatch", message, f"write the conversion: `{to}(...)`")
    return [implicitly(cx, part, to.part, destination) for part in parts]


def call_complex(cx: TypingContext, name: str, *args: FrontValue) -> FrontValue:
    return cx.call(Static(library_helper("complex_maths", name)), args)


def complex_operation(cx: TypingContext, op: str, operands: Sequence[FrontValue]) -> FrontValue | None:
    """The intrinsic `op`, if a complex number is among its operands and the others are numbers too."""
    if not all(isinstance(operand, ComplexValue | Numeric) for operand in operands):
        return None
    if not any(isinstance(operand, ComplexValue) for operand in operands):
        return None
    if op not in _HELPERS:
        is_order = op in ("lt", "le", "gt", "ge", "min", "max")
        message = "complex numbers have no order" if is_order else "this takes real numbers, not complex ones"
        raise cx.refuse("type-mismatch", message, REAL_PART_HELP)
    exponent = operands[-1]
    if (
        op == "pow"
        and isinstance(exponent, Literal)
        and exponent.value in range(-_MAX_MULTIPLIED_POWER, _MAX_MULTIPLIED_POWER)
    ):
        return _power(cx, operands[0], int(exponent.value))
    # All parts take the result's type first, so that no step is done in a narrower one.
    scalar = _float_type(cx, [part for operand in operands for part in parts_of(operand)])
    promoted = [
        _as_float(cx, each, scalar)
        if isinstance(each, Numeric)
        else each.with_parts(_as_float(cx, part, scalar) for part in parts_of(each))
        for each in operands
    ]
    return call_complex(cx, _HELPERS[op], *promoted)


def _power(cx: TypingContext, base: FrontValue, exponent: int) -> FrontValue:
    if exponent < 0:
        return call_complex(cx, "divide", Literal(1.0), _power(cx, base, -exponent))
    if exponent < 2:
        scalar = _float_type(cx, parts_of(base))
        return base if exponent else make_complex(cx, _as_float(cx, Literal(1.0), scalar))
    root = _power(cx, base, exponent // 2)
    square = call_complex(cx, "multiply", root, root)
    return call_complex(cx, "multiply", square, base) if exponent % 2 else square
