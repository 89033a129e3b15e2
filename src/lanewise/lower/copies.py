"""Lowers asynchronous copies: to plain stores, or to the pieces that a GPU copies with one instruction each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.analysis.addresses import Address, Addresses
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.effects import is_async
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, map_regions, rewrite
from lanewise.ir.values import TRUE, Operand, constant
from lanewise.ir.walk import walk
from lanewise.lower.simplify.dead_code import remove_dead_code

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
    """What fits no piece is stored at once."""
    pieces = _Pieces(kernel)
    return pieces.addresses.with_body(remove_dead_code(pieces.region(kernel.body)))


class _ScalarCopy(NamedTuple):
    """One asynchronous store, with the place that its value comes from."""

    store: n.Store
    source: n.Place
    addresses: tuple[Address, Address]

    def is_at(self, first: _ScalarCopy, distance: int) -> bool:
        places = (self.store.place, first.store.place), (self.source, first.source)
        return all((own.buffer, own.guard) == (start.buffer, start.guard) for own, start in places) and all(
            own.base == start.base and own.offset == start.offset + distance
            for own, start in zip(self.addresses, first.addresses, strict=True)
        )


class _Pieces:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.addresses = kernel, Addresses(kernel)
        self.loads: dict[Operand, n.Load] = {op.result: op for op in walk(kernel.body) if isinstance(op, n.Load)}

    def region(self, region: n.Region) -> n.Region:
        ops: list[n.Op] = []
        waiting: list[_ScalarCopy] = []
        for op in region.ops:
            if isinstance(op, n.Store) and op.is_async and (source := self.source_of(op)):
                waiting.append(_ScalarCopy(op, source, (self.addresses.of(op.place), self.addresses.of(source))))
                continue
            if not isinstance(op, n.Prim | n.Coordinate) and not (isinstance(op, n.Load) and self.may_pass(op)):
                ops += self.pieces(waiting)
                waiting = []
            ops.append(replace(op, is_async=False) if isinstance(op, n.Store) else map_regions(op, self.region))
        return n.Region((*ops, *self.pieces(waiting)), region.exit)

    def source_of(self, store: n.Store) -> n.Place | None:
        value = store.value
        while (prim := self.addresses.affine.definitions.get(value)) and prim.op == "bitcast":
            value = prim.args[0]
        if (load := self.loads.get(value)) is None or load.place.buffer.space != "global":
            return None
        return load.place if self.may_pass(load) else None

    def may_pass(self, load: n.Load) -> bool:
        """Whether what it reads stays the same until the wait. The simplifier may share a copy's load with others."""
        buffer = load.place.buffer
        return is_async(load) or not (buffer.writable or buffer.name in self.kernel.settings.aliased)

    def pieces(self, scalars: Sequence[_ScalarCopy]) -> Iterator[n.Op]:
        start = 0
        while start < len(scalars):
            size, count = self.widest(scalars[start : start + _SIZES[0]])
            if count:
                yield from self.piece(scalars[start : start + count], size)
            else:
                yield replace(scalars[start].store, is_async=False)
            start += count or 1

    def widest(self, scalars: Sequence[_ScalarCopy]) -> tuple[int, int]:
        """The bytes of the largest piece that starts with the first of `scalars`, and how many of them it takes."""
        first, ends = scalars[0], [0]
        for scalar in scalars:
            if not scalar.is_at(first, ends[-1]):
                break
            ends.append(ends[-1] + scalar.store.place.field.type.size)
        into = first.addresses[0]
        step = math.gcd(*into.indexed.terms.values())
        fitting = (size for size in _SIZES if size in ends and into.offset % math.gcd(size, step) == 0)
        return next(((size, ends.index(size)) for size in fitting), (0, 0))

    def piece(self, scalars: Sequence[_ScalarCopy], size: int) -> list[n.Op]:
        store, source, addresses = scalars[0]
        ends = list(zip((store.place.buffer, source.buffer), addresses, strict=True))
        known = math.gcd(*(math.gcd(self.addresses.alignment(buffer, at.indexed), at.offset) for buffer, at in ends))
        alignment = size if known >= size else min(at.size for at in addresses)
        for buffer, at in ends if known >= size else ():
            self.addresses.demand(buffer, at.indexed, size)
        if source.guard in (store.place.guard, TRUE):
            return [n.CopyAsync(store.span, store.place, replace(source, guard=store.place.guard), size, alignment)]
        # Where only the load's guard fails, the store is of zero.
        out = Builder(store.span)
        reads = out.prim("and", store.place.guard, source.guard)
        copy = n.CopyAsync(store.span, replace(store.place, guard=TRUE), replace(source, guard=TRUE), size, alignment)
        zeros = (n.Store(store.span, each.store.place, constant(each.store.value.type, 0)) for each in scalars)
        sides = n.Region((copy,), n.Yield(store.span)), n.Region(tuple(zeros), n.Yield(store.span))
        return [*out.ops, n.If(store.span, (), reads, *sides)]
