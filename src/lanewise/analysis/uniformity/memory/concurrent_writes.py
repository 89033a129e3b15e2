"""Finds whether some thread may write the memory that a load reads, while other threads are reading it.

A write that is proved to touch other elements does not count (`disjoint`). For global memory, any other write in the
kernel does. For shared memory, barriers help. Every thread of a block passes the same barriers in the same order, since
the checks refuse any other kernel. So a load and a write can overlap only if one barrier (or the start) leads to both,
and both lead to one barrier (or the end), by paths with no other barrier.

A loop around a grid barrier ends on a flag in global memory, of which the next iteration writes another element. So in
a kernel that only barriers order, a write that changes what threads are reading there is left for the race finder.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

from lanewise.analysis.aliasing import global_writes
from lanewise.analysis.block_dependence import communicates_by_atomics
from lanewise.ir import nodes as n
from lanewise.ir.effects import MemoryAccess, accesses_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.types import Field
from lanewise.ir.values import Buffer
from lanewise.ir.walk import constant_range, contains, regions_of, walk

_END = 0


class ConcurrentWrites:
    """Builds a graph of basic blocks, with an edge wherever a thread goes on without passing a barrier."""

    def __init__(self, kernel: Kernel) -> None:
        self._edges: list[tuple[int, int]] = []
        self._block_count = _END + 1
        self._writes: list[n.Op] = []
        self._writes_in: dict[int, int] = defaultdict(int)
        self._writes_to: dict[tuple[Buffer, Field | None], int] = defaultdict(int)
        self._block_of: dict[int, int] = {}
        self._after: dict[n.Label, int] = {}
        self._next_iteration: dict[n.Label, int] = {}
        self._visit(kernel.body, self._new_block(), _END)
        self._global_writes = global_writes(kernel)
        self._polled = {op.place.buffer for op in walk(kernel.body) if isinstance(op, n.Atomic) and op.op == "load"}
        self._trusts_global_loads = (
            contains(kernel.body, n.GridBarrier)
            and not communicates_by_atomics(kernel)
            and "data-race" not in kernel.settings.allow
        )
        self._apart: set[tuple[int, int]] = set()
        self._overlapping = self._find_overlaps() if self._writes_to else []

    def is_constant(self, buffer: Buffer) -> bool:
        return buffer.space == "global" and buffer.name not in self._global_writes

    def writer(self, load: n.Load) -> n.Op | None:
        """A write to global or shared memory that may change what `load` reads while threads read it."""
        return next(self._writers(load), None)

    def rule_out(self, load: n.Load, are_apart: Callable[[n.Load, n.Store | n.Atomic], bool]) -> bool:
        """Forgets the writers of `load` that touch other elements. Tells whether it had some, and now has none."""
        # An atomic load suggests that something outside the launch writes the array, at elements that are not known.
        if self.writer(load) is None or (load.place.buffer.space == "global" and load.place.buffer in self._polled):
            return False
        for write in self._writers(load):
            if not (isinstance(write, n.Store | n.Atomic) and are_apart(load, write)):
                return False
            self._apart.add((id(load), id(write)))
        return True

    def _writers(self, load: n.Load) -> Iterator[n.Op]:
        """The last in the source comes first."""
        place = load.place
        if place.buffer.space == "global":
            writes = reversed([] if self._trusts_global_loads else self._global_writes.get(place.buffer.name, []))
            yield from (write for write in writes if (id(load), id(write)) not in self._apart)
            return
        bits = self._writes_to.get((place.buffer, place.field), 0)
        bits = bits and bits & self._overlapping[self._block_of[id(load)]]
        while bits:
            write = self._writes[last := bits.bit_length() - 1]
            bits ^= 1 << last
            if (id(load), id(write)) not in self._apart:
                yield write

    def _find_overlaps(self) -> list[int]:
        """For each basic block, a bit for each write to shared memory that it may overlap."""
        forward = sorted(self._edges)
        backward = [(target, source) for source, target in reversed(forward)]
        writes = [self._writes_in.get(block, 0) for block in range(self._block_count)]
        same_start = propagate(propagate(writes, backward), forward)
        same_end = propagate(propagate(writes, forward), backward)
        return [a & b for a, b in zip(same_start, same_end, strict=True)]

    def _new_block(self, *after: int) -> int:
        self._edges += [(source, self._block_count) for source in after]
        self._block_count += 1
        return self._block_count - 1

    def _visit(self, region: n.Region, block: int, yields_to: int) -> None:
        for op in region.ops:
            for access in accesses_of(op):
                self._record(op, access, block)
            if isinstance(op, n.Barrier):
                block = self._new_block()
            elif regions_of(op):
                block = self._enter(op, block)
        match exit := region.exit:
            case n.Yield():
                self._edges.append((block, yields_to))
            case n.Break() | n.Leave():
                self._edges.append((block, self._after[exit.label]))
            case n.Continue():
                self._edges.append((block, self._next_iteration[exit.label]))
            case n.Return():
                self._edges.append((block, _END))

    def _record(self, op: n.Op, access: MemoryAccess, block: int) -> None:
        self._block_of[id(op)] = block
        if access.kind.writes and access.buffer.space == "shared":
            self._writes_in[block] |= 1 << len(self._writes)
            self._writes_to[access.buffer, access.field] |= 1 << len(self._writes)
            self._writes.append(op)

    def _enter(self, op: n.Op, block: int) -> int:
        """Visits the regions of `op`, and gives the basic block that follows it."""
        starts = [self._new_block(block) for _ in regions_of(op)]
        after = self._new_block()
        if isinstance(op, n.Loop | n.For | n.Scope):
            self._after[op.label], self._next_iteration[op.label] = after, starts[0]
        if isinstance(op, n.For):
            test = self._next_iteration[op.label] = self._new_block()
            self._edges += [(test, starts[0]), (test, after), *([] if constant_range(op) else [(block, after)])]
        for inner, start in zip(regions_of(op), starts, strict=True):
            self._visit(inner, start, after)
        return self._new_block(after)


def propagate(bits: list[int], edges: list[tuple[int, int]]) -> list[int]:
    """For each node of a graph, the union of the bits of all that lead to it."""
    bits, changed = list(bits), True
    while changed:
        changed = False
        for source, target in edges:
            if bits[source] & ~bits[target]:
                bits[target] |= bits[source]
                changed = True
    return bits
