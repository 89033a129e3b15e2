"""Passes arrays out of branches, and from one iteration of a loop to the next.

An array crosses a join as its columns, followed by its lengths, which the types of the joined columns then name.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from lanewise.frontend.python.arrays.core.context import ArrayContext, LengthClasses
from lanewise.frontend.python.arrays.core.lengths import are_equal
from lanewise.frontend.python.arrays.core.tabulate import recast
from lanewise.frontend.python.arrays.core.values import (
    ArrayValue,
    column_types,
    extents_in,
    leaves_in,
    map_sample,
    sample_of,
    without_literals,
)
from lanewise.frontend.python.core.context import TypingContext
from lanewise.frontend.python.core.errors import PathConflict
from lanewise.frontend.python.core.sizes import poly_of
from lanewise.frontend.python.core.values import (
    ComplexValue,
    FrontValue,
    JoinedArray,
    JoinType,
    Number,
    RecordValue,
    Tuple,
    have_same_parts,
)
from lanewise.frontend.python.types.indices import without_bounds
from lanewise.frontend.python.types.join_types import JoinedNumber, JoinedParts, join_type
from lanewise.ir.types import i64
from lanewise.ir.values import Operand, Value


def common_like(cx: ArrayContext, values: Sequence[FrontValue]) -> FrontValue:
    """Gives a sample with the common types of `values`, and the lengths of the first."""
    first = values[0]
    if isinstance(first, ArrayValue):
        arrays = [value for value in values if isinstance(value, ArrayValue) and len(value.shape) == len(first.shape)]
        if len(arrays) < len(values):
            other = next(value for value in values if value not in arrays)
            predicate = f"is {first.describe()} on one path and {other.describe()} on another"
            raise PathConflict("type-mismatch", cx.span, predicate)
        return replace(first, like=common_like(cx, [array.like for array in arrays]), columns=())
    tuples = [value.items for value in values if isinstance(value, Tuple)]
    if len(tuples) == len(values) and len(set(map(len, tuples))) == 1:
        return Tuple(tuple(common_like(cx, parts) for parts in zip(*tuples, strict=True)))
    if (
        isinstance(first, RecordValue)
        and not isinstance(first, ComplexValue)
        and all(have_same_parts(first, it) for it in values)
    ):
        return first.with_parts(common_like(cx, parts) for parts in zip(*(it.parts for it in values), strict=True))
    return sample_of(cx, _example_of(join_type(cx, values), first))


def _example_of(joined: JoinType, first: FrontValue) -> FrontValue:
    if isinstance(joined, JoinedParts):
        return joined.like.with_parts(map(_example_of, joined.parts, joined.like.parts))
    return joined.like if isinstance(joined, JoinedNumber) else first


def join_type_of_arrays(cx: ArrayContext, values: Sequence[FrontValue]) -> JoinedArray:
    like = ArrayValue.of(common_like(cx, values))
    bases = frozenset().union(*(ArrayValue.of(value).bases for value in values))
    return _BranchArray(cx, replace(without_literals(cx, like), bases=bases))


class _BranchArray(JoinedArray):
    why = "a size that differs between the paths that meet here"

    def __init__(self, cx: ArrayContext, like: ArrayValue) -> None:
        self.cx, self.like, self.extents = cx, like, extents_in(like)
        self.column_count = len(list(leaves_in(like)))
        self.leaf_count = self.column_count + len(self.extents)
        self.is_in_place = not cx.nest
        self.given: set[Operand] = set()

    def leaves(self, _: TypingContext, value: FrontValue) -> list[Operand]:
        extents = [self.canonical_length(axis, extent) for axis, extent in enumerate(extents_in(value))]
        columns = recast(self.cx, value, map_sample(self.like, extents=iter(extents))).columns
        self.given.update(columns)
        return [*columns, *extents]

    def canonical_length(self, axis: int, extent: Operand) -> Operand:
        """Gives the same operand for all equal lengths, so that the join can tell which lengths differ by path."""
        equal_operands = self.cx.equal_operands.setdefault(poly_of(self.cx, extent), [])
        if extent not in equal_operands:
            equal_operands.append(extent)
        return next((each for each in equal_operands if self.cx.visible(each) and each in self.cx.naturals), extent)

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        columns = tuple(islice(operands, self.column_count))
        extents = [self.named(axis, next(operands)) for axis in range(len(self.extents))]
        like: ArrayValue = map_sample(self.like, extents=iter(extents))
        for column, joined in zip(columns, column_types(like), strict=True):
            # The join has made this value with the type of its first path.
            if isinstance(column, Value) and column not in self.given:
                column.type = joined
        return replace(like, columns=columns, span=self.cx.span, is_iota=False)

    def named(self, axis: int, extent: Operand) -> Operand:
        """Makes a joined length an unknown size, unless it was the same on every path."""
        if extent not in self.cx.naturals:
            self.cx.unknown_size(extent, self.why)
        return extent

    def loosened(self, learnt: dict[object, Any]) -> JoinedArray:
        return _LoopArray(self, learnt)

    def learn(self, needed: object) -> bool:
        return False


class _LoopArray(_BranchArray):
    """An array that a loop carries.

    Its types and lengths are first assumed not to change. What the body shows to be otherwise goes into `learnt`, for
    the next typing pass.
    """

    why = "a size that this loop changes"

    def __init__(self, entering: _BranchArray, learnt: dict[object, Any]) -> None:
        cx, columns = entering.cx, iter(range(entering.column_count))

        def leaf(like: FrontValue) -> FrontValue:
            column = next(columns)
            if isinstance(like, RecordValue) and not isinstance(like, ComplexValue):
                return without_bounds(like) if ("unbounded", column) in learnt else like
            if ("complex", column) in learnt:
                scalar, adapts = learnt["complex", column]
                return ComplexValue.of(*[Number(Value(scalar), adapts=adapts)] * 2)
            if not isinstance(like, Number):
                return like
            own = i64 if like.adapts and like.type.is_integer else like.type
            scalar, adapts, narrows = learnt.get(("type", column), (own, like.adapts, like.narrows))
            bound = None if ("unbounded", column) in learnt else like.index_bound
            return Number(Value(scalar), bool(bound), None, adapts, bound, narrows=narrows)

        bases = entering.like.bases.union(learnt.get("shared", ()))
        super().__init__(cx, replace(map_sample(entering.like, leaf), bases=bases))
        self.learnt = learnt
        self.length_classes = cx.length_classes.setdefault((cx.frame, cx.span, cx.unrolled), LengthClasses())
        self.rebuilt: list[list[Operand]] = []
        """The operands from which the array was rebuilt: first at the top of the body, then after the loop."""
        axes = list(enumerate(self.extents))
        self.varying = [("varies", axis) in learnt for axis, _ in axes]
        self.groups = [(poly_of(cx, extent), learnt.get(("group", axis), ())) for axis, extent in axes]

    def canonical_length(self, axis: int, extent: Operand) -> Operand:
        cx, extent = self.cx, super().canonical_length(axis, extent)
        if not self.rebuilt:
            return extent
        top = self.rebuilt[0][self.column_count + axis]
        if not self.varying[axis]:
            if are_equal(cx, extent, top):
                return top
            self.learnt["varies", axis] = True
            return extent
        given = self.length_classes.given.setdefault((self.groups[axis], cx.region), [])
        if (poly := poly_of(cx, extent)) not in given:
            given.append(poly)
        if given.index(poly):
            self.learnt["group", axis] = (*self.groups[axis][1], given.index(poly))
            cx.outdated = True
        return extent

    def leaves(self, cx: TypingContext, value: FrontValue) -> list[Operand]:
        pairs = zip(leaves_in(self.like), leaves_in(value), strict=True)
        if any(isinstance(own, Number) and isinstance(given, ComplexValue) for own, given in pairs):
            # It has turned complex, so this pass will be repeated.
            return self.rebuilt[0]
        if self.rebuilt:
            self._learn_sharing(ArrayValue.of(value).bases)
        return super().leaves(cx, value)

    def _learn_sharing(self, bases: frozenset[Hashable]) -> None:
        """Two variables that end an iteration as one array start the next as one."""
        passed = self.length_classes.passed.setdefault(self.cx.region, [])
        for other, others_bases in passed:
            own, theirs = (learnt.setdefault("shared", set()) for learnt in (self.learnt, other))
            if bases & others_bases and not own & theirs:
                own.add(token := object())
                theirs.add(token)
                self.cx.outdated = True
        passed.append((self.learnt, bases))

    def rebuild(self, operands: Iterator[Operand]) -> FrontValue:
        self.rebuilt.append(list(islice(operands, self.leaf_count)))
        return super().rebuild(iter(self.rebuilt[-1]))

    def named(self, axis: int, extent: Operand) -> Operand:
        if self.varying[axis]:
            extent = self.length_classes.representatives.setdefault((self.groups[axis], len(self.rebuilt)), extent)
        return super().named(axis, extent)

    def learn(self, needed: object) -> bool:
        assert isinstance(needed, _BranchArray)
        before = dict(self.learnt)
        for column, (assumed, found) in enumerate(zip(leaves_in(self.like), leaves_in(needed.like), strict=True)):
            if isinstance(assumed, Number) and isinstance(found, Number):
                # An untyped integer that the body gives no type becomes an i64. A Python float stays untyped.
                is_integer = found.type.is_integer
                now = i64 if found.adapts and is_integer else found.type, found.adapts and not is_integer, found.narrows
                if now != (assumed.type, assumed.adapts, assumed.narrows):
                    self.learnt["type", column] = now
                if assumed.index_bound is not None and found.index_bound is None:
                    self.learnt["unbounded", column] = True
            elif isinstance(found, ComplexValue) and isinstance(real := found.parts[0], Number):
                if not isinstance(assumed, ComplexValue) or (assumed.record, assumed.adapts) != (
                    found.record,
                    found.adapts,
                ):
                    self.learnt["complex", column] = real.type, real.adapts
            elif _bounds_in(assumed) != _bounds_in(found):
                self.learnt["unbounded", column] = True
        return self.learnt != before


def _bounds_in(like: FrontValue) -> list[object]:
    return [like.index_bound] if isinstance(like, Number) else [it for part in like.parts for it in _bounds_in(part)]
