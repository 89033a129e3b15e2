"""The skeletons of a GPU's maps and nests that work on tiles. `skeletons.py` explains the arguments."""

from typing import Any

from lanewise.language.definition import func
from lanewise.language.names import block_idx
from lanewise.library.blocked import folded

SIDE = 32
"""The side of a tile that is transposed."""
THREADS, STACK, DEPTH = 16, 4, 16
"""A product's block is a square of `THREADS`, each with a square of `STACK` totals. It stages `DEPTH` steps at once."""
PATCH = THREADS * STACK


@func
def corner(rows: Any, columns: Any, side: Any) -> Any:
    """This block's plane, and the first row and column of its square."""
    down, across = (rows + (side - 1)) // side, (columns + (side - 1)) // side
    return block_idx.x // across // down, block_idx.x // across % down * side, block_idx.x % across * side


@func
def transposing(block: Any, rows: Any, columns: Any, stage: Any, work: Any) -> None:
    """Neighbouring threads stage neighbouring rows, and then work on neighbouring columns.

    The tile has a spare column, so that both ways meet every bank of shared memory.
    """
    plane, top, left = corner(rows, columns, SIDE)
    lane, step = block.rank % SIDE, block.size // SIDE
    for k in range(SIDE // step):
        other = k * step + block.rank // SIDE
        if top + lane < rows and left + other < columns:
            stage(plane, top + lane, left + other, lane * (SIDE + 1) + other)
    block.sync()
    for k in range(SIDE // step):
        other = k * step + block.rank // SIDE
        if top + other < rows and left + lane < columns:
            work(plane, top + other, left + lane, other * (SIDE + 1) + lane)


@func
def product(block: Any, lengths: Any, operands: Any, step: Any, monoid: Any, length_class: Any, finish: Any) -> None:
    """A map-map-reduce, whose operands go through shared memory. `monoid` is for all of a thread's totals together.

    An operand is its `stage`, its axis, and whether it is contiguous along the reduction. A patch that overhangs
    repeats the last row or column, so that only `finish` needs a test.
    """
    (rows, columns, length), (combine, identity) = lengths, monoid
    plane, top, left = corner(rows, columns, PATCH)
    y, x = block.rank // THREADS, block.rank % THREADS

    def chunk(total: Any, base: Any) -> Any:
        for stage, axis, runs_along in operands:
            first, last = (left, columns - 1) if axis else (top, rows - 1)
            for part in range(PATCH * DEPTH // block.size):
                number = part * block.size + block.rank
                at, depth = (number // DEPTH, number % DEPTH) if runs_along else (number % PATCH, number // PATCH)
                if base + depth < length:
                    stage(plane, min(first + at, last), base + depth, depth, at)
        block.sync()
        own = identity
        for depth in range(min(length - base, DEPTH)):
            own = step(plane, top, left, y, x, base + depth, depth, own)
        block.sync()
        return combine(total, own)

    finish(plane, top + y, left + x, folded(0, length, DEPTH, chunk, combine, identity, length_class))
