"""The type that several values share where their paths meet.

The IR passes only scalars out of a region. So each value is converted to the common type and taken apart into scalars
by `leaves`, and `rebuild` makes one value again from the region's results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import PathConflict, Refusal
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    FunctionValue,
    JoinType,
    Literal,
    Number,
    Numeric,
    RecordValue,
    Static,
    StringValue,
    Tuple,
    Unusable,
    WholeArray,
    have_same_parts,
)
from lanewise.frontend.python.numbers.complex_numbers import as_complex
from lanewise.frontend.python.numbers.conversions import (
    common_number,
    emit_as,
)
from lanewise.frontend.python.types.data import has_arrays, in_registers
from lanewise.frontend.python.types.fragments import Fragment, demand_whole_warp
from lanewise.frontend.python.types.handles import Handle
from lanewise.frontend.python.types.masks import Mask
from lanewise.frontend.python.types.small.arrays import ComplexArray, KernelArray, SmallArray, from_elements, objects
from lanewise.frontend.python.types.small.joins import small_join_type
from lanewise.frontend.python.types.subscripts import ZERO
from lanewise.frontend.python.types.views import ArrayView, AxisMap, MultiIndex, Window
from lanewise.ir.types import Complex
from lanewise.ir.values import FALSE, TRUE, Operand


@dataclass(eq=False, repr=False)
class JoinedNumber(JoinType):
    like: Number
    """An example of the result, whose operands mean nothing."""
    leaf_count = 2

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        assert isinstance(value, Numeric)
        valid = value.valid if isinstance(value, Number) and self.like.index_bound else TRUE
        return [emit_as(cx, value, self.like.type), valid]

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        return replace(self.like, operand=next(operands), valid=next(operands))


@dataclass(eq=False, repr=False)
class JoinedParts(JoinType):
    like: FrontValue
    parts: tuple[JoinType, ...]

    def __post_init__(self) -> None:
        self.leaf_count = sum(part.leaf_count for part in self.parts)
        self.is_in_place = all(part.is_in_place for part in self.parts)

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        value = in_parts_like(cx, self.like, value)
        if isinstance(value, Fragment):
            demand_whole_warp(cx, value)
        return [leaf for joined, part in zip(self.parts, value.parts, strict=True) for leaf in joined.leaves(cx, part)]

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        return self.like.with_parts([part.rebuild(operands) for part in self.parts])


@dataclass(eq=False, repr=False)
class JoinedView(JoinType):
    like: ArrayView
    patterns: tuple[AxisMap, ...]

    def __post_init__(self) -> None:
        self.leaf_count = 1 + len(self.like.shape) + sum(1 + pattern.rank for pattern in self.patterns)

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        assert isinstance(value, ArrayView)
        found = [value.valid, *value.shape]
        for pattern in self.patterns:
            window = next((window for window in value.windows if window.pattern == pattern), None)
            found += (window.when, *window.starts) if window else (FALSE, *[ZERO] * pattern.rank)
        return found

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        valid, *lengths = islice(operands, 1 + len(self.like.shape))
        windows = []
        for pattern in self.patterns:
            when, *starts = islice(operands, 1 + pattern.rank)
            windows.append(Window(pattern, tuple(starts), when))
        return replace(self.like, windows=tuple(windows), shape=tuple(lengths), valid=valid)


@dataclass(eq=False, repr=False)
class JoinedMask(JoinType):
    width: int
    leaf_count = 2

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        assert isinstance(value, Mask)
        return [value.bits, value.members]

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        return Mask(next(operands), next(operands), self.width)


@dataclass(eq=False, repr=False)
class JoinedConstant(JoinType):
    """The same compile-time value on every path, so there are no scalars to pass."""

    value: FrontValue
    leaf_count = 0

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        return []

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        return self.value


def in_parts_like(cx: TypingContext, like: FrontValue, value: FrontValue) -> FrontValue:
    """`value` in the form that has the parts of `like`, if it has such a form."""
    if isinstance(like, ComplexArray):
        return as_complex_array(cx, value)
    if isinstance(like, ComplexValue):
        return as_complex(cx, value)
    return (cx.joinable_own(value) or in_registers(cx, value)) if has_arrays(value) else value


def as_complex_array(cx: TypingContext, value: FrontValue) -> FrontValue:
    if isinstance(value, ArrayView) and isinstance(value.element, Complex):
        return ComplexArray(value.field("real"), value.field("imag"))
    if isinstance(value, KernelArray) and not isinstance(value, ComplexArray):
        return from_elements(cx, objects([as_complex(cx, it) for it in value.elements(cx).flat], value.extents(cx)))
    return value


def join_type(cx: TypingContext, values: Sequence[FrontValue]) -> JoinType:
    """Raises a `Refusal` if the values have no type in common."""
    if like := next((it for it in values if isinstance(it, ComplexValue | ComplexArray) or has_arrays(it)), None):
        # Only the types matter here, so the conversions go into a region that is dropped.
        with cx.nested():
            values = [in_parts_like(cx, like, value) for value in values]
    first = values[0]
    if any(isinstance(value, Unusable) for value in values):
        raise Refusal
    if isinstance(first, WholeArray):
        return first.join_type(cx, values)
    if any(isinstance(value, SmallArray) for value in values):
        return small_join_type(cx, values)
    for other in values[1:]:
        if not _alike(first, other):
            cx.refuse_chosen_function(values)
            if isinstance(first, Handle) and first.describe() == other.describe():
                help = "merge the halves in the loop or the branch that splits them"
                predicate = "is a handle from another split, or to other lanes, on each path"
                raise PathConflict("unsupported", cx.span, predicate, help)
            chosen = all(isinstance(value, Handle) for value in values) or not isinstance(first, _PASSABLE)
            code = "unsupported" if chosen and type(first) is type(other) else "type-mismatch"
            predicate = f"is {first.describe()} on one path and {other.describe()} on another"
            help = "handles, functions, types and strings cannot be chosen at run time" if chosen else ""
            raise PathConflict(code, cx.span, predicate, help)
    if isinstance(first, Numeric):
        return _number_type(cx, [value for value in values if isinstance(value, Numeric)])
    if isinstance(first, Tuple | RecordValue | ComplexArray | Fragment):
        return JoinedParts(
            first, tuple(join_type(cx, parts) for parts in zip(*(value.parts for value in values), strict=True))
        )
    if isinstance(first, ArrayView):
        views = [value for value in values if isinstance(value, ArrayView)]
        for read in filter(None, (view.deferred for view in views)):
            read.give_up()
        read_only_by = next((view.read_only_by for view in views if view.read_only_by), None)
        patterns = dict.fromkeys(window.pattern for view in views for window in view.windows)
        return JoinedView(replace(first, read_only_by=read_only_by), tuple(patterns))
    if isinstance(first, Mask):
        return JoinedMask(first.width)
    if isinstance(first, Handle | Static | FunctionValue | MultiIndex) or _is_plain_text(first):
        return JoinedConstant(first)
    raise cx.refuse("unsupported", f"{first.describe()} cannot be carried out of a branch or a loop")


_PASSABLE = (Numeric, Tuple, RecordValue, KernelArray, Mask, Fragment)


def _is_plain_text(value: FrontValue) -> bool:
    return isinstance(value, StringValue) and all(isinstance(part, str) for part in value.message)


def _alike(a: FrontValue, b: FrontValue) -> bool:
    match a, b:
        case ArrayView(), ArrayView():
            return a.element == b.element and len(a.shape) == len(b.shape)
        case ComplexArray(), ComplexArray():
            return True
        case Fragment(), Fragment():
            return a.matrix == b.matrix and a.items[0].adapts == b.items[0].adapts
        case Mask(), Mask():
            return a.width == b.width
        case Handle(), Handle():
            return a.is_like(b)
        case StringValue(), StringValue():
            return a.message == b.message
        case RecordValue(), RecordValue() if _have_other_methods(a.record.struct, b.record.struct):
            return False
    return a == b or have_same_parts(a, b) or (isinstance(a, Numeric) and isinstance(b, Numeric))


def _have_other_methods(a: Any, b: Any) -> bool:
    """Two classes may declare equal records. A value can be of either only if that makes no difference."""
    return a is not b and None not in (a, b) and bool(a._helpers or b._helpers)


def _number_type(cx: TypingContext, values: Sequence[Numeric]) -> JoinType:
    first = values[0]
    if isinstance(first, Literal) and all(
        isinstance(v, Literal) and repr(v.value) == repr(first.value) for v in values
    ):
        return JoinedConstant(first)
    return JoinedNumber(common_number(cx, values))


def handles_in(value: FrontValue) -> list[Handle]:
    return [value] if isinstance(value, Handle) else [h for part in value.parts for h in handles_in(part)]


def renew_handles(value: FrontValue) -> FrontValue:
    if isinstance(value, Tuple) and handles_in(value):
        return Tuple(tuple(map(renew_handles, value.items)))
    return value.renewed() if isinstance(value, Handle) else value
