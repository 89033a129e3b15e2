"""Finds the kernels that read memory more sequentially if a worker does not run one block at a time.

`driver/worker.py` describes the two other orders.
"""

from __future__ import annotations

from itertools import takewhile

from lanewise.analysis.affine import ONE, ZERO
from lanewise.analysis.lockstep import Lockstep
from lanewise.codegen.llvm.structure import KernelStructure, trip_count
from lanewise.ir import nodes as n
from lanewise.ir.effects import accesses_of, effects_of
from lanewise.ir.kernel import Kernel
from lanewise.ir.values import Constant, Operand
from lanewise.ir.walk import exits_in

_LONG_COLUMN = 64
_REGISTER_TILE = 8
"""With this many totals, saving them between turns costs more than walking down a column does."""
_MAX_PASSES = 4
"""Up to this many warps may each go down their own part of a block's rows, one after the other."""
_MAX_WARP_MAJOR_WORK = 2000
"""With more work than this, it is better to run a block's warps together, because they share cached data."""
_SHORT_STEP = 4
"""The largest stride that still counts as moving along a row, such as from one RGBA pixel to the next."""


def striding_loops(kernel: Kernel, structure: KernelStructure, lockstep: Lockstep) -> set[int]:
    """The ids of the loops that stride over the grid or down a column.

    A loop down a column does not count if several rows of a block take all of it, since they share it in the cache.
    """
    if structure.polling or any(map(forbids_interleaving, structure.ops)):
        return set()
    affine = structure.affine
    extents = set(affine.coordinates("grid_dim"))
    next_block = dict.fromkeys(affine.coordinates("block_idx", [0]), ONE)

    def walks_down(loop: n.For, op: n.Op) -> bool:
        if not isinstance(op, n.Load | n.Store) or op.place.buffer.space != "global" or not op.place.indices:
            return False
        if trip_count(loop) < _LONG_COLUMN or len(loop.params) >= _REGISTER_TILE:
            return False
        *row, column = op.place.indices
        *down, along = (affine.step(index, {loop.index: ONE}) for index in op.place.indices)
        # In a flat index, a step that is a size passes a row.
        if along is None or None in down or (along.constant is not None and all(step == ZERO for step in down)):
            return False
        form = lockstep.form(column)
        *same_row, beside = (affine.step(index, next_block) for index in op.place.indices)
        if kernel.block[1:] == (1, 1) and lockstep.is_uniform(*row) and form is not None and form.step == 1:
            # A block with a matrix of its own, such as one head's values, shares no row with the next.
            return beside is None or bool(beside.constant) or kernel.block_threads > _MAX_PASSES * kernel.warp_size
        # Otherwise the block's threads must share out the rows, and the next block must take the next columns.
        is_beside = beside is not None and bool(beside.constant) and all(step == ZERO for step in same_row)
        return is_beside and affine.depends_on(loop.start, affine.coordinates("thread_idx"))

    def strides(loop: n.Loop | n.For) -> bool:
        inner = structure.within(loop)[1:]
        if any(isinstance(op, n.Loop | n.For | n.Barrier) for op in inner):
            return False
        if not any(access.buffer.space == "global" for op in inner for access in accesses_of(op)):
            return False
        if isinstance(loop, n.For) and any(walks_down(loop, op) for op in inner):
            return True
        edges = (exit for exit in exits_in(loop.body) if isinstance(exit, n.Continue) and exit.label is loop.label)
        pairs = (pair for edge in edges for pair in zip(loop.params, edge.values, strict=True))
        steps = [affine.of_index(new) - affine.of_index(old) for old, new in pairs if old.type.is_integer]
        steps += [affine.of_index(loop.step)] if isinstance(loop, n.For) else []
        return any(step.terms and all(map(extents.intersection, step.terms)) for step in steps)

    # A nested loop may reread the same memory each time, and interleaving would evict that from the cache.
    loops = [op for op in structure.ops if isinstance(op, n.Loop | n.For)]
    nested = {id(op) for loop in loops for op in structure.within(loop)[1:]}
    return {id(loop) for loop in loops if id(loop) not in nested and strides(loop)}


def iterations_in_a_turn(kernel: Kernel) -> int:
    """How many iterations of an interleaved loop a warp runs before it yields. A 2D block reads many rows in each."""
    return 4 if kernel.block[1:] == (1, 1) else 2


def suits_warp_major(kernel: Kernel, structure: KernelStructure) -> bool:
    """Whether the warps of a block are independent, and `thread_idx.x` selects only a position within a row."""
    if kernel.block[1:] == (1, 1) or kernel.block_threads <= kernel.warp_size:
        return False
    if structure.suspends or structure.work > _MAX_WARP_MAJOR_WORK or any(map(forbids_interleaving, structure.ops)):
        return False
    if any(access.buffer.space == "shared" for op in structure.ops for access in accesses_of(op)):
        return False
    along: set[Operand] = set()
    for op in structure.ops:
        match op:
            case n.Coordinate(kind="thread_idx", axis=0):
                along.add(op.result)
            case n.Prim() if along.intersection(op.args):
                if op.op == "mul" and op.result.type.is_integer and not any(map(_is_short_step, op.args)):
                    return False
                along.add(op.result)
            case n.Load(place=place) | n.Store(place=place) | n.Atomic(place=place):
                extents = (extent.constant for extent in reversed(place.shape[1:]))
                short = len(list(takewhile(lambda extent: extent is not None and extent <= _SHORT_STEP, extents)))
                if along.intersection(place.indices[: -1 - short]):
                    return False
    return True


def reads_a_flag(op: n.Op) -> bool:
    """Whether `op` may look for another block's progress."""
    return isinstance(op, n.Atomic) and op.op in ("load", "cas") and op.place.buffer.space == "global"


def forbids_interleaving(op: n.Op) -> bool:
    """Whether `op` requires a worker to finish one block before it starts another.

    Printed lines must come in block order, and a worker has only one counter for a barrier's votes. Also, a thread that
    polls another block's flag a bounded number of times must not find that block suspended.
    """
    match op:
        case n.Atomic():
            return reads_a_flag(op)
        case n.Barrier():
            return op.vote is not None
        case n.Check() | n.Loop() | n.Prefetch() | n.Failed() | n.Sleep() | n.Collective():
            return False
    # That leaves prints and services. A new operation with effects of its own is assumed to forbid it too.
    return effects_of(op).other


def _is_short_step(factor: Operand) -> bool:
    return isinstance(factor, Constant) and abs(factor.value) <= _SHORT_STEP
