"""Inserts software prefetches for the access patterns that hardware prefetchers miss.

Hardware follows a plain sequential stream, and prefetching one only costs time. Three patterns gain:

- A 2D or 3D block works on a tile, and prefetches the next tile. In a loop with a barrier, that is the tile of the next
  iteration. Otherwise it is the tile of the next block.
- A 1D block whose warps each touch every few cache lines in a strided loop prefetches a fixed distance ahead.
- A second pass over a row finds that row in the cache and leaves memory idle, so it prefetches the next row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from lanewise.codegen.llvm.abi import CACHE_LINE
from lanewise.codegen.llvm.emit.writer import I64, Reg, literal
from lanewise.codegen.llvm.memory.addresses import Addresses, Runs
from lanewise.codegen.llvm.structure import trip_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer, Constant, Operand
from lanewise.ir.walk import regions_of, results_of

_MAX_ITERATIONS = 32
"""In a longer loop, a block touches so much that the cache cannot also hold the next block's data."""
_AHEAD, _AHEAD_IF_INTERLEAVED = 8192, 4096
_MAX_PLACES = 8
"""The maximum number of accesses to one array that get a prefetch."""
_MAX_SPAN = 4 * CACHE_LINE

Slopes = dict[Operand, int | None]
"""How much each value grows from one tile to the next. A missing value is constant, and None means unknown."""


class Prefetches:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses, self.out, self.structure = addresses, addresses.out, addresses.structure
        self.steps: dict[int, list[int]] = {}
        """For each access to a tile, by id: what to add to each index to reach the next tile."""
        self.distances: dict[int, int] = {}
        """For each other access, by id: how many bytes ahead to prefetch."""
        self._rows: set[tuple[Buffer, tuple[Operand, ...]]] = set()
        self._counts: Counter[Buffer] = Counter()
        kernel, ops = addresses.warp.kernel, self.structure.ops
        self._is_flat = kernel.block[1:] == (1, 1)
        loops = [op for op in ops if isinstance(op, n.Loop | n.For)]
        self._strided = {
            id(op) for loop in loops if self._strides_over_block(loop) for op in self.structure.within(loop)
        }
        if not self.structure.warp_major and not any(isinstance(op, n.Prefetch) for op in ops):
            if self._is_flat:
                self._find_second_passes([loop for loop in loops if isinstance(loop, n.For)])
            self._visit(kernel.body, {}, 1, by_block=True)
        # Before Zen 4, AMD's hardware prefetcher follows interleaved blocks better without our help.
        ahead = 0 if addresses.warp.machine.is_early_zen else _AHEAD_IF_INTERLEAVED
        for op in (op for loop in loops if id(loop) in self.structure.striding for op in self.structure.within(loop)):
            if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "global":
                self.distances[id(op)] = ahead

    def _find_second_passes(self, loops: Iterable[n.For]) -> None:
        read: set[tuple[Buffer, Operand]] = set()
        for loop in loops:
            accesses = (op for op in loop.body.ops if isinstance(op, n.Load | n.Store))
            along = [op for op in accesses if op.place.indices[1:] == (loop.index,)]
            rows = {(op.place.buffer, op.place.indices[0]) for op in along if isinstance(op, n.Load)}
            again = {row for _, row in rows & read}
            for op in along:
                if op.place.indices[0] in again:
                    self._consider(op, [1, 0])
            read |= rows

    def _strides_over_block(self, loop: n.Loop | n.For) -> bool:
        """Whether the warps of a block share out the loop's range, as in `range(thread_idx.x, m, block_dim.x)`."""
        warp = self.addresses.warp
        is_apart = isinstance(loop, n.For) and isinstance(loop.step, Constant) and loop.step.value > warp.width
        return is_apart and warp.kernel.block_threads > warp.width

    def _visit(self, region: n.Region, slopes: Slopes, iterations: int, by_block: bool) -> None:
        for op in region.ops:
            slopes.update(dict.fromkeys(results_of(op)))
            match op:
                case n.Coordinate():
                    slopes[op.result] = int(by_block and (op.kind, op.axis) == ("block_idx", 0))
                case n.Prim():
                    slopes[op.result] = _slope(op, [slopes.get(arg, 0) for arg in op.args])
                case n.Load(place=place) | n.Store(place=place) if self._is_flat:
                    moves = any(slopes.get(index, 0) != 0 for index in place.indices)
                    if moves and id(op) in self._strided and self._is_first_of_its_row(place):
                        self.distances[id(op)] = _AHEAD
                case n.Load() | n.Store() if iterations <= _MAX_ITERATIONS:
                    self._consider(op, [slopes.get(index, 0) for index in op.place.indices])
                case n.For(step=Constant(value=int(step))) if self.addresses.structure.may_suspend(op):
                    self._visit(op.body, {**dict.fromkeys(op.params), op.index: step}, 1, by_block=False)
                case n.For():
                    slopes.update({**dict.fromkeys(op.params), op.index: slopes.get(op.start, 0)})
                    self._visit(op.body, slopes, iterations * trip_count(op), by_block)
                case n.If() | n.Scope():
                    for inner in regions_of(op):
                        self._visit(inner, slopes, iterations, by_block)

    def _consider(self, op: n.Load | n.Store, slopes: list[int | None]) -> None:
        steps = [slope for slope in slopes if slope is not None]
        if 1 < len(steps) == len(slopes) and any(steps) and self._is_first_of_its_row(op.place):
            self.steps[id(op)] = steps

    def _is_first_of_its_row(self, place: n.Place) -> bool:
        key = place.buffer, place.indices[:-1]
        if place.buffer.space != "global" or key in self._rows or self._counts[place.buffer] >= _MAX_PLACES:
            return False
        self._rows.add(key)
        self._counts[place.buffer] += 1
        return True

    def before(self, op: n.Load | n.Store, runs: Runs) -> None:
        """Emits the prefetches, if any, that were planned for the access `op`."""
        storage, last = self.addresses.storage(op.place.buffer), max(runs.offsets)
        if min(runs.offsets) < 0 or last >= _MAX_SPAN:
            return
        if distance := self.distances.get(id(op)):
            self._fetch(runs.starts[0], range(distance, distance + last + 1, CACHE_LINE))
        elif steps := self.steps.get(id(op)):
            for start in runs.starts:
                for step, stride in zip(steps, storage.strides, strict=True):
                    start = self.addresses.advance(start, literal(I64, step), stride, storage.unit)
                self._fetch(start, (*range(0, last, CACHE_LINE), last))

    def _fetch(self, start: Reg, offsets: Iterable[int]) -> None:
        """Prefetches into the L2 cache. In L1, rows that are a power of two apart would evict each other."""
        for offset in offsets:
            self.out.prefetch(self.out.gep(start, offset), level=2)


def _slope(op: n.Prim, slopes: list[int | None]) -> int | None:
    match op.op, slopes, op.args:
        case _ if all(slope == 0 for slope in slopes):
            return 0
        case "add" | "sub", [int(a), int(b)], _:
            return a + b if op.op == "add" else a - b
        case "convert", [slope], _ if op.result.type.is_integer:
            return slope
        case "mul", [int(slope), _], (_, Constant(value=int(factor))):
            return slope * factor
        case "mul", [_, int(slope)], (Constant(value=int(factor)), _):
            return slope * factor
    return None
