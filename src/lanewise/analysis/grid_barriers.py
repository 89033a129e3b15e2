"""Where a kernel's grid barriers are, and what is live across each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lanewise.ir import nodes as n
from lanewise.ir.values import Value
from lanewise.ir.walk import defined_in, exits_in, operands_of, params_of, regions_of, results_of, walk, walk_ops


class Position(NamedTuple):
    region: n.Region
    at: int

    @property
    def op(self) -> n.Op:
        return self.region.ops[self.at]

    @property
    def rest(self) -> n.Region:
        return n.Region(self.region.ops[self.at + 1 :], self.region.exit)


def holds_grid_barrier(op: n.Op) -> bool:
    return any(isinstance(inner, n.GridBarrier) for inner in walk_ops([op]))


def grid_barriers(region: n.Region) -> Iterator[tuple[Position, ...]]:
    """For each, in source order, its position and then those of the operations around it."""
    for at, op in enumerate(region.ops):
        if isinstance(op, n.GridBarrier):
            yield (Position(region, at),)
        for inner in regions_of(op):
            yield from ((*path, Position(region, at)) for path in grid_barriers(inner))


def live_across(path: Sequence[Position]) -> list[Value]:
    """The values from before a barrier that may be read after it."""
    live: dict[object, None] = {}
    for position in path:
        op = position.op
        if isinstance(op, n.Loop | n.For):
            live |= _read_from_outside(op.body, params_of(op))
        if isinstance(op, n.For):
            live |= dict.fromkeys((op.index, op.stop, op.step))
        live |= _read_from_outside(position.rest, results_of(op))
    return [value for value in live if isinstance(value, Value)]


def _read_from_outside(region: n.Region, given: Iterable[Value]) -> dict[object, None]:
    own = defined_in(region.ops).union(given)
    return {each: None for op in (*walk(region), *exits_in(region)) for each in operands_of(op) if each not in own}
