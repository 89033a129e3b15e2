"""Enums in compiled code, and the values of an `lw.Const` that exist only while compiling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.values import (
    FrontValue,
    FunctionValue,
    Literal,
    Number,
    Static,
    StringValue,
    Tuple,
)
from lanewise.ir.values import Constant
from lanewise.language.signature import StaticType
from lanewise.language.signature.statics import is_such_a_value, wanted


@dataclass(frozen=True, eq=False, repr=False)
class NumberMember(Literal):
    """A member of an `IntEnum` or the like, which is a number too."""

    member: Enum


@dataclass(frozen=True, eq=False, repr=False)
class StringMember(StringValue):
    member: Enum


def member_value(member: Enum) -> FrontValue:
    if isinstance(member, int | float):
        return NumberMember(int(member) if isinstance(member, int) else float(member), member)
    return StringMember((str.__str__(member),), member) if isinstance(member, str) else Static(member)


def as_object(value: FrontValue) -> FrontValue:
    """A member as `is` and attributes see it. Any other value is given back."""
    return Static(value.member) if isinstance(value, NumberMember | StringMember) else value


def python_value(value: FrontValue) -> object:
    """The Python object that a constant stands for, or `MISSING`."""
    match as_object(value):
        case Static(found) | Literal(found):
            return found
        case StringValue(parts) if all(isinstance(part, str) for part in parts):
            return "".join(map(str, parts))
        case Number(Constant(value=found)):
            return found
        case Tuple(items) if all(each is not MISSING for each in map(python_value, items)):
            return tuple(map(python_value, items))
    return MISSING


def conform_static(cx: TypingContext, value: FrontValue, declared: StaticType, what: str) -> FrontValue:
    if declared in (StaticType(object), StaticType(Callable)) and isinstance(value, FunctionValue):  # type: ignore[arg-type]
        return value
    if (found := python_value(value)) is MISSING or not is_such_a_value(declared, found):
        message = f"{what} must be {wanted(declared)} that is known at compile time, but this is {value.describe()}"
        raise cx.refuse("type-mismatch", message)
    return value
