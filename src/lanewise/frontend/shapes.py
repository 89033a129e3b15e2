"""The type that several values share where their paths meet.

The IR passes only scalars out of a region. So each value is converted to the common type and taken apart into scalars
by `leaves`, and `rebuild` makes one value again from the region's results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from lanewise.frontend.arrays import ZERO, ArrayView, Cursor, Pattern, Window
from lanewise.frontend.context import Context
from lanewise.frontend.conversions import (
    emit_as,
    holds,
    is_float,
    is_natural,
    known_range,
    meeting_type,
    narrows,
    python_float,
)
from lanewise.frontend.handles import Handle
from lanewise.frontend.masks import Mask
from lanewise.frontend.problems import PathConflict, Refusal
from lanewise.frontend.values import (
    Function,
    Literal,
    Number,
    Numeric,
    OwnShape,
    RecordValue,
    Static,
    Text,
    Thing,
    Tuple,
    Unusable,
    WholeArray,
)
from lanewise.ir.types import i32, i64
from lanewise.ir.values import FALSE, TRUE, Operand, Value
from lanewise.records import dataclass


@dataclass(frozen=True)
class NumberShape:
    like: Number
    """An example of the result, whose operands mean nothing."""


@dataclass(frozen=True)
class PartsShape:
    like: Tuple | RecordValue
    parts: tuple[Shape, ...]


@dataclass(frozen=True)
class ArrayShape:
    like: ArrayView
    patterns: tuple[Pattern, ...]


@dataclass(frozen=True)
class MaskShape:
    width: int


@dataclass(frozen=True)
class Fixed:
    """The same compile-time value on every path, so there are no scalars to pass."""

    thing: Thing


Shape: TypeAlias = NumberShape | PartsShape | ArrayShape | MaskShape | OwnShape | Fixed


def parts_of(thing: Thing) -> tuple[Thing, ...]:
    if isinstance(thing, RecordValue):
        return tuple(thing.fields.values())
    return thing.items if isinstance(thing, Tuple) else ()


def with_parts(like: Tuple | RecordValue, parts: Sequence[Thing]) -> Thing:
    if isinstance(like, Tuple):
        return Tuple(tuple(parts))
    return RecordValue(like.record, dict(zip(like.fields, parts, strict=True)))


def common_shape(cx: Context, things: Sequence[Thing]) -> Shape:
    """Raises a `Refusal` if the values have no type in common."""
    first = things[0]
    if any(isinstance(thing, Unusable) for thing in things):
        raise Refusal
    if isinstance(first, WholeArray):
        return first.common_shape(cx, things)
    for other in things[1:]:
        if not _alike(first, other):
            cx.refuse_chosen_function(things)
            if isinstance(first, Handle) and first.describe() == other.describe():
                help = "merge the halves in the loop or the branch that splits them"
                predicate = "is a handle from another split, or to other lanes, on each path"
                raise PathConflict("unsupported", cx.span, predicate, help)
            chosen = all(isinstance(thing, Handle) for thing in things) or not isinstance(first, _PASSABLE)
            raise PathConflict(
                "unsupported" if chosen and type(first) is type(other) else "type-mismatch",
                cx.span,
                f"is {first.describe()} on one path and {other.describe()} on another",
                "handles, functions, types and strings cannot be chosen at run time" if chosen else "",
            )
    if isinstance(first, Numeric):
        return _number_shape(cx, [thing for thing in things if isinstance(thing, Numeric)])
    if isinstance(first, Tuple | RecordValue):
        return PartsShape(first, tuple(common_shape(cx, parts) for parts in zip(*map(parts_of, things), strict=True)))
    if isinstance(first, ArrayView):
        views = [thing for thing in things if isinstance(thing, ArrayView)]
        read_only_by = next((view.read_only_by for view in views if view.read_only_by), None)
        patterns = dict.fromkeys(window.pattern for view in views for window in view.windows)
        return ArrayShape(replace(first, read_only_by=read_only_by), tuple(patterns))
    if isinstance(first, Mask):
        return MaskShape(first.width)
    if isinstance(first, Handle | Static | Function | Cursor) or _is_plain_text(first):
        return Fixed(first)
    raise cx.refuse("unsupported", f"{first.describe()} cannot be carried out of a branch or a loop")


_PASSABLE = (Numeric, Tuple, RecordValue, ArrayView, Mask)


def _is_plain_text(thing: Thing) -> bool:
    return isinstance(thing, Text) and all(isinstance(part, str) for part in thing.parts)


def _alike(a: Thing, b: Thing) -> bool:
    match a, b:
        case Tuple(), Tuple():
            return len(a.items) == len(b.items)
        case RecordValue(), RecordValue():
            return a.record == b.record
        case ArrayView(), ArrayView():
            return a.element == b.element and len(a.shape) == len(b.shape)
        case Mask(), Mask():
            return a.width == b.width
        case Handle(), Handle():
            return a.is_like(b)
        case Text(), Text():
            return a.parts == b.parts
    return a == b or (isinstance(a, Numeric) and isinstance(b, Numeric))


def _number_shape(cx: Context, values: Sequence[Numeric]) -> Shape:
    first = values[0]
    if isinstance(first, Literal) and all(
        isinstance(v, Literal) and repr(v.value) == repr(first.value) for v in values
    ):
        return Fixed(first)
    return NumberShape(common_number(cx, values))


def common_number(cx: Context, values: Sequence[Numeric]) -> Number:
    """A number with the type in which `values` meet, and all else that is known of each of them."""
    scalar, within = meeting_type(cx, values), None
    adapts = scalar is None
    if scalar is None and any(map(is_float, values)):
        return python_float(Value(cx.python_float))
    if scalar is None:
        ranges = [found for value in values if (found := known_range(value)) is not None]
        if len(ranges) == len(values):
            within = min(low for low, _ in ranges), max(high for _, high in ranges)
        scalar = i32 if holds(i32, within) else i64
    bounds = {value.index_bound if isinstance(value, Number) else None for value in values}
    bound = bounds.pop() if len(bounds) == 1 else None
    natural, may_narrow = all(map(is_natural, values)), (adapts or scalar is i64) and narrows(values)
    return Number(Value(scalar), natural, within, adapts, bound, narrows=may_narrow)


def leaves(cx: Context, thing: Thing, shape: Shape) -> list[Operand]:
    """The scalars of `thing`, converted to the common type."""
    match shape:
        case NumberShape(like):
            assert isinstance(thing, Numeric)
            valid = thing.valid if isinstance(thing, Number) and like.index_bound else TRUE
            return [emit_as(cx, thing, like.type), valid]
        case PartsShape(_, parts):
            return [leaf for pair in zip(parts_of(thing), parts, strict=True) for leaf in leaves(cx, *pair)]
        case ArrayShape(_, patterns):
            assert isinstance(thing, ArrayView)
            found = [thing.valid, *thing.shape]
            for pattern in patterns:
                window = next((window for window in thing.windows if window.pattern == pattern), None)
                found += (window.when, *window.starts) if window else (FALSE, *[ZERO] * len(pattern.buffer.shape))
            return found
        case OwnShape():
            return shape.leaves(thing)
        case MaskShape():
            assert isinstance(thing, Mask)
            return [thing.bits, thing.members]
    return []


def rebuild(shape: Shape, operands: Iterator[Operand]) -> Thing:
    match shape:
        case NumberShape(like):
            return replace(like, operand=next(operands), valid=next(operands))
        case PartsShape(like, parts):
            return with_parts(like, [rebuild(part, operands) for part in parts])
        case ArrayShape(like, patterns):
            valid, lengths = next(operands), tuple(next(operands) for _ in like.shape)
            windows = []
            for pattern in patterns:
                when = next(operands)
                windows.append(Window(pattern, tuple(next(operands) for _ in pattern.buffer.shape), when))
            return replace(like, windows=tuple(windows), shape=lengths, valid=valid)
        case OwnShape():
            return shape.rebuild(operands)
        case MaskShape(width):
            return Mask(next(operands), next(operands), width)
    return shape.thing


def leaf_count(shape: Shape) -> int:
    match shape:
        case PartsShape(_, parts):
            return sum(map(leaf_count, parts))
        case OwnShape():
            return shape.leaf_count
        case ArrayShape(like, patterns):
            return 1 + len(like.shape) + sum(1 + len(pattern.buffer.shape) for pattern in patterns)
    return 0 if isinstance(shape, Fixed) else 2


def holds_whole_arrays(thing: Thing) -> bool:
    return isinstance(thing, WholeArray) or any(map(holds_whole_arrays, parts_of(thing)))


def is_in_place(shape: Shape) -> bool:
    if isinstance(shape, PartsShape):
        return all(map(is_in_place, shape.parts))
    return not isinstance(shape, OwnShape) or shape.is_in_place


def handles_in(thing: Thing) -> list[Handle]:
    return [thing] if isinstance(thing, Handle) else [h for part in parts_of(thing) for h in handles_in(part)]


def renew_handles(thing: Thing) -> Thing:
    if isinstance(thing, Tuple) and handles_in(thing):
        return Tuple(tuple(map(renew_handles, thing.items)))
    return thing.renewed() if isinstance(thing, Handle) else thing
