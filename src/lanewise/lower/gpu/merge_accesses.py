"""Merges a thread's accesses to adjacent scalars into aligned ones of 4, 8 or 16 bytes.

Loads move up to the first of their group. Then stores move down to the last of theirs. Neither passes an access that
may touch the same bytes, an operation that orders memory, or an exit. Another thread could tell only by a race.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from lanewise.analysis.addresses import Address, Addresses
from lanewise.ir import nodes as n
from lanewise.ir.effects import effects_of, orders_memory
from lanewise.ir.exits import jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Buffer, Operand
from lanewise.ir.walk import walk_ops
from lanewise.lower.simplify.dead_code import remove_dead_code

_NARROWEST = 4
_MAX_OPEN = 128
"""The most groups that wait for further members, which keeps the time linear."""


class Member(NamedTuple):
    position: int
    op: n.Load | n.Store
    address: Address


def merge_accesses(kernel: Kernel) -> Kernel:
    addresses, merged = Addresses(kernel), list[n.WideAccess]()

    def visit(region: n.Region) -> n.Region:
        ops = [map_regions(op, visit) for op in region.ops]
        for kind in (n.Load, n.Store):
            changes: dict[int, list[n.Op]] = {}
            for members in groups_in(ops, kind, addresses):
                anchor = (min if kind is n.Load else max)(members, key=lambda member: member.position)
                distinct = _distinct(members)
                merged.append(_wide(list(distinct.values()), anchor))
                addresses.demand(anchor.op.place.buffer, anchor.address.indexed, merged[-1].size)
                changes |= {it.position: _repeated(it.op, distinct[it.address.offset].op) for it in members}
                changes[anchor.position] = [merged[-1]]
            ops = [new for position, op in enumerate(ops) for new in changes.get(position, [op])]
        return n.Region(tuple(ops), region.exit)

    body = visit(kernel.body)
    return addresses.with_body(remove_dead_code(body)) if merged else kernel


def _distinct(members: Sequence[Member]) -> dict[int, Member]:
    """The first at each offset. Only a load can repeat another."""
    found: dict[int, Member] = {}
    for member in members:
        found.setdefault(member.address.offset, member)
    return found


def _repeated(op: n.Load | n.Store, first: n.Load | n.Store) -> list[n.Op]:
    if op is not first and isinstance(op, n.Load) and isinstance(first, n.Load):
        return [n.Prim(op.span, op.result, "convert", (first.result,))]
    return []


def _wide(members: Sequence[Member], anchor: Member) -> n.WideAccess:
    results = tuple(op.result for _, op, _ in members if isinstance(op, n.Load))
    values: tuple[Operand, ...] = tuple(op.value for _, op, _ in members if isinstance(op, n.Store))
    # The index of the lowest load may be computed after the first one.
    named = members[0] if members[0].position <= anchor.position else anchor
    before = named.address.offset - members[0].address.offset
    return n.WideAccess(named.op.span, results, named.op.place, before, values)


@dataclass
class _Window:
    """The accesses so far to the bytes that one access of the greatest possible width would cover."""

    memory: Buffer | None
    width: int
    members: list[Member] = field(default_factory=list)
    written: list[Address] = field(default_factory=list)
    """The stores that a further load would have to pass."""

    def groups(self) -> Iterator[list[Member]]:
        pending = [(self.width, sorted(self.members, key=lambda member: member.address.offset))]
        while pending:
            width, members = pending.pop()
            if width < _NARROWEST or len(members) < 2:
                continue
            parts = [member.address for member in _distinct(members).values()]
            are_adjacent = all(a.offset + a.size == b.offset for a, b in pairwise(parts))
            if len(parts) > 1 and are_adjacent and sum(part.size for part in parts) == width:
                yield members
            else:
                halves = ([it for it in members if it.address.offset % width * 2 // width == half] for half in (0, 1))
                pending += [(width // 2, half) for half in halves]


def groups_in(ops: Sequence[n.Op], kind: type[n.Load | n.Store], addresses: Addresses) -> Iterator[list[Member]]:
    """The sets of these operations of one kind that can be one access, each in the order of memory."""
    if sum(type(op) is kind for op in ops) < 2:
        return
    waiting: dict[Hashable, _Window] = {}
    windows: list[_Window] = []
    for position, op in enumerate(ops):
        if type(op) is n.Prim:
            continue
        if jumps_out_of(op) or any(map(_is_fence, walk_ops([op]))):
            waiting.clear()
            continue
        for buffer, address, writes in _touched(op, addresses):
            memory = addresses.memory(buffer)
            for key, window in list(waiting.items()) if writes or kind is n.Store else ():
                if window.memory is not memory:
                    continue
                if address is None or len(window.written) > _MAX_OPEN:
                    del waiting[key]
                elif kind is n.Load:
                    window.written.append(address)
                elif any(address.may_overlap(member.address) for member in window.members):
                    del waiting[key]
        if isinstance(op, kind) and op.place.buffer.space != "local":
            buffer, address = op.place.buffer, addresses.of(op.place)
            if (width := addresses.alignment(buffer, address.indexed)) <= address.size:
                continue
            key = (buffer, op.place.guard, address.base, address.offset // width)
            if key not in waiting or any(map(address.may_overlap, waiting[key].written)):
                windows.append(_Window(addresses.memory(buffer), width))
                waiting[key] = windows[-1]
            waiting[key].members.append(Member(position, op, address))
            if len(waiting) > _MAX_OPEN:
                del waiting[next(iter(waiting))]
    for window in windows:
        yield from window.groups()


def _is_fence(op: n.Op) -> bool:
    return orders_memory(op) or isinstance(op, n.Clock) or (effects_of(op).other and not isinstance(op, n.Check))


def _touched(op: n.Op, addresses: Addresses) -> Iterator[tuple[Buffer, Address | None, bool]]:
    """Each access within `op`, with its address if that is known, and whether it writes."""
    for inner in walk_ops([op]):
        for kind, buffer, _ in effects_of(inner).accesses:
            address = None
            if buffer.space == "local":
                continue
            if isinstance(inner, n.Load | n.Store):
                address = addresses.of(inner.place)
            elif isinstance(inner, n.WideAccess):
                address = addresses.of(inner.place)
                address = address._replace(offset=address.offset - inner.before, size=inner.size)
            yield buffer, address, kind.writes
