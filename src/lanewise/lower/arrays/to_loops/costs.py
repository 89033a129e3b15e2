"""Estimates what it costs to compute an element of each array, with the maps that it reads fused into it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.arrays import nodes as a
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.intrinsics import INTRINSICS
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import operands_of, regions_of

SHORT_AXIS = 4
"""Within an element, a loop over a constant axis of at most this length is unrolled."""
_MATHS_COST = 10
_MOST = 10**6


class Cost(NamedTuple):
    operations: int = 0
    has_loop: bool = False
    has_parallel_loop: bool = False

    def exceeds(self, operations: int) -> bool:
        return self.has_loop or self.operations > operations


_PARALLEL = Cost(0, True, True)


def total(costs: Iterable[Cost]) -> Cost:
    operations, loops, parallel = zip(Cost(), *costs, strict=True)
    return Cost(min(sum(operations), _MOST), any(loops), any(parallel))


def is_short(length: Operand) -> bool:
    return isinstance(length, Constant) and 0 < length.value <= SHORT_AXIS


def is_short_fold(op: a.Reduce) -> bool:
    """Whether it may be unrolled. Any but the plainest operator stays in a loop, where it is tested later."""
    operator = Fragment(op.params, op.body.ops, operands_of(op.body.exit))
    return is_short(op.length) and op.commutes and operator.intrinsic_names() is not None


class Costs:
    """`is_stored` is asked about each map, given the cost of its elements. Reading a stored one is just a load."""

    def __init__(self, body: n.Region, is_stored: Callable[[a.Map, Cost], bool]) -> None:
        self._is_stored = is_stored
        self._by_axis: dict[Operand, Sequence[Cost]] = {}
        self._sources: dict[Operand, Hashable] = {}
        self._region(body)

    def by_axis(self, array: Operand) -> Sequence[Cost]:
        """The cost of taking a row, then that of taking a row of that, and so on down to an element."""
        return self._by_axis.get(array) or [*[Cost()] * (len(a.type_of(array).shape) - 1), Cost(1)]

    def of(self, array: Operand) -> Cost:
        return total(self.by_axis(array))

    def _region(self, region: n.Region) -> Cost:
        # The results of one map are computed together.
        reads: dict[Hashable, Cost] = {}
        costs = []
        for op in a.ops_in(region):
            if isinstance(op, a.Index):
                first, *rest = self.by_axis(op.array)
                reads[self._sources.get(op.array, op.array), op.indices[0], op.guard] = first
                if rest:
                    self._by_axis[op.result] = rest
            else:
                costs.append(self._op(op))
        return total([*costs, *reads.values()])

    def _op(self, op: n.Op | a.ArrayOp) -> Cost:
        if isinstance(op, n.Prim):
            return Cost(1 if INTRINSICS[op.op].family == "operator" else _MATHS_COST)
        if isinstance(op, a.Map):
            return self._map(op)
        inner = [self._region(region) for region in regions_of(a.as_op(op))]
        if isinstance(op, a.Reduce) and is_short_fold(op):
            assert isinstance(op.length, Constant)
            return total([*inner, *map(self.of, op.arrays)] * int(op.length.value))
        if isinstance(op, a.Reduce | a.Scan | a.Filter | a.Scatter | a.Launch | a.Sort):
            return _PARALLEL
        passed = (it for region in regions_of(a.as_op(op)) for it in operands_of(region.exit) if a.is_array(it))
        copies = [self.of(it) if all(map(is_short, a.type_of(it).shape)) else _PARALLEL for it in passed]
        return total([Cost(1, isinstance(op, n.Loop | n.For)), *inner, *copies])

    def _map(self, op: a.Map) -> Cost:
        own = self._region(op.body)
        yielded = a.by_result(op.results, operands_of(op.body.exit))
        rows = [self.by_axis(parts[0]) if a.is_array(parts[0]) else () for parts in yielded]
        whole = total([own, *(cost for row in rows for cost in row)])
        if self._is_stored(op, whole):
            return whole if all(is_short(it) for result in op.results for it in a.type_of(result).shape) else _PARALLEL
        for result, row in zip(op.results, rows, strict=True):
            self._by_axis[result], self._sources[result] = [own, *row], op.index
        return Cost()
