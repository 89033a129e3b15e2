"""The attributes of records and numbers: fields, methods, properties, and constants of the class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewise.frontend.python.core.builtin import Builtin
from lanewise.frontend.python.core.captures import MISSING
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.methods import BoundMethod, class_member
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    Tuple,
)
from lanewise.frontend.python.numbers.conversions import natural
from lanewise.frontend.python.types.names import lift
from lanewise.frontend.python.types.small.arrays import new_array
from lanewise.frontend.python.types.views import IMMUTABLE
from lanewise.ir.types import Complex, FixedArray, Scalar, i64, u64
from lanewise.ir.values import Constant
from lanewise.language.library import library_helper
from lanewise.language.mail import HEADER
from lanewise.language.struct import Struct, class_of


def _array(cx: TypingContext, part: FrontValue, declared: FixedArray, name: str) -> FrontValue:
    """A record's array. One of records that is in registers stays nested tuples."""
    if (own := cx.field_own(part, len(declared.shape))) is not None:
        return own
    if not isinstance(part, Tuple) or not isinstance(declared.element, Scalar | Complex):
        return part
    items: Sequence[FrontValue] = [part]
    for _ in declared.shape:
        items = [item for row in items for item in row.parts]
    return replace(new_array(cx, items, declared.shape, f"`{name}` {IMMUTABLE}"), name=name)


def _bit_length(number: Numeric, cx: TypingContext) -> FrontValue:
    if isinstance(number, Literal):
        return Literal(int(number.value).bit_length())
    if isinstance(number.operand, Constant):
        return natural(Constant(i64, int(number.operand.value).bit_length()))
    magnitude = number.operand if number.type is u64 else cx.prim("abs", cx.convert(number.operand, i64))
    zeros = cx.prim("clz", cx.convert(magnitude, u64))
    return Number(cx.prim("sub", Constant(i64, 64), cx.convert(zeros, i64)), natural=True, within=(0, 64))


def member(cx: TypingContext, owner: RecordValue | Numeric, name: str) -> FrontValue:
    if isinstance(owner, Numeric | ComplexValue) and name in ("conjugate", "conj"):
        return BoundMethod(library_helper("complex_maths", "conjugate"), owner)
    if isinstance(owner, Numeric):
        if name == "bit_length" and not owner.is_float:
            return Builtin(name, partial(_bit_length, owner))
        if name == "imag":
            return Literal(0.0 if owner.is_float else 0)
        return owner if name == "real" else owner.attribute(cx, name)
    if name in owner.fields:
        declared, part = dict(owner.record.fields).get(name), owner.fields[name]
        return _array(cx, part, declared, name) if isinstance(declared, FixedArray) else part
    if name == "hlc" and owner.record == HEADER:
        return Tuple(tuple(owner.fields[f"hlc_{part}"] for part in ("wall", "logical", "node")))
    if name == "__class__" and not isinstance(owner, ComplexValue):
        return Static(class_of(owner.record))
    if (found := class_member(cx, owner, name)) is not None:
        return found
    cls = owner.record.struct
    if cls is not None and (constant := cx.memory.captures.attribute(cls, name)) is not MISSING:
        return lift(cx, constant)
    own = [each for each in dir(cls) if each[0] != "_" and each not in (*dir(Struct), "dtype")] if cls else []
    known = dict.fromkeys([*owner.fields, *own, *["conjugate"] * isinstance(owner, ComplexValue)])
    raise cx.refuse("undefined-name", f"`{owner.record}` has no `{name}`", f"it has {', '.join(known)}")
