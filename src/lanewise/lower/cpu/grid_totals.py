"""Gives each block one stretch of a grid-stride loop that only contributes to an atomic total.

As written, a block reads a little, skips what all other blocks read, and reads a little more. If all that comes of the
loop is `atomic_add(out, 0, s)`, it does not matter which thread adds which term. Every thread still adds as many terms
as before, so the total is as accurate, and it depended on the order of the atomics anyway.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from lanewise.analysis.accumulations import MERGES, accumulations
from lanewise.analysis.affine import Affine, AffineAnalysis
from lanewise.analysis.intervals import analyse
from lanewise.ir import nodes as n
from lanewise.ir.exits import jumps_from, jumps_out_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.rewrite import Replacement, rewrite
from lanewise.ir.types import i64
from lanewise.ir.values import TRUE, Constant, Operand, Value
from lanewise.ir.walk import defined_in, exits_in, operands_of, walk
from lanewise.logic import ranges
from lanewise.lower.cpu.memory_builder import MemoryBuilder

_NEAR = -(1 << 60), 1 << 60


def split_grid_totals(kernel: Kernel) -> Kernel:
    ops = list(walk(kernel.body))
    readers: list[n.Op | n.Exit] = [*ops, *exits_in(kernel.body)]
    if kernel.block[1:] != (1, 1) or any(map(jumps_out_of, kernel.body.ops)) or kernel.watched:
        return kernel
    uses = Counter(operand for reader in readers for operand in operands_of(reader))
    arrays = accumulations(kernel, ops, uses)
    totals: dict[Operand, str] = {
        op.args[0]: MERGES[op.op]
        for op in kernel.body.ops
        if isinstance(op, n.Atomic) and op.place.buffer in arrays and op.place.guard == TRUE
        if uses[op.args[0]] == 1 and all(isinstance(index, Constant) for index in op.place.indices)
    }
    same: set[Operand] = {*kernel.sizes.values(), *kernel.scalars}
    """The values that all threads along the grid's x axis share. The simplifier has put the coordinates at the top."""
    changed: list[n.Op] = []
    for op in kernel.body.ops:
        if isinstance(op, n.Coordinate) and (op.kind == "grid_dim" or op.axis):
            same.add(op.result)
        elif isinstance(op, n.Prim) and all(arg in same or isinstance(arg, Constant) for arg in op.args):
            same.add(op.result)
        is_suitable = isinstance(op, n.For) and _only_accumulates(kernel, op, totals, same)
        changed += (isinstance(op, n.For) and is_suitable and _by_stretches(kernel, op, same)) or [op]
    if len(changed) == len(kernel.body.ops):
        return kernel
    return replace(kernel, body=n.Region(tuple(changed), kernel.body.exit))


def _only_accumulates(kernel: Kernel, loop: n.For, totals: dict[Operand, str], same: set[Operand]) -> bool:
    """Whether each iteration combines its variables with terms that depend only on the index."""
    if not loop.results or not all(result in totals for result in loop.results):
        return False
    if jumps_from(loop.body) != [loop.body.exit] or not isinstance(loop.body.exit, n.Continue):
        return False
    ops = list(walk(loop.body))
    read = {value for reader in (*ops, *exits_in(loop.body)) for value in operands_of(reader) if type(value) is Value}
    if not all(isinstance(init, Constant) for init in loop.inits) or not read <= same | defined_in([loop]):
        return False
    running: dict[Operand, int] = {param: position for position, param in enumerate(loop.params)}

    def visit(region: n.Region) -> bool:
        for op in region.ops:
            held = [running.get(value) for value in operands_of(op)]
            match op, held:
                case n.Prim(op="select"), [None, int(position), other] if other == position:
                    running[op.result] = position
                case n.Prim(), [int(position), None] | [None, int(position)] if op.op == totals[loop.results[position]]:
                    running[op.result] = position
                case n.If(), [None] if visit(op.then) and visit(op.otherwise):
                    yields = operands_of(op.then.exit), operands_of(op.otherwise.exit)
                    for result, *sides in zip(op.results, *yields, strict=True):
                        if running.get(sides[0]) != running.get(sides[1]):
                            return False
                        running.update({result: running[sides[0]]} if sides[0] in running else {})
                case n.Load(place=n.Place(buffer)), _ if buffer.writable or buffer.name in kernel.settings.aliased:
                    return False
                case _ if not isinstance(op, n.Prim | n.Load | n.Check) or any(at is not None for at in held):
                    return False
        return True

    return visit(loop.body) and [running.get(value) for value in loop.body.exit.values] == list(range(len(loop.params)))


def _by_stretches(kernel: Kernel, loop: n.For, same: set[Operand]) -> list[n.Op] | None:
    """The new loop, if `loop` starts at a multiple of the global index and steps by that multiple of the grid."""
    intervals, threads = analyse(kernel), kernel.block_threads
    affine = AffineAnalysis(walk(kernel.body), intervals.exact)
    coordinates = [affine.coordinates(kind, [0]) for kind in ("thread_idx", "block_idx", "grid_dim")]
    if any(len(found) != 1 for found in coordinates) or not (loop.stop in same or isinstance(loop.stop, Constant)):
        return None
    (thread,), (block,), (blocks,) = coordinates
    pitch = affine.of(loop.start).terms.get((thread,), 0)
    origin = affine.of(loop.start) - (Affine.of(block) * threads + Affine.of(thread)) * pitch
    if pitch <= 0 or not same.issuperset(origin.atoms) or affine.of(loop.step) != Affine.of(blocks) * (pitch * threads):
        return None
    if not all(ranges.within(intervals.of(bound), _NEAR) for bound in (loop.start, loop.stop, loop.step)):
        return None
    new, span = MemoryBuilder(loop.span), pitch * threads
    prim = new.prim
    first: Operand = Constant(i64, 0)
    for atoms, factor in origin.terms.items():
        first = prim("add", first, new.fold("mul", Constant(i64, factor), *(new.convert(atom, i64) for atom in atoms)))
    length = prim("max", prim("sub", loop.stop, first), 0)
    stretch = prim("mul", prim("floordiv", prim("add", length, prim("sub", loop.step, 1)), loop.step), span)
    # The clamps tell the interval analysis that the indices are as small as they were.
    low, high = (
        prim("add", first, prim("max", prim("min", prim("mul", at, stretch), length), 0))
        for at in (block, prim("add", block, 1))
    )

    def reporting(op: n.Op) -> Replacement | None:
        if not isinstance(op, n.Check):
            return None
        owner = MemoryBuilder(op.span)
        rank = owner.prim("floordiv", owner.prim("mod", owner.prim("sub", loop.index, first), loop.step), pitch)
        rank = owner.prim("sub", rank, owner.prim("mul", block, threads))
        return [*owner.ops, replace(op, thread=rank)], [op.result]

    start, body = prim("add", low, prim("mul", thread, pitch)), rewrite(loop.body, reporting)
    return [*new.ops, replace(loop, start=start, stop=high, step=Constant(i64, span), body=body)]
