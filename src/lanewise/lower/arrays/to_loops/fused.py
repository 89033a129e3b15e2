"""A map that has not been stored: its body is emitted wherever one of its elements is read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from lanewise.diagnostics.span import Span
from lanewise.ir.types import Element, Field
from lanewise.ir.values import FALSE, TRUE, Operand, constant
from lanewise.lower.arrays.to_loops.builder import LoopBuilder, NeedsHost
from lanewise.lower.arrays.to_loops.memory import copies_of, fits_in_registers, in_registers, may_store
from lanewise.lower.arrays.to_loops.pull import PullArray, Stored, guarded, scalar_in

Item = Operand | PullArray
Body = Callable[[Operand], Sequence[Sequence[Item]]]
"""Emits the body for an index. For each result, it gives a row or the scalars of an element."""


class FusedMap:
    def __init__(self, cx: LoopBuilder, span: Span, types: Sequence[tuple[Element, tuple[Operand, ...]]], body: Body):
        self.span, self.body = span, body
        self.is_on_host = not cx.nest
        self.is_being_stored = False
        self.results = [Fused(element, shape, self, position) for position, (element, shape) in enumerate(types)]

    def stored(self, cx: LoopBuilder) -> Sequence[PullArray] | None:
        return cx.known(self)  # type: ignore[no-any-return]

    def store(self, cx: LoopBuilder) -> None:
        """From now on, readers load the results. One that no memory can be found for stays fused."""
        if self.stored(cx):
            return
        self.is_being_stored = True
        try:
            with cx.overriding(span=self.span):
                if self.is_on_host:
                    with cx.on_host():
                        cx.remember(self, copies_of(cx, self.results))
                elif all(fits_in_registers(result.element, result.shape) for result in self.results):
                    cx.remember(self, [in_registers(cx, result) for result in self.results])
                elif may_store(cx, [extent for result in self.results for extent in result.shape]):
                    cx.remember(self, copies_of(cx, self.results))
        finally:
            self.is_being_stored = False

    def at(self, cx: LoopBuilder, index: Operand) -> Sequence[Sequence[Item]]:
        if (known := cx.known((self, index))) is not None:
            return known  # type: ignore[no-any-return]
        if not self.is_on_host or not cx.nest or self.is_being_stored:
            return cx.remember((self, index), self.body(index))
        try:
            with cx.nested() as attempt:
                found = self.body(index)
        except NeedsHost:
            self.store(cx)
            return [[it.row(cx, index)] if it.shape[1:] else it.scalars(cx, index) for it in self.stored(cx) or ()]
        cx.absorb(attempt)
        return cx.remember((self, index), found)

    def scalars_at(self, cx: LoopBuilder, index: Operand, guard: Operand) -> Sequence[Sequence[Operand]]:
        """As `at`, under a guard, and with nothing for a result that has rows."""
        parts: list[list[Operand]] = []

        def code() -> list[Operand]:
            parts.extend([it for it in items if not isinstance(it, PullArray)] for items in self.at(cx, index))
            return [scalar for part in parts for scalar in part]

        if (known := cx.known((self, index, guard))) is not None:
            return known  # type: ignore[no-any-return]
        values = iter(guarded(cx, guard, code))
        return cx.remember((self, index, guard), [[next(values) for _ in part] for part in parts])


@dataclass(frozen=True, eq=False)
class Fused(PullArray):
    """One result of a map."""

    map: FusedMap
    position: int

    def row(self, cx: LoopBuilder, index: Operand) -> PullArray:
        if stored := self.map.stored(cx):
            return stored[self.position].row(cx, index)
        (row,) = self.map.at(cx, index)[self.position]
        assert isinstance(row, PullArray)
        return row

    def scalar(self, cx: LoopBuilder, indices: Sequence[Operand], field: Field, guard: Operand = TRUE) -> Operand:
        if stored := self.map.stored(cx):
            return stored[self.position].scalar(cx, indices, field, guard)
        if guard == FALSE:
            return constant(field.type, 0)
        return scalar_in(cx, self.element, self.scalars(cx, indices[0], guard), field, indices[1:])

    def scalars(self, cx: LoopBuilder, index: Operand, guard: Operand = TRUE) -> list[Operand]:
        if self.map.stored(cx) or guard == FALSE:
            return super().scalars(cx, index, guard)
        return list(self.map.scalars_at(cx, index, guard)[self.position])

    @property
    def source(self) -> Hashable:
        return self.map

    def in_memory(self, cx: LoopBuilder) -> Stored | None:
        stored = self.map.stored(cx)
        return stored[self.position].in_memory(cx) if stored else None


def materialised(cx: LoopBuilder, arrays: Sequence[PullArray], keeps: Callable[[int, Stored], bool]) -> list[Stored]:
    """Gives each array in memory. One that is there already is copied unless `keeps` accepts it, by its position."""
    found = {k: it for k, array in enumerate(arrays) if (it := array.in_memory(cx)) is not None and keeps(k, it)}
    missing = [k for k in range(len(arrays)) if k not in found]
    maps = [array.map for k in missing if isinstance(array := arrays[k], Fused) and not array.map.is_being_stored]
    for each in maps:
        each.is_being_stored = not cx.nest
    try:
        found.update(zip(missing, copies_of(cx, [arrays[k] for k in missing]), strict=True))
    finally:
        for each in maps:
            each.is_being_stored = False
    return [found[k] for k in range(len(arrays))]
