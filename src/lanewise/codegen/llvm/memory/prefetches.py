"""Inserts software prefetches for the access patterns that hardware prefetchers miss.

- A block prefetches what a later block will touch (`lookahead.py`). A 1D block does that only for large arrays, and for
  a plain sequential stream only where that gains. In a loop with a barrier, a 2D or 3D block prefetches the tile of the
  next iteration instead.
- A 1D block whose warps each touch every few cache lines in a strided loop prefetches a fixed distance ahead.
- A second pass over a row finds that row in the cache and leaves memory idle, so it prefetches the next row.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from lanewise.analysis.affine import ONE, ZERO, Affine
from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, NO, YES, Reg, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs
from lanewise.codegen.llvm.memory.lookahead import Lookahead
from lanewise.codegen.llvm.structure import trip_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import regions_of
from lanewise.logic.poly import Poly

_MAX_ITERATIONS = 32
"""In a longer loop, a block touches so much that the cache cannot also hold the next block's data."""
_AHEAD, _AHEAD_IF_INTERLEAVED = 8192, 1024
_THREADS_AHEAD = 256
_SHORT_ROW, _LONG_ROW = 32, 1024
_LARGE_BYTES = 1 << 21
"""A smaller array is probably in the L2 cache already."""
_MAX_PLACES = 8
"""The maximum number of accesses to one array that get a prefetch."""
_MAX_SPAN = 4 * CACHE_LINE


class _Later(NamedTuple):
    """Prefetch what `place` will be once the values in `steps` have grown by that much."""

    place: n.Place
    steps: dict[Value, int]
    level: int = 2


class Prefetches:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.out, self.structure = addresses, addresses.out, addresses.structure
        self.affine, self.lookahead = self.structure.affine, Lookahead(addresses)
        self.later: dict[int, _Later] = {}
        self.next_rows: dict[int, Operand] = {}
        """For each access of a second pass, by id: what to add to its first index to reach the next row."""
        self.distances: dict[int, int] = {}
        """For each other access, by id: how many bytes ahead to prefetch."""
        self._rows: set[Hashable] = set()
        self._counts: Counter[Buffer] = Counter()
        self._row_deltas: dict[int, Reg] | None = None
        kernel, ops = addresses.warp.kernel, self.structure.ops
        self._is_flat, self._blocks = kernel.block[1:] == (1, 1), self.affine.coordinates("block_idx", [0])
        loops = [op for op in ops if isinstance(op, n.Loop | n.For)]
        if not self.structure.warp_major and not any(isinstance(op, n.Prefetch) for op in ops):
            if self._is_flat:
                self._find_second_passes([loop for loop in loops if isinstance(loop, n.For)])
                self._visit_flat((self.structure.loop_over_rows or kernel).body, None, not self.structure.suspends)
            else:
                self._visit_tiled(kernel.body, dict.fromkeys(self._blocks, 1), 1)
        # Before Zen 4, AMD's hardware prefetcher follows interleaved blocks better without our help.
        ahead = 0 if addresses.warp.machine.is_early_zen else _AHEAD_IF_INTERLEAVED
        for op in (op for loop in loops if id(loop) in self.structure.striding for op in self.structure.within(loop)):
            if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "global":
                self.distances[id(op)] = ahead

    def _find_second_passes(self, loops: Iterable[n.For]) -> None:
        read: set[tuple[Buffer, Affine]] = set()
        for loop in loops:
            accesses = (op for op in loop.body.ops if isinstance(op, n.Load | n.Store))
            along = [(op, row) for op in accesses if (row := self._row_along(op.place, loop)) is not None]
            rows = {(op.place.buffer, row) for op, row in along if isinstance(op, n.Load)}
            again = {row for _, row in rows & read}
            for op, row in along:
                if row in again and self._is_first_of_its_row(op.place):
                    self.next_rows[id(op)] = loop.stop if len(op.place.indices) == 1 else Constant(loop.stop.type, 1)
            read |= rows

    def _row_along(self, place: n.Place, loop: n.For) -> Affine | None:
        """If `place` is `[row, j]` or `[row * stop + j]` for the loop's `j`, gives `row * stop`."""
        forms, index, length = list(map(self.affine.of_index, place.indices)), Affine.of(loop.index), loop.stop
        if len(forms) == 2 and forms[1] == index:
            return forms[0] * self.affine.of_index(length)
        if len(forms) == 1 and loop.index not in (start := forms[0] - index).atoms and start != ZERO:
            return start
        return None

    def _visit_flat(self, region: n.Region, loop: n.For | None, is_certain: bool) -> None:
        """`loop` is the enclosing one, if the warps share out its range as in `range(thread_idx.x, m, block_dim.x)`.

        `is_certain` says that `region` runs at most once, and that no data decides whether it does.
        """
        warp = self.addresses.warp
        for op in region.ops:
            match op:
                case n.Load() | n.Store() | n.Atomic() if id(op) not in self.next_rows and (loop or is_certain):
                    self._consider_flat(op, loop)
                case n.For(step=Constant(value=step)) if step > warp.width and warp.kernel.block_threads > warp.width:
                    self._visit_flat(op.body, op, False)
                case n.If():
                    inputs = self.lookahead.inputs(op.condition) if is_certain else None
                    for inner in regions_of(op):
                        self._visit_flat(inner, loop, inputs is not None and not self.lookahead.are_loaded(inputs))
                case n.For() | n.Loop() | n.Scope():
                    self._visit_flat(op.body, loop, False)

    def _consider_flat(self, op: n.Load | n.Store | n.Atomic, loop: n.For | None) -> None:
        warp, place = self.addresses.warp, op.place
        if place.buffer.space != "global" or self.addresses.is_uniform(place):
            return
        inputs = self.lookahead.inputs(*place.indices)
        if inputs is not None and inputs.isdisjoint(self._blocks):
            return
        is_loaded = inputs is not None and self.lookahead.are_loaded(inputs)
        if loop is not None and not is_loaded:
            if self._is_first_of_its_row(place):
                self.distances[id(op)] = _AHEAD
        elif inputs is not None and all(map(self.structure.is_product, place.buffer.shape)):
            by_rows = self.structure.loop_over_rows
            by_block = dict.fromkeys([by_rows.index] if by_rows else self._blocks, ONE)
            is_plain = not is_loaded and all(self.affine.step(index, by_block) is not None for index in place.indices)
            # AMD's hardware follows a plain stream, and prefetching one there only costs time.
            if not (is_plain and warp.machine.is_zen) and self._is_first_of_its_row(place):
                blocks = -(-_THREADS_AHEAD // warp.kernel.block_threads)
                self.later[id(op)] = _Later(place, dict.fromkeys(self._blocks, blocks), level=2 if loop else 1)

    def _visit_tiled(self, region: n.Region, steps: dict[Value, int], iterations: int) -> None:
        for op in region.ops:
            match op:
                case n.Load() | n.Store() if iterations <= _MAX_ITERATIONS and op.place.buffer.space == "global":
                    inputs = self.lookahead.inputs(*op.place.indices) or set()
                    if self._spans_rows(op.place, inputs, steps) and self._is_first_of_its_row(op.place):
                        self.later[id(op)] = _Later(op.place, steps)
                case n.For(step=Constant(value=int(step))) if self.structure.may_suspend(op):
                    self._visit_tiled(op.body, {op.index: step}, 1)
                case n.For():
                    self._visit_tiled(op.body, steps, iterations * trip_count(op))
                case n.If() | n.Scope():
                    for inner in regions_of(op):
                        self._visit_tiled(inner, steps, iterations)

    def _spans_rows(self, place: n.Place, inputs: set[Operand], steps: dict[Value, int]) -> bool:
        rows = self.affine.coordinates("thread_idx", [1, 2])
        return not inputs.isdisjoint(steps) and (len(place.indices) > 1 or not inputs.isdisjoint(rows))

    def _is_first_of_its_row(self, place: n.Place) -> bool:
        """Accesses whose indices differ only by a small constant in the last share one prefetch."""
        forms = list(map(self.affine.of_index, place.indices))
        key = place.buffer, *forms[:-1], *(form - (form.offset + 8) % 16 for form in forms[-1:])
        if place.buffer.space != "global" or key in self._rows or self._counts[place.buffer] >= _MAX_PLACES:
            return False
        self._rows.add(key)
        self._counts[place.buffer] += 1
        return True

    def before(self, op: n.Load | n.Store | n.Atomic, runs: Runs, group_size: int = 1) -> None:
        """Emits the prefetches, if any, that were planned for `op`, which may be the first of a group."""
        out, place, last = self.out, op.place, max(runs.offsets)
        if min(runs.offsets) < 0 or last >= _MAX_SPAN * group_size:
            return
        lines, whole_lines = (*range(0, last, CACHE_LINE), last), range(0, last + 1, CACHE_LINE)
        if (distance := self.distances.get(id(op))) is not None:
            self._fetch(out.gep(runs.starts[0], distance), whole_lines if distance else ())
        elif (rows := self.next_rows.get(id(op))) is not None:
            storage, count = self.addresses.storage(place.buffer), out.resize(self.addresses.warp.lane(rows, 0), "i64")
            for start in runs.starts:
                self._fetch(self.addresses.advance(start, count, storage.strides[0], storage.unit), lines)
        elif self._row_deltas is not None:
            if delta := self._row_deltas.get(id(op)):
                with out.when(out.binary("icmp ne", delta, 0)):
                    self._fetch(out.gep(runs.starts[0], delta), whole_lines, level=1)
        elif later := self.later.get(id(op)):
            with out.when(self._is_large(place.buffer) if self._is_flat else YES):
                for lane in range(0, len(runs.offsets), runs.run):
                    start = self.lookahead.address(place, lane, later.steps)
                    self._fetch(start, whole_lines if self._is_flat else lines, later.level)

    def distance_in_rows(self, length: Reg) -> Reg:
        """How many threads ahead a loop over rows of `length` prefetches, or 0 if it should not.

        A whole number of rows ahead lies the same column, so the prefetches of a row cover just that later row.
        """
        out = self.out
        rows = out.binary("udiv", out.binary("add", length, _THREADS_AHEAD - 1), length)
        ahead = out.select(out.binary("icmp ule", length, _LONG_ROW), out.binary("mul", rows, length), _THREADS_AHEAD)
        is_worth, is_long = NO, out.binary("icmp uge", length, _SHORT_ROW)
        for later in self.later.values():
            # For a short row, finding the addresses pays only if they come from data, which no hardware can predict.
            is_loaded = self.lookahead.are_loaded(self.lookahead.inputs(*later.place.indices) or ())
            gains = out.binary("and", self._is_large(later.place.buffer), YES if is_loaded else is_long)
            is_worth = out.binary("or", is_worth, gains)
        return out.select(is_worth, ahead, 0)

    def start_row(self, index: Value, first: Reg, ahead: Reg) -> None:
        """Finds how far each access moves when the global index `index` grows from `first` by `ahead`."""
        out, chosen = self.out, {key: later.place for key, later in self.later.items() if later.level == 1}
        deltas = {key: out.temporary(literal(I64, 0)) for key in chosen}
        with out.when(out.binary("icmp ne", ahead, 0)):
            ends = [out.resize(at, f"i{index.type.bits}") for at in (first, out.binary("add", first, ahead))]
            for key, place in chosen.items():
                here, there = (
                    out.cast("ptrtoint", self.lookahead.address(place, 0, {}, {index: at}), "i64") for at in ends
                )
                out.put(deltas[key], out.select(self._is_large(place.buffer), out.binary("sub", there, here), 0))
        self._row_deltas = {key: out.get(delta) for key, delta in deltas.items()}

    def end_rows(self) -> None:
        """What follows is the version for very short rows, which gets no prefetches of later blocks."""
        self._row_deltas = {}

    def _is_large(self, array: Buffer) -> Reg:
        size = self.addresses.extent(math.prod(array.shape, start=Poly.of(array.element.size)))
        return self.out.binary("icmp uge", size, _LARGE_BYTES)

    def _fetch(self, start: Reg, offsets: Iterable[int], level: int = 2) -> None:
        """Tiles and rows go to the L2 cache. In L1, rows that are a power of two apart would evict each other."""
        for offset in offsets:
            self.out.prefetch(self.out.gep(start, offset), level)
