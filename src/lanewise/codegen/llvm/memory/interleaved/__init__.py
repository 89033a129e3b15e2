"""Replaces a thread's accesses to adjacent elements with one wide access for each lane, and a transposition.

This is the CPU's form of CUDA's `float4`. On their own, `x[4 * i]` to `x[4 * i + 3]` are four strided accesses, and
`x[j, 0]` to `x[j, 3]` are four gathers. LLVM's vectoriser calls such a set an interleave group.

A group's loads all happen at the first of them, and its stores at the last. Only the bytes that the program names are
touched, and inactive lanes are pointed at dummy memory. Where all elements get the same operations, `packs.py` does
without the transposition.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence

from lanewise.codegen.llvm.emit.writer import Reg, Type
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs, Scattered
from lanewise.codegen.llvm.memory.interleaved.groups import GroupFinder, InterleaveGroup
from lanewise.codegen.llvm.memory.interleaved.packs import Pack, PackFinder, PackWriter, packs_in
from lanewise.codegen.llvm.memory.interleaved.shuffles import (
    SEGMENT_BYTES,
    deinterleave,
    interleave,
    permuted,
    regrouped,
)
from lanewise.codegen.llvm.memory.mask_bits import element_mask
from lanewise.codegen.llvm.memory.masked import MaskedAccess
from lanewise.codegen.llvm.memory.nontemporal import NontemporalStores
from lanewise.codegen.llvm.memory.prefetches import Prefetches
from lanewise.codegen.llvm.values.warp import Vector
from lanewise.diagnostics.span import Span
from lanewise.ir import nodes as n
from lanewise.ir.values import Operand

_MAX_STEP_TO_SHUFFLE = 4
"""Up to this many small elements apart, a whole vector and a shuffle for each access beat a load for each lane."""
_MAX_PERMUTED = 4


class InterleavedAccesses:
    def __init__(
        self, prefetches: Prefetches, nontemporal: NontemporalStores, row_walks: Container[int], merged: set[Span]
    ) -> None:
        self.nontemporal = nontemporal
        self.prefetches, self.addresses, self.row_walks = prefetches, prefetches.addresses, row_walks
        self.finder = GroupFinder(self.addresses)
        self.groups: dict[int, InterleaveGroup] = {}
        """The group of each access that has one, by id."""
        self.merged = merged
        """Gets the place in the source of each access that is merged."""
        self._accesses: dict[InterleaveGroup, _GroupAccess | None] = {}
        self._stored_packs: dict[InterleaveGroup, Pack] = {}
        self._reductions: dict[int, list[Operand | Pack]] = {}
        """The terms of each reduction, by the id of its last operation."""
        self._feeds_pack: set[InterleaveGroup] = set()

    def plan(self, ops: Sequence[n.Op]) -> None:
        """Finds the groups among `ops`, which are about to be emitted one after another."""
        warp = self.addresses.warp
        for op in ops:
            self.groups.pop(id(op), None)
            self._reductions.pop(id(op), None)
        if warp.width > 1 and not warp.lockstep.survives_failure:
            for stretch in self.finder.stretches(ops):
                if groups := self.finder.groups_in(stretch):
                    self.groups.update((id(op), group) for group in groups for op in group.members)
                    self._plan_packs(stretch, groups)

    def _plan_packs(self, ops: Sequence[n.Op], groups: Sequence[InterleaveGroup]) -> None:
        finder, packs = PackFinder(self.addresses.warp, self.groups), []
        for op in ops:
            finder.note(op)
        for group in groups:
            stored = {group.positions[id(op)]: op.value for op in group.members if isinstance(op, n.Store)}
            if stored and (pack := finder.for_store([stored[position] for position in range(group.count)])):
                self._stored_packs[group] = pack
                packs.append(pack)
        for op, terms in finder.reductions():
            self._reductions[id(op)] = terms
            packs += [term for term in terms if isinstance(term, Pack)]
        self._feeds_pack.update(group for pack in packs for leaf in packs_in(pack) for group, _ in leaf.loads)

    def reduction(self, op: n.Prim) -> Vector | None:
        """The result of `op`, if it completes a reduction over adjacent elements."""
        if id(op) not in self._reductions or self.addresses.warp.lockstep.form(op.result) is not None:
            return None
        return Vector(self._pack_writer().reduce(op, self._reductions[id(op)]))

    def _pack_writer(self) -> PackWriter:
        def in_memory_order(group: InterleaveGroup) -> Reg | None:
            return access.whole if (access := self._accesses.get(group)) else None

        return PackWriter(self.addresses.warp, in_memory_order)

    def load(self, op: n.Load) -> Reg | None:
        """The vector that `op` loads, or None if it must be emitted on its own."""
        if (access := self._access_for(op)) is None:
            return None
        if op is access.group.members[0]:
            access.load()
            if access.group in self._feeds_pack:
                access.load_in_memory_order()
        return access.vectors[access.group.positions[id(op)]]

    def store(self, op: n.Store) -> bool:
        """Returns whether `op` is stored with its group."""
        if (access := self._access_for(op)) is None:
            return False
        value = access.out.cast("zext", access.warp.vector(op.value), access.type.element)
        access.vectors[access.group.positions[id(op)]] = value
        if op is access.group.members[-1]:
            pack = self._stored_packs.get(access.group)
            access.store(self._pack_writer().vectors(pack) if pack else None, self.nontemporal)
        return True

    def _access_for(self, op: n.Load | n.Store) -> _GroupAccess | None:
        if (group := self.groups.get(id(op))) is None:
            return None
        if op is group.members[0]:
            self._accesses[group] = access = self._begin(group)
            if access:
                self.merged.update(member.span for member in group.members)
        return self._accesses.get(group)

    def _begin(self, group: InterleaveGroup) -> _GroupAccess | None:
        """Returns None if the members are better emitted one by one."""
        addresses, place = self.addresses, group.members[0].place
        if any(id(op) in self.row_walks or addresses.is_uniform(op.place) for op in group.members):
            return None
        found, size = addresses.of(place), place.field.type.size
        if isinstance(found, Scattered):
            return None if addresses.may_be_runs(place) else _GroupAccess(addresses, group, found)
        access, step = _GroupAccess(addresses, group, found), abs(found.offsets[1])
        is_cheap_alone = step < group.count * size or (size < 4 and step <= _MAX_STEP_TO_SHUFFLE * size)
        if found.run > 1 and is_cheap_alone and not access.is_dense:
            return None
        self.prefetches.before(group.members[0], found, group.count)
        return access


class _GroupAccess(MaskedAccess):
    """One execution of a group. `found` has the addresses of its first member."""

    def __init__(self, addresses: Addresses, group: InterleaveGroup, found: Runs | Scattered) -> None:
        super().__init__(addresses, group.members[0].place)
        self.group, self.found = group, found
        self.lane_bytes, self.before = group.count * self.size, group.positions[id(group.members[0])] * self.size
        self.is_dense = isinstance(found, Runs) and found.run > 1 and _is_dense(found, self.lane_bytes)
        """Whether, within each run, a lane's elements end where the next lane's begin."""
        self.vectors: dict[int, Reg] = {}
        """The vector for each position in the group."""
        self.whole: Reg | None = None
        """All loaded elements in memory order."""

    def load(self) -> None:
        out, count, width = self.out, self.group.count, self.warp.width
        loaded = [out.variable(Type(self.type.element, width)) for _ in range(count)]

        def read(starts: list[Reg]) -> None:
            piece = Type(self.type.element, count * width // len(starts))
            for variable, vector in zip(
                loaded, deinterleave(out, [self.read(piece, start) for start in starts], count), strict=True
            ):
                out.put(variable, vector)

        if self._is_whole():
            pieces = [self.read(*piece) for piece in self._pieces()]
            self.whole = regrouped(out, pieces, count * width)[0]
            for first in range(count):
                self.vectors[first] = out.concatenate(permuted(out, pieces, range(first, count * width, count)))
            return
        # Only shuffles within 16 bytes are cheap, so the loads themselves should put each 16 bytes in its place.
        is_transposed = self.lane_bytes > 4 and SEGMENT_BYTES % self.lane_bytes == 0
        self._with_starts(read, SEGMENT_BYTES // self.lane_bytes if is_transposed else width)
        self.vectors = dict(enumerate(map(out.get, loaded)))

    def _is_whole(self) -> bool:
        """Whether the warp's elements are one stretch of memory, which the processor can mask and permute at will."""
        is_one_run = isinstance(self.found, Runs) and len(self.found.starts) == 1
        return (
            self.is_dense and is_one_run and self.warp.machine.permutes(self.size) and self.group.count <= _MAX_PERMUTED
        )

    def _pieces(self) -> Iterator[tuple[Type, Reg, Reg | None]]:
        """The type, address and mask of each register's worth of that stretch."""
        assert isinstance(self.found, Runs)
        warp, count = self.warp, self.group.count
        length = min(warp.machine.vector_bits // self.type.bits, warp.width)
        for first in range(0, count * warp.width, length):
            users = [[element // count] for element in range(first, first + length)]
            mask = None if warp.mask == warp.full else element_mask(warp, warp.mask.reg, users)
            address = self.out.gep(self.found.starts[0], first * self.size - self.before)
            yield Type(self.type.element, length), address, mask

    def load_in_memory_order(self) -> None:
        if self.whole:
            return
        out, length = self.out, self.group.count * self.warp.width
        whole = out.variable(Type(self.type.element, length))

        def read(starts: list[Reg]) -> None:
            piece = Type(self.type.element, length // len(starts))
            out.put(whole, out.concatenate([self.read(piece, start) for start in starts]))

        self._with_starts(read, self.warp.width)
        self.whole = out.get(whole)

    def store(self, packed: Sequence[Reg] | None, nontemporal: NontemporalStores) -> None:
        """`packed` has the values in memory order, if they have been computed so."""
        out, count, is_full = self.out, self.group.count, self.warp.mask == self.warp.full

        def write(starts: list[Reg]) -> None:
            if packed:
                vectors = [out.cast("zext", vector, self.type.element) for vector in packed]
                pieces = regrouped(out, vectors, count * self.warp.width // len(starts))
            else:
                pieces = interleave(out, [self.vectors[position] for position in range(count)], len(starts))
            with nontemporal.store_or_else(self.place, pieces, starts[0] if is_full and len(starts) == 1 else None):
                for piece, start in zip(pieces, starts, strict=True):
                    self.write(piece, start)

        if not self._is_whole():
            self._with_starts(write, self.warp.width)
            return
        places = list(self._pieces())
        if packed:
            pieces = regrouped(out, [out.cast("zext", each, self.type.element) for each in packed], places[0][0].lanes)
        else:
            width = self.warp.width
            parts = regrouped(out, [self.vectors[position] for position in range(count)], places[0][0].lanes)
            pieces = permuted(out, parts, [at % count * width + at // count for at in range(count * width)])
        with nontemporal.store_or_else(self.place, pieces, places[0][1] if is_full else None):
            for piece, (_, address, mask) in zip(pieces, places, strict=True):
                self.write(piece, address, mask)

    def _with_starts(self, access: Callable[[list[Reg]], None], max_lanes: int) -> None:
        """Emits `access` with the address of each piece of memory. A piece serves one lane, or up to `max_lanes`."""
        warp, out, found, mask = self.warp, self.out, self.found, self.warp.mask
        lanes = range(warp.width)
        if isinstance(found, Scattered) and mask == warp.full:
            start, unit = out.gep(found.start, -self.before), f"[{found.unit} x i8]"
            access([out.gep(start, out.extract(found.counts, lane), unit) for lane in lanes])
            return
        done = out.fresh("accessed")
        if isinstance(found, Runs):
            firsts = lanes[:: min(found.run, max_lanes) if self.is_dense else 1]
            starts = [out.gep(found.starts[lane // found.run], found.offsets[lane] - self.before) for lane in firsts]
            if mask == warp.full:
                access(starts)
                return
            with out.when(mask.all_true or out.all(mask.reg), likely=True, then=done):
                access(starts)
        pointers = self.addresses.pointers(found)
        pointers = out.op(pointers.type, "getelementptr i8, ", pointers, f", i64 {-self.before}")
        pointers = out.select(mask.reg, pointers, out.splat(warp.dummy, warp.width))
        access([out.extract(pointers, lane) for lane in lanes])
        out.fall_into(done)


def _is_dense(runs: Runs, step: int) -> bool:
    return all(offset == lane % runs.run * step for lane, offset in enumerate(runs.offsets))
