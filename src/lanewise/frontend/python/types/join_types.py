"""The type that several values share where their paths meet.

The IR passes only scalars out of a region. So each value is converted to the common type and taken apart into scalars
by `leaves`, and `rebuild` makes one value again from the region's results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import PathConflict, Refusal
from lanewise.frontend.python.core.values import (
    FrontValue,
    FunctionValue,
    JoinedArray,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    StringValue,
    Tuple,
    Unusable,
    WholeArray,
)
from lanewise.frontend.python.numbers.conversions import (
    emit_as,
    holds,
    is_float,
    is_natural,
    known_range,
    meeting_type,
    narrows,
    python_float,
)
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.masks import Mask
from lanewise.frontend.python.types.views import ZERO, ArrayView, AxisMap, MultiIndex, Window
from lanewise.ir.types import i32, i64
from lanewise.ir.values import FALSE, TRUE, Operand, Value


@dataclass(frozen=True)
class JoinedNumber:
    like: Number
    """An example of the result, whose operands mean nothing."""


@dataclass(frozen=True)
class JoinedParts:
    like: Tuple | RecordValue
    parts: tuple[JoinType, ...]


@dataclass(frozen=True)
class JoinedView:
    like: ArrayView
    patterns: tuple[AxisMap, ...]


@dataclass(frozen=True)
class JoinedMask:
    width: int


@dataclass(frozen=True)
class JoinedConstant:
    """The same compile-time value on every path, so there are no scalars to pass."""

    thing: FrontValue


JoinType: TypeAlias = JoinedNumber | JoinedParts | JoinedView | JoinedMask | JoinedArray | JoinedConstant


def parts_of(value: FrontValue) -> tuple[FrontValue, ...]:
    if isinstance(value, RecordValue):
        return tuple(value.fields.values())
    return value.items if isinstance(value, Tuple) else ()


def with_parts(like: Tuple | RecordValue, parts: Sequence[FrontValue]) -> FrontValue:
    if isinstance(like, Tuple):
        return Tuple(tuple(parts))
    return RecordValue(like.record, dict(zip(like.fields, parts, strict=True)))


def join_type(cx: TypingContext, values: Sequence[FrontValue]) -> JoinType:
    """Raises a `Refusal` if the values have no type in common."""
    first = values[0]
    if any(isinstance(value, Unusable) for value in values):
        raise Refusal
    if isinstance(first, WholeArray):
        return first.join_type(cx, values)
    for other in values[1:]:
        if not _alike(first, other):
            cx.refuse_chosen_function(values)
            if isinstance(first, Handle) and first.describe() == other.describe():
                help = "merge the halves in the loop or the branch that splits them"
                predicate = "is a handle from another split, or to other lanes, on each path"
                raise PathConflict("unsupported", cx.span, predicate, help)
            chosen = all(isinstance(value, Handle) for value in values) or not isinstance(first, _PASSABLE)
            raise PathConflict(
                "unsupported" if chosen and type(first) is type(other) else "type-mismatch",
                cx.span,
                f"is {first.describe()} on one path and {other.describe()} on another",
                "handles, functions, types and strings cannot be chosen at run time" if chosen else "",
            )
    if isinstance(first, Numeric):
        return _number_type(cx, [value for value in values if isinstance(value, Numeric)])
    if isinstance(first, Tuple | RecordValue):
        return JoinedParts(first, tuple(join_type(cx, parts) for parts in zip(*map(parts_of, values), strict=True)))
    if isinstance(first, ArrayView):
        views = [value for value in values if isinstance(value, ArrayView)]
        read_only_by = next((view.read_only_by for view in views if view.read_only_by), None)
        patterns = dict.fromkeys(window.pattern for view in views for window in view.windows)
        return JoinedView(replace(first, read_only_by=read_only_by), tuple(patterns))
    if isinstance(first, Mask):
        return JoinedMask(first.width)
    if isinstance(first, Handle | Static | FunctionValue | MultiIndex) or _is_plain_text(first):
        return JoinedConstant(first)
    raise cx.refuse("unsupported", f"{first.describe()} cannot be carried out of a branch or a loop")


_PASSABLE = (Numeric, Tuple, RecordValue, ArrayView, Mask)


def _is_plain_text(value: FrontValue) -> bool:
    return isinstance(value, StringValue) and all(isinstance(part, str) for part in value.parts)


def _alike(a: FrontValue, b: FrontValue) -> bool:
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
        case StringValue(), StringValue():
            return a.parts == b.parts
    return a == b or (isinstance(a, Numeric) and isinstance(b, Numeric))


def _number_type(cx: TypingContext, values: Sequence[Numeric]) -> JoinType:
    first = values[0]
    if isinstance(first, Literal) and all(
        isinstance(v, Literal) and repr(v.value) == repr(first.value) for v in values
    ):
        return JoinedConstant(first)
    return JoinedNumber(common_number(cx, values))


def common_number(cx: TypingContext, values: Sequence[Numeric]) -> Number:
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


def leaves(cx: TypingContext, value: FrontValue, joined: JoinType) -> list[Operand]:
    """The scalars of `value`, converted to the common type."""
    match joined:
        case JoinedNumber(like):
            assert isinstance(value, Numeric)
            valid = value.valid if isinstance(value, Number) and like.index_bound else TRUE
            return [emit_as(cx, value, like.type), valid]
        case JoinedParts(_, parts):
            return [leaf for pair in zip(parts_of(value), parts, strict=True) for leaf in leaves(cx, *pair)]
        case JoinedView(_, patterns):
            assert isinstance(value, ArrayView)
            found = [value.valid, *value.shape]
            for pattern in patterns:
                window = next((window for window in value.windows if window.pattern == pattern), None)
                found += (window.when, *window.starts) if window else (FALSE, *[ZERO] * len(pattern.buffer.shape))
            return found
        case JoinedArray():
            return joined.leaves(value)
        case JoinedMask():
            assert isinstance(value, Mask)
            return [value.bits, value.members]
    return []


def rebuild(joined: JoinType, operands: Iterator[Operand]) -> FrontValue:
    match joined:
        case JoinedNumber(like):
            return replace(like, operand=next(operands), valid=next(operands))
        case JoinedParts(like, parts):
            return with_parts(like, [rebuild(part, operands) for part in parts])
        case JoinedView(like, patterns):
            valid, lengths = next(operands), tuple(next(operands) for _ in like.shape)
            windows = []
            for pattern in patterns:
                when = next(operands)
                windows.append(Window(pattern, tuple(next(operands) for _ in pattern.buffer.shape), when))
            return replace(like, windows=tuple(windows), shape=lengths, valid=valid)
        case JoinedArray():
            return joined.rebuild(operands)
        case JoinedMask(width):
            return Mask(next(operands), next(operands), width)
    return joined.thing


def leaf_count(joined: JoinType) -> int:
    match joined:
        case JoinedParts(_, parts):
            return sum(map(leaf_count, parts))
        case JoinedArray():
            return joined.leaf_count
        case JoinedView(like, patterns):
            return 1 + len(like.shape) + sum(1 + len(pattern.buffer.shape) for pattern in patterns)
    return 0 if isinstance(joined, JoinedConstant) else 2


def holds_whole_arrays(value: FrontValue) -> bool:
    return isinstance(value, WholeArray) or any(map(holds_whole_arrays, parts_of(value)))


def is_in_place(joined: JoinType) -> bool:
    if isinstance(joined, JoinedParts):
        return all(map(is_in_place, joined.parts))
    return not isinstance(joined, JoinedArray) or joined.is_in_place


def handles_in(value: FrontValue) -> list[Handle]:
    return [value] if isinstance(value, Handle) else [h for part in parts_of(value) for h in handles_in(part)]


def renew_handles(value: FrontValue) -> FrontValue:
    if isinstance(value, Tuple) and handles_in(value):
        return Tuple(tuple(map(renew_handles, value.items)))
    return value.renewed() if isinstance(value, Handle) else value
