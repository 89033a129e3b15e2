"""Assignment, and the types of variables.

A variable has its annotation's type. Without one, its integers all have the widest integer type that is assigned to it
anywhere, and its floats the widest float type. A boolean or an integer stays one until its path joins another.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import Inferred, TypingContext
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Number,
    Numeric,
    Tuple,
    Unusable,
    with_article,
)
from lanewise.frontend.python.numbers.conversions import emit_as, narrows, wider, with_default_type
from lanewise.frontend.python.types.annotations import conform, local_annotation
from lanewise.frontend.python.types.small.arrays import RegisterArray
from lanewise.frontend.python.types.views import ArrayView
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Value


@dataclass(frozen=True)
class VariableType:
    scalar: Scalar | None
    """None while it has held only numbers with no written type."""
    is_float: bool
    natural: bool
    holds_literals: bool
    span: Span
    """The assignment that gave it `scalar`."""


def assign(cx: TypingContext, name: str, value: FrontValue, *, keep_literal: bool = False) -> None:
    """With `keep_literal`, as for a parameter, a name that is never reassigned is just another name for a literal."""
    frame = cx.frame
    if name in frame.names.annotations and name not in frame.declared:
        frame.declared[name] = local_annotation(cx, frame.names.annotations[name])
    if isinstance(value, Unusable):
        pass
    elif name in frame.declared:
        value = conform(cx, value, frame.declared[name], f"`{name}`", name=name)
    elif name in frame.names.reassigned:
        value = _widened(cx, name, (frame.key, name), value)
    elif isinstance(value, Numeric) and not value.is_float and not keep_literal:
        # What is made from booleans stays a Python integer, and so does what is made from a variable with no type yet.
        stays = isinstance(value, Number) and value.adapts and (value.narrows or value.within is None)
        value = value if stays else with_default_type(cx, value)
    if isinstance(value, Number) and isinstance(value.operand, Value) and not value.operand.name:
        value.operand.name = name
    if isinstance(value, RegisterArray) or (isinstance(value, ArrayView) and not value.name.isidentifier()):
        value = replace(value, name=name)
    frame.variables[name] = value


def _widened(cx: TypingContext, name: str, key: Hashable, value: FrontValue) -> FrontValue:
    if isinstance(value, Tuple):
        parts = enumerate(value.parts)
        return Tuple(tuple(_widened(cx, name, (key, len(value.items), k), part) for k, part in parts))
    if isinstance(value, ComplexValue):
        return value.with_parts(_widened(cx, name, key, part) for part in value.parts)
    if not isinstance(value, Numeric) or value.is_boolean:
        return value
    scalar = value.type if isinstance(value, Number) and value.is_typed else None
    natural = value.is_natural or (scalar is not None and scalar.kind == "unsigned")
    known, key = cx.memory.facts(VariableType), (key, value.is_float)
    now = VariableType(scalar, value.is_float, natural, not value.is_typed, cx.span)
    if (earlier := known.get(key)) is not None:
        now = _both(cx, name, earlier, now)
        cx.outdated |= (now.scalar, now.natural) != (earlier.scalar, earlier.natural)
        cx.misled |= earlier.scalar is None and now.scalar not in (None, i64) and not value.is_float
    if not (cx.misled and now.scalar is i64):
        known[key] = now
    if now.scalar is None and value.is_float:
        return value
    if isinstance(value, Number) and value.type is now.scalar and not value.adapts:
        return replace(value, natural=now.natural)
    operand = emit_as(cx, value, now.scalar or i64)
    return Number(operand, now.natural, adapts=now.scalar is None, narrows=operand.type is i64 and narrows([value]))


def _both(cx: TypingContext, name: str, a: VariableType, b: VariableType) -> VariableType:
    scalar = a.scalar or b.scalar
    if a.scalar and b.scalar and (scalar := wider(a.scalar, b.scalar, a.natural, b.natural)) is None:
        given, notes = with_article(b.scalar), [Note(a.span, f"given {with_article(a.scalar)} here")]
        message = f"`{name}` is given {given} here, and neither that type nor {a.scalar} holds the other"
        help = f"convert one of the values, as in `{a.scalar}(...)`, or use another name"
        raise cx.refuse("type-mismatch", message, help, notes)
    holds_literals = a.holds_literals or b.holds_literals
    if scalar is not None and holds_literals:
        scalar = scalar.computed
    span = a.span if scalar is a.scalar else b.span
    return VariableType(scalar, a.is_float, a.natural and b.natural, holds_literals, span)


def decide_literal_variables(memory: Inferred) -> bool:
    """Makes i64 of the integer variables that never met another type. Tells whether there were any."""
    types = memory.facts(VariableType)
    undecided = [key for key, known in types.items() if known.scalar is None and not known.is_float]
    for key in undecided:
        types[key] = replace(types[key], scalar=i64)
    return bool(undecided)
