"""Pull arrays: each emits the code for the element or the row at a given index."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.types import Element, Field, i64, scalars_of
from lanewise.ir.values import FALSE, TRUE, Buffer, Constant, Operand, Value, constant
from lanewise.lower.arrays.to_loops.builder import LoopBuilder

_MAX_GUARDED_OPERATIONS = 16
"""Up to this many, code runs whether or not its guard holds. With more, a branch is cheaper."""


@dataclass(frozen=True, eq=False)
class PullArray(ABC):
    element: Element
    shape: tuple[Operand, ...]

    @abstractmethod
    def row(self, cx: LoopBuilder, index: Operand) -> PullArray: ...

    @abstractmethod
    def scalar(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> Operand:
        """Reads a vector, as an `Index` does."""

    def scalars(self, cx: LoopBuilder, index: Operand, guard: Operand = TRUE) -> list[Operand]:
        """A whole element of a vector."""
        places = scalars_of(self.element)
        return [self.scalar(cx, (index, *(Constant(i64, k) for k in at)), field, guard) for field, at in places]

    def guarded_row(self, cx: LoopBuilder, index: Operand, guard: Operand) -> PullArray:
        return self.row(cx, index) if guard == TRUE else GuardedRow(self.element, self.shape[1:], self, (index,), guard)

    @property
    def source(self) -> Hashable:
        """The arrays of one source are computed together, so they are best stored by one loop."""
        return self

    def in_memory(self, cx: LoopBuilder) -> Stored | None:
        return None


class Offset(NamedTuple):
    """Where one iteration's part of a buffer starts, along one of its axes."""

    axis: int
    start: Operand


@dataclass(frozen=True, eq=False)
class Stored(PullArray):
    buffer: Buffer
    prefix: tuple[Operand, ...] = ()
    """The indices on the buffer's leading axes, which select this array."""
    offset: Offset | None = None
    is_owner: bool = True
    """False for an argument or a row, which may not be overwritten or returned."""

    def place(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> n.Place:
        full = [*self.prefix, *indices]
        if self.offset is not None:
            full[self.offset.axis] = cx.prim("add", self.offset.start, full[self.offset.axis])
        return n.Place(self.buffer, tuple(full), field, guard)

    def row(self, cx: LoopBuilder, index: Operand) -> Stored:
        made = replace(self, shape=self.shape[1:], prefix=(*self.prefix, index), is_owner=False)
        return cx.known((self, index)) or cx.remember((self, index), made)

    def scalar(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> Operand:
        if guard == FALSE:
            return constant(field.type, 0)
        key = (self, tuple(indices), field, guard)
        return cx.known(key) or cx.remember(key, cx.load(self.place(cx, indices, field, guard)))

    def put(self, cx: LoopBuilder, index: Operand, scalars: Sequence[Operand]) -> None:
        """Stores one element of a vector."""
        for (field, at), scalar in zip(scalars_of(self.element), scalars, strict=True):
            place = self.place(cx, (index, *(Constant(i64, k) for k in at)), field)
            cx.add(n.Store(cx.span, place, cx.convert(scalar, field.type)))

    def renewed(self) -> Stored:
        """The same memory once it has been changed, from which no earlier load is reused."""
        return replace(self)

    def in_memory(self, cx: LoopBuilder) -> Stored:
        return self


@dataclass(frozen=True, eq=False)
class GuardedRow(PullArray):
    """A row that exists only where `guard` holds. It is taken anew for each element, under that guard."""

    whole: PullArray
    prefix: tuple[Operand, ...]
    guard: Operand

    def row(self, cx: LoopBuilder, index: Operand) -> PullArray:
        return replace(self, shape=self.shape[1:], prefix=(*self.prefix, index))

    def scalar(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> Operand:
        def read() -> list[Operand]:
            vector = self.whole
            for index in self.prefix:
                vector = vector.row(cx, index)
            return [vector.scalar(cx, indices, field)]

        both = cx.prim("and", self.guard, guard)
        return constant(field.type, 0) if both == FALSE else guarded(cx, both, read)[0]


@dataclass(frozen=True, eq=False)
class Registers(PullArray):
    """A small array of constant shape, as its scalars in the order of memory."""

    values: tuple[Operand, ...]

    def row(self, cx: LoopBuilder, index: Operand) -> Registers:
        length = self.shape[0]
        assert isinstance(length, Constant)
        step = len(self.values) // int(length.value)
        row = tuple(chosen(cx, index, self.values[first::step]) for first in range(step))
        return Registers(self.element, self.shape[1:], row)

    def scalar(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> Operand:
        found = scalar_in(cx, self.element, self.row(cx, indices[0]).values, field, indices[1:])
        return cx.prim("select", guard, found, constant(field.type, 0))


def chosen(cx: LoopBuilder, index: Operand, among: Sequence[Operand]) -> Operand:
    if isinstance(index, Constant):
        return among[min(max(int(index.value), 0), len(among) - 1)]
    found = among[0]
    for position, other in enumerate(among[1:], 1):
        found = cx.prim("select", cx.prim("eq", index, position), other, found)
    return found


def scalar_in(
    cx: LoopBuilder, element: Element, scalars: Sequence[Operand], field: Field, indices: Sequence[Operand]
) -> Operand:
    """Takes a field from the scalars of an element. `indices` are those along the field's own axes."""
    among = [scalar for scalar, (own, _) in zip(scalars, scalars_of(element), strict=True) if own == field]
    position: Operand = Constant(i64, 0)
    for index, axis in zip(indices, field.axes, strict=True):
        position = cx.prim("add", cx.prim("mul", position, axis.extent), index)
    return chosen(cx, position, among)


def guarded(cx: LoopBuilder, guard: Operand, code: Callable[[], Sequence[Operand]]) -> Sequence[Operand]:
    """Gives what `code` does where `guard` holds, and zeros elsewhere.

    Arithmetic cannot fail, so if there is only a little of that and loads, guards on the loads are enough.
    """
    if guard == TRUE:
        return code()
    span = cx.span
    with cx.nested() as region:
        values = tuple(code())
    zeros = tuple(constant(value.type, 0) for value in values)
    ops = [op for op in region.items if isinstance(op, n.Prim | n.Load)]
    if len(ops) < len(region.items) or len(ops) > _MAX_GUARDED_OPERATIONS:
        results, otherwise = tuple(Value(value.type) for value in values), n.Region((), n.Yield(span, zeros))
        cx.add_later(
            lambda: n.If(span, results, guard, n.Region(region.finish_ops(), n.Yield(span, values)), otherwise), results
        )
        return results
    # The region stays closed, so that no later read reuses a guarded load.
    loaded: set[Operand] = set()
    for op in ops:
        if isinstance(op, n.Load):
            op = replace(op, place=replace(op.place, guard=cx.prim("and", op.place.guard, guard)))
            loaded.add(op.result)
        cx.add(op)
    return [it if it in loaded else cx.prim("select", guard, it, zero) for it, zero in zip(values, zeros, strict=True)]
