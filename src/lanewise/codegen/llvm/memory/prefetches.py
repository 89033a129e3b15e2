"""Emits the prefetches that `schedule/prefetches.py` has planned."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, NO, YES, Reg, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs
from lanewise.codegen.llvm.memory.lookahead import Lookahead
from lanewise.codegen.llvm.schedule.prefetches import THREADS_AHEAD, PrefetchPlan
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer, Value
from lanewise.logic.poly import Poly

_SHORT_ROW, _WIDE_ROW, _LONG_ROW = 32, 128, 1024
_LARGE_BYTES = 1 << 21
"""A smaller array is probably in the L2 cache already."""
_BEYOND_L1_BYTES = 1 << 17
_ROWS_WITH_ONE_DELTA = 16
_MAX_SPAN = 4 * CACHE_LINE


class Prefetches:
    def __init__(self, addresses: Addresses, plan: PrefetchPlan) -> None:
        self.addresses, self.out, self.lookahead = addresses, addresses.out, Lookahead(addresses, plan.sources)
        self.later, self.next_rows, self.distances = plan.later, plan.next_rows, plan.distances
        self._is_flat = addresses.warp.kernel.block[1:] == (1, 1)
        self._row_deltas: dict[int, Reg] | None = None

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
        out, machine = self.out, self.addresses.warp.machine
        rows = out.binary("udiv", out.binary("add", length, THREADS_AHEAD - 1), length)
        ahead = out.select(out.binary("icmp ule", length, _LONG_ROW), out.binary("mul", rows, length), THREADS_AHEAD)
        is_worth, is_long = NO, out.binary("icmp uge", length, _SHORT_ROW)
        for later in self.later.values():
            # For a short row, finding the addresses pays only if they come from data, which no hardware can predict.
            gains = out.binary("and", self._is_large(later.place.buffer), YES if later.is_loaded else is_long)
            is_worth = out.binary("or", is_worth, gains)
            if machine.vector_bits == 8 * CACHE_LINE and not machine.is_zen:
                # An unaligned vector then always spans two lines, which is slow unless both are in the L1 cache.
                is_wide = out.binary("icmp uge", length, _WIDE_ROW)
                gains = out.binary("and", self._is_large(later.place.buffer, _BEYOND_L1_BYTES), is_wide)
                is_worth = out.binary("or", is_worth, gains)
        return out.select(is_worth, ahead, 0)

    def start_rows(self) -> None:
        out = self.out
        self._deltas = {key: out.temporary(literal(I64, 0)) for key, later in self.later.items() if later.level == 1}
        self._rows = out.temporary(literal(I64, 0))

    def start_row(self, index: Value, first: Reg, ahead: Reg) -> None:
        """Finds how far each access moves when the global index `index` grows from `first` by `ahead`.

        Unless that comes from data, it seldom changes, so it is found only once in a while.
        """
        out, number = self.out, self.out.get(self._rows)
        out.put(self._rows, out.binary("add", number, 1))
        is_due = out.binary("icmp eq", out.binary("urem", number, _ROWS_WITH_ONE_DELTA), 0)
        for is_loaded, is_stale in ((True, YES), (False, is_due)):
            with out.when(out.binary("and", out.binary("icmp ne", ahead, 0), is_stale)):
                ends = [out.resize(at, f"i{index.type.bits}") for at in (first, out.binary("add", first, ahead))]
                for key in (key for key in self._deltas if self.later[key].is_loaded == is_loaded):
                    place = self.later[key].place
                    here, there = (
                        out.cast("ptrtoint", self.lookahead.address(place, 0, {}, {index: at}), "i64") for at in ends
                    )
                    out.put(self._deltas[key], out.binary("sub", there, here))
        self._row_deltas = {key: out.get(delta) for key, delta in self._deltas.items()}

    def end_rows(self) -> None:
        """What follows is the version for very short rows, which gets no prefetches of later blocks."""
        self._row_deltas = {}

    def _is_large(self, array: Buffer, least: int = _LARGE_BYTES) -> Reg:
        size = self.addresses.extent(math.prod(array.shape, start=Poly.of(array.element.size)))
        return self.out.binary("icmp uge", size, least)

    def _fetch(self, start: Reg, offsets: Iterable[int], level: int = 2) -> None:
        """Tiles and rows go to the L2 cache. In L1, rows that are a power of two apart would evict each other."""
        for offset in offsets:
            self.out.prefetch(self.out.gep(start, offset), level)
