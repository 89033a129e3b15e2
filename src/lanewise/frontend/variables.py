"""Assignment, and the types of variables.

A variable has its annotation's type. Without one, its integers all have the widest integer type that is assigned to it
anywhere, and its floats the widest float type. A boolean or an integer stays one until its path joins another.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.annotations import conform, local_annotation
from lanewise.frontend.arrays import ArrayView
from lanewise.frontend.context import Context, Memory
from lanewise.frontend.conversions import emit_as, is_boolean, is_float, is_natural, is_typed, narrows, settle, wider
from lanewise.frontend.shapes import parts_of
from lanewise.frontend.values import Number, Numeric, Thing, Tuple, Unusable, with_article
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Value
from lanewise.records import dataclass


@dataclass(frozen=True)
class VariableType:
    scalar: Scalar | None
    """None while it has held only numbers with no written type."""
    is_float: bool
    natural: bool
    holds_literals: bool
    span: Span
    """The assignment that gave it `scalar`."""


def assign(cx: Context, name: str, thing: Thing, *, keep_literal: bool = False) -> None:
    """With `keep_literal`, as for a parameter, a name that is never reassigned is just another name for a literal."""
    frame = cx.frame
    if name in frame.names.annotations and name not in frame.declared:
        frame.declared[name] = local_annotation(cx, frame.names.annotations[name])
    if isinstance(thing, Unusable):
        pass
    elif name in frame.declared:
        thing = conform(cx, thing, frame.declared[name], f"`{name}`", name=name)
    elif name in frame.names.reassigned:
        thing = _widened(cx, name, (frame.key, name), thing)
    elif isinstance(thing, Numeric) and not is_float(thing) and not keep_literal:
        # What is made from booleans stays a Python integer, and so does what is made from a variable with no type yet.
        stays = isinstance(thing, Number) and thing.adapts and (thing.narrows or thing.within is None)
        thing = thing if stays else settle(cx, thing)
    if isinstance(thing, Number) and isinstance(thing.operand, Value) and not thing.operand.name:
        thing.operand.name = name
    if isinstance(thing, ArrayView) and not thing.name.isidentifier():
        thing = replace(thing, name=name)
    frame.variables[name] = thing


def _widened(cx: Context, name: str, key: Hashable, thing: Thing) -> Thing:
    if isinstance(thing, Tuple):
        parts = enumerate(parts_of(thing))
        return Tuple(tuple(_widened(cx, name, (key, len(thing.items), k), part) for k, part in parts))
    if not isinstance(thing, Numeric) or is_boolean(thing):
        return thing
    scalar = thing.type if isinstance(thing, Number) and is_typed(thing) else None
    natural = is_natural(thing) or (scalar is not None and scalar.kind == "unsigned")
    known, key = cx.memory.facts(VariableType), (key, is_float(thing))
    now = VariableType(scalar, is_float(thing), natural, not is_typed(thing), cx.span)
    if (earlier := known.get(key)) is not None:
        now = _both(cx, name, earlier, now)
        cx.outdated |= (now.scalar, now.natural) != (earlier.scalar, earlier.natural)
        cx.misled |= earlier.scalar is None and now.scalar not in (None, i64) and not is_float(thing)
    if not (cx.misled and now.scalar is i64):
        known[key] = now
    if now.scalar is None and is_float(thing):
        return thing
    if isinstance(thing, Number) and thing.type is now.scalar and not thing.adapts:
        return replace(thing, natural=now.natural)
    operand = emit_as(cx, thing, now.scalar or i64)
    return Number(operand, now.natural, adapts=now.scalar is None, narrows=operand.type is i64 and narrows([thing]))


def _both(cx: Context, name: str, a: VariableType, b: VariableType) -> VariableType:
    scalar = a.scalar or b.scalar
    if a.scalar and b.scalar and (scalar := wider(a.scalar, b.scalar, a.natural, b.natural)) is None:
        raise cx.refuse(
            "type-mismatch",
            f"`{name}` is given {with_article(b.scalar)} here, and neither that type nor {a.scalar} holds the other",
            f"convert one of the values, as in `{a.scalar}(...)`, or use another name",
            [Note(a.span, f"given {with_article(a.scalar)} here")],
        )
    holds_literals = a.holds_literals or b.holds_literals
    if scalar is not None and holds_literals:
        scalar = scalar.computed
    return VariableType(
        scalar, a.is_float, a.natural and b.natural, holds_literals, a.span if scalar is a.scalar else b.span
    )


def decide_literal_variables(memory: Memory) -> bool:
    """Makes i64 of the integer variables that never met another type. Tells whether there were any."""
    types = memory.facts(VariableType)
    undecided = [key for key, known in types.items() if known.scalar is None and not known.is_float]
    for key in undecided:
        types[key] = replace(types[key], scalar=i64)
    return bool(undecided)
