"""The race watch: checks, as they run, the accesses that a `possible-race` names.

It is a happens-before detector, like that of `debug`, so it finds a race whether or not the order in which threads
happened to run made it harmless. To be fast, it keeps only a one-word summary of the accesses to each element, and
where that or its clocks cannot tell, it says nothing. So it never fails a run that is free of races.

`stamps` lays out the summary, `shadows` stores it, `ordering` keeps the clocks, and `accesses` checks one access.
`read_loops`, `late_reads` and `footprints` each spare some loads their stamps, and `writers` a whole array.
`pending_copies` is an earlier pass, for asynchronous copies.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import replace

from lanewise.ir import nodes as n
from lanewise.ir.effects import access_kind, orders_memory, written_by
from lanewise.ir.kernel import Kernel, ScratchArray
from lanewise.ir.rewrite import map_regions
from lanewise.ir.values import Operand
from lanewise.ir.walk import regions_of, walk
from lanewise.lower.cpu.memory_builder import MemoryBuilder, element
from lanewise.lower.cpu.race_watch.accesses import WatchedAccess, check_together
from lanewise.lower.cpu.race_watch.footprints import Access, Footprints
from lanewise.lower.cpu.race_watch.late_reads import LateReads
from lanewise.lower.cpu.race_watch.ordering import Ordering
from lanewise.lower.cpu.race_watch.read_loops import ReadLoops
from lanewise.lower.cpu.race_watch.shadows import Shadows, StampKind, memory_of
from lanewise.lower.cpu.race_watch.writers import Writers
from lanewise.lower.simplify import simplify


def watch_races(kernel: Kernel) -> Kernel:
    """Comes before collectives are lowered, since the barriers inside them order none of the user's accesses."""
    # Simplifying first gives the load and the store of an update the same operands.
    return simplify(_Watch(simplify(kernel)).run())


class _Watch:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.head = MemoryBuilder(kernel.span)
        updates = list(self._updates(kernel.body))
        self.updates = {id(load): store for load, store in updates}
        loads, stores = self.updates, {id(store) for _, store in updates}
        accesses = [op for op in walk(kernel.body) if isinstance(op, n.Load | n.Store | n.Atomic)]
        # A warning names the atomic in a loop that polls. The look before the loop may be the only one that runs.
        polled = {op.place.buffer for op in accesses if isinstance(op, n.Atomic) and self._is_watched(op)}
        accesses = [
            op
            for op in accesses
            if (op.place.buffer in polled if isinstance(op, n.Atomic) else self._is_watched(op) and id(op) not in loads)
        ]
        self.footprints = Footprints(self.head, kernel)
        self.ordering = Ordering(self.head, kernel, {buffer for _, buffer in kernel.watched})
        self.writers = Writers(kernel, self.footprints.strides, self.ordering.grid_rank)
        self.known_stores = self._known_stores(accesses)
        accesses = [op for op in accesses if id(op) not in self.known_stores]
        watched = set(map(id, accesses))
        self.late_reads = LateReads(kernel, lambda op: id(op) in watched)
        self.accesses = {
            id(op): (op, StampKind(access_kind(op), id(op) in stores, id(op) in self.late_reads.loads))
            for op in accesses
        }
        self.may_meet: dict[int, Operand] = {}
        self.shadows = Shadows(kernel, ((op.place, kind) for op, kind in self.accesses.values()))
        self.read_loops = ReadLoops(kernel, lambda op: id(op) in self.accesses)

    def run(self) -> Kernel:
        head, ordering, body = self.head, self.ordering, self._region(self.kernel.body)
        rank = head.thread_rank(self.kernel.block)
        for shadow in self.shadows.shared:
            with head.each(rank, shadow.constant_shape[0], self.kernel.block_threads) as index:
                head.store(element(shadow, index), 0)
        if ordering.has_variables:
            ordering.start(head)
            self.read_loops.start(head)
        if ordering.has_variables or self.shadows.shared:
            head.add(n.Barrier(head.span))
        kernel = replace(self.kernel, body=n.Region((*head.ops, *body.ops), body.exit))
        kernel = self.shadows.with_global_arrays(kernel)
        tables = {ordering.releases: ordering.has_releases, self.footprints.answers: self.footprints.questions > 0}
        for buffer in (table for table, is_used in tables.items() if is_used):
            scratch = ScratchArray(buffer.name, buffer.element, length=buffer.constant_shape[0])
            kernel = replace(kernel, arrays=(*kernel.arrays, buffer), scratch=(*kernel.scratch, scratch))
        return kernel

    def _is_watched(self, op: Access) -> bool:
        return (op.span, op.place.buffer) in self.kernel.watched

    def _known_stores(self, accesses: Sequence[Access]) -> dict[int, list[n.Store]]:
        """For each access that needs no stamp, by `id`, the stores to its memory."""
        if self.ordering.has_variables:
            return {}
        groups: defaultdict[Hashable, list[Access]] = defaultdict(list)
        for op in accesses:
            groups[memory_of(self.kernel, op.place)].append(op)
        known = ((group, self.writers.known_stores(group)) for group in groups.values())
        return {id(op): stores for group, stores in known if stores for op in group}

    def _updates(self, region: n.Region) -> Iterator[tuple[n.Load, n.Store]]:
        """The loads and stores of statements like `a[i] += 1`. What races with the load also races with the store."""
        loads: dict[n.Place, n.Load] = {}
        for op in region.ops:
            if isinstance(op, n.Load) and self._is_watched(op):
                loads[op.place] = op
            elif isinstance(op, n.Store) and self._is_watched(op) and op.place in loads:
                yield loads.pop(op.place), op
            elif orders_memory(op) or regions_of(op):
                loads.clear()
            for inner in regions_of(op):
                yield from self._updates(inner)

    def _region(self, region: n.Region) -> n.Region:
        out = MemoryBuilder(region.exit.span)
        unchecked: list[WatchedAccess] = []

        def check(*, is_fenced: bool = False) -> None:
            check_together(out, unchecked, is_fenced=is_fenced)
            unchecked.clear()

        for op in region.ops:
            out.span = op.span
            access = self._access(out, self.updates.get(id(op), op))
            if not isinstance(op, n.Prim | n.Coordinate | n.Check | n.Load | n.Store):
                check()
            if isinstance(op, n.Load):
                for store in self.known_stores.get(id(op), ()):
                    self.writers.check(out, op, store)
            if access and access.buffer.space == "shared" and written_by(op):
                self.read_loops.note_write(out, self.ordering.barrier_time(out))
            if op in self.read_loops:
                self.read_loops.version(out, op, map_regions(op, self._region), self.ordering.barrier_time(out))
            elif access and isinstance(op, n.Store) and not access.kind.is_update:
                access.store(op.value, meets_own_kind=self._meets_own_kind(op, access.kind))
                unchecked.append(access)
            elif access and isinstance(op, n.Store):
                out.add(op)
                access.end_update()
            elif access and access.kind.is_update:
                access.begin_update()
                unchecked.append(access)
                check(is_fenced=not access.within_block)
                out.add(op)
            else:
                if access:
                    access.load_or_atomic()
                    unchecked.append(access)
                if isinstance(op, n.Atomic):
                    check()
                self.ordering.before(out, op)
                out.add(map_regions(op, self._region))
                self.ordering.after(out, op)
            # Waiting gains nothing where there is no fence to share.
            if access and access.within_block:
                check()
            if id(op) in self.late_reads.barriers_after:
                check()
                out.add(n.Barrier(op.span))
        check()
        return n.Region(tuple(out.ops), region.exit)

    def _access(self, out: MemoryBuilder, op: n.Op) -> WatchedAccess | None:
        if id(op) not in self.accesses:
            return None
        op, kind = self.accesses[id(op)]
        if not (conflicting := self.shadows.conflicting(op.place, kind)):
            return None
        if id(op) not in self.may_meet:
            self.may_meet[id(op)] = self.footprints.may_meet(op, self._accesses_like(op, set(conflicting) - {kind}))
        return WatchedAccess(out, self.ordering, self.shadows, op, kind, self.may_meet[id(op)])

    def _accesses_like(self, op: Access, kinds: Container[StampKind]) -> list[Access]:
        """Those of `kinds` to the same memory as `op`."""
        memory = memory_of(self.kernel, op.place)
        return [x for x, kind in self.accesses.values() if kind in kinds and memory_of(self.kernel, x.place) == memory]

    def _meets_own_kind(self, op: n.Store, kind: StampKind) -> bool:
        """Whether another thread's plain store may go to the same element."""
        return len(self._accesses_like(op, {kind})) > 1 or not self.footprints.strides.is_one_to_one(op.place)
