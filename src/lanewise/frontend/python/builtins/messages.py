"""The text of `print` and `assert`: strings known at compile time, with values that the host formats."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import (
    NONE,
    ComplexValue,
    FrontValue,
    Literal,
    Numeric,
    RecordValue,
    Static,
    StringValue,
    Tuple,
)
from lanewise.frontend.python.numbers.conversions import with_default_type
from lanewise.frontend.python.types.data import in_registers
from lanewise.frontend.python.types.small.arrays import KernelArray
from lanewise.ir import nodes as n
from lanewise.ir.types import Scalar

_SPACE, _NEWLINE = StringValue((" ",)), StringValue(("\n",))


def formatted(cx: TypingContext, value: FrontValue, spec: str = "") -> StringValue:
    match value := in_registers(cx, value):
        case Literal(known) | StringValue((str(known),)):
            return StringValue((_format(cx, known, spec),))
        case StringValue() if not spec:
            return value
        case Static(None | Scalar() | Enum() as named):
            return StringValue((_format(cx, str(named), spec),))
        case KernelArray():
            rows = [formatted(cx, value.item(cx, Literal(at)), spec) for at in range(value.extents(cx)[0])]
            return StringValue(("[", *_joined(cx, rows, (" ",)), "]"))
        case Tuple(items) if not spec:
            return StringValue(("(", *_joined(cx, items, (", ",)), ",)" if len(items) == 1 else ")"))
        case ComplexValue():
            signed = spec if spec.startswith("+") else f"+{spec}"
            real, imag = (formatted(cx, *pair).message for pair in zip(value.parts, (spec, signed), strict=True))
            return StringValue((*real, *imag, "j") if spec else ("(", *real, *imag, "j)"))
        case RecordValue(record, fields) if not spec:
            labelled = [StringValue((f"{name}=", *formatted(cx, part).message)) for name, part in fields.items()]
            return StringValue((f"{record}(", *_joined(cx, labelled, (", ",)), ")"))
    if not isinstance(value, Numeric):
        raise cx.refuse("unsupported", f"compiled code cannot print {value.describe()} like this", "print its numbers")
    operand = with_default_type(cx, value).operand
    # The host must be able to format any value of the type, and -1 is the hardest integer.
    _format(cx, -1.0 if operand.type.is_float else -1, spec)
    return StringValue((n.Formatted(operand, spec),))


def _format(cx: TypingContext, value: object, spec: str) -> str:
    if re.search(r"\d{5}", spec):
        raise cx.refuse("unsupported", "a format's width and precision must be below 10,000")
    try:
        return format(value, spec)
    except (ValueError, OverflowError) as error:
        raise cx.refuse("type-mismatch", f"the format `{spec}` does not suit this value: {error}") from None


def _joined(cx: TypingContext, values: Sequence[FrontValue], separator: n.Message) -> n.Message:
    return tuple(part for value in values for part in (*separator, *formatted(cx, value).message))[len(separator) :]


def print_values(
    cx: TypingContext, *values: FrontValue, sep: FrontValue = _SPACE, end: FrontValue = _NEWLINE
) -> FrontValue:
    if not isinstance(sep, StringValue) or not isinstance(end, StringValue):
        raise cx.refuse("type-mismatch", "`sep` and `end` must be strings")
    cx.add(n.Print(cx.span, (*_joined(cx, values, sep.message), *end.message)))
    return NONE
