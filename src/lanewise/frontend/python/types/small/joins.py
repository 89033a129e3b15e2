"""Small arrays where paths meet: after a branch, and at the top of a loop."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any

import numpy as np

from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import PathConflict
from lanewise.frontend.python.core.values import ComplexValue, FrontValue, JoinedArray, Number, Numeric
from lanewise.frontend.python.numbers.conversions import common_number, emit_as
from lanewise.frontend.python.types.small.arrays import ComplexArray, KernelArray, RegisterArray, Shape, SmallArray
from lanewise.frontend.python.types.small.storage import Stale, Storage, not_a_number, settled, visible_storages
from lanewise.ir.structured import Edge, Join, OpenLoop
from lanewise.ir.types import Scalar
from lanewise.ir.values import Buffer, Operand, Value


@dataclass(eq=False)
class Meeting:
    """One place where paths meet."""

    name: str = ""
    """The variable that is being joined."""
    made: dict[Storage, list[KernelArray]] = field(default_factory=dict)
    """Each storage that has been made here, and what it is on each path."""


@dataclass(eq=False, repr=False)
class JoinedSmall(JoinedArray):
    cx: TypingContext
    like: Number
    shape: Shape
    adapts: bool
    read_only: str
    same: SmallArray | None = None
    """If it is this one array on every path, there are no scalars to pass: `merge_heaps` sees to its contents."""
    sources: list[KernelArray] = field(default_factory=list)
    learnt: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.leaf_count = 0 if self.same else math.prod(self.shape)

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        assert isinstance(value, KernelArray)
        self.sources.append(value)
        return [] if self.same else [emit_as(cx, item, self.like.type) for item in value.elements(cx).flat]

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        if self.same:
            return self.same
        cx, meeting = self.cx, self.cx.meeting or Meeting()
        items = [replace(self.like, operand=operand) for operand in islice(operands, self.leaf_count)]
        storage = Storage.of(cx, items, meeting.name)
        storage.adapts, storage.like = self.adapts, self.like
        for source in self.sources:
            for other in _storages_of(source):
                if other not in meeting.made:
                    _link(storage, other)
            for part in source.memory(cx):
                storage.may_alias_memory(cx, part)
        # Two arrays of one join are the same only if they are so on one path. After a swap, they are not.
        for sibling, sources in meeting.made.items():
            pairs = zip if len(sources) == len(self.sources) else product
            if any(_may_alias(*pair) for pair in pairs(sources, self.sources)):
                _link(storage, sibling)
        meeting.made[storage] = self.sources
        positions = np.arange(self.leaf_count).reshape(self.shape)
        return SmallArray(storage, positions, name=meeting.name or "array", read_only=self.read_only)

    def loosened(self, learnt: dict[object, Any]) -> JoinedSmall:
        cx = self.cx
        like = settled(cx, common_number(cx, [settled(cx, self.like), learnt.get("like", self.like)]))
        read_only, adapts = self.read_only or learnt.get("read_only", ""), self.adapts and like.is_float
        return JoinedSmall(cx, like, self.shape, adapts, read_only, learnt=learnt)

    def learn(self, needed: object) -> bool:
        assert isinstance(needed, JoinedSmall)
        like = settled(self.cx, needed.like)
        if (like.type, like.adapts, bool(needed.read_only)) == (self.like.type, self.like.adapts, bool(self.read_only)):
            return False
        self.learnt.update(like=like, read_only=needed.read_only)
        return True


def aliasing_copy(
    cx: TypingContext, array: KernelArray, items: Sequence[FrontValue], shape: Shape, by: str
) -> RegisterArray:
    """A new array of `items`, where NumPy might give a view of `array`. `by` is what makes it, for messages."""
    if items and isinstance(items[0], ComplexValue):
        sources = array.parts if isinstance(array, ComplexArray) else (array, array)
        real, imag = (aliasing_copy(cx, sources[k], [it.parts[k] for it in items], shape, by) for k in (0, 1))
        return ComplexArray(real, imag)
    copy = SmallArray.of(cx, items, shape, array.read_only if isinstance(array, SmallArray) else "")
    copy.storage.copied_by = by
    for other in _storages_of(array):
        _link(copy.storage, other)
    for buffer, _ in array.memory(cx):
        copy.storage.may_alias_memory(cx, (buffer, None))
    return copy


def _storages_of(array: KernelArray) -> list[Storage]:
    return [array.storage, *array.storage.aliases] if isinstance(array, SmallArray) else []


def _may_alias(a: KernelArray, b: KernelArray) -> bool:
    return isinstance(a, SmallArray) and a.storage in _storages_of(b)


def _link(a: Storage, b: Storage) -> None:
    a.aliases[b] = b.aliases[a] = None


def small_join_type(cx: TypingContext, values: Sequence[FrontValue]) -> JoinedSmall:
    """The type of arrays that are not all views of memory."""
    arrays = [value for value in values if isinstance(value, KernelArray)]
    if odd := [value for value in values if not isinstance(value, KernelArray)]:
        help = "start with an array too, such as `lw.zeros(3, f32)`" if isinstance(odd[0], Numeric) else ""
        predicate = f"is {odd[0].describe()} on one path and {arrays[0].describe()} on another"
        raise PathConflict("type-mismatch", cx.span, predicate, help)
    shape, *others = dict.fromkeys(array.extents(cx) for array in arrays)
    if others:
        raise PathConflict("size-mismatch", cx.span, f"has shape {shape} on one path and {others[0]} on another")
    small = [array for array in arrays if isinstance(array, SmallArray)]
    like = common_number(cx, [example for array in arrays for example in _examples(cx, array)])
    adapts = len(small) == len(arrays) and all(array.storage.adapts for array in small)
    read_only = next((array.read_only for array in small if array.read_only), "")
    same = None
    if len(small) == len(arrays) and len({array.identity for array in small}) == 1:
        if small[0].storage.home.visible and all(cx.visible(when) for when, _ in small[0].offsets):
            same = small[0]
    return JoinedSmall(cx, replace(like, index_bound=None), shape, adapts or like.adapts, read_only, same)


def _examples(cx: TypingContext, array: KernelArray) -> Sequence[Numeric]:
    if isinstance(array.element, Scalar):
        return [Number(Value(array.element))]
    if not isinstance(array, SmallArray):
        raise not_a_number(cx, array.elements(cx).flat[0])
    # An array of integers with no written type has never changed, so the range of its first values holds.
    return [array.storage.like] if array.storage.like.is_float or not array.storage.initial else array.storage.initial


def merge_heaps(cx: TypingContext, join: Join[FrontValue]) -> None:
    """Gives each array that has changed on some paths its contents after them."""
    heap: dict[Storage, Any] = {}
    regions = [edge.region for edge in join.edges]
    for storage in dict.fromkeys(storage for region in regions for storage in region.heap if storage.home.visible):
        found, before = [region.heap.get(storage) for region in regions], cx.region.heap.get(storage)
        if stale := [items for items in found if isinstance(items, Stale)]:
            heap[storage] = stale[0]
        elif all(items is before for items in found):
            heap[storage] = before
        else:
            like, columns = settled(cx, storage.like), []
            for region in regions:
                with cx.within(region):
                    columns.append([emit_as(cx, item, like.type) for item in storage.read(cx)])
            heap[storage] = [replace(like, operand=join.phi(row)) for row in zip(*columns, strict=True)]
    cx.region.heap = heap


@dataclass
class LoopEffects:
    """What earlier passes have learnt of the small arrays in one loop. Storages go by their keys."""

    changed: dict[Hashable, Number | Stale] = field(default_factory=dict)
    """The arrays from before the loop that it changes, and an example of an element."""
    aliases: dict[tuple[Hashable, Hashable], None] = field(default_factory=dict)
    """A variable's array at the top of an iteration, and an array or a buffer that it may be after the first one."""


class CarriedArrays:
    """Carries the contents of the arrays that a loop changes. Make it once the loop's variables have their arrays."""

    def __init__(self, cx: TypingContext, loop: OpenLoop[FrontValue], effects: LoopEffects, top: Meeting) -> None:
        self.cx, self.loop, self.effects, self.variables = cx, loop, effects, top.made
        self.params: dict[Storage, list[Number]] = {}
        self.heap = dict(cx.region.heap)
        self.leaked: dict[Storage, Sequence[Numeric] | Stale] = {}
        for storage in visible_storages(cx, list(effects.changed)):
            effect = effects.changed[storage.key]
            if isinstance(effect, Stale):
                self.heap[storage] = effect
            elif not isinstance(self.heap.get(storage), Stale):
                storage.adapt(cx, [effect])
                like = settled(cx, storage.like)
                first = [emit_as(cx, item, like.type) for item in storage.read(cx)]
                params = [replace(like, operand=loop.parameter(operand, Value(like.type))) for operand in first]
                self.heap[storage] = self.params[storage] = params
        for key, other in effects.aliases:
            for storage in visible_storages(cx, [key]):
                if isinstance(other, Buffer):
                    storage.may_alias_memory(cx, (other, None))
                for alias in () if isinstance(other, Buffer) else visible_storages(cx, [other]):
                    _link(storage, alias)

    def enter(self) -> None:
        """Is called at the start of the body."""
        self.cx.region.heap = self.heap
        for storage in self.variables:
            storage.home = self.cx.region

    def passed_by(self, edge: Edge[FrontValue]) -> list[Operand]:
        cx, passed = self.cx, []
        for storage, items in edge.region.heap.items():
            if storage.home.visible and items is not self.heap.get(storage):
                self._learn(storage, items)
        for storage, params in self.params.items():
            with cx.within(edge.region):
                is_stale = isinstance(edge.region.heap[storage], Stale)
                passed += [emit_as(cx, item, params[0].type) for item in (params if is_stale else storage.read(cx))]
        return passed

    def _learn(self, storage: Storage, items: Sequence[Numeric] | Stale) -> None:
        top, like = self.heap.get(storage), settled(self.cx, storage.like)
        if isinstance(top, Stale):
            return
        known = self.params[storage][0] if storage in self.params else None
        if isinstance(items, Stale) or known is None or (known.type, known.adapts) != (like.type, like.adapts):
            self.effects.changed[storage.key] = items if isinstance(items, Stale) else like
            self.leaked[storage], self.cx.outdated = items, True

    def learn_aliases(self) -> None:
        """Is called once the end of each iteration has passed its values."""
        for storage, own in self.variables.items():
            for path, source in enumerate(own[1:], 1):
                others = [other for other in _storages_of(source) if other.home.visible]
                for sibling, theirs in self.variables.items():
                    if sibling is not storage and any(_may_alias(source, s) for s in theirs[path : path + 1]):
                        others.append(sibling)
                found = [other.key for other in others if other not in storage.aliases]
                found += [part[0] for part in source.memory(self.cx) if part not in storage.memory]
                for other in found:
                    if (storage.key, other) not in self.effects.aliases:
                        self.effects.aliases[storage.key, other], self.cx.outdated = None, True

    def forget_entry(self) -> None:
        """After a loop that is known to run, a variable is only what an iteration has left in it."""
        for sources in self.variables.values():
            del sources[0]

    def leave(self) -> None:
        """Gives the arrays their contents after a `for`."""
        last = self.loop.last
        after = {storage: [replace(p, operand=last[p.operand]) for p in top] for storage, top in self.params.items()}
        # What this pass has only now learnt is passed on, so that the loops around learn it in the same pass.
        self.cx.region.heap = {**self.heap, **after, **self.leaked}
