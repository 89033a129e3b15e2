"""The rules by which numbers meet types: literals adapt, widening is implicit, and the rest has to be written."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import ComplexValue, FrontValue, Literal, Number, Numeric, with_article
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar, boolean, f64, i32, i64
from lanewise.ir.values import Constant, Operand, Value, constant

REAL_PART_HELP = "use `abs(z)`, `z.real` or `z.imag`"


def numeric(cx: TypingContext, value: FrontValue, role: str) -> Numeric:
    if not isinstance(value, Numeric):
        if isinstance(value, ComplexValue):
            raise cx.refuse("type-mismatch", f"{role} needs a real number, not {value.describe()}", REAL_PART_HELP)
        raise cx.refuse("type-mismatch", f"{role} needs a number, not {value.describe()}")
    return value


def narrows(values: Sequence[Numeric]) -> bool:
    """Whether an i64 that is computed from `values` has `Number.narrows`."""
    return any(isinstance(value, Number) and (value.narrows or value.type is boolean) for value in values)


def holds(scalar: Scalar, within: tuple[int, int] | None) -> bool:
    return within is not None and scalar.lowest <= within[0] and within[1] <= scalar.highest


def widens(source: Scalar, to: Scalar) -> bool:
    if source is to or source is boolean:
        return True
    if to.is_float:
        return source.is_integer or source.bits < to.bits
    return source.is_integer and to.is_integer and holds(to, (source.lowest, source.highest))


def wider(a: Scalar, b: Scalar, a_natural: bool = False, b_natural: bool = False) -> Scalar | None:
    """The type in which `a` and `b` meet. None where signed meets unsigned and neither holds the other."""
    if a is b:
        return a
    for low, high in ((a, b), (b, a)):
        if widens(low, high.computed):
            return high.computed
    signed_is_natural, unsigned = (a_natural, b) if a.is_signed else (b_natural, a)
    return unsigned if signed_is_natural else None


def meeting_type(cx: TypingContext, values: Sequence[Numeric]) -> Scalar | None:
    """The type that `values` take together. None while that still depends on what they meet next."""
    typed = [value for value in values if isinstance(value, Number) and value.is_typed and not value.is_boolean]
    if not typed:
        return boolean if values and all(each.is_boolean for each in values) else None
    found, natural = typed[0].type, True
    for value in typed:
        if (met := wider(found, value.type, natural, value.is_natural)) is None:
            message = f"{with_article(found)} meets {value.describe()}, and neither type holds all values of the other"
            raise cx.refuse("type-mismatch", message, f"convert one of them: `{found}(...)` or `{value.type}(...)`")
        found, natural = met, natural and (value.is_natural or not value.type.is_signed)
    if not found.is_float and any(each.is_float for each in values):
        return None
    return found if len(typed) == len(values) else found.computed


def common_number(cx: TypingContext, values: Sequence[Numeric]) -> Number:
    """A number with the type in which `values` meet, and all else that is known of each of them."""
    scalar, within = meeting_type(cx, values), None
    adapts = scalar is None
    if scalar is None and any(each.is_float for each in values):
        return python_float(Value(cx.python_float))
    if scalar is None:
        ranges = [found for value in values if (found := value.known_range) is not None]
        if len(ranges) == len(values):
            within = min(low for low, _ in ranges), max(high for _, high in ranges)
        scalar = i32 if holds(i32, within) else i64
    bounds = {value.index_bound if isinstance(value, Number) else None for value in values}
    bound = bounds.pop() if len(bounds) == 1 else None
    natural, may_narrow = all(each.is_natural for each in values), (adapts or scalar is i64) and narrows(values)
    return Number(Value(scalar), natural, within, adapts, bound, narrows=may_narrow)


def emit_as(cx: TypingContext, value: Numeric, to: Scalar) -> Operand:
    """`value` in the type `to`, whatever is lost, except that a literal has to fit."""
    if isinstance(value, Literal):
        return _literal(cx, value, to)
    if value.adapts and value.within is not None and to.is_integer and not holds(to, value.within):
        raise cx.refuse("type-mismatch", f"a number from {value.within[0]} to {value.within[1]} does not fit {to}")
    if value.adapts and value.type is f64 and to.is_float and to is not f64 and isinstance(value.operand, Value):
        cx.add(n.Prim(cx.span, rounded := Value(to), "convert", (value.operand,), relaxed=True))
        cx.rounds_python_floats = True
        return rounded
    return cx.convert(value.operand, to)


def converted(cx: TypingContext, value: Numeric, to: Scalar) -> Number:
    """A conversion that the user wrote."""
    return Number(emit_as(cx, with_default_type(cx, value) if narrows([value]) else value, to))


def _literal(cx: TypingContext, literal: Literal, to: Scalar) -> Operand:
    value = literal.value
    if to.is_integer and isinstance(value, float):
        return cx.convert(constant(f64, value), to)
    if to.is_integer and not holds(to, (int(value), int(value))):
        message = f"{literal.describe()} does not fit {to}, which holds {to.lowest} to {to.highest}"
        raise cx.refuse("type-mismatch", message, "convert the other side to a type that holds it, such as `i64(x)`")
    if not to.is_float:
        return constant(to, value)
    with np.errstate(over="ignore"):
        rounded = constant(to, float(value) if isinstance(value, float) or abs(value) < 1 << 1023 else math.inf)
    if math.isinf(rounded.value) and not (isinstance(value, float) and math.isinf(value)):
        raise cx.refuse("type-mismatch", f"{literal.describe()} does not fit {to}", "compute in `f64`")
    return rounded


def with_default_type(cx: TypingContext, value: Numeric) -> Number:
    """`value` with the type that it takes if it meets no other: `i64`, or that of Python floats."""
    if isinstance(value, Number) and not value.adapts:
        return value
    alone = emit_as(cx, value, cx.python_float if value.is_float else i64)
    return Number(alone, value.is_natural, narrows=narrows([value]))


def python_float(operand: Operand) -> Number:
    return Number(operand, adapts=True)


def implicitly(cx: TypingContext, value: FrontValue, to: Scalar, destination: str) -> Operand:
    """`value` converted for a `destination` of type `to`. It is refused if that needs a written conversion."""
    if not isinstance(value, Numeric):
        help = REAL_PART_HELP * isinstance(value, ComplexValue)
        raise cx.refuse("type-mismatch", f"{destination} is {to}, but this is {value.describe()}", help)
    if isinstance(value, Number) and value.narrows and to.is_integer:
        return _if_it_fits(cx, value, to, destination)
    if not (_goes_into(value, to) or _always_fits(cx, value, to)):
        may_not_fit = isinstance(value, Number) and not (value.adapts and value.is_float)
        reason = "which cannot hold every value of" if may_not_fit else "but this is"
        help = "compare it: `... != 0`" if to is boolean else f"write the conversion: `{to}(...)`"
        raise cx.refuse("type-mismatch", f"{destination} is {to}, {reason} {value.describe()}", help)
    return emit_as(cx, value, to)


def _goes_into(value: Numeric, to: Scalar) -> bool:
    if not isinstance(value, Number) or value.adapts:
        return to.is_float or (not value.is_float and (to is not boolean or holds(to, value.known_range)))
    source = value.type
    if widens(source, to) or (to is not to.computed and source.computed is to.computed):
        return True
    if not (source.is_integer and to.is_integer):
        return False
    return holds(to, value.known_range) or (value.natural and source.is_signed and to.bits >= source.bits)


def _always_fits(cx: TypingContext, value: Numeric, to: Scalar) -> bool:
    # Few kernels get here, and the others need not load it.
    from lanewise.frontend.python.numbers.fitting import expression_range

    if not (isinstance(value, Number) and value.type.is_integer and to.is_integer):
        return False
    low, high = expression_range(cx, value.operand)
    # Only `natural` says anything of a loop's variable. It ignores wrapping, so an expression is judged without it.
    is_variable = value.operand not in cx.prims and value.operand not in cx.phis
    return holds(to, (max(low, 0) if value.natural and is_variable else low, high))


def _if_it_fits(cx: TypingContext, value: Number, to: Scalar, destination: str) -> Operand:
    wide = cx.convert(value.operand, i64)
    low, high = value.known_range or (i64.lowest, i64.highest)
    conditions = [cx.prim("ge", wide, to.lowest)] if low < to.lowest else []
    conditions += [cx.prim("le", wide, to.highest)] if high > to.highest else []
    cx.check("overflow", conditions, ("gives ", n.Formatted(wide), f" for {destination}, which is {to}"), demanded=True)
    return cx.convert(wide, to)


def integer(cx: TypingContext, value: FrontValue, role: str) -> Number | Literal:
    if not isinstance(value, Number | Literal) or value.is_float:
        help = "use `//` in place of `/`, or convert with `i64(...)`" if isinstance(value, Numeric) else ""
        raise cx.refuse("type-mismatch", f"{role} must be an integer, not {value.describe()}", help)
    return value


def constant_int(cx: TypingContext, value: FrontValue, role: str) -> int:
    match integer(cx, value, role):
        case Literal(int(known)) | Number(Constant(value=int(known))):
            return known
    message = f"{role} must be known at compile time"
    help = "use literals, `lw.block_dim`, `lw.warp_size`, an `lw.Const` parameter, or a size named in `specialize=`"
    raise cx.refuse("unsupported", message, help)


def natural(operand: Operand) -> Number:
    return Number(operand, natural=True)
