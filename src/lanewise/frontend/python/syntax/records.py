"""Calls of a record's class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from lanewise.frontend.python.core.context import CallFrame, TypingContext
from lanewise.frontend.python.core.sizes import visible_sizes
from lanewise.frontend.python.core.values import FrontValue, Number, RecordValue, Tuple, WholeArray
from lanewise.frontend.python.numbers.conversions import implicitly
from lanewise.frontend.python.syntax.arguments import match_arguments
from lanewise.frontend.python.types.annotations import bind_generics, conform
from lanewise.frontend.python.types.data import in_registers, rows_of
from lanewise.ir.types import FixedArray, Member, Record, Scalar, unbounded
from lanewise.language import signature as s
from lanewise.language.signature.reading import read_type
from lanewise.language.struct import Struct, class_of


def construct(
    cx: TypingContext, record: Record, args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]
) -> FrontValue:
    struct = class_of(record)
    if struct.__init__ is not Struct.__init__:
        message = f"`{struct.__name__}` has its own `__init__`, which compiled code cannot run"
        raise cx.refuse("unsupported", message, "compute the fields in a `@classmethod` that ends in `cls(...)`")
    defaults, declared = struct._defaults(), s.fields_as_types(record)
    defaults = {name: _as_tuples(it) for name, it in defaults.items()}
    fields = [s.Parameter(name, it, cx.span, defaults.get(name, s.NO_DEFAULT)) for name, it in declared.items()]
    given = match_arguments(cx, record.name, fields, args, keywords)
    parts = {
        name: _field(cx, value, member, field.type, f"`{record}.{name}`")
        for (name, member), (field, value) in zip(record.fields, given, strict=True)
    }
    return RecordValue(unbounded(record), parts)


def _as_tuples(default: object) -> object:
    return tuple(map(_as_tuples, default)) if isinstance(default, list | np.ndarray) else default


def _field(cx: TypingContext, value: FrontValue, member: Member, declared: s.ParameterType, what: str) -> FrontValue:
    """`value` as a field. An index keeps its bound, and is validated against the declared one if that is known here."""
    if isinstance(member, FixedArray):
        assert isinstance(declared, s.ArrayType)
        if isinstance(value, WholeArray) and (whole := cx.whole_field(value, declared, what)) is not None:
            return whole
        inner: Any = declared
        if not isinstance(member.row, FixedArray):
            inner = (
                s.IndexType(declared.index_bound, cast(Scalar, member.element))
                if declared.index_bound
                else declared.element
            )
        return Tuple(tuple(_field(cx, row, member.row, inner, what) for row in rows_of(cx, value, member, what)))
    if isinstance(declared, s.IndexType):
        if declared.bound.names <= visible_sizes(cx.frame).keys():
            return conform(cx, value, declared, what)
        if isinstance(value, Number) and value.index_bound:
            return conform(cx, value, member, what)
    if isinstance(member, Scalar):
        return Number(implicitly(cx, value, member, what))
    return conform(cx, value if value.holds_arrays else in_registers(cx, value), declared, what)


def construct_bundle(
    cx: TypingContext, struct: type[Struct], args: Sequence[FrontValue], keywords: Mapping[str, FrontValue]
) -> FrontValue:
    """Builds a record that holds arrays or functions, and infers its generic sizes from the fields."""
    try:
        declared = read_type(struct)
    except s.BadAnnotation as bad:
        raise cx.refuse(bad.code, bad.message, bad.help) from None
    assert isinstance(declared, s.BundleType)
    defaults = struct._defaults()
    fields = [
        s.Parameter(name, item, cx.span, defaults.get(name, s.NO_DEFAULT))
        for name, item in zip(declared.names, declared.items, strict=True)
    ]
    given = match_arguments(cx, struct.__name__, fields, args, keywords)
    with generic_frame(cx):
        bind_generics(cx, given)
        parts = {p.name: conform(cx, value, p.type, f"`{struct.__name__}.{p.name}`") for p, value in given}
    return RecordValue(struct._record, parts)


def generic_frame(cx: TypingContext) -> AbstractContextManager[None]:
    """Enters a frame with no generic sizes or types bound, so that a callee's names do not meet the caller's."""
    outer = cx.frame
    frame = CallFrame(outer.definition, outer.source, outer.names, outer.key, outer.call)
    return cx.overriding(frames=[*cx.frames, frame])
