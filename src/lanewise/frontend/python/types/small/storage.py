"""The elements of a small array: their type, their values on the current path, and what else they may be."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from lanewise.diagnostics.diagnostic import Note
from lanewise.diagnostics.span import Span
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import Refusal
from lanewise.frontend.python.core.values import FrontValue, Literal, Number, Numeric
from lanewise.frontend.python.numbers.conversions import emit_as, implicitly, meeting_type, python_float, wider
from lanewise.ir.structured import OpenRegion
from lanewise.ir.types import Scalar, i64
from lanewise.ir.values import Buffer, Value

COPY_HELP = "make it an array of its own with `.copy()`, before the branch or the loop"
MemoryPart: TypeAlias = tuple[Buffer, Hashable]
"""A buffer, and which view of it. That is None where it is not known."""


@dataclass(frozen=True)
class Stale:
    """Stands for the contents of a storage once something that it may alias has changed, at `span`."""

    span: Span
    copied_by: str = ""
    """That of the storage which changed."""


Heap: TypeAlias = Mapping["Storage", "Sequence[Numeric] | Stale"]


@dataclass(eq=False, repr=False)
class Storage:
    initial: Sequence[Numeric]
    like: Numeric
    """An example of an element."""
    adapts: bool
    """It was made of numbers with no written type, so it takes the widest float type that is stored in it."""
    key: Hashable
    """Identifies it in every typing pass."""
    home: OpenRegion
    aliases: dict[Storage, None] = field(default_factory=dict)
    memory: dict[MemoryPart, None] = field(default_factory=dict)
    """The views of which it is a copy on some path."""
    copied_by: str = ""
    """What made it, such as `reshape`, if that may give a view in NumPy."""

    @staticmethod
    def of(cx: TypingContext, items: Sequence[Numeric], name: str = "") -> Storage:
        """`items` must have one type."""
        site = (cx.frames[-1].key if cx.frames else None, cx.span, cx.unrolled, name, len(items))
        like = items[0] if items else Literal(0.0)
        siblings = cx.storages.setdefault(site, [])
        siblings.append(made := Storage(items, like, not like.is_typed, (site, len(siblings)), cx.region))
        return made

    def read(self, cx: TypingContext) -> Sequence[Numeric]:
        heap: Heap = cx.region.heap
        items = heap.get(self, self.initial)
        if isinstance(items, Stale):
            if by := self.copied_by or items.copied_by:
                raise _no_view(cx, by, "a change to one does not reach the other", Note(items.span, "it changes here"))
            message = "on some paths this array is the same as another, which has changed since those paths met"
            raise cx.refuse("unsupported", message, COPY_HELP, [Note(items.span, "the other changes here")])
        if self.adapts and self.like.is_typed:
            return [as_element(cx, item, self.like) for item in items]
        return items

    def adapt(self, cx: TypingContext, values: Sequence[FrontValue]) -> None:
        """Takes the type that it needs for `values`, if it has no written one."""
        if self.adapts:
            self.like = settled(cx, self.like)
            for value in values:
                if isinstance(value, Number) and value.is_typed and value.is_float and self.like.is_float:
                    self.widen(value.type.computed)

    def accepted(self, cx: TypingContext, values: Sequence[FrontValue], destination: str) -> list[Numeric]:
        """`values` as elements of this array."""
        self.adapt(cx, values)
        like = self.like
        assert isinstance(like, Number)
        if self.adapts and not like.is_float and any(isinstance(v, Numeric) and v.is_float for v in values):
            help = "write its numbers as floats: `0.0` in place of `0`"
            raise cx.refuse("type-mismatch", f"{destination} is an integer, but this is a float", help)
        operands = [implicitly(cx, value, like.type, destination) for value in values]
        return [
            value if _is_like(value, like) else Number(operand, adapts=like.adapts)
            for value, operand in zip(values, operands, strict=True)
            if isinstance(value, Numeric)
        ]

    def widen(self, scalar: Scalar) -> None:
        so_far = self.like.type if isinstance(self.like, Number) and self.like.is_typed else scalar
        self.like = Number(Value(wider(so_far, scalar) or scalar))

    def write(self, cx: TypingContext, items: Sequence[Numeric]) -> None:
        if self.memory:
            name = next(iter(self.memory))[0].name
            if self.copied_by:
                raise _no_view(cx, self.copied_by, f"a change would not reach `{name}`")
            message = f"this array is a view of `{name}` on some paths and not on others, so it cannot be changed"
            raise cx.refuse("unsupported", message, COPY_HELP)
        cx.region.heap = {**cx.region.heap, **dict.fromkeys(self.aliases, Stale(cx.span, self.copied_by)), self: items}

    def may_alias_memory(self, cx: TypingContext, part: MemoryPart) -> None:
        self.memory[part] = None
        cx.copies_of.setdefault(part[0], {})[self] = None


def _no_view(cx: TypingContext, by: str, fault: str, *notes: Note) -> Refusal:
    message = f"{by} gave a copy of this array, where NumPy may give a view, so {fault}"
    help = "say so with `.copy()`, and assign the result back if the first array should change too"
    return cx.refuse("unsupported", message, help, notes)


def visible_storages(cx: TypingContext, keys: Sequence[Hashable]) -> Iterator[Storage]:
    for key in keys:
        assert isinstance(key, tuple)
        site, rank = key
        yield from (storage for storage in cx.storages.get(site, [])[rank : rank + 1] if storage.home.visible)


def outdate_copies(cx: TypingContext, buffer: Buffer) -> None:
    """Is called at each write to `buffer`."""
    shared = [other for other in cx.copies_of if cx.may_overlap(other, buffer)]
    if stale := [storage for other in shared for storage in cx.copies_of[other] if storage.home.visible]:
        cx.region.heap = {**cx.region.heap, **dict.fromkeys(stale, Stale(cx.span))}


def settled(cx: TypingContext, like: Numeric) -> Number:
    """The type of elements that change. Nothing is known of their values, so integers with no written type are i64."""
    if isinstance(like, Number) and like.is_typed:
        return Number(Value(like.type))
    return python_float(Value(cx.python_float)) if like.is_float else Number(Value(i64))


def _is_like(item: FrontValue, like: Numeric) -> bool:
    if isinstance(like, Number) and like.is_typed:
        return isinstance(item, Number) and item.is_typed and item.type is like.type
    return isinstance(item, Numeric) and not item.is_typed and item.is_float == like.is_float


def as_element(cx: TypingContext, item: Numeric, like: Numeric) -> Numeric:
    if _is_like(item, like):
        return item
    assert isinstance(like, Number)
    if isinstance(item, Literal) and like.adapts and like.is_float:
        emit_as(cx, item, like.type)
        return Literal(float(item.value))
    within = None if like.is_float or like.is_typed else item.known_range
    return Number(emit_as(cx, item, like.type), item.is_natural and not like.is_float, within, like.adapts)


def with_one_type(cx: TypingContext, values: Sequence[FrontValue]) -> list[Numeric]:
    """`values` in the type in which they meet. If none has a written type, nor have the results."""
    items = [value for value in values if isinstance(value, Numeric)]
    if len(items) < len(values):
        raise not_a_number(cx, next(value for value in values if not isinstance(value, Numeric)))
    if all(_is_like(item, items[0]) for item in items):
        return items
    if (scalar := meeting_type(cx, items)) is not None:
        like = Number(Value(scalar))
    else:
        like = Number(Value(cx.python_float if any(item.is_float for item in items) else i64), adapts=True)
    return [as_element(cx, item, like) for item in items]


def not_a_number(cx: TypingContext, value: FrontValue) -> Refusal:
    message = f"an array that a thread computes with holds numbers, not {value.describe()}"
    return cx.refuse("type-mismatch", message, "use a tuple, or work on one element at a time")
