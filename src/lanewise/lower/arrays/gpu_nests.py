"""The versions of a nest that only a GPU has. Each makes its threads' accesses coalesced, or fewer.

- `transposed`: a map of maps stages what it reads down a column in a tile of shared memory.
- `staged`: a map-map-reduce, such as a matrix product, stages both operands, and each thread has a square of totals.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.builder import Builder
from lanewise.ir.rewrite import rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Block, Constant, Operand, Value
from lanewise.ir.walk import defined_in, walk_ops
from lanewise.library import tiling
from lanewise.library.tiling import DEPTH, PATCH, SIDE, THREADS
from lanewise.lower.arrays.accuracy import length_class_of
from lanewise.lower.arrays.dependencies import accesses_in
from lanewise.lower.arrays.nests import Nest, unravelled
from lanewise.lower.arrays.outline import PlanBuilder
from lanewise.lower.arrays.row_reductions import Reduction
from lanewise.lower.arrays.schedule import BLOCK, Schedule
from lanewise.lower.arrays.staging import Staged

_PITCH = PATCH + 2
"""The length of a staged operand's rows. With it, a warp meets no bank twice, whichever way it runs."""
_MAX_STAGED_TOTALS, _MAX_STAGED_OPS = 2, 64
"""The element's code and its totals are repeated for a thread's whole square."""
_MAX_CHEAP_OPS = 24


def items_for(schedule: Schedule, nest: Nest) -> int:
    """The elements for each thread of a flat map. Only one that mostly waits for its loads gains from several."""
    ops = nest.row.ops
    is_cheap = len(ops) <= _MAX_CHEAP_OPS and all(isinstance(op, n.Prim | n.Load | n.Store) for op in ops)
    return schedule.map_items if is_cheap and any(isinstance(op, n.Load) for op in ops) else 1


class _Read(NamedTuple):
    """A load that every row makes, at a place that follows from the indices by arithmetic alone."""

    load: n.Load
    address: tuple[n.Op, ...]
    indices: set[Operand]
    """The indices on which its place depends."""
    along: set[Operand]
    """Those on which only its last axis does."""

    def emit(self, builder: Builder, params: Sequence[Value], args: Sequence[Operand]) -> tuple[Operand, ...]:
        return Fragment(tuple(params), (*self.address, self.load), (self.load.result,)).emit(builder, *args)


def _reads(nest: Nest, ops: Sequence[n.Op], indices: Sequence[Value]) -> list[_Read]:
    written, own = {buffer for buffer, writes in accesses_in(nest.row.ops) if writes}, defined_in(nest.row.ops)
    sources: dict[Operand, set[Operand]] = {index: {index} for index in indices}

    def behind(operands: Sequence[Operand]) -> set[Operand]:
        return set[Operand]().union(*(sources.get(operand, {operand}) for operand in operands))

    found, prims = [], [op for op in ops if isinstance(op, n.Prim)]
    for prim in prims:
        sources[prim.result] = {prim.result} | behind(prim.args)
    for op in ops:
        if isinstance(op, n.Load) and op.place.guard == TRUE and op.place.buffer.space == "global":
            used, rank = behind(op.place.indices), len(op.place.buffer.shape)
            if rank and op.place.buffer not in written and all(it in sources or it not in own for it in used):
                address, moving = tuple(it for it in prims if it.result in used), used.intersection(indices)
                found.append(_Read(op, address, moving, moving - behind(op.place.indices[: rank - 1])))
    return found


def _without(fragment: Fragment, loads: Mapping[Value, Value]) -> Fragment:
    """Takes further parameters in place of the loads with these results."""
    region = rewrite(
        fragment.region(fragment.ops[0].span),
        lambda op: ((), (loads[op.result],)) if isinstance(op, n.Load) and op.result in loads else None,
    )
    assert isinstance(region.exit, n.Yield)
    return Fragment((*fragment.params, *loads.values()), region.ops, region.exit.values)


class GpuVersions:
    """`names` are the versions that this nest can have."""

    def __init__(self, schedule: Schedule, nest: Nest) -> None:
        self.schedule, self.nest, self.names = schedule, nest, list[str]()
        if not schedule.bytes_for_tiles:
            return
        params, self.reduction = nest.row.params, Reduction.of(nest)
        if len(params) > 1 and not nest.inner_loops:
            reads = _reads(nest, nest.row.ops, params)
            self.reads = [it for it in reads if params[-2] in it.along and params[-1] in it.indices - it.along]
            self.names += ["transposed"] * self._fit(SIDE * (SIDE + 1))
        if self.reduction is None:
            return
        before, loop, after = self.reduction
        ops, (k,) = (*before, *loop.element.ops), loop.element.params
        if len(params) > 1 and len(loop.identity) <= _MAX_STAGED_TOTALS:
            reads = _reads(nest, ops, (*params, k))
            self.reads = [it for it in reads if k in it.indices and len(it.indices & {*params[-2:]}) == 1]
            has_both = all(any(index in it.indices for it in self.reads) for index in params[-2:])
            repeated = list(walk_ops([*ops, *loop.operator.ops, *after]))
            is_short = len(repeated) <= _MAX_STAGED_OPS and not any(isinstance(op, n.For | n.Loop) for op in repeated)
            self.names += ["staged"] * (has_both and is_short and self._fit(DEPTH * _PITCH))

    def _fit(self, slots: int) -> bool:
        return 0 < slots * sum(it.load.result.type.size for it in self.reads) <= self.schedule.bytes_for_tiles

    def best(self, lengths: Sequence[int], rows: int, inner: int) -> str | None:
        """The one to take, or None if the general versions are as good."""
        narrowest, enough = min(lengths[-2:]), self.schedule.enough_threads
        if "transposed" in self.names and narrowest >= SIDE // 2:
            return "transposed"
        if "staged" in self.names and narrowest >= PATCH // 2 and inner >= DEPTH and rows >= 4 * enough:
            return "staged"
        return None

    def _blocks(self, host: PlanBuilder, side: int) -> Operand:
        *outer, rows, columns = self.nest.lengths
        return reduce(
            partial(host.size, "mul"), [*outer, host.size("cdiv", rows, side), host.size("cdiv", columns, side)]
        )

    def _outer(self, builder: Builder, plane: Operand) -> list[Operand]:
        return unravelled(builder, plane, outer) if (outer := self.nest.lengths[:-2]) else []

    def transposed(self, host: PlanBuilder) -> None:
        span, row, loaded = host.span, self.nest.row, [it.load.result for it in self.reads]
        tile = Staged(span, [value.type for value in loaded], SIDE * (SIDE + 1))
        params = plane, i, j, slot = _indices("plane row column slot")
        stage, work = Builder(span), Builder(span)
        indices = (*self._outer(stage, plane), i, j)
        tile.write(stage, slot, [value for it in self.reads for value in it.emit(stage, row.params, indices)])
        rest = _without(row, {value: Value(value.type) for value in loaded})
        rest.emit(work, *self._outer(work, plane), i, j, *tile.read(work, slot))
        parts = Block(), *self.nest.lengths[-2:], *(Fragment(params, tuple(it.ops)) for it in (stage, work))
        host.launch("transposed", self._blocks(host, SIDE), BLOCK, Constant(i64, SIDE**2), tiling.transposing, *parts)

    def staged(self, host: PlanBuilder) -> None:
        assert self.reduction is not None
        (before, loop, after), span, params = self.reduction, host.span, self.nest.row.params
        *_, rows, columns = self.nest.lengths
        element = Fragment((*params, *loop.element.params), (*before, *loop.element.ops), loop.element.results)
        tiles = [Staged(span, [it.load.result.type], DEPTH * _PITCH) for it in self.reads]
        axes = [int(params[-1] in it.indices) for it in self.reads]
        plane, top, left, y, x, k, depth, index, at = _indices("plane top left y x k depth index at")

        def slot(builder: Builder, offset: Operand) -> Operand:
            return builder.prim("add", builder.prim("mul", depth, _PITCH), offset)

        operands = []
        for read, tile, axis in zip(self.reads, tiles, axes, strict=True):
            stage = Builder(span)
            values = read.emit(stage, element.params, [*self._outer(stage, plane), index, index, k])
            tile.write(stage, slot(stage, at), values)
            operands.append(
                (Fragment((plane, index, k, depth, at), tuple(stage.ops)), axis, element.params[-1] in read.along)
            )

        square = list(product(range(0, PATCH, THREADS), repeat=2))
        totals, others = ([[Value(it.type, "total") for it in loop.identity] for _ in square] for _ in range(2))
        rest = _without(element, {it.load.result: Value(it.load.result.type) for it in self.reads})
        step, combine, finish = Builder(span), Builder(span), Builder(span)
        stepped, combined = list[Operand](), list[Operand]()
        for (down, across), total, other in zip(square, totals, others, strict=True):
            offsets = step.prim("add", y, down), step.prim("add", x, across)
            i = step.prim("min", step.prim("add", top, offsets[0]), step.prim("sub", rows, 1))
            j = step.prim("min", step.prim("add", left, offsets[1]), step.prim("sub", columns, 1))
            staged = [tile.read(step, slot(step, offsets[axis]))[0] for tile, axis in zip(tiles, axes, strict=True)]
            stepped += loop.operator.emit(step, *total, *rest.emit(step, *self._outer(step, plane), i, j, k, *staged))
            combined += loop.operator.emit(combine, *total, *other)
            i, j, last = finish.prim("add", top, down), finish.prim("add", left, across), Builder(span)
            Fragment((*params, *loop.results), (*before, *after)).emit(last, *self._outer(last, plane), i, j, *total)
            finish.add_if(finish.prim("and", finish.prim("lt", i, rows), finish.prim("lt", j, columns)), last.ops)
        own, more = ([value for each in side for value in each] for side in (totals, others))
        parts = (
            (rows, columns, loop.length),
            tuple(operands),
            Fragment((plane, top, left, y, x, k, depth, *own), tuple(step.ops), tuple(stepped)),
            (Fragment((*own, *more), tuple(combine.ops), tuple(combined)), loop.identity * len(square)),
            length_class_of(loop, DEPTH, host.length_classes),
            Fragment((plane, top, left, *own), tuple(finish.ops)),
        )
        iterations = host.size("mul", loop.length, PATCH**2)
        host.launch("staged", self._blocks(host, PATCH), THREADS**2, iterations, tiling.product, Block(), *parts)


def _indices(names: str) -> tuple[Value, ...]:
    return tuple(Value(i64, name) for name in names.split())
