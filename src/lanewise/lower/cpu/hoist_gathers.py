"""Moves a gather out of a loop that does not change it.

A view such as `points[i]` is read wherever it is used, so a loop reads the thread's own vector or matrix in every
iteration. The lanes' rows lie apart, and each such read costs a gather or a transposition.

The loop may run no times, or skip the read. So the early read is made only where its indices are within bounds.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cache

from lanewise.analysis.affine import AffineAnalysis
from lanewise.analysis.lockstep import Lockstep
from lanewise.ir import nodes as n
from lanewise.ir.builder import Builder
from lanewise.ir.effects import orders_memory, written_by
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value, constant
from lanewise.ir.walk import defined_in, operands_of, walk

_MAX_HOISTED = 64
"""Each one holds a vector for the whole loop."""
_Bounds = tuple[tuple[Operand, Operand], ...]


def hoist_gathers(kernel: Kernel) -> Kernel:
    lockstep = cache(lambda: Lockstep(kernel))

    def is_gather(place: n.Place) -> bool:
        return not lockstep().is_uniform(*(place.indices[:-1] or place.indices))

    loops = [op for op in walk(kernel.body) if isinstance(op, n.For)]
    # Outer loops come first, so a load leaves as many as it can.
    leaves: dict[Value, n.Label] = {}
    for loop in loops:
        for load in _invariant_loads(kernel, loop)[:_MAX_HOISTED]:
            if is_gather(load.place):
                leaves.setdefault(load.result, loop.label)
    if not leaves:
        return kernel
    waiting: defaultdict[n.Label, list[tuple[n.Load, Value]]] = defaultdict(list)

    def change(op: n.Op) -> Replacement | None:
        if isinstance(op, n.Load) and op.result in leaves:
            waiting[leaves[op.result]].append((op, early := Value(op.result.type, op.result.name)))
            return [], (early,)
        if isinstance(op, n.For) and op.label in waiting:
            return [*_early_loads(kernel, waiting.pop(op.label)), op], op.results
        return None

    return replace(kernel, body=rewrite(kernel.body, change))


def _invariant_loads(kernel: Kernel, loop: n.For) -> list[n.Load]:
    ops = list(walk(loop.body))
    loads = [op for op in ops if isinstance(op, n.Load) and op.place.buffer.space == "global"]
    pickers = _row_pickers(ops, loads) if loop.params and any(isinstance(op, n.Check) for op in ops) else []
    loads = [op for op in loads if op.place.indices[1:] or op in pickers]
    if not loads or any(map(orders_memory, ops)):
        return []
    variant = defined_in([loop])
    writes = any(buffer.space == "global" for op in ops for buffer in written_by(op))
    return [
        load
        for load in loads
        if variant.isdisjoint(operands_of(load)) and _bounds(kernel, load.place) is not None
        if not (writes and (load.place.buffer.writable or load.place.buffer.name in kernel.settings.aliased))
    ]


def _row_pickers(ops: list[n.Op], loads: list[n.Load]) -> list[n.Load]:
    """The loads that pick the row of another. LLVM does not move them, or their tests, above a check."""
    affine, rows = AffineAnalysis(ops), [index for op in loads[:_MAX_HOISTED] for index in op.place.indices[:-1]]
    return [op for op in loads[:_MAX_HOISTED] if any(affine.depends_on(row, [op.result]) for row in rows)]


def _bounds(kernel: Kernel, place: n.Place) -> _Bounds | None:
    """Each index that has to be tested, with its extent. None if an extent is neither a constant nor a size."""
    bounds = []
    for index, poly in zip(place.indices, place.shape, strict=True):
        extent = kernel.sizes.get(poly.name or "") if poly.constant is None else Constant(i64, poly.constant)
        if extent is None or index.type is not i64:
            return None
        if not (isinstance(index, Constant) and isinstance(extent, Constant) and 0 <= index.value < extent.value):
            bounds.append((index, extent))
    return tuple(bounds)


def _early_loads(kernel: Kernel, loads: list[tuple[n.Load, Value]]) -> list[n.Op]:
    """Loads with the same bounds share a branch, so that those of one row can still become one wide access."""
    groups: defaultdict[_Bounds, list[tuple[n.Load, Value]]] = defaultdict(list)
    for load, early in loads:
        groups[_bounds(kernel, load.place) or ()].append((load, early))
    span = loads[0][0].span
    before = Builder(span)
    for bounds, group in groups.items():
        inside = before.fold("and", TRUE, *(before.prim("in_range", *bound) for bound in bounds))
        then = n.Region(tuple(load for load, _ in group), n.Yield(span, tuple(load.result for load, _ in group)))
        zeros = n.Region((), n.Yield(span, tuple(constant(early.type, 0) for _, early in group)))
        before.add(n.If(span, tuple(early for _, early in group), inside, then, zeros))
    return before.ops
