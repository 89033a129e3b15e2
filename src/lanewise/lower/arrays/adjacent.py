"""Chooses how many adjacent elements of a parallel loop a GPU's thread takes, so that its accesses can be merged."""

from __future__ import annotations

from lanewise.analysis.affine import ONE, ZERO, AffineAnalysis
from lanewise.ir import nodes as n
from lanewise.ir.arrays.loops import Fragment
from lanewise.ir.kernel import WIDEST_ACCESS
from lanewise.ir.values import Value
from lanewise.ir.walk import results_of, walk_ops
from lanewise.lower.arrays.schedule import Schedule

_MAX_OPS = 384
"""For all of a thread's elements together. Longer code does not wait for memory."""
_MAX_BYTES = 64
"""Of one array. Neighbouring threads would be too far apart."""


def adjacent_items(schedule: Schedule, element: Fragment) -> int:
    """Enough for one wide access to the narrowest array that `element` walks along, by its last parameter."""
    ops = list(walk_ops(element.ops))
    if not schedule.merges_accesses or not all(
        isinstance(op, n.Prim | n.Load | n.Store | n.Check | n.If) for op in ops
    ):
        return 1
    affine = AffineAnalysis(ops)
    unknown: list[Value] = [it for op in ops if isinstance(op, n.Load | n.If) for it in results_of(op)]
    steps = {**dict.fromkeys(unknown), element.params[-1]: ONE}
    sizes = []
    for op in ops:
        if isinstance(op, n.Load | n.Store) and op.place.buffer.space == "global":
            *rows, column = (affine.step(index, steps) for index in op.place.indices[: len(op.place.buffer.shape)])
            if column == ONE and all(row in (ZERO, None) for row in rows):
                sizes.append(op.place.buffer.element.size)
    items = WIDEST_ACCESS // min(size & -size for size in sizes) if sizes else 1
    while items > 1 and (items * len(ops) > _MAX_OPS or items * max(sizes) > _MAX_BYTES):
        items //= 2
    return max(items, 1)
