"""What each operation does besides computing its results.

Checks and passes ask here, and keep no lists of their own. So a new kind of operation declares its effects once, and
mypy refuses it until it has. Every answer is about the operation itself, not about those inside its regions.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, assert_never

from lanewise.ir import nodes as n
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer, RawMask


class AccessKind(IntEnum):
    LOAD = 0
    STORE = 1
    ATOMIC_LOAD = 2
    ATOMIC_UPDATE = 3

    @property
    def writes(self) -> bool:
        return self in (AccessKind.STORE, AccessKind.ATOMIC_UPDATE)

    def conflicts_with(self, other: AccessKind) -> bool:
        """Whether two such accesses to one element race, unless something orders them."""
        both_atomic = {self, other} <= {AccessKind.ATOMIC_LOAD, AccessKind.ATOMIC_UPDATE}
        return (self.writes or other.writes) and not both_atomic


ACCESS_VERBS = {
    AccessKind.LOAD: "reads",
    AccessKind.STORE: "writes",
    AccessKind.ATOMIC_LOAD: "atomically reads",
    AccessKind.ATOMIC_UPDATE: "atomically writes",
}


class MemoryAccess(NamedTuple):
    kind: AccessKind
    buffer: Buffer
    field: Field | None = None
    """None if it may touch any field. Before lowering, only an access to local memory does."""


class Effects(NamedTuple):
    accesses: tuple[MemoryAccess, ...] = ()
    acquires: bool = False
    releases: bool = False
    synchronises: bool = False
    """It waits for a group of threads, and orders the accesses of all its members."""
    completes_copies: bool = False
    """It closes or waits for a batch of this thread's asynchronous copies."""
    other: bool = False
    """It must be kept for some other reason: it may fail, print, wait, never end, or give the hardware a hint."""


_NONE, _OTHER = Effects(), Effects(other=True)


def effects_of(op: n.Op) -> Effects:
    match op:
        case n.Prim() | n.Coordinate() | n.If() | n.For() | n.Scope() | n.ActiveLanes() | n.Clock() | n.DemandUniform():
            return _NONE
        case n.Load() | n.Store() | n.Atomic():
            name = op.op if isinstance(op, n.Atomic) else None
            access = MemoryAccess(access_kind(op), op.place.buffer, op.place.field)
            return Effects((access,), acquires=name == "load", releases=name == "store")
        case n.WideAccess():
            return Effects((MemoryAccess(AccessKind.STORE if op.values else AccessKind.LOAD, op.place.buffer),))
        case n.Clear():
            return Effects((MemoryAccess(AccessKind.STORE, op.buffer),))
        case n.Fence():
            return Effects(acquires=True, releases=True)
        case n.CommitCopies() | n.WaitCopies():
            return Effects(completes_copies=True)
        case n.CopyAsync(into=into, source=source):
            read = MemoryAccess(AccessKind.LOAD, source.buffer, source.field)
            return Effects((MemoryAccess(AccessKind.STORE, into.buffer, into.field), read))
        case n.Barrier():
            return Effects(synchronises=True)
        case n.Collective() if op.matrices:
            kind = AccessKind.STORE if op.op == "store_matrix" else AccessKind.LOAD
            return Effects(tuple(MemoryAccess(kind, it.first.buffer, it.first.field) for it in op.matrices if it.first))
        case n.Collective():
            # The lanes in a raw mask may be waiting at another call, which would hang if this one were removed.
            return Effects(synchronises=op.op == "sync", other=isinstance(op.group, RawMask))
        case n.Check() | n.Loop() | n.Print() | n.Prefetch() | n.Failed() | n.Sleep() | n.Service():
            return _OTHER
    if isinstance(op, n.ArrayOperation):
        return _OTHER
    assert_never(op)


def access_kind(op: n.Load | n.Store | n.Atomic) -> AccessKind:
    if isinstance(op, n.Atomic):
        return AccessKind.ATOMIC_LOAD if op.op == "load" else AccessKind.ATOMIC_UPDATE
    return AccessKind.LOAD if isinstance(op, n.Load) else AccessKind.STORE


def accesses_of(op: n.Op) -> tuple[MemoryAccess, ...]:
    return effects_of(op).accesses


def written_by(op: n.Op) -> list[Buffer]:
    return [access.buffer for access in accesses_of(op) if access.kind.writes]


def orders_memory(op: n.Op) -> bool:
    """Whether accesses to shared or global memory must not be moved across `op`."""
    effects = effects_of(op)
    return effects.acquires or effects.releases or effects.synchronises or effects.completes_copies


def is_pure(op: n.Op) -> bool:
    """Whether `op` may be removed if nothing uses its results. It may still read memory, and so may not be movable."""
    return not (effects_of(op).other or written_by(op) or orders_memory(op))


def needs_every_member(op: n.Collective) -> bool:
    """Whether its result is undefined if a member has returned. A vote, or a raw mask, counts only the rest."""
    counts_the_rest = ("sync", "any", "all", "ballot", "match_any")
    return not (isinstance(op.group, RawMask) or op.op in counts_the_rest or op.op.startswith("shuffle"))


def is_merge(op: n.Op) -> bool:
    return isinstance(op, n.Load) and op.purpose == "merge"


def is_async(op: n.Op) -> bool:
    """Whether it is one end of an asynchronous copy, and so lasts until a wait."""
    return (isinstance(op, n.Store) and op.is_async) or (isinstance(op, n.Load) and op.purpose == "copy")
