"""Lowers asynchronous copies: to plain stores, or to the pieces that a GPU copies with one instruction each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.effects import is_async
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, map_regions, rewrite
from lanewise.ir.values import TRUE, Operand, constant
from lanewise.ir.walk import walk

_SIZES = (16, 8, 4)


def copy_at_once(kernel: Kernel) -> Kernel:
    def change(op: n.Op) -> Replacement | None:
        match op:
            case n.CommitCopies() | n.WaitCopies():
                return (), ()
            case n.Store(is_async=True):
                return [replace(op, is_async=False)], ()
            case n.Load(purpose="copy"):
                return [replace(op, purpose="")], [op.result]
        return None

    return replace(kernel, body=rewrite(kernel.body, change))


def copy_in_pieces(kernel: Kernel) -> Kernel:
    """What fits no piece is stored at once. The loads that are no longer used are left for the simplifier."""
    return replace(kernel, body=_Pieces(kernel).region(kernel.body))


class _Address(NamedTuple):
    row: Hashable
    """The buffer, the guard, and the indices along the axes whose strides come with the launch."""
    offset: Affine
    """In bytes."""


class _Scalar(NamedTuple):
    """One asynchronous store, with the place that its value comes from."""

    store: n.Store
    source: n.Place
    addresses: tuple[_Address, _Address]

    def is_at(self, first: _Scalar, distance: int) -> bool:
        pairs = zip(self.addresses, first.addresses, strict=True)
        return all(own.row == start.row and own.offset == start.offset + distance for own, start in pairs)


class _Pieces:
    def __init__(self, kernel: Kernel) -> None:
        ops = list(walk(kernel.body))
        self.kernel, self.affine = kernel, AffineAnalysis(ops)
        self.loads: dict[Operand, n.Load] = {op.result: op for op in ops if isinstance(op, n.Load)}

    def region(self, region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        waiting: list[_Scalar] = []
        for op in region.ops:
            if isinstance(op, n.Store) and op.is_async and (source := self.source_of(op)):
                waiting.append(_Scalar(op, source, (self.address(op.place), self.address(source))))
                continue
            if not isinstance(op, n.Prim | n.Coordinate) and not (isinstance(op, n.Load) and is_async(op)):
                ops += self.pieces(waiting)
                waiting = []
            ops.append(replace(op, is_async=False) if isinstance(op, n.Store) else map_regions(op, self.region))
        return n.Region((*ops, *self.pieces(waiting)), region.exit)

    def source_of(self, store: n.Store) -> n.Place | None:
        value = store.value
        while (prim := self.affine.definitions.get(value)) and prim.op == "bitcast":
            value = prim.args[0]
        if (load := self.loads.get(value)) is None or load.place.buffer.space != "global":
            return None
        # The simplifier may have put a plain load in the copy's place, whose element may change before the wait.
        may_change = load.place.buffer.writable or load.place.buffer.name in self.kernel.settings.aliased
        return load.place if is_async(load) or not may_change else None

    def address(self, place: n.Place) -> _Address:
        buffer, rank = place.buffer, len(place.buffer.shape)
        indices = [self.affine.of_index(index) for index in place.indices]
        if buffer.space == "global":
            strides = [buffer.element.size] if rank and buffer.name in self.kernel.layout.unit_stride else []
        else:
            strides = [buffer.element.size * math.prod(buffer.constant_shape[axis + 1 :]) for axis in range(rank)]
        leading = rank - len(strides)
        steps = zip(indices[leading:], [*strides, *(axis.stride for axis in place.field.axes)], strict=True)
        offset = sum((index * stride for index, stride in steps), Affine.of(place.field.offset))
        return _Address((buffer, place.guard, *indices[:leading]), offset)

    def pieces(self, scalars: Sequence[_Scalar]) -> Iterator[n.Op]:
        start = 0
        while start < len(scalars):
            size, count = self.widest(scalars[start : start + _SIZES[0]])
            if count:
                yield from self.piece(scalars[start : start + count], size)
            else:
                yield replace(scalars[start].store, is_async=False)
            start += count or 1

    def widest(self, scalars: Sequence[_Scalar]) -> tuple[int, int]:
        """The bytes of the largest piece that starts with the first of `scalars`, and how many of them it takes."""
        first, ends = scalars[0], [0]
        for scalar in scalars:
            if not scalar.is_at(first, ends[-1]):
                break
            ends.append(ends[-1] + scalar.store.place.field.type.size)
        offset = first.addresses[0].offset
        step = math.gcd(*(factor for atoms, factor in offset.terms.items() if atoms))
        fitting = (size for size in _SIZES if size in ends and offset.offset % math.gcd(size, step) == 0)
        return next(((size, ends.index(size)) for size in fitting), (0, 0))

    def piece(self, scalars: Sequence[_Scalar], size: int) -> list[n.Op]:
        store, source, _ = scalars[0]
        alignment = min(size, store.place.field.type.size, source.field.type.size)
        if source.guard in (store.place.guard, TRUE):
            return [n.CopyAsync(store.span, store.place, replace(source, guard=store.place.guard), size, alignment)]
        # Where only the load's guard fails, the store is of zero.
        out = Builder(store.span)
        reads = out.prim("and", store.place.guard, source.guard)
        copy = n.CopyAsync(store.span, replace(store.place, guard=TRUE), replace(source, guard=TRUE), size, alignment)
        zeros = (n.Store(store.span, each.store.place, constant(each.store.value.type, 0)) for each in scalars)
        sides = n.Region((copy,), n.Yield(store.span)), n.Region(tuple(zeros), n.Yield(store.span))
        return [*out.ops, n.If(store.span, (), reads, *sides)]
