"""Decides which maps are stored, because fusing them into their readers would repeat too much work.

A backward walk finds how each array is read. It takes every reader to be computed exactly once. That is safe, since a
reader's cost includes those of the maps fused into it: one that is computed more often is cheap, and so are they.

A traversal is one pass over an array. A map that reads its source at its own index takes part in the traversals of its
own readers, so the two sides of `(y + 1) * (y - 1)` are one traversal of `y`, and its elements are computed once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.reachability import reachable
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import operands_of, params_of, regions_of, results_of
from lanewise.lower.arrays.to_loops.costs import Cost, Costs, is_short, total

_MAX_COST_TO_RECOMPUTE = 8
"""An element of at most this cost is computed again, however often it is read."""
_MAX_COST_TO_COMPUTE_TWICE = 48
"""An element above this cost is stored as soon as it has two traversals."""
_MAX_CHAIN = 32
"""The most maps that are fused one into the next. A longer chain is cut, to bound our recursion."""

Traversal = tuple[Hashable, ...]
"""For each axis, the loop that runs along it."""


class Storage(NamedTuple):
    stored: Set[Value]
    """The stored maps, each by its index."""
    read: Set[Operand]
    """The arrays that anything reads."""
    costs: Costs


def choose_storage(body: n.Region) -> Storage:
    demands, stored = _Demands(body), set[Value]()

    def is_stored(op: a.Map, cost: Cost) -> bool:
        # Once its sources are stored, a map may be cheap after all.
        if op.index in demands.cuts or (op.index in demands.wasteful and cost.exceeds(_MAX_COST_TO_RECOMPUTE)):
            stored.add(op.index)
        return op.index in stored

    return Storage(stored, demands.of.keys(), Costs(body, is_stored))


@dataclass
class _Demand:
    traversals: set[Traversal] = field(default_factory=set)
    """Only whether there are several matters, so only a few are kept."""
    loops: int = 0
    """The most long loops around a read. With more than the array has long axes, each element is read many times."""
    random_axes: set[int] = field(default_factory=set)
    """The axes along which one row may be taken many times."""
    is_read_alone: bool = False
    single_reads: int = 0
    """The reads, with short loops unrolled, that take a row for just one of its elements. They are no traversals."""
    chain: int = 0

    def add(self, traversals: Iterable[Traversal], loops: int, chain: int) -> None:
        self.traversals.update(islice(traversals, max(4 - len(self.traversals), 0)))
        self.loops, self.chain = max(self.loops, loops), max(self.chain, chain)


@dataclass(frozen=True)
class _Loop:
    """A loop or a body around an operation."""

    index: Value | None
    is_long: bool
    traversals: Set[Traversal]
    chain: int = 0
    length: Operand | None = None


def _long_axes(array: Operand) -> int:
    return sum(not is_short(extent) for extent in a.type_of(array).shape)


class _Demands:
    def __init__(self, body: n.Region) -> None:
        self.costs = Costs(body, lambda op, cost: False)
        self.of: defaultdict[Operand, _Demand] = defaultdict(_Demand)
        self.wasteful: set[Value] = set()
        self.cuts: set[Value] = set()
        self.depths: dict[Operand, int] = {}
        self.shifted: set[Operand] = set()
        """The indices of loops, and what adds something to one."""
        self.definitions: dict[Operand | None, n.Prim | a.Index | a.Size] = {}
        self._note_definitions(body, 0)
        self._region(body, (), is_in_branch=False)

    def _note_definitions(self, region: n.Region, depth: int) -> None:
        for op in region.ops:
            if isinstance(op, n.Prim | a.Index | a.Size):
                self.definitions[op.result] = op
            if isinstance(op, n.Prim):
                if op.op in ("add", "sub") and not self.shifted.isdisjoint(op.args):
                    self.shifted.add(op.result)
                continue
            inner = depth + (not isinstance(op, n.If | n.Scope))
            self.depths.update((result, depth) for result in results_of(op))
            self.depths.update((param, inner) for param in params_of(op))
            self.shifted.update([op.index] if hasattr(op, "index") else [])
            for body in regions_of(op):
                self._note_definitions(body, inner)

    def _around(self, array: Operand, loops: Sequence[_Loop]) -> Sequence[_Loop]:
        return loops[self.depths.get(array, 0) :]

    def _whole(self, array: Operand, traversals: Iterable[Traversal], loops: Sequence[_Loop], chain: int = 0) -> None:
        around = self._around(array, loops)
        self.of[array].add(traversals, sum(loop.is_long for loop in around) + _long_axes(array), chain)

    def _consumed(self, operands: Iterable[Operand], by: object, loops: Sequence[_Loop]) -> None:
        for array in filter(a.is_array, operands):
            self._whole(array, [(id(by),) * len(a.type_of(array).shape)], loops)

    def _region(self, region: n.Region, loops: Sequence[_Loop], *, is_in_branch: bool) -> None:
        self._consumed(operands_of(region.exit), region.exit, loops)
        self._ops(region, loops, is_in_branch=is_in_branch)

    def _ops(self, region: n.Region, loops: Sequence[_Loop], *, is_in_branch: bool) -> None:
        for op in reversed(a.ops_in(region)):
            if isinstance(op, a.Map):
                self._map(op, loops)
            elif isinstance(op, a.Index):
                self._index(op, loops, is_in_branch=is_in_branch)
            elif isinstance(op, n.If | n.Scope):
                for inner in regions_of(op):
                    self._region(inner, loops, is_in_branch=True)
            elif not isinstance(op, n.Leaf | a.Write):
                self._consumed(operands_of(a.as_op(op)), op, loops)
                is_long = not isinstance(op, a.Scatter) or not is_short(op.length)
                own = _Loop(getattr(op, "index", None), is_long, {(id(op),)}, loops[-1].chain if loops else 0)
                for inner in regions_of(a.as_op(op)):
                    self._region(inner, (*loops, own), is_in_branch=False)

    def _index(self, op: a.Index, loops: Sequence[_Loop], *, is_in_branch: bool) -> None:
        if op.field is None and op.result not in self.of:
            return
        around, index = self._around(op.array, loops), op.indices[0]
        demand, row = self.of[op.array], self.of.get(op.result) or _Demand({()})
        chain = max(row.chain, loops[-1].chain if loops else 0)
        demand.random_axes.update(axis + 1 for axis in row.random_axes)
        demand.is_read_alone |= row.is_read_alone or (not around and op.field is not None)
        single_reads = row.single_reads if op.field is None else int(not around)
        is_unrolled = single_reads and not is_short(a.type_of(op.array).shape[0])
        demand.single_reads += single_reads * (self._shifts(index, loops) if is_unrolled else 1)
        if around and (len(around) > 1 or op.guard != TRUE or index not in self.shifted):
            demand.random_axes.add(0)
        firsts: list[Hashable] = [(index, op.guard, around[-1].index if around else None)]
        if around and around[-1].index is index and op.guard == TRUE and not is_in_branch:
            firsts = [traversal[0] for traversal in around[-1].traversals]
        elif any(not loop.is_long for loop in around) and not is_short(a.type_of(op.array).shape[0]):
            # A short loop is unrolled, and each copy of a read may be of another element.
            firsts += [] if any(loop.is_long and loop.index is index for loop in around) else [id(op)]
        elif is_in_branch:
            firsts = [id(op)]
        traversals = [(first, *rest) for first in firsts for rest in row.traversals if around or rest]
        repeats = sum(loop.is_long for loop in around) - self._reads_segments(index, around)
        demand.add(dict.fromkeys(traversals), repeats + row.loops, chain)

    def _shifts(self, index: Operand, loops: Sequence[_Loop]) -> int:
        """How many different offsets the short loops add to `index`."""

        def terms(value: Operand) -> Iterable[Operand]:
            op = self.definitions.get(value)
            return op.args if isinstance(op, n.Prim) and op.op in ("add", "sub") else ()

        lengths = [it.length for it in loops if not it.is_long and it.index in reachable([index], terms)]
        return math.prod(int(it.value) for it in lengths if isinstance(it, Constant))

    def _reads_segments(self, index: Operand, around: Sequence[_Loop]) -> bool:
        """Whether two loops take `x[offsets[i]:offsets[i + 1]]` for each `i`, and so visit each element once."""
        if len(around) != 2 or not all(loop.is_long for loop in around) or index not in self.shifted:
            return False

        def entries(value: Operand | None, depth: int = 6) -> set[a.Index]:
            op = self.definitions.get(value)
            if depth and isinstance(op, a.Size):
                return entries(op.value, depth - 1)
            if depth and isinstance(op, n.Prim) and op.op in ("add", "sub", "convert"):
                return set().union(*(entries(arg, depth - 1) for arg in op.args))
            return {op} if isinstance(op, a.Index) else set()

        outer, inner = around
        ends = entries(inner.length)
        is_start = [op.indices == (outer.index,) for op in entries(index) & ends]
        return len(ends) == 2 and len({op.array for op in ends}) == 1 and is_start == [True]

    def _map(self, op: a.Map, loops: Sequence[_Loop]) -> None:
        demands = {result: self.of[result] for result in op.results if result in self.of}
        if not demands:
            return
        chain = 1 + max(demand.chain for demand in demands.values())
        # A map that only continues the chain of the one around it is not cut first.
        if chain > _MAX_CHAIN + 2 * len(loops):
            self.cuts.add(op.index)
        elif self._is_wasteful(demands):
            self.wasteful.add(op.index)
        is_stored = op.index in self.cuts or op.index in self.wasteful
        alone = {result: {(op.index,) * len(a.type_of(result).shape)} for result in op.results}
        by_result = alone if is_stored else {it: demand.traversals or alone[it] for it, demand in demands.items()}
        own = _Loop(op.index, not is_short(op.length), set().union(*by_result.values()), 0 if is_stored else chain)
        own = replace(own, length=op.length)
        for result, (row, *_) in zip(op.results, a.by_result(op.results, operands_of(op.body.exit)), strict=True):
            if a.is_array(row):
                traversals = {traversal[1:] for traversal in by_result.get(result, alone[result])}
                self._whole(row, traversals, (*loops, own), max(own.chain - 1, 0))
        self._ops(op.body, (*loops, own), is_in_branch=False)

    def _is_wasteful(self, demands: dict[Value, _Demand]) -> bool:
        firsts = {traversal[0] for demand in demands.values() for traversal in demand.traversals}
        for array, demand in demands.items():
            by_axis = self.costs.by_axis(array)
            cost = total(by_axis)
            passes = len(demand.traversals) + demand.single_reads * (demand.loops >= _long_axes(array))
            if (
                (demand.loops > _long_axes(array) and cost.exceeds(_MAX_COST_TO_RECOMPUTE))
                or (passes > 1 and cost.exceeds(_MAX_COST_TO_COMPUTE_TWICE))
                or (len(firsts) > 1 and by_axis[0].exceeds(_MAX_COST_TO_COMPUTE_TWICE))
                or any(by_axis[axis].has_loop for axis in demand.random_axes if axis < len(by_axis) - 1)
                # An element that is computed alone groups its float sums differently, and so might differ from itself.
                or (demand.is_read_alone and bool(demand.traversals) and cost.has_parallel_loop)
            ):
                return True
        return False
