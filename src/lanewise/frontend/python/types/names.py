"""Resolves a name: a variable of this function or of one around it, or else a captured Python object."""

from __future__ import annotations

import builtins
from enum import Enum
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from lanewise.diagnostics.diagnostic import did_you_mean
from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import CallFrame, TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.limits import MAX_TUPLE_VALUES
from lanewise.frontend.python.core.methods import class_member
from lanewise.frontend.python.core.sizes import compute_size, visible_sizes
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    RecordValue,
    Static,
    StringValue,
    Tuple,
    Unusable,
)
from lanewise.frontend.python.numbers.conversions import natural
from lanewise.frontend.python.types.coordinates import ALONG_AXIS, LANE_VALUES, Axes
from lanewise.frontend.python.types.statics import member_value
from lanewise.ir.types import (
    Complex,
    Element,
    FixedArray,
    Member,
    Record,
    Scalar,
    boolean,
    number_type_of,
    scalar_of,
    unbounded,
)
from lanewise.ir.values import Constant, constant
from lanewise.language.sizes import Size
from lanewise.language.struct import Struct
from lanewise.language.stubs import Stub


def owner_of(cx: TypingContext, name: str) -> CallFrame | None:
    frame: CallFrame | None = cx.frame
    while frame is not None and name not in frame.names.local:
        frame = frame.around
    return frame


def read(cx: TypingContext, name: str) -> FrontValue:
    frame = owner_of(cx, name)
    if frame is None:
        return lift(cx, captured(cx, name))
    if frame.sealed:
        message = f"`{name}` belongs to a function that has returned from one of several places"
        raise cx.refuse("unsupported", message, "give that function a single `return`")
    found = frame.variables.get(name)
    if found is None:
        raise cx.refuse("undefined-name", f"`{name}` is read before it is assigned", "give it a value beforehand")
    if isinstance(found, Unusable):
        raise cx.refuse(found.code, found.message, found.help, found.notes) if found.message else Refusal()
    return found


def captured(cx: TypingContext, name: str) -> object:
    definition = cx.frame.definition
    found = cx.memory.captures.name(definition, name)
    if found is MISSING:
        known = [*cx.frame.names.local, *definition.function.__globals__, *vars(builtins)]
        raise cx.refuse("undefined-name", f"`{name}` is not defined", did_you_mean(name, known, 0.75))
    return found


def lift(cx: TypingContext, found: object) -> FrontValue:
    """A Python object as a constant of compiled code."""
    match found:
        case Enum():
            return member_value(found)
        case Builtin():
            return found
        case bool() | np.bool_():
            return Number(Constant(boolean, bool(found)))
        case np.generic() if (scalar := scalar_of(found.dtype)) is not None:
            return Number(constant(scalar, found.item()))
        case np.complexfloating() if (declared := number_type_of(found.dtype)) is not None:
            return _typed(cx, found.item(), declared)
        case complex():
            return ComplexValue.of(Literal(found.real), Literal(found.imag))
        case int():
            return Literal(int(found))
        case float():
            return Literal(float(found))
        case str():
            return StringValue((found,))
        case tuple():
            items = tuple(lift(cx, item) for item in found[: MAX_TUPLE_VALUES + 1])
            return within_limit(cx, Tuple(items, names=getattr(found, "_fields", ())))
        case Struct() if not found._record.fields:
            return RecordValue(found._record, {name: lift(cx, value) for name, value in vars(found).items()})
        case Struct():
            return RecordValue(
                unbounded(found._record),
                {name: _typed(cx, getattr(found, name), t) for name, t in found._record.fields},
            )
        case MethodType(__self__=Struct() as record) if found == getattr(record, found.__name__, None):
            return class_member(cx, lift(cx, record), found.__name__) or Static(found)
        case Size():
            operand = compute_size(cx, found.poly, visible_sizes(cx.frame))
            return natural(operand) if "-" not in found.text else Number(operand)
        case TypeVar():
            return Static(bound_type(cx, found))
        case Stub(name) if name in ALONG_AXIS or name in LANE_VALUES:
            return Axes(name) if name in ALONG_AXIS else LANE_VALUES[name](cx)
        case type() if issubclass(found, np.number | np.bool_) and found in np.sctypeDict.values():
            return Static(number_type_of(np.dtype(found)) or found)
        case np.ndarray() | list() | dict() | set():
            kind = type(found).__name__
            message = f"a captured `{kind}` could change after compiling, so compiled code cannot read it"
            raise cx.refuse("unsupported", message, "pass it as an `Array` parameter, or make it a tuple")
    return Static(found)


def within_limit(cx: TypingContext, made: Tuple) -> Tuple:
    if made.weight > MAX_TUPLE_VALUES:
        raise cx.too_large(f"this tuple holds more than {MAX_TUPLE_VALUES:,} values", "pass them as an `Array`")
    return made


def _typed(cx: TypingContext, value: Any, element: Member) -> FrontValue:
    if isinstance(element, FixedArray):
        if not isinstance(value, np.ndarray) or value.flags.writeable:
            message = "this record holds an array that could change after compiling, so compiled code cannot read it"
            raise cx.refuse("unsupported", message, "pass the record as a parameter, or make it from a list")
        cx.spend(len(value))
        return Tuple(tuple(_typed(cx, row, element.row) for row in value))
    if isinstance(value, np.void) and isinstance(element, Record):
        return RecordValue(element, {name: _typed(cx, value[name], member) for name, member in element.fields})
    if isinstance(element, Complex):
        return ComplexValue.of(_typed(cx, value.real, element.part), _typed(cx, value.imag, element.part))
    return Number(constant(element, value)) if isinstance(element, Scalar) else lift(cx, value)


def bound_type(cx: TypingContext, variable: TypeVar) -> Element:
    return binding_frame(cx, variable).types[variable]


def binding_frame(cx: TypingContext, variable: TypeVar) -> CallFrame:
    frame: CallFrame | None = cx.frame
    while frame is not None:
        if variable in frame.types:
            return frame
        frame = frame.around
    message = f"no parameter of this function gives `{variable.__name__}` a type"
    raise cx.refuse("type-mismatch", message, f"annotate one with `{variable.__name__}`")
