"""Plans software prefetches for the access patterns that hardware prefetchers miss.

- A block prefetches what a later block will touch. A 1D block does that only for large arrays, and for
  a plain sequential stream only where that gains. In a loop with a barrier, a 2D or 3D block prefetches the tile of the
  next iteration instead.
- A 1D block whose warps each touch every few cache lines in a strided loop prefetches a fixed distance ahead.
- An interleaved loop down a column prefetches the rows of the warp's next turn, and a loop down a column that
  runs again from the next row prefetches for those later runs.
- A kernel that runs by the rows of huge arrays prefetches a page ahead.
- A second pass over a row finds that row in the cache and leaves memory idle, so it prefetches the next row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from lanewise.analysis.affine import ONE, ZERO, Affine
from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.machine import CpuModel
from lanewise.codegen.llvm.schedule.orders import iterations_in_a_turn
from lanewise.codegen.llvm.schedule.predictable import PredictableValues
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Buffer, Constant, Operand, Value
from lanewise.ir.walk import regions_of

_MAX_ITERATIONS = 32
"""In a longer loop, a block touches so much that the cache cannot also hold the next block's data."""
_AHEAD, _AHEAD_IF_INTERLEAVED, _AHEAD_IN_A_ROW = 8192, 1024, 4096
_MAX_PLACES = 8
"""The maximum number of accesses to one array that get a prefetch."""
THREADS_AHEAD, _ROWS_AHEAD = 256, 2


class Later(NamedTuple):
    """Prefetch what `place` will be once the values in `steps` have grown by that much."""

    place: n.Place
    steps: dict[Value, int]
    level: int = 2
    is_loaded: bool = False
    """Whether the address depends on data."""


class PrefetchPlan(NamedTuple):
    """The keys of the first three are the ids of accesses."""

    later: Mapping[int, Later]
    next_rows: Mapping[int, Operand]
    """For each access of a second pass: what to add to its first index to reach the next row."""
    distances: Mapping[int, int]
    """For each other access: how many bytes ahead to prefetch."""
    sources: Mapping[Operand, n.Op | None]
    arrays: tuple[Buffer, ...]


def plan_prefetches(structure: KernelStructure, lockstep: Lockstep, machine: CpuModel) -> PrefetchPlan:
    found = _Finder(structure, lockstep, machine)
    planned = {*found.later, *found.next_rows, *(key for key, distance in found.distances.items() if distance)}
    accesses = (op for op in structure.ops if isinstance(op, n.Load | n.Store | n.Atomic))
    arrays = tuple(op.place.buffer for op in accesses if id(op) in planned)
    return PrefetchPlan(found.later, found.next_rows, found.distances, found.predictable.sources, arrays)


class _Finder:
    def __init__(self, structure: KernelStructure, lockstep: Lockstep, machine: CpuModel) -> None:
        self.structure, self.lockstep, self.machine = structure, lockstep, machine
        self.affine, self.predictable = structure.affine, PredictableValues(structure)
        self.later: dict[int, Later] = {}
        self.next_rows: dict[int, Operand] = {}
        self.distances: dict[int, int] = {}
        self._rows: set[Hashable] = set()
        self._counts: Counter[Buffer] = Counter()
        kernel, ops = structure.kernel, structure.ops
        self._is_flat, self._blocks = kernel.block[1:] == (1, 1), self.affine.coordinates("block_idx", [0])
        loops = [op for op in ops if isinstance(op, n.Loop | n.For)]
        if structure.follows_an_axis:
            if kernel.layout.huge and not loops:
                self._follow_rows()
            return
        if not self.structure.warp_major and not any(isinstance(op, n.Prefetch) for op in ops):
            if self._is_flat:
                self._find_second_passes([loop for loop in loops if isinstance(loop, n.For)])
                self._visit_flat((self.structure.loop_over_rows or kernel).body, None, not self.structure.suspends)
            else:
                self._visit_tiled(kernel.body, dict.fromkeys(self._blocks, 1), 1)
        if structure.splits_index:
            self._drop_trailing_rows()
        for loop in loops:
            if id(loop) in structure.striding:
                self._visit_interleaved(loop)
            elif isinstance(loop, n.For):
                self._visit_nest(loop)

    def _drop_trailing_rows(self) -> None:
        """A stencil reads its other rows just after they were the one furthest on, so they are still in the cache."""
        rows: dict[int, tuple[Hashable, int]] = {}
        for key, later in self.later.items():
            if len(later.place.indices) > 1 and later.level == 1 and not later.is_loaded:
                *outer, row, column = map(self.affine.of_index, later.place.indices)
                rows[key] = (later.place.buffer, *outer, row - row.offset, column), row.offset
        for key, (band, offset) in rows.items():
            if (band, offset + 1) in rows.values() or (band, offset + 2) in rows.values():
                del self.later[key]

    def _follow_rows(self) -> None:
        """Of each array, only the row furthest on is new. A stencil has read the others for earlier cells."""
        accesses = (op for op in self.structure.ops if isinstance(op, n.Load | n.Store) and self._is_stream(op.place))
        found = sorted((self._position(op.place), id(op), op.place.buffer) for op in accesses)
        furthest = {buffer: position for position, _, buffer in found}
        self.distances.update((key, _AHEAD_IN_A_ROW) for position, key, buffer in found if position == furthest[buffer])

    def _is_stream(self, place: n.Place) -> bool:
        inputs = self.predictable.inputs(*place.indices) if place.buffer.space == "global" else None
        is_known = inputs is not None and not self.predictable.are_loaded(inputs)
        return is_known and not self.lockstep.is_uniform(*place.indices)

    def _position(self, place: n.Place) -> list[int]:
        """Orders the neighbours of a cell as memory does, if every size is large."""
        forms = map(self.affine.of_index, place.indices)
        return [sum(factor << 16 * len(atoms) for atoms, factor in form.terms.items()) for form in forms]

    def _visit_nest(self, outer: n.For) -> None:
        """Finds the inner loops that take every few rows from a start that `outer` moves, as coarsened blocks do."""
        for inner in outer.body.ops:
            match inner, outer.step:
                case n.For(step=Constant(value=stride)), Constant(value=1) if stride >= self.structure.kernel.warp_size:
                    if self.affine.step(inner.start, {outer.index: ONE}) != ONE:
                        continue
                    for op in self.structure.within(inner):
                        if isinstance(op, n.Load) and self._is_predictable(op.place, inner):
                            self.distances.pop(id(op), None)
                            self.later[id(op)] = Later(op.place, {outer.index: _ROWS_AHEAD})

    def _is_predictable(self, place: n.Place, loop: n.For) -> bool:
        """Whether `place` is global, moves with `loop`, and can be computed ahead."""
        inputs = self.predictable.inputs(*place.indices) if place.buffer.space == "global" else None
        return loop.index in (inputs or ()) and all(map(self.structure.is_product, place.buffer.shape))

    def _visit_interleaved(self, loop: n.For | n.Loop) -> None:
        for op in self.structure.within(loop):
            if not isinstance(op, n.Load | n.Store) or op.place.buffer.space != "global":
                continue
            # Before Zen 4, AMD's hardware prefetcher follows interleaved blocks better without our help.
            if self.machine.is_early_zen:
                self.distances[id(op)] = 0
            elif later := self._in_next_turn(op.place, loop):
                self.distances.pop(id(op), None)
                self.later[id(op)] = later
            else:
                self.distances[id(op)] = _AHEAD_IF_INTERLEAVED

    def _in_next_turn(self, place: n.Place, loop: n.For | n.Loop) -> Later | None:
        """For a loop down a column, the element that this warp will touch when it is resumed."""
        if not (isinstance(loop, n.For) and isinstance(loop.step, Constant) and self._is_predictable(place, loop)):
            return None
        return Later(place, {loop.index: int(loop.step.value) * iterations_in_a_turn(self.structure.kernel)})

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
            read |= self._rows_of_fused(loop) if self.lockstep.is_uniform(loop.start) else set()
            read |= rows

    def _rows_of_fused(self, loop: n.For) -> set[tuple[Buffer, Affine]]:
        """The rows that `loop` reads, if each thread adds its rank to the index, as after `fuse_warp_loops`."""
        places = [op.place for op in self.structure.within(loop) if isinstance(op, n.Load) and op.place.indices]
        lanes = [atom for place in places[:1] for atom in self.affine.of_index(place.indices[-1]).atoms]
        lane = next((Affine.of(atom) for atom in lanes if not self.lockstep.is_uniform(atom)), ZERO)
        return {(place.buffer, row) for place in places if (row := self._row_along(place, loop, lane)) is not None}

    def _row_along(self, place: n.Place, loop: n.For, lane: Affine = ZERO) -> Affine | None:
        """If `place` is `[row, j]` or `[row * stop + j]` for `j`, the loop's index plus `lane`, gives `row * stop`."""
        forms, index, length = list(map(self.affine.of_index, place.indices)), lane + Affine.of(loop.index), loop.stop
        if len(forms) == 2 and forms[1] == index:
            return forms[0] * self.affine.of_index(length)
        if len(forms) == 1 and loop.index not in (start := forms[0] - index).atoms and start != ZERO:
            return start
        return None

    def _visit_flat(self, region: n.Region, loop: n.For | None, is_certain: bool) -> None:
        """`loop` is the enclosing one, if the warps share out its range as in `range(thread_idx.x, m, block_dim.x)`.

        `is_certain` says that `region` runs at most once, and that no data decides whether it does.
        """
        kernel = self.structure.kernel
        for op in region.ops:
            match op:
                case n.Load() | n.Store() | n.Atomic() if id(op) not in self.next_rows and (loop or is_certain):
                    self._consider_flat(op, loop)
                case n.For(step=Constant(value=step)) if min(step, kernel.block_threads) > kernel.warp_size:
                    self._visit_flat(op.body, op, False)
                case n.If():
                    inputs = self.predictable.inputs(op.condition) if is_certain else None
                    for inner in regions_of(op):
                        self._visit_flat(inner, loop, inputs is not None and not self.predictable.are_loaded(inputs))
                case n.For() | n.Loop() | n.Scope():
                    self._visit_flat(op.body, loop, False)

    def _consider_flat(self, op: n.Load | n.Store | n.Atomic, loop: n.For | None) -> None:
        kernel, place = self.structure.kernel, op.place
        if place.buffer.space != "global" or self.lockstep.is_uniform(*place.indices):
            return
        inputs = self.predictable.inputs(*place.indices)
        if inputs is not None and inputs.isdisjoint(self._blocks):
            return
        is_loaded = inputs is not None and self.predictable.are_loaded(inputs)
        if loop is not None and not is_loaded:
            # A loop that was fused for all warps reads a plain stream.
            is_followed = self.machine.is_zen and self.lockstep.is_uniform(loop.start)
            if not is_followed and self._is_first_of_its_row(place):
                self.distances[id(op)] = _AHEAD
        elif inputs is not None and all(map(self.structure.is_product, place.buffer.shape)):
            by_rows = self.structure.loop_over_rows
            by_block = dict.fromkeys([by_rows.index] if by_rows else self._blocks, ONE)
            is_plain = not is_loaded and all(self.affine.step(index, by_block) is not None for index in place.indices)
            # AMD's hardware follows a plain stream, and prefetching one there only costs time.
            is_plain |= self.structure.splits_index and not (
                is_loaded or kernel.layout.huge or isinstance(op, n.Atomic)
            )
            if not (is_plain and self.machine.is_zen) and self._is_first_of_its_row(place):
                blocks = -(-THREADS_AHEAD // kernel.block_threads)
                self.later[id(op)] = Later(place, dict.fromkeys(self._blocks, blocks), 2 if loop else 1, is_loaded)

    def _visit_tiled(self, region: n.Region, steps: dict[Value, int], iterations: int) -> None:
        for op in region.ops:
            match op:
                case n.Load() | n.Store() if iterations <= _MAX_ITERATIONS and op.place.buffer.space == "global":
                    inputs = self.predictable.inputs(*op.place.indices) or set()
                    if self._spans_rows(op.place, inputs, steps) and self._is_first_of_its_row(op.place):
                        self.later[id(op)] = Later(op.place, steps)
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
