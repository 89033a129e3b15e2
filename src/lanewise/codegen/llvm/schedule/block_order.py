"""Chooses the axis of the grid along which a worker goes from one block to the next.

A GPU runs many blocks at once, so it matters little there whether `block_idx.x` picks a row or a part of one. A core
runs one at a time, and is faster if the next block reads the same rows again, or goes on along them.
"""

from __future__ import annotations

from lanewise.analysis.affine import ONE, ZERO, Affine
from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.schedule.orders import forbids_interleaving
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.values import Value
from lanewise.ir.walk import operands_of, regions_of, results_of

_ALONG_A_ROW = 0.5
"""The cost of going on along a row, where a new row costs 1 and the same elements cost nothing."""
_MAX_COST = 0.6
"""Another axis is taken if it costs no more than this share of what x does."""


def fastest_axis(structure: KernelStructure, lockstep: Lockstep) -> int:
    axes = [axis for axis in range(3) if structure.affine.coordinates("block_idx", [axis])]
    if not axes[1:] or axes[0] or structure.kernel.watched or structure.polling:
        return 0
    if any(map(forbids_interleaving, structure.ops)):
        return 0
    costs = {axis: _cost(structure, lockstep, axis) for axis in axes}
    best = min(axes, key=costs.__getitem__)
    return best if costs[best] <= _MAX_COST * costs[0] else 0


def _cost(structure: KernelStructure, lockstep: Lockstep, axis: int) -> float:
    """About how many new elements a warp touches after a step along `axis`."""
    affine = structure.affine
    steps: dict[Value, Affine | None] = dict.fromkeys(affine.coordinates("block_idx", [axis]), ONE)

    def of_access(place: n.Place) -> float:
        moves = [affine.step(index, steps) for index in place.indices]
        if place.buffer.space != "global" or all(move == ZERO for move in moves):
            return 0
        is_along = all(move == ZERO for move in moves[:-1]) and moves[-1] is not None and moves[-1].constant
        lanes = 1 if lockstep.is_uniform(*place.indices) else structure.kernel.warp_size
        return lanes * (_ALONG_A_ROW if is_along else 1)

    def of_region(region: n.Region) -> float:
        total = 0.0
        for op in region.ops:
            if isinstance(op, n.Prim | n.Coordinate | n.Check):
                continue
            if isinstance(op, n.For) and affine.depends_on(op.start, steps):
                steps[op.index] = affine.step(op.start, steps)
            total += of_access(op.place) if isinstance(op, n.Load | n.Store | n.Atomic) else 0
            total += trip_count(op) * sum(map(of_region, regions_of(op)))
            given = [value for inner in regions_of(op) for value in operands_of(inner.exit)]
            if any(affine.depends_on(value, steps) for value in given or operands_of(op)):
                steps.update(dict.fromkeys(results_of(op)))
        return total

    return of_region(structure.kernel.body)
