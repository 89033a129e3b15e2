"""Carries arrays out of branches and round loops.

On the host an array is stored, and passes as its handles. Within a sweep it is copied to memory that belongs to the
join. A loop has two such places, and writes the one that its turn is not reading.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from lanewise.frontend.python.arrays.context import ArrayContext, Ties
from lanewise.frontend.python.arrays.lengths import are_equal
from lanewise.frontend.python.arrays.pull import Pull, extents_in, leaves_in, recast, reformed, sample_of
from lanewise.frontend.python.arrays.storage import Room, columns_of, new_buffer, owned, room_for, typed
from lanewise.frontend.python.core.errors import PathConflict
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import FrontValue, JoinedArray, Number, Tuple
from lanewise.frontend.python.types.join_types import JoinedNumber, join_type
from lanewise.ir.types import i64
from lanewise.ir.values import Constant, Operand, Value


def common_like(cx: ArrayContext, values: Sequence[FrontValue]) -> FrontValue:
    """A sample with the types in which they meet, and the lengths of the first."""
    first = values[0]
    if isinstance(first, Pull):
        arrays = [value for value in values if isinstance(value, Pull) and len(value.shape) == len(first.shape)]
        if len(arrays) < len(values):
            other = next(value for value in values if value not in arrays)
            predicate = f"is {first.describe()} on one path and {other.describe()} on another"
            raise PathConflict("type-mismatch", cx.span, predicate)
        return replace(first, like=common_like(cx, [array.like for array in arrays]), columns=None)
    tuples = [value.items for value in values if isinstance(value, Tuple)]
    if len(tuples) == len(values) and len(set(map(len, tuples))) == 1:
        return Tuple(tuple(common_like(cx, parts) for parts in zip(*tuples, strict=True)))
    shape = join_type(cx, values)
    return sample_of(cx, shape.like if isinstance(shape, JoinedNumber) else first)


def join_type_of_arrays(cx: ArrayContext, values: Sequence[FrontValue]) -> JoinedArray:
    like = common_like(cx, values)
    assert isinstance(like, Pull)
    return _Held(cx, typed(cx, like), [extents_in(value) for value in values])


class _Held(JoinedArray):
    """The leaves are a handle, or the number of a place, for each column, and then the lengths."""

    place_count = 1
    why = "a size that differs between the paths that meet here"

    def __init__(self, cx: ArrayContext, like: Pull, sources: Sequence[Sequence[Operand]]) -> None:
        self.cx, self.like, self.sources = cx, like, sources
        self.column_count = len(list(leaves_in(like)))
        self.leaf_count = self.column_count + len(sources[0])
        self.is_in_place = not cx.nest
        self.room: Room | None = None

    def leaves(self, value: FrontValue) -> list[Operand]:
        cx, extents = self.cx, [self.spelling(axis, extent) for axis, extent in enumerate(extents_in(value))]
        array = recast(cx, value, reformed(self.like, extents=iter(extents)))
        if self.is_in_place:
            return [*(cx.handles[column] for column in owned(cx, array).columns or ()), *extents]
        place = self.free_place()
        self.room_at(place, extents).fill(array)
        return [*[place] * self.column_count, *extents]

    def spelling(self, axis: int, extent: Operand) -> Operand:
        """One operand for all that are equal, so that a join sees which sizes stay and which go together."""
        spellings = self.cx.spellings.setdefault(poly_of(self.cx, extent), [])
        if extent not in spellings:
            spellings.append(extent)
        return next((each for each in spellings if self.cx.visible(each) and each in self.cx.naturals), extent)

    def free_place(self) -> Operand:
        return Constant(i64, 0)

    def room_at(self, place: Operand, extents: Sequence[Operand]) -> Room:
        if self.room is None:
            bounds = [Value(i64) for _ in extents]
            self.cx.adopt(bounds)
            self.cx.limits.update(zip(bounds, (("max", axis) for axis in zip(*self.sources, strict=True)), strict=True))
            self.room = room_for(self.cx, reformed(self.like, extents=iter(bounds)), [Constant(i64, self.place_count)])
        like = reformed(self.like, extents=iter(extents))
        return replace(self.room, like=like, prefix=(*self.room.prefix, place))

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        cx, handles = self.cx, list(islice(operands, self.column_count))
        extents = [self.named(axis, next(operands)) for axis in range(len(self.sources[0]))]
        if not self.is_in_place:
            return self.room_at(handles[0], extents).contents()
        like = reformed(self.like, extents=iter(extents))
        buffers = []
        for (element, shape), handle in zip(columns_of(like), handles, strict=True):
            assert isinstance(handle, Value)
            buffers.append(new_buffer(cx, element, shape, handle))
        return Room(cx, like, tuple(buffers)).contents()

    def named(self, axis: int, extent: Operand) -> Operand:
        if extent not in self.cx.naturals:
            self.cx.unknown_size(extent, self.why)
            self.cx.limits[extent] = ("max", [source[axis] for source in self.sources])
        return extent

    def loosened(self, learnt: dict[object, Any]) -> JoinedArray:
        return _Carried(self, learnt)

    def learn(self, needed: object) -> bool:
        return False


class _Carried(_Held):
    place_count = 2
    why = "a size that this loop changes"

    def __init__(self, entering: _Held, learnt: dict[object, Any]) -> None:
        cx, columns = entering.cx, iter(range(entering.column_count))

        def leaf(like: FrontValue) -> FrontValue:
            column = next(columns)
            if not isinstance(like, Number):
                return like
            own = i64 if like.adapts and like.type.is_integer else like.type
            scalar, adapts, narrows = learnt.get(("type", column), (own, like.adapts, like.narrows))
            bound = None if ("unbounded", column) in learnt else like.index_bound
            return Number(Value(scalar), bool(bound), None, adapts, bound, narrows=narrows)

        super().__init__(cx, reformed(entering.like, leaf), entering.sources)
        self.learnt = learnt
        self.ties = cx.ties.setdefault((cx.frame, cx.span, cx.unrolled), Ties())
        self.tops: list[list[Operand]] = []
        """What has been rebuilt: at the top of a turn, and then after the loop."""
        axes = list(enumerate(self.sources[0]))
        self.varying = [("varies", axis) in learnt for axis, _ in axes]
        self.groups = [(poly_of(cx, extent), learnt.get(("group", axis), ())) for axis, extent in axes]

    def spelling(self, axis: int, extent: Operand) -> Operand:
        cx, extent = self.cx, super().spelling(axis, extent)
        if not self.tops:
            return extent
        top = self.tops[0][self.column_count + axis]
        if not self.is_in_place and not self._fits(extent, [top, self.sources[0][axis]]):
            message = "within a `map`, a loop may shrink an array but not let it grow"
            help = "start from the largest size, or move the loop out of the `map`"
            cx.needs_host(cx.refuse("irregular-array", message, help))
        if not self.varying[axis]:
            if are_equal(cx, extent, top):
                return top
            self.learnt["varies", axis] = True
            return extent
        given = self.ties.given.setdefault((self.groups[axis], cx.region), [])
        if (poly := poly_of(cx, extent)) not in given:
            given.append(poly)
        if given.index(poly):
            self.learnt["group", axis] = (*self.groups[axis][1], given.index(poly))
            cx.outdated = True
        return extent

    def _fits(self, extent: Operand, bounds: Sequence[Operand]) -> bool:
        if any(are_equal(self.cx, extent, bound) for bound in bounds):
            return True
        op, parts = self.cx.limits.get(extent, ("", ()))
        return op == "max" and all(self._fits(part, bounds) for part in parts)

    def free_place(self) -> Operand:
        return self.cx.prim("sub", 1, self.tops[0][0]) if self.tops else Constant(i64, 0)

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        self.tops.append(list(islice(operands, self.leaf_count)))
        return super().rebuild(iter(self.tops[-1]))

    def named(self, axis: int, extent: Operand) -> Operand:
        if self.varying[axis]:
            extent = self.ties.leaders.setdefault((self.groups[axis], len(self.tops)), extent)
        return super().named(axis, extent)

    def learn(self, needed: object) -> bool:
        assert isinstance(needed, _Held)
        before = dict(self.learnt)
        for column, (assumed, found) in enumerate(zip(leaves_in(self.like), leaves_in(needed.like), strict=True)):
            if isinstance(assumed, Number) and isinstance(found, Number):
                # Integers that meet no type in a turn are i64s from then on. Python floats stay what they are.
                is_integer = found.type.is_integer
                now = i64 if found.adapts and is_integer else found.type, found.adapts and not is_integer, found.narrows
                if now != (assumed.type, assumed.adapts, assumed.narrows):
                    self.learnt["type", column] = now
                if assumed.index_bound is not None and found.index_bound is None:
                    self.learnt["unbounded", column] = True
        return self.learnt != before
