"""Finds the loads, or the stores, with which one thread touches adjacent elements and which may be done together.

Only dependences within a thread matter. Between threads, accesses are ordered only by an operation that orders memory,
and no group spans one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from lanewise.codegen.llvm.memory.addresses import Addresses
from lanewise.codegen.llvm.memory.interleaved.shuffles import SEGMENT_BYTES
from lanewise.ir import nodes as n
from lanewise.ir.values import TRUE, Buffer

_MAX_CONSTANT = 1 << 24
_MAX_OPEN_CHAINS = 64
"""This keeps the search linear in the length of a region."""


@dataclass(frozen=True, eq=False)
class InterleaveGroup:
    members: list[n.Load | n.Store]
    """In program order."""
    positions: dict[int, int]
    """For each member, by id: how many elements its address lies beyond the lowest."""
    count: int
    """The number of adjacent elements. Together they take at most `SEGMENT_BYTES`."""


@dataclass(eq=False, repr=False)
class _Chain:
    """Accesses of one kind whose addresses are `base` plus a constant, and which may be reordered among themselves."""

    buffer: Buffer
    base: Hashable
    writes: bool
    limit: int
    """The most bytes in a group. Where the next lane's elements begin, another group does."""
    accesses: list[tuple[int, n.Load | n.Store]] = field(default_factory=list)
    """Each with its offset in bytes."""
    written: set[int] = field(default_factory=set)
    """The offsets whose stores may be done after the chain's first access."""

    def groups(self) -> Iterator[InterleaveGroup]:
        size = self.accesses[0][1].place.field.type.size
        starts: dict[int, int] = {}
        for offset in sorted({offset for offset, _ in self.accesses}):
            start = starts.get(offset - size, offset)
            starts[offset] = start if offset - start < self.limit else offset
        pieces: dict[int, list[tuple[int, n.Load | n.Store]]] = {}
        for offset, op in self.accesses:
            pieces.setdefault(starts[offset], []).append(((offset - starts[offset]) // size, op))
        for piece in pieces.values():
            if last := max(position for position, _ in piece):
                yield InterleaveGroup([op for _, op in piece], {id(op): at for at, op in piece}, last + 1)


class GroupFinder:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.structure = addresses, addresses.structure
        self.passed = {TRUE, *(op.result for op in self.structure.ops if isinstance(op, n.Check))}
        """The guards that are always true, provided that a failed check ends the launch."""
        self.chains: list[_Chain] = []
        self.open: dict[Hashable, _Chain] = {}

    def stretches(self, ops: Sequence[n.Op]) -> Iterator[Sequence[n.Op]]:
        """Splits `ops`, which run one after another, at each operation that no access may be moved across."""
        first = 0
        for position, op in enumerate(ops):
            is_handled = isinstance(op, n.Load | n.Store | n.Check)
            if not (is_handled or all(map(_may_be_crossed, self.structure.within(op)))):
                yield ops[first:position]
                first = position + 1
        yield ops[first:]

    def groups_in(self, ops: Sequence[n.Op]) -> list[InterleaveGroup]:
        """The groups in one stretch."""
        self.chains, self.open = [], {}
        for op in ops:
            if isinstance(op, n.Load | n.Store):
                if op.place.buffer.space != "local":
                    self._add(op)
            elif isinstance(op, n.Check):
                # A store that precedes a failed check still happens.
                self.open = {key: chain for key, chain in self.open.items() if not chain.writes}
        return [group for chain in self.chains for group in chain.groups()]

    def _add(self, op: n.Load | n.Store) -> None:
        place, writes = op.place, isinstance(op, n.Store)
        base, offset = self._address(place)
        key = writes, base, place.field.type, place.guard
        for other, chain in list(self.open.items()):
            if not self._may_overlap(chain.buffer, place.buffer):
                continue
            if chain.base != base:
                ends = writes or chain.writes
            else:
                ends = offset in chain.written and (chain.writes or other == key)
            if ends:
                del self.open[other]
            elif writes and not chain.writes:
                chain.written.add(offset)
        if place.guard not in self.passed:
            return
        if key not in self.open:
            if len(self.open) == _MAX_OPEN_CHAINS:
                del self.open[next(iter(self.open))]
            delayed = {
                at for chain in self.open.values() if chain.writes and chain.base == base for at in chain.written
            }
            self.open[key] = _Chain(place.buffer, base, writes, self._limit(place), written=delayed)
            self.chains.append(self.open[key])
        self.open[key].accesses.append((offset, op))
        if writes:
            self.open[key].written.add(offset)

    def _limit(self, place: n.Place) -> int:
        lockstep = self.addresses.warp.lockstep
        form = lockstep.form(place.indices[-1]) if place.indices and self.addresses.is_dense(place) else None
        if form is None or form.step is None or form.step < 2 or not lockstep.is_uniform(*place.indices[:-1]):
            return SEGMENT_BYTES
        return min(form.step * place.field.type.size, SEGMENT_BYTES)

    def _may_overlap(self, a: Buffer, b: Buffer) -> bool:
        return a is b or {a.name, b.name} <= self.addresses.aliased

    def _address(self, place: n.Place) -> tuple[Hashable, int]:
        """Splits an address into a part that is known only at run time, and a constant number of bytes."""
        storage, offset = self.addresses.storage_of(place), place.field.offset
        base: list[Hashable] = [place.buffer]
        for index, stride in zip(place.indices, storage.strides, strict=True):
            form = self.structure.affine.of_index(index)
            if isinstance(stride, int) and abs(form.offset) < _MAX_CONSTANT:
                offset, form = offset + form.offset * stride * storage.unit, form - form.offset
            base.append((index.type, form))
        return tuple(base), offset


def _may_be_crossed(op: n.Op) -> bool:
    """Whether `op` touches no memory that threads share, and the same lanes are active before and after it."""
    match op:
        case n.If():
            return isinstance(op.then.exit, n.Yield) and isinstance(op.otherwise.exit, n.Yield)
        case n.Prim(op="floordiv" | "mod"):
            # What follows a division may be emitted for one row of lanes at a time.
            return False
    return isinstance(op, n.Prim | n.Coordinate | n.Clear)
